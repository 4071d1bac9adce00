"""The accuracy of group detection and pattern classification."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tidygym.errors import InputError
from tidygym.evaluation.perception.curves import MATCH_IOU, compute_f1, match_detections
from tidygym.geometry import Array
from tidygym.perception.rectangles import compute_iou_matrix, convert_box_to_slices
from tidygym.sample import Sample


def score_patterns(detector: Callable[[Sample], Sequence[Any]], samples: Iterable[Sample]) -> dict[str, Any]:
    """Return the metrics of `detector`, which returns groups that have a `box` and a `pattern`.

    `area_iou`, as in the paper, is the IoU of the unions of predicted and of true groups, averaged over images.
    `pattern_accuracy` is over the true groups matched at `MATCH_IOU`. `f1` requires a match with the true pattern.
    """
    counts, area_ious = Counter[str](), []
    for sample in samples:
        groups = detector(sample)
        box_arrays = [np.array([group.box for group in items]) for items in (groups, sample.groups)]
        for group, index in zip(
            groups, match_detections(compute_iou_matrix(*box_arrays), MATCH_IOU), strict=True
        ):
            counts.update(
                matched=index >= 0, correct=index >= 0 and group.pattern == sample.groups[index].pattern
            )
        counts.update(images=1, detections=len(groups), truths=len(sample.groups))
        predicted_mask, true_mask = (
            _rasterize_boxes(boxes, sample.frame.depth.shape) for boxes in box_arrays
        )
        if (predicted_mask | true_mask).any():
            area_ious.append((predicted_mask & true_mask).sum() / (predicted_mask | true_mask).sum())
    if not counts["truths"]:
        raise InputError("the data has no labelled groups")
    return {
        "area_iou": float(np.mean(area_ious)),
        "pattern_accuracy": counts["correct"] / max(counts["matched"], 1),
        "f1": compute_f1(counts["correct"], counts["detections"], counts["truths"]),
        "images": counts["images"],
        "groups": counts["truths"],
    }


def _rasterize_boxes(boxes: Array, shape: tuple[int, ...]) -> Array:
    mask = np.zeros(shape, bool)
    for box in boxes:
        mask[convert_box_to_slices(box)] = True
    return mask
