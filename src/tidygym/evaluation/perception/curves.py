"""Precision, recall and the matching of detections to ground truth."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tidygym.geometry import Array

MATCH_IOU = 0.5  # the minimum IoU of a correct 2D box, as in PASCAL VOC


@dataclass(frozen=True, eq=False)
class PrecisionRecallCurve:
    """Precision and recall at each threshold in `scores`, which are in descending order."""

    scores: Array
    precision: Array
    recall: Array

    @classmethod
    def from_outcomes(cls, outcomes: Sequence[tuple[float, bool]], truth_count: int) -> PrecisionRecallCurve:
        """Build the curve from each detection's score and whether it is a true positive."""
        scores, is_correct = np.array(sorted(outcomes, key=lambda outcome: -outcome[0])).reshape(-1, 2).T
        true_positives = is_correct.cumsum()
        return cls(scores, true_positives / np.arange(1, len(scores) + 1), true_positives / truth_count)

    @property
    def average_precision(self) -> float:
        """The area under the curve's upper envelope, as in PASCAL VOC since 2010 and in VoteNet."""
        return float(np.diff(self.recall, prepend=0) @ np.maximum.accumulate(self.precision[::-1])[::-1])

    def get_operating_point(self, min_score: float) -> tuple[float, float]:
        """Return the precision and recall of the detections that score at least `min_score`."""
        index = int((self.scores >= min_score).sum()) - 1
        return (float(self.precision[index]), float(self.recall[index])) if index >= 0 else (0.0, 0.0)


def match_detections(iou_matrix: Array, min_iou: float) -> list[int]:
    """Greedily assign each detection (row, by descending score) a ground-truth column, or -1."""
    ious, matches = np.array(iou_matrix, float), []
    is_taken = np.zeros(ious.shape[1:], bool)
    for row in ious:
        row[is_taken] = -1
        matches.append(int(row.argmax()) if len(row) and row.max() >= min_iou else -1)
        if matches[-1] >= 0:
            is_taken[matches[-1]] = True
    return matches


def compute_f1(true_positive_count: int, detection_count: int, truth_count: int) -> float:
    return 2 * true_positive_count / (detection_count + truth_count) if detection_count + truth_count else 1.0
