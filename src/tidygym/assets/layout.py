"""Collision-free placement of objects in stable poses, without simulation."""

from collections.abc import Callable

import numpy as np

from tidygym.assets.materials import Rng
from tidygym.errors import InputError
from tidygym.geometry import Array, Box, Vector, make_transform, transform_points
from tidygym.scene import Body
from tidygym.shape import Shape

# A footprint is stored as its support function (maximum extent) in these 24 directions. Two footprints are
# disjoint if one of the directions is a separating axis.
_ANGLES = np.arange(24) * np.pi / 12
_DIRECTIONS = np.array([np.cos(_ANGLES), np.sin(_ANGLES)])
_OPPOSITE_INDICES = np.roll(np.arange(24), 12)
_CANDIDATE_COUNT = 48


class PlacementError(Exception):
    """One placement attempt failed; an attempt with other random samples may succeed."""


def retry[T](function: Callable[[], T], error_message: str, max_attempts: int = 60) -> T:
    """Return the result of the first call of `function` that does not raise `PlacementError`.

    After `max_attempts` failures, raise `InputError(error_message)`. The message should name the setting to
    change.
    """
    try:
        return retry_placement(function, max_attempts)
    except PlacementError:
        raise InputError(error_message) from None


def retry_placement[T](function: Callable[[], T], max_attempts: int) -> T:
    """Like `retry`, but raise `PlacementError`, so that an outer loop can draw its own samples again."""
    for _ in range(max_attempts):
        try:
            return function()
        except PlacementError:
            continue
    raise PlacementError


class Area:
    """A horizontal rectangle from `low` to `high` at height `z`, with the footprints that occupy it."""

    def __init__(self, low: Vector, high: Vector, z: float = 0.0) -> None:
        self.low, self.high, self.z = np.array(low[:2], float), np.array(high[:2], float), z
        self._footprints = np.empty((0, 24))

    @classmethod
    def from_volume_floor(cls, volume: Box, margin: float = 0.003) -> Area:
        """Return the floor of an axis-aligned `volume`, inset by `margin` metres."""
        low, high = volume.bounds
        return cls(low + margin, high - margin, volume.bottom_z)

    def mark_occupied(self, points: Array) -> None:
        """Mark the convex hull of `points` (N, 2 or 3) as occupied."""
        self._footprints = np.concatenate([self._footprints, _compute_extents(points)[None]])

    def is_free(self, points: Array, clearance: float) -> bool:
        """Return whether the hull of `points` is inside the area and `clearance` from every footprint."""
        is_inside = (points[:, :2] >= self.low).all() and (points[:, :2] <= self.high).all()
        return bool(is_inside and self._has_clearance(_compute_extents(points)[None], clearance)[0])

    def place(
        self, shape: Shape, rng: Rng, gap: float, rotation: Array | None = None, max_attempts: int = 4
    ) -> Array:
        """Sample `world_from_body` at least `gap` metres from every footprint, and mark it as occupied.

        If `rotation` (4, 4) is None, try up to `max_attempts` random yaws. Raise `PlacementError` if no
        candidate position is free.
        """
        for _ in range(max_attempts if rotation is None else 1):
            pose = make_transform(yaw=rng.random() * 2 * np.pi) if rotation is None else rotation.copy()
            outline = transform_points(pose, shape.collision_points)
            extents = _compute_extents(outline)
            low, high = self.low + extents[[12, 18]], self.high - extents[[0, 6]]
            if low[0] > high[0] or low[1] > high[1]:
                continue
            positions = low + rng.random((_CANDIDATE_COUNT, 2)) * (high - low)
            candidate_extents = extents + positions @ _DIRECTIONS
            is_valid = self._has_clearance(candidate_extents, gap)
            index = is_valid.argmax()
            if is_valid[index]:
                self._footprints = np.concatenate([self._footprints, candidate_extents[index, None]])
                pose[:2, 3] += positions[index]
                pose[2, 3] += self.z - outline[:, 2].min()
                return pose
        raise PlacementError

    def _has_clearance(self, extents: Array, clearance: float) -> Array:
        overlaps = (extents[:, None, _OPPOSITE_INDICES] + self._footprints).min(axis=2)
        return overlaps.max(axis=1, initial=-np.inf) <= -clearance


def compute_resting_pose(shape: Shape, x: float, y: float, z: float, rotation: Array | None = None) -> Array:
    """Return `world_from_body` with the origin above (`x`, `y`) and the lowest point at height `z`."""
    pose = np.eye(4) if rotation is None else rotation.copy()
    pose[:3, 3] = x, y, z - (shape.collision_points @ pose[2, :3]).min()
    return pose


def sample_supported_pose(shape: Shape, support: Body, rng: Rng, margin: float = 0.004) -> Array:
    """Sample `world_from_body` near the centre of the support surface of `support`, with no overhang."""
    surface = support.shape.support_surface
    if surface is None:
        raise PlacementError
    for _ in range(8):
        pose = compute_resting_pose(
            shape,
            0,
            0,
            0,
            make_transform(yaw=rng.normal(0, 0.15) if is_elongated(shape) else rng.random() * 7),
        )
        xy = transform_points(pose, shape.collision_points)[:, :2]
        offset = rng.normal(0, 0.005, 2) - (xy.min(axis=0) + xy.max(axis=0)) / 2
        extent = (
            np.linalg.norm(xy + offset, axis=1).max() if surface.is_round else np.abs(xy + offset).max(axis=0)
        )
        if (extent + margin <= np.array(surface.half_extents)).all():
            return support.pose @ make_transform(np.add(surface.center, (*offset, 0))) @ pose
    raise PlacementError


def is_elongated(shape: Shape) -> bool:
    """Return whether `shape` is elongated along its x axis, as tools are."""
    return bool(shape.size[0] > 1.4 * shape.size[1])


def _compute_extents(points: Array) -> Array:
    return (points[:, :2] @ _DIRECTIONS).max(axis=0)
