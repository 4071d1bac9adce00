"""Detect objects in a colour image with optional depth: boxes, classes, instance masks and affordances."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Protocol

import cv2
import numpy as np

from tidygym.camera import Frame
from tidygym.errors import check_range, require_extra
from tidygym.perception.objects.calibration import CALIBRATION_KEY, ScoreCalibration
from tidygym.perception.objects.depth_checks import apply_depth_checks, has_depth
from tidygym.perception.objects.detections import (
    MIN_SCORE,
    Candidates,
    ObjectDetections,
)
from tidygym.perception.objects.detections import DetectedObject as DetectedObject
from tidygym.perception.objects.encoding import FORMAT, INPUT_SIZE_MULTIPLE, compute_depth_features
from tidygym.perception.objects.grouping import group_cells
from tidygym.perception.objects.photos import DETR_NAME, PhotoStage
from tidygym.perception.objects.resizing import resize_to_working_size
from tidygym.perception.onnx_model import OnnxModel

WEIGHTS_PATH = Path(__file__).with_name("objects.onnx")
_MIN_PIXELS = 6


class Detector(Protocol):
    """An `ObjectDetector`, or one of the papers' networks."""

    @property
    def classes(self) -> Sequence[str]: ...

    @property
    def training_items(self) -> str | None:
        """The digests of the user's images that it was trained on, or None if the model does not list them."""
        ...

    def __call__(self, frame: Frame) -> ObjectDetections: ...


class ObjectDetector:
    """The bundled networks, or `model`: a run directory or model file from `tidygym train objects`, or "large".

    The large model's pretrained networks are downloaded on first use, unless `model` is a directory that has them.
    """

    def __init__(self, model: str | Path | None = None) -> None:
        is_download = str(model) == "large" and not Path("large/model.onnx").exists()
        is_large = is_download or Path(model or WEIGHTS_PATH, Path(DETR_NAME).name).is_dir()
        self.model = OnnxModel(model if model and not is_large else WEIGHTS_PATH, FORMAT)
        self.classes: list[str] = json.loads(self.model.metadata["classes"])
        self.training_items = self.model.training_items
        self._calibration = ScoreCalibration(**json.loads(self.model.metadata.get(CALIBRATION_KEY, "{}")))
        # The photo stage knows only the bundled classes, and would reject the objects of a user's model.
        self._photo_stage = None if model else PhotoStage()
        if model and is_large:
            with require_extra("large", "the large model"):
                from tidygym.perception.objects.large import LargeStage

            self._photo_stage = LargeStage(None if is_download else Path(model))

    def __call__(self, frame: Frame) -> ObjectDetections:
        """Return every candidate, without a score threshold."""
        frame.check_images()
        resized_frame = resize_to_working_size(frame)
        if not has_depth(resized_frame):
            resized_frame = replace(resized_frame, depth=np.zeros_like(resized_frame.depth))
        candidates = self.find_candidates(resized_frame)
        if self._photo_stage:
            candidates = self._photo_stage.refine_candidates(resized_frame, candidates)
        return self.collect_objects(
            resized_frame, candidates, (frame.intrinsics.width, frame.intrinsics.height)
        )

    def find_candidates(self, resized_frame: Frame) -> Candidates:
        """Run the network on a frame at the working size, or on a crop of one."""
        height, width = resized_frame.depth.shape
        rgb, depth = (
            cv2.copyMakeBorder(
                image, 0, -height % INPUT_SIZE_MULTIPLE, 0, -width % INPUT_SIZE_MULTIPLE, cv2.BORDER_CONSTANT
            )
            for image in (resized_frame.rgb, resized_frame.depth)
        )
        outputs = self.model(rgb[None], compute_depth_features(depth, resized_frame.intrinsics.fx)[None])
        instances, affordances, scores, probabilities = group_cells(
            outputs[0], outputs[1], outputs[2], depth.shape
        )
        return Candidates(
            instances[:height, :width],
            affordances[:height, :width],
            self._calibration.convert_scores(scores),
            self._calibration.convert_probabilities(probabilities),
        )

    def collect_objects(
        self, resized_frame: Frame, candidates: Candidates, size: tuple[int, int] | None = None
    ) -> ObjectDetections:
        """Check `candidates` against the depth, and scale their boxes to `size`, by default the working size."""
        if has_depth(resized_frame):
            candidates = apply_depth_checks(resized_frame, candidates)
        height, width = candidates.instances.shape
        return candidates.create_detections(self.classes, size or (width, height), _MIN_PIXELS)


def detect_objects(
    frame: Frame, min_score: float = MIN_SCORE, detector: Detector | None = None
) -> ObjectDetections:
    """Return the objects that score at least `min_score`. For an image without depth, pass `Frame.of_photo(rgb)`."""
    check_range("min_score", min_score, 0, 1)
    return (detector or load_default_detector())(frame).filter_by_score(min_score)


def load_detector(model: str | Path | None = None) -> Detector:
    """Load `model` as `ObjectDetector` does, or a run directory or model file of one of the papers' networks."""
    for path in (Path(model), Path(model, "model.pt")) if model else ():
        if path.suffix == ".pt" and path.is_file():
            with require_extra("learn", "an SSD, YOLOv5, FCN, SegNet or FRRN model"):
                from tidygym.perception.objects.baseline_detector import BaselineDetector
            return BaselineDetector(path)
    return ObjectDetector(model)


@cache
def load_default_detector() -> ObjectDetector:
    return ObjectDetector()
