"""Measure a book on a shelf from one frame, and follow it as it is dragged. No proportions are assumed.

Points and boxes are in the furniture's frame, `FurniturePiece.world_from_front`: +y points into the shelf.
"""

from dataclasses import dataclass, replace

import numpy as np

from tidygym.agents.failures import AgentFailureError
from tidygym.agents.frame_acquisition import SceneObservation
from tidygym.agents.scripted.book_faces import (
    MAX_THICKNESS,
    MIN_THICKNESS,
    crop_to_spine,
    estimate_front_face,
    is_in_range,
    measure_top,
    trace_front_face,
)
from tidygym.agents.scripted.furniture_model import FRONT_MARGIN, SURFACE_TOLERANCE
from tidygym.cell import FINGER_SIZE
from tidygym.geometry import Array, Box, invert_transform, transform_points
from tidygym.perception.furniture import FurniturePiece
from tidygym.perception.objects import DetectedObject
from tidygym.perception.patterns import detect_patterns
from tidygym.perception.plane_fitting import estimate_plane_height

_MIN_FACE_POINTS = 30
_DEPTH_RANGES = {
    "shelved": (1.6 * FINGER_SIZE[2], np.inf),  # neighbours hide the top: press with the whole finger
    "stacked": (FINGER_SIZE[2], np.inf),
    "displayed": (MIN_THICKNESS, MAX_THICKNESS),  # the top continues into those of the copies behind
}
"""The limits, in metres, of the depth that the visible part of the top gives."""
_MAX_DISPLAYED_DEPTH = 1.5 * MAX_THICKNESS  # m of an undetected book and its copies; more is a row of spines
_SEARCH_RADII = (1, 4, 10)  # pixels around the given pixel, tried in turn
_SELECTED_PIXEL_COUNT = 9  # averaged to locate the given pixel in 3D
_MAX_TOP_ERROR = 0.008  # m between two measurements of one upper edge
_FRONT_MARGIN = 0.004  # m in front of the face or the shelf's edge, clear of their depth noise
_SHELF_SEARCH_RADIUS = 0.02  # m, the error of the face's lower edge
_LOWER_FINGER_DROP = 0.025  # m below the shelf within which a ledge obstructs the lower finger
_SHELF_EDGE_QUANTILE = 0.03  # of the shelf's y values: its front edge, without outliers

# Tracking.
_TRACKING_X_MARGIN = 0.01  # m beside the previous box, because a dragged book drifts
_TRACKING_Z_MARGINS = (0.004, 0.005)  # m above the support, to exclude its points, and above the previous box
_TRACKING_FRONT_QUANTILE = 0.05  # of the y values: the front, without outliers
_MAX_RECESSION = 0.03  # m; a front that is farther back than before belongs to something else
_MIN_ADVANCE = 0.008  # m; a smaller change of the front is depth noise
_MAX_TOPPLED_FRACTION = 0.6  # of a displayed book's height; if it is lower, it has toppled
_MAX_TILTED_FRACTION = 0.9  # of a shelved book's height; if it is lower, it lies on its spine
_SHELF_SNAP_DISTANCE = 0.012  # m; a face that ends this close to the shelf rests on it


type _Face = tuple[str, Array, Array]
"""A pattern, and the minimum and maximum corners (3,) of the front face."""


@dataclass(frozen=True, eq=False)
class Book:
    """A book that rests at `support_height`. The depth of `box` is a lower bound where the top is partly hidden.

    The fingertips must stay in front of `max_grasp_y`, because a protruding book occludes the space around it.
    """

    box: Box
    pattern: str
    support_height: float
    max_grasp_y: float


@dataclass(frozen=True, eq=False)
class Selection:
    """The world `position` (3,) at a pixel and, unless the detector missed it, the `detection` and its `points`."""

    position: Array
    detection: DetectedObject | None
    points: Array


def select_detection(observation: SceneObservation, pixel: tuple[float, float]) -> Selection:
    """Return what is at or near `pixel` (x, y). Raise `AgentFailureError` if it has no depth."""
    u, v = (max(round(value), 0) for value in pixel)
    frame, instances, has_depth = (
        observation.frame,
        observation.detections.instances,
        observation.frame.depth > 0,
    )
    windows = [np.s_[max(v - r, 0) : v + r + 1, max(u - r, 0) : u + r + 1] for r in _SEARCH_RADII]
    detection, mask = None, np.zeros_like(has_depth)
    if (ids := next((instances[window] for window in windows if instances[window].any()), None)) is not None:
        instance_id = np.bincount(ids[ids > 0]).argmax()
        detection = next(item for item in observation.detections.objects if item.id == instance_id)
        mask = has_depth & (instances == instance_id)
    if mask.sum() < _MIN_FACE_POINTS:
        detection, mask[windows[-1]] = None, has_depth[windows[-1]]
    rows, columns = np.nonzero(mask)
    if len(rows) < _MIN_FACE_POINTS:
        raise AgentFailureError("perception", f"only {len(rows)} pixels near ({u}, {v}) have a valid depth")
    points = transform_points(frame.world_from_camera, frame.unproject_pixels(rows, columns))
    nearest_indices = np.hypot(columns - pixel[0], rows - pixel[1]).argsort()[:_SELECTED_PIXEL_COUNT]
    return Selection(points[nearest_indices].mean(axis=0), detection, points)


def measure_book(
    observation: SceneObservation, selection: Selection, points: Array, piece: FurniturePiece
) -> Book:
    """Return the book of `selection`, which is in `piece`. `points` (N, 3) are those of the whole scene."""
    front_from_world = invert_transform(piece.world_from_front)
    position, face = transform_points(front_from_world, selection.position), None
    if selection.detection:
        low, high = estimate_front_face(transform_points(front_from_world, selection.points))
        face = _classify_face(observation, selection.detection, points, low, high), low, high
    # The detector misses or merges plain books. A merged row or stack looks like a cover.
    if face is None or face[0] == "displayed":
        traced_face = _trace_book_face(points, position, piece)
        face = _select_face(face, traced_face)
    if face is None:
        raise AgentFailureError("perception", "no book was found at the given pixel")
    pattern, low, high = face
    if pattern == "shelved":
        crop_to_spine(low, high, position, points)
    high[2], depth = measure_top(points, low, high)
    high[1] += np.clip(depth, *_DEPTH_RANGES[pattern])
    front_points = points[
        is_in_range(points, 0, low[0], high[0])
        & is_in_range(points, 1, -FRONT_MARGIN, low[1] - _FRONT_MARGIN)
    ]
    support_height = estimate_plane_height(front_points, low[2], _SHELF_SEARCH_RADIUS) or low[2]
    shelf_heights = (support_height - _LOWER_FINGER_DROP, support_height + SURFACE_TOLERANCE)
    shelf_y = front_points[is_in_range(front_points, 2, *shelf_heights), 1]
    # A displayed book falls flat, and is grasped where it overhangs the shelf.
    edge_y = float(np.quantile(shelf_y, _SHELF_EDGE_QUANTILE)) if len(shelf_y) > _MIN_FACE_POINTS else 0.0
    max_grasp_y = (edge_y if pattern == "displayed" else low[1]) - _FRONT_MARGIN
    return Book(Box.from_bounds(low, high), pattern, support_height, max_grasp_y)


def track_book(book: Book, points: Array) -> Book | None:
    """Return the frontmost object in `points` (N, 3) that is in line with `book`, or None if the book has gone."""
    (x0, front, z0), (x1, _, z1) = book.box.bounds
    bottom = max(z0, book.support_height) if book.pattern == "stacked" else book.support_height
    min_z, max_z = np.add((bottom, z1), _TRACKING_Z_MARGINS)
    # Below a stacked book's estimated lower edge, whatever protrudes from the stack is part of it.
    is_overhang = is_in_range(points, 2, z1 - MAX_THICKNESS, max_z) & (
        points[:, 1] < book.max_grasp_y - _MIN_ADVANCE
    )
    candidates = points[
        is_in_range(points, 0, x0 - _TRACKING_X_MARGIN, x1 + _TRACKING_X_MARGIN)
        & (is_in_range(points, 2, min_z, max_z) | (is_overhang & (book.pattern == "stacked")))
    ]
    if len(candidates) < _MIN_FACE_POINTS:
        return None
    if (new_front := np.quantile(candidates[:, 1], _TRACKING_FRONT_QUANTILE)) > front - _MIN_ADVANCE:
        return book if new_front < front + _MAX_RECESSION else None
    (low, high), (_, depth, height), pattern = estimate_front_face(candidates), book.box.size, book.pattern
    if pattern == "displayed" and high[2] - book.support_height < _MAX_TOPPLED_FRACTION * height:
        pattern, depth = "stacked", height
    elif pattern == "shelved" and high[2] - book.support_height < _MAX_TILTED_FRACTION * height:
        depth = max(depth, height)
    elif pattern != "displayed":
        depth = max(depth, measure_top(points, low, high)[1])
    if low[2] < book.support_height + _SHELF_SNAP_DISTANCE:
        low[2] = min(low[2], book.support_height)
    return replace(book, box=Box.from_bounds(low, (high[0], low[1] + depth, high[2])), pattern=pattern)


def _classify_face(
    observation: SceneObservation, detection: DetectedObject, points: Array, low: Array, high: Array
) -> str:
    """Return the pattern in which the smallest dimension of the face `low`, `high` and its top is the thickness.

    A face that is too large for a spine is a cover, or several spines in one detection. The measured depth tells
    which. If the top is hidden, the pattern of the book's group does.
    """
    (width, _, height), depth = high - low, measure_top(points, low, high)[1]
    spine_pattern = "shelved" if width < height else "stacked"
    if min(width, height) < max(MAX_THICKNESS, depth):
        return spine_pattern
    if depth > 0:
        return "displayed"
    books = [item for item in observation.detections.objects if item.category == "book" or item is detection]
    groups = detect_patterns(observation.frame, [item.box for item in books], "book").groups
    is_spine = any(books.index(detection) in g.members and g.pattern == spine_pattern for g in groups)
    return spine_pattern if is_spine else "displayed"


def _trace_book_face(points: Array, position: Array, piece: FurniturePiece) -> _Face | None:
    """Return the face at `position` (3,) from the shape of `points` (N, 3), or None unless it stands in `piece`."""
    if not (corners := trace_front_face(points, position)):
        return None
    low, high = corners
    depth = measure_top(points, low, high)[1]
    low[2] = max([low[2], *(volume.bottom_z for volume in piece.volumes if volume.bottom_z < position[2])])
    if low[1] < 0 or high[2] - low[2] < MIN_THICKNESS / 2 or high[0] - low[0] < MIN_THICKNESS / 2:
        return None
    if high[0] - low[0] < MAX_THICKNESS:
        return "shelved", low, high
    if depth > MAX_THICKNESS and high[2] - position[2] < MAX_THICKNESS / 2:
        low[2] = high[2] - MIN_THICKNESS  # the lower edge shows once the book protrudes
        return "stacked", low, high
    # Covers of equal height have no step between them, so keep the part that is centred on `position`.
    half_width = max(min(position[0] - low[0], high[0] - position[0]), MAX_THICKNESS)
    low[0], high[0] = max(low[0], position[0] - half_width), min(high[0], position[0] + half_width)
    return "shelved" if depth > _MAX_DISPLAYED_DEPTH else "displayed", low, high


def _select_face(detected_face: _Face | None, traced_face: _Face | None) -> _Face | None:
    """Return `traced_face`, unless it is missing or confirms that `detected_face` is one cover."""
    if not (detected_face and traced_face):
        return detected_face or traced_face
    (_, low, high), (pattern, traced_low, traced_high) = detected_face, traced_face
    is_merged = (high - low)[0] > (traced_high - traced_low)[0] + MAX_THICKNESS
    is_confirmed = pattern == "displayed" and not is_merged and abs(high[2] - traced_high[2]) < _MAX_TOP_ERROR
    return detected_face if is_confirmed else traced_face
