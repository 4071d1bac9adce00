"""The doors and drawers of a scene's fixtures in PyBullet."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tidygym.assets.mass_properties import compute_mass_properties
from tidygym.errors import InputError
from tidygym.geometry import Array, convert_matrix_to_pose
from tidygym.physics import bodies
from tidygym.physics.engine import pybullet as p
from tidygym.physics.principal_frame import PrincipalFrame
from tidygym.physics.solver import GRAVITY, MAX_SUBSTEP_SECONDS
from tidygym.scene import Body
from tidygym.shape import Link

_STATIC_GROUP = 2
"""PyBullet's collision group of static bodies, whose members do not collide with each other."""
_MIN_MASS, _MIN_MOMENT = 0.05, 1e-4
"""Lower bounds of a link's mass (kg) and moments of inertia (kg m²). A massless link has no finite acceleration."""
_GRAVITY_FRICTION_FACTOR = 1.2
"""Lower bound of a joint's friction over its maximum gravity load, so that a lid stays where it was released."""
_SLEEP_SPEED = 0.0005
"""Joint speed in m/s or rad/s below which a link may sleep."""
_MAX_ENGINE_LINKS = 127


@dataclass(frozen=True, eq=False)
class _EngineLink:
    """One row of `createMultiBody`'s link arguments. `offset` is the link's origin in its parent's frame."""

    collision_id: int
    parent_index: int
    joint_type: int = p.JOINT_FIXED
    offset: Sequence[float] = (0.0, 0.0, 0.0)
    axis: Sequence[float] = (0.0, 0.0, 0.0)
    mass: float = 0.0
    inertial_pose: Sequence[float] = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0)


@dataclass(frozen=True, eq=False)
class _LinkInertia:
    """A link's mass, centre of mass (3,) in the furniture's frame, and principal frame."""

    mass: float
    center: Array
    frame: PrincipalFrame

    @classmethod
    def from_link(cls, link: Link) -> _LinkInertia:
        shape, mass = link.shape, max(link.shape.mass, _MIN_MASS)
        if not (len(shape.collision_primitives) or shape.hulls):
            return cls(mass, link.joint.origin, PrincipalFrame.from_inertia(np.eye(3) * _MIN_MOMENT))
        properties = compute_mass_properties(shape.collision_primitives, shape.hulls)
        return cls(mass, properties.center, PrincipalFrame.from_inertia(properties.unit_inertia))

    @property
    def moments(self) -> Array:
        return np.maximum(self.mass * self.frame.unit_moments, _MIN_MOMENT)


def get_initial_joint_positions(fixtures: Sequence[Body]) -> Array:
    """Return `Body.joint_positions` (L,) of all links of all `fixtures`, in order."""
    return np.array(
        [position for body in fixtures for position in body.joint_positions or [0.0] * len(body.shape.links)],
        float,
    )


class FixtureJoints:
    """The L links of all fixtures, in scene order.

    Each link of a fixture's base is a multibody of its own, with its descendants, so that it sleeps independently.
    """

    def __init__(
        self, client: int, fixtures: Sequence[Body], positions: Array, velocities: Array, visual_id: int
    ) -> None:
        self._handles: list[tuple[int, int]] = []
        """The body id and PyBullet's joint index of each link."""
        self._frictions: list[float] = []
        self.fixture_indices: dict[int, int] = {}
        """The index in `fixtures` of each body id."""
        for fixture_index, body in enumerate(fixtures):
            handles: dict[int, tuple[int, int, float]] = {}
            for index, link in enumerate(body.shape.links):
                if link.joint.parent_index < 0:
                    handles |= _add_link_tree(client, body, index, visual_id)
            self.fixture_indices |= {body_id: fixture_index for body_id, _, _ in handles.values()}
            self._handles += [handles[index][:2] for index in range(len(handles))]
            self._frictions += [handles[index][2] for index in range(len(handles))]
        for handle, position, velocity in zip(self._handles, positions, velocities, strict=True):
            p.resetJointState(*handle, position, velocity, client)
        self._active_ids = {body_id for body_id, _ in self._handles}
        self.apply_friction(client)

    def apply_friction(self, client: int) -> None:
        """Set the motors that model the joints' friction. It must be repeated whenever the substep changes."""
        for handle, friction in zip(self._handles, self._frictions, strict=True):
            p.setJointMotorControl2(
                *handle, p.VELOCITY_CONTROL, targetVelocity=0.0, force=friction, physicsClientId=client
            )

    def read_states(self, client: int) -> list[tuple[float, float]]:
        """Return the position and velocity of each joint."""
        return [p.getJointState(*handle, client)[:2] for handle in self._handles]

    def update_activation(self, client: int, velocities: Array) -> None:
        """Let each multibody sleep while its joints' `velocities` (L,) are all below `_SLEEP_SPEED`."""
        moving_ids = {self._handles[index][0] for index in np.flatnonzero(np.abs(velocities) >= _SLEEP_SPEED)}
        for body_id in moving_ids - self._active_ids:
            bodies.activate_body(client, body_id)
        for body_id in self._active_ids - moving_ids:
            bodies.deactivate_body(client, body_id)
        self._active_ids = moving_ids


def _list_subtree(links: Sequence[Link], root_index: int) -> list[int]:
    """Return the indices of link `root_index` and its descendants, in depth-first order."""
    children = [index for index, link in enumerate(links) if link.joint.parent_index == root_index]
    return [root_index, *(index for child in children for index in _list_subtree(links, child))]


def _add_link_tree(
    client: int, body: Body, root_index: int, visual_id: int
) -> dict[int, tuple[int, int, float]]:
    """Create link `root_index` of `body` and its descendants. Return each one's body id, joint index and friction."""
    links = body.shape.links
    inertias = {index: _LinkInertia.from_link(links[index]) for index in _list_subtree(links, root_index)}
    # PyBullet renumbers links in depth-first order, so `rows` is built in that order.
    rows: list[_EngineLink] = []
    row_indices = {-1: -1}
    for index, inertia in inertias.items():
        joint = links[index].joint
        row_indices[index] = len(rows)
        first_id, *other_ids = bodies.create_collision_shapes(client, links[index].shape, joint.origin) or [
            -1
        ]
        parent_origin = links[joint.parent_index].joint.origin if joint.parent_index >= 0 else 0.0
        quaternion = convert_matrix_to_pose(inertia.frame.principal_from_body.T)[3:]
        rows.append(
            _EngineLink(
                first_id,
                row_indices[joint.parent_index],
                p.JOINT_PRISMATIC if joint.type == "prismatic" else p.JOINT_REVOLUTE,
                (joint.origin - parent_origin).tolist(),
                joint.axis.tolist(),
                inertia.mass,
                (*(inertia.center - joint.origin).tolist(), *quaternion),
            )
        )
        rows += [_EngineLink(collision_id, row_indices[index]) for collision_id in other_ids]
    if len(rows) > _MAX_ENGINE_LINKS:
        raise InputError(
            f"joint {links[root_index].joint.name!r} of {body.shape.name} moves too many collision solids; "
            "simplify the collision geometry of its links"
        )
    body_id = _create_multibody(client, body, rows, visual_id)
    handles = {}
    for index, inertia in inertias.items():
        subtree = [inertias[descendant] for descendant in _list_subtree(links, index)]
        friction = _configure_joint(client, body_id, row_indices[index], links[index], subtree, body.pose)
        handles[index] = body_id, row_indices[index], friction
        p.changeDynamics(
            body_id, row_indices[index], localInertiaDiagonal=inertia.moments.tolist(), physicsClientId=client
        )
    return handles


def _create_multibody(client: int, body: Body, rows: list[_EngineLink], visual_id: int) -> int:
    pose = convert_matrix_to_pose(body.pose)
    body_id: int = p.createMultiBody(
        basePosition=pose[:3],
        baseOrientation=pose[3:],
        linkMasses=[row.mass for row in rows],
        linkCollisionShapeIndices=[row.collision_id for row in rows],
        linkVisualShapeIndices=[visual_id] * len(rows),
        linkPositions=[row.offset for row in rows],
        linkOrientations=[(0, 0, 0, 1)] * len(rows),
        linkInertialFramePositions=[row.inertial_pose[:3] for row in rows],
        linkInertialFrameOrientations=[row.inertial_pose[3:] for row in rows],
        linkParentIndices=[row.parent_index + 1 for row in rows],
        linkJointTypes=[row.joint_type for row in rows],
        linkJointAxis=[row.axis for row in rows],
        flags=p.URDF_ENABLE_SLEEPING,
        physicsClientId=client,
    )
    bodies.enable_sleeping(client, body_id)
    p.setCollisionFilterGroupMask(body_id, -1, 0, 0, client)
    for index, row in enumerate(rows):
        bodies.set_fixture_material(client, body_id, index, body)
        group, mask = (_STATIC_GROUP, ~_STATIC_GROUP) if row.collision_id >= 0 else (0, 0)
        p.setCollisionFilterGroupMask(body_id, index, group, mask, client)
    return body_id


def _configure_joint(
    client: int,
    body_id: int,
    joint_index: int,
    link: Link,
    subtree: list[_LinkInertia],
    world_from_body: Array,
) -> float:
    """Set the limits and damping of `link`'s joint, which moves the masses of `subtree`. Return its friction."""
    joint = link.joint
    vertical_component = abs(float(world_from_body[2, :3] @ joint.axis))
    masses = np.array([inertia.mass for inertia in subtree])
    if joint.type == "prismatic":
        gravity_load, min_inertia = GRAVITY * masses.sum() * vertical_component, masses[0]
    else:
        radii = np.linalg.norm(np.cross([part.center - joint.origin for part in subtree], joint.axis), axis=1)
        gravity_load = GRAVITY * (masses @ radii) * math.sqrt(max(1 - vertical_component**2, 0.0))
        min_inertia = subtree[0].moments.min() + masses[0] * radii[0] ** 2
    p.changeDynamics(
        body_id,
        joint_index,
        jointLowerLimit=joint.limits[0],
        jointUpperLimit=joint.limits[1],
        # PyBullet integrates damping explicitly, so a higher value would reverse the velocity within one substep.
        jointDamping=min(joint.damping, min_inertia / MAX_SUBSTEP_SECONDS),
        physicsClientId=client,
    )
    return float(max(joint.friction, _GRAVITY_FRICTION_FACTOR * gravity_load))
