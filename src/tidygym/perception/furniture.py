"""Find pieces of furniture at any position and heading, with storage volumes that are accurate enough to plan in.

`detect_storage` proposes volumes, whose yaw is ambiguous by quarter turns. Each side of a volume that faces the
camera is a candidate opening, and is located by the shelf's edge below it. Coplanar openings form a piece.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np

from tidygym.assets.volumes import MIN_SIDE, is_open_top
from tidygym.camera import Frame
from tidygym.errors import InputError
from tidygym.geometry import Array, Box, invert_transform, make_transform, transform_points, wrap_angle
from tidygym.perception.compartments import (
    FACE_SEARCH_RADIUS,
    MAX_RECESS,
    Compartment,
    compute_ray_crossings,
    find_board_gaps,
    find_shelf_edge,
    measure_compartments,
    select_points,
)
from tidygym.perception.intervals import MAX_GAP, grow_interval
from tidygym.perception.plane_fitting import PLANE_INLIER_DISTANCE, fit_shared_yaw
from tidygym.perception.storage import MIN_SCORE, DetectedVolume, detect_storage

_MIN_VOLUME_SCORE = 0.15  # low, because each volume is also verified by its shelf's edge and its floor
_SAMPLED_WIDTH = 320  # pixels; at 1 m, the points are then 3.5 mm apart
_SUPPORT_MARGIN = 0.02  # m around z = 0, where points may belong to the work table or the ground
_RAY_STRIDE = 7  # of the points, when only the number of rays matters
_OPEN_TOP_WEIGHT = 0.1  # all sides of an open-top volume are open, so it says little about the front
_MAX_YAW_DIFFERENCE = math.radians(4)  # between two shelf edges of one piece
_MAX_OCCLUDED_LENGTH = 0.4  # m of a front that may be hidden, by the robot for example
_MIN_FREE_HEIGHT = 0.012
"""Metres of observed free space above a top; more than the image's border varies in height."""
_MIN_FREE_RAY_COUNT = 40  # of the sampled rays; a strip about 15 cm long
_BORDER_FRACTION = 0.05  # of the image's width; a piece that reaches this close to a side may continue


@dataclass(frozen=True, eq=False)
class FurniturePiece:
    """The observed part of one piece of furniture, in metres."""

    world_from_front: Array
    """Upright (4, 4). The origin is on the front plane, at z = 0 and at the middle of the observed width.
    +y points into the piece, and +x along its front."""
    half_width: float
    height: float
    """World z of the top, or `math.inf` if the piece leaves the image at the top."""
    volumes: list[Box]
    """The storage volumes whose floor is visible, in the world frame. They have the yaw of `world_from_front`."""
    truncated_sides: tuple[int, ...] = ()
    """-1 if the front leaves the image at its -x end, and 1 if it does at its +x end."""


@dataclass(frozen=True, eq=False)
class _Opening:
    """One side of `detection`, above the world points `edge` (M, 3) of its shelf's edge, whose heading is `yaw`.

    `score` is the weighted number of rays that enter the volume through this side.
    """

    detection: DetectedVolume
    yaw: float
    edge: Array
    center: Array
    score: float

    @property
    def may_be_work_table(self) -> bool:
        is_compartment = self.detection.score >= MIN_SCORE and not is_open_top(self.detection.box)
        return abs(self.center[2]) < _SUPPORT_MARGIN and not is_compartment

    def is_parallel_to(self, other: _Opening) -> bool:
        return abs(wrap_angle(self.yaw - other.yaw)) < _MAX_YAW_DIFFERENCE

    def is_above(self, footprint: Box) -> bool:
        """Return whether the center of the edge or of the volume is over `footprint`, a flat box at z = 0."""
        centers = np.array([self.center, self.detection.box.center]) * (1, 1, 0)
        return bool(footprint.contains_points(centers, MAX_RECESS).any()) and not self.is_adjoining(footprint)

    def is_adjoining(self, footprint: Box) -> bool:
        """Return whether the edge is oblique to the front of `footprint` and ahead of it, as in a corner.

        An edge at z = 0 does not count, because the work table's sides are such edges.
        """
        is_oblique = abs(wrap_angle(self.yaw - footprint.yaw)) > _MAX_YAW_DIFFERENCE
        offset = _rotate_points(self.center - footprint.center, footprint.yaw)
        is_ahead = offset[1] < -footprint.size[1] / 2 - MAX_RECESS
        return bool(is_oblique and is_ahead and abs(self.center[2]) > _SUPPORT_MARGIN)

    def is_coplanar_with(self, other: _Opening) -> bool:
        offset = self.center - other.center
        return self.is_parallel_to(other) and abs(_rotate_points(offset, other.yaw)[1]) < MAX_RECESS


def detect_furniture(frame: Frame, excluded: Callable[[Array], Array] | None = None) -> list[FurniturePiece]:
    """Return the pieces that rise above z = 0 and have a visible shelf or top, the most visible first.

    `excluded` maps world points (N, 3) to a mask (N,) of those to ignore, such as the robot's.
    """
    if not frame.has_pose:
        raise InputError("detect_furniture needs a frame whose world_from_camera is set, with z up")
    detections = detect_storage(frame, _MIN_VOLUME_SCORE).volumes
    points, camera = _sample_world_points(frame, excluded), frame.world_from_camera[:3, 3]
    openings = [opening for detection in detections for opening in _find_openings(detection, points, camera)]
    pieces: list[FurniturePiece] = []
    footprints: list[Box] = []
    while seed := _select_seed(openings):
        footprint = _measure_footprint(seed, points, camera)
        members = [opening for opening in openings if opening.is_above(footprint)]
        openings.remove(seed)
        if any(
            other.contains_points(footprint.center, MAX_RECESS) and not seed.is_adjoining(other)
            for other in footprints
        ):
            continue
        piece = _fit_piece(footprint, [m for m in members if m.is_parallel_to(seed)], points, frame)
        # Objects may hide every floor, so a confident detection above the work table needs no volume.
        is_confident = seed.detection.score >= MIN_SCORE and seed.center[2] > _SUPPORT_MARGIN
        if piece.height > _SUPPORT_MARGIN and (piece.volumes or is_confident):
            pieces.append(piece)
            footprints.append(footprint)
            openings = [opening for opening in openings if opening not in members]
    for index, other_index in permutations(range(len(pieces)), 2):
        pieces[index] = _trim_at_corner(pieces[index], pieces[other_index])
    return pieces


def _trim_at_corner(piece: FurniturePiece, other: FurniturePiece) -> FurniturePiece:
    """Return `piece` without the part of its front that continues behind the front of `other`, if the two cross."""
    other_from_piece = invert_transform(other.world_from_front) @ piece.world_from_front
    ends = np.array([(-piece.half_width, 0, 0), (piece.half_width, 0, 0)])
    depths = transform_points(other_from_piece, ends)[:, 1]
    if depths.min() > -MAX_RECESS or depths.max() < MAX_RECESS:
        return piece
    corner = ends[0] + (ends[1] - ends[0]) * depths[0] / (depths[0] - depths[1])
    is_crossing = abs(transform_points(other_from_piece, corner)[0]) < other.half_width + MAX_GAP
    centers = np.reshape([volume.center for volume in piece.volumes], (-1, 3))
    piece_x = transform_points(invert_transform(piece.world_from_front), centers)[:, 0]
    kept_end = ends[depths.argmin()]
    if not is_crossing or ((piece_x - corner[0]) * kept_end[0] < 0).any():
        return piece
    world_from_front = piece.world_from_front @ make_transform((corner + kept_end) / 2)
    return replace(piece, world_from_front=world_from_front, half_width=math.dist(corner, kept_end) / 2)


def _sample_world_points(frame: Frame, excluded: Callable[[Array], Array] | None) -> Array:
    stride = max(frame.depth.shape[1] // _SAMPLED_WIDTH, 1)
    depth = frame.depth[::stride, ::stride]
    rows, columns = np.nonzero((depth > 0) & np.isfinite(depth))
    points = transform_points(
        frame.world_from_camera, frame.unproject_pixels(stride * rows, stride * columns)
    )
    return np.asfortranarray(points if excluded is None else points[~excluded(points)], np.float32)


def _rotate_points(points: Array, yaw: float) -> Array:
    """Return world `points` (N, 3) or (3,) in axes rotated by `yaw`, with each coordinate contiguous in memory."""
    return (make_transform(yaw=-yaw)[:3, :3].astype(points.dtype) @ points.T).T


def _compute_bounds(box: Box, yaw: float) -> Array:
    """Return the bounds (2, 3) of `box` in axes rotated by `yaw`, after aligning it with the nearest axes."""
    is_transposed = round((box.yaw - yaw) / (math.pi / 2)) % 2
    half_size = box.size[[1, 0, 2] if is_transposed else [0, 1, 2]] / 2
    return _rotate_points(box.center, yaw) + np.array([-half_size, half_size])


def _find_openings(detection: DetectedVolume, points: Array, camera: Array) -> Iterator[_Opening]:
    """Yield the sides of `detection` that rays from `camera` enter, and that have a visible shelf edge."""
    box = detection.box
    shelf_points = points[np.abs(points[:, 2] - box.bottom_z) < 2 * FACE_SEARCH_RADIUS]
    for quarter_turns in range(4):
        side_yaw = box.yaw + quarter_turns * math.pi / 2
        bounds = _compute_bounds(box, side_yaw)
        if _rotate_points(camera, side_yaw)[1] > bounds[0, 1] + FACE_SEARCH_RADIUS:
            continue
        if (edge := find_shelf_edge(_rotate_points(shelf_points, side_yaw), bounds)) is None:
            continue
        yaw, edge = wrap_angle(side_yaw + fit_shared_yaw([edge])), _rotate_points(edge, -side_yaw)
        center = edge.mean(axis=0)
        local_camera, edge_y = _rotate_points(camera, yaw), _rotate_points(center, yaw)[1]
        if local_camera[1] >= edge_y:
            continue
        crossings = compute_ray_crossings(_rotate_points(points[::_RAY_STRIDE], yaw), local_camera, edge_y)
        edge_x = _rotate_points(edge, yaw)[:, 0]
        low, high = (edge_x.min(), -math.inf, center[2]), (edge_x.max(), math.inf, bounds[1, 2])
        if ray_count := len(select_points(crossings, low, high)):
            yield _Opening(
                detection, yaw, edge, center, ray_count * (_OPEN_TOP_WEIGHT if is_open_top(box) else 1)
            )


def _select_seed(openings: list[_Opening]) -> _Opening | None:
    """Return the opening with the best-observed edge in the plane that has the highest total score, or None."""
    candidates = [opening for opening in openings if not opening.may_be_work_table]
    groups = [[other for other in candidates if other.is_coplanar_with(opening)] for opening in candidates]
    best_group = max(groups, key=lambda group: sum(opening.score for opening in group), default=[])
    return max(best_group, key=lambda opening: len(opening.edge) * opening.detection.score, default=None)


def _fit_piece(footprint: Box, shelves: list[_Opening], points: Array, frame: Frame) -> FurniturePiece:
    """Return the piece above `footprint`, with the heading and the compartments of its parallel `shelves`."""
    camera = frame.world_from_camera[:3, 3]
    yaw = footprint.yaw + fit_shared_yaw([_rotate_points(shelf.edge, footprint.yaw) for shelf in shelves])
    world_from_axes, points = make_transform(yaw=yaw), _rotate_points(points, yaw)
    compartments = _collect_compartments(shelves, points, _rotate_points(camera, yaw), yaw)
    (min_x, edge_y, _), (max_x, back_y, _) = _compute_bounds(footprint, yaw)
    front_y = min([edge_y, *(compartment.front_y for compartment in compartments)])
    body = select_points(
        points, (min_x, front_y - PLANE_INLIER_DISTANCE, -math.inf), (max_x, back_y - MAX_GAP, math.inf)
    )
    for compartment in compartments:
        body = body[~compartment.is_content(body)]
    shelf_z = max(shelf.center[2] for shelf in shelves)
    crossings = compute_ray_crossings(points, _rotate_points(camera, yaw), front_y)
    height = _measure_height(body, shelf_z, crossings[(min_x < crossings[:, 0]) & (crossings[:, 0] < max_x)])
    volumes = [
        Box.from_bounds(*compartment.bounds).apply_transform(world_from_axes) for compartment in compartments
    ]
    world_from_front = world_from_axes @ make_transform(((min_x + max_x) / 2, front_y, 0))
    half_width = float(max_x - min_x) / 2
    ends = transform_points(world_from_front, np.array([(side * half_width, 0, shelf_z) for side in (-1, 1)]))
    offsets = np.abs(_project_points(ends, frame)[:, 0] / frame.intrinsics.width - 0.5)
    truncated_sides = tuple(
        side for side, offset in zip((-1, 1), offsets, strict=True) if offset > 0.5 - _BORDER_FRACTION
    )
    return FurniturePiece(world_from_front, half_width, height, volumes, truncated_sides)


def _measure_footprint(seed: _Opening, points: Array, camera: Array) -> Box:
    """Return the flat world box at z = 0 behind the front that `seed` lies in, as deep as its volume."""
    edge = _rotate_points(seed.edge, seed.yaw)
    min_x, max_x = _measure_width(_rotate_points(points, seed.yaw), _rotate_points(camera, seed.yaw), edge)
    edge_y = float(edge[:, 1].mean())
    back_y = max(_compute_bounds(seed.detection.box, seed.yaw)[1, 1], edge_y + MIN_SIDE)
    return Box.from_bounds((min_x, edge_y, 0), (max_x, back_y, 0)).apply_transform(
        make_transform(yaw=seed.yaw)
    )


def _collect_compartments(
    shelves: list[_Opening], points: Array, camera: Array, yaw: float
) -> list[Compartment]:
    """Return the distinct compartments of `shelves`. They, `points` and `camera` are in axes rotated by `yaw`."""
    compartments: list[Compartment] = []
    for shelf in sorted(shelves, key=lambda shelf: -shelf.detection.score):
        bounds = _compute_bounds(shelf.detection.box, yaw)
        edge_y = float(_rotate_points(shelf.center, yaw)[1])
        for candidate in measure_compartments(points, camera, bounds, edge_y):
            if not any(candidate.overlaps(other) for other in compartments):
                compartments.append(candidate)
    return compartments


def _measure_width(points: Array, camera: Array, edge: Array) -> tuple[float, float]:
    """Return the x range of the front that contains the shelf's `edge` (M, 3), continued across occlusions.

    The front ends at a gap in its points through which rays pass at the height of `edge`.
    """
    _, edge_y, edge_z = edge.mean(axis=0).tolist()
    front = select_points(
        points, (-math.inf, edge_y - MAX_RECESS, _SUPPORT_MARGIN), (math.inf, edge_y + MAX_RECESS, math.inf)
    )
    free_x = find_board_gaps(compute_ray_crossings(points, camera, edge_y), edge_z)
    extents = []
    for sign in (-1, 1):
        solid, free, extent = sign * front[:, 0], sign * free_x, float((sign * edge[:, 0]).max())
        while True:
            extent = grow_interval(solid, extent, extent)[1]
            start = float(solid[solid > extent + MAX_GAP].min(initial=math.inf))
            if start - extent > _MAX_OCCLUDED_LENGTH or ((extent < free) & (free < start)).any():
                break
            extent = start
        extents.append(sign * extent)
    return extents[0], extents[1]


def _measure_height(points: Array, shelf_z: float, crossings: Array) -> float:
    """Return the top of the `points` (N, 3) that connect to `shelf_z`, or infinity if no free space is seen above it.

    `crossings` (M, 3) are where the camera's rays pass through the front plane, within the piece's width.
    """
    _, height = grow_interval(points[:, 2], shelf_z, shelf_z, _MAX_OCCLUDED_LENGTH)
    return height if (crossings[:, 2] > height + _MIN_FREE_HEIGHT).sum() >= _MIN_FREE_RAY_COUNT else math.inf


def _project_points(points: Array, frame: Frame) -> Array:
    return frame.intrinsics.project_points(
        transform_points(invert_transform(frame.world_from_camera), points)
    )
