"""Gymnasium's `VectorEnv` interface to an `EnvPool`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from tidygym import ENV_IDS
from tidygym.envs.vector.pool import EnvPool
from tidygym.envs.vector.shard import Batch, EnvFactory
from tidygym.errors import InputError, check_choice
from tidygym.geometry import Array

_ARRAY_TYPES = (bool, int, float)


class TidyVectorEnv(VectorEnv[Batch, Array, Array]):
    """`num_envs` results of `create_env`, in `process_count` processes, of which the calling process is one.

    The results equal those of `gymnasium.vector.SyncVectorEnv`. The observation space must be a flat `Dict`.
    """

    def __init__(
        self,
        create_env: EnvFactory,
        num_envs: int,
        process_count: int | None = None,
        autoreset_mode: str | AutoresetMode = AutoresetMode.NEXT_STEP,
    ) -> None:
        if not isinstance(autoreset_mode, AutoresetMode):
            check_choice("autoreset_mode", autoreset_mode, [mode.value for mode in AutoresetMode])
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self.pool, self.num_envs = EnvPool(create_env, num_envs, process_count), num_envs
        env = self.pool.first_env
        self.metadata, self.render_mode = (
            env.metadata | {"autoreset_mode": self.autoreset_mode},
            env.render_mode,
        )
        self.single_observation_space, self.single_action_space = env.observation_space, env.action_space
        self.observation_space = batch_space(env.observation_space, num_envs)
        self.action_space = batch_space(env.action_space, num_envs)
        self._is_done = np.zeros(num_envs, bool)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Batch, dict[str, Any]]:
        """Reset all environments, or those of `options["reset_mask"]`. An integer `seed` is that of the first."""
        if seed is None or isinstance(seed, int | np.integer):
            seed = [None if seed is None else int(seed) + index for index in range(self.num_envs)]
        if len(seed) != self.num_envs:
            raise InputError(f"seed must be one integer or a list of {self.num_envs}, not of {len(seed)}")
        env_options = dict(options or {})
        mask = np.asarray(env_options.pop("reset_mask", np.ones(self.num_envs, bool)))
        if mask.shape != (self.num_envs,) or mask.dtype != bool:
            raise InputError(f"reset_mask must be a boolean array of shape ({self.num_envs},), not {mask!r}")
        observations, infos = self.pool.reset(
            [
                {"seed": env_seed, "options": env_options or None} if is_selected else None
                for env_seed, is_selected in zip(seed, mask, strict=True)
            ]
        )
        self._is_done &= ~mask
        return observations, self._merge_infos(infos)

    def step(self, actions: Array) -> tuple[Batch, Array, Array, Array, dict[str, Any]]:
        if self.autoreset_mode == AutoresetMode.DISABLED and self._is_done.any():
            raise gym.error.ResetNeeded(
                f"environments {np.flatnonzero(self._is_done).tolist()} have ended; "
                'call reset(options={"reset_mask": terminated | truncated})'
            )
        observations, transitions = self.pool.step(actions, self.autoreset_mode)
        rewards, terminated_flags, truncated_flags, infos = zip(*transitions, strict=True)
        terminated, truncated = np.array(terminated_flags, bool), np.array(truncated_flags, bool)
        self._is_done = terminated | truncated
        return observations, np.array(rewards, float), terminated, truncated, self._merge_infos(infos)

    def _merge_infos(self, infos: Sequence[dict[str, Any]]) -> dict[str, Any]:
        """Return `infos` in Gymnasium's batched form. Scalars and strings that all have bypass the slow `_add_info`."""
        merged: dict[str, Any] = {}
        for key, first_value in infos[0].items():
            if type(first_value) in (*_ARRAY_TYPES, str):
                values = [info[key] for info in infos if key in info]
                if len(values) == len(infos):
                    dtype = type(first_value) if type(first_value) in _ARRAY_TYPES else object
                    merged[key], merged[f"_{key}"] = np.array(values, dtype), np.ones(len(infos), bool)
        common_keys = set(merged)
        for index, info in enumerate(infos):
            if 2 * len(info) > len(common_keys):
                remainder = {key: value for key, value in info.items() if key not in common_keys}
                merged = self._add_info(merged, remainder, index)
        return merged

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Return each environment's attribute `name`, or the result of calling it if it is a method."""
        arguments = dict.fromkeys(range(self.num_envs), (name, args, kwargs))
        return tuple(self.pool.apply(call_attribute, arguments).values())

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Set each environment's attribute `name` to its entry in the list or tuple `values`, or else to `values`."""
        values = values if isinstance(values, list | tuple) else [values] * self.num_envs
        if len(values) != self.num_envs:
            raise InputError(f"values must have {self.num_envs} entries, not {len(values)}")
        self.pool.apply(set_attribute, {index: (name, value) for index, value in enumerate(values)})

    def render(self) -> tuple[Any, ...]:
        return self.call("render")

    def close_extras(self, **kwargs: Any) -> None:
        if hasattr(self, "pool"):
            self.pool.close()


def call_attribute(env: gym.Env[Any, Any], request: tuple[str, tuple[Any, ...], dict[str, Any]]) -> Any:
    name, args, kwargs = request
    attribute = env.get_wrapper_attr(name)
    return attribute(*args, **kwargs) if callable(attribute) else attribute


def get_attribute(env: gym.Env[Any, Any], name: str) -> Any:
    return env.get_wrapper_attr(name)


def set_attribute(env: gym.Env[Any, Any], request: tuple[str, Any]) -> None:
    env.set_wrapper_attr(*request)


def make_vector_env(
    task: Any,
    num_envs: int = 1,
    process_count: int | None = None,
    autoreset_mode: str | AutoresetMode = AutoresetMode.NEXT_STEP,
    **options: Any,
) -> TidyVectorEnv:
    """The entry point that `gym.make_vec` calls. `options` are those of `gym.make`."""
    # Gymnasium does not pass the id. A worker receives the spec, since it lacks the user's registrations.
    spec = next(
        (spec for spec in gym.registry.values() if spec.kwargs.get("task") == task),
        gym.spec(ENV_IDS["reach"]),
    )
    spec = replace(spec, kwargs={"task": task}, max_episode_steps=None)
    return TidyVectorEnv(partial(gym.make, spec, **options), num_envs, process_count, autoreset_mode)
