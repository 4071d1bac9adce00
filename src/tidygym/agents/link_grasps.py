"""Grasps with which to move a door or a drawer: on its handle, or on the free edge of a hinged panel."""

import math
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from tidygym.agents.grasps import Grasp
from tidygym.articulation import Joint
from tidygym.cell import FINGER_SIZE, MAX_OPENING
from tidygym.geometry import Array, Box, make_transform
from tidygym.perception.handles import Handle
from tidygym.tool_pose import ToolPose, make_tool_rotation

_OPENING_MARGIN = 0.032  # m beyond the grasped width, for the error of a measured position
_OVERSHOOT = 0.016  # m by which the fingertips pass the middle of a handle, if the panel leaves room
_MIN_OVERSHOOT = 0.004  # m; pads that end before a round handle's widest section slip off
_PANEL_CLEARANCE = 0.006  # m between the fingertips and the panel
_TILTS = tuple(map(math.radians, (0, 30, -30, 55, -55, 80, -80)))
"""Rotations of the gripper about its closing direction, from the panel's normal."""
_SWIVELS = tuple(map(math.radians, (0, 30, -30)))
"""Rotations of the gripper about a bar."""
_BAR_SPACING = 0.06  # m between grasps along a bar
_EDGE_DEPTH = 0.025  # m by which the fingers overlap a panel's edge
_EDGE_FRACTIONS = (0.0, -0.25, 0.25, -0.42, 0.42)  # of the edge's length, from its middle
_EDGE_TILTS = tuple(map(math.radians, (0, 30, -30)))
_EDGE_COST = 1.0  # relative to a radian of tilt: a handle is preferred unless the gripper must tilt farther
_OFFSET_COST = 2.0  # per metre from the middle of a bar or an edge


def find_link_grasps(handles: Sequence[Handle], panel: Box, joint: Joint) -> list[Grasp]:
    """Return the grasps of a closed link by increasing cost. They are not checked for collisions.

    `handles`, `panel`, `joint` and the result are in the front frame of `perception.handles`.
    """
    grasps = [grasp for handle in handles for grasp in _generate_handle_grasps(handle)]
    if joint.type == "revolute":
        grasps += _generate_edge_grasps(panel, joint)
    return sorted(grasps, key=lambda grasp: grasp.cost)


def _generate_handle_grasps(handle: Handle) -> Iterator[Grasp]:
    axis, opening = handle.bar_axis, min(handle.width + _OPENING_MARGIN, MAX_OPENING)
    closings = np.eye(3)[[0, 2]] if axis is None else [np.cross((0, 1, 0), axis)]
    step_count = int(max(handle.size.max() / 2 - FINGER_SIZE[1], 0) / _BAR_SPACING)
    offsets = np.arange(-step_count, step_count + 1) * _BAR_SPACING
    for closing, tilt, swivel in product(closings, _TILTS, _SWIVELS[: 1 if axis is None else None]):
        rotation = make_tool_rotation((0, 1, 0), closing) @ make_transform(pitch=swivel, roll=tilt)[:3, :3]
        corner_depth = np.abs(rotation[1, :2]) @ (opening / 2 + FINGER_SIZE[0], FINGER_SIZE[1] / 2)
        max_overshoot = (handle.panel_y - _PANEL_CLEARANCE - corner_depth - handle.center[1]) / rotation[1, 2]
        if max_overshoot < _MIN_OVERSHOOT:
            continue
        position = handle.center + min(_OVERSHOOT, max_overshoot) * rotation[:, 2]
        for offset in offsets.tolist():
            pose = ToolPose(position if axis is None else position + offset * axis, rotation)
            yield Grasp(pose, opening, handle.width, abs(tilt) + abs(swivel) + _OFFSET_COST * abs(offset))


def _generate_edge_grasps(panel: Box, joint: Joint) -> Iterator[Grasp]:
    inward: Array = np.cross(joint.axis, (0, 1, 0))
    if not math.isclose(np.linalg.norm(inward), 1, abs_tol=1e-3):  # the hinge is not parallel to the panel
        return
    inward *= math.copysign(1, inward @ (joint.origin - panel.center))
    middle = panel.center - inward * (np.abs(inward) @ panel.size / 2 - _EDGE_DEPTH)
    thickness, length = float(panel.size[1]), float(np.abs(joint.axis) @ panel.size)
    for fraction, tilt in product(_EDGE_FRACTIONS, _EDGE_TILTS):
        rotation: Array = make_tool_rotation(inward, (0, 1, 0)) @ make_transform(roll=tilt)[:3, :3]
        pose = ToolPose(middle + fraction * length * joint.axis, rotation)
        cost = _EDGE_COST + abs(tilt) + _OFFSET_COST * abs(fraction * length)
        yield Grasp(pose, min(thickness + _OPENING_MARGIN, MAX_OPENING), thickness, cost)
