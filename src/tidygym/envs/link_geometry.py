"""The panel and the handles of a door or a drawer, measured on its collision geometry."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tidygym.articulation import Joint
from tidygym.geometry import Array, Box, transform_points
from tidygym.perception.handles import Handle, estimate_panel_y, find_handles
from tidygym.scene import Body
from tidygym.shape import Link

_MAX_OPENINGS = {"revolute": math.radians(92), "prismatic": 0.36}
"""Radians or metres beyond which a door or a drawer gives no more access."""
_COARSE_SPACING, _FINE_SPACING = 0.009, 0.003  # m between samples of the whole link, and of its handles
_PANEL_TOLERANCE = 0.004  # m in front of the panel's face that still belong to the panel


@dataclass(frozen=True, eq=False)
class LinkGeometry:
    """The closed link in the furniture's frame. `points` (N, 3) are on its surface."""

    panel: Box
    handles: list[Handle]
    points: Array


@lru_cache(maxsize=128)
def measure_link(link: Link) -> LinkGeometry:
    """Return the geometry of `link`. Models do not label handles, so they are found by their shape."""
    poses, half_extents = Body(link.shape, np.eye(4)).compute_collision_boxes()
    if len(poses) == 0:
        return LinkGeometry(Box(link.joint.origin, np.zeros(3)), [], np.empty((0, 3)))
    points = _sample_boxes(poses, half_extents, _COARSE_SPACING)
    panel_y = estimate_panel_y(points)
    front_ys = poses[:, 1, 3] - (np.abs(poses[:, 1, :3]) * half_extents).sum(axis=1)
    protrudes = front_ys < panel_y - _PANEL_TOLERANCE
    handles = find_handles(_sample_boxes(poses[protrudes], half_extents[protrudes], _FINE_SPACING), panel_y)
    panel_points = points[points[:, 1] > panel_y - _PANEL_TOLERANCE]
    return LinkGeometry(Box.from_bounds(panel_points.min(axis=0), panel_points.max(axis=0)), handles, points)


def get_access_position(joint: Joint) -> float:
    """Return the position to which `joint` is opened for access to its storage."""
    return math.copysign(min(abs(joint.open_position), _MAX_OPENINGS[joint.type]), joint.open_position)


def _sample_boxes(poses: Array, half_extents: Array, spacing: float) -> Array:
    point_sets = (
        transform_points(pose, Box(np.zeros(3), 2 * extents).sample_surface(spacing))
        for pose, extents in zip(poses, half_extents, strict=True)
    )
    return np.concatenate([np.empty((0, 3)), *point_sets])
