"""The goal condition that an object is in a storage volume, in a given orientation or as part of a stack."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import override

import numpy as np

from tidygym import placement
from tidygym.conditions import ORIENTATION_TOLERANCE
from tidygym.geometry import CORNER_SIGNS, Array
from tidygym.goal import VOLUME_TOLERANCE, Stowed, WorldState, compute_world_points, get_collision_points
from tidygym.row_placement import generate_row_poses, generate_stack_poses

_MIN_ALIGNMENT = math.cos(ORIENTATION_TOLERANCE)
_CONTACT_TOLERANCE = 0.006  # m between the top of an object and the bottom of the one on it


@dataclass(frozen=True, eq=False)
class Arranged(Stowed):
    """An object is entirely inside one of `volumes`, and oriented to within 15°.

    One of its `up_axes` (K, 3) points up, and its `lateral_axis` (3,) along the volume's front, either way. None
    leaves that free. With `stack_indices`, it rests on one of those objects or under one. Otherwise it rests on the
    volume's floor.
    """

    up_axes: Array | None = None
    lateral_axis: Array | None = None
    stack_indices: Sequence[int] = ()

    @override
    def is_satisfied(self, state: WorldState) -> bool:
        # Each step asks, but most objects are at rest, and one that is outside the volumes needs no stack.
        indices = [self.object_index]
        if not self._get_result(state, indices, self._is_in_volume):
            return False
        return not self.stack_indices or self._get_result(
            state, [*indices, *self.stack_indices], self._is_in_stack
        )

    def _get_result(self, state: WorldState, indices: list[int], test: Callable[[WorldState], bool]) -> bool:
        """Return `test(state)`. It is evaluated only if the objects `indices` or the furniture have moved."""
        key = (state.scene, state.poses[indices].tobytes(), state.fixture_joint_positions.tobytes())
        if (entry := self._results.get(test.__name__)) is None or entry[0] != key:
            entry = self._results[test.__name__] = key, test(state)
        return entry[1]

    @cached_property
    def _results(self) -> dict[str, tuple[object, bool]]:
        return {}

    def _is_in_volume(self, state: WorldState) -> bool:
        if not self._is_oriented(state.poses[self.object_index, :3, :3]):
            return False
        if not self.stack_indices:
            return super().is_satisfied(state)
        points, volumes = compute_world_points(state, self.object_index), self.compute_current_volumes(state)
        return any(box.contains_points(points, VOLUME_TOLERANCE).all() for box in volumes)

    def _is_in_stack(self, state: WorldState) -> bool:
        position = state.poses[self.object_index, :3, 3]
        return any(
            _rests_on(state, self.object_index, index) or _rests_on(state, index, self.object_index)
            for index in sorted(self.stack_indices, key=lambda i: math.dist(state.poses[i, :3, 3], position))
        )

    @override
    def sample_target_poses(self, state: WorldState, rng: np.random.Generator) -> Array:
        points, volumes = get_collision_points(state, self.object_index), self.compute_current_volumes(state)
        rotation = state.poses[self.object_index, :3, :3]
        faces = placement.find_stable_faces(points)
        if self.up_axes is not None:
            faces = [
                face for face in placement.FACE_ROTATIONS if (self.up_axes @ face[2]).max() > _MIN_ALIGNMENT
            ]
        if self.stack_indices:
            tops = np.array([_compute_top_center(state, index) for index in self.stack_indices])
            poses = generate_stack_poses(points, rotation, faces, volumes[0], tops)
        else:
            others = (
                compute_world_points(state, i) for i in range(len(state.poses)) if i != self.object_index
            )
            bounds = np.reshape([(p.min(axis=0), p.max(axis=0)) for p in others], (-1, 2, 3))
            poses = generate_row_poses(
                points, rotation, faces, volumes, np.where(CORNER_SIGNS > 0, bounds[:, 1:], bounds[:, :1])
            )
        groups = [
            group for group in placement.split_by_rotation(poses) if self._is_oriented(group[0, :3, :3])
        ]
        return np.concatenate([np.empty((0, 4, 4)), *groups])

    def _is_oriented(self, rotation: Array) -> bool:
        if self.up_axes is not None and (self.up_axes @ rotation[2]).max() < _MIN_ALIGNMENT:
            return False
        return self.lateral_axis is None or any(
            abs(box.pose[:3, 0] @ rotation @ self.lateral_axis) > _MIN_ALIGNMENT for box in self.volumes
        )


def _compute_top_center(state: WorldState, index: int) -> Array:
    return np.append(state.poses[index, :2, 3], compute_world_points(state, index)[:, 2].max())


def _rests_on(state: WorldState, upper_index: int, lower_index: int) -> bool:
    """Return whether the upper object starts at the top of the lower one, with its centre of mass over it."""
    center, lower_points = state.poses[upper_index, :3, 3], compute_world_points(state, lower_index)
    low, high = lower_points.min(axis=0), lower_points.max(axis=0)
    if not ((low[:2] < center[:2]) & (center[:2] < high[:2])).all():
        return False
    return bool(abs(compute_world_points(state, upper_index)[:, 2].min() - high[2]) < _CONTACT_TOLERANCE)
