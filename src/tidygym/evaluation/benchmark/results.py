"""The result file of a run: its summary statistics, and reading it back to load one episode."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from tidygym.errors import InputError, check_choice, check_version, wrap_parse_errors
from tidygym.evaluation.benchmark.episodes import (
    CAUSES,
    INFO_METRICS,
    EpisodeOutcome,
    EpisodeRequest,
    compute_scene_digest,
)
from tidygym.evaluation.benchmark.suite import SUITE, SUITE_VERSION, select_tasks
from tidygym.evaluation.benchmark.tracks import check_interface_options
from tidygym.evaluation.success_rate import compute_wilson_interval
from tidygym.io.documents import read_document

RESULT_NAME, RESULT_VERSION = "result.json", 1


def summarize_task(name: str, options: dict[str, Any], outcomes: Sequence[EpisodeOutcome]) -> dict[str, Any]:
    """Return the result's entry for the task `name`, in which the agent had the `gym.make` arguments `options`."""
    success_count = sum(outcome.success for outcome in outcomes)
    return {
        "env_id": SUITE[name].env_id,
        "difficulty": SUITE[name].difficulty,
        "options": options,
        "episode_count": len(outcomes),
        "success_rate": success_count / len(outcomes),
        "interval": list(compute_wilson_interval(success_count, len(outcomes))),
        **{key: float(np.mean([getattr(outcome, key) for outcome in outcomes])) for key in INFO_METRICS},
        "causes": {cause: sum(outcome.cause == cause for outcome in outcomes) for cause in CAUSES},
        # Without the CPU time, a resumed run's entry equals that of an uninterrupted run.
        "episodes": [
            {key: value for key, value in asdict(outcome).items() if key != "cpu_time"}
            for outcome in outcomes
        ],
    }


def summarize_suite(tasks: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    """Return the mean success rate of `tasks`, entries of `summarize_task`, and whether they are the default suite.

    Its 95% interval combines the tasks' intervals by the method of variance estimates recovery (MOVER).
    """
    rates = [task["success_rate"] for task in tasks.values()]
    lows, highs = zip(*(task["interval"] for task in tasks.values()), strict=True)
    mean, task_count = sum(rates) / len(rates), len(rates)
    episode_counts = {name: task["episode_count"] for name, task in tasks.items()}
    return {
        "is_complete": all(episode_counts.get(name, 0) >= task.episode_count for name, task in SUITE.items()),
        "success_rate": mean,
        "interval": [mean - math.dist(rates, lows) / task_count, mean + math.dist(rates, highs) / task_count],
    }


@dataclass(frozen=True)
class StoredResult:
    """The parts of the result file at `path` that identify its episodes. Mappings are by task name, then by seed."""

    path: Path
    suite_version: int
    agent: str
    track: str
    is_privileged: bool
    options: dict[str, dict[str, Any]]
    outcomes: dict[str, dict[int, EpisodeOutcome]]

    @classmethod
    def from_path(cls, path: str | Path) -> StoredResult:
        """Read a result file, or that of a run's directory."""
        path = Path(path, RESULT_NAME) if Path(path).is_dir() else Path(path)
        document = read_document(path, "json")
        if not (isinstance(document, dict) and "suite_version" in document):
            raise InputError(f"{path} is not a result of `tidygym benchmark`")
        with wrap_parse_errors(path):
            check_version(path, document["version"], RESULT_VERSION)
            tasks = document["tasks"]
            return cls(
                path,
                int(document["suite_version"]),
                str(document["agent"]),
                str(document["track"]),
                bool(document["is_privileged"]),
                {name: dict(task["options"]) for name, task in tasks.items()},
                {
                    name: {entry["seed"]: EpisodeOutcome.from_json(entry) for entry in task["episodes"]}
                    for name, task in tasks.items()
                },
            )

    def find_episode(self, task: str, seed: int) -> tuple[EpisodeRequest, EpisodeOutcome]:
        """Return the request and the outcome of an episode. `task` may have any letter case."""
        if self.suite_version != SUITE_VERSION:
            raise InputError(
                f"{self.path} has suite version {self.suite_version}, but this tidygym has version {SUITE_VERSION}"
            )
        check_choice(f"task of {self.path}:", task.lower(), [name.lower() for name in self.outcomes])
        name = select_tasks([task])[0].name
        if seed not in (outcomes := self.outcomes.get(name, {})):
            raise InputError(
                f"{self.path} has no seed {seed} of {name}; its seeds are {min(outcomes, default=None)} to "
                f"{max(outcomes, default=None)}"
            )
        check_interface_options(self.options[name])
        return EpisodeRequest(self.agent, name, seed, self.options[name]), outcomes[seed]


def load_episode(
    path: str | Path, task: str, seed: int, options: dict[str, Any] | None = None
) -> tuple[gym.Env[Any, Any], dict[str, Any], dict[str, Any]]:
    """Return an environment that is reset to an episode of the result at `path`, with its observation and `info`.

    `options` replace the recorded agent's `gym.make` arguments. Raise `InputError` if the scene differs from the
    recorded one.
    """
    request, outcome = StoredResult.from_path(path).find_episode(task, seed)
    env = (request if options is None else replace(request, options=options)).make_env()
    observation, info = env.reset(seed=seed)
    if outcome.scene_digest not in ("", digest := compute_scene_digest(env)):
        env.close()
        raise InputError(
            f"the scene of {request.task} with seed {seed} has the digest {digest}, but {path} records "
            f"{outcome.scene_digest}; use the tidygym version and the platform that wrote the result"
        )
    return env, observation, info
