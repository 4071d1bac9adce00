"""Recordings: a directory with `rgb/NNNNNN.png`, 16-bit `depth/NNNNNN.png` in millimetres, and `camera.json`."""

import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tidygym.camera import Camera, Frame
from tidygym.datasets.formats.writer import encode_image
from tidygym.errors import DeviceError, InputError
from tidygym.io.calibration import Calibration
from tidygym.io.camera_files import read_calibration, write_calibration
from tidygym.io.files import check_directory_empty, replacing
from tidygym.perception.array_files import read_array_file
from tidygym.perception.depth_files import DepthScale, decode_depth
from tidygym.perception.photo_files import read_rgb_image

_MAX_PENDING_WRITES = 30


class Recording(Sequence[Frame]):
    """Undistorted frames. `calibration` replaces the directory's `camera.json`."""

    def __init__(self, directory: str | Path, calibration: Calibration | None = None) -> None:
        self.directory = Path(directory)
        self.file_names = sorted(path.name for path in self.directory.glob("rgb/[!.]*.png"))
        camera_path = self.directory / "camera.json"
        if not self.file_names or not (calibration or camera_path.is_file()):
            raise InputError(
                f"{directory} is not a recording: it needs camera.json, and PNG files in rgb/ and depth/"
            )
        self.calibration = calibration or read_calibration(camera_path)
        if (
            calibration
            and calibration.distortion
            and camera_path.is_file()
            and read_calibration(camera_path).is_rectified
        ):
            self.calibration = replace(calibration, distortion=None, is_rectified=True)

    def __len__(self) -> int:
        return len(self.file_names)

    def __getitem__(self, index: Any) -> Any:
        rgb = read_rgb_image(self.directory / "rgb" / self.file_names[index])
        depth_file = read_array_file(self.directory / "depth" / self.file_names[index])
        values, units_per_metre = decode_depth(depth_file, self.calibration, None)
        depth = values.astype(np.float32) * np.float32(1 / units_per_metre)
        sample = depth[::8, ::8]
        # Only excessive distances are checked: a recording may contain empty frames and close-ups.
        if len(distances := sample[sample > 0]) > 100 and np.median(distances) > 1:
            DepthScale.from_distances(depth_file.path, distances, units_per_metre)
        frame = self.calibration.create_frame(rgb, depth)
        frame.check_images()
        return frame


class ReplayCamera:
    """Implements `Camera`. Returns each of `frames` once, in order."""

    def __init__(self, frames: Sequence[Frame]) -> None:
        self._frames = iter(frames)

    def capture(self) -> Frame:
        if (frame := next(self._frames, None)) is None:
            raise DeviceError("the recording has no more frames")
        return frame


class Recorder:
    """Implements `Camera`, and saves each frame of `camera` to `output_directory`, which must be empty.

    A background thread writes the files, so that `capture` does not block on disk I/O.
    """

    def __init__(self, camera: Camera, output_directory: Path) -> None:
        check_directory_empty(output_directory)
        self._camera, self._output_directory, self.frame_count = camera, output_directory, 0
        self._executor, self._pending_writes = ThreadPoolExecutor(1), deque[Future[None]]()

    def capture(self) -> Frame:
        frame, self.capture_time = self._camera.capture(), time.monotonic()
        self._pending_writes.append(self._executor.submit(self._write_frame, frame, self.frame_count))
        self.frame_count += 1
        while self._pending_writes and (
            self._pending_writes[0].done() or len(self._pending_writes) > _MAX_PENDING_WRITES
        ):
            self._pending_writes.popleft().result()
        return frame

    def close(self) -> None:
        self._executor.shutdown()
        for future in self._pending_writes:
            future.result()

    def _write_frame(self, frame: Frame, frame_index: int) -> None:
        if frame_index == 0:
            write_calibration(
                self._output_directory / "camera.json",
                frame.intrinsics,
                frame.world_from_camera if frame.has_pose else None,
                is_rectified=frame.is_rectified,
            )
        depth_mm = np.rint(1000 * frame.depth * (frame.depth < 65.5)).astype(np.uint16)
        # Depth is written first, because readers enumerate rgb/.
        for subdirectory, image in (("depth", depth_mm), ("rgb", frame.rgb)):
            with replacing(
                self._output_directory / subdirectory / f"{frame_index:06d}.png"
            ) as temporary_path:
                temporary_path.write_bytes(encode_image(image))


def write_recording(output_directory: Path, frames: Sequence[Frame]) -> None:
    """Save `frames` to the empty `output_directory`."""
    with closing(Recorder(ReplayCamera(frames), output_directory)) as recorder:
        for _ in range(len(frames)):
            recorder.capture()
