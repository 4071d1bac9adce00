"""Piles of objects that have settled under physics."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from tidygym.assets.layout import Area, PlacementError
from tidygym.assets.materials import Material, Rng
from tidygym.assets.procedural.builder import Builder
from tidygym.geometry import Array, convert_poses_to_matrices, transform_points
from tidygym.physics.settling import MAX_SETTLING_SECONDS, settle_objects
from tidygym.scene import Body
from tidygym.shape import Shape

_CELL_SIZE = 0.015  # m, of the height map onto which each object is lowered
_DROP_HEIGHT = 0.003  # m above the height map, for the gaps between surface points
_CANDIDATE_COUNT = 3  # random poses per object in a pile; the lowest is taken, so that no tower builds up
_SPREAD = 0.3  # of the side of a square with the objects' total footprint: the radius of the drop positions
_WALL_THICKNESS, _WALL_HEIGHT = 0.005, 0.07  # m
_WALL_MARGIN = 0.07  # m around the drop positions
_POURING_TIME = 1.2  # s within the walls
_MAX_ROUNDS = 4  # in which objects that left the area are dropped again


def sample_pile(shapes: Sequence[Shape], fixtures: Sequence[Body], area: Area, rng: Rng) -> list[Body]:
    """Drop `shapes` in random orientations near the centre of `area`, and return them at rest on `fixtures`.

    A single shape thus takes each of its stable poses as often as a dropped object does. Raise `PlacementError` if a
    centre of mass keeps leaving `area`.
    """
    bounds = (*area.low.tolist(), *area.high.tolist(), area.z)
    poses = _settle_pile(tuple(shapes), tuple(map(_FixtureKey, fixtures)), bounds, int(rng.integers(2**62)))
    return [Body(shape, pose.copy()) for shape, pose in zip(shapes, poses, strict=True)]


class _FixtureKey:
    """A fixture that is compared by value, since tasks create equal ones for each episode."""

    def __init__(self, body: Body) -> None:
        self.body, self._key = (
            body,
            (body.shape.name, body.pose.tobytes(), body.friction, body.joint_positions),
        )

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _FixtureKey) and self._key == other._key


@lru_cache(maxsize=256)
def _settle_pile(
    shapes: tuple[Shape, ...], fixtures: tuple[_FixtureKey, ...], bounds: tuple[float, ...], seed: int
) -> Array:
    """Return the poses (N, 4, 4) at rest. `bounds` are the area's low and high corners, and its height."""
    rng, (low, high), floor = np.random.default_rng(seed), np.reshape(bounds[:4], (2, 2)), bounds[4]
    footprints = np.array([np.sort(shape.size)[1:].prod() for shape in shapes])
    radius = min(_SPREAD * math.sqrt(footprints.sum()) * (len(shapes) > 1), (high - low).min() / 2)
    poses, is_placed = np.zeros((len(shapes), 4, 4)), np.zeros(len(shapes), bool)
    center, half_size = (low + high) / 2, np.minimum((high - low) / 2, radius + _WALL_MARGIN)
    walls, has_walls = _create_walls(center - half_size, center + half_size, floor), len(shapes) > 1
    for _ in range(_MAX_ROUNDS):
        height_map = _HeightMap(center, floor)
        if has_walls:
            height_map.add_shape(walls.shape, walls.pose)
        for index in np.flatnonzero(is_placed):
            height_map.add_shape(shapes[index], poses[index])
        for index in rng.permutation(np.flatnonzero(~is_placed)):
            count = _CANDIDATE_COUNT if len(shapes) > 1 else 1
            candidates = (height_map.lower_shape(shapes[index], radius, rng) for _ in range(count))
            poses[index] = min(candidates, key=lambda pose: pose[2, 3])
            height_map.add_shape(shapes[index], poses[index])
        bodies = [key.body for key in fixtures]
        stages = [([*bodies, walls], _POURING_TIME)] * has_walls + [(bodies, MAX_SETTLING_SECONDS)]
        for stage_bodies, seconds in stages:
            poses = settle_objects(stage_bodies, list(map(Body, shapes, poses, strict=True)), seconds).copy()
        positions = poses[:, :3, 3]
        is_placed = ((low < positions[:, :2]) & (positions[:, :2] < high)).all(axis=1) & (
            positions[:, 2] > floor
        )
        if is_placed.all():
            return poses
    raise PlacementError


def _create_walls(low: Array, high: Array, floor: float) -> Body:
    """Return a low rim on the rectangle from `low` to `high`, which stops what rolls away while the pile forms."""
    builder, (x_range, y_range) = Builder(), np.column_stack([low, high])
    for side, inward in ((0, _WALL_THICKNESS), (1, -_WALL_THICKNESS)):
        z_range = (floor, floor + _WALL_HEIGHT)
        builder.add_aligned_box(x_range, (y_range[side], y_range[side] + inward), z_range, Material(0, 0, 0))
        builder.add_aligned_box((x_range[side], x_range[side] + inward), y_range, z_range, Material(0, 0, 0))
    return Body(builder.build_fixture("pile/walls", "stage"), np.eye(4))


class _HeightMap:
    """The top of the objects so far, within a metre of `center` (2,). It is dilated by one cell."""

    def __init__(self, center: Array, floor: float) -> None:
        self._center, self._heights = center, np.full((math.ceil(2 / _CELL_SIZE),) * 2, floor)

    def lower_shape(self, shape: Shape, radius: float, rng: Rng) -> Array:
        """Return a pose of `shape` in a random orientation, within `radius` of the centre, just above the map."""
        quaternion, angle = rng.normal(size=4), rng.uniform(0, 2 * math.pi)
        xy = self._center + radius * math.sqrt(rng.random()) * np.array([math.cos(angle), math.sin(angle)])
        pose = convert_poses_to_matrices(np.array([[*xy, 0, *quaternion / np.linalg.norm(quaternion)]]))[0]
        rows, columns, heights = self._project_shape(shape, pose)
        pose[2, 3] = (self._heights[rows, columns] - heights).max() + _DROP_HEIGHT
        return pose

    def add_shape(self, shape: Shape, pose: Array) -> None:
        rows, columns, heights = self._project_shape(shape, pose)
        for row_offset, column_offset in np.ndindex(3, 3):
            np.maximum.at(self._heights, (rows + row_offset - 1, columns + column_offset - 1), heights)

    def _project_shape(self, shape: Shape, pose: Array) -> tuple[Array, Array, Array]:
        points = transform_points(pose, np.concatenate([shape.surface_samples[0], shape.collision_points]))
        cells = ((points[:, :2] - self._center + 1) / _CELL_SIZE).astype(int).clip(1, len(self._heights) - 2)
        return cells[:, 0], cells[:, 1], points[:, 2]
