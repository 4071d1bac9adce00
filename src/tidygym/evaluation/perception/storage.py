"""Average precision and recall of a 3D box detector."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tidygym.datasets.labelled_scans import LabelledScan
from tidygym.errors import InputError
from tidygym.evaluation.perception.curves import PrecisionRecallCurve
from tidygym.geometry import Array, Box, invert_transform
from tidygym.perception.storage import MIN_SCORE
from tidygym.perception.storage.detector import StorageDetector

IOU_THRESHOLDS = (0.25, 0.5)  # 3D IoU, as in VoteNet's evaluation
_MIN_PROPOSAL_SCORE = 0.02  # low, so that the curves extend to high recall


@dataclass(frozen=True)
class StorageMetrics:
    """`curves[iou][class]`, and counts.

    At the default score, `false_positives` counts the detections without a match at the lower IoU threshold, and
    `false_alarms` counts the empty scans that have a detection.
    """

    curves: dict[float, dict[str, PrecisionRecallCurve]]
    scans: int
    boxes: int
    empty_scans: int
    false_alarms: int
    false_positives: int

    def compute_summary(self, class_name: str | None = None) -> dict[str, float | None]:
        """Return each metric at each IoU threshold, of `class_name` or as a mean, or None without true boxes."""
        means: dict[str, float | None] = {}
        for iou, curves in self.curves.items():
            rows = [
                (
                    curve.average_precision,
                    curve.get_operating_point(0)[1],
                    *curve.get_operating_point(MIN_SCORE),
                )
                for name, curve in curves.items()
                if class_name in (None, name)
            ]
            names = ("ap", "recall", "default_precision", "default_recall")
            values = np.mean(rows, axis=0).tolist() if rows else [None] * len(names)
            means |= {f"{name}_{100 * iou:.0f}": value for name, value in zip(names, values, strict=True)}
        return means


def score_storage(
    detector: StorageDetector,
    labelled_scans: Iterable[LabelledScan],
    known_pose: bool = False,
) -> StorageMetrics:
    """Evaluate `detector`. Unless `known_pose`, gravity is estimated from each scan, and its error is included."""
    outcomes: dict[tuple[float, str], list[tuple[float, bool]]] = {}
    truth_counts, counts = Counter[str](), Counter[str]()
    for item in labelled_scans:
        scan = item.scan if known_pose else replace(item.scan, known_pose=None)
        proposals = [] if scan.is_empty else detector(scan, _MIN_PROPOSAL_SCORE)
        # Boxes stay upright: the tilt of the estimated frame moves only their centers.
        true_from_estimated = item.scan.world_from_camera @ invert_transform(scan.world_from_camera)
        truth_counts.update(name for _, name in item.boxes)
        has_detection = False
        for label, name in enumerate(detector.classes):
            detections = [
                (p.box.apply_transform(true_from_estimated), p.score) for p in proposals if p.label == label
            ]
            true_boxes = [box for box, class_name in item.boxes if class_name == name]
            iou_matrix = np.array(
                [[box.compute_iou(truth) for truth in true_boxes] for box, _ in detections]
            ).reshape(len(detections), len(true_boxes))
            for iou in IOU_THRESHOLDS:
                scan_outcomes = _match_boxes(detections, iou_matrix, iou, item.ignored_boxes)
                outcomes.setdefault((iou, name), []).extend(scan_outcomes)
                has_detection |= any(confidence >= MIN_SCORE for confidence, _ in scan_outcomes)
        counts.update(scans=1, empty=not item.boxes, false_alarms=has_detection and not item.boxes)
    if truth_counts and not set(truth_counts) & set(detector.classes):
        raise InputError(
            f"the data's classes are {sorted(truth_counts)}, but the detector's are {list(detector.classes)}"
        )
    curves = {
        iou: {
            name: PrecisionRecallCurve.from_outcomes(outcomes.get((iou, name), []), count)
            for name, count in truth_counts.items()
        }
        for iou in IOU_THRESHOLDS
    }
    false_positive_count = sum(
        confidence >= MIN_SCORE and not is_match
        for name in detector.classes
        for confidence, is_match in outcomes.get((IOU_THRESHOLDS[0], name), [])
    )
    empty_counts = (int(counts["empty"]), int(counts["false_alarms"]))
    return StorageMetrics(
        curves, counts["scans"], truth_counts.total(), *empty_counts, int(false_positive_count)
    )


def _match_boxes(
    detections: Sequence[tuple[Box, float]], iou_matrix: Array, min_iou: float, ignored_boxes: Sequence[Box]
) -> list[tuple[float, bool]]:
    """Match each detection, by descending score, to the true box of highest IoU. Return (score, is_match) pairs.

    An unmatched detection whose center lies in one of `ignored_boxes` is omitted.
    """
    matched_indices, outcomes = set(), []
    for (box, confidence), row in zip(detections, iou_matrix, strict=True):
        is_match = bool(len(row) and row.max() >= min_iou and row.argmax() not in matched_indices)
        if is_match:
            matched_indices.add(row.argmax())
        if is_match or not any(ignored_box.contains_points(box.center) for ignored_box in ignored_boxes):
            outcomes.append((confidence, is_match))
    return outcomes
