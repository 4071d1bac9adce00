"""Xtion driver and .oni file playback, based on OpenNI2."""

import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tidygym.camera import Frame, Intrinsics
from tidygym.errors import DeviceError
from tidygym.geometry import Array
from tidygym.io.cell_config import CameraConfig
from tidygym.sim2real.cameras.libraries import find_openni_directory
from tidygym.sim2real.cameras.openni_bindings import openni2
from tidygym.sim2real.cameras.registration import detect_registration, register_depth

_DEPTH_SCALES = {100: 0.001, 101: 0.0001}
"""Metres per raw depth unit, by OpenNI2 pixel format."""
_COLOR_FOCAL_LENGTH = 537.0
"""In pixels, for a live device at 640 × 480. `tidygym calibrate pose` refines it.

OpenNI2 reports the depth camera's focal length for both streams.
"""
_INFRARED_FOCAL_LENGTH = 570.342
_STALE_FRAME_COUNT = 3


class Xtion:
    """`config.device` is an .oni path, a URI, or empty for any camera. A file is played frame by frame, in a loop.

    A file does not store whether its depth is registered. Unless `config.registered` says so, the first frame decides.
    """

    def __init__(self, config: CameraConfig) -> None:
        if (library_directory := find_openni_directory()) is None:
            raise DeviceError("libOpenNI2.so is not installed; on Debian and Ubuntu it is in libopenni2-dev")
        openni2.initialize(str(library_directory))
        device, self._is_file, self._is_registered = config.device, config.is_oni_file, config.registered
        if self._is_file and not Path(device).is_file():
            raise DeviceError(f"{device} does not exist")
        if not device and not openni2.Device.enumerate_uris():
            raise DeviceError("no Xtion responds; `tidygym doctor` checks the cable and the permissions")
        if self._is_file:  # the library crashes on a non-ASCII path
            device = f"/dev/fd/{os.open(device, os.O_RDONLY)}"
        self._device = openni2.Device(os.fsencode(device) or None)
        self._streams = self._device.create_depth_stream(), self._device.create_color_stream()
        if None in self._streams:
            raise DeviceError("the device lacks a depth or a colour stream")
        if self._is_file:
            self._device.playback.set_speed(-1.0)
            # Compile now: the timeout of a capture is shorter than that of the start-up.
            register_depth(np.zeros((1, 1), np.float32), 1.0, Intrinsics(1, 1, 1.0, 1.0, 0.0, 0.0))
        else:
            self._configure_streams()
        for stream in self._streams:
            stream.start()

    def _configure_streams(self) -> None:
        """Override the defaults of a live device: low resolution, mirrored and unregistered."""
        formats = (openni2.PIXEL_FORMAT_DEPTH_1_MM, openni2.PIXEL_FORMAT_RGB888)
        for stream, pixel_format in zip(self._streams, formats, strict=True):
            stream.set_video_mode(
                openni2.VideoMode(pixelFormat=pixel_format, resolutionX=640, resolutionY=480, fps=30)
            )
            stream.set_mirroring_enabled(False)
        self._device.set_image_registration_mode(openni2.IMAGE_REGISTRATION_DEPTH_TO_COLOR)
        self._device.set_depth_color_sync_enabled(True)
        if self._device.get_image_registration_mode() != openni2.IMAGE_REGISTRATION_DEPTH_TO_COLOR:
            raise DeviceError("the device rejected depth-to-colour registration")

    def capture(self) -> Frame:
        timestamps = set()
        for _ in range(1 if self._is_file else _STALE_FRAME_COUNT + 1):
            depth_frame, color_frame = (stream.read_frame() for stream in self._streams)
            timestamps.add(depth_frame.timestamp)
        if len(timestamps) == 1 and not self._is_file:
            raise DeviceError("the depth stream is frozen: its timestamp does not advance")
        size = (depth_frame.width, depth_frame.height)
        if size != (color_frame.width, color_frame.height) or (
            self._is_file and depth_frame.frameIndex != color_frame.frameIndex
        ):
            raise DeviceError("the depth and colour frames differ in size or frame index")
        raw_depth = self._copy_image(0, depth_frame.get_buffer_as_uint16(), size)
        rgb = self._copy_image(1, color_frame.get_buffer_as_uint8(), size)
        mode = self._streams[0].get_video_mode()
        focal_length = (
            size[0] / 2 / math.tan(self._streams[0].get_horizontal_fov() / 2)
            if self._is_file
            else _COLOR_FOCAL_LENGTH
        )
        intrinsics = Intrinsics(*size, focal_length, focal_length, (size[0] - 1) / 2, (size[1] - 1) / 2)
        frame = Frame(
            rgb, raw_depth[..., 0] * np.float32(_DEPTH_SCALES[mode.pixelFormat.value]), intrinsics, np.eye(4)
        )
        return self._register_recorded_frame(frame) if self._is_file else frame

    def _register_recorded_frame(self, frame: Frame) -> Frame:
        if self._is_registered:
            return frame
        focal_length = frame.intrinsics.fx * _COLOR_FOCAL_LENGTH / _INFRARED_FOCAL_LENGTH
        color_intrinsics = replace(frame.intrinsics, fx=focal_length, fy=focal_length)
        depth = register_depth(frame.depth, frame.intrinsics.fx, color_intrinsics)
        if self._is_registered is None:
            self._is_registered = detect_registration(frame.rgb, frame.depth, depth)
        if self._is_registered is None:
            raise DeviceError(
                "an .oni file does not store whether depth is registered to colour, and the edges in its first "
                "frame do not show it; set cameras.NAME.registered to true or false"
            )
        return frame if self._is_registered else replace(frame, depth=depth, intrinsics=color_intrinsics)

    def _copy_image(self, stream_index: int, buffer: Any, size: tuple[int, int]) -> Array:
        """Copy `buffer`, which the frame owns, and undo mirroring, which cannot be disabled for a file."""
        image = np.ctypeslib.as_array(buffer).reshape(size[1], size[0], -1)
        return image[:, :: -1 if self._streams[stream_index].get_mirroring_enabled() else 1].copy()
