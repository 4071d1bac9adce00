"""Locate the robot's platform in depth frames, for a camera from which it hides the gripper."""

from collections.abc import Iterable

import numpy as np
from scipy import ndimage

from tidygym.camera import Frame
from tidygym.cell import Cell
from tidygym.geometry import Array
from tidygym.planning.safety.depth_view import DepthView
from tidygym.tool_pose import ToolPose

_RESOLUTION = 0.002  # m
_MAX_ERROR = 0.046  # m on each axis
_SURFACE_TOLERANCE = 0.008  # m along a ray
_MAX_SURFACE_GAP = 0.002  # m; a ray that passes the face by more may have met the side below it
_SHIFT_COST = 0.02  # of one view's evidence along an edge, per step; a shift that nothing shows stays zero


def measure_platform_error(cell: Cell, views: Iterable[tuple[Frame, ToolPose]]) -> Array:
    """Return the horizontal offset (3,) of the platform's top face from where the tool's poses in `views` put it.

    The offset maximises the measured surface inside the face's outline, less the free space inside it. So a frame may
    show only a part of the face.
    """
    box, max_steps = cell.compute_link_boxes(0.0)[0][0], round(_MAX_ERROR / _RESOLUTION)
    half_counts = np.rint(box[3:5] / 2 / _RESOLUTION).astype(int)
    x, y = (np.arange(-count, count + 1) for count in half_counts + max_steps)
    steps = np.stack(np.meshgrid(x, y, 0, indexing="ij"), axis=-1)[:, :, 0]
    votes = np.zeros(steps.shape[:2])
    for frame, pose in views:
        view = DepthView.from_frame(frame)
        center = cell.solve_joints(pose)[0][:3] + box[:3] + (0, 0, box[5] / 2)
        gaps = view.compute_gaps(center + _RESOLUTION * steps.reshape(-1, 3), view.depth).reshape(votes.shape)
        votes += 1.0 * ((gaps > -_SURFACE_TOLERANCE) & (gaps < _MAX_SURFACE_GAP)) - (
            gaps > _SURFACE_TOLERANCE
        )
    size, distances = 2 * half_counts + 1, np.linalg.norm(steps, axis=2)
    scores = ndimage.uniform_filter(votes, size, mode="constant") * size.mean() - _SHIFT_COST * distances
    scores[np.abs(steps).max(axis=2) > max_steps] = -np.inf
    return np.asarray(_RESOLUTION * steps.reshape(-1, 3)[scores.argmax()])
