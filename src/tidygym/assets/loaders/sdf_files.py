"""Read a model in SDFormat 1.4 or later.

The reference parser, libsdformat, has no wheel. The Python package `rod` rejects versions before 1.7, which most
published models use, and reads neither includes nor friction.
"""

import math
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from tidygym.assets.loaders.model_assembly import (
    JointDeclaration,
    assemble_model,
    check_finite,
    check_unique_names,
    create_inertials,
)
from tidygym.assets.loaders.model_description import (
    MAX_INCLUDE_COUNT,
    MAX_LINK_COUNT,
    Geometry,
    Inertial,
    Model,
    RigidPart,
)
from tidygym.assets.loaders.model_geometry import GeometryFactory, Material
from tidygym.assets.loaders.model_xml import (
    check_element_count,
    find_configured_model,
    find_reference,
    read_xml,
    resolve_reference,
)
from tidygym.assets.loaders.texture_files import TextureLoader, check_texture_count
from tidygym.errors import InputError, check_count
from tidygym.geometry import Array, Vector, convert_poses_to_matrices, make_transform

_MODEL_FRAME = "__model__"
_MAX_FRAME_COUNT = 16 * MAX_LINK_COUNT
"""Of links, joints, <frame> elements and nested models together. Resolving each pose may visit all of them."""
_INERTIA_TAGS = ("ixx", "ixy", "ixz", "ixy", "iyy", "iyz", "ixz", "iyz", "izz")


def read_sdf(path: Path, root: Element) -> Model:
    """Return the model of the <sdf> element `root` of the file `path`."""
    return _ModelReader(path).read_model(root)


@dataclass(frozen=True)
class _Scope:
    """A <model> element of the file `path`. `prefix` qualifies its names, as in "cabinet::"."""

    path: Path
    prefix: str
    version: str

    def qualify_name(self, name: str | None) -> str:
        return "world" if (name := (name or "").strip()) == "world" else self.prefix + name

    def read_numbers(self, element: Element, tag: str, default: Vector) -> Array:
        """Return the numbers in the descendant `tag` of `element`, of which there must be as many as in `default`."""
        if not (text := (element.findtext(tag) or "").strip()):
            return np.array(default, float)
        try:
            return np.array(text.split(), float).reshape(len(default))
        except ValueError:
            raise InputError(
                f"{self.path}: <{tag}> of <{element.tag}> {element.get('name', '')!r} must hold "
                f"{len(default)} numbers, not {text[:80]!r}"
            ) from None

    def read_number(self, element: Element, tag: str, default: float) -> float:
        return float(self.read_numbers(element, tag, (default,))[0])

    def read_pose(self, element: Element, default_frame: str) -> tuple[str, Array]:
        """Return the frame that the <pose> of `element` is relative to, and its transform (4, 4)."""
        attributes = next((pose.attrib for pose in element.iterfind("pose")), {})
        frame = attributes.get("relative_to") or attributes.get("frame")
        if attributes.get("rotation_format") == "quat_xyzw":
            values = self.read_numbers(element, "pose", (0, 0, 0, 0, 0, 0, 1))
            values[3:] /= np.linalg.norm(values[3:])
            transform = convert_poses_to_matrices(values[None])[0]
        else:
            values = self.read_numbers(element, "pose", np.zeros(6))
            check_finite(self.path, f"the pose of {element.get('name', element.tag)!r}", values)
            roll, pitch, yaw = (
                np.radians(values[3:]) if attributes.get("degrees") in ("true", "1") else values[3:]
            )
            transform = make_transform(values[:3], yaw, pitch, roll)
        return self.qualify_name(frame) if frame else default_frame, transform


class _ModelReader:
    def __init__(self, path: Path) -> None:
        self._path, self._factory = path, GeometryFactory(path)
        self._frames: dict[str, tuple[str, Array]] = {}
        """The reference frame and the relative pose of each link, joint, frame and nested model."""
        self._attachments: dict[str, str] = {}
        """For each frame that is not a link, the frame that it moves with."""
        self._links: list[tuple[_Scope, Element]] = []
        self._joints: list[tuple[_Scope, Element]] = []
        self._include_count = self._element_count = 0
        self._texture_loaders: dict[Path, TextureLoader] = {}

    def read_model(self, root: Element) -> Model:
        scope, model = _Scope(self._path, "", root.get("version", "")), _get_model_element(self._path, root)
        self._frames[_MODEL_FRAME] = "world", scope.read_pose(model, "world")[1]
        self._add_model(scope, model)
        names = [scope.qualify_name(link.get("name")) for scope, link in self._links]
        check_unique_names(self._path, "links", names)
        links = {name: self._read_link(*link, name) for name, link in zip(names, self._links, strict=True)}
        joints = [self._read_joint(*joint) for joint in self._joints]
        return assemble_model(self._path, {"world": RigidPart()} | links, joints)

    def _add_model(self, scope: _Scope, model: Element) -> None:
        model_frame = scope.qualify_name(_MODEL_FRAME)
        check_texture_count(scope.path, len({element.text for element in model.iter("albedo_map")}))
        for element in model:
            name = scope.qualify_name(element.get("name"))
            if element.tag == "link":
                self._links.append((scope, element))
                self._frames[name] = scope.read_pose(element, model_frame)
                self._attachments.pop(name, None)
                self._attachments.setdefault(
                    model_frame, scope.qualify_name(model.get("canonical_link") or element.get("name"))
                )
            elif element.tag in ("joint", "frame"):
                self._joints += [(scope, element)] * (element.tag == "joint")
                carrier = element.findtext("child") or element.get("attached_to") or _MODEL_FRAME
                # Before version 1.7, a joint may have the name of a link.
                if name not in self._frames:
                    self._attachments[name] = scope.qualify_name(carrier)
                    self._frames[name] = scope.read_pose(element, self._attachments[name])
            elif element.tag in ("model", "include"):
                self._add_nested_model(scope, element)
            check_count(self._path, "links", max(len(self._links), len(self._joints)), MAX_LINK_COUNT)
            check_count(self._path, "frames", len(self._frames), _MAX_FRAME_COUNT)

    def _add_nested_model(self, scope: _Scope, element: Element) -> None:
        self._include_count += 1
        check_count(self._path, "nested or included models", self._include_count, MAX_INCLUDE_COUNT)
        path, version, model = scope.path, scope.version, element
        if element.tag == "include":
            if element.findtext("placement_frame"):
                raise InputError(
                    f"{path} uses the unsupported <placement_frame>; give the pose of the model itself"
                )
            path = resolve_reference(path, element.findtext("uri", ""), "included model")
            path = find_configured_model(path) if path.is_dir() else path
            root = read_xml(path)
            self._element_count += sum(1 for _ in root.iter())
            check_element_count(self._path, self._element_count)
            version, model = root.get("version", ""), _get_model_element(path, root)
        name = scope.qualify_name(element.findtext("name") or model.get("name"))
        pose_owner = model if element.find("pose") is None else element
        self._frames[name] = scope.read_pose(pose_owner, scope.qualify_name(_MODEL_FRAME))
        nested_scope = _Scope(path, f"{name}::", version)
        self._attachments[name] = nested_scope.qualify_name(_MODEL_FRAME)
        self._frames[self._attachments[name]] = name, np.eye(4)
        self._add_model(nested_scope, model)
        if element.get("merge") in ("true", "1"):
            for nested_name in [key for key in self._frames if key.startswith(nested_scope.prefix)]:
                if (
                    alias := scope.prefix + nested_name.removeprefix(nested_scope.prefix)
                ) not in self._frames:
                    self._frames[alias], self._attachments[alias] = (nested_name, np.eye(4)), nested_name

    def _resolve_pose(self, frame: str, pose: Array) -> Array:
        """Return `pose` (4, 4), given relative to `frame`, in the frame of the file."""
        for _ in range(len(self._frames) + 1):
            if frame == "world":
                return pose
            if frame not in self._frames:
                raise InputError(f"{self._path} references the link or frame {frame!r}, which is not defined")
            frame, relative_pose = self._frames[frame]
            pose = relative_pose @ pose
        raise InputError(f"{self._path}: the pose of {frame!r} is relative to itself")

    def _resolve_link(self, frame: str) -> str:
        for _ in self._attachments:
            frame = self._attachments.get(frame, frame)
        return frame

    def _read_joint(self, scope: _Scope, joint: Element) -> JointDeclaration:
        parent, child = (scope.qualify_name(joint.findtext(tag)) for tag in ("parent", "child"))
        pose = axis_pose = self._resolve_pose(*scope.read_pose(joint, child))
        frame = next((xyz.get("expressed_in") for xyz in joint.iterfind("axis/xyz")), None)
        if scope.version == "1.4" or joint.findtext("axis/use_parent_model_frame", "").strip() in (
            "true",
            "1",
        ):
            frame = _MODEL_FRAME
        if frame:
            axis_pose = self._resolve_pose(scope.qualify_name(frame), np.eye(4))
        joint_type = joint.get("type", "") if joint.find("axis/mimic") is None else "mimic"
        low = scope.read_number(joint, "axis/limit/lower", -math.inf)
        high = scope.read_number(joint, "axis/limit/upper", math.inf)
        return JointDeclaration(
            scope.qualify_name(joint.get("name")),
            joint_type,
            self._resolve_link(parent),
            self._resolve_link(child),
            pose[:3, 3],
            axis_pose[:3, :3] @ scope.read_numbers(joint, "axis/xyz", (0, 0, 1)),
            (low, high),
            scope.read_number(joint, "axis/dynamics/damping", 0),
            scope.read_number(joint, "axis/dynamics/friction", 0),
        )

    def _read_link(self, scope: _Scope, link: Element, name: str) -> RigidPart:
        visuals, collisions = (
            tuple(
                self._read_element(scope, element, name)
                for element in link.iterfind(tag)
                if element.find("geometry/empty") is None and element.find("geometry/plane") is None
            )
            for tag in ("visual", "collision")
        )
        inertials: tuple[Inertial, ...] = ()
        for inertial in link.iterfind("inertial"):
            inertia = np.reshape(
                [scope.read_number(inertial, f"inertia/{tag}", 0) for tag in _INERTIA_TAGS], (3, 3)
            )
            pose = self._resolve_pose(*scope.read_pose(inertial, name))
            inertials = create_inertials(
                self._path, name, scope.read_number(inertial, "mass", 0), pose, inertia
            )
        frictions = [
            scope.read_number(engine, tag, 1)
            for engine in link.iterfind("collision/surface/friction/*")
            for tag in ("mu", "friction")
            if engine.findtext(tag)
        ]
        return RigidPart(visuals, collisions, inertials, tuple(frictions))

    def _read_material(self, scope: _Scope, element: Element) -> Material:
        colors = [(element.findtext(f"material/{tag}") or "").split()[:3] for tag in ("diffuse", "ambient")]
        reference = element.findtext("material/pbr/*/albedo_map", "")
        loader = self._texture_loaders.setdefault(scope.path, TextureLoader(scope.path))
        color = next((np.array(color, float) for color in colors if len(color) == 3), None)
        return Material(color, loader.load_texture(reference, lambda: find_reference(scope.path, reference)))

    def _read_element(self, scope: _Scope, element: Element, link_name: str) -> Geometry:
        pose = self._resolve_pose(*scope.read_pose(element, link_name))
        material = self._read_material(scope, element)
        shape = next(element.iterfind("geometry/*"), Element("geometry"))
        match kind := "submesh" if shape.find("submesh") is not None else shape.tag:
            case "mesh":
                scale = scope.read_numbers(shape, "scale", (1, 1, 1))
                return self._factory.load_mesh(scope.path, shape.findtext("uri", ""), scale, pose, material)
            case "box":
                return self._factory.create_primitive(
                    kind, scope.read_numbers(shape, "size", (1, 1, 1)) / 2, pose, material
                )
            case "sphere" | "ellipsoid":
                radii = scope.read_numbers(shape, "radii", (scope.read_number(shape, "radius", 1),) * 3)
                return self._factory.create_primitive("ellipsoid", radii, pose, material)
            case "cylinder" | "capsule":
                radius, length = scope.read_number(shape, "radius", 1), scope.read_number(shape, "length", 1)
                half_extents = (radius, radius, length / 2 + radius * (kind == "capsule"))
                return self._factory.create_primitive(kind, half_extents, pose, material)
        raise InputError(
            f"{scope.path}: link {link_name!r} has an unsupported or empty <{kind}>; "
            "use a box, cylinder, capsule, sphere, ellipsoid or a whole mesh"
        )


def _get_model_element(path: Path, root: Element) -> Element:
    if len(models := root.findall("model") or root.findall("world/model")) != 1:
        raise InputError(f"{path} must have one <model> in its <sdf> or <world>, not {len(models)}")
    return models[0]
