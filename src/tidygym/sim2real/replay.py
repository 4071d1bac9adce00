"""Rerun an agent on the log of a deployment, and compare its commands with the logged ones."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, override

import numpy as np

from tidygym.agents.scripted import tidy
from tidygym.camera import Frame
from tidygym.cell import Cell
from tidygym.errors import DeviceError, InputError
from tidygym.io.cell_file import CellFile
from tidygym.robot import RobotState
from tidygym.sim2real import run_log
from tidygym.sim2real.cameras.recording import Recording, ReplayCamera
from tidygym.sim2real.task_request import TaskRequest
from tidygym.tool_pose import ToolPose

_REPLAY_TOLERANCE = 0.003
"""Tolerance of replayed commands in metres, radians or seconds, because rounding differs between processors."""


class EndOfLogError(Exception):
    """The replay reached the end of the log."""


class CommandMismatchError(InputError):
    """The replayed agent sent other commands than the logged one."""


class ReplayRobot:
    """Implements `Robot` from a log. A command that differs from the logged one raises `CommandMismatchError`."""

    def __init__(self, cell: Cell, events: list[dict[str, Any]]) -> None:
        self.cell, self.command_count = cell, 0
        self.events: Iterator[dict[str, Any]] = (
            event for event in events if event["event"] in run_log.REPLAY_EVENT_SCHEMAS
        )
        self._load_next_state()

    def state(self) -> RobotState:
        return self._state

    def move(self, target: ToolPose, speed: float) -> bool:
        return self._verify_command("move", [*run_log.serialize_pose(self.cell, target), speed])

    def grip(self, opening: float) -> None:
        self._verify_command("grip", [opening])

    def wait(self, seconds: float) -> None:
        self._verify_command("wait", [seconds])

    def _verify_command(self, command: str, values: list[float]) -> bool:
        if (event := next(self.events, None)) is None:
            raise EndOfLogError
        self.command_count += 1
        logged_values = np.array(event.get("values", ()), float)
        if (event["event"], len(logged_values)) != (command, len(values)) or not np.allclose(
            logged_values, values, atol=_REPLAY_TOLERANCE
        ):
            expected, actual = (
                f"{name} {np.round(arguments, 4).tolist()}"
                for name, arguments in ((event["event"], logged_values), (command, values))
            )
            raise CommandMismatchError(
                f"command {self.command_count} differs from the log: expected {expected}, got {actual}"
            )
        return self._load_next_state()

    def _load_next_state(self) -> bool:
        if (event := next(self.events, None)) is None:
            raise EndOfLogError
        if event["event"] != "state":
            raise InputError(
                f"the log is corrupt: it lacks the robot's state after command {self.command_count}"
            )
        values, axes = np.array(event["state"], float), list(self.cell.wrist.axis_indices)
        if len(values) != 4 + len(axes) or np.isnan(values[:-1]).any():
            raise InputError(f"the log is corrupt: {event['state']} is not a state of this cell's robot")
        angles = [values[3 + axes.index(name)] for name in self.cell.wrist.joint_names]
        self._state = RobotState(self.cell.make_pose(values[:3], angles), float(values[-1]))
        return bool(event.get("arrived", True))


def replay_run(log_directory: Path) -> dict[str, Any]:
    """Rerun the agent on the logged frames and robot states, and compare its commands with the logged ones.

    A difference raises `CommandMismatchError`, unless another release wrote the log. Its agent may have planned other
    moves, so the difference is then returned under "difference".
    """
    events, cell_file = (
        run_log.read_log(log_directory),
        CellFile.from_path(log_directory / run_log.CELL_FILE_NAME),
    )
    request = _restore_request(events[0], log_directory / run_log.GOAL_DIRECTORY)
    policy = request.create_policy(cell_file.cell)
    frames, decisions = Recording(log_directory / run_log.FRAMES_DIRECTORY), list[str]()
    robot, difference = ReplayRobot(cell_file.cell, events), None
    end_reason = events[-1].get("reason", "the log ends")
    try:
        with suppress(EndOfLogError):
            end_reason = tidy(
                _LogCamera(frames),
                robot,
                policy,
                lambda _, decision: decisions.append(decision.description),
                goal_spec=request.goal_spec,
            ).reason
        if next(robot.events, None):
            raise CommandMismatchError(
                f"the replay ended after command {robot.command_count}, but the log has more commands: {end_reason}"
            )
    except CommandMismatchError as error:
        if events[0].get("release") == run_log.get_release():
            raise
        difference, end_reason = str(error), events[-1].get("reason", "the log ends")
        decisions = [event.get("text", "") for event in events if event["event"] == "decision"]
    return {
        "commands": sum(event["event"] in run_log.COMMAND_NAMES for event in events),
        "frames": len(frames),
        "decisions": decisions,
        "ending": end_reason,
        "difference": difference,
    }


def _restore_request(start_event: dict[str, Any], goal_directory: Path) -> TaskRequest:
    pixel = start_event.get("pixel")
    return TaskRequest(
        start_event["task"],
        goal_directory if goal_directory.exists() else None,
        start_event["category"],
        start_event["agent"],
        pixel and tuple(pixel),
        start_event.get("instruction"),
    )


class _LogCamera(ReplayCamera):
    @override
    def capture(self) -> Frame:
        try:
            return super().capture()
        except DeviceError:  # there are no more frames; an unreadable one raises its own `InputError`
            raise EndOfLogError from None
