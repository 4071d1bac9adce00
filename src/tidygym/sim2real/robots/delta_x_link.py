"""The serial link to a Delta X controller: handshake, model detection, and one reply for each request."""

import re
import sys
import time

import serial

from tidygym.errors import DeviceError
from tidygym.io.cell_config import DeltaXModel
from tidygym.sim2real.robots.protocols import Trace

BAUD_RATE = 115200
RESTART_MESSAGE = "Init Success!"
_MODEL_PATTERNS: dict[DeltaXModel, str] = {
    "xs": r"(?i)Model:.*X[ _]?S.*",
    "x2": r"(?i)Model:.*X[ _]?2.*|Free|Running|Wait|Almostdone|Done",
}
"""Replies to `Infor`, and to `DeltaState`, which only the X 2 has. The X 1's public firmware ignores both."""


class DeltaXLink:
    """`has_restarted` is set once the controller's power-up message has been received."""

    def __init__(self, port: str, timeout: float, trace: Trace) -> None:
        self._timeout, self._trace, self.has_restarted = timeout, trace, False
        try:
            self._serial = serial.Serial(port, BAUD_RATE, write_timeout=timeout, exclusive=True)
            _disable_hangup_on_close(self._serial)
        except (OSError, ValueError) as error:
            raise DeviceError(f"cannot open robot.port {port}: {error}") from None

    def close(self) -> None:
        self._serial.close()

    def run_handshake(self) -> None:
        """Poll with IsDelta, because opening the port may restart the controller, whose boot loader drops input."""
        deadline = time.monotonic() + max(self._timeout, 1) * 4
        while time.monotonic() < deadline:
            self.write_line("IsDelta")
            while (reply := self._read_line(0.5)) and time.monotonic() < deadline:
                if reply == "YesDelta":
                    # Discard the replies to earlier attempts.
                    while self._read_line(0.1) and time.monotonic() < deadline:
                        pass
                    return
        raise DeviceError(f"no Delta X handshake reply on {self._serial.port}; check the port and the power")

    def detect_model(self) -> DeltaXModel | None:
        """Return the model that the controller identifies itself as, if any."""
        replies = self._collect_replies("Infor", "DeltaState")
        for model, pattern in _MODEL_PATTERNS.items():
            if any(re.fullmatch(pattern, reply) for reply in replies):
                return model
        return None

    def wait_until_idle(self, duration: float) -> None:
        """Wait up to `duration` seconds for the power-up homing, or a killed process's move, to end.

        The controller executes commands while it homes, and a G28 then leaves the origin wrong. G90 moves nothing,
        and like every command is acknowledged only when the motors have stopped.
        """
        self.write_line("G90")
        if not self._read_line(duration + self._timeout):
            raise DeviceError(
                f"the robot was still moving after {duration + self._timeout:.1f} s; check its end stops"
            )
        self._collect_replies()  # the first reply may have been that of the killed process's move

    def send_command(self, line: str, duration: float = 0.0) -> None:
        """Send `line`, which takes `duration` seconds, and raise `DeviceError` unless it is acknowledged."""
        if (reply := self.send_request(line, duration)) != "Ok":
            raise DeviceError(
                f"the robot rejected {line!r}"
                if reply.startswith("Unknow")
                else f"the robot's reply to {line!r} was garbled: {reply!r}"
            )

    def send_request(self, line: str, duration: float = 0.0) -> str:
        if unsolicited := self._read_line(0):
            _check_no_restart(unsolicited)
            raise DeviceError(f"the robot sent unsolicited {unsolicited!r}: a late or duplicate reply")
        self.write_line(line)
        if not (reply := self._read_line(duration + self._timeout)):
            raise DeviceError(
                f"the robot's reply to {line!r} timed out after {duration + self._timeout:.1f} s"
            )
        _check_no_restart(reply)
        return reply

    def write_line(self, line: str) -> None:
        self._trace("sent", line)
        try:
            self._serial.write(line.encode("ascii") + b"\n")
        except OSError as error:
            raise DeviceError(f"the connection to the robot was lost ({error})") from None

    def _collect_replies(self, *lines: str) -> list[str]:
        """Send `lines`, and return all input up to the reply to a final IsDelta."""
        for line in (*lines, "IsDelta"):
            self.write_line(line)
        replies, deadline = [], time.monotonic() + self._timeout
        while (reply := self._read_line(self._timeout)) != "YesDelta":
            if not reply or time.monotonic() > deadline:
                raise DeviceError(f"the robot's reply to 'IsDelta' timed out after {self._timeout:.1f} s")
            replies.append(reply)
        return replies

    def _read_line(self, timeout: float) -> str:
        """Return the next line that is not blank, or "" after `timeout` seconds."""
        data, deadline = b"\n", time.monotonic() + timeout + self._timeout
        while data.endswith(b"\n") and not data.strip() and time.monotonic() < deadline:
            try:
                self._serial.timeout = timeout or (self._timeout if self._serial.in_waiting else 0)
                data = self._serial.read_until(b"\n", 200)
            except OSError as error:
                raise DeviceError(f"the connection to the robot was lost ({error})") from None
        # Mark a truncated line, which could otherwise parse as a valid number.
        reply = data.decode("ascii", "replace").strip() + "..." * (not data.endswith(b"\n") and bool(data))
        if reply:
            self._trace("received", reply)
        self.has_restarted |= RESTART_MESSAGE in reply
        return reply


def _check_no_restart(reply: str) -> None:
    if RESTART_MESSAGE in reply:
        raise DeviceError("the robot restarted, and is homing automatically")


def _disable_hangup_on_close(connection: serial.Serial) -> None:
    """Keep DTR asserted on close. Dropping it can restart the controller, which then homes and releases its grasp."""
    if sys.platform != "win32":
        import termios

        attributes = termios.tcgetattr(connection.fileno())
        attributes[2] &= ~termios.HUPCL
        termios.tcsetattr(connection.fileno(), termios.TCSANOW, attributes)
