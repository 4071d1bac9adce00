"""Locate the calibration marker on the tool. It may hide the gripper from the camera, and then stands in for it."""

from dataclasses import dataclass

import cv2
import numpy as np

from tidygym.camera import Frame
from tidygym.cell import Cell
from tidygym.geometry import Array, invert_transform, transform_points
from tidygym.perception.markers import detect_markers, locate_marker
from tidygym.tool_pose import ToolPose

_MAX_DISTANCE = 0.15  # m from its expected position; a more distant marker is not the tool's
_CARD_SCALE = 1.5  # of the marker's outline, to cover its white border and the sensor's lateral noise


@dataclass(frozen=True, eq=False)
class ToolMarker:
    """The measured centre `camera_position` (3,), the robot's `world_position` (3,) of it, and its `corners` (4, 2)."""

    camera_position: Array
    world_position: Array
    corners: Array

    @classmethod
    def from_frame(
        cls, frame: Frame, world_from_camera: Array, cell: Cell, pose: ToolPose
    ) -> ToolMarker | None:
        """Return the marker of the tool at `pose`, or None if the cell has none or `frame` does not show it."""
        if not cell.marker_offset:
            return None
        candidates = cell.compute_marker_positions(pose)
        centers = transform_points(invert_transform(world_from_camera), candidates)
        if centers[:, 2].min() < _MAX_DISTANCE:
            return None
        pixels, radius = (
            frame.intrinsics.project_points(centers),
            frame.intrinsics.fx * _MAX_DISTANCE / centers[:, 2].min(),
        )
        region = np.concatenate([pixels.min(axis=0) - radius, pixels.max(axis=0) + radius])
        for corners in detect_markers(frame, region).values():
            if (position := locate_marker(frame, corners)) is not None:
                distances = np.linalg.norm(candidates - transform_points(world_from_camera, position), axis=1)
                if distances.min() < _MAX_DISTANCE:
                    return cls(position, candidates[distances.argmin()], corners)
        return None

    def compute_error(self, world_from_camera: Array) -> Array:
        """Return the vector (3,) from the measured to the expected position."""
        return self.world_position - transform_points(world_from_camera, self.camera_position)

    def erase_depth(self, depth: Array) -> Array:
        """Return a copy of `depth` (H, W) that is NaN on the marker's card."""
        center = self.corners.mean(axis=0)
        outline = np.rint(center + _CARD_SCALE * (self.corners - center)).astype(np.int32)
        mask = cv2.fillConvexPoly(np.zeros(depth.shape, np.uint8), outline, (1,))
        return np.where(mask > 0, np.float32(np.nan), depth)
