"""Creation of the robot's platform, wrist and gripper in PyBullet."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from tidygym.cell import MAX_OPENING, Cell
from tidygym.geometry import CORNER_SIGNS, Array, transform_points
from tidygym.physics.bodies import IDENTITY_QUATERNION, create_compound_shape
from tidygym.physics.engine import pybullet as p
from tidygym.physics.solver import PAD_FRICTION
from tidygym.shape import BOX

_PAD_STIFFNESS = 4e4
"""N/m at each contact point, so a grasp indents the pads by up to 1 mm. PyBullet renews the contact points of two
boxes only while they overlap; a rigid pad loses its last point after some creep, and the finger then snaps shut.
"""
_PAD_RELAXATION_SECONDS = 0.012
"""A pad's damping over its stiffness. It gives a contact ERP of 0.25 at 10 substeps, and 0.53 at 3."""
_SLIDER_MASS, _PLATFORM_MASS, _HAND_MASS, _FINGER_MASS = 0.02, 0.7, 0.3, 0.1  # kg


@dataclass
class _Link:
    """A link and the joint that moves it, in the platform frame with every joint at zero."""

    mass: float
    joint_type: int
    axis: Array
    origin: Array = field(default_factory=lambda: np.zeros(3))
    boxes: Array = field(default_factory=lambda: np.empty((0, 6)))


def compute_moving_mass(cell: Cell) -> float:
    """Return the mass in kg that the arms accelerate, without a load."""
    wrist_mass = sum(joint.mass for joint in cell.wrist.joints)
    return 2 * _SLIDER_MASS + _PLATFORM_MASS + wrist_mass + _HAND_MASS + 2 * _FINGER_MASS


@lru_cache(maxsize=16)
def compute_joint_inertias(cell: Cell) -> Array:
    """Return, for each joint (J, 2), the mass or a bound of the moment of inertia that it moves, and its imbalance.

    The imbalance of a wrist joint bounds the torque in N m with which it must resist 1 m/s² of the platform.
    """
    links = _build_links(cell)
    inertias = np.zeros((len(links), 2))
    inertias[:3, 0] = compute_moving_mass(cell) - _SLIDER_MASS * np.arange(3)
    inertias[-2:, 0] = _FINGER_MASS
    for index in range(3, len(links) - 2):
        joint = links[index]
        for link in (link for link in links[index:] if len(link.boxes)):
            offset = link.boxes[:, :3].mean(axis=0) - joint.origin
            # The distance from the axis is constant only if no other wrist joint is between `joint` and `link`.
            distance = np.linalg.norm(np.cross(offset, joint.axis) if index == len(links) - 3 else offset)
            corners = (link.boxes[:, None, :3] + CORNER_SIGNS * link.boxes[:, None, 3:] / 2).reshape(-1, 3)
            squared_size = np.square(np.ptp(corners, axis=0)).sum() / 12
            finger_travel = MAX_OPENING / 2 * (link.joint_type == p.JOINT_PRISMATIC)
            inertias[index] += link.mass * np.array(
                [(distance + finger_travel) ** 2 + squared_size, distance]
            )
    return inertias


def add_tool(client: int, cell: Cell, visual_id: int = -1) -> int:
    """Create the tool and return its body id. Joint order: three prismatic joints, wrist axes, two fingers.

    A Delta's platform only translates, so these are exact minimal coordinates.
    """
    tool_id = _create_multibody(client, cell, visual_id)
    _couple_fingers(client, tool_id, 3 + len(cell.wrist.joints))
    return tool_id


def _build_links(cell: Cell) -> list[_Link]:
    platform_boxes, *wrist_boxes, gripper_boxes = cell.compute_link_boxes(0.0)
    platform_from_tool = cell.wrist.platform_from_tool
    sizes = np.abs(gripper_boxes[:, 3:] @ platform_from_tool[:3, :3].T)
    gripper_boxes = np.hstack([transform_points(platform_from_tool, gripper_boxes[:, :3]), sizes])
    links = [_Link(_SLIDER_MASS, p.JOINT_PRISMATIC, axis) for axis in np.eye(3)]
    links[-1].mass, links[-1].boxes = _PLATFORM_MASS, platform_boxes
    links += [
        _Link(joint.mass, p.JOINT_REVOLUTE, np.array(joint.axis), np.array(joint.origin), boxes)
        for joint, boxes in zip(cell.wrist.joints, wrist_boxes, strict=True)
    ]
    links[-1].mass += _HAND_MASS
    links[-1].boxes = np.vstack([links[-1].boxes, gripper_boxes[2:]])
    links += [
        _Link(_FINGER_MASS, p.JOINT_PRISMATIC, sign * platform_from_tool[:3, 0], box[:3], box[None])
        for box, sign in zip(gripper_boxes[:2], (1, -1), strict=True)
    ]
    return links


@lru_cache(maxsize=16)
def _describe_links(cell: Cell) -> tuple[list[Array], dict[str, list[Any]]]:
    """Return each link's primitives, and the link arguments of `createMultiBody` other than its shapes."""
    links = _build_links(cell)
    hand_index = len(links) - 3
    parent_indices = [*range(-1, hand_index), hand_index, hand_index]  # -1 is the fixed base
    origins = [link.origin for link in links] + [np.zeros(3)]
    primitives = [
        np.array([(*box[:3] - link.origin, *IDENTITY_QUATERNION, *box[3:] / 2, BOX) for box in link.boxes])
        for link in links
    ]
    return primitives, {
        "linkMasses": [link.mass for link in links],
        "linkPositions": [
            (link.origin - origins[parent]).tolist()
            for link, parent in zip(links, parent_indices, strict=True)
        ],
        "linkOrientations": [IDENTITY_QUATERNION] * len(links),
        "linkInertialFramePositions": [
            rows[:, :3].mean(axis=0).tolist() if len(rows) else (0, 0, 0) for rows in primitives
        ],
        "linkInertialFrameOrientations": [IDENTITY_QUATERNION] * len(links),
        "linkParentIndices": [parent + 1 for parent in parent_indices],
        "linkJointTypes": [link.joint_type for link in links],
        "linkJointAxis": [link.axis.tolist() for link in links],
    }


def _create_multibody(client: int, cell: Cell, visual_id: int) -> int:
    primitives, link_arguments = _describe_links(cell)
    body_id: int = p.createMultiBody(
        linkCollisionShapeIndices=[
            create_compound_shape(client, rows) if len(rows) else -1 for rows in primitives
        ],
        linkVisualShapeIndices=[visual_id if len(rows) else -1 for rows in primitives],
        physicsClientId=client,
        **link_arguments,
    )
    p.changeDynamics(body_id, -1, linearDamping=0.0, angularDamping=0.0, physicsClientId=client)
    # A link without a shape still has a broadphase entry, on the table here, which keeps nearby objects awake.
    for link_index in (-1, *(index for index, rows in enumerate(primitives) if len(rows) == 0)):
        p.setCollisionFilterGroupMask(body_id, link_index, 0, 0, client)
    return body_id


def _couple_fingers(client: int, tool_id: int, first_joint: int) -> None:
    for joint in (first_joint, first_joint + 1):
        p.changeDynamics(
            tool_id,
            joint,
            lateralFriction=PAD_FRICTION,
            frictionAnchor=1,  # static friction, without which a load creeps; the Coulomb limit still applies
            contactStiffness=_PAD_STIFFNESS,
            contactDamping=_PAD_STIFFNESS * _PAD_RELAXATION_SECONDS,
            jointLowerLimit=0.0,
            jointUpperLimit=MAX_OPENING / 2,
            physicsClientId=client,
        )
    constraint_id = p.createConstraint(
        tool_id,
        first_joint,
        tool_id,
        first_joint + 1,
        p.JOINT_GEAR,
        (1, 0, 0),
        (0, 0, 0),
        (0, 0, 0),
        physicsClientId=client,
    )
    p.changeConstraint(constraint_id, gearRatio=-1, erp=0.3, maxForce=300, physicsClientId=client)
