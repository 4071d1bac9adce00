"""Measure the edges of a rectangular table whose top is at z = 0."""

from collections.abc import Callable

import cv2
import numpy as np

from tidygym.camera import Frame
from tidygym.geometry import Array, Box, invert_transform, make_transform, transform_points
from tidygym.perception.plane_fitting import find_vertical_plane_inliers, fit_shared_yaw

_HEIGHT_TOLERANCE = 0.008  # m of depth noise and calibration error on the top
_CLOSING_SIZE, _OPENING_SIZE = 0.008, 0.02  # of the image's width: fill holes, and cut off vertical surfaces
_MIN_DROP = 0.014  # m; a smaller step is depth noise
_MIN_OUTLINE_PIXELS = 100
_PROBE_DISTANCE = 0.05  # m beyond an edge, so that a ray passes below the top's thickness
_PROBE_COUNT, _MIN_FREE_PROBES = 60, 4  # per edge; most may be out of view, or end on furniture
_UNOBSERVED_EXTENT = 2.0  # m by which the table is assumed to continue beyond a side without a visible drop


def measure_table(frame: Frame, excluded: Callable[[Array], Array] | None = None) -> Box | None:
    """Return a box that covers the table, or None if the table is not visible.

    A side ends at the table's edge only if the camera sees a drop beyond it. The box reaches down as far as the
    space beyond all those edges is seen to be free. `excluded` maps world points (N, 3) to a mask (N,) of those to
    ignore, such as the furniture's.
    """
    points = frame.compute_point_map()
    is_top = (frame.depth > 0) & (np.abs(points[..., 2]) < _HEIGHT_TOLERANCE)
    if excluded:
        is_top[is_top] = ~excluded(points[is_top])
    outline = _find_outline(frame, is_top)
    if len(outline) < _MIN_OUTLINE_PIXELS:
        return None
    visible_edges = outline[_is_inside_image(frame, outline)]  # empty if the table fills the image
    world_from_table = make_transform(yaw=_estimate_yaw(visible_edges) if len(visible_edges) > 1 else 0.0)
    local_outline = transform_points(invert_transform(world_from_table), outline)
    bounds = np.array([local_outline.min(axis=0), local_outline.max(axis=0)])
    extended_bounds, floor_heights = bounds.copy(), []
    for side, axis in np.ndindex(2, 2):
        probes, sign = np.linspace(bounds[0], bounds[1], _PROBE_COUNT), 2 * side - 1
        probes[:, axis] = bounds[side, axis] + sign * _PROBE_DISTANCE
        hits = _find_ray_hits(frame, points, transform_points(world_from_table, probes))
        heights = np.sort(hits[hits[:, 2] < -_MIN_DROP, 2])
        if len(heights) >= _MIN_FREE_PROBES:
            floor_heights.append(heights[_MIN_FREE_PROBES - 1])
        else:
            extended_bounds[side, axis] += sign * _UNOBSERVED_EXTENT
    extended_bounds[0, 2] = max(floor_heights, default=0.0)
    return Box.from_bounds(*extended_bounds).apply_transform(world_from_table)


def _find_outline(frame: Frame, is_top: Array) -> Array:
    """Return the world points (N, 3), at z = 0, of the outline of the largest region in `is_top` (H, W)."""
    mask: Array = is_top.view(np.uint8)
    for operation, fraction in ((cv2.MORPH_CLOSE, _CLOSING_SIZE), (cv2.MORPH_OPEN, _OPENING_SIZE)):
        size = 2 * round(fraction * frame.intrinsics.width / 2) + 1
        mask = cv2.morphologyEx(mask, operation, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (size, size)))
    contours = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    if not contours:
        return np.empty((0, 3))
    pixels = max(contours, key=cv2.contourArea)[:, 0]
    # Intersecting the rays with the plane removes the depth noise.
    homogeneous_pixels = np.column_stack([pixels, np.ones(len(pixels))])
    rays = homogeneous_pixels @ (frame.world_from_camera[:3, :3] @ np.linalg.inv(frame.intrinsics.matrix)).T
    origin = frame.world_from_camera[:3, 3]
    return np.asarray(origin - rays * (origin[2] / rays[:, 2:]))


def _estimate_yaw(outline: Array) -> float:
    """Return the heading, modulo a quarter turn, of the longest straight part of `outline` (N, 3)."""
    rotated_outline = transform_points(make_transform(yaw=np.pi / 2), outline)
    lines = [points[find_vertical_plane_inliers(points)] for points in (outline, rotated_outline)]
    return fit_shared_yaw([max(lines, key=len)])


def _project_points(frame: Frame, points: Array) -> Array:
    """Return the nearest pixels (N, 2) of the world `points` (N, 3), or -1 for those behind the camera."""
    camera_points = transform_points(invert_transform(frame.world_from_camera), points)
    pixels, is_ahead = np.full((len(points), 2), -1), camera_points[:, 2] > 0
    pixels[is_ahead] = frame.intrinsics.project_points(camera_points[is_ahead]).round()
    return pixels


def _is_inside_image(frame: Frame, points: Array) -> Array:
    """Return whether each of the world `points` (N, 3) projects into the image, excluding its border."""
    pixels = _project_points(frame, points)
    return np.asarray(((pixels > 0) & (pixels < np.subtract(frame.depth.shape[::-1], 1))).all(axis=1))


def _find_ray_hits(frame: Frame, points: Array, probes: Array) -> Array:
    """Return those of the world `points` (H, W, 3) of `frame` that are on the rays through `probes` (N, 3)."""
    columns, rows = _project_points(frame, probes[_is_inside_image(frame, probes)]).T
    return np.asarray(points[rows, columns][frame.depth[rows, columns] > 0])
