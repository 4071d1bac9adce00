"""Action encodings of the control modes. Every action component is in [-1, 1]."""

import math

import numpy as np

from tidygym import delta
from tidygym.cell import MAX_OPENING, Cell
from tidygym.errors import InputError, check_choice
from tidygym.geometry import Array
from tidygym.physics.servo import MAX_SPEED, WRIST_SPEED
from tidygym.physics.solver import STEP_SECONDS
from tidygym.skills import Skill, SkillKind
from tidygym.tool_pose import ToolPose

CONTROL_MODES = ("cartesian", "joint", "primitive")


def validate_action(action: Array, size: int) -> Array:
    """Return `action` as floats (size,) clipped to [-1, 1]. Raise `InputError` unless it is `size` finite numbers."""
    try:
        values = np.asarray(action, float)
    except TypeError, ValueError:
        raise InputError(f"action must be an array of {size} numbers, not {action!r}") from None
    if values.shape != (size,):
        raise InputError(f"action must have shape ({size},), not {values.shape}")
    components = values.tolist()
    if min(components) >= -1 and max(components) <= 1 and not math.isnan(sum(components)):
        return values
    if not np.isfinite(values).all():
        raise InputError(f"action contains NaN or infinity: {values}")
    return values.clip(-1, 1)


class VelocityControl:
    """One 40 ms step per action: three velocities, one per wrist axis, and the opening (-1 closed, 1 open).

    The first three are the platform's x, y and z velocities, or the motor velocities if `joint_space` is set.
    """

    def __init__(self, cell: Cell, joint_space: bool) -> None:
        self._cell, self._joint_space = cell, joint_space
        max_speed = cell.delta.motor_speed if joint_space else MAX_SPEED
        speeds = [max_speed] * 3 + [WRIST_SPEED] * len(cell.wrist.joints)
        self._scale = np.append(np.multiply(speeds, STEP_SECONDS), MAX_OPENING / 2)
        self.size = len(self._scale)

    def decode(self, action: Array, joint_positions: Array) -> Array:
        """Return the command for `Servo.compute_motor_targets` that `action` represents."""
        command = np.array(action, float)
        command[-1] += 1
        command *= self._scale
        if self._joint_space:
            parameters, position = (
                self._cell.delta.packed_parameters,
                self._get_platform_position(joint_positions),
            )
            motor_angles = delta.solve_inverse_kinematics(parameters, position) + command[:3]
            command[:3] = np.nan_to_num(delta.solve_forward_kinematics(parameters, motor_angles) - position)
        return command

    def encode(self, command: Array, joint_positions: Array) -> Array:
        """Return the action closest to `command`, preserving the direction of translation."""
        action = command.copy()
        if self._joint_space:
            parameters, position = (
                self._cell.delta.packed_parameters,
                self._get_platform_position(joint_positions),
            )
            target_angles = delta.solve_inverse_kinematics(parameters, position + command[:3])
            action[:3] = target_angles - delta.solve_inverse_kinematics(parameters, position)
        action /= self._scale
        action[:3] /= max(np.abs(action[:3]).max(), 1.0)
        action[-1] -= 1
        return np.clip(action, -1, 1).astype(np.float32)

    def _get_platform_position(self, joint_positions: Array) -> Array:
        """Return the platform's position (3,) in the Delta's base frame."""
        return joint_positions[:3] - (0, 0, self._cell.base_height)


class SkillControl:
    """One skill per action: the start's position and angles; the end's position and angles; opening; kind.

    Positions span `Cell.target_box`, and angles -180° to 180°. The angles are those of a three-axis wrist, or else
    that of the last wrist joint alone. The last component selects one of `kinds`, each of which has an equal interval.
    """

    def __init__(self, cell: Cell, kinds: tuple[SkillKind, ...]) -> None:
        self._cell, self._kinds = cell, kinds
        self._center, self._half_extents = cell.target_box.mean(axis=0), np.ptp(cell.target_box, axis=0) / 2
        self._angle_count = len(cell.wrist.joints) if cell.has_full_wrist else 1
        self.size = 2 * (3 + self._angle_count) + 2

    def decode(self, action: Array) -> Skill:
        kind = self._kinds[min(int((action[-1] + 1) / 2 * len(self._kinds)), len(self._kinds) - 1)]
        start, end = map(self._decode_pose, np.split(action[:-2], 2))
        return Skill(kind, start, end, (action[-2] + 1) / 2 * MAX_OPENING)

    def encode(self, skill: Skill) -> Array:
        """Return the action for `skill`. Its route is dropped, since primitive control takes the default route."""
        check_choice("skill kind", skill.kind, self._kinds)
        encoded_kind = (2 * self._kinds.index(skill.kind) + 1) / len(self._kinds) - 1
        components = [*self._encode_pose(skill.start), *self._encode_pose(skill.end)]
        return np.clip([*components, 2 * skill.opening / MAX_OPENING - 1, encoded_kind], -1, 1).astype(
            np.float32
        )

    def _encode_pose(self, pose: ToolPose) -> Array:
        angles = np.append(0.0, self._cell.solve_joints(pose)[0][3:])[-self._angle_count :]
        return np.append((pose.position - self._center) / self._half_extents, angles / math.pi)

    def _decode_pose(self, components: Array) -> ToolPose:
        cell = self._cell
        # The leading entry absorbs the angle of a wrist without joints.
        angles = np.append(0.0, cell.rest_angles)
        angles[-self._angle_count :] = components[3:] * math.pi
        position = self._center + components[:3] * self._half_extents
        return cell.make_pose(position, angles[1:].clip(*cell.wrist.limits.T))
