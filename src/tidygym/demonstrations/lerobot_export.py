"""Write LeRobot data sets: from an agent's episodes, from stored trajectories, or from the logs of deployments."""

import importlib.util
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, cast

import gymnasium as gym

from tidygym.agents.agent_registry import AGENT_NAMES, resolve_env_options
from tidygym.demonstrations.collection import (
    CollectionConfig,
    DatasetSummary,
    Workers,
    open_output_directory,
    run_demonstration,
    stage_successful_episodes,
)
from tidygym.demonstrations.episode_file import write_episode
from tidygym.demonstrations.rendering import TrajectoryRenderer
from tidygym.demonstrations.sources import EnvDescription
from tidygym.demonstrations.staging import EpisodeWriter, StagedDirectory
from tidygym.demonstrations.trajectory import Trajectory, TrajectoryRecorder
from tidygym.envs.digests import compute_env_digests
from tidygym.envs.env import TidyEnv
from tidygym.envs.lerobot_interface import ActionForm, LeRobotInterface
from tidygym.envs.registry import make_registered_env
from tidygym.errors import InputError
from tidygym.io.documents import read_document

if importlib.util.find_spec("lerobot") is None:  # fail before any episode is run, without the slow import
    raise ModuleNotFoundError(name="lerobot")


def collect_lerobot_dataset(
    config: CollectionConfig, output_directory: Path, workers: Workers, on_progress: Callable[[int], None]
) -> DatasetSummary:
    """Write `output_directory/data` atomically. `config.options` select the images, whatever the agent observes."""
    description = EnvDescription(config.env_id, {"obs_mode": "rgb"} | config.options)
    make_image_env(description).close()
    output = open_output_directory(config, output_directory)
    open_writer = partial(_open_collection_writer, config, description)
    paths = stage_successful_episodes(config, output, open_writer, workers, on_progress)
    return _complete_dataset(output, paths, description)


def convert_episodes[T](
    description: EnvDescription,
    open_writer: EpisodeWriter[T],
    items: Sequence[T],
    settings: dict[str, Any],
    output_directory: Path,
    workers: Workers,
    on_progress: Callable[[int], None],
) -> DatasetSummary:
    """Write one episode for each of `items`. A resumed run must have the same `settings`, which identify them."""
    with make_image_env(description) as env:
        digests = compute_env_digests(cast(TidyEnv, env.unwrapped), description.options)
    settings = settings | vars(description) | {"episodes": len(items), "data_digests": digests}
    output = StagedDirectory(output_directory, settings)

    def stage_episodes() -> Generator[Path]:
        paths = output.stage_episodes(open_writer, enumerate(items), workers.count, workers.ray_address)
        for episode_count, path in enumerate(paths, 1):
            on_progress(episode_count)
            yield path

    return _complete_dataset(output, stage_episodes(), description)


def make_image_env(description: EnvDescription) -> gym.Env[Any, Any]:
    """Return the environment of `description`. Raise `InputError` unless a LeRobot data set can hold its episodes."""
    env = make_registered_env(description.env_id, **description.options)
    tidy_env = cast(TidyEnv, env.unwrapped)
    LeRobotInterface(tidy_env)
    if (width := tidy_env.intrinsics.width) % 2 + (height := tidy_env.intrinsics.height) % 2:
        raise InputError(f"video requires an even width and height, but image_size is {width} × {height}")
    return env


@contextmanager
def open_trajectory_writer(
    description: EnvDescription, action_form: ActionForm
) -> Iterator[Callable[[Trajectory, BinaryIO], None]]:
    """An `EpisodeWriter` that renders trajectories."""
    with make_image_env(description) as env:
        renderer = TrajectoryRenderer(env, action_form)
        yield lambda trajectory, file: write_episode(file, *renderer.render_episode(trajectory))


@contextmanager
def _open_collection_writer(
    config: CollectionConfig, description: EnvDescription
) -> Iterator[Callable[[int, BinaryIO], None]]:
    """The agent acts in an environment of its own, so that only successful episodes are rendered."""
    options = config.options
    if config.agent in AGENT_NAMES:  # these read no image observation
        options = {
            name: value
            for name, value in options.items()
            if name not in ("obs_mode", "image_size", "cameras")
        }
    options = resolve_env_options(config.agent, config.env_id, options)
    if options.get("control", "cartesian") != description.options.get("control", "cartesian"):
        raise InputError(
            f"agent {config.agent} uses {options['control']} control; pass that with --set control"
        )
    with (
        TrajectoryRecorder(make_registered_env(config.env_id, **options)) as recorder,
        open_trajectory_writer(description, config.actions) as write_trajectory,
    ):

        def write_demonstration(seed: int, file: BinaryIO) -> None:
            if run_demonstration(config, recorder, seed):
                write_trajectory(recorder.get_trajectory(), file)

        yield write_demonstration


def _complete_dataset(
    output: StagedDirectory, paths: Generator[Path], description: EnvDescription
) -> DatasetSummary:
    """Add `paths` to the data set while the workers write the later ones."""
    with closing(paths):
        if not output.is_complete:
            first_path = next(paths)  # starts the workers, which run during the import
            from tidygym.demonstrations.lerobot_dataset import write_dataset

            temporary_directory = output.staging_directory / "assembly"
            write_dataset(output.data_directory, chain([first_path], paths), temporary_directory, description)
    output.remove_staged_episodes()
    info = read_document(output.data_directory / "meta/info.json")
    return DatasetSummary(output.data_directory, info["total_episodes"], info["total_frames"])
