"""Evaluation of an episode against its goal: success, metrics, rewards and irreversible events."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numba import njit

from tidygym.geometry import Array, invert_transform, transform_points
from tidygym.goal import GOAL_TOLERANCE, MIN_UPRIGHT_COSINE, PLACEMENT_TOLERANCE, Goal, JointAt, WorldState
from tidygym.mesh import is_graspable
from tidygym.scene import Scene

_MIN_LIFT_HEIGHT = 0.015
"""Height above its initial position, in metres, from which a grasped object counts as lifted."""


@dataclass(frozen=True)
class EpisodeEvents:
    """Indices of the objects that were ever disturbed, lifted by the handle, or lifted by another part."""

    disturbed: frozenset[int] = frozenset()
    lifted: frozenset[int] = frozenset()
    mishandled: frozenset[int] = frozenset()


def find_satisfied_joint_conditions(goal: Goal, state: WorldState) -> tuple[int, ...]:
    """Return the indices in `goal.conditions` of the conditions on doors and drawers that hold in `state`."""
    return tuple(
        index
        for index, condition in enumerate(goal.conditions)
        if isinstance(condition, JointAt) and condition.is_satisfied(state)
    )


class GoalEvaluator:
    """`uncredited_indices` are the conditions that `goal_completion` omits while they are satisfied."""

    def __init__(
        self, scene: Scene, goal: Goal, events: EpisodeEvents, uncredited_indices: tuple[int, ...]
    ) -> None:
        self._scene, self._goal, self.events = scene, goal, events
        self.uncredited_indices = uncredited_indices
        self._target_indices = goal.target_indices
        self._non_target_indices = np.array(
            [i for i in range(len(scene.objects)) if i not in (*self._target_indices, *goal.loose_indices)],
            int,
        )

    def update_events(self, state: WorldState) -> None:
        """Add the disturbances and lifts in `state` to `events`."""
        if len(self._non_target_indices) and (
            disturbed_indices := _find_disturbed_objects(
                self._compute_undisturbed_poses(state), state.poses, self._non_target_indices
            )
        ):
            self.events = replace(self.events, disturbed=self.events.disturbed | set(disturbed_indices))
        if self._goal.require_handle_grasp:
            self._update_lift_events(state)

    def compute_info(self, state: WorldState) -> dict[str, Any]:
        """Return the `info` entries: success, event counts and AI2-THOR's rearrangement metrics."""
        self.update_events(state)
        goal = self._goal
        events = self.events
        is_satisfied = [condition.is_satisfied(state) for condition in goal.conditions]
        unsatisfied_count = is_satisfied.count(False)
        success = not (unsatisfied_count or events.disturbed or events.mishandled)
        if success and goal.require_handle_grasp:
            success = events.lifted >= set(self._target_indices)
        if success and goal.require_release:
            success = all(state.is_resting(i) and not state.is_touched(i) for i in self._target_indices)
        credited_count = condition_count = len(goal.conditions)
        for index in self.uncredited_indices:
            credited_count -= is_satisfied[index]
        return {
            "is_success": success,
            "goal_completion": (credited_count - unsatisfied_count) / credited_count
            if unsatisfied_count
            else 1.0,
            "disturbed": len(events.disturbed),
            "mishandled": len(events.mishandled),
            "fixed_strict": 0.0 if events.disturbed else 1 - unsatisfied_count / condition_count,
            "misplaced": (unsatisfied_count + len(events.disturbed)) / condition_count,
        }

    def compute_dense_reward(self, state: WorldState) -> float:
        """Return minus the sum of the remaining distances (m) and the tool's distance to the nearest pending object.

        Each unsatisfied condition, disturbed object and mishandled object costs 1 more.
        """
        unsatisfied = [condition for condition in self._goal.conditions if not condition.is_satisfied(state)]
        tool_distances = [
            math.dist(state.tip_position, state.poses[condition.object_index, :3, 3])
            for condition in unsatisfied
            if condition.object_index >= 0
        ]
        penalty_count = len(self.events.disturbed) + len(self.events.mishandled)
        return -(
            sum(condition.compute_distance(state) + 1 for condition in unsatisfied)
            + min(tool_distances, default=0.0)
            + penalty_count
        )

    def _compute_undisturbed_poses(self, state: WorldState) -> Array:
        """Return the initial poses, with the contents of each drawer moved with it."""
        scene = self._scene
        return _move_contents(scene, state.fixture_joint_positions.tobytes()) if scene.links else scene.poses

    def _update_lift_events(self, state: WorldState) -> None:
        for index in self._target_indices:
            pose = state.poses[index]
            if (
                pose[2, 3] - self._scene.poses[index, 2, 3] < _MIN_LIFT_HEIGHT
                or (contacts := state.get_grasp_contacts(index)) is None
            ):
                continue
            points, affordances = self._scene.objects[index].shape.surface_samples
            nearest_indices = (
                np.square(points - transform_points(invert_transform(pose), contacts)[:, None])
                .sum(axis=2)
                .argmin(axis=1)
            )
            if is_graspable(affordances[nearest_indices]).all():
                self.events = replace(self.events, lifted=self.events.lifted | {index})
            else:
                self.events = replace(self.events, mishandled=self.events.mishandled | {index})


@lru_cache(maxsize=32)
def _move_contents(scene: Scene, joint_position_bytes: bytes) -> Array:
    """Each step asks for the poses, but doors and drawers seldom move."""
    motions = scene.compute_carrier_motions(scene.poses[:, :3, 3], np.frombuffer(joint_position_bytes))
    return np.asarray(motions @ scene.poses)


@njit(cache=True)
def _find_disturbed_objects(initial_poses: Array, current_poses: Array, indices: Array) -> list[int]:
    """Return those of `indices` whose objects have moved by `PLACEMENT_TOLERANCE` or tipped over."""
    disturbed_indices = []
    for i in indices:
        squared_distance = tilt_cosine = 0.0
        for k in range(3):
            squared_distance += (current_poses[i, k, 3] - initial_poses[i, k, 3]) ** 2
            tilt_cosine += current_poses[i, 2, k] * initial_poses[i, 2, k]
        if squared_distance >= PLACEMENT_TOLERANCE**2 or tilt_cosine < MIN_UPRIGHT_COSINE:
            disturbed_indices.append(i)
    return disturbed_indices


@njit(cache=True)
def compute_position_reward(achieved_goal: Array, desired_goal: Array, dense: bool) -> float:
    """Return the reward, rounded to float32, for the positions `achieved_goal` and `desired_goal` (3,)."""
    squared_distance = 0.0
    for k in range(3):
        squared_distance += (np.float64(achieved_goal[k]) - np.float64(desired_goal[k])) ** 2
    distance = math.sqrt(squared_distance)
    return float(np.float32(-distance if dense else (distance < GOAL_TOLERANCE) - 1.0))


@njit(cache=True)
def compute_position_rewards(offsets: Array, dense: bool) -> Array:
    """Return the rewards (N,) for `offsets` (N, 3) from a position goal."""
    rewards, origin = np.empty(len(offsets), np.float32), np.zeros(3)
    for i in range(len(offsets)):
        rewards[i] = compute_position_reward(offsets[i], origin, dense)
    return rewards
