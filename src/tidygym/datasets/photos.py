"""Reader for photos with polygon labels in YOLO's segmentation format, as labelling tools export them."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from tidygym.assets.catalog import SPLITS
from tidygym.camera import Frame
from tidygym.datasets.splits import list_declared_splits, select_split
from tidygym.datasets.yolo_layout import YoloLayout
from tidygym.errors import InputError
from tidygym.geometry import Array
from tidygym.io.digests import compute_digest
from tidygym.perception.masks import compute_mask_extents
from tidygym.perception.photo_files import read_rgb_image
from tidygym.sample import Instance, Sample


class YoloPhotoDataset(Sequence[Sample]):
    """The photos of `split` in the data set at `path`, a directory or its YAML file.

    `class_names` defaults to the names in the YAML file. `split` None selects the test photos. Of a data set
    without splits, those are the held-out ones, or all if none is held out. They are also all if a held-out photo
    is among `training_items`, the digests of a model that was trained on another partition; the caller excludes
    those. `is_legacy_split` holds out every fourth photo by position, as tidygym 0.1.0 did for its models.
    """

    def __init__(
        self,
        path: Path,
        split: str | None,
        class_names: Sequence[str] = (),
        is_legacy_split: bool = False,
        training_items: Collection[str] = (),
    ) -> None:
        layout = YoloLayout(path)
        self.split, self.class_names = split or "test", list(class_names) or layout.read_class_names()
        self.files = _select_photos(layout, split, is_legacy_split, training_items)
        self.label_files = [layout.find_label_file(photo) for photo in self.files]

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: Any) -> Any:
        frame = Frame.of_photo(read_rgb_image(self.files[index]))
        label_file = self.label_files[index]
        polygons = self._read_polygons(label_file) if label_file else []
        instances = np.zeros(frame.depth.shape, np.uint16)
        for instance_id, (_, polygon) in enumerate(polygons, 1):
            fixed_point_vertices = np.rint(16 * (polygon * frame.depth.shape[::-1] - 0.5)).astype(np.int32)
            cv2.fillPoly(instances, [fixed_point_vertices], (instance_id,), shift=4)
        extents = compute_mask_extents(instances, len(polygons)).tolist()
        objects = [
            Instance(instance_id, name, tuple(extents[instance_id][:4]), extents[instance_id][4])
            for instance_id, (name, _) in enumerate(polygons, 1)
            if extents[instance_id][4]
        ]
        return Sample(index, 0, self.split, frame, objects=objects, instances=instances)

    def _read_polygons(self, path: Path) -> list[tuple[str, Array]]:
        """Return the (class name, normalised polygon) pairs in `path`."""
        polygons = []
        for line_number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
            try:
                class_index, *values = map(float, line.split() or ["0"])
            except ValueError:
                raise InputError(f"{path}, line {line_number}, is not a list of numbers") from None
            if len(values) == 4:
                raise InputError(
                    f"{path}, line {line_number}, is a box; training masks requires polygons, so export those"
                )
            if line.strip() and (
                len(values) < 6 or len(values) % 2 or not all(-0.5 <= value <= 1.5 for value in values)
            ):
                raise InputError(
                    f"{path}, line {line_number}, is not a class index and three or more points with coordinates "
                    "from 0 to 1"
                )
            if class_index not in range(len(self.class_names)):
                raise InputError(
                    f"{path}, line {line_number}, has class {class_index:g}, but the names are {self.class_names}"
                )
            polygons += [(self.class_names[int(class_index)], np.reshape(values, (-1, 2)))] * bool(values)
        return polygons


def _select_photos(
    layout: YoloLayout, split: str | None, is_legacy_split: bool, training_items: Collection[str]
) -> list[Path]:
    if photos := layout.list_unsplit_photos():
        if is_legacy_split and split != "all":
            return [photo for index, photo in enumerate(photos) if (index % 4 == 1) != (split == "train")]
        selected = select_split(photos, split or "test", lambda photo: photo.stem)
        if split is None and training_items:
            digests = (compute_digest(read_rgb_image(photo)) for photo in selected)
            selected = photos if any(digest in training_items for digest in digests) else selected
        return selected if selected or split else photos
    if split == "all":
        return sorted({photo for name in SPLITS for photo in layout.list_split_photos(name)})
    names = list_declared_splits(split)
    return next(filter(None, map(layout.list_split_photos, names)), [])
