"""Capture, validate and average frames, and detect the objects in them on demand."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from tidygym.agents.extrinsic_refinement import ExtrinsicRefiner
from tidygym.agents.failures import AgentFailureError
from tidygym.agents.tool_marker import ToolMarker
from tidygym.camera import Camera, Frame
from tidygym.cell import Cell
from tidygym.geometry import Array
from tidygym.perception.object_clouds import ObjectPointCloud, extract_object_clouds
from tidygym.perception.objects import ObjectDetections, ObjectDetector, load_default_detector
from tidygym.planning.safety.consistency import (
    ToolOutline,
    check_calibration_error,
    check_heading,
    check_marker_error,
)
from tidygym.planning.safety.depth_view import DepthView
from tidygym.planning.safety.point_selection import find_points_in_boxes
from tidygym.robot import Robot
from tidygym.skills import Skill
from tidygym.tool_pose import ToolPose

MIN_OBSTACLE_SCORE = 0.15  # low, because a detection is an obstacle whatever its category
_WORKSPACE_MARGIN = 0.15  # m around the workspace in x and y, where the gripper or its load can collide
_WORKSPACE_TOP_MARGIN = 0.2  # m above the workspace, for the gripper's body
_MIN_POINT_HEIGHT = -0.02  # m; keeps noisy table points and rejects the floor
_GRIPPER_MARGIN = 0.03  # m below or ahead of the fingertips within which a detection is the gripper
_MIN_GRIPPER_HEIGHT = 0.06  # m; a lower detection is an object on the table
_MIN_VALID_DEPTH_FRACTION = 0.2  # of the pixels; with fewer the sensor is obstructed
_BLINDING_DISTANCE, _MIN_BLINDED_DEPTH_FRACTION = 0.25, 0.02  # m from an arm, and that fraction within it
_MIN_COLOR_STD = 1.5  # 8-bit levels; a uniform image varies by less
_MAX_AVERAGED_DIFFERENCE = 0.012  # m; two depths that differ by more belong to different surfaces
_MIN_DEPTH = 0.1  # m; bounds the inverse depth of invalid pixels
_MIN_NOISY_FRACTION = 0.15  # of the pixels; edges and curved surfaces alone account for fewer


@dataclass(frozen=True, eq=False)
class SceneObservation:
    """A frame with a refined camera pose, the current tool pose, and lazily computed detections."""

    frame: Frame
    cell: Cell
    tool_pose: ToolPose
    detector: ObjectDetector | None = None
    last_skill_failed: bool = False
    is_skill_permitted: Callable[[Skill], bool] = lambda _: True
    """Predicts, without a motion, whether the safety monitor would let a skill run to its end."""
    ignores_obstacles: bool = False
    """Set by the naive agent, whose planners then assume that all space is free."""

    def run_detector(self, frame: Frame) -> ObjectDetections:
        """Return every candidate with its most probable class, which is the best prior for its hidden side."""
        return (self.detector or load_default_detector())(frame).assign_categories(0)

    @cached_property
    def points(self) -> Array:
        """World points (N, 3) in and around the workspace."""
        points, (low, high) = self.frame.compute_world_points(), self.cell.target_box
        bounds = (
            (low[0] - _WORKSPACE_MARGIN, -np.inf, _MIN_POINT_HEIGHT),
            high + (_WORKSPACE_MARGIN, _WORKSPACE_MARGIN, _WORKSPACE_TOP_MARGIN),
        )
        return points.compress(find_points_in_boxes(points, np.array(bounds)), axis=0)

    @cached_property
    def detections(self) -> ObjectDetections:
        """The detections in `frame`, including those with low scores."""
        return self.run_detector(self.frame).filter_by_score(MIN_OBSTACLE_SCORE)

    @cached_property
    def object_clouds(self) -> list[ObjectPointCloud]:
        """The point clouds of the detections in or near the workspace, excluding the gripper."""
        return list(filter(self.is_task_object, extract_object_clouds(self.frame, self.detections)))

    def is_task_object(self, cloud: ObjectPointCloud) -> bool:
        """Return whether `cloud` is in or near the workspace, and is not the gripper."""
        return self.cell.is_near_workspace(cloud.center) and not self._is_gripper(cloud)

    def _is_gripper(self, cloud: ObjectPointCloud) -> bool:
        is_ahead = (cloud.center - self.tool_pose.position) @ self.tool_pose.approach > _GRIPPER_MARGIN
        return bool(
            cloud.center[2] > max(self.tool_pose.position[2] - _GRIPPER_MARGIN, _MIN_GRIPPER_HEIGHT)
            and not is_ahead
        )


class FrameAcquirer:
    """Implements `Camera`, and returns validated frames with a refined camera pose.

    Unless `is_tool_pose_known`, the pose is refined only against the table.
    """

    def __init__(self, camera: Camera, robot: Robot, is_tool_pose_known: bool = True) -> None:
        self._camera, self._robot = ValidatingCamera(camera), robot
        self._is_tool_pose_known, self._outline = is_tool_pose_known, ToolOutline(robot.cell)
        self._refiner: ExtrinsicRefiner | None = None
        self._calibrated_pose, self._marker = np.eye(4), cast(ToolMarker | None, None)

    def capture(self) -> Frame:
        """Return one capture. It does not refine the pose further."""
        if self._refiner is None:
            return self.acquire_frame()
        frame = self.apply_refined_pose(self._camera.capture(self._is_arm_near_camera()))
        self._check_tool(frame)
        return frame

    def acquire_frame(self) -> Frame:
        """Return the average of two captures, and refine the pose with it."""
        first, second = self._camera.capture(), self._camera.capture()
        a, b = first.depth, second.depth
        depth = np.where(
            np.abs(a - b) < _MAX_AVERAGED_DIFFERENCE, (a + b) / 2, np.where(np.minimum(a, b) > 0, b, a + b)
        )
        frame = replace(second, depth=depth)
        # In a small workspace, the estimated tilt drifts over later frames. `check_table_plane` covers those.
        is_first_frame, self._calibrated_pose = self._refiner is None, frame.world_from_camera
        self._refiner = self._refiner or ExtrinsicRefiner(self._robot.cell, frame.world_from_camera)
        self._refiner.add_frame(frame, self._robot.state() if self._is_tool_pose_known else None)
        check_calibration_error(
            self._robot.cell, frame.world_from_camera, self._refiner.world_from_camera, is_first_frame
        )
        frame = self.apply_refined_pose(frame)
        self._check_tool(frame)
        return frame

    def check_heading(self, poses: Iterable[ToolPose], move_robot: Callable[[ToolPose], bool]) -> None:
        """Refine the camera pose with the tool at each of `poses`, and check its heading against the marker."""
        markers = []
        for _ in filter(move_robot, poses):
            refined_pose = self.acquire_frame().world_from_camera
            markers += [self._marker] if self._marker else []
            camera_points = [marker.camera_position for marker in markers]
            world_points = [marker.world_position for marker in markers]
            check_heading(self._calibrated_pose, refined_pose, camera_points, world_points)

    def _is_arm_near_camera(self) -> bool:
        cell, tool = self._robot.cell, self._robot.state().tool
        reach = np.full((1, 3), _BLINDING_DISTANCE)
        return cell.is_reachable(tool) and not cell.is_reachable(
            tool, cell.pack_obstacles(self._calibrated_pose[None], reach)
        )

    def _check_tool(self, frame: Frame) -> None:
        if self._refiner and self._refiner.has_seen_tool:
            pose, cell, tool = frame.world_from_camera, self._robot.cell, self._robot.state().tool
            self._marker = ToolMarker.from_frame(frame, pose, cell, tool)
            if self._marker:
                check_marker_error(self._marker.compute_error(pose))
            self._outline.check_view(cell.solve_joints(tool)[0], DepthView.from_frame(frame))

    def apply_refined_pose(self, frame: Frame) -> Frame:
        """Return `frame` with the latest estimate of `world_from_camera`."""
        assert self._refiner is not None
        return replace(frame, world_from_camera=self._refiner.world_from_camera)


class ValidatingCamera:
    """Implements `Camera`, and raises `AgentFailureError` for a frame that is blank or frozen, or lacks a pose."""

    def __init__(self, camera: Camera, requires_pose: bool = True) -> None:
        self._camera, self._requires_pose = camera, requires_pose
        self._last_depth: Array | None = None

    def capture(self, is_arm_near: bool = False) -> Frame:
        """An arm just in front of the camera blocks most of its projector, so fewer valid pixels are then expected."""
        frame = self._camera.capture()
        min_fraction = _MIN_BLINDED_DEPTH_FRACTION if is_arm_near else _MIN_VALID_DEPTH_FRACTION
        if self._requires_pose and not frame.has_pose:
            raise AgentFailureError("camera", "the camera's frames have no world_from_camera pose")
        if np.count_nonzero(frame.depth > 0) < min_fraction * frame.depth.size:
            raise AgentFailureError(
                "camera",
                f"the depth image is blank (under {min_fraction:.0%} valid pixels): "
                "the camera may be covered, disconnected or too close",
            )
        if not frame.rgb.size or frame.rgb[::8, ::8].std(axis=(0, 1)).max() < _MIN_COLOR_STD:
            raise AgentFailureError(
                "camera", "the colour image is blank: the camera may be covered, or the scene unlit"
            )
        # Depth noise differs between any two captures of a working sensor.
        previous_depth, self._last_depth = self._last_depth, frame.depth.copy()
        if (
            previous_depth is not None
            and np.array_equal(previous_depth, frame.depth)
            and _has_depth_noise(frame)
        ):
            raise AgentFailureError("camera", "the camera is frozen: consecutive depth images are identical")
        return frame


def _has_depth_noise(frame: Frame) -> bool:
    """Test the second difference of inverse depth, which is zero along the rows of a noise-free plane."""
    inverse_depth = 1 / np.maximum(frame.depth[::16], _MIN_DEPTH)
    return bool((np.abs(np.diff(inverse_depth, 2)) > 1e-5).mean() > _MIN_NOISY_FRACTION)
