"""A group of environments that one process steps in sequence."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium.vector import AutoresetMode

from tidygym.geometry import Array

type EnvFactory = Callable[[], gym.Env[Any, Any]]
type Batch = dict[str, Array]
"""For each observation key, an array with one row per environment."""


class Transition(NamedTuple):
    """One environment's result. If it was reset in the same step, `info` has "final_obs" and "final_info"."""

    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]


class Shard:
    """`reset` and `step` write every environment's latest observation to `output`, which the owner sets."""

    def __init__(self, create_env: EnvFactory, env_count: int) -> None:
        self.envs = [create_env() for _ in range(env_count)]
        self.output: Batch = {}
        self._observations: list[Any] = [None] * env_count
        self._is_done = [False] * env_count

    def reset(self, requests: Sequence[dict[str, Any] | None]) -> list[dict[str, Any]]:
        """Reset each environment with its keyword arguments in `requests`, unless those are None. Return the infos."""
        infos: list[dict[str, Any]] = [{} for _ in requests]
        for index, arguments in enumerate(requests):
            if arguments is not None:
                self._observations[index], infos[index] = self.envs[index].reset(**arguments)
                self._is_done[index] = False
        self._write_observations()
        return infos

    def step(self, actions: Array, autoreset_mode: str) -> list[tuple[Any, ...]]:
        """Return the fields of each environment's `Transition`, as plain tuples, which unpickle faster."""
        resets_next_step = autoreset_mode == AutoresetMode.NEXT_STEP.value
        resets_same_step = autoreset_mode == AutoresetMode.SAME_STEP.value
        transitions = []
        for index, (env, action) in enumerate(zip(self.envs, actions, strict=True)):
            if resets_next_step and self._is_done[index]:
                observation, info = env.reset()
                reward: Any = 0.0
                terminated = truncated = False
            else:
                observation, reward, terminated, truncated, info = env.step(action)
            self._is_done[index] = terminated or truncated
            if resets_same_step and self._is_done[index]:
                final_entries = {"final_obs": observation, "final_info": info}
                observation, info = env.reset()
                info, self._is_done[index] = final_entries | info, False
            self._observations[index] = observation
            transitions.append((reward, terminated, truncated, info))
        self._write_observations()
        return transitions

    def apply(self, function: Callable[[Any, Any], Any], arguments: dict[int, Any]) -> list[Any]:
        """Return `function(env, argument)` for each environment's index and argument in `arguments`."""
        return [function(self.envs[index], argument) for index, argument in arguments.items()]

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _write_observations(self) -> None:
        for key, rows in self.output.items():
            for index, observation in enumerate(self._observations):
                rows[index] = observation[key]
