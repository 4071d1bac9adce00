"""Decide where, and how wide, the gripper may open without dropping its load or striking a neighbour."""

import math
from dataclasses import dataclass
from itertools import islice

import numpy as np

from tidygym.cell import Cell
from tidygym.geometry import CORNER_SIGNS, Array, Box
from tidygym.planning.collision_model import translate_joints
from tidygym.planning.occupancy import compute_bounds
from tidygym.planning.safety.consistency import MAX_MARKER_ERROR
from tidygym.planning.safety.load import Load
from tidygym.planning.safety.obstacle_map import ObstacleMap
from tidygym.planning.safety.path_check import PathChecker
from tidygym.planning.safety.point_selection import find_points_in_boxes
from tidygym.robot import RobotState
from tidygym.skills import MAX_DROP_HEIGHT, Skill
from tidygym.tool_pose import ToolPose

CONTACT_DISTANCE = 0.03  # m from a skill's start or end, within which the tool has reached it
MIN_DESCENT = 0.005  # m; a move that ends lower by less is horizontal
OPENING_STEP = 0.002  # m; limits the number of cached tool models
_MIN_RELEASE_MARGIN = 0.008  # m beyond the held width
_RELEASE_HEIGHT = 0.003  # m above its support at which a policy releases a load
_TABLE_RESOLUTION, _TABLE_CLEARANCE = 0.06, 0.025  # m between the positions for a set-down; m around its load
_MAX_TABLE_POSES = 4  # a failed path search is slow


@dataclass(frozen=True, eq=False)
class LoadRelease:
    """`load` was grasped on a surface at `support_height`, down to which its hidden underside may extend."""

    load: Load
    obstacles: ObstacleMap
    support_height: float

    def is_airborne(self, pose: ToolPose) -> bool:
        """Return whether no support is seen within `MAX_DROP_HEIGHT` under the load, with the tool at `pose`."""
        x, y, z = pose.position - self.load.grasp_pose.position
        # The map shows the load where it was grasped, and that surface supports nothing.
        is_above_grasp = math.hypot(x, y) < CONTACT_DISTANCE and z > MAX_DROP_HEIGHT
        view = self.obstacles.get_view_without_target() if is_above_grasp else self.obstacles.view
        return self.load.is_airborne(view, pose, self.support_height)

    def list_table_poses(self, cell: Cell, position: Array) -> list[ToolPose]:
        """Return poses that hold the load as it was grasped, just above free table. Those near `position` are first."""
        if (points := self.load.compute_bounding_points()) is None:
            return []
        rotation = self.load.grasp_pose.rotation
        footprint = Box.from_bounds(*compute_bounds(np.vstack([points @ rotation.T, np.zeros(3)])))
        (x0, y0, _), (x1, y1, _) = cell.target_box
        grid = (
            np.mgrid[x0:x1:_TABLE_RESOLUTION, y0 : min(y1, cell.max_table_y) : _TABLE_RESOLUTION, 0:1]
            .reshape(3, -1)
            .T
        )
        offset = np.append(-footprint.center[:2], MAX_DROP_HEIGHT - footprint.bottom_z)
        poses = (
            ToolPose(center + offset, rotation)
            for center in grid[np.linalg.norm(grid - position, axis=1).argsort()]
            if self._is_table_free(center, footprint.size / 2)
        )
        return list(islice(filter(cell.is_reachable, poses), _MAX_TABLE_POSES))

    def _is_table_free(self, center: Array, half_extents: Array) -> bool:
        """Return whether the table is seen at the corners of a footprint around `center` (3,), with nothing on it."""
        gaps = self.obstacles.view.compute_gaps(
            center + CORNER_SIGNS * half_extents * (1, 1, 0), self.obstacles.view.depth
        )
        bounds = center + np.outer((-1, 1), np.append(half_extents[:2] + _TABLE_CLEARANCE, np.inf))
        is_visible = (np.abs(gaps) < _TABLE_CLEARANCE).all()
        return bool(is_visible and not find_points_in_boxes(self.obstacles.get_latest_points(), bounds).any())

    def find_lowest_pose(self, pose: ToolPose, checker: PathChecker) -> ToolPose:
        """Return the pose below `pose` at which the load meets a surface, or is back where it was grasped."""
        grasp_pose, step = self.load.grasp_pose, np.array([0, 0, -MIN_DESCENT])
        joints = checker.geometry.cell.solve_joints(pose)[0]
        is_above_grasp = math.dist(pose.position[:2], grasp_pose.position[:2]) < CONTACT_DISTANCE
        while pose.position[2] - MIN_DESCENT > grasp_pose.position[2] * is_above_grasp:
            # The load's lowest part may be hidden, so that its model would meet the support too late.
            is_near_support = not (is_above_grasp or self.is_airborne(pose.translate(-2 * step)))
            if is_near_support or not checker.is_segment_safe(joints, translate_joints(joints, step)):
                break
            pose, joints = pose.translate(step), translate_joints(joints, step)
        may_retrace = self.load.is_just_lifted(
            pose
        ) and not self.obstacles.new_surface_model.has_segment_collision(
            checker.geometry.exact, joints, translate_joints(joints, grasp_pose.position - pose.position)
        )
        return grasp_pose if may_retrace else pose


def limit_release_opening(obstacles: ObstacleMap, state: RobotState, opening: float) -> float:
    """Return `opening`, reduced while it still releases the load and a finger is not seen to be clear."""
    while opening - OPENING_STEP >= state.opening + _MIN_RELEASE_MARGIN:
        if obstacles.has_room_for_fingers(state.tool, opening):
            break
        opening -= OPENING_STEP
    return opening


def is_early_contact(skill: Skill, reported_pose: ToolPose, offset: Array | None) -> bool:
    """Return whether `offset` (3,), from the seen to the reported tool, shows a load that met its support early.

    That happens when a load slips or turns in the grasp. If a motor has stalled instead, a release drops the load by
    less than `MAX_DROP_HEIGHT`.
    """
    if offset is None or skill.kind != "transfer":
        return False
    x, y, z = offset @ reported_pose.rotation
    return bool(
        math.dist(reported_pose.position, skill.end.position) < CONTACT_DISTANCE
        and math.hypot(x, y) < MAX_MARKER_ERROR
        and 0 < z < MAX_DROP_HEIGHT - _RELEASE_HEIGHT
    )
