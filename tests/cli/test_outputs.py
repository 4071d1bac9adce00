import os

import numpy as np
import pytest
from PIL import Image

from tidygym.cli.outputs import lock_directory


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "frames").mkdir()
    for name in ("rgb.png", "frames/depth.png"):
        Image.new("RGB", (64, 48)).save(name)
    np.savez("depth.npz", depth=np.ones((48, 64)))
    (tmp_path / "link.npz").symlink_to("depth.npz")
    os.link("depth.npz", "hard_link.npz")


def read_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("detect objects rgb.png --depth depth.npz --masks depth.npz", "overwrite the input"),
        ("detect objects rgb.png --depth depth.npz --masks link.npz", "overwrite the input"),
        ("detect objects rgb.png --depth hard_link.npz --masks frames/../depth.npz", "overwrite the input"),
        ("detect changes frames/depth.png rgb.png --out rgb.png", "overwrite the input"),
        ("detect objects rgb.png --out same.npz --masks same.npz", "both name"),
        ("score storage frames --out frames/depth.png", "file of the input directory"),
        ("export frames --format coco --out frames", "overwrite the input"),
        ("evaluate tidygym/Reach-v0 --episodes 1000000 --report rgb.png/report.html", "not writable"),
        ("detect objects rgb.png --out frames", "is a directory"),
        ("train agent tidygym/Reach-v0 --out rgb.png", "is not a directory"),
        ("collect tidygym/Reach-v0 --out /proc/demonstrations", "not writable"),
    ],
)
def test_unusable_output_is_rejected_before_any_file_changes(run_cli, tmp_path, command, message):
    tree = read_tree(tmp_path)
    status, result, _ = run_cli(*command.split())
    assert status == 2 and message in result["error"]
    assert read_tree(tmp_path) == tree


@pytest.mark.parametrize(
    "command",
    [
        "generate storage",
        "export frames --format coco",
        "collect tidygym/Reach-v0",
        "train agent tidygym/Reach-v0",
        "train storage",
        "train objects",
        "train patterns",
        "train relations",
        "label storage frames",
        "label poses frames --models mug.ply",
        "label pairs cell.toml",
        "record cell.toml",
        "emulate cell.toml",
        "deploy cell.toml --execute",
    ],
)
def test_locked_directory_is_rejected(run_cli, tmp_path, command):
    with lock_directory(tmp_path / "output"):
        status, result, _ = run_cli(*command.split(), "--out", "output")
    assert status == 2 and "locked by another command" in result["error"]


def test_lock_removes_only_the_empty_directories_that_it_created(tmp_path):
    with lock_directory(tmp_path / "frames/a/b"), lock_directory(tmp_path / "used"):
        (tmp_path / "used/file").touch()
    assert [path.name for path in (tmp_path / "frames").iterdir()] == ["depth.png"]
    assert [path.name for path in (tmp_path / "used").iterdir()] == ["file"]
