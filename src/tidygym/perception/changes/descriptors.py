"""Compare two segments by colour, size and class, wherever they are."""

from collections.abc import Sequence

import numpy as np

from tidygym.geometry import Array
from tidygym.perception.changes.pixel_comparison import BLACK_LEVEL
from tidygym.perception.changes.segments import ObjectSegment

_HISTOGRAM_SHAPE = (4, 24, 24)
_BINS_FROM_LOG_RGB = np.array(
    [np.full(3, 1 / 3) / 0.6, np.array([1, -1, 0]) / 0.1, np.array([0.5, 0.5, -1]) / 0.1]
)
"""Lightness in bins of 0.6, and two opponent colours in bins of 0.1. A shadow changes only the lightness."""
_BIN_OFFSETS = (-np.log(BLACK_LEVEL) / 0.6, 12, 12)
_MIN_SIMILARITY = 0.5
_MIN_SIMILARITY_AT_ANY_SIZE = 0.8  # an object that shows other faces than before must keep its size
_MAX_HEIGHT_DIFFERENCE = 0.006  # m
_MIN_LENGTH_RATIO, _MIN_AREA_RATIO = 0.78, 0.45


def compute_histograms(color_sets: Sequence[Array]) -> Array:
    """Return a unit vector for each array of RGB colours (N, 3). Their dot products are Bhattacharyya coefficients."""
    from scipy.ndimage import gaussian_filter

    counts = np.zeros((len(color_sets), int(np.prod(_HISTOGRAM_SHAPE))), np.float32)
    for row, colors in zip(counts, color_sets, strict=True):
        bins = (np.log(colors + BLACK_LEVEL) @ _BINS_FROM_LOG_RGB.T + _BIN_OFFSETS).astype(int)
        indices = np.ravel_multi_index(tuple(bins.T), _HISTOGRAM_SHAPE, mode="clip")
        row[:] = np.bincount(indices, minlength=len(row)) / len(indices)
    smoothed = gaussian_filter(counts.reshape(-1, *_HISTOGRAM_SHAPE), 0.6, truncate=2, axes=(1, 2, 3))
    return np.sqrt(smoothed.reshape(counts.shape))


def compute_area_ratio(a: ObjectSegment, b: ObjectSegment) -> float:
    return min(len(a.pixels), len(b.pixels)) / max(len(a.pixels), len(b.pixels))


def is_plausible_match(a: ObjectSegment, b: ObjectSegment, color_similarity: float) -> bool:
    """Return whether `a` and `b` can be one object in two poses."""
    if not _MIN_SIMILARITY < color_similarity < _MIN_SIMILARITY_AT_ANY_SIZE:
        return bool(color_similarity >= _MIN_SIMILARITY_AT_ANY_SIZE)
    has_similar_area = compute_area_ratio(a, b) > _MIN_AREA_RATIO
    if a.points is None or b.points is None:
        return has_similar_area
    # An object that is seen from straight above shows its height, but not its length.
    height_difference = abs(np.quantile(a.points[:, 2], 0.95) - np.quantile(b.points[:, 2], 0.95))
    has_similar_length = min(a.length, b.length) > _MIN_LENGTH_RATIO * max(a.length, b.length)
    return has_similar_length or (has_similar_area and bool(height_difference < _MAX_HEIGHT_DIFFERENCE))


def compute_dissimilarity(a: ObjectSegment, b: ObjectSegment, color_similarity: float) -> float:
    """Return a cost from 0. Area counts little, since rotation and occlusion change it, and so does the class."""
    class_similarity = np.sqrt(a.detection.class_probabilities * b.detection.class_probabilities).sum()
    log_area_ratio = -np.log(compute_area_ratio(a, b))
    return float(
        0.9 * (1 - color_similarity) + 0.2 * (1 - class_similarity) + 0.1 * max(log_area_ratio - 0.3, 0)
    )
