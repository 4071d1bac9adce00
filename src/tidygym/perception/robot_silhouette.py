"""The pixels that the robot may cover, from its joint positions and the camera's calibration."""

import cv2
import numpy as np

from tidygym.camera import Frame
from tidygym.cell import Cell
from tidygym.delta import compute_link_segments
from tidygym.geometry import CORNER_SIGNS, Array, invert_transform, transform_points

_ARM_RADIUS = 0.016  # m; half the side of a square that covers an upper arm's section or a rod's
_MARGIN_PIXELS = 2  # covers rounding and the lateral noise of depth
_MIN_DEPTH = 0.05  # m; nearer points are projected as if they were at this depth


def draw_robot_silhouette(frame: Frame, cell: Cell, joint_positions: Array) -> Array:
    """Return a mask (H, W) uint8 of the moving parts at `joint_positions`, including those that are occluded."""
    link_boxes = cell.compute_link_boxes(joint_positions[-2] + joint_positions[-1])
    solids = [
        transform_points(pose, boxes[:, None, :3] + CORNER_SIGNS * boxes[:, None, 3:] / 2)
        for pose, boxes in zip(cell.wrist.compute_link_poses(joint_positions), link_boxes, strict=True)
    ]
    delta, base_position = cell.delta, np.array([0.0, 0.0, cell.base_height])
    segments = base_position + compute_link_segments(
        delta.packed_parameters, delta.platform_radius, cell.rod_spacing, joint_positions[:3] - base_position
    )
    arms = np.nan_to_num(segments[:, :, None] + _ARM_RADIUS * CORNER_SIGNS).reshape(len(segments), -1, 3)
    mask, camera_from_world = np.zeros(frame.depth.shape, np.uint8), invert_transform(frame.world_from_camera)
    for corner_sets in (np.concatenate(solids), arms):
        points = transform_points(camera_from_world, corner_sets)
        points[..., 2] = np.maximum(points[..., 2], _MIN_DEPTH)
        for pixels in np.rint(frame.intrinsics.project_points(points)).astype(np.int32):
            cv2.fillConvexPoly(mask, cv2.convexHull(pixels), 1)
    return cv2.dilate(mask, np.ones((2 * _MARGIN_PIXELS + 1,) * 2, np.uint8))
