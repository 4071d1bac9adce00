"""Find a table that fills the view. The network cannot tell it from a floor, because its edges and legs are hidden.

The camera's height distinguishes them: it is near a table, and sees only a small part of that plane.
"""

import math

import cv2
import numpy as np

from tidygym.assets.volumes import MIN_SIDE, OPEN_TOP_HEIGHT
from tidygym.geometry import Box, transform_points, wrap_angle
from tidygym.perception.plane_fitting import estimate_plane_height
from tidygym.perception.scan import Scan

_MIN_PITCH = math.radians(20)  # downwards
_CAMERA_HEIGHTS = np.linspace(0.15, 0.9, 51)  # m above the table; the edges of a histogram
_MIN_UPWARD_COMPONENT = 0.5  # of a normal, whose norm falls with noise
_INLIER_DISTANCE = 0.015  # m; depth noise, and the error of gravity across a table
_MIN_PLANE_FRACTION = 0.25  # of the readings; objects may cover the rest
_MAX_LOWER_FRACTION = 0.2  # of the readings; with more, the network sees the table's edges
_MAX_SIDE = 2.0  # m; more of one plane in view is a floor
_GROUND_TOLERANCE = 0.1  # m around z = 0 of a known pose


def find_table_top(scan: Scan) -> Box | None:
    """Return the open-top volume above the observed part of a table that fills `scan`, or None.

    A plane at z = 0 of a known pose is taken to be the ground.
    """
    image, world_from_camera = scan.image, scan.world_from_camera
    if world_from_camera[2, 2] > -math.sin(_MIN_PITCH):
        return None
    points, camera_z = transform_points(world_from_camera, image.points), world_from_camera[2, 3]
    is_valid, is_upward = image.depth > 0, image.normals @ world_from_camera[2, :3] > _MIN_UPWARD_COMPONENT
    counts, edges = np.histogram(points[is_upward, 2], camera_z - _CAMERA_HEIGHTS[::-1])
    z = estimate_plane_height(points[is_upward], edges[counts.argmax() : counts.argmax() + 2].mean())
    if z is None or abs(z) < _GROUND_TOLERANCE:
        return None
    heights = points[..., 2] - z
    is_on_plane = is_valid & (np.abs(heights) < _INLIER_DISTANCE)
    # The opening removes the lines along which other surfaces cross the plane.
    is_on_plane = cv2.morphologyEx(is_on_plane.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8)) > 0
    lower_fraction = (heights[is_valid] < -MIN_SIDE).mean()
    if is_on_plane[is_valid].mean() < _MIN_PLANE_FRACTION or lower_fraction > _MAX_LOWER_FRACTION:
        return None
    offsets = points[is_on_plane][:, :2] - world_from_camera[:2, 3]
    center, sides, degrees = cv2.minAreaRect(offsets.astype(np.float32))
    if not MIN_SIDE < min(sides) <= max(sides) < _MAX_SIDE:
        return None
    return Box(
        np.append(center + world_from_camera[:2, 3], z + OPEN_TOP_HEIGHT / 2),
        np.array([*sides, OPEN_TOP_HEIGHT]),
        wrap_angle(math.radians(degrees)),
    )
