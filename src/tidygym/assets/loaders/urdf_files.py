"""Read a URDF file with yourdfpy."""

import io
import math
import re
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, tostring

import numpy as np

from tidygym.assets.loaders.model_assembly import (
    JointDeclaration,
    assemble_model,
    check_unique_names,
    create_inertials,
    sort_joints,
)
from tidygym.assets.loaders.model_description import (
    MAX_GEOMETRY_COUNT,
    MAX_LINK_COUNT,
    Geometry,
    Inertial,
    Model,
    RigidPart,
)
from tidygym.assets.loaders.model_geometry import GeometryFactory, Material
from tidygym.assets.loaders.model_xml import find_reference
from tidygym.assets.loaders.texture_files import TextureLoader, check_texture_count
from tidygym.errors import InputError, check_count
from tidygym.geometry import Array

_NUMBER_COUNTS = {
    "origin": {"xyz": 3, "rpy": 3},
    "axis": {"xyz": 3},
    "box": {"size": 3},
    "mass": {"value": 1},
    "limit": {"lower": 1, "upper": 1},
    "dynamics": {"damping": 1, "friction": 1},
}
_GEOMETRY_TAGS = ("box", "cylinder", "sphere", "mesh")


def read_urdf(path: Path, root: Element) -> Model:
    """Return the model of the <robot> element `root` of the file `path`."""
    robot = _parse_robot(path, root)
    check_unique_names(path, "links", (link.name for link in robot.links))
    model_from_link = {link.name: np.eye(4) for link in robot.links}
    declarations = []
    for joint in sort_joints(path, model_from_link, [(j.name, j.parent, j.child, j) for j in robot.joints]):
        model_from_link[joint.child] = _apply_origin(model_from_link[joint.parent], joint)
        declarations.append(_convert_joint(joint, model_from_link[joint.child]))
    reader = _LinkReader(path, robot)
    links = {
        link.name: reader.read_link(link, model_from_link[link.name], _read_frictions(root, element))
        for link, element in zip(robot.links, root.iterfind("link"), strict=True)
    }
    # A floating joint from an empty root link only declares that the model is free.
    empty_roots = {name for name, link in links.items() if not (link.visuals or link.collisions)}
    empty_roots -= {joint.child for joint in declarations}
    return assemble_model(
        path, links, [j for j in declarations if not (j.type == "floating" and j.parent in empty_roots)]
    )


def _parse_robot(path: Path, root: Element) -> Any:
    """Return yourdfpy's description of `root`. It receives no file, since it would accept malformed XML."""
    from yourdfpy import URDF

    check_count(path, "links", max(len(root.findall("link")), len(root.findall("joint"))), MAX_LINK_COUNT)
    check_count(
        path, "visual and collision elements", len(root.findall("link/*/geometry")), MAX_GEOMETRY_COUNT
    )
    check_texture_count(path, len({texture.get("filename") for texture in root.iter("texture")}))
    for element in root.iter():
        if element.tag.startswith("xacro:") or re.search(r"\$[{(]", " ".join(element.attrib.values())):
            raise InputError(f"{path} contains xacro macros in <{element.tag}>; expand it with xacro first")
        element[:] = [child for child in element if ":" not in child.tag or child.tag.startswith("xacro:")]
        element.attrib = {key: value for key, value in element.items() if ":" not in key and key != "xmlns"}
    for owner in (*root.iterfind("link"), *root.iterfind("joint")):
        _check_element(path, owner)
    for link in root.iterfind("link"):
        for element in (*link.iterfind("visual"), *link.iterfind("collision")):
            tag = next((child.tag for child in element.iterfind("geometry/*")), "geometry")
            if tag not in _GEOMETRY_TAGS:
                raise InputError(
                    f"{path}: link {link.get('name')!r} has an unsupported or empty <{tag}>; "
                    f"a <{element.tag}> needs a <geometry> with one of {', '.join(_GEOMETRY_TAGS)}"
                )
    root.attrib.setdefault("name", path.stem)
    return URDF.load(io.BytesIO(tostring(root)), build_scene_graph=False, load_meshes=False).robot


def _check_element(path: Path, owner: Element) -> None:
    """Raise `InputError` if the link or joint `owner` is malformed. yourdfpy's errors name no element."""
    if not owner.get("name"):
        raise InputError(f"{path} has a <{owner.tag}> without a name")
    for tag in ("parent", "child") * (owner.tag == "joint"):
        if owner.find(tag) is None:
            raise InputError(f"{path}: joint {owner.get('name')!r} has no <{tag}>")
    for element in owner.iter():
        for key in _NUMBER_COUNTS.get(element.tag, {}).keys() & element.attrib.keys():
            text, count = element.attrib[key], _NUMBER_COUNTS[element.tag][key]
            try:
                np.array(text.split(), float).reshape(count)
            except ValueError:
                raise InputError(
                    f"{path}: {key} of <{element.tag}> in {owner.tag} {owner.get('name')!r} must hold "
                    f"{count} number{'s' * (count > 1)}, not {text[:80]!r}"
                ) from None


def _apply_origin(model_from_parent: Array, element: Any) -> Array:
    return model_from_parent if element.origin is None else model_from_parent @ element.origin


def _convert_joint(joint: Any, pose: Array) -> JointDeclaration:
    has_limits = joint.limit and (joint.limit.lower, joint.limit.upper) != (None, None)
    return JointDeclaration(
        joint.name,
        "mimic" if joint.mimic and joint.type != "fixed" else joint.type,
        joint.parent,
        joint.child,
        pose[:3, 3],
        pose[:3, :3] @ joint.axis,
        (joint.limit.lower or 0.0, joint.limit.upper or 0.0) if has_limits else (-math.inf, math.inf),
        float((joint.dynamics and joint.dynamics.damping) or 0),
        float((joint.dynamics and joint.dynamics.friction) or 0),
    )


def _read_frictions(root: Element, link: Element) -> tuple[float, ...]:
    """Return the friction coefficients of `link` in the extensions of PyBullet and Gazebo. URDF itself has none."""
    elements = link.findall("contact/lateral_friction")
    for extension in root.iterfind("gazebo"):
        if extension.get("reference") == link.get("name"):
            elements += extension.findall(".//mu1") + extension.findall(".//mu")
    return tuple(float(element.get("value") or element.text or "") for element in elements)


class _LinkReader:
    def __init__(self, path: Path, robot: Any) -> None:
        self._path, self._factory = path, GeometryFactory(path)
        inline_materials = [visual.material for link in robot.links for visual in link.visuals]
        self._named_materials = {
            material.name: material
            for material in inline_materials + robot.materials
            if material and (material.color or material.texture)
        }
        self._texture_loader = TextureLoader(path)

    def read_link(self, link: Any, pose: Array, frictions: tuple[float, ...]) -> RigidPart:
        visuals = [
            self._read_element(item, pose, self._read_material(item.material)) for item in link.visuals
        ]
        collisions = [self._read_element(item, pose, Material()) for item in link.collisions]
        inertials: tuple[Inertial, ...] = ()
        if inertial := link.inertial:
            inertia = np.zeros((3, 3)) if inertial.inertia is None else inertial.inertia
            inertials = create_inertials(
                self._path, link.name, inertial.mass or 0.0, _apply_origin(pose, inertial), inertia
            )
        return RigidPart(tuple(visuals), tuple(collisions), inertials, frictions)

    def _read_material(self, material: Any) -> Material:
        if material and not (material.color or material.texture):
            material = self._named_materials.get(material.name)
        if not material:
            return Material()
        reference = (material.texture and material.texture.filename) or ""
        texture = self._texture_loader.load_texture(reference, lambda: find_reference(self._path, reference))
        return Material(material.color and material.color.rgba, texture)

    def _read_element(self, element: Any, model_from_link: Array, material: Material) -> Geometry:
        geometry, pose = element.geometry, _apply_origin(model_from_link, element)
        if mesh := geometry.mesh:
            scale = np.ones(3) * (1.0 if mesh.scale is None else mesh.scale)
            return self._factory.load_mesh(self._path, mesh.filename or "", scale, pose, material)
        if geometry.box:
            return self._factory.create_primitive("box", geometry.box.size / 2, pose, material)
        if cylinder := geometry.cylinder:
            half_extents = (cylinder.radius, cylinder.radius, cylinder.length / 2)
            return self._factory.create_primitive("cylinder", half_extents, pose, material)
        return self._factory.create_primitive("ellipsoid", [geometry.sphere.radius] * 3, pose, material)
