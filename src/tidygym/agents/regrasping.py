"""Set an object down in another resting pose, when no single grasp can both pick it up and place it."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from tidygym.agents.edge_grasps import EdgePlanner
from tidygym.agents.grasp_selection import compute_lowest_height
from tidygym.agents.grasps import Grasp
from tidygym.agents.oblique_grasps import ObliquePlanner
from tidygym.agents.planner import Planner
from tidygym.agents.temporary_placement import generate_temporary_poses
from tidygym.geometry import Array, invert_transform, make_transform
from tidygym.placement import split_by_rotation
from tidygym.skills import Skill
from tidygym.stable_pose import find_resting_normals, make_levelling_rotation

_MAX_TARGET_ROTATIONS = 2
_GRASPS_PER_APPROACH = 3
_MAX_RESTING_POSES = 4
_MAX_APPROACH_RISE = 0.05  # sine of the angle by which a gripper near the table can point upwards
_SAME_FACE_COSINE = math.cos(math.radians(20))
_CENTRAL_DISTANCE = 0.11  # m from the robot's axis in x and y
_MIN_GAIN = 1.5  # of the number of exposed grasps
_YAW_DELTAS = (0.0, math.pi / 2, -math.pi / 2, math.pi)


def plan_regrasp(planner: Planner, index: int, target_poses: Array) -> Skill | None:
    """Return a transfer after which object `index` has a grasp that can place it at one of `target_poses`, or None."""
    obj = planner.objects[index]
    planner_class = EdgePlanner if obj.is_flat and planner.is_overhanging(index) else ObliquePlanner
    transfer_planner = planner_class.from_planner(planner)
    if not transfer_planner.has_grasp(index):
        return None
    for rotation in _rank_resting_rotations(planner, index, target_poses)[:_MAX_RESTING_POSES]:
        # Near the robot's axis, the wrist reaches the object from every side.
        poses = [
            generate_temporary_poses(
                planner, index, make_transform(yaw=yaw)[:3, :3] @ rotation, np.zeros(3), np.empty((0, 3))
            )
            for yaw in _YAW_DELTAS
        ]
        if skill := transfer_planner.plan_transfer(index, np.concatenate(poses)):
            return skill
    return None


def _rank_resting_rotations(planner: Planner, index: int, target_poses: Array) -> list[Array]:
    """Return the rotations (3, 3) of object `index` on the table that expose a final grasp, those with most first.

    After a regrasp, only those that expose many more are returned, since its placement may be what is infeasible.
    """
    obj, final_planner = (
        planner.objects[index],
        planner if planner.is_quick else ObliquePlanner.from_planner(planner),
    )
    final_grasps, ranking = list(_generate_final_grasps(final_planner, index, target_poses)), []
    for normal in find_resting_normals(obj.local_points):
        rotation = make_levelling_rotation(obj.pose[:3, :3] @ normal)[:3, :3] @ obj.pose[:3, :3]
        if not (grasps := _select_exposed_grasps(planner, index, rotation, final_grasps)):
            continue
        is_same_face = -normal @ obj.pose[2, :3] > _SAME_FACE_COSINE
        ranking.append((len(grasps), is_same_face, rotation))
    ranking.sort(key=lambda entry: -entry[0])
    if not _is_repeated(planner, index):
        return [rotation for _, _, rotation in ranking]
    current_count = max((count for count, is_same_face, _ in ranking if is_same_face), default=0)
    return [rotation for count, _, rotation in ranking if count > _MIN_GAIN * current_count]


def _is_repeated(planner: Planner, index: int) -> bool:
    """Return whether object `index` is where a regrasp would put it, or was already picked up near there."""
    obj = planner.objects[index]
    is_central = np.allclose(obj.center[:2], 0, atol=_CENTRAL_DISTANCE)
    return is_central or any(obj.is_near(pose.position) for pose in planner.tried_poses)


def _generate_final_grasps(planner: Planner, index: int, target_poses: Array) -> Iterator[Grasp]:
    """Yield collision-free grasps of object `index` at its first target poses, in the object's frame."""
    for poses in split_by_rotation(target_poses)[:_MAX_TARGET_ROTATIONS]:
        pose = poses[len(poses) // 2]
        moved_planner = planner.with_object_pose(index, pose)
        for approach in moved_planner.find_approaches(index):
            for grasp in itertools.islice(
                moved_planner.generate_free_grasps(index, approach), _GRASPS_PER_APPROACH
            ):
                yield grasp.apply_transform(invert_transform(pose))


def _select_exposed_grasps(planner: Planner, index: int, rotation: Array, grasps: list[Grasp]) -> list[Grasp]:
    """Return those of `grasps` that are clear of the table when object `index` rests on it with `rotation` (3, 3)."""
    pose = make_transform((0, 0, -(planner.objects[index].local_points @ rotation[2]).min()))
    pose[:3, :3] = rotation
    world_grasps = (grasp.apply_transform(pose) for grasp in grasps)
    return [
        grasp
        for grasp in world_grasps
        if grasp.pose.approach[2] < _MAX_APPROACH_RISE and compute_lowest_height(planner.cell, grasp) > 0
    ]
