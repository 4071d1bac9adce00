"""Training targets and loss of the object network."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numba import njit
from torch import Tensor
from torch.nn import functional

from tidygym.assets.materials import Rng
from tidygym.geometry import Array
from tidygym.perception.masks import compute_mask_extents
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
from tidygym.training.objects.examples import IGNORED_INSTANCE, UNKNOWN_LABEL, ObjectExample
from tidygym.training.objects.network import ObjectNetwork
from tidygym.training.side_distances import compute_box_sizes, compute_side_iou

_SAMPLED_CELL_COUNT = 2500
"""The number of cells per batch on which the head is trained."""


class Targets(NamedTuple):
    """`presence` and `presence_weights` are (B, rows, columns). The others refer to the sampled `cells` (K, 3).

    `side_distances` (K, 4) are in pixels, `classes` (K,) are -1 on the background, and `affordances` are (K, 16).
    `memberships` (K, 16, 9) marks, for each pixel, the surrounding cells that are assigned to its instance.
    `links` (K, 4) is 1 for a neighbour of the same instance, 0 for another, and -1 if either cell is background.
    """

    presence: Array
    presence_weights: Array
    cells: Array
    side_distances: Array
    classes: Array
    affordances: Array
    memberships: Array
    links: Array


def compute_targets(crops: Sequence[ObjectExample], rng: Rng) -> Targets:
    extents = [compute_mask_extents(crop.instances, IGNORED_INSTANCE) for crop in crops]
    assignments = [
        _assign_cells(crop.instances, extent[:, 4]) for crop, extent in zip(crops, extents, strict=True)
    ]
    cell_ids, sampling_weights = (np.stack(arrays) for arrays in zip(*assignments, strict=True))
    # Sample a few background cells too, so that the head learns to reject the trunk's false positives.
    cumulative_weights = (sampling_weights + 0.002 * (cell_ids != IGNORED_INSTANCE) + 1e-9).ravel().cumsum()
    quantiles = (np.arange(_SAMPLED_CELL_COUNT) + rng.random(_SAMPLED_CELL_COUNT)) / _SAMPLED_CELL_COUNT
    flat_indices = np.searchsorted(cumulative_weights, quantiles * cumulative_weights[-1])
    cells = np.column_stack(np.unravel_index(flat_indices.clip(max=cell_ids.size - 1), cell_ids.shape))
    instances, affordances, classes = (
        np.stack([getattr(crop, name) for crop in crops]) for name in ("instances", "affordances", "classes")
    )
    cell_targets = _compute_cell_targets(cells, cell_ids, instances, affordances, np.stack(extents), classes)
    presence_weights = (cell_ids != IGNORED_INSTANCE) * (1 + 12 * sampling_weights).clip(max=3)
    padded_ids, (image_index, row, column) = np.pad(cell_ids, ((0, 0), (0, 1), (0, 1))), cells.T
    sampled_ids = cell_ids[image_index, row, column, None]
    neighbor_ids = np.stack([padded_ids[image_index, row + i, column + j] for i, j in LINK_OFFSETS], 1)
    links = np.where(np.minimum(sampled_ids, neighbor_ids) > 0, sampled_ids == neighbor_ids, -1).astype(
        np.float32
    )
    return Targets(
        (cell_ids > 0).astype(np.float32), presence_weights.astype(np.float32), cells, *cell_targets, links
    )


@njit(cache=True)
def _assign_cells(instances: Array, areas: Array) -> tuple[Array, Array]:
    """Return each cell's instance id and sampling weight. Both favour instances with small `areas`."""
    row_count, column_count = instances.shape[0] // CELL_SIZE, instances.shape[1] // CELL_SIZE
    cell_ids = np.zeros((row_count, column_count), np.uint8)
    sampling_weights = np.zeros((row_count, column_count), np.float32)
    scores, pixel_weights = np.zeros(len(areas)), (areas + 150.0) ** -0.25
    for row in range(row_count):
        for column in range(column_count):
            best_id = 0
            for i in range(CELL_SIZE**2):
                instance_id = instances[CELL_SIZE * row + i // CELL_SIZE, CELL_SIZE * column + i % CELL_SIZE]
                if instance_id:
                    scores[instance_id] += pixel_weights[instance_id]
                    best_id = instance_id if scores[instance_id] > scores[best_id] else best_id
            if best_id:
                scores[:], cell_ids[row, column] = 0, best_id
            for r in range(max(row - 1, 0), min(row + 2, row_count) if 0 < best_id < IGNORED_INSTANCE else 0):
                for c in range(max(column - 1, 0), min(column + 2, column_count)):
                    weight = 8 * pixel_weights[best_id] ** 2.6 * (1.0 if (r, c) == (row, column) else 0.4)
                    sampling_weights[r, c] = max(sampling_weights[r, c], weight)
    return cell_ids, np.where(cell_ids == IGNORED_INSTANCE, np.float32(0), sampling_weights)


@njit(cache=True)
def _compute_cell_targets(
    cells: Array, cell_ids: Array, instances: Array, affordances: Array, extents: Array, classes: Array
) -> tuple[Array, Array, Array, Array]:
    """Return `side_distances`, `classes`, `affordances` and `memberships` of `Targets`."""
    cell_count = len(cells)
    side_distances, labels = np.zeros((cell_count, 4), np.float32), np.full(cell_count, -1)
    pixel_affordances = np.zeros((cell_count, CELL_SIZE**2), np.int64)
    memberships = np.zeros((cell_count, CELL_SIZE**2, 9), np.bool_)
    for k, (n, row, column) in enumerate(cells):
        instance_id, x, y = cell_ids[n, row, column], CELL_SIZE * (column + 0.5), CELL_SIZE * (row + 0.5)
        if 0 < instance_id < IGNORED_INSTANCE:
            x0, y0, x1, y1, _ = extents[n, instance_id]
            side_distances[k], labels[k] = (x - x0, y - y0, x1 - x, y1 - y), classes[n, instance_id]
        for i in range(CELL_SIZE**2):
            v, u = CELL_SIZE * row + i // CELL_SIZE, CELL_SIZE * column + i % CELL_SIZE
            pixel_affordances[k, i] = affordances[n, v, u]
            for j in range(9 if instances[n, v, u] else 0):
                r, c = row + j // 3 - 1, column + j % 3 - 1
                is_in_bounds = 0 <= r < cell_ids.shape[1] and 0 <= c < cell_ids.shape[2]
                memberships[k, i, j] = is_in_bounds and cell_ids[n, r, c] == instances[n, v, u]
    return side_distances, labels, pixel_affordances, memberships


def compute_object_loss(
    network: ObjectNetwork, rgb: Tensor, depth_features: Tensor, targets: Targets
) -> dict[str, Tensor]:
    presence, presence_weights, cells, target_distances, classes, affordances, memberships, links = (
        torch.from_numpy(array).to(rgb.device) for array in targets
    )
    presence_logits, feature_maps = network.run_trunk(rgb, depth_features)
    outputs, is_foreground = network.run_head(feature_maps, cells).float(), classes >= 0
    box_weights = is_foreground / is_foreground.sum().clamp(min=1)
    distances = BOX_SCALE * outputs[:, SIDE_CHANNELS].clamp(-2, 5.5).sinh()
    iou = compute_side_iou(distances, target_distances, min_size=1e-2, min_union=1e-4)
    target_sizes = compute_box_sizes(target_distances)
    bce = functional.binary_cross_entropy_with_logits
    return {
        "presence": 6 * bce(presence_logits.float(), presence, presence_weights),
        "iou": 1.5 * (box_weights * (1 - iou)).sum(),
        "sides": (
            box_weights
            * ((distances - target_distances).abs() / (0.1 * target_sizes.repeat(1, 2) + 1)).log1p().mean(1)
        ).sum(),
        "quality": bce(outputs[:, QUALITY_CHANNEL], (is_foreground * iou.detach()).clamp(0, 1)),
        "links": 5 * bce(outputs[:, LINK_CHANNELS], links.clamp(min=0), (links > 0) + 2.0 * (links == 0)),
        "class": _compute_class_loss(outputs[:, CLASS_CHANNELS], classes),
        **_compute_pixel_losses(outputs, affordances, memberships),
    }


def _compute_class_loss(logits: Tensor, classes: Tensor) -> Tensor:
    labels = classes.where(classes != UNKNOWN_LABEL, -1)
    loss_sum = functional.cross_entropy(logits, labels, ignore_index=-1, reduction="sum")
    return loss_sum / (labels >= 0).sum().clamp(min=1)


def _compute_pixel_losses(outputs: Tensor, affordances: Tensor, memberships: Tensor) -> dict[str, Tensor]:
    # The pixel axis is last in `outputs`, so that the softmax over the other axis vectorises along it.
    log_probabilities = outputs[:, AFFORDANCE_CHANNELS].unflatten(1, (-1, CELL_SIZE**2)).log_softmax(1)
    is_labelled = affordances != UNKNOWN_LABEL
    log_likelihood = log_probabilities.gather(1, affordances.where(is_labelled, 0)[:, None])[:, 0]
    # An unlabelled object pixel has any affordance except 0, the background.
    foreground_log_likelihood = (1 + 1e-5 - log_likelihood.exp()).log()
    cell_probabilities = outputs[:, ASSIGNMENT_CHANNELS].unflatten(1, (9, CELL_SIZE**2)).softmax(1)
    correct_probability, has_target = (cell_probabilities * memberships.mT).sum(1), memberships.any(2)
    return {
        "affordance": -3 * log_likelihood.where(is_labelled, foreground_log_likelihood).mean(),
        "assignment": -3
        * ((correct_probability + 1e-4).log() * has_target).sum()
        / has_target.sum().clamp(min=1),
    }
