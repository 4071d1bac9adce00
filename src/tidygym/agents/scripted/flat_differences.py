"""Find a flat object, such as a spoon, that is in only one of two frames. It needs no detection."""

import cv2
import numpy as np

from tidygym.agents.scripted.goal_differences import format_position
from tidygym.camera import Frame
from tidygym.cell import Cell
from tidygym.geometry import Array

_MIN_COLOR_CHANGE = 30  # 8-bit levels
_MIN_HEIGHT_CHANGE = 0.002  # m; a shadow changes only the colour
_MAX_HEIGHT = 0.02  # m; a change that reaches higher is left to the comparison of depths
_MERGE_KERNEL = np.ones((15, 15), np.uint8)  # 3 cm at 1.1 m; joins what a shifted object covers and uncovers
_MIN_PIXELS = 15
_MIN_LENGTH = 0.05  # m; an object that is within tolerance along its axis uncovers less
_MIN_ONE_SIDED_FRACTION = 0.85


def describe_flat_changes(cell: Cell, frame: Frame, goal: Frame) -> list[str]:
    """Describe each separate region of the table whose colour differs, and which is raised in only one frame."""
    points, goal_points = frame.compute_point_map(), goal.compute_point_map()
    is_valid, rise = (frame.depth > 0) & (goal.depth > 0), points[..., 2] - goal_points[..., 2]
    is_changed = is_valid & (cv2.absdiff(frame.rgb, goal.rgb).max(axis=2) > _MIN_COLOR_CHANGE)
    is_changed &= np.abs(rise) > _MIN_HEIGHT_CHANGE
    is_tall = is_valid & (np.maximum(points[..., 2], goal_points[..., 2]) > _MAX_HEIGHT)
    labels = cv2.connectedComponents(cv2.dilate((is_changed | is_tall).view(np.uint8), _MERGE_KERNEL))[1]
    labels, descriptions = labels.astype(np.int64), []
    for label in np.setdiff1d(
        np.flatnonzero(np.bincount(labels[is_changed]) >= _MIN_PIXELS), labels[is_tall]
    ):
        mask = is_changed & (labels == label)
        raised_fraction = np.mean(rise[mask] > 0)
        if max(raised_fraction, 1 - raised_fraction) > _MIN_ONE_SIDED_FRACTION and _is_object(
            cell, points[mask]
        ):
            text = (
                "an object at {} is not in the goal image"
                if raised_fraction > 0.5
                else "the goal image's object at {} is missing"
            )
            descriptions.append(text.format(format_position(points[mask].mean(axis=0))))
    return descriptions


def _is_object(cell: Cell, points: Array) -> bool:
    return bool(np.hypot(*np.ptp(points[:, :2], axis=0)) > _MIN_LENGTH) and cell.is_near_workspace(
        points.mean(axis=0)
    )
