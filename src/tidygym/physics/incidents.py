"""Detection of objects that fall, and of bodies that the robot or its load presses hard."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tidygym.geometry import Array
from tidygym.physics.solver import STEP_SECONDS
from tidygym.physics.world import World
from tidygym.skills import MAX_DROP_HEIGHT

MAX_CONTACT_FORCE = 20.0
"""Newtons of net normal force on one body. It is half of the gripper's squeeze, which cancels in the net force."""
_MIN_FALL_SPEED = 0.1
"""Speed in m/s, relative to a descending tool, from which a descent is a fall. It takes 0.5 mm of free fall."""


@dataclass(frozen=True, eq=False)
class Incidents:
    """The incidents of an episode so far."""

    dropped: frozenset[int] = frozenset()
    """Indices of the objects that have fallen farther than `MAX_DROP_HEIGHT`."""
    hard_contacts: frozenset[int] = frozenset()
    """Indices in `[*scene.objects, *scene.fixtures]` of the bodies that received more than `MAX_CONTACT_FORCE`."""
    fall_heights: Mapping[int, float] = field(default_factory=dict)
    """For each object that is falling, the height of its lowest point at the start of the fall."""


def update_incidents(
    incidents: Incidents, world: World, previous_poses: Array, previous_tip_height: float
) -> Incidents:
    """Return `incidents` with those of the last step of `world`.

    Before that step, the objects were at `previous_poses` (N, 4, 4), and the fingertips at `previous_tip_height`.
    """
    if world.may_have_contact and (indices := _find_hard_contacts(world)):
        incidents = replace(incidents, hard_contacts=incidents.hard_contacts | indices)
    if world.poses is previous_poses and not incidents.fall_heights:
        return incidents
    min_descent = _MIN_FALL_SPEED * STEP_SECONDS + max(previous_tip_height - world.tip_position.item(2), 0.0)
    falling_indices = [
        index
        for index in range(len(previous_poses))
        if previous_poses.item(index, 2, 3) - world.poses.item(index, 2, 3) > min_descent
        and index != world.held_index
    ]
    if not (falling_indices or incidents.fall_heights):
        return incidents
    fall_heights = {
        index: incidents.fall_heights.get(index, _compute_bottom_height(world, index, previous_poses))
        for index in falling_indices
    }
    dropped = {
        index
        for index, height in {**incidents.fall_heights, **fall_heights}.items()
        if height - _compute_bottom_height(world, index, world.poses) > MAX_DROP_HEIGHT
    }
    return replace(incidents, dropped=incidents.dropped | dropped, fall_heights=fall_heights)


def _compute_bottom_height(world: World, index: int, poses: Array) -> float:
    points = world.scene.objects[index].shape.collision_points
    return float((points @ poses[index, 2, :3]).min() + poses[index, 2, 3])


def _find_hard_contacts(world: World) -> set[int]:
    contacts = world.list_robot_contacts()
    if sum(force for _, _, force in contacts) <= MAX_CONTACT_FORCE:
        return set()
    net_forces: dict[int, tuple[float, float, float]] = {}
    for index, normal, force in contacts:
        x, y, z = net_forces.get(index, (0.0, 0.0, 0.0))
        net_forces[index] = (x + force * normal[0], y + force * normal[1], z + force * normal[2])
    return {index for index, vector in net_forces.items() if math.hypot(*vector) > MAX_CONTACT_FORCE}
