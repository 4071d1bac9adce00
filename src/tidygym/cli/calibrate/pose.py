"""`tidygym calibrate pose`."""

import shutil
from dataclasses import dataclass, replace
from itertools import count, pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from tidygym.cli.cells import CellArgs
from tidygym.cli.outputs import check_writable
from tidygym.cli.report import Report, show_progress
from tidygym.errors import InputError

if TYPE_CHECKING:
    from tidygym.io.cell_file import CellFile
    from tidygym.sim2real.calibration_solver import CalibrationResult

_MATRIX_FILE_SUFFIXES = (".npy", ".txt", ".csv", ".tsv")


@dataclass(frozen=True)
class Args(CellArgs):
    """Estimate the camera pose from a marker on the tool and write the calibration file. Clear the table first."""

    execute: bool = False
    """Move the robot. Without this flag, the poses are only listed and validated."""


def run(args: Args) -> Report:
    from tidygym.sim2real.calibration import generate_calibration_poses
    from tidygym.sim2real.dry_run import create_dry_run_robot

    cell_file = args.read_cell_file()
    poses = generate_calibration_poses(cell_file.cell)
    dry_run_robot = create_dry_run_robot(cell_file)
    if not cell_file.contents.tool.marker_offset:
        raise InputError(
            f"{args.cell}: tool.marker_offset is required: x, y, z from the fingertips to the marker centre"
        )
    for start_pose, end_pose in pairwise(poses):
        dry_run_robot.validate_move(start_pose, end_pose)
    if not args.execute:
        positions = [pose.position.round(3).tolist() for pose in poses]
        return Report(
            {"poses": positions},
            [tuple(map(str, position)) for position in positions],
            ("x", "y", "z"),
            ["Dry run: pass --execute to move the robot."],
        )
    return _run_calibration(cell_file, len(poses))


def _run_calibration(cell_file: CellFile, pose_count: int) -> Report:
    from tidygym.io.camera_files import write_calibration
    from tidygym.sim2real.calibration import calibrate_camera
    from tidygym.sim2real.cameras import open_cell_camera
    from tidygym.sim2real.robot_factory import open_robot
    from tidygym.sim2real.robots.state_file import RobotStateFile
    from tidygym.sim2real.startup import check_gripper_empty

    tool = cell_file.contents.tool
    cell_file.check_camera_fixed()
    output_path, previous = cell_file.calibration_output_path, cell_file.find_calibration()
    _check_output_path(output_path)
    check_gripper_empty(cell_file)
    # Measured intrinsics are kept, and so are those that distortion coefficients refer to. Others are refined.
    fit_lens = previous is None or (previous.world_from_camera is not None and previous.distortion is None)
    with open_cell_camera(cell_file, previous and replace(previous, world_from_camera=None)) as camera:
        camera.capture()  # detect camera faults before opening the robot port
        with (
            open_robot(cell_file, camera=camera) as robot,
            show_progress("Poses", pose_count) as update_progress,
        ):
            estimate = calibrate_camera(
                camera, robot, tool.marker_id, tool.marker_offset, update_progress, fit_lens
            )
    backup_path = _create_backup(output_path) if output_path.exists() else None
    distortion = estimate.distortion or (previous.distortion if previous else None)
    write_calibration(output_path, estimate.intrinsics, estimate.world_from_camera, distortion)
    RobotStateFile(cell_file.contents.robot.port).update_record(is_position_lost=False)
    return _create_report(estimate, pose_count, output_path, backup_path)


def _check_output_path(path: Path) -> None:
    check_writable("the calibration file", path, is_directory=False)
    if path.suffix.lower() in _MATRIX_FILE_SUFFIXES:
        raise InputError(
            f"the calibration file {path} has a format that cannot store a pose; name a .json file in the cell file, "
            'with any measured values as {"intrinsics": [fx, fy, cx, cy]}'
        )


def _create_backup(path: Path) -> Path:
    """Copy `path` to the first unused NAME.backup-N.SUFFIX."""
    candidates = (path.with_stem(f"{path.stem}.backup-{number}") for number in count(1))
    return Path(shutil.copy2(path, next(candidate for candidate in candidates if not candidate.exists())))


def _create_report(
    estimate: CalibrationResult, pose_count: int, calibration_path: Path, backup_path: Path | None
) -> Report:
    residuals = {
        "pixels": estimate.pixel_rmse,
        "metres": estimate.position_rmse,
        "table_metres": estimate.table_rmse,
    }
    rows = [
        ("Marker detected at", f"{estimate.observation_count} of {pose_count} poses"),
        (
            "Lens",
            f"fitted {', '.join(names)}"
            if (names := estimate.fitted_lens_parameters)
            else "as in the camera file",
        ),
        ("Residual", f"{estimate.pixel_rmse:.2f} pixels, {1000 * estimate.position_rmse:.1f} mm"),
        (
            "Table plane points",
            "not in view"
            if estimate.table_rmse is None
            else f"{1000 * estimate.table_rmse:.1f} mm from z = 0",
        ),
    ]
    data = {
        "world_from_camera": estimate.world_from_camera.tolist(),
        "residual": residuals,
        "calibration": str(calibration_path),
        "backup": backup_path and str(backup_path),
        "fitted": list(estimate.fitted_lens_parameters),
    }
    backup_notes = [f"Previous calibration: {backup_path}"] if backup_path else []
    return Report(data, rows, notes=[f"Calibration: {calibration_path}", *backup_notes])
