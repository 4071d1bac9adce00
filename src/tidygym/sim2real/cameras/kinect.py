"""Kinect v1 driver, based on libfreenect."""

import ctypes
import threading
from collections import deque
from typing import Any

import numpy as np

from tidygym.camera import Frame, Intrinsics
from tidygym.errors import DeviceError
from tidygym.geometry import Array
from tidygym.io.cell_config import CameraConfig
from tidygym.perception.depth_encodings import convert_disparity_to_depth
from tidygym.sim2real.cameras import freenect_bindings as freenect
from tidygym.sim2real.cameras.registration import register_depth

COLOR_INTRINSICS = Intrinsics(640, 480, 525.0, 525.0, 319.5, 239.5)
INFRARED_INTRINSICS = Intrinsics(640, 480, 575.816, 575.816, 319.5, 239.5)
_STALE_FRAME_COUNT = 2
"""Number of frames that may have been exposed before `capture` was called."""
_PIXEL_LAYOUTS = {"depth": (np.uint16, (480, 640)), "video": (np.uint8, (480, 640, 3))}


class Kinect:
    """`config.device` is the device index. By default libfreenect registers depth with the factory calibration.

    With `config.raw`, 11-bit disparity is converted and registered here with nominal constants: fakenect 0.5
    replays no other format.
    """

    def __init__(self, config: CameraConfig) -> None:
        self._library, self._is_raw = freenect.load_freenect(), config.raw
        self._context, self._device = ctypes.c_void_p(), ctypes.c_void_p()
        self._condition, self._is_streaming = threading.Condition(), True
        self._images = {
            stream: deque[tuple[Array, int]](maxlen=_STALE_FRAME_COUNT + 1) for stream in _PIXEL_LAYOUTS
        }
        self._open_device(int(config.device or 0))
        # libfreenect holds no reference to its callbacks.
        self._callbacks = [
            self._start_stream("depth", freenect.DEPTH_11BIT if config.raw else freenect.DEPTH_REGISTERED),
            self._start_stream("video", freenect.VIDEO_RGB),
        ]
        threading.Thread(target=self._process_events, daemon=True).start()
        self.capture()

    def capture(self) -> Frame:
        with self._condition:
            for images in self._images.values():
                images.clear()
            self._condition.wait_for(
                lambda: (
                    not self._is_streaming
                    or all(len(images) == images.maxlen for images in self._images.values())
                )
            )
            if not self._is_streaming:
                raise DeviceError("the stream has ended; check the cable and the power")
            if len({timestamp for _, timestamp in self._images["depth"]}) == 1:
                raise DeviceError("the depth stream is frozen: its timestamp does not advance")
            (raw_depth, _), (rgb, _) = self._images["depth"][-1], self._images["video"][-1]
        depth = (
            register_depth(convert_disparity_to_depth(raw_depth), INFRARED_INTRINSICS.fx, COLOR_INTRINSICS)
            if self._is_raw
            else raw_depth * np.float32(0.001)
        )
        return Frame(rgb, depth, COLOR_INTRINSICS, np.eye(4))

    def _open_device(self, index: int) -> None:
        library = self._library
        if library.freenect_init(ctypes.byref(self._context), None) < 0:
            raise DeviceError("libfreenect cannot access USB")
        library.freenect_select_subdevices(self._context, freenect.DEVICE_CAMERA)
        if library.freenect_open_device(self._context, ctypes.byref(self._device), index) < 0:
            raise DeviceError(
                f"Kinect {index} cannot be opened; close any other program that uses it. "
                "`tidygym doctor` checks the cable, the power and the permissions"
            )

    def _start_stream(self, stream: str, pixel_format: int) -> Any:
        """Start the "depth" or "video" `stream`, and return its callback."""
        dtype, shape = _PIXEL_LAYOUTS[stream]
        byte_count = np.empty(shape, dtype).nbytes

        def store_image(_device: int, pixels: int, timestamp: int) -> None:
            image = np.empty(shape, dtype)
            ctypes.memmove(image.ctypes.data, pixels, byte_count)  # libfreenect reuses its buffer
            with self._condition:
                self._images[stream].append((image, timestamp))
                self._condition.notify()

        library, callback = self._library, freenect.FrameCallback(store_image)
        getattr(library, f"freenect_set_{stream}_callback")(self._device, callback)
        mode = getattr(library, f"freenect_find_{stream}_mode")(freenect.RESOLUTION_MEDIUM, pixel_format)
        if (
            getattr(library, f"freenect_set_{stream}_mode")(self._device, mode) < 0
            or getattr(library, f"freenect_start_{stream}")(self._device) < 0
        ):
            raise DeviceError(f"the {stream} stream cannot be started")
        return callback

    def _process_events(self) -> None:
        while self._library.freenect_process_events(self._context) >= 0:
            pass
        with self._condition:
            self._is_streaming = False
            self._condition.notify()
