"""Divide a frame into the objects on the table and on the shelves."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np

from tidygym.agents.frame_acquisition import SceneObservation
from tidygym.agents.scripted.instructed.observed_object import ObservedObject
from tidygym.agents.scripted.instructed.window_detection import Mask, generate_masks
from tidygym.camera import Frame
from tidygym.cell import Cell
from tidygym.geometry import Array, Box
from tidygym.perception.object_clouds import compute_inlier_mask
from tidygym.shape import CATEGORIES

_MIN_PIXELS, _MIN_PART_PIXELS, _MIN_UNDETECTED_PIXELS = 40, 70, 120
_MAX_PARTS = 4  # of one mask
_MIN_MERGE_PROBABILITY = 0.2  # a neat stack of two cans seldom has over 0.5, and one object seldom over 0.1
_MIN_HEIGHT = 0.004  # m above a floor; lower points are on it
_MIN_TOP_HEIGHT, _MAX_TABLE_OBJECT_HEIGHT = 0.011, 0.36  # m; the parked gripper is higher
_TABLE_MARGIN = 0.1  # m around `Cell.work_box` in y; in x the table may extend to the reach
_SHELF_MARGIN = 0.015  # m by which an object may exceed the measured volume of its shelf
_PANEL_MARGINS = ((0.012, 0.0, 0.012), (-0.012, -0.025, -0.012))  # m, added to a volume's bounds
_MIN_DEPTH_CHANGE = 0.015  # m
_MAX_SHIFT, _MAX_AREA_CHANGE = 0.004, 0.15  # m and fraction, up to which an object counts as unmoved
_MAX_OCCLUSION_CHANGE = 0.08  # of an outline; an object that has been uncovered further is fitted again
_UNKNOWN_PROBABILITIES = np.full(len(CATEGORIES), 1 / len(CATEGORIES))


@dataclass(frozen=True, eq=False)
class Segmentation:
    """`parts` has the objects that each mask of `frame` covers, on the table and on the shelves."""

    frame: Frame
    parts: dict[ObservedObject, list[ObservedObject]] = field(default_factory=dict)


def segment_objects(
    observation: SceneObservation,
    shelves: Sequence[Box],
    is_furniture: Array,
    previous: Segmentation,
    category_weights: Mapping[str, float],
) -> Segmentation:
    """Return the detections on `shelves`, and everything on the table whether it is detected or not.

    `is_furniture` (H, W) marks the pixels that are not on the table. A shelf or a mask of `previous` that has not
    changed keeps its objects, with all that has been computed for them.
    """
    frame, rng = observation.frame, np.random.default_rng(0)
    points = np.zeros((*frame.depth.shape, 3), np.float32)
    points[frame.depth > 0] = frame.compute_world_points()
    is_changed, parts = (
        _find_changed_pixels(frame, previous.frame),
        dict[ObservedObject, list[ObservedObject]](),
    )
    for shelf in (*shelves, None):
        is_valid = (
            _find_shelf_pixels(points, shelf)
            if shelf
            else _find_table_pixels(points, observation.cell) & ~is_furniture
        )
        old_objects = [
            obj for obj in previous.parts if obj.shelf is shelf and obj.category_weights == category_weights
        ]
        if shelf and old_objects and not _has_changed(is_changed, is_valid, old_objects):
            parts |= {obj: previous.parts[obj] for obj in old_objects}
            continue
        for rows, columns, probabilities in _generate_masks(observation, points, is_valid, shelf):
            indices = rng.permutation(np.flatnonzero(is_valid[rows, columns]))
            if len(indices) >= max(_MIN_PIXELS, len(rows) / 2):
                pixels = rows[indices], columns[indices]
                obj = ObservedObject(
                    frame, *pixels, points[pixels].astype(float), probabilities, shelf, category_weights
                )
                obj = next((old for old in old_objects if _is_unmoved(old, obj)), obj)
                parts[obj] = previous.parts[obj] if obj in previous.parts else list(_split_object(obj))
    return Segmentation(frame, parts)


def _find_table_pixels(points: Array, cell: Cell) -> Array:
    """Return whether each of the world `points` (H, W, 3) is above the table, and below the parked gripper."""
    x, y, z = points.transpose(2, 0, 1)
    half_width = max(cell.target_box[1, 0] - 2 * _TABLE_MARGIN, cell.work_box[1, 0] + _TABLE_MARGIN)
    is_inside = np.maximum(np.abs(x), -y) < half_width
    is_inside &= y < cell.furniture_distance + _TABLE_MARGIN
    return np.asarray(is_inside & (z > _MIN_HEIGHT) & (z < _MAX_TABLE_OBJECT_HEIGHT))


def _find_shelf_pixels(points: Array, shelf: Box) -> Array:
    """Return whether each of the world `points` (H, W, 3) is above the floor of `shelf`, or just outside its sides."""
    low, high = shelf.bounds + [
        (-_SHELF_MARGIN, -_SHELF_MARGIN, _MIN_HEIGHT),
        (_SHELF_MARGIN, 0, _SHELF_MARGIN),
    ]
    return cv2.inRange(points, low, high) > 0


def _find_changed_pixels(frame: Frame, previous_frame: Frame) -> Array:
    """Return the pixels (H, W) whose depth has changed, without the noise along edges."""
    is_valid = (frame.depth > 0) & (previous_frame.depth > 0)
    return _remove_specks(is_valid & (np.abs(frame.depth - previous_frame.depth) > _MIN_DEPTH_CHANGE), 3)


def _has_changed(is_changed: Array, is_inside: Array, old_objects: Sequence[ObservedObject]) -> bool:
    """Return whether something has appeared among the pixels `is_inside` (H, W), or one of `old_objects` has left."""
    counts = [np.count_nonzero(is_changed[obj.rows, obj.columns]) for obj in old_objects]
    return bool(max(np.count_nonzero(is_changed & is_inside), *counts) >= _MIN_PIXELS)


def _remove_specks(mask: Array, side: int) -> Array:
    return cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, np.ones((side, side), np.uint8)) > 0


def _split_object(obj: ObservedObject) -> Iterator[ObservedObject]:
    """Yield each of the objects that the mask of `obj` covers, from the highest down, without outliers."""
    for index in range(_MAX_PARTS):
        is_highest = obj.estimate.is_highest
        counts = (is_highest.sum(), (~is_highest).sum())
        is_merged = (
            index < _MAX_PARTS - 1
            and obj.estimate.merge_probability > _MIN_MERGE_PROBABILITY
            and min(counts) >= _MIN_PART_PIXELS
        )
        part = obj.select_pixels(is_highest) if is_merged else obj
        is_inlier = compute_inlier_mask(part.points)
        if (
            is_inlier.sum() >= _MIN_PIXELS
            and np.quantile(part.points[:, 2], 0.9) > obj.floor_height + _MIN_TOP_HEIGHT
        ):
            yield part.select_pixels(is_inlier)
        if not is_merged:
            return
        obj = obj.select_pixels(~is_highest)


def _generate_masks(
    observation: SceneObservation, points: Array, is_valid: Array, shelf: Box | None
) -> Iterator[Mask]:
    """Yield the detections among the pixels `is_valid` (H, W), and on the table whatever else is raised."""
    if shelf:  # without its panels, which would enlarge the windows
        is_raised = cv2.inRange(points, *shelf.bounds + np.array(_PANEL_MARGINS)) > 0
    else:
        is_raised = is_valid & (points[..., 2] > _MIN_TOP_HEIGHT)
    for rows, columns, probabilities in list(generate_masks(observation, _remove_specks(is_raised, 3))):
        is_raised[rows, columns] = False
        yield rows, columns, probabilities
    if shelf is None:
        _, labels, stats, _ = cv2.connectedComponentsWithStats(_remove_specks(is_raised, 5).view(np.uint8))
        for label in np.flatnonzero(stats[1:, cv2.CC_STAT_AREA] >= _MIN_UNDETECTED_PIXELS) + 1:
            rows, columns = np.nonzero(labels == label)
            yield rows, columns, _UNKNOWN_PROBABILITIES


def _is_unmoved(previous: ObservedObject, current: ObservedObject) -> bool:
    return (
        abs(len(current.rows) / len(previous.rows) - 1) < _MAX_AREA_CHANGE
        and math.dist(previous.center, current.center) < _MAX_SHIFT
        and previous.occlusion < current.occlusion + _MAX_OCCLUSION_CHANGE
    )
