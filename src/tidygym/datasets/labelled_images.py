"""Open data sets of images with object labels, for training and evaluation."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from tidygym.datasets.coco_images import CocoDataset
from tidygym.datasets.coco_layout import find_coco_files
from tidygym.datasets.formats.native import is_native_dataset
from tidygym.datasets.photos import YoloPhotoDataset
from tidygym.datasets.splits import open_native_split
from tidygym.datasets.yolo_layout import YAML_SUFFIXES, YoloLayout
from tidygym.errors import InputError
from tidygym.io.digests import compute_digest
from tidygym.io.documents import read_document
from tidygym.perception.patterns import STRATEGIES
from tidygym.perception.rectangles import compute_enclosing_box, validate_boxes
from tidygym.sample import Group, Instance, Sample


def open_labelled_images(
    path: Path,
    split: str | None,
    class_names: Sequence[str] = (),
    presets: Sequence[str] = ("tabletop", "books", "pairs"),
    is_legacy_split: bool = False,
    training_items: Collection[str] = (),
    requires_masks: bool = False,
) -> Sequence[Sample]:
    """Return `split` of a native data set of one of `presets`, of a COCO one, or of photos with YOLO polygon labels.

    With `requires_masks`, a COCO data set that has only boxes raises `InputError`. See `open_native_split` and
    `YoloPhotoDataset` for the other arguments.
    """
    if not (path.is_dir() or (path.is_file() and path.suffix.lower() in (*YAML_SUFFIXES, ".json"))):
        raise InputError(f"{path} is not a directory, a COCO annotation file or a YOLO data set's YAML file")
    samples: Sequence[Sample]
    if is_native_dataset(path) or len(presets) == 1:
        samples = native_dataset = open_native_split(path, split, is_legacy_split)
        if native_dataset.preset not in presets:
            raise InputError(f"{path} has preset {native_dataset.preset}, expected {' or '.join(presets)}")
    elif coco_path := _find_coco_path(path, class_names):
        samples = coco_dataset = CocoDataset(coco_path, split)
        if requires_masks and coco_dataset and not coco_dataset.has_masks:
            raise InputError(
                f"{path} has only boxes; training requires polygons or RLE masks, so export those"
            )
    else:
        root = path / "yolo" if (path / "yolo").is_dir() else path
        samples = photos = YoloPhotoDataset(root, split, class_names, is_legacy_split, training_items)
        if photos and not any(photos.label_files):
            raise InputError(
                f"none of the {len(photos)} {photos.split} photos in {path} has a label file; expected "
                f"{photos.files[0].stem}.txt under labels/ or beside {photos.files[0]}"
            )
    return _check_not_empty(samples, path, split)


def open_labelled_groups(
    directory: Path, split: str | None, is_legacy_split: bool = False, training_items: Collection[str] = ()
) -> Sequence[Sample]:
    """Return `split` of a native `books` data set, or the photos of `split` that `groups.json` lists."""
    path = directory / "groups.json"
    if not path.exists():
        return open_labelled_images(directory, split, presets=("books",))
    photos, samples = YoloPhotoDataset(directory, split, ["book"], is_legacy_split, training_items), []
    photo_indices = {file.name: index for index, file in enumerate(photos.files)}
    try:
        for entry in (entry for entry in read_document(path) if entry["image"] in photo_indices):
            sample = photos[photo_indices[entry["image"]]]
            boxes = validate_boxes(entry["boxes"], *sample.frame.depth.shape[::-1])
            if not all(group["pattern"] in STRATEGIES for group in entry["groups"]):
                raise ValueError(f"each pattern must be one of {', '.join(STRATEGIES)}")
            objects = [
                Instance(instance_id, "book", tuple(box), 1)
                for instance_id, box in enumerate(boxes.tolist(), 1)
            ]
            groups = [
                Group(
                    group["pattern"],
                    tuple(i + 1 for i in group["members"]),
                    tuple(compute_enclosing_box(boxes[group["members"]])),
                )
                for group in entry["groups"]
            ]
            samples.append(replace(sample, objects=objects, groups=groups, instances=None))
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise InputError(
            f"{path} must list entries with image, boxes and groups, and each group needs pattern and "
            f"members ({error})"
        ) from None
    return _check_not_empty(samples, path, split)


def compute_image_digest(sample: Sample) -> str:
    """Return the digest of the sample's pixels, without its labels. Depth is used if the colour image is blank."""
    frame = sample.frame
    return compute_digest(frame.rgb if frame.rgb.min() < frame.rgb.max() else frame.depth)


def _find_coco_path(path: Path, class_names: Sequence[str]) -> Path | None:
    """Return `path` or its `coco` directory if that is a COCO data set. YOLO labels with names take precedence."""
    if path.is_file():
        return path if path.suffix.lower() == ".json" else None
    if class_names or (path / "yolo").is_dir() or YoloLayout(path).has_class_names:
        return None
    root = path / "coco" if (path / "coco").is_dir() else path
    return root if find_coco_files(root) else None


def _check_not_empty(samples: Sequence[Sample], path: Path, split: str | None) -> Sequence[Sample]:
    if not samples:
        raise InputError(
            f"{path} contains no labelled {split or 'test'} images, in the native, COCO or YOLO format"
            + "; `--split all` selects the images of every split" * (split != "all")
        )
    return samples
