"""The HTML report of a run, with clips of a few episodes."""

import itertools
import math
import shlex
import tempfile
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

from tidygym.agents.agent_registry import AGENT_NAMES
from tidygym.evaluation.benchmark.episodes import CAUSES, EpisodeRequest
from tidygym.evaluation.diagnosis import FAILURE_CAUSES
from tidygym.evaluation.html_elements import format_rate_interval, format_table, format_video, write_page
from tidygym.evaluation.video_recording import record_episode
from tidygym.io.files import replacing
from tidygym.io.parallel import run_isolated_jobs

REPORT_NAME = "report.html"
TASK_COLUMNS = ("Task", "Episodes", "Success", "95% interval", "Goal completion")
_MEAN_COLUMNS = {
    "Disturbed": "disturbed",
    "Dropped": "dropped",
    "Hit hard": "hard_contacts",
    "Robot time, s": "robot_time",
}
_MAX_CLIP_SECONDS = 8
"""A longer episode is sped up to this duration, which bounds the time for rendering it."""


@dataclass(frozen=True)
class _Clip:
    request: EpisodeRequest
    outcome: dict[str, Any]

    @property
    def speed(self) -> int:
        return max(math.ceil(float(self.outcome["robot_time"]) / _MAX_CLIP_SECONDS), 2)

    def get_path(self, directory: Path) -> Path:
        return directory / "clips" / f"{self.request.task.lower()}-{self.request.seed}.mp4"


def format_task_row(name: str, task: dict[str, Any]) -> tuple[str, ...]:
    """Return the cells of `TASK_COLUMNS` for the entry `task` of a result."""
    rate, interval = f"{task['success_rate']:.1%}", format_rate_interval(task["interval"])
    return name, str(task["episode_count"]), rate, interval, f"{task['goal_completion']:.2f}"


def list_summary_lines(result: dict[str, Any]) -> list[str]:
    """Return the sentences that state the score of `result`, and what limits its comparison with others."""
    lines = [
        f"Suite version {result['suite_version']}, track {result['track']}. Mean success over the tasks: "
        f"{result['success_rate']:.1%} (95% interval {format_rate_interval(result['interval'])})."
    ]
    if result["is_privileged"]:
        lines.append("Privileged: this agent reads the simulator and the goal's conditions.")
    if not result["is_complete"]:
        lines.append("Partial: this run has fewer tasks or episodes than the suite.")
    if result["ignored_options"]:
        lines.append(f"The agent's options {', '.join(result['ignored_options'])} were not applied.")
    for cause in sorted(CAUSES.keys() - FAILURE_CAUSES.keys()):
        if failures := [(name, entry) for name, entry in _list_episodes(result) if entry["cause"] == cause]:
            name, entry = failures[0]
            lines.append(
                f'Episodes with the cause "{cause}": {len(failures)}. The first, in {name}: {entry["reason"]}'
            )
    return lines


def write_report(
    directory: Path, result: dict[str, Any], clip_count: int, jobs: int | None = None, ray: str | None = None
) -> None:
    """Write the report of `result` to `directory`. Up to `clip_count` episodes are run again to record clips."""
    tasks = result["tasks"]
    task_rows = [
        (*format_task_row(name, task), *(f"{task[key]:.2f}" for key in _MEAN_COLUMNS.values()))
        for name, task in tasks.items()
    ]
    elements = [
        *(f"<p>{escape(line)}</p>" for line in list_summary_lines(result)),
        format_table((*TASK_COLUMNS, *_MEAN_COLUMNS), task_rows),
        "<p>Goal completion is the fraction of the goal's conditions that hold at the end. Disturbed, dropped and hit "
        "hard are numbers of bodies. These and the robot's time are means over all episodes.</p>",
        "<h2>Failures by cause</h2>",
        format_table(("Task", *CAUSES), [(name, *task["causes"].values()) for name, task in tasks.items()]),
        format_table(("Cause", "Meaning"), CAUSES.items()),
        *_format_clips(directory, _select_clips(result, clip_count), jobs, ray),
        "<h2>All failures</h2><p>To replay an episode, run its command in the working directory of the benchmark.</p>",
    ]
    for name, task in tasks.items():
        if failures := [
            _format_episode(directory, result["agent"], name, entry)
            for entry in task["episodes"]
            if not entry["success"]
        ]:
            elements += [
                f"<details><summary>{name}: {len(failures)}</summary><p>{'<p>'.join(failures)}</details>"
            ]
    write_page(directory / REPORT_NAME, f"{result['agent']} on the tidygym benchmark", elements)


def _list_episodes(result: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    return [(name, entry) for name, task in result["tasks"].items() for entry in task["episodes"]]


def _select_clips(result: dict[str, Any], clip_count: int) -> list[_Clip]:
    """Return a success and a failure of each cause in turn, from different tasks, starting with the suite's last.

    Of a task's episodes with one cause, it is the shortest, which is the quickest to run again.
    """
    episodes = [
        (name, entry)
        for name, task in reversed(result["tasks"].items())
        for entry in sorted(task["episodes"], key=lambda entry: -entry["robot_time"])
    ]
    groups = [
        {name: entry for name, entry in episodes if entry["cause"] == cause}.items()
        for cause in ("", *FAILURE_CAUSES)
    ]
    selected = [item for items in itertools.zip_longest(*groups) for item in items if item][:clip_count]
    return [
        _Clip(EpisodeRequest(result["agent"], name, entry["seed"], result["tasks"][name]["options"]), entry)
        for name, entry in selected
    ]


def _format_clips(directory: Path, clips: list[_Clip], jobs: int | None, ray: str | None) -> list[str]:
    """Record those of `clips` that `directory` lacks, and return the report's section."""
    missing_clips = [clip for clip in clips if not clip.get_path(directory).exists()]
    for clip, video in run_isolated_jobs(_record_clip, missing_clips, jobs, ray):
        if video:
            with replacing(clip.get_path(directory)) as temporary_path:
                temporary_path.write_bytes(video)
    elements = ["<h2>Clips</h2><p>Each clip shows a second run of its episode.</p>"] if clips else []
    for clip in clips:
        caption = _format_episode(directory, clip.request.agent, clip.request.task, clip.outcome)
        path = clip.get_path(directory)
        elements.append(
            format_video(path, f"At {clip.speed}× speed. {caption}")
            if path.exists()
            else f"<p>The second run ended in an error, so there is no clip. {caption}</p>"
        )
    return elements


def _record_clip(clip: _Clip) -> bytes | None:
    """Return the contents of an MP4 file, or None if the episode raises an exception."""
    request = clip.request
    try:
        with request.make_env() as env, tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "clip.mp4")
            record_episode(
                env, request.agent, request.seed, path, compact=True, quality="fast", speed=clip.speed
            )
            video = path.read_bytes()
    except Exception:  # a nondeterministic agent can fail here, and its result is already complete
        return None
    return video


def _format_episode(directory: Path, agent: str, task_name: str, entry: dict[str, Any]) -> str:
    arguments = [str(directory.absolute()), "--task", task_name, "--seed", str(entry["seed"])]
    command = shlex.join(["tidygym", "episode", *arguments, *["--agent", agent] * (agent not in AGENT_NAMES)])
    status = "Solved." if entry["success"] else "Failed, {cause}: {reason}".format(**entry)
    text = " ".join(
        [
            f"{task_name}, seed {entry['seed']}.",
            *[f"“{entry['instruction']}”"] * bool(entry["instruction"]),
            status,
        ]
    )
    return f"{escape(text)}<br><code>{escape(command)}</code>"
