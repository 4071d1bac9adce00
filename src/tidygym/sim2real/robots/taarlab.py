"""The Taarlab Delta of the University of Tehran: JSON over TCP, in centimetres, with one connection per request."""

import json
import math
import socket
import struct
import time
from typing import Any, BinaryIO

import numpy as np

from tidygym.cell import MAX_OPENING
from tidygym.errors import DeviceError
from tidygym.geometry import Array
from tidygym.sim2real.addresses import parse_address
from tidygym.sim2real.robots.protocols import Trace
from tidygym.sim2real.robots.state_file import RESET_INSTRUCTION, RobotStateFile

MIN_MOVE_DURATION = 2.0
"""Seconds."""
_ACTION_DURATION = 3.0  # s, of a wrist or gripper command
_MAX_MESSAGE_BYTES = 10_000


class Taarlab:
    """Implements `Arm`. The gripper is binary.

    Wrist commands are relative and the server does not report the angle, so the state file keeps it between runs.
    """

    HEIGHTS = (-0.65, -0.37)

    def __init__(self, port: str, timeout: float, trace: Trace) -> None:
        self._address, self._timeout, self._trace = parse_address(port, "robot.port"), timeout, trace
        self._state_file = RobotStateFile(port)
        record = self._state_file.read_record()
        if record.pending_wrist_degrees is not None:
            raise DeviceError(
                f"the wrist's angle is unknown: the last run stopped while it turned from {record.wrist_degrees}° "
                f"to {record.pending_wrist_degrees}°. Empty the gripper, turn the wrist to zero yaw, "
                f"and {RESET_INSTRUCTION}"
            )
        self._wrist_degrees, self._commanded_position = record.wrist_degrees, self.position()

    def position(self) -> Array:
        result = self._send_request("command", "forward", 0.0)
        try:
            x, y, z = map(float, result[1:4] if isinstance(result, list) else ())
        except TypeError, ValueError:
            raise DeviceError(f"the robot's position was garbled: {result!r}") from None
        return np.array([x, y, z]) / 100

    def go(self, position: Array, yaw: float, seconds: float) -> None:
        while delta_degrees := int(np.clip(round(math.degrees(yaw)) - self._wrist_degrees, -90, 90)):
            self._state_file.update_record(pending_wrist_degrees=self._wrist_degrees + delta_degrees)
            self._send_command("rotate", str(delta_degrees), _ACTION_DURATION)
            self._wrist_degrees += delta_degrees
            self._state_file.update_record(wrist_degrees=self._wrist_degrees, pending_wrist_degrees=None)
        if math.dist(position, self._commanded_position) > 2e-4:
            (x, y, z), seconds = 100 * position, math.ceil(100 * max(seconds, MIN_MOVE_DURATION)) / 100
            self._send_command("movefast", f"{x:.3f},{y:.3f},{z:.3f},{seconds:.2f}", seconds)
            self._commanded_position = position

    def grip(self, opening: float) -> float:
        self._send_command("command", "opengripper" if opening else "closegripper", _ACTION_DURATION)
        return MAX_OPENING if opening else math.nan

    def pause(self, seconds: float) -> None:
        time.sleep(seconds)

    def close(self) -> None:
        """Send nothing: the "stop" command terminates the server and does not stop the robot."""

    def _send_command(self, action: str, value: str, duration: float) -> None:
        if (result := self._send_request(action, value, duration)) != "success":
            raise DeviceError(f"the robot rejected {action} {value}: {result!r}")

    def _send_request(self, action: str, value: str, duration: float) -> Any:
        self._trace("sent", f"{action} {value}")
        try:
            with (
                socket.create_connection(self._address, self._timeout) as connection,
                connection.makefile("rb") as stream,
            ):
                connection.sendall(encode_message({"action": action, "value": value}))
                connection.settimeout(duration + self._timeout)
                result = read_message(stream)["result"]
                connection.setblocking(False)
                trailing_data = stream.peek(1)
        except TimeoutError:
            raise DeviceError(
                f"the robot's reply to {action} {value} timed out after {duration + self._timeout:.1f} s"
            ) from None
        except (OSError, EOFError) as error:
            raise DeviceError(f"the connection to the robot was lost ({error})") from None
        except (ValueError, KeyError, TypeError) as error:
            raise DeviceError(f"the robot's reply to {action} {value} was garbled ({error})") from None
        self._trace("received", str(result))
        if trailing_data:
            raise DeviceError(
                f"the robot sent trailing data after its reply to {action} {value}: a duplicate reply"
            )
        return result


def encode_message(content: dict[str, Any]) -> bytes:
    body = json.dumps(content).encode()
    header_fields = {
        "byteorder": "little",
        "content-type": "text/json",
        "content-encoding": "utf-8",
        "content-length": len(body),
    }
    header = json.dumps(header_fields).encode()
    return struct.pack(">H", len(header)) + header + body


def read_message(stream: BinaryIO) -> Any:
    def read_exactly(byte_count: int) -> bytes:
        if not 0 < byte_count <= _MAX_MESSAGE_BYTES:
            raise ValueError(f"invalid message length: {byte_count} bytes")
        if len(data := stream.read(byte_count)) < byte_count:
            raise EOFError("the connection closed before the end of the message")
        return data

    header = json.loads(read_exactly(struct.unpack(">H", read_exactly(2))[0]))
    return json.loads(read_exactly(header["content-length"]))
