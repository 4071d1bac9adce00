"""`tidygym detect objects`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tyro.conf import Positional

from tidygym.cli.detect.inputs import DetectArgs, attach_depth_scale, format_box, serialize_box
from tidygym.cli.report import Report

if TYPE_CHECKING:
    from tidygym.perception.objects.detections import DetectedObject, ObjectDetections

_MIN_AFFORDANCE_FRACTION = 0.02  # of an object's pixels


@dataclass(frozen=True)
class Args(DetectArgs):
    """Detect objects in a colour image: boxes, classes, masks and affordances."""

    rgb: Positional[Path]
    depth: Path | None = None
    """Depth image registered to the colour image. It makes detection faster and more accurate."""
    min_score: float | None = None
    """Score threshold from 0 to 1. Default: 0.4."""
    masks: Path | None = None
    """Write the instance and affordance images to this NPZ file."""
    model: Path | None = None
    """A model from `tidygym train objects`; or `large`, which is downloaded, or a directory with its networks."""
    objects: Path | None = None
    """Your own objects, to recognise by name: a directory of models, or of a subdirectory of photos for each."""

    image_suffix = "objects"

    @property
    def output_files(self) -> dict[str, Path | None]:
        return super().output_files | {"masks": self.masks}


def run(args: Args) -> Report:
    import numpy as np

    from tidygym.errors import check_choice
    from tidygym.io.files import replacing
    from tidygym.perception.objects import MIN_SCORE, detect_objects, load_detector
    from tidygym.render.detection_overlays import draw_objects

    if args.masks:
        check_choice("format of --masks:", args.masks.suffix, (".npz",))
    files = args.load_frame_files(args.rgb, args.depth)
    gallery = None
    if args.objects:
        from tidygym.datasets.galleries import load_gallery

        gallery = load_gallery(args.objects)
    detections = detect_objects(
        files.frame, MIN_SCORE if args.min_score is None else args.min_score, load_detector(args.model)
    )
    detections = gallery.name_objects(files.frame, detections) if gallery else detections
    # Boxes and masks refer to the user's image, which may have lens distortion.
    instances, affordances = map(files.lens.distort_image, (detections.instances, detections.affordances))
    boxes = [files.lens.distort_box(detection.box) for detection in detections.objects]
    report = _create_report(
        [
            _to_json(replace(detection, box=box), detections)
            for detection, box in zip(detections.objects, boxes, strict=True)
        ]
    )
    report = attach_depth_scale(report, files.depth_scale)
    labels = [
        f"{detection.name or detection.category} {detection.score:.2f}" for detection in detections.objects
    ]
    report = args.attach_image(
        report, lambda: draw_objects(files.raw_rgb, instances, affordances, boxes, labels)
    )
    if args.masks:
        with replacing(args.masks) as temporary_path:
            np.savez_compressed(temporary_path, instances=instances, affordances=affordances)
    return report


def _create_report(objects: list[dict[str, Any]]) -> Report:
    rows = [
        (
            str(entry["id"]),
            entry["name"] or entry["category"],
            f"{entry['score']:.2f}",
            format_box(entry["box"]),
            ", ".join(entry["affordances"]),
        )
        for entry in objects
    ]
    header = ("", "category", "score", "box", "affordances")
    return Report({"objects": objects}, rows, header, [f"{len(rows)} objects."])


def _to_json(detection: DetectedObject, detections: ObjectDetections) -> dict[str, Any]:
    from tidygym.mesh import Affordance

    instances, affordances = detections.masks  # the fractions do not depend on the resolution
    object_affordances = affordances[instances == detection.id]
    fractions = {
        affordance.name.lower(): float((object_affordances == affordance).mean()) for affordance in Affordance
    }
    return {
        "id": detection.id,
        "category": detection.category,
        "name": detection.name,
        "score": detection.score,
        "box": serialize_box(detection.box),
        "affordances": {
            name: round(fraction, 3)
            for name, fraction in fractions.items()
            if fraction > _MIN_AFFORDANCE_FRACTION
        },
    }
