"""Level the gently sloping surfaces of a mesh, so that an upright storage volume can stand on them."""

import math

import numpy as np

from tidygym.assets.mass_properties import label_components
from tidygym.geometry import Array
from tidygym.mesh import compute_face_normals

_MIN_SLOPE, _MAX_SLOPE = math.radians(0.1), math.radians(10)
"""The maximum is below the 17° at which an object slides at the minimum friction coefficient, 0.3."""
_MIN_RISE = 0.002
"""Metres. The voxel grid already treats a surface with a smaller height range as level."""
_MIN_AREA = 0.004
"""Square metres. A smaller sloping surface cannot carry a volume."""
_WELD_DECIMALS = 5


def create_level_covers(triangles: Array) -> Array:
    """Return a level copy (N, 3, 3) of each connected sloping surface of `triangles`, at its maximum z."""
    normals = compute_face_normals(triangles)
    slopes = np.arctan2(np.hypot(normals[:, 0], normals[:, 1]), np.abs(normals[:, 2]))
    is_sloping = (slopes > _MIN_SLOPE) & (slopes <= _MAX_SLOPE)
    covers, areas = triangles[is_sloping], np.abs(normals[is_sloping, 2]) / 2
    if areas.sum() < _MIN_AREA:
        return covers[:0]
    labels = _label_connected_faces(covers)
    min_z, max_z = np.full(labels.max() + 1, np.inf), np.full(labels.max() + 1, -np.inf)
    np.minimum.at(min_z, labels, covers[:, :, 2].min(axis=1))
    np.maximum.at(max_z, labels, covers[:, :, 2].max(axis=1))
    covers[:, :, 2] = max_z[labels, None]
    return covers[((max_z - min_z > _MIN_RISE) & (np.bincount(labels, areas) >= _MIN_AREA))[labels]]


def _label_connected_faces(triangles: Array) -> Array:
    """Return a component index (F,) per triangle. Triangles that share a vertex position are connected."""
    positions, indices = np.unique(
        triangles.reshape(-1, 3).round(_WELD_DECIMALS), axis=0, return_inverse=True
    )
    faces = indices.reshape(-1, 3)
    edges = np.column_stack([faces[:, 0].repeat(2), faces[:, 1:].ravel()])
    return np.asarray(label_components(len(positions), edges)[faces[:, 0]])
