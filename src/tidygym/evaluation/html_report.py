"""Write an evaluation result as a self-contained HTML file."""

import json
import math
import shlex
import tempfile
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import Any

from tidygym.agents.agent_registry import make_agent_path_absolute
from tidygym.agents.perturbations import PerturbationConfig
from tidygym.envs.registry import make_registered_env
from tidygym.evaluation.diagnosis import FAILURE_CAUSES
from tidygym.evaluation.html_elements import format_rate_interval, format_table, format_video, write_page
from tidygym.evaluation.object_report import OBJECT_COLUMNS, format_object_rows
from tidygym.evaluation.success_rate import NOT_HELD_OUT_NOTICE, compute_wilson_interval
from tidygym.evaluation.video_recording import record_episode

_CLIPS_PER_CAUSE = 2
_METRICS = {
    "goal_completion": (
        "Goal completion",
        "The fraction of goal conditions satisfied at the end. 1 is best.",
    ),
    "fixed_strict": (
        "Fixed, strict",
        "The fraction of goal conditions satisfied at the end, or 0 if another object was disturbed. 1 is best.",
    ),
    "misplaced": (
        "Misplaced",
        "Unsatisfied conditions plus disturbed objects at the end, divided by the number of conditions. 0 is best.",
    ),
    "steps": ("Steps", "Actions in an episode. One takes 40 ms, or is a whole skill with primitive control."),
}
"""The label and the description of each mean in the result."""
_OPTION_DESCRIPTIONS = {
    "split": "The set of shapes that scenes are sampled from. Agents are trained on train.",
    "randomise": "Domain randomisation of the scene, the sensor and the action delay.",
    "furniture": "The mesh files that replace the procedural furniture.",
    "objects": "The mesh files that replace the procedural objects.",
    "up": "The up axis of the mesh files.",
    "units": "The length unit of the mesh files.",
    "height": "The height in metres to which the meshes are scaled.",
    "obs_mode": "What the environment's observation contains.",
    "perception": "Whether a perception observation is detected or taken from the true state.",
    "control": "What an action commands.",
    "reward": "Whether the reward is sparse or dense. It does not affect success.",
    "camera": "The simulated sensor.",
    "image_size": "The size of the observation's images, in pixels.",
    "cameras": "The cameras whose images the observation contains.",
    "render_quality": "Whether images have shadows, anti-aliasing and the colour sensor's noise.",
    "robot": "The robot preset.",
    "cell": "The cell file that describes the robot and the camera.",
    "max_episode_steps": "The time limit, in steps.",
}


def write_report(
    path: Path, result: dict[str, Any], options: dict[str, Any], perturbations: PerturbationConfig
) -> None:
    """Write `result`, which `evaluate_agent` returned for `options` and `perturbations`, to `path`.

    Up to `_CLIPS_PER_CAUSE` failed episodes per cause are run again to record videos.
    """
    episode_count = result["episodes"]
    causes = [
        (
            cause,
            failure_count,
            format_rate_interval(compute_wilson_interval(failure_count, episode_count)),
            FAILURE_CAUSES[cause],
        )
        for cause, failure_count in result["causes"].items()
    ]
    elements = [
        f"<p>{episode_count} episodes from seed {result['seed']}.</p>",
        "" if result["held_out"] else f"<p><strong>{NOT_HELD_OUT_NOTICE}</strong></p>",
        format_table(("Metric", "Mean", "95% interval", "Meaning"), _list_metrics(result)),
        "<h2>Settings</h2><p>All others have their defaults.</p>",
        format_table(("Setting", "Value", "Meaning"), _list_settings(options, perturbations)),
        "<h2>Failures by cause</h2>",
        format_table(("Cause", "Episodes", "95% interval of the rate", "Meaning"), causes),
    ]
    if result["objects"]:
        elements += ["<h2>Objects</h2>", format_table(OBJECT_COLUMNS, format_object_rows(result["objects"]))]
    if result["failures"]:
        elements += [
            "<h2>Failed episodes</h2><p>To replay an episode, run its command in the directory of the evaluation, "
            "and click Run. The clips play at twice the real speed.</p>",
            *_record_failure_clips(result, options, perturbations),
            "<h2>All failures</h2>",
            *(f"<p>{_format_failure(f, result, options, perturbations)}</p>" for f in result["failures"]),
        ]
    write_page(path, f"{result['agent']} on {result['env_id']}", elements)


def _list_metrics(result: dict[str, Any]) -> Sequence[tuple[str, ...]]:
    success_row = (
        "Success",
        f"{result['success_rate']:.1%}",
        format_rate_interval(result["interval"]),
        "Episodes that end with the whole goal satisfied, and no other object disturbed.",
    )
    return [success_row] + [
        (label, f"{result[key]:.4g}", "{:.4g}\xa0to\xa0{:.4g}".format(*result["intervals"][key]), description)
        for key, (label, description) in _METRICS.items()
    ]


def _list_settings(options: dict[str, Any], perturbations: PerturbationConfig) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = [
        (
            name,
            _format_value(value),
            _OPTION_DESCRIPTIONS.get(name, "An option of the task, passed to gym.make."),
        )
        for name, value in options.items()
    ]
    if calibration_error := _format_calibration_error(perturbations):
        rows.append(
            (
                "calibration error",
                "{} mm and {}°".format(*calibration_error),
                "The error of the camera pose that a camera-based agent receives, in a random direction.",
            )
        )
    if perturbations.force_drop:
        rows.append(("knock", "true", "The first object that is carried is knocked out of the gripper."))
    if perturbations.true_masks:
        rows.append(
            ("true masks", "true", "The agent receives the simulator's masks in place of the detector's.")
        )
    return rows


def format_replay_command(
    env_id: str, agent: str, seed: int, options: dict[str, Any], perturbations: PerturbationConfig
) -> str:
    """Return the shell command that opens the episode with these parameters in the browser."""
    agent = make_agent_path_absolute(agent)
    arguments = ["tidygym", "view", env_id, "--agent", agent, "--seed", str(seed)]
    arguments += ["--split", options.get("split", "test")]
    if calibration_error := _format_calibration_error(perturbations):
        arguments += ["--calibration-error", *calibration_error]
    if perturbations.force_drop:
        arguments.append("--knock")
    if perturbations.true_masks:
        arguments.append("--true-masks")
    if assignments := [
        f"{name}={_format_value(value)}" for name, value in options.items() if name != "split"
    ]:
        arguments += ["--set", *assignments]
    return shlex.join(arguments)


def _format_calibration_error(perturbations: PerturbationConfig) -> list[str]:
    """Return the millimetres and degrees as the user typed them, or nothing if both are zero."""
    values = (1000 * perturbations.translation_error, math.degrees(perturbations.rotation_error))
    return [f"{value:.12g}" for value in values] if any(values) else []


def _format_value(value: object) -> str:
    """Return `value` as `--set` parses it."""
    return str(value) if isinstance(value, str | Path) else json.dumps(value, default=str)


def _format_failure(
    failure: dict[str, Any],
    result: dict[str, Any],
    options: dict[str, Any],
    perturbations: PerturbationConfig,
) -> str:
    command = format_replay_command(
        result["env_id"], result["agent"], failure["seed"], options, perturbations
    )
    return escape("Seed {seed}, {cause}: {reason}".format(**failure)) + f"<br><code>{escape(command)}</code>"


def _record_failure_clips(
    result: dict[str, Any], options: dict[str, Any], perturbations: PerturbationConfig
) -> list[str]:
    """Return a `<figure>` element with an embedded video for each selected failure."""
    selected_failures = [
        failure
        for cause in result["causes"]
        for failure in [f for f in result["failures"] if f["cause"] == cause][:_CLIPS_PER_CAUSE]
    ]
    figures = []
    with (
        make_registered_env(result["env_id"], **options | {"render_mode": "rgb_array"}) as env,
        tempfile.TemporaryDirectory() as temporary_directory,
    ):
        for failure in selected_failures:
            clip_path = Path(temporary_directory, "clip.mp4")
            record_episode(
                env,
                result["agent"],
                failure["seed"],
                clip_path,
                perturbations,
                True,
                options.get("render_quality", "full"),
                speed=2,
            )
            figures.append(format_video(clip_path, _format_failure(failure, result, options, perturbations)))
    return figures
