"""Stable orientations of a rigid body on a horizontal plane, computed without simulation.

`points` (N, 3) are relative to the centre of mass. A normal is the body's direction that points down.
"""

import math
from collections.abc import Callable

import numpy as np

from tidygym.geometry import Array, make_transform

_MIN_TOPPLING_ANGLE = math.radians(6)
"""A pose is stable only if it tolerates this tilt; otherwise small disturbances would topple the body."""
_MIN_SEPARATION_COSINE = math.cos(math.radians(35))  # of two resting poses that count as different
_STABLE_BONUS = 0.7  # in the z of a normal: a stable face is preferred up to a further rotation of about 70°
_EQUILIBRIUM_BONUS = 10  # exceeds every other term, so that the face is always an equilibrium
_MAX_BLOCK_SIZE = 100_000  # pairs of faces that are tested at once, which bounds the memory

type _FacePairTest = Callable[[Array, Array, Array], Array]
"""Takes the cosines between the normals of pairs of faces, and the distances of the first and the second faces."""


def compute_stable_rotation(points: Array) -> Array:
    """Return the smallest rotation (4, 4) that puts a stable face of the convex hull on the ground."""
    normals, _, is_stable, is_equilibrium = _classify_faces(points)
    costs = normals[:, 2] - _STABLE_BONUS * is_stable - _EQUILIBRIUM_BONUS * is_equilibrium
    return make_levelling_rotation(normals[costs.argmin()])


def find_resting_normals(points: Array) -> Array:
    """Return the normals (K, 3) of clearly different resting poses.

    Stable ones are first, lowest centre of mass first. Those that may roll, as on a can's side, follow.
    """
    normals, heights, is_stable, is_equilibrium = _classify_faces(points)
    selected = np.empty((0, 3))
    for index in np.lexsort((heights, ~is_stable)):
        if is_equilibrium[index] and (selected @ normals[index] < _MIN_SEPARATION_COSINE).all():
            selected = np.vstack([selected, normals[index]])
    return selected


def make_levelling_rotation(normal: Array) -> Array:
    """Return the smallest rotation (4, 4) that rotates the unit vector `normal` (3,) to point down."""
    x, y, z = normal
    azimuth = math.atan2(y, x)
    return make_transform(yaw=azimuth, pitch=math.atan2(math.hypot(x, y), -z)) @ make_transform(yaw=-azimuth)


def _classify_faces(points: Array) -> tuple[Array, Array, Array, Array]:
    """Return each hull face's normal (F, 3) and distance, whether it is stable, and whether it is an equilibrium."""
    from scipy.spatial import ConvexHull  # deferred: the import is slow, and most tasks do not need it

    hull = ConvexHull(points)
    normals, distances = hull.equations[:, :3], -hull.equations[:, 3]
    is_stable, is_equilibrium = (
        _test_against_all_faces(test, normals, distances, hull.neighbors)
        for test in (_is_stable, _is_equilibrium)
    )
    return normals, distances, is_stable, is_equilibrium


def _test_against_all_faces(test: _FacePairTest, normals: Array, distances: Array, neighbors: Array) -> Array:
    """Return whether each face (F,) passes `test` against every face. Most fail against their `neighbors` (F, 3)."""
    cosines = np.einsum("fk,fnk->fn", normals, normals[neighbors])
    results = test(cosines, distances[:, None], distances[neighbors]).all(axis=1)
    candidates, row_count = np.flatnonzero(results), _MAX_BLOCK_SIZE // len(normals) + 1
    for start in range(0, len(candidates), row_count):
        rows = candidates[start : start + row_count]
        results[rows] = test(normals[rows] @ normals.T, distances[rows, None], distances).all(axis=1)
    return results


def _is_equilibrium(cosines: Array, distances: Array, other_distances: Array) -> Array:
    """Return whether the gravity ray reaches a face's plane before that of the other face."""
    return distances * cosines <= other_distances + 1e-8


def _is_stable(cosines: Array, distances: Array, other_distances: Array) -> Array:
    """Return whether it still does when the body is tilted by `_MIN_TOPPLING_ANGLE` towards the other face."""
    angles = np.arccos(np.clip(cosines, -1, 1))
    tilts = np.minimum(_MIN_TOPPLING_ANGLE, angles)
    return (distances / np.cos(tilts) * np.cos(angles - tilts) <= other_distances + 1e-6) | (angles < 1e-3)
