"""COCO's average precision and recall of boxes and masks, computed by pycocotools."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tidygym.geometry import Array
from tidygym.perception.objects import ObjectDetections
from tidygym.sample import Annotation, Sample

_STATISTIC_NAMES = (
    "ap", "ap_50", "ap_75", "ap_small", "ap_medium", "ap_large",
    "ar_1", "ar_10", "ar_100", "ar_small", "ar_medium", "ar_large",
)  # fmt: skip
"""The entries of `COCOeval.stats`."""


@dataclass
class CocoEvaluator:
    """Accumulates the annotations and detections of images, as COCO records without a `category_id`."""

    _image_sizes: list[tuple[int, int]] = field(default_factory=list)
    _truths: list[dict[str, Any]] = field(default_factory=list)
    _detections: list[dict[str, Any]] = field(default_factory=list)
    _has_masks: bool = True

    def add_image(self, sample: Sample, detections: ObjectDetections) -> None:
        image_id, (width, height) = len(self._image_sizes), detections.size
        self._image_sizes.append(detections.size)
        self._has_masks &= sample.instances is not None and detections.has_masks
        for annotation in list_annotations(sample):
            box = _convert_box(annotation.box)
            self._truths.append(
                {
                    "image_id": image_id,
                    "category": annotation.category,
                    "bbox": box,
                    "area": annotation.area,
                    "iscrowd": annotation.is_crowd,
                    "segmentation": annotation.mask
                    or coco_mask.frPyObjects(np.array([box], float), height, width)[0],
                    "has_mask": annotation.mask is not None,
                }
            )
        self._detections += [
            {
                "image_id": image_id,
                "category": detection.category,
                "bbox": _convert_box(detection.box.tolist()),
                "score": detection.class_score,
                "segmentation": _encode_mask(detections.instances == detection.id),
            }
            for detection in detections.objects
        ]

    def compute_metrics(self) -> dict[str, Any]:
        """Return each mAP at IoU 0.5 to 0.95, and under `coco` all of `_STATISTIC_NAMES`. Undefined values are None."""
        metrics, statistics = {}, {}
        for suffix in ("", "_any_category"):
            for name, iou_type in (("box", "bbox"), ("mask", "segm")):
                is_defined = name == "box" or self._has_masks
                values = self._evaluate(iou_type, use_categories=not suffix) if is_defined else None
                metrics[f"coco_{name}_map{suffix}"] = values and values["ap"]
                statistics[name + suffix] = values
        return metrics | {"coco": statistics}

    def _evaluate(self, iou_type: str, use_categories: bool) -> dict[str, float | None]:
        # An object that has only a box cannot be scored as a mask, so its box is an ignored region.
        truths = [
            truth | {"iscrowd": truth["iscrowd"] or (iou_type == "segm" and not truth["has_mask"])}
            for truth in self._truths
        ]
        detections = [
            detection | {"area": _compute_area(detection, iou_type), "iscrowd": False}
            for detection in self._detections
        ]
        with redirect_stdout(io.StringIO()):
            evaluation = COCOeval(self._create_index(truths), self._create_index(detections), iou_type)
            evaluation.params.useCats = int(use_categories)
            evaluation.evaluate()
            evaluation.accumulate()
            evaluation.summarize()
        return {
            name: float(value) if value >= 0 else None
            for name, value in zip(_STATISTIC_NAMES, evaluation.stats, strict=True)
        }

    def _create_index(self, records: Sequence[dict[str, Any]]) -> COCO:
        names = sorted({record["category"] for record in (*self._truths, *self._detections)})
        category_ids = {name: category_id for category_id, name in enumerate(names, 1)}
        index = COCO()
        index.dataset = {
            "images": [
                {"id": image_id, "width": width, "height": height}
                for image_id, (width, height) in enumerate(self._image_sizes)
            ],
            "categories": [{"id": category_id, "name": name} for name, category_id in category_ids.items()],
            # pycocotools treats the id 0 as unmatched.
            "annotations": [
                record | {"id": record_id, "category_id": category_ids[record["category"]]}
                for record_id, record in enumerate(records, 1)
            ],
        }
        index.createIndex()
        return index


def list_annotations(sample: Sample) -> Sequence[Annotation]:
    """Return the annotations of a COCO sample, or else one for each object that has a visible pixel."""
    return sample.annotations or [
        Annotation(
            item.category,
            item.box,
            item.pixels,
            None if sample.instances is None else _encode_mask(sample.instances == item.id),
        )
        for item in sample.objects
        if item.pixels
    ]


def _encode_mask(mask: Array) -> dict[str, Any]:
    return coco_mask.encode(np.asfortranarray(mask, np.uint8))


def _convert_box(box: Sequence[float]) -> list[float]:
    """Return x0, y0, x1, y1 as x, y, width, height."""
    return [box[0], box[1], box[2] - box[0], box[3] - box[1]]


def _compute_area(detection: dict[str, Any], iou_type: str) -> float:
    if iou_type == "segm":
        return float(coco_mask.area(detection["segmentation"]))
    return detection["bbox"][2] * detection["bbox"][3]
