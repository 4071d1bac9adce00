"""The observed points around furniture with doors and drawers, as the planners and the safety monitor see them."""

from collections.abc import Callable, Sequence

import numpy as np

from tidygym.agents.frame_acquisition import SceneObservation
from tidygym.agents.planner import Planner
from tidygym.agents.scripted.furniture_model import SURFACE_TOLERANCE, add_furniture, find_furniture_points
from tidygym.camera import Frame
from tidygym.geometry import Array, Box, invert_transform, transform_points
from tidygym.perception.fronts import Front
from tidygym.perception.furniture import FurniturePiece
from tidygym.planning.safety.arm_boxes import compute_arm_boxes
from tidygym.planning.safety.depth_view import MIN_OBSTACLE_HEIGHT, DepthView
from tidygym.planning.safety.observed_space import ObservedSpace
from tidygym.planning.safety.point_selection import find_points_in_boxes
from tidygym.planning.safety.robot_mask import find_robot_points
from tidygym.planning.tool_geometry import ToolGeometry

_REGION_MARGIN = 0.3  # m around the reach
_MAX_SILL_HEIGHT = 0.035  # m
ARM_MARGIN = 0.015  # m around an open link and its handle, whose hidden side is unknown
LINK_MARGIN = 0.025  # m around the estimated link, for the error of its pose


def create_view_test(observation: SceneObservation) -> Callable[[Array], bool]:
    """Return a test of whether the tool, at a joint vector, is in the space to which the safety monitor keeps it."""
    view, body = DepthView.from_frame(observation.frame), ToolGeometry(observation.cell).padded
    space = ObservedSpace(observation.cell, view, view)
    return lambda joints: space.contains_segment(body, joints, joints, ignores_holes=True)


def add_open_furniture(
    planner: Planner, piece: FurniturePiece, points: Array, object_boxes: Sequence[Box]
) -> None:
    """Add the observed world `points` (N, 3): those of `piece`, and those of its open link, in front of it."""
    volume = piece.volumes[0]
    _, y, z = transform_points(invert_transform(volume.pose), points).T + volume.size[:, None] / 2
    # The space behind a sill, or behind the hinged edge of an open flap, is not solid.
    is_link = ~find_furniture_points(points, [piece]) | ((y < 0) & (z > 0) & (z < _MAX_SILL_HEIGHT))
    add_furniture(planner.model, piece, points[~is_link])
    is_link &= np.abs(points[:, 2] - volume.bottom_z) > 2 * SURFACE_TOLERANCE
    for box in object_boxes:
        is_link &= ~box.contains_points(points, LINK_MARGIN)
    planner.model.add_points(points[is_link])
    if is_link.any():
        poses, half_extents = compute_arm_boxes(points[is_link])
        planner.model.add_boxes(poses, half_extents + ARM_MARGIN, arms_only=True)


def select_points(
    observation: SceneObservation, frame: Frame, min_height: float = MIN_OBSTACLE_HEIGHT
) -> Array:
    """Return the world points (N, 3) of `frame` above `min_height` and near the reach, without the robot's."""
    cell, points = observation.cell, frame.compute_world_points()
    bounds = cell.target_box + np.array([[-1], [1]]) * _REGION_MARGIN
    bounds[0, 2] = max(bounds[0, 2], min_height)
    points = points.compress(find_points_in_boxes(points, bounds), axis=0)
    return points.compress(
        ~find_robot_points(cell, cell.solve_joints(observation.tool_pose)[0], points), axis=0
    )


def compute_max_visible_height(observation: SceneObservation, front: Front) -> float:
    """Return the lowest height at which the plane of `front` leaves the top of the image or the selected region."""
    frame, intrinsics = observation.frame, observation.frame.intrinsics
    corners = [
        ((u - intrinsics.cx) / intrinsics.fx, -intrinsics.cy / intrinsics.fy, 1.0)
        for u in (0, intrinsics.width)
    ]
    camera = front.convert_to_front_frame(frame.world_from_camera[:3, 3])
    rays = front.convert_to_front_frame(transform_points(frame.world_from_camera, np.array(corners))) - camera
    heights = camera[2] - camera[1] * rays[:, 2] / rays[:, 1]
    return float(min(heights.min(), observation.cell.target_box[1, 2] + _REGION_MARGIN))
