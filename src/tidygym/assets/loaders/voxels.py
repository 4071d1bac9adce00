"""A non-uniform voxel grid whose planes are aligned with a mesh's faces.

In addition to uniformly spaced planes, each axis has a plane on either side of every large face that is
perpendicular to it. Such a face occupies one thin layer of cells (a band), so the adjacent free space is
measured exactly at any spacing. The mesh need not be watertight or consistently wound.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numba import njit
from scipy import ndimage

from tidygym.geometry import Array, Box
from tidygym.mesh import compute_face_normals

OCCUPIED, HORIZONTAL = 1, 2
_SPACING = 0.01
_MAX_UNIFORM_PLANES = 160
_MAX_BANDS = 64
_BAND_TOLERANCE = 0.004
"""Metres. Faces within this distance of a plane form one surface, to tolerate scan noise and rounding."""
_MIN_BAND_AREA = 5e-4
_PLANE_MARGIN = 2e-5


@dataclass(frozen=True, eq=False)
class VoxelGrid:
    """A grid of `OCCUPIED` and `HORIZONTAL` bits.

    `cells[i, j, k]` lies between x planes i and i + 1, and likewise in y and z. The grid extends at least
    `probe_size` beyond the mesh on every side except the bottom, which is the floor.
    """

    planes: tuple[Array, Array, Array]
    cells: Array
    probe_size: float

    @classmethod
    def from_triangles(cls, triangles: Array, probe_size: float) -> VoxelGrid:
        normals = compute_face_normals(triangles)
        areas = np.linalg.norm(normals, axis=1) / 2
        low, high = triangles.min(axis=1), triangles.max(axis=1)
        is_perpendicular = (np.abs(normals) > 1.98 * areas[:, None]) & (high - low <= _BAND_TOLERANCE)
        x, y, z = (
            _compute_axis_planes(
                low[:, axis], high[:, axis], areas * is_perpendicular[:, axis], probe_size, axis < 2
            )
            for axis in range(3)
        )
        cells = np.zeros((len(x) - 1, len(y) - 1, len(z) - 1), np.uint8)
        _rasterize_triangles(triangles, np.ascontiguousarray(is_perpendicular[:, 2]), x, y, z, cells)
        return cls((x, y, z), cells, probe_size)

    @cached_property
    def reachable_mask(self) -> Array:
        """Cells that the minimum corner of a cube of side `probe_size` can reach from outside."""
        blocked = self.cells > 0
        for axis, planes in enumerate(self.planes):
            blocked = reduce_any_in_ranges(
                blocked, axis, np.arange(len(planes) - 1), _compute_window_ends(planes, self.probe_size)
            )
        regions, _ = ndimage.label(~blocked)
        return regions == regions[0, 0, 0]

    def convert_to_boxes(self, mask: Array) -> list[Box]:
        """Return possibly overlapping boxes whose union is the cells in `mask`."""
        indices = _merge_cells_into_boxes(mask).T
        corners = np.stack([planes[index] for planes, index in zip(self.planes, indices, strict=True)], -1)
        return [Box.from_bounds(low, high) for low, high in corners.swapaxes(0, 1)]

    def compute_solid_mask(self) -> Array:
        """Return the cells that the probe cannot sweep: the mesh, its interior and its narrow gaps."""
        swept = self.reachable_mask
        for axis, planes in enumerate(self.planes):
            indices = np.arange(len(planes) - 1)
            swept = reduce_any_in_ranges(
                swept,
                axis,
                np.searchsorted(_compute_window_ends(planes, self.probe_size), indices, "right"),
                indices + 1,
            )
        # Dilate into free cells: the probe moves in whole cells, so it can stop short of a wall.
        free_mask = self.cells == 0
        for axis in (0, 1, 2) * 3:
            indices = np.arange(swept.shape[axis])
            swept = reduce_any_in_ranges(swept, axis, np.maximum(indices - 1, 0), indices + 1) & free_mask
        return ~swept


def reduce_any_in_ranges(mask: Array, axis: int, starts: Array, ends: Array) -> Array:
    """Return, for each i along `axis`, whether `mask` has a true element in `starts[i]:ends[i]`."""
    padding = [(int(k == axis), 0) for k in range(mask.ndim)]
    counts = np.pad(mask, padding).cumsum(axis, dtype=np.uint16)
    return counts.take(ends, axis) != counts.take(starts, axis)


def _compute_window_ends(planes: Array, length: float) -> Array:
    """Return, for each cell, the exclusive end index of the window of `length` that starts at it."""
    return np.minimum(np.searchsorted(planes, planes[:-1] + length), len(planes) - 1)


def _compute_axis_planes(low: Array, high: Array, weights: Array, probe_size: float, pad_low: bool) -> Array:
    """Return the plane coordinates for one axis.

    `low` and `high` are each face's extent along the axis. `weights` is the face's area if it is
    perpendicular to the axis, and 0 otherwise.
    """
    start, end = low.min() - _PLANE_MARGIN, high.max() + _PLANE_MARGIN
    low, high, weights = low[weights > 0], high[weights > 0], weights[weights > 0]
    bands: list[tuple[float, float]] = []
    while len(weights) and len(bands) < _MAX_BANDS:
        midpoints = (low + high) / 2
        bins = ((midpoints - start) / (_BAND_TOLERANCE / 4)).astype(int)
        in_band = np.abs(bins - np.bincount(bins, weights).argmax()) <= 2
        if weights[in_band].sum() < _MIN_BAND_AREA:
            break
        bands.append((low[in_band].min() - _PLANE_MARGIN, high[in_band].max() + _PLANE_MARGIN))
        low, high, weights = low[~in_band], high[~in_band], weights[~in_band]
    uniform_planes = np.linspace(start, end, min(int((end - start) / _SPACING) + 2, _MAX_UNIFORM_PLANES))
    interior_planes = uniform_planes[1:-1]
    for band_start, band_end in bands:
        interior_planes = interior_planes[
            (interior_planes < band_start - _BAND_TOLERANCE / 2)
            | (interior_planes > band_end + _BAND_TOLERANCE / 2)
        ]
    padding = [start - 1.1 * probe_size] * pad_low + [start, end, end + 1.1 * probe_size]
    return np.unique(np.concatenate([interior_planes, np.ravel(bands), padding]))


@njit(cache=True)
def _clip_polygon(polygon: Array, vertex_count: int, axis: int, plane: float, sign: float, out: Array) -> int:
    """Write the part of `polygon` on the `sign` side of `plane` to `out`, and return its vertex count."""
    count = 0
    for i in range(vertex_count):
        j = i + 1 if i + 1 < vertex_count else 0
        d_i, d_j = sign * (polygon[i, axis] - plane), sign * (polygon[j, axis] - plane)
        if d_i >= 0:
            out[count, 0], out[count, 1], out[count, 2] = polygon[i, 0], polygon[i, 1], polygon[i, 2]
            count += 1
        if d_i * d_j < 0:
            for k in range(3):
                out[count, k] = polygon[i, k] + (polygon[j, k] - polygon[i, k]) * d_i / (d_i - d_j)
            count += 1
    return count


@njit(cache=True)
def _compute_cell_range(polygon: Array, vertex_count: int, axis: int, planes: Array) -> tuple[int, int]:
    """Return the half-open range of cells along `axis` that `polygon` intersects."""
    low, high = np.inf, -np.inf
    for i in range(vertex_count):
        low, high = min(low, polygon[i, axis]), max(high, polygon[i, axis])
    start, stop = np.searchsorted(planes, low, "right") - 1, np.searchsorted(planes, high, "right")
    return max(int(start), 0), min(int(stop), len(planes) - 1)


@njit(cache=True)
def _contains_xy(t: Array, x: float, y: float) -> bool:
    """Return whether the xy projection of the triangle `t` (3, 3) contains the point (x, y)."""
    a = (t[1, 0] - t[0, 0]) * (y - t[0, 1]) - (t[1, 1] - t[0, 1]) * (x - t[0, 0])
    b = (t[2, 0] - t[1, 0]) * (y - t[1, 1]) - (t[2, 1] - t[1, 1]) * (x - t[1, 0])
    c = (t[0, 0] - t[2, 0]) * (y - t[2, 1]) - (t[0, 1] - t[2, 1]) * (x - t[2, 0])
    return min(a, b, c) >= -1e-12 or max(a, b, c) <= 1e-12


@njit(cache=True)
def _rasterize_triangles(
    triangles: Array, is_horizontal: Array, x: Array, y: Array, z: Array, cells: Array
) -> None:
    """Clip each triangle to the grid's columns, and set the bits of the `cells` that it intersects."""
    buffer, strip, fragment = np.empty((12, 3)), np.empty((12, 3)), np.empty((12, 3))
    for face_index in range(len(triangles)):
        triangle = triangles[face_index]
        for i in range(*_compute_cell_range(triangle, 3, 0, x)):
            strip_count = _clip_polygon(
                buffer, _clip_polygon(triangle, 3, 0, x[i], 1.0, buffer), 0, x[i + 1], -1.0, strip
            )
            for j in range(*_compute_cell_range(strip, strip_count, 1, y)):
                fragment_count = _clip_polygon(
                    buffer,
                    _clip_polygon(strip, strip_count, 1, y[j], 1.0, buffer),
                    1,
                    y[j + 1],
                    -1.0,
                    fragment,
                )
                supports_center = is_horizontal[face_index] and _contains_xy(
                    triangle, (x[i] + x[i + 1]) / 2, (y[j] + y[j + 1]) / 2
                )
                for k in range(*_compute_cell_range(fragment, fragment_count, 2, z)):
                    cells[i, j, k] |= OCCUPIED | (HORIZONTAL if supports_center else 0)


@njit(cache=True)
def _merge_cells_into_boxes(solid_mask: Array) -> Array:
    """Return the index ranges (K, 2, 3) of possibly overlapping boxes whose union is `solid_mask`."""
    uncovered = solid_mask.copy()
    nx, ny, nz = solid_mask.shape
    boxes = []
    for i in range(nx):
        for j in range(ny):
            for k in range(nz):
                if not uncovered[i, j, k]:
                    continue
                i_end, j_end, k_end = i + 1, j + 1, k + 1
                while i_end < nx and solid_mask[i_end, j, k]:
                    i_end += 1
                while j_end < ny and solid_mask[i:i_end, j_end, k].all():
                    j_end += 1
                while k_end < nz and solid_mask[i:i_end, j:j_end, k_end].all():
                    k_end += 1
                uncovered[i:i_end, j:j_end, k:k_end] = False
                boxes.append((i, j, k, i_end, j_end, k_end))
    return np.array(boxes).reshape(-1, 2, 3)
