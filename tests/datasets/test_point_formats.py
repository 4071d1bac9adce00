import io
import pickle
import runpy
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from tidygym.datasets.formats.mmdet3d import Mmdet3dWriter
from tidygym.datasets.formats.native import Dataset
from tidygym.datasets.formats.votenet import VoteNetWriter
from tidygym.datasets.generation import generate_dataset
from tidygym.datasets.settings import Settings
from tidygym.datasets.source import Source
from tidygym.geometry import CORNER_SIGNS, Box, invert_transform, transform_points
from tidygym.sample import Volume
from tidygym.shape import CATEGORIES


@pytest.fixture(scope="module")
def storage_sample():
    return Source(Settings("storage", image_size=(64, 48)))[0][0]


@given(yaw=st.floats(-3.1, 3.1))
def test_3d_formats_preserve_non_square_box_at_any_yaw(storage_sample, yaw):
    frame = storage_sample.frame
    box = Box(frame.compute_world_points()[900].astype(float), np.array([1.2, 0.3, 0.5]), yaw)
    views, settings = [replace(storage_sample, volumes=[Volume(box)])], Settings("storage")
    expected_pixels = (
        frame.intrinsics.matrix
        @ transform_points(invert_transform(frame.world_from_camera), box.compute_corners()).T
    )
    (entry,) = Mmdet3dWriter(settings).encode_scene(views)[1]["entries"]
    files, _ = VoteNetWriter(settings).encode_scene(views)
    votenet_box = np.load(io.BytesIO(files["train/000000_bbox.npy"]))[0]
    mmdet3d_box = np.array(entry["instances"][0]["bbox_3d"])
    for center, half_size, heading in (
        (votenet_box[:3], votenet_box[3:6], -votenet_box[6]),
        (mmdet3d_box[:3], mmdet3d_box[3:6] / 2, mmdet3d_box[6]),
    ):
        corners = Rotation.from_euler("z", heading).apply(CORNER_SIGNS * half_size) + center
        assert np.allclose(entry["images"]["CAM0"]["depth2img"] @ corners.T, expected_pixels, atol=1e-6)
    cloud, votes = (
        np.load(io.BytesIO(files[f"train/000000_{name}.npz"]))[key]
        for name, key in (("pc", "pc"), ("votes", "point_votes"))
    )
    has_vote = votes[:, 0] == 1
    assert (
        has_vote
        == Box(votenet_box[:3], 2 * votenet_box[3:6], -votenet_box[6]).contains_points(cloud[:, :3], 0.035)
    ).all() and has_vote.any()
    assert np.allclose(
        cloud[has_vote, None, :3] + votes[has_vote, 1:].reshape(-1, 3, 3), votenet_box[:3], atol=1e-5
    )


def test_mmdet3d_infos_use_builtin_types_and_reference_existing_files(get_dataset):
    root = get_dataset("storage")[0] / "mmdet3d"
    infos = pickle.loads((root / "sunrgbd_infos_train.pkl").read_bytes())
    assert infos["metainfo"]["categories"] == {"storage": 0} and type(infos["data_list"]) is list
    for entry in infos["data_list"]:
        points = np.fromfile(root / "points" / entry["lidar_points"]["lidar_path"], np.float32).reshape(
            50_000, 6
        )
        assert np.median(points[:, 1]) > 0 and 0 <= points[:, 3:].min() < points[:, 3:].max() <= 1
    assert len(infos["data_list"]) == 3


def test_mmdet3d_object_has_2d_box_of_its_mask(get_dataset):
    directory, _ = get_dataset("tabletop")
    entries = pickle.loads((directory / "mmdet3d/sunrgbd_infos_val.pkl").read_bytes())["data_list"]
    for entry, sample in zip(entries, Dataset(directory, "val"), strict=True):
        assert [(tuple(item["bbox"]), CATEGORIES[item["bbox_label"]]) for item in entry["instances"]] == [
            (instance.box, instance.category) for instance in sample.objects
        ]


@pytest.mark.parametrize(
    ("low", "high", "expected_box"),
    [
        ((0.1, -0.2, 1.0), (0.3, 0.1, 2.0), (34.5, 14, 47, 29)),
        ((0.1, -0.2, -1.0), (0.3, 0.1, 2.0), (34.5, 0, 64, 48)),
    ],
)
def test_mmdet3d_volume_has_2d_box_of_its_part_in_front_of_camera(storage_sample, low, high, expected_box):
    intrinsics = replace(storage_sample.frame.intrinsics, fx=50.0, fy=50.0, cx=31.5, cy=23.5)
    frame = replace(storage_sample.frame, intrinsics=intrinsics, world_from_camera=np.eye(4))
    sample = replace(storage_sample, frame=frame, volumes=[Volume(Box.from_bounds(low, high))])
    (entry,) = Mmdet3dWriter(Settings("storage")).encode_scene([sample])[1]["entries"]
    assert entry["instances"][0]["bbox"] == pytest.approx(expected_box)


def test_votenet_module_extends_stock_configuration_with_training_mean_sizes(
    get_dataset, tmp_path, monkeypatch
):
    root = get_dataset("tabletop")[0] / "votenet"
    (tmp_path / "model_util_sunrgbd.py").write_text(
        "class SunrgbdDatasetConfig:\n    def __init__(self): self.num_class, self.num_heading_bin = 10, 12"
    )
    monkeypatch.setattr(sys, "path", [str(root), *sys.path, str(tmp_path)])
    config = runpy.run_path(str(root / "model_util_sunrgbd.py"))["SunrgbdDatasetConfig"]()
    assert (config.num_class, config.num_size_cluster, config.num_heading_bin) == (28, 28, 12)
    rows = np.concatenate([np.load(path) for path in root.glob("train/*_bbox.npy")])
    for class_index in np.unique(rows[:, 7]):
        name = config.class2type[class_index]
        assert config.type2class[name] == CATEGORIES.index(name) == class_index
        assert np.allclose(
            config.type_mean_size[name], 2 * rows[rows[:, 7] == class_index, 3:6].mean(axis=0), atol=1e-6
        )
    assert config.mean_size_arr.min() > 0 and np.array_equal(
        config.mean_size_arr, np.load(root / "mean_sizes.npz")["arr_0"]
    )


@pytest.mark.parametrize("split", ["train", "test"])
def test_mmdet3d_configuration_enables_only_stored_splits(tmp_path, monkeypatch, split):
    generate_dataset(
        Settings("storage", split=split, kind="paper", image_size=(64, 48)), 1, ["mmdet3d"], tmp_path, 1
    )
    monkeypatch.setattr(sys, "path", sys.path.copy())
    config = runpy.run_path(str(tmp_path / "mmdet3d/votenet_config.py"))
    assert [name for name in ("train", "val", "test") if config[f"{name}_dataloader"]] == [split]
    dataset = config[f"{split}_dataloader"]["dataset"]
    dataset = dataset["dataset"] if split == "train" else dataset
    (entry,) = pickle.loads((tmp_path / "mmdet3d" / dataset["ann_file"]).read_bytes())["data_list"]
    expected_size = np.mean([item["bbox_3d"][3:6] for item in entry["instances"]], axis=0)
    assert np.allclose(config["model"]["bbox_head"]["bbox_coder"]["mean_sizes"], [expected_size], atol=1e-6)
    assert dataset["metainfo"] == {"classes": ("storage",)}
    assert (
        f"class {dataset['type']}("
        in (tmp_path / "mmdet3d" / f"{config['custom_imports']['imports'][0]}.py").read_text()
    )
