"""Measure how far the static scene appears to have moved between two frames of a fixed camera."""

import cv2
import numpy as np

from tidygym.camera import Frame
from tidygym.geometry import Array
from tidygym.planning.safety.consistency import InconsistentViewError

_MAX_FEATURES, _FEATURE_QUALITY, _FEATURE_SPACING = 200, 0.0002, 12  # the spacing is in pixels
_PYRAMID_LEVELS = 3
_MAX_TABLE_DISTANCE = 0.006  # m; a higher feature may be on an object that has been moved
_MIN_FEATURES = 20
_MAX_STATIC_FRACTION = 0.2
_MAX_SHIFT = 0.005  # m; a quarter of a placement's tolerance


def check_goal_view(goal: Frame, frame: Frame) -> None:
    """Raise `InconsistentViewError` if the positions in the `goal` image cannot be compared with those in `frame`."""
    if (shift := measure_table_shift(goal, frame)) > _MAX_SHIFT:
        raise InconsistentViewError(
            f"the table is seen {1000 * shift:.0f} mm from where it is in the goal image: the camera has moved, or "
            "its depth scale has changed; record the goal again"
        )


def measure_table_shift(reference: Frame, frame: Frame) -> float:
    """Return the horizontal metres between the table's texture in `frame` and in `reference`, or 0 if it has none.

    Both are unprojected with the pose of `frame`, so a moved camera and a changed depth scale both cause a shift.
    """
    if reference.rgb.shape != frame.rgb.shape or not frame.rgb.size:
        return 0.0
    points, reference_points = (
        f.intrinsics.unproject_depth(f.depth) @ frame.world_from_camera[:3, :3].T for f in (frame, reference)
    )
    is_table = np.abs(points[..., 2] + frame.world_from_camera[2, 3]) < _MAX_TABLE_DISTANCE
    (columns, rows), (reference_columns, reference_rows) = _track_features(frame, reference, is_table)
    offsets = points[rows, columns] - reference_points[reference_rows, reference_columns]
    offsets = offsets[reference.depth[reference_rows, reference_columns] > 0]
    if len(offsets) < _MIN_FEATURES:
        return 0.0
    shift = np.median(offsets[:, :2], axis=0)
    # Most corners of a plain table may be on moved objects, so the shift counts only as far as almost all confirm it.
    return max(
        float(np.quantile(offsets[:, :2] @ shift, _MAX_STATIC_FRACTION) / (np.hypot(*shift) + 1e-9)), 0.0
    )


def _track_features(source: Frame, target: Frame, mask: Array) -> tuple[Array, Array]:
    """Return the integer pixels (2, N) of corners in `mask` (H, W) of `source`, and their pixels (2, N) in `target`."""
    first, second = (cv2.cvtColor(frame.rgb, cv2.COLOR_RGB2GRAY) for frame in (source, target))
    corners = cv2.goodFeaturesToTrack(
        first, _MAX_FEATURES, _FEATURE_QUALITY, _FEATURE_SPACING, mask=mask.view(np.uint8)
    )
    if corners is None:
        return np.empty((2, 0), int), np.empty((2, 0), int)
    # The image pyramid finds large shifts, but a moved object can mislead it along a grain.
    (near, near_error), (far, far_error) = (
        _match_corners(first, second, corners, n) for n in (0, _PYRAMID_LEVELS)
    )
    matches = np.where((near_error <= far_error)[:, None, None], near, far)
    is_valid = np.isfinite(np.minimum(near_error, far_error))
    is_valid &= ((matches >= 0) & (matches <= np.subtract(first.shape[::-1], 1))).all(axis=(1, 2))
    return np.rint(corners[is_valid, 0].T).astype(int), np.rint(matches[is_valid, 0].T).astype(int)


def _match_corners(first: Array, second: Array, corners: Array, level_count: int) -> tuple[Array, Array]:
    """Return the positions (N, 1, 2) of `corners` in `second`, and the patches' differences (N,), or infinity."""
    matches, is_found, errors = cv2.calcOpticalFlowPyrLK(
        first, second, corners, corners.copy(), maxLevel=level_count
    )
    return matches, np.where(is_found, errors, np.inf).ravel()
