import numpy as np
import pytest

from tidygym.errors import InputError
from tidygym.geometry import make_look_at_pose
from tidygym.io.camera_files import write_calibration
from tidygym.io.cell_file import CellFile
from tidygym.render.sensor import SENSORS


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("base_height", "base_hieght", r"robot\.base_hieght; did you mean base_height"),
        ("0.525", "525", r"robot\.base_height.*not millimetres"),
        ("[0.0, 0.065, 0.125]", "[0, 65, 125]", r"tool\.marker_offset.*not millimetres"),
        ("speed = 0.2", "speed = 200", r"limits\.speed"),
        ("speed = 0.2", "speed = nan", r"limits\.speed"),
        ("speed = 0.2", "speed = 0,2", "cannot be parsed as TOML"),
        ("0.525", "2.0", "base_height"),
        ('geometry = "delta_x1"', 'geometry = "x1"', r"robot\.geometry"),
        ("[tool]", 'model = "x3"\n[tool]', r"robot\.model.*choose from 'x1'"),
        ("yaw = true", 'mount = "six_axis"', r'robot\.model = "xs"'),
        ("yaw = true", "wrist_zero_degrees = [0, 0, 0]", r"tool\.wrist_zero_degrees"),
        ("[table]", "[table]\nhas_furniture = true", r"table\.has_furniture"),
        ("yaw = true", 'mount = "side"\nahead = 0', r"tool\.ahead must be greater than 0"),
        ("version = 1", "version = 2", "format version 2"),
        ("yaw = true", 'gripper = "robotiq"', r"tool\.gripper_port"),
    ],
)
def test_invalid_cell_file_error_names_key(write_cell_file, old, new, message):
    with pytest.raises(InputError, match=message):
        CellFile.from_path(write_cell_file("delta_x1", (old, new)))


def test_cell_file_accepts_bom_and_crlf(write_cell_file):
    path = write_cell_file("table")
    expected = CellFile.from_path(path).contents
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert CellFile.from_path(path).contents == expected


def test_deploy_and_doctor_report_missing_calibration(write_cell_file, run_cli):
    path = write_cell_file("shelf", ("/dev/ttyUSB0", "no-such-port"))
    status, result, _ = run_cli("deploy", path, "--execute")
    assert status == 2 and "cameras.corner.calibration" in result["error"]
    status, result, _ = run_cli("doctor", path)
    fixes = {
        diagnostic["subject"]: diagnostic["fix"] for diagnostic in result["findings"] if diagnostic["needed"]
    }
    assert status == 1 and "calibrate pose" in fixes["cameras.corner"] and "plug it in" in fixes["robot.port"]
    assert run_cli("doctor")[0] == 0


def test_cell_file_configures_simulated_robot_and_camera(write_cell_file, make_env):
    path, pose = write_cell_file("delta_x1"), make_look_at_pose((0.1, 0.7, 0.6), (0, 0, 0))
    write_calibration(path.with_name("delta_x1-camera.json"), SENSORS["xtion"].intrinsics, pose)
    env = make_env("Rearrange", cell=path, count=3)
    env.reset(seed=0)
    frame = env.unwrapped.get_camera().capture()
    assert env.unwrapped.cell.delta.upper_arm == 0.13 and frame.intrinsics == SENSORS["xtion"].intrinsics
    assert np.allclose(frame.world_from_camera, pose)


def test_small_cell_emulates_with_default_options(write_cell_file, run_cli, tmp_path, monkeypatch):
    monkeypatch.setattr("tidygym.cli.emulate.wait_for_interrupt", lambda: None)
    assert run_cli("emulate", write_cell_file("delta_x1"), "--out", tmp_path / "cell")[0] == 0
