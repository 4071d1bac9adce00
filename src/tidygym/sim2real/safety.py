"""The only interface between an agent and a real robot. A move's entire path is validated before it is sent."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from tidygym.cell import MAX_OPENING, Cell
from tidygym.errors import DeviceError
from tidygym.geometry import Array
from tidygym.io.cell_config import SafetyLimits
from tidygym.robot import RobotState
from tidygym.sim2real.move_validation import MoveValidator, UnsafeMoveError
from tidygym.sim2real.robots import check_wrist_support, requires_wrist_axes
from tidygym.sim2real.robots.protocols import Arm, Gripper, WristAxes
from tidygym.tool_pose import ToolPose

__all__ = ["SafeRobot", "UnsafeMoveError"]

_POSITION_TOLERANCE = 0.001  # m
_ANGLE_TOLERANCE = math.radians(0.2)  # 1 mm at the fingertips of a 28 cm gripper
_MIN_SPEED = 0.001  # m/s
_MIN_TRANSLATION, _MIN_ROTATION = 3e-4, 1e-3  # m, rad; a smaller move is not sent


class SafeRobot:
    """Implements `Robot`. A fault, or Ctrl-C during a call, sets `stop_reason` and blocks all further commands.

    `initial_yaw` (rad) is the angle of a wrist that `arm` drives through `go`, and so cannot read. `on_arrival`
    receives the initial joint vector, and that after each move.
    """

    def __init__(
        self,
        cell: Cell,
        limits: SafetyLimits,
        arm: Arm,
        gripper: Gripper,
        initial_yaw: float = 0.0,
        on_arrival: Callable[[Array], None] = lambda _: None,
    ) -> None:
        check_wrist_support(type(arm), cell.wrist)
        self.cell, self._limits, self._arm, self._gripper = cell, limits, arm, gripper
        self._wrist_axes = arm if isinstance(arm, WristAxes) and requires_wrist_axes(cell.wrist) else None
        self._validator = MoveValidator(cell, limits, arm.HEIGHTS, is_synchronous=bool(self._wrist_axes))
        self.stop_reason, self._max_opening = "", MAX_OPENING
        with self._stop_on_error():
            joints = self._read_joints(np.full(len(cell.wrist.joints), initial_yaw))
            self._state = RobotState(cell.compute_pose(joints), math.nan)
        self._on_arrival = on_arrival
        on_arrival(joints)

    def state(self) -> RobotState:
        return self._state

    def move(self, target: ToolPose, speed: float) -> bool:
        """Move to `target` within the speed limits, or raise `UnsafeMoveError` or `DeviceError`."""
        current_pose, target = self._state.tool, self.validate_move(self._state.tool, target)
        if not 0 < speed < math.inf:
            raise UnsafeMoveError(f"speed must be positive and finite, not {speed}")
        start, end = (self.cell.solve_joints(pose)[0] for pose in (current_pose, target))
        if math.dist(start[:3], end[:3]) < _MIN_TRANSLATION and math.dist(start[3:], end[3:]) < _MIN_ROTATION:
            return True
        position, seconds = end[:3] - (0, 0, self.cell.base_height), self._compute_duration(start, end, speed)
        with self._stop_on_error():
            if self._wrist_axes:
                self._wrist_axes.move_axes(position, end[3:], seconds)
            else:
                self._arm.go(position, float(end[3:].sum()), seconds)
            self._check_arrival(end)
            self._on_arrival(end)
            self._state = RobotState(target, self._state.opening)
        return True

    def grip(self, opening: float) -> None:
        if not 0 <= opening <= MAX_OPENING + 1e-9:
            raise UnsafeMoveError(f"opening must be from 0 to {MAX_OPENING} m, not {opening}")
        with self._stop_on_error():
            self._state = RobotState(self._state.tool, self._gripper.grip(min(opening, MAX_OPENING)))
            self._max_opening = opening or self._max_opening

    def wait(self, seconds: float) -> None:
        if 0 < seconds < math.inf:
            with self._stop_on_error():
                self._arm.pause(seconds)

    def validate_move(self, current_pose: ToolPose, target: ToolPose) -> ToolPose:
        """Return `target` clamped to the floor. Raise `UnsafeMoveError` if the path from `current_pose` is unsafe."""
        return self._validator.validate_move(current_pose, target, self._max_opening)

    def _compute_duration(self, start: Array, end: Array, speed: float) -> float:
        """Return the seconds in which neither the platform, the fingertips nor a wrist axis exceeds its limit."""
        speed, distance = max(min(speed, self._limits.speed), _MIN_SPEED), math.dist(start[:3], end[:3])
        if not self._wrist_axes:
            return distance / speed
        fractions = np.linspace(0, 1, 17)
        tips = [self.cell.compute_pose(start + fraction * (end - start)).position for fraction in fractions]
        tip_distance = np.linalg.norm(np.diff(tips, axis=0), axis=1).max() / fractions[1]
        max_degrees = np.degrees(np.abs(end - start)[3:].max())
        return float(
            max(distance / speed, tip_distance / speed, max_degrees / self._limits.wrist_degrees_per_second)
        )

    def _read_joints(self, default_angles: Array) -> Array:
        angles = self._wrist_axes.read_wrist_angles() if self._wrist_axes else default_angles
        if np.shape(angles) != default_angles.shape:
            raise DeviceError(f"read_wrist_angles must return {len(default_angles)} angles, not {angles}")
        return np.append(self._arm.position() + (0, 0, self.cell.base_height), angles)

    def _check_arrival(self, target_joints: Array) -> None:
        """Some controllers acknowledge a move that they did not execute."""
        errors = self._read_joints(target_joints[3:]) - target_joints
        if not (position_error := math.hypot(*errors[:3])) < _POSITION_TOLERANCE:
            position = target_joints[:3] - (0, 0, self.cell.base_height)
            raise DeviceError(
                f"position error {position_error:.4f} m exceeds tolerance {_POSITION_TOLERANCE} m: "
                f"platform target={np.round(position, 4).tolist()}"
            )
        if not (np.abs(errors[3:]) < _ANGLE_TOLERANCE).all():
            raise DeviceError(
                f"wrist angle errors {np.degrees(errors[3:]).round(2).tolist()}° exceed "
                f"tolerance {math.degrees(_ANGLE_TOLERANCE):g}°"
            )

    @contextmanager
    def _stop_on_error(self) -> Iterator[None]:
        if self.stop_reason:
            raise DeviceError(f"the robot was stopped: {self.stop_reason}")
        try:
            yield
        except BaseException as error:
            self.stop_reason = str(error) or type(error).__name__
            raise
