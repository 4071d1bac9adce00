"""Infer what rests on or in what. Affordances and depth stand in for a class that is not known."""

import cv2
import numpy as np

from tidygym.geometry import Array
from tidygym.perception.changes.segments import ObjectSegment, SegmentedFrame

_STACKABLE_CATEGORIES = ("object", "box", "book", "jar", "can")
_ROW_STRIDE, _BORDER_WIDTH = 2**16, 4  # pixels
_MIN_SUPPORT_AREA_RATIO = 0.1  # a smaller segment is a sliver of the outline of what it seems to carry
_MAX_TOP_THICKNESS = 0.012  # m by which the measured bottom of an object may be below the top of its support


def find_support(frame: SegmentedFrame, segment: ObjectSegment) -> ObjectSegment | None:
    """Return the segment of `frame` that `segment` is on or in, or None for the table."""
    supports = [
        support
        for support in frame.segments
        if support is not segment and support.is_confident and _is_supporting(support, segment)
    ]
    return min(
        supports,
        key=lambda support: sum(_is_supporting(support, other) for other in supports if other is not support),
        default=None,
    )


def can_hide(container: ObjectSegment, item: ObjectSegment) -> bool:
    """Return whether `item` would fit through the opening of `container` and be occluded by its near wall."""
    opening_size = np.ptp(container.support_hull[:, 0], axis=0)
    wall_height = container.pixels[:, 1].max() - container.support_hull[:, 0, 1].max()
    return container.is_container and bool(
        item.sides[1] < 1.1 * max(opening_size[0], wall_height)
        and item.sides[0] < min(1.3 * wall_height, opening_size[0])
    )


def compute_fraction_in_hull(hull: Array, points: Array, margin: float = 0.0) -> float:
    """Return the fraction of `points` (N, 2) inside the convex `hull`, expanded by `margin`."""
    subsample = points[:: len(points) // 40 + 1].tolist()
    return float(np.mean([cv2.pointPolygonTest(hull, point, True) >= -margin for point in subsample]))


def _is_supporting(lower: ObjectSegment, upper: ObjectSegment) -> bool:
    lower_box, upper_box = lower.detection.box, upper.detection.box
    if (lower_box[:2] > upper_box[2:] + 3).any() or (upper_box[:2] > lower_box[2:] + 3).any():
        return False
    if not (lower.is_dish or lower.detection.category in _STACKABLE_CATEGORIES):
        return False
    if len(lower.pixels) < _MIN_SUPPORT_AREA_RATIO * len(upper.pixels):
        return False
    if lower.is_container and upper.sides[0] >= 1.05 * lower.sides[0]:
        return False
    if lower.points is None or upper.points is None:
        return _is_supporting_in_image(lower, upper)
    if compute_fraction_in_hull(lower.footprint_hull, upper.points[:, :2], 0.004) < 0.5:
        return False
    upper_bottom, upper_median = np.quantile(upper.points[:, 2], (0.05, 0.5))
    lower_median, lower_top = np.quantile(lower.points[:, 2], (0.5, 0.9))
    if not lower.is_dish:
        return bool(upper_bottom > lower_top - _MAX_TOP_THICKNESS and upper_median > lower_median)
    return bool(not upper.is_dish or lower.is_container or upper_median > lower_median + 0.003)


def _is_supporting_in_image(lower: ObjectSegment, upper: ObjectSegment) -> bool:
    if not lower.is_dish:
        is_inside = compute_fraction_in_hull(lower.support_hull, upper.base_pixels) > 0.8
        return is_inside and len(lower.pixels) > len(upper.pixels) and _is_base_bordered(lower, upper)
    support_area = cv2.contourArea(lower.support_hull)
    return (
        compute_fraction_in_hull(lower.support_hull, upper.base_pixels, 1.0) > 0.6
        and support_area > 0.5 * len(upper.base_pixels)
        and not (upper.is_dish and cv2.contourArea(upper.support_hull) > support_area)
    )


def _is_base_bordered(lower: ObjectSegment, upper: ObjectSegment) -> bool:
    """Return whether `lower` is directly below `upper` in the image. If not, a third object hides the base."""
    lower_keys, upper_keys = (segment.pixels @ (1, _ROW_STRIDE) for segment in (lower, upper))
    keys_below = np.setdiff1d(upper_keys + _BORDER_WIDTH * _ROW_STRIDE, upper_keys, assume_unique=True)
    return bool(np.isin(keys_below, lower_keys).mean() > 0.5)
