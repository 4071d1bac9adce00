"""A robot that applies every safety check, but opens no port."""

import math

import numpy as np

from tidygym.geometry import Array
from tidygym.io.cell_file import CellFile
from tidygym.sim2real.robots import check_wrist_support, find_driver
from tidygym.sim2real.robots.protocols import Trace
from tidygym.sim2real.safety import SafeRobot


class _DryRunArm:
    """Implements `Arm` and `WristAxes` without sending any command."""

    HEIGHTS = (-math.inf, 0.0)

    def __init__(self, port: str = "", timeout: float = 0.0, trace: Trace | None = None) -> None:
        self.current_position, self.wrist_angles = np.zeros(3), np.zeros(0)

    def position(self) -> Array:
        return self.current_position

    def go(self, position: Array, yaw: float, seconds: float) -> None:
        self.current_position = position

    def read_wrist_angles(self) -> Array:
        return self.wrist_angles

    def move_axes(self, position: Array, wrist_angles: Array, seconds: float) -> None:
        self.current_position, self.wrist_angles = position, wrist_angles

    def grip(self, opening: float) -> float:
        return opening or math.nan

    def pause(self, seconds: float) -> None:
        pass

    def close(self) -> None:
        pass


def create_dry_run_robot(cell_file: CellFile) -> SafeRobot:
    """Return a robot at the cell's home pose that applies all safety checks but opens no port."""
    driver = find_driver(cell_file.contents.robot.driver)
    check_wrist_support(driver, cell_file.cell.wrist)
    arm = type("DryRunArm", (_DryRunArm,), {"HEIGHTS": driver.HEIGHTS})()
    arm.wrist_angles = cell_file.cell.rest_angles
    arm.current_position = cell_file.cell.compute_platform_position(cell_file.cell.home_pose)
    return SafeRobot(cell_file.cell, cell_file.contents.limits, arm, arm)
