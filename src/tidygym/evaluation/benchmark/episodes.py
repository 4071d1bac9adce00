"""One episode of the benchmark: its environment, the digest of its scene, and its outcome."""

import time
from dataclasses import dataclass, field, replace
from typing import Any, cast

import gymnasium as gym
import numpy as np

from tidygym.agents.agent_registry import create_policy
from tidygym.agents.episode import Episode
from tidygym.agents.episode_loop import run_policy
from tidygym.envs.env import TidyEnv
from tidygym.envs.registry import make_registered_env
from tidygym.errors import InputError
from tidygym.evaluation.benchmark.suite import SUITE
from tidygym.evaluation.diagnosis import FAILURE_CAUSES, classify_failure
from tidygym.io.digests import compute_digest

CAUSES = FAILURE_CAUSES | {
    "unsupported": "The agent cannot run this task, or not on this track.",
    "error": "The episode raised an exception, or its process died.",
}
"""The name and the description of each cause of a failure."""
INFO_METRICS = ("goal_completion", "disturbed", "dropped", "hard_contacts", "robot_time")
"""The entries of the last `info` that an outcome stores."""
_DIGEST_RESOLUTION = 1e-4
"""Metres, radians or kilograms. Values are rounded to it, since their last digits depend on the processor."""


@dataclass(frozen=True)
class EpisodeRequest:
    """`task` is a name in `SUITE`, and `options` are the agent's `gym.make` arguments."""

    agent: str
    task: str
    seed: int
    options: dict[str, Any]

    def make_env(self) -> gym.Env[Any, Any]:
        task = SUITE[self.task]
        return make_registered_env(task.env_id, **self.options | task.env_options)


@dataclass(frozen=True)
class EpisodeOutcome:
    """`cause` is one of `CAUSES`, or empty on success. `scene_digest` is empty if no scene was reported."""

    seed: int
    success: bool = False
    cause: str = ""
    reason: str = ""
    instruction: str = ""
    scene_digest: str = ""
    steps: int = 0
    goal_completion: float = 0.0
    disturbed: int = 0
    dropped: int = 0
    hard_contacts: int = 0
    robot_time: float = 0.0
    cpu_time: float = field(default=0.0, compare=False)

    @classmethod
    def from_json(cls, entry: dict[str, Any]) -> EpisodeOutcome:
        """Raise `TypeError` if `entry` has an unknown key or a value of another type."""
        outcome = cls(**entry)
        for name, default in vars(cls(0)).items():
            expected_types = (int, float) if type(default) is float else (type(default),)
            if type(value := getattr(outcome, name)) not in expected_types:
                raise TypeError(f"{name} must be of type {type(default).__name__}, not {value!r}")
        return outcome


def run_benchmark_episode(request: EpisodeRequest) -> EpisodeOutcome:
    """Run `request` in a new environment. Any exception becomes an outcome with the cause "error"."""
    start_time, outcome = time.process_time(), EpisodeOutcome(request.seed)
    try:
        with request.make_env() as env:
            episode = Episode(env, request.seed)
            outcome = replace(
                outcome, instruction=episode.info["instruction"], scene_digest=compute_scene_digest(env)
            )
            try:
                cause, reason = _run_agent(episode, request.agent)
            finally:
                metrics = {name: episode.info[name] for name in INFO_METRICS}
                outcome = replace(outcome, steps=len(episode.actions), **metrics)
    except Exception as error:
        cause, reason = (
            "error",
            str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}",
        )
    return replace(
        outcome, success=not cause, cause=cause, reason=reason, cpu_time=time.process_time() - start_time
    )


def _run_agent(episode: Episode, agent: str) -> tuple[str, str]:
    """Return the cause and the reason of the failure, or empty strings on success."""
    try:
        policy = create_policy(agent, episode)
    except InputError as error:
        return "unsupported", str(error)
    run_policy(episode, policy)
    return ("", "") if episode.info["is_success"] else classify_failure(episode)


def compute_scene_digest(env: gym.Env[Any, Any]) -> str:
    """Return a digest of the bodies, the goal and the instruction of `env`, which has just been reset.

    It covers neither appearance nor the agent's options.
    """
    unwrapped_env = cast(TidyEnv, env.unwrapped)
    world, conditions = unwrapped_env.world, unwrapped_env.goal.conditions
    bodies = [*world.scene.fixtures, *world.scene.objects]
    values = [
        *(np.r_[b.pose.ravel(), b.shape.size, b.shape.mass, b.friction, b.joint_positions] for b in bodies),
        world.scene.world_from_camera,
        world.tip_position,
        [(condition.object_index, condition.compute_distance(world)) for condition in conditions],
    ]
    return compute_digest(
        unwrapped_env.instruction,
        [body.shape.name for body in bodies],
        [np.rint(np.divide(value, _DIGEST_RESOLUTION)).astype(np.int64).tolist() for value in values],
    )
