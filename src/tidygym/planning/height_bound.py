"""Bound the height of furniture whose top is out of the camera's view."""

from collections.abc import Callable

import numpy as np

from tidygym.cell import Cell
from tidygym.geometry import Array

MAX_FURNITURE_HEIGHT = 2.5  # m
_HEIGHT_RESOLUTION = 0.1  # m


def estimate_max_height(
    cell: Cell, compute_boxes: Callable[[float], tuple[Array, Array]], clearance: float
) -> float:
    """Return the greatest height at which the arms can descend from the home pose, as they can in any usable cell.

    `compute_boxes` returns the poses (K, 4, 4) and the half extents (K, 3) of the furniture up to a height. They are
    grown by `clearance` metres.
    """
    tool_poses = [
        cell.home_pose.with_height(z) for z in np.linspace(cell.work_box[0, 2], cell.work_box[1, 2], 6)
    ]
    for height in np.arange(MAX_FURNITURE_HEIGHT, 0, -_HEIGHT_RESOLUTION).tolist():
        poses, half_extents = compute_boxes(height)
        obstacles = cell.pack_obstacles(poses, half_extents + clearance)
        if all(cell.is_reachable(pose, obstacles) for pose in tool_poses):
            break
    return float(height)
