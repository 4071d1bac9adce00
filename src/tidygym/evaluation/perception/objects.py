"""Metrics of an object detector: average precision, segmentation F-measures and mean IoUs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tidygym.errors import InputError
from tidygym.evaluation.perception.coco import CocoEvaluator
from tidygym.evaluation.perception.curves import MATCH_IOU, PrecisionRecallCurve, compute_f1, match_detections
from tidygym.evaluation.perception.segmentation import SegmentationScores, average_scores, score_segmentation
from tidygym.geometry import Array
from tidygym.mesh import Affordance
from tidygym.perception.objects import MIN_SCORE, Detector, ObjectDetections
from tidygym.perception.rectangles import compute_inside_fractions, compute_iou_matrix
from tidygym.sample import Sample


def score_objects(detector: Detector, samples: Iterable[Sample]) -> dict[str, Any]:
    """Return the detection and segmentation metrics of `detector` on `samples`.

    Average precisions have no thresholds: they rank every candidate, as its most probable class, by `class_score`.
    The other metrics use the default thresholds.
    """
    voc, coco, masks = evaluators = _VocEvaluator(), CocoEvaluator(), _MaskEvaluator(detector.classes)
    for sample in samples:
        detections = detector(sample.frame)
        ranked_detections = detections.assign_categories(0)
        voc.add_image(sample, ranked_detections)
        coco.add_image(sample, ranked_detections)
        if detections.has_masks:
            masks.add_image(sample, detections)
    return {name: value for evaluator in evaluators for name, value in evaluator.compute_metrics().items()}


class _VocEvaluator:
    """PASCAL VOC's all-point average precision of boxes at IoU 0.5, and a class-agnostic F1 score.

    An unmatched detection that lies mostly in the box of a crowd region is not counted.
    """

    def __init__(self) -> None:
        self._outcomes = defaultdict[str, list[tuple[float, bool]]](list)
        self._truth_counts, self._counts = Counter[str](), Counter[str]()

    def add_image(self, sample: Sample, detections: ObjectDetections) -> None:
        truths = sample.labelled_boxes
        ious = compute_iou_matrix(
            np.array([item.box for item in detections.objects]), np.array([item.box for item in truths])
        )
        same_category = np.equal.outer(
            *(np.array([item.category for item in items], str) for items in (detections.objects, truths))
        )
        matches = match_detections(ious * same_category, MATCH_IOU), match_detections(ious, MATCH_IOU)
        for detection, truth_index, agnostic_index in zip(detections.objects, *matches, strict=True):
            crowd_categories = list_crowd_categories(sample, detection.box)
            if truth_index >= 0 or detection.category not in crowd_categories:
                self._outcomes[detection.category].append((detection.class_score, truth_index >= 0))
            if detection.score >= MIN_SCORE and (agnostic_index >= 0 or not crowd_categories):
                self._counts.update(detections=1, matches=int(agnostic_index >= 0))
        self._truth_counts.update(item.category for item in truths)
        self._counts.update(images=1)

    def compute_metrics(self) -> dict[str, Any]:
        if not (truth_count := self._truth_counts.total()):
            raise InputError("the data has no labelled objects")
        average_precisions = {
            name: PrecisionRecallCurve.from_outcomes(self._outcomes[name], count).average_precision
            for name, count in sorted(self._truth_counts.items())
        }
        return {
            "images": self._counts["images"],
            "objects": truth_count,
            "map_50": float(np.mean(list(average_precisions.values()))),
            "f1_any_category": compute_f1(self._counts["matches"], self._counts["detections"], truth_count),
            "ap_50": average_precisions,
        }


class _MaskEvaluator:
    """Segmentation F-measures, and mean IoUs that include the background. Crowd regions are masked out."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._class_names = ["background", *classes, "other"]
        self._class_confusion = np.zeros((len(self._class_names),) * 2, int)
        self._affordance_confusion = np.zeros((len(Affordance),) * 2, int)
        self._image_scores: list[SegmentationScores] = []

    def add_image(self, sample: Sample, detections: ObjectDetections) -> None:
        detections = detections.filter_by_score(MIN_SCORE)
        if sample.instances is not None:
            true_classes = _compute_class_image(sample.instances, sample.objects, self._class_names)
            is_labelled = (true_classes > 0) | (sample.instances == 0)
            predicted_ids = detections.instances * is_labelled
            predicted_classes = _compute_class_image(predicted_ids, detections.objects, self._class_names)
            _update_confusion(self._class_confusion, true_classes, predicted_classes)
            self._image_scores.append(score_segmentation(predicted_ids, sample.instances * is_labelled))
        if sample.affordances is not None:
            _update_confusion(self._affordance_confusion, sample.affordances, detections.affordances)

    def compute_metrics(self) -> dict[str, Any]:
        class_ious = _compute_label_ious(self._class_confusion, self._class_names)
        affordance_names = [label.name.lower() for label in Affordance]
        affordance_ious = _compute_label_ious(self._affordance_confusion, affordance_names)
        return average_scores(self._image_scores) | {
            "class_miou": float(np.mean(list(class_ious.values()))) if class_ious else None,
            "affordance_miou": float(np.mean(list(affordance_ious.values()))) if affordance_ious else None,
            "class_iou": class_ious,
            "affordance_iou": affordance_ious,
        }


def list_crowd_categories(sample: Sample, box: Array) -> list[str]:
    """Return the categories of the crowd regions whose boxes contain at least `MATCH_IOU` of the area of `box`."""
    return [
        item.category
        for item in sample.annotations
        if item.is_crowd and compute_inside_fractions(box, np.array(item.box)) >= MATCH_IOU
    ]


def _compute_class_image(instances: Any, objects: Iterable[Any], class_names: list[str]) -> Array:
    class_by_id = np.zeros(65536, np.uint16)
    for item in objects:
        class_by_id[item.id] = class_names.index(item.category if item.category in class_names else "other")
    return class_by_id.take(instances)


def _update_confusion(confusion: Array, true_labels: Array, predicted_labels: Array) -> None:
    flat_indices = true_labels.astype(np.int64) * len(confusion) + predicted_labels
    confusion += np.bincount(flat_indices.ravel(), minlength=confusion.size).reshape(confusion.shape)


def _compute_label_ious(confusion: Array, names: list[str]) -> dict[str, float]:
    """Return the IoU of each label that occurs in the ground truth."""
    intersections = np.diag(confusion)
    true_counts = confusion.sum(axis=1)
    predicted_counts = confusion.sum(axis=0)
    return {
        name: float(intersections[i] / (true_counts[i] + predicted_counts[i] - intersections[i]))
        for i, name in enumerate(names)
        if true_counts[i]
    }
