"""Run the suite, or resume it."""

import json
import platform
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import tidygym
from tidygym.agents.agent_registry import find_agent_file, make_agent_path_absolute
from tidygym.errors import check_integer
from tidygym.evaluation.benchmark.episodes import EpisodeOutcome, EpisodeRequest, run_benchmark_episode
from tidygym.evaluation.benchmark.journal import Journal
from tidygym.evaluation.benchmark.results import RESULT_NAME, RESULT_VERSION, summarize_suite, summarize_task
from tidygym.evaluation.benchmark.suite import FIRST_SEED, MAX_EPISODES, SUITE, SUITE_VERSION, select_tasks
from tidygym.evaluation.benchmark.tracks import PRIVILEGED_AGENT, AgentInterface, resolve_track
from tidygym.io.digests import compute_digest
from tidygym.io.files import replacing
from tidygym.io.parallel import run_isolated_jobs

_CRASH_REASON = "the worker process died in each attempt, by a crash or for lack of memory"


def run_benchmark(
    agent: str,
    output_directory: Path,
    task_names: Sequence[str] = (),
    episode_count: int | None = None,
    track: str | None = None,
    jobs: int | None = None,
    ray: str | None = None,
    on_progress: Callable[[int], None] = lambda _: None,
) -> dict[str, Any]:
    """Run the episodes that `output_directory` lacks, and write and return the result.

    `episode_count` replaces the default of each of `task_names`. `on_progress` receives the finished count.
    """
    seeds = list_seeds(task_names, episode_count)
    check_integer("jobs", 1 if jobs is None else jobs, 1, 1024)
    track, interfaces = resolve_track(agent, track)
    agent = make_agent_path_absolute(agent)
    settings = _describe_run(agent, track, interfaces)
    journal = Journal(output_directory, settings)
    keys = [(name, seed) for name in seeds for seed in seeds[name]]
    requests = []
    for name, seed in (key for key in keys if key not in journal.outcomes):
        if reason := interfaces[name].unsupported_reason:
            journal.append_outcome(name, EpisodeOutcome(seed, cause="unsupported", reason=reason))
        else:
            requests.append(EpisodeRequest(agent, name, seed, interfaces[name].options))
    on_progress(finished_count := len(keys) - len(requests))
    for request, outcome in run_isolated_jobs(run_benchmark_episode, requests, jobs, ray):
        journal.append_outcome(
            request.task, outcome or EpisodeOutcome(request.seed, False, "error", _CRASH_REASON)
        )
        on_progress(finished_count := finished_count + 1)
    tasks = {
        name: summarize_task(
            name, interfaces[name].options, [journal.outcomes[name, seed] for seed in seeds[name]]
        )
        for name in seeds
    }
    result = (
        settings
        | summarize_suite(tasks)
        | {
            "ignored_options": sorted(
                {option for name in seeds for option in interfaces[name].ignored_options}
            ),
            "platform": f"{platform.system()} {platform.machine()}",
            "cpu_time": sum(journal.outcomes[key].cpu_time for key in keys),
            "tasks": tasks,
        }
    )
    with replacing(output_directory / RESULT_NAME) as temporary_path:
        temporary_path.write_text(json.dumps(result, indent=1), "ascii")
    return result


def list_seeds(task_names: Sequence[str], episode_count: int | None) -> dict[str, range]:
    """Return the seeds of each selected task, by name."""
    check_integer("episodes", 1 if episode_count is None else episode_count, 1, MAX_EPISODES)
    return {
        task.name: range(FIRST_SEED, FIRST_SEED + (episode_count or task.episode_count))
        for task in select_tasks(task_names)
    }


def _describe_run(agent: str, track: str, interfaces: dict[str, AgentInterface]) -> dict[str, Any]:
    """Return the settings that all episodes in one directory must share."""
    supported_name = next(name for name, interface in interfaces.items() if not interface.unsupported_reason)
    package_paths = sorted(Path(tidygym.__file__).parent.rglob("*"))
    return {
        "version": RESULT_VERSION,
        "suite_version": SUITE_VERSION,
        "agent": agent,
        "agent_digest": compute_digest(
            find_agent_file(agent, SUITE[supported_name].env_id),
            {name: interface.options for name, interface in interfaces.items()},
        ),
        "track": track,
        "is_privileged": agent == PRIVILEGED_AGENT,
        "tidygym_version": version("tidygym"),
        "tidygym_digest": compute_digest([path for path in package_paths if path.suffix in (".py", ".onnx")]),
    }
