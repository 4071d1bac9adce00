"""Open the arm and the gripper of a cell file behind the safety checks."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from tidygym.camera import Camera
from tidygym.errors import require_extra
from tidygym.io.cell_config import CellConfig
from tidygym.io.cell_file import CellFile
from tidygym.sim2real.robots import check_wrist_support, find_driver
from tidygym.sim2real.robots.protocols import Arm, Gripper, Trace
from tidygym.sim2real.robots.state_file import RobotStateFile, lock_device
from tidygym.sim2real.safety import SafeRobot
from tidygym.sim2real.startup import plan_homing

_EMPTY_GRASP_OPENING = 0.0005
"""Metres. Fingers that close further than this, about one count of a Robotiq, hold nothing."""


@contextmanager
def open_robot(
    cell_file: CellFile, trace: Trace = lambda *_: None, camera: Camera | None = None
) -> Iterator[SafeRobot]:
    """Lock the devices and connect to them, without releasing a grasp.

    This may move them: an inactive Robotiq calibrates its stroke, and a Delta X homes if that is within the cell
    file's limits and free in a frame of `camera`.
    """
    config = cell_file.contents
    driver = find_driver(config.robot.driver)
    check_wrist_support(driver, cell_file.cell.wrist)
    with ExitStack() as stack:
        stack.enter_context(lock_device(config.robot.port))
        state_file = RobotStateFile(config.robot.port)
        record = state_file.read_record()
        may_hold_object = record.is_gripper_closed
        gripper = (
            _open_robotiq(config, may_hold_object, trace, stack) if config.tool.gripper == "robotiq" else None
        )
        options: dict[str, Any] = {}
        if config.robot.driver == "delta_x":
            check_homing = partial(plan_homing, cell_file, record, camera)
            options = {"model": config.robot.model, "tool": config.tool, "check_homing": check_homing}
        arm: Arm = stack.enter_context(
            closing(driver(config.robot.port, config.limits.timeout, trace, **options))
        )
        recorded_gripper = _RecordedGripper(gripper or arm, state_file)
        initial_yaw = math.radians(record.wrist_degrees)
        yield SafeRobot(
            cell_file.cell,
            config.limits,
            arm,
            recorded_gripper,
            initial_yaw,
            lambda joints: state_file.update_record(joints=tuple(joints.tolist())),
        )


def _open_robotiq(config: CellConfig, may_hold_object: bool, trace: Trace, stack: ExitStack) -> Gripper:
    with require_extra("real", "the Robotiq gripper"):
        from tidygym.sim2real.robots.robotiq import Robotiq
    tool = config.tool
    stack.enter_context(lock_device(tool.gripper_port))
    force = tool.gripper_registers or tool.gripper_force
    return stack.enter_context(
        closing(Robotiq(tool.gripper_port, force, config.limits.timeout, trace, may_hold_object))
    )


@dataclass(frozen=True)
class _RecordedGripper:
    """Implements `Gripper`. `is_gripper_closed` is set before the fingers close, and cleared once they are empty."""

    gripper: Gripper
    state_file: RobotStateFile

    def grip(self, opening: float) -> float:
        if opening <= 0:
            self.state_file.update_record(is_gripper_closed=True)
        actual_opening = self.gripper.grip(opening)
        if opening > 0 or actual_opening < _EMPTY_GRASP_OPENING:
            self.state_file.update_record(is_gripper_closed=False)
        return actual_opening
