"""`tidygym detect patterns`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from tyro.conf import Positional

from tidygym.cli.detect.inputs import DetectArgs, attach_depth_scale, format_box, serialize_box
from tidygym.cli.report import Report
from tidygym.errors import InputError

if TYPE_CHECKING:
    from tidygym.perception.patterns import PatternDetections
    from tidygym.perception.photo_files import FrameFiles


@dataclass(frozen=True)
class Args(DetectArgs):
    """Detect rows (shelved or displayed) and stacks of books and other objects, with a picking strategy for each."""

    rgb: Positional[Path]
    boxes: Path | None = None
    """JSON list of [x0, y0, x1, y1] boxes of objects of a single category, used instead of the detector."""
    depth: Path | None = None
    """Depth image registered to the colour image, used to straighten leaning books and to tell stacks from rows."""
    category: str | None = None
    """Group only the detections of this category, or treat --boxes as this category. Default: every category."""
    grouping: Literal["neighbours", "paper"] = "neighbours"
    model: Path | None = None
    """A detector from `tidygym train objects`."""
    classifier: Path | None = None
    """A classifier from `tidygym train patterns`."""

    image_suffix = "patterns"


def run(args: Args) -> Report:
    from tidygym.render.detection_overlays import draw_groups

    files = args.load_frame_files(args.rgb, args.depth, require_intrinsics=False)
    patterns = _detect_in_raw_image(args, files)
    groups = [
        {
            "pattern": group.pattern,
            "category": group.category,
            "box": serialize_box(group.box),
            "members": list(group.members),
            "strategy": group.strategy,
        }
        for group in patterns.groups
    ]
    rows = [
        (
            group.pattern,
            group.category,
            str(len(group.members)),
            format_box(group.box),
            f"{group.strategy}, then grasp",
        )
        for group in patterns.groups
    ]
    data = {"groups": groups, "boxes": [serialize_box(box) for box in patterns.boxes]}
    report = Report(
        data,
        rows,
        ("pattern", "category", "members", "box", "strategy"),
        [f"{len(rows)} groups among {len(patterns.boxes)} objects."],
    )
    annotations = [(group.box, f"{group.pattern}: {group.strategy}") for group in patterns.groups]
    report = attach_depth_scale(report, files.depth_scale)
    return args.attach_image(report, lambda: draw_groups(files.raw_rgb, patterns.boxes, annotations))


def _detect_in_raw_image(args: Args, files: FrameFiles) -> PatternDetections:
    """Return groups and boxes in the pixels of the user's image, which may have lens distortion."""
    import numpy as np

    from tidygym.io.documents import read_document
    from tidygym.perception.objects import load_detector
    from tidygym.perception.patterns import PatternDetections, detect_patterns
    from tidygym.perception.patterns.classifier import PatternClassifier

    lens, frame = files.lens, files.frame
    boxes = args.boxes and read_document(args.boxes, "json")
    if args.boxes:
        if not isinstance(boxes, list):
            raise InputError(f"{args.boxes} must contain a list of boxes, each [x0, y0, x1, y1]")
        # Given boxes can lie in the margin that undistortion crops, so they are grouped in the raw image.
        frame = replace(frame, rgb=files.raw_rgb, depth=lens.distort_image(frame.depth))
    detector = load_detector(args.model) if args.model else None
    patterns = detect_patterns(
        frame, boxes, args.category, args.grouping, detector, PatternClassifier.load(args.classifier)
    )
    if args.boxes:
        return patterns
    return PatternDetections(
        np.reshape([lens.distort_box(box) for box in patterns.boxes], (-1, 4)),
        [replace(group, box=lens.distort_box(group.box)) for group in patterns.groups],
    )
