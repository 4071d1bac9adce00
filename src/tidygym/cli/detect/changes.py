"""`tidygym detect changes`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tyro.conf import Positional

from tidygym.cli.detect.inputs import DetectArgs, attach_depth_scale, serialize_box
from tidygym.cli.report import Report

if TYPE_CHECKING:
    from tidygym.io.lens import Lens
    from tidygym.perception.changes.move import DetectedMove


@dataclass(frozen=True)
class Args(DetectArgs):
    """List the pick-and-place moves that turn the before image into the after image, in an executable order."""

    before: Positional[Path]
    after: Positional[Path]
    depth: tuple[Path, Path] | None = None
    """Depth images for the before and after images."""
    method: Literal["default", "geometric", "network"] = "default"
    """geometric and network are the paper's methods, which detect only moves onto or off another object."""
    model: Path | None = None
    """A detector from `tidygym train objects`."""
    relations: Path | None = None
    """For --method network: a model from `tidygym train relations`."""

    image_suffix = "changes"


def run(args: Args) -> Report:
    from tidygym.perception.changes import detect_changes
    from tidygym.perception.changes.paper import RelationNetwork
    from tidygym.perception.objects import load_detector
    from tidygym.render.detection_overlays import draw_moves

    before, after = (
        args.load_frame_files(*paths)
        for paths in zip((args.before, args.after), args.depth or (None, None), strict=True)
    )
    network = RelationNetwork(args.relations) if args.relations else None
    changes = detect_changes(before.frame, after.frame, args.method, load_detector(args.model), network)
    rows = [(str(index), str(move)) for index, move in enumerate(changes.moves, 1)]
    report = Report(
        {"moves": [_to_json(move, before.lens) for move in changes.moves]},
        rows,
        notes=[f"{len(rows)} moves."],
    )
    annotations = [
        (
            before.lens.distort_box(move.before.box) if move.before else None,
            after.lens.distort_box(move.after.box) if move.after else None,
            str(move),
        )
        for move in changes.moves
    ]
    report = attach_depth_scale(report, before.depth_scale)
    return args.attach_image(report, lambda: draw_moves(before.raw_rgb, after.raw_rgb, annotations))


def _to_json(move: DetectedMove, lens: Lens) -> dict[str, Any]:
    categories = {
        name: (detection := getattr(move, name)) and detection.category
        for name in ("object", "target", "source")
    }
    detections = {
        "box": move.before,
        "box_after": move.after,
        "target_box": move.target,
        "source_box": move.source,
    }
    return (
        {"relation": move.relation}
        | categories
        | {
            name: detection and serialize_box(lens.distort_box(detection.box))
            for name, detection in detections.items()
        }
    )
