"""Find an object that stands where the goal image shows another of the same shape. It needs no detection."""

import cv2
import numpy as np

from tidygym.agents.scripted.foreign_objects import compute_chromaticities
from tidygym.agents.scripted.goal_differences import format_position
from tidygym.camera import Frame
from tidygym.cell import Cell
from tidygym.geometry import Array

_MIN_HEIGHT = 0.02  # m; the colours of a lower object mix with the table's
_MAX_DEPTH_CHANGE = 0.02  # m between the frames, within which a pixel shows the same shape
_MIN_PIXELS, _SAMPLE_COUNT = 150, 100
_MIN_COLOR_FRACTION = 0.05  # of a surface, from which a colour occurs on it
_MATCH_LIMITS = ((0.04, 0.35), (0.02, 0.75))
"""Pairs of a chromaticity distance, and the fraction of a surface that may have no match within it.

An object that had turned about its axis reached 0.18 and 0.48. The second pair tells two pale colours apart.
"""


def describe_color_changes(cell: Cell, frame: Frame, goal: Frame) -> list[str]:
    """Describe each raised surface that has the same depth in `frame` and in `goal`, but other colours."""
    points = frame.compute_point_map()
    is_shared = (np.minimum(frame.depth, goal.depth) > 0) & (
        np.abs(frame.depth - goal.depth) < _MAX_DEPTH_CHANGE
    )
    is_shared &= points[..., 2] > _MIN_HEIGHT
    labels = cv2.connectedComponents(cv2.erode(is_shared.view(np.uint8), np.ones((3, 3), np.uint8)))[1]
    descriptions = []
    for label in np.flatnonzero(np.bincount(labels.astype(np.int64).ravel())[1:] > _MIN_PIXELS) + 1:
        mask = labels == label
        center = points[mask].mean(axis=0)
        if cell.is_near_workspace(center) and _has_other_colors(frame.rgb[mask], goal.rgb[mask]):
            descriptions.append(
                f"the object at {format_position(center)} has other colours in the goal image"
            )
    return descriptions


def _has_other_colors(first: Array, second: Array) -> bool:
    """Return whether many of the 8-bit colours (N, 3) in `first` or in `second` are rare in the other."""
    first, second = (compute_chromaticities(rgb[:: len(rgb) // _SAMPLE_COUNT + 1]) for rgb in (first, second))
    distances = np.abs(first[:, None] - second).max(axis=2)
    return any(
        np.mean((distances < max_distance).mean(axis=axis) < _MIN_COLOR_FRACTION) > max_unmatched_fraction
        for max_distance, max_unmatched_fraction in _MATCH_LIMITS
        for axis in (0, 1)
    )
