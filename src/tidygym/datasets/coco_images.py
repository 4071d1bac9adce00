"""Reader for COCO's instance format: boxes, polygons, compressed and uncompressed RLE, and crowd regions."""

import json
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from pycocotools import mask as coco_mask

from tidygym.assets.books import PATTERNS
from tidygym.camera import Frame
from tidygym.datasets.coco_layout import CocoFile, find_coco_files
from tidygym.datasets.splits import list_declared_splits, select_split
from tidygym.errors import InputError, wrap_parse_errors
from tidygym.geometry import Array
from tidygym.io.files import check_file
from tidygym.perception.masks import compute_mask_extents
from tidygym.perception.photo_files import read_rgb_image
from tidygym.sample import Annotation, Instance, Sample

_MAX_FILE_BYTES = 1_000_000_000  # instances_train2017.json has 470 MB
_MAX_COORDINATE_RATIO = 10  # of the longer image side; pycocotools allocates memory for each pixel of an edge


class _Rle(msgspec.Struct):
    size: tuple[int, int]
    counts: str | list[int]


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    width: int = 0
    height: int = 0


class _Annotation(msgspec.Struct):
    image_id: int | str
    category_id: int | str
    id: int | str | None = None
    bbox: list[float] | None = None
    segmentation: list[list[float] | float] | _Rle | None = None
    area: float | None = None
    iscrowd: bool | float | None = False


class _Category(msgspec.Struct):
    id: int | str
    name: str


class _Document(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]
    info: Any = None


@dataclass(frozen=True)
class _Record:
    """An `image` of `file`, with its (category name, annotation) pairs."""

    file: CocoFile
    image: _Image
    annotations: list[tuple[str, _Annotation]]


class CocoDataset(Sequence[Sample]):
    """The images of `split` in the data set at `path`, a directory or an annotation file.

    `split` None selects `test`, else `val`, or every image of a data set that has no splits. A file whose name
    has a split is used whole if it is passed as `path`. Without `has_masks`, samples have no instance image.
    """

    def __init__(self, path: Path, split: str | None) -> None:
        files = find_coco_files(path)
        is_partitioned = any(file.split for file in files)
        if is_partitioned and path.is_dir() and split != "all":
            names = list_declared_splits(split)
            files = next(filter(None, ([file for file in files if file.split == name] for name in names)), [])
        records = [record for file in files for record in _read_records(file)]
        self.has_masks = any(entry.segmentation for record in records for _, entry in record.annotations)
        if not is_partitioned:
            records = select_split(records, split, lambda record: Path(record.image.file_name).stem)
        self.split, self._records = split or "test", records
        self.files = [record.file.find_image(record.image.file_name) for record in records]

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, index: Any) -> Any:
        record = self._records[index]
        frame = Frame.of_photo(_read_image(self.files[index], record))
        annotations = []
        for category, entry in record.annotations:
            with wrap_parse_errors(f"annotation {entry.id} of {record.file.path}"):
                annotations.append(_convert_annotation(entry, category, *frame.depth.shape))
        with wrap_parse_errors(f"a mask of {record.image.file_name} in {record.file.path}"):
            objects, instances = _rasterize_annotations(annotations, frame.depth.shape)
        return Sample(
            index,
            0,
            self.split,
            frame,
            objects=objects,
            instances=instances if self.has_masks else None,
            annotations=annotations,
        )


def _read_records(file: CocoFile) -> list[_Record]:
    check_file(file.path, _MAX_FILE_BYTES)
    try:
        document = msgspec.convert(json.loads(file.path.read_bytes()), _Document, strict=False)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise InputError(f"{file.path} is not a COCO instance file: {error}") from None
    names = {str(category.id): category.name for category in document.categories}
    image_ids = {str(image.id) for image in document.images}
    if len(image_ids) < len(document.images):
        raise InputError(f"{file.path} has several images with the same id")
    # Our `books` export also lists each group of books, which is not an object.
    is_books_export = isinstance(document.info, dict) and document.info.get("description") == "tidygym books"
    annotations = defaultdict[str, list[tuple[str, _Annotation]]](list)
    for entry in document.annotations:
        if (name := names.get(str(entry.category_id))) is None:
            raise InputError(
                f"annotation {entry.id} of {file.path} has category_id {entry.category_id}, "
                "which is not in `categories`"
            )
        if not (is_books_export and name in PATTERNS):
            annotations[str(entry.image_id)].append((name, entry))
    if annotations and image_ids.isdisjoint(annotations):
        raise InputError(f"no annotation of {file.path} has an image_id that is in `images`")
    return [_Record(file, image, annotations[str(image.id)]) for image in document.images]


def _read_image(path: Path, record: _Record) -> Array:
    """Return the image in the orientation that has the annotated size. Some tools ignore EXIF orientation."""
    expected_shape = (record.image.height, record.image.width)
    for is_oriented in (True, False):
        rgb = read_rgb_image(path, is_oriented)
        if rgb.shape[:2] == expected_shape or not all(expected_shape):
            return rgb
    raise InputError(
        f"{path} is {rgb.shape[1]} × {rgb.shape[0]}, but {record.file.path} annotates it as "
        f"{record.image.width} × {record.image.height}"
    )


def _convert_annotation(entry: _Annotation, category: str, height: int, width: int) -> Annotation:
    mask = _convert_segmentation(entry.segmentation, height, width)
    box = entry.bbox or (coco_mask.toBbox(mask).tolist() if mask else [])
    if len(box) != 4 or not np.isfinite(box).all() or min(box[2:]) < 0:
        raise ValueError(f"bbox is {entry.bbox}, expected x, y and a non-negative width and height")
    x, y, box_width, box_height = box
    area = entry.area or (float(coco_mask.area(mask)) if mask else box_width * box_height)
    return Annotation(category, (x, y, x + box_width, y + box_height), area, mask, bool(entry.iscrowd))


def _convert_segmentation(segmentation: Any, height: int, width: int) -> dict[str, Any] | None:
    """Return `segmentation` as compressed RLE, or None if it has no polygon of three or more points."""
    if isinstance(segmentation, _Rle):
        if segmentation.size != (height, width):
            raise ValueError(f"the RLE size is {list(segmentation.size)}, expected {[height, width]}")
        rle = {"size": [height, width], "counts": segmentation.counts}
        if isinstance(segmentation.counts, str):
            return rle
        if sum(segmentation.counts) != height * width:
            raise ValueError(f"the RLE counts sum to {sum(segmentation.counts)}, expected {height * width}")
        return coco_mask.frPyObjects(rle, height, width)
    polygons = [segmentation] if segmentation and isinstance(segmentation[0], float) else segmentation or []
    polygons = [polygon for polygon in polygons if len(polygon) >= 6]
    for polygon in polygons:
        if len(polygon) % 2 or not np.abs(polygon).max() <= _MAX_COORDINATE_RATIO * max(height, width):
            raise ValueError(f"a polygon is not a list of x, y pairs near the {width} × {height} image")
    return coco_mask.merge(coco_mask.frPyObjects(polygons, height, width)) if polygons else None


def _rasterize_annotations(
    annotations: Sequence[Annotation], shape: tuple[int, ...]
) -> tuple[list[Instance], Array]:
    """Return the objects and their instance image. Where masks overlap, the smaller one is in front.

    Crowd regions and the boxes of objects without a mask get an id that no object has.
    """
    instances = np.zeros(shape, np.uint16)
    numbered = list(enumerate(annotations, 1))
    boxes = np.rint([annotation.box for annotation in annotations]).reshape(-1, 4)
    boxes = boxes.clip(0, shape[::-1] * 2).astype(int).tolist()
    for instance_id, annotation in sorted(
        numbered, key=lambda item: (not item[1].is_crowd, item[1].mask is not None, -item[1].area)
    ):
        x0, y0, x1, y1 = boxes[instance_id - 1]
        if annotation.mask is None:
            instances[y0:y1, x0:x1] = len(numbered) + 1
            continue
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            mask = coco_mask.decode(annotation.mask).astype(bool)
        instances[mask] = len(numbered) + 1 if annotation.is_crowd else instance_id
    pixel_counts = compute_mask_extents(instances, len(numbered) + 1)[:, 4].tolist()
    objects = [
        Instance(instance_id, annotation.category, tuple(box), pixel_counts[instance_id])
        for (instance_id, annotation), box in zip(numbered, boxes, strict=True)
        if not annotation.is_crowd
    ]
    return objects, instances
