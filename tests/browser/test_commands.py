from contextlib import closing
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest
from clicking import remove_camera_pose, simulate_recording

from tidygym.browser import storage
from tidygym.cli import pages, view
from tidygym.datasets.formats.native import Dataset
from tidygym.sim2real.cameras.recording import Recorder, Recording, ReplayCamera
from tidygym.sim2real.labelling.storage_editor import StorageEditor

CELL_FILE = Path(__file__).parents[2] / "examples" / "cells" / "taarlab.toml"


@pytest.fixture
def input_files(tmp_path, monkeypatch, export_mesh):
    monkeypatch.chdir(tmp_path)
    with closing(
        Recorder(
            ReplayCamera([remove_camera_pose(simulate_recording(1, 2, ("box",), "val")[0])]), Path("frames")
        )
    ) as recorder:
        recorder.capture()
    export_mesh("bookshelf", Path("shelf.stl"))
    export_mesh("mug", Path("my mug.ply"))
    Path("cell.toml").write_text(CELL_FILE.read_text().replace('"kinect"', '"replay"\ndevice = "frames"'))


@pytest.mark.parametrize(
    ("command_line", "expected_status"),
    [
        ("view tidygym/Stow-v0", "Step 0"),
        ("view frames", "Frame 0"),
        ("view shelf.stl", "storage volumes"),
        ("label storage frames --out labels", "Not labelled"),
        ("label storage frames/depth/000000.png --camera frames/camera.json --out labels", "Not labelled"),
        ("label poses frames --out labels --models my_mug.ply", "0 pairs"),
        ("label pairs cell.toml --out labels", "Put objects"),
    ],
)
def test_command_serves_page(input_files, run_cli, monkeypatch, command_line, expected_status):
    responses = []

    def fetch_page(page):
        responses.append((page.status_text, build_opener(ProxyHandler({})).open(page.url).status))

    for module in (pages, view):
        monkeypatch.setattr(module, "serve_page", fetch_page)
    assert run_cli(*(argument.replace("_", " ") for argument in command_line.split()), "--port", 0)[0] == 0
    assert expected_status in responses[0][0] and responses[0][1] == 200


def test_camera_options_replace_calibration_of_recording(input_files, run_cli, monkeypatch):
    monkeypatch.setattr(storage, "StoragePage", lambda _, store: StorageEditor(store).mark_no_storage())
    monkeypatch.setattr(pages, "serve_page", lambda _: None)
    command = ["label", "storage", "frames", "--out", "labels", "--port", 0]
    assert run_cli(*command, "--intrinsics", 500, 500, 320, 240, "--depth-scale", 2000)[1]["scenes"] == 1
    frame = Dataset("labels")[0].frame
    assert frame.intrinsics.fx == 500 and np.allclose(2 * frame.depth, Recording("frames")[0].depth)
    status, result, _ = run_cli(*command)
    assert status == 2 and "labelled with intrinsics 500 500 320 240" in result["error"]


def test_recording_without_readable_frame_is_refused(input_files, run_cli):
    Path("frames/depth/000000.png").unlink()
    status, result, _ = run_cli("label", "storage", "frames", "--out", "labels", "--port", 0)
    assert status == 2 and "000000.png" in result["error"] and not Path("labels").exists()
