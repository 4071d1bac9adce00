"""Run an agent on consecutive seeds, and stage its successful episodes for either data set format."""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import MISSING, dataclass, fields
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np

from tidygym.agents.agent_registry import find_agent_file
from tidygym.agents.episode_loop import run_episode
from tidygym.demonstrations.disturbances import Disturbances
from tidygym.demonstrations.staging import SETTINGS_FILE, EpisodeWriter, StagedDirectory, read_settings
from tidygym.demonstrations.trajectory import TrajectoryRecorder
from tidygym.demonstrations.varied_oracle import run_varied_oracle
from tidygym.envs.digests import compute_env_digests
from tidygym.envs.env import TidyEnv
from tidygym.envs.lerobot_interface import ActionForm
from tidygym.envs.registry import make_registered_env
from tidygym.errors import InputError, check_range
from tidygym.io.digests import compute_digest

_DEFAULT_SEED = 2_000_000  # above the seeds of `evaluate` and of the benchmark


@dataclass(frozen=True)
class CollectionConfig:
    """Consecutive seeds from `seed` are run until `episodes` succeed. See `tidygym.cli.collect` for the fields."""

    env_id: str
    options: dict[str, Any]
    agent: str
    episodes: int
    seed: int
    format: Literal["minari", "lerobot"] = "minari"
    motion: Literal["planned", "varied"] = "planned"
    perturb: float = 0.0
    actions: ActionForm = "velocity"

    def __post_init__(self) -> None:
        check_range("--perturb", self.perturb, 0, 1)
        if self.motion == "varied" and self.agent != "oracle":
            raise InputError(f"--motion varied requires --agent oracle, not {self.agent}")
        if self.options.get("control") == "primitive" and (self.perturb or self.motion == "varied"):
            raise InputError(
                "--perturb and --motion varied require cartesian or joint control, not primitive"
            )
        if self.actions == "pose" and self.format != "lerobot":
            raise InputError("--actions pose requires --format lerobot")


@dataclass(frozen=True)
class Workers:
    """The number of local processes, by default one per core, or the address of a Ray cluster."""

    count: int | None = None
    ray_address: str | None = None


@dataclass(frozen=True)
class DatasetSummary:
    root: Path
    episode_count: int
    step_count: int


def get_default_seed(directory: Path) -> int:
    """Return the first seed of the collection in `directory`, or `_DEFAULT_SEED` if there is none."""
    settings = read_settings(directory) if (directory / SETTINGS_FILE).exists() else {}
    seed: int = settings.get("seed", _DEFAULT_SEED)
    return seed


def open_output_directory(config: CollectionConfig, directory: Path) -> StagedDirectory:
    """Raise `InputError` unless `directory` is empty or holds a collection with `config` and the same input files."""
    with make_registered_env(config.env_id, **config.options) as env:
        digests = compute_env_digests(cast(TidyEnv, env.unwrapped), config.options)
    if agent_file := find_agent_file(config.agent, config.env_id):
        digests["agent"] = compute_digest(agent_file)
    defaults = {field.name: field.default for field in fields(config) if field.default is not MISSING}
    return StagedDirectory(directory, {"data_digests": digests, **vars(config)}, defaults)


def stage_successful_episodes(
    config: CollectionConfig,
    output: StagedDirectory,
    open_writer: EpisodeWriter[int],
    workers: Workers,
    on_progress: Callable[[int], None],
) -> Generator[Path]:
    """Yield the files of the first `config.episodes` successes. Raise `InputError` if the agent fails too often."""
    seeds, success_count = range(config.seed, config.seed + 3 * config.episodes + 10), 0
    items = ((seed, seed) for seed in seeds)
    with closing(output.stage_episodes(open_writer, items, workers.count, workers.ray_address)) as paths:
        for success_count, path in enumerate(paths, 1):
            on_progress(success_count)
            yield path
            if success_count == config.episodes:
                return
    raise InputError(
        f"agent {config.agent} succeeded in only {success_count} of {len(seeds)} episodes; "
        f"{config.episodes} successes are required"
    )


def run_demonstration(config: CollectionConfig, recorder: TrajectoryRecorder, seed: int) -> bool:
    """Run the episode of `seed` in `recorder`, and return whether it succeeded."""
    assert recorder.spec is not None and recorder.spec.max_episode_steps is not None
    rng = np.random.default_rng([seed, 5])
    is_perturbed = rng.random() < config.perturb
    recorder.disturbances = Disturbances(rng, recorder.spec.max_episode_steps) if is_perturbed else None
    is_varied = config.motion == "varied"
    episode = run_varied_oracle(recorder, seed) if is_varied else run_episode(recorder, config.agent, seed)
    return bool(episode.info["is_success"] and episode.actions)
