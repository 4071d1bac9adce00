"""Collect labelled layouts: by moving objects without the robot for imitation, and from the agent's episodes."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

import gymnasium as gym
import numpy as np

from tidygym.agents.camera_agent import create_camera
from tidygym.agents.episode import Episode
from tidygym.agents.episode_loop import run_policy
from tidygym.agents.frame_acquisition import SceneObservation
from tidygym.agents.learned.generalist.features import LayoutFeatures
from tidygym.agents.learned.generalist.grasps import GRASP_SIZE
from tidygym.agents.learned.generalist.layout import History, Layout
from tidygym.agents.learned.generalist.perception import LayoutPerception
from tidygym.agents.learned.generalist.placements import PLACEMENT_SIZE
from tidygym.agents.learned.generalist.policy import GeneralistPolicy
from tidygym.agents.learned.model import OnnxPolicy
from tidygym.agents.skill_policy import Decision
from tidygym.assets.attributes import can_stand
from tidygym.geometry import Array
from tidygym.goal import WorldState
from tidygym.goal_spec import GoalSpec
from tidygym.target_poses import HypotheticalState, sample_object_poses
from tidygym.training.agents.generalist.candidate_labels import label_grasps, label_placements
from tidygym.training.agents.generalist.examples import LABEL_SIZE, Example, write_examples
from tidygym.training.agents.generalist.expert import Expert
from tidygym.training.agents.generalist.relabelling import (
    match_destinations,
    match_selectors,
    resample_rules,
    resample_tool,
)

_LABELLED_OBJECT_COUNT = 2  # per layout, whose placements and grasps are labelled
_PLACEMENT_NOISE = 0.007  # m per axis, so that some objects that are moved miss their goal
_MAX_DAGGER_LAYOUTS = 10  # per episode


@dataclass(frozen=True)
class TrainingTask:
    """`scene_fraction` and `rollout_fraction` are its parts of the imitation scenes and of DAgger's episodes.

    In an imitation scene, up to `move_count` objects are put at their goals, each for one more layout.
    `batch_fraction` is its part of the batches, and `resample` gives one of its examples another instruction.
    """

    env_id: str
    scene_fraction: float
    rollout_fraction: float
    batch_fraction: float
    move_count: int = 0
    resample: Callable[[Example, np.random.Generator], Example] | None = None
    options: dict[str, Any] = field(default_factory=dict)


TASKS = {
    "stow": TrainingTask("tidygym/Stow-v0", 0.07, 0.14, 0.05),
    "rearrange": TrainingTask("tidygym/Rearrange-v0", 0.3, 0.22, 0.22, move_count=3),
    "picktool": TrainingTask("tidygym/PickTool-v0", 0.21, 0.2, 0.1, 1, resample_tool),
    "unshelve": TrainingTask("tidygym/Unshelve-v0", 0.04, 0.28, 0.03),
    "tidy-easy": TrainingTask("tidygym/Tidy-v0", 0.12, 0.06, 0.18, 0, resample_rules, {"difficulty": "easy"}),
    "tidy-medium": TrainingTask(
        "tidygym/Tidy-v0", 0.26, 0.1, 0.42, 0, resample_rules, {"difficulty": "medium"}
    ),
}


@dataclass(frozen=True)
class CollectionJob:
    """Write the examples of `seeds` to `path`. With `model_path`, they are those of that network's episodes."""

    task_name: str
    seeds: range
    path: Path
    model_path: Path | None = None


def run_collection_job(job: CollectionJob) -> None:
    task, examples = TASKS[job.task_name], list[Example]()
    learner = GeneralistPolicy(OnnxPolicy(job.model_path)) if job.model_path else None
    with gym.make(task.env_id, split="train", **task.options) as env:
        for seed in job.seeds:
            episode = Episode(env, seed, ignore_termination=True)
            run_policy(episode, collector := _Collector(episode, learner, task.move_count))
            examples += collector.examples
    write_examples(job.path, examples)


@dataclass(eq=False)
class _Collector:
    """A camera policy that labels each layout. It acts as `learner` does, or without one, only moves objects."""

    episode: Episode
    learner: GeneralistPolicy | None
    move_count: int
    examples: list[Example] = field(default_factory=list)
    observation_type = "camera"

    def reset(self, goal_spec: GoalSpec) -> None:
        self._perception, self._history = LayoutPerception(goal_spec), History()
        self._rng = np.random.default_rng([self.episode.seed, 4])
        if self.learner:
            self.learner.reset(goal_spec)
            self._history = self.learner.history

    def get_action(self, observation: SceneObservation) -> Decision | None:
        layout = self._perception.observe_layout(observation)
        expert = self._add_example(layout, self.episode.unwrapped_env.world)
        if self.learner:
            return self.learner.select_skill(layout) if len(self.examples) < _MAX_DAGGER_LAYOUTS else None
        camera = create_camera(self.episode) if self.move_count else None
        for _ in range(self.move_count):
            if not (camera and (world := self._move_object(expert))):
                break
            frame = camera.measure_frame(camera.render_view(world.poses))
            frame = replace(frame, world_from_camera=observation.frame.world_from_camera)
            expert = self._add_example(
                self._perception.observe_layout(replace(observation, frame=frame)), world
            )
        return None

    def _move_object(self, expert: Expert) -> WorldState | None:
        """Return the state with an object that nothing blocks at its goal, or None if there is no such object."""
        if not (indices := [index for index, blockers in expert.blockers.items() if not blockers]):
            return None
        index, poses = indices[self._rng.integers(len(indices))], expert.world.poses.copy()
        self._history.starts.append(poses[index, :3, 3].copy())
        poses[index] = sample_object_poses(index, expert.goal, expert.world)[0]
        poses[index, :2, 3] += self._rng.normal(0, _PLACEMENT_NOISE, 2)
        self._history.ends.append(poses[index, :3, 3])
        return cast(WorldState, HypotheticalState(self.episode.unwrapped_env.world, poses))

    def _add_example(self, layout: Layout, world: WorldState) -> Expert:
        env, history = self.episode.unwrapped_env, self._history
        expert = Expert(layout, world, env.goal)
        if not layout.objects:
            return expert
        history.max_object_count = max(history.max_object_count, len(layout.objects))
        features = LayoutFeatures.from_layout(layout, history)
        is_valid, costs = expert.label_pairs(history, self.episode.robot)
        shapes = [world.scene.objects[index].shape for index in expert.true_indices]
        example = Example(
            np.array(env.instruction),
            features.objects,
            features.destinations,
            features.pairs,
            is_valid,
            costs,
            np.array([expert.must_stand(row) for row in range(len(shapes))]),
            *self._label_candidates(expert, is_valid),
            match_selectors(expert),
            match_destinations(expert),
            np.array(list(map(can_stand, shapes))),
        )
        # An object that perception has missed would make an unfinished state look like a finished one.
        self.examples += [example] * bool(is_valid.any() or not expert.pending_conditions)
        return expert

    def _label_candidates(self, expert: Expert, is_valid: Array) -> tuple[Array, Array]:
        placements, grasps = (
            [np.empty((0, LABEL_SIZE + PLACEMENT_SIZE))],
            [np.empty((0, LABEL_SIZE + GRASP_SIZE))],
        )
        rows = self._rng.permutation(np.flatnonzero(is_valid.any(axis=1)))[:_LABELLED_OBJECT_COUNT].tolist()
        planner = expert.layout.create_planner() if rows else None
        for row in rows:
            assert planner is not None
            destination = expert.layout.destinations[int(self._rng.choice(np.flatnonzero(is_valid[row])))]
            if destination.plan_skill is None:
                placements.append(label_placements(expert, planner, row, destination, self._rng))
            grasps.append(label_grasps(expert, planner, row, self._rng))
        return np.concatenate(placements, dtype=np.float32), np.concatenate(grasps, dtype=np.float32)
