import json
import shutil
from pathlib import Path

import pytest

from tidygym.datasets import generation
from tidygym.datasets.generation import WRITER_CLASSES, generate_dataset
from tidygym.datasets.settings import Settings
from tidygym.datasets.source import Source
from tidygym.errors import InputError

SETTINGS = Settings("tabletop", image_size=(64, 48), views=1)
SCENE_COUNT = 3


def generate_scenes(directory):
    return generate_dataset(SETTINGS, SCENE_COUNT, list(WRITER_CLASSES), directory, jobs=1)


@pytest.fixture(scope="module")
def original_directory(tmp_path_factory):
    generate_scenes(directory := tmp_path_factory.mktemp("original"))
    return directory


@pytest.fixture
def directory(original_directory, tmp_path):
    return shutil.copytree(original_directory, tmp_path / "copy")


@pytest.mark.parametrize(
    ("patterns", "expected_indices"),
    [
        ([], []),
        (["native/val/*", "bop/test/000002/mask/*_000000.png"], [1, 2]),
        (["bop/models*/obj_000001.ply"], [0]),
        (["*/*.*", "coco/annotations", "bop/models/models_info.json", "dataset.json"], []),
        (["bop/models_eval/obj_000002.ply"], []),
        (["contact_sheet.png"], [0, 1, 2]),
        (["yolo", ".journal.jsonl"], [0, 1, 2]),
    ],
)
def test_rerun_restores_deleted_files_from_only_the_affected_scenes(
    directory, original_directory, hash_files, monkeypatch, patterns, expected_indices
):
    for pattern in patterns:
        paths = list(directory.glob(pattern))
        assert paths
        for path in paths:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    generated_indices, render_views = [], Source.render_views
    monkeypatch.setattr(
        Source,
        "render_views",
        lambda self, index: generated_indices.append(index) or render_views(self, index),
    )
    assert generate_scenes(directory)["complete"]
    assert hash_files(directory) == hash_files(original_directory) and generated_indices == expected_indices


def test_rerun_keeps_edited_files(directory):
    for name in ("yolo/data.yaml", "yolo/labels/val/000001.txt"):
        (directory / name).write_text("edited")
    (directory / "yolo/images/val/000001.jpg").unlink()
    generate_scenes(directory)
    assert (directory / "yolo/images/val/000001.jpg").exists()
    assert all(
        (directory / name).read_text() == "edited"
        for name in ("yolo/data.yaml", "yolo/labels/val/000001.txt")
    )


def test_scene_that_cannot_be_reproduced_is_not_restored(directory, hash_files, monkeypatch):
    (directory / "yolo/images/val/000001.jpg").unlink()
    expected_hashes = hash_files(directory)
    other_source = Source(Settings("tabletop", seed=1, image_size=(64, 48), views=1))
    monkeypatch.setattr(generation, "_get_source", lambda *_: other_source)
    with pytest.raises(InputError, match=r"scene 1 .* cannot be restored"):
        generate_scenes(directory)
    assert hash_files(directory) == expected_hashes


@pytest.mark.parametrize("is_complete", [False, True])
def test_version_1_dataset_is_never_modified(tmp_path, run_cli, hash_files, caplog, is_complete):
    shutil.copytree(
        Path(__file__).parents[1] / "stored_formats/version_1/storage_dataset", tmp_path, dirs_exist_ok=True
    )
    manifest = json.loads((tmp_path / "dataset.json").read_text())
    (tmp_path / "dataset.json").write_text(json.dumps(manifest | {"complete": is_complete}))
    (tmp_path / "native/train/000001.npz.zst").unlink()
    expected_hashes = hash_files(tmp_path)
    options = "--kind paper --split train --scenes 2 --image-size 96 72 --jobs 1"
    status, _, error = run_cli("generate", "storage", *options.split(), "--out", tmp_path)
    assert status == (0 if is_complete else 2) and "data set of version 1" in error + caplog.text
    assert hash_files(tmp_path) == expected_hashes


def test_test_split_of_training_mesh_is_reported(run_cli, tmp_path, export_mesh):
    options = ("--objects", export_mesh("box", tmp_path / "box.stl"), "--up", "z", "--image-size", 64, 48)
    result = run_cli(
        "generate", "tabletop", *options, "--split", "test", "--scenes", 1, "--out", tmp_path / "out"
    )[1]
    assert result["held_out"] is False
