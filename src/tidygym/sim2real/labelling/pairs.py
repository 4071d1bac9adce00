"""Propose a scene and its moves to the user, and label the frames before and after the moves."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tidygym.assets.arrangements import ITEM_CATEGORIES, SUPPORT_CATEGORIES
from tidygym.assets.procedural.objects import TOOL_FAMILIES
from tidygym.camera import Frame
from tidygym.errors import InputError
from tidygym.perception.changes.matching import FramePair
from tidygym.perception.changes.move import CONTAINER_CATEGORIES
from tidygym.perception.changes.move_inference import infer_moves
from tidygym.perception.changes.segments import SegmentedFrame
from tidygym.perception.objects import MIN_SCORE, ObjectDetections, detect_objects
from tidygym.sample import Instance, Move, Sample


class LabelledPair(NamedTuple):
    """Both `views`, and a sentence for each difference between the listed and the detected moves."""

    views: Sequence[Sample]
    discrepancies: list[str]


def get_object_names(sample: Sample) -> dict[int, str]:
    return {item.id: f"{item.id} {item.category}" for item in sample.objects}


def describe_move(move: Move, names: Mapping[int, str]) -> str:
    return f"{names[move.object]} {_describe_destination(move, names)}"


def _describe_destination(move: Move, names: Mapping[int, str]) -> str:
    target_name = "another position" if move.target is None else names[move.target]
    return f"{move.relation} {target_name}"


def propose_objects(rng: np.random.Generator) -> list[str]:
    """Sample the categories of the objects to put on the table."""
    supports = rng.choice(sorted(set(SUPPORT_CATEGORIES)), rng.integers(1, 4), replace=False).tolist()
    return (
        supports
        + rng.choice(sorted({*ITEM_CATEGORIES, *TOOL_FAMILIES}), rng.integers(2, 5), replace=False).tolist()
    )


def create_sample(
    frame: Frame, detections: ObjectDetections, scene: int, id_mapping: dict[int, int] | None = None
) -> Sample:
    """Convert `detections` to a labelled sample, with instance ids replaced according to `id_mapping`."""
    id_lookup = np.arange(max((item.id for item in detections.objects), default=0) + 1, dtype=np.uint16)
    id_lookup[list(id_mapping or ())] = list((id_mapping or {}).values())
    objects = [
        Instance(
            int(id_lookup[item.id]),
            item.category,
            tuple(item.box.round().astype(int).tolist()),
            int((detections.instances == item.id).sum()),
        )
        for item in detections.objects
    ]
    return Sample(
        scene, 0, "train", frame, [], objects, id_lookup[detections.instances], detections.affordances
    )


def create_move(before: Sample, object_id: int, target_id: int | None) -> Move:
    """Return the move of `object_id` onto or into `target_id`, or to another table position if that is None."""
    objects = {item.id: item for item in before.objects}
    if object_id == target_id or object_id not in objects:
        raise InputError("choose an object, and another one or the table as its destination")
    x, y = np.reshape(objects[object_id].box, (2, 2)).mean(axis=0)
    support_ids = (
        item.id
        for item in before.objects
        if item.category in SUPPORT_CATEGORIES
        and item.pixels > objects[object_id].pixels
        and item.box[0] < x < item.box[2]
        and item.box[1] < y < item.box[3]
    )
    relation = (
        "to" if target_id is None else "in" if objects[target_id].category in CONTAINER_CATEGORIES else "on"
    )
    return Move(object_id, relation, target_id, next(support_ids, None))


def check_moves(before: Sample, moves: Sequence[Move]) -> None:
    """Raise `InputError` if one of `moves`, made in order, puts an object onto something that it supports."""
    names = get_object_names(before)
    support_ids = {item.id: create_move(before, item.id, None).source for item in before.objects}
    for move in moves:
        support_id = move.target
        while support_id is not None:
            if support_id == move.object:
                raise InputError(
                    f'"{describe_move(move, names)}" is contradictory: its destination is on or in '
                    f"{names[move.object]} by then. Choose another destination, or clear the moves"
                )
            support_id = support_ids[support_id]
        support_ids[move.object] = move.target


def propose_moves(before: Sample, rng: np.random.Generator) -> list[Move]:
    """Sample one or two moves of distinct objects to unoccupied destinations."""
    source_by_object = {
        item.id: create_move(before, item.id, None).source
        for item in before.objects
        if item.category not in SUPPORT_CATEGORIES
    }
    empty_support_ids = [
        item.id
        for item in before.objects
        if item.category in SUPPORT_CATEGORIES and item.id not in source_by_object.values()
    ]
    target_ids = [*rng.permutation(empty_support_ids).tolist(), None, None]
    object_ids = rng.permutation(list(source_by_object)).tolist()[: rng.integers(1, 3)]
    return [
        create_move(before, object_id, target_id if rng.random() < 0.8 else None)
        for object_id, target_id in zip(object_ids, target_ids, strict=False)
    ]


def label_pair(before: Sample, frame: Frame) -> LabelledPair:
    """Label `frame` with the instance ids of `before`, and compare `before.moves` with the detected moves."""
    if frame.intrinsics != before.frame.intrinsics or not np.allclose(
        frame.world_from_camera, before.frame.world_from_camera
    ):
        raise InputError("the camera's calibration has changed since the first frame: click Before again")
    pair = FramePair(
        *(
            SegmentedFrame.from_detections(view_frame, detect_objects(view_frame, 0.0))
            for view_frame in (before.frame, frame)
        )
    )
    pair.check_same_scene(matches := pair.match_segments())
    after_detections = pair.after.objects.filter_by_score(MIN_SCORE)
    id_offset = max(item.id for item in pair.before.objects.objects)
    id_mapping = {item.id: id_offset + item.id for item in after_detections.objects}
    id_mapping |= {
        after_segment.detection.id: before_segment.detection.id
        for before_segment, after_segment, _ in matches
        if before_segment.is_confident and after_segment.is_confident
    }
    after_sample = replace(
        create_sample(frame, after_detections, before.scene, id_mapping), view=1, moves=before.moves
    )
    return LabelledPair([replace(before, split="train"), after_sample], _compare_moves(before, pair))


def _compare_moves(before: Sample, pair: FramePair) -> list[str]:
    """Describe each object whose detected destination differs from the one in `before.moves`."""
    names = get_object_names(before)
    expected = {names[move.object]: _describe_destination(move, names) for move in before.moves}
    known_names = {item: names[item.id] for item in pair.before.objects.objects if item.id in names}
    detected = {}
    # A move "aside" is followed by the same object's final move, which replaces it here.
    for move in infer_moves(pair):
        if move.target:
            destination = (
                f"{move.relation} {known_names.get(move.target, f'an unlisted {move.target.category}')}"
            )
        else:
            destination = "to another position" if move.relation == "to" else move.relation
        detected[known_names.get(move.object, f"an unlisted {move.object.category}")] = destination
    return [
        f"{name}: expected {expected.get(name, 'no move')}, detected {detected.get(name, 'no move')}."
        for name in expected | detected
        if expected.get(name) != detected.get(name)
    ]
