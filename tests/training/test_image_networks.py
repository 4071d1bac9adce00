import json
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torchvision.ops import box_convert, box_iou, complete_box_iou_loss

from tidygym.camera import Frame
from tidygym.datasets.generation import generate_dataset
from tidygym.datasets.settings import Settings
from tidygym.errors import InputError
from tidygym.evaluation.perception.objects import score_objects
from tidygym.mesh import Affordance
from tidygym.perception import backbones, storage
from tidygym.perception.baseline_network import NetworkSpec
from tidygym.perception.objects import load_detector
from tidygym.perception.objects.networks import IMAGE_NETWORKS, yolov5
from tidygym.perception.objects.networks.box_network import average_overlapping_boxes
from tidygym.perception.objects.networks.image_network import ImageConfig
from tidygym.perception.objects.networks.segmentation_network import IGNORED_LABEL, compute_label_losses
from tidygym.sample import Instance, Sample
from tidygym.training import loop
from tidygym.training.objects import mosaics
from tidygym.training.objects.baselines import create_example, train_image_network
from tidygym.training.objects.mosaics import ImageExample, MosaicSampler, map_examples_to_file


@pytest.fixture(autouse=True)
def _use_small_runs(monkeypatch):
    """Make one minute 60 training steps on any machine, on tiny images, without a download of ImageNet weights."""
    ticks, create_model = count(), backbones.timm.create_model
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: next(ticks) / 2))
    monkeypatch.setattr(backbones.timm, "create_model", lambda name, pretrained: create_model(name))
    for network_class in IMAGE_NETWORKS.values():
        config = ImageConfig(0.2, 96, 2, 0.02)
        monkeypatch.setitem(network_class.configs, "small", config)


def create_sample(*boxes):
    """Return a red book that supports, and a green mug that contains, on a grey background."""
    instances = np.zeros((480, 640), np.uint16)
    for instance_id, (x0, y0, x1, y1) in enumerate(boxes, 1):
        instances[y0:y1, x0:x1] = instance_id
    rgb = np.array([(120, 120, 120), (220, 30, 30), (30, 200, 60)], np.uint8)[instances]
    affordances = np.array([0, Affordance.SUPPORT, Affordance.CONTAIN], np.uint8)[instances]
    objects = [
        Instance(i, name, boxes[i - 1], int((instances == i).sum())) for i, name in ((1, "book"), (2, "mug"))
    ]
    return Sample(
        0, 0, "train", Frame.of_photo(rgb), objects=objects, instances=instances, affordances=affordances
    )


SAMPLES = [
    create_sample((150, 80, 250, 260), (340, 240, 480, 370)),
    create_sample((380, 60, 490, 250), (170, 280, 300, 400)),
]


@pytest.mark.parametrize("name", IMAGE_NETWORKS)
def test_network_overfits_two_images(tmp_path, monkeypatch, name):
    # With so few steps, a network does not generalise from mosaics to whole images.
    monkeypatch.setattr(mosaics, "_SINGLE_TILE_PROBABILITY", 1)
    monkeypatch.setattr(mosaics, "_SINGLE_BACKGROUND_PROBABILITY", 0)
    monkeypatch.setitem(IMAGE_NETWORKS[name].configs, "small", ImageConfig(0.2, 128, 2, 0.02))
    minutes = {"yolov5": 0.8, "fcn": 0.7, "frrn": 0.65}.get(name, 0.5)
    train_image_network(SAMPLES, NetworkSpec(name, "small", ()), 0, loop.TrainingRun(tmp_path, minutes, {}))
    metrics = score_objects(load_detector(tmp_path), SAMPLES)
    if IMAGE_NETWORKS[name].predicts_masks:
        assert metrics["affordance_miou"] > 0.7 and metrics["class_miou"] > 0.7, metrics
    else:
        assert metrics["map_50"] > 0.7 and metrics["affordance_miou"] is metrics["coco_mask_map"] is None, (
            metrics
        )


@given(st.integers(0, 999))
@settings(max_examples=15)
def test_boxes_and_labels_follow_the_image_in_a_mosaic(seed):
    network = SimpleNamespace(
        spec=NetworkSpec("", "", ["book", "mug"]),
        predicts_masks=True,
        compute_input_size=lambda *_: (128, 96),
    )
    sampler = MosaicSampler([create_example(SAMPLES[0], network)], 128)
    (rgb,), (labels,), (boxes,) = sampler.sample_mosaics(1, np.random.default_rng(seed))
    assert len(boxes) and set(np.unique(labels[..., 0])) <= {0, 1, 2, IGNORED_LABEL}
    for *box, class_index in boxes:
        x0, y0, x1, y1 = np.round(box).astype(int)
        assert (labels[y0 + 1 : y1 - 1, x0 + 1 : x1 - 1, 0] == class_index + 1).all()
    for class_index in np.unique(boxes[:, 4]):
        assert np.median(rgb[labels[..., 0] == class_index + 1], axis=0).argmax() == class_index


def test_mosaics_balance_classes_and_accept_images_without_boxes(tmp_path):
    image = np.random.default_rng(0).integers(255, size=(64, 80, 3), dtype=np.uint8)
    box_lists = [[[20, 20, 50, 50, index == 0]] for index in range(10)] + [[]]
    examples = [ImageExample([image], np.reshape(boxes, (-1, 5))) for boxes in box_lists]
    examples = map_examples_to_file(examples, tmp_path)
    assert np.array_equal(examples[-1].images[0], image)
    rng = np.random.default_rng(0)
    assert 0.35 < np.concatenate(MosaicSampler(examples, 128).sample_mosaics(40, rng)[2])[:, 4].mean() < 0.65
    assert MosaicSampler(examples[-1:], 128).sample_mosaics(1, rng)[2][0].shape == (0, 5)


def test_label_losses_skip_ignored_pixels_and_weight_rare_labels_equally():
    labels = torch.zeros(1, 1, 100, 100, dtype=torch.long)
    labels[..., :2, :10], labels[..., 50:, :] = 1, IGNORED_LABEL
    logits = torch.tensor([20.0, 0, 0]).view(1, 3, 1, 1).expand(-1, -1, 100, 100)
    cross_entropy, jaccard_loss = compute_label_losses(logits, labels)
    expected = torch.nn.functional.cross_entropy(logits, labels[:, 0], ignore_index=IGNORED_LABEL)
    torch.testing.assert_close(cross_entropy, expected)
    assert jaccard_loss.item() == pytest.approx(
        np.log(2) / 2, abs=0.01
    )  # the rare label's smoothed IoU is 20 / 40


def test_overlapping_boxes_vote_on_their_corners_and_class():
    boxes = torch.tensor([[0.0, 0, 10, 10], [1, 0, 11, 10], [20, 0, 30, 10]])
    boxes, scores = average_overlapping_boxes(boxes, torch.tensor([[0.6, 0], [0, 0.2], [0, 0.1]]))
    torch.testing.assert_close(boxes[:, 0], torch.tensor([0.25, 0.25, 20]))
    torch.testing.assert_close(scores, torch.tensor([[0.45, 0.15], [0.15, 0.05], [0, 0.1]]))


def test_ssd_loss_matches_torchvision():
    torch.manual_seed(0)
    network = IMAGE_NETWORKS["ssd"](NetworkSpec("ssd", "small", ["book", "mug"]))
    offsets, logits, anchors = outputs = network(torch.randint(255, (2, 64, 64, 3), dtype=torch.uint8))
    targets = torch.tensor([[[3.3, 5, 21, 44, 0], [30, 28, 62, 61, 1]], [[9, 41, 18, 48, 1], [0] * 5]])
    truths = [
        {"boxes": rows[:, :4], "labels": 1 + rows[:, 4].long()} for rows in (targets[0], targets[1, :1])
    ]
    matches = [network.ssd.proposal_matcher(box_iou(truth["boxes"], anchors)) for truth in truths]
    expected = network.ssd.compute_loss(
        truths, {"bbox_regression": offsets, "cls_logits": logits}, [anchors] * 2, matches
    )
    torch.testing.assert_close([*network.compute_losses(outputs, targets).values()], [*expected.values()])


def test_yolo_gives_a_container_and_its_content_separate_anchors():
    network = IMAGE_NETWORKS["yolov5"](NetworkSpec("yolov5", "small", ["mug", "pot"]))
    outputs = [torch.zeros(1, side, side, 3, 7, requires_grad=True) for side in (12, 6, 3)]
    targets = torch.tensor([[[30.0, 30, 60, 60, 0], [15, 15, 75, 75, 1], [0] * 5]])
    network.compute_losses(outputs, targets)["class"].backward()
    is_target = [level.grad[..., 5:].flatten(0, 3) < 0 for level in outputs]
    assert [level.any(0).tolist() for level in is_target] == [[True, False], [False, True], [False, True]]


def test_mosaics_crop_nested_objects_more_often():
    image = np.zeros((64, 400, 3), np.uint8)
    boxes = np.array([[10, 10, 40, 40, 0], [15, 15, 35, 35, 1], [300, 10, 330, 40, 2]], float)
    sampler = MosaicSampler([ImageExample([image], boxes)], 64)
    classes = np.concatenate(sampler.sample_mosaics(300, np.random.default_rng(0))[2])[:, 4]
    assert (classes == 1).sum() > 3 * (classes == 2).sum()  # 2 times without the weight


def test_complete_iou_matches_torchvision():
    boxes = 1 + 20 * torch.rand(2, 200, 4, generator=torch.manual_seed(0))
    expected = 1 - complete_box_iou_loss(*box_convert(boxes, "cxcywh", "xyxy"))
    torch.testing.assert_close(yolov5.compute_complete_ious(*boxes), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "class_count", "parameter_millions"),
    [("ssd", 20, 26.3), ("yolov5", 80, 7.2), ("fcn", 10, 134.4), ("segnet", 1, 29.4), ("frrn", 8, 17.7)],
)
def test_paper_size_has_published_parameter_count(name, class_count, parameter_millions):
    with torch.device("meta"):
        network = IMAGE_NETWORKS[name](NetworkSpec(name, "paper", ["object"] * class_count))
        if network.predicts_masks:
            assert network(torch.zeros(2, 64, 96, 3)).shape == (2, network.output_width, 64, 96)
    assert sum(p.numel() for p in network.parameters()) / 1e6 == pytest.approx(parameter_millions, abs=0.1)


def test_yolo_resumes_and_supplies_the_boxes_of_the_method_for_changes(run_cli, tmp_path):
    data, run = tmp_path / "data", tmp_path / "run"
    generate_dataset(Settings("pairs", 1, "train", image_size=(160, 120)), 1, ["native"], data)
    command = ("train", "objects", "--model", "yolov5", "--data", data, "--out", run, "--minutes")
    assert [run_cli(*command, minutes)[1]["steps"] for minutes in (0.01, 0.03)] == [1, 2]
    assert "other settings" in run_cli(*command, 0.05, "--model", "ssd")[1]["error"]
    options = ("--model", run, "--split", "train")
    assert run_cli("score", "changes", data, "--method", "geometric", *options)[1]["pairs"] == 1
    assert run_cli("score", "objects", data, *options)[1]["images"] == 2
    assert (
        "trained on all 2" in run_cli("score", "objects", data, "--model", run, "--split", "all")[1]["error"]
    )
    with pytest.raises(InputError, match="is a yolov5 model"):
        storage.load_detector(run)


def test_ssd_trains_on_boxes_alone_and_supplies_the_method_for_patterns(run_cli, tmp_path, monkeypatch):
    monkeypatch.setattr(mosaics, "_SINGLE_TILE_PROBABILITY", 1)
    boxes = [(150 + 90 * index, 120, 70, 220) for index in range(4)]
    image = Image.new("RGB", (640, 480), "grey")
    for x, y, width, height in boxes:
        image.paste("red", (x, y, x + width, y + height))
    (data := tmp_path / "data").mkdir()
    image.save(data / "a.png")
    annotations = [{"id": i, "image_id": 1, "category_id": 1, "bbox": box} for i, box in enumerate(boxes, 1)]
    images = [{"id": 1, "file_name": "a.png", "width": 640, "height": 480}]
    labels = {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "book"}]}
    (data / "instances.json").write_text(json.dumps(labels))
    command = (
        "train",
        "objects",
        "--data",
        data,
        "--split",
        "all",
        "--out",
        tmp_path / "run",
        "--minutes",
        0.6,
    )
    assert "only boxes" in run_cli(*command, "--model", "fcn")[1]["error"]
    assert "supports none of" in run_cli(*command, "--model", "ssd", "--from-scratch")[1]["error"]
    assert run_cli(*command, "--model", "ssd")[0] == 0
    options = (data / "a.png", "--model", tmp_path / "run")
    assert {item["category"] for item in run_cli("detect", "objects", *options)[1]["objects"]} == {"book"}
    (group,) = run_cli("detect", "patterns", *options, "--grouping", "paper", "--category", "book")[1][
        "groups"
    ]
    assert group["box"] == pytest.approx([150, 120, 490, 340], abs=40)
