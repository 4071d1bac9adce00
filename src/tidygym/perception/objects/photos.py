"""Check and complete the object network's candidates with networks that were trained on everyday photos.

The object network has seen almost only rendered scenes. Without depth it takes animals, signs and fittings for
objects, and misses a bowl that is full of food. DETR, compressed to 4-bit weights, finds and names COCO's
classes, and a linear classifier of its features decides whether to accept each of the object network's candidates.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from tidygym.camera import Frame
from tidygym.geometry import Array
from tidygym.perception.objects.appearance import compute_feature_maps, pool_features
from tidygym.perception.objects.box_segmentation import segment_box
from tidygym.perception.objects.depth_checks import has_depth
from tidygym.perception.objects.detections import MIN_CLASS_PROBABILITY, MIN_SCORE, Candidates
from tidygym.perception.onnx_model import OnnxModel
from tidygym.perception.rectangles import compute_box_areas, compute_inside_fractions, compute_iou_matrix
from tidygym.shape import CATEGORIES

DETR_NAME = "facebook/detr-resnet-50"
TRANSFORMER_PATH = Path(__file__).with_name("photo_transformer.onnx")
TRANSFORMER_FORMAT = "tidygym photo transformer 1"
CLASSIFIER_PATH = Path(__file__).with_name("photo_classifier.npz")

_PORTABLE_CLASSES = {
    **{name: name for name in ("bottle", "cup", "fork", "knife", "spoon", "bowl", "book", "scissors")},
    **dict.fromkeys(("banana", "apple", "orange"), "fruit"),
    "sports ball": "ball",
    "teddy bear": "toy",
    **dict.fromkeys(
        ("wine glass", "vase", "cell phone", "remote", "mouse", "keyboard", "laptop", "toothbrush", "hair drier",
         "handbag", "backpack", "umbrella", "frisbee", "baseball bat", "baseball glove", "tennis racket"),
        "object",
    ),
}  # fmt: skip
"""The category of each COCO class that can be picked up."""
_BACKDROP_CLASSES = (
    "dining table", "chair", "couch", "bed", "bench", "person", "refrigerator", "oven", "microwave", "sink", "suitcase",
    "tv", "potted plant",
)  # fmt: skip
"""COCO classes whose boxes often contain other objects. A candidate within the box of any other is a part of it."""
_PRESENCE_EXPONENT, _CLASS_EXPONENT = 4, 10
"""DETR is overconfident. These powers of its probability approximate how often the object and the class are right."""
_MIN_REJECTING_PROBABILITY = 0.95
_MIN_VERIFIED_SCORE = 0.05
_MAX_CANDIDATE_COUNT = 300
_MATCH_IOU, _SAME_MASK_IOU = 0.5, 0.8
_MIN_INSIDE_FRACTION = 0.8

PhotoDetection = tuple[str, float, Array]
"""A COCO class, its probability, and a box in pixels."""


class PhotoStage:
    """The bundled networks for photos. They are loaded on first use."""

    @cached_property
    def _classifier(self) -> dict[str, Array]:
        return dict(np.load(CLASSIFIER_PATH))

    def refine_candidates(self, frame: Frame, candidates: Candidates) -> Candidates:
        """Return `candidates` unchanged if `frame` has depth."""
        if has_depth(frame):
            return candidates
        feature_maps = compute_feature_maps(frame.rgb)
        candidates = self._verify_candidates(candidates, feature_maps)
        return self.apply_detections(frame.rgb, candidates, self.detect_coco_objects(frame.rgb, feature_maps))

    def apply_detections(
        self, rgb: Array, candidates: Candidates, detections: Sequence[PhotoDetection]
    ) -> Candidates:
        return self._add_detections(rgb, _reject_parts(candidates, detections), detections)

    def detect_coco_objects(self, rgb: Array, feature_maps: Sequence[Array]) -> list[PhotoDetection]:
        transformer = _load_transformer()
        probabilities, boxes = transformer(feature_maps[-1][None])
        names = json.loads(transformer.metadata["classes"])
        return decode_detections(probabilities[0], boxes[0], names, rgb.shape[1::-1])

    def segment_box(self, rgb: Array, box: Array) -> Array:
        """Return the mask (H, W) of the object that fills `box`."""
        return segment_box(rgb, box)

    def _verify_candidates(self, candidates: Candidates, feature_maps: Sequence[Array]) -> Candidates:
        """Scale the scores by the classifier's objectness, and the class probabilities by the resulting scores."""
        indices = np.argsort(-candidates.scores)[:_MAX_CANDIDATE_COUNT]
        indices = indices[candidates.scores[indices] > _MIN_VERIFIED_SCORE]
        features = pool_features(feature_maps[1:], [candidates.instances == index + 1 for index in indices])
        logits = features @ self._classifier["weights"].T + self._classifier["biases"]
        verifier_probabilities = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
        scores, probabilities = np.zeros_like(candidates.scores), candidates.probabilities.copy()
        scores[indices] = candidates.scores[indices] * (1 - verifier_probabilities[:, -1])
        probabilities[indices] *= scores[indices, None]
        return replace(candidates, scores=scores, probabilities=probabilities)

    def _add_detections(
        self, rgb: Array, candidates: Candidates, detections: Sequence[PhotoDetection]
    ) -> Candidates:
        """Add the portable ones of `detections` from the largest to the smallest, except those already named."""
        extents = candidates.compute_extents()
        is_named = (candidates.scores >= MIN_SCORE) & (
            candidates.probabilities[:, 1:].max(axis=1) >= MIN_CLASS_PROBABILITY
        )
        is_protected = np.append(False, is_named).take(candidates.instances)
        candidates = replace(
            candidates, scores=candidates.scores.copy(), probabilities=candidates.probabilities.copy()
        )
        for name, probability, box in sorted(
            detections, key=lambda detection: -compute_box_areas(detection[2])
        ):
            ious = compute_iou_matrix(box, extents[:, :4])[0]
            if name not in _PORTABLE_CLASSES or (ious[is_named] > _MATCH_IOU).any():
                continue
            score, probabilities = probability**_PRESENCE_EXPONENT, np.zeros(len(CATEGORIES))
            probabilities[CATEGORIES.index(_PORTABLE_CLASSES[name])] = probability**_CLASS_EXPONENT
            probabilities[0] += 1 - probabilities.sum()
            if ious.max(initial=0) > _SAME_MASK_IOU:
                index = ious.argmax()
                candidates.scores[index] = max(candidates.scores[index], score)
                if probabilities[1:].max() > candidates.probabilities[index, 1:].max():
                    candidates.probabilities[index] = probabilities
            elif (mask := self.segment_box(rgb, box) & ~is_protected).any():
                candidates = candidates.add_instance(mask, score, probabilities, box)
        candidates.scores[: len(extents)] *= (
            2 * candidates.compute_extents()[: len(extents), 4] > extents[:, 4]
        )
        return candidates


@cache
def _load_transformer() -> OnnxModel:
    return OnnxModel(TRANSFORMER_PATH, TRANSFORMER_FORMAT)


def decode_detections(
    probabilities: Array, boxes: Array, names: Sequence[str] | dict[int, str], size: tuple[int, ...]
) -> list[PhotoDetection]:
    """Return DETR's likely detections without duplicates. `boxes` (N, 4) are relative centers and sizes."""
    scores, classes = probabilities[:, :-1].max(axis=1), probabilities[:, :-1].argmax(axis=1)
    corners = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2]).clip(0, 1) * (
        *size,
        *size,
    )
    ious, kept = compute_iou_matrix(corners, corners), list[int]()
    for index in np.argsort(-scores)[: np.count_nonzero(scores**_PRESENCE_EXPONENT >= MIN_SCORE)]:
        kept += [index] * bool((ious[index, kept] < _MATCH_IOU).all())
    return [(names[classes[index]], float(scores[index]), corners[index]) for index in kept]


def _reject_parts(candidates: Candidates, detections: Sequence[PhotoDetection]) -> Candidates:
    """Zero the score of each candidate that is, or is a part of, something that cannot be picked up."""
    boxes, scores = candidates.compute_extents()[:, :4], candidates.scores.copy()
    for name, probability, box in detections:
        if name in _PORTABLE_CLASSES or probability < _MIN_REJECTING_PROBABILITY:
            continue
        is_inside = compute_inside_fractions(boxes, box)[:, 0] > _MIN_INSIDE_FRACTION
        scores[compute_iou_matrix(box, boxes)[0] > _MATCH_IOU if name in _BACKDROP_CLASSES else is_inside] = 0
    return replace(candidates, scores=scores)
