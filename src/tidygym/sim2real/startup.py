"""Decide whether a run may start from the state in which the last one ended, and check the homing move."""

import math
from itertools import pairwise, product

import numpy as np

from tidygym.agents.extrinsic_refinement import ExtrinsicRefiner
from tidygym.camera import Camera, Frame
from tidygym.cell import MAX_OPENING, Cell
from tidygym.delta import Delta
from tidygym.errors import DeviceError
from tidygym.geometry import Array
from tidygym.io.cell_file import CellFile
from tidygym.planning.collision_model import translate_joints
from tidygym.planning.collision_queries import SWEEP_RESOLUTION
from tidygym.planning.safety.consistency import (
    CALIBRATION_INSTRUCTION,
    SafetyError,
    check_calibration_error,
    check_tool_position,
    is_tool_missing,
)
from tidygym.planning.safety.depth_view import DepthView
from tidygym.planning.safety.obstacle_map import TARGET_INDEX, ObstacleMap
from tidygym.planning.safety.path_check import PathChecker
from tidygym.planning.tool_geometry import ToolGeometry
from tidygym.robot import RobotState
from tidygym.sim2real.move_validation import MoveValidator, UnsafeMoveError
from tidygym.sim2real.robots.state_file import RESET_INSTRUCTION, RobotRecord, RobotStateFile, lock_device
from tidygym.sim2real.table_clearance import check_table_clear
from tidygym.skills import retract_pose
from tidygym.tool_pose import ToolPose

_HOMING_SEGMENT_COUNT = 6
_END_STOP_MARGIN = 0.02  # rad before the end stops, so that the chords of the checked path are in reach
_RETREAT_DISTANCES = np.arange(0, 0.41, 0.05)  # m
_LIFT_DISTANCES = (0.0, 0.1, 0.2, 0.35)  # m; a six-axis wrist needs its gripper's length below it to turn
_POSITION_TOLERANCE = 0.002  # m
_MIN_INSERTION = 0.03  # m by which the tool must retract to leave the furniture, to count as inside it
_HOMING_ADVICE = "Remove the obstacle, or move the tool clear with the robot's own controls, and run again"


def _read_last_record(cell_file: CellFile) -> RobotRecord:
    """Return how the last run ended. Raise `DeviceError` if it has not, because its record is then not final."""
    with lock_device(cell_file.contents.robot.port):
        return RobotStateFile(cell_file.contents.robot.port).read_record()


def check_gripper_empty(cell_file: CellFile) -> None:
    """Raise `DeviceError` if the last run may have left a load. Its shape is unknown, so no move can be checked."""
    if _read_last_record(cell_file).is_gripper_closed:
        raise DeviceError(
            "the last run ended with the gripper closed, and it may hold an object. "
            f"Take the object out, and {RESET_INSTRUCTION}"
        )


def check_position_known(cell_file: CellFile) -> None:
    """Raise `DeviceError` if the last run saw the tool away from its reported position. Homing starts from that."""
    if _read_last_record(cell_file).is_position_lost:
        raise DeviceError(
            "the last run saw the tool away from where the robot reports it. If a motor has stalled, clear the cell, "
            f"home the robot with its own controls, and {RESET_INSTRUCTION}. "
            f"If the camera has moved, {CALIBRATION_INSTRUCTION}"
        )


def compute_homing_path(delta: Delta, position: Array) -> Array:
    """Return platform positions (N, 3) from `position` until each arm is `_END_STOP_MARGIN` from its end stop.

    All motors turn at one speed, and each stops at its end stop.
    """
    angles = delta.inverse(position)
    travel = (angles - delta.min_angle - _END_STOP_MARGIN).clip(min=0)
    rotations = np.unique([*np.linspace(0, travel.max(), _HOMING_SEGMENT_COUNT + 1), *travel])
    return np.array([delta.forward(angles - np.minimum(rotation, travel)) for rotation in rotations])


def plan_homing(
    cell_file: CellFile, record: RobotRecord, camera: Camera | None, position: Array
) -> list[Array]:
    """Return the platform positions that back the tool out, so that homing from the reported `position` is safe.

    Raise `UnsafeMoveError` if there are none. Without `camera`, only the cell file's limits are checked. If its frames
    have no pose, the heights of the objects on the table are checked too.
    """
    cell = cell_file.cell
    base_position = np.array([0.0, 0.0, cell.base_height])
    is_recorded = len(record.joints) == 3 + len(cell.rest_angles)
    # The wrist's angles are known only after homing.
    angle_sets = [record.joints[3:]] * is_recorded + [cell.rest_angles, 0 * cell.rest_angles]
    candidates = [np.append(position + base_position, angles) for angles in angle_sets]
    frame, start, checker = camera.capture() if camera else None, candidates[0], None
    try:
        if frame and frame.has_pose:
            start, checker = _observe_robot(cell, frame, candidates)
        else:
            _check_start_without_pose(cell, frame, cell.compute_pose(start))
    except SafetyError as error:
        raise UnsafeMoveError(str(error)) from None
    if not (violation := _find_homing_violation(cell_file, start, checker)):
        return []
    # Without the record's confirmation, the controller's position is too uncertain for a commanded move.
    is_confirmed = is_recorded and math.dist(record.joints[:3], start[:3]) < _POSITION_TOLERANCE
    if checker and is_confirmed and (path := _plan_retreat(cell_file, start, checker)):
        return [joints[:3] - base_position for joints in path]
    raise UnsafeMoveError(f"homing would {violation}. {_HOMING_ADVICE}")


def _check_start_without_pose(cell: Cell, frame: Frame | None, pose: ToolPose) -> None:
    if math.dist(retract_pose(cell, pose).position, pose.position) > _MIN_INSERTION:
        raise SafetyError(f"homing would start inside the furniture. {_HOMING_ADVICE}")
    if frame:
        check_table_clear(frame, pose.position[2], cell.has_furniture)


def _plan_retreat(cell_file: CellFile, start: Array, checker: PathChecker) -> list[Array] | None:
    """Return the joint vectors after `start` of a move backwards and then upwards, after which homing is safe."""
    validator, direction = _create_validator(cell_file), -cell_file.cell.compute_pose(start).approach
    for distance, lift in product(_RETREAT_DISTANCES, _LIFT_DISTANCES):
        corner = translate_joints(start, distance * direction)
        path = [corner] * bool(distance) + [translate_joints(corner, (0, 0, lift))] * bool(lift)
        segments = list(pairwise([start, *path]))
        if (
            path
            and all(checker.is_segment_safe(*segment) for segment in segments)
            and not _find_homing_violation(cell_file, path[-1], checker)
            and not any(validator.find_path_violation(*segment, MAX_OPENING) for segment in segments)
        ):
            return path
    return None


def _observe_robot(cell: Cell, frame: Frame, candidates: list[Array]) -> tuple[Array, PathChecker]:
    """Return the first of the joint vectors `candidates` that `frame` does not contradict, and its surroundings."""
    view = DepthView.from_frame(frame)
    joints = next((joints for joints in candidates if not is_tool_missing(cell, joints, view)), candidates[0])
    refiner = ExtrinsicRefiner(cell, frame.world_from_camera)
    refiner.add_frame(frame, RobotState(cell.compute_pose(joints), math.nan))
    view = DepthView(view.depth, view.intrinsics, refiner.world_from_camera)
    check_calibration_error(cell, frame.world_from_camera, view.world_from_camera)
    check_tool_position(cell, joints, view)
    return joints, PathChecker(
        ObstacleMap(cell, view, joints), ToolGeometry(cell, MAX_OPENING, TARGET_INDEX), False
    )


def _create_validator(cell_file: CellFile) -> MoveValidator:
    cell = cell_file.cell
    return MoveValidator(
        cell, cell_file.contents.limits, (-math.inf, 0.0), is_synchronous=cell.has_full_wrist
    )


def _is_homing_segment_free(checker: PathChecker, start: Array, end: Array) -> bool:
    """Homing follows a joint limit, which a chord exceeds. Its samples are checked singly, so that reach is ignored."""
    if np.array_equal(start[:3], end[:3]):
        return checker.is_free(start, end)
    samples = np.linspace(start, end, 2 + int(math.dist(start[:3], end[:3]) / SWEEP_RESOLUTION))
    return all(checker.is_free(joints, joints) for joints in samples)


def _find_homing_violation(cell_file: CellFile, start: Array, checker: PathChecker | None) -> str | None:
    """Describe what homing from the joint vector `start` would hit. The wrist may turn to zero at any time."""
    cell, validator = cell_file.cell, _create_validator(cell_file)
    base_position = np.array([0.0, 0.0, cell.base_height])
    positions = compute_homing_path(cell.delta, start[:3] - base_position) + base_position
    unturned, turned = (
        np.column_stack([positions, np.tile(angles, (len(positions), 1))])
        for angles in (start[3:], 0 * start[3:])
    )
    segments = list(pairwise(unturned))
    if start[3:].any():
        segments += [*pairwise(turned), *zip(unturned, turned, strict=True)]
    if checker and not all(_is_homing_segment_free(checker, *segment) for segment in segments):
        return "pass through an obstacle, or through space that the camera cannot see"
    violations = (
        validator.find_path_violation(*segment, MAX_OPENING, checks_reach=False) for segment in segments
    )
    return next(filter(None, violations), None)
