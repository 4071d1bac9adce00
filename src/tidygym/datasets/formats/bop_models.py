"""BOP's object models: PLY files in millimetres, their resampled evaluation copies, and their symmetries."""

from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tidygym.assets.loaders.mesh_resources import flip_uvs
from tidygym.datasets.formats.writer import encode_image
from tidygym.geometry import Array, make_transform
from tidygym.mesh import Mesh, compute_face_normals
from tidygym.render.texture_baking import bake_texture

if TYPE_CHECKING:
    from tidygym.perception.poses.model import ObjectModel

TEXTURE_PLACEHOLDER = "obj_NNNNNN.png"
"""The writer replaces it once the model has an id."""
_VERTEX_FIELDS = [("position", "<f4", 3), ("normal", "<f4", 3), ("color", "u1", 3)]
_FACE_DTYPE = np.dtype([("count", "u1"), ("corners", "<i4", 3)])
_MAX_RELATIVE_EDGE_LENGTH = 0.1
"""Of an evaluation model, as a fraction of the diameter. BOP's pose errors are computed on the vertices."""
_MAX_EVALUATION_VERTICES = 20_000
_SAME_ROTATION_ANGLE = 0.06
_CONTINUOUS_STEP_ANGLE = 0.1
"""A symmetry by fewer radians than this is a sample of a continuous one."""
_MAX_DISCRETE_SYMMETRIES = 60
"""The order of the icosahedral group. It bounds the closure of approximate rotations."""
_RELATIVE_OFFSET_NOISE = 0.005
"""Symmetries are found on sampled points, so translations below this fraction of the diameter are set to 0."""


def compute_model_from_mesh(mesh: Mesh) -> Array:
    """Return the translation (4, 4) in metres that centres the bounding box of `mesh` on the origin."""
    return make_transform(-mesh.bounds.mean(axis=0))


def encode_model(mesh: Mesh, vertex_uvs: Array | None = None) -> bytes:
    """Encode `mesh`, which is in metres, as binary PLY in millimetres with vertex normals and colours.

    With `vertex_uvs` (V, 2), the header names the image `TEXTURE_PLACEHOLDER`.
    """
    vertices = np.zeros(len(mesh.vertices), _VERTEX_FIELDS + [("uv", "<f4", 2)] * (vertex_uvs is not None))
    vertices["position"], vertices["normal"] = 1000 * mesh.vertices, _compute_vertex_normals(mesh)
    vertices["color"][mesh.faces] = mesh.colors[:, None]
    faces = np.zeros(len(mesh.faces), _FACE_DTYPE)
    faces["count"], faces["corners"] = 3, mesh.faces
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(vertices)}"]
    header += [f"property float {name}" for name in ("x", "y", "z", "nx", "ny", "nz")]
    header += [f"property uchar {channel}" for channel in ("red", "green", "blue")]
    if vertex_uvs is not None:
        vertices["uv"] = flip_uvs(vertex_uvs)
        header.insert(2, f"comment TextureFile {TEXTURE_PLACEHOLDER}")
        header += ["property float texture_u", "property float texture_v"]
    header += [f"element face {len(faces)}", "property list uchar int vertex_indices", "end_header\n"]
    return "\n".join(header).encode() + vertices.tobytes() + faces.tobytes()


@lru_cache(maxsize=128)
def encode_model_files(mesh: Mesh) -> dict[str, bytes]:
    """Return the centred `mesh` as PLY and, if it has a texture map, its one image as PNG, by suffix."""
    centered_mesh = mesh.apply_transform(compute_model_from_mesh(mesh))
    if mesh.texture_map is None:
        return {".ply": encode_model(centered_mesh)}
    uvs, image = bake_texture(mesh)
    # A PLY vertex has one texture coordinate, so vertices are split along the seams.
    corners = np.column_stack([mesh.faces.ravel(), uvs.reshape(-1, 2)])
    rows, faces = np.unique(corners, axis=0, return_inverse=True)
    indices = rows[:, 0].astype(int)
    normals = _compute_vertex_normals(centered_mesh)[indices]
    split_mesh = Mesh(centered_mesh.vertices[indices], normals, faces.reshape(-1, 3), mesh.paint)
    return {".png": encode_image(image), ".ply": encode_model(split_mesh, rows[:, 1:])}


def compute_evaluation_data(path: Path) -> tuple[bytes, dict[str, Any]]:
    """Return the evaluation model, and the geometric entries of `models_info.json`, of the model in `path`."""
    import trimesh
    from trimesh.exchange.ply import load_ply

    from tidygym.perception.poses.model import ObjectModel

    with path.open("rb") as file:
        fields = load_ply(file, fix_texture=False, skip_materials=True)
    loaded_mesh: Any = trimesh.Trimesh(fields["vertices"], fields["faces"], process=False)
    colors = fields["vertex_colors"][loaded_mesh.faces[:, 0], :3]
    mesh = _create_mesh(loaded_mesh.vertices / 1000, loaded_mesh.faces, colors)
    model = ObjectModel.from_mesh(mesh)
    info: dict[str, Any] = {"diameter": 1000 * model.diameter}
    for axis, low, high in zip("xyz", *loaded_mesh.bounds.tolist(), strict=True):
        info |= {f"min_{axis}": low, f"size_{axis}": high - low}
    return encode_model(_resample_mesh(mesh, model.diameter)), info | _find_symmetries(model)


def _create_mesh(vertices: Array, faces: Array, colors: Array) -> Mesh:
    vertices = np.asarray(vertices, np.float32)
    return Mesh(
        vertices, np.zeros_like(vertices), np.asarray(faces, np.int32), np.pad(colors, ((0, 0), (0, 3)))
    )


def _compute_vertex_normals(mesh: Mesh) -> Array:
    """Return unit normals (V, 3): the mesh's own, or else the angle-weighted sum of the incident faces' normals."""
    triangles = mesh.triangles
    face_normals = compute_face_normals(triangles)
    double_areas = np.linalg.norm(face_normals, axis=1, keepdims=True)
    face_normals /= np.maximum(double_areas, 1e-30)
    edge_products = (np.roll(triangles, 1, axis=1) - triangles) * (np.roll(triangles, -1, axis=1) - triangles)
    angles = np.arctan2(double_areas, edge_products.sum(axis=2))
    summed_normals, incident_normals = np.zeros((2, len(mesh.vertices), 3))
    np.add.at(summed_normals, mesh.faces, angles[:, :, None] * face_normals[:, None])
    incident_normals[mesh.faces] = face_normals[:, None]
    normals = np.tile([0.0, 0.0, 1.0], (len(mesh.vertices), 1))
    # In increasing priority. The sum is zero on a double-sided surface, and a degenerate face has no normal.
    for candidates in (incident_normals, summed_normals, mesh.normals):
        lengths = np.linalg.norm(candidates, axis=1, keepdims=True)
        np.divide(candidates, lengths, out=normals, where=lengths > 1e-3)
    return normals


def _resample_mesh(mesh: Mesh, diameter: float) -> Mesh:
    """Merge duplicate vertices, cluster those of a dense mesh on a grid, and bisect the long edges."""
    from trimesh.remesh import subdivide_to_size

    cells = np.unique(mesh.vertices, axis=0, return_index=True, return_inverse=True)
    cell_size = diameter / 500
    while len(cells[0]) > _MAX_EVALUATION_VERTICES:
        cells = np.unique(np.rint(mesh.vertices / cell_size), axis=0, return_index=True, return_inverse=True)
        cell_size *= 1.5
    _, vertex_indices, cell_indices = cells
    faces = cell_indices[mesh.faces]
    has_area = (faces != np.roll(faces, 1, axis=1)).all(axis=1)
    vertices, faces, face_indices = subdivide_to_size(
        mesh.vertices[vertex_indices],
        faces[has_area],
        _MAX_RELATIVE_EDGE_LENGTH * diameter,
        return_index=True,
    )
    return _create_mesh(vertices, faces, mesh.colors[has_area][face_indices])


def _find_symmetries(model: ObjectModel) -> dict[str, Any]:
    """Return the `symmetries_continuous` and `symmetries_discrete` entries that apply, by geometry alone.

    The BOP toolkit composes each discrete symmetry with the continuous ones, so a solid of revolution lists at
    most one discrete symmetry, which reverses its axis.
    """
    from scipy.spatial.transform import Rotation

    matrices = model.symmetries[:, :3, :3]
    rotation_vectors = Rotation.from_matrix(matrices).as_rotvec()
    angles = np.linalg.norm(rotation_vectors, axis=1)
    symmetries: dict[str, Any] = {}

    def convert_offset(offset: Array) -> Array:
        return 1000 * offset * (np.abs(offset) > _RELATIVE_OFFSET_NOISE * model.diameter)

    if len(
        step_indices := np.flatnonzero((angles > _SAME_ROTATION_ANGLE) & (angles < _CONTINUOUS_STEP_ANGLE))
    ):
        axis = rotation_vectors[step_indices[0]] / angles[step_indices[0]]
        offset = convert_offset(model.center - axis * (axis @ model.center))
        symmetries["symmetries_continuous"] = [{"axis": _round_values(axis), "offset": _round_values(offset)}]
        rotations = list(matrices[matrices @ axis @ axis < np.cos(np.pi - _SAME_ROTATION_ANGLE)][:1])
    else:
        rotations = _generate_rotation_group(matrices)[1:]
    for rotation in rotations:
        transform = make_transform(convert_offset(model.center - rotation @ model.center))
        transform[:3, :3] = rotation
        symmetries.setdefault("symmetries_discrete", []).append(_round_values(transform))
    return symmetries


def _generate_rotation_group(generators: Array) -> list[Array]:
    """Return the distinct products of the rotation matrices `generators` (K, 3, 3), identity first."""
    group, min_trace = [np.eye(3)], 1 + 2 * np.cos(_SAME_ROTATION_ANGLE)
    for member in group:  # also visits the members that it appends
        for product in generators @ member:
            if (
                len(group) < _MAX_DISCRETE_SYMMETRIES
                and (np.array(group) * product).sum(axis=(1, 2)).max() < min_trace
            ):
                group.append(product)
    return group


def _round_values(array: Array) -> list[float]:
    return (array.ravel().round(9) + 0.0).tolist()  # adding 0.0 converts -0.0
