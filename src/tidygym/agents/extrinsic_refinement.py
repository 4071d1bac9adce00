"""Refine the camera pose against geometry that is known without a camera: the table plane and the gripper.

A rotation error of 0.5° displaces points on the table by 1 cm, which exceeds the grasp tolerance.

The size of the calibration error is not assumed. The points are first registered under a wide prior. The correction
is then the posterior mean under a scale mixture of Gaussians, so the frames determine the scale: a correction that
measurement noise explains shrinks to zero, and a larger one is kept.
"""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from tidygym.agents.extrinsic_measurements import (
    MAX_DISPLACEMENT,
    PIXEL_STRIDE,
    Measurement,
    compute_robust_weights,
    measure_gripper_points,
    measure_table_points,
)
from tidygym.agents.tool_marker import ToolMarker
from tidygym.camera import Frame
from tidygym.cell import Cell
from tidygym.geometry import Array, make_transform, transform_points, wrap_angle
from tidygym.robot import RobotState

_ERROR_SCALES = np.geomspace(1e-5, MAX_DISPLACEMENT / 2, 15)
"""Metres. Equally probable standard deviations of the displacement that the calibration error causes."""
_ROTATION_SPLIT_ANGLES = np.radians([25, 45, 65])
"""The sine and cosine of each angle split a displacement into the parts due to rotation and to translation."""
_MEASUREMENT_STD = 0.0001
"""Metres: the error of the mean of a view's points, which is 2 mm of depth noise over 400 independent points."""
_MIN_POINT_COUNT = 400  # a view with fewer points has a proportionally lower weight
_KERNEL_SCALES = (0.012, 0.008, 0.005, 0.004, 0.004)
"""Metres. The robust kernel's scale in each iteration, decreasing from the search step to the depth noise."""

_MAX_GRIPPER_VIEWS = 3
_MAX_FINGER_ROTATION = 0.5  # rad from the home pose, beyond which only the palm is fitted
_MARKER_WEIGHT = 8  # depth points to which the marker's position is equivalent


class ExtrinsicRefiner:
    """`world_from_camera` starts at the calibrated pose, and each `add_frame` call refines it.

    With `uses_marker`, the calibration marker replaces a gripper that is not found.
    """

    def __init__(self, cell: Cell, world_from_camera: Array, uses_marker: bool = True) -> None:
        self._cell, self._prior_pose, self.world_from_camera = cell, world_from_camera, world_from_camera
        self._lever_arm = float(np.linalg.norm(world_from_camera[:3, 3] - cell.work_box.mean(axis=0)))
        self._table_views: list[Measurement] = []
        self._gripper_views: list[Measurement] = []
        self._marker_views: list[Measurement] = []
        self._uses_marker = uses_marker

    @property
    def has_seen_tool(self) -> bool:
        """Whether the pose is also refined horizontally, which the table alone cannot do."""
        return bool(self._gripper_views or self._marker_views)

    def add_frame(self, frame: Frame, state: RobotState | None) -> None:
        """Refine the pose against the table in `frame`, and against the gripper if the robot's `state` is given."""
        marker = state and ToolMarker.from_frame(frame, self.world_from_camera, self._cell, state.tool)
        frame = replace(frame, depth=marker.erase_depth(frame.depth)) if marker else frame
        rows, columns = np.multiply(np.nonzero(frame.depth[::PIXEL_STRIDE, ::PIXEL_STRIDE] > 0), PIXEL_STRIDE)
        camera_points = frame.unproject_pixels(rows, columns)
        pose = self.world_from_camera
        if table_view := measure_table_points(frame, camera_points, pose, self._cell):
            self._table_views = [table_view]
        pose, _ = self._register_points(pose)
        # After the first gripper view, the remaining error is smaller than the inlier distance.
        search_radius = 0.0 if self._gripper_views else MAX_DISPLACEMENT
        if marker and self._uses_marker and not self._gripper_views:
            # The marker hides part of the gripper, and a search may match the rest at a wrong position.
            pose, search_radius = make_transform(marker.compute_error(pose) * (1, 1, 0)) @ pose, 0.0
        if state and self._gripper_views and _is_turned(self._cell, state):
            state = replace(state, opening=np.nan)  # turned fingers hide each other, which biases their fit
        if state and (
            match := measure_gripper_points(frame, camera_points, pose, self._cell, state, search_radius)
        ):
            gripper_view, pose = match
            self._gripper_views = [*self._gripper_views, gripper_view][-_MAX_GRIPPER_VIEWS:]
            self._marker_views = []
        elif marker and self._uses_marker and not self._gripper_views and not self._marker_views:
            target = np.array([[marker.world_position] * 2])
            self._marker_views = [
                Measurement(np.tile(marker.camera_position, (_MARKER_WEIGHT, 1)), np.eye(4), target)
            ]
        _, (information, information_vector) = self._register_points(pose)
        self.world_from_camera = self._apply_correction(
            _compute_posterior_mean(information, information_vector)
        )

    def _register_points(self, pose: Array) -> tuple[Array, tuple[Array, Array]]:
        """Run Gauss-Newton from `pose` under the widest prior.

        Return the pose, and the measurements' information matrix (6, 6) and vector (6,) for the correction.
        """
        rotation_vector = Rotation.from_matrix(pose[:3, :3] @ self._prior_pose[:3, :3].T).as_rotvec()
        correction = np.append(rotation_vector * self._lever_arm, (pose - self._prior_pose)[:3, 3])
        for kernel_scale in _KERNEL_SCALES:
            information, information_vector = np.zeros((6, 6)), np.zeros(6)
            for view in (*self._table_views, *self._gripper_views, *self._marker_views):
                points = transform_points(pose, view.camera_points)
                normals, residuals = _compute_face_residuals(points, view)
                weights = compute_robust_weights(residuals, kernel_scale) / max(len(points), _MIN_POINT_COUNT)
                jacobian = np.hstack([np.cross(points - pose[:3, 3], normals) / self._lever_arm, normals])
                weighted_transpose = jacobian.T * weights / _MEASUREMENT_STD**2
                information += weighted_transpose @ jacobian
                information_vector += weighted_transpose @ (jacobian @ correction - residuals)
            correction = np.linalg.solve(information + np.eye(6) / _ERROR_SCALES[-1] ** 2, information_vector)
            pose = self._apply_correction(correction)
        return pose, (information, information_vector)

    def _apply_correction(self, correction: Array) -> Array:
        """Return the calibrated pose, rotated about the camera center and translated.

        `correction` (6,) is in metres: a rotation vector multiplied by the lever arm, then a translation.
        """
        pose = self._prior_pose.copy()
        pose[:3, :3] = Rotation.from_rotvec(correction[:3] / self._lever_arm).as_matrix() @ pose[:3, :3]
        pose[:3, 3] += correction[3:]
        return pose


def _is_turned(cell: Cell, state: RobotState) -> bool:
    return abs(wrap_angle(state.tool.closing_yaw - cell.home_pose.closing_yaw, np.pi)) > _MAX_FINGER_ROTATION


def _compute_posterior_mean(information: Array, information_vector: Array) -> Array:
    """Return the mean correction (6,) over the Gaussian priors, each weighted by its marginal likelihood."""
    fractions = np.repeat(
        np.column_stack([np.sin(_ROTATION_SPLIT_ANGLES), np.cos(_ROTATION_SPLIT_ANGLES)]), 3, axis=1
    )
    stds = (_ERROR_SCALES[:, None, None] * fractions).reshape(-1, 6)
    precisions = np.eye(6) + stds[:, :, None] * information * stds[:, None, :]
    means = stds * np.linalg.solve(precisions, (stds * information_vector)[..., None])[..., 0]
    log_likelihoods = (means @ information_vector - np.linalg.slogdet(precisions)[1]) / 2
    return np.average(means, axis=0, weights=np.exp(log_likelihoods - log_likelihoods.max()))


def _compute_face_residuals(points: Array, view: Measurement) -> tuple[Array, Array]:
    """Return the world direction (N, 3) and the distance (N,) to each of `points` (N, 3) from its nearest face."""
    target_points = transform_points(view.target_from_world, points)[:, None]
    offsets = target_points - target_points.clip(view.faces[:, 0], view.faces[:, 1])
    distances = np.linalg.norm(offsets, axis=2)
    nearest = (np.arange(len(points)), distances.argmin(axis=1))
    directions = offsets[nearest] / (distances[nearest][:, None] + 1e-9)
    return directions @ view.target_from_world[:3, :3], distances[nearest]
