"""Calibrate and deploy through the drivers to the emulators, beside direct simulation of the same scenes.

`python benchmarks/deployment.py [EPISODES [CELL:AGENT ...]]`, such as `50 shelf:learned`.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from tidygym import ENV_IDS
from tidygym.errors import InputError
from tidygym.evaluation.success_rate import evaluate_agent
from tidygym.io.camera_files import write_calibration
from tidygym.io.cell_file import CellFile
from tidygym.sim2real.calibration import calibrate_camera
from tidygym.sim2real.cameras import open_cell_camera
from tidygym.sim2real.deployment import execute_task
from tidygym.sim2real.emulation import emulate_cell
from tidygym.sim2real.robot_factory import open_robot
from tidygym.sim2real.run_log import read_log
from tidygym.sim2real.task_request import TaskRequest

CELLS = Path(__file__).parents[1] / "examples" / "cells"
RUNS = (
    "shelf:scripted",
    "shelf:visual",
    "table:scripted",
    "table:visual",
    "delta_x1:scripted",
    "taarlab:scripted",
)
_CALIBRATION_COUNT = 5
"""Episodes cycle through this many calibrations. The true camera pose is the same in all."""


def main(name: str, agent: str, episode_count: int, seed: int = 100_000, split: str = "test") -> None:
    cell_file = CellFile.from_path(CELLS / f"{name}.toml")
    task = "stow" if cell_file.cell.has_furniture else "rearrange"
    options = {"split": split} | ({"count": 3} if name in ("delta_x1", "taarlab") else {})
    calibrations, errors, delays, failures = [], [], [], {}
    for index in range(_CALIBRATION_COUNT):
        with (
            tempfile.TemporaryDirectory() as directory,
            emulate_cell(cell_file, task, Path(directory), seed + index, **options) as emulator,
        ):
            with (
                open_cell_camera(emulator.cell_file, None) as camera,
                open_robot(emulator.cell_file) as robot,
            ):
                calibrations.append(calibrate_camera(camera, robot, 0, cell_file.contents.tool.marker_offset))
            error = (
                np.linalg.inv(emulator.plant.camera.world_from_camera) @ calibrations[-1].world_from_camera
            )
            errors.append(
                (
                    1000 * np.linalg.norm(error[:3, 3]),
                    np.degrees(Rotation.from_matrix(error[:3, :3]).magnitude()),
                )
            )
    for index in range(episode_count):
        with (
            tempfile.TemporaryDirectory() as directory,
            emulate_cell(cell_file, task, Path(directory), seed + index, **options) as emulator,
        ):
            calibration = calibrations[index % _CALIBRATION_COUNT]
            write_calibration(
                emulator.cell_file.calibration_path, calibration.intrinsics, calibration.world_from_camera
            )
            try:
                reason = execute_task(
                    emulator.cell_file,
                    TaskRequest(task, emulator.request.goal, agent=agent),
                    Path(directory, "run"),
                ).reason
            except InputError as error:
                reason = str(error)
            if not emulator.plant.is_success:
                failures[seed + index] = reason
            events = read_log(Path(directory, "run")) if Path(directory, "run").exists() else []
            delays += [event["delay"] for event in events if event["event"] == "decision"]
    direct_success_rate = evaluate_agent(
        ENV_IDS[task], agent, episode_count, seed, 1, options=options | {"cell": cell_file}
    )["success_rate"]
    position_error_mm, angle_error_degrees = np.max(errors, axis=0)
    print(
        f"{name}, {agent}: {1 - len(failures) / episode_count:.0%} through the driver, "
        f"{direct_success_rate:.0%} directly; "
        f"calibration at worst {position_error_mm:.2f} mm, {angle_error_degrees:.3f}°; "
        f"delay median {np.median(delays):.2f} "
        f"s, worst {max(delays):.2f} s"
    )
    print(failures, flush=True)


if __name__ == "__main__":
    for run in sys.argv[2:] or RUNS:
        main(*run.split(":"), int(sys.argv[1]) if sys.argv[1:] else 50)
