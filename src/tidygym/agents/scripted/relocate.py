"""Move the only object on the table to its position and its resting face in a goal image."""

import itertools
import math
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from tidygym.agents.failures import AgentFailureError
from tidygym.agents.frame_acquisition import SceneObservation
from tidygym.agents.planning_object import PlanningObject
from tidygym.agents.scripted.planning_scene import create_planner
from tidygym.agents.scripted.table_scene import compute_table_bounds, create_segment_object, plan_table_skill
from tidygym.agents.skill_policy import Decision
from tidygym.agents.task_planner import TransferRequest
from tidygym.camera import Frame
from tidygym.geometry import Array, Box, invert_transform
from tidygym.perception.table_segments import segment_points
from tidygym.perception.view_agreement import ObjectView
from tidygym.placement import FACE_ROTATIONS, make_poses, make_yawed_poses
from tidygym.tool_pose import ToolPose

_POSITION_TOLERANCE = 0.012  # m; the task's 2 cm, less the error of an estimated centre
_MAX_OBJECT_SIZE = 0.42  # m; surfaces that spread farther are several objects
_MAX_GAP = 0.02  # m between two surfaces of one object, seen from above
_MIN_OTHER_OBJECT_SCORE = 0.8  # of a detection beside the object; a pattern on the table scores less
_SLICE_COUNT = 5
_CAVITY_RADIUS_FRACTION = 0.25  # of the top's width, within which the depth of a cavity is measured
_CAVITY_WEIGHT = 0.4
_MISMATCH_WEIGHT = 2.5  # of `ObjectView.compute_mismatch`, relative to a difference in profile
_TURN_COST = 0.005  # m, by which another face must match the goal better than the current one
_SEARCH_OFFSETS = 0.005 * np.array(list(itertools.product((-1, 0, 1), (-1, 0, 1), (0,))))  # m
_SEARCH_YAWS = np.radians(range(0, 360, 15)).tolist()
_YAW_DELTAS = (0.0, math.pi / 2, -math.pi / 2, math.pi)


@dataclass
class RelocatePolicy:
    """`goal` is a depth frame from the cell's camera. The object's class need not be known."""

    goal: Frame
    _tried_poses: list[ToolPose] = field(default_factory=list)

    def select_skill(self, observation: SceneObservation) -> Decision | None:
        frames = (
            observation.frame,
            replace(self.goal, world_from_camera=observation.frame.world_from_camera),
        )
        points, goal_points = (_find_single_object(observation, frame) for frame in frames)
        if points is None or goal_points is None:
            raise AgentFailureError("perception", "the object is not seen on the table")
        obj, goal = map(create_segment_object, frames, (points, goal_points), strict=True)
        face = _select_face(obj, ObjectView(frames[0], points), goal, ObjectView(frames[1], goal_points))
        if face is FACE_ROTATIONS[0] and math.dist(obj.center[:2], goal.center[:2]) < _POSITION_TOLERANCE:
            return None
        rotation = obj.pose[:3, :3] @ face
        position = np.append(goal.center[:2], -(obj.local_points @ rotation[2]).min())
        planner = create_planner(observation, [obj])
        planner.tried_poses = self._tried_poses
        request = TransferRequest(0, make_yawed_poses(rotation, position[None], _YAW_DELTAS))
        if not (result := plan_table_skill(observation, planner, [request])):
            raise AgentFailureError("planning", "no grasp or push brings the object to its goal pose")
        self._tried_poses.append(result[1].start)
        return Decision(result[1], f"{result[1].kind} the object", [Box.from_bounds(*obj.bounds)])


def shows_single_object(observation: SceneObservation, goal: Frame) -> bool:
    """Return whether both `observation` and the `goal` image show one object on the table."""
    goal = replace(goal, world_from_camera=observation.frame.world_from_camera)
    points = _find_single_object(observation, observation.frame)
    if points is None or _find_single_object(observation, goal) is None:
        return False
    # A flat tool is too low to be segmented by depth, but is detected.
    low, high = points[:, :2].min(axis=0) - _MAX_GAP, points[:, :2].max(axis=0) + _MAX_GAP
    return all(
        cloud.detection.score < _MIN_OTHER_OBJECT_SCORE
        or ((low < cloud.points[:, :2]) & (cloud.points[:, :2] < high)).all(axis=1).mean() > 0.5
        for cloud in observation.object_clouds
    )


def _find_single_object(observation: SceneObservation, frame: Frame) -> Array | None:
    """Return the points (N, 3) above the table in `frame`, or None unless they form one object."""
    segments = sorted(segment_points(frame, compute_table_bounds(observation)), key=len, reverse=True)
    if not segments:
        return None
    points, remaining = segments[0], segments[1:]
    for _ in remaining.copy():
        low, high = points[:, :2].min(axis=0) - _MAX_GAP, points[:, :2].max(axis=0) + _MAX_GAP
        is_near = [((low < p[:, :2]) & (p[:, :2] < high)).all(axis=1).any() for p in remaining]
        points = np.concatenate([points, *(p for p, near in zip(remaining, is_near, strict=True) if near)])
        remaining = [p for p, near in zip(remaining, is_near, strict=True) if not near]
    is_single = not remaining and np.ptp(points, axis=0).max() < _MAX_OBJECT_SIZE
    return np.random.default_rng(0).permutation(points) if is_single else None


def _select_face(obj: PlanningObject, view: ObjectView, goal: PlanningObject, goal_view: ObjectView) -> Array:
    """Return the one of `FACE_ROTATIONS` with which `obj` looks most like `goal`, in profile and point by point."""
    goal_profile = _compute_profile(_add_table_point(goal_view.points))
    local_points = _add_table_point(view.points) @ obj.pose[:3, :3]
    box_from_world, goal_pose = invert_transform(_compute_box_pose(obj)), _compute_box_pose(goal)
    goal_poses = make_yawed_poses(goal_pose[:3, :3], goal_pose[:3, 3] + _SEARCH_OFFSETS, _SEARCH_YAWS)
    costs: list[float] = []
    for face in FACE_ROTATIONS:
        differences = np.abs(_compute_profile(local_points @ face.T) - goal_profile)
        height, cavity, *widths = np.nan_to_num(differences)
        motions = goal_poses @ make_poses(face, np.zeros((1, 3))) @ box_from_world
        mismatch = _MISMATCH_WEIGHT * view.compute_mismatch(goal_view, motions).min()
        costs.append(height + _CAVITY_WEIGHT * cavity + np.mean(widths) + mismatch + _TURN_COST * bool(costs))
    return FACE_ROTATIONS[int(np.argmin(costs))]


def _compute_box_pose(obj: PlanningObject) -> Array:
    """Return the pose (4, 4) of the centre of the bounding box of `obj`, which rests on the table."""
    low, high = np.quantile(obj.points @ obj.pose[:3, :3], (0.005, 0.995), axis=0)
    return make_poses(obj.pose[:3, :3], obj.pose[None, :3, :3] @ (low * (1, 1, 0) + high) / 2)[0]


def _add_table_point(points: Array) -> Array:
    """Return `points` (N, 3) and the point of the table below the lowest, since the camera misses the underside."""
    return np.vstack([points, points[points[:, 2].argmin()] * (1, 1, 0)])


def _compute_profile(points: Array) -> Array:
    """Return the height of `points` (N, 3), the depth of a cavity in their top, and the width of each slice.

    An entry that no point shows is NaN.
    """
    bottom, top = points[:, 2].min(), np.quantile(points[:, 2], 0.995)
    slices = ((points[:, 2] - bottom) / (top - bottom) * _SLICE_COUNT).astype(int).clip(max=_SLICE_COUNT - 1)
    circles = [
        cv2.minEnclosingCircle(points[slices == index, :2].astype(np.float32))
        if (slices == index).sum() > 3
        else None
        for index in range(_SLICE_COUNT)
    ]
    cavity = math.nan
    if top_circle := circles[-1]:
        is_central = (
            np.hypot(*(points[:, :2] - top_circle[0]).T) < 2 * _CAVITY_RADIUS_FRACTION * top_circle[1]
        )
        cavity = top - (points[is_central, 2].max() if is_central.any() else bottom)
    return np.array([top - bottom, cavity, *(2 * circle[1] if circle else math.nan for circle in circles)])
