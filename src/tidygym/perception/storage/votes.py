"""Decode the dense network's outputs: each block votes for a box, and the votes for one volume are fused.

The Numba kernels are scalar loops over arrays that the caller allocates, since allocations, array expressions
and slice assignments multiply their compile time.
"""

import math

import numpy as np
from numba import njit

from tidygym.geometry import Array
from tidygym.perception.storage.encoding import (
    FACE_CHANNELS,
    FACE_SCALE,
    LOG_ERROR_CHANNELS,
    QUALITY_CHANNEL,
    YAW_CHANNELS,
)

_MIN_QUALITY = 0.05
_MIN_VOTE_IOU = 0.3
"""IoU with a box above which a vote is a member of that box."""
_MAX_BOXES = 200
_REFINEMENT_COUNT = 3
_MIN_PLANE_POINTS = 10


def fuse_votes(outputs: Array, anchors: Array, pass_count: int = 1) -> Array:
    """Return boxes (K, 14) in the frame of `anchors`, from the votes of `pass_count` passes of the network.

    A row is the lower and upper corners (in axes rotated by the yaw), the yaw, the score, and the expected
    error of each face.
    """
    outputs = outputs.reshape(-1, outputs.shape[-1]).astype(float)
    anchors = anchors.reshape(-1, 4).astype(float)
    quality = 1 / (1 + np.exp(-outputs[:, QUALITY_CHANNEL].clip(-30, 30)))
    order = np.flatnonzero((quality > _MIN_QUALITY) & (anchors[:, 3] > 0))
    order = order[np.argsort(-quality[order], kind="stable")]
    outputs = outputs[order]
    face_offsets = FACE_SCALE * np.sinh(outputs[:, FACE_CHANNELS].clip(-2, 4)) * (-1, -1, -1, 1, 1, 1)
    face_errors = np.exp(outputs[:, LOG_ERROR_CHANNELS].clip(-6, 2))
    return _cluster_votes(
        anchors[order, :3],
        quality[order],
        face_offsets,
        face_errors,
        outputs[:, YAW_CHANNELS].copy(),
        pass_count,
    )


def _cluster_votes(
    points: Array,
    quality: Array,
    face_offsets: Array,
    face_errors: Array,
    yaw_vectors: Array,
    pass_count: int,
) -> Array:
    """Return boxes (K, 14), each grown from the first unassigned vote. Votes are in descending `quality`."""
    boxes, box_count = np.empty((_MAX_BOXES, 14)), 0
    is_unassigned, members = np.ones(len(points), bool), np.empty(len(points), np.int64)
    votes = np.empty((len(points), 6))
    while box_count < _MAX_BOXES and is_unassigned.any():
        seed, box = is_unassigned.argmax(), boxes[box_count]
        yaw = math.atan2(yaw_vectors[seed, 1], yaw_vectors[seed, 0]) / 4
        members[0], member_count = seed, 1
        for _ in range(_REFINEMENT_COUNT):
            _fit_box(points, face_offsets, face_errors, quality, members[:member_count], yaw, votes, box)
            member_count = _find_members(votes, box, is_unassigned, members) or member_count
            yaw += _compute_yaw_correction(yaw_vectors, quality, members[:member_count], yaw)
        _fit_box(points, face_offsets, face_errors, quality, members[:member_count], yaw, votes, box)
        box[6], box[7] = yaw, _score_box(quality, members[:member_count], pass_count)
        is_unassigned[seed] = False
        _suppress_votes(points, box, members[:member_count], is_unassigned)
        box_count += 1
    return boxes[:box_count]


@njit(cache=True)
def _fit_box(
    points: Array,
    face_offsets: Array,
    face_errors: Array,
    quality: Array,
    members: Array,
    yaw: float,
    votes: Array,
    box: Array,
) -> None:
    """Fill `votes` (N, 6) with each block's box in axes rotated by `yaw`, and `box` with the mean of `members`.

    Inverse-variance weights let the blocks that observe a face determine it.
    """
    cos, sin = math.cos(yaw), math.sin(yaw)
    for i in range(len(points)):
        x, y = cos * points[i, 0] + sin * points[i, 1], cos * points[i, 1] - sin * points[i, 0]
        for face in (0, 3):
            votes[i, face] = x + face_offsets[i, face]
            votes[i, face + 1] = y + face_offsets[i, face + 1]
            votes[i, face + 2] = points[i, 2] + face_offsets[i, face + 2]
    for face in range(6):
        position_sum = error_sum = weight_sum = 0.0
        for i in members:
            weight = quality[i] / face_errors[i, face] ** 2
            position_sum += weight * votes[i, face]
            error_sum += weight * face_errors[i, face]
            weight_sum += weight
        box[face], box[8 + face] = position_sum / weight_sum, error_sum / weight_sum


@njit(cache=True)
def _find_members(votes: Array, box: Array, is_unassigned: Array, members: Array) -> int:
    """Write the indices of the unassigned `votes` that match `box` to `members`, and return their count."""
    member_count = 0
    for i in range(len(votes)):
        if is_unassigned[i]:
            intersection = vote_volume = box_volume = 1.0
            for axis in range(3):
                overlap = min(votes[i, 3 + axis], box[3 + axis]) - max(votes[i, axis], box[axis])
                intersection *= max(overlap, 0.0)
                vote_volume *= max(votes[i, 3 + axis] - votes[i, axis], 1e-3)
                box_volume *= max(box[3 + axis] - box[axis], 1e-3)
            if intersection / (vote_volume + box_volume - intersection) > _MIN_VOTE_IOU:
                members[member_count] = i
                member_count += 1
    return member_count


@njit(cache=True)
def _compute_yaw_correction(yaw_vectors: Array, quality: Array, members: Array, yaw: float) -> float:
    """Return the mean yaw of `members` minus `yaw`. Incremental updates never swap a box's axes at 45°."""
    cos_sum = sin_sum = 0.0
    for i in members:
        cos_sum += yaw_vectors[i, 0] * quality[i]
        sin_sum += yaw_vectors[i, 1] * quality[i]
    return ((math.atan2(sin_sum, cos_sum) - 4 * yaw + math.pi) % (2 * math.pi) - math.pi) / 4


@njit(cache=True)
def _score_box(quality: Array, members: Array, pass_count: int) -> float:
    """Return a score that is high only for many high-quality `members`, and never for a single block."""
    top_count = min(max(3, len(members) // 3), len(members))
    quality_sum = top_sum = 0.0
    for rank in range(len(members)):
        quality_sum += quality[members[rank]]
        if rank < top_count:
            top_sum = quality_sum
    return top_sum / top_count * (1 - math.exp(-quality_sum / (1.2 * pass_count)))


@njit(cache=True)
def _suppress_votes(points: Array, box: Array, members: Array, is_unassigned: Array) -> None:
    """Clear `is_unassigned` for `members`, and for the anchor `points` at least 0.01 m inside `box`."""
    for i in members:
        is_unassigned[i] = False
    cos, sin = math.cos(box[6]), math.sin(box[6])
    for i in range(len(points)):
        x, y = cos * points[i, 0] + sin * points[i, 1], cos * points[i, 1] - sin * points[i, 0]
        point, is_outside = (x, y, points[i, 2]), False
        for axis in range(3):
            is_outside |= (point[axis] < box[axis] + 0.01) | (point[axis] > box[3 + axis] - 0.01)
        is_unassigned[i] &= is_outside


def snap_to_planes(boxes: Array, points: Array, normals: Array) -> None:
    """Move each face of `boxes` (K, 14), in place, to the median of the nearby `points` (N, 3) that face inward."""
    coordinates = np.empty((6, len(points)))
    for box in boxes:
        counts = np.zeros(6, np.int64)
        _collect_face_points(box, points, normals, coordinates, counts)
        for face, count in enumerate(counts.tolist()):
            if count >= _MIN_PLANE_POINTS:
                # For arrays this small, np.median takes several times as long as a sort.
                values = np.sort(coordinates[face, :count])
                box[face] = (values[(count - 1) // 2] + values[count // 2]) / 2


@njit(cache=True)
def _collect_face_points(
    box: Array, points: Array, normals: Array, coordinates: Array, counts: Array
) -> None:
    """Append to `coordinates[face]` the position, along its normal, of each point that supports that face."""
    cos, sin = math.cos(box[6]), math.sin(box[6])
    for i in range(len(points)):
        if not box[2] - 0.06 < points[i, 2] < box[5] + 0.06:
            continue
        point = (
            cos * points[i, 0] + sin * points[i, 1],
            cos * points[i, 1] - sin * points[i, 0],
            points[i, 2] * 1.0,
        )
        normal = (
            cos * normals[i, 0] + sin * normals[i, 1],
            cos * normals[i, 1] - sin * normals[i, 0],
            normals[i, 2] * 1.0,
        )
        for axis in range(3):
            face, j, k = axis + 3 * (normal[axis] < 0), (axis + 1) % 3, (axis + 2) % 3
            tolerance = min(0.012 + 1.5 * box[8 + face], 0.06)
            is_coplanar = abs(normal[axis]) > 0.7 and abs(point[axis] - box[face]) < tolerance
            if is_coplanar and box[j] < point[j] < box[3 + j] and box[k] < point[k] < box[3 + k]:
                coordinates[face, counts[face]] = point[axis]
                counts[face] += 1
