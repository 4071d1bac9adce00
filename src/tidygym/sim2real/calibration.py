"""The calibration procedure: move a marker on the tool through the workspace, and observe it at each pose."""

import math
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np

from tidygym.agents.extrinsic_refinement import ExtrinsicRefiner
from tidygym.agents.failures import AgentFailureError
from tidygym.agents.frame_acquisition import ValidatingCamera
from tidygym.camera import Camera, Frame
from tidygym.cell import Cell
from tidygym.errors import InputError
from tidygym.geometry import Array, invert_transform, make_transform, transform_points
from tidygym.io.calibration import Calibration
from tidygym.perception.markers import compute_marker_center, detect_markers, unproject_onto_marker
from tidygym.planning.safety.consistency import SafetyError
from tidygym.planning.safety.monitor import SafetyMonitor
from tidygym.robot import Robot, RobotState
from tidygym.sim2real.calibration_solver import (
    RESIDUAL_ADVICE,
    CalibrationResult,
    MarkerObservation,
    solve_calibration,
)
from tidygym.sim2real.camera_fit import CameraModel
from tidygym.sim2real.platform_position import measure_platform_error
from tidygym.sim2real.table_clearance import check_table_clear, find_table_plane, measure_object_height
from tidygym.tool_pose import ToolPose

_MIN_OBSERVATIONS = 8
_SPEED = 0.5  # m/s
_MIN_BASELINE = 0.04  # m between two marker positions; the heading's error is then about 1°
_ARRIVAL_TOLERANCE = 0.02  # m
_OBJECT_CLEARANCE = 0.03  # m of the fingertips above every object; a side gripper's palm extends 15 mm lower
_GRIPPER_VIEW_COUNT = 4
_MAX_GRIPPER_ERROR = 0.007  # m; below the disagreement between marker and gripper that stops a deployment


def generate_calibration_poses(cell: Cell) -> list[ToolPose]:
    """Return a grid of tool poses over the upper part of `cell.work_box`, in serpentine order."""
    low, high = cell.work_box
    ys = (
        np.linspace(low[1], min(high[1], cell.furniture_distance - 0.08), 2)
        if cell.has_furniture
        else np.linspace(0.6 * low[1], 0.8 * high[1], 3)
    )
    heights = np.linspace(high[2], 0.55 * high[2], 3 if cell.has_furniture else 2)
    rows = [(y, z) for level, z in enumerate(heights) for y in ys[:: -1 if level % 2 else 1]]
    xs = np.linspace(low[0], high[0], 5) * (0.95 if cell.has_furniture else 0.7)
    return [cell.make_pose((x, y, z)) for row, (y, z) in enumerate(rows) for x in xs[:: -1 if row % 2 else 1]]


def calibrate_camera(
    camera: Camera,
    robot: Robot,
    marker_id: int,
    marker_offset: Sequence[float],
    on_progress: Callable[[int], None] | None = None,
    fit_lens: bool = True,
) -> CalibrationResult:
    """Observe the marker at each calibration pose, and solve for the camera's pose and, if `fit_lens`, its lens.

    `marker_offset` is the vector from the fingertips to the marker's centre, in metres. The wrist does not move, so
    the marker cannot reveal an error in it; the table and the gripper do. Every move is checked against a new frame.
    """
    try:
        return _run_calibration(
            ValidatingCamera(camera, requires_pose=False),
            robot,
            marker_id,
            marker_offset,
            on_progress,
            fit_lens,
        )
    except (AgentFailureError, SafetyError) as error:
        raise InputError(str(error)) from None


def _run_calibration(
    camera: Camera,
    robot: Robot,
    marker_id: int,
    marker_offset: Sequence[float],
    on_progress: Callable[[int], None] | None,
    fit_lens: bool,
) -> CalibrationResult:
    observations, poses = list[MarkerObservation](), generate_raised_poses(robot.cell, camera.capture())
    posed_camera, gripper_views = _ProvisionalCamera(camera), []
    monitor = SafetyMonitor(posed_camera, robot)
    for completed_count, pose in enumerate(poses, 1):
        if posed_camera.world_from_camera is None:
            tool_height = min(pose.position[2], robot.state().tool.position[2])
            check_table_clear(camera.capture(), tool_height, robot.cell.has_furniture)
            robot.move(pose, _SPEED)
        else:
            _move_with_monitor(monitor, pose)  # an obstructed pose is skipped
        robot.wait(0.2)
        frame, state = camera.capture(), robot.state()
        has_arrived = math.dist(state.tool.position, pose.position) < _ARRIVAL_TOLERANCE
        if has_arrived and (corners := detect_markers(frame).get(marker_id)) is not None:
            pixel = compute_marker_center(corners)
            if (point := unproject_onto_marker(frame, corners, pixel[None])) is not None:
                observations.append(
                    MarkerObservation(state.tool.position + marker_offset, pixel, float(point[0, 2]))
                )
                gripper_views.append((frame, state))
                posed_camera.estimate_pose(observations, frame)
        if on_progress:
            on_progress(completed_count)
    if len(observations) < _MIN_OBSERVATIONS:
        raise InputError(
            f"marker {marker_id} was detected with valid depth at {len(observations)} of {len(poses)} poses, "
            f"but at least {_MIN_OBSERVATIONS} are required: turn it towards the camera, or print it larger"
            + f". Poses were skipped as obstructed: clear the table. {RESIDUAL_ADVICE}"
            * bool(monitor.refusal)
        )
    if posed_camera.world_from_camera is not None:
        _move_with_monitor(monitor, robot.cell.home_pose)  # so that a dry run sees the whole workspace
    result = solve_calibration(observations, frame, robot.cell, fit_lens)
    _check_against_gripper(result, gripper_views, robot.cell)
    return result


def generate_raised_poses(cell: Cell, frame: Frame) -> list[ToolPose]:
    """Return the calibration poses, raised above the objects in `frame` as far as `cell.work_box` allows.

    Only heights are known without `marker_offset`: an error in it displaces every obstacle horizontally.
    """
    min_height = min(
        measure_object_height(frame, cell.has_furniture) + _OBJECT_CLEARANCE, cell.work_box[1, 2]
    )
    return [pose.with_height(max(pose.position[2], min_height)) for pose in generate_calibration_poses(cell)]


@dataclass
class _ProvisionalCamera:
    """Implements `Camera`, with a pose from the table's plane and the first marker observations."""

    camera: Camera
    world_from_camera: Array | None = None

    def capture(self) -> Frame:
        assert self.world_from_camera is not None
        return replace(self.camera.capture(), world_from_camera=self.world_from_camera)

    def estimate_pose(self, observations: Sequence[MarkerObservation], frame: Frame) -> None:
        """The plane fixes the tilt and the height. Two marker positions at one height fix the heading and x and y."""
        first, last = observations[0], observations[-1]
        travel = last.world_position - first.world_position
        if self.world_from_camera is not None or math.hypot(*travel[:2]) < _MIN_BASELINE:
            return
        pixels, depths = np.array([first.pixel, last.pixel]), np.array([first.depth, last.depth])
        camera_points = CameraModel(np.eye(4), frame.intrinsics).unproject_pixels(pixels, depths)
        if (table_from_camera := find_table_plane(frame)) is not None:
            start, end = transform_points(table_from_camera, camera_points)
            pose = make_transform(yaw=math.atan2(*travel[1::-1]) - math.atan2(*(end - start)[1::-1]))
            pose[:2, 3] = (first.world_position - transform_points(pose, start))[:2]
            self.world_from_camera = pose @ table_from_camera


def _move_with_monitor(monitor: SafetyMonitor, pose: ToolPose) -> None:
    try:
        monitor.move_directly(pose, _SPEED)
    except SafetyError:
        raise InputError(
            f"the table or the tool is not seen where the marker puts it. {RESIDUAL_ADVICE}"
        ) from None


def _check_against_gripper(
    result: CalibrationResult, views: Sequence[tuple[Frame, RobotState]], cell: Cell
) -> None:
    """Raise `InputError` if `result` does not put the gripper's points where the robot's states in `views` do."""
    pinhole = astuple(result.intrinsics)[2:]
    calibration = Calibration(
        pinhole, world_from_camera=result.world_from_camera, distortion=result.distortion
    )
    refiner = ExtrinsicRefiner(cell, result.world_from_camera, uses_marker=False)
    for frame, state in views[:: len(views) // _GRIPPER_VIEW_COUNT]:
        refiner.add_frame(calibration.create_frame(frame.rgb, frame.depth), state)
    position = np.mean([state.tool.position for _, state in views], axis=0)
    correction = refiner.world_from_camera @ invert_transform(result.world_from_camera)
    error = transform_points(correction, position) - position
    if not refiner.has_seen_tool:
        error = -measure_platform_error(
            cell, ((calibration.create_frame(f.rgb, f.depth), s.tool) for f, s in views)
        )
    if math.hypot(*error) > _MAX_GRIPPER_ERROR:
        raise InputError(
            f"the tool is seen {1000 * math.hypot(*error):.0f} mm from where the marker puts it. "
            f"Measure tool.marker_offset again: it appears to need a change of {error.round(3).tolist()}"
        )
