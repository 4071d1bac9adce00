"""Driver for the Robotiq 2F-85 gripper, over Modbus RTU."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from pymodbus.client import ModbusSerialClient
from pymodbus.exceptions import ModbusException

from tidygym.cell import MAX_OPENING
from tidygym.errors import DeviceError
from tidygym.sim2real.robots.protocols import Trace
from tidygym.sim2real.robots.state_file import RESET_INSTRUCTION

BAUD_RATE, DEVICE_ID, COMMAND_ADDRESS, STATUS_ADDRESS = 115200, 9, 1000, 2000
ACTIVATE_BIT, GO_TO_BIT = 1, 8
STROKE_COUNTS = (3, 230)
"""Finger position counts when fully open and fully closed."""
MAX_REGISTER = 255
RELEASE_COUNTS = 13
"""The minimum travel out of a grasp, about 5 mm, that frees the self-locking mechanism."""
RATED_FORCE_RANGE = (20, 235)
"""Newtons."""
MIN_MAJOR_FAULT = 10
"""Fault codes from this one up are cleared only by a new activation."""
_FINGERS_MOVING, CONTACT_WHILE_OPENING, CONTACT_WHILE_CLOSING, AT_TARGET = range(4)
_ACTIVATION_RESET, _ACTIVATION_COMPLETE = 0, 3
_MOTION_START_DURATION = 0.2
"""Seconds that the status may take to report a move, as in Robotiq's SDK."""
_STROKE_DURATION = 5.0  # s
_FAULT_DESCRIPTIONS = {
    8: "overtemperature",
    10: "undervoltage",
    11: "automatic release in progress",
    12: "internal fault",
    13: "activation failed",
    14: "overcurrent",
    15: "automatic release completed",
}


class _Status(NamedTuple):
    activation_state: int
    has_target: bool
    contact_state: int
    fault: int
    request_echo: int
    position: int

    @property
    def is_moving(self) -> bool:
        return self.has_target and self.contact_state == _FINGERS_MOVING


class Robotiq:
    """Implements `Gripper`. `force` is the (speed, force) registers for closing, or a nominal force in newtons.

    Activation runs the full stroke, so it is refused if `may_hold_object`, or if a fault has stopped the fingers
    anywhere but fully open.
    """

    def __init__(
        self,
        port: str,
        force: float | tuple[int, int],
        timeout: float,
        trace: Trace,
        may_hold_object: bool = False,
    ) -> None:
        def trace_packet(is_sending: bool, data: bytes) -> bytes:
            trace("sent" if is_sending else "received", data.hex(" ").upper())
            return data

        self._timeout = timeout
        self._closing_registers = force if isinstance(force, tuple) else _estimate_closing_registers(force)
        self._client = ModbusSerialClient(
            port, baudrate=BAUD_RATE, timeout=timeout, retries=0, trace_packet=trace_packet
        )
        if not self._client.connect():
            raise DeviceError(f"cannot open tool.gripper_port {port}")
        try:
            status = self._read_status()
            if status.activation_state != _ACTIVATION_COMPLETE or status.fault >= MIN_MAJOR_FAULT:
                self._activate_gripper(status, may_hold_object)
        except BaseException:
            self.close()
            raise

    def grip(self, opening: float) -> float:
        # A release that a killed process started can stick if another command interrupts it.
        status = self._wait_until(lambda status: not status.is_moving, "finish its last move")
        target_count = _convert_opening_to_count(opening)
        is_opening, start_count = target_count < status.position, status.position
        is_release = is_opening and status.contact_state == CONTACT_WHILE_CLOSING
        if is_release:
            target_count = max(min(target_count, start_count - RELEASE_COUNTS), 0)
        registers = (MAX_REGISTER, MAX_REGISTER) if is_opening else self._closing_registers
        self._write_command(ACTIVATE_BIT | GO_TO_BIT, target_count, *registers)
        self._wait_until(
            lambda status: status.has_target and status.request_echo == target_count, "accept its move"
        )
        # The contact state can lag the echo. It never changes if the fingers are already at the target.
        deadline = time.monotonic() + _MOTION_START_DURATION
        self._wait_until(lambda status: status.is_moving or time.monotonic() > deadline, "start its move")
        status = self._wait_until(lambda status: not status.is_moving, "finish its move")
        if is_release and status.contact_state == CONTACT_WHILE_OPENING and status.position >= start_count:
            raise DeviceError("the gripper is stuck in its grasp, and has not released the object")
        return float(np.interp(status.position, STROKE_COUNTS, (MAX_OPENING, 0)))

    def close(self) -> None:
        self._client.close()

    def _activate_gripper(self, status: _Status, may_hold_object: bool) -> None:
        has_fault = status.fault >= MIN_MAJOR_FAULT
        if may_hold_object or (has_fault and status.position > STROKE_COUNTS[0] + RELEASE_COUNTS):
            cause = _describe_fault(status.fault) if has_fault else "the gripper is not activated"
            raise DeviceError(
                f"{cause}, and activating it would drop any object that it holds. Remove the object, "
                f"switch the gripper off and on, and {RESET_INSTRUCTION}"
            )
        self._write_command(0)
        # The status keeps the old fault for some time after the reset.
        self._wait_until(
            lambda status: status.activation_state == _ACTIVATION_RESET and status.fault < MIN_MAJOR_FAULT,
            "reset",
            ignored_fault=status.fault,
        )
        self._write_command(ACTIVATE_BIT)
        self._wait_until(lambda status: status.activation_state == _ACTIVATION_COMPLETE, "activate")

    def _write_command(self, action: int, position: int = 0, speed: int = 0, force: int = 0) -> None:
        self._send_request(
            self._client.write_registers, COMMAND_ADDRESS, [action << 8, position, speed << 8 | force]
        )

    def _read_status(self) -> _Status:
        registers = self._send_request(self._client.read_input_registers, STATUS_ADDRESS, count=3).registers
        if len(registers) != 3:
            raise DeviceError("the gripper's status was garbled")
        flags, fault_register, position_register = registers
        return _Status(
            flags >> 12 & 3,
            bool(flags >> 8 & GO_TO_BIT),
            flags >> 14,
            fault_register >> 8 & 15,
            fault_register & 255,
            position_register >> 8,
        )

    def _wait_until(
        self, predicate: Callable[[_Status], bool], operation: str, ignored_fault: int = 0
    ) -> _Status:
        deadline = time.monotonic() + _STROKE_DURATION + self._timeout
        while time.monotonic() < deadline:
            status = self._read_status()
            if status.fault in _FAULT_DESCRIPTIONS and status.fault != ignored_fault:
                raise DeviceError(_describe_fault(status.fault))
            if predicate(status):
                return status
            time.sleep(0.01)
        raise DeviceError(f"the gripper did not {operation} within {_STROKE_DURATION + self._timeout:g} s")

    def _send_request(self, request: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        try:
            reply = request(*arguments, device_id=DEVICE_ID, **options)
        except (ModbusException, OSError) as error:
            raise DeviceError(f"the gripper did not respond, or its reply was garbled ({error})") from None
        if reply.isError():
            raise DeviceError(f"the gripper rejected a request ({reply})")
        return reply


def _describe_fault(fault: int) -> str:
    return f"the gripper reports fault {fault}: {_FAULT_DESCRIPTIONS[fault]}"


def _convert_opening_to_count(opening: float) -> int:
    """The ends of the stroke are requested as 0 and 255, which commits the gripper to a full move."""
    if not 0 < opening < MAX_OPENING:
        return MAX_REGISTER if opening <= 0 else 0
    return int(np.interp(opening, (0, MAX_OPENING), STROKE_COUNTS[::-1]))


def _estimate_closing_registers(force: float) -> tuple[int, int]:
    """Return (speed, force) registers for a nominal `force` in newtons.

    No formula gives the real force, which at high speed comes from the impact. Only the ends of the rated range are
    known, with both registers at their minimum or maximum, so both are scaled. A force register of 0 would disable
    re-grasping.
    """
    count = round(np.interp(force, RATED_FORCE_RANGE, (0, MAX_REGISTER)))
    return count, max(count, 1)
