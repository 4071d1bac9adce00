"""Convert the log of a deployment to the frames of a LeRobot episode.

A log has waypoint commands, and camera frames only from the pauses between skills. The robot's states are
interpolated at 25 Hz, and each step shows the latest frame, whose age is a feature.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO, cast

import cv2
import numpy as np

from tidygym import ENV_IDS
from tidygym.camera import Frame, Intrinsics
from tidygym.cell import MAX_OPENING, Cell
from tidygym.demonstrations.episode_file import write_episode
from tidygym.demonstrations.frames import EpisodeHeader, FrameLayout
from tidygym.demonstrations.sources import EnvDescription
from tidygym.demonstrations.trajectory import POSE_COMMAND, SUCCESS, TOOL_POSE, VELOCITY_COMMAND
from tidygym.envs.controls import VelocityControl
from tidygym.envs.env import TidyEnv
from tidygym.envs.lerobot_interface import ActionForm, convert_pose_to_velocity, extract_pose_vector
from tidygym.envs.registry import make_registered_env
from tidygym.envs.tasks.pick_tool import format_instruction
from tidygym.errors import InputError, check_choice, wrap_parse_errors
from tidygym.geometry import Array
from tidygym.io.cell_file import CellFile
from tidygym.physics.servo import FINGER_SPEED, MAX_SPEED, WRIST_SPEED
from tidygym.physics.solver import STEP_SECONDS
from tidygym.sim2real import run_log
from tidygym.sim2real.cameras.recording import Recording

IMAGE_AGE = "image_age"
_MAX_COMMAND_SECONDS = 60.0  # a longer one was stalled


@dataclass(frozen=True, eq=False)
class _Step:
    """`state` is a pose vector. `command` is the next one, with the commanded opening in place of the measured."""

    state: Array
    command: Array
    frame_index: int
    image_age: float


def is_deployment_log(path: Path) -> bool:
    return (path / run_log.LOG_FILE_NAME).is_file()


def describe_deployment(log_directory: Path) -> EnvDescription:
    """Return the task of the log. Raise `InputError` unless it has a finished command."""
    events = run_log.read_log(log_directory)
    check_choice(f"task in {log_directory}:", events[0]["task"], ENV_IDS)
    if sum(event["event"] == "state" for event in events) < 2:
        raise InputError(f"{log_directory} has no completed command, so it contains no episode")
    return EnvDescription(ENV_IDS[events[0]["task"]], {"obs_mode": "rgb"})


def load_cell(log_directory: Path) -> Cell:
    return CellFile.from_path(log_directory / run_log.CELL_FILE_NAME).cell


@contextmanager
def open_log_writer(
    description: EnvDescription, action_form: ActionForm
) -> Iterator[Callable[[Path, BinaryIO], None]]:
    """An `EpisodeWriter` that converts logs. It has the features that the task has in a simulation of the same cell."""

    def write_log(log_directory: Path, file: BinaryIO) -> None:
        events = run_log.read_log(log_directory)
        with (
            make_registered_env(
                description.env_id, robot=load_cell(log_directory), **description.options
            ) as env,
            wrap_parse_errors(log_directory),
        ):
            tidy_env, start = cast(TidyEnv, env.unwrapped), events[0]
            layout = FrameLayout(tidy_env, action_form)
            instruction = (
                format_instruction(start["category"]) if start["category"] else start.get("instruction")
            )
            header = EpisodeHeader(instruction or tidy_env.task.instruction, layout.vector_names)
            write_episode(file, header, _create_frames(log_directory, events, tidy_env, layout))

    yield write_log


def _create_frames(
    log_directory: Path, events: list[dict[str, Any]], env: TidyEnv, layout: FrameLayout
) -> Iterator[dict[str, Array]]:
    recording, size = (
        Recording(log_directory / run_log.FRAMES_DIRECTORY),
        (env.intrinsics.width, env.intrinsics.height),
    )
    steps, frame_index, goal = list(_interpolate_steps(events, env.cell)), None, {}
    if (goal_directory := log_directory / run_log.GOAL_DIRECTORY).exists():
        goal = _select_images(resize_frame(Recording(goal_directory)[-1], size), env, "goal_")
    if pixel := events[0].get("pixel"):
        intrinsics = recording[0].intrinsics
        goal["goal_pixel"] = _convert_pixels(np.array(pixel), intrinsics, intrinsics.resize(size))
    has_succeeded = any(event["event"] == "end" and event.get("cause") is None for event in events)
    assert isinstance(env.control, VelocityControl)
    for step in steps:
        if step.frame_index != frame_index:  # a killed deployment may not have written its last frames
            frame_index = step.frame_index
            frame = resize_frame(recording[min(frame_index, len(recording) - 1)], size)
        row = {
            TOOL_POSE: step.state,
            VELOCITY_COMMAND: convert_pose_to_velocity(env.cell, env.control, step.state, step.command),
            POSE_COMMAND: step.command.astype(np.float32),
            SUCCESS: np.array([has_succeeded and step is steps[-1]]),
            IMAGE_AGE: np.array([step.image_age], np.float32),
        }
        yield layout.create_frame(row, goal | _select_images(frame, env), {"cell": frame}, step is steps[-1])


def _interpolate_steps(events: list[dict[str, Any]], cell: Cell) -> Iterator[_Step]:
    """Yield the steps of each completed command. The time between commands, in which the agent plans, is omitted."""
    state = _read_state(next(event for event in events if event["event"] == "state"), cell, MAX_OPENING)
    opening, command_time, frame_index, image_age = state[-1], None, 0, 0.0
    for event in events:
        if event["event"] == "decision":
            frame_index, image_age = max(event["frames"] - 1, 0), 0.0
        elif event["event"] in run_log.COMMAND_NAMES:
            command_time, opening = event["time"], event["values"][0] if event["event"] == "grip" else opening
        elif event["event"] == "state" and command_time is not None:
            start, state = state, _read_state(event, cell, opening)
            step_count = math.ceil(
                _compute_duration(start, state, event["time"] - command_time) / STEP_SECONDS
            )
            for current, following in pairwise(np.linspace(start, state, step_count + 1)):
                yield _Step(current, np.append(following[:-1], opening), frame_index, image_age)
                image_age += STEP_SECONDS


def _read_state(event: dict[str, Any], cell: Cell, commanded_opening: float) -> Array:
    """Return the pose vector of a "state" event. Some grippers report no opening."""
    *pose, opening = event["state"]
    values = np.array([*pose, commanded_opening if opening is None else opening], float)
    return extract_pose_vector(cell, {"observation": values})


def _compute_duration(start: Array, end: Array, logged_duration: float) -> float:
    """Return the logged duration, or more if the simulated robot could not move as fast."""
    distances = np.abs(end - start)
    speeds = [MAX_SPEED] * 3 + [WRIST_SPEED] * (len(start) - 4) + [2 * FINGER_SPEED]
    return min(max(logged_duration, (distances / speeds).max(), STEP_SECONDS), _MAX_COMMAND_SECONDS)


def _select_images(frame: Frame, env: TidyEnv, prefix: str = "") -> dict[str, Array]:
    return {f"{prefix}rgb": frame.rgb} | (
        {f"{prefix}depth": frame.depth[None]} if env.obs_mode == "rgbd" else {}
    )


def resize_frame(frame: Frame, size: tuple[int, int]) -> Frame:
    """Return `frame` cropped and scaled as `Intrinsics.resize` does. Depth takes the nearest pixel's value."""
    intrinsics = frame.intrinsics.resize(size)
    grid = np.stack(np.meshgrid(*map(np.arange, size)), axis=-1)
    pixels = _convert_pixels(grid, intrinsics, frame.intrinsics)
    kernel_size = (
        2 * int(frame.intrinsics.fx / intrinsics.fx / 2) + 1
    )  # averages about one output pixel's area
    rgb = cv2.remap(cv2.blur(frame.rgb, (kernel_size, kernel_size)), pixels, None, cv2.INTER_LINEAR)
    depth = cv2.remap(frame.depth, pixels, None, cv2.INTER_NEAREST)
    return replace(frame, rgb=rgb, depth=depth, intrinsics=intrinsics)


def _convert_pixels(pixels: Array, source: Intrinsics, target: Intrinsics) -> Array:
    rays = (pixels - (source.cx, source.cy)) / (source.fx, source.fy)
    return (rays * (target.fx, target.fy) + (target.cx, target.cy)).astype(np.float32)
