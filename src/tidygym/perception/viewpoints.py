"""Determine the camera's pose in the frame of a single-view point cloud."""

import numpy as np

from tidygym.geometry import Array, make_look_at_pose, make_transform
from tidygym.perception.viewpoint_search import estimate_camera_position

_MIN_AXIS_COSINE = np.cos(np.radians(20))
"""Missing readings move the mean view direction by less than this angle from the optical axis."""
_MIN_HORIZONTAL_AXIS_COSINE = np.cos(np.radians(30))
_DIRECTION_BIN_COUNT = 100
"""Bins per radian in the occlusion test."""


def estimate_input_from_camera(points: Array, is_z_up: bool, viewpoint: Array | None = None) -> Array:
    """Return the pose (4, 4) of the camera that saw `points` (N, 3), with OpenCV's axes.

    Unless `is_z_up`, the axis convention is inferred from the mean view direction: +z is OpenCV's, -z is
    OpenGL's (y up), and x or y is a robot's (z up). `viewpoint` (4, 4) is the sensor pose in the file's header.
    """
    input_from_sensor = np.eye(4) if viewpoint is None else _select_sensor_pose(points, viewpoint)
    if is_z_up:
        input_from_sensor = make_transform(estimate_camera_position(points, input_from_sensor[:3, 3]))
    direction = _compute_view_direction(points, input_from_sensor)
    axis = np.abs(direction).argmax()
    if is_z_up or axis < 2:
        is_along_axis = not is_z_up and abs(direction[axis]) > _MIN_HORIZONTAL_AXIS_COSINE
        target = np.eye(3)[axis] * direction if is_along_axis else direction
        return input_from_sensor @ make_look_at_pose((0, 0, 0), target)
    return input_from_sensor @ np.diag([1.0, np.sign(direction[2]), np.sign(direction[2]), 1.0])


def _select_sensor_pose(points: Array, viewpoint: Array) -> Array:
    """Return `viewpoint` if `points` are in its parent frame, or the identity if they are in the sensor's frame.

    The Point Cloud Library uses both conventions. From the true position, no point occludes another.
    """
    position = viewpoint[:3, 3]
    if np.linalg.norm(position) < 1e-3:
        is_sensor_frame = _compute_view_direction(points, np.eye(4))[2] > _MIN_AXIS_COSINE
    else:
        is_sensor_frame = _compute_occlusion(points, np.zeros(3)) < 0.8 * _compute_occlusion(points, position)
    if is_sensor_frame:
        return np.eye(4)
    # The Point Cloud Library writes the rows of the rotation as a PLY camera's axes, and MeshLab its columns.
    transposed = make_transform(position)
    transposed[:3, :3] = viewpoint[:3, :3].T
    alignments = [np.abs(_compute_view_direction(points, pose)).max() for pose in (viewpoint, transposed)]
    return transposed if alignments[0] < _MIN_AXIS_COSINE < alignments[1] else viewpoint.copy()


def _compute_view_direction(points: Array, input_from_sensor: Array) -> Array:
    """Return the unit mean direction (3,) of `points` in the sensor's frame."""
    rays = (points[:: len(points) // 5000 + 1] - input_from_sensor[:3, 3]) @ input_from_sensor[:3, :3]
    direction = (rays / (np.linalg.norm(rays, axis=1, keepdims=True) + 1e-12)).sum(axis=0) + (0, 0, 1e-9)
    return direction / np.linalg.norm(direction)


def _compute_occlusion(points: Array, position: Array) -> float:
    """Return the mean relative distance of `points` behind the nearest one in their direction from `position`."""
    rays = points[:: len(points) // 100_000 + 1] - position
    distances = np.linalg.norm(rays, axis=1) + 1e-12
    cells = np.rint(_DIRECTION_BIN_COUNT * (rays / distances[:, None] + 1)).astype(int)
    _, bins = np.unique(
        np.ravel_multi_index(cells.T, (2 * _DIRECTION_BIN_COUNT + 1,) * 3), return_inverse=True
    )
    nearest_distances = np.full(len(points), np.inf)
    np.minimum.at(nearest_distances, bins, distances)
    return float((1 - nearest_distances[bins] / distances).sum() / max(len(distances), 1))
