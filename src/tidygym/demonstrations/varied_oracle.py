"""The oracle with smooth motion that differs between episodes, as the expert for imitation learning."""

import math
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np

from tidygym.agents.baseline_policies import OraclePolicy
from tidygym.agents.episode import Episode
from tidygym.agents.episode_loop import run_policy
from tidygym.agents.expert_policy import compute_pick_place_command
from tidygym.cell import MAX_OPENING
from tidygym.demonstrations.smooth_robot import SmoothRobot
from tidygym.envs.controls import VelocityControl
from tidygym.envs.env import TidyEnv
from tidygym.geometry import Array, make_transform
from tidygym.goal import At, ToolAt
from tidygym.goal_spec import GoalSpec
from tidygym.physics.solver import STEP_SECONDS
from tidygym.skills import Skill

_SPEEDS = (0.35, 0.55)  # m/s; slower ones leave no time for a recovery within PickPlace's 2 s
_GAINS = (0.3, 0.42)  # fractions of the position error commanded per step
_SMOOTHING = 0.45  # weight of the previous step's displacement
_MAX_HEADING_OFFSET = math.radians(35)
_CURVE_DISTANCE = 0.15  # m from the target, within which the heading's offset falls to zero
_CARRY_SLOPE, _MAX_CARRY_HEIGHT = 0.4, 0.03  # height above the goal per metre of distance from it, and in m
_GRASP_OFFSET_RANGE = ((0.0, -0.006, -0.003), (0.0, 0.006, 0.008))  # m: closing direction, along the pads, up


@dataclass
class _SmoothEpisode(Episode):
    rng: np.random.Generator = field(kw_only=True)

    def reset_robot(self) -> None:
        env = self.unwrapped_env
        self.robot = self._smooth_robot = SmoothRobot(env.world, self._send_command, env.delay, self.rng)

    def execute_skill(self, skill: Skill) -> bool:
        self._smooth_robot.prepare_skill(skill)
        return super().execute_skill(skill)


class _FeedbackPolicy:
    """Reaches a position goal by feedback on the true state, which corrects a disturbance without a new plan."""

    def __init__(self, env: TidyEnv, rng: np.random.Generator) -> None:
        self._env, self._rng = env, rng

    def reset(self, goal_spec: GoalSpec) -> None:
        rng, closing_yaw = self._rng, self._env.cell.home_pose.closing_yaw
        self._max_distance, self._gain = rng.uniform(*_SPEEDS) * STEP_SECONDS, rng.uniform(*_GAINS)
        self._heading_offsets = rng.uniform(-_MAX_HEADING_OFFSET, _MAX_HEADING_OFFSET, 2)
        self._grasp_offset = make_transform(yaw=closing_yaw)[:3, :3] @ rng.uniform(*_GRASP_OFFSET_RANGE)
        self._displacement = np.zeros(3)

    def get_action(self, observation: object) -> Array:
        env, world = self._env, self._env.world
        error, opening = self._compute_error()
        # The paths to the object and to the goal curve independently.
        heading = self._heading_offsets[int(opening > 0)] * min(math.hypot(*error[:2]) / _CURVE_DISTANCE, 1)
        displacement = self._gain * make_transform(yaw=heading)[:3, :3] @ error
        displacement /= max(math.hypot(*displacement) / self._max_distance, 1)
        self._displacement = _SMOOTHING * self._displacement + (1 - _SMOOTHING) * displacement
        rotation = self._gain * (env.cell.rest_angles - world.joint_positions[3:-2])
        assert isinstance(env.control, VelocityControl)
        return env.control.encode(
            np.concatenate([self._displacement, rotation, [opening]]), world.joint_positions
        )

    def _compute_error(self) -> tuple[Array, float]:
        """Return the fingertips' displacement (3,) to their current target, and the opening."""
        world, condition = self._env.world, self._env.goal.conditions[0]
        assert isinstance(condition, At | ToolAt)
        if isinstance(condition, ToolAt):
            return condition.position - world.tip_position, MAX_OPENING
        if world.get_grasp_contacts(condition.object_index) is None:
            return compute_pick_place_command(world, condition, self._grasp_offset)
        error = condition.position - world.poses[condition.object_index, :3, 3]
        error[2] += min(_CARRY_SLOPE * math.hypot(*error[:2]), _MAX_CARRY_HEIGHT)  # clear of the table
        return error, 0.0


def run_varied_oracle(env: gym.Env[Any, Any], seed: int) -> Episode:
    """Reset `env`, which must have 40 ms control, and run one episode. `seed` also determines the motion."""
    rng = np.random.default_rng([seed, 4])
    episode = _SmoothEpisode(env, seed, rng=rng)
    tidy_env, goal = episode.unwrapped_env, episode.unwrapped_env.goal
    uses_feedback = (
        tidy_env.task.hint == "position" and len(goal.conditions) == 1 and not goal.require_release
    )
    run_policy(episode, _FeedbackPolicy(tidy_env, rng) if uses_feedback else OraclePolicy(rng))
    return episode
