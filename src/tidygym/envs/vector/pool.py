"""Environments that are divided between the calling process and worker processes."""

import os
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, cast

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from tidygym.envs.vector.shard import Batch, EnvFactory, Shard, Transition
from tidygym.envs.vector.shared_batch import BatchLayout, create_batch_file, map_batch
from tidygym.envs.vector.worker import Worker
from tidygym.errors import InputError, check_integer
from tidygym.geometry import Array

_MAX_ENV_COUNT = 2**16


class EnvPool:
    """`env_count` environments in `process_count` processes, by default one per core.

    The calling process is one of them, and has `first_env`. Each batch takes one request and one reply per worker.
    """

    def __init__(self, create_env: EnvFactory, env_count: int, process_count: int | None = None) -> None:
        check_integer("num_envs", env_count, 1, _MAX_ENV_COUNT)
        if process_count is None:
            from joblib import cpu_count

            process_count = cpu_count()
        check_integer("process_count", process_count, 1, _MAX_ENV_COUNT)
        self.env_count, process_count = env_count, min(process_count, env_count)
        boundaries = [index * env_count // process_count for index in range(process_count + 1)]
        self._slices = [slice(*pair) for pair in pairwise(boundaries)]
        self.workers: list[Worker] = []
        self._paths: list[Path] = []
        self._stop_workers = weakref.finalize(self, _stop_workers, os.getpid(), self.workers, self._paths)
        self._has_observation = [False] * env_count
        try:
            self._start_shards(create_env)
        except BaseException:
            self._stop_workers()
            raise

    def _start_shards(self, create_env: EnvFactory) -> None:
        counts = [rows.stop - rows.start for rows in self._slices]
        for count in counts[1:]:
            self.workers.append(Worker())
            self.workers[-1].send_request("create_shard", create_env, count)
        self._shard = Shard(create_env, counts[0])
        self.first_env = self._shard.envs[0]
        self._layout = self._get_layout(self.env_count)
        self._shared_batches = []
        for worker, count in zip(self.workers, counts[1:], strict=True):
            worker.receive_reply()
            layout = self._get_layout(count)
            self._paths.append(create_batch_file(layout))
            self._shared_batches.append(map_batch(self._paths[-1], layout))
            worker.send_request("map_output", self._paths[-1], layout)
            worker.receive_reply()
        _delete_files(self._paths)

    def _get_layout(self, count: int) -> BatchLayout:
        spaces = cast(gym.spaces.Dict, self.first_env.observation_space)
        return {key: ((count, *(space.shape or ())), str(space.dtype)) for key, space in spaces.items()}

    def reset(self, requests: Sequence[dict[str, Any] | None]) -> tuple[Batch, list[dict[str, Any]]]:
        """Reset each environment with its keyword arguments in `requests`, unless those are None."""
        has_observation = [
            exists or request is not None
            for exists, request in zip(self._has_observation, requests, strict=True)
        ]
        if not all(has_observation):
            raise gym.error.ResetNeeded("the first reset() must include every environment")
        result = self._call_shards("reset", requests)
        self._has_observation = has_observation
        return result

    def step(self, actions: Array, autoreset_mode: AutoresetMode) -> tuple[Batch, list[Transition]]:
        """Step each environment with its row of `actions`. If any row is invalid, none is stepped."""
        if not self._has_observation[0]:
            raise gym.error.ResetNeeded("call reset() first")
        expected_shape = (self.env_count, *(self.first_env.action_space.shape or ()))
        try:
            values = np.asarray(actions, float)
        except TypeError, ValueError:
            raise InputError(f"actions must be an array of shape {expected_shape}, not {actions!r}") from None
        if values.shape != expected_shape:
            raise InputError(f"actions must have shape {expected_shape}, not {values.shape}")
        if not np.isfinite(values).all():
            rows = np.flatnonzero(~np.isfinite(values).all(axis=1)).tolist()
            raise InputError(f"actions contain NaN or infinity, in rows {rows}")
        observations, results = self._call_shards("step", values, autoreset_mode.value)
        return observations, list(map(Transition._make, results))

    def _call_shards(self, method_name: str, rows: Any, *arguments: Any) -> tuple[Batch, list[Any]]:
        """Call a method of each shard with its slice of `rows`. Return new observation arrays and the results."""
        self._check_open()
        for worker, indices in zip(self.workers, self._slices[1:], strict=True):
            worker.send_request(method_name, rows[indices], *arguments)
        observations = {key: np.empty(*entry) for key, entry in self._layout.items()}
        self._shard.output = {key: array[self._slices[0]] for key, array in observations.items()}
        results = getattr(self._shard, method_name)(rows[self._slices[0]], *arguments)
        for worker, indices, batch in zip(self.workers, self._slices[1:], self._shared_batches, strict=True):
            results += worker.receive_reply()
            for key, array in batch.items():
                observations[key][indices] = array
        return observations, results

    def apply(self, function: Callable[[Any, Any], Any], arguments: dict[int, Any]) -> dict[int, Any]:
        """Return `function(env, argument)` for each environment's index and argument in `arguments`."""
        self._check_open()
        groups = [
            {
                index - rows.start: arguments[index]
                for index in sorted(arguments)
                if rows.start <= index < rows.stop
            }
            for rows in self._slices
        ]
        requests = [(worker, group) for worker, group in zip(self.workers, groups[1:], strict=True) if group]
        for worker, group in requests:
            worker.send_request("apply", function, group)
        results = self._shard.apply(function, groups[0])
        for worker, _ in requests:
            results += worker.receive_reply()
        return dict(zip(sorted(arguments), results, strict=True))

    def _check_open(self) -> None:
        if not self._stop_workers.alive:
            raise gym.error.ClosedEnvironmentError("the vector environment is closed")

    def close(self) -> None:
        self._shared_batches = []
        self._stop_workers()
        self._shard.close()


def _stop_workers(owner_pid: int, workers: list[Worker], paths: list[Path]) -> None:
    if os.getpid() == owner_pid:  # a fork of the owner also runs finalizers
        for worker in workers:
            worker.close()
        _delete_files(paths)


def _delete_files(paths: list[Path]) -> None:
    for path in paths:
        with suppress(PermissionError):  # Windows deletes a file only once it is unmapped
            path.unlink(missing_ok=True)
