"""Rearrange the table to match a goal image from the same camera."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from tidygym.agents.failures import AgentFailureError
from tidygym.agents.frame_acquisition import SceneObservation
from tidygym.agents.planner import Planner
from tidygym.agents.planning_object import PlanningObject
from tidygym.agents.scripted.goal_comparison import GoalComparison
from tidygym.agents.scripted.grasp_history import GraspHistory
from tidygym.agents.scripted.planning_scene import create_table_planner, generate_support_poses
from tidygym.agents.skill_policy import Decision
from tidygym.agents.task_planner import TransferRequest, plan_next_transfer
from tidygym.camera import Frame
from tidygym.geometry import Array
from tidygym.perception.changes.move import DetectedMove
from tidygym.perception.changes.segments import SegmentedFrame
from tidygym.perception.object_clouds import ObjectPointCloud
from tidygym.placement import make_yawed_poses

_PLACEMENT_TOLERANCE = 0.013  # m; an object that the robot placed less accurately is moved again
_MIN_DISPLACEMENT = 0.035  # m; for any other object, a smaller offset may be measurement error
_MAX_OFFSET = 0.05  # m from its goal within which an object is the one that was placed there
_MAX_CORRECTIONS = 2  # per object; an offset that remains is a measurement error
_MAX_MATCH_DISTANCE = 0.01  # m; a farther point is occluded in the other view
_ROTATION_COST = 0.0001  # m per rad; a symmetric object takes the smaller turn
_YAW_CANDIDATES = np.radians(np.arange(-180, 180, 4))
_MATCH_POINT_COUNT = 120  # per cloud and candidate
_MIN_ASPECT_RATIO = 1.8  # length over width; the yaw of a rounder object is unreliable
_YAW_OFFSETS = (0.25, -0.25, 0.5, -0.5, 1.57)  # rad; alternatives if the goal's yaw has no feasible grasp
_POSITION_OFFSETS = ((0, 0), (0.007, 0), (-0.007, 0), (0, 0.007), (0, -0.007))  # m, within the tolerance


@dataclass
class RearrangePolicy:
    """`goal` must have both colour and depth."""

    goal: Frame
    _segmented_goal: SegmentedFrame | None = None
    _placed_positions: list[Array] = field(default_factory=list)
    _history: GraspHistory = field(default_factory=GraspHistory)

    def select_skill(self, observation: SceneObservation) -> Decision | None:
        comparison = GoalComparison.from_image(observation, self.goal, self._segmented_goal)
        self._segmented_goal = comparison.segmented_goal
        moves, goal_clouds = comparison.find_moves(), comparison.goal_clouds
        planner, support_indices = create_table_planner(observation)
        requests = self._create_requests(observation, moves, goal_clouds, planner, support_indices)
        requests = requests or self._create_corrections(observation.object_clouds, goal_clouds, planner)
        if not requests:
            if unmatched_moves := [move for move in moves if move.before is None]:
                category = unmatched_moves[0].object.category
                raise AgentFailureError("perception", f"the {category} in the goal image was not detected")
            return None
        plan = partial(self._plan_decision, observation.object_clouds, requests)
        if decision := self._history.plan_decision(observation, planner, plan):
            return decision
        raise AgentFailureError("planning", f"no feasible grasp and path for: {'; '.join(requests.values())}")

    def _plan_decision(
        self, clouds: list[ObjectPointCloud], requests: dict[TransferRequest, str], planner: Planner
    ) -> Decision | None:
        if not (transfer := plan_next_transfer(planner, list(requests))):
            return None
        request, skill = transfer
        cloud = clouds[request.index]
        self._placed_positions.append(request.target_poses[0, :3, 3])
        return Decision(skill, requests.get(request, f"{cloud.detection.category}: aside"), [cloud.box])

    def _create_corrections(
        self, clouds: list[ObjectPointCloud], goal_clouds: list[ObjectPointCloud], planner: Planner
    ) -> dict[TransferRequest, str]:
        """Return a request for each object that was placed on the table near its goal, but not near enough.

        Change detection misses a long object that is displaced along its axis, since its masks still overlap.
        """
        requests = {}
        for goal_cloud in goal_clouds:
            distances = [math.dist(cloud.center[:2], goal_cloud.center[:2]) for cloud in clouds]
            attempt_count = sum(
                math.dist(goal_cloud.center[:2], position[:2]) < 1e-6 for position in self._placed_positions
            )
            if (
                0 < attempt_count <= _MAX_CORRECTIONS
                and _PLACEMENT_TOLERANCE < min(distances, default=0) < _MAX_OFFSET
            ):
                index = int(np.argmin(distances))
                poses = _generate_poses(planner.objects[index], clouds[index], goal_cloud)
                requests[TransferRequest(index, poses)] = f"{clouds[index].detection.category}: adjust"
        return requests

    def _create_requests(
        self,
        observation: SceneObservation,
        moves: Sequence[DetectedMove],
        goal_clouds: list[ObjectPointCloud],
        planner: Planner,
        support_indices: list[int | None],
    ) -> dict[TransferRequest, str]:
        """Return a request and a description for each of `moves` that is not yet complete."""
        clouds = observation.object_clouds
        indices = {cloud.detection: index for index, cloud in enumerate(clouds)}
        goal_cloud_by_detection = {cloud.detection: cloud for cloud in goal_clouds}
        requests: dict[TransferRequest, str] = {}
        for move in (move for move in moves if move.relation != "aside" and move.before in indices):
            index = indices[move.object]
            if move.target in indices and support_indices[index] != (target := indices[move.target]):
                poses = generate_support_poses(planner.objects[index], clouds[target])
                requests[TransferRequest(index, poses)] = str(move)
            elif (
                move.target is None
                and move.after in goal_cloud_by_detection
                and self._is_displaced(clouds[index], goal_cloud_by_detection[move.after])
            ):
                poses = _generate_poses(
                    planner.objects[index], clouds[index], goal_cloud_by_detection[move.after]
                )
                requests[TransferRequest(index, poses)] = str(move)
        return requests

    def _is_displaced(self, cloud: ObjectPointCloud, goal_cloud: ObjectPointCloud) -> bool:
        distance = math.dist(cloud.center[:2], goal_cloud.center[:2])
        was_placed = any(
            math.dist(cloud.center[:2], position[:2]) < _MIN_DISPLACEMENT
            for position in self._placed_positions
        )
        return distance > (_PLACEMENT_TOLERANCE if was_placed else _MIN_DISPLACEMENT)


def _generate_poses(obj: PlanningObject, cloud: ObjectPointCloud, goal_cloud: ObjectPointCloud) -> Array:
    """Return the goal position, with the goal yaw if it is observable, followed by nearby alternatives."""
    yaw_delta = 0.0
    if min(c.box.size[0] / c.box.size[1] for c in (cloud, goal_cloud)) > _MIN_ASPECT_RATIO:
        yaw_delta = _estimate_yaw_delta(cloud, goal_cloud)
    height = obj.center[2] - obj.support_height
    positions = np.array([(*(goal_cloud.center[:2] + offset), height) for offset in _POSITION_OFFSETS])
    yaw_deltas = (yaw_delta, *(yaw_delta + offset for offset in _YAW_OFFSETS), 0.0)
    return make_yawed_poses(obj.pose[:3, :3], positions, yaw_deltas)


def _estimate_yaw_delta(cloud: ObjectPointCloud, goal_cloud: ObjectPointCloud) -> float:
    """Return the yaw that minimises the chamfer distance between the centred top views.

    A bounding box does not give it: that of a tool with a wide head aligns with either flank.
    """
    from scipy.spatial import KDTree

    points, goal_points = (c.points[:, :2] - c.center[:2] for c in (cloud, goal_cloud))
    costs = _ROTATION_COST * np.abs(_YAW_CANDIDATES)
    for source, target, sign in ((points, goal_points, 1), (goal_points, points, -1)):
        rotated = np.outer(np.exp(1j * sign * _YAW_CANDIDATES), source[:_MATCH_POINT_COUNT] @ (1, 1j))
        distances = KDTree(target).query(np.stack([rotated.real, rotated.imag], axis=-1))[0]
        costs = costs + distances.clip(max=_MAX_MATCH_DISTANCE).mean(axis=1) / 2
    return float(_YAW_CANDIDATES[costs.argmin()])
