"""Label lookup and splits of user data, and the exclusion of training items from scores."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tidygym.datasets.formats.native import Dataset
from tidygym.datasets.generation import generate_dataset
from tidygym.datasets.labelled_images import open_labelled_images
from tidygym.datasets.labelled_scans import open_labelled_scans
from tidygym.datasets.settings import Settings
from tidygym.datasets.splits import select_split
from tidygym.errors import InputError
from tidygym.io.camera_files import write_calibration
from tidygym.training.fingerprints import DatasetFingerprint

RELEASED_MODELS = Path(__file__).parents[1] / "stored_formats/version_1/models"
POLYGON = "0 0.1 0.1 0.9 0.1 0.5 0.9\n"
# Of the names 0 to 9, these two are held out. A change to this set moves users' photos between splits.
HELD_OUT_NAMES = ["2", "8"]


def write_files(root, contents_by_name):
    """Write each text, or for an integer, a noise image with that seed."""
    for name, contents in contents_by_name.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(contents, int):
            Image.fromarray(np.random.default_rng(contents).integers(0, 256, (48, 64, 3), "u1")).save(
                root / name
            )
        else:
            (root / name).write_text(contents, newline="")


def write_photos(root, indices, image_pattern="images/{}.png", label_pattern="labels/{}.txt"):
    write_files(root, {image_pattern.format(index): index for index in indices})
    write_files(
        root, {label_pattern.format(index): POLYGON for index in indices} | {"data.yaml": "names: [star]"}
    )


def list_names(path, split):
    return [photo.stem for photo in open_labelled_images(path, split).files]


@pytest.mark.parametrize(
    ("image_pattern", "label_pattern"),
    [
        ("images/{}.png", "labels/{}.TXT"),
        ("images/{}.png", "Labels/{}.txt"),
        ("images/{}.png", "images/{}.txt"),
        ("Images/IMG{}.PNG", "LABELS/img{}.Txt"),
        ("{}.png", "{}.txt"),
        ("{}.png", "labels/{}.png.txt"),
        ("photos/{}.png", "labels/{}.txt"),
        ("images/day 1/a.b{}.png", "labels/day 1/a.b{}.txt"),
        ("images/train/{}.png", "Labels/Train/{}.txt"),
        ("images/train/{}.png", "labels/{}.txt"),
        ("Train/images/{}.png", "Train/Labels/{}.txt"),
        ("train/{}.png", "train/{}.txt"),
    ],
)
def test_labels_are_found_in_each_layout(tmp_path, image_pattern, label_pattern):
    write_photos(tmp_path, range(3), image_pattern, label_pattern)
    samples = open_labelled_images(tmp_path, "all")
    assert [[item.category for item in sample.objects] for sample in samples] == [["star"]] * 3


@pytest.mark.parametrize(
    ("config", "lists"),
    [
        (
            "train: a.txt\nval: b.txt",
            {"a.txt": "./images/a/0.png\n./images/a/1.png", "b.txt": "./images/b/2.png"},
        ),
        (
            "train: lists/a.txt\nvalidation: lists/b.txt",
            {
                "lists/a.txt": "\ufeffC:\\set\\images\\a\\0.png\r\n\r\ndata/images/a/1.png \r\n",
                "lists/b.txt": "b/2.png",
            },
        ),
        ("train: images/a\nval: images/b\ntest:", {}),
        ("train: ../images/a\nval: ../images/b\ntest: ../test/images", {}),
        ("path: /absent/set\ntrain: images/a\nval: /absent/set/images/b", {}),
        ("path: images\ntrain: [a/0.png, a/1.png]\nval: [b]", {}),
    ],
)
def test_config_defines_the_splits(tmp_path, config, lists):
    write_photos(tmp_path, (0, 1), "images/a/{}.png", "labels/a/{}.txt")
    write_photos(tmp_path, (2,), "images/b/{}.png", "labels/b/{}.txt")
    write_photos(tmp_path, (3,), "images/unlisted/{}.png", "labels/unlisted/{}.txt")
    write_files(tmp_path, lists | {"data.yaml": f"names: [star]\n{config}"})
    assert [list_names(tmp_path, split) for split in ("train", "val", None)] == [["0", "1"], ["2"], ["2"]]
    (tmp_path / "data.yaml").rename(tmp_path / "stars.yml")
    assert list_names(tmp_path, "train") == list_names(tmp_path / "stars.yml", "train") == ["0", "1"]


@pytest.mark.parametrize(
    ("files", "expected_message"),
    [
        ({"images/0.png": 0, "annotations/0.txt": POLYGON}, "has a label file"),
        ({"images/0.png": 0, "labels/0.txt": ""}, "have no labels"),
        ({"images/0.png": 0, "data.yaml": "names: [a]\ntrain: absent.txt"}, "absent.txt"),
        (
            {"images/0.png": 0, "a.txt": "images/1.png", "data.yaml": "names: [a]\ntrain: a.txt"},
            "images/1.png",
        ),
    ],
)
def test_training_refuses_missing_labels_and_photos(run_cli, tmp_path, files, expected_message):
    write_files(tmp_path / "data", {"data.yaml": "names: [a]"} | files)
    status, result, _ = run_cli("train", "objects", "--data", tmp_path / "data", "--out", tmp_path / "run")
    assert status == 2 and expected_message in result["error"] and not (tmp_path / "run").exists()


@given(*[st.sets(st.integers().map(str), min_size=12)] * 2)
def test_split_is_a_partition_that_added_names_do_not_change(names, added_names):
    train, test = (set(select_split(sorted(names), split, str)) for split in ("train", "test"))
    assert train | test == names and not train & test
    assert set(select_split(sorted(names | added_names), "test", str)) & names == test


def test_added_photo_moves_no_other(tmp_path):
    write_photos(tmp_path, range(1, 10))
    assert list_names(tmp_path, None) == HELD_OUT_NAMES
    write_photos(tmp_path, [0])
    assert list_names(tmp_path, None) == HELD_OUT_NAMES and list_names(tmp_path, "train") == list("01345679")


@pytest.mark.parametrize(
    "changes",
    [{"images/0.png": 99}, {"labels/0.txt": POLYGON.replace("0.5", "0.7")}, {"data.yaml": "names: [moon]"}],
)
def test_fingerprint_depends_on_content_but_not_on_location(tmp_path, changes):
    write_photos(tmp_path / "a", range(2))
    shutil.copytree(tmp_path / "a", tmp_path / "b")

    def compute_fingerprint(name):
        return DatasetFingerprint.from_samples(open_labelled_images(tmp_path / name, "train")).digest

    assert compute_fingerprint("a") == compute_fingerprint("b")
    write_files(tmp_path / "b", changes)
    assert compute_fingerprint("a") != compute_fingerprint("b")


def test_released_model_is_scored_on_the_photos_that_its_version_held_out(run_cli, tmp_path):
    write_photos(tmp_path, range(10))
    write_files(tmp_path, {f"labels/{index}.txt": "" for index in range(10) if index not in (1, 5, 9)})
    result = run_cli("score", "objects", tmp_path, "--model", RELEASED_MODELS / "objects.onnx")[1]
    assert (result["images"], result["objects"], result["held_out"]) == (3, 3, None)


@pytest.fixture(scope="module")
def native_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("native")
    generate_dataset(
        Settings("storage", 2, "train", kind="paper", image_size=(160, 120)), 7, ["native"], directory, jobs=1
    )
    return directory


def write_frames(directory, samples):
    for sample in samples:
        (frame_directory := directory / str(sample.scene)).mkdir(parents=True)
        Image.fromarray(np.rint(1000 * sample.frame.depth).astype("u2")).save(frame_directory / "depth.png")
        write_calibration(path := frame_directory / "truth.json", sample.frame.intrinsics)
        labels = {
            "world_from_camera": sample.frame.world_from_camera.tolist(),
            "volumes": [volume.box.to_json() for volume in sample.volumes],
            "units_per_metre": 1000,
        }
        path.write_text(json.dumps(json.loads(path.read_text()) | labels))
    return directory


def test_label_directory_is_partitioned(native_directory, tmp_path):
    directory = shutil.copytree(native_directory / "native", tmp_path / "labels")
    (directory / "format.json").write_text(json.dumps(Dataset(directory).header | {"unsplit": True}))
    assert [len(open_labelled_scans(directory, split)) for split in ("train", "test", None)] == [6, 1, 7]
    with pytest.raises(InputError, match="--split all"):
        open_labelled_scans(native_directory, None)


def test_storage_model_is_bound_to_its_training_frames(run_cli, native_directory, tmp_path):
    frames, run = write_frames(tmp_path / "frames", Dataset(native_directory)[:4]), tmp_path / "run"
    command = ("train", "storage", "--model", "votenet", "--minutes", 0.001, "--out", run, "--data")
    assert run_cli(*command, frames)[1]["items"] == 3
    assert run_cli("score", "storage", frames)[1]["scans"] == 4
    result = run_cli("score", "storage", frames, "--model", run)[1]
    assert (result["scans"], result["excluded_training_items"]) == (1, 3)
    result = run_cli("score", "storage", native_directory, "--model", run, "--split", "all")[1]
    assert (result["scans"], result["excluded_training_items"]) == (4, 3)

    moved_frames = frames.rename(tmp_path / "moved")
    shutil.rmtree(moved_frames / "2")
    assert "trained on all 3" in run_cli("score", "storage", moved_frames, "--model", run)[1]["error"]
    assert (
        run_cli("score", "storage", moved_frames, "--model", run, "--split", "train")[1]["held_out"] is False
    )
    assert run_cli(*command, moved_frames)[0] == 0
    labels = json.loads((path := moved_frames / "0/truth.json").read_text())
    labels["volumes"][0]["size"][0] += 0.01
    path.write_text(json.dumps(labels))
    assert "other data" in run_cli(*command, moved_frames)[1]["error"]

    checkpoint = torch.load(run / "checkpoint.pt")
    del checkpoint["data_digests"], checkpoint["options"]
    torch.save(checkpoint, run / "checkpoint.pt")
    assert "did not record its data" in run_cli(*command, moved_frames)[1]["error"]


def test_frames_without_storage_count_false_positives(run_cli, native_directory, tmp_path):
    frames = write_frames(tmp_path, Dataset(native_directory)[:2])
    labelled_result = run_cli("score", "storage", frames)[1]
    true_positive_count = round(labelled_result["default_recall_25"] * labelled_result["boxes"])
    for path in frames.glob("*/truth.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"volumes": []}))
    status, result, _ = run_cli("score", "storage", frames)
    assert status == 0 and result["empty_scans"] == 2 and result["ap_25"] is None
    assert result["false_positives"] == true_positive_count + labelled_result["false_positives"] > 0
