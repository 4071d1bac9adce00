"""The decoding that the networks for boxes share."""

from typing import Any

import numpy as np
from torch import Tensor
from torchvision.ops import box_iou

from tidygym.geometry import Array
from tidygym.mesh import Affordance
from tidygym.perception.objects.detections import MIN_SCORE, Candidates
from tidygym.perception.objects.networks.image_network import ImageNetwork
from tidygym.perception.rectangles import compute_box_areas, convert_box_to_slices

_MIN_CANDIDATE_SCORE = 0.01
_MAX_COUNT_BEFORE_SUPPRESSION, _MAX_CANDIDATE_COUNT = 600, 100
_MIN_VOTING_IOU = 0.6


class BoxNetwork(ImageNetwork):
    predicts_masks = False

    def decode_boxes(self, outputs: Any) -> tuple[Tensor, Tensor]:
        """Return each anchor's box (N, 4) in pixels of the input, and its class scores (N, C)."""
        raise NotImplementedError

    def suppress_boxes(self, boxes: Array, scores: Array, labels: Array) -> Array:
        """Return `scores` after non-maximum suppression."""
        raise NotImplementedError

    def decode_candidates(self, outputs: Any, size: tuple[int, int]) -> Candidates:
        """The mask of a candidate is the part of its box that no other box covers."""
        anchor_boxes, class_scores = average_overlapping_boxes(*self.decode_boxes(outputs))
        top_scores, indices = class_scores.flatten().topk(
            min(_MAX_COUNT_BEFORE_SUPPRESSION, class_scores.numel())
        )
        is_kept, class_count = top_scores >= _MIN_CANDIDATE_SCORE, class_scores.shape[1]
        boxes, scores, labels = (
            values[is_kept].cpu().numpy()
            for values in (anchor_boxes[indices // class_count], top_scores, indices % class_count)
        )
        boxes = (boxes / np.tile(self.compute_input_size(*size), 2)).clip(0, 1) * np.tile(size, 2)
        scores = self.suppress_boxes(boxes, scores, labels) * (compute_box_areas(boxes) > 0)
        order = np.argsort(-scores)[
            : min(np.count_nonzero(scores >= _MIN_CANDIDATE_SCORE), _MAX_CANDIDATE_COUNT)
        ]
        instances = _draw_boxes(boxes[order], scores[order], size)
        affordances = np.uint8(Affordance.NONE) * (instances > 0)
        probabilities = np.eye(len(self.spec.classes))[labels[order]]
        return Candidates(instances, affordances, scores[order], probabilities, dict(enumerate(boxes[order])))


def average_overlapping_boxes(boxes: Tensor, class_scores: Tensor) -> tuple[Tensor, Tensor]:
    """Return the best of `boxes` (N, 4) and their `class_scores` (N, C), each averaged with those that overlap it.

    The weights are the total scores, which stay the same. An object's anchors then agree on its box and class.
    """
    totals, indices = class_scores.sum(1).topk(min(_MAX_COUNT_BEFORE_SUPPRESSION, len(boxes)))
    boxes, class_scores = boxes[indices], class_scores[indices]
    is_neighbour = (box_iou(boxes, boxes) > _MIN_VOTING_IOU).fill_diagonal_(True).float()
    factors = is_neighbour / (is_neighbour @ totals).clamp(min=1e-12)[:, None]
    return factors @ (totals[:, None] * boxes.nan_to_num(0, 0, 0)), totals[:, None] * (factors @ class_scores)


def _draw_boxes(boxes: Array, scores: Array, size: tuple[int, int]) -> Array:
    """Return an instance image with higher scores on top. Among confident boxes, the smaller one is on top."""
    instances, is_reserved = np.zeros(size[::-1], np.uint16), np.zeros(size[::-1], bool)
    windows = [*map(convert_box_to_slices, boxes)]
    is_confident = scores >= MIN_SCORE
    for index in np.lexsort((np.where(is_confident, -compute_box_areas(boxes), scores), is_confident)):
        instances[windows[index]] = index + 1
    for instance_id, window in enumerate(windows, 1):  # so that a hidden box keeps a pixel
        pixel = np.unravel_index(is_reserved[window].argmin(), is_reserved[window].shape)
        if not is_reserved[window][pixel]:
            instances[window][pixel], is_reserved[window][pixel] = instance_id, True
    return instances
