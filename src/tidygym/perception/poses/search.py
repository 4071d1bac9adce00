"""Numba kernels of the pose search.

Poses are `model_from_camera` (N, 4, 4) unless noted, so the observed points are transformed and the model is
fixed.
"""

import math

import numpy as np
from numba import njit

from tidygym.geometry import Array

NearestPointGrid = tuple[Array, Array, float]


@njit(cache=True, inline="always", fastmath=True)
def _transform_point(pose: Array, point: Array) -> tuple[float, float, float]:
    return (
        pose[0, 0] * point[0] + pose[0, 1] * point[1] + pose[0, 2] * point[2] + pose[0, 3],
        pose[1, 0] * point[0] + pose[1, 1] * point[1] + pose[1, 2] * point[2] + pose[1, 3],
        pose[2, 0] * point[0] + pose[2, 1] * point[1] + pose[2, 2] * point[2] + pose[2, 3],
    )


@njit(cache=True, inline="always", fastmath=True)
def _find_nearest_index(nearest_point_grid: NearestPointGrid, x: float, y: float, z: float) -> int:
    grid, origin, resolution = nearest_point_grid
    i, j, k = (x - origin[0]) / resolution, (y - origin[1]) / resolution, (z - origin[2]) / resolution
    is_inside = 0 <= i < grid.shape[0] and 0 <= j < grid.shape[1] and 0 <= k < grid.shape[2]
    return grid[int(i), int(j), int(k)] if is_inside else -1


@njit(cache=True, fastmath=True, error_model="numpy")
def refine_poses_icp(
    poses: Array,
    observed_points: Array,
    model_points: Array,
    normals: Array,
    nearest_point_grid: NearestPointGrid,
    bandwidths: Array,
    diameter: float,
    relative_damping: float,
    plane_normal: Array,
) -> None:
    """Refine `poses` in place by point-to-plane ICP, with one iteration for each of `bandwidths`.

    Correspondences much longer than the bandwidth get negligible weight. The model must be centered at its
    origin. Unless `plane_normal` (3,), in the camera frame, is zero, the model only slides and turns on that plane.
    """
    system, row = np.empty((6, 7)), np.empty(7)
    for pose in poses:
        for bandwidth in bandwidths:
            system[:] = 0
            for point in observed_points:
                x, y, z = _transform_point(pose, point)
                index = _find_nearest_index(nearest_point_grid, x, y, z)
                if index < 0:
                    continue
                dx = model_points[index, 0] - x
                dy = model_points[index, 1] - y
                dz = model_points[index, 2] - z
                distance = math.sqrt(dx * dx + dy * dy + dz * dz) + 1e-9
                # Beyond an edge, the nearest face's plane is uninformative, so use the point-to-point direction.
                nx, ny, nz = (
                    (dx / distance, dy / distance, dz / distance)
                    if distance > 2 * nearest_point_grid[2]
                    else (normals[index, 0], normals[index, 1], normals[index, 2])
                )
                row[0] = (y * nz - z * ny) / diameter
                row[1] = (z * nx - x * nz) / diameter
                row[2] = (x * ny - y * nx) / diameter
                row[3], row[4], row[5], row[6] = nx, ny, nz, nx * dx + ny * dy + nz * dz
                weight = 1 / (1 + (distance / bandwidth) ** 2) ** 2
                for i in range(6):
                    for j in range(7):
                        system[i, j] += weight * row[i] * row[j]
            damping = relative_damping * (system[3, 3] + system[4, 4] + system[5, 5]) + 1e-9
            _constrain_to_plane(system, pose, plane_normal)
            _solve_damped_system(system, damping)
            _apply_pose_step(pose, system[:, 6], diameter)


@njit(cache=True, fastmath=True, error_model="numpy")
def _constrain_to_plane(system: Array, pose: Array, plane_normal: Array) -> None:
    """Add to `system` a high cost for tilting `pose` against `plane_normal`, and for moving it along that normal."""
    a, b, c = plane_normal[0], plane_normal[1], plane_normal[2]
    weight = 1e3 * (system[3, 3] + system[4, 4] + system[5, 5]) * (a * a + b * b + c * c)
    for i in range(3):
        for j in range(3):
            product = (pose[i, 0] * a + pose[i, 1] * b + pose[i, 2] * c) * (
                pose[j, 0] * a + pose[j, 1] * b + pose[j, 2] * c
            )
            system[i, j] += weight * ((i == j) - product)
            system[3 + i, 3 + j] += weight * product


@njit(cache=True, fastmath=True, error_model="numpy")
def _solve_damped_system(system: Array, damping: float) -> None:
    """Solve the augmented `system` (6, 7) in place by damped Gauss-Jordan; the last column becomes the solution."""
    for i in range(6):
        system[i, i] += damping * (0.3 if i < 3 else 1.0)
    for i in range(6):
        pivot = 1 / system[i, i]
        for j in range(7):
            system[i, j] *= pivot
        for k in range(6):
            factor = system[k, i] * (k != i)
            for j in range(7):
                system[k, j] -= factor * system[i, j]


@njit(cache=True, fastmath=True, error_model="numpy")
def _apply_pose_step(pose: Array, step: Array, diameter: float) -> None:
    """Rotate `pose` in place by the quaternion (step[:3] / diameter / 2, 1), and translate it by step[3:]."""
    a, b, c = step[0] / diameter / 2, step[1] / diameter / 2, step[2] / diameter / 2
    scale = 2 / (1 + a * a + b * b + c * c)
    for j in range(4):
        x, y, z = pose[0, j], pose[1, j], pose[2, j]
        u, v, w = b * z - c * y, c * x - a * z, a * y - b * x
        pose[0, j] += scale * (u + b * w - c * v) + step[3] * (j == 3)
        pose[1, j] += scale * (v + c * u - a * w) + step[4] * (j == 3)
        pose[2, j] += scale * (w + a * v - b * u) + step[5] * (j == 3)


@njit(cache=True, fastmath=True, error_model="numpy")
def match_points(
    poses: Array,
    observed_points: Array,
    model_points: Array,
    normals: Array,
    nearest_point_grid: NearestPointGrid,
    tolerance: float,
) -> tuple[Array, Array]:
    """Return the nearest model point's index for each pose and point, and a weight that is 0 at `tolerance`."""
    indices = np.zeros((len(poses), len(observed_points)), np.int64)
    weights = np.zeros(indices.shape, np.float32)
    for n, pose in enumerate(poses):
        for i, point in enumerate(observed_points):
            x, y, z = _transform_point(pose, point)
            index = _find_nearest_index(nearest_point_grid, x, y, z)
            if index >= 0:
                dx = model_points[index, 0] - x
                dy = model_points[index, 1] - y
                dz = model_points[index, 2] - z
                distance = abs(normals[index, 0] * dx + normals[index, 1] * dy + normals[index, 2] * dz)
                distance = max(distance, math.sqrt(dx * dx + dy * dy + dz * dz) - 1.2 * nearest_point_grid[2])
                indices[n, i], weights[n, i] = index, max(1 - (distance / tolerance) ** 2, 0.0)
    return indices, weights


@njit(cache=True, fastmath=True, error_model="numpy")
def compute_visibility_violations(
    poses: Array,
    model_points: Array,
    depth: Array,
    dilated_mask: Array,
    intrinsics: Array,
    table_plane: Array,
    tolerance: float,
) -> tuple[Array, Array]:
    """Return, for each `camera_from_model` pose, the fraction of violating `model_points` and their image box.

    A point violates if it is in observed free space, visible outside `dilated_mask`, or below `table_plane` (4,).
    """
    fractions, boxes = np.zeros(len(poses)), np.empty((len(poses), 4))
    for n, pose in enumerate(poses):
        x0, y0, x1, y1 = 1e9, 1e9, -1e9, -1e9
        for point in model_points:
            x, y, z = _transform_point(pose, point)
            u, v = x / z * intrinsics[0] + intrinsics[2] + 0.5, y / z * intrinsics[1] + intrinsics[3] + 0.5
            x0, y0, x1, y1 = min(x0, u), min(y0, v), max(x1, u), max(y1, v)
            is_violation = (
                z <= 0
                or table_plane[0] * x + table_plane[1] * y + table_plane[2] * z + table_plane[3]
                < -1.5 * tolerance
            )
            if z > 0 and 0 <= u < depth.shape[1] and 0 <= v < depth.shape[0]:
                depth_residual = depth[int(v), int(u)] - z
                is_violation |= depth_residual > 1.5 * tolerance or (
                    depth_residual > -tolerance and not dilated_mask[int(v), int(u)]
                )
            fractions[n] += is_violation / len(model_points)
        boxes[n] = x0, y0, x1, y1
    return fractions, boxes
