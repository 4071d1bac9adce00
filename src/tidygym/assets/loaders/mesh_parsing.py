"""Parse a mesh file into triangles, in the file's axes and unit."""

import io
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tidygym.assets.loaders.gltf_buffers import GLTF_SUFFIXES
from tidygym.assets.loaders.gltf_scene import read_gltf
from tidygym.assets.loaders.mesh_headers import count_triangles, is_binary_mesh, read_declared_face_count
from tidygym.assets.loaders.mesh_resources import (
    MAX_FILE_BYTES,
    create_textured_submesh,
    find_resource,
    flip_uvs,
)
from tidygym.assets.loaders.mesh_text import read_text
from tidygym.assets.loaders.mtl_files import ObjMaterial
from tidygym.assets.loaders.obj_files import load_obj_scene
from tidygym.assets.loaders.polygons import parse_off, retriangulate_concave_fans, triangulate_binary_ply
from tidygym.assets.loaders.submesh import (
    DEFAULT_COLOR,
    Submesh,
    check_faces,
    check_triangle_count,
    merge_submeshes,
)
from tidygym.assets.loaders.texture_files import TextureLoader
from tidygym.errors import InputError, check_choice, wrap_parse_errors
from tidygym.geometry import Array
from tidygym.io.files import check_file
from tidygym.mesh import AFFORDANCE_COLORS, Affordance, Mesh, MeshSource
from tidygym.texture import Texture

MESH_SUFFIXES = (".obj", ".stl", ".off", ".ply", ".glb", ".gltf", ".dae")
MAX_TRIANGLES = 5_000_000
_PRECOUNT_THRESHOLD_BYTES = 60_000_000
"""Smaller files parse quickly, so their triangles are not counted in advance."""


def create_mesh(triangles: Submesh, source: MeshSource) -> Mesh:
    """Return a flat-shaded mesh for the result of `read_triangles`."""
    vertices, materials = triangles.vertices.astype(np.float32), _create_face_materials(triangles.colors)
    materials[:, 3] = triangles.surfaces
    # Texture colours that became affordance labels are not an appearance.
    texture_map = triangles.texture_map if (materials[:, :3] == triangles.colors).all() else None
    return Mesh(
        vertices, np.zeros_like(vertices), triangles.faces.astype(np.int32), materials, source, texture_map
    )


def _create_face_materials(colors: Array) -> Array:
    """Return per-face materials (F, 6) for the face `colors` (F, 3).

    If all colours are in the affordance palette and include the grasp colour, they become affordance labels.
    Otherwise every face is graspable.
    """
    materials = np.zeros((len(colors), 6), np.uint8)
    materials[:, :3], materials[:, 4] = colors, Affordance.GRASP
    weights = (1, 256, 65536)
    color_codes, palette_codes = colors.astype(int) @ weights, AFFORDANCE_COLORS[1:].astype(int) @ weights
    if np.isin(color_codes, palette_codes).all() and palette_codes[Affordance.GRASP - 1] in color_codes:
        materials[:, :3] = DEFAULT_COLOR
        materials[:, 4] = 1 + (color_codes[:, None] == palette_codes).argmax(axis=1)
    return materials


def read_triangles(path: Path, texture: Texture | None = None) -> Submesh:
    """Return all submeshes in `path` as one.

    `texture` replaces that of an OBJ or PLY file with texture coordinates.
    """
    check_file(path, MAX_FILE_BYTES)
    check_choice(f"mesh format of {path}:", path.suffix.lower(), MESH_SUFFIXES)
    with wrap_parse_errors(path), np.errstate(all="ignore"):
        if path.stat().st_size > _PRECOUNT_THRESHOLD_BYTES:
            check_triangle_count(path, count_triangles(path, MAX_TRIANGLES), MAX_TRIANGLES)
        submeshes = [submesh for submesh in _read_submeshes(path, texture) if submesh.triangle_count]
        if not submeshes:
            raise InputError(
                f"{path} contains no triangles: it is truncated, is not a mesh, "
                "or has only points, lines or hidden parts"
            )
        check_triangle_count(path, sum(submesh.triangle_count for submesh in submeshes), MAX_TRIANGLES)
        triangles = merge_submeshes(submeshes)
    if not np.abs(triangles.vertices).max() < 1e30:
        raise InputError(f"{path} has coordinates that are not finite (NaN or infinity)")
    if len(triangles.faces) < read_declared_face_count(path):
        raise InputError(f"{path} is truncated: its face list ends after {len(triangles.faces)} triangles")
    return triangles if path.suffix.lower() in (".stl", *GLTF_SUFFIXES) else _repair_polygons(triangles)


def _repair_polygons(triangles: Submesh) -> Submesh:
    faces = retriangulate_concave_fans(triangles.vertices, triangles.faces)
    texture_map = triangles.texture_map
    if texture_map and faces is not triangles.faces:
        vertex_uvs = np.empty((len(triangles.vertices), 2), np.float32)
        vertex_uvs[triangles.faces] = texture_map.uvs
        texture_map = replace(texture_map, uvs=vertex_uvs[faces])
    return replace(triangles, faces=faces, texture_map=texture_map)


def _read_submeshes(path: Path, texture: Texture | None) -> list[Submesh]:
    if path.suffix.lower() in GLTF_SUFFIXES:
        return read_gltf(path, MAX_TRIANGLES)
    if path.suffix.lower() == ".dae":
        from tidygym.assets.loaders.collada_files import read_collada  # imports pycollada

        return read_collada(path, MAX_TRIANGLES)
    scene, materials = _load_trimesh_scene(path)
    submeshes = []
    for mesh in scene.geometry.values():
        if len(getattr(mesh, "faces", ())):
            vertices, faces = np.asarray(mesh.vertices), np.asarray(mesh.faces)
            check_faces(path, vertices, faces)
            name = getattr(getattr(mesh.visual, "material", None), "name", None)
            material = materials.get(name or "") or materials.get("") or ObjMaterial()
            uvs, image = getattr(mesh.visual, "uv", None), texture or material.texture
            if image and uvs is not None and len(uvs) == len(vertices):
                uvs = flip_uvs(np.asarray(uvs)[:, :2] * material.uv_scale + material.uv_offset)
                submeshes.append(
                    create_textured_submesh(vertices, faces, uvs[faces], image, material.surface)
                )
            else:
                submeshes.append(
                    Submesh(vertices, faces, _extract_face_colors(mesh), surfaces=material.surface)
                )
    return submeshes


def _load_trimesh_scene(path: Path) -> tuple[Any, dict[str, ObjMaterial]]:
    """Load an OBJ, OFF, PLY or STL file, and its materials by name. These formats have no transforms."""
    import trimesh  # slow import, not needed for procedural scenes

    file_type = path.suffix.lower()[1:]
    if file_type == "obj":
        return load_obj_scene(path)
    if file_type == "off":
        return trimesh.Scene(trimesh.Trimesh(*parse_off(read_text(path)), process=False)), {}
    contents = path.read_bytes() if is_binary_mesh(path) else read_text(path).encode()
    if file_type == "stl":
        return trimesh.load_scene(io.BytesIO(contents), file_type, process=False), {}
    match = re.search(rb"(?im)^comment TextureFile (.*)", contents.partition(b"end_header")[0])
    name = match[1].decode(errors="replace") if match else ""
    material = ObjMaterial(TextureLoader(path).load_texture(name, lambda: find_resource(path, name)))
    stream = io.BytesIO(triangulate_binary_ply(contents))
    return trimesh.load_scene(stream, file_type, process=False, skip_materials=not match, resolver={}), {
        "": material
    }


def _extract_face_colors(submesh: Any) -> Array:
    """Return colours (F, 3) from each face's first vertex, so that palette colours are not interpolated."""
    visual = submesh.visual
    if visual.kind == "face":
        return np.asarray(visual.face_colors[:, :3])
    if visual.kind == "texture":
        colors = np.asarray(visual.material.main_color)
    else:
        colors = np.asarray(visual.vertex_colors if visual.kind else DEFAULT_COLOR)
    colors = colors.reshape(-1, colors.shape[-1])[:, :3]
    return colors[
        submesh.faces[:, 0] if len(colors) == len(submesh.vertices) else np.zeros(len(submesh.faces), int)
    ]
