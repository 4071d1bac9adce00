"""2D box operations. A box is x0, y0, x1, y1 in pixels, from the image's corner to the box's outer edges."""

from typing import Any

import numpy as np

from tidygym.errors import InputError
from tidygym.geometry import Array

MAX_BOXES = 3000
"""Maximum number of user-supplied boxes per image."""


def compute_box_areas(boxes: Array) -> Array:
    return (boxes[..., 2:] - boxes[..., :2]).clip(min=0).prod(axis=-1)


def _compute_intersections(boxes_a: Array, boxes_b: Array) -> tuple[Array, Array, Array]:
    """Return the areas of the intersections (N, M), of `boxes_a` (N, 1) and of `boxes_b` (1, M)."""
    a, b = np.reshape(boxes_a, (-1, 1, 4)), np.reshape(boxes_b, (1, -1, 4))
    sides = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    return sides.clip(min=0).prod(axis=-1), compute_box_areas(a), compute_box_areas(b)


def compute_iou_matrix(boxes_a: Array, boxes_b: Array) -> Array:
    """Return the IoU (N, M) of `boxes_a` (N, 4) with `boxes_b` (M, 4)."""
    intersections, areas_a, areas_b = _compute_intersections(boxes_a, boxes_b)
    return intersections / np.maximum(areas_a + areas_b - intersections, 1e-12)


def compute_inside_fractions(boxes: Array, containers: Array) -> Array:
    """Return the fraction (N, M) of the area of each of `boxes` (N, 4) that is within each of `containers` (M, 4)."""
    intersections, areas, _ = _compute_intersections(boxes, containers)
    return intersections / np.maximum(areas, 1e-12)


def compute_enclosing_box(boxes: Array) -> Array:
    """Return the smallest box (4,) that contains `boxes` (N, 4)."""
    return np.concatenate([np.min(boxes, axis=0)[:2], np.max(boxes, axis=0)[2:]])


def convert_box_to_slices(box: Array, margin: int = 0) -> tuple[slice, slice]:
    """Return the row and column slices that cover `box`, expanded by `margin` pixels."""
    x0, y0 = np.maximum(np.floor(box[:2]) - margin, 0).astype(int)
    x1, y1 = np.maximum(np.ceil(box[2:]) + margin, 0).astype(int)
    return slice(y0, y1), slice(x0, x1)


def apply_soft_nms(boxes: Array, scores: Array, classes: Array, sigma: float) -> Array:
    """Return `scores` decayed as in "Soft-NMS: Improving Object Detection With One Line of Code".

    A box that overlaps a higher-scoring box of its class has its score multiplied by exp(-IoU² / sigma). Hard NMS
    would discard the neighbours in a dense row.
    """
    scores, is_pending = np.array(scores, float), np.ones(len(scores), bool)
    is_same_class = np.equal.outer(classes, classes)
    decay = np.exp(-((is_same_class * compute_iou_matrix(boxes, boxes)) ** 2) / sigma)
    for _ in scores:
        best_index = np.where(is_pending, scores, -1).argmax()
        is_pending[best_index] = False
        scores[is_pending] *= decay[best_index, is_pending]
    return scores


def validate_boxes(boxes: Any, width: int, height: int) -> Array:
    """Return `boxes` as an array (N, 4). Raise `InputError` unless they are pixel boxes in an image of this size."""
    if not isinstance(boxes, list | tuple | np.ndarray):
        raise InputError("boxes must be a list of [x0, y0, x1, y1]")
    if len(boxes) > MAX_BOXES:
        raise InputError(f"got {len(boxes):,} boxes; the limit is {MAX_BOXES:,}")
    for index, box in enumerate(boxes):
        if not (
            isinstance(box, list | tuple | np.ndarray)
            and len(box) == 4
            and all(_is_finite_number(value) for value in box)
        ):
            raise InputError(f"box {index} must be four finite numbers, [x0, y0, x1, y1], not {box!r:.80}")
        x0, y0, x1, y1 = box
        if x1 <= x0 or y1 <= y0:
            raise InputError(
                f"box {index}, {list(box)}, must have x0 < x1 and y0 < y1; is it x, y, width, height?"
            )
        if (
            min(x1, y1) <= 0
            or x0 >= width
            or y0 >= height
            or max(-x0, x1 - width) > width
            or max(-y0, y1 - height) > height
        ):
            raise InputError(f"box {index}, {list(box)}, lies outside the {width} × {height} image")
    array = np.array(boxes, float).reshape(-1, 4)
    if len(array) and array.max() <= 1:
        raise InputError("all box coordinates are at most 1; give them in pixels")
    return array


def _is_finite_number(value: Any) -> bool:
    return (
        isinstance(value, int | float | np.integer | np.floating)
        and not isinstance(value, bool)
        and bool(-1e9 < value < 1e9)
    )
