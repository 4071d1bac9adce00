"""Detect groups of regularly arranged objects, and the picking strategy for each.

The pipeline for books is that of "Detection of object arrangement patterns using images for robot picking".
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal

import numpy as np

from tidygym.camera import Frame
from tidygym.errors import check_choice
from tidygym.geometry import Array
from tidygym.perception.objects import Detector, detect_objects
from tidygym.perception.patterns.classifier import PatternClassifier
from tidygym.perception.patterns.distances import find_clusters, find_neighbour_pairs, find_paper_pairs
from tidygym.perception.patterns.object_groups import (
    UNKNOWN_CATEGORY,
    GroupCandidate,
    extract_level_points,
    find_rows,
    find_stacks,
)
from tidygym.perception.patterns.repetition import has_vertical_repetition
from tidygym.perception.patterns.tilt_correction import correct_box_tilt
from tidygym.perception.patterns.truncation import correct_truncated_boxes
from tidygym.perception.rectangles import compute_enclosing_box, validate_boxes

STRATEGIES = {"shelved": "tilt", "stacked": "slide", "displayed": "tilt"}
"""For each pattern, the motion that exposes two opposite faces of a book for grasping."""
Grouping = Literal["neighbours", "paper"]
_PAIR_FINDERS = {"neighbours": find_neighbour_pairs, "paper": find_paper_pairs}
_NESTING_CATEGORIES = ("plate", "bowl", "cup", "mug", "pot", "pan", "tray")
_STACKABLE_CATEGORIES = (UNKNOWN_CATEGORY, "plate", "bowl", "cup", "tray", "box", "can", "jar", "bottle")
_MIN_ROW_LENGTH = 3  # among objects of any category; two are often adjacent by chance
_MAX_SPINE_ASPECT_RATIO = 0.35
_COVER_ASPECT_RATIOS = (0.5, 1.5)  # width over height


@dataclass(frozen=True, eq=False)
class Arrangement:
    """`members` are indices of boxes, and `box` is the x0, y0, x1, y1 that encloses them.

    `category` is the most frequent known class of the members, or else "object".
    """

    pattern: str
    members: tuple[int, ...]
    box: Array
    category: str = "book"

    @property
    def strategy(self) -> str:
        """One of `STRATEGIES`, or "lift" for vessels, which nest and have a rim to grasp."""
        return "lift" if self.category in _NESTING_CATEGORIES else STRATEGIES[self.pattern]


@dataclass(frozen=True, eq=False)
class PatternDetections:
    """The given or detected `boxes` (N, 4) and their `groups`. An isolated box is in no group."""

    boxes: Array
    groups: Sequence[Arrangement]


def detect_patterns(
    frame: Frame,
    boxes: Any = None,
    category: str | None = None,
    grouping: Grouping = "neighbours",
    detector: Detector | None = None,
    classifier: PatternClassifier | None = None,
) -> PatternDetections:
    """Group `boxes` (N, 4) of one kind of object or, if it is None, the detected objects.

    `category` is that of `boxes`, or else selects the detections. An object of unknown class joins the groups of
    any category. The `paper` grouping uses the method for books alone.
    """
    check_choice("grouping", grouping, _PAIR_FINDERS)
    if boxes is None:
        candidates = _detect_candidates(frame, category, detector)
    else:
        boxes = validate_boxes(boxes, frame.intrinsics.width, frame.intrinsics.height)
        candidates = [GroupCandidate(category or UNKNOWN_CATEGORY, box) for box in boxes]
    groups = _find_book_groups(frame, candidates, grouping, classifier, has_given_boxes=boxes is not None)
    if grouping != "paper":
        groups += _find_other_groups(candidates, groups, _MIN_ROW_LENGTH if category is None else 2)
    if boxes is not None or category is None:
        return PatternDetections(np.reshape([item.box for item in candidates], (-1, 4)), groups)
    return _select_category(candidates, groups, category)


def _detect_candidates(frame: Frame, category: str | None, detector: Detector | None) -> list[GroupCandidate]:
    detections = detect_objects(frame, detector=detector)
    if category is not None:
        check_choice("category", category, detections.classes)
    objects = [
        item
        for item in detections.objects
        if category in (None, item.category) or item.category == UNKNOWN_CATEGORY
    ]
    point_sets = extract_level_points(frame, detections.instances, [item.id for item in objects])
    return [
        GroupCandidate(
            item.category,
            item.box,
            points,
            item.category in _STACKABLE_CATEGORIES
            and has_vertical_repetition(frame.rgb, detections.instances == item.id, item.box),
        )
        for item, points in zip(objects, point_sets, strict=True)
    ]


def _find_book_groups(
    frame: Frame,
    candidates: Sequence[GroupCandidate],
    grouping: Grouping,
    classifier: PatternClassifier | None,
    has_given_boxes: bool,
) -> list[Arrangement]:
    """Return the groups of the paper's pipeline. Detections of unknown class need a book among them, or spines."""
    indices = np.flatnonzero(
        [grouping == "paper" or item.category in ("book", UNKNOWN_CATEGORY) for item in candidates]
    )
    if len(indices) < 2:
        return []
    boxes = np.array([candidates[index].box for index in indices.tolist()])
    upright_boxes = np.array([correct_box_tilt(box, frame.depth) for box in boxes])
    pairs = _PAIR_FINDERS[grouping](upright_boxes)
    # Tilt correction opens gaps between boxes that touched, so keep the pairs from both sets of boxes.
    if grouping != "paper" and not np.array_equal(upright_boxes, boxes):
        pairs = np.concatenate([pairs, _PAIR_FINDERS[grouping](boxes)])
    classify, groups = classifier or _load_default_classifier(), []
    image_size = (frame.intrinsics.width, frame.intrinsics.height)
    for members in find_clusters(pairs, len(boxes)):
        pattern = classify(correct_truncated_boxes(upright_boxes, members, image_size))
        group = _create_group(pattern, indices[members], candidates)
        sizes = boxes[members, 2:] - boxes[members, :2]
        has_spines = (
            len(members) >= _MIN_ROW_LENGTH
            and np.median(sizes.min(axis=1) / sizes.max(axis=1)) < _MAX_SPINE_ASPECT_RATIO
        )
        groups += [group] * bool(has_given_boxes or has_spines or group.category != UNKNOWN_CATEGORY)
    return groups


def _find_other_groups(
    candidates: Sequence[GroupCandidate], book_groups: Sequence[Arrangement], min_row_length: int
) -> list[Arrangement]:
    """Return the stacks, and then the rows, of the `candidates` that are in no group yet.

    Books take part in rows only if they are face out. Those stand further apart than `book_groups` allows.
    """
    aspect_ratios = np.array([item.size[0] / item.size[1] for item in candidates])
    is_book = np.array([item.category == "book" for item in candidates], bool)
    is_free = ~np.isin(np.arange(len(candidates)), [i for group in book_groups for i in group.members])
    indices, groups = np.flatnonzero(is_free & ~is_book), []
    for members in find_stacks([candidates[index] for index in indices.tolist()]):
        groups.append(_create_group("stacked", indices[members], candidates))
        is_free[indices[members]] = False
    is_cover = (_COVER_ASPECT_RATIOS[0] < aspect_ratios) & (aspect_ratios < _COVER_ASPECT_RATIOS[1])
    indices = np.flatnonzero(is_free & (is_cover | ~is_book))
    for members in (indices[row] for row in find_rows([candidates[index] for index in indices.tolist()])):
        if len(members) >= min_row_length or is_book[members].all():
            is_thin = np.median(aspect_ratios[members]) < _MAX_SPINE_ASPECT_RATIO
            groups.append(_create_group("shelved" if is_thin else "displayed", members, candidates))
            is_free[members] = False
    is_stack = np.array([item.is_stack for item in candidates], bool)
    return groups + [_create_group("stacked", index, candidates) for index in np.argwhere(is_free & is_stack)]


def _create_group(pattern: str, members: Array, candidates: Sequence[GroupCandidate]) -> Arrangement:
    counts = Counter(candidates[i].category for i in members if candidates[i].category != UNKNOWN_CATEGORY)
    box = compute_enclosing_box(np.array([candidates[index].box for index in members]))
    return Arrangement(
        pattern, tuple(members.tolist()), box, max(counts, key=counts.__getitem__, default=UNKNOWN_CATEGORY)
    )


def _select_category(
    candidates: Sequence[GroupCandidate], groups: Sequence[Arrangement], category: str
) -> PatternDetections:
    """Return the groups that may be of `category`, with the boxes of their members and of that category."""
    groups = [
        group
        for group in groups
        if group.category == category or (category, group.pattern) == ("book", "shelved")
    ]
    indices = sorted(
        {i for group in groups for i in group.members}
        | {i for i, item in enumerate(candidates) if item.category == category}
    )
    return PatternDetections(
        np.reshape([candidates[index].box for index in indices], (-1, 4)),
        [replace(group, members=tuple(map(indices.index, group.members))) for group in groups],
    )


@cache
def _load_default_classifier() -> PatternClassifier:
    return PatternClassifier.load()
