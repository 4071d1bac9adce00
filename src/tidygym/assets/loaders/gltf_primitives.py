"""Convert a glTF mesh primitive to triangles: topology, morph targets, skinning and material."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tidygym.assets.loaders.gltf_buffers import DRACO_EXTENSION, GltfFile, get_extension
from tidygym.assets.loaders.mesh_resources import convert_face_colors, create_textured_submesh
from tidygym.assets.loaders.submesh import Submesh, check_faces
from tidygym.assets.loaders.texture_files import (
    TextureLoader,
    apply_color_factor,
    check_texture_count,
    select_surface,
)
from tidygym.errors import InputError
from tidygym.geometry import Array
from tidygym.texture import Texture

_TRIANGLES, _TRIANGLE_STRIP, _TRIANGLE_FAN = 4, 5, 6
_POINT_AND_LINE_MODES = (0, 1, 2, 3)


def count_primitive_triangles(gltf: GltfFile, primitive: dict[str, Any]) -> int:
    """Return the triangle count that the accessors of `primitive` declare, without reading any buffer."""
    mode = primitive.get("mode", _TRIANGLES)
    if get_extension(primitive, "KHR_gaussian_splatting"):
        raise InputError(
            f"{gltf.path} contains KHR_gaussian_splatting splats; convert them to a triangle mesh"
        )
    if mode in _POINT_AND_LINE_MODES or "POSITION" not in primitive["attributes"]:
        return 0
    if mode not in (_TRIANGLES, _TRIANGLE_STRIP, _TRIANGLE_FAN):
        raise InputError(f"{gltf.path} has the unknown primitive mode {mode!r}; export it as triangles")
    count = gltf.get_element("accessors", primitive.get("indices", primitive["attributes"]["POSITION"]))[
        "count"
    ]
    return max(0, count // 3 if mode == _TRIANGLES else count - 2)


class PrimitiveReader:
    """Reads the primitives of one file, and decodes each texture once."""

    def __init__(self, gltf: GltfFile) -> None:
        self._gltf = gltf
        check_texture_count(gltf.path, len(gltf.document.get("images", ())))
        self._texture_loader = TextureLoader(gltf.path)

    def read_submesh(
        self, primitive: dict[str, Any], morph_weights: Sequence[float], joint_matrices: Array | None
    ) -> Submesh:
        """Return `primitive` after morphing and, if `joint_matrices` (J, 4, 4) is given, skinning."""
        attributes, faces = self._read_attributes_and_faces(primitive)
        vertices = attributes["POSITION"].astype(float)
        check_faces(self._gltf.path, vertices, faces)
        for weight, target in zip(morph_weights, primitive.get("targets", ()), strict=False):
            if weight and "POSITION" in target:
                vertices += weight * self._gltf.read_accessor(target["POSITION"]).astype(float)
        if joint_matrices is not None:
            vertices = _apply_skin(vertices, attributes, joint_matrices)
        return self._apply_material(primitive, attributes, vertices, faces)

    def _read_attributes_and_faces(self, primitive: dict[str, Any]) -> tuple[dict[str, Array], Array]:
        gltf = self._gltf
        attributes, faces = (
            gltf.decode_draco(primitive) if get_extension(primitive, DRACO_EXTENSION) else ({}, None)
        )
        for name, index in primitive["attributes"].items():
            if name not in attributes and name.startswith(
                ("POSITION", "COLOR", "TEXCOORD", "JOINTS", "WEIGHTS")
            ):
                attributes[name] = gltf.read_accessor(index)
        if faces is None:
            indices = (
                gltf.read_accessor(primitive["indices"]).ravel()
                if "indices" in primitive
                else np.arange(len(attributes["POSITION"]))
            )
            faces = _assemble_triangles(
                indices, primitive.get("mode", _TRIANGLES), len(attributes["POSITION"])
            )
        return attributes, faces

    def _apply_material(
        self, primitive: dict[str, Any], attributes: dict[str, Array], vertices: Array, faces: Array
    ) -> Submesh:
        material = (
            self._gltf.get_element("materials", primitive["material"]) if "material" in primitive else {}
        )
        legacy = get_extension(material, "KHR_materials_pbrSpecularGlossiness")
        parameters, surface = material.get("pbrMetallicRoughness", {}), _select_surface(material)
        colors = legacy.get("diffuseFactor", parameters.get("baseColorFactor"))
        if reference := legacy.get("diffuseTexture", parameters.get("baseColorTexture")):
            transform = get_extension(reference, "KHR_texture_transform")
            uv = attributes.get(f"TEXCOORD_{transform.get('texCoord', reference.get('texCoord', 0))}")
            if uv is not None and (texture := self._load_texture(reference["index"])):
                uvs = _transform_uv(uv, transform)[faces]
                return create_textured_submesh(
                    vertices, faces, uvs, apply_color_factor(texture, colors), surface
                )
        if (vertex_colors := attributes.get("COLOR_0")) is not None:
            # Some exporters omit the `normalized` flag that integer colours require.
            maximum = np.iinfo(vertex_colors.dtype).max if vertex_colors.dtype.kind in "iu" else 1
            colors = (
                vertex_colors[faces[:, 0], :3] / maximum * (1 if colors is None else np.asarray(colors)[:3])
            )
        return Submesh(vertices, faces, convert_face_colors(colors, len(faces)), surfaces=surface)

    def _load_texture(self, index: int) -> Texture | None:
        texture = self._gltf.get_element("textures", index)
        sources = (
            texture,
            get_extension(texture, "EXT_texture_webp"),
            get_extension(texture, "EXT_texture_avif"),
        )
        if (
            image_index := next((source["source"] for source in sources if "source" in source), None)
        ) is None:
            return None
        gltf, image = self._gltf, self._gltf.get_element("images", image_index)
        uri = image.get("uri", "data:")
        return self._texture_loader.load_texture(
            f"images[{image_index}]" if uri.startswith("data:") else uri,
            lambda: (
                bytes(gltf.read_view(image["bufferView"])) if "bufferView" in image else gltf.read_uri(uri)
            ),
        )


def _assemble_triangles(indices: Array, mode: int, vertex_count: int) -> Array:
    """Return the faces (F, 3) of a triangle list, strip or fan."""
    if mode == _TRIANGLES:
        return indices[: len(indices) // 3 * 3].astype(np.int64).reshape(-1, 3)
    # KHR_mesh_primitive_restart: the maximum value of the index type starts a new strip or fan.
    is_restart = (indices == np.iinfo(indices.dtype).max) & (indices >= vertex_count)
    positions = np.arange(len(indices))
    starts = np.maximum.accumulate(np.where(is_restart, positions + 1, 0))
    last = positions[positions - starts >= 2]
    if mode == _TRIANGLE_FAN:
        return indices[np.column_stack([last - 1, last, starts[last]])].astype(np.int64)
    is_odd = (last - starts[last]) % 2
    faces = indices[np.column_stack([last - 2, last - 1 + is_odd, last - is_odd])].astype(np.int64)
    # Exporters join strips with degenerate triangles, which span the gaps between parts.
    return faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]


def _apply_skin(vertices: Array, attributes: dict[str, Array], joint_matrices: Array) -> Array:
    """Return `vertices` (V, 3) after linear blend skinning with every JOINTS_n and WEIGHTS_n attribute."""
    weighted_sum, total_weights = np.zeros_like(vertices), np.zeros((len(vertices), 1))
    for name in filter(lambda name: name.startswith("JOINTS_"), attributes):
        all_weights = attributes[name.replace("JOINTS", "WEIGHTS")].astype(float)
        for joints, weights in zip(attributes[name].T, all_weights.T[..., None], strict=True):
            matrices = joint_matrices[np.where(weights[:, 0] > 0, joints, 0).astype(int), :3]
            weighted_sum += weights * (np.matvec(matrices[..., :3], vertices) + matrices[..., 3])
            total_weights += weights
    return np.where(total_weights > 0, weighted_sum / total_weights, vertices)


def _transform_uv(uv: Array, transform: dict[str, Any]) -> Array:
    """Apply a KHR_texture_transform to `uv` (N, 2)."""
    cosine, sine = np.cos(transform.get("rotation", 0)), np.sin(transform.get("rotation", 0))
    scaled = uv.astype(float) * transform.get("scale", 1)
    return scaled @ np.array([[cosine, -sine], [sine, cosine]]) + transform.get("offset", 0)


def _select_surface(material: dict[str, Any]) -> int:
    parameters = material.get("pbrMetallicRoughness", {})
    opacity = parameters.get("baseColorFactor", (1,))[-1] if material.get("alphaMode") == "BLEND" else 1
    if get_extension(material, "KHR_materials_transmission").get("transmissionFactor", 0) > 0.5:
        opacity = 0.1
    if "metallicRoughnessTexture" in parameters:  # the factors only scale that image
        return select_surface(opacity)
    # The default metalness of 1 is almost always an omission.
    return select_surface(opacity, parameters.get("metallicFactor", 0), parameters.get("roughnessFactor", 1))
