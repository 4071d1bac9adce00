"""Rigid transforms and upright boxes.

Units are metres and radians, and z is up. A transform is a 4 × 4 array named `a_from_b`. Quaternions are xyzw.
The conversions that every reset or step calls are written out: SciPy's are 10 to 60 times slower for one pose.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

type Array = NDArray[Any]
type Vector = Sequence[float] | Array
type Triple = tuple[float, float, float]
"""A vector in compiled code. Numba takes seconds to compile array expressions and `np.cross`."""

CORNER_SIGNS = np.array([(x, y, z) for x in (-1.0, 1.0) for y in (-1.0, 1.0) for z in (-1.0, 1.0)])
"""Signs (8, 3) of a box's corners, with x varying slowest."""
BOX_EDGES = [(a, a | bit) for a in range(8) for bit in (1, 2, 4) if not a & bit]


def make_transform(
    position: Vector = (0.0, 0.0, 0.0), yaw: float = 0.0, pitch: float = 0.0, roll: float = 0.0
) -> Array:
    """Return the transform that rotates by `roll` (x), `pitch` (y) and `yaw` (z), then translates by `position`."""
    cy, sy = math.cos(yaw), math.sin(yaw)
    cp, sp = math.cos(pitch), math.sin(pitch)
    cr, sr = math.cos(roll), math.sin(roll)
    x, y, z = position
    return np.array(
        [
            [cy * cp, cy * sp * sr - sy * cr, cy * sp * cr + sy * sr, x],
            [sy * cp, sy * sp * sr + cy * cr, sy * sp * cr - cy * sr, y],
            [-sp, cp * sr, cp * cr, z],
            [0.0, 0.0, 0.0, 1.0],
        ]
    )


def invert_transform(a_from_b: Array) -> Array:
    """Return `b_from_a`, the inverse of a rigid transform."""
    b_from_a = np.eye(4)
    b_from_a[:3, :3] = a_from_b[:3, :3].T
    b_from_a[:3, 3] = -a_from_b[:3, 3] @ a_from_b[:3, :3]
    return b_from_a


def transform_points(a_from_b: Array, points: Array) -> Array:
    """Return `points` (..., 3), given in frame b, in frame a."""
    return points @ a_from_b[:3, :3].T + a_from_b[:3, 3]


def fit_rigid_transform(points_b: Array, points_a: Array) -> Array:
    """Return the least-squares `a_from_b` for corresponding points (N, 3), by the Kabsch algorithm."""
    from scipy.spatial.transform import Rotation  # slow to import, and not needed to step an environment

    mean_b, mean_a = points_b.mean(axis=0), points_a.mean(axis=0)
    rotation = Rotation.align_vectors(points_a - mean_a, points_b - mean_b)[0].as_matrix()
    return np.block([[rotation, (mean_a - rotation @ mean_b)[:, None]], [np.eye(4)[3]]])


def get_yaw(a_from_b: Array) -> float:
    """Return the heading of b's x axis in a's xy plane."""
    return math.atan2(a_from_b[1, 0], a_from_b[0, 0])


def wrap_angle(angle: float, period: float = 2 * math.pi) -> float:
    """Return `angle` wrapped to [-`period` / 2, `period` / 2)."""
    return (angle + period / 2) % period - period / 2


def make_unit_vector(azimuth: float, elevation: float) -> Array:
    """Return the unit vector (3,) at `azimuth` about z and `elevation` above the xy plane."""
    return np.array(
        [
            math.cos(azimuth) * math.cos(elevation),
            math.sin(azimuth) * math.cos(elevation),
            math.sin(elevation),
        ]
    )


def make_look_at_pose(eye: Vector, target: Vector, roll: float = 0.0) -> Array:
    """Return `world_from_camera` of an OpenCV camera (x right, y down, z forward) at `eye`, facing `target`.

    The horizon is level at zero `roll`.
    """
    dx, dy, dz = np.subtract(target, eye)
    level_pose = make_transform(
        eye, math.atan2(dy, dx) - math.pi / 2, roll=-math.atan2(math.hypot(dx, dy), dz)
    )
    return level_pose @ make_transform(yaw=roll)


@njit(cache=True)
def compute_dot(a: Triple, b: Triple) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@njit(cache=True)
def compute_cross(a: Triple, b: Triple) -> Triple:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@njit(cache=True)
def convert_poses_to_matrices(poses: Array) -> Array:
    """Return the transforms (N, 4, 4) of `poses` (N, 7), each a position and a unit quaternion."""
    transforms = np.zeros((len(poses), 4, 4))
    for i in range(len(poses)):
        x, y, z, w = poses[i, 3], poses[i, 4], poses[i, 5], poses[i, 6]
        m = transforms[i]
        m[0, 0], m[0, 1], m[0, 2] = 1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w)
        m[1, 0], m[1, 1], m[1, 2] = 2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w)
        m[2, 0], m[2, 1], m[2, 2] = 2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y)
        m[0, 3], m[1, 3], m[2, 3], m[3, 3] = poses[i, 0], poses[i, 1], poses[i, 2], 1.0
    return transforms


def convert_matrix_to_pose(a_from_b: Array) -> tuple[float, ...]:
    """Return the position and quaternion (7 values) of a transform."""
    (a, b, c, x), (d, e, f, y), (g, h, i, z), _ = a_from_b.tolist()
    # Row k equals 4 * q[k] * q. The row with the largest diagonal entry is the best conditioned.
    rows = (
        (1 + a - e - i, b + d, c + g, h - f),
        (b + d, 1 - a + e - i, f + h, c - g),
        (c + g, f + h, 1 - a - e + i, d - b),
        (h - f, c - g, d - b, 1 + a + e + i),
    )
    best_row = rows[max(range(4), key=lambda k: rows[k][k])]
    norm = math.hypot(*best_row)
    return (x, y, z, best_row[0] / norm, best_row[1] / norm, best_row[2] / norm, best_row[3] / norm)


@dataclass(frozen=True, eq=False)
class Box:
    """An upright box: `center` (3,), full extents `size` (3,), and `yaw` counter-clockwise about z."""

    center: Array
    size: Array
    yaw: float = 0.0

    @classmethod
    def from_bounds(cls, low: Vector, high: Vector) -> Box:
        """Create the axis-aligned box with minimum corner `low` and maximum corner `high`."""
        return cls(np.add(low, high) / 2, np.subtract(high, low, dtype=float))

    @property
    def pose(self) -> Array:
        """`parent_from_box`."""
        return make_transform(self.center, self.yaw)

    @property
    def bottom_z(self) -> float:
        """Height of the bottom face."""
        return float(self.center[2] - self.size[2] / 2)

    @property
    def bounds(self) -> Array:
        """Minimum and maximum corners (2, 3) of the axis-aligned bounding box."""
        half_extents = np.abs(self.pose[:3, :3]) @ self.size / 2
        return np.array([self.center - half_extents, self.center + half_extents])

    def compute_corners(self) -> Array:
        """Return the corners (8, 3), in the order of `CORNER_SIGNS`."""
        return transform_points(self.pose, CORNER_SIGNS * self.size / 2)

    def sample_surface(self, spacing: float) -> Array:
        """Return grid points (N, 3) on the faces, at most `spacing` apart."""
        counts = tuple(2 + int(side / spacing) for side in self.size)
        return transform_points(self.pose, _sample_unit_cube(counts) * self.size)

    def apply_transform(self, a_from_b: Array) -> Box:
        """Return this box, given in frame b, in frame a. `a_from_b` must preserve the z axis."""
        return Box(
            transform_points(a_from_b, self.center), self.size, wrap_angle(self.yaw + get_yaw(a_from_b))
        )

    def contains_points(self, points: Array, margin: float = 0.0) -> Array:
        """Return whether each of `points` (..., 3) is inside the box expanded by `margin` on every side."""
        return find_points_in_box(points, self.pose, self.size / 2 + margin)

    def compute_iou(self, other: Box) -> float:
        """Return the volumetric intersection over union with `other`."""
        import shapely  # not needed to step an environment

        overlap_top = min(self.bottom_z + self.size[2], other.bottom_z + other.size[2])
        overlap_height = overlap_top - max(self.bottom_z, other.bottom_z)
        if overlap_height <= 0:
            return 0.0
        footprints = np.array([box.compute_corners()[[0, 4, 6, 2], :2] for box in (self, other)])
        if not np.isfinite(footprints).all():  # Shapely raises on NaN coordinates
            return 0.0
        intersection = shapely.intersection(*shapely.polygons(footprints)).area * overlap_height
        return float(intersection / (self.size.prod() + other.size.prod() - intersection))

    def to_json(self) -> dict[str, Any]:
        return {"center": self.center.tolist(), "size": self.size.tolist(), "yaw": float(self.yaw)}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Box:
        return cls(np.array(data["center"], float), np.array(data["size"], float), float(data["yaw"]))


def find_points_in_box(points: Array, pose: Array, half_extents: Array) -> Array:
    """Return whether each of `points` (..., 3) is in the box with `pose` (4, 4) and `half_extents` (3,)."""
    rows = np.require(points, float, ["C", "W"]).reshape(-1, 3)  # one array type, so that Numba compiles once
    mask: Array = _find_points_in_box(rows, np.array(pose, float), np.array(half_extents, float))
    return mask.reshape(np.shape(points)[:-1])[()]


@njit(cache=True)
def _find_points_in_box(points: Array, pose: Array, half_extents: Array) -> Array:
    mask = np.empty(len(points), np.bool_)
    for index in range(len(points)):
        x, y, z = points[index, 0] - pose[0, 3], points[index, 1] - pose[1, 3], points[index, 2] - pose[2, 3]
        is_inside = True
        for axis in range(3):
            is_inside &= abs(x * pose[0, axis] + y * pose[1, axis] + z * pose[2, axis]) <= half_extents[axis]
        mask[index] = is_inside
    return mask


@lru_cache(maxsize=256)
def _sample_unit_cube(counts: tuple[int, ...]) -> Array:
    grid = np.stack(np.meshgrid(*(np.linspace(-0.5, 0.5, count) for count in counts)), axis=-1).reshape(-1, 3)
    return grid[np.abs(grid).max(axis=1) == 0.5]


@njit(cache=True)
def find_largest_rectangle(
    mask: Array, row_edges: Array, column_edges: Array, min_side: float
) -> tuple[float, int, int, int, int]:
    """Return the area, row range and column range of the largest rectangle in `mask` with sides >= `min_side`.

    `row_edges` and `column_edges` are the coordinates of the cell boundaries.
    """
    row_count, column_count = mask.shape
    top_rows = np.zeros(column_count + 1, np.int64)
    stack = np.empty((column_count + 1, 2), np.int64)
    best = (0.0, 0, 0, 0, 0)
    for i in range(row_count):
        stack_size = 0
        for j in range(column_count + 1):
            if j == column_count or not mask[i, j]:
                top_rows[j] = i + 1
            left = j
            while stack_size and stack[stack_size - 1, 0] <= top_rows[j]:
                stack_size -= 1
                top, left = stack[stack_size, 0], stack[stack_size, 1]
                length, width = row_edges[i + 1] - row_edges[top], column_edges[j] - column_edges[left]
                if min(length, width) >= min_side and length * width > best[0]:
                    best = (length * width, top, i + 1, left, j)
            stack[stack_size, 0], stack[stack_size, 1] = top_rows[j], left
            stack_size += 1
    return best
