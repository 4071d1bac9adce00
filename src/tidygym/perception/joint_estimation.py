"""Infer the joint of a door or a drawer from how its panel has moved, and follow its position.

All geometry is in the front frame of `perception.handles`.
"""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from tidygym.articulation import Joint, fit_joint
from tidygym.camera import Frame
from tidygym.geometry import Array, Box, invert_transform, make_transform, transform_points
from tidygym.perception.fronts import Front, find_panel_handles
from tidygym.perception.handles import Handle
from tidygym.perception.plane_fitting import PLANE_INLIER_DISTANCE, fit_front_plane

PANEL_THICKNESS = 0.02  # m, that of common boards; it is not measured
_MIN_DEPTH_CHANGE = 0.004  # m, beyond the nearest of a pixel's neighbours
_MIN_DISPLACEMENT = 0.009  # m of the handle, below which a probe has moved nothing
_MIN_PANEL_POINTS = 200
_SEED_RADIUS = 0.1  # m around the handle, within which moved points are on its panel
_MIN_RELATIVE_VARIATION = 0.35  # of the displacement across a panel: about 1 for a door, and 0 for a drawer
_OUTLIER_FRACTION = 0.002
_SEARCH_STEP = 0.006  # m of the handle's path
_SEARCH_MARGIN = 0.03  # m of that path beyond both ends of the last motion
_MAX_SEARCH_POINTS = 5000
_MIN_FACING_COSINE = math.cos(math.radians(76))  # a depth camera misses a face that it sees more obliquely
_MIN_REFIT_ANGLE = math.radians(12)  # below this, 1 mm of the handle's error moves the hinge by over 5 mm
_MAX_HINGE_CORRECTION = 0.1  # m
_HANDLE_SEARCH_RADIUS = 0.035  # m


@dataclass(frozen=True, eq=False)
class LinkEstimate:
    """A door or a drawer whose `joint` is at `position`. `panel` and `handle` are those of the closed link."""

    joint: Joint
    position: float
    panel: Box
    handle: Handle

    @property
    def is_drawer(self) -> bool:
        return self.joint.type == "prismatic" and bool(self.joint.axis[1])

    @property
    def is_sliding_door(self) -> bool:
        return self.joint.type == "prismatic" and not self.is_drawer

    @property
    def handle_radius(self) -> float:
        """The length of the handle's path per unit of `position`."""
        return float(np.linalg.norm(self.joint.compute_velocity(self.handle.center)))


def find_nearer_pixels(frame: Frame, reference: Frame, min_change: float = _MIN_DEPTH_CHANGE) -> Array:
    """Return the mask (H, W) of the pixels of `frame` that are `min_change` metres nearer than in `reference`."""
    kernel = np.ones((3, 3), np.uint8)
    nearest_depth = cv2.erode(
        np.where(reference.depth > 0, reference.depth, np.inf).astype(np.float32), kernel
    )
    is_nearer = (frame.depth > 0) & (frame.depth < nearest_depth - min_change) & (nearest_depth < np.inf)
    return np.asarray(cv2.morphologyEx(is_nearer.view(np.uint8), cv2.MORPH_OPEN, kernel) > 0)


def infer_pulled_link(front: Front, handle: Handle, moved_points: Array) -> LinkEstimate | None:
    """Return the hinged panel or the drawer that a short pull on `handle` has moved, or None if nothing moved.

    `moved_points` (N, 3) are those that have come nearer to the camera since `front` was observed.
    """
    foot = _get_foot(handle)
    offsets = moved_points - foot
    seed_ys = offsets[np.hypot(*offsets[:, ::2].T) < _SEED_RADIUS + handle.size.min(), 1]
    if len(seed_ys) < _MIN_PANEL_POINTS:
        return None
    seed = foot + (0, np.median(seed_ys), 0)
    plane, inliers = fit_front_plane(moved_points - seed)
    if len(inliers) < _MIN_PANEL_POINTS:
        return None
    low, high = np.quantile(inliers + seed, (_OUTLIER_FRACTION, 1 - _OUTLIER_FRACTION), axis=0)
    low[1], high[1] = handle.panel_y, handle.panel_y + PANEL_THICKNESS
    # The closed panel's own plane cancels the error of the camera's pose.
    closed_plane = fit_front_plane(_select_panel_points(front.points, Box.from_bounds(low, high)) - foot)[0]
    x_slope, z_slope, displacement = closed_plane - plane - (0, 0, seed[1] - foot[1])
    if displacement < _MIN_DISPLACEMENT:
        return None
    index, slope = (0, x_slope) if abs(x_slope) > abs(z_slope) else (2, z_slope)
    if abs(slope) * (high - low)[index] < _MIN_RELATIVE_VARIATION * displacement:
        joint = Joint("drawer", "prismatic", foot, np.array([0.0, -1.0, 0.0]), (0.0, math.inf))
        return LinkEstimate(joint, displacement, Box.from_bounds(low, high), handle)
    origin = foot + (0, PANEL_THICKNESS / 2, 0) - np.eye(3)[index] * displacement / slope
    low[index], high[index] = sorted((origin[index], high[index] if slope > 0 else low[index]))
    axis = np.cross(np.eye(3)[index] * np.sign(slope), (0, -1, 0))
    joint = Joint("door", "revolute", origin, axis, (0.0, math.pi))
    return LinkEstimate(joint, math.atan(abs(slope)), Box.from_bounds(low, high), handle)


def update_link(
    link: LinkEstimate, expected_position: float, points: Array, camera: Array
) -> LinkEstimate | None:
    """Return `link` as the observed `points` (N, 3) show it, or None if they do not.

    It has moved towards `expected_position`, perhaps not all the way. `camera` (3,) is the camera's position.
    """
    if link.is_sliding_door:
        return _locate_sliding_door(link, expected_position, points)
    position = _search_position(link, expected_position, points)
    motion = link.joint.compute_transform(position)
    points, camera = (transform_points(invert_transform(motion), p) for p in (points, camera))
    foot = _get_foot(link.handle)
    plane, inliers = fit_front_plane(_select_panel_points(points, link.panel) - foot)
    view = link.panel.center - camera
    if view[1] < _MIN_FACING_COSINE * np.linalg.norm(view) or len(inliers) < _MIN_PANEL_POINTS:
        return None
    can_refit = link.joint.type == "revolute" and position > _MIN_REFIT_ANGLE
    if can_refit and (refitted_link := _refit_hinge(link, motion, plane, points)):
        return refitted_link
    return replace(link, position=position + plane[2] / link.joint.compute_velocity(foot)[1])


def estimate_hidden_position(link: LinkEstimate, expected_position: float, points: Array) -> float:
    """Return the position of a link whose front face is not visible, to about the thickness of its panel."""
    thick_link = replace(link, handle=replace(link.handle, panel_y=float(link.panel.center[1])))
    return _search_position(
        thick_link, expected_position, points, PANEL_THICKNESS / 2 + PLANE_INLIER_DISTANCE
    )


def _search_position(
    link: LinkEstimate, expected_position: float, points: Array, band: float = PLANE_INLIER_DISTANCE
) -> float:
    """Return the position between the last and the expected one at which most `points` are on the panel's face."""
    low, high = sorted((link.position, expected_position))
    margin = _SEARCH_MARGIN / link.handle_radius
    positions = np.arange(max(low - margin, 0.0), high + margin, _SEARCH_STEP / link.handle_radius)
    points = points[:: len(points) // _MAX_SEARCH_POINTS + 1]
    counts = []
    for position in positions.tolist():
        closed_points = transform_points(link.joint.compute_transform(-position), points)
        counts.append(
            np.sum(np.abs(_select_panel_points(closed_points, link.panel)[:, 1] - link.handle.panel_y) < band)
        )
    return float(positions[np.argmax(counts)])


def _refit_hinge(link: LinkEstimate, motion: Array, plane: Array, points: Array) -> LinkEstimate | None:
    """Fit the hinge to the motion of the face and the handle. `plane` and `points` are relative to `motion`."""
    joint, foot = link.joint, _get_foot(link.handle)
    angle = math.atan(np.cross(joint.axis, (0, 1, 0)) @ (-plane[0], 0, -plane[1]))
    residual = make_transform((0, plane[2], 0)) @ replace(joint, origin=foot).compute_transform(angle)
    handle = _find_nearest_handle(transform_points(invert_transform(residual), points), link.handle)
    if handle is None:
        return None
    radial = np.cross(joint.axis, (0, 1, 0))
    shift = radial * (radial @ (handle.center - link.handle.center))
    fitted_joint, position = fit_joint(motion @ residual @ make_transform(shift))
    correction = np.cross(np.cross(joint.axis, fitted_joint.origin - joint.origin), joint.axis)
    if np.linalg.norm(correction) > _MAX_HINGE_CORRECTION:
        return None
    return replace(link, joint=replace(joint, origin=joint.origin + correction), position=position)


def _locate_sliding_door(link: LinkEstimate, expected_position: float, points: Array) -> LinkEstimate | None:
    """Its face looks the same at every position, so the handle is located."""
    positions = [
        float((handle.center - link.handle.center) @ link.joint.axis)
        for handle in find_panel_handles(points, link.handle.panel_y)
        if np.abs(handle.center - link.handle.center)[1:].max() < _HANDLE_SEARCH_RADIUS
    ]
    low, high = sorted((link.position, expected_position))
    positions = [p for p in positions if low - _SEARCH_MARGIN < p < high + _SEARCH_MARGIN]
    return (
        replace(link, position=min(positions, key=lambda p: abs(p - expected_position)))
        if positions
        else None
    )


def _find_nearest_handle(points: Array, reference: Handle) -> Handle | None:
    """Return the handle in `points` (N, 3) that is within `_HANDLE_SEARCH_RADIUS` of `reference`, or None."""
    is_near = (np.abs(points - reference.center)[:, ::2] < reference.size / 2 + _SEED_RADIUS).all(axis=1)
    handles = find_panel_handles(points[is_near], reference.panel_y)
    return next((h for h in handles if math.dist(h.center, reference.center) < _HANDLE_SEARCH_RADIUS), None)


def _get_foot(handle: Handle) -> Array:
    """Return the point (3,) of the panel's face that is behind `handle`."""
    return np.array([handle.center[0], handle.panel_y, handle.center[2]])


def _select_panel_points(points: Array, panel: Box) -> Array:
    """Return those of `points` (N, 3) that are within the outline of `panel`, at any y."""
    return points[(np.abs(points - panel.center)[:, ::2] < panel.size[::2] / 2).all(axis=1)]
