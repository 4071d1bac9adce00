"""The object detector on real images: segmentation of OSD frames, and the accuracy of class names in photos.

python benchmarks/real_images.py --osd DIR --photos DIR [DIR ...] [--model MODEL]
"""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import tyro
from PIL import Image

from tidygym.camera import Frame, Intrinsics
from tidygym.datasets.coco_images import CocoDataset
from tidygym.datasets.coco_layout import find_coco_files
from tidygym.evaluation.perception.curves import MATCH_IOU, match_detections
from tidygym.evaluation.perception.objects import list_crowd_categories
from tidygym.evaluation.perception.segmentation import average_scores, score_segmentation
from tidygym.perception.objects import MIN_SCORE, ObjectDetector, detect_objects
from tidygym.perception.photo_files import read_rgb_image
from tidygym.perception.rectangles import compute_iou_matrix
from tidygym.sample import Annotation, Sample

OSD_INTRINSICS = Intrinsics(width=640, height=480, fx=525, fy=525, cx=319.5, cy=239.5)
OSD_TABLE_LABEL = 1
COCO_NAMES_BY_YOLO_INDEX = {
    32: "sports ball", 39: "bottle", 41: "cup", 42: "fork", 43: "knife", 44: "spoon", 45: "bowl",
    46: "banana", 47: "apple", 49: "orange", 73: "book", 76: "scissors",
}  # fmt: skip
SHARED_CLASSES = {
    name: name for name in ("bottle", "cup", "fork", "knife", "spoon", "bowl", "book", "scissors")
}
SHARED_CLASSES |= {"mug": "cup", "ball": "ball", "sports ball": "ball"}
SHARED_CLASSES |= dict.fromkeys(("fruit", "banana", "apple", "orange"), "fruit")
"""Maps our class names and COCO's to the classes that both label."""
MIN_OBJECT_SIZE = 32  # pixels, as the square root of the box area


def read_osd_frame(directory: Path, name: str) -> Frame:
    frame = Frame.of_photo(read_rgb_image(directory / "rgb" / f"{name}.png"))
    depth = np.asarray(Image.open(directory / "depth" / f"{name}.png"), np.float32) / 1000
    return replace(frame, depth=depth, intrinsics=OSD_INTRINSICS)


def report_segmentation(directory: Path, detector: ObjectDetector, min_score: float) -> None:
    scores, durations = [], []
    for path in sorted((directory / "labels").glob("*.png")):
        frame, labels = read_osd_frame(directory, path.stem), np.asarray(Image.open(path))
        start_time = time.process_time()
        instances = detect_objects(frame, min_score, detector).instances
        durations.append(time.process_time() - start_time)
        scores.append(score_segmentation(instances, labels * (labels > OSD_TABLE_LABEL)))
    print(f"OSD, {len(scores)} frames, median {1000 * np.median(durations):.0f} ms of CPU time per frame")
    for name, value in average_scores(scores).items():
        print(f"  {name:20}{value:.1%}")


def iter_yolo_box_samples(directory: Path) -> Iterator[Sample]:
    """Yield the photos in `directory`/images, with the boxes of `COCO_NAMES_BY_YOLO_INDEX` as annotations."""
    for index, path in enumerate(sorted((directory / "images").glob("*.jpg"))):
        frame = Frame.of_photo(read_rgb_image(path))
        annotations = []
        for row in np.loadtxt(directory / "labels" / f"{path.stem}.txt", ndmin=2):
            center, size = row[1:].reshape(2, 2) * frame.depth.shape[::-1]
            box = (*(center - size / 2), *(center + size / 2))
            annotations.append(Annotation(COCO_NAMES_BY_YOLO_INDEX.get(row[0], ""), box, size.prod(), None))
        yield Sample(index, 0, "test", frame, annotations=annotations)


def count_names(sample: Sample, detector: ObjectDetector, min_score: float) -> Counter[str]:
    """Count the names given in `sample`. A name is correct if its box matches a true box of that class."""
    detections = detect_objects(sample.frame, min_score, detector).objects
    named = [item for item in detections if item.category in SHARED_CLASSES]
    truths = [item for item in sample.annotations if item.category in SHARED_CLASSES and not item.is_crowd]
    ious = compute_iou_matrix(*(np.array([item.box for item in items]) for items in (named, truths)))
    same_class = np.equal.outer(
        *(np.array([SHARED_CLASSES[item.category] for item in items], str) for items in (named, truths))
    )
    is_large = [np.prod(np.subtract(item.box[2:], item.box[:2])) > MIN_OBJECT_SIZE**2 for item in truths]
    counts = Counter(images=1, detections=len(detections), large=int(sum(is_large)))
    counts["unverifiable"] = sum(item.category != "object" for item in detections) - len(named)
    for detection, truth_index in zip(named, match_detections(ious * same_class, MATCH_IOU), strict=True):
        crowd_classes = [SHARED_CLASSES.get(name) for name in list_crowd_categories(sample, detection.box)]
        if truth_index >= 0:
            counts.update(named=1, correct=1, large_correct=int(is_large[truth_index]))
        elif SHARED_CLASSES[detection.category] not in crowd_classes:
            counts.update(named=1)
    return counts


def print_name_counts(label: str, counts: Counter[str]) -> None:
    print(
        f"{label}, {counts['images']} photos, {counts['detections']} detections\n"
        f"  correct names: {counts['correct']} of {counts['named']} "
        f"({counts['correct'] / max(counts['named'], 1):.1%})\n"
        f"  objects over {MIN_OBJECT_SIZE} pixels named correctly: {counts['large_correct']} of {counts['large']} "
        f"({counts['large_correct'] / max(counts['large'], 1):.1%})\n"
        f"  names of classes that COCO does not label: {counts['unverifiable']}"
    )


def main(
    osd: Path | None = None,
    photos: tuple[Path, ...] = (),
    model: str | None = None,
    min_score: float = MIN_SCORE,
) -> None:
    """Score every detection that reaches `min_score`.

    Args:
        osd: The Object Segmentation Database, as rgb/, depth/ (millimetres) and labels/ (objects from 2).
        photos: COCO data sets, or directories of images/ and labels/ with YOLO boxes of COCO's 80 classes.
        model: The argument of `ObjectDetector`. Default: the bundled network.
        min_score: The score threshold.
    """
    detector = ObjectDetector(model)
    if osd:
        report_segmentation(osd, detector, min_score)
    total_counts = Counter[str]()
    for directory in photos:
        samples = (
            CocoDataset(directory, "all") if find_coco_files(directory) else iter_yolo_box_samples(directory)
        )
        counts = sum((count_names(sample, detector, min_score) for sample in samples), Counter[str]())
        print_name_counts(directory.name, counts)
        total_counts += counts
    if len(photos) > 1:
        print_name_counts("All", total_counts)


if __name__ == "__main__":
    tyro.cli(main)
