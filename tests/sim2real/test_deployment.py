import json
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tidygym.assets.materials import Material
from tidygym.assets.procedural.builder import Builder
from tidygym.camera import Frame
from tidygym.errors import InputError
from tidygym.geometry import make_transform
from tidygym.render.renderer import Renderer
from tidygym.render.sensor import SENSORS
from tidygym.sim2real.cameras.recording import write_recording
from tidygym.sim2real.emulation.plant import FaultSchedule


def test_calibrate_plan_deploy_and_replay_through_g_code(start_emulation, run_cli, tmp_path):
    emulation = start_emulation("shelf", seed=2, calibrated=False)
    cell_path = emulation.cell_file.path
    assert run_cli("calibrate", "pose", cell_path)[0] == 0 and not emulation.received_lines
    status, result, _ = run_cli("calibrate", "pose", cell_path, "--execute")
    error = np.linalg.inv(emulation.plant.camera.world_from_camera) @ result["world_from_camera"]
    assert status == 0 and np.linalg.norm(error[:3, 3]) < 0.002
    assert np.degrees(Rotation.from_matrix(error[:3, :3]).magnitude()) < 0.3

    emulation.received_lines.clear()
    status, result, _ = run_cli("deploy", cell_path, "--out", tmp_path / "plan.png")
    assert status == 0, result
    assert (
        status == 0
        and len(result["steps"]) > 4
        and (tmp_path / "plan.png").exists()
        and not emulation.received_lines
    )

    assert (
        run_cli("deploy", cell_path, "--execute", "--out", tmp_path / "run")[0] == 0
        and emulation.plant.is_success
    )
    status, result, _ = run_cli("replay", tmp_path / "run")
    assert status == 0 and len(result["decisions"]) >= 3 and result["commands"] > 25
    log_path = tmp_path / "run" / "log.jsonl"
    log_path.write_text(log_path.read_text().replace('"grip", "time"', '"wait", "time"'))
    assert "got grip" in run_cli("replay", tmp_path / "run")[1]["error"]
    (tmp_path / "run" / "frames" / "rgb" / "000000.png").write_bytes(b"")
    assert "000000.png" in run_cli("replay", tmp_path / "run")[1]["error"]


def test_deploy_succeeds_with_learned_agent(start_emulation, run_cli, tmp_path):
    emulation = start_emulation("shelf", seed=1)
    assert (
        run_cli(
            "deploy", emulation.cell_file.path, "--agent", "learned", "--execute", "--out", tmp_path / "run"
        )[0]
        == 0
    )
    assert emulation.plant.is_success


@pytest.mark.parametrize(
    ("fault", "expected_message"), [("freeze@0", "frozen"), ("freeze@6", "frozen"), ("unplug@7", "lost")]
)
def test_deploy_stops_on_fault_and_reports_cause(start_emulation, run_cli, tmp_path, fault, expected_message):
    emulation = start_emulation("shelf", fault)
    status, result, _ = run_cli("deploy", emulation.cell_file.path, "--execute", "--out", tmp_path / "run")
    assert status == 2 and expected_message in result["error"]
    if fault == "freeze@0":
        assert not emulation.received_lines
    else:
        assert (
            expected_message
            in json.loads((tmp_path / "run" / "log.jsonl").read_text().splitlines()[-1])["reason"]
        )


def test_repeated_fault_kind_is_refused():
    with pytest.raises(InputError, match="late is given more than once"):
        FaultSchedule.from_specs(("late@2", "late@5"))


def test_deploy_rejects_unsupported_task_or_policy(start_emulation, run_cli):
    from tidygym.agents.learned.model import load_policy

    emulation, policy_path = start_emulation("shelf"), load_policy("learned", "tidygym/PickPlace-v0").path
    for arguments, expected_message in (
        (("--category", "knife"), "tool.mount"),
        (("--task", "unshelve"), "roll axis"),
        (("--agent", policy_path), "40 ms control"),
    ):
        status, result, _ = run_cli("deploy", emulation.cell_file.path, "--execute", *arguments)
        assert status == 2 and expected_message in result["error"] and not emulation.received_lines


def test_emulate_serves_frames_to_record_until_sigterm(write_cell_file, run_cli, tmp_path):
    program = Path(sys.executable).with_name("tidygym")
    command = [program, "emulate", write_cell_file("shelf"), "--out", tmp_path / "cell", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert any("Serving" in line for line in server.stderr)
            status = run_cli(
                "record", tmp_path / "cell" / "cell.toml", "--frames", 2, "--out", tmp_path / "frames"
            )[0]
        finally:
            server.send_signal(signal.SIGTERM)
        assert json.loads(server.communicate()[0]) == {"success": False, "lines": 0}
    assert status == 0 and len(list(tmp_path.glob("frames/*/*.png"))) == 4


def test_sensor_fit_recovers_disparity_noise(run_cli, tmp_path, make_env):
    nominal_sensor, wall, rng = SENSORS["kinect_v1"], Builder(), np.random.default_rng(0)
    noisy_sensor = replace(nominal_sensor, disparity_noise=2.5 * nominal_sensor.disparity_noise)
    wall.add_box((0, 0, 0.5), (30, 30, 1), Material(200, 200, 200))
    renderer, frames = Renderer([wall.build_mesh()], noisy_sensor.intrinsics, np.eye(4)), []
    for distance in (0.9, 2.2):
        depth = noisy_sensor.measure_depth(
            renderer.render(make_transform((0, 0, distance), roll=0.3)[None]), noisy_sensor.intrinsics, rng
        )
        frames.append(Frame(np.zeros((480, 640, 3), np.uint8), depth, noisy_sensor.intrinsics, np.eye(4)))
    write_recording(tmp_path / "wall", frames)
    status, result, _ = run_cli("calibrate", "sensor", tmp_path / "wall", "--out", tmp_path / "sensor.json")
    _, recorded, simulated = np.transpose(result["noise"])
    assert status == 0 and np.allclose(simulated, recorded, rtol=0.12)
    env = make_env("Reach", camera=tmp_path / "sensor.json")
    env.reset(seed=0)
    assert env.unwrapped.sensor.disparity_noise == pytest.approx(noisy_sensor.disparity_noise, rel=0.2)
