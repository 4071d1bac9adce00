"""Join the parts of a box or a lying cylinder whose middle is hidden by another object."""

from dataclasses import dataclass, replace
from itertools import combinations

import cv2
import numpy as np

from tidygym.camera import Frame
from tidygym.geometry import Array, transform_points
from tidygym.perception.objects.detections import MIN_SCORE, Candidates

_STRIDE = 3
_MIN_POINT_COUNT = 25
_HEIGHT_TOLERANCE, _EDGE_TOLERANCE = 0.006, 0.014  # m
_CELL_SIZE = 0.015  # m
_MAX_LENGTH = 0.36  # m
_TOP_THICKNESS = 0.012  # m; the rest of a mask may include points of the occluder and the table
_MIN_OCCLUDER_DISTANCE = 0.008  # m in front of the surface that it hides
_MIN_HIDDEN_FRACTION = 0.9
_MIN_CLASS_SIMILARITY = 0.15


@dataclass(frozen=True, eq=False)
class _Part:
    """The `pixels` (N, 2), as row and column, and the table-frame `points` (N, 3) of the top of candidate `index`."""

    index: int
    pixels: Array
    points: Array
    top: float


def merge_occluded_parts(frame: Frame, table_from_camera: Array, candidates: Candidates) -> Candidates:
    """Merge two candidates if they have one height and width, are aligned, and a third hides the gap between them."""
    ids, parts = candidates.instances[::_STRIDE, ::_STRIDE] * (frame.depth[::_STRIDE, ::_STRIDE] > 0), []
    all_pixels = _STRIDE * np.argwhere(ids)
    for index in np.flatnonzero(candidates.scores >= MIN_SCORE / 2):
        if len(pixels := all_pixels[ids[ids > 0] == index + 1]) >= _MIN_POINT_COUNT:
            points = transform_points(table_from_camera, frame.unproject_pixels(*pixels.T))
            top = np.quantile(points[:, 2], 0.9, method="nearest")
            is_top = np.abs(points[:, 2] - top) < _TOP_THICKNESS
            parts.append(_Part(int(index), pixels[is_top], points[is_top], float(top)))
    id_map, scores = np.arange(len(candidates.scores) + 1, dtype=np.uint16), candidates.scores.copy()
    for a, b in combinations(sorted(parts, key=lambda part: -len(part.points)), 2):
        if (
            abs(a.top - b.top) < _HEIGHT_TOLERANCE
            and np.sqrt(candidates.probabilities[[a.index, b.index]].prod(axis=0)).sum()
            > _MIN_CLASS_SIMILARITY
            and _is_gap_hidden(frame, candidates.instances, a, b)
            and _is_one_prism(a.points[:, :2], b.points[:, :2])
        ):
            id_map[b.index + 1] = id_map[a.index + 1]
            scores[a.index] = scores[[a.index, b.index]].max()
    is_changed = (np.diff(id_map.astype(int)) != 1).any()
    return (
        replace(candidates, instances=id_map.take(candidates.instances), scores=scores)
        if is_changed
        else candidates
    )


def _is_gap_hidden(frame: Frame, instances: Array, a: _Part, b: _Part) -> bool:
    """Return whether the lines from `a` to `b` pass behind another object wherever they leave both."""
    rng = np.random.default_rng(0)
    starts, ends = (part.pixels[rng.integers(len(part.pixels), size=30)] for part in (a, b))
    fractions = np.linspace(0, 1, 40)[:, None]
    rows, columns = np.rint(starts + fractions[..., None] * (ends - starts)).astype(int).transpose(2, 0, 1)
    depth, ids = frame.depth[rows, columns], instances[rows, columns]
    line_depth = 1 / ((1 - fractions) / depth[0] + fractions / depth[-1])
    is_gap = (ids != a.index + 1) & (ids != b.index + 1) & (depth > 0)
    is_hidden = is_gap & (ids > 0) & (depth < line_depth - _MIN_OCCLUDER_DISTANCE)
    return bool(is_gap.any(axis=0).mean() > 0.7 and is_hidden.sum() > _MIN_HIDDEN_FRACTION * is_gap.sum())


def _is_one_prism(a: Array, b: Array) -> bool:
    """Return whether the footprints `a` and `b` (N, 2) lie along one strip, and reach both of its edges."""
    inliers = [points[_find_dense_points(points)] for points in (a, b)]
    angle = np.radians(cv2.minAreaRect(np.concatenate(inliers).astype(np.float32))[2])
    axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    axes = axes[np.argsort(-np.abs(axes @ (a.mean(axis=0) - b.mean(axis=0))))]
    ranges = np.array([np.quantile(points @ axes.T, (0.02, 0.98), axis=0) for points in inliers])
    is_aligned = np.abs(ranges[0, :, 1] - ranges[1, :, 1]).max() < _EDGE_TOLERANCE
    return bool(is_aligned and np.ptp(ranges[..., 0]) < _MAX_LENGTH)


def _find_dense_points(points: Array) -> Array:
    """Return whether each of `points` (N, 2) is in a grid cell that has a substantial fraction of the maximum count."""
    _, inverse, counts = np.unique(
        np.floor(points / _CELL_SIZE) @ (1, 10_000), return_inverse=True, return_counts=True
    )
    return np.asarray(counts[inverse] > 0.15 * counts.max())
