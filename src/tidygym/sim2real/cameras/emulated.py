"""Client for the camera of `tidygym emulate`, which sends one frame per connection."""

import io
import socket
from dataclasses import astuple

import numpy as np

from tidygym.camera import Frame, Intrinsics
from tidygym.errors import DeviceError
from tidygym.sim2real.addresses import parse_address


class EmulatedCamera:
    """Implements `Camera`."""

    def __init__(self, address: str, timeout: float) -> None:
        self._address, self._timeout = parse_address(address, "an emulated camera's device"), timeout

    def capture(self) -> Frame:
        try:
            with (
                socket.create_connection(self._address, self._timeout) as connection,
                connection.makefile("rb") as stream,
            ):
                buffer = io.BytesIO(stream.read())
            rgb, depth, parameters = (np.load(buffer) for _ in range(3))
            width, height, *pinhole_parameters = parameters.tolist()
            return Frame(rgb, depth, Intrinsics(int(width), int(height), *pinhole_parameters), np.eye(4))
        except (OSError, EOFError, ValueError) as error:
            raise DeviceError(f"the emulated camera returned no frame ({error})") from None


def encode_frame(frame: Frame) -> bytes:
    """Serialise `frame` as three NPY arrays. The pose is omitted, because a real camera does not report one."""
    buffer = io.BytesIO()
    for array in (frame.rgb, frame.depth, astuple(frame.intrinsics)):
        np.save(buffer, array)
    return buffer.getvalue()
