"""The oracle's use of doors and drawers: open what encloses an object or its target, and then set its joint."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast, override

import numpy as np

from tidygym.agents.link_grasps import find_link_grasps
from tidygym.agents.link_planner import PlanningLink, plan_link_motion
from tidygym.agents.planner import Planner
from tidygym.envs.link_geometry import get_access_position, measure_link
from tidygym.geometry import Array, Box, transform_points
from tidygym.goal import Condition, Goal, JointAt, Stowed, WorldState, get_current_scene
from tidygym.placement import split_by_rotation
from tidygym.scene import Scene
from tidygym.skills import Skill
from tidygym.target_poses import HypotheticalState, sample_object_poses

_MIN_OPENING = 0.03  # m; a link that is displaced less counts as closed, and one that lacks less as open
_OBSTACLE_STRIDE = 8  # of the surface points that a moving link must avoid
_TABLE_SPACING = 0.025  # m between points on the table, about the thickness of a panel
_LOOKAHEAD_ROTATION_COUNT = 5  # of the target poses with which a link is tested before it is opened
_SPARSE_POSE_COUNT = 60  # for each rotation


@dataclass(frozen=True, eq=False)
class _DisplacedState(HypotheticalState):
    fixture_joint_positions: Array


class _SparseStowed(Stowed):
    """Has a sample of the target poses. A failed search through all those of an empty compartment takes seconds."""

    @override
    def sample_target_poses(self, state: WorldState, rng: np.random.Generator) -> Array:
        groups = split_by_rotation(super().sample_target_poses(state, rng))
        return np.concatenate(
            [np.empty((0, 4, 4)), *(poses[:: len(poses) // _SPARSE_POSE_COUNT + 1] for poses in groups)]
        )


@dataclass(frozen=True, eq=False)
class FurnitureOracle:
    """Plans for one state of `world`.

    `plan_object_skill` plans for a goal without joint conditions. `create_planner` takes a state, and the index of
    a link to omit from the collision model, or -1.
    """

    world: WorldState
    goal: Goal
    plan_object_skill: Callable[[WorldState, Goal], Skill | None]
    create_planner: Callable[[WorldState, int], Planner]

    def plan_next_skill(self) -> Skill | None:
        if self._pending_indices:
            return self._plan_transfer_or_access()
        if all(c.is_satisfied(self.world) for c in self.goal.conditions if isinstance(c, JointAt)):
            return self.plan_object_skill(self.world, self._accessible_goal)
        return self._plan_final_motion()

    def _plan_final_motion(self, excluded_indices: Collection[int] = ()) -> Skill | None:
        """Return a skill that takes a joint, other than `excluded_indices`, to the position that the goal requires."""
        plans = (
            self._plan_motion(c.joint_index, c.position)
            for c in self.goal.conditions
            if isinstance(c, JointAt)
            and c.joint_index not in excluded_indices
            and not c.is_satisfied(self.world)
        )
        return next((plan[0] for plan in plans if plan), None)

    @cached_property
    def _scene(self) -> Scene:
        return get_current_scene(self.world)

    @cached_property
    def _pending_indices(self) -> list[int]:
        """The objects with an unsatisfied condition."""
        return sorted({c.object_index for c in self.goal.conditions if not c.is_satisfied(self.world)} - {-1})

    @cached_property
    def _accessible_goal(self) -> Goal:
        """The goal without its joint conditions, and without closed volumes or the objects that have no other."""

        conditions: list[Condition] = []
        for condition in self.goal.conditions:
            if isinstance(condition, Stowed) and not condition.is_satisfied(self.world):
                pairs = zip(condition.volumes, condition.compute_current_volumes(self.world), strict=True)
                volumes = [initial for initial, current in pairs if self._has_access(current.center[None])]
                conditions += [replace(condition, volumes=volumes)] if volumes else []
            elif not isinstance(condition, JointAt):
                conditions.append(condition)
        return replace(self.goal, conditions=conditions)

    @cached_property
    def _sparse_goal(self) -> Goal:
        conditions = self._accessible_goal.conditions
        return replace(
            self.goal,
            conditions=[
                _SparseStowed(c.object_index, c.volumes) if type(c) is Stowed else c for c in conditions
            ],
        )

    def _plan_transfer_or_access(self) -> Skill | None:
        """Finish opening a link, or else transfer an object, or else start to open a link that permits a transfer."""
        joint_indices, is_any_ready, is_urgent = dict[int, None](), False, False
        for index in self._pending_indices:
            position_sets = (
                self.world.poses[[index], :3, 3],
                sample_object_poses(index, self.goal, self.world)[:, :3, 3],
            )
            options = [
                option for positions in position_sets for option in self._find_access_options(positions)
            ]
            joint_indices |= dict.fromkeys(joint_index for option in options for joint_index in option)
            is_ready = all(map(self._has_access, position_sets))
            is_any_ready |= is_ready
            # It takes up room on a shelf that others need.
            is_urgent |= not is_ready and self.world.poses[index, 1, 3] > self.world.cell.furniture_distance
        if skill := self._plan_final_motion(joint_indices):  # an open link obstructs the shelves beside it
            return skill
        closed_indices = [index for index in joint_indices if not self._is_open(index)]
        if plan := next(self._generate_openings([i for i in joint_indices if i not in closed_indices]), None):
            return plan[0]
        fallback = None
        if closed_indices and (is_urgent or not (is_any_ready and self._has_simple_transfer())):
            for skill, state in self._generate_openings(closed_indices):
                # With several objects, an open link costs less than a thorough search for each.
                is_evident = len(joint_indices) == 1 or len(self._pending_indices) > 1
                if is_evident or replace(self, world=state)._has_simple_transfer():
                    return skill
                fallback = fallback or skill  # a transfer may need a regrasp of this link, or a second link
        has_dense_poses = any(type(condition) is Stowed for condition in self.goal.conditions)
        goals = (self._sparse_goal, self._accessible_goal)[: 1 + has_dense_poses] * is_any_ready
        return next(filter(None, (self.plan_object_skill(self.world, goal) for goal in goals)), fallback)

    def _has_simple_transfer(self) -> bool:
        """Return whether a quick search finds a transfer of a pending object."""
        planner = replace(self.create_planner(self.world, -1), is_quick=True)
        for index in (index for index in self._pending_indices if index in self._sparse_goal.target_indices):
            groups = split_by_rotation(sample_object_poses(index, self._sparse_goal, self.world))
            if groups and planner.plan_transfer(index, np.concatenate(groups[:_LOOKAHEAD_ROTATION_COUNT])):
                return True
        return False

    def _find_access_options(self, positions: Array) -> list[tuple[int, ...]]:
        """Return the access joints of each volume that contains one of `positions` (N, 3), the lowest volume first.

        An empty entry stands for the positions that nothing encloses.
        """
        options, is_enclosed = [], np.zeros(len(positions), bool)
        entries = zip(self._scene.volumes, self._scene.access_joint_indices, strict=True)
        for volume, joint_indices in sorted(entries, key=lambda entry: round(entry[0].bottom_z, 3)):
            if joint_indices and (is_inside := volume.contains_points(positions)).any():
                options.append(joint_indices)
                is_enclosed |= is_inside
        return options + [()] * (not is_enclosed.all())

    def _has_access(self, positions: Array) -> bool:
        """Return whether one of `positions` (N, 3) is outside all enclosed volumes, or in one with an open link."""
        return any(
            not option or any(map(self._is_open, option)) for option in self._find_access_options(positions)
        )

    def _is_open(self, joint_index: int) -> bool:
        return not JointAt(joint_index, tolerance=_MIN_OPENING).is_satisfied(self.world)

    def _generate_openings(self, joint_indices: list[int]) -> Iterator[tuple[Skill, WorldState]]:
        for index in joint_indices:
            target = get_access_position(self._scene.joints[index])
            remainder = (target - self._scene.joint_positions[index]) * np.sign(target)
            if remainder * self._scene.link_radii[index] > _MIN_OPENING and (
                plan := self._plan_motion(index, target)
            ):
                yield plan

    def _plan_motion(self, index: int, target_position: float) -> tuple[Skill, WorldState] | None:
        """Return a skill that moves joint `index` towards `target_position`, and the predicted state after it."""
        # A drawer's contents are modelled where they are when it is closed, which is not in the gripper's way.
        closed_state = self._displace_joint(index, 0.0)
        closed_scene, planner = get_current_scene(closed_state), self.create_planner(closed_state, index)
        link = _create_planning_link(closed_scene, index, self._scene.joint_positions[index])
        point_sets = [np.empty((0, 3)), *self._generate_obstacle_points(closed_scene, planner, index)]
        skill = plan_link_motion(planner, link, target_position, np.concatenate(point_sets))
        return (skill, self._displace_joint(index, link.compute_end_position(skill))) if skill else None

    def _generate_obstacle_points(self, scene: Scene, planner: Planner, link_index: int) -> Iterator[Array]:
        """Yield the points (N, 3) of each object outside the enclosed volumes, the table, and each other open link."""
        for obj in planner.objects:
            if not any(volume.contains_points(obj.center) for volume in scene.enclosed_volumes):
                yield obj.points[::_OBSTACLE_STRIDE]
        for body in (body for body in scene.fixtures if body.shape.category == "stage"):
            if abs(body.collision_points[:, 2].max()) < _TABLE_SPACING:
                yield (
                    Box.from_bounds(*body.shape.bounds)
                    .apply_transform(body.pose)
                    .sample_surface(_TABLE_SPACING)
                )
        for index, (link, body) in enumerate(zip(scene.links, scene.link_bodies, strict=True)):
            if index != link_index and self._is_open(index):
                yield transform_points(body.pose, measure_link(link).points[::_OBSTACLE_STRIDE])

    def _displace_joint(self, index: int, position: float) -> WorldState:
        positions = self._scene.joint_positions.copy()
        positions[index] = position
        motions = self._scene.compute_carrier_motions(self.world.poses[:, :3, 3], positions)
        return cast(WorldState, _DisplacedState(self.world, motions @ self.world.poses, positions))


def _create_planning_link(scene: Scene, index: int, position: float) -> PlanningLink:
    """Return link `index`, which is closed in `scene`, with its joint at `position`."""
    link, body = scene.links[index], scene.link_bodies[index]
    geometry = measure_link(link)
    grasps = find_link_grasps(geometry.handles, geometry.panel, link.joint)
    world_grasps = [grasp.apply_transform(body.pose) for grasp in grasps]
    return PlanningLink(scene.joints[index], float(position), *body.compute_collision_boxes(), world_grasps)
