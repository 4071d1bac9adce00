"""Emulates the Delta X 1 firmware according to its source code, and the X 2 and X S according to their manuals."""

import math
import time
from collections.abc import Iterator

import numpy as np

from tidygym.cell import MAX_OPENING
from tidygym.geometry import Array
from tidygym.io.cell_config import CellConfig
from tidygym.sim2real.emulation.plant import Plant
from tidygym.sim2real.robots.delta_x import X1_WRIST_HOME_DEGREES
from tidygym.sim2real.robots.delta_x_link import RESTART_MESSAGE
from tidygym.sim2real.startup import compute_homing_path

LATE_REPLY_MARGIN = 2.0
_MAX_LINE_LENGTH = 70
"""The X 1's. Those of the other models are undocumented."""
_MIN_TURNING_SPEED = 0.3  # m/s; the simulated wrist's own speed limit then sets the duration of a short move
_POWER_UP_HOMING_DURATION = 3.0
_ABORTED_HOMING_ERROR = np.array([0.0, 0.0, -0.0192])
"""Metres: the error of the X 1's firmware after a G28 that arrives 0.6 s into its power-up homing."""
_X1_ARM_LENGTHS, _X1_MAX_RADIUS, _X1_MIN_Z = (0.130, 0.315), 0.170, -0.402
_WRIST_HOME_DEGREES = {"x1": X1_WRIST_HOME_DEGREES, "x2": 0, "xs": 45}
"""The X S's is configurable, and this is its manual's example. The X 2's is undocumented."""
_INFORMATION_REPLIES = {
    ("x2", "DeltaState"): ["Free"],
    ("xs", "Infor"): ["@IMWI Technology", "Firmware_version: V1.0", "Model: DELTA_XS_V4_D800"],
}


class DeltaXFirmware:
    """`handle_request` yields the replies to one line, and raises `ConnectionError` for an `unplug` fault.

    The controller powers up when it receives its first line, as an Arduino does when its port is first opened.
    """

    def __init__(self, plant: Plant, config: CellConfig) -> None:
        self._plant, self._model, self._tool = plant, config.robot.model or "x1", config.tool
        self._late_reply_delay = config.limits.timeout + LATE_REPLY_MARGIN
        self._wrist_letters = "WUV" if config.tool.mount == "six_axis" else "W"
        self._home_degrees = np.full(len(self._wrist_letters), _WRIST_HOME_DEGREES[self._model], float)
        self._wrist_degrees, zero_degrees = self._home_degrees, config.tool.wrist_zero_degrees
        self._zero_degrees = self._home_degrees if zero_degrees is None else np.ravel(zero_degrees)
        self._speed, self._origin_error, self._homing_end_time = 0.3, np.zeros(3), 0.0
        self._is_powered = self._is_first_command = self._is_stopped = False
        self._is_relative = self._is_gripper_selected = False
        self.received_lines: list[str] = []

    def handle_request(self, line: str) -> Iterator[str]:
        self.received_lines.append(line)
        if not self._is_powered:
            yield from self._run_power_up()
        code, *tokens = line.split() or [""]
        yield from _INFORMATION_REPLIES.get((self._model, line), ())
        if line == "IsDelta":
            yield "YesDelta"
        elif line in ("Position", "G93"):
            x, y, z = (f"{1000 * value:.2f}" for value in self._plant.commanded_position - self._origin_error)
            angles = " ".join(map("{}{:.2f}".format, self._wrist_letters, self._wrist_degrees, strict=True))
            yield f"{x},{y},{z}" if self._model == "x1" else f"X{x} Y{y} Z{z} {angles}"
            yield from ["Unknown"] * (line == "G93" and self._model == "x1")
        elif line in ("Emergency:Stop", "Emergency:Reset"):
            self._is_stopped = line == "Emergency:Stop" and self._model != "x1"
        elif code[:1] in ("G", "M") and (self._model != "x1" or len(line) <= _MAX_LINE_LENGTH):
            # The firmware does not strip comments, and requires whitespace between G-code words.
            words = {word[0]: value for word in tokens if (value := _parse_number(word[1:])) is not None}
            is_first_command, self._is_first_command = self._is_first_command, False
            for reply in self._execute_command(code[0], _parse_number(code[1:]), words):
                yield "Ok" if is_first_command else reply

    def _run_power_up(self) -> Iterator[str]:
        self._is_powered, self._is_gripper_selected = True, False
        if self._model == "x1":
            self._is_first_command, self._homing_end_time = True, time.monotonic() + _POWER_UP_HOMING_DURATION
            yield RESTART_MESSAGE

    def _execute_command(self, letter: str, number: float | None, words: dict[str, float]) -> Iterator[str]:
        code = f"{letter}{number:g}" if number is not None else ""
        # Any command is acknowledged when the motors have stopped, which takes no time here.
        is_homing, self._homing_end_time = time.monotonic() < self._homing_end_time, 0.0
        if self._is_stopped:
            yield "Unknown"
        elif code in ("G0", "G1"):
            yield from self._execute_move(words)
        elif code in ("M360", "M3", "M5"):
            yield self._execute_gripper_command(code, words)
        else:
            if code == "G28":
                self._run_homing(is_aborted=is_homing)
            elif code == "G4":
                self._plant.pause(words.get("P", 0) / 1000)
            elif code in ("G90", "G91"):
                self._is_relative = code == "G91"
            yield "Ok" if code in ("", "G28", "G4", "G90", "G91", "M204", "M203", "M84") else "Unknown"

    def _execute_gripper_command(self, code: str, words: dict[str, float]) -> str:
        opening = None
        if self._model == "xs":
            if code == "M360" or "D" not in words:
                return "Unknown"
            if words["D"] == self._tool.gripper_pin:
                opening = MAX_OPENING * (code == "M5")
        elif code == "M360":  # selecting an end effector resets its outputs
            self._is_gripper_selected, opening = words.get("E") == 1, MAX_OPENING
        elif self._is_gripper_selected:
            opening = MAX_OPENING * (1 if code == "M5" else 1 - words.get("S", 100) / 100)
        if opening is not None and self._tool.gripper == "own":
            self._plant.grip(opening)
        return "Ok"

    def _run_homing(self, is_aborted: bool = False) -> None:
        plant, self._origin_error = self._plant, _ABORTED_HOMING_ERROR * is_aborted
        self._turn_wrist(self._home_degrees)
        plant.position_error = np.zeros(3)
        delta = plant.cell.delta
        home_position = delta.forward([delta.min_angle + 1e-4] * 3)
        for position in (*compute_homing_path(delta, plant.commanded_position)[1:], home_position):
            plant.move_platform(position + self._origin_error, 0.7)

    def _turn_wrist(self, degrees: Array) -> None:
        self._wrist_degrees = (
            degrees.round().clip(0, 2 * X1_WRIST_HOME_DEGREES) if self._model == "x1" else degrees
        )
        self._plant.set_wrist_angles(self._wrist_degrees - self._zero_degrees)

    def _is_target_accepted(self, target: Array) -> bool:
        delta = self._plant.cell.delta
        has_x1_limits = self._model == "x1" and (delta.upper_arm, delta.lower_arm) == _X1_ARM_LENGTHS
        is_out_of_bounds = math.hypot(*target[:2]) > _X1_MAX_RADIUS or target[2] < _X1_MIN_Z
        return self._plant.is_reachable(target) and not (has_x1_limits and is_out_of_bounds)

    def _execute_move(self, words: dict[str, float]) -> Iterator[str]:
        plant, current_position = self._plant, self._plant.commanded_position - self._origin_error
        self._speed = min(words.get("F", 1000 * self._speed), 850) / 1000
        wrist_degrees = np.array(list(map(words.get, self._wrist_letters, self._wrist_degrees, strict=True)))
        has_translation = bool(set("XYZ") & set(words))
        if self._model == "x1" or not has_translation:
            self._turn_wrist(wrist_degrees)
        if not has_translation:
            yield "Ok"
            return
        coordinates = [
            words.get(axis, 1000 * value) for axis, value in zip("XYZ", current_position, strict=True)
        ]
        target = np.array(coordinates) / 1000 + current_position * self._is_relative
        fault = plant.faults.advance_move()
        if not self._is_target_accepted(target) or fault == "refuse":
            yield "Ok" if "W" in words and self._model == "x1" else "Unknown"
            return
        is_turning = self._model != "x1" and (wrist_degrees != self._wrist_degrees).any()
        if (is_turning or math.dist(target, current_position) >= 2e-4) and fault != "lie":
            self._turn_wrist(wrist_degrees)
            plant.move_platform(
                target + self._origin_error,
                max(self._speed, _MIN_TURNING_SPEED if is_turning else 0.005),
                0.5 if fault in ("unplug", "restart") else 1.0,
            )
        if fault == "unplug":
            raise ConnectionError
        if fault == "restart":
            yield from self._run_power_up()
            self._run_homing()
            return
        time.sleep(
            (self._late_reply_delay + math.dist(target, current_position) / self._speed) * (fault == "late")
        )
        yield from {"garbled": ["O\x15"], "doubled": ["Ok", "Ok"], "missing": []}.get(fault or "", ["Ok"])


def _parse_number(text: str) -> float | None:
    try:
        return value if math.isfinite(value := float(text)) else None
    except ValueError:
        return None
