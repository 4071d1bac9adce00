"""Plan a skill that moves a door or a drawer along its joint. The oracle and the scripted agent share it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice, tee

import numpy as np

from tidygym.agents.grasps import Grasp
from tidygym.agents.planner import Planner
from tidygym.articulation import Joint, fit_joint
from tidygym.cell import ORIENTATION_TOLERANCE
from tidygym.geometry import Array, find_points_in_box, invert_transform
from tidygym.planning.collision_model import CollisionModel, translate_joints
from tidygym.planning.tool_geometry import ToolGeometry
from tidygym.skills import LINK_STANDOFF, Route, Skill
from tidygym.tool_pose import HALF_TURN, ToolPose

_STEP_SIZES = {"revolute": math.radians(4), "prismatic": 0.02}
"""The spacing of the joint positions at which a motion is checked, and at which it may end."""
_MIN_STEP_COUNT = 2  # of a motion that does not reach its target; a shorter one is not worth a regrasp
_MAX_WRIST_STEP = 0.35  # rad between two samples; a larger change is a jump to another solution
_SWEEP_MARGIN = 0.004  # m between the link and an obstacle
_COST_IN_STEPS = 2.0  # steps of progress that make up for one unit of `Grasp.cost`
_MAX_ROUTE_ATTEMPTS = 5  # a failed search for a route is the slowest step


@dataclass(frozen=True, eq=False)
class PlanningLink:
    """A door or a drawer whose `joint` is at `position`.

    Its boxes, with `poses` (K, 4, 4) and `half_extents` (K, 3), and its `grasps` are those of the closed link, in the
    world frame. `grasps` are sorted by cost.
    """

    joint: Joint
    position: float
    poses: Array
    half_extents: Array
    grasps: Sequence[Grasp]

    def compute_boxes(self, position: float) -> tuple[Array, Array]:
        return self.joint.compute_transform(position) @ self.poses, self.half_extents

    def contains_points(self, points: Array, position: float, margin: float) -> Array:
        """Return whether each of `points` (N, 3) is within `margin` of the link at the joint position `position`."""
        mask = np.zeros(len(points), bool)
        for pose, half_extents in zip(*self.compute_boxes(position), strict=True):
            mask |= find_points_in_box(points, pose, half_extents + margin)
        return mask

    def compute_end_position(self, skill: Skill) -> float:
        """Return the joint position after `skill`, which starts at `position`."""
        joint, distance = fit_joint(skill.end.matrix @ invert_transform(skill.start.matrix))
        return self.position + math.copysign(distance, joint.axis @ self.joint.axis)


@dataclass(frozen=True, eq=False)
class _Motion:
    """The robot's joints at the grasp, at the release and after the retreat, and the number of steps in between."""

    grasp: Grasp
    start: Array
    end: Array
    retreat: Array
    step_count: int

    @property
    def score(self) -> float:
        return self.step_count - _COST_IN_STEPS * self.grasp.cost


def plan_link_motion(
    planner: Planner,
    link: PlanningLink,
    target_position: float,
    obstacle_points: Array,
    is_permitted: Callable[[Array], bool] = lambda _: True,
    is_preferred: Callable[[Skill], bool] = lambda _: True,
) -> Skill | None:
    """Return a skill that moves `link` to `target_position`, or as far towards it as one grasp can. None if none can.

    The collision model of `planner` must not contain `link`. The link stops before any of `obstacle_points` (N, 3).
    The robot's joints before its grasp and after its retreat satisfy `is_permitted`. Of the best few skills, the first
    that `is_preferred` is returned, or else the best.
    """
    distance = abs(target_position - link.position)
    step_count = max(math.ceil(distance / _STEP_SIZES[link.joint.type]), 1)
    positions = np.linspace(link.position, target_position, step_count + 1).tolist()
    obstacle_points = obstacle_points[~link.contains_points(obstacle_points, link.position, _SWEEP_MARGIN)]
    blocked_indices = (
        index
        for index, position in enumerate(positions)
        if link.contains_points(obstacle_points, position, _SWEEP_MARGIN).any()
    )
    positions, min_step_count = positions[: next(blocked_indices, None)], min(step_count, _MIN_STEP_COUNT)
    if len(positions) <= min_step_count:
        return None
    skills, fallbacks = tee(
        _MotionSearch(planner, link, positions, min_step_count, is_permitted).generate_skills()
    )
    return next(chain(filter(is_preferred, skills), fallbacks), None)


@dataclass(eq=False)
class _MotionSearch:
    """The search for the grasp that follows most of the joint `positions`."""

    planner: Planner
    link: PlanningLink
    positions: list[float]
    min_step_count: int
    is_permitted: Callable[[Array], bool]
    _models: dict[int, CollisionModel] = field(default_factory=dict, init=False)
    _arm_obstacles: dict[float, Array] = field(default_factory=dict, init=False)

    def generate_skills(self) -> Iterator[Skill]:
        attempt_limit = None if self.planner.uses_default_routes else _MAX_ROUTE_ATTEMPTS
        return filter(None, map(self._plan_skill, islice(self._generate_motions(), attempt_limit)))

    @cached_property
    def _start_model(self) -> CollisionModel:
        return self._get_model(0)

    def _get_model(self, index: int) -> CollisionModel:
        """Return the collision model with the link at `positions[index]`."""
        if index not in self._models:
            model = self._models[index] = self.planner.model.with_table(self.planner.model.table)
            model.add_boxes(*self.link.compute_boxes(self.positions[index]))
        return self._models[index]

    def _generate_motions(self) -> Iterator[_Motion]:
        """Yield the feasible motions by decreasing score. A grasp is evaluated only if it could be the next."""
        motions: list[_Motion] = []
        for grasp in self.link.grasps:
            while motions and motions[-1].score >= len(self.positions) - 1 - _COST_IN_STEPS * grasp.cost:
                yield motions.pop()
            motions += filter(None, (self._follow_joint(grasp, start) for start in self._solve_starts(grasp)))
            motions.sort(key=lambda motion: (motion.score, -self._compute_wrist_motion(motion.start)))
        yield from reversed(motions)

    def _compute_wrist_motion(self, joints: Array) -> float:
        return float(np.abs(joints - self.planner.current_joints)[3:].sum())

    def _solve_starts(self, grasp: Grasp) -> Iterator[Array]:
        """Yield the robot's joints at `grasp` and at its mirror image, unless they collide."""
        cell = self.planner.cell
        pose = grasp.pose.apply_transform(self.link.joint.compute_transform(self.link.position))
        # A link that is still where an earlier skill grasped it did not follow that grasp.
        if self.planner.is_tried(pose):
            return
        for rotation in (pose.rotation, pose.rotation @ HALF_TURN):
            joints, error = cell.solve_joints(ToolPose(pose.position, rotation))
            body = ToolGeometry(cell, grasp.opening).exact
            if error < ORIENTATION_TOLERANCE and not self._start_model.has_collision(body, joints):
                yield joints

    def _follow_joint(self, grasp: Grasp, start: Array) -> _Motion | None:
        """Return the longest motion from `start` after which the gripper can retreat, or None."""
        cell, model = self.planner.cell, self.planner.model
        geometry, start_pose = ToolGeometry(cell, grasp.opening), cell.compute_pose(start)
        entry = self._start_model.find_first_exit(geometry, start[None], -start_pose.approach, 0.0, False)
        if entry is None or not self.is_permitted(entry[1]):
            return None
        path = [start]
        for position in self.positions[1:]:
            pose = start_pose.apply_transform(
                self.link.joint.compute_transform(position - self.link.position)
            )
            joints, error = cell.solve_joints(pose, path[-1][3:])
            if (
                error > ORIENTATION_TOLERANCE
                or np.abs(joints - path[-1])[3:].max() > _MAX_WRIST_STEP
                or model.has_segment_collision(geometry.exact, path[-1], joints)
                or not self._are_arms_clear(joints, position)
            ):
                break
            path.append(joints)
        # The gripper is as free of the link at the end of the motion as it was at the start.
        retreat_distance = max(math.dist(entry[1][:3], start[:3]), LINK_STANDOFF)
        for index in range(len(path) - 1, self.min_step_count - 1, -1):
            retreat = translate_joints(
                path[index], -retreat_distance * cell.compute_pose(path[index]).approach
            )
            if not (
                model.has_segment_collision(geometry.exact, path[index], retreat)
                or model.has_collision(geometry.padded, retreat)
            ) and (self._are_arms_clear(retreat, self.positions[index]) and self.is_permitted(retreat)):
                return _Motion(grasp, start, path[index], retreat, index)
        return None

    def _are_arms_clear(self, joints: Array, position: float) -> bool:
        cell = self.planner.cell
        if position not in self._arm_obstacles:
            self._arm_obstacles[position] = cell.pack_obstacles(*self.link.compute_boxes(position))
        return cell.is_reachable(cell.compute_pose(joints), self._arm_obstacles[position])

    def _plan_skill(self, motion: _Motion) -> Skill | None:
        planner, opening = replace(self.planner, model=self._start_model), motion.grasp.opening
        start, end, retreat = map(planner.cell.compute_pose, (motion.start, motion.end, motion.retreat))
        skill = Skill("actuate", start, end, opening)
        if planner.uses_default_routes:
            return skill if self._is_default_route_free(skill, motion.step_count) else None
        approach = planner.plan_approach(motion.start, ToolGeometry(planner.cell, opening))
        return replace(skill, route=Route(approach, (), [retreat])) if approach else None

    def _is_default_route_free(self, skill: Skill, step_count: int) -> bool:
        cell, joints, position_index = self.planner.cell, self.planner.current_joints, 0
        body = ToolGeometry(cell, skill.opening).exact
        for waypoint in skill.plan_waypoints(cell, self.planner.state.tool):
            previous, joints = joints, cell.solve_joints(waypoint.pose, joints[3:])[0]
            if waypoint.requires_grasp:
                position_index = step_count
            elif self._get_model(position_index).has_segment_collision(body, previous, joints):
                return False
        return True
