"""Delta X 1, X 2 and X S robots: G-code in millimetres and mm/s."""

import math
import re
from contextlib import suppress

import numpy as np

from tidygym.cell import MAX_OPENING
from tidygym.errors import DeviceError, InputError
from tidygym.geometry import Array
from tidygym.io.cell_config import DeltaXModel, ToolConfig
from tidygym.sim2real.robots.delta_x_link import DeltaXLink
from tidygym.sim2real.robots.protocols import HomingCheck, Trace
from tidygym.sim2real.robots.state_file import RESET_INSTRUCTION, RobotStateFile

X1_WRIST_HOME_DEGREES = 85
_DEFAULT_TOOL = ToolConfig()
_ACCELERATION = 2000  # mm/s²
_HOMING_DURATION = 20.0  # s
_RETREAT_SPEED = 0.05  # m/s
_GRIP_DURATION = 0.6  # s
_MIN_MOVE_MM = 0.25  # the firmware ignores shorter translations
_SERVO_SPEED = 200
"""Degrees per second. Gripper and wrist commands are acknowledged immediately, so the driver waits for them."""
_WRIST_LETTERS = "WUV"
"""The X S's axes 4 to 6."""
_NUMBER_PATTERN = r"\s*(-?\d+(?:\.\d+)?)"
_POSITION_PATTERNS = (
    rf"(?:Position:)?{_NUMBER_PATTERN}(?:,{_NUMBER_PATTERN}){{2,5}}",
    rf"X{_NUMBER_PATTERN}\s+Y{_NUMBER_PATTERN}\s+Z{_NUMBER_PATTERN}(?:\s+[WUV]{_NUMBER_PATTERN})*",
)


class DeltaX:
    """Implements `Arm` and `WristAxes`. The constructor homes the robot. `model` defaults to the detected one.

    Commands contain only numbers that the driver formats, because the firmware also executes text in comments.
    """

    HEIGHTS = (-math.inf, 0.0)

    def __init__(
        self,
        port: str,
        timeout: float,
        trace: Trace,
        model: DeltaXModel | None = None,
        tool: ToolConfig = _DEFAULT_TOOL,
        check_homing: HomingCheck = lambda _: [],
    ) -> None:
        self._tool, self._state_file, self._is_gripper_selected = tool, RobotStateFile(port), False
        self._link = DeltaXLink(port, timeout, trace)
        try:
            self._link.run_handshake()
            self._reset_emergency_stop()
            self._model = self._resolve_model(model)
            self._link.wait_until_idle(_HOMING_DURATION)
            record = self._state_file.read_record()
            self._may_hold_object = record.is_gripper_closed and not self._link.has_restarted
            self._commanded_position = self.position()
            for position in check_homing(self._commanded_position):
                self._translate(position, math.dist(position, self._commanded_position) / _RETREAT_SPEED)
            self._send_motion("G28", _HOMING_DURATION)
            self._link.send_command(f"M204 A{_ACCELERATION}")
            self._commanded_position = self.position()
            if tool.mount == "six_axis":
                self._zero_angles = np.array(tool.wrist_zero_degrees or self._read_wrist_degrees())
            else:
                self._wrist_degrees = self._wrist_zero_degrees = self._initialize_wrist()
        except BaseException:
            self.close()
            raise

    def position(self) -> Array:
        return np.array(self._read_axes()[:3]) / 1000

    def go(self, position: Array, yaw: float, seconds: float) -> None:
        wrist_degrees = self._wrist_zero_degrees + round(math.degrees(yaw))
        rotation_time = abs(wrist_degrees - self._wrist_degrees) / _SERVO_SPEED
        if rotation_time:
            # Send W separately: on the same line as a move, it makes the firmware acknowledge a rejected move.
            self._send_motion(f"G01 W{wrist_degrees}", rotation_time)
            self._wrist_degrees = wrist_degrees
        if (rotation_time := rotation_time - self._translate(position, seconds)) > 0:
            self.pause(rotation_time)

    def read_wrist_angles(self) -> Array:
        return np.radians(self._read_wrist_degrees() - self._zero_angles)

    def move_axes(self, position: Array, wrist_angles: Array, seconds: float) -> None:
        axes = np.append(1000 * position, self._zero_angles + np.degrees(wrist_angles))
        changes = np.abs(axes - self._read_axes())
        # F is in mm/s. Its meaning without translation is undocumented, and is taken to be degrees per second.
        distance_mm = math.hypot(*changes[:3])
        speed = max((distance_mm if distance_mm >= _MIN_MOVE_MM else changes[3:].max()) / seconds, 0.01)
        words = " ".join(
            f"{letter}{value:.2f}" for letter, value in zip(f"XYZ{_WRIST_LETTERS}", axes, strict=True)
        )
        self._send_motion(
            f"G01 {words} F{speed:.2f}", max(seconds, changes[3:].max() / speed) + speed / _ACCELERATION
        )

    def grip(self, opening: float) -> float:
        if self._model == "xs":
            opening = MAX_OPENING if opening else 0.0
            self._link.send_command(f"{'M05' if opening else 'M03'} D{self._tool.gripper_pin}")
        else:
            # M360 opens the fingers. If an earlier run closed them, it has selected the gripper already.
            if not self._is_gripper_selected and (opening or not self._may_hold_object):
                self._link.send_command("M360 E1")
                self._is_gripper_selected = True
            self._link.send_command(f"M03 S{math.floor(100 * (1 - opening / MAX_OPENING))}")
        self.pause(_GRIP_DURATION)
        return opening or math.nan

    def pause(self, seconds: float) -> None:
        self._link.send_command(f"G04 P{math.ceil(1000 * seconds)}", seconds)

    def close(self) -> None:
        self._link.close()

    def _translate(self, position: Array, seconds: float) -> float:
        """Move the platform in no less than `seconds`, and return the duration."""
        distance_mm = 1000 * math.dist(position, self._commanded_position)
        if distance_mm < _MIN_MOVE_MM:
            return 0.0
        (x, y, z), speed = 1000 * position, max(math.floor(distance_mm / seconds), 1)
        self._send_motion(
            f"G01 X{x:.2f} Y{y:.2f} Z{z:.2f} F{speed}", distance_mm / speed + speed / _ACCELERATION
        )
        self._commanded_position = position
        return distance_mm / speed

    def _resolve_model(self, configured_model: DeltaXModel | None) -> DeltaXModel:
        model = self._link.detect_model() or configured_model or "x1"
        # Planning must know before connecting that the gripper of an X S can only open fully or close.
        is_key_required = configured_model is not None or (model == "xs" and self._tool.gripper == "own")
        if is_key_required and model != configured_model:
            raise InputError(f'the controller is a Delta {model.upper()}; set robot.model = "{model}"')
        return model

    def _initialize_wrist(self) -> int:
        """Turn the homed wrist to zero yaw, and return its W. Only the X 1 has a fixed home angle."""
        zero_degrees = self._tool.wrist_zero_degrees
        assert not isinstance(zero_degrees, tuple)
        home_angles = [X1_WRIST_HOME_DEGREES] if self._model == "x1" else self._read_axes()[3:]
        if self._tool.yaw and zero_degrees is None and not home_angles:
            raise InputError("the controller does not report its wrist angle; set tool.wrist_zero_degrees")
        if zero_degrees is None:
            zero_degrees = round(home_angles[0]) if home_angles else 0
        elif self._tool.yaw:
            half_turn_duration = 180 / _SERVO_SPEED
            self._send_motion(f"G01 W{zero_degrees}", half_turn_duration)
            self.pause(half_turn_duration)
        return zero_degrees

    def _read_wrist_degrees(self) -> Array:
        if len(degrees := self._read_axes()[3:]) != len(_WRIST_LETTERS):
            raise InputError(
                f'the controller reports {len(degrees)} wrist axes, but tool.mount = "six_axis" requires W, U and V; '
                "enable them with M60, M61 and M62"
            )
        return np.array(degrees)

    def _read_axes(self) -> list[float]:
        """Return x, y and z in millimetres, followed by any wrist angles in degrees."""
        reply = self._link.send_request("Position")
        if not any(re.fullmatch(pattern, reply) for pattern in _POSITION_PATTERNS):
            raise DeviceError(
                f"expected the robot's position, received {reply!r}: a garbled or duplicate reply"
            )
        return list(map(float, re.findall(_NUMBER_PATTERN, reply)))

    def _send_motion(self, line: str, duration: float) -> None:
        """Send a command that moves the robot. After a fault or Ctrl-C, stop the robot if it has a software stop."""
        try:
            self._link.send_command(line, duration)
        except BaseException:
            if self._model != "x1":
                # The stop precedes its record, so that a slow or full disk cannot delay it.
                with suppress(InputError):
                    self._link.write_line("Emergency:Stop")
                    self._state_file.update_record(has_emergency_stop=True)
            raise

    def _reset_emergency_stop(self) -> None:
        record = self._state_file.read_record()
        if not record.has_emergency_stop:
            return
        if not self._link.has_restarted:
            if record.is_gripper_closed and self._tool.gripper == "own":
                raise DeviceError(
                    "the last run ended in an emergency stop, and resetting the controller may drop any object that "
                    f"the gripper holds. Remove the object, switch the robot off and on, and {RESET_INSTRUCTION}"
                )
            self._link.write_line("Emergency:Reset")
            self._link.run_handshake()
        self._state_file.update_record(has_emergency_stop=False)
