"""Open data sets of scans with 3D box labels, for training and evaluation."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from tidygym.assets.catalog import SPLITS
from tidygym.datasets.formats.native import Dataset, is_native_dataset
from tidygym.datasets.formats.votenet import convert_rows_to_boxes
from tidygym.datasets.splits import open_native_split, select_split
from tidygym.errors import InputError
from tidygym.geometry import Box
from tidygym.io.camera_files import read_calibration
from tidygym.io.digests import compute_digest
from tidygym.io.documents import read_document
from tidygym.perception.array_files import SUFFIXES, read_array
from tidygym.perception.scan import Scan
from tidygym.perception.scan_files import read_scan
from tidygym.sample import Sample


@dataclass(frozen=True, eq=False)
class LabelledScan:
    """A scan and its (box, class name) pairs, in the world frame of the scan's known pose."""

    scan: Scan
    boxes: Sequence[tuple[Box, str]]
    ignored_boxes: Sequence[Box] = ()

    def compute_digest(self) -> str:
        """Return the digest of the points' depths in millimetres, which is independent of labels and file format."""
        return compute_digest(np.rint(1000 * self.scan.points[:, 2]).astype(np.int64))

    @classmethod
    def from_sample(cls, sample: Sample) -> LabelledScan:
        boxes = [(volume.box, "storage") for volume in sample.volumes if not volume.ignore]
        return cls(
            Scan.from_frame(sample.frame), boxes, [volume.box for volume in sample.volumes if volume.ignore]
        )


@dataclass(frozen=True)
class LabelledScanDataset:
    """Lazily loaded scans. `is_gravity_aligned` is true for point-cloud formats that have z up."""

    loaders: Sequence[Callable[[], LabelledScan]]
    is_gravity_aligned: bool = False

    def __len__(self) -> int:
        return len(self.loaders)

    def __iter__(self) -> Iterator[LabelledScan]:
        return (load() for load in self.loaders)


def open_labelled_scans(
    directory: str | Path, split: str | None, is_legacy_split: bool = False
) -> LabelledScanDataset:
    """Return `split` of a native data set, of VoteNet or ScanNet files, or of a directory of frames.

    Each frame is a directory with `depth.*` and `truth.json`. Data without splits is partitioned by name.
    `split` None selects `test`, or all of such data. See `select_split` for `is_legacy_split`.
    """
    directory = Path(directory)
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory")
    loaders: list[Callable[[], LabelledScan]]
    is_gravity_aligned = False
    if is_native_dataset(directory):
        dataset = open_native_split(directory, split, is_legacy_split)
        if dataset.preset != "storage":
            raise InputError(f"{directory} has preset {dataset.preset}, which has no storage volumes")
        loaders = [partial(_load_native_scan, dataset, index) for index in range(len(dataset))]
    elif any(directory.glob("truth.json")) or any(_list_split_files(directory, "*/truth.json", "all")):
        label_paths = _list_split_files(directory, "*/truth.json", split, is_legacy_split)
        loaders = [partial(_load_depth_scan, path) for path in [*directory.glob("truth.json"), *label_paths]]
    else:
        root = directory / "votenet" if (directory / "votenet").is_dir() else directory
        classes_path = next(
            (path for path in (root / "classes.txt", root.parent / "classes.txt") if path.exists()), None
        )
        class_names = (
            [line.strip() for line in classes_path.read_text("utf-8-sig", "replace").strip().splitlines()]
            if classes_path
            else []
        )
        box_paths = _list_split_files(root, "*_bbox.npy", split, is_legacy_split)
        loaders = [partial(_load_votenet_scan, path, class_names) for path in box_paths]
        is_gravity_aligned = True
    if not loaders:
        raise InputError(
            f"{directory} contains no labelled {split or 'test'} scenes in the native or VoteNet format, or with a "
            "truth.json" + "; `--split all` selects the scenes of every split" * (split != "all")
        )
    return LabelledScanDataset(loaders, is_gravity_aligned)


def _list_split_files(
    root: Path, pattern: str, split: str | None, is_legacy_split: bool = False
) -> list[Path]:
    """Return the matches of `pattern` in `root / split`, or if no split has any, its subset of those in `root`."""
    paths_by_split = {name: sorted((root / name).glob(pattern)) for name in SPLITS}
    if any(paths_by_split.values()):
        return [
            path
            for name, paths in paths_by_split.items()
            if (split or "test") in (name, "all")
            for path in paths
        ]
    return select_split(
        sorted(root.glob(pattern)), split, lambda path: path.relative_to(root).parts[0], is_legacy_split
    )


def _load_native_scan(dataset: Dataset, index: int) -> LabelledScan:
    return LabelledScan.from_sample(dataset[index])


def _load_depth_scan(path: Path) -> LabelledScan:
    calibration, labels = read_calibration(path), read_document(path)
    depth_paths = [
        depth_path
        for depth_path in sorted(path.parent.glob("depth.*"))
        if depth_path.suffix.lower() in SUFFIXES
    ]
    if not depth_paths or calibration.world_from_camera is None:
        raise InputError(
            f"{path} requires a world_from_camera key, and a depth file such as depth.png in the same "
            "directory"
        )
    try:
        boxes, ignored_boxes = (
            [Box.from_json(box) for box in entries]
            for entries in (labels["volumes"], labels.get("ignore", ()))
        )
        if not all(
            box.center.shape == box.size.shape == (3,)
            and (box.size > 0).all()
            and np.isfinite(box.compute_corners()).all()
            for box in boxes + ignored_boxes
        ):
            raise ValueError("center and size must each be 3 finite numbers, and size must be positive")
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} must list volumes that each have center, size and yaw ({error})") from None
    return LabelledScan(
        read_scan(depth_paths[0], calibration), [(box, "storage") for box in boxes], ignored_boxes
    )


def _load_votenet_scan(path: Path, class_names: Sequence[str]) -> LabelledScan:
    """Load a VoteNet scene. ScanNet exports have `_vert.npy`, and box rows of centre, full size and class."""
    stem = path.name.removesuffix("_bbox.npy")
    scannet_path = path.with_name(f"{stem}_vert.npy")
    points = read_array(scannet_path if scannet_path.exists() else path.with_name(f"{stem}_pc.npz"))
    try:
        rows = np.load(path)
        if rows.ndim == 2 and rows.shape[1] == 7:
            rows = np.column_stack([rows[:, :3], rows[:, 3:6] / 2, 0 * rows[:, 6], rows[:, 6]])
        boxes = [
            (box, class_names[class_index] if class_names else str(class_index))
            for box, class_index in convert_rows_to_boxes(rows)
        ]
    except (ValueError, EOFError, BadZipFile, IndexError) as error:
        raise InputError(f"{path} is not a list of boxes with known classes ({error})") from None
    return LabelledScan(Scan.from_point_cloud(points[:, :3], is_z_up=True), boxes)
