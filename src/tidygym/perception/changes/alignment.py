"""Estimate the image motion of a slightly displaced camera, independently of the lighting."""

from typing import Any

import cv2
import numpy as np

from tidygym.geometry import Array

_CORNER_COUNT, _MIN_CORNER_DISTANCE = 200, 10
"""The distance keeps one textured object from having most corners."""
_MIN_INLIERS = 6
_INLIER_DISTANCE = 2.0  # pixels
_MIN_INLIER_SPREAD = 0.3  # of the image height; inliers on one object measure its motion, not the camera's
_MIN_HOMOGRAPHY_GAIN = 1.15  # in inliers over a similarity, which extrapolates better
_MAX_TRACKED_SHIFT = 4.0  # pixels at half size; a larger shift needs an initial estimate


def estimate_image_motion(first: Array, second: Array) -> Array:
    """Return the homography (3, 3) from the RGB image `first` to `second`, or the identity if none is found."""
    first, second = _normalize_contrast(first), _normalize_contrast(second)
    corners = cv2.goodFeaturesToTrack(first, _CORNER_COUNT, 0.02, _MIN_CORNER_DISTANCE, blockSize=5)
    if corners is None:
        return np.eye(3)
    small_first, small_second = (cv2.pyrDown(image.astype(np.float32)) for image in (first, second))
    shift: Array = 2 * np.array(cv2.phaseCorrelate(small_first, small_second)[0], float)
    initial_shifts = [np.zeros(2)] + [shift] * bool(np.abs(shift).max() > _MAX_TRACKED_SHIFT)
    fits = [
        _fit_motion(*_track_corners(first, second, corners, shift), len(first)) for shift in initial_shifts
    ]
    return max(fits, key=lambda fit: fit[1])[0]


def apply_homography(homography: Array, pixels: Array) -> Array:
    """Return `pixels` (N, 2) mapped by `homography` (3, 3)."""
    mapped = pixels @ homography[:, :2].T + homography[:, 2]
    return np.asarray(mapped[:, :2] / mapped[:, 2:])


def _normalize_contrast(rgb: Array) -> Array:
    """Return the greyscale image at half size, with zero local mean and unit local contrast, as uint8."""
    log_intensity = np.log(cv2.pyrDown(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)).astype(np.float32) + 16)
    detail = log_intensity - cv2.blur(log_intensity, (15, 15))
    return np.asarray(
        (128 + 48 * detail / (cv2.blur(np.abs(detail), (15, 15)) + 0.03)).clip(0, 255), np.uint8
    )


def _track_corners(first: Array, second: Array, corners: Array, shift: Array) -> tuple[Array, Array]:
    """Return the full-size positions (N, 2), in each image, of the `corners` that track consistently both ways."""
    options: dict[str, Any] = {"winSize": (13, 13), "maxLevel": 2, "flags": cv2.OPTFLOW_USE_INITIAL_FLOW}
    shift = shift.astype(np.float32)
    tracked, status, _ = cv2.calcOpticalFlowPyrLK(first, second, corners, corners + shift, **options)
    backtracked, _, _ = cv2.calcOpticalFlowPyrLK(second, first, tracked, tracked - shift, **options)
    is_tracked = (status[:, 0] > 0) & (np.abs(backtracked - corners).max(axis=(1, 2)) < 0.5)
    return 2 * corners[is_tracked, 0], 2 * tracked[is_tracked, 0]


def _fit_motion(sources: Array, targets: Array, half_height: int) -> tuple[Array, int]:
    """Return the motion (3, 3) that RANSAC finds between `sources` and `targets` (N, 2), and its inlier count."""
    if len(sources) < _MIN_INLIERS:
        return np.eye(3), 0
    similarity, mask = cv2.estimateAffinePartial2D(sources, targets, ransacReprojThreshold=_INLIER_DISTANCE)
    inliers = sources[mask[:, 0] > 0]
    if len(inliers) < _MIN_INLIERS or np.ptp(inliers, axis=0).max() < 2 * _MIN_INLIER_SPREAD * half_height:
        return np.eye(3), 0
    homography, mask = cv2.findHomography(sources, targets, cv2.RANSAC, _INLIER_DISTANCE, maxIters=200)
    if homography is not None and mask.sum() > max(_MIN_HOMOGRAPHY_GAIN * len(inliers), 4 * _MIN_INLIERS):
        return homography, int(mask.sum())
    return np.vstack([similarity, (0, 0, 1)]), len(inliers)
