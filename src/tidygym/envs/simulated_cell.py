"""The simulated counterpart of the real cell that a cell file describes."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from tidygym.camera import CELL_CAMERA, CameraSpec
from tidygym.cell import Cell
from tidygym.errors import InputError
from tidygym.io.cell_file import CellFile
from tidygym.render.sensor import SENSORS, Sensor
from tidygym.render.sensor_files import read_sensor


def create_simulated_cell(cell_file: CellFile) -> tuple[Cell, Sensor]:
    """Return the cell and sensor of `cell_file`, with the active camera's pose and intrinsics where they are known."""
    cell_file.check_camera_fixed()
    sensor, pose = _read_camera(cell_file)
    return replace(cell_file.cell, camera=pose) if pose else cell_file.cell, sensor


def create_file_cameras(cell_file: CellFile, names: Collection[str]) -> dict[str, CameraSpec]:
    """Return those of the cameras `names` that `cell_file` has. The name "cell" stays that of the active camera."""
    specs = {}
    for name in (cell_file.contents.cameras.keys() & names) - {CELL_CAMERA.name}:
        camera_file = replace(cell_file, camera_name=name)
        (sensor, pose), config = _read_camera(camera_file), camera_file.camera
        if pose is None:
            raise InputError(
                f"{cell_file.path}: cameras.{name} has no pose; give it a position and a target, or run "
                f"`tidygym calibrate pose --camera {name}`"
            )
        sensor_name = (
            config.sensor if config.sensor in SENSORS else str(cell_file.path.parent / config.sensor)
        )
        specs[name] = CameraSpec(name, pose, config.link, sensor_name, sensor.intrinsics)
    return specs


def _read_camera(cell_file: CellFile) -> tuple[Sensor, tuple[float, ...] | None]:
    """Return the active camera's sensor and flattened pose. Its calibration has priority over its nominal pose."""
    config, calibration, pose = cell_file.camera, cell_file.find_calibration(), None
    sensor = SENSORS.get(config.sensor) or read_sensor(cell_file.path.parent / config.sensor)
    if config.position and config.target:
        pose = CameraSpec.from_target("nominal", config.position, config.target, config.link).link_from_camera
    if calibration is None:
        return sensor, pose
    if calibration.world_from_camera is not None and config.link == "world":
        pose = tuple(np.ravel(calibration.world_from_camera).tolist())
    size = calibration.size or (sensor.intrinsics.width, sensor.intrinsics.height)
    return replace(sensor, intrinsics=calibration.get_intrinsics(*size)), pose
