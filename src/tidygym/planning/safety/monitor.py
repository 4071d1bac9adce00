"""The layer between every camera policy and every robot."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from tidygym.camera import Camera, Frame
from tidygym.cell import MAX_OPENING, ORIENTATION_TOLERANCE
from tidygym.geometry import Array, transform_points
from tidygym.planning.collision_model import translate_joints
from tidygym.planning.safety.consistency import (
    SafetyError,
    ToolPositionError,
    check_table_plane,
    check_tool_position,
    find_checkpoint,
)
from tidygym.planning.safety.contact_target import (
    Zone,
    is_guided,
)
from tidygym.planning.safety.depth_view import DepthView
from tidygym.planning.safety.escape_path import find_escape
from tidygym.planning.safety.load import Load
from tidygym.planning.safety.load_release import (
    CONTACT_DISTANCE,
    MIN_DESCENT,
    OPENING_STEP,
    LoadRelease,
    is_early_contact,
    limit_release_opening,
)
from tidygym.planning.safety.obstacle_map import TARGET_INDEX, ObstacleMap
from tidygym.planning.safety.path_check import MAX_SHORT_MOVE, PathChecker, compute_advance, is_insertion
from tidygym.planning.safety.permitted_contact import ContactTarget, prepare_skill
from tidygym.planning.safety.release_history import ReleaseHistory
from tidygym.planning.safety.skill_correction import (
    describe_landing,
)
from tidygym.planning.tool_geometry import ToolGeometry
from tidygym.robot import Robot, RobotState
from tidygym.skills import MAX_DROP_HEIGHT, MIN_GRASP_WIDTH, Skill
from tidygym.tool_pose import ToolPose

_MIN_MOVE = 5e-4  # m or rad; a robot ignores a smaller move
_WITHDRAWAL_DISTANCE = 0.1  # m; more than a finger's length
_SET_DOWN_SPEED = 0.2  # m/s
_MAX_SEGMENTS = 24  # of one move, including its detours


class SafetyMonitor:
    """Implements `Robot`. Each move is checked against a new frame of `camera`, and rerouted if it is obstructed.

    `move` returns False, and sets `refusal`, if there is no safe path. A skill's via point that has no safe path is
    skipped instead. `SafetyError` is raised if a frame contradicts the calibration or the robot's state, or if the
    gripper opens where its load can be neither released nor set down. `camera` must be fixed.
    """

    _lift_tolerance = 0.003
    """Metres by which a load that starts to rise may graze its neighbours, since the closing fingers displace it."""

    def __init__(self, camera: Camera, robot: Robot) -> None:
        self.cell, self._camera, self._robot = robot.cell, camera, robot
        self.refusal = ""
        self.load: Load | None = None
        self._obstacles: ObstacleMap | None = None
        self._skill: Skill | None = None
        self._target, self._has_contact = ContactTarget(), False
        self._contact_zones: list[Zone] = []
        self._commanded_opening = MAX_OPENING
        self._shift, self.releases = np.zeros(3), ReleaseHistory()
        self._last_approach: tuple[Array, Array] | None = None

    @property
    def obstacles(self) -> ObstacleMap:
        return self._obstacles or self.update_obstacles()

    def state(self) -> RobotState:
        return self._robot.state()

    def wait(self, seconds: float) -> None:
        self._robot.wait(seconds)

    def add_observation(self, frame: Frame) -> None:
        """Replace the known surfaces with those in `frame`, which shows the robot at its current state."""
        self._obstacles = ObstacleMap(
            self.cell, self._check_frame(frame), self._read_joints(), self._obstacles
        )
        self._has_contact = False
        self.releases.discard_refuted(self._obstacles.view)

    @contextmanager
    def permit_contact(self, skill: Skill) -> Iterator[Skill]:
        """Let the moves in the block touch, and carry, the object at which `skill` starts.

        Yield the skill to execute, whose opening, start and end may be corrected by some millimetres.
        Raise `UnsafeTargetError` if that object must not be grasped in this way.
        """
        skill, self._target = prepare_skill(self.cell, skill, self.obstacles, self.releases)
        self._skill, self._has_contact, self.refusal = skill, False, ""
        self._contact_zones = self._target.compute_zones(skill)
        try:
            yield skill
        finally:
            self._skill, self._contact_zones = None, []
            self._invalidate_target()

    def move(self, target: ToolPose, speed: float) -> bool:
        start = self._read_joints()
        end, orientation_error = self.cell.solve_joints(target, start[3:])
        if not np.isfinite(end).all() or orientation_error > 20 * ORIENTATION_TOLERANCE:
            return self._refuse_move(target, "is outside the range of the wrist")
        if np.abs(translate_joints(end, self._shift) - start).max() < _MIN_MOVE:
            return True
        path, is_entry = list[Array](), self._is_entry(target)
        is_descent = is_entry and start[2] - end[2] > MIN_DESCENT
        if is_descent and self._is_returning_absent_load(target):
            return self._refuse_move(target, "would lower empty, closed fingers on an object")
        is_guided_contact = is_entry and self._has_contact and self._is_guided
        for _ in range(_MAX_SEGMENTS):
            start = self._read_joints()
            is_set_down = is_descent and not is_insertion(self.cell, start, end)
            checker = self._create_checker(self.update_obstacles(), is_entry, is_set_down)
            if is_descent and self._skill and target is self._skill.start and not self._has_contact:
                checker = replace(checker, is_shift_permitted=self._is_shifted_grasp_clear)
            if not (path and checker.is_segment_safe(start, path[0])):
                path = checker.find_path(start, end, self._shift, is_guided_contact) or []
            if not path:
                break
            checkpoints = find_checkpoint(self.cell, checker.obstacles.view, start, path[0])
            joints, *path = (*checkpoints, *path)
            self._shift = np.zeros(3)
            if np.abs(joints - start).max() >= _MIN_MOVE and not self._robot.move(
                target if np.allclose(joints, end) else self.cell.compute_pose(joints), speed
            ):
                return False
            self._record_move(start, joints)
            if not path:
                self._shift = (joints - end)[:3]
                return True
        is_via_point = self._skill is not None and not is_entry and self._skill.kind != "reach"
        return is_via_point or self._refuse_move(target, "has no path that is in reach and seen to be free")

    def move_directly(self, target: ToolPose, speed: float) -> bool:
        """Like `move`, without a detour. That needs the obstacles' positions to millimetres."""
        checker, start = self._create_checker(self.update_obstacles(), False, False), self._read_joints()
        if not checker.is_free(start, self.cell.solve_joints(target, start[3:])[0], 0.0):
            return self._refuse_move(target, "is not seen to be free")
        return self._robot.move(target, speed)

    def withdraw_fingers(self, speed: float) -> None:
        """Back away if the fingers may surround an object, which is too near to be told from the robot."""
        pose = self.state().tool
        if self._last_approach and self._is_at(
            self.cell.compute_pose(self._last_approach[1]), _WITHDRAWAL_DISTANCE / 2
        ):
            self.move(pose.translate(-_WITHDRAWAL_DISTANCE * pose.approach), speed)

    def back_out(self, speed: float) -> None:
        """Retreat along the gripper's axis, even from a surface that it touches, if it is empty and that is free."""
        if (
            not self.load
            and (end := find_escape(self.cell, self.update_obstacles(), self._read_joints())) is not None
        ):
            self._robot.move(self.cell.compute_pose(end), speed)

    def grip(self, opening: float) -> None:
        is_diverted = False
        if opening > 0 and (lifted_load := self._get_lifted_load()):
            self.update_obstacles()  # a robot without encoders reports the arrival of a blocked move
            is_diverted = self._set_down_load(lifted_load)
            opening = limit_release_opening(self.obstacles, self.state(), opening)
        pose, load = self.state().tool, self.load
        self._robot.grip(opening)
        if opening > 0:
            self._commanded_opening, self.load = opening, None
            if load and self._skill:
                self._contact_zones.extend(load.compute_zones(pose))
                self.releases.add_release(
                    transform_points(pose.matrix, load.points[load.is_present & load.is_separate])
                )
            if is_diverted:  # the skill's own route does not lead out of this grasp
                self.move(pose.translate(-_WITHDRAWAL_DISTANCE * pose.approach), _SET_DOWN_SPEED)
        elif self.state().opening < MIN_GRASP_WIDTH:
            self.load = None
        elif not load and self._skill and self._is_at(self._skill.start):
            self.load = Load.from_grasp(self._skill, self._target.points, pose, self._target.is_separate)

    def update_obstacles(self) -> ObstacleMap:
        """Capture and check a frame, and return the map with the obstacles that are new in it.

        A tool that stopped just before a skill's end may release and retreat. The next frame shows any lost steps.
        """
        try:
            frame = self._camera.capture()
        except ToolPositionError as error:
            if (
                self._skill
                and self._has_contact
                and is_early_contact(self._skill, self.state().tool, error.offset)
            ):
                return self.obstacles
            raise
        if self._obstacles is None:
            self.add_observation(frame)
            assert self._obstacles is not None
            return self._obstacles
        view, pose, load = self._check_frame(frame), self.state().tool, self.load
        load_zones = load.compute_zones(pose) if load else []
        points = self._obstacles.update_obstacles(view, self._read_joints(), self._contact_zones, load_zones)
        if load and not self._is_guided:
            load.record_pose(pose)
            load.update_points(view, pose, self._obstacles.view)
            load.set_measured_points(points, pose)
            load.has_left_remainder |= self._obstacles.exclude_stationary_points(view, load_zones)
        return self._obstacles

    def _invalidate_target(self) -> None:
        if self._has_contact:
            self.obstacles.invalidate_target()

    def _is_shifted_grasp_clear(self, offset: Array) -> bool:
        assert self._skill is not None
        skill = replace(self._skill, start=self._skill.start.translate(offset))
        return not describe_landing(skill, self.obstacles.low_points, self.obstacles.fine_points)

    def _is_returning_absent_load(self, target: ToolPose) -> bool:
        load = self.load if math.isnan(self.state().opening) else None
        return bool(
            load and load.is_absent and math.dist(target.position, load.grasp_pose.position) < MIN_DESCENT
        )

    def _get_lifted_load(self) -> Load | None:
        return None if self.state().opening < MIN_GRASP_WIDTH or self._is_guided else self.load

    def _set_down_load(self, load: Load) -> bool:
        """Lower `load` if no support is seen under it. Return whether that was away from the skill's start and end.

        It is taken to free table only after the monitor has refused a move of the skill.
        """
        pose, skill = self.state().tool, self._skill
        release = LoadRelease(load, self.obstacles, self._target.support_height)
        if load.is_lost or self._is_at(load.grasp_pose, MAX_DROP_HEIGHT / 2):
            return False
        if skill and self._is_at(skill.end) and not release.is_airborne(pose):
            return False
        stations = (skill.start, skill.end) if skill else ()
        is_above_station = any(
            math.dist(pose.position[:2], p.position[:2]) < CONTACT_DISTANCE for p in stations
        )
        if is_above_station and self._lower_load(release):
            return False
        for target in release.list_table_poses(self.cell, pose.position) if skill and self.refusal else ():
            if not self.move(target, _SET_DOWN_SPEED):
                break
            if self._is_at(target) and self._lower_load(release):
                return True
        raise SafetyError(
            f"opening the gripper would drop its load by over {100 * MAX_DROP_HEIGHT:g} cm; take the load out"
        )

    def _lower_load(self, release: LoadRelease) -> bool:
        """Move down as far as is safe, and return True, if the load is then on a support."""
        pose = release.find_lowest_pose(self.state().tool, self._create_checker(self.obstacles, True, False))
        return not release.is_airborne(pose) and self._robot.move(pose, _SET_DOWN_SPEED)

    def _create_checker(self, obstacles: ObstacleMap, is_entry: bool, is_set_down: bool) -> PathChecker:
        state, load = self.state(), self._get_lifted_load()
        opening = self._commanded_opening if math.isnan(state.opening) else max(state.opening, 0.0)
        is_lifting = load is not None and self._is_at(load.grasp_pose)
        points = (
            load.compute_collision_points(is_set_down, self._lift_tolerance * is_lifting) if load else None
        )
        bounding_points = load.compute_bounding_points() if load else None
        geometry = ToolGeometry(self.cell, OPENING_STEP * round(opening / OPENING_STEP), TARGET_INDEX, points)
        return PathChecker(
            obstacles, geometry, self._has_contact, self._last_approach, is_entry, bounding_points
        )

    def _check_frame(self, frame: Frame) -> DepthView:
        view = DepthView.from_frame(frame)
        check_table_plane(self.cell, view, self._read_joints())
        check_tool_position(self.cell, self._read_joints(), view)
        return view

    def _read_joints(self) -> Array:
        return self.cell.solve_joints(self.state().tool)[0]

    def _record_move(self, start: Array, end: Array) -> None:
        if self._skill and compute_advance(self.cell, start, end) > MAX_SHORT_MOVE:
            self._last_approach = (start, end)
        self._has_contact |= self._skill is not None and self._is_at(self._skill.start)

    @property
    def _is_guided(self) -> bool:
        return self._skill is not None and is_guided(self._skill)

    def _is_at(self, pose: ToolPose, tolerance: float = CONTACT_DISTANCE) -> bool:
        return math.dist(self.state().tool.position, pose.position) < tolerance

    def _is_entry(self, target: ToolPose) -> bool:
        """Return whether the skill requires `target`, as opposed to passing through it."""
        if (skill := self._skill) is None or skill.kind == "reach":
            return False
        positions = (*self._target.path, skill.end.position)
        return any(math.dist(target.position, position) < CONTACT_DISTANCE for position in positions)

    def _refuse_move(self, target: ToolPose, reason: str) -> bool:
        self.refusal = f"the move to {np.round(target.position, 3).tolist()} {reason}"
        return False
