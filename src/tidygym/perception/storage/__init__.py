"""Detect storage volumes, doors and drawers in one depth image or point cloud."""

from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from tidygym.camera import Frame
from tidygym.errors import InputError, check_choice, check_range, require_extra
from tidygym.geometry import Array, Box
from tidygym.perception.onnx_model import find_model_file
from tidygym.perception.scan import Scan
from tidygym.perception.storage.dense import WEIGHTS_PATH, WINDOW_WEIGHTS_PATH, DenseDetector
from tidygym.perception.storage.detector import StorageDetector
from tidygym.perception.storage.free_space import FreeSpace
from tidygym.perception.storage.links import DetectedLink, detect_links

MIN_SCORE = 0.5


@dataclass(frozen=True, eq=False)
class DetectedVolume:
    box: Box
    score: float
    category: str
    scan: Scan = field(repr=False)

    @cached_property
    def free(self) -> FreeSpace:
        return FreeSpace.from_scan(self.box, self.scan)


@dataclass(frozen=True, eq=False)
class StorageDetections:
    """`volumes` in descending score, in a z-up frame. `world_from_camera` maps the input's frame to that frame."""

    world_from_camera: Array
    volumes: list[DetectedVolume]
    scan: Scan = field(repr=False)

    @cached_property
    def links(self) -> list[DetectedLink]:
        """The closed doors and drawers, which are detected on first access."""
        return detect_links(self.scan)


def detect_storage(
    observation: Frame | Scan, min_score: float = MIN_SCORE, detector: StorageDetector | None = None
) -> StorageDetections:
    """Return the volumes that score at least `min_score`.

    For a `Frame`, they are in its world frame. To estimate gravity instead, pass `Scan.of_depth(...)`.
    """
    check_range("min_score", min_score, 0, 1)
    scan = Scan.from_frame(observation) if isinstance(observation, Frame) else observation
    if scan.is_empty:
        raise InputError("the frame is empty: it has (almost) no depth readings")
    detector = detector or _load_default_detector()
    volumes = [
        DetectedVolume(proposal.box, proposal.score, detector.classes[proposal.label], scan)
        for proposal in detector(scan, min_score)
    ]
    return StorageDetections(scan.world_from_camera @ scan.camera_from_input, volumes, scan)


def load_detector(path: str | Path | None = None) -> StorageDetector:
    """Load a run directory or model file from `tidygym train storage`, or the bundled detector if `path` is None."""
    if path is None:
        return _load_default_detector()
    path = find_model_file(path, "model.onnx", "model.pt")
    check_choice(f"model format of {path}:", path.suffix, (".onnx", ".pt"))
    if path.suffix == ".onnx":
        return DenseDetector(path)
    with require_extra("learn", "a VoteNet, RSFF-Net or FCAF3D model"):
        from tidygym.perception.storage.point_detector import PointDetector
    return PointDetector(path)


@cache
def _load_default_detector() -> StorageDetector:
    return DenseDetector(WEIGHTS_PATH, WINDOW_WEIGHTS_PATH)
