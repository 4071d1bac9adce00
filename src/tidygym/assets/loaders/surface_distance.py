"""The distance from points outside a mesh to its surface. The mesh need not be watertight or consistently wound."""

import numpy as np
from scipy import ndimage

from tidygym.geometry import Array
from tidygym.mesh import Mesh, compute_face_normals

_MAX_VOXEL_COUNT = 500_000
_MAX_VOXELS_PER_AXIS = 160
_SAMPLES_PER_VOXEL_SIDE = 2.5
"""Dense enough that the flood fill does not leak between the samples."""
_MAX_SAMPLE_COUNT = 2_000_000
_PADDING_VOXELS = 2


class ExteriorDistanceField:
    """A voxel grid that stores the nearest surface sample, and whether the voxel is connected to the exterior."""

    def __init__(self, mesh: Mesh) -> None:
        low, high = mesh.bounds
        self._voxel_size = max(
            np.cbrt(np.prod(high - low) / _MAX_VOXEL_COUNT), (high - low).max() / _MAX_VOXELS_PER_AXIS
        )
        self._origin = low - _PADDING_VOXELS * self._voxel_size
        self._shape = ((high - low) / self._voxel_size).astype(int) + 2 * _PADDING_VOXELS + 1
        normals = compute_face_normals(mesh.triangles)
        doubled_areas = np.linalg.norm(normals, axis=1)
        spacing = max(
            self._voxel_size / _SAMPLES_PER_VOXEL_SIDE, np.sqrt(doubled_areas.sum() / 2 / _MAX_SAMPLE_COUNT)
        )
        self._points, face_indices = mesh.sample_surface(spacing, np.random.default_rng(0))
        self._normals = normals[face_indices] / doubled_areas[face_indices, None]
        sample_indices = np.full(self._shape, -1, np.int32)
        sample_indices.ravel()[self._compute_voxel_indices(self._points)] = np.arange(len(self._points))
        is_empty = sample_indices < 0
        nearest_voxels = ndimage.distance_transform_edt(is_empty, return_distances=False, return_indices=True)
        self._nearest_samples = sample_indices[tuple(nearest_voxels)].ravel()
        regions, _ = ndimage.label(is_empty)
        self._is_exterior = (regions == regions[0, 0, 0]).ravel()

    def compute_distances(self, points: Array) -> Array:
        """Return the distance (N,) of `points` (N, 3) to the surface, or 0 in the interior and in a surface voxel."""
        voxel_indices = self._compute_voxel_indices(points)
        sample_indices = self._nearest_samples[voxel_indices]
        offsets = points - self._points[sample_indices]
        # The sample is up to a voxel from the nearest surface point, which the distance to its plane ignores.
        plane_distances = np.abs(np.vecdot(offsets, self._normals[sample_indices]))
        lower_bounds = np.sqrt(np.vecdot(offsets, offsets)) - self._voxel_size
        return np.maximum(plane_distances, lower_bounds) * self._is_exterior[voxel_indices]

    def _compute_voxel_indices(self, points: Array) -> Array:
        indices = ((points - self._origin) / self._voxel_size).astype(int)
        return np.asarray(np.ravel_multi_index(tuple(indices.T), tuple(self._shape), mode="clip"))
