import math
import re

import numpy as np
import pytest

from tidygym.errors import DeviceError, InputError
from tidygym.io.cell_file import CellFile
from tidygym.sim2real.dry_run import create_dry_run_robot
from tidygym.sim2real.robot_factory import open_robot
from tidygym.sim2real.safety import UnsafeMoveError

YAW_ONLY_DRIVER = """
import numpy as np

class YawArm:
    HEIGHTS = (-2.0, 0.0)
    def __init__(self, port, timeout, trace): self.current_position, self.yaw = np.array([0, 0, -0.25]), 0.0
    def position(self): return self.current_position
    def go(self, position, yaw, seconds): self.current_position, YawArm.last_yaw = position, yaw
    def grip(self, opening): return opening
    def pause(self, seconds): pass
    def close(self): pass
"""


def test_five_method_driver_turns_yaw_and_rejects_six_axes(write_cell_file, tmp_path, monkeypatch):
    (tmp_path / "yaw_arm.py").write_text(YAW_ONLY_DRIVER)
    monkeypatch.syspath_prepend(tmp_path)
    driver = ('driver = "delta_x"', 'driver = "yaw_arm:YawArm"')
    with open_robot(CellFile.from_path(write_cell_file("delta_x1", driver))) as robot:
        assert robot.move(robot.cell.make_pose((0, 0, 0.05), [0.4]), 0.1)
    assert __import__("yaw_arm").YawArm.last_yaw == pytest.approx(0.4)
    cell_file = CellFile.from_path(write_cell_file("delta6", driver, ('model = "xs"\n', "")))
    with pytest.raises(InputError, match=r"YawArm commands only yaw.*move_axes"), open_robot(cell_file):
        pass


def test_wrist_sweep_is_validated_between_valid_poses(write_cell_file):
    keep_out = "[[limits.keep_out]]\nlow = [-0.02, 0.2, 0.25]\nhigh = [0.02, 0.24, 0.35]\n"
    robot = create_dry_run_robot(CellFile.from_path(write_cell_file("delta6", extra_text=keep_out)))
    for joints, expected_message in (
        ([(0, 0, 0.4, -1, math.pi / 2, 0), (0, 0, 0.4, 1, math.pi / 2, 0)], r"tool into limits\.keep_out"),
        ([(0, -0.2, 0.34, 0, -1.2, 0), (0, -0.2, 0.34, 0, 1.2, 0)], r"limits\.floor.*along its path"),
    ):
        start, end = map(robot.cell.compute_pose, np.array(joints))
        for pose in (start, end):
            robot.validate_move(pose, pose)
        with pytest.raises(UnsafeMoveError, match=expected_message):
            robot.validate_move(start, end)


def test_delta_xs_limits_wrist_speed_and_verifies_angles(start_emulation):
    zero_angles = ("below", "wrist_zero_degrees = [45, 15, 45]\nbelow")
    emulation = start_emulation("delta6_table", replacements=[zero_angles])
    with open_robot(emulation.cell_file) as robot:
        cell = robot.cell
        assert np.degrees(robot.state().tool.wrist_angles) == pytest.approx([0, 30, 0])
        robot.move(cell.make_pose((0, 0, 0.2)), 0.5)
        robot.move(cell.make_pose((0.01, 0, 0.2), [0, 0, math.radians(60)]), 0.5)
        line = next(line for line in reversed(emulation.received_lines) if line.startswith("G01"))
        assert re.fullmatch(r"G01 X10.00 \S+ \S+ W45.00 U15.00 V105.00 F20.00", line)
        emulation.plant.faults.move_number_by_kind["lie"] = emulation.plant.faults.move_count + 1
        with pytest.raises(DeviceError, match="wrist angle errors"):
            robot.move(cell.make_pose((0.01, 0, 0.2)), 0.5)


@pytest.mark.parametrize("name", ["delta6", "delta6_table"])
def test_six_axis_cell_calibrates_deploys_and_replays(start_emulation, run_cli, tmp_path, name):
    emulation = start_emulation(name, seed=1, calibrated=False)
    cell_path, goal = emulation.cell_file.path, emulation.request.goal
    assert run_cli("calibrate", "pose", cell_path, "--execute")[0] == 0
    goal_arguments = ("--goal", goal) if goal else ()
    status, result, _ = run_cli("deploy", cell_path, *goal_arguments, "--execute", "--out", tmp_path / "run")
    assert status == 0 and emulation.plant.is_success, result
    status, result, _ = run_cli("replay", tmp_path / "run")
    assert status == 0 and result["decisions"] and result["difference"] is None
