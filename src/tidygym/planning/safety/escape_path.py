"""Back an empty gripper out of a position from which no path has the usual clearance."""

import numpy as np

from tidygym.cell import FINGER_SIZE, PALM_SIZE, Cell
from tidygym.geometry import Array, Box
from tidygym.planning.collision_model import CollisionModel, translate_joints
from tidygym.planning.safety.arm_boxes import compute_arm_boxes
from tidygym.planning.safety.observed_space import NO_TABLE
from tidygym.planning.safety.obstacle_map import ObstacleMap
from tidygym.planning.tool_geometry import ToolGeometry

_DISTANCES = (0.2, 0.15, 0.1, 0.05)  # m, in order of preference
_CONTACT_MARGIN = 0.015  # m around the fingers and the palm, within which a surface may touch them already


def find_escape(cell: Cell, obstacles: ObstacleMap, joints: Array) -> Array | None:
    """Return the joints at the end of a free move from `joints` backwards along the gripper's axis, or None.

    The fingers follow the palm through space that it occupies, so only the parts behind them are checked.
    """
    pose, length = cell.compute_pose(joints), FINGER_SIZE[2] + PALM_SIZE[2]
    gripper = Box(np.array([0, 0, -length / 2]), np.array([*PALM_SIZE[:2], length]))
    points = obstacles.get_latest_points()
    points = points[~gripper.contains_points((points - pose.position) @ pose.rotation, _CONTACT_MARGIN)]
    model, body = CollisionModel(cell, NO_TABLE), ToolGeometry(cell).create_body_without_fingers(0.0)
    if len(points):
        model.add_points(points)
        model.add_boxes(*compute_arm_boxes(points), arms_only=True)
    for distance in _DISTANCES:
        end = translate_joints(joints, -distance * pose.approach)
        if (
            cell.is_reachable(cell.compute_pose(end))
            and obstacles.observed_space.contains_segment(body, joints, end)
            and not model.has_segment_collision(body, joints, end)
        ):
            return end
    return None
