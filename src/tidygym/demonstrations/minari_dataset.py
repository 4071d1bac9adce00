"""Collect an agent's successful episodes as a Minari data set, verifying each by replay from its seed."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import gymnasium as gym
import minari
import numpy as np

from tidygym.demonstrations.collection import (
    CollectionConfig,
    DatasetSummary,
    Workers,
    open_output_directory,
    run_demonstration,
    stage_successful_episodes,
)
from tidygym.demonstrations.minari_storage import OBSERVATION_PREFIX, get_dataset_id, write_storage
from tidygym.demonstrations.staging import read_settings
from tidygym.demonstrations.trajectory import TrajectoryRecorder
from tidygym.envs.env import TidyEnv
from tidygym.envs.registry import make_registered_env
from tidygym.errors import InputError
from tidygym.geometry import Array

_INTERFACE_OPTIONS = (
    "obs_mode",
    "perception",
    "control",
    "image_size",
    "cameras",
    "segmentation",
    "point_cloud",
    "render_quality",
)


def collect_minari_dataset(
    config: CollectionConfig, output_directory: Path, workers: Workers, on_progress: Callable[[int], None]
) -> DatasetSummary:
    """Write `output_directory/data` atomically. Repeating an interrupted call resumes it."""
    output = open_output_directory(config, output_directory)
    if not output.is_complete:
        metadata = {"dataset_id": get_dataset_id(output_directory), "algorithm_name": config.agent}
        paths = stage_successful_episodes(config, output, partial(_open_writer, config), workers, on_progress)
        with make_registered_env(config.env_id, **config.options) as env:
            spaces = (env.observation_space, env.action_space)
            write_storage(output.data_directory, list(paths), spaces, env.spec, metadata)
    output.remove_staged_episodes()
    dataset = minari.MinariDataset(output.data_directory)
    return DatasetSummary(output.data_directory, int(dataset.total_episodes), int(dataset.total_steps))


class _ObservationHashWrapper(gym.ObservationWrapper[Any, Any, Any]):
    """Hashes all observations since the last reset."""

    def reset(self, **options: Any) -> Any:
        self.hasher = hashlib.sha1()
        return super().reset(**options)

    def observation(self, observation: Any) -> Any:
        for key in sorted(observation):
            self.hasher.update(observation[key].tobytes())
        return observation


@contextmanager
def _open_writer(config: CollectionConfig) -> Iterator[Callable[[int, BinaryIO], None]]:
    """An `EpisodeWriter` that writes a seed's episode as NPZ, with the actions that were executed."""
    with (
        _ObservationHashWrapper(make_registered_env(config.env_id, **config.options)) as env,
        _ObservationHashWrapper(make_registered_env(config.env_id, **config.options)) as replay_env,
    ):
        recorder = TrajectoryRecorder(env)

        def write_demonstration(seed: int, file: BinaryIO) -> None:
            if run_demonstration(config, recorder, seed):
                arrays: Any = _replay_episode(replay_env, seed, recorder.executed_actions)
                if env.hasher.digest() != replay_env.hasher.digest():
                    raise InputError(
                        f"the replay of seed {seed} diverged; the task must sample only from `rng`"
                    )
                np.savez(file, **arrays)

        yield write_demonstration


def _replay_episode(env: gym.Env[Any, Any], seed: int, actions: list[Array]) -> dict[str, Array]:
    initial_observation = env.reset(seed=seed)[0]
    next_observations, rewards, terminations, truncations, _ = zip(*map(env.step, actions), strict=True)
    arrays = {
        "actions": actions,
        "rewards": rewards,
        "terminations": terminations,
        "truncations": truncations,
    }
    arrays |= {
        OBSERVATION_PREFIX + key: [
            observation[key] for observation in (initial_observation, *next_observations)
        ]
        for key in initial_observation
    }
    return {name: np.array(values) for name, values in arrays.items()}


def read_interface_options(directory: Path) -> dict[str, Any]:
    """Return the `gym.make` arguments that define the observations and actions of the data set in `directory`."""
    _, _, options = _open_dataset(directory)
    return {"control": "cartesian"} | {name: options[name] for name in _INTERFACE_OPTIONS if name in options}


def _open_dataset(directory: Path) -> tuple[minari.MinariDataset, str, dict[str, Any]]:
    """Return the data set, and the id and options of its environment."""
    try:
        dataset = minari.MinariDataset(directory / "data")
    except (ValueError, KeyError) as error:
        raise InputError(f"{directory} is not a complete Minari data set ({error})") from None
    if dataset.env_spec:
        return dataset, dataset.env_spec.id, dataset.env_spec.kwargs
    settings = read_settings(directory)  # tidygym 0.1.0 stored no spec for a user's task
    return dataset, settings["env_id"].rpartition(":")[2], settings["options"]


def read_demonstrations(
    directory: Path, env_id: str, env: TidyEnv
) -> Iterator[tuple[dict[str, Array], Array]]:
    """Yield each episode's stacked observations and actions. Raise `InputError` if they do not match `env`."""
    dataset, dataset_env_id, options = _open_dataset(directory)
    actual_values = [
        dataset_env_id,
        options.get("control", "cartesian"),
        dataset.observation_space,
        dataset.action_space,
    ]
    expected_values = [env_id, env.control_name, env.observation_space, env.action_space]
    for name, actual, expected in zip(
        ("environment", "control", "observation space", "action space"),
        actual_values,
        expected_values,
        strict=True,
    ):
        if actual != expected:
            raise InputError(f"{directory} has {name} {actual}, but this run requires {expected}")
    return ((episode.observations, episode.actions) for episode in dataset)
