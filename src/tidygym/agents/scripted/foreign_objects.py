"""Tell a task's objects from something else of their size, such as a fixed post, by the areas of their colours."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tidygym.camera import Frame
from tidygym.geometry import Array, transform_points
from tidygym.planning.safety.depth_view import DepthView
from tidygym.planning.safety.point_selection import find_nearby_points

_RADIUS = 0.04  # m around a grasp, on each axis, in which its object is sampled
_OBJECT_RADIUS = 0.06  # m around a grasp, horizontally, that its object may cover
_MIN_HEIGHT = 0.02  # m; the colours of a lower object mix with the table's
_MIN_GAP = 0.015  # m behind a point, from which the reference frame has seen through it
_MIN_NEW_FRACTION = 0.5  # of the object's points
_MIN_HEIGHT_RATIO = 0.5  # of a match to a point, because the object may stand on another of its height
_MAX_CHROMATICITY_DISTANCE = 0.055  # in RGB divided by its sum, which shading does not change
_DARK_OFFSET = 15  # 8-bit levels added to each channel, so that noise gives black no hue
_MIN_AREA_RATIO = 0.3  # of a colour in the reference to that in the frame; a vessel may hide the rest
_MIN_MATCHED_FRACTION = 0.25  # of the object's points
_PIXEL_STRIDE, _SAMPLE_COUNT = 2, 50


def is_foreign_object(
    frame: Frame, reference: Frame, position: Array, stowed_positions: Sequence[Array] = ()
) -> bool:
    """Return whether the object at `position` (3,) in `frame` is neither there nor elsewhere in `reference`.

    A surface that is the same in both frames is not that object. Nor are the objects at `stowed_positions` (3,) in
    `reference`, which are known to be in the furniture.
    """
    points, colors = _sample_raised_points(frame)
    indices = np.flatnonzero(find_nearby_points(points, position, _RADIUS))
    indices = indices[:: len(indices) // _SAMPLE_COUNT + 1]
    gaps = DepthView.from_frame(reference).compute_gaps(points[indices])
    if len(indices) < _SAMPLE_COUNT / 2 or np.mean(gaps > _MIN_GAP) < _MIN_NEW_FRACTION:
        return False
    is_changed = _find_changed_pixels(frame, reference)
    area, reference_area = (
        _measure_matching_areas(
            points[indices], colors[indices], replace(source, depth=source.depth * is_changed), excluded
        )
        for source, excluded in ((frame, ()), (reference, stowed_positions))
    )
    return bool(np.mean(reference_area > _MIN_AREA_RATIO * area) < _MIN_MATCHED_FRACTION)


def _find_changed_pixels(frame: Frame, reference: Frame) -> Array:
    """Return a mask (H, W) of the pixels whose depth or chromaticity differs between the two frames."""
    grid = np.s_[::_PIXEL_STRIDE, ::_PIXEL_STRIDE]
    differences = np.abs(
        compute_chromaticities(frame.rgb[grid]) - compute_chromaticities(reference.rgb[grid])
    )
    is_changed = np.abs(frame.depth - reference.depth) > _MIN_GAP
    is_changed[grid] |= differences.max(axis=2) > _MAX_CHROMATICITY_DISTANCE
    return np.asarray(is_changed)


def _measure_matching_areas(
    points: Array, colors: Array, frame: Frame, excluded_positions: Sequence[Array]
) -> Array:
    """Return, up to a factor, the area (N,) in `frame` that has each of `colors` (N, 3) of `points` (N, 3)."""
    other_points, other_colors = _sample_raised_points(frame)
    is_match = np.abs(colors[:, None] - other_colors).max(axis=2) < _MAX_CHROMATICITY_DISTANCE
    is_match &= other_points[:, 2] > _MIN_HEIGHT_RATIO * points[:, 2:]
    for position in excluded_positions:
        is_match &= np.hypot(*(other_points - position)[:, :2].T) > _OBJECT_RADIUS
    return np.asarray(is_match @ np.square(other_points - frame.world_from_camera[:3, 3]).sum(axis=1))


def _sample_raised_points(frame: Frame) -> tuple[Array, Array]:
    """Return world points (N, 3) well above the table, and their chromaticities (N, 3)."""
    rows, columns = _PIXEL_STRIDE * np.array(np.nonzero(frame.depth[::_PIXEL_STRIDE, ::_PIXEL_STRIDE] > 0))
    points = transform_points(frame.world_from_camera, frame.unproject_pixels(rows, columns))
    is_raised = points[:, 2] > _MIN_HEIGHT
    return points[is_raised], compute_chromaticities(frame.rgb[rows[is_raised], columns[is_raised]])


def compute_chromaticities(rgb: Array) -> Array:
    """Return the 8-bit colours `rgb` (..., 3) divided by their sums, which shading does not change."""
    colors = rgb.astype(np.float32) + _DARK_OFFSET
    return np.asarray(colors / colors.sum(axis=-1, keepdims=True))
