"""Read the visual scene of a COLLADA file.

pycollada decodes geometries, materials and transforms. The scene graph is traversed here, because pycollada
discards a node's geometry on any error, such as an undefined material.
"""

import io
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from xml.etree.ElementTree import Element, SubElement, fromstring, tostring

import collada
import numpy as np

from tidygym.assets.loaders.mesh_resources import (
    convert_face_colors,
    create_textured_submesh,
    find_resource,
    flip_uvs,
)
from tidygym.assets.loaders.mesh_text import check_no_commas, read_text
from tidygym.assets.loaders.polygons import triangulate_rings
from tidygym.assets.loaders.submesh import Submesh, check_triangle_count
from tidygym.assets.loaders.texture_files import TextureLoader, check_texture_count
from tidygym.errors import InputError
from tidygym.geometry import Array

_TRANSFORM_TAGS = ("matrix", "translate", "rotate", "scale")
_SURFACE_TAGS = ("triangles", "tristrips", "trifans", "polylist", "polygons")
_MATERIAL_LIBRARY_TAGS = ("library_images", "library_effects", "library_materials")
_MISSING_TEXTURE_COLOR = (1, 1, 1)

type Instances = dict[Submesh, Array]
"""The transforms (N, 4, 4) of each submesh."""


def read_collada(path: Path, max_triangles: int) -> list[Submesh]:
    """Return the submeshes of `path`. `max_triangles` is checked at each node, before instances are copied."""
    instances = _SceneReader(path, max_triangles).read_scene()
    return [replace(submesh, file_from_submesh=transforms) for submesh, transforms in instances.items()]


def _get_tag(element: Element) -> str:
    return element.tag.rpartition("}")[2]


class _SceneReader:
    def __init__(self, path: Path, max_triangles: int) -> None:
        self._path, self._max_triangles = path, max_triangles
        self._root = fromstring(read_text(path).strip())
        # Some exporters reuse an id for elements of different types, so the tag is part of the key.
        self._elements = {(_get_tag(element), element.get("id")): element for element in self._root.iter()}
        libraries = Element(self._root.tag)
        libraries.extend(element for element in self._root if _get_tag(element) in _MATERIAL_LIBRARY_TAGS)
        self._document = collada.Collada(io.BytesIO(tostring(libraries)), ignore=[collada.DaeError])
        self._node_instances: dict[Element, Instances] = {}
        self._submeshes: dict[tuple[Element, frozenset[tuple[str, str]]], list[Submesh]] = {}
        check_texture_count(path, len(libraries.findall("*/{*}image")))
        self._texture_loader = TextureLoader(path)

    def read_scene(self) -> Instances:
        reference = self._root.find("{*}scene/{*}instance_visual_scene")
        if reference is not None:
            return self._read_node(self._resolve_url("visual_scene", reference.get("url", "")))
        scene = self._root.find(".//{*}visual_scene")
        return {} if scene is None else self._read_node(scene)

    def _resolve_url(self, tag: str, url: str) -> Element:
        for name in (url, unquote(url)):
            if (element := self._elements.get((tag, name.removeprefix("#")))) is not None:
                return element
        raise InputError(
            f"{self._path} references the <{tag}> {url!r}, which it does not contain; "
            "export the whole model as one file"
        )

    def _create_unsupported_error(self, tag: str) -> InputError:
        return InputError(
            f"{self._path} uses the unsupported COLLADA element <{tag}>; "
            "export it as a static triangle mesh, with modifiers and transforms applied"
        )

    def _read_node(self, node: Element) -> Instances:
        """Return the instances under `node`, in the frame of its parent."""
        if node in self._node_instances:
            return self._node_instances[node]
        transforms, triangle_count = defaultdict(list), 0
        for child in node:
            for submesh, node_from_submesh in self._read_child(child).items():
                transforms[submesh].append(node_from_submesh)
                triangle_count += len(submesh.faces) * len(node_from_submesh)
            check_triangle_count(self._path, triangle_count, self._max_triangles)
        parent_from_node = self._read_transform(node) if transforms else np.eye(4)
        self._node_instances[node] = {
            submesh: parent_from_node @ np.concatenate(matrices) for submesh, matrices in transforms.items()
        }
        return self._node_instances[node]

    def _read_child(self, child: Element) -> Instances:
        match _get_tag(child):
            case "node":
                return self._read_node(child)
            case "instance_node":
                return self._read_node(self._resolve_url("node", child.get("url", "")))
            case "instance_geometry":
                return dict.fromkeys(self._read_geometry_instance(child), np.eye(4)[None])
            case "instance_controller":
                raise self._create_unsupported_error("instance_controller")
        return {}

    def _read_transform(self, node: Element) -> Array:
        parent_from_node = np.eye(4)
        for child in node:
            if (tag := _get_tag(child)) in ("skew", "lookat"):
                raise self._create_unsupported_error(tag)
            if tag in _TRANSFORM_TAGS:
                check_no_commas(self._path, child.text or "")
                parent_from_node = parent_from_node @ collada.scene.loadNode(self._document, child, {}).matrix
        return parent_from_node

    def _read_geometry_instance(self, instance: Element) -> list[Submesh]:
        geometry = self._resolve_url("geometry", instance.get("url", ""))
        material_ids = {
            binding.get("symbol", ""): binding.get("target", "").removeprefix("#")
            for binding in instance.iterfind(".//{*}instance_material")
        }
        if (key := (geometry, frozenset(material_ids.items()))) not in self._submeshes:
            self._submeshes[key] = [
                self._create_submesh(
                    triangles, self._document.materials.get(material_ids.get(triangles.material))
                )
                for triangles in self._load_triangle_sets(geometry)
            ]
        return self._submeshes[key]

    def _load_triangle_sets(self, geometry: Element) -> list[Any]:
        if (mesh := geometry.find("{*}mesh")) is None:
            for tag in {"brep", "convex_mesh"}.intersection(map(_get_tag, geometry)):
                raise self._create_unsupported_error(tag)
            return []
        for array in mesh.iterfind("{*}source/{*}float_array"):
            check_no_commas(self._path, array.text or "")
        for polygons in mesh.iterfind("{*}polygons[{*}ph]"):
            self._triangulate_polygons_with_holes(mesh, polygons)
        # pycollada rejects a whole geometry for a line strip or an empty primitive.
        mesh[:] = [child for child in mesh if _get_tag(child) in ("source", "vertices") or _has_faces(child)]
        if not any(map(_has_faces, mesh)):
            return []
        primitives = collada.geometry.Geometry.load(self._document, {}, geometry).primitives
        triangle_sets = [
            primitive.triangleset() if isinstance(primitive, collada.polylist.Polylist) else primitive
            for primitive in primitives
        ]
        return list(filter(len, triangle_sets))

    def _triangulate_polygons_with_holes(self, mesh: Element, polygons: Element) -> None:
        """Replace each <ph> in `polygons`, which pycollada ignores, by one <p> per triangle."""
        offsets = [
            (item.get("semantic"), int(item.get("offset", 0))) for item in polygons.iterfind("{*}input")
        ]
        stride, vertex_offset = 1 + max(offset for _, offset in offsets), dict(offsets)["VERTEX"]
        (position_input,) = mesh.findall("{*}vertices/{*}input[@semantic='POSITION']")
        source = next(item for item in mesh if f"#{item.get('id')}" == position_input.get("source"))
        positions = collada.source.Source.load(self._document, {}, source).data.astype(float)
        for polygon in polygons.findall("{*}ph"):
            rings = [np.array((ring.text or "").split(), int).reshape(-1, stride) for ring in polygon]
            triangles = triangulate_rings([positions[ring[:, vertex_offset]] for ring in rings])
            polygons.remove(polygon)
            for corners in np.concatenate(rings)[triangles]:
                SubElement(polygons, self._document.tag("p")).text = " ".join(map(str, corners.ravel()))

    def _create_submesh(self, triangles: Any, material: Any) -> Submesh:
        if triangles.vertex_index.min() < 0:
            raise InputError(f"{self._path} is corrupt: a face has a negative vertex index")
        vertices = triangles.vertex[triangles.vertex_index.ravel()].astype(float)
        faces = np.arange(len(vertices)).reshape(-1, 3)
        colors = None if material is None else material.effect.diffuse
        if isinstance(colors, collada.material.Map):
            name, colors = colors.sampler.surface.image.path or "", _MISSING_TEXTURE_COLOR
            texture = self._texture_loader.load_texture(name, lambda: find_resource(self._path, name))
            if texture and triangles.texcoordset:
                uvs = flip_uvs(triangles.texcoordset[0][triangles.texcoord_indexset[0]])
                return create_textured_submesh(vertices, faces, uvs, texture, 0)
        elif colors is None and (color_inputs := triangles.sources.get("COLOR")):
            offset, *_, source = color_inputs[0]
            colors = source.data[triangles.index[:, 0, offset]]
        return Submesh(vertices, faces, convert_face_colors(colors, len(faces)))


def _has_faces(element: Element) -> bool:
    return _get_tag(element) in _SURFACE_TAGS and any(
        indices.text and not indices.text.isspace() for indices in element.iterfind("{*}p")
    )
