"""`deploy --instruction` on the emulated six-axis cell."""

import pytest

from tidygym.agents.failures import AgentFailureError
from tidygym.agents.frame_acquisition import SceneObservation
from tidygym.agents.scripted.goal_verification import GoalVerifier
from tidygym.planning.safety.depth_view import DepthView
from tidygym.sim2real.robot_occlusion import is_table_hidden
from tidygym.sim2real.run_log import read_log


@pytest.mark.parametrize(
    ("instruction", "reason"), [("juggle the mug", "'juggle'"), ("put the mug", "where they go")]
)
def test_unparsed_instruction_is_refused_before_any_device_is_opened(
    write_cell_file, run_cli, tmp_path, instruction, reason
):
    """The cell file names a Kinect and serial ports that do not exist."""
    status, result, _ = run_cli(
        "deploy",
        write_cell_file("delta6"),
        "--instruction",
        instruction,
        "--execute",
        "--out",
        tmp_path / "run",
    )
    assert status == 2 and reason in result["error"] and not (tmp_path / "run").exists()


@pytest.fixture
def emulation(start_emulation):
    """A jar, a can and a mug stand on the table."""
    return start_emulation("delta6", task="tidy", difficulty="easy", split="val")


def test_absent_object_is_refused_before_robot_is_opened(emulation, run_cli, tmp_path):
    arguments = ("--instruction", "put the book on the top shelf", "--execute", "--out", tmp_path / "run")
    status, result, _ = run_cli("deploy", emulation.cell_file.path, *arguments)
    assert status == 2 and "no book is seen on the table" in result["error"] and not emulation.received_lines


def test_robot_hides_table_only_when_it_is_over_it(emulation):
    plant = emulation.plant
    assert not is_table_hidden(plant.cell, DepthView.from_frame(plant.camera.capture()))
    assert plant.episode.robot.move(plant.cell.make_pose((0.05, 0.15, 0.4)), 0.7)
    assert is_table_hidden(plant.cell, DepthView.from_frame(plant.camera.capture()))


def test_printed_instruction_is_followed_and_confirmed(emulation, run_cli, tmp_path):
    plant, request = emulation.plant, emulation.request
    verifier = GoalVerifier(request.goal_spec)
    verifier.add_observation(SceneObservation(plant.camera.capture(), plant.cell, plant.cell.home_pose))
    with pytest.raises(AgentFailureError, match="is on the table"):
        verifier.check_goal()
    arguments = (*request.list_goal_arguments(), "--execute", "--out", tmp_path / "run")
    status, result, _ = run_cli("deploy", emulation.cell_file.path, *arguments)
    assert status == 0 and plant.is_success, result
    assert read_log(tmp_path / "run")[0]["instruction"] == plant.episode.unwrapped_env.instruction
