"""Interpolate a depth image from a point cloud that has too few points to fill its pixels."""

import math

import numpy as np
from numba import njit

from tidygym.camera import Intrinsics
from tidygym.geometry import Array

_CELL_SIZE = 8  # pixels; the side of the cells in which points are counted
_DENSITY_QUANTILE = 0.35  # below the median, because a voxel filter leaves near surfaces sparser in the image
_MAX_SPACING = 4.0  # pixels
_FIT_RADIUS, _FILL_RADIUS = 1.8, 1.15
"""In point spacings. Of uniformly random points, one is within `_FILL_RADIUS` of 98% of the pixels."""
_SURFACE_TOLERANCE, _MAX_SLOPE = 0.02, 2.0
"""Two points are on one surface if their depths differ by less than this fraction plus this slope."""
_SLOPE_REGULARISATION = 0.05  # squared point spacings


def project_to_pixels(points: Array, intrinsics: Intrinsics) -> Array:
    """Return the column, row and depth (M, 3) of those camera-frame `points` (N, 3) that are in the image."""
    pixels = np.empty((len(points), 3), np.float32)
    fx, fy, cx, cy = map(float, (intrinsics.fx, intrinsics.fy, intrinsics.cx, intrinsics.cy))
    return pixels[: _project_points(points, fx, fy, cx, cy, intrinsics.width, intrinsics.height, pixels)]


def estimate_point_spacing(pixels: Array, intrinsics: Intrinsics) -> float:
    """Return the typical distance, in pixels, between the projected points `pixels` (N, 3)."""
    counts = np.zeros((intrinsics.height // _CELL_SIZE + 1, intrinsics.width // _CELL_SIZE + 1), np.int64)
    _count_points(pixels, counts)
    counts = np.sort(counts[counts > 0])
    count = counts[int(_DENSITY_QUANTILE * len(counts))] if len(counts) else 1
    return min(_CELL_SIZE / math.sqrt(count), _MAX_SPACING)


def interpolate_depth(pixels: Array, intrinsics: Intrinsics, spacing: float) -> Array:
    """Return a depth image (H, W) of the projected points `pixels` (N, 3), which are `spacing` pixels apart.

    Each pixel is on a plane that is fitted to the surface of its nearest point, so depth edges stay sharp.
    """
    shape = (intrinsics.height, intrinsics.width)
    nearest, moments = np.zeros((*shape, 2), np.float32), np.zeros((*shape, 9), np.float32)
    nearest[..., 0] = (_FILL_RADIUS * spacing) ** 2
    depth = np.zeros(shape, np.float32)
    _find_nearest_points(pixels, _FILL_RADIUS * spacing, nearest)
    _accumulate_moments(pixels, _FIT_RADIUS * spacing, _MAX_SLOPE / intrinsics.fx, nearest, moments)
    _solve_planes(moments, nearest, _SLOPE_REGULARISATION * spacing**2, depth)
    return depth


@njit(cache=True, fastmath=True, error_model="numpy")
def _project_points(
    points: Array, fx: float, fy: float, cx: float, cy: float, width: int, height: int, pixels: Array
) -> int:
    count = 0
    for i in range(len(points)):
        z = points[i, 2]
        if z > 0:
            u, v = points[i, 0] / z * fx + cx, points[i, 1] / z * fy + cy
            pixels[count, 0], pixels[count, 1], pixels[count, 2] = u, v, z
            count += -0.5 <= u < width - 0.501 and -0.5 <= v < height - 0.501
    return count


@njit(cache=True)
def _count_points(pixels: Array, counts: Array) -> None:
    for i in range(len(pixels)):
        counts[int(pixels[i, 1] + 0.5) // _CELL_SIZE, int(pixels[i, 0] + 0.5) // _CELL_SIZE] += 1


@njit(cache=True, inline="always")
def _get_index_range(center: float, radius: float, size: int) -> tuple[int, int]:
    return max(math.ceil(center - radius), 0), min(int(center + radius) + 1, size)


@njit(cache=True, fastmath=True)
def _find_nearest_points(pixels: Array, radius: float, nearest: Array) -> None:
    """Update `nearest` (H, W, 2): the squared distance to each pixel's nearest point, and that point's depth."""
    for i in range(len(pixels)):
        top, bottom = _get_index_range(pixels[i, 1], radius, nearest.shape[0])
        left, right = _get_index_range(pixels[i, 0], radius, nearest.shape[1])
        for v in range(top, bottom):
            for u in range(left, right):
                squared_distance = (pixels[i, 0] - u) ** 2 + (pixels[i, 1] - v) ** 2
                if squared_distance < nearest[v, u, 0]:
                    nearest[v, u, 0], nearest[v, u, 1] = squared_distance, pixels[i, 2]


@njit(cache=True, fastmath=True, error_model="numpy")
def _accumulate_moments(pixels: Array, radius: float, slope: float, nearest: Array, moments: Array) -> None:
    """Add each point to the least-squares `moments` (H, W, 9) of relative inverse depth over pixel offsets."""
    for i in range(len(pixels)):
        top, bottom = _get_index_range(pixels[i, 1], radius, nearest.shape[0])
        left, right = _get_index_range(pixels[i, 0], radius, nearest.shape[1])
        for v in range(top, bottom):
            for u in range(left, right):
                x, y, value = pixels[i, 0] - u, pixels[i, 1] - v, nearest[v, u, 1] / pixels[i, 2] - 1.0
                falloff = 1 - (x * x + y * y) / (radius * radius)
                if falloff > 0 and abs(value) < _SURFACE_TOLERANCE + slope * math.sqrt(x * x + y * y):
                    terms = (1.0, x, y, value, x * x, x * y, y * y, x * value, y * value)
                    for k in range(9):
                        moments[v, u, k] += falloff**3 * terms[k]


@njit(cache=True, fastmath=True, error_model="numpy")
def _solve_planes(moments: Array, nearest: Array, regularisation: float, depth: Array) -> None:
    for v in range(depth.shape[0]):
        for u in range(depth.shape[1]):
            sums = moments[v, u]
            if sums[0] > 0:
                x, y, value = sums[1] / sums[0], sums[2] / sums[0], sums[3] / sums[0]
                xx, yy = (
                    sums[4] / sums[0] - x * x + regularisation,
                    sums[6] / sums[0] - y * y + regularisation,
                )
                xy = sums[5] / sums[0] - x * y
                x_value, y_value = sums[7] / sums[0] - x * value, sums[8] / sums[0] - y * value
                offset = x * (yy * x_value - xy * y_value) + y * (xx * y_value - xy * x_value)
                depth[v, u] = nearest[v, u, 1] / max(1 + value - offset / (xx * yy - xy * xy), 0.5)
