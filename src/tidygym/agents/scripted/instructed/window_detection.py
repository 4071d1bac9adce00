"""Detect the objects in a part of a frame, enlarged.

From the cell's camera, a jar is 25 pixels wide. At that size the detector merges many objects that touch.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import cv2
import numpy as np

from tidygym.agents.frame_acquisition import MIN_OBSTACLE_SCORE, SceneObservation
from tidygym.geometry import Array
from tidygym.perception.objects import DetectedObject, ObjectDetector, load_default_detector
from tidygym.perception.objects.detections import ObjectDetections
from tidygym.perception.objects.resizing import Window, crop_frame
from tidygym.shape import CATEGORIES

_RESOLUTION = 780.0  # pixels per metre; 81% of a pile's masks then have an IoU over 0.8, and 63% at 430
_MAX_ZOOM = 2.5
_MARGIN = 0.035  # m of context around the objects
_MIN_WINDOW_PIXELS = 40  # of a region

type Mask = tuple[Array, Array, Array]
"""The rows and columns (N,) of a detection's pixels that have depth, and its probability for each of `CATEGORIES`."""


def generate_masks(observation: SceneObservation, region: Array) -> Iterator[Mask]:
    """Yield the detections of which at least a third lies in `region` (H, W), which marks pixels with depth."""
    frame = observation.frame
    if not region.any():
        return
    pixel_size = float(np.median(frame.depth[region])) / frame.intrinsics.fx
    side, zoom = 2 * round(_MARGIN / pixel_size) + 1, min(round(_RESOLUTION * pixel_size, 1), _MAX_ZOOM)
    dilated = cv2.dilate(region.view(np.uint8), np.ones((side, side), np.uint8))
    _, labels, stats, _ = cv2.connectedComponentsWithStats(dilated)
    for label, (x, y, width, height, _) in enumerate(stats[1:].tolist(), 1):
        pixels = np.s_[y : y + height, x : x + width]
        is_own = region[pixels] & (labels[pixels] == label)
        if np.count_nonzero(is_own) < _MIN_WINDOW_PIXELS:
            continue
        detections, instances = _detect_in_window(observation, (x, y, width, height), zoom)
        for detection in detections.objects:
            rows, columns = np.nonzero((instances == detection.id) & (frame.depth[pixels] > 0))
            if 3 * np.count_nonzero(is_own[rows, columns]) > len(rows):
                yield rows + y, columns + x, compute_category_probabilities(detection, detections.classes)


def compute_category_probabilities(detection: DetectedObject, classes: Sequence[str]) -> Array:
    """Return the probability of each of `CATEGORIES`. Any other of the detector's `classes` counts as the first."""
    indices = [CATEGORIES.index(name) if name in CATEGORIES else 0 for name in classes]
    return np.bincount(indices, detection.class_probabilities, len(CATEGORIES))


@lru_cache(maxsize=16)
def _detect_in_window(
    observation: SceneObservation, window: Window, zoom: float
) -> tuple[ObjectDetections, Array]:
    """Return detections, and their ids (height, width) in `window`. Only an `ObjectDetector` can run on a crop."""
    x, y, width, height = window
    if not isinstance(detector := observation.detector or load_default_detector(), ObjectDetector):
        return observation.detections, observation.detections.instances[y : y + height, x : x + width]
    crop = crop_frame(observation.frame, window, zoom)
    detections = detector.collect_objects(crop, detector.find_candidates(crop), (width, height))
    detections = detections.filter_by_score(MIN_OBSTACLE_SCORE)
    return detections, detections.instances
