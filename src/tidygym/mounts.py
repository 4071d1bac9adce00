"""The built-in wrists, by the name of their mount."""

import math
from dataclasses import replace
from typing import Literal

from tidygym.errors import InputError, check_choice
from tidygym.wrist import Wrist, WristJoint

Mount = Literal["down", "side", "six_axis"]
BOOM_WIDTH = 0.022
_DEFAULT_OFFSETS = {"down": (0.16, 0.0), "side": (0.10, 0.28), "six_axis": (0.10, 0.28)}
"""Metres from the platform centre down to the fingertips or the wrist centre, and from there to the fingertips."""
_PITCH_LIMIT = math.radians(100)  # beyond this the palm would touch the rods
_PITCH_LINK_LENGTH = 0.08  # m; it houses the roll axis's bevel gear
_SIX_AXIS_TORQUE = 12.0  # N m; holds the gripper and a 2 kg load horizontally, with a margin of 1.8


def create_wrist(
    mount: Mount,
    yaw: bool = False,
    roll: bool = False,
    yaw_range: float = math.pi,
    down_offset: float | None = None,
    forward_offset: float | None = None,
) -> Wrist:
    """Return the wrist of `mount`. `down_offset` and `forward_offset`, in metres, override `_DEFAULT_OFFSETS`.

    `yaw` and `roll` add those axes to a fixed mount. The six-axis wrist always has yaw, pitch and roll.
    """
    check_choice("tool", mount, _DEFAULT_OFFSETS)
    down_offset = down_offset or _DEFAULT_OFFSETS[mount][0]
    forward_offset = forward_offset or _DEFAULT_OFFSETS[mount][1]
    yaw_joint = WristJoint("yaw", (0.0, 0.0, 1.0), (0.0, 0.0, 0.0), (-yaw_range, yaw_range))
    match mount:
        case "six_axis":
            return _create_six_axis_wrist(yaw_joint, down_offset, forward_offset)
        case "down":
            if roll:
                raise InputError(
                    "roll=True requires tool='side': the down tool has no roll axis, use yaw=True"
                )
            return Wrist((0.0, 0.0, -down_offset), math.pi, down_offset, (yaw_joint,) * yaw)
    tip_offset = (0.0, forward_offset, -down_offset)
    joints = (yaw_joint,) * yaw + (WristJoint("roll", (0.0, 1.0, 0.0), tip_offset),) * roll
    riser = (0.0, 0.0, -down_offset / 2, BOOM_WIDTH, BOOM_WIDTH, down_offset)
    return Wrist(tip_offset, -math.pi / 2, max(down_offset, forward_offset), joints, (riser,))


def _create_six_axis_wrist(yaw_joint: WristJoint, down_offset: float, forward_offset: float) -> Wrist:
    """Return a spherical yaw-pitch-roll wrist whose gripper points down at zero, and along +y at a pitch of 90°."""
    center, fork_length = (0.0, 0.0, -down_offset), down_offset + 0.02
    fork = (0.0, 0.0, -fork_length / 2, 0.056, 0.04, fork_length)
    housing = (0.0, 0.0, -down_offset - _PITCH_LINK_LENGTH / 2, 0.036, 0.036, _PITCH_LINK_LENGTH)
    joints = (
        replace(yaw_joint, boxes=(fork,), mass=0.45),
        WristJoint("pitch", (1.0, 0.0, 0.0), center, (-_PITCH_LIMIT, _PITCH_LIMIT), (housing,), 0.3),
        WristJoint("roll", (0.0, 0.0, -1.0), center, mass=0.15),
    )
    return Wrist(
        (0.0, 0.0, -down_offset - forward_offset),
        math.pi,
        forward_offset - _PITCH_LINK_LENGTH,
        joints,
        torque=_SIX_AXIS_TORQUE,
    )
