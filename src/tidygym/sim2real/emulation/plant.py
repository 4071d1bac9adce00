"""The simulated cell behind the emulated devices."""

import math
import threading
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tidygym import ENV_IDS
from tidygym.agents.camera_agent import create_camera
from tidygym.agents.episode import Episode
from tidygym.camera import Frame
from tidygym.cell import MAX_OPENING
from tidygym.envs.registry import make_registered_env
from tidygym.errors import InputError, check_choice
from tidygym.geometry import Array, Vector, make_look_at_pose
from tidygym.io.cell_file import CellFile
from tidygym.sim2real.emulation.marker_mesh import create_marker_mesh
from tidygym.sim2real.task_request import check_task

FAULT_KINDS = (
    "garbled",
    "late",
    "doubled",
    "missing",
    "unplug",
    "restart",
    "refuse",
    "lie",
    "stall",
    "freeze",
)
_STALL_FRACTION = 0.5  # of the move that a stalled motor loses
_MARKER_SIDE_LENGTH = 0.05  # m


@dataclass
class FaultSchedule:
    """The robot move, counted from 1, at which each fault occurs. `freeze` affects all frames from that move on."""

    move_number_by_kind: dict[str, int] = field(default_factory=dict)
    move_count: int = 0

    @classmethod
    def from_specs(cls, specs: tuple[str, ...]) -> FaultSchedule:
        """Parse KIND@MOVE strings such as "garbled@5"."""
        move_number_by_kind: dict[str, int] = {}
        for kind, _, move_number in (spec.partition("@") for spec in specs):
            check_choice("fault", kind, FAULT_KINDS)
            if not move_number.isdecimal():
                raise InputError(f"a fault must have the form KIND@MOVE, such as {kind}@5")
            if kind in move_number_by_kind:
                raise InputError(f"the fault {kind} is given more than once; each kind can occur at one move")
            move_number_by_kind[kind] = int(move_number)
        return cls(move_number_by_kind)

    def advance_move(self) -> str | None:
        """Count one move, and return the fault scheduled for it."""
        self.move_count += 1
        kinds = (kind for kind, number in self.move_number_by_kind.items() if number == self.move_count)
        return next(kinds, None)


class Plant:
    """One thread-safe episode without a time limit. Simulated time advances only during commands."""

    def __init__(
        self, cell_file: CellFile, task: str, seed: int, faults: FaultSchedule, **options: Any
    ) -> None:
        if task in ENV_IDS:
            check_task(task, cell_file.cell)
        self.cell, self.faults, self._lock = cell_file.cell, faults, threading.RLock()
        self.episode = Episode(
            make_registered_env(ENV_IDS.get(task, task), cell=cell_file, **options),
            seed,
            ignore_termination=True,
        )
        self._robot, self.camera = self.episode.robot, create_camera(self.episode)
        self.commanded_position = self.cell.compute_platform_position(self._robot.state().tool)
        self.wrist_angles, self.position_error = self.cell.rest_angles.copy(), np.zeros(3)
        self._last_frame: Frame | None = None
        if marker_offset := cell_file.contents.tool.marker_offset:
            self._attach_marker(cell_file.contents.tool.marker_id, marker_offset)

    def _attach_marker(self, marker_id: int, offset: Vector) -> None:
        """Mount the marker at `offset` from the fingertips, facing the camera from the centre of the workspace."""
        cell, camera = self.cell, self.camera
        pose = make_look_at_pose(cell.work_box.mean(axis=0) + offset, camera.world_from_camera[:3, 3])
        pose[:3, 3] = cell.home_pose.position - cell.solve_joints(cell.home_pose)[0][:3] + offset
        camera.attach_mesh(create_marker_mesh(marker_id, _MARKER_SIDE_LENGTH).apply_transform(pose))

    @property
    def is_success(self) -> bool:
        with self._lock:
            self._robot.wait(0.4)
            return bool(self.episode.info["is_success"])

    def is_reachable(self, platform_position: Array) -> bool:
        return self.cell.delta.reaches(platform_position)

    def move_platform(self, platform_position: Array, speed: float, fraction: float = 1.0) -> None:
        """Move `fraction` of the way to `platform_position`.

        The motors have no encoders, so `commanded_position` is updated even if the move is obstructed. After a
        `stall` fault, the platform is `position_error` away from it.
        """
        with self._lock:
            if self.faults.move_number_by_kind.get("stall") == self.faults.move_count:
                del self.faults.move_number_by_kind["stall"]
                self.position_error = _STALL_FRACTION * (self.commanded_position - platform_position)
            self.commanded_position = self.commanded_position + fraction * (
                platform_position - self.commanded_position
            )
            joints = np.append(self.commanded_position + (0, 0, self.cell.base_height), self.wrist_angles)
            self._robot.move(self.cell.compute_pose(joints).translate(self.position_error), min(speed, 0.7))

    def set_wrist_angles(self, degrees: Vector) -> None:
        """Set the wrist's target angles, which it reaches during the next move or pause. Absent axes are ignored."""
        self.wrist_angles = np.radians(degrees[: len(self.wrist_angles)]).clip(*self.cell.wrist.limits.T)

    def grip(self, opening: float) -> float:
        with self._lock:
            self._robot.grip(float(np.clip(opening, 0, MAX_OPENING)))
            return self._robot.state().opening

    def pause(self, seconds: float) -> None:
        with self._lock:
            current_angles = self.cell.solve_joints(self._robot.state().tool)[0][3:]
            if (np.abs(current_angles - self.wrist_angles) > 0.01).any():
                self.move_platform(self.commanded_position, 0.5)
            self._robot.wait(min(seconds, 0.2))

    def capture(self) -> Frame:
        with self._lock:
            is_frozen = self.faults.move_count >= self.faults.move_number_by_kind.get("freeze", math.inf)
            if self._last_frame is None or not is_frozen:
                self._last_frame = replace(self.camera.capture(), world_from_camera=np.eye(4))
            return self._last_frame

    def close(self) -> None:
        with self._lock:
            self.episode.env.close()
