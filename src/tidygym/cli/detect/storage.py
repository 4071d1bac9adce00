"""`tidygym detect storage`."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tyro.conf import Positional

from tidygym.cli.detect.inputs import DetectArgs, attach_depth_scale
from tidygym.cli.report import Report, format_box_columns
from tidygym.errors import InputError

if TYPE_CHECKING:
    from tidygym.perception.storage import DetectedVolume, StorageDetections
    from tidygym.perception.storage.links import DetectedLink


@dataclass(frozen=True)
class Args(DetectArgs):
    """Detect storage volumes with their free space, and closed doors and drawers, in a depth image or point cloud."""

    file: Positional[Path]
    """16-bit PNG, PGM or TIFF; NPY or NPZ; PLY or PCD."""
    up: Literal["z"] | None = None
    """The point cloud is already gravity-aligned. The camera is at its origin, or else is estimated."""
    min_score: float | None = None
    """Score threshold from 0 to 1. Default: 0.5."""
    fit: tuple[float, float, float] | None = None
    """Also report a placement in each volume for an object of this width, depth and height in metres."""
    model: Path | None = None
    """A model from `tidygym train storage`, used instead of the bundled one."""

    image_suffix = "storage"


def run(args: Args) -> Report:
    from tidygym.perception.scan_files import read_scan_and_scale
    from tidygym.perception.storage import MIN_SCORE, detect_storage, load_detector

    if args.fit and not all(0 < side < math.inf for side in args.fit):
        raise InputError(f"--fit takes three positive lengths in metres, not {args.fit}")
    scan, scale = read_scan_and_scale(
        args.file, args.load_calibration(args.file), args.depth_scale, args.up == "z"
    )
    detections = detect_storage(
        scan, MIN_SCORE if args.min_score is None else args.min_score, load_detector(args.model)
    )
    volumes = [_to_json(volume, args.fit) for volume in detections.volumes]
    rows = [
        (
            str(index),
            f"{volume.score:.2f}",
            *format_box_columns(volume.box),
            f"{volume.free.free_fraction:.0%}",
            *([_format_placement(entry["fit"])] if args.fit else []),
        )
        for index, (volume, entry) in enumerate(zip(detections.volumes, volumes, strict=True))
    ]
    links = [link.to_json() for link in detections.links]
    data = {"world_from_camera": detections.world_from_camera.tolist(), "volumes": volumes, "links": links}
    header = ("", "score", "centre (m)", "size (m)", "yaw", "observed free", *["placement"] * bool(args.fit))
    notes = [f"{len(volumes)} storage volumes, and {len(links)} doors and drawers."]
    report = Report(data, rows, header, notes, details=_tabulate_links(detections.links))
    return args.attach_image(attach_depth_scale(report, scale), lambda: _draw_detections(detections))


def _tabulate_links(links: list[DetectedLink]) -> Report:
    rows = [
        (link.kind, _format_vector(link.handle.center), link.joint.type)
        + (_format_vector(link.joint.axis), _format_vector(link.joint.origin))
        for link in links
    ]
    return Report({}, rows, ("", "handle (m)", "joint", "axis", "origin (m)"))


def _format_vector(vector: Any) -> str:
    return ", ".join(f"{value:z.2f}" for value in vector)


def _to_json(volume: DetectedVolume, object_size: tuple[float, float, float] | None) -> dict[str, Any]:
    largest_free_box = volume.free.find_largest_box()
    placement = volume.free.fit(object_size) if object_size else None
    free_space = {
        "share": volume.free.free_fraction,
        "largest": largest_free_box and largest_free_box.to_json(),
        "regions": [box.to_json() for box in volume.free.find_regions()],
    }
    return volume.box.to_json() | {
        "score": volume.score,
        "category": volume.category,
        "free": free_space,
        "fit": placement and placement.to_json(),
    }


def _format_placement(placement: dict[str, Any] | None) -> str:
    return _format_vector(placement["center"]) if placement else "none"


def _draw_detections(detections: StorageDetections) -> Any:
    from tidygym.render.detection_overlays import draw_storage_detections

    scan, volumes, links = detections.scan, detections.volumes, detections.links
    boxes = (
        [volume.box for volume in volumes] + [link.panel for link in links] + [link.handle for link in links]
    )
    labels = [f"{index}: {volume.score:.2f}" for index, volume in enumerate(volumes)]
    return draw_storage_detections(
        scan.image.depth,
        scan.image.intrinsics,
        scan.world_from_camera,
        boxes,
        labels + [link.kind for link in links],
        [box for volume in volumes for box in volume.free.find_regions()],
        [link.compute_axis_segment() for link in links],
    )
