"""Solve for a camera's pose and lens from marker observations and the table plane, and check the residuals."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tidygym.camera import Frame, Intrinsics
from tidygym.cell import Cell
from tidygym.errors import InputError
from tidygym.geometry import Array, fit_rigid_transform, transform_points
from tidygym.io.lens import Distortion
from tidygym.sim2real.camera_fit import CameraModel, CameraObservations, fit_camera_model

_MAX_PIXEL_RMSE, _MAX_METRIC_RMSE = 3.0, 0.008  # pixels, m
_MAX_TABLE_POINTS = 150
_PIXEL_STRIDE = 4
_TABLE_SEARCH_RANGE = 0.04  # m from z = 0 under the initial pose
_TABLE_TOLERANCE = 0.012  # m from the median height of those points
_FURNITURE_MARGIN = 0.05  # m in front of the furniture in which no table point is taken
RESIDUAL_ADVICE = (
    "Check tool.marker_offset, robot.base_height, robot.geometry and any intrinsics in the camera file"
)


@dataclass(frozen=True, eq=False)
class MarkerObservation:
    """The marker centre's `world_position` according to the robot, and its `pixel` and `depth` in the image."""

    world_position: Array
    pixel: Array
    depth: float


@dataclass(frozen=True, eq=False)
class CalibrationResult:
    """`pixel_rmse` and `position_rmse` (m) refer to the marker, and `table_rmse` (m) to the table height."""

    world_from_camera: Array
    intrinsics: Intrinsics
    distortion: Distortion | None
    fitted_lens_parameters: tuple[str, ...]
    observation_count: int
    pixel_rmse: float
    position_rmse: float
    table_rmse: float | None


def solve_calibration(
    observations: Sequence[MarkerObservation], frame: Frame, cell: Cell, fit_lens: bool = True
) -> CalibrationResult:
    """Fit the pose to `observations`, then refine it and the lens jointly with the table points of `frame`."""
    world_positions, pixels, depths = (
        np.array([getattr(observation, name) for observation in observations])
        for name in ("world_position", "pixel", "depth")
    )
    camera_points = CameraModel(np.eye(4), frame.intrinsics).unproject_pixels(pixels, depths)
    initial_pose = fit_rigid_transform(camera_points, world_positions)
    data = CameraObservations(
        world_positions, pixels, depths, *_sample_table_pixels(frame, initial_pose, cell)
    )
    model, fitted_names = fit_camera_model(CameraModel(initial_pose, frame.intrinsics), data, fit_lens)
    residuals = model.compute_residuals(data)
    result = CalibrationResult(
        model.world_from_camera,
        model.intrinsics,
        model.distortion,
        fitted_names,
        len(world_positions),
        _compute_rms(residuals["pixel"]) * 2**0.5,
        _compute_rms(model.unproject_pixels(pixels, depths) - world_positions) * 3**0.5,
        _compute_rms(residuals["table"]) if len(data.table_depths) else None,
    )
    _check_residuals(result)
    return result


def _sample_table_pixels(frame: Frame, world_from_camera: Array, cell: Cell) -> tuple[Array, Array]:
    """Return table pixels (N, 2) and their depths (N,), selected with an approximate `world_from_camera`."""
    rows, columns = (
        _PIXEL_STRIDE * axis for axis in np.nonzero(frame.depth[::_PIXEL_STRIDE, ::_PIXEL_STRIDE])
    )
    cloud = transform_points(world_from_camera, frame.unproject_pixels(rows, columns))
    max_y = (cell.furniture_distance or np.inf) - _FURNITURE_MARGIN
    low, high = cell.work_box[0, :2], np.minimum(cell.work_box[1, :2], (np.inf, max_y))
    is_inside = ((low < cloud[:, :2]) & (cloud[:, :2] < high)).all(axis=1)
    inliers = np.flatnonzero(is_inside & (np.abs(cloud[:, 2]) < _TABLE_SEARCH_RANGE))
    if len(inliers):
        inliers = inliers[np.abs(cloud[inliers, 2] - np.median(cloud[inliers, 2])) < _TABLE_TOLERANCE]
    inliers = inliers[:: len(inliers) // _MAX_TABLE_POINTS + 1]
    rows, columns = rows[inliers], columns[inliers]
    return np.column_stack([columns, rows]).astype(float), frame.depth[rows, columns]


def _check_residuals(result: CalibrationResult) -> None:
    if (
        result.pixel_rmse > _MAX_PIXEL_RMSE
        or max(result.position_rmse, result.table_rmse or 0) > _MAX_METRIC_RMSE
    ):
        raise InputError(
            f"calibration residuals exceed {_MAX_PIXEL_RMSE:g} pixels or {1000 * _MAX_METRIC_RMSE:g} mm: "
            f"marker {result.pixel_rmse:.1f} pixels and {1000 * result.position_rmse:.0f} mm, "
            f"table {1000 * (result.table_rmse or 0):.0f} mm. "
            f"{RESIDUAL_ADVICE}"
        )


def _compute_rms(values: Array) -> float:
    return float(np.sqrt(np.mean(np.square(values))))
