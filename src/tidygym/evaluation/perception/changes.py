"""The accuracy of change detection on before-and-after pairs."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from tidygym.camera import Frame
from tidygym.errors import InputError
from tidygym.evaluation.perception.curves import MATCH_IOU
from tidygym.geometry import Box
from tidygym.perception.changes.move import DetectedMove, SceneChanges
from tidygym.perception.objects import DetectedObject
from tidygym.perception.rectangles import compute_iou_matrix
from tidygym.sample import Move, Sample


def score_changes(
    detector: Callable[[Frame, Frame], SceneChanges], pairs: Iterable[Sequence[Sample]]
) -> dict[str, Any]:
    """Return the fractions of `pairs` for which `detector` is correct.

    `whole_list` requires exactly the true moves, in an executable order. `relations` ignores the order, and
    table-to-table moves, which the paper's methods do not detect.
    """
    counts, failed_scenes = Counter[str](), []
    for before, after in pairs:
        try:
            changes = detector(before.frame, after.frame)
            moves = [_map_to_instances(move, changes, before, after) for move in changes.moves]
        except InputError:  # the frames were rejected as different scenes
            moves = []
        has_true_moves = Counter(map(_get_move_key, moves)) == Counter(map(_get_move_key, before.moves))
        is_correct = has_true_moves and _is_executable(moves, before, after)
        predicted_relations, true_relations = (
            Counter(_get_move_key(move) for move in move_list if move.target or move.source)
            for move_list in (moves, before.moves)
        )
        counts.update(
            pairs=1, correct_lists=is_correct, correct_relations=predicted_relations == true_relations
        )
        failed_scenes += [before.scene] * (not is_correct)
    if not counts:
        raise InputError("the data has no pairs")
    pair_count = counts["pairs"]
    return {
        "whole_list": counts["correct_lists"] / pair_count,
        "relations": counts["correct_relations"] / pair_count,
        "pairs": pair_count,
        "wrong": failed_scenes,
    }


def _get_move_key(move: Move) -> tuple[int, str, int | None]:
    return move.object, move.relation, move.target


def _map_to_instances(move: DetectedMove, changes: SceneChanges, before: Sample, after: Sample) -> Move:
    """Replace each detection in `move` by the id of the true instance that covers most of it."""

    def find_instance_id(detection: DetectedObject) -> int:
        detections, sample = (
            (changes.before, before) if detection in changes.before.objects else (changes.after, after)
        )
        if not detections.has_masks:
            ious = compute_iou_matrix(detection.box, np.array([item.box for item in sample.objects]))[0]
            return sample.objects[ious.argmax()].id if ious.max(initial=0) >= MATCH_IOU else 0
        assert sample.instances is not None
        return int(np.bincount(sample.instances[detections.instances == detection.id], minlength=1).argmax())

    target, source = (None if item is None else find_instance_id(item) for item in (move.target, move.source))
    return Move(find_instance_id(move.object), move.relation, target, source)


def _is_executable(moves: list[Move], before: Sample, after: Sample) -> bool:
    """Return whether no move targets a support or a footprint that a later move has yet to vacate."""
    sources = {move.object: move.source for move in before.moves}
    initial_boxes, final_boxes = (
        {item.id: item.bounds and _project_to_table(item.bounds) for item in sample.objects}
        for sample in (before, after)
    )
    for earlier, later in combinations(moves, 2):
        target_box, obstacle_box = final_boxes.get(earlier.object), initial_boxes.get(later.object)
        if earlier.target is not None and sources[later.object] == earlier.target:
            return False
        if (
            earlier.target is None
            and target_box
            and obstacle_box
            and target_box.compute_iou(obstacle_box) > 0
        ):
            return False
    return True


def _project_to_table(box: Box) -> Box:
    return replace(box, center=box.center * (1, 1, 0))
