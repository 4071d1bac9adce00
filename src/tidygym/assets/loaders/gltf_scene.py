"""Read the visible geometry of a glTF file's default scene."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tidygym.assets.loaders.gltf_buffers import DRACO_EXTENSION, MESHOPT_EXTENSIONS, GltfFile, get_extension
from tidygym.assets.loaders.gltf_primitives import PrimitiveReader, count_primitive_triangles
from tidygym.assets.loaders.submesh import Submesh, check_triangle_count
from tidygym.errors import InputError
from tidygym.geometry import Array

_GEOMETRY_EXTENSIONS = (
    DRACO_EXTENSION,
    *MESHOPT_EXTENSIONS,
    "EXT_mesh_gpu_instancing",
    "KHR_accessor_float16",
    "KHR_accessor_float64",
    "KHR_mesh_primitive_restart",
    "KHR_mesh_quantization",
    "KHR_node_visibility",
)
"""Extensions that change geometry and are implemented."""
_IGNORED_EXTENSION_PREFIXES = (
    *("KHR_materials_", "EXT_materials_", "KHR_techniques_webgl", "KHR_lights_", "EXT_lights_"),
    *("KHR_texture_", "EXT_texture_", "MSFT_texture_", "MSFT_packing_"),
    *("KHR_animation_pointer", "KHR_interactivity", "KHR_node_hoverability", "KHR_node_selectability"),
    *(
        "KHR_xmp",
        "EXT_structural_metadata",
        "EXT_mesh_features",
        "EXT_instance_features",
        "EXT_mesh_manifold",
    ),
)
"""Extensions for appearance, behaviour and metadata, which do not change the static geometry."""


def read_gltf(path: Path, max_triangles: int) -> list[Submesh]:
    """Return the submeshes of `path`. `max_triangles` is checked before any buffer is decoded."""
    gltf = GltfFile(path)
    check_triangle_count(path, count_gltf_triangles(gltf), max_triangles)
    file_from_node = _compute_node_transforms(gltf)
    # Nodes with the same mesh, morph weights and skin share one decoded copy.
    instances = defaultdict(list)
    for index, node in _iter_visible_mesh_nodes(gltf):
        weights = tuple(node.get("weights", gltf.get_element("meshes", node["mesh"]).get("weights", ())))
        # Joints position a skinned mesh, so the transform of its own node does not apply.
        transform = np.eye(4) if "skin" in node else file_from_node[index]
        instances[node["mesh"], weights, node.get("skin")].append(
            transform @ _read_instance_transforms(gltf, node)
        )
    reader, submeshes = PrimitiveReader(gltf), []
    for (mesh_index, weights, skin_index), transforms in instances.items():
        joint_matrices = (
            None if skin_index is None else _compute_joint_matrices(gltf, skin_index, file_from_node)
        )
        file_from_submesh = np.concatenate(transforms)
        file_from_submesh = file_from_submesh[file_from_submesh[:, :3, :3].any(axis=(1, 2))]  # scale 0 hides
        submeshes += [
            replace(
                reader.read_submesh(primitive, weights, joint_matrices), file_from_submesh=file_from_submesh
            )
            for primitive in gltf.get_element("meshes", mesh_index)["primitives"]
            if count_primitive_triangles(gltf, primitive)
        ]
    return submeshes


def count_gltf_triangles(gltf: GltfFile) -> int:
    """Return the declared triangle count of all visible instances, without reading any buffer."""
    _check_required_extensions(gltf)
    return sum(
        _count_instances(gltf, node) * _count_mesh_triangles(gltf, node)
        for _, node in _iter_visible_mesh_nodes(gltf)
    )


def _check_required_extensions(gltf: GltfFile) -> None:
    if unsupported := [
        name
        for name in gltf.document.get("extensionsRequired", ())
        if name not in _GEOMETRY_EXTENSIONS and not name.startswith(_IGNORED_EXTENSION_PREFIXES)
    ]:
        raise InputError(
            f"{gltf.path} requires the unsupported glTF extension {', '.join(unsupported)}; "
            "export it as a triangle mesh without that extension"
        )


def _count_mesh_triangles(gltf: GltfFile, node: dict[str, Any]) -> int:
    primitives = gltf.get_element("meshes", node["mesh"])["primitives"]
    return sum(count_primitive_triangles(gltf, primitive) for primitive in primitives)


def _get_root_indices(gltf: GltfFile) -> list[int]:
    """Return the indices of the nodes that have no parent."""
    nodes = gltf.document.get("nodes", ())
    return sorted(set(range(len(nodes))).difference(*(node.get("children", ()) for node in nodes)))


def _iter_nodes(
    gltf: GltfFile, root_indices: Iterable[int]
) -> Iterator[tuple[int, int | None, dict[str, Any]]]:
    """Yield the index, parent index and JSON of each node under `root_indices`, parents first."""
    stack: list[tuple[int, int | None]] = [(index, None) for index in reversed(dict.fromkeys(root_indices))]
    visited = set()
    while stack:
        index, parent_index = stack.pop()
        if index in visited:
            raise InputError(
                f"{gltf.path} is corrupt: node {index} has several parents or is its own ancestor"
            )
        visited.add(index)
        node = gltf.get_element("nodes", index)
        yield index, parent_index, node
        stack += [(child, index) for child in reversed(node.get("children", ()))]


def _iter_visible_mesh_nodes(gltf: GltfFile) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the index and JSON of the default scene's visible nodes that have triangles."""
    if gltf.document.get("scenes"):
        root_indices = gltf.get_element("scenes", gltf.document.get("scene", 0)).get("nodes", ())
    else:
        root_indices = _get_root_indices(gltf)
    hidden_indices = set()
    for index, parent_index, node in _iter_nodes(gltf, root_indices):
        if parent_index in hidden_indices or not get_extension(node, "KHR_node_visibility").get(
            "visible", True
        ):
            hidden_indices.add(index)
        elif "mesh" in node and _count_mesh_triangles(gltf, node):
            yield index, node


def _compute_node_transforms(gltf: GltfFile) -> dict[int | None, Array]:
    """Return the global transform (4, 4) of every node by index. A skin's joints may be in any scene."""
    file_from_node: dict[int | None, Array] = {None: np.eye(4)}
    for index, parent_index, node in _iter_nodes(gltf, _get_root_indices(gltf)):
        parent_from_node = np.array(node.get("matrix", np.eye(4)), float).reshape(4, 4).T
        if node.keys() & {"translation", "rotation", "scale"}:
            parent_from_node = parent_from_node @ _compose_transforms(1, node)[0]
        file_from_node[index] = file_from_node[parent_index] @ parent_from_node
    return file_from_node


def _compose_transforms(count: int, properties: dict[str, Any]) -> Array:
    """Return (`count`, 4, 4) matrices from the optional translation, rotation (xyzw) and scale in `properties`."""
    from scipy.spatial.transform import Rotation

    transforms = np.tile(np.eye(4), (count, 1, 1))
    if "rotation" in properties:
        transforms[:, :3, :3] = Rotation.from_quat(np.array(properties["rotation"], float)).as_matrix()
    transforms[:, :3, :3] *= np.reshape(properties.get("scale", (1, 1, 1)), (-1, 1, 3))
    transforms[:, :3, 3] = properties.get("translation", 0)
    return transforms


def _get_instance_accessors(node: dict[str, Any]) -> dict[str, int]:
    return dict(get_extension(node, "EXT_mesh_gpu_instancing").get("attributes", {}))


def _count_instances(gltf: GltfFile, node: dict[str, Any]) -> int:
    counts = (
        gltf.get_element("accessors", index)["count"] for index in _get_instance_accessors(node).values()
    )
    return max(0, max(counts, default=1))


def _read_instance_transforms(gltf: GltfFile, node: dict[str, Any]) -> Array:
    """Return the transform (N, 4, 4) from each instance to `node`. Without instancing, it is one identity."""
    properties = {
        name.lower(): gltf.read_accessor(index)
        for name, index in _get_instance_accessors(node).items()
        if name in ("TRANSLATION", "ROTATION", "SCALE")
    }
    return _compose_transforms(_count_instances(gltf, node), properties)


def _compute_joint_matrices(
    gltf: GltfFile, skin_index: int, file_from_node: dict[int | None, Array]
) -> Array:
    """Return the transform (J, 4, 4) from the bind pose to the stored pose of each joint."""
    skin = gltf.get_element("skins", skin_index)
    file_from_joint = np.array([file_from_node[index] for index in skin["joints"]])
    if "inverseBindMatrices" not in skin:
        return file_from_joint
    joint_from_mesh = gltf.read_accessor(skin["inverseBindMatrices"]).reshape(-1, 4, 4).mT
    return file_from_joint @ joint_from_mesh[: len(file_from_joint)]
