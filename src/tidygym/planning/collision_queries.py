"""The compiled collision queries of `CollisionModel`. They use scalar loops, which Numba compiles fastest."""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from tidygym.cell import compute_constraint_violation
from tidygym.geometry import Array
from tidygym.planning.occupancy import BLOCK_SIZE, VOXEL_SIZE, OccupancyGrid
from tidygym.planning.tool_geometry import PointCloudBody
from tidygym.wrist import compute_link_poses

SWEEP_RESOLUTION = 0.008  # m between samples of a sweep, below the width of a dilated point
_ARM_CHECK_INTERVAL = 3  # sweep samples between arm checks, which are slower and have a larger clearance
_LANE_RADIUS = 0.002  # m; closer exits are assumed to hit the same obstacle
_JOINT_LIMIT_TOLERANCE = 2e-3  # rad; a homed robot is at its joint limit


class PackedScene(NamedTuple):
    """The robot and its surroundings. `table` is the centre x and y, cosine and sine of yaw, and half extents."""

    grid: OccupancyGrid
    table: Array
    wrist_joints: Array
    platform_from_tool: Array
    delta_parameters: Array
    platform_radius: float
    rod_spacing: float
    base_height: float
    arm_obstacles: Array


@njit(cache=True)
def _may_collide(grid: OccupancyGrid, pose: Array, box: Array, min_height: float, is_covered: bool) -> bool:
    """Return whether the world bounds of `box` (6,) at `pose` reach below `min_height` or touch an occupied block."""
    sums = grid.block_sums
    x0 = x1 = y0 = y1 = z0 = z1 = 0
    for axis in range(3):
        center, half_extent = pose[axis, 3], 0.0
        for k in range(3):
            center, half_extent = (
                center + pose[axis, k] * box[k],
                half_extent + abs(pose[axis, k]) * box[3 + k],
            )
        if axis == 2 and center - half_extent < min_height:
            return True
        scale, offset, limit = 1 / (VOXEL_SIZE * BLOCK_SIZE), center - grid.origin[axis], sums.shape[axis] - 1
        start = min(max(math.floor((offset - half_extent) * scale), 0), limit)
        end = min(max(math.floor((offset + half_extent) * scale) + 1, 0), limit)
        x0, x1, y0, y1, z0, z1 = y0, y1, z0, z1, start, limit if is_covered and axis == 2 else end
    upper = sums[x1, y1, z1] - sums[x0, y1, z1] - sums[x1, y0, z1] + sums[x0, y0, z1]
    return bool(upper > sums[x1, y1, z0] - sums[x0, y1, z0] - sums[x1, y0, z0] + sums[x0, y0, z0])


@njit(cache=True)
def _has_body_collision(scene: PackedScene, body: PointCloudBody, poses: Array, is_covered: bool) -> bool:
    """Test `body` at the link `poses`. With `is_covered`, an obstacle anywhere above a point counts too."""
    block_indices, blocks, _, origin, column_tops, _ = scene.grid
    points, table, (nx, ny) = body.points, scene.table, column_tops.shape
    for part in range(len(body.parts)):
        m = poses[body.parts[part, 0]]
        if not _may_collide(scene.grid, m, body.boxes[part], body.min_height, is_covered):
            continue
        for index in range(body.parts[part, 1], body.parts[part, 2]):
            a, b, c = points[index, 0], points[index, 1], points[index, 2]
            x = m[0, 0] * a + m[0, 1] * b + m[0, 2] * c + m[0, 3]
            y = m[1, 0] * a + m[1, 1] * b + m[1, 2] * c + m[1, 3]
            z = m[2, 0] * a + m[2, 1] * b + m[2, 2] * c + m[2, 3]
            if z < body.min_height:
                dx, dy = x - table[0], y - table[1]
                if (
                    abs(dx * table[2] + dy * table[3]) < table[4]
                    and abs(dy * table[2] - dx * table[3]) < table[5]
                ):
                    return True
            x, y = (x - origin[0]) * (1 / VOXEL_SIZE), (y - origin[1]) * (1 / VOXEL_SIZE)
            if 0 <= x < nx and 0 <= y < ny:
                i, j, bottom = int(x), int(y), max(int((z - origin[2]) * (1 / VOXEL_SIZE)), 0)
                for k in range(
                    bottom, column_tops[i, j] if is_covered else min(column_tops[i, j], bottom + 1)
                ):
                    block = block_indices[i // BLOCK_SIZE, j // BLOCK_SIZE, k // BLOCK_SIZE]
                    label = blocks[block, i % BLOCK_SIZE, j % BLOCK_SIZE, k % BLOCK_SIZE]
                    if label and label != body.ignored_label:
                        return True
    return False


@njit(cache=True)
def _compute_arm_violation(scene: PackedScene, joints: Array) -> float:
    position = np.empty(3)
    position[0], position[1], position[2] = joints[0], joints[1], joints[2] - scene.base_height
    return compute_constraint_violation(
        scene.delta_parameters, scene.platform_radius, scene.rod_spacing, position, scene.arm_obstacles
    )


@njit(cache=True)
def has_collision(
    scene: PackedScene, body: PointCloudBody, joints: Array, checks_arms: bool, is_covered: bool
) -> bool:
    """Return whether `body` collides at `joints`, or with `checks_arms`, an arm collides or exceeds a limit."""
    if checks_arms and _compute_arm_violation(scene, joints) > _JOINT_LIMIT_TOLERANCE:
        return True
    poses = compute_link_poses(scene.wrist_joints, scene.platform_from_tool, joints)
    return _has_body_collision(scene, body, poses, is_covered)


@njit(cache=True)
def has_segment_collision(
    scene: PackedScene, body: PointCloudBody, start: Array, end: Array, length: float
) -> bool:
    """Test the linear joint motion from `start`, exclusive, to `end`. No point moves farther than `length`."""
    sample_count, joints = max(math.ceil(length / SWEEP_RESOLUTION), 1), start.copy()
    # Coarse samples come first, because most collisions span several samples.
    for phase in range(_ARM_CHECK_INTERVAL):
        for sample in range(sample_count - phase, 0, -_ARM_CHECK_INTERVAL):
            for index in range(len(joints)):
                joints[index] = start[index] + (end[index] - start[index]) * sample / sample_count
            if has_collision(scene, body, joints, phase == 0, phase < 0):
                return True
    return False


@njit(cache=True)
def find_first_exit(
    scene: PackedScene,
    exact_body: PointCloudBody,
    padded_body: PointCloudBody,
    candidates: Array,
    direction: Array,
    distance_range: tuple[float, float],
    must_be_uncovered: bool,
) -> tuple[int, float]:
    """Return the index of the first of the joint vectors `candidates` (N, J) that has an exit, and its distance.

    An exit is a translation along `direction` without collision of `exact_body`, to where `padded_body` is free and,
    with `must_be_uncovered`, has nothing above it. The index is -1 if there is none.
    """
    joints, blocked_positions, blocked_count = (
        np.empty(candidates.shape[1]),
        np.empty((len(candidates), 3)),
        0,
    )
    for candidate in range(len(candidates)):
        if _is_lane_blocked(candidates[candidate], direction, blocked_positions, blocked_count):
            continue
        for index in range(len(joints)):
            joints[index] = candidates[candidate, index]
        distance = 0.0
        for sample in range(int(distance_range[1] / SWEEP_RESOLUTION) + 1):
            distance = sample * SWEEP_RESOLUTION
            for axis in range(3):
                joints[axis] = candidates[candidate, axis] + distance * direction[axis]
            if has_collision(scene, exact_body, joints, sample % _ARM_CHECK_INTERVAL == 0, sample < 0):
                break
            if (
                distance >= distance_range[0]
                and not has_collision(scene, padded_body, joints, sample < 0, must_be_uncovered)
                and _compute_arm_violation(scene, joints) <= _JOINT_LIMIT_TOLERANCE * (sample == 0)
            ):
                return candidate, distance
        if distance > 0:
            for axis in range(3):
                blocked_positions[blocked_count, axis] = joints[axis]
            blocked_count += 1
    return -1, 0.0


@njit(cache=True)
def _is_lane_blocked(joints: Array, direction: Array, blocked_positions: Array, blocked_count: int) -> bool:
    """Return whether the ray from the platform at `joints` passes a position at which an earlier exit ended."""
    for index in range(blocked_count):
        along = squared_distance = 0.0
        for axis in range(3):
            offset = blocked_positions[index, axis] - joints[axis]
            along, squared_distance = along + offset * direction[axis], squared_distance + offset * offset
        if along >= 0 and squared_distance - along * along < _LANE_RADIUS**2:
            return True
    return False


@njit(cache=True)
def mark_free_translations(
    scene: PackedScene, body: PointCloudBody, translations: Array, is_free: Array
) -> None:
    """Set `is_free` (N,) for `body`, which has one link, at each of `translations` (N, 3)."""
    poses = np.zeros((1, 4, 4))
    for index in range(len(translations)):
        for axis in range(3):
            poses[0, axis, axis], poses[0, axis, 3] = 1.0, translations[index, axis]
        is_free[index] = not _has_body_collision(scene, body, poses, index < 0)
