import math
import re
from contextlib import ExitStack, closing
from itertools import pairwise

import numpy as np
import pytest

from tidygym.agents.scripted.motions import park_robot
from tidygym.cell import MAX_OPENING
from tidygym.errors import DeviceError, InputError
from tidygym.io.cell_file import CellFile
from tidygym.sim2real.emulation.delta_x import DeltaXFirmware
from tidygym.sim2real.emulation.terminals import serve_line_terminal
from tidygym.sim2real.robot_factory import open_robot
from tidygym.sim2real.robots.delta_x import DeltaX
from tidygym.sim2real.safety import SafeRobot, UnsafeMoveError


def make_sent_line_trace(sent_lines):
    """Return a trace that appends to `sent_lines` in the driver's thread, ahead of the emulator's `received_lines`."""

    def record_line(direction, text):
        if direction == "sent":
            sent_lines.append(text)

    return record_line


@pytest.mark.parametrize("name", ["simulated", "table", "shelf", "delta_x1", "taarlab", "delta6"])
def test_robot_reaches_target_and_actuates_gripper(start_emulation, name):
    emulation = start_emulation(name.replace("simulated", "table"))
    simulated_robot = emulation.plant.episode.robot
    with ExitStack() as stack:
        robot = (
            simulated_robot if name == "simulated" else stack.enter_context(open_robot(emulation.cell_file))
        )
        cell = robot.cell
        park_robot(robot)
        target = cell.make_pose(cell.home_pose.position + (0.04, 0.03, -0.01), cell.rest_angles - 0.5)
        assert robot.move(target, 0.3)
        robot.wait(0.05)
        for state in (robot.state(), simulated_robot.state()):
            assert math.dist(state.tool.position, target.position) < 0.001
            assert np.allclose(state.tool.rotation, target.rotation, atol=0.02)
        robot.grip(0.0)
        assert simulated_robot.state().opening < 0.002 and not robot.state().opening > 0.002
        robot.grip(MAX_OPENING)
        assert simulated_robot.state().opening > 0.083 < robot.state().opening


@pytest.mark.parametrize(
    ("name", "fault", "expected_message"),
    [
        ("delta_x1", "garbled", "garbled"),
        ("delta_x1", "late", "timed out"),
        ("delta_x1", "doubled", "duplicate reply"),
        ("delta_x1", "missing", "timed out"),
        ("delta_x1", "unplug", "connection to the robot was lost"),
        ("delta_x1", "restart", "restarted"),
        ("delta_x1", "refuse", "rejected"),
        ("delta_x1", "lie", "position error"),
        ("taarlab", "garbled", "garbled"),
        ("taarlab", "late", "timed out"),
        ("taarlab", "doubled", "duplicate reply"),
        ("taarlab", "unplug", "connection to the robot was lost"),
        ("taarlab", "refuse", "rejected"),
        ("taarlab", "lie", "position error"),
    ],
)
def test_fault_stops_robot_reports_cause_and_keeps_gripper_closed(
    start_emulation, name, fault, expected_message
):
    emulation, sent_lines = start_emulation(name, timeout=0.6), []
    with open_robot(emulation.cell_file, make_sent_line_trace(sent_lines)) as robot:
        home = robot.cell.home_pose
        park_robot(robot)
        robot.grip(0.0)
        emulation.plant.faults.move_number_by_kind[fault] = emulation.plant.faults.move_count + 1
        with pytest.raises(DeviceError, match=expected_message):
            robot.move(home.translate((0.02, 0.02, 0)), 0.2)
        lines_before_stop = list(sent_lines)
        for call in (
            lambda: robot.move(home.translate((0, 0.03, 0)), 0.2),
            lambda: robot.grip(0.08),
            lambda: robot.wait(1),
        ):
            with pytest.raises(DeviceError, match="was stopped"):
                call()
    assert sent_lines == lines_before_stop
    # A position request that follows the faulty move may still be unread. No other line may be missing or extra.
    assert list(emulation.received_lines) in (
        sent_lines,
        sent_lines[: -1 if sent_lines[-1] == "Position" else None],
    )
    assert emulation.plant.episode.robot.state().opening < 0.002


class PermissiveController:
    """Accepts every move, because the real controller also accepts some infeasible moves."""

    def __init__(self, initial_position, position_format="{},{},{}"):
        self.positions = [1000 * initial_position]
        self.speeds = []
        self.lines = []
        self.position_format = position_format

    def __call__(self, line):
        self.lines.append(line)
        if move := re.fullmatch(r"G01 X(\S+) Y(\S+) Z(\S+) F(\d+)", line):
            self.positions.append(np.array(move.groups()[:3], float))
            self.speeds.append(int(move[4]))
        if line in ("Infor", "DeltaState"):
            return []
        return [
            {
                "IsDelta": "YesDelta",
                "Position": self.position_format.format(*self.positions[-1].round(2)),
            }.get(line, "Ok")
        ]


def test_unsafe_commands_are_never_sent(write_cell_file):
    low, high = np.array([0.03, 0.02, 0.0]), np.array([0.08, 0.07, 0.05])
    cell_file = CellFile.from_path(
        write_cell_file(
            "delta_x1", extra_text=f"[[limits.keep_out]]\nlow = {low.tolist()}\nhigh = {high.tolist()}\n"
        )
    )
    cell, rng, rejected_count = cell_file.cell, np.random.default_rng(0), 0
    controller = PermissiveController(cell.compute_platform_position(cell.home_pose))
    with serve_line_terminal(controller) as port, closing(DeltaX(port, 3.0, lambda *_: None)) as arm:
        robot = SafeRobot(cell, cell_file.contents.limits, arm, arm)
        for _ in range(4000):
            values = rng.uniform((-0.22, -0.22, -0.05, -1.8, 0.01), (0.22, 0.22, 0.25, 1.8, 2))
            if rng.random() < 0.3:
                values[rng.integers(5)] = rng.choice([np.nan, np.inf, -np.inf, 1e300, -300, 0, 1e-300])
            try:
                with np.errstate(invalid="ignore"):
                    target = cell.make_pose(values[:3], values[3:4])
                robot.move(target, values[4])
            except UnsafeMoveError:
                rejected_count += 1
    assert rejected_count > 2000 and len(controller.positions) > 200 and max(controller.speeds) <= 200
    allowed_pattern = (
        r"IsDelta|Infor|DeltaState|Position|G28|G90|M204 A2000|G04 P\d+|G01 W(\d\d?|1[0-6]\d|170)|G01( "
        r"[XYZ]-?\d+\.\d\d){3} F[1-9]\d*"
    )
    assert all(re.fullmatch(allowed_pattern, line) and len(line) < 70 for line in controller.lines)
    path = (
        np.concatenate([np.linspace(start, end, 30) for start, end in pairwise(controller.positions)]) / 1000
    )
    angles = np.degrees([cell.delta.inverse(point) for point in path])
    assert np.hypot(*path[:, :2].T).max() <= 0.170 and path[:, 2].min() >= -0.402
    assert angles.min() > -38.6 and angles.max() < 90.1
    tip_positions = path + (0, 0, cell.base_height - 0.16)
    assert (
        tip_positions[:, 2].min() > 0.00099
        and not ((low - 0.005 < tip_positions) & (tip_positions < high)).all(axis=1).any()
    )


@pytest.mark.parametrize("position_format", ["{}, {}, {}", "Position:{},{},{}", "X{} Y{} Z{} W50 U90"])
def test_delta_x_parses_all_position_formats(position_format):
    with (
        serve_line_terminal(PermissiveController(np.array([-0.0, 0.09, -0.3]), position_format)) as port,
        closing(DeltaX(port, 3.0, lambda *_: None)) as arm,
    ):
        assert np.allclose(arm.position(), (0, 0.09, -0.3))


def test_keyboard_interrupt_blocks_further_commands(start_emulation):
    emulation, sent_lines = start_emulation("delta_x1"), []

    def raise_interrupt(direction, text):
        if direction == "sent" and text.startswith("G01"):
            raise KeyboardInterrupt
        make_sent_line_trace(sent_lines)(direction, text)

    with open_robot(emulation.cell_file, raise_interrupt) as robot:
        with pytest.raises(KeyboardInterrupt):
            park_robot(robot)
        with pytest.raises(DeviceError, match="KeyboardInterrupt"):
            robot.grip(0.08)
    assert sent_lines[-1] == "Position" and emulation.received_lines == sent_lines


def set_model(model):
    return "[tool]", f'model = "{model}"\n[tool]'


def test_delta_x1_origin_is_correct_when_opened_during_power_up_homing(start_emulation):
    emulation = start_emulation("delta_x1")
    with closing(DeltaX(emulation.cell_file.contents.robot.port, 3.0, lambda *_: None)) as arm:
        arm.go(np.array([0, 0, -0.25]), 0.0, 0.1)
    assert emulation.plant.commanded_position[2] == pytest.approx(-0.25)


def test_emulated_delta_x1_loses_origin_if_homing_is_aborted(start_emulation):
    emulation = start_emulation("delta_x1")
    firmware = DeltaXFirmware(emulation.plant, emulation.cell_file.contents)
    replies = [reply for line in ("G28", "G01 Z-250", "Position") for reply in firmware.handle_request(line)]
    assert replies[:3] == ["Init Success!", "Ok", "Ok"] and replies[3].endswith(",-250.00")
    assert emulation.plant.commanded_position[2] == pytest.approx(-0.2692)


@pytest.mark.parametrize(
    "geometry",
    ['"delta_x1"', "{base_radius = 0.075, platform_radius = 0.035, upper_arm = 0.13, lower_arm = 0.315}"],
)
def test_delta_x1_reach_matches_firmware_limits(write_cell_file, geometry):
    delta = CellFile.from_path(write_cell_file("delta_x1", ('"delta_x1"', geometry))).cell.delta
    assert delta.reaches((0.169, 0, -0.3)) and delta.reaches((0, 0, -0.401))
    assert not delta.reaches((0.171, 0, -0.3)) and not delta.reaches((0, 0, -0.403))


@pytest.mark.parametrize(("model", "wrist_zero_degrees"), [("x2", None), ("xs", None), ("xs", 90)])
def test_delta_x2_and_xs_use_their_dialect_and_emergency_stop(start_emulation, model, wrist_zero_degrees):
    wrist_key = f"wrist_zero_degrees = {wrist_zero_degrees}\n" if wrist_zero_degrees else ""
    emulation = start_emulation("delta_x1", replacements=[set_model(model), ("below", f"{wrist_key}below")])
    plant, config = emulation.plant, emulation.cell_file.contents
    target = np.array([0, 0, -0.25])
    # The X 2 is detected. The X S's binary gripper affects planning, so its model must be configured.
    options = {"model": None if model == "x2" else model, "tool": config.tool}
    with closing(DeltaX(config.robot.port, 3.0, lambda *_: None, **options)) as arm:
        arm.go(target, math.radians(30), 0.1)
        arm.grip(0.0)
        assert (
            plant.wrist_angles[0] == pytest.approx(math.radians(30))
            and plant.episode.robot.state().opening < 0.002
        )
        arm.grip(MAX_OPENING)
        assert plant.episode.robot.state().opening > 0.083
        plant.faults.move_number_by_kind["garbled"] = plant.faults.move_count + 1
        with pytest.raises(DeviceError, match="garbled"):
            arm.go(target + 0.01, 0.0, 0.1)
    with open_robot(emulation.cell_file):
        assert [line for line in emulation.received_lines if "Emergency" in line] == [
            "Emergency:Stop",
            "Emergency:Reset",
        ]


def test_delta_x_rejects_wrong_model_before_moving(start_emulation):
    emulation, sent_lines = start_emulation("delta_x1", replacements=[set_model("xs")]), []
    for model in (None, "x1"):
        with pytest.raises(InputError, match=r'set robot\.model = "xs"'):
            DeltaX(emulation.cell_file.contents.robot.port, 3.0, make_sent_line_trace(sent_lines), model)
    assert "G28" not in sent_lines and emulation.received_lines == sent_lines
