"""The full pose of the gripper.

The tool frame has its origin between the fingertips, z along the approach direction and x along the closing direction.
"""

import math
from dataclasses import dataclass

import numpy as np

from tidygym.geometry import Array, Vector

HALF_TURN = np.diag([-1.0, -1.0, 1.0])
"""The rotation about the approach axis under which the gripper is symmetric."""


@dataclass(frozen=True, eq=False)
class ToolPose:
    """The fingertips' `position` (3,) and the tool frame's `rotation` (3, 3), both in the world.

    A wrist may have several solutions for one rotation. A robot takes the one nearest to `wrist_angles` if they are
    given, so that it follows the path that was planned, and otherwise the one nearest to its current angles.
    """

    position: Array
    rotation: Array
    wrist_angles: Array | None = None

    @property
    def matrix(self) -> Array:
        """`world_from_tool`."""
        matrix = np.eye(4)
        matrix[:3, :3], matrix[:3, 3] = self.rotation, self.position
        return matrix

    @property
    def approach(self) -> Array:
        """The unit vector (3,) along which the fingers point."""
        return self.rotation[:, 2]

    @property
    def closing_yaw(self) -> float:
        """The heading of the closing direction, in radians."""
        return math.atan2(self.rotation[1, 0], self.rotation[0, 0])

    def translate(self, offset: Vector) -> ToolPose:
        return ToolPose(self.position + offset, self.rotation, self.wrist_angles)

    def with_height(self, height: float) -> ToolPose:
        return self.translate((0, 0, height - self.position[2]))

    def apply_transform(self, a_from_b: Array) -> ToolPose:
        """Return this pose, given in frame b, in frame a."""
        matrix = a_from_b @ self.matrix
        return ToolPose(matrix[:3, 3], matrix[:3, :3])


def make_tool_rotation(approach: Vector, closing: Vector | None = None) -> Array:
    """Return the rotation (3, 3) of a gripper that points along the unit vector `approach`.

    It closes along the perpendicular unit vector `closing`: by default horizontally, and along x if it is vertical.
    """
    x, y, z = approach
    if closing is None:
        norm = math.hypot(x, y)
        closing = (y / norm, -x / norm, 0.0) if norm > 1e-6 else (1.0, 0.0, 0.0)
    a, b, c = closing
    return np.array([[a, y * c - z * b, x], [b, z * a - x * c, y], [c, x * b - y * a, z]], float)
