"""Camera drivers and recordings."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np

from tidygym.camera import Camera, Frame
from tidygym.io.calibration import Calibration
from tidygym.io.cell_config import CameraConfig
from tidygym.io.cell_file import CellFile
from tidygym.sim2real.cameras.emulated import EmulatedCamera
from tidygym.sim2real.cameras.isolated import IsolatedCamera
from tidygym.sim2real.cameras.recording import Recording, ReplayCamera


@contextmanager
def open_camera(
    config: CameraConfig, base_directory: Path = Path(), timeout: float = 3.0
) -> Iterator[Camera]:
    """Open the camera of `config`. A `device` path is resolved relative to `base_directory`."""
    if config.driver == "replay":
        yield ReplayCamera(Recording(base_directory / config.device))
    elif config.driver == "emulated":
        yield EmulatedCamera(config.device, timeout)
    else:
        if config.is_oni_file:
            config = msgspec.structs.replace(config, device=str(base_directory / config.device))
        with closing(IsolatedCamera(config, timeout)) as camera:
            yield camera


@contextmanager
def open_cell_camera(cell_file: CellFile, calibration: Calibration | None) -> Iterator[Camera]:
    """Open the cell's camera. Frames get the intrinsics, undistortion and pose (or the identity) of `calibration`."""
    with open_camera(cell_file.camera, cell_file.path.parent, cell_file.contents.limits.timeout) as camera:
        yield _CalibratedCamera(camera, calibration)


@dataclass(frozen=True)
class _CalibratedCamera:
    camera: Camera
    calibration: Calibration | None

    def capture(self) -> Frame:
        frame, calibration = self.camera.capture(), self.calibration
        if calibration is None:
            return replace(frame, world_from_camera=np.eye(4))
        if frame.is_rectified:
            calibration = replace(calibration, distortion=None, is_rectified=True)
        return calibration.create_frame(frame.rgb, frame.depth)
