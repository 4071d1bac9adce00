"""Joints of articulated furniture, and its forward kinematics."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from tidygym.geometry import Array, transform_points

_MIN_ROTATION = 1e-3  # rad; over the width of a door, a smaller rotation is under 1 mm


@dataclass(frozen=True, eq=False)
class Joint:
    """A joint about, or along, the unit `axis` (3,) through `origin` (3,), in the frame of the closed furniture.

    Position 0 is closed, and lies within `limits`. `parent_index` is the earlier joint that carries this one, or -1
    for the base. `damping` is in N s/m or N m s/rad, and `friction` is the breakaway force or torque.
    """

    name: str
    type: Literal["revolute", "prismatic"]
    origin: Array
    axis: Array
    limits: tuple[float, float]
    damping: float = 0.0
    friction: float = 0.0
    parent_index: int = -1

    @property
    def open_position(self) -> float:
        """The limit that is farthest from the closed position."""
        return max(self.limits, key=abs)

    def apply_transform(self, a_from_b: Array) -> Joint:
        """Return this joint, given in frame b, in frame a."""
        origin = transform_points(a_from_b, self.origin)
        return replace(self, origin=origin, axis=a_from_b[:3, :3] @ self.axis)

    def compute_velocity(self, points: Array) -> Array:
        """Return the velocities (..., 3) of the link's `points` (..., 3) at unit joint speed."""
        if self.type == "prismatic":
            return np.broadcast_to(self.axis, points.shape)
        return np.cross(self.axis, points - self.origin)

    def compute_transform(self, position: float) -> Array:
        """Return the rigid motion (4, 4) from position 0 to `position`."""
        transform = np.eye(4)
        if self.type == "prismatic":
            transform[:3, 3] = position * self.axis
            return transform
        skew = np.cross(np.eye(3), self.axis)
        transform[:3, :3] += np.sin(position) * skew + (1 - np.cos(position)) * skew @ skew
        transform[:3, 3] = self.origin - transform[:3, :3] @ self.origin
        return transform


def fit_joint(motion: Array) -> tuple[Joint, float]:
    """Return the joint and the position whose transform is the rigid `motion` (4, 4).

    If `motion` rotates by at least `_MIN_ROTATION`, any translation along the axis is ignored.
    """
    rotation, translation = motion[:3, :3], motion[:3, 3]
    skew = (rotation - rotation.T)[(2, 0, 1), (1, 2, 0)] / 2
    sine = float(np.linalg.norm(skew))
    if sine < _MIN_ROTATION:
        length = float(np.linalg.norm(translation))
        axis = translation / length if length else np.array([1.0, 0.0, 0.0])
        return Joint("", "prismatic", np.zeros(3), axis, (0.0, length)), length
    axis, angle = skew / sine, math.atan2(sine, (np.trace(rotation) - 1) / 2)
    chord = translation - axis * (axis @ translation)
    origin = (chord + np.cross(axis, chord) / math.tan(angle / 2)) / 2
    return Joint("", "revolute", origin, axis, (0.0, angle)), angle


def compute_link_transforms(joints: Sequence[Joint], positions: Sequence[float] | Array) -> Array:
    """Return the motion (J, 4, 4) of each joint's link from its closed pose, in the furniture's frame."""
    transforms = np.empty((len(joints), 4, 4))
    for index, (joint, position) in enumerate(zip(joints, positions, strict=True)):
        parent = np.eye(4) if joint.parent_index < 0 else transforms[joint.parent_index]
        transforms[index] = parent @ joint.compute_transform(position)
    return transforms
