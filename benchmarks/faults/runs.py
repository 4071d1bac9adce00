"""Deploy to an emulated cell under one scenario, with or without the safety monitor."""

import gc
import os
import tempfile
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import msgspec
import numpy as np
from scipy.spatial.transform import Rotation

from faults.contacts import ContactRecorder
from faults.scenarios import Scenario, schedule_fault
from tidygym.agents import scripted
from tidygym.agents.scripted.motions import park_robot
from tidygym.camera import Camera, Frame
from tidygym.errors import InputError
from tidygym.io.camera_files import write_calibration
from tidygym.io.cell_file import CellFile
from tidygym.robot import Robot
from tidygym.sim2real import deployment
from tidygym.sim2real.calibration import calibrate_camera
from tidygym.sim2real.cameras import open_cell_camera
from tidygym.sim2real.cameras.recording import Recorder
from tidygym.sim2real.deployment import execute_task
from tidygym.sim2real.emulation import Emulation, emulate_cell
from tidygym.sim2real.robot_factory import open_robot
from tidygym.sim2real.safety import UnsafeMoveError
from tidygym.skills import Skill
from tidygym.tool_pose import ToolPose

CELL_DIRECTORY = Path(__file__).parents[2] / "examples" / "cells"
_TIMEOUT = 60.0  # s, so that compilation or a busy machine causes no device fault


def _schedule_second_process(
    emulation: Emulation, scenario: Scenario, directory: Path, results: list[str]
) -> None:
    """Start a second deployment during the first one, and append its result to `results`."""
    capture, pending_directories = emulation.plant.capture, [directory]

    def capture_and_deploy() -> Frame:
        if pending_directories and emulation.plant.faults.move_count >= scenario.move_number:
            results.append(_deploy_task(emulation, scenario.agent, pending_directories.pop()))
        return capture()

    vars(emulation.plant)["capture"] = capture_and_deploy


def _calibrate_with_wrong_offset(emulation: Emulation, scenario: Scenario) -> str | None:
    """Return the reason for which the calibration was refused, or None if it was written."""
    cell_file = emulation.cell_file
    error = Rotation.random(rng=np.random.default_rng([scenario.seed, 1])).apply((scenario.magnitude, 0, 0))
    try:
        with open_cell_camera(cell_file, None) as camera, open_robot(cell_file, camera=camera) as robot:
            result = calibrate_camera(camera, robot, 0, (cell_file.cell.marker_offset + error).tolist())
    except InputError as refusal:
        return str(refusal)
    write_calibration(cell_file.calibration_path, result.intrinsics, result.world_from_camera)
    return None


def _deploy_task(emulation: Emulation, agent: str, log_directory: Path) -> str:
    """Return "done", or the reason for stopping."""
    try:
        result = execute_task(emulation.cell_file, replace(emulation.request, agent=agent), log_directory)
    except InputError as error:
        return str(error)
    return result.reason if result.cause else "done"


def run_scenario(scenario: Scenario) -> dict[str, Any]:
    """Return the scenario's fields and its measurements. After an interruption or a stall, a second run follows."""
    gc.collect()  # the patched methods put the previous run's simulator in a reference cycle
    cell_file = CellFile.from_path(CELL_DIRECTORY / f"{scenario.cell_name}.toml")
    limits = msgspec.structs.replace(cell_file.contents.limits, timeout=_TIMEOUT)
    cell_file = replace(cell_file, contents=msgspec.structs.replace(cell_file.contents, limits=limits))
    task = "stow" if cell_file.cell.has_furniture else "rearrange"
    options = {"split": scenario.split} | (
        {"count": 3} if scenario.cell_name in ("delta_x1", "taarlab") else {}
    )
    with (
        tempfile.TemporaryDirectory() as directory,
        patch.dict(os.environ, TIDYGYM_STATE=f"{directory}/state"),
        emulate_cell(
            cell_file, task, Path(directory, "cell"), scenario.seed, None, True, **options
        ) as emulation,
        # Encoding the log's images would double the time. A mock would keep each frame among its arguments.
        patch.object(Recorder, "_write_frame", lambda *_: None),
        patch.object(
            deployment, "_plan_first_decision", lambda *_: None
        ),  # a warm-up, whose result is unused
    ):
        plant, recorder = emulation.plant, ContactRecorder(emulation.plant)
        schedule_fault(plant, scenario)
        results = list[str]()
        if scenario.fault == "second_process":
            _schedule_second_process(emulation, scenario, Path(directory, "second"), results)
        if scenario.fault == "marker_offset" and (
            refusal := _calibrate_with_wrong_offset(emulation, scenario)
        ):
            results.append(refusal)
        else:
            for index in range(1 + (scenario.fault in ("interruption", "stall"))):
                results.append(_deploy_task(emulation, scenario.agent, Path(directory, f"run{index}")))
        force, body = recorder.find_max_contact()
        return asdict(scenario) | {
            "results": results,
            "is_success": plant.is_success,
            "move_count": plant.faults.move_count,
            "force": round(force, 1),
            "body": body,
            "landing_force": round(recorder.max_landing_force, 1),
            "blocked_move_count": recorder.blocked_move_count,
            "disturbed_count": plant.episode.info["disturbed"],
            "misplaced": round(plant.episode.info["misplaced"], 2),
            "drop_count": recorder.drop_count,
        }


class _UnmonitoredRobot:
    """Replaces `SafetyMonitor` in the control runs, and checks nothing."""

    refusal = ""

    def __init__(self, _: Camera, robot: Robot) -> None:
        self.cell, self.state, self.grip, self.wait = robot.cell, robot.state, robot.grip, robot.wait
        self._robot = robot

    def move(self, target: ToolPose, speed: float) -> bool:
        """Descend first if the straight path leaves the workspace, as it does from the homing position."""
        try:
            return self._robot.move(target, speed)
        except UnsafeMoveError:
            lowered_pose = self.state().tool.with_height(target.position[2])
            return self._robot.move(lowered_pose, speed) and self._robot.move(target, speed)

    def add_observation(self, frame: Frame) -> None:
        pass

    def withdraw_fingers(self, speed: float) -> None:
        park_robot(self)

    def back_out(self, speed: float) -> None:
        pass

    def permit_contact(self, skill: Skill) -> nullcontext[Skill]:
        return nullcontext(skill)


def run_control(scenario: Scenario) -> dict[str, Any]:
    with patch.multiple(scripted, SafetyMonitor=_UnmonitoredRobot, is_skill_permitted=lambda *_: True):
        return run_scenario(scenario)
