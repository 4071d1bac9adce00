import json
import shutil
from importlib.resources import files
from itertools import count
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from tidygym.datasets.generation import generate_dataset
from tidygym.datasets.settings import Settings
from tidygym.datasets.source import Source
from tidygym.perception.backbones import add_input_channels, create_backbone, freeze_backbone
from tidygym.perception.objects import WEIGHTS_PATH, ObjectDetector
from tidygym.perception.objects.encoding import compute_depth_features
from tidygym.training import loop, onnx_files, relations
from tidygym.training.muon import compute_polar_factors
from tidygym.training.objects import run


@given(st.integers(2, 40), st.integers(2, 40), st.integers(0, 99))
def test_orthogonalization_preserves_singular_vectors_and_equalizes_singular_values(
    row_count, column_count, seed
):
    u, singular_values, vh = torch.linalg.svd(
        torch.randn(row_count, column_count, generator=torch.manual_seed(seed)), full_matrices=False
    )
    matrix = u * (singular_values + 1) @ vh
    factor, transposed_factor = compute_polar_factors([matrix, 1e-4 * matrix.T])
    torch.testing.assert_close(factor, transposed_factor.T, atol=0.01, rtol=0)
    projected = u.T @ factor @ vh.T
    assert (projected - projected.diag().diag()).abs().max() < 0.01
    assert 0.6 < projected.diag().min() <= projected.diag().max() < 1.25


def test_object_network_outputs_match_in_torch_and_onnx_runtime():
    frame = Source(Settings("tabletop", 0, "val"))[0][0].frame
    inputs = (
        frame.rgb[None, 128:352, 160:480].copy(),
        compute_depth_features(frame.depth[128:352, 160:480], 580.0)[None],
    )
    with torch.no_grad():
        expected_outputs = run.load_network(WEIGHTS_PATH)[0](*map(torch.from_numpy, inputs))
    for actual, expected in zip(ObjectDetector().model(*inputs), expected_outputs, strict=True):
        assert len(actual) > 100 and np.allclose(actual, expected, atol=5e-3)
    assert b".py" not in WEIGHTS_PATH.read_bytes()[:300_000] + WEIGHTS_PATH.read_bytes()[-5000:]


@pytest.mark.parametrize(
    ("name", "parameter_millions"),
    [("resnet18", 11.18), ("resnet50", 23.51), ("resnet101", 42.5), ("vgg16", 14.72)],
)
def test_backbone_has_published_parameter_count(name, parameter_millions):
    with torch.device("meta"):
        backbone = create_backbone(name, pretrained=False)
        assert sum(p.numel() for p in backbone.parameters()) / 1e6 == pytest.approx(
            parameter_millions, abs=0.01
        )
        add_input_channels(backbone, 2)
        channel_count = backbone.feature_info.channels()[-1]
        assert backbone(torch.zeros(2, 5, 64, 64))[-1].shape == (2, channel_count, 2, 2)
    # Checkpoints depend on these state-dict keys.
    assert (
        "features.28.weight" if name == "vgg16" else "layer4.0.downsample.1.bias"
    ) in backbone.state_dict()


@pytest.fixture
def untrained_backbone(monkeypatch):
    """Avoid the download of ImageNet weights."""
    monkeypatch.setattr(
        relations, "create_backbone", lambda name, pretrained: create_backbone(name, pretrained=False)
    )


def test_shipped_relation_network_outputs_match_in_torch_and_onnx_runtime(untrained_backbone):
    path = files("tidygym.perception.changes") / "relations.onnx"
    session = onnxruntime.InferenceSession(path)
    network = relations._RelationNetwork(session.get_modelmeta().custom_metadata_map["backbone"])
    freeze_backbone(network.backbone)
    network.load_state_dict(onnx_files.read_state_dict(path))
    crops = (
        np.random.default_rng(0)
        .integers((256, 256, 256, 2, 2), size=session.get_inputs()[0].shape)
        .astype(np.uint8)
    )
    with torch.no_grad():
        assert np.allclose(
            network(torch.from_numpy(crops)), session.run(None, {"crops": crops})[0], atol=1e-3
        )


@pytest.fixture
def yolo_directory(tmp_path):
    """A YOLO segmentation data set of yellow stars on a blue background."""
    for subdirectory in ("images", "labels"):
        (tmp_path / "data" / subdirectory).mkdir(parents=True)
    for index in range(8):
        angles, image = np.arange(10) * np.pi / 5 + index, Image.new("RGB", (640, 480), (30, 60, 160))
        vertices = (200 + 30 * index, 240) + np.resize((70, 35), (2, 10)).T * np.column_stack(
            [np.cos(angles), np.sin(angles)]
        )
        ImageDraw.Draw(image).polygon(list(map(tuple, vertices)), (250, 220, 30))
        image.save(tmp_path / "data" / "images" / f"{index}.jpg")
        (tmp_path / "data" / "labels" / f"{index}.txt").write_text(
            "0 " + " ".join(map(str, (vertices / (640, 480)).ravel())) + "\r\n"
        )
    (tmp_path / "data" / "data.yaml").write_text("names:\n  0: star\n")
    return tmp_path / "data"


def test_fine_tuning_learns_new_class(run_cli, yolo_directory, tmp_path, monkeypatch):
    # Advance time by 0.1 s per call, so that 0.2 minutes is 60 training steps on any machine.
    ticks = count()
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: next(ticks) / 10))
    monkeypatch.setattr(run, "_PIXELS_PER_BATCH", 90_000)
    monkeypatch.setattr(run, "_INITIAL_SCENE_COUNT", 6)
    monkeypatch.setattr(run, "_STEPS_PER_SCENE", 20)
    monkeypatch.setattr(run, "_FINE_TUNING_LEARNING_RATE", 1.5e-3)
    assert run_cli("score", "objects", yolo_directory)[1]["map_50"] == 0
    assert (
        run_cli(
            "train",
            "objects",
            "--data",
            yolo_directory,
            "--share",
            0.8,
            "--out",
            tmp_path / "run",
            "--minutes",
            0.2,
        )[0]
        == 0
    )
    result = run_cli("score", "objects", yolo_directory, "--model", tmp_path / "run")[1]
    assert result["images"] == 1 and result["ap_50"]["star"] > 0.9

    # Photo 0 was trained on, and its copy has a held-out name.
    shutil.copy(yolo_directory / "images/0.jpg", yolo_directory / "images/8.jpg")
    result = run_cli("score", "objects", yolo_directory, "--model", tmp_path / "run", "--split", "test")[1]
    assert (result["images"], result["excluded_training_items"], result["held_out"]) == (1, 1, True)
    (yolo_directory / "data.yaml").write_text("names: [moon]")
    options = ("--data", yolo_directory, "--share", 0.8, "--out", tmp_path / "run", "--minutes", 0.2)
    assert "other data" in run_cli("train", "objects", *options)[1]["error"]


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ("0 0.5 0.5 0.2 0.2", "is a box"),
        ("0 a b", "not a list of numbers"),
        ("3 0 0 1 0 1 1", "class 3"),
        ("0 5 5 90 5 90 90", "from 0 to 1"),
    ],
)
def test_invalid_yolo_label_error_names_file_and_line(run_cli, yolo_directory, line, expected_message):
    (yolo_directory / "labels" / "2.txt").write_text(line)
    error = run_cli("score", "objects", yolo_directory)[1]["error"]
    assert expected_message in error and "2.txt, line 1" in error


def test_relation_network_trains_and_scores_pairs(run_cli, tmp_path, untrained_backbone, monkeypatch):
    ticks = count()  # 0.25 minutes is 30 steps
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: next(ticks) / 4))
    monkeypatch.setattr(relations, "_BATCH_SIZE", 16)
    generate_dataset(Settings("pairs", 1, "train"), 8, ["native"], tmp_path / "data", jobs=1)
    status, result, _ = run_cli(
        "train", "relations", "--data", tmp_path / "data", "--out", tmp_path / "run", "--minutes", 0.25
    )
    options = ("--split", "train", "--method", "network", "--relations", tmp_path / "run")
    assert (
        status == 0
        and result["relation"] < 1.1
        and run_cli("score", "changes", tmp_path / "data", *options)[1]["pairs"] == 8
    )


def test_trained_pattern_classifier_detects_stack(run_cli, tmp_path):
    assert run_cli("train", "patterns", "--scenes", 3, "--out", tmp_path)[0] == 0
    Image.new("RGB", (640, 480)).save(tmp_path / "a.png")
    (tmp_path / "b.json").write_text(json.dumps([[10, y, 200, y + 30] for y in (10, 40, 70)]))
    result = run_cli(
        "detect", "patterns", tmp_path / "a.png", "--boxes", tmp_path / "b.json", "--classifier", tmp_path
    )[1]
    assert [group["pattern"] for group in result["groups"]] == ["stacked"]
    assert "exists already" in run_cli("train", "patterns", "--out", tmp_path)[1]["error"]
