"""Check that a depth image agrees with the cell file, the calibration and the robot's reported pose."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np

from tidygym.cell import FINGER_SIZE, PALM_SIZE, Cell
from tidygym.geometry import Array, transform_points
from tidygym.planning.safety.depth_view import DepthView
from tidygym.planning.safety.robot_mask import find_hidden_points, find_robot_points

CALIBRATION_INSTRUCTION = "run `tidygym calibrate pose` again"
_TOOL_ADVICE = (
    "If a motor has stalled, clear the cell and home the robot with its own controls. "
    f"If the camera has moved, {CALIBRATION_INSTRUCTION}"
)
_TOOL_MESSAGE = f"the tool is not seen where the robot reports it. {_TOOL_ADVICE}"
MAX_MARKER_ERROR = 0.009  # m; the fingers' usual clearance
_MAX_DISPLACEMENT, _MAX_TILT = 0.021, math.radians(1.2)
"""The largest correction of the calibration. An error of 5 mm and 0.5° displaces the workspace by up to 16 mm."""
_TABLE_TOLERANCE = 0.008  # m of height
_MIN_TABLE_FRACTION = 0.1  # of the samples that show the table; objects and the robot may hide the others
_MIN_UNHIDDEN_FRACTION = 0.35  # of the samples; fewer may all be on the edges of the robot or on furniture
_MIN_HIDDEN_FRACTION = 0.25  # of the unmeasured samples that must be behind the robot, for it to explain them
_MAX_SUNKEN_FRACTION = 0.4  # of the samples that show something below the table; some may be beyond its edge
_TABLE_DEPTH = 0.3  # m in front of furniture that the table is assumed to cover
_TABLE_SETBACK = 0.05  # m in front of furniture that are not sampled, because the table's edge may be nearer
_MIN_TOOL_GAP = 0.025  # m behind a point inside the tool, from which the camera has seen through it
_MIN_MISSING_FRACTION = 0.7
_CHECKPOINT_SPACING = 0.025  # m
_MAX_HEADING_ERROR = math.radians(0.9)
_MARKER_NOISE = 0.002  # m of error in the offset between two measured marker positions
_MIN_MARKER_BASELINE = 0.08  # m
_EDGE_INSET = 0.007  # m from a link's faces to its sample points: the refined pose's error plus lateral noise
_MIN_EDGE_GAP = 0.012  # m; above the depth noise
_MAX_EDGE_DEPTH = 0.06  # m behind the visible surface, within which a sample point confirms its link
_SAMPLE_FRACTIONS = np.linspace(-0.4, 0.4, 9)


class SafetyError(Exception):
    """The monitor stopped the robot. The message names the cause and the step to take."""


class InconsistentViewError(SafetyError):
    """The camera contradicts the cell file, the calibration or the robot."""


class ToolPositionError(InconsistentViewError):
    """The camera contradicts the robot's reported position. If measured, `offset` (3,) leads from seen to reported."""

    def __init__(self, message: str, offset: Array | None = None) -> None:
        super().__init__(message)
        self.offset = offset


def check_calibration_error(
    cell: Cell, calibrated_pose: Array, estimated_pose: Array, checks_tilt: bool = True
) -> None:
    """Raise `InconsistentViewError` if the two values of `world_from_camera` differ by more than drift explains."""
    correction, center = estimated_pose @ np.linalg.inv(calibrated_pose), cell.work_box.mean(axis=0)
    displacement = math.dist(transform_points(correction, center), center)
    tilt = math.acos(min(correction[2, 2], 1.0))  # `check_heading` tests the heading
    if displacement > _MAX_DISPLACEMENT or (checks_tilt and tilt > _MAX_TILT):
        raise InconsistentViewError(
            f"the table and the tool are seen {1000 * displacement:.0f} mm and {math.degrees(tilt):.1f}° from where "
            f"the calibration puts them: the camera has moved, or its depth scale is wrong; {CALIBRATION_INSTRUCTION}"
        )


def check_heading(
    calibrated_pose: Array, refined_pose: Array, camera_points: Sequence[Array], world_points: Sequence[Array]
) -> None:
    """Raise `InconsistentViewError` if the first and the last marker position show a rotation about the vertical.

    A camera that rolls about its optical axis hardly displaces the centre of the workspace.
    """
    if not world_points:
        return
    expected = complex(*(world_points[-1] - world_points[0])[:2])
    if abs(expected) < _MIN_MARKER_BASELINE:
        return
    observed = complex(*(refined_pose[:2, :3] @ (camera_points[-1] - camera_points[0])))
    correction = refined_pose @ np.linalg.inv(calibrated_pose)
    heading = abs(np.angle(expected / observed * complex(*correction[:2, 0])))
    if heading > _MAX_HEADING_ERROR + _MARKER_NOISE / abs(expected):
        raise InconsistentViewError(
            f"the tool's path is seen rotated by {math.degrees(heading):.1f}° from where the calibration puts it: "
            f"the camera has moved; {CALIBRATION_INSTRUCTION}"
        )


def check_table_plane(cell: Cell, view: DepthView, joints: Array | None = None) -> None:
    """Raise `InconsistentViewError` unless `view` shows the table at z = 0, and little below it.

    What the robot at `joints` hides is not tested. Its wrist can hide all of the table that is sampled.
    """
    low, high = cell.work_box[:, :2]
    if cell.has_furniture:
        low, high = (
            (low[0], cell.furniture_distance - _TABLE_DEPTH),
            (high[0], cell.furniture_distance - _TABLE_SETBACK),
        )
    samples = np.stack(np.meshgrid(*np.linspace(low, high, 20).T, 0.0), axis=-1).reshape(-1, 3)
    rays = samples - view.world_from_camera[:3, 3]
    heights = view.compute_gaps(samples, view.depth) * rays[:, 2] / (rays @ view.world_from_camera[:3, 2])
    is_measured = ~np.isnan(heights)
    if joints is not None:
        points = samples + rays * np.nan_to_num(heights / rays[:, 2])[:, None]
        is_robot = find_robot_points(cell, joints, points) & (heights > _TABLE_TOLERANCE)
        is_measured &= ~is_robot
        # An arm that is nearer than the camera's range, and its shadow, have no depth.
        if is_measured.mean() < _MIN_UNHIDDEN_FRACTION:
            is_hidden = find_hidden_points(cell, joints, samples[~is_measured], view.world_from_camera[:3, 3])
            if is_hidden.mean() > _MIN_HIDDEN_FRACTION:
                return
    heights = heights[is_measured]
    table_count, sunken_count = (
        np.sum(np.abs(heights) < _TABLE_TOLERANCE),
        np.sum(heights < -_TABLE_TOLERANCE),
    )
    if table_count <= _MIN_TABLE_FRACTION * len(heights) or sunken_count > _MAX_SUNKEN_FRACTION * len(
        heights
    ):
        raise InconsistentViewError(
            "the table is not seen where the calibration puts it: the camera has moved, its depth scale is wrong, "
            f"or the table is hidden; {CALIBRATION_INSTRUCTION}"
        )


def is_tool_missing(cell: Cell, joints: Array, view: DepthView) -> bool:
    """Return whether the camera sees through the palm, the boom or the platform of the robot at `joints`."""
    link_poses, link_boxes = cell.wrist.compute_link_poses(joints), cell.compute_link_boxes(0.0)
    for pose, box in (
        (link_poses[0], link_boxes[0][0]),
        *((link_poses[-1], box) for box in link_boxes[-1][2:]),
    ):
        long_side = box[3:] * (np.arange(3) == box[3:].argmax())
        gaps = view.compute_gaps(transform_points(pose, box[:3] + np.outer(_SAMPLE_FRACTIONS, long_side)))
        if np.mean(gaps > _MIN_TOOL_GAP) > _MIN_MISSING_FRACTION:
            return True
    return False


def check_tool_position(cell: Cell, joints: Array, view: DepthView) -> None:
    if is_tool_missing(cell, joints, view):
        raise ToolPositionError(_TOOL_MESSAGE)


def find_checkpoint(cell: Cell, view: DepthView, start: Array, end: Array) -> list[Array]:
    """Return the first joints of a descent to the table at which the palm is in the image, unless it is so at `start`.

    A stall goes unnoticed while the tool is above the image, so it must stop there for a frame. The list may be empty.
    """
    if cell.has_furniture or start[2] - end[2] < _CHECKPOINT_SPACING:
        return []
    if cell.compute_pose(end).position[2] > cell.home_pose.position[2] - _CHECKPOINT_SPACING:
        return []
    samples = np.linspace(start, end, 1 + math.ceil((start[2] - end[2]) / _CHECKPOINT_SPACING))[:-1]
    palm_top = np.array([0, 0, -FINGER_SIZE[2] - PALM_SIZE[2]])
    points = np.array([transform_points(cell.compute_pose(joints).matrix, palm_top) for joints in samples])
    first_index = int(np.isfinite(view.compute_gaps(points, np.ones_like(view.depth))).argmax())
    return [samples[first_index]] * (first_index > 0)


class ToolOutline:
    """Detects a smaller position error than `check_tool_position`, from lines just inside the faces of each link.

    A real link may be smaller than its model, so a line is tested only after the camera has confirmed it.
    """

    def __init__(self, cell: Cell) -> None:
        self._cell, link_boxes = cell, cell.compute_link_boxes(0.0)
        link_boxes[-1] = link_boxes[-1][2:]  # the fingers' opening may be unknown
        self._link_indices, lines = list[int](), []
        for link_index, boxes in enumerate(link_boxes):
            for box, axis, sign in product(boxes, range(3), (-1, 1)):
                size, is_normal = (box[3:] - 2 * _EDGE_INSET).clip(min=0), np.arange(3) == axis
                long_side = size * (np.arange(3) == np.where(is_normal, -1, size).argmax())
                lines.append(box[:3] + sign * is_normal * size / 2 + np.outer(_SAMPLE_FRACTIONS, long_side))
                self._link_indices.append(link_index)
        self._lines, self._is_confirmed = np.array(lines), np.zeros(len(lines), bool)

    def check_view(self, joints: Array, view: DepthView) -> None:
        poses = self._cell.wrist.compute_link_poses(joints)[self._link_indices]
        points = self._lines @ poses[:, :3, :3].swapaxes(1, 2) + poses[:, None, :3, 3]
        gaps = view.compute_gaps(points.reshape(-1, 3), view.depth).reshape(points.shape[:2])
        if (np.mean(gaps > _MIN_EDGE_GAP, axis=1) > _MIN_MISSING_FRACTION)[self._is_confirmed].any():
            raise ToolPositionError(_TOOL_MESSAGE)
        self._is_confirmed |= np.mean((gaps < 0) & (gaps > -_MAX_EDGE_DEPTH), axis=1) > _MIN_MISSING_FRACTION


def check_marker_error(error: Array) -> None:
    """`error` (3,) is the offset of the tool's marker from where the refined calibration and the robot put it."""
    if (distance := math.hypot(*error)) > MAX_MARKER_ERROR:
        raise ToolPositionError(
            f"the tool's marker is seen {1000 * distance:.0f} mm from where the robot reports it. {_TOOL_ADVICE}",
            error,
        )
