"""Recognise individual objects among the detections, by comparing them with views of each. Nothing is trained."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from tidygym.camera import Frame
from tidygym.geometry import Array
from tidygym.perception.objects.appearance import compute_feature_maps, pool_features
from tidygym.perception.objects.detections import ObjectDetections

VIEW_SIDE = 96
"""Pixels to which the longer side of an object's box is scaled."""
_BACKGROUND_LEVEL = 118
_HUE_COUNT, _SATURATION_COUNT, _VALUE_COUNT = 18, 4, 3
_COLOR_WEIGHT = 0.5  # of the histogram, relative to each of the two feature vectors
_MIN_SIMILARITY = 0.925


def compute_descriptor(rgb: Array, mask: Array) -> Array:
    """Return a unit vector of the network features and the colours of the object with `mask` (H, W) in `rgb`."""
    x, y, width, height = cv2.boundingRect(mask.astype(np.uint8))
    side, window = max(width, height), np.s_[y : y + height, x : x + width]
    square = np.zeros((side, side, 4), np.uint8)
    square[..., :3] = _BACKGROUND_LEVEL
    region = square[(side - height) // 2 :, (side - width) // 2 :][:height, :width]
    region[mask[window]] = np.insert(rgb[window][mask[window]], 3, 255, axis=1)
    interpolation = cv2.INTER_AREA if side > VIEW_SIDE else cv2.INTER_LINEAR
    view = cv2.resize(square, (VIEW_SIDE, VIEW_SIDE), interpolation=interpolation)
    features = pool_features(compute_feature_maps(view[..., :3])[:2], [view[..., 3] + np.float32(1e-3)])[0]
    descriptor = np.append(features, _COLOR_WEIGHT * _compute_color_histogram(rgb[window][mask[window]]))
    return np.asarray(descriptor / np.linalg.norm(descriptor), np.float32)


def _compute_color_histogram(colors: Array) -> Array:
    """Return the square root of a smoothed HSV histogram of `colors` (N, 3). A grey counts for every hue."""
    colors = colors[:: len(colors) // 2000 + 1]
    hue, saturation, value = cv2.cvtColor(colors[None] / np.float32(255), cv2.COLOR_RGB2HSV)[0].T
    saturation = saturation * np.minimum(4 * value, 1)  # that of a dark pixel is noise
    hue_offsets = np.radians(hue)[:, None] - np.linspace(0, 2 * np.pi, _HUE_COUNT, endpoint=False)
    hue_weights = np.exp(25 * np.minimum(2.5 * saturation[:, None], 1) ** 3 * (np.cos(hue_offsets) - 1))
    weights = [
        hue_weights,
        *(
            np.exp(-(((count - 1) * channel[:, None] - np.arange(count)) ** 2) / 0.6)
            for channel, count in ((saturation, _SATURATION_COUNT), (value, _VALUE_COUNT))
        ),
    ]
    histogram = np.einsum(
        "nh,ns,nv->hsv", *(w / w.sum(axis=1, keepdims=True) for w in weights), optimize=True
    )
    return np.sqrt(histogram.ravel() / len(colors))


@dataclass(frozen=True, eq=False)
class ObjectGallery:
    """The name of each of the user's objects, and the `descriptors` (V, D) of its views."""

    names: Sequence[str]
    descriptors: Sequence[Array]

    def name_objects(self, frame: Frame, detections: ObjectDetections) -> ObjectDetections:
        """Return `detections`, of `frame`, with each `name` given to at most one object that resembles its views."""
        from scipy.optimize import linear_sum_assignment

        objects = list(detections.objects)
        margins = np.zeros((len(objects), len(self.names)))
        for row, detection in enumerate(objects):
            if (mask := detections.instances == detection.id).any():
                descriptor = compute_descriptor(frame.rgb, mask)
                margins[row] = [
                    max((views @ descriptor).max() - _MIN_SIMILARITY, 0) for views in self.descriptors
                ]
        # The square favours one close match over two mediocre ones.
        for row, column in zip(*linear_sum_assignment(margins**2, maximize=True), strict=True):
            if margins[row, column]:
                objects[row] = replace(objects[row], name=self.names[column])
        return replace(detections, objects=objects)
