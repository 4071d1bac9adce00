"""Separate an object from the flat box that it stands on, where the object network took them for one."""

import cv2
import numpy as np

from tidygym.camera import Frame
from tidygym.geometry import Array, transform_points
from tidygym.perception.objects.detections import MIN_SCORE, Candidates
from tidygym.perception.plane_fitting import find_densest_layer
from tidygym.perception.rectangles import convert_box_to_slices
from tidygym.shape import CATEGORIES

_SOLID_CLASSES = [CATEGORIES.index(name) for name in ("object", "box", "book", "packet", "toy")]
_MIN_PIXELS, _SAMPLE_COUNT = 800, 1500
_LEVEL_THICKNESS = 0.005  # m
_MIN_BASE_HEIGHT, _MIN_RISE, _MIN_BASE_SIDE = 0.012, 0.018, 0.07  # m
_MIN_LEVEL_FRACTION, _MIN_UPPER_FRACTION = 0.12, 0.06
_MAX_SLOPE_FRACTION = 0.5
"""The points just above and below a level, relative to those on it. A bulging packet has more."""
_MIN_RECTANGULARITY = 0.84  # a disc's is 0.79
_MAX_FOOTPRINT_RATIO = 0.75  # of the upper part to the base; the rim of a container surrounds its floor


def split_stacks(frame: Frame, table_from_camera: Array, candidates: Candidates) -> Candidates:
    """Make a new instance of whatever rises from the level, rectangular top of a candidate's lower part."""
    is_solid = np.isin(candidates.probabilities.argmax(axis=1), _SOLID_CLASSES) & (
        candidates.scores >= MIN_SCORE
    )
    extents = candidates.compute_extents()
    for index in np.flatnonzero(is_solid & (extents[:, 4] >= _MIN_PIXELS)):
        window = convert_box_to_slices(extents[index, :4])
        rows, columns = np.nonzero((candidates.instances[window] == index + 1) & (frame.depth[window] > 0))
        rows, columns, stride = (
            rows + window[0].start,
            columns + window[1].start,
            len(rows) // _SAMPLE_COUNT + 1,
        )
        points = transform_points(
            table_from_camera, frame.unproject_pixels(rows[::stride], columns[::stride])
        )
        if len(rows) >= _MIN_PIXELS and (height := _find_base_height(points)) is not None:
            heights = transform_points(table_from_camera, frame.unproject_pixels(rows, columns))[:, 2]
            mask = np.zeros(frame.depth.shape, np.uint8)
            mask[rows, columns] = heights > height + _LEVEL_THICKNESS
            mask = cv2.morphologyEx(mask, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8)).view(bool)
            unknown_class = np.eye(candidates.probabilities.shape[1])[0]
            candidates = candidates.add_instance(mask, candidates.scores[index], unknown_class)
    return candidates


def _find_base_height(points: Array) -> float | None:
    """Return the height of the top of the box that supports the rest of `points` (N, 3), or None."""
    heights = np.sort(points[:, 2])
    top = heights[int((1 - _MIN_UPPER_FRACTION) * len(heights))]
    bottom, level_count = find_densest_layer(heights, _LEVEL_THICKNESS, _MIN_BASE_HEIGHT, top - _MIN_RISE)
    if level_count < _MIN_LEVEL_FRACTION * len(heights):
        return None
    height = float(bottom + _LEVEL_THICKNESS / 2)
    offsets = np.abs(heights - height) / _LEVEL_THICKNESS
    if np.count_nonzero((offsets > 1) & (offsets < 2)) > _MAX_SLOPE_FRACTION * level_count:
        return None
    level, upper = (
        cv2.convexHull(points[mask, :2].astype(np.float32))
        for mask in (
            np.abs(points[:, 2] - height) <= _LEVEL_THICKNESS / 2,
            points[:, 2] > height + _MIN_RISE / 2,
        )
    )
    sides, level_area = cv2.minAreaRect(level)[1], cv2.contourArea(level)
    is_base = min(sides) > _MIN_BASE_SIDE and level_area > _MIN_RECTANGULARITY * sides[0] * sides[1]
    return height if is_base and cv2.contourArea(upper) < _MAX_FOOTPRINT_RATIO * level_area else None
