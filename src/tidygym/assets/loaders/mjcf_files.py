"""Read an MJCF file with MuJoCo's compiler. Includes and file paths are resolved here, before it sees the XML."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, tostring

import mujoco
import numpy as np

from tidygym.assets.loaders.mesh_headers import count_triangles
from tidygym.assets.loaders.mesh_parsing import MAX_TRIANGLES
from tidygym.assets.loaders.mesh_resources import MAX_FILE_BYTES
from tidygym.assets.loaders.model_assembly import JointDeclaration, assemble_model, create_inertials
from tidygym.assets.loaders.model_description import (
    MAX_GEOMETRY_COUNT,
    MAX_INCLUDE_COUNT,
    MAX_LINK_COUNT,
    Geometry,
    Model,
    RigidPart,
)
from tidygym.assets.loaders.model_geometry import GeometryFactory, Material
from tidygym.assets.loaders.model_xml import check_element_count, find_reference, read_xml, resolve_reference
from tidygym.assets.loaders.submesh import check_triangle_count
from tidygym.assets.loaders.texture_files import TextureLoader, check_texture_count
from tidygym.errors import InputError, check_count
from tidygym.geometry import Array
from tidygym.io.files import check_file
from tidygym.texture import Texture

_RETAINED_SECTIONS = ("compiler", "default", "asset", "worldbody")
_IGNORED_TAGS = ("texture", "layer", "skin", "light", "camera", "site", "lengthrange")
_UNSUPPORTED_TAGS = ("attach", "model", "composite", "flexcomp", "hfield", "plugin")
_MAX_VISIBLE_GROUP = 2
"""MuJoCo's viewer hides higher groups, so models put their collision geoms there."""
_DEFAULT_FRICTION = (1.0, 0.005, 0.0001)
_DEFAULT_RGBA = (0.5, 0.5, 0.5, 1.0)
_JOINT_TYPES = {
    "mjJNT_HINGE": "revolute",
    "mjJNT_SLIDE": "prismatic",
    "mjJNT_BALL": "ball",
    "mjJNT_FREE": "fixed",
}


def read_mjcf(path: Path, root: Element) -> Model:
    """Return the model of the <mujoco> element `root` of the file `path`."""
    referrers: dict[Element, Path] = {}
    _expand_includes(path, path, root, referrers, [path.resolve()])
    textures = _load_textures(path, root, referrers)
    _remove_unused_elements(path, root)
    _check_expanded_size(path, root)
    for mesh in root.iterfind("asset/mesh[@file]"):
        mesh.set("name", mesh.get("name") or Path(mesh.attrib["file"]).stem)
        mesh_path = _find_asset(path, root, referrers[mesh], mesh.attrib["file"], "meshdir")
        mesh.set("file", str((mesh_path or resolve_reference(path, mesh.attrib["file"], "mesh")).absolute()))
    _check_mesh_sizes(path, root)
    return _ModelReader(path, _compile_model(path, root), textures).read_model()


def _expand_includes(
    main_path: Path, path: Path, element: Element, referrers: dict[Element, Path], included_paths: list[Path]
) -> None:
    """Replace each <include> under `element`, of the file `path`, and record each element's file in `referrers`."""
    children = []
    for child in element:
        if child.tag != "include":
            referrers[child] = path
            _expand_includes(main_path, path, child, referrers, included_paths)
            children.append(child)
            continue
        reference = child.get("file", "")
        included_path = find_reference(main_path, reference) or resolve_reference(
            path, reference, "included file"
        )
        if included_path.resolve() in included_paths:
            raise InputError(f"{path} includes {reference!r} a second time, which MJCF forbids")
        included_paths.append(included_path.resolve())
        check_count(main_path, "includes", len(included_paths) - 1, MAX_INCLUDE_COUNT)
        fragment = read_xml(included_path)
        _expand_includes(main_path, included_path, fragment, referrers, included_paths)
        check_element_count(main_path, len(referrers))
        children += fragment
    element[:] = children


def _find_asset(path: Path, root: Element, referrer: Path, reference: str, directory_key: str) -> Path | None:
    settings = {key: value for compiler in root.iterfind("compiler") for key, value in compiler.items()}
    directory = settings.get(directory_key) or settings.get("assetdir") or "."
    if settings.get("strippath") == "true":
        reference = reference.replace("\\", "/").rpartition("/")[2]
    return find_reference(path, f"{directory}/{reference}") or find_reference(referrer, reference)


def _load_textures(path: Path, root: Element, referrers: dict[Element, Path]) -> dict[str, Texture | None]:
    """Return the colour texture of each material by name."""
    elements = {
        element.get("name") or Path(element.attrib["file"]).stem: element
        for element in root.iterfind("asset/texture[@file]")
    }
    check_texture_count(path, len(elements))
    loader, textures = TextureLoader(path), {}
    for material in root.iterfind("asset/material"):
        names = [item.get("texture", "") for item in (material, *material.iterfind("layer[@role='rgb']"))]
        for element in (elements[name] for name in names if name in elements):
            reference = element.attrib["file"]
            textures[material.get("name", "")] = loader.load_texture(
                reference, partial(_find_asset, path, root, referrers[element], reference, "texturedir")
            )
    return textures


def _remove_unused_elements(path: Path, root: Element) -> None:
    for constraint in root.iterfind("equality/*"):
        if constraint.get("active") != "false":
            raise InputError(
                f"{path} has the unsupported <{constraint.tag}> equality constraint {constraint.get('name', '')!r}; "
                "joints must be independent and form a tree"
            )
    root[:] = [section for section in root if section.tag in _RETAINED_SECTIONS]
    for element in root.iter():
        if element.tag in _UNSUPPORTED_TAGS:
            raise InputError(
                f"{path} uses the unsupported element <{element.tag}>; use rigid bodies and <include>"
            )
        element[:] = [child for child in element if child.tag not in _IGNORED_TAGS]
        for key in {"material": ("texture",), "compiler": ("meshdir", "assetdir", "strippath")}.get(
            element.tag, ()
        ):
            element.attrib.pop(key, None)


def _check_expanded_size(path: Path, root: Element) -> None:
    def count_elements(element: Element, tag: str) -> int:
        copy_count = abs(int(element.get("count", "1"))) if element.tag == "replicate" else 1
        own_count = element.tag == tag or (element.tag, tag) == ("replicate", "geom")
        return copy_count * (own_count + sum(count_elements(child, tag) for child in element))

    check_count(path, "links", count_elements(root, "body"), MAX_LINK_COUNT)
    check_count(path, "joints", count_elements(root, "joint"), 2 * MAX_LINK_COUNT)  # with those in <default>
    check_count(path, "visual and collision elements", count_elements(root, "geom"), MAX_GEOMETRY_COUNT)


def _check_mesh_sizes(path: Path, root: Element) -> None:
    """Apply the triangle limit to the mesh assets, which MuJoCo loads without any. Their paths must be resolved."""
    triangle_count = 0
    for mesh in root.iterfind("asset/mesh"):
        if "file" in mesh.attrib:
            check_file(mesh_path := Path(mesh.attrib["file"]), MAX_FILE_BYTES)
            triangle_count += count_triangles(mesh_path, MAX_TRIANGLES)
        # A built-in mesh is a grid, whose resolution is one of its parameters.
        resolution = max((abs(float(value)) for value in mesh.get("params", "").split()), default=0)
        triangle_count += 2 * int(min(MAX_TRIANGLES, resolution)) ** 2
        check_triangle_count(path, triangle_count, MAX_TRIANGLES)


def _compile_model(path: Path, root: Element) -> Any:
    # MuJoCo's default handler writes a log file in the working directory.
    previous_handler, warnings = mujoco.get_mju_user_warning(), list[str]()
    mujoco.set_mju_user_warning(warnings.append)
    try:
        spec = mujoco.MjSpec.from_string(tostring(root, "unicode"))
        if any("NaN" in warning for warning in warnings):
            raise ValueError("an attribute is NaN")
        spec.compiler.discardvisual = spec.compiler.fusestatic = False
        # Placeholder inertials are replaced later, so they need not be valid.
        spec.compiler.boundmass, spec.compiler.boundinertia, spec.compiler.balanceinertia = 1e-10, 1e-14, True
        return spec.compile()
    except (ValueError, mujoco.FatalError) as error:
        # The line number is that in the expanded XML.
        message = " ".join(str(error).split()).partition(", line ")[0]
        raise InputError(f"{path} is not valid MJCF: {message}") from None
    finally:
        mujoco.set_mju_user_warning(previous_handler)


def _make_pose(position: Array, rotation: Array) -> Array:
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = rotation.reshape(3, 3), position
    return pose


class _ModelReader:
    def __init__(self, path: Path, model: Any, textures: dict[str, Texture | None]) -> None:
        self._path, self._model, self._textures = path, model, textures
        self._data, self._factory = mujoco.MjData(model), GeometryFactory(path)
        mujoco.mj_kinematics(model, self._data)

    def read_model(self) -> Model:
        links = {f"body {index}": self._read_body(index) for index in range(self._model.nbody)}
        joints = [joint for index in range(1, self._model.nbody) for joint in self._iter_joints(index)]
        return assemble_model(self._path, {joint.child: RigidPart() for joint in joints} | links, joints)

    def _iter_joints(self, body_index: int) -> Iterator[JointDeclaration]:
        """Yield the chain from the body's parent to the body. An empty link follows each of its joints."""
        model, parent = self._model, f"body {self._model.body_parentid[body_index]}"
        for index in np.flatnonzero(model.jnt_bodyid == body_index):
            child, dof_index = f"joint {index}", model.jnt_dofadr[index]
            low, high = model.jnt_range[index] - model.qpos0[model.jnt_qposadr[index]]
            yield JointDeclaration(
                model.joint(index).name or f"joint_{index}",
                _JOINT_TYPES[mujoco.mjtJoint(model.jnt_type[index]).name],
                parent,
                child,
                self._data.xanchor[index].copy(),
                self._data.xaxis[index].copy(),
                (float(low), float(high)) if model.jnt_limited[index] else (-math.inf, math.inf),
                float(model.dof_damping[dof_index]),
                float(model.dof_frictionloss[dof_index]),
            )
            parent = child
        yield JointDeclaration(
            f"weld {body_index}", "fixed", parent, f"body {body_index}", np.zeros(3), np.zeros(3)
        )

    def _read_body(self, body_index: int) -> RigidPart:
        model = self._model
        is_own = (model.geom_bodyid == body_index) & (model.geom_type != mujoco.mjtGeom.mjGEOM_PLANE.value)
        geometries = {index: self._read_geom(index) for index in np.flatnonzero(is_own).tolist()}
        is_colliding = is_own & ((model.geom_contype | model.geom_conaffinity) != 0)
        is_visible = is_own & (model.geom_group <= _MAX_VISIBLE_GROUP) & (model.geom_rgba[:, 3] > 0)
        if (is_visible & ~is_colliding).any():
            is_visible &= np.isin(model.geom_group, model.geom_group[is_visible & ~is_colliding])
        inertial_pose = _make_pose(self._data.xipos[body_index], self._data.ximat[body_index])
        mass, inertia = float(model.body_mass[body_index]), np.diag(model.body_inertia[body_index])
        return RigidPart(
            tuple(geometries[index] for index in np.flatnonzero(is_visible).tolist()),
            tuple(geometries[index] for index in np.flatnonzero(is_colliding).tolist()),
            create_inertials(self._path, model.body(body_index).name, mass, inertial_pose, inertia),
            tuple(
                row[0]
                for row in model.geom_friction[is_colliding].tolist()
                if tuple(row) != _DEFAULT_FRICTION
            ),
        )

    def _read_geom(self, index: int) -> Geometry:
        model, pose = self._model, _make_pose(self._data.geom_xpos[index], self._data.geom_xmat[index])
        material = Material(model.geom_rgba[index])
        if (material_index := model.geom_matid[index]) >= 0:
            has_own_color = tuple(model.geom_rgba[index]) != _DEFAULT_RGBA
            color = material.color if has_own_color else model.mat_rgba[material_index]
            texture = self._textures.get(model.material(material_index).name)
            material = Material(color, texture, model.mat_texrepeat[material_index])
        radius, half_length, _ = size = model.geom_size[index]
        match kind := mujoco.mjtGeom(model.geom_type[index]).name.removeprefix("mjGEOM_").lower():
            case "mesh":
                return self._read_mesh(model.geom_dataid[index], pose, material)
            case "box" | "ellipsoid":
                return self._factory.create_primitive(kind, size, pose, material)
            case "sphere":
                return self._factory.create_primitive("ellipsoid", (radius,) * 3, pose, material)
            case "cylinder" | "capsule":
                half_extents = (radius, radius, half_length + radius * (kind == "capsule"))
                return self._factory.create_primitive(kind, half_extents, pose, material)
        raise InputError(f"{self._path}: geom {model.geom(index).name!r} has the unsupported type {kind!r}")

    def _read_mesh(self, index: int, pose: Array, material: Material) -> Geometry:
        model = self._model
        vertices = model.mesh_vert[model.mesh_vertadr[index] :][: model.mesh_vertnum[index]].astype(float)
        face_range = slice(model.mesh_faceadr[index], model.mesh_faceadr[index] + model.mesh_facenum[index])
        uvs = None
        if model.mesh_texcoordadr[index] >= 0:
            uvs = model.mesh_texcoord[model.mesh_texcoordadr[index] + model.mesh_facetexcoord[face_range]]
            material = replace(material, repeat_counts=(1, 1))
        triangles = material.create_submesh(vertices, model.mesh_face[face_range].copy(), uvs)
        return self._factory.create_from_triangles(triangles, pose)
