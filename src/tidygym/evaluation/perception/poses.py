"""The accuracy of pose estimation, and results in BOP's CSV format."""

import csv
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from tidygym.errors import InputError
from tidygym.evaluation.perception.curves import MATCH_IOU
from tidygym.geometry import Array
from tidygym.perception.objects import Detector, detect_objects
from tidygym.perception.poses import estimate_pose
from tidygym.perception.poses.model import ObjectModel
from tidygym.perception.rectangles import compute_iou_matrix
from tidygym.render.renderer import Renderer
from tidygym.sample import Instance, Sample

RegionSource = Literal["detected", "masks", "boxes"]
_MAX_RELATIVE_ERROR = 0.1  # of the model's diameter, the standard ADD threshold
_MODEL_CACHE_SIZE = 200
_CSV_HEADER = ["scene_id", "im_id", "obj_id", "score", "R", "t", "time"]


@dataclass(frozen=True, eq=False)
class BopResult:
    """One row of a BOP results file. `duration` is the time for the entire image in seconds, or -1 if unknown."""

    scene_id: int
    image_id: int
    model_id: int
    score: float
    camera_from_model: Array
    duration: float = -1.0


def read_bop_csv(path: Path) -> list[list[str]]:
    """Return the rows of a BOP results file, or none if it is absent. Raise `InputError` for any other file."""
    lines = path.read_text("utf-8-sig", "replace").splitlines() if path.exists() else []
    rows = [row for row in csv.reader(lines) if row and row != _CSV_HEADER]
    if not all(len(row) == len(_CSV_HEADER) and row[0].strip().isdigit() for row in rows):
        raise InputError(
            f"{path} exists and does not have BOP's columns {','.join(_CSV_HEADER)}; give another --csv"
        )
    return rows


def append_bop_csv(path: Path, results: Sequence[BopResult]) -> str:
    """Append the `results` that `path` does not contain yet, and return a summary for the user."""
    existing_rows = read_bop_csv(path)
    existing_estimates = {tuple(row[:-1]) for row in existing_rows}
    durations = {tuple(row[:2]): row[-1] for row in existing_rows}  # BOP requires one time per image
    lines = []
    for result in results:
        vectors = (result.camera_from_model[:3, :3].ravel(), 1000 * result.camera_from_model[:3, 3])
        estimate = (
            *map(str, (result.scene_id, result.image_id, result.model_id)),
            f"{result.score:.4f}",
            *(" ".join(f"{value:.8g}" for value in vector) for vector in vectors),
        )
        if estimate not in existing_estimates:
            lines.append(",".join([*estimate, durations.get(estimate[:2], f"{result.duration:.4f}")]) + "\n")
    path.parent.mkdir(parents=True, exist_ok=True)
    # A single append, unlike a rewrite, keeps the rows of commands that run concurrently.
    with path.open("ab") as file:
        contents = path.read_bytes()
        prefix = "\n" * (not contents.endswith(b"\n")) if contents else ",".join(_CSV_HEADER) + "\n"
        file.write((prefix + "".join(lines)).encode())
    return f"Added {len(lines)} rows to {path}, and kept its {len(existing_rows)} earlier rows."


def score_poses(
    samples: Iterable[Sample],
    region_source: RegionSource,
    min_visible_fraction: float,
    detector: Detector | None = None,
) -> tuple[dict[str, Any], list[BopResult]]:
    """Return the fractions of poses within `_MAX_RELATIVE_ERROR`, and the BOP rows.

    Objects below `min_visible_fraction` are skipped. `add_s` uses nearest-point distances, and `add` uses them only
    for symmetric shapes, and `add_textured` only if the colours are symmetric too. With `region_source="detected"`,
    the mask is that of the detection with the highest IoU, and a missed object counts as incorrect.
    """
    models = dict[str, ObjectModel]()
    model_ids = dict[str, int]()
    errors = list[tuple[float, ...]]()
    results = []
    for sample in samples:
        targets = [
            item
            for item in sample.objects
            if item.model and item.pixels and _compute_visible_fraction(sample, item) >= min_visible_fraction
        ]
        for name in {str(item.model) for item in targets} - set(models):
            models[name] = ObjectModel.from_mesh(sample.models[name])
        start_time, rows = time.perf_counter(), []
        for item, region in zip(targets, _get_regions(sample, targets, region_source, detector), strict=True):
            name, model = str(item.model), models[str(item.model)]
            try:
                pose = estimate_pose(sample.frame, model, **region)
            except InputError:  # not detected, or no valid depth in the region
                errors.append((np.inf,) * 3)
                continue
            pose_pair = (pose.camera_from_model, np.asarray(item.camera_from_model))
            errors.append(
                tuple(
                    model.compute_pose_error(*pose_pair, is_symmetric) / model.diameter
                    for is_symmetric in (True, len(model.symmetries) > 1, len(pose.symmetries) > 1)
                )
            )
            model_id = int(name) if name.isdigit() else model_ids.setdefault(name, len(model_ids) + 1)
            rows.append((sample.scene, sample.view, model_id, pose.score, pose.camera_from_model))
        duration = time.perf_counter() - start_time  # BOP requires the same time in all rows of an image
        results += [BopResult(*row, duration) for row in rows]
        models = dict(list(models.items())[-_MODEL_CACHE_SIZE:])
    if not errors:
        raise InputError("the data has no objects with a mesh and a pose")
    add_s, add, add_textured = (np.array(errors) < _MAX_RELATIVE_ERROR).mean(axis=0).tolist()
    return {"add_s": add_s, "add": add, "add_textured": add_textured, "objects": len(errors)}, results


def _compute_visible_fraction(sample: Sample, instance: Instance) -> float:
    """Return the fraction of the object's silhouette that is neither occluded nor outside the image."""
    camera = sample.frame.intrinsics
    wide_camera = type(camera)(
        camera.width, camera.height, camera.fx / 2, camera.fy / 2, camera.cx, camera.cy
    )
    unoccluded_view = Renderer([sample.models[str(instance.model)]], wide_camera, np.eye(4)).render(
        np.asarray(instance.camera_from_model)[None]
    )
    return instance.pixels / max(4 * int(np.count_nonzero(unoccluded_view.faces >= 0)), 1)


def _get_regions(
    sample: Sample, targets: list[Instance], region_source: RegionSource, detector: Detector | None
) -> list[dict[str, Any]]:
    """Return the `box` or `mask` argument of `estimate_pose` for each target, or neither if it is undetected."""
    if region_source == "boxes":
        return [{"box": item.box} for item in targets]
    if region_source == "masks":
        if sample.instances is None:
            raise InputError("the data has no masks; use --given boxes or --given detected")
        return [{"mask": sample.instances == item.id} for item in targets]
    detections = detect_objects(sample.frame, detector=detector)
    ious = compute_iou_matrix(
        np.array([item.box for item in targets]), np.array([item.box for item in detections.objects])
    )
    return [
        {"mask": detections.instances == detections.objects[row.argmax()].id}
        if row.max(initial=0) >= MATCH_IOU
        else {}
        for row in ious
    ]
