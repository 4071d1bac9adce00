"""Build the planner's objects and collision model from an observation."""

import math
from collections.abc import Sequence
from typing import override

import cv2
import numpy as np

from tidygym import placement
from tidygym.agents.frame_acquisition import SceneObservation
from tidygym.agents.planner import Planner
from tidygym.agents.planning_object import PlanningObject
from tidygym.agents.scripted.furniture_model import SURFACE_TOLERANCE
from tidygym.geometry import Array, make_transform, transform_points
from tidygym.perception.furniture import FurniturePiece
from tidygym.perception.object_clouds import SUPPORT_CATEGORIES, ObjectPointCloud
from tidygym.planning.collision_model import CollisionModel
from tidygym.planning.occupancy import Obstacle
from tidygym.robot import RobotState
from tidygym.shape import SupportSurface

MIN_OBJECT_HEIGHT = 0.007  # m; lower points are the table's depth noise

_SUPPORT_CLEARANCE = (0, 0, 0.002)  # m above a measured support point, for its height error
_MIN_SUPPORT_PRESENCE = 0.3  # a less certain detection is an obstacle, but not a support
_MAX_SUPPORT_GAP = 0.015  # m from a surface to the lowest visible point of an object on it
_MIN_OBSTACLE_HEIGHT = 0.015  # m; lower unassigned points may be noise on the table
_GRIPPER_MARGIN = 0.03  # m below the fingertips; higher unassigned points may belong to the robot
_MASK_EROSION = 0.002  # m that a cloud lacks on each side; a vessel that only seems to fit needs a rim grasp
_VESSEL_FLOOR_OFFSET = 0.001  # m below a vessel's floor, so that its voxels do not block the fingertips


class _BlindCollisionModel(CollisionModel):
    """Has no obstacles for the gripper and its load. The arms still avoid the furniture."""

    @override
    def _add_obstacle(self, obstacle: Obstacle) -> None:
        """Discard `obstacle`."""


def create_planner(
    observation: SceneObservation, objects: Sequence[PlanningObject], pieces: Sequence[FurniturePiece] = ()
) -> Planner:
    """Return a planner that approaches `pieces` from their fronts. Its collision model contains only `objects`."""
    model = (_BlindCollisionModel if observation.ignores_obstacles else CollisionModel)(observation.cell)
    for index, obj in enumerate(objects):
        model.add_points(obj.points, index)
    headings = [piece.world_from_front[:3, 1] for piece in pieces]
    return Planner(model, RobotState(observation.tool_pose, math.nan), objects, headings)


def generate_support_poses(obj: PlanningObject, support: ObjectPointCloud) -> Array:
    """Return poses (K, 4, 4) of `obj` around the middle of `support`, aligned with it first."""
    support_pose = make_transform(support.support_center + _SUPPORT_CLEARANCE, support.box.yaw)
    rotations = placement.generate_parallel_rotations(obj.pose[:3, :3], support.box.yaw)
    surface = SupportSurface(
        (0, 0, 0), (0, 0)
    )  # its extent is unknown, which leaves the positions at its middle
    return np.concatenate(
        [
            placement.generate_surface_poses(obj.local_points, rotation, surface, support_pose)
            for rotation in rotations
        ]
    )


def create_table_planner(
    observation: SceneObservation, grasp_masks: dict[int, Array] | None = None
) -> tuple[Planner, list[int | None]]:
    """Return a planner whose object i is `observation.object_clouds[i]`, and each object's support index or None."""
    clouds = observation.object_clouds
    support_indices = [find_support_index(cloud, clouds) for cloud in clouds]
    objects = [
        create_planning_object(
            cloud,
            0.0 if support_index is None else clouds[support_index].support_center[2],
            (grasp_masks or {}).get(index),
        )
        for index, (cloud, support_index) in enumerate(zip(clouds, support_indices, strict=True))
    ]
    points = _sample_unassigned_points(observation)
    max_height = observation.tool_pose.position[2] - _GRIPPER_MARGIN
    obstacle_points = points[(points[:, 2] > _MIN_OBSTACLE_HEIGHT) & (points[:, 2] < max_height)]
    planner = create_planner(observation, objects)
    planner.model.add_points(obstacle_points)
    return planner, support_indices


def find_support_index(cloud: ObjectPointCloud, clouds: Sequence[ObjectPointCloud]) -> int | None:
    """Return the index of the object below the center of `cloud`, or None."""
    for index, support in enumerate(clouds):
        category = support.detection.category
        if support.box.size[1] <= cloud.box.size[1] or support.detection.score <= _MIN_SUPPORT_PRESENCE:
            continue
        if category in SUPPORT_CATEGORIES and category not in ("tray", "cutting_board"):
            is_above = math.dist(cloud.center[:2], support.support_center[:2]) < support.box.size[1] / 2
        else:
            is_above = bool(support.box.contains_points(np.append(cloud.center[:2], support.box.center[2])))
        # An object of another class is a support only if `cloud` starts on its level top.
        if is_above and (
            category in SUPPORT_CATEGORIES
            or abs(cloud.box.bottom_z - support.support_center[2]) < _MAX_SUPPORT_GAP
        ):
            return index
    return None


def create_planning_object(
    cloud: ObjectPointCloud, support_height: float, grasp_mask: Array | None = None
) -> PlanningObject:
    """Convert `cloud`, resting at `support_height`. A vessel's floor is flattened so that fingertips can near it."""
    points = cloud.points.copy()
    if cloud.detection.category in SUPPORT_CATEGORIES:
        points[points[:, 2] < cloud.support_center[2] + SURFACE_TOLERANCE, 2] = (
            cloud.support_center[2] - _VESSEL_FLOOR_OFFSET
        )
    if cloud.detection.category in ("mug", "bowl"):
        offsets = points[:, :2] - cloud.center[:2]
        points[:, :2] += offsets * (2 * _MASK_EROSION / cloud.box.size[1])
    points[:, 2] = np.maximum(points[:, 2], support_height)
    return PlanningObject(points, make_transform(cloud.center, cloud.box.yaw), support_height, grasp_mask)


def _sample_unassigned_points(observation: SceneObservation) -> Array:
    """Return world points (N, 3) for a subsample of the pixels outside the dilated instance masks."""
    frame, instances = observation.frame, observation.detections.instances
    dilated_mask = cv2.dilate((instances > 0).view(np.uint8), np.ones((9, 9), np.uint8))[::3, ::3]
    rows, columns = np.nonzero((dilated_mask == 0) & (frame.depth[::3, ::3] > 0))
    return transform_points(frame.world_from_camera, frame.unproject_pixels(3 * rows, 3 * columns))
