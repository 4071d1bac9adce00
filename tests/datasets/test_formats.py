import json
import shutil
from dataclasses import fields, is_dataclass
from pathlib import Path

import cv2
import numpy as np
import pytest
import supervision
import yaml
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch.utils.data import DataLoader

from tidygym.datasets.formats.native import Dataset, collate
from tidygym.datasets.generation import generate_dataset
from tidygym.datasets.settings import PRESETS, Settings
from tidygym.datasets.source import Source
from tidygym.errors import InputError


def is_deeply_equal(actual, expected):
    if is_dataclass(actual):
        return all(
            is_deeply_equal(getattr(actual, field.name), getattr(expected, field.name))
            for field in fields(actual)
        )
    if isinstance(actual, dict):
        return actual.keys() == expected.keys() and all(
            is_deeply_equal(actual[key], expected[key]) for key in actual
        )
    if isinstance(actual, list | tuple):
        return len(actual) == len(expected) and all(map(is_deeply_equal, actual, expected, strict=False))
    return (
        np.array_equal(actual, expected, equal_nan=actual.dtype.kind == "f")
        and getattr(actual, "dtype", None) == getattr(expected, "dtype", None)
        if isinstance(actual, np.ndarray)
        else actual == expected
    )


@pytest.mark.parametrize("preset", PRESETS)
def test_native_format_round_trip_is_lossless(get_dataset, preset):
    directory, settings = get_dataset(preset)
    assert is_deeply_equal(
        Dataset(directory)[:], [sample for index in range(5) for sample in Source(settings)[index]]
    )
    assert {sample.scene for sample in Dataset(directory / "native", "val")} == {1}
    assert json.loads((directory / "dataset.json").read_text())["statistics"]["train"]["scenes"] == 3
    assert cv2.imread(str(directory / "contact_sheet.png")).std() > 20


def test_native_reader_opens_version_1_dataset():
    before, after = Dataset(Path(__file__).with_name("native-version-1"))
    assert all(mesh.source is None for mesh in before.models.values())
    assert before.frame.depth.shape == (48, 64) and 0.9 < np.median(before.frame.depth) < 1.6
    assert before.moves == after.moves and before.moves[0].relation in ("to", "on", "in")
    assert all(
        (before.instances == instance.id).sum() == instance.pixels and instance.model in before.models
        for instance in before.objects
    )


def test_dataset_works_with_torch_data_loader(get_dataset):
    batch = next(iter(DataLoader(Dataset(get_dataset("tabletop")[0]), batch_size=3, collate_fn=collate)))
    assert (
        batch["rgb"].shape == (3, 480, 640, 3) and ((batch["classes"] > 0) == (batch["instances"] > 0)).all()
    )


def test_native_reader_rejects_corrupt_file_and_newer_version(get_dataset, tmp_path):
    directory = shutil.copytree(get_dataset("storage")[0] / "native", tmp_path / "copy")
    scene_path = directory / "train/000000.npz.zst"
    scene_path.write_bytes(scene_path.read_bytes()[:5000])
    with pytest.raises(InputError, match="corrupt"):
        Dataset(directory)[0]
    (directory / "format.json").write_text('{"version": 99, "preset": "storage", "views": 1}')
    with pytest.raises(InputError, match="version 99"):
        Dataset(directory)


@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
@pytest.mark.parametrize("preset", ["tabletop", "books"])
def test_coco_ground_truth_has_ap_1_against_itself(get_dataset, preset, iou_type):
    root = get_dataset(preset)[0] / "coco"
    ground_truth = COCO(str(root / "annotations/instances_train.json"))
    for annotation in ground_truth.dataset["annotations"]:
        assert coco_mask.toBbox(annotation["segmentation"]).tolist() == annotation["bbox"]
        assert coco_mask.area(annotation["segmentation"]) == annotation["area"]
    assert all((root / "images/train" / image["file_name"]).exists() for image in ground_truth.imgs.values())
    evaluator = COCOeval(
        ground_truth,
        ground_truth.loadRes(
            [annotation | {"score": 1.0} for annotation in ground_truth.dataset["annotations"]]
        ),
        iou_type,
    )
    evaluator.evaluate(), evaluator.accumulate(), evaluator.summarize()
    assert evaluator.stats[0] == pytest.approx(1.0)


@pytest.mark.parametrize("preset", ["tabletop", "books"])
def test_coco_masks_decode_to_instance_masks(get_dataset, preset):
    directory, _ = get_dataset(preset)
    coco = COCO(str(directory / "coco/annotations/instances_val.json"))
    for image_id, sample in zip(coco.imgs, Dataset(directory, "val"), strict=True):
        id_sets = [[instance.id] for instance in sample.objects] + [group.members for group in sample.groups]
        for annotation, instance_ids in zip(coco.imgToAnns[image_id], id_sets, strict=True):
            assert np.array_equal(coco.annToMask(annotation), np.isin(sample.instances, instance_ids))


@pytest.mark.parametrize("preset", ["tabletop", "books"])
def test_supervision_loads_yolo_dataset(get_dataset, preset):
    directory, _ = get_dataset(preset)
    root = directory / "yolo"
    yolo_dataset = supervision.DetectionDataset.from_yolo(
        str(root / "images/val"), str(root / "labels/val"), str(root / "data.yaml")
    )
    for (_, detections), sample in zip(
        sorted(yolo_dataset.annotations.items()), Dataset(directory, "val"), strict=True
    ):
        assert np.allclose(
            detections.xyxy, [label.box for label in (*sample.objects, *sample.groups)], atol=0.01
        )
        assert [yolo_dataset.classes[i] for i in detections.class_id] == [
            instance.category for instance in sample.objects
        ] + [group.pattern for group in sample.groups]


@pytest.mark.parametrize("split", ["train", "val", "test"])
def test_yolo_dataset_of_one_split_has_train_and_val_keys(tmp_path, split):
    generate_dataset(Settings("books", split=split, image_size=(64, 48)), 1, ["yolo"], tmp_path, jobs=1)
    config = yaml.safe_load((tmp_path / "yolo/data.yaml").read_text())
    assert all((tmp_path / "yolo" / config[key] / "000000.jpg").exists() for key in ("train", "val", split))
