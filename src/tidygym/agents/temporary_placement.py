"""Free positions on the table at which to set an object down on the way to its target."""

import numpy as np

from tidygym.agents.planner import Planner
from tidygym.geometry import Array
from tidygym.placement import make_poses

_TABLE_RESOLUTION = 0.025  # m; temporary placements need no precision
_SUFFICIENT_CLEARANCE = 0.055  # m around a temporary placement, enough for the open gripper
_DISTANCE_WEIGHT = 0.1  # of the travel distance, relative to clearance: a tie-breaker
_MAX_POSES = 25
_FURNITURE_CLEARANCE = 0.12  # m from a placement's centre to the nominal front of the furniture


def generate_temporary_poses(
    planner: Planner, index: int, rotation: Array, preferred_position: Array, reserved_points: Array
) -> Array:
    """Return poses (K, 4, 4) of object `index` with `rotation` (3, 3) on the table.

    They are clear of other objects and of `reserved_points` (N, 3), and near `preferred_position` (3,).
    """
    from scipy.spatial import KDTree

    obj, cell = planner.objects[index], planner.cell
    (x0, y0, _), (x1, y1, _) = cell.work_box
    y1 = cell.furniture_distance - _FURNITURE_CLEARANCE if cell.has_furniture else y1
    grid = np.mgrid[x0:x1:_TABLE_RESOLUTION, y0:y1:_TABLE_RESOLUTION].reshape(2, -1).T
    points = obj.local_points @ rotation.T
    obstacle_points = [other.sparse_points for other in planner.objects if other is not obj]
    tree = KDTree(np.concatenate([reserved_points, *obstacle_points])[:, :2])
    clearances = tree.query(grid[:, None] + points[:: len(points) // 40 + 1, :2])[0].min(axis=1)
    distances = np.linalg.norm(grid - preferred_position[:2], axis=1)
    costs = _DISTANCE_WEIGHT * distances - np.minimum(clearances, _SUFFICIENT_CLEARANCE)
    positions = grid[costs.argsort()[:_MAX_POSES]]
    return make_poses(rotation, np.column_stack([positions, np.full(len(positions), -points[:, 2].min())]))
