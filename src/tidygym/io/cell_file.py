"""The TOML file that configures a real cell and its simulated counterpart."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

import numpy as np

from tidygym.cell import Cell
from tidygym.delta import DELTA_PRESETS, Delta
from tidygym.errors import InputError, check_choice, check_path
from tidygym.io.calibration import Calibration
from tidygym.io.camera_files import read_calibration
from tidygym.io.cell_config import (
    DRIVER_CAPABILITIES,
    CameraConfig,
    CellConfig,
    RobotConfig,
    read_config,
    validate_config,
)

DEFAULT_CALIBRATION_NAME = "camera.json"


@dataclass(frozen=True)
class CellFile:
    """A parsed cell file. Paths in `contents` are relative to `path`. `camera_name` selects the active camera."""

    path: Path
    contents: CellConfig
    camera_name: str

    @classmethod
    def from_path(cls, path: str | Path, camera: str | None = None) -> CellFile:
        """Read and validate a cell file. `camera` defaults to the first camera in the file."""
        check_path("cell", path)
        path = Path(path)
        contents = read_config(path)
        check_choice("camera", camera, (*contents.cameras, None))
        cell_file = cls(path, contents, camera or next(iter(contents.cameras)))
        try:
            validate_config(contents)
            cell_file._check_calibrations_distinct()
            cell_file.cell.work_box  # noqa: B018
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        return cell_file

    @property
    def camera(self) -> CameraConfig:
        return self.contents.cameras[self.camera_name]

    @property
    def calibration_path(self) -> Path:
        """The camera file that the active camera reads."""
        return self._resolve_calibration_path(self.camera_name)

    @property
    def calibration_output_path(self) -> Path:
        """The camera file that `calibrate pose` writes. An existing `camera.json` is used only if it is named."""
        path = self.calibration_path
        is_unnamed_file = self.camera.calibration is None and path.exists()
        return self._get_camera_specific_path(self.camera_name) if is_unnamed_file else path

    def _get_camera_specific_path(self, camera_name: str) -> Path:
        return self.path.parent / f"{self.path.stem}-{quote(camera_name, safe='')}.json"

    def _resolve_calibration_path(self, camera_name: str) -> Path:
        """Default to CELL-CAMERA.json if it exists or if `camera.json` could be another camera's."""
        cameras, directory = self.contents.cameras, self.path.parent
        if (file_name := cameras[camera_name].calibration) is not None:
            return directory / file_name
        default_path = directory / DEFAULT_CALIBRATION_NAME
        specific_path = self._get_camera_specific_path(camera_name)
        paths = [directory / (camera.calibration or DEFAULT_CALIBRATION_NAME) for camera in cameras.values()]
        return specific_path if specific_path.exists() or paths.count(default_path) > 1 else default_path

    def _check_calibrations_distinct(self) -> None:
        name_by_path: dict[Path, str] = {}
        for name in self.contents.cameras:
            path = self._resolve_calibration_path(name)
            if (other_name := name_by_path.setdefault(path.resolve(), name)) != name:
                raise InputError(
                    f"cameras.{other_name}.calibration and cameras.{name}.calibration are both {path}; "
                    "give each camera its own file"
                )

    @cached_property
    def cell(self) -> Cell:
        robot, tool, clear = self.contents.robot, self.contents.tool, self.contents.limits.clear
        yaw_range, is_proportional = DRIVER_CAPABILITIES.get(robot.driver, (math.pi, True))
        cell = Cell(
            _create_delta(robot),
            robot.base_height,
            tool.mount,
            tool.yaw,
            tip_offset_down=tool.below,
            tip_offset_forward=tool.ahead,
            yaw_range=yaw_range,
            has_proportional_gripper=(is_proportional and robot.model != "xs") or tool.gripper != "own",
            table_size=self.contents.table.size,
            marker_offset=tool.marker_offset,
            clear_boxes=None if clear is None else tuple((box.low, box.high) for box in clear),
        )
        if tool.mount != "six_axis":
            return cell
        cell = replace(cell, yaw_range=math.pi, max_half_width=Cell.from_preset("delta6").max_half_width)
        return cell.with_furniture(bool(self.contents.table.has_furniture))

    def check_camera_fixed(self) -> None:
        """Raise `InputError` if the active camera moves with the robot. Agents and calibration need a fixed one."""
        if self.camera.link != "world":
            raise InputError(
                f"{self.path}: cameras.{self.camera_name} is on the {self.camera.link}, but the cell's camera must be "
                "fixed; list a fixed camera first, or select one with --camera"
            )

    def find_calibration(self) -> Calibration | None:
        """Read the active camera's calibration, if the file exists. Camera drivers deliver raw images."""
        path = self.calibration_path
        calibration = read_calibration(path, is_rectified=False) if path.is_file() else None
        pose = calibration.world_from_camera if calibration else None
        if pose is not None and np.abs(pose[:3, 3]).max() > 10:
            raise InputError(
                f"{path}: the translation of world_from_camera exceeds 10 m; it must be in metres"
            )
        return calibration

    def load_calibration(self) -> Calibration:
        """Read the active camera's calibration, which must contain `world_from_camera`."""
        self.check_camera_fixed()
        key, path = f"cameras.{self.camera_name}.calibration", self.calibration_path
        calibration = self.find_calibration()
        if calibration is None or calibration.world_from_camera is None:
            raise InputError(
                f"{self.path}: {key} is {path}, which contains no camera pose; run `tidygym calibrate pose` first"
            )
        return calibration


def _create_delta(robot: RobotConfig) -> Delta:
    geometry = robot.geometry
    if isinstance(geometry, str):
        check_choice("robot.geometry", geometry, DELTA_PRESETS)
        return DELTA_PRESETS[geometry]
    lengths = (geometry.base_radius, geometry.platform_radius, geometry.upper_arm, geometry.lower_arm)
    delta = Delta(*lengths, math.radians(geometry.min_degrees), math.radians(geometry.max_degrees))
    x1 = DELTA_PRESETS["delta_x1"]
    has_x1_arms = np.allclose(lengths[2:], (x1.upper_arm, x1.lower_arm), atol=0.002)
    if robot.driver == "delta_x" and robot.model in (None, "x1") and has_x1_arms:
        return replace(delta, max_radius=x1.max_radius, min_z=x1.min_z)
    return delta
