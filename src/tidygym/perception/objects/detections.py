"""The results of object detection."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import cv2
import numpy as np

from tidygym.geometry import Array
from tidygym.mesh import Affordance
from tidygym.perception.masks import compute_mask_extents

MIN_SCORE = 0.4
MIN_CLASS_PROBABILITY = 0.6
"""An object whose most probable class is less likely than this has the category "object"."""


@dataclass(frozen=True, eq=False)
class DetectedObject:
    """One instance. Its mask is `ObjectDetections.instances == id`, and `box` is x0, y0, x1, y1.

    `score` is the probability that it is an object. `class_probabilities` has one entry per detector class, of which
    the first is "object". `name` is that of the user's own object that it was recognised as, if any.
    """

    id: int
    category: str
    score: float
    box: Array
    class_probabilities: Array = field(repr=False)
    name: str | None = None

    @property
    def class_score(self) -> float:
        """The probability that it is an object of its most probable class."""
        return self.score * float(self.class_probabilities.max())


@dataclass(frozen=True, eq=False)
class ObjectDetections:
    """The `objects`, in descending score, of an image of `size` (width, height).

    `masks` holds the instance and affordance images at the network's working size. Unless `has_masks`, the
    detector predicts only boxes, and the instances are those boxes, filled.
    """

    objects: Sequence[DetectedObject]
    classes: Sequence[str]
    size: tuple[int, int]
    masks: tuple[Array, Array] = field(repr=False)
    has_masks: bool = True

    @cached_property
    def instances(self) -> Array:
        """(H, W) uint16 instance ids, with 0 for the background."""
        return cv2.resize(self.masks[0], self.size, interpolation=cv2.INTER_NEAREST_EXACT)

    @cached_property
    def affordances(self) -> Array:
        """(H, W) uint8 of `Affordance`."""
        return cv2.resize(self.masks[1], self.size, interpolation=cv2.INTER_NEAREST_EXACT)

    def assign_categories(self, min_probability: float) -> ObjectDetections:
        """Return a copy in which each object has its most probable class, or "object" below `min_probability`."""
        objects = []
        for detection in self.objects:
            probabilities = detection.class_probabilities
            index = probabilities.argmax() * (probabilities.max() >= min_probability)
            objects.append(replace(detection, category=self.classes[index]))
        return replace(self, objects=objects)

    def filter_by_score(self, min_score: float) -> ObjectDetections:
        detections = [detection for detection in self.objects if detection.score >= min_score]
        id_map = np.zeros(max((detection.id for detection in self.objects), default=0) + 1, np.uint16)
        id_map[[detection.id for detection in detections]] = [detection.id for detection in detections]
        instances = id_map.take(self.masks[0])
        return replace(self, objects=detections, masks=(instances, self.masks[1] * (instances > 0)))


@dataclass(frozen=True, eq=False)
class Candidates:
    """The network's instance and affordance images. Row i of `scores` and `probabilities` is instance i + 1.

    `boxes` has, by row, those boxes that are more accurate than their instance's mask.
    """

    instances: Array
    affordances: Array
    scores: Array
    probabilities: Array
    boxes: dict[int, Array] = field(default_factory=dict)

    def add_instance(
        self, mask: Array, score: float, probabilities: Array, box: Array | None = None
    ) -> Candidates:
        """Return a copy with a last instance that takes the pixels of `mask` (H, W), and has no affordances."""
        return Candidates(
            np.where(mask, np.uint16(len(self.scores) + 1), self.instances),
            np.where(mask, np.uint8(Affordance.NONE), self.affordances),
            np.append(self.scores, score),
            np.vstack([self.probabilities, probabilities]),
            self.boxes | ({} if box is None else {len(self.scores): box}),
        )

    def compute_extents(self) -> Array:
        """Return x0, y0, x1, y1 and the pixel count (N, 5) of each instance."""
        return compute_mask_extents(self.instances, len(self.scores))[1:]

    def create_detections(
        self, classes: Sequence[str], size: tuple[int, int], min_pixel_count: int
    ) -> ObjectDetections:
        """Return the candidates that have a score and `min_pixel_count` pixels, with boxes scaled to `size`."""
        extents = self.compute_extents()
        scores = self.scores * (extents[:, 4] >= min_pixel_count)
        order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores)]
        id_map = np.zeros(len(scores) + 1, np.uint16)
        id_map[order + 1] = np.arange(len(order)) + 1
        scales = np.tile(np.divide(size, self.instances.shape[::-1]), 2)
        boxes = [scales * self.boxes.get(i, extent[:4]) for i, extent in enumerate(extents)]
        objects = [
            DetectedObject(instance_id, "object", float(scores[i]), boxes[i], self.probabilities[i])
            for instance_id, i in enumerate(order, 1)
        ]
        instances = id_map.take(self.instances)
        masks = (instances, self.affordances * (instances > 0))
        return ObjectDetections(objects, classes, size, masks).assign_categories(MIN_CLASS_PROBABILITY)
