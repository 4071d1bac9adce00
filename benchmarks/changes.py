"""Change detection on real frames that differ only in their imaging, on real pairs, and on generated pairs.

python benchmarks/changes.py [--osd DIR] [--scene-count N] [--objects DIR] [--no-depth] [--model MODEL]
"""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tyro
from image_perturbations import PERTURBATIONS, PHOTOMETRIC_PERTURBATIONS
from PIL import Image
from real_images import read_osd_frame

from tidygym.camera import Frame
from tidygym.datasets.settings import Settings
from tidygym.datasets.source import Source
from tidygym.errors import InputError
from tidygym.evaluation.perception.changes import score_changes
from tidygym.perception.changes import compare_frames, detect_changes
from tidygym.perception.changes.move import SceneChanges
from tidygym.perception.changes.segments import SegmentedFrame
from tidygym.perception.objects import DetectedObject, ObjectDetector
from tidygym.sample import Sample

SEED = 100_000
LABELS_PATH = Path(__file__).with_name("osd_changes.json")
Converter = Callable[[Frame], Frame]


def iter_perturbed_frames(frame: Frame, frame_index: int, count: int) -> Iterator[tuple[str, Frame]]:
    """Yield `count` perturbations of `frame` with their names. Consecutive frames cycle through all of them."""
    for index in range(frame_index * count, (frame_index + 1) * count):
        name, perturb = list(PERTURBATIONS.items())[index % len(PERTURBATIONS)]
        yield name, perturb(frame, np.random.default_rng([SEED, index]))


def report_static_scenes(
    frames: Sequence[Frame], count: int, convert: Converter, detector: ObjectDetector
) -> None:
    """Print how many perturbed frames give no move. A refusal is a failure."""
    failures = Counter[str]()
    for frame_index, frame in enumerate(frames):
        before = SegmentedFrame.from_detections(convert(frame), detector(convert(frame)))
        for name, perturbed in iter_perturbed_frames(frame, frame_index, count):
            after = SegmentedFrame.from_detections(convert(perturbed), detector(convert(perturbed)))
            try:
                failures[name] += bool(compare_frames(before, after).moves)
            except InputError:
                failures[name] += 1
    total = count * len(frames)
    print(f"Static scenes: {total - failures.total()} of {total}; failures {dict(+failures)}", flush=True)


def map_to_labels(changes: SceneChanges, directory: Path, names: Sequence[str]) -> list[tuple[Any, ...]]:
    """Return each move as in `LABELS_PATH`, with the label that covers most of each detection."""
    labels = [np.asarray(Image.open(directory / "labels" / f"{name}.png")) for name in names]

    def find_label(detection: DetectedObject | None) -> int | None:
        view = int(detection not in changes.before.objects)
        instances = (changes.before, changes.after)[view].instances
        return detection and int(np.bincount(labels[view][instances == detection.id]).argmax())

    return [
        (find_label(move.before), find_label(move.after), find_label(move.target) or move.relation)
        for move in changes.moves
        if move.relation != "aside"
    ]


def is_list_correct(moves: Sequence[tuple[Any, ...]], expected_moves: Sequence[Sequence[Any]]) -> bool:
    return len(moves) == len(expected_moves) and all(
        any((before, after, destination) in moves for destination in destinations)
        for before, after, destinations in expected_moves
    )


def report_real_pairs(directory: Path, convert: Converter, detector: ObjectDetector) -> None:
    labels = json.loads(LABELS_PATH.read_text())
    for group in ("primary", "additional"):
        failures = []
        for entry in labels[group]:
            before, after = (convert(read_osd_frame(directory, name)) for name in entry["frames"])
            try:
                moves = map_to_labels(
                    detect_changes(before, after, detector=detector), directory, entry["frames"]
                )
            except InputError:
                moves = []
            if not is_list_correct(moves, entry["moves"]):
                failures.append(f"\n  {entry['frames']}: {moves}")
        print(f"Real pairs, {group}: {len(labels[group]) - len(failures)} of {len(labels[group])}", *failures)


def perturb_second_view(pair: Sequence[Sample]) -> list[Sample]:
    perturbations = list(PHOTOMETRIC_PERTURBATIONS.values())
    perturb = perturbations[pair[0].scene % len(perturbations)]
    frame = perturb(pair[1].frame, np.random.default_rng([SEED, pair[0].scene]))
    return [pair[0], replace(pair[1], frame=frame)]


def report_generated_pairs(
    settings: Settings, scene_count: int, convert: Converter, detector: ObjectDetector
) -> None:
    source = Source(settings)
    pairs = [source[index] for index in range(scene_count)]
    for name, views in (("Generated", pairs), ("Perturbed", map(perturb_second_view, pairs))):
        converted = ([replace(view, frame=convert(view.frame)) for view in pair] for pair in views)
        metrics = score_changes(partial(detect_changes, detector=detector), converted)
        print(f"{name} pairs: {metrics['whole_list']:.1%} of {scene_count}", flush=True)


def main(
    osd: Path | None = None,
    perturbation_count: int = 3,
    scene_count: int = 0,
    objects: str | None = None,
    no_depth: bool = False,
    model: str | None = None,
) -> None:
    """Print how often the whole list of moves is right.

    Args:
        osd: The Object Segmentation Database, as in real_images.py. Static scenes use its `test` frames.
        perturbation_count: Perturbations of each static scene.
        scene_count: Generated pairs. They are scored again with a photometric perturbation of the second view.
        objects: A directory of meshes for the generated pairs.
        no_depth: Use the colour images alone.
        model: The argument of `ObjectDetector`. Default: the bundled network.
    """

    def convert(frame: Frame) -> Frame:
        return Frame.of_photo(frame.rgb) if no_depth else frame

    detector = ObjectDetector(model)
    if osd:
        report_real_pairs(osd, convert, detector)
        frames = [read_osd_frame(osd, path.stem) for path in sorted((osd / "rgb").glob("test*.png"))]
        report_static_scenes(frames, perturbation_count, convert, detector)
    if scene_count:
        settings = Settings("pairs", SEED, "test", objects=objects)
        report_generated_pairs(settings, scene_count, convert, detector)


if __name__ == "__main__":
    tyro.cli(main)
