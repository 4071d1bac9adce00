"""Fit the calibration of a trained object network on scenes that it was not trained on."""

import json
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from scipy.optimize import minimize_scalar
from sklearn.linear_model import LogisticRegression

from tidygym.camera import Frame, Intrinsics
from tidygym.geometry import Array
from tidygym.perception.objects import ObjectDetector
from tidygym.perception.objects.calibration import CALIBRATION_KEY, ScoreCalibration, compute_logits
from tidygym.training.objects.examples import IGNORED_INSTANCE, UNKNOWN_LABEL, ObjectExample
from tidygym.training.onnx_files import add_metadata

_MIN_SCORE = 0.05
_MATCH_IOU = 0.5
_MIN_OUTCOME_COUNT = 20  # of correct candidates and of wrong ones; with fewer, the model stays uncalibrated


def calibrate_model(path: Path, examples: Iterable[ObjectExample]) -> None:
    """Add a `ScoreCalibration` to the uncalibrated model file `path`. A candidate is correct at a mask IoU of 0.5."""
    detector = ObjectDetector(path)
    outcomes = [match_candidates(detector, example) for example in examples]
    scores, probabilities, labels = (np.concatenate(arrays) for arrays in zip(*outcomes, strict=True))
    if np.bincount(labels >= 0, minlength=2).min() < _MIN_OUTCOME_COUNT:
        return
    regression = LogisticRegression().fit(compute_logits(scores)[:, None], labels >= 0)
    calibration = ScoreCalibration(regression.coef_.item(), regression.intercept_.item())
    rows = np.flatnonzero((labels >= 0) & (labels != UNKNOWN_LABEL))

    def compute_loss(temperature: float) -> float:
        scaled = replace(calibration, temperature=temperature).convert_probabilities(probabilities[rows])
        return float(-np.log(scaled[np.arange(len(rows)), labels[rows]] + 1e-6).sum())

    calibration = replace(calibration, temperature=float(minimize_scalar(compute_loss, bounds=(0.5, 4)).x))
    add_metadata(path, {CALIBRATION_KEY: json.dumps(asdict(calibration))})


def match_candidates(detector: ObjectDetector, example: ObjectExample) -> tuple[Array, Array, Array]:
    """Return the candidates' scores and class probabilities, and the class of the object that each matches, or -1."""
    frame = Frame.of_photo(example.rgb)
    if example.depth is not None:
        intrinsics: Intrinsics = replace(frame.intrinsics, fx=example.focal_length, fy=example.focal_length)
        frame = replace(frame, depth=example.depth, intrinsics=intrinsics)
    candidates, id_count = detector.find_candidates(frame), IGNORED_INSTANCE + 1
    pairs = candidates.instances.astype(int) * id_count + example.instances
    overlaps = np.bincount(pairs.ravel(), minlength=(len(candidates.scores) + 1) * id_count).reshape(
        -1, id_count
    )
    ious = (overlaps / np.maximum(overlaps.sum(0) + overlaps.sum(1, keepdims=True) - overlaps, 1))[1:, 1:]
    labels = np.where(ious.max(axis=1) > _MATCH_IOU, example.classes[ious.argmax(axis=1) + 1], -1)
    is_kept = (candidates.scores > _MIN_SCORE) & overlaps[1:].any(axis=1)
    return candidates.scores[is_kept], candidates.probabilities[is_kept], labels[is_kept]
