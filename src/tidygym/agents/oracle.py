"""The agent with access to the true state. It plans skills for any `Goal`, which shows that a task is solvable."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from tidygym.agents.collision_surface import sample_collision_surface
from tidygym.agents.furniture_oracle import FurnitureOracle
from tidygym.agents.pile_order import find_loose_objects
from tidygym.agents.planner import Planner
from tidygym.agents.planning_object import PlanningObject
from tidygym.agents.row_packing import reserve_room
from tidygym.agents.task_planner import (
    TransferRequest,
    plan_indirect_skill,
    plan_next_transfer,
    plan_overhang_transfer,
    plan_push_after_failures,
)
from tidygym.agents.uncovering import plan_uncovering_transfer
from tidygym.arrangement import Arranged
from tidygym.geometry import Array, Box, make_unit_vector, transform_points
from tidygym.goal import Goal, WorldState, get_current_scene
from tidygym.mesh import is_graspable
from tidygym.planning.collision_model import CollisionModel
from tidygym.robot import Robot
from tidygym.scene import Scene
from tidygym.shape import Shape
from tidygym.skills import Route, Skill
from tidygym.target_poses import sample_condition_poses, sample_object_poses
from tidygym.tool_pose import ToolPose


def plan_next_skill(
    world: WorldState,
    goal: Goal,
    robot: Robot,
    uses_default_routes: bool = False,
    history: Sequence[Skill] = (),
    grasp_rng: np.random.Generator | None = None,
) -> Skill | None:
    """Return a skill that makes progress towards `goal`, or None if it is satisfied or no skill is feasible.

    Set `uses_default_routes` if the skill's own route will be dropped, as under primitive control. A grasp or
    a push of `history`, the episode's earlier skills, is repeated only if there is no other.
    `grasp_rng` varies the grasps.
    """

    def plan_object_skill(state: WorldState, object_goal: Goal) -> Skill | None:
        # In furniture most transfers are blocked until others are done, so a quick search comes first.
        searches = (True, False) if world.cell.has_furniture and world.cell.has_full_wrist else (False,)
        histories = (history, ()) if _has_nearby_attempt(state, object_goal, history) else (history,)
        skills = (
            _plan_object_skill(
                state, object_goal, robot, uses_default_routes, tried_skills, is_quick, grasp_rng
            )
            for tried_skills in histories
            for is_quick in searches
        )
        return next(filter(None, skills), None)

    def create_link_planner(state: WorldState, link_index: int) -> Planner:
        planner = create_planner(state, robot, excluded_link_index=link_index)
        return replace(
            planner, uses_default_routes=uses_default_routes, tried_poses=[s.start for s in history]
        )

    if not world.scene.links:
        return plan_object_skill(world, goal)
    return FurnitureOracle(world, goal, plan_object_skill, create_link_planner).plan_next_skill()


def _has_nearby_attempt(world: WorldState, goal: Goal, history: Sequence[Skill]) -> bool:
    """Return whether a skill of `history` started at a pending object, so that it may rule out a grasp now."""
    indices = {c.object_index for c in goal.conditions if not c.is_satisfied(world)} - {-1}
    objects = (
        _create_planning_object(
            world.scene.objects[i].shape, world.poses[i].tobytes(), goal.require_handle_grasp
        )
        for i in indices
    )
    return any(obj.is_near(skill.start.position) for obj in objects for skill in history)


def _plan_object_skill(
    world: WorldState,
    goal: Goal,
    robot: Robot,
    uses_default_routes: bool,
    history: Sequence[Skill],
    is_quick: bool,
    grasp_rng: np.random.Generator | None,
) -> Skill | None:
    unsatisfied = [condition for condition in goal.conditions if not condition.is_satisfied(world)]
    if not unsatisfied:
        return None
    planner = create_planner(world, robot, goal.require_handle_grasp)
    planner.uses_default_routes, planner.tried_poses = uses_default_routes, [skill.start for skill in history]
    planner.is_quick, planner.grasp_rng = is_quick, grasp_rng
    # Move the widest objects first, while free space is largest, and the tool last. A quick search leaves the flat
    # ones until their neighbours have gone, since they seldom have a grasp before.
    indices = sorted(
        dict.fromkeys(condition.object_index for condition in unsatisfied if condition.object_index >= 0),
        key=lambda index: (
            is_quick and planner.objects[index].is_flat,
            -world.scene.objects[index].shape.size[0],
        ),
    )
    if not indices:
        return _plan_reach(planner, sample_condition_poses(unsatisfied[0], world))
    planner.loose_indices = find_loose_objects(planner.objects, [*indices, *goal.loose_indices])
    planner.fixed_indices = set(range(len(planner.objects))) - {*goal.target_indices, *goal.loose_indices}
    requests = [TransferRequest(index, sample_object_poses(index, goal, world)) for index in indices]
    if is_quick and (arranged := [condition for condition in unsatisfied if isinstance(condition, Arranged)]):
        planner.stacked_indices = [
            condition.object_index for condition in arranged if condition.stack_indices
        ]
        requests = reserve_room(planner, requests)
    # Only as a last resort may the gripper go below the table's top, where the collision model has no obstacles.
    bounded_planner = replace(planner, model=planner.model.with_table(_find_table(world.scene)))
    may_push = goal.require_release and not (uses_default_routes or goal.require_handle_grasp)
    transfer = None
    if may_push and history:
        transfer = plan_overhang_transfer(bounded_planner, requests)
        transfer = transfer or plan_push_after_failures(bounded_planner, requests)
    if goal.loose_indices and not transfer:
        transfer = plan_uncovering_transfer(planner, requests, must_cover=True)
    transfer = transfer or plan_next_transfer(planner, requests, goal.require_release)
    if goal.loose_indices and not transfer:
        transfer = plan_uncovering_transfer(planner, requests)
    if not (transfer or uses_default_routes):
        transfer = plan_indirect_skill(bounded_planner, requests, goal.require_release)
    return transfer and transfer[1]


def create_planner(
    world: WorldState, robot: Robot, uses_handles: bool = False, excluded_link_index: int = -1
) -> Planner:
    """Return a planner for the true state. With `uses_handles`, the fingers may touch only graspable parts."""
    model, objects = CollisionModel(robot.cell), []
    model.add_boxes(*get_current_scene(world).compute_furniture_boxes(excluded_link_index))
    for index, (body, pose) in enumerate(zip(world.scene.objects, world.poses, strict=True)):
        objects.append(_create_planning_object(body.shape, pose.tobytes(), uses_handles))
        model.add_points(objects[-1].points, index)
    yaws = sorted({round(volume.yaw, 9) for volume in world.scene.volumes})
    headings = [make_unit_vector(yaw + np.pi / 2, 0.0) for yaw in yaws]
    return Planner(model, robot.state(), objects, headings)


@lru_cache(maxsize=64)
def _create_planning_object(shape: Shape, pose_bytes: bytes, uses_handles: bool) -> PlanningObject:
    """The cache keeps the grasps of the objects that have not moved since the last plan."""
    pose, (points, labels) = np.frombuffer(pose_bytes).reshape(4, 4).copy(), sample_collision_surface(shape)
    grasp_mask: Array | None = is_graspable(labels) if uses_handles else None
    support_height = float(transform_points(pose, shape.collision_points)[:, 2].min())
    return PlanningObject(transform_points(pose, points), pose, support_height, grasp_mask, shape.mass)


def _find_table(scene: Scene) -> Box | None:
    """Return the bounds of the fixture whose top is at z = 0, or None."""
    for body in (body for body in scene.fixtures if body.shape.category == "stage"):
        # The legs have no collision geometry, so only the mesh reaches the floor.
        box = Box.from_bounds(*body.shape.mesh.bounds).apply_transform(body.pose)
        if abs(box.bounds[1, 2]) < 1e-6:
            return box
    return None


def _plan_reach(planner: Planner, target_poses: Array) -> Skill | None:
    start = planner.state.tool
    for matrix in target_poses:
        end = ToolPose(matrix[:3, 3], matrix[:3, :3])
        if poses := planner.motion_planner.plan_move(start, end):
            return Skill("reach", start, poses[-1], route=Route(poses[:-1]))
    return None
