"""Blocking waypoint commands, implemented with 40 ms control steps."""

import math
from collections import deque
from collections.abc import Callable

import numpy as np

from tidygym.cell import Cell
from tidygym.geometry import Array
from tidygym.physics.servo import FINGER_SPEED, WRIST_SPEED
from tidygym.physics.solver import STEP_SECONDS
from tidygym.physics.world import World
from tidygym.robot import RobotState
from tidygym.tool_pose import ToolPose

_ACCELERATION = 6.0  # m/s²
_CONVERGENCE_TOLERANCE = 0.0007  # m of tracking error, below which a move needs no further step
_ARRIVAL_TOLERANCE = 0.004  # m of tracking error, below which a move has succeeded
_MAX_TRACKING_ERROR = 0.02
"""Tracking error, in metres, at which a move is aborted."""
_WRIST_LIMIT_TOLERANCE = 0.04  # rad by which a target may exceed the wrist's range, as a measured pose can
_WRIST_ERROR_WEIGHT = 0.1
"""Metres per radian, to combine wrist errors with position errors."""


class SimRobot:
    """Implements `Robot`.

    `execute_command` simulates one step of a command for `Servo.compute_motor_targets`, `delay` steps late.
    """

    def __init__(self, world: World, execute_command: Callable[[Array], None], delay: int = 0) -> None:
        self._world, self._execute_command = world, execute_command
        is_closing = world.joint_velocities[-1] < 0 or world.find_grasped_object() is not None
        self._opening = 0.0 if is_closing else self.state().opening
        self._error_weights = np.array([1, 1, 1] + [_WRIST_ERROR_WEIGHT] * len(world.cell.wrist.joints))
        self._pending_displacements: deque[Array] = deque(maxlen=delay)

    @property
    def cell(self) -> Cell:
        return self._world.cell

    def state(self) -> RobotState:
        joint_positions = self._world.joint_positions
        return RobotState(self.cell.compute_pose(joint_positions), joint_positions[-2] + joint_positions[-1])

    def move(self, target: ToolPose, speed: float) -> bool:
        start = self._world.joint_positions[:-2]
        end, orientation_error = self.cell.solve_joints(target, start[3:])
        if orientation_error > _WRIST_LIMIT_TOLERANCE:
            return False
        if self._compute_tracking_error(end) < _CONVERGENCE_TOLERANCE:
            return True
        length, max_rotation = math.dist(start[:3], end[:3]), np.abs(end - start)[3:].max(initial=0)
        for fraction in _compute_trapezoidal_profile(
            max(length, max_rotation * speed / (0.9 * WRIST_SPEED), 1e-6), speed
        ):
            if not self._track_target(start + fraction * (end - start)):
                return False
        for _ in range(3 + len(self._pending_displacements)):
            if self._compute_tracking_error(end) < _CONVERGENCE_TOLERANCE:
                break
            self._track_target(end)
        return self._compute_tracking_error(end) < _ARRIVAL_TOLERANCE

    def grip(self, opening: float) -> None:
        self._opening, current_joints = opening, self._world.joint_positions[:-2]
        if opening > 0 and abs(self.state().opening - opening) < _CONVERGENCE_TOLERANCE:
            return
        for step in range(
            math.ceil(0.05 / FINGER_SPEED / STEP_SECONDS) + (self._pending_displacements.maxlen or 0)
        ):
            previous_opening = self.state().opening
            self._track_target(current_joints)
            current_opening = self.state().opening
            if (
                step >= (self._pending_displacements.maxlen or 0)
                and min(abs(current_opening - previous_opening), abs(current_opening - opening))
                < _CONVERGENCE_TOLERANCE
            ):
                return

    def wait(self, seconds: float) -> None:
        current_joints = self._world.joint_positions[:-2]
        for _ in range(math.ceil(seconds / STEP_SECONDS)):
            self._track_target(current_joints)

    def _compute_tracking_error(self, target_joints: Array) -> float:
        return float(np.abs((target_joints - self._world.joint_positions[:-2]) * self._error_weights).max())

    def _track_target(self, target_joints: Array) -> bool:
        """Step towards `target_joints`, repeating if the motors lag. Return False if the tool is blocked."""
        for _ in range(4):
            displacement = target_joints - self._world.joint_positions[:-2] - sum(self._pending_displacements)
            self._pending_displacements.append(displacement)
            self._execute_command(np.append(displacement, self._opening))
            if (
                self._compute_tracking_error(target_joints - sum(self._pending_displacements))
                < _MAX_TRACKING_ERROR / 2
            ):
                return True
        return (
            self._compute_tracking_error(target_joints - sum(self._pending_displacements))
            < _MAX_TRACKING_ERROR
        )


def _compute_trapezoidal_profile(length: float, speed: float) -> Array:
    """Return the completed fraction of a move after each step, for a trapezoidal velocity profile."""
    speed = min(speed, math.sqrt(length * _ACCELERATION))
    ramp_time = speed / _ACCELERATION
    duration = length / speed + ramp_time
    times = np.linspace(0, duration, math.ceil(duration / STEP_SECONDS) + 1)[1:]
    acceleration_times = np.minimum(times, ramp_time)
    braking_times = np.maximum(times - duration + ramp_time, 0)
    return (
        speed * (times - acceleration_times) + _ACCELERATION * (acceleration_times**2 - braking_times**2) / 2
    ) / length
