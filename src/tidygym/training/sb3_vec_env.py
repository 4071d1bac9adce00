"""Stable-Baselines3's `VecEnv` interface to the vector environment of `gym.make_vec`."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from tidygym.envs.vector.env import TidyVectorEnv, call_attribute, get_attribute, set_attribute
from tidygym.errors import InputError
from tidygym.geometry import Array


class SB3VecEnv(VecEnv):
    """Gives the results of SB3's `DummyVecEnv`, whatever the `autoreset_mode` of `envs`."""

    def __init__(self, envs: gym.vector.VectorEnv[Any, Any, Any]) -> None:
        if not isinstance(envs, TidyVectorEnv):
            raise InputError(
                f"envs must be the unwrapped result of gym.make_vec(ID, num_envs), not a {type(envs).__name__}"
            )
        self._envs, self._pool = envs, envs.pool
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)
        self.metadata = dict(self._pool.first_env.metadata)

    def reset(self) -> VecEnvObs:
        observations, self.reset_infos = self._pool.reset(
            [
                {"seed": seed, "options": options or None}
                for seed, options in zip(self._seeds, self._options, strict=True)
            ]
        )
        self._reset_seeds()
        self._reset_options()
        return observations

    def step_async(self, actions: Array) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        observations, transitions = self._pool.step(self._actions, AutoresetMode.SAME_STEP)
        infos = []
        for index, (_, terminated, truncated, info) in enumerate(transitions):
            if terminated or truncated:
                self.reset_infos[index] = info
                info = info.pop("final_info") | {"terminal_observation": info.pop("final_obs")}
            infos.append(info | {"TimeLimit.truncated": truncated and not terminated})
        rewards = np.array([transition.reward for transition in transitions], np.float32)
        dones = np.array([transition.terminated or transition.truncated for transition in transitions])
        return observations, rewards, dones, infos

    def close(self) -> None:
        self._envs.close()

    def get_images(self) -> list[Array | None]:
        return self.env_method("render")

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return self._apply(get_attribute, attr_name, indices)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self._apply(set_attribute, (attr_name, value), indices)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        return self._apply(call_attribute, (method_name, args, kwargs), indices)

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        # The environments are alike, and a worker would have to import torch to unpickle one of SB3's classes.
        return [is_wrapped(self._pool.first_env, wrapper_class) for _ in self._get_indices(indices)]

    def _apply(self, function: Any, argument: Any, indices: VecEnvIndices) -> list[Any]:
        env_indices = [range(self.num_envs)[index] for index in self._get_indices(indices)]
        results = self._pool.apply(function, dict.fromkeys(env_indices, argument))
        return [results[index] for index in env_indices]
