"""COCO data sets, and the standard metrics of `score objects`."""

import json
from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tidygym.datasets.generation import generate_dataset
from tidygym.datasets.labelled_images import open_labelled_images
from tidygym.datasets.settings import Settings
from tidygym.errors import InputError
from tidygym.evaluation.perception.objects import score_objects
from tidygym.evaluation.perception.segmentation import score_segmentation
from tidygym.perception.objects import DetectedObject, ObjectDetections

WIDTH, HEIGHT = 64, 48


def create_id_image(*boxes, shape=(HEIGHT, WIDTH)):
    ids = np.zeros(shape, np.uint16)
    for instance_id, (x0, y0, x1, y1) in enumerate(boxes, 1):
        ids[y0:y1, x0:x1] = instance_id
    return ids


def encode_mask(mask):
    return {
        "size": [HEIGHT, WIDTH],
        "counts": coco_mask.encode(np.asfortranarray(mask, "u1"))["counts"].decode(),
    }


def create_document(file_name="a.png"):
    """Return a polygon, a compressed RLE mask that overlaps it, and a crowd region in uncompressed RLE."""
    crowd_rle = {"size": [HEIGHT, WIDTH], "counts": [44 * HEIGHT, 20 * HEIGHT]}
    annotations = [
        {
            "category_id": 7,
            "bbox": [4, 4, 20, 20],
            "area": 400,
            "segmentation": [[4, 4, 24, 4, 24, 24, 4, 24]],
        },
        {
            "category_id": 0,
            "bbox": [20, 20, 10, 10],
            "area": 100,
            "segmentation": encode_mask(create_id_image((20, 20, 30, 30))),
        },
        {"category_id": 7, "bbox": [44, 0, 20, 48], "area": 960, "segmentation": crowd_rle, "iscrowd": 1},
    ]
    return {
        "info": {},
        "images": [{"id": 0, "file_name": file_name, "width": WIDTH, "height": HEIGHT}],
        "categories": [{"id": 0, "name": "mug"}, {"id": 7, "name": "book"}],
        "annotations": [
            {"id": index, "image_id": 0, "iscrowd": 0} | entry for index, entry in enumerate(annotations, 1)
        ],
    }


def write_dataset(root, document, annotation_path="instances.json", image_path="a.png"):
    for path in (annotation_path, image_path):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
    (root / annotation_path).write_text(json.dumps(document))
    Image.new("RGB", (WIDTH, HEIGHT)).save(root / image_path)


class FixedDetector:
    """Returns the given (category, score, box) triples for any frame."""

    classes = ("book", "mug")

    def __init__(self, *triples):
        ids = create_id_image(*(box for _, _, box in triples))
        objects = [
            DetectedObject(
                instance_id, category, score, np.array(box, float), np.equal(self.classes, category) * 1.0
            )
            for instance_id, (category, score, box) in enumerate(triples, 1)
        ]
        self.detections = ObjectDetections(
            objects, self.classes, (WIDTH, HEIGHT), (ids, 0 * ids.astype("u1"))
        )

    def __call__(self, frame):
        return self.detections


@pytest.mark.parametrize(
    ("annotation_path", "image_path", "file_name"),
    [
        ("instances.json", "a.png", "a.png"),
        ("annotations/instances_val2017.json", "val2017/a.png", "a.png"),
        ("annotations/instances_val2017.json", "images/val2017/a.png", "a.png"),
        ("valid/_annotations.coco.json", "valid/a.png", "a.png"),
        ("annotations/instances_default.json", "images/default/a.png", "a.png"),
        ("result.json", "images/a.png", "C:\\Users\\me\\upload\\a.png"),
        ("labels.json", "photos/a.png", "/home/me/a.png"),
    ],
)
def test_layout_is_read_from_directory_and_from_file(tmp_path, annotation_path, image_path, file_name):
    write_dataset(tmp_path, create_document(file_name), annotation_path, image_path)
    for path in (tmp_path, tmp_path / annotation_path):
        (sample,) = open_labelled_images(path, None)
        assert [(item.category, item.box, item.pixels) for item in sample.objects] == [
            ("book", (4, 4, 24, 24), 400 - 16),
            ("mug", (20, 20, 30, 30), 100),
        ]
        assert sample.instances[0, -1] not in (0, *(item.id for item in sample.objects))


def test_splits_are_selected_by_name(tmp_path):
    for split in ("train", "valid", "test"):
        write_dataset(tmp_path, create_document(), f"{split}/_annotations.coco.json", f"{split}/a.png")
    expected = {None: ["test"], "train": ["train"], "val": ["valid"], "all": ["test", "train", "valid"]}
    assert {
        split: [path.parent.name for path in open_labelled_images(tmp_path, split).files]
        for split in expected
    } == expected


def test_export_has_the_labels_of_the_native_format(tmp_path):
    generate_dataset(Settings("books", 1, "test", image_size=(160, 120)), 1, ("native", "coco"), tmp_path, 1)
    native, exported = (open_labelled_images(path, None)[0] for path in (tmp_path, tmp_path / "coco"))
    assert [item.box for item in exported.objects] == [item.box for item in native.objects]
    assert np.array_equal(exported.instances > 0, native.instances > 0)


def test_map_equals_that_of_pycocotools_on_the_original_file(tmp_path):
    write_dataset(tmp_path, create_document())
    detector = FixedDetector(
        ("book", 0.9, (50, 5, 60, 25)), ("mug", 0.8, (0, 30, 9, 40)), ("book", 0.7, (4, 4, 24, 20)),
        ("mug", 0.6, (21, 20, 30, 30)),
    )  # fmt: skip
    metrics = score_objects(detector, open_labelled_images(tmp_path, None))
    truth = COCO(tmp_path / "instances.json")
    results = [
        {
            "image_id": 0,
            "category_id": {"mug": 0, "book": 7}[item.category],
            "score": item.score,
            "segmentation": encode_mask(detector.detections.instances == item.id),
        }
        for item in detector.detections.objects
    ]
    for name, iou_type in (("box", "bbox"), ("mask", "segm")):
        evaluation = COCOeval(truth, truth.loadRes([dict(result) for result in results]), iou_type)
        evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
        assert 0 < metrics[f"coco_{name}_map"] == pytest.approx(evaluation.stats[0])
    assert metrics["ap_50"] == {"book": 1, "mug": 0.5}  # the detection in the crowd region is not counted
    assert metrics["overlap_precision"] == pytest.approx((320 + 90) / (320 + 90 + 90))


def test_boxes_without_masks_are_scored_but_not_trained_on(tmp_path):
    document = create_document()
    document["annotations"] = [entry | {"segmentation": []} for entry in document["annotations"]]
    write_dataset(tmp_path, document)
    metrics = score_objects(
        FixedDetector(("book", 0.9, (4, 4, 24, 24))), open_labelled_images(tmp_path, None)
    )
    assert metrics["coco_box_map"] == pytest.approx(0.5)
    assert metrics["coco_mask_map"] is metrics["overlap_f"] is None
    assert score_objects(FixedDetector(), open_labelled_images(tmp_path, None))["coco_box_map"] == 0
    with pytest.raises(InputError, match="only boxes"):
        open_labelled_images(tmp_path, "train", requires_masks=True)


@pytest.mark.parametrize(
    ("key", "update", "message"),
    [
        ("images", {"file_name": "b.png"}, "lists the image 'b.png'"),
        ("images", {"width": 65}, "annotates it as 65 × 48"),
        ("annotations", {"category_id": 3}, "category_id 3"),
        ("annotations", {"bbox": [1, 2, 3]}, "bbox is"),
        ("annotations", {"bbox": "none"}, "not a COCO instance file"),
        ("annotations", {"segmentation": [[0, 0, 1e9, 0, 5, 5]]}, "polygon"),
        ("annotations", {"segmentation": {"size": [9, 9], "counts": [81]}}, "RLE size"),
        ("annotations", {"segmentation": {"size": [HEIGHT, WIDTH], "counts": [5, 10**6]}}, "RLE"),
        ("annotations", {"segmentation": {"size": [HEIGHT, WIDTH], "counts": [5, 10]}}, "RLE"),
    ],
)
def test_invalid_entry_is_reported(tmp_path, key, update, message):
    document = create_document()
    document[key][0] |= update
    write_dataset(tmp_path, document)
    with pytest.raises(InputError, match=message):
        open_labelled_images(tmp_path, None)[0]


@given(st.lists(st.tuples(*[st.integers(0, 20)] * 2, *[st.integers(21, 40)] * 2), max_size=4))
def test_segmentation_equal_to_truth_scores_one_for_any_ids(boxes):
    ids = create_id_image(*boxes)
    assert set(astuple(score_segmentation((9 - ids) * (ids > 0), ids))) == {1}


def test_segmentation_counts_unmatched_masks_and_tolerates_three_pixels():
    def score_boxes(*boxes):
        return score_segmentation(
            *(create_id_image(*items, shape=(480, 640)) for items in (boxes, [true_box]))
        )

    true_box = (100, 100, 200, 200)
    assert astuple(score_boxes(true_box, (300, 300, 400, 400))) == pytest.approx((0.5, 1, 2 / 3) * 2 + (1,))
    assert score_boxes((103, 100, 203, 200)).boundary_f == 1
    assert score_boxes((104, 100, 204, 200)).boundary_f == pytest.approx(0.53, abs=0.02)
    assert score_boxes((100, 100, 150, 200), (150, 100, 200, 200)).objects_above_75 == 0
    assert astuple(score_boxes()) == (1, 0, 0, 1, 0, 0, 0)
