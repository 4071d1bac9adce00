"""Find the camera's position in a single-view point cloud that has z up, but another origin.

From the true position, points that are adjacent in direction are also adjacent in distance, except at depth edges.
From any other position, a surface overlaps points that were seen beside it.
"""

import math
from collections.abc import Callable
from itertools import product

import numpy as np
from numba import njit

from tidygym.geometry import Array, make_look_at_pose

_SAMPLE_COUNT, _MIN_POINT_COUNT = 4000, 1000
_MIN_CAMERA_HEIGHT = 0.12  # m above the lowest surface; a lower origin is probably that of a floor or a table
_MIN_FORWARD_FRACTION = 0.95  # of the points, within the view angle of their mean direction
_MAX_DECLARED_VIEW_ANGLE, _MAX_ESTIMATED_VIEW_ANGLE = math.radians(75), math.radians(48)
_GRID_SIZE = 128
_POINTS_PER_CELL = 1.5
_DISTANCE_TOLERANCE, _MAX_SLOPE = 0.02, 2.0
"""Two points in one cell are on one surface if their distances differ by less than this fraction plus this slope."""
_DISTANCE_COST = 0.003
"""Per radius of the cloud. Moving away opens gaps but causes no overlap, so the nearest position is preferred."""
_MAX_COST, _MAX_COST_RATIO = 0.12, 0.6
"""A position replaces the declared one only if its cost is below this, and below this fraction of the other's."""
_AZIMUTHS = np.radians(np.arange(0, 360, 12))
_ELEVATIONS, _DISTANCE_FACTORS = np.radians([2, 14, 26, 40, 60]), (1.2, 1.9, 3.0)
_START_COUNT, _MAX_STEP_COUNT = 3, 25
_STEPS = np.array([step for step in product((-1, 0, 1), repeat=3) if 0 < np.abs(step).sum() < 3], float)


def estimate_camera_position(points: Array, declared_position: Array) -> Array:
    """Return the position (3,) from which `points` (N, 3) were seen.

    That is `declared_position` if it is plausible for a camera, or if no other position explains the points.
    """
    if len(points) < _MIN_POINT_COUNT:
        return declared_position
    # Random indices, because a stride aliases with the rows of an organised cloud.
    indices = np.random.default_rng(0).choice(len(points), min(len(points), _SAMPLE_COUNT), replace=False)
    samples = points[indices].astype(float)
    declared_cost = _compute_overlap(samples, declared_position, _MAX_DECLARED_VIEW_ANGLE)
    if declared_cost < 1 and declared_position[2] > np.quantile(samples[:, 2], 0.02) + _MIN_CAMERA_HEIGHT:
        return declared_position
    center = np.median(samples, axis=0)
    radius = float(np.linalg.norm(samples - center, axis=1).mean()) + 1e-9

    def compute_cost(position: Array) -> float:
        return _compute_overlap(samples, position) + _DISTANCE_COST * math.dist(position, center) / radius

    candidates = [
        center
        + factor * radius * np.array([math.cos(a) * math.cos(e), math.sin(a) * math.cos(e), math.sin(e)])
        for a, e, factor in product(_AZIMUTHS, _ELEVATIONS, _DISTANCE_FACTORS)
    ]
    starts = sorted(candidates, key=compute_cost)[:_START_COUNT]
    position = min((_minimize_cost(compute_cost, start, radius) for start in starts), key=compute_cost)
    is_better = _compute_overlap(samples, position) < min(_MAX_COST, _MAX_COST_RATIO * declared_cost)
    return position if is_better else declared_position


def _minimize_cost(compute_cost: Callable[[Array], float], position: Array, radius: float) -> Array:
    """Return a local minimum near `position`, by a pattern search with steps of 20% to 2.5% of `radius`."""
    cost, step_length = compute_cost(position), 0.2 * radius
    for _ in range(_MAX_STEP_COUNT):
        neighbors = position + step_length * _STEPS
        costs = [compute_cost(neighbor) for neighbor in neighbors]
        if min(costs) < cost:
            position, cost = neighbors[np.argmin(costs)], min(costs)
        elif (step_length := step_length / 2) < 0.02 * radius:
            break
    return position


def _compute_overlap(points: Array, position: Array, view_angle: float = _MAX_ESTIMATED_VIEW_ANGLE) -> float:
    """Return the fraction of adjacent directions with a depth discontinuity, or 1 if `points` exceed `view_angle`."""
    rays = (points - position).T
    distances = np.sqrt(np.einsum("dn,dn->n", rays, rays)) + 1e-9
    directions = rays / distances
    forward, right, down = make_look_at_pose((0, 0, 0), directions.mean(axis=1) + 1e-9)[:3, :3].T[[2, 0, 1]]
    cosines = forward @ directions
    if (cosines > math.cos(view_angle)).mean() < _MIN_FORWARD_FRACTION:
        return 1.0
    u, v = (axis @ directions / np.maximum(cosines, 0.3) for axis in (right, down))
    # A uniform distribution over an area A has a product of standard deviations of A / 12.
    cell_size = math.sqrt(12 * _POINTS_PER_CELL * u.std() * v.std() / len(points)) + 1e-9
    last_distances = np.zeros((_GRID_SIZE, _GRID_SIZE))
    tolerance = _DISTANCE_TOLERANCE + _MAX_SLOPE * cell_size
    return _count_discontinuities(u / cell_size, v / cell_size, distances, tolerance, last_distances)


@njit(cache=True)
def _count_discontinuities(
    u: Array, v: Array, distances: Array, tolerance: float, last_distances: Array
) -> float:
    """Return the fraction of successive points in one cell whose relative `distances` differ by over `tolerance`."""
    pair_count = discontinuity_count = 0
    for i in range(len(distances)):
        row, column = int(v[i] + _GRID_SIZE / 2), int(u[i] + _GRID_SIZE / 2)
        if 0 <= row < _GRID_SIZE and 0 <= column < _GRID_SIZE:
            distance, last_distance = distances[i], last_distances[row, column]
            last_distances[row, column] = distance
            if last_distance > 0:
                pair_count += 1
                if abs(last_distance - distance) > tolerance * min(last_distance, distance):
                    discontinuity_count += 1
    return discontinuity_count / pair_count if pair_count > 0 else 1.0
