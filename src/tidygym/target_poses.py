"""The target poses of a goal's conditions, validated and combined for each object."""

import itertools
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from tidygym.errors import InputError
from tidygym.geometry import Array
from tidygym.goal import Condition, Goal, WorldState
from tidygym.placement import replace_rotation, split_by_rotation

_MAX_JOINT_CANDIDATES = 100  # per rotation, when an object has several conditions; each costs their tests
_MAX_CROSSED_ROTATIONS = 8


def sample_condition_poses(condition: Condition, world: WorldState) -> Array:
    """Return the poses (K, 4, 4) of `condition`, the same on each call. Raise `InputError` if they are malformed."""
    poses = np.asarray(condition.sample_target_poses(world, np.random.default_rng(0)), float)
    if poses.size == 0:
        return np.empty((0, 4, 4))
    if poses.shape[1:] != (4, 4) or not np.isfinite(poses).all():
        raise InputError(
            f"{type(condition).__name__}.sample_target_poses must return finite poses of shape (K, 4, 4), "
            f"not an array of shape {poses.shape}"
        )
    return poses


def sample_object_poses(index: int, goal: Goal, world: WorldState) -> Array:
    """Return poses (K, 4, 4) of object `index` that satisfy all its conditions, as far as any is found.

    Of those with one rotation, the nearest to the position that a goal image shows comes first.
    """
    conditions = [condition for condition in goal.conditions if condition.object_index == index]
    pose_sets = [sample_condition_poses(condition, world) for condition in conditions]
    poses = pose_sets[0] if len(conditions) == 1 else _combine_poses(index, conditions, pose_sets, world)
    if goal.target_poses is None or len(poses) == 0:
        return poses
    position = goal.target_poses[index, :3, 3]
    groups = split_by_rotation(poses)
    return np.concatenate([g[np.linalg.norm(g[:, :3, 3] - position, axis=1).argsort()] for g in groups])


def _combine_poses(
    index: int, conditions: list[Condition], pose_sets: list[Array], world: WorldState
) -> Array:
    """Return the poses that satisfy all `conditions`, or else those of the first unsatisfied one.

    If no condition's own poses do, each position is tried with the rotations of another condition, since one may
    constrain only orientation.
    """
    points = world.scene.objects[index].shape.collision_points
    groups = [split_by_rotation(poses) for poses in pose_sets]
    own_groups = (
        (group, [other for other in conditions if other is not condition])
        for condition, condition_groups in zip(conditions, groups, strict=True)
        for group in condition_groups
    )
    crossed_groups = (
        (replace_rotation(position_groups[0], group[0, :3, :3], points), conditions)
        for position_groups, rotation_groups in itertools.permutations(filter(None, groups), 2)
        for group in rotation_groups[:_MAX_CROSSED_ROTATIONS]
    )
    for candidates in (own_groups, crossed_groups):
        valid_sets = [_select_valid_poses(index, unchecked, group, world) for group, unchecked in candidates]
        if any(map(len, valid_sets)):
            return np.concatenate(valid_sets)
    unsatisfied_sets = (p for c, p in zip(conditions, pose_sets, strict=True) if not c.is_satisfied(world))
    return next(unsatisfied_sets, pose_sets[0])


def _select_valid_poses(index: int, conditions: list[Condition], poses: Array, world: WorldState) -> Array:
    """Return those of a subsample of `poses` (K, 4, 4) at which object `index` satisfies `conditions`."""
    poses, is_valid = poses[:: len(poses) // _MAX_JOINT_CANDIDATES + 1], []
    for pose in poses:
        state = HypotheticalState(world, world.poses.copy())
        state.poses[index] = pose
        is_valid.append(all(condition.is_satisfied(cast(WorldState, state)) for condition in conditions))
    return np.asarray(poses[is_valid])


@dataclass(frozen=True, eq=False)
class HypotheticalState:
    """`world` with the objects at other `poses`."""

    world: WorldState
    poses: Array

    def __getattr__(self, name: str) -> Any:
        return getattr(self.world, name)
