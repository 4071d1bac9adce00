"""The object that a skill may touch, found without a detector."""

import math
from itertools import pairwise

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from tidygym.cell import Cell
from tidygym.geometry import Array, Box, transform_points
from tidygym.planning.occupancy import compute_bounds
from tidygym.planning.safety.finger_clearance import find_enclosed_points, has_landing
from tidygym.planning.safety.fixed_columns import (
    MAX_PANEL_HEIGHT,
    MAX_POST_HEIGHT,
    is_fixed_column,
    is_furniture_panel,
    is_post,
)
from tidygym.planning.safety.link_points import find_link_points
from tidygym.planning.safety.point_selection import find_nearby_points, find_points_in_boxes
from tidygym.skills import Skill

_CELL_SIZE = 0.007  # m; points in adjacent cells are connected
_TOP_CELL_SIZE = 0.016  # m; the spacing of rows on a surface at 1.1 m that is seen at 14°
MAX_OBJECT_RADIUS = 0.35  # m from the fingertips; a component that extends farther includes furniture
_MAX_RIM_DISTANCE = 0.025  # m from a grasp on a thin rim, which has no points, to the wall below it
_DECLARED_MARGIN = 0.012  # m; the depth noise plus the error of a fitted shape
_SUPPORT_CELL_SIZE = (0.02, 0.02, 0.01)  # m
_MIN_SUPPORT_CELLS = 45  # in one layer; a vertical surface fills fewer
ATTACHED_RADIUS = 0.07  # m around the fingers' path within which such a component may be touched

type Zone = tuple[Array, Box]
"""A transform (4, 4) from the world to some frame, and a box in that frame."""


class UnsafeTargetError(Exception):
    """A skill's grasp is unsafe, whatever the path to it."""


def find_zone_points(zones: list[Zone], points: Array) -> Array:
    """Return whether each of the world `points` (N, 3) is in one of `zones`."""
    masks = [box.contains_points(transform_points(transform, points)) for transform, box in zones]
    return np.any([np.zeros(len(points), bool), *masks], axis=0)


def is_guided(skill: Skill) -> bool:
    """Return whether `skill` moves its target along a support or a joint, instead of lifting it."""
    return skill.kind not in ("transfer", "fetch", "reach")


def compute_contact_path(cell: Cell, skill: Skill) -> list[Array]:
    """Return the fingertips' positions (3,) along which `skill` touches its target, before any lift."""
    if not is_guided(skill):
        return [skill.start.position]
    positions = [waypoint.pose.position for waypoint in skill.plan_waypoints(cell, skill.start)]
    first = min(range(len(positions)), key=lambda index: math.dist(positions[index], skill.start.position))
    last = min(
        range(first, len(positions)), key=lambda index: math.dist(positions[index], skill.end.position)
    )
    return [skill.start.position, *positions[first + 1 : last], skill.end.position]


def _compute_path_offsets(points: Array, path: list[Array]) -> Array:
    """Return the vectors (N, 3) to `points` (N, 3) from the nearest point of the polyline `path`."""
    nearest = points - path[0]
    for start, end in pairwise(path):
        offsets, travel = points - start, end - start
        offsets -= np.outer((offsets @ travel / (travel @ travel + 1e-12)).clip(0, 1), travel)
        nearest = np.where((np.square(offsets).sum(1) < np.square(nearest).sum(1))[:, None], offsets, nearest)
    return nearest


def _find_connected_points(points: Array, is_seed: Array, cell_size: float) -> Array:
    """Return whether a chain of adjacent grid cells connects each of `points` (N, 3) to one for which `is_seed`."""
    labels = label_clusters(points, cell_size)
    return np.isin(labels, labels[is_seed])


def label_clusters(points: Array, cell_size: float) -> Array:
    """Return a label (N,) for each of `points` (N, 3), which those in adjacent cells of a grid share."""
    if len(points) == 0:
        return np.empty(0, int)
    cells = ((points - points.min(axis=0)) / cell_size).astype(int)
    is_occupied = np.zeros(cells.max(axis=0) + 1, bool)
    is_occupied[*cells.T] = True
    return np.asarray(ndimage.label(is_occupied, np.ones((3, 3, 3)))[0][*cells.T])


def find_target_points(skill: Skill, path: list[Array], points: Array) -> tuple[Array, bool]:
    """Return a mask (N,) of the `points` that `skill` may touch, and whether they form a separate object.

    They are connected to the space between the fingers, along the contact `path`. Raise
    `UnsafeTargetError` if the gripper would land on them, or if they are too tall to be a load.
    """
    mask = np.zeros(len(points), bool)
    if skill.kind == "reach":
        return mask, False
    path_offsets = _compute_path_offsets(points, path)
    indices = np.flatnonzero(find_nearby_points(points, skill.start.position, MAX_OBJECT_RADIUS))
    offsets = path_offsets[indices]
    is_seed = find_enclosed_points(skill, offsets + skill.start.position)
    if not is_seed.any() and skill.start.position[2] > _MAX_RIM_DISTANCE:
        is_seed = np.linalg.norm(offsets, axis=1) < _MAX_RIM_DISTANCE
    is_connected = _find_connected_points(points[indices], is_seed, _CELL_SIZE)
    if is_connected.any():
        # The camera sees a flat top at a grazing angle, so that its rows of points are farther apart.
        heights = points[indices, 2]
        is_top = np.abs(heights - np.quantile(heights[is_connected], 0.99)) < _CELL_SIZE
        is_connected[is_top] |= _find_connected_points(
            points[indices[is_top]], is_connected[is_top], _TOP_CELL_SIZE
        )
    component = points[indices[is_connected]]
    must_be_loose = is_seed.any() and (skill.kind == "push" or not is_guided(skill))
    if must_be_loose:
        _check_target_loose(skill, points, points[indices[is_seed]].mean(axis=0), component)
    is_bounded = np.abs(component - skill.start.position).max(initial=0) < MAX_OBJECT_RADIUS - _CELL_SIZE
    if not is_bounded or (is_guided(skill) and skill.kind != "push"):
        is_near = np.linalg.norm(path_offsets, axis=1) < ATTACHED_RADIUS
        if skill.kind != "drag" and has_landing(skill, points[is_near], edge_margin=0.0):
            raise UnsafeTargetError("a finger or the palm would land on the furniture or its contents")
        if (
            must_be_loose
            and skill.load_points is None
            and is_furniture_panel(points, points[indices[is_seed]].mean(axis=0), skill.start.closing_yaw)
        ):
            raise UnsafeTargetError("the gripper would touch a panel of the furniture")
        return is_near | find_link_points(skill, points), False
    if not is_guided(skill) and has_landing(skill, component):
        raise UnsafeTargetError("a finger or the palm would land on the object")
    mask[indices[is_connected]] = True
    return mask, True


def find_declared_points(skill: Skill, points: Array) -> Array | None:
    """Return a mask (N,) of the `points` on `skill.load_points`, or None unless those are what the fingers enclose."""
    if skill.load_points is None or is_guided(skill):
        return None
    margins = np.array([[-_DECLARED_MARGIN], [_DECLARED_MARGIN]])
    mask = find_points_in_boxes(points, compute_bounds(skill.load_points) + margins)
    distances = KDTree(skill.load_points).query(points[mask], distance_upper_bound=_DECLARED_MARGIN)[0]
    mask[mask] = np.isfinite(distances)
    is_enclosed = find_enclosed_points(skill, points)
    return mask if mask.any() and 2 * mask[is_enclosed].sum() >= is_enclosed.sum() else None


def _check_target_loose(skill: Skill, points: Array, center: Array, component: Array) -> None:
    """Raise `UnsafeTargetError` if `component` (M, 3) of `points` (N, 3), grasped at `center`, may be fixed."""
    is_on_table = estimate_support_height(points, center) == 0
    if is_fixed_column(points, center, skill.start.closing_yaw, is_on_table):
        raise UnsafeTargetError(f"the gripper would touch a post or a panel over {MAX_PANEL_HEIGHT} m tall")
    if is_on_table and center[2] < MAX_POST_HEIGHT and is_post(component):
        raise UnsafeTargetError(f"the gripper would touch a post over {MAX_POST_HEIGHT:.2f} m tall")


def estimate_support_height(points: Array, position: Array) -> float:
    """Return the height of the highest horizontal surface in `points` (N, 3) below `position` (3,), or else 0."""
    is_below = (np.hypot(*(points - position)[:, :2].T) < MAX_OBJECT_RADIUS / 2) & (
        points[:, 2] < position[2]
    )
    cells = np.unique(np.floor(points[is_below] / _SUPPORT_CELL_SIZE).astype(int), axis=0)
    layers = np.flatnonzero(np.bincount(cells[:, 2]) >= _MIN_SUPPORT_CELLS)
    return float(layers.max(initial=0) * _SUPPORT_CELL_SIZE[2])
