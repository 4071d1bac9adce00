"""The log of a deployment's states, decisions and commands."""

import importlib.metadata
import json
import shutil
import time
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from tidygym.cell import Cell
from tidygym.errors import InputError, check_version
from tidygym.io.files import check_directory_empty
from tidygym.robot import Robot
from tidygym.tool_pose import ToolPose

VERSION = 1
LOG_FILE_NAME, CELL_FILE_NAME, FRAMES_DIRECTORY, GOAL_DIRECTORY = "log.jsonl", "cell.toml", "frames", "goal"
COMMAND_NAMES = ("move", "grip", "wait")


class _Event(msgspec.Struct):
    event: str


class _StartEvent(msgspec.Struct):
    task: str
    category: str | None
    agent: str
    pixel: tuple[float, float] | None = None
    instruction: str | None = None


class _StateEvent(msgspec.Struct):
    state: Annotated[list[float | None], msgspec.Meta(min_length=6)]


class _CommandEvent(msgspec.Struct):
    values: list[float]


REPLAY_EVENT_SCHEMAS = {"state": _StateEvent} | dict.fromkeys(COMMAND_NAMES, _CommandEvent)
"""The schema of each event type that a replay reads."""


def get_release() -> str:
    return importlib.metadata.version("tidygym")


class RunLog:
    """A line-buffered JSON Lines file. The first event holds the versions and the task request."""

    def __init__(self, directory: Path, cell_file_path: Path, request: dict[str, Any]) -> None:
        check_directory_empty(directory)
        directory.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(cell_file_path, directory / CELL_FILE_NAME)
        self._file, self._start_time = (directory / LOG_FILE_NAME).open("x", buffering=1), time.monotonic()
        self.write_event("start", version=VERSION, release=get_release(), **request)

    def write_event(self, event: str, **details: Any) -> None:
        self._file.write(
            json.dumps({"event": event, "time": round(time.monotonic() - self._start_time, 4), **details})
            + "\n"
        )

    def close(self) -> None:
        self._file.close()


def read_log(directory: Path) -> list[dict[str, Any]]:
    """Return the validated events, ignoring a final line that was truncated when the process was killed."""
    try:
        events = [json.loads(line) for line in (directory / LOG_FILE_NAME).read_bytes().split(b"\n")[:-1]]
        version = events[0]["version"]
    except OSError, ValueError, KeyError, IndexError, TypeError:
        raise InputError(f"{directory} contains no readable run log ({LOG_FILE_NAME})") from None
    check_version(directory, version, VERSION)
    try:
        for event in events:
            msgspec.convert(event, _Event)
            msgspec.convert(event, REPLAY_EVENT_SCHEMAS.get(event["event"], dict))
        msgspec.convert(events[0], _StartEvent)
    except msgspec.ValidationError as error:
        raise InputError(f"{directory / LOG_FILE_NAME} is corrupt: {error}") from None
    return events


def serialize_pose(cell: Cell, pose: ToolPose) -> list[float]:
    return [*pose.position.tolist(), *cell.compute_axis_angles(pose).values()]


def _serialize_state(robot: Robot) -> list[float | None]:
    state = robot.state()
    return [*serialize_pose(robot.cell, state.tool), None if np.isnan(state.opening) else state.opening]


class LoggedRobot:
    """Implements `Robot`. Each command is logged before it is sent, and the robot's state afterwards."""

    def __init__(self, robot: Robot, log: RunLog) -> None:
        self.cell, self.state, self._robot, self._log = robot.cell, robot.state, robot, log
        log.write_event("state", state=_serialize_state(robot))

    def move(self, target: ToolPose, speed: float) -> bool:
        values = [*serialize_pose(self.cell, target), speed]
        return self._run_command("move", values, target, speed) is not False

    def grip(self, opening: float) -> None:
        self._run_command("grip", [opening], opening)

    def wait(self, seconds: float) -> None:
        self._run_command("wait", [seconds], seconds)

    def _run_command(self, command: str, values: list[float], *arguments: Any) -> Any:
        # `command` is both the method name and the event name in stored logs.
        self._log.write_event(command, values=[float(value) for value in values])
        result = getattr(self._robot, command)(*arguments)
        self._log.write_event("state", state=_serialize_state(self._robot), arrived=result is not False)
        return result
