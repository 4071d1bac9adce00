"""Rolling contact of round objects: energy-conserving contact points, and rolling resistance."""

from collections.abc import Sequence

import numpy as np

from tidygym.geometry import Array, convert_poses_to_matrices
from tidygym.physics.engine import pybullet as p
from tidygym.physics.solver import PAD_FRICTION
from tidygym.scene import DEFAULT_FRICTION, Body
from tidygym.shape import CYLINDER

_RIM_DISC_HALF_HEIGHT = 0.0015
"""Metres. It exceeds PyBullet's collision margin of 1 mm."""
_RIM_DISC_OVERHANG = 5e-5
"""Metres. It exceeds the contact slop of 0.01 mm, and bends the path of a rolling can by under 1° per metre."""
_PAD_SPINNING_RADIUS = 0.004
"""Metres. A pad resists spinning with this times the normal force and the object's friction coefficient."""
_MIN_UPRIGHT_COSINE = 0.9999
"""A cylinder whose axis is within 0.8° of vertical stands on its base."""


def add_rim_discs(primitives: Array) -> Array:
    """Return `primitives` (K, 11) plus a thin, marginally wider disc at the +z end of each of the widest cylinders.

    PyBullet finds one new contact point per pair of solids and substep, but a lying cylinder needs one at each end.
    The other end rests on the previous substep's point, behind the axis, which drives the cylinder forwards. The
    disc supplies the second point, and its overhang keeps the cylinder's own point at the opposite end.
    """
    cylinders = primitives[(primitives[:, 10] == CYLINDER) & (primitives[:, 9] > 2 * _RIM_DISC_HALF_HEIGHT)]
    if len(cylinders) == 0:
        return primitives
    discs = cylinders[cylinders[:, 7] == cylinders[:, 7].max()]
    discs[:, :3] += convert_poses_to_matrices(discs)[:, :3, 2] * (
        discs[:, 9:10] - 1.5 * _RIM_DISC_HALF_HEIGHT
    )
    discs[:, 7:9] += _RIM_DISC_OVERHANG
    discs[:, 9] = _RIM_DISC_HALF_HEIGHT
    return np.vstack([primitives, discs])


class RollingResistance:
    """Applies rolling and spinning friction only to the objects that need it, since it doubles a contact's solver rows.

    An object has `Body.rolling_resistance` if it is free to roll: it is one hull or has a tilted cylinder, and is not
    between the fingers. If it is, it has the spinning friction of the pads. That is not set on the pads, since it makes
    their contacts with fixtures singular, and PyBullet's solver then exits after one iteration.
    """

    def __init__(self, client: int, bodies: Sequence[Body], body_ids: Sequence[int], poses: Array) -> None:
        self._bodies, self._body_ids = bodies, body_ids
        self._cylinder_axes: dict[int, Array] = {}
        self._coefficients = [(0.0, 0.0)] * len(bodies)
        """The rolling and spinning coefficients that the engine has for each object."""
        for index, body in enumerate(bodies):
            primitives = body.shape.collision_primitives
            if CYLINDER in primitives[:, 10]:
                cylinder_poses = convert_poses_to_matrices(primitives[primitives[:, 10] == CYLINDER])
                self._cylinder_axes[index] = cylinder_poses[:, :3, 2]
            self.update_object(client, index, poses, is_gripped=False)

    def update_object(self, client: int, index: int, poses: Array, is_gripped: bool) -> None:
        """Update the coefficients of object `index`, given the `poses` (N, 4, 4) of all."""
        body, body_id = self._bodies[index], self._body_ids[index]
        if is_gripped:
            coefficients = (0.0, _PAD_SPINNING_RADIUS * body.friction / PAD_FRICTION)
        else:
            coefficient = self._can_roll(index, poses) * body.rolling_resistance / DEFAULT_FRICTION
            coefficients = (coefficient, coefficient)
        if coefficients == self._coefficients[index]:
            return
        self._coefficients[index] = rolling, spinning = coefficients
        for link in range(-1, p.getNumJoints(body_id, client)):
            p.changeDynamics(
                body_id, link, rollingFriction=rolling, spinningFriction=spinning, physicsClientId=client
            )

    def _can_roll(self, index: int, poses: Array) -> bool:
        if len(self._bodies[index].shape.hulls) == 1:
            return True
        axes = self._cylinder_axes.get(index)
        return axes is not None and bool(np.abs(axes @ poses[index, 2, :3]).min() < _MIN_UPRIGHT_COSINE)
