import math
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from tidygym.datasets.formats.votenet import convert_boxes_to_rows
from tidygym.geometry import Box
from tidygym.perception.baseline_network import NetworkSpec
from tidygym.perception.storage.networks import POINT_NETWORKS, fcaf3d, votenet
from tidygym.perception.storage.networks import sparse_convolution as sparse
from tidygym.perception.storage.networks.box_geometry import compute_box_ious
from tidygym.perception.storage.networks.point_network import sample_cloud
from tidygym.perception.storage.networks.pointnet import (
    pool_neighbours,
    query_balls,
    query_tensor_balls,
    sample_farthest_points,
)
from tidygym.perception.storage.networks.rsff import MODULES
from tidygym.training import baselines, loop, points


@pytest.fixture(autouse=True)
def _fake_clock(monkeypatch):
    """Make one minute 60 training steps on any machine. Use small batches of small clouds."""
    ticks = count()
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: next(ticks) / 2))

    def train_on_small_batches(network, *arguments):
        network.batch_size, network.learning_rate = 2, 0.01
        return baselines.train_baseline(network, *arguments)

    monkeypatch.setattr(points, "train_baseline", train_on_small_batches)
    config = replace(
        votenet._CONFIGS["small"],
        point_count=600,
        center_counts=(128, 64, 32, 16),
        width=48,
        proposal_count=32,
    )
    monkeypatch.setitem(votenet._CONFIGS, "small", replace(config, radii=(0.15, 0.4, 0.8, 1.2)))
    monkeypatch.setitem(
        fcaf3d._CONFIGS, "small", replace(fcaf3d._CONFIGS["small"], point_count=600, max_parent_count=40)
    )


def write_scenes(directory, class_names):
    """Write two scenes of two boxes in VoteNet's format. The first box has the first class, the other the last."""
    (directory / "train").mkdir(parents=True)
    (directory / "classes.txt").write_text("\n".join(class_names))
    for index, offset in enumerate((0.3, -0.3)):
        boxes = [
            Box(np.array([-0.6, 2, -0.8]), np.array([0.7, 0.3, 0.3]), 0.7),
            Box(np.array([0.6, 2 + offset, -0.65]), np.array([0.5, 0.25, 0.6]), -0.4),
        ]
        cloud = np.concatenate([box.sample_surface(0.04) for box in boxes])
        np.savez(directory / f"train/{index}_pc.npz", pc=cloud)
        rows = convert_boxes_to_rows([*zip(boxes, (0, len(class_names) - 1), strict=True)])
        np.save(directory / f"train/{index}_bbox.npy", rows)
    return directory


@pytest.mark.parametrize(
    ("model", "class_names", "minutes"),
    [("votenet", ["storage"], 1.3), ("rsff", ["bench", "stool"], 1.3), ("fcaf3d", ["bench", "stool"], 0.7)],
)
def test_network_overfits_two_scenes(run_cli, tmp_path, monkeypatch, model, class_names, minutes):
    monkeypatch.setattr(
        points, "augment_example", lambda cloud, boxes, *rest: (sample_cloud(cloud, *rest), boxes)
    )
    data, run = write_scenes(tmp_path / "data", class_names), tmp_path / "run"
    assert (
        run_cli("train", "storage", "--model", model, "--data", data, "--out", run, "--minutes", minutes)[0]
        == 0
    )
    result = run_cli("score", "storage", data, "--split", "train", "--model", run)[1]
    assert [*result["classes"]] == class_names
    assert all(row["ap_50"] > 0.7 for row in result["classes"].values()), result["classes"]
    result = run_cli(
        "detect", "storage", data / "train/0_pc.npz", "--up", "z", "--model", run, "--min-score", 0.2
    )[1]
    assert {volume["category"] for volume in result["volumes"]} == set(class_names)


def test_network_trains_on_scannet_export_with_custom_classes(run_cli, tmp_path):
    (scans := tmp_path / "scans").mkdir()
    np.save(scans / "scene0000_00_vert.npy", np.random.default_rng(0).uniform(-2, 2, (3000, 6)))
    np.save(scans / "scene0000_00_bbox.npy", [[0, 0, 0, 1, 2, 1, 39], [1, 1, 0, 0.5, 0.5, 1, 5]])
    run = tmp_path / "run"
    assert (
        run_cli("train", "storage", "--model", "fcaf3d", "--data", scans, "--out", run, "--minutes", 0.01)[0]
        == 0
    )
    result = run_cli("score", "storage", scans, "--split", "train", "--model", run)[1]
    assert result["boxes"] == 2 and [*result["classes"]] == ["39", "5"]
    assert "classes" in run_cli("score", "storage", scans)[2]


@pytest.mark.parametrize(
    ("name", "modules"), [("votenet", ()), *(("rsff", (module,)) for module in MODULES), ("fcaf3d", ())]
)
def test_paper_size_decodes_boxes_of_ten_classes(name, modules):
    network = POINT_NETWORKS[name](NetworkSpec(name, "paper", "abcdefghij", modules)).eval()
    cloud = 0.3 * np.random.default_rng(0).random((1, 2048, 4), np.float32)
    with torch.no_grad():
        boxes, scores = network.decode_boxes(
            network(network.convert_to_tensors(network.prepare_inputs(cloud)))
        )
    assert boxes.shape[1] == 7 and scores.shape == (len(boxes), 10) and (boxes[:, 3:6] > 0).all()
    assert tuple(module for module in MODULES if getattr(network, module, None)) == modules


@given(st.integers(0, 999), st.floats(-4, 4))
@settings(max_examples=20)
def test_augmented_box_contains_the_augmented_points(seed, yaw):
    box = Box(np.array([0.5, 2, 1]), np.array([1, 0.2, 0.5]), yaw)
    boxes = np.array([[*box.center, *box.size, yaw, 0]])
    cloud, (row,) = points.augment_example(box.compute_corners(), boxes, 8, np.random.default_rng(seed))
    assert Box(row[:3], row[3:6], row[6]).contains_points(cloud[:, :3], 1e-5).all()


@given(st.floats(-1.2, 1.2), st.integers(0, 3))
def test_volume_has_one_target_at_any_quarter_turn(yaw, turn_count):
    expected = Box(np.array([0, 2, -1]), np.array([1, 0.3, 0.5]), yaw)
    size = expected.size[[1, 0, 2]] if turn_count % 2 else expected.size
    actual = points.orient_volume(Box(expected.center, size, yaw + turn_count * math.pi / 2))
    assert actual.compute_corners() == pytest.approx(expected.compute_corners())


box_rows = st.tuples(*[st.floats(-0.5, 0.5)] * 3, *[st.floats(0.1, 2)] * 3, st.floats(-4, 4))


@given(box_rows, box_rows)
def test_differentiable_iou_matches_polygon_clipping(first, second):
    for other in (second, first):
        boxes = [Box(np.array(row[:3]), np.array(row[3:6]), row[6]) for row in (first, other)]
        rows = torch.tensor([first, other], dtype=torch.float64, requires_grad=True)
        (iou := compute_box_ious(rows[:1], rows[1:])).backward()
        assert iou.item() == pytest.approx(1 if other is first else boxes[0].compute_iou(boxes[1]), abs=2e-3)
        assert rows.grad.isfinite().all()


@pytest.mark.parametrize("stride", [1, 2])
def test_sparse_convolution_and_its_gradients_match_dense_convolution(stride):
    torch.manual_seed(0)
    is_occupied = torch.rand(2, 6, 6, 6) < 0.3
    clouds = [sparse.encode_voxels(mask.nonzero().numpy()[None] + 0.5, 1.0)[0] for mask in is_occupied]
    keys = np.concatenate([clouds[0], clouds[1] + (1 << 48)])
    output_keys = keys if stride == 1 else sparse.find_parents(keys, 1)[0]
    pairs = sparse.create_kernel_map(keys, output_keys, 1)
    pairs = pairs._make([*(sparse.PairIndex(*map(torch.from_numpy, side)) for side in pairs[:2]), pairs[2]])
    features, weights = (
        torch.randn(len(keys), 3, requires_grad=True),
        torch.randn(27, 3, 4, requires_grad=True),
    )
    actual = sparse._SparseConvolution.apply(features, weights, pairs)

    grid = torch.zeros(2, 6, 6, 6, 3).index_put((is_occupied,), features).movedim(-1, 1)
    dense = functional.conv3d(grid, weights.permute(2, 1, 0).unflatten(2, (3, 3, 3)), None, stride, 1)
    batch_indices, centers = sparse.decode_voxels(output_keys, stride, 1.0)
    expected = dense.movedim(1, -1)[batch_indices, *(centers // stride).astype(int).T]
    gradients = (
        torch.autograd.grad(result.square().sum(), (features, weights)) for result in (actual, expected)
    )
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)


def test_sampling_and_grouping_match_their_definitions():
    cloud = np.random.default_rng(0).random((1, 301, 3), np.float32)
    indices = sample_farthest_points(cloud, 20)[0]
    distances = np.linalg.norm(cloud[0, indices, None] - cloud[0], axis=2)
    assert indices[1:].tolist() == np.minimum.accumulate(distances).argmax(axis=1)[:-1].tolist()
    for actual, row in zip(query_balls(cloud, cloud[:, indices], 0.25, 8)[0], distances, strict=True):
        inside = np.flatnonzero(row < 0.25).tolist()
        assert actual.tolist() == (inside + inside[:1] * 8)[:8]
    balls = query_tensor_balls(torch.tensor(cloud), torch.tensor(cloud[:, indices]), 0.25, 8)
    assert balls.tolist() == query_balls(cloud, cloud[:, indices], 0.25, 8).tolist()
    assert pool_neighbours(features := torch.randn(2, 5, 4, 3)).equal(features.amax(2))


def test_batches_do_not_depend_on_loader_threads():
    batches = []
    for thread_count in (0, 3):
        with baselines.open_batch_loader(lambda rng: [rng.random()], 1, thread_count) as load_batch:
            batches.append([load_batch(index) for index in range(5, 12)])
    assert batches[0] == batches[1] and len({value for (value,) in batches[0]}) == 7
