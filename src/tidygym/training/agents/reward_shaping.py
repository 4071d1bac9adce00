"""A shaped reward for moving a cube to a goal position, for PPO's environments and for HER's replay buffer."""

from collections.abc import Mapping
from typing import Any, override

import numpy as np
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.vec_env import VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from tidygym.envs.goal_evaluator import compute_position_rewards
from tidygym.envs.tasks.pick_place import CUBE_SIDE
from tidygym.geometry import Array

_CUBE_HALF_SIZE = CUBE_SIDE / 2
_APPROACH_SLOPE, _MAX_APPROACH_HEIGHT = 1.5, 0.06
"""The fingertips' ideal height above the cube, per horizontal distance and at most in metres. From the side, they
knock the cube off the table."""
_MAX_GOAL_DISTANCE = 0.45
"""In metres. The reward is linear in the distance, because with a saturating one the policy holds the cube far away."""
_EARLY_CLOSURE_WEIGHT, _HOLD_WEIGHT, _LIFT_WEIGHT, _GOAL_WEIGHT = 0.15, 0.3, 1.0, 5.0
"""With lower weights for lifting and for the goal, the policy keeps the cube on the table for minutes of training."""
_REWARD_SCALE = 1 / 4
_GOAL_SAMPLE_COUNT = 50  # per environment, from which the range of the real goals is estimated


def compute_shaped_rewards(observations: Mapping[str, Array], actions: Array) -> Array:
    """Return the rewards (N,) of `actions` (N, A), which led to `observations`.

    They are mostly positive, so episodes must not end on success.
    """
    cube_positions = observations["achieved_goal"]
    offsets = observations["observation"][:, :3] - cube_positions
    horizontal_distances = np.linalg.norm(offsets[:, :2], axis=1)
    ideal_heights = np.minimum(_APPROACH_SLOPE * horizontal_distances, _MAX_APPROACH_HEIGHT)
    approach_errors = np.hypot(2 * horizontal_distances, offsets[:, 2] - ideal_heights)
    approach = 1 - (np.tanh(4 * approach_errors) + np.tanh(20 * approach_errors)) / 2
    proximity = 1 - np.minimum(np.linalg.norm(offsets, axis=1) / _CUBE_HALF_SIZE, 1) ** 2
    closure = (1 - actions[:, -1]) / 2
    lift = np.clip(cube_positions[:, 2] / _CUBE_HALF_SIZE - 1, 0, 1)
    goal_offsets = np.subtract(observations["desired_goal"], cube_positions, dtype=float)
    goal_distances = np.linalg.norm(goal_offsets, axis=1)
    success = compute_position_rewards(goal_offsets, False) + 1
    progress = np.maximum(1 - goal_distances / _MAX_GOAL_DISTANCE, -0.5)
    transport = 0.7 * progress + 0.3 * (1 - np.tanh(10 * goal_distances))
    holding = _HOLD_WEIGHT + _LIFT_WEIGHT * lift + _GOAL_WEIGHT * transport
    grasp = closure * (proximity * holding - (1 - proximity) * _EARLY_CLOSURE_WEIGHT)
    return np.asarray(_REWARD_SCALE * (approach + grasp + success), np.float32)


class ShapedHerReplayBuffer(HerReplayBuffer):
    """Clips the relabelled goals to the range of the real ones, and applies `compute_shaped_rewards`.

    Otherwise a cube at the top of the workspace becomes a goal, and some runs learn only to lift it there.
    """

    @override
    def sample(self, batch_size: int, env: Any = None) -> Any:
        batch = super().sample(batch_size, env)
        stride = self.size() // _GOAL_SAMPLE_COUNT + 1
        real_goals = self.to_torch(self.observations["desired_goal"][: self.size() : stride]).flatten(0, 1)
        for observations in (batch.observations, batch.next_observations):
            observations["desired_goal"].clamp_(*real_goals.aminmax(dim=0))
        results = {key: values.numpy(force=True) for key, values in batch.next_observations.items()}
        rewards = compute_shaped_rewards(results, batch.actions.numpy(force=True))
        return batch._replace(rewards=self.to_torch(rewards[:, None]))


class ShapedRewardVecEnv(VecEnvWrapper):
    """Applies `compute_shaped_rewards` to each step."""

    @override
    def reset(self) -> VecEnvObs:
        return self.venv.reset()

    @override
    def step_async(self, actions: Array) -> None:
        self._actions = actions
        self.venv.step_async(actions)

    @override
    def step_wait(self) -> VecEnvStepReturn:
        observations, _, dones, infos = self.venv.step_wait()
        assert isinstance(observations, dict)
        results = {key: values.copy() for key, values in observations.items()}
        for index in np.flatnonzero(dones):
            for key, values in results.items():
                values[index] = infos[index]["terminal_observation"][key]
        return observations, compute_shaped_rewards(results, self._actions), dones, infos
