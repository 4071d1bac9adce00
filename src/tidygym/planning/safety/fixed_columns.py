"""Recognise a post or a panel. It may be fixed, and none of the robots can sense that a grasp resists."""

import numpy as np
from scipy import ndimage

from tidygym.geometry import Array, make_transform

MAX_PANEL_HEIGHT = 0.32  # m, of a load that is narrow only between the fingers, such as a book
MAX_POST_HEIGHT = 0.254  # m, of a load that is narrow on all sides, and has no neck: Stow's limit, plus noise
_RADIUS, _DEPTH = 0.06, 0.03  # m from the grasped surface, along and across the closing direction
_PANEL_HALF_WIDTH = 0.012  # m
_MAX_PANEL_GAP = 0.012  # m of height; three rows of points, and less than the space above a book
_MAX_COLUMN_HEIGHT = MAX_PANEL_HEIGHT + 0.06  # m; a load and the edge of its shelf
_LAYER_HEIGHT = 0.02  # m
_MAX_POST_WIDTH = 0.12  # m; the diagonal of what the gripper can enclose
_MIN_TOP_WIDTH_RATIO = 0.7  # of a post's top layer to its upper half; a bottle's neck is narrower
_OUTLIER_COUNT = 2


def is_fixed_column(points: Array, center: Array, closing_yaw: float, is_on_table: bool) -> bool:
    """Return whether the surface at `center` (3,) belongs to a narrow column in `points` (N, 3) that is no load."""
    offsets = np.abs((points - center) @ make_transform(yaw=closing_yaw)[:3, :2])
    is_near = (offsets[:, 0] < 2 * _RADIUS) & (offsets[:, 1] < _DEPTH)
    layers, is_inner = (points[is_near, 2] / _LAYER_HEIGHT).astype(int), offsets[is_near, 0] < _RADIUS
    is_narrow = np.zeros(layers.max(initial=0) + 1, bool)
    is_narrow[layers[is_inner]], is_narrow[layers[~is_inner]] = True, False
    if center[2] < MAX_PANEL_HEIGHT and is_on_table:
        is_narrow[: int(center[2] / _LAYER_HEIGHT)] = True  # another object may hide its base
    layer_count = np.bincount(ndimage.label(is_narrow)[0][is_narrow]).max(initial=0)
    return bool(layer_count * _LAYER_HEIGHT > MAX_PANEL_HEIGHT)


def is_furniture_panel(points: Array, center: Array, closing_yaw: float) -> bool:
    """Return whether the surface at `center` (3,) continues in `points` (N, 3) without a gap, through any shelf."""
    offsets = np.abs((points - center) @ make_transform(yaw=closing_yaw)[:3, :2])
    heights = np.sort(np.append(points[(offsets < (_PANEL_HALF_WIDTH, _DEPTH)).all(axis=1), 2], center[2]))
    labels = np.cumsum(np.diff(heights, prepend=heights[0]) > _MAX_PANEL_GAP)
    return bool(np.ptp(heights[labels == labels[np.searchsorted(heights, center[2])]]) > _MAX_COLUMN_HEIGHT)


def is_post(object_points: Array) -> bool:
    """Return whether `object_points` (N, 3), which stand on the table, are too tall and too slender for a load."""
    if len(object_points) <= _OUTLIER_COUNT:
        return False
    heights = object_points[:, 2]
    top = np.sort(heights)[-1 - _OUTLIER_COUNT]
    if top <= MAX_POST_HEIGHT:
        return False
    width, top_width = (_measure_width(object_points[heights > z]) for z in (top / 2, top - _LAYER_HEIGHT))
    return _MIN_TOP_WIDTH_RATIO * width < top_width and width < _MAX_POST_WIDTH


def _measure_width(points: Array) -> float:
    """Return the largest horizontal extent of `points` (N, 3), from eight directions."""
    angles = np.linspace(0, np.pi, 8, endpoint=False)
    return float(np.ptp(points[:, :2] @ [np.cos(angles), np.sin(angles)], axis=0).max())
