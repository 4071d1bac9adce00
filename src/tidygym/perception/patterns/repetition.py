"""Recognise a stack of identical objects, which the detector reports as one, by its vertical repetition."""

import cv2
import numpy as np

from tidygym.geometry import Array
from tidygym.perception.rectangles import convert_box_to_slices

_MAX_PATCH_HEIGHT = 120  # pixels; a taller mask is downsampled
_MIN_PERIOD, _MAX_COPIES = 5, 8  # a finer repetition is a texture
_MAX_SLOPE = 0.2  # of the stack's axis against the image's vertical
_MIN_CORRELATION = 0.42
_MIN_CONTRAST = 0.3  # of the peak over the lowest correlation at a shorter shift
_MIN_COVERAGE = 0.25  # of the edge energy that overlaps after the shift
_MIN_REPEATED_FRACTION = 0.28  # correlation times coverage; single objects reached 0.24


def has_vertical_repetition(rgb: Array, mask: Array, box: Array) -> bool:
    """Return whether the horizontal edges of `rgb` within `mask` (H, W) match themselves after a vertical shift."""
    window = convert_box_to_slices(box)
    scale = min(_MAX_PATCH_HEIGHT / max(mask[window].shape[0], 1), 1)
    if scale * min(mask[window].shape) < 2 * _MIN_PERIOD:
        return False
    patch, inside = (
        cv2.resize(image[window].astype(np.float32), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        for image in (rgb, mask)
    )
    profile, coverages = _compute_autocorrelation(patch, inside)
    is_peak = profile - np.minimum.accumulate(profile) > _MIN_CONTRAST
    is_peak[: max(_MIN_PERIOD, len(profile) // (2 * _MAX_COPIES))] = False
    return bool(
        (is_peak & (profile > _MIN_CORRELATION) & (profile * coverages > _MIN_REPEATED_FRACTION)).any()
    )


def _compute_autocorrelation(patch: Array, inside: Array) -> tuple[Array, Array]:
    """Return, for each vertical shift (H,), the best correlation of the gradients of `patch`, and its coverage."""
    weights = cv2.erode((inside > 0.9).astype(np.float32), np.ones((5, 5), np.uint8), borderValue=0)
    gradients: Array = cv2.Sobel(cv2.GaussianBlur(np.log(patch + 24), (0, 0), 0.8), cv2.CV_32F, 0, 1)
    height, width = weights.shape
    gradients -= cv2.blur(gradients * weights[..., None], (1, height // 2 | 1))
    gradients *= weights[..., None]
    energies = np.square(gradients).sum(axis=2)

    def correlate(first: Array, second: Array) -> Array:
        """Return the sums of products for shifts of 0 to `height` - 1 rows and -`margin` to `margin` columns."""
        padded = cv2.copyMakeBorder(second, 0, height - 1, margin, margin, cv2.BORDER_CONSTANT)
        return cv2.matchTemplate(padded, first, cv2.TM_CCORR)

    margin = min(int(_MAX_SLOPE * height / 2), width // 3)
    products = correlate(gradients, gradients)
    norms = np.sqrt(np.maximum(correlate(energies, weights) * correlate(weights, energies), 1e-6))
    is_upright = np.abs(np.arange(-margin, margin + 1)) <= _MAX_SLOPE * np.arange(height)[:, None] + 1
    coverages = norms / max(float(energies.sum()), 1e-6)
    correlations = np.where(is_upright & (coverages > _MIN_COVERAGE), products / norms, -1)
    return correlations.max(axis=1), coverages[np.arange(height), correlations.argmax(axis=1)]
