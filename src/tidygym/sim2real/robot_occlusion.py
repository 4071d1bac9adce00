"""Decide from one frame, with the robot's pose unknown, whether parking could show more of the scene."""

import numpy as np

from tidygym.cell import Cell
from tidygym.geometry import Array
from tidygym.planning.safety.depth_view import DepthView

_MIN_ROBOT_HEIGHT = 0.33  # m; no object on the table is taller
_FURNITURE_SETBACK = 0.05  # m in front of the furniture, to which its handles extend
_HALF_WIDTH = 0.35  # m of reach on each side of the robot's axis
_TABLE_DEPTH = 0.5  # m of reach in front of the furniture
_MAX_SHELF_HEIGHT = 0.6  # m; the top of an object on the highest shelf in reach
_SAMPLE_COUNT = 30  # along each side of a region
_MIN_HIDDEN_FRACTION = 0.005  # of a region: less than a mug hides


def is_table_hidden(cell: Cell, view: DepthView) -> bool:
    """Return whether something overhead hides a part of the table in front of the furniture."""
    y = np.linspace(cell.furniture_distance - _TABLE_DEPTH, cell.furniture_distance, _SAMPLE_COUNT)
    return _is_region_hidden(cell, view, y, np.zeros(1))


def is_furniture_hidden(cell: Cell, view: DepthView) -> bool:
    """Return whether something overhead hides a part of the furniture's front that is in reach."""
    z = np.linspace(0, _MAX_SHELF_HEIGHT, _SAMPLE_COUNT)
    return _is_region_hidden(cell, view, np.full(1, cell.furniture_distance), z)


def _is_region_hidden(cell: Cell, view: DepthView, y: Array, z: Array) -> bool:
    grid = np.meshgrid(np.linspace(-_HALF_WIDTH, _HALF_WIDTH, _SAMPLE_COUNT), y, z)
    _, occluder_y, occluder_z = view.find_occluders(np.stack(grid, axis=-1).reshape(-1, 3)).T
    is_overhead = (occluder_z > _MIN_ROBOT_HEIGHT) & (
        occluder_y < cell.furniture_distance - _FURNITURE_SETBACK
    )
    return bool(is_overhead.mean() > _MIN_HIDDEN_FRACTION)
