"""The class-agnostic metrics of "Unseen Object Instance Segmentation for Robotic Environments"."""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields

import cv2
import numpy as np
from scipy.optimize import linear_sum_assignment

from tidygym.geometry import Array

_BOUNDARY_TOLERANCE = 0.003  # of the image diagonal, rounded up: 3 pixels at 640 × 480
_MIN_OBJECT_F_MEASURE = 0.75


@dataclass(frozen=True)
class SegmentationScores:
    """Fractions from 0 to 1. `objects_above_75` is that of true objects with an overlap F-measure above 0.75."""

    overlap_precision: float
    overlap_recall: float
    overlap_f: float
    boundary_precision: float
    boundary_recall: float
    boundary_f: float
    objects_above_75: float


def score_segmentation(predicted_ids: Array, true_ids: Array) -> SegmentationScores:
    """Score one image. Both arguments are (H, W) instance ids, with 0 for the background.

    Masks are matched one to one, to maximise the sum of overlap F-measures. Unmatched masks count in the
    denominators. Precision without predictions is 1, and so is recall without true objects.
    """
    predicted_masks, true_masks = (
        [ids == instance_id for instance_id in np.unique(ids[ids > 0])] for ids in (predicted_ids, true_ids)
    )
    if not (predicted_masks and true_masks):
        precision, recall = float(not predicted_masks), float(not true_masks)
        return SegmentationScores(*(precision, recall, precision * recall) * 2, precision * recall)
    intersections = np.array(
        [[np.count_nonzero(mask & true_mask) for true_mask in true_masks] for mask in predicted_masks]
    )
    predicted_areas, true_areas = (
        np.array([np.count_nonzero(mask) for mask in masks]) for masks in (predicted_masks, true_masks)
    )
    f_measures = 2 * intersections / np.add.outer(predicted_areas, true_areas)
    rows, columns = linear_sum_assignment(f_measures, maximize=True)
    overlap = intersections[rows, columns].sum()
    predicted_boundaries, true_boundaries = (
        [_find_boundary(mask) for mask in masks] for masks in (predicted_masks, true_masks)
    )
    return SegmentationScores(
        *_append_f_measure(overlap / predicted_areas.sum(), overlap / true_areas.sum()),
        *_append_f_measure(
            _compute_boundary_coverage(predicted_boundaries, rows, true_boundaries, columns),
            _compute_boundary_coverage(true_boundaries, columns, predicted_boundaries, rows),
        ),
        float((f_measures[rows, columns] > _MIN_OBJECT_F_MEASURE).sum() / len(true_masks)),
    )


def average_scores(image_scores: Sequence[SegmentationScores]) -> dict[str, float | None]:
    """Return the mean of each field over `image_scores`, or None if that is empty."""
    names = [field.name for field in fields(SegmentationScores)]
    if not image_scores:
        return dict.fromkeys(names)
    means = np.mean([astuple(scores) for scores in image_scores], axis=0)
    return dict(zip(names, means.tolist(), strict=True))


def _find_boundary(mask: Array) -> Array:
    """Return the pixels that differ from their right, lower or lower right neighbour, as the DAVIS benchmark does."""
    return cv2.morphologyEx(
        mask.astype(np.uint8), cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8), anchor=(0, 0)
    )


def _compute_boundary_coverage(
    boundaries: Sequence[Array], indices: Array, references: Sequence[Array], reference_indices: Array
) -> float:
    """Return the fraction of all pixels of `boundaries` that are within the tolerance of their matched reference."""
    radius = math.ceil(_BOUNDARY_TOLERANCE * math.hypot(*boundaries[0].shape))
    offsets = np.arange(-radius, radius + 1)
    disk = (np.add.outer(offsets**2, offsets**2) <= radius**2).astype(np.uint8)
    covered_count = sum(
        np.count_nonzero(boundaries[index] & cv2.dilate(references[reference_index], disk))
        for index, reference_index in zip(indices, reference_indices, strict=True)
    )
    return covered_count / max(sum(map(np.count_nonzero, boundaries)), 1)


def _append_f_measure(precision: float, recall: float) -> tuple[float, float, float]:
    return float(precision), float(recall), float(2 * precision * recall / ((precision + recall) or 1))
