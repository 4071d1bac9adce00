"""The Delta's controller: converts a motion command into joint velocities and forces within the motor limits."""

import math

import numpy as np
from numba import njit

from tidygym import delta
from tidygym.cell import MAX_OPENING, Cell, compute_constraint_violation
from tidygym.geometry import Array
from tidygym.physics.solver import STEP_SECONDS
from tidygym.physics.tool_body import compute_moving_mass
from tidygym.scene import Scene
from tidygym.tool_pose import ToolPose

MAX_SPEED = 0.75  # m/s of the platform
WRIST_SPEED = 4.0  # rad/s
FINGER_SPEED = 0.15  # m/s
CLOSING_FORCE = 40.0
"""Closing force of each finger, in newtons."""
OPENING_FORCE = 4.0
"""Opening force of each finger, in newtons. It is low, like that of a return spring."""
_MIN_LEVER_ARM = 0.05
"""Lower bound of the lever arm, in metres. Without it, the force is unbounded when all arms are extended."""
_MIN_TIP_HEIGHT = 0.0005  # m above the table


class Servo:
    """Keeps the arms within their limits and clear of fixtures. PyBullet handles the tool's collisions."""

    def __init__(self, cell: Cell, scene: Scene) -> None:
        self.cell, self._initial_scene, self._scene = cell, scene, scene
        self._obstacles = cell.pack_obstacles(*scene.compute_furniture_boxes())
        geometry = cell.delta
        self._limits = (
            geometry.platform_radius,
            cell.rod_spacing,
            cell.base_height,
            compute_moving_mass(cell),
            geometry.motor_speed,
            geometry.motor_torque,
            cell.wrist.torque,
        )

    def update_links(self, fixture_joint_positions: Array) -> None:
        """Move the doors and drawers that the arms avoid."""
        if (scene := self._initial_scene.with_joint_positions(fixture_joint_positions)) is not self._scene:
            self._scene, self._obstacles = scene, self.cell.pack_obstacles(*scene.compute_furniture_boxes())

    def compute_motor_targets(
        self, joint_positions: Array, tip_height: float, command: Array
    ) -> tuple[Array, Array, bool]:
        """Return joint velocities (J,), force limits (J,), and whether the workspace or an obstacle clipped the motion.

        `command` (J - 1,) is the platform's displacement, the increment of each wrist angle, and the gripper opening.
        """
        cell = self.cell
        return _compute_motor_targets(
            cell.delta.packed_parameters,
            self._limits,
            cell.wrist.limits,
            self._obstacles,
            joint_positions,
            tip_height,
            command,
        )


def compute_joint_positions(cell: Cell, pose: ToolPose, opening: float) -> Array:
    return np.append(cell.solve_joints(pose)[0], (opening / 2, opening / 2))


@njit(cache=True)
def _compute_motor_targets(
    delta_parameters: Array,
    limits: tuple[float, ...],
    wrist_limits: Array,
    obstacles: Array,
    joint_positions: Array,
    tip_height: float,
    command: Array,
) -> tuple[Array, Array, bool]:
    platform_radius, rod_spacing, base_height, mass, motor_speed, motor_torque, wrist_torque = limits
    # Scalar loops throughout: Numba is slow to compile slices and array expressions.
    position, displacement, next_position = np.empty(3), np.empty(3), np.empty(3)
    for axis in range(3):
        position[axis], displacement[axis] = joint_positions[axis], command[axis]
    position[2] -= base_height
    angles = delta.solve_inverse_kinematics(delta_parameters, position)
    jacobian, lever_arm = delta.compute_jacobian(delta_parameters, position, angles), _MIN_LEVER_ARM
    for leg in range(3):
        # Motor torque is J^T times the force, so the column's L1 norm bounds it for any force direction.
        lever_arm = max(lever_arm, abs(jacobian[0, leg]) + abs(jacobian[1, leg]) + abs(jacobian[2, leg]))
    force = motor_torque / lever_arm

    was_clipped = tip_height + displacement[2] < _MIN_TIP_HEIGHT - 1e-4
    displacement[2] = max(displacement[2], _MIN_TIP_HEIGHT - tip_height)
    violation = compute_constraint_violation(
        delta_parameters, platform_radius, rod_spacing, position, obstacles
    )
    stop = _compute_stop_position(position, displacement, force / mass)
    if (
        compute_constraint_violation(delta_parameters, platform_radius, rod_spacing, stop, obstacles)
        > violation
    ):
        was_clipped = True
        requested_displacement, displacement = displacement, np.zeros(3)
        # Shorten each axis separately, so that the tool slides along a limit instead of stalling at it.
        for axis in range(3):
            increment = requested_displacement[axis]
            for _ in range(4):
                displacement[axis] += increment
                stop = _compute_stop_position(position, displacement, force / mass)
                if (
                    compute_constraint_violation(
                        delta_parameters, platform_radius, rod_spacing, stop, obstacles
                    )
                    <= violation
                ):
                    break
                displacement[axis] -= increment
                increment /= 2

    for axis in range(3):
        next_position[axis] = position[axis] + displacement[axis]
    next_angles = delta.solve_inverse_kinematics(delta_parameters, next_position)
    max_angle_change = max(
        abs(next_angles[0] - angles[0]), abs(next_angles[1] - angles[1]), abs(next_angles[2] - angles[2])
    )
    scale = min(1.0, motor_speed * STEP_SECONDS / max_angle_change) if max_angle_change > 0 else 1.0
    velocities, forces = np.empty(len(joint_positions)), np.empty(len(joint_positions))
    for axis in range(3):
        velocities[axis], forces[axis] = displacement[axis] * scale / STEP_SECONDS, force
    for index in range(len(wrist_limits)):
        angle = joint_positions[3 + index]
        target_angle = min(max(angle + command[3 + index], wrist_limits[index, 0]), wrist_limits[index, 1])
        velocities[3 + index], forces[3 + index] = (target_angle - angle) / STEP_SECONDS, wrist_torque
    finger_error = (min(command[-1], MAX_OPENING) - joint_positions[-2] - joint_positions[-1]) / 2
    velocities[-2] = velocities[-1] = min(max(finger_error / STEP_SECONDS, -FINGER_SPEED), FINGER_SPEED)
    forces[-2] = forces[-1] = CLOSING_FORCE if finger_error < 0 else OPENING_FORCE
    return velocities, forces, was_clipped


@njit(cache=True)
def _compute_stop_position(position: Array, displacement: Array, deceleration: float) -> Array:
    """Return the position at which the platform can stop after `displacement`.

    The limits already include the braking distance for speeds up to `MAX_SPEED`.
    """
    stop_position = np.empty(3)
    for axis in range(3):
        excess_speed_squared = max((displacement[axis] / STEP_SECONDS) ** 2 - MAX_SPEED**2, 0.0)
        braking_offset = math.copysign(excess_speed_squared / (2 * deceleration), displacement[axis])
        stop_position[axis] = position[axis] + displacement[axis] + braking_offset
    return stop_position
