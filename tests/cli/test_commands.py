import json
import re
import subprocess
import sys
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image

from tidygym.assets.procedural.families import build_procedural_shape
from tidygym.cli import demo
from tidygym.cli.main import COMMANDS, main
from tidygym.errors import InputError, require_extra
from tidygym.instructions import parse_instruction

ROOT = Path(__file__).parents[2]
PROGRAM = str(Path(sys.executable).with_name("tidygym"))


@pytest.mark.parametrize("task", ["reach", "pickplace", "stow", "rearrange", "unshelve", "picktool"])
def test_demo_succeeds_and_writes_video(run_cli, sparse_video, tmp_path, task):
    status, result, _ = run_cli(
        "demo", "--task", task, "--set", "render_quality=fast", "--out", tmp_path / "-my vidéo"
    )
    assert status == 0 and result["success"]
    frames = imageio_ffmpeg.read_frames(result["video"])
    assert next(frames)["size"] == (1280, 480)
    assert np.frombuffer(next(frames), np.uint8).std() > 20
    frames.close()


def test_demo_defaults_to_tidy_unless_given_model_or_meshes(run_cli, tmp_path):
    options = ("--set", "max_episode_steps=2", "render_quality=fast", "--out", tmp_path)
    result = run_cli("demo", "--agent", "idle", *options)[1]
    assert Path(result["video"]) == tmp_path / "tidy.mp4" and parse_instruction(result["instruction"])
    for arguments in ({"agent": "learned"}, {"agent": "runs/stow"}, {"furniture": Path("shelf.stl")}):
        assert demo.Args(**arguments).get_env_id() == "tidygym/Stow-v0"


def test_annotate_reports_volumes_and_writes_image(run_cli, tmp_path, export_mesh, capfd, monkeypatch):
    path = export_mesh("bookshelf", tmp_path / "[bold]shelf.stl")
    status, result, _ = run_cli("annotate", path)
    assert status == 0 and len(result["volumes"]) == len(
        build_procedural_shape("bookshelf", "val", 3).volumes
    )
    monkeypatch.chdir(tmp_path)
    assert main(["annotate", path.name]) == 0
    assert "[bold]shelf-volumes.png" in capfd.readouterr().out
    assert Image.open("[bold]shelf-volumes.png").size == (1280, 640)


def test_evaluate_runs_oracle_on_custom_task_and_prints_only_json():
    command = [PROGRAM, "evaluate", "line_up:LineUp-v0", "--episodes", "12", "--jobs", "2", "--json"]
    process = subprocess.run(command, cwd=ROOT / "examples", capture_output=True, text=True, check=True)
    assert json.loads(process.stdout)["success_rate"] > 0.9


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["annotate", "missing.stl"], "does not exist"),
        (["annotate", ROOT / "README.md"], "'.stl'"),
        (["evaluate", "tidygym/Stwo-v0"], "tidygym/Stow-v0"),
        (["evaluate", "CartPole-v1"], "not a tidygym"),
        (["evaluate", "tidygym/Stow-v0", "--agent", "clever"], "'oracle'"),
        (["evaluate", "tidygym/Stow-v0", "--episodes", "0"], "episodes"),
        (["evaluate", "tidygym/Stow-v0", "--set", "count=1.5"], "count"),
        (["evaluate", "tidygym/Stow-v0", "--set", "cell=3"], "must be a path"),
        (["evaluate", "tidygym/Stow-v0", "--set", "furniture=3"], "must be a path"),
        (["evaluate", "tidygym/Stow-v0", "--set", "height=tall"], "metres"),
        (["evaluate", "tidygym/Stow-v0", "--set", "max_episode_steps=x"], "whole number"),
        (["demo", "--task", "dust"], "'stow'"),
        (["demo", "--furniture", ROOT / "tests"], "no furniture meshes"),
    ],
)
def test_invalid_input_reports_error_and_writes_no_files(
    run_cli, tmp_path, monkeypatch, arguments, expected_message
):
    monkeypatch.chdir(tmp_path)
    status, result, stderr = run_cli(*arguments)
    assert (
        status == 2
        and expected_message in stderr
        and expected_message in result["error"]
        and not list(tmp_path.iterdir())
    )


@pytest.mark.parametrize("command", COMMANDS)
def test_help_imports_no_heavy_modules(command):
    code = (
        f"import sys; from tidygym.cli.main import main\ntry: main([{command!r}, '--help'])\n"
        "finally: assert not {'numpy', 'gymnasium', 'torch'} & set(sys.modules)"
    )
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert process.returncode == 0 and "--help" in process.stdout, process.stderr


def test_failed_demo_reports_cause(run_cli, sparse_video, tmp_path):
    status, result, _ = run_cli("demo", "--task", "pickplace", "--agent", "idle", "--out", tmp_path)
    assert status == 0 and not result["success"] and "box not moved" in result["why"]


@pytest.mark.parametrize(
    ("origin", "expected_command"),
    [
        ({"url": "file:///src", "dir_info": {}}, 'pip install ".[learn]"'),
        ({"url": "file:///a.whl", "archive_info": {}}, "pip install 'tidygym[learn] @ file:///a.whl'"),
        ({"url": "file:///repo", "vcs_info": {}}, "pip install 'tidygym[learn] @ git+file:///repo'"),
    ],
)
def test_missing_extra_error_gives_install_command_for_package_origin(monkeypatch, origin, expected_command):
    monkeypatch.setattr("importlib.metadata.PathDistribution.read_text", lambda *_: json.dumps(origin))
    with pytest.raises(InputError, match=re.escape(expected_command)), require_extra("learn", "training"):
        raise ModuleNotFoundError(name="torch")
