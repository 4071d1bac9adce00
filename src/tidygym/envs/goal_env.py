"""The environment of tasks with a position goal, for hindsight experience replay."""

from typing import Any

import numpy as np

from tidygym.envs.env import Info, TidyEnv
from tidygym.envs.goal_evaluator import compute_position_reward, compute_position_rewards
from tidygym.envs.goal_observations import Observation
from tidygym.geometry import Array


class GoalEnv(TidyEnv):
    """The environment of a task with a position goal in state mode, with the interface that HER requires."""

    _terminates_on_success = False  # HER does not relabel termination flags

    def compute_reward(self, achieved_goal: Array, desired_goal: Array, info: Any = None) -> Array:
        """Return the rewards (...,) for goals (..., 3). The result does not depend on the environment's state."""
        offsets = np.subtract(achieved_goal, desired_goal, dtype=float)
        return compute_position_rewards(offsets.reshape(-1, 3), self.has_dense_reward).reshape(
            offsets.shape[:-1]
        )

    def _compute_step_reward(self, observation: Observation, info: Info) -> float:
        return compute_position_reward(
            observation["achieved_goal"], observation["desired_goal"], self.has_dense_reward
        )
