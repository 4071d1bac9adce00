"""The default method: infer moves, in an executable order, from matched objects and their supports."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np

from tidygym.geometry import Array, invert_transform, transform_points
from tidygym.perception.changes.matching import FramePair, Match
from tidygym.perception.changes.move import DetectedMove
from tidygym.perception.changes.segments import ObjectSegment, SegmentedFrame
from tidygym.perception.changes.supports import can_hide, compute_fraction_in_hull, find_support

_FOOTPRINT_MARGIN = 0.015  # m
_MAX_BORDER_FRACTION = 0.25  # of the outline of an object that is reported as added or removed
_MIN_PART_SIMILARITY, _MIN_PART_CONTACT = 0.7, 0.03
_FOOTPRINT_SAMPLE_COUNT = 40
_MIN_CLEARANCE = 0.15
"""Clearance required around an object's new position, as a fraction of its length."""


@dataclass(eq=False)
class _Track:
    """One object's segment in each frame. `source` and `target` are its supports before and after."""

    before: ObjectSegment | None
    after: ObjectSegment | None
    is_stationary: bool = False
    source: _Track | None = None
    target: _Track | None = None

    @property
    def segment(self) -> ObjectSegment:
        segment = self.before or self.after
        assert segment is not None
        return segment

    @property
    def is_container(self) -> bool:
        """Whether either frame shows a container. Its contents may hide the cavity in the other."""
        return any(segment and segment.is_container for segment in (self.before, self.after))


def infer_moves(pair: FramePair) -> list[DetectedMove]:
    matches = pair.match_segments()
    pair.check_same_scene(matches)
    matches = [match for match in matches if match[0].is_confident or match[1].is_confident]
    tracks = [_Track(*match) for match in matches]
    tracks += [track for forward in (True, False) for track in _iter_unmatched_tracks(pair, matches, forward)]
    tracks_by_segment = {
        segment: track for track in tracks for segment in (track.before, track.after) if segment
    }
    for track in tracks:
        track.source = _find_support_track(track.before, track.segment, pair.before, tracks_by_segment)
        track.target = _find_support_track(track.after, track.segment, pair.after, tracks_by_segment)
    return _sort_moves(
        [track for track in tracks if not track.is_stationary and not _is_carried(track, pair)], pair
    )


def _iter_unmatched_tracks(pair: FramePair, matches: list[Match], forward: bool) -> Iterator[_Track]:
    """Yield the objects that are detected only in `pair.before` if `forward`, or else only in `pair.after`."""
    frame, matched = pair.before if forward else pair.after, {item for a, b, _ in matches for item in (a, b)}
    for segment in frame.segments:
        if (
            segment.is_confident
            and segment not in matched
            and segment.border_fraction <= _MAX_BORDER_FRACTION
            and not _is_fragment(segment, frame, pair)
            and not _is_part_of_moved_object(segment, forward, matches, pair)
        ):
            evidence = pair.evidence[segment]
            has_moved = evidence.is_changed or (evidence.is_hidden and _is_replaced(segment, pair, forward))
            yield _Track(segment, None, not has_moved) if forward else _Track(None, segment, not has_moved)


def _is_fragment(segment: ObjectSegment, frame: SegmentedFrame, pair: FramePair) -> bool:
    """Return whether the unmatched `segment` lies within the outline of a larger segment that changed with it."""
    return any(
        len(other.pixels) > 3 * len(segment.pixels)
        and not pair.evidence[other].is_unchanged
        and compute_fraction_in_hull(cv2.convexHull(other.pixels.astype(np.float32)), segment.pixels, 2.0)
        > 0.9
        for other in frame.segments
    )


def _is_part_of_moved_object(
    segment: ObjectSegment, forward: bool, matches: list[Match], pair: FramePair
) -> bool:
    """Return whether `segment` borders an object that moved, and has colours that this object shows in the other frame.

    The detector has then split that object. Depth, if there is any, prevents most such splits.
    """
    if segment.points is not None or pair.evidence[segment].is_unchanged:
        return False
    frame, other = (pair.before, pair.after) if forward else (pair.after, pair.before)
    similarities = (pair.color_similarities if forward else pair.color_similarities.T)[
        frame.segments.index(segment)
    ]
    moved_pairs = [(a, b) if forward else (b, a) for a, b, is_stationary in matches if not is_stationary]
    return any(
        similarities[other.segments.index(counterpart)] > _MIN_PART_SIMILARITY
        and frame.is_near_segments(segment.sampled_pixels, [neighbour]).mean() > _MIN_PART_CONTACT
        for neighbour, counterpart in moved_pairs
    )


def _is_replaced(segment: ObjectSegment, pair: FramePair, forward: bool) -> bool:
    """Return whether the object that hides `segment` in the other frame stands at its position, not in front of it."""
    pixels, other = pair.evidence[segment].pixels, pair.after if forward else pair.before
    ids = other.instances[pixels.positions[:, 1], pixels.positions[:, 0]] * pixels.is_in_view
    occluder_id = np.bincount(ids).argmax()
    occluder = next((item for item in other.segments if item.detection.id == occluder_id), None)
    if occluder is None or not pair.evidence[occluder].is_changed:
        return False
    if segment.points is not None and occluder.points is not None:
        return (
            compute_fraction_in_hull(occluder.footprint_hull, segment.points[:, :2], _FOOTPRINT_MARGIN) > 0.5
        )
    return bool(pixels.positions[:, 1].max() > np.quantile(occluder.pixels[:, 1], 0.6))


def _find_support_track(
    segment: ObjectSegment | None,
    visible_segment: ObjectSegment,
    frame: SegmentedFrame,
    tracks_by_segment: dict[ObjectSegment, _Track],
) -> _Track | None:
    """Return the track that supports `segment`.

    If `segment` is None, the object is assumed to be in the largest container that could hide `visible_segment`.
    """
    if segment:
        support = find_support(frame, segment)
    else:
        containers = (
            other for other in frame.segments if other.is_confident and can_hide(other, visible_segment)
        )
        support = max(containers, key=lambda container: len(container.pixels), default=None)
    return tracks_by_segment.get(support) if support else None


def _is_carried(track: _Track, pair: FramePair) -> bool:
    """Return whether `track` only moved with its support, or slid within a container."""
    support = track.source
    return (
        support is not None
        and support is track.target
        and (not support.is_stationary or support.is_container)
    )


class _Clearances:
    """The distances between new and old positions on the table. Each footprint and distance is computed once."""

    def __init__(self, tracks: list[_Track], pair: FramePair) -> None:
        self._new_footprints = {
            track: _Footprint(_project_footprint(track.after, pair.after)) for track in tracks if track.after
        }
        self._old_footprints = {
            track: _Footprint(pair.warp_pixels(_project_footprint(track.before, pair.before)))
            for track in tracks
            if track.before
        }
        self._distances: dict[tuple[_Track, _Track], float] = {}

    def get_clearance(self, track: _Track, other: _Track) -> float:
        """Return the distance from the new table position of `track` to the old one of `other`.

        The unit is the length of the shorter object.
        """
        if track is other or track.target or track.after is None or other.before is None or other.source:
            return np.inf
        if (track, other) not in self._distances:
            target, obstacle = self._new_footprints[track], self._old_footprints[other]
            distance = min(target.compute_distance(obstacle), obstacle.compute_distance(target))
            self._distances[track, other] = float(distance / min(track.after.sides[1], other.before.sides[1]))
        return self._distances[track, other]


class _Footprint:
    """The convex hull and a subsample of `pixels` (N, 2)."""

    def __init__(self, pixels: Array) -> None:
        self._hull = cv2.convexHull(pixels.astype(np.float32))
        self._samples = pixels[:: len(pixels) // _FOOTPRINT_SAMPLE_COUNT + 1].tolist()

    def compute_distance(self, other: _Footprint) -> float:
        """Return the minimum distance, in pixels, from this footprint's samples to the hull of `other`."""
        return -max(cv2.pointPolygonTest(other._hull, point, True) for point in self._samples)


def _sort_moves(tracks: list[_Track], pair: FramePair) -> list[DetectedMove]:
    """Return the moves in dependency order. A cycle, such as a swap, is broken by moving one object aside."""
    clearances = _Clearances(tracks, pair)
    dependencies = {
        track: {other for other in tracks if other is not track and _has_dependency(track, other, clearances)}
        for track in tracks
    }
    moves: list[DetectedMove] = []
    while dependencies:
        # A position that is close to another object's, but does not overlap it, is no reason to move one aside.
        unblocked = [track for track, blockers in dependencies.items() if not blockers] or [
            track
            for track, blockers in dependencies.items()
            if not any(_has_dependency(track, other, clearances, 0.0) for other in blockers)
        ]
        if next_track := max(
            unblocked,
            key=lambda track: min(clearances.get_clearance(track, other) for other in dependencies),
            default=None,
        ):
            moves.append(_create_move(next_track))
            del dependencies[next_track]
        else:
            next_track = _select_cycle_breaker(dependencies)
            moves.append(replace(_create_move(next_track), relation="aside", target=None))
            next_track.source = None
        for track, blockers in dependencies.items():
            # Moving an object aside frees its position, but objects to be placed on it must still wait.
            if next_track not in dependencies or track.target is not next_track or next_track.target is track:
                blockers.discard(next_track)
    return moves


def _select_cycle_breaker(dependencies: dict[_Track, set[_Track]]) -> _Track:
    """Return the track with the smallest segment in a cycle of `dependencies`."""
    path = [next(iter(dependencies))]
    while (
        successor := min(dependencies[path[-1]], key=lambda track: track.segment.detection.id)
    ) not in path:
        path.append(successor)
    cycle = path[path.index(successor) :]
    movable = [
        track
        for track in cycle
        if any(track in dependencies[other] and other.target is not track for other in cycle)
    ]
    if not movable:  # a cycle of support relations, which only a detection error can produce
        cycle[0].target = None
    return min(movable or [cycle[1 % len(cycle)]], key=lambda track: len(track.segment.pixels))


def _has_dependency(
    track: _Track, other: _Track, clearances: _Clearances, min_clearance: float = _MIN_CLEARANCE
) -> bool:
    """Return whether `other` must move before `track`."""
    if track.target is other or other.source is track:
        return True
    if track.target:
        return other.source is track.target
    return clearances.get_clearance(track, other) < min_clearance


def _project_footprint(segment: ObjectSegment, frame: SegmentedFrame) -> Array:
    """Return the pixels (N, 2) of the table under `segment`."""
    if segment.points is None or frame.table_from_camera is None:
        return segment.base_pixels
    points = transform_points(invert_transform(frame.table_from_camera), segment.points * (1, 1, 0))
    return frame.frame.intrinsics.project_points(points)


def _create_move(track: _Track) -> DetectedMove:
    target, source = (other.segment.detection if other else None for other in (track.target, track.source))
    table_relation = (
        "removed" if track.after is None else "added" if track.before is None and source is None else "to"
    )
    before, after = (segment.detection if segment else None for segment in (track.before, track.after))
    return DetectedMove(
        before,
        after,
        ("in" if track.target.is_container else "on") if track.target else table_relation,
        target,
        source,
    )
