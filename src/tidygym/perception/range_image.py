"""Resample any input to one small depth image, so that the networks' input size is independent of the camera."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numba import njit

from tidygym.camera import Intrinsics
from tidygym.geometry import Array, Vector
from tidygym.perception.point_interpolation import (
    estimate_point_spacing,
    interpolate_depth,
    project_to_pixels,
)

WIDTH, HEIGHT = 160, 128
MIRROR = np.diag([-1.0, 1.0, 1.0, 1.0])
"""The reflection that `RangeImage.mirror` applies to the camera frame."""
_MAX_TANGENT = 1.5
"""Points more than 56° from the optical axis are discarded."""
_MAX_FOCAL_LENGTH, _MAX_WINDOW_FOCAL_LENGTH = 210.0, 400.0
_MAX_DENSE_SPACING = 0.7
"""Pixels between points, above which depth is interpolated: 13% of the pixels would have no point."""
_MAX_SURFACE_DEPTH_RATIO = 1.04


@dataclass(frozen=True, eq=False)
class RangeImage:
    """`depth` (HEIGHT, WIDTH) float32, with square pixels."""

    depth: Array
    intrinsics: Intrinsics

    @classmethod
    def from_points(cls, points: Array, window: Vector | None = None) -> RangeImage:
        """Return the range image of the camera-frame `points` (N, 3), whose field of view just contains `window`.

        `window` is the left, right, top and bottom in normalised image coordinates. It defaults to all points.
        """
        left, right, top, bottom = _compute_view_bounds(points) if window is None else window
        focal_length = min(
            (WIDTH - 0.01) / (right - left + 1e-6),
            (HEIGHT - 0.01) / (bottom - top + 1e-6),
            _MAX_FOCAL_LENGTH if window is None else _MAX_WINDOW_FOCAL_LENGTH,
        )
        cx = (WIDTH - 1 - focal_length * (left + right)) / 2
        cy = (HEIGHT - 1 - focal_length * (top + bottom)) / 2
        intrinsics = Intrinsics(WIDTH, HEIGHT, focal_length, focal_length, cx, cy)
        return cls(_rasterize_points(points, intrinsics), intrinsics)

    def find_window(self, points: Array) -> Array:
        """Return the window (4,) around the camera-frame `points` (N, 3), clipped to this image."""
        pixels = self.intrinsics.project_points(np.maximum(points, (-np.inf, -np.inf, 1e-3)))
        bounds = np.clip([pixels.min(axis=0), pixels.max(axis=0)], 0, (WIDTH - 1, HEIGHT - 1))
        return ((bounds - (self.intrinsics.cx, self.intrinsics.cy)) / self.intrinsics.fx).T.ravel()

    def mirror(self) -> RangeImage:
        """Return this image with left and right exchanged."""
        intrinsics = replace(self.intrinsics, cx=WIDTH - 1 - self.intrinsics.cx)
        return RangeImage(np.ascontiguousarray(self.depth[:, ::-1]), intrinsics)

    @cached_property
    def points(self) -> Array:
        return self.intrinsics.unproject_depth(self.depth)

    @cached_property
    def normals(self) -> Array:
        """(HEIGHT, WIDTH, 3), facing the camera. Their norm falls from 1 on planes to 0 at edges and holes."""
        normals = np.zeros_like(self.points)
        _compute_normals(self.points, normals)
        return normals


def convert_depth_to_points(
    depth: Array, intrinsics: Intrinsics, point_count: int = 4 * WIDTH * HEIGHT
) -> Array:
    """Return the points (N, 3) of `depth`, subsampled to about `point_count`."""
    stride = max(round(math.sqrt(depth.size / point_count)), 1)
    points = np.empty(((depth.shape[0] // stride) * (depth.shape[1] // stride), 3), np.float32)
    return points[
        : _unproject_subsampled(
            depth, stride, intrinsics.fx, intrinsics.fy, intrinsics.cx, intrinsics.cy, points
        )
    ]


@njit(cache=True)
def _unproject_subsampled(
    depth: Array, stride: int, fx: float, fy: float, cx: float, cy: float, points: Array
) -> int:
    """Write the first valid pixel of each `stride` × `stride` block to `points`, and return their count."""
    row_count, column_count = depth.shape[0] // stride, depth.shape[1] // stride
    point_count = 0
    for row in range(row_count):
        for column in range(column_count):
            for i in range(stride * stride):
                v, u = row * stride + i // stride, column * stride + i % stride
                z = depth[v, u]
                if 0 < z < np.inf:
                    points[point_count, 0] = (u - cx) / fx * z
                    points[point_count, 1] = (v - cy) / fy * z
                    points[point_count, 2] = z
                    point_count += 1
                    break
    return point_count


@njit(cache=True, fastmath=True)
def _compute_view_bounds(points: Array) -> tuple[float, float, float, float]:
    """Return the left, right, top and bottom bounds of `points` in normalised image coordinates."""
    left = top = _MAX_TANGENT
    right = bottom = -_MAX_TANGENT
    for i in range(len(points)):
        if points[i, 2] > 0:
            x, y = points[i, 0] / points[i, 2], points[i, 1] / points[i, 2]
            if max(abs(x), abs(y)) < _MAX_TANGENT:
                left, right, top, bottom = min(left, x), max(right, x), min(top, y), max(bottom, y)
    return min(left, right), right, min(top, bottom), bottom


def _rasterize_points(points: Array, intrinsics: Intrinsics) -> Array:
    """Return the depth of the nearest surface in each pixel, with single-pixel holes filled."""
    pixels = project_to_pixels(points, intrinsics)
    if (spacing := estimate_point_spacing(pixels, intrinsics)) > _MAX_DENSE_SPACING:
        depth = interpolate_depth(pixels, intrinsics, spacing)
    else:
        depth, point_counts = np.zeros((2, HEIGHT, WIDTH), np.float32)
        _sum_nearest_depths(pixels, np.full_like(depth, 1e9), point_counts, depth)
        depth /= np.maximum(point_counts, 1)
    filled_depth = depth.copy()
    _fill_holes(depth, filled_depth)
    return filled_depth


@njit(cache=True, fastmath=True)
def _sum_nearest_depths(pixels: Array, min_depths: Array, point_counts: Array, depth_sums: Array) -> None:
    """Add each of `pixels` (N, 3) that is on its pixel's nearest surface to `point_counts` and `depth_sums`."""
    for i in range(len(pixels)):
        u, v = int(pixels[i, 0] + 0.5), int(pixels[i, 1] + 0.5)
        min_depths[v, u] = min(min_depths[v, u], pixels[i, 2])
    for i in range(len(pixels)):
        u, v = int(pixels[i, 0] + 0.5), int(pixels[i, 1] + 0.5)
        if pixels[i, 2] < _MAX_SURFACE_DEPTH_RATIO * min_depths[v, u]:
            depth_sums[v, u] += pixels[i, 2]
            point_counts[v, u] += 1


@njit(cache=True, fastmath=True)
def _fill_holes(depth: Array, filled_depth: Array) -> None:
    """Fill each empty pixel with the mean of two opposite neighbours whose depths are within 10%."""
    for v in range(1, HEIGHT - 1):
        for u in range(1, WIDTH - 1):
            for dv, du in ((0, 1), (1, 0), (1, 1), (1, -1)):
                if filled_depth[v, u] > 0:
                    break
                a, b = depth[v - dv, u - du], depth[v + dv, u + du]
                if max(a, b) < 1.1 * min(a, b):
                    filled_depth[v, u] = (a + b) / 2


@njit(cache=True, fastmath=True)
def _compute_normals(points: Array, normals: Array) -> None:
    for v in range(2, HEIGHT - 2):
        for u in range(2, WIDTH - 2):
            z, left, right = points[v, u, 2], points[v, u - 2, 2], points[v, u + 2, 2]
            above, below = points[v - 2, u, 2], points[v + 2, u, 2]
            if min(z, left, right, above, below) <= 0:
                continue
            ax, ay = points[v, u + 2, 0] - points[v, u - 2, 0], points[v, u + 2, 1] - points[v, u - 2, 1]
            bx, by = points[v + 2, u, 0] - points[v - 2, u, 0], points[v + 2, u, 1] - points[v - 2, u, 1]
            az, bz = right - left, below - above
            nx, ny, nz = by * az - bz * ay, bz * ax - bx * az, bx * ay - by * ax
            # Inverse depth is linear across a plane, so its second differences measure non-planarity.
            curvature = (abs(z / left + z / right - 2) + abs(z / above + z / below - 2)) / (0.012 + 0.003 * z)
            scale = 1 / (math.sqrt(nx * nx + ny * ny + nz * nz) + 1e-12) / (1 + curvature**4)
            normals[v, u, 0], normals[v, u, 1], normals[v, u, 2] = nx * scale, ny * scale, nz * scale
