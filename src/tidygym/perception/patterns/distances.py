"""Find the pairs of boxes that are close and similar enough to belong to one arrangement."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from tidygym.geometry import Array
from tidygym.perception.rectangles import compute_iou_matrix

_PAPER_RADIUS = 0.8
"""The DBSCAN radius, which the paper omits. This value groups the paper's books best."""
_MAX_RELATIVE_GAP = 0.16
"""Maximum gap between neighbours, as a fraction of the shorter one's length."""


def find_clusters(pairs: Array, box_count: int) -> list[Array]:
    """Return the paper's DBSCAN clusters. At a minimum size of 2, they are the connected components of `pairs`."""
    _, labels = connected_components(
        coo_array((np.ones(len(pairs)), tuple(pairs.T)), (box_count, box_count)), False
    )
    groups = np.split(labels.argsort(kind="stable"), np.bincount(labels).cumsum()[:-1])
    return [members for members in groups if len(members) > 1]


def find_paper_pairs(boxes: Array) -> Array:
    """Return the index pairs (K, 2) of `boxes` (N, 4) within `_PAPER_RADIUS` of each other.

    All pairs are tested, since equal boxes in one row are within the radius at any separation.
    """
    return np.argwhere(compute_paper_distances(boxes) <= _PAPER_RADIUS)


def compute_paper_distances(boxes: Array) -> Array:
    """Return the paper's distance matrix (N, N): shape dissimilarity plus position dissimilarity."""
    centers, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    origin_boxes = np.hstack([np.zeros_like(sizes), sizes])
    mean_sizes = (sizes[:, None] + sizes) / 2
    proximity = (mean_sizes / (mean_sizes + np.abs(centers[:, None] - centers))).mean(axis=2)
    return -np.log(compute_iou_matrix(origin_boxes, origin_boxes) * proximity)


def find_neighbour_pairs(boxes: Array) -> Array:
    """Return the index pairs (K, 2) of `boxes` (N, 4) that are adjacent in a row or a stack.

    The paper's distance weights thickness as much as length, so it splits a row at each thin book. It also
    averages over both axes, so it joins adjacent rows. Here only the lengths must match, and both axes are
    tested.
    """
    aspect_ratios = (boxes[:, 2] - boxes[:, 0]) / (boxes[:, 3] - boxes[:, 1])
    upright_indices, flat_indices = np.flatnonzero(aspect_ratios < 1.15), np.flatnonzero(aspect_ratios > 1.1)
    row_pairs = upright_indices[_find_adjacent_pairs(boxes[upright_indices], _MAX_RELATIVE_GAP)]
    stack_pairs = flat_indices[
        _find_adjacent_pairs(boxes[flat_indices][:, [1, 0, 3, 2]], _MAX_RELATIVE_GAP / 2)
    ]
    # Exclude a front cover from the row of spines beside it, but keep the last book, whose side is visible.
    is_similar = aspect_ratios[row_pairs].max(axis=1) < np.maximum(
        2 * aspect_ratios[row_pairs].min(axis=1), 0.5
    )
    return np.concatenate([row_pairs[is_similar], stack_pairs[aspect_ratios[stack_pairs].max(axis=1) > 1.8]])


def _find_adjacent_pairs(boxes: Array, max_relative_gap: float) -> Array:
    """Return the aligned pairs (K, 2) that are at most `max_relative_gap` times the shorter height apart."""
    left, top, right, bottom = boxes.T
    max_gaps = max_relative_gap * (bottom - top)
    pairs = _find_overlapping_intervals(left, right + max_gaps)
    is_close = left[pairs].max(axis=1) - right[pairs].min(axis=1) <= max_gaps[pairs].min(axis=1)
    return pairs[is_close & _is_aligned(top[pairs], bottom[pairs])]


def _find_overlapping_intervals(start: Array, end: Array) -> Array:
    """Return the index pairs (K, 2) of intersecting intervals. Sorted by `start`, each intersects the next few."""
    order = np.argsort(start)
    counts = np.searchsorted(start[order], end[order], "right") - np.arange(len(order)) - 1
    first = np.repeat(np.arange(len(order)), counts)
    second = first + 1 + np.arange(len(first)) - np.repeat(counts.cumsum() - counts, counts)
    return order[np.column_stack([first, second])]


def _is_aligned(low: Array, high: Array) -> Array:
    """Return whether each pair of intervals (K, 2) has similar lengths, with the shorter mostly within the longer."""
    shorter, longer = (high - low).min(axis=1), (high - low).max(axis=1)
    return (high.min(axis=1) - low.max(axis=1) > 0.75 * shorter) & (shorter > 0.55 * longer)
