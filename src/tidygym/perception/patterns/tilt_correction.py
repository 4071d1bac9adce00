"""The paper's correction for a tilted object, whose bounding box is much wider than the object."""

import cv2
import numpy as np

from tidygym.geometry import Array
from tidygym.perception.rectangles import convert_box_to_slices

_MIN_DEPTH_STD = 0.025
"""Metres. A larger standard deviation of depth means that a box also contains background."""
_MIN_TILT = np.radians(6)


def correct_box_tilt(box: Array, depth: Array) -> Array:
    """Return the box, with the same center, that the foreground of `box` would have if it were upright."""
    patch = depth[convert_box_to_slices(box)]
    readings = patch[patch > 0]
    if len(readings) < 30 or readings.std() < _MIN_DEPTH_STD:
        return box
    quantized_depth = cv2.normalize(
        patch.clip(readings.min()), np.empty(0), 0, 255, cv2.NORM_MINMAX, cv2.CV_8U
    )
    threshold, _ = cv2.threshold(quantized_depth[patch > 0], 0, 255, cv2.THRESH_OTSU)
    foreground_pixels = np.argwhere((quantized_depth <= threshold) & (patch > 0))[:, ::-1]
    _, size, degrees = cv2.minAreaRect(foreground_pixels.astype(np.float32))
    quarter_turns = round(degrees / 90)
    size = size[::-1] if quarter_turns % 2 else size
    box_size = box[2:] - box[:2]
    if np.radians(abs(degrees - 90 * quarter_turns)) < _MIN_TILT or max(size) < 0.8 * box_size.max():
        return box
    center, half_size = (box[:2] + box[2:]) / 2, (np.array(size) + 1) / 2
    return np.concatenate([center - half_size, center + half_size])
