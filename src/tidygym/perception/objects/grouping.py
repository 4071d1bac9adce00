"""Group the object network's per-cell outputs into instances.

Cells that vote for the same box form a fragment, even where an occluder splits it. Box votes are inaccurate
between the ends of a long tool, so fragments are then merged wherever the links across their border predict
a single object.

Prefer scalar loops over caller-allocated arrays in the Numba kernels: allocations, array expressions and slice
assignments multiply their compile time.
"""

import math

import numpy as np
from numba import njit

from tidygym.geometry import Array
from tidygym.perception.objects.encoding import (
    AFFORDANCE_CHANNELS,
    ASSIGNMENT_CHANNELS,
    BOX_SCALE,
    CELL_SIZE,
    CLASS_CHANNELS,
    LINK_CHANNELS,
    LINK_OFFSETS,
    QUALITY_CHANNEL,
    SIDE_CHANNELS,
)
from tidygym.perception.objects.mask_decoding import decode_masks
from tidygym.perception.rectangles import apply_soft_nms

_MIN_VOTE_IOU = 0.6
"""IoU with the seed's box above which a cell's box vote joins a fragment."""
_MIN_CLASS_SIMILARITY = 0.3
"""Minimum Bhattacharyya coefficient between the class probabilities of a cell and its fragment's seed."""
_MERGE_THRESHOLDS = np.array([0.95, 0.85, 0.75, 0.65, 0.48, 0.48])
"""Minimum merge score in each pass over the fragments."""
_HALF_CONFIDENCE_WEIGHT = 0.8
"""Total vote weight at which a fragment's box and class have half of their full effect on a merge score."""
_MAX_FRAGMENTS = 2000
_SOFT_NMS_SIGMA = 1.5


def group_cells(
    cells: Array, presence: Array, outputs: Array, shape: tuple[int, int]
) -> tuple[Array, Array, Array, Array]:
    """Return instance and affordance images of `shape`, then scores and class probabilities.

    Row i of the last two belongs to instance i + 1.
    """
    centers = (CELL_SIZE * (cells[:, :0:-1] + 0.5)).astype(np.float32)
    side_distances = BOX_SCALE * np.sinh(outputs[:, SIDE_CHANNELS].clip(-2, 5.5))
    boxes = np.hstack([centers - side_distances[:, :2], centers + side_distances[:, 2:]])
    weights, logits = presence * _compute_sigmoid(outputs[:, QUALITY_CHANNEL]), outputs[:, CLASS_CHANNELS]
    sqrt_probabilities = np.sqrt(_compute_softmax(logits))
    seeds = np.argsort(-weights)[: np.count_nonzero(presence > 0.3)]
    labels = _label_fragments(boxes, centers, sqrt_probabilities, seeds)
    edges, links = _build_edges(cells, _compute_sigmoid(outputs[:, LINK_CHANNELS]), presence, shape)
    votes = np.column_stack([np.ones(len(boxes)), boxes, sqrt_probabilities]) * (weights[:, None] ** 2 + 1e-6)
    labels = _merge_fragments(_reassign_weak_cells(labels, edges, links), edges, links, centers, votes)
    labels = np.unique(np.append(0, labels), return_inverse=True)[1][1:]
    extents = _compute_extents(labels, centers)
    scores, mean_logits = _score_instances(labels, boxes, extents, presence, weights, logits)
    probabilities = _compute_softmax(mean_logits)
    instances, affordances = decode_masks(
        cells, labels, outputs[:, AFFORDANCE_CHANNELS], outputs[:, ASSIGNMENT_CHANNELS], shape
    )
    scores = apply_soft_nms(extents[1:], scores, probabilities.argmax(axis=1), _SOFT_NMS_SIGMA)
    return instances, affordances, scores, probabilities


def _compute_sigmoid(logits: Array) -> Array:
    return 1 / (1 + np.exp(-logits.clip(-30, 30)))


def _compute_softmax(logits: Array) -> Array:
    exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)


def _build_edges(
    cells: Array, link_probabilities: Array, presence: Array, shape: tuple[int, int]
) -> tuple[Array, Array]:
    """Return index pairs (E, 2) of adjacent cells, and their links (E, 2): same-object probability and weight."""
    cell_indices = np.full((shape[0] // CELL_SIZE + 1, shape[1] // CELL_SIZE + 1), -1)
    cell_indices[cells[:, 1], cells[:, 2]] = np.arange(len(cells))
    neighbours = np.stack([cell_indices[cells[:, 1] + i, cells[:, 2] + j] for i, j in LINK_OFFSETS], axis=1)
    first, direction = np.nonzero(neighbours >= 0)
    second = neighbours[first, direction]
    return np.column_stack([first, second]), np.column_stack(
        [link_probabilities[first, direction], presence[first] * presence[second]]
    )


@njit(cache=True, inline="always", fastmath=True)
def _compute_iou(a: Array | tuple[float, ...], b: Array | tuple[float, ...]) -> float:
    """Return the IoU of two boxes. Kernels cannot call the NumPy version in `rectangles`."""
    intersection = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - intersection
    return intersection / max(union, 1e-6)


def _label_fragments(boxes: Array, centers: Array, sqrt_probabilities: Array, seeds: Array) -> Array:
    """Return each cell's fragment label, from 1, or 0 for none. Cells must be in row-major order.

    Each fragment grows from the first cell in `seeds` that is still unlabelled.
    """
    labels = np.zeros(len(boxes), np.int64)
    cell_ranges = np.searchsorted(centers[:, 1], boxes[:, 1::2].astype(float) + (-CELL_SIZE, CELL_SIZE))
    _grow_fragments(boxes, centers, sqrt_probabilities, seeds, cell_ranges, labels)
    return labels


@njit(cache=True, fastmath=True)
def _grow_fragments(
    boxes: Array, centers: Array, sqrt_probabilities: Array, seeds: Array, cell_ranges: Array, labels: Array
) -> None:
    """Fill `labels`. `cell_ranges` (N, 2) bounds the indices of the cells in the rows that each box spans."""
    fragment_count = 0
    for seed in seeds:
        if labels[seed] or fragment_count == _MAX_FRAGMENTS:
            continue
        fragment_count += 1
        labels[seed], seed_box = fragment_count, boxes[seed]
        for i in range(cell_ranges[seed, 0], cell_ranges[seed, 1]):
            if (
                not labels[i]
                and seed_box[0] - CELL_SIZE < centers[i, 0] < seed_box[2] + CELL_SIZE
                and _compute_iou(boxes[i], seed_box) > _MIN_VOTE_IOU
            ):
                similarity = 0.0
                for k in range(sqrt_probabilities.shape[1]):
                    similarity += sqrt_probabilities[i, k] * sqrt_probabilities[seed, k]
                labels[i] = fragment_count * (similarity > _MIN_CLASS_SIMILARITY)


def _reassign_weak_cells(labels: Array, edges: Array, links: Array) -> Array:
    """Return labels in which a cell weakly linked to its fragment joins its most strongly linked neighbour."""
    cohesion, best_probabilities = np.zeros(len(labels)), np.full(len(labels), 0.5)
    best_labels = labels.copy()
    _accumulate_cell_links(labels, edges, links, cohesion, best_probabilities, best_labels)
    return np.where(cohesion > 0, labels, best_labels)


@njit(cache=True)
def _accumulate_cell_links(
    labels: Array, edges: Array, links: Array, cohesion: Array, best_probabilities: Array, best_labels: Array
) -> None:
    """Sum each cell's links within its fragment into `cohesion`, and record its best link to another fragment."""
    for edge in range(len(edges)):
        probability, weight = links[edge, 0], links[edge, 1]
        for end in range(2):
            cell, neighbour = edges[edge, end], edges[edge, 1 - end]
            if labels[cell] == labels[neighbour]:
                cohesion[cell] += weight * (probability - 0.5) * (labels[cell] > 0)
            elif labels[neighbour] and probability > best_probabilities[cell]:
                best_probabilities[cell], best_labels[cell] = probability, labels[neighbour]


def _merge_fragments(labels: Array, edges: Array, links: Array, centers: Array, votes: Array) -> Array:
    """Return labels after average-linkage clustering: the most strongly linked fragments merge first.

    A row of `votes` is a cell's weight, then that weight times its box and its square-rooted class probabilities.
    """
    extents = _compute_extents(labels, centers)
    label_count = len(extents)
    link_sums = np.zeros((2, label_count, label_count), np.float32)
    vote_sums, merged_labels = np.zeros((label_count, votes.shape[1])), np.arange(label_count)
    _accumulate_fragment_sums(labels, edges, links, votes, link_sums, vote_sums)
    _run_merge_passes(link_sums, vote_sums, extents, merged_labels)
    return merged_labels[labels]


@njit(cache=True, fastmath=True)
def _accumulate_fragment_sums(
    labels: Array, edges: Array, links: Array, votes: Array, link_sums: Array, vote_sums: Array
) -> None:
    """Fill `link_sums` (2, K, K) with each border's weighted probability and weight, and `vote_sums` by fragment."""
    for edge in range(len(edges)):
        a, b = labels[edges[edge, 0]], labels[edges[edge, 1]]
        if a and b and a != b:
            link_sums[0, a, b] = link_sums[0, b, a] = link_sums[0, a, b] + links[edge, 1] * links[edge, 0]
            link_sums[1, a, b] = link_sums[1, b, a] = link_sums[1, a, b] + links[edge, 1]
    for i in range(len(labels)):
        for k in range(votes.shape[1]):
            vote_sums[labels[i], k] += votes[i, k]


@njit(cache=True, fastmath=True)
def _run_merge_passes(link_sums: Array, vote_sums: Array, extents: Array, merged_labels: Array) -> None:
    """Merge each fragment into its best neighbour above each threshold, updating all arguments in place."""
    label_count = len(extents)
    for threshold in _MERGE_THRESHOLDS:
        for source in range(label_count - 1, 0, -1):
            target, best_score = 0, threshold
            for neighbour in range(label_count):
                if link_sums[1, source, neighbour]:
                    linkage = link_sums[0, source, neighbour] / (link_sums[1, source, neighbour] + 0.15)
                    score = linkage + _compute_affinity(extents, vote_sums, source, neighbour)
                    if score > best_score:
                        target, best_score = neighbour, score
            if not target:
                continue
            for channel in range(2):
                sums = link_sums[channel]
                for k in range(label_count):
                    sums[target, k] = sums[k, target] = sums[target, k] + sums[source, k]
                    sums[source, k] = sums[k, source] = 0
                sums[target, target] = 0
            for k in range(label_count):
                if merged_labels[k] == source:
                    merged_labels[k] = target
            for axis in range(2):
                extents[target, axis] = min(extents[source, axis], extents[target, axis])
                extents[target, axis + 2] = max(extents[source, axis + 2], extents[target, axis + 2])
            for k in range(vote_sums.shape[1]):
                vote_sums[target, k] += vote_sums[source, k]


@njit(cache=True, fastmath=True)
def _compute_affinity(extents: Array, vote_sums: Array, a: int, b: int) -> float:
    """Return the merge score's adjustment for fragments `a` and `b`.

    It is reduced if their classes differ, or if either's voted box fits its own extent better than their union.
    """
    union = (
        min(extents[a, 0], extents[b, 0]),
        min(extents[a, 1], extents[b, 1]),
        max(extents[a, 2], extents[b, 2]),
        max(extents[a, 3], extents[b, 3]),
    )
    iou_gain = 1.0
    for k in (a, b):
        weight = vote_sums[k, 0]
        box = (
            vote_sums[k, 1] / weight,
            vote_sums[k, 2] / weight,
            vote_sums[k, 3] / weight,
            vote_sums[k, 4] / weight,
        )
        iou_change = _compute_iou(box, union) - _compute_iou(box, extents[k])
        iou_gain = min(iou_gain, iou_change * weight / (weight + _HALF_CONFIDENCE_WEIGHT))
    dot_product = squared_norm_a = squared_norm_b = 0.0
    for k in range(5, vote_sums.shape[1]):
        dot_product += vote_sums[a, k] * vote_sums[b, k]
        squared_norm_a += vote_sums[a, k] * vote_sums[a, k]
        squared_norm_b += vote_sums[b, k] * vote_sums[b, k]
    similarity = dot_product / math.sqrt(squared_norm_a * squared_norm_b)
    min_weight = min(vote_sums[a, 0], vote_sums[b, 0])
    return iou_gain + 0.3 * (similarity - 1) * min_weight / (min_weight + _HALF_CONFIDENCE_WEIGHT)


def _compute_extents(labels: Array, centers: Array) -> Array:
    """Return the bounding box (K, 4) of the cells of each label, from 0."""
    extents = np.zeros((labels.max(initial=0) + 1, 4))
    extents[:, :2] = 1e9
    _expand_extents(labels, centers, extents)
    return extents


@njit(cache=True)
def _expand_extents(labels: Array, centers: Array, extents: Array) -> None:
    for i in range(len(labels)):
        k = labels[i]
        for axis in range(2):
            extents[k, axis] = min(extents[k, axis], centers[i, axis] - 1)
            extents[k, axis + 2] = max(extents[k, axis + 2], centers[i, axis] + 1)


@njit(cache=True, fastmath=True)
def _score_instances(
    labels: Array, boxes: Array, extents: Array, presence: Array, weights: Array, logits: Array
) -> tuple[Array, Array]:
    """Return the score and mean class logits of each label from 1.

    The score includes the IoU of the box votes with `extents`, since a true object's cells fill the box
    that they vote for.
    """
    sums, logit_sums = np.zeros((len(extents), 4)), np.zeros((len(extents), logits.shape[1]))
    for i, k in enumerate(labels):
        weight = weights[i] ** 2 + 1e-6
        sums[k, 0] += presence[i]
        sums[k, 1] += weight
        sums[k, 2] += weight * presence[i]
        sums[k, 3] += weight * _compute_iou(boxes[i], extents[k])
        for j in range(logits.shape[1]):
            logit_sums[k, j] += weight * logits[i, j]
    size, weight_sum, presence_sum, iou_sum = sums[1:].T
    scores = (
        size / (size + 3) * (presence_sum / weight_sum) * np.sqrt(np.minimum(iou_sum / weight_sum / 0.8, 1.0))
    )
    return scores, logit_sums[1:] / sums[1:, 1:2]
