"""Manipulation skills, expanded into waypoints that any `Robot` can execute.

A skill's approach and retreat follow the gripper's own axis, so they hold in any frame. Primitive control executes
one skill per step.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from tidygym.articulation import fit_joint
from tidygym.cell import FINGER_SIZE, MAX_OPENING, Cell
from tidygym.geometry import Array, invert_transform
from tidygym.robot import Robot
from tidygym.tool_pose import ToolPose

SkillKind = Literal["transfer", "fetch", "drag", "push", "reach", "actuate"]

TRAVEL_SPEED, _APPROACH_SPEED, _DRAG_SPEED, _PUSH_SPEED = 0.7, 0.3, 0.12, 0.25
_ACTUATION_SPEED = 0.13  # m/s; the grasp stops a drawer of 40 kg within 6 mm, and its contents do not tip
_MAX_FAST_LEVER = 0.05  # m from the fingertips to a load's centre; a farther one swings when the tool brakes
_MAX_ARC_STEP = math.radians(8)  # between waypoints on an arc, whose chord then deviates by about 1 mm
HOVER_HEIGHT = 0.012
"""Height above its support, in metres, at which an object is carried horizontally."""
MAX_DROP_HEIGHT = 0.03
"""Metres by which an object's lowest point may fall. Toppling on the same surface does not lower that point."""
PRE_DRAG_OPENING, _DRAG_OPENING = 0.004, 0.06
"""Gripper openings before and during a drag. The opening force is low, so the fingers act as a spring."""
DRAG_OFFSET = (0.0, 0.0, PRE_DRAG_OPENING / 2 + FINGER_SIZE[0] + 0.005)
"""From the pressed point to the fingertips, so that the closed fingers pass 5 mm above it."""
_TILT_ARC_SLOPE = 0.25  # of the chord of a 28° tilt
_MIN_PULL_DISTANCE = 0.005  # m; a shorter pull has no direction
MIN_GRASP_WIDTH = 0.0015
"""A gripper opening below this, in metres, means that the gripper is empty."""
_SLIP_TOLERANCE = 0.005  # m by which the opening may shrink while the load is still held
_RELEASE_MARGIN = 0.006  # m beyond the held width
MIN_TRAVEL_HEIGHT = 0.17  # m, above the objects on a table in front of furniture
_HEIGHT_STEP = 0.02  # m
_FREE_DEPTH = 0.21
"""Metres from the near edge of `Cell.work_box` to the nearest furniture, also if it is displaced."""
_STANDOFF = 0.07  # m from the furniture, or from the object, at which a default route turns
LINK_STANDOFF = 0.1
"""Metres by which the gripper backs off a door or a drawer, so that a camera can tell the two apart."""
_PRE_GRASP_STANDOFF = 0.1  # m from the furniture; larger, because objects may protrude


@dataclass(frozen=True)
class Waypoint:
    """Move to `pose` at `speed` m/s, then set the gripper to `opening`.

    `requires_grasp` means that the gripper must be holding an object when the move starts.
    """

    pose: ToolPose
    speed: float
    opening: float
    requires_grasp: bool = False


@dataclass(frozen=True)
class Route:
    """The poses of a skill before its start, between its start and its end, and after its end."""

    approach: Sequence[ToolPose] = ()
    carry: Sequence[ToolPose] = ()
    retreat: Sequence[ToolPose] = ()


@dataclass(frozen=True)
class Skill:
    """A parameterised manipulation primitive. `kind` is one of:

    - `transfer`: approach `start` with the fingers `opening` apart, grasp, and release at `end`;
    - `fetch`: like `transfer`, without the release;
    - `drag`: press on the top of an object at `start` and pull to `end`, which slides or tilts it. If `end` is
      farther below `start` than beside it, the finger first pulls by that descent, which lays a book on its spine;
    - `push`: move from `start` to `end` with the fingers `opening` apart;
    - `reach`: move to `end`;
    - `actuate`: grasp a door or a drawer at `start`, move to `end` by the one rotation about a fixed axis, or the
      translation, that joins the two poses, and release.

    `route` comes from a motion planner. Without it, the tool retracts and travels at the top of `Cell.work_box`.
    `load_points` (N, 3) may give the whole surface of the grasped object before the skill. The safety monitor then
    does not take the objects that touch it for parts of the load. `load_rotation` (3, 3) is the rotation in the world,
    about the fingertips, by which the closing fingers are expected to turn that object.
    """

    kind: SkillKind
    start: ToolPose
    end: ToolPose
    opening: float = MAX_OPENING
    route: Route | None = None
    load_points: Array | None = field(default=None, compare=False, repr=False)
    load_rotation: Array | None = field(default=None, compare=False, repr=False)

    def compute_closing_motion(self) -> Array:
        """Return the transform (4, 4) in the world frame that the closing fingers apply to the load."""
        motion = np.eye(4)
        if self.load_rotation is not None:
            motion[:3, :3] = self.load_rotation
            motion[:3, 3] = self.start.position - self.load_rotation @ self.start.position
        return motion

    def plan_waypoints(self, cell: Cell, current_pose: ToolPose) -> list[Waypoint]:
        start, end, opening = self.start, self.end, self.opening
        if self.kind == "drag":
            start, end, opening = start.translate(DRAG_OFFSET), end.translate(DRAG_OFFSET), PRE_DRAG_OPENING
        route = self.route or _limit_heights(cell, self._plan_default_route(cell, current_pose, start, end))
        approach = [Waypoint(pose, TRAVEL_SPEED, opening) for pose in route.approach]
        if self.kind == "reach":
            return [*approach, Waypoint(end, TRAVEL_SPEED, opening)]
        if self.kind == "actuate":
            return [
                *approach,
                Waypoint(start, _APPROACH_SPEED, 0.0),
                *(Waypoint(pose, _ACTUATION_SPEED, 0.0, True) for pose in _interpolate_arc(start, end)),
                Waypoint(end, _ACTUATION_SPEED, opening, True),
                *(Waypoint(pose, _APPROACH_SPEED, opening) for pose in route.retreat),
            ]
        # Gravity steadies an object against a descending gripper, but a horizontal one can topple it.
        speed = TRAVEL_SPEED if _is_vertical(start) else _APPROACH_SPEED
        if self.kind in ("drag", "push"):
            contact = (_DRAG_OPENING, _DRAG_SPEED) if self.kind == "drag" else (opening, _PUSH_SPEED)
            turns = _plan_tilt_turn(start, end) if self.kind == "drag" else []
            middle = [Waypoint(start, speed, contact[0]), *turns, Waypoint(end, contact[1], opening)]
            return [*approach, *middle, *(Waypoint(pose, speed, opening) for pose in route.retreat)]
        # A load of estimated shape may be released askew, and needs time to settle between the fingers.
        retreat_speed = TRAVEL_SPEED if self.load_points is None else _PUSH_SPEED
        carry_speed = speed if self.kind == "fetch" else TRAVEL_SPEED
        if (
            self.load_points is not None
            and math.dist(self.load_points.mean(axis=0), start.position) > _MAX_FAST_LEVER
        ):
            carry_speed = _APPROACH_SPEED
        return [
            *approach,
            Waypoint(start, speed, 0.0),
            *(Waypoint(pose, carry_speed, 0.0, True) for pose in route.carry),
            Waypoint(end, carry_speed, opening * (self.kind == "transfer"), True),
            *(Waypoint(pose, retreat_speed, opening) for pose in route.retreat),
        ]

    def _plan_default_route(
        self, cell: Cell, current_pose: ToolPose, start: ToolPose, end: ToolPose
    ) -> Route:
        """Return a route that avoids the cell's nominal furniture, and objects on the table."""
        if self.kind == "reach":
            return Route()
        top = float(cell.work_box[1, 2])
        if self.kind == "actuate":
            retracted = retract_pose(cell, current_pose)
            approach = [retracted, retracted.with_height(top), *_plan_handle_exit(cell, start)[::-1]]
            return Route(approach, (), _plan_handle_exit(cell, end))
        retracted, pre_grasp = retract_pose(cell, current_pose), retract_pose(cell, start, is_approach=True)
        height = max(
            top if _is_vertical(start) else MIN_TRAVEL_HEIGHT, current_pose.position[2], start.position[2]
        )
        approach = [retracted, retracted.with_height(height), pre_grasp.with_height(height)]
        approach += [pre_grasp] * (not _is_vertical(start))
        if self.kind in ("drag", "push"):
            retreat = end.translate(pre_grasp.position - start.position)
            return Route(approach, (), [end.with_height(top) if _is_vertical(end) else retreat])
        lifted, hovering = start.translate((0, 0, HOVER_HEIGHT / 2)), end.translate((0, 0, HOVER_HEIGHT))
        if self.kind == "fetch" and not _is_vertical(start):
            return Route(approach, [lifted])
        withdrawn, aligned = retract_pose(cell, lifted), retract_pose(cell, hovering)
        height = max(top, hovering.position[2])
        carry = [
            *[lifted, withdrawn] * (not _is_vertical(start)),
            withdrawn.with_height(height),
            aligned.with_height(height),
            *[aligned, hovering] * (not _is_vertical(end)),
        ]
        retreat = end.with_height(top) if _is_vertical(end) else retract_pose(cell, end)
        return Route(approach, carry, [retreat] * (self.kind == "transfer"))


def _plan_tilt_turn(start: ToolPose, end: ToolPose) -> list[Waypoint]:
    """Return the outermost waypoint of a drag that descends farther than it pulls, and else none.

    The finger follows a book's top corner along its arc, until the book's lower edge starts to slide backwards.
    """
    x, y, z = end.position - start.position
    if not _MIN_PULL_DISTANCE < (distance := math.hypot(x, y)) < -z:
        return []
    offset = -z * np.array([x / distance, y / distance, -_TILT_ARC_SLOPE])
    return [Waypoint(start.translate(offset), _DRAG_SPEED, _DRAG_OPENING)]


def _limit_heights(cell: Cell, route: Route) -> Route:
    """Return `route` lowered into reach. A six-axis wrist reaches all of `Cell.work_box` only at its rest angles."""

    def lower_pose(pose: ToolPose) -> ToolPose:
        heights = np.arange(pose.position[2], MIN_TRAVEL_HEIGHT, -_HEIGHT_STEP).tolist()
        return next(filter(cell.is_reachable, map(pose.with_height, heights)), pose)

    if not cell.has_full_wrist:
        return route
    return Route(*(list(map(lower_pose, poses)) for poses in (route.approach, route.carry, route.retreat)))


def _interpolate_arc(start: ToolPose, end: ToolPose) -> list[ToolPose]:
    """Return the poses between `start` and `end`, both exclusive, of the joint motion that joins them."""
    joint, position = fit_joint(end.matrix @ invert_transform(start.matrix))
    step_count = math.ceil(position / _MAX_ARC_STEP) if joint.type == "revolute" else 1
    transforms = (joint.compute_transform(position * step / step_count) for step in range(1, step_count))
    return [start.apply_transform(transform) for transform in transforms]


def _plan_handle_exit(cell: Cell, pose: ToolPose) -> list[ToolPose]:
    """Return the default route from a handle at `pose` to the rest orientation, in front of any open door."""
    near_y, top = float(cell.work_box[0, 1]) - _STANDOFF, float(cell.work_box[1, 2])
    released = pose.translate(-LINK_STANDOFF * pose.approach)
    cleared = released.translate((0, min(near_y - released.position[1], 0.0), 0))
    parked = cell.make_pose((0.0, near_y, top))
    return [released, cleared, parked.with_height(np.clip(pose.position[2], MIN_TRAVEL_HEIGHT, top)), parked]


def retract_pose(cell: Cell, pose: ToolPose, is_approach: bool = False) -> ToolPose:
    """Return `pose` moved back along its axis until it is outside the space in which furniture may stand.

    A pose from which to approach is also clear of the object at `pose`. A vertical gripper does not move.
    """
    if _is_vertical(pose):
        return pose
    direction = pose.approach * (1, 1, 0) / np.hypot(*pose.approach[:2])
    depth = pose.position @ direction - (cell.work_box[0, 1] + _FREE_DEPTH if cell.has_furniture else np.inf)
    distance = max(depth + _PRE_GRASP_STANDOFF, _STANDOFF) if is_approach else max(depth + _STANDOFF, 0.0)
    return pose.translate(-distance * direction)


def execute_skill(robot: Robot, skill: Skill) -> bool:
    """Execute `skill`. Return False if a move was blocked or the grasp was empty."""
    waypoints = skill.plan_waypoints(robot.cell, robot.state().tool)
    is_complete = execute_waypoints(robot, waypoints) == len(waypoints)
    if skill.kind == "actuate" and not is_complete:
        release_link(robot, skill)
    return is_complete


def release_link(robot: Robot, skill: Skill) -> None:
    """Open the fingers and back off, wherever the `actuate` skill has stopped. Retracing would move the link."""
    robot.grip(skill.opening)
    pose = robot.state().tool
    robot.move(pose.translate(-LINK_STANDOFF * pose.approach), _APPROACH_SPEED)


def execute_waypoints(robot: Robot, waypoints: list[Waypoint]) -> int:
    """Execute `waypoints` until one fails, and return the number completed."""
    commanded_opening, held_width = -1.0, 0.0
    for index, waypoint in enumerate(waypoints):
        if waypoint.requires_grasp and robot.state().opening < held_width - _SLIP_TOLERANCE:
            robot.grip(0.0)  # the fingers are still closing if they have lost their load
        held_width = robot.state().opening * waypoint.requires_grasp
        if (waypoint.requires_grasp and held_width < MIN_GRASP_WIDTH) or not robot.move(
            waypoint.pose, waypoint.speed
        ):
            return index
        if waypoint.opening != commanded_opening:
            commanded_opening = waypoint.opening
            # An object that is wider than planned must be released too. `max` ignores an unknown width, which is NaN.
            release_opening = min(held_width + _RELEASE_MARGIN, MAX_OPENING) * waypoint.requires_grasp
            robot.grip(commanded_opening and max(commanded_opening, release_opening))
    return len(waypoints)


def _is_vertical(pose: ToolPose) -> bool:
    """Return whether the gripper is within 45° of pointing down."""
    return bool(pose.approach[2] < -0.707)
