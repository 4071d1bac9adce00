"""Detect the pick-and-place moves between two images of a table."""

from functools import cache
from typing import Literal, get_args

from tidygym.camera import Frame
from tidygym.errors import InputError, check_choice
from tidygym.perception.changes.matching import FramePair
from tidygym.perception.changes.move import SceneChanges
from tidygym.perception.changes.move_inference import infer_moves
from tidygym.perception.changes.paper import RelationNetwork, find_geometric_moves
from tidygym.perception.changes.segments import SegmentedFrame
from tidygym.perception.objects import MIN_SCORE, Detector, load_default_detector

Method = Literal["default", "geometric", "network"]


def detect_changes(
    before: Frame,
    after: Frame,
    method: Method = "default",
    detector: Detector | None = None,
    network: RelationNetwork | None = None,
) -> SceneChanges:
    """Return the moves from `before` to `after`, using depth if present.

    The methods `geometric` and `network` are the paper's.
    """
    sizes = [f"{frame.intrinsics.width} × {frame.intrinsics.height}" for frame in (before, after)]
    if sizes[0] != sizes[1]:
        raise InputError(f"before and after must be of one size, from one camera; got {' and '.join(sizes)}")
    segmented_before, segmented_after = (
        SegmentedFrame.from_detections(frame, (detector or load_default_detector())(frame))
        for frame in (before, after)
    )
    return compare_frames(segmented_before, segmented_after, method, network)


def compare_frames(
    before: SegmentedFrame,
    after: SegmentedFrame,
    method: Method = "default",
    network: RelationNetwork | None = None,
) -> SceneChanges:
    """Run `detect_changes` on frames that are already segmented."""
    check_choice("method", method, get_args(Method))
    pair = FramePair(before, after)
    if method == "default":
        return SceneChanges(before.objects, after.objects, infer_moves(pair))
    pair.check_same_scene(pair.match_segments())
    objects_before = before.objects.filter_by_score(MIN_SCORE)
    objects_after = after.objects.filter_by_score(MIN_SCORE)
    if method == "geometric":
        return SceneChanges(
            objects_before, objects_after, find_geometric_moves(objects_before, objects_after)
        )
    return SceneChanges(
        objects_before,
        objects_after,
        (network or _load_default_network()).predict_moves(
            (before.original_rgb, after.original_rgb), objects_before, objects_after
        ),
    )


@cache
def _load_default_network() -> RelationNetwork:
    return RelationNetwork()
