"""Find the measured points that belong to the robot."""

import numpy as np
from numba import njit

from tidygym.cell import FINGER_SIZE, MAX_OPENING, Cell
from tidygym.delta import compute_link_segments
from tidygym.geometry import Array
from tidygym.planning.safety.point_selection import find_points_in_boxes

_MARGIN = 0.03  # m around the modelled robot, for calibration error, depth noise and cables
_MARKER_RADIUS = 0.05  # m; half the diagonal of a 5 cm marker with its white border
_SIGHT_FRACTIONS = np.linspace(0, 1, 30)  # of the way from a point to the camera
_BASE_DEPTH = 0.1  # m below the motor axes, down to which the base and the motors extend


def find_robot_points(cell: Cell, joints: Array, points: Array) -> Array:
    """Return whether each of the world `points` (N, 3) is on the robot at `joints`, or between its open fingers."""
    link_poses, link_boxes = cell.wrist.compute_link_poses(joints), cell.compute_link_boxes(MAX_OPENING)
    link_boxes[-1][0, [0, 3]] = 0.0, MAX_OPENING + 2 * FINGER_SIZE[0]
    poses, boxes = np.repeat(link_poses, list(map(len, link_boxes)), axis=0), np.concatenate(link_boxes)
    delta, base_position = cell.delta, np.array([0.0, 0.0, cell.base_height])
    segments = base_position + compute_link_segments(
        delta.packed_parameters, delta.platform_radius, cell.rod_spacing, joints[:3] - base_position
    )
    radii = np.full(len(segments), _MARGIN + 0.01)
    if cell.marker_offset:
        centers = cell.compute_marker_positions(cell.compute_pose(joints))
        segments = np.concatenate([segments, np.stack([centers, centers], axis=1)])
        radii = np.append(radii, [_MARKER_RADIUS + _MARGIN] * 2)
    centers = (poses[:, :3, :3] @ boxes[:, :3, None])[..., 0] + poses[:, :3, 3]
    reaches = np.linalg.norm(boxes[:, 3:], axis=1, keepdims=True) / 2 + _MARGIN
    low = np.concatenate([centers - reaches, segments.min(axis=1) - radii[:, None]])
    high = np.concatenate([centers + reaches, segments.max(axis=1) + radii[:, None]])
    indices = np.flatnonzero(find_points_in_boxes(points, np.array([low.min(axis=0), high.max(axis=0)])))
    mask, is_robot = points[:, 2] > cell.base_height - _BASE_DEPTH, np.zeros(len(indices), bool)
    _mark_points(points.take(indices, axis=0), np.linalg.inv(poses), boxes, segments, radii, is_robot)
    mask[indices[is_robot]] = True
    return np.asarray(mask)


def find_hidden_points(cell: Cell, joints: Array, points: Array, viewpoint: Array) -> Array:
    """Return whether the robot at `joints` is between each of the world `points` (N, 3) and `viewpoint` (3,)."""
    sight_points = points + (viewpoint - points) * _SIGHT_FRACTIONS[:, None, None]
    is_robot = find_robot_points(cell, joints, sight_points.reshape(-1, 3))
    return np.asarray(is_robot.reshape(sight_points.shape[:2]).any(axis=0))


@njit(cache=True)
def _mark_points(
    points: Array, inverse_poses: Array, boxes: Array, segments: Array, radii: Array, mask: Array
) -> None:
    """Set `mask` where a point is within `_MARGIN` of one of `boxes`, or within its radius of one of `segments`."""
    m = inverse_poses
    for index in range(len(points)):
        x, y, z = points[index, 0], points[index, 1], points[index, 2]
        for box in range(len(boxes)):
            squared_distance = 0.0
            for axis in range(3):
                local = m[box, axis, 0] * x + m[box, axis, 1] * y + m[box, axis, 2] * z + m[box, axis, 3]
                squared_distance += max(abs(local - boxes[box, axis]) - boxes[box, 3 + axis] / 2, 0.0) ** 2
            mask[index] |= squared_distance < _MARGIN**2
        for segment in range(len(segments)):
            along, squared_length, squared_distance = 0.0, 1e-12, 0.0
            for axis in range(3):
                start = segments[segment, 0, axis]
                direction, offset = segments[segment, 1, axis] - start, points[index, axis] - start
                along, squared_length = along + direction * offset, squared_length + direction**2
                squared_distance += offset**2
            fraction = min(max(along / squared_length, 0.0), 1.0)
            squared_distance += fraction * (fraction * squared_length - 2 * along)
            mask[index] |= squared_distance < radii[segment] ** 2
