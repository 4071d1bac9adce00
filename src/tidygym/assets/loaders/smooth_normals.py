"""Vertex normals for an imported mesh, which keep its creases sharp."""

from dataclasses import replace

import numpy as np

from tidygym.geometry import Array
from tidygym.mesh import Mesh, compute_face_normals

_CREASE_COSINE = 0.82
"""Of 35°: the sides of a 12-sided cylinder are smoothed, and a 45° chamfer is not."""
_MAX_FACE_COUNT = 500_000  # the faces of a finer mesh are smaller than a pixel
_MAX_COINCIDENT_COUNT = 12


def add_smooth_normals(mesh: Mesh) -> Mesh:
    """Return `mesh` with normals. A vertex that faces on both sides of a crease share keeps a zero normal."""
    if not 0 < len(mesh.faces) <= _MAX_FACE_COUNT:
        return mesh
    area_normals, corners = compute_face_normals(mesh.triangles), mesh.faces.ravel()
    sums = np.column_stack(
        [np.bincount(corners, np.repeat(column, 3), len(mesh.vertices)) for column in area_normals.T]
    )
    directions = _normalize_rows(sums)
    cosines = np.einsum("fkd,fd->fk", directions[mesh.faces], _normalize_rows(area_normals))
    is_crease = np.zeros(len(sums), bool)
    is_crease[mesh.faces[(cosines < _CREASE_COSINE) & area_normals.any(axis=1)[:, None]]] = True
    # Texture seams, and formats such as STL, split a vertex into several at one position.
    order, normals = np.lexsort(mesh.vertices.T), sums.copy()
    positions = mesh.vertices[order]
    for offset in range(1, _MAX_COINCIDENT_COUNT):
        pair_indices = np.flatnonzero((positions[offset:] == positions[:-offset]).all(axis=1))
        first, second = order[pair_indices], order[pair_indices + offset]
        is_smooth = np.vecdot(directions[first], directions[second]) > _CREASE_COSINE
        normals[first[is_smooth]] += sums[second[is_smooth]]
        normals[second[is_smooth]] += sums[first[is_smooth]]
    return replace(mesh, normals=(_normalize_rows(normals) * ~is_crease[:, None]).astype(np.float32))


def _normalize_rows(vectors: Array) -> Array:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)
