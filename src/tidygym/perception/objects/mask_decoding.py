"""Decode full-resolution masks from the instance labels of cells."""

import numpy as np
from numba import njit

from tidygym.geometry import Array
from tidygym.mesh import Affordance
from tidygym.perception.objects.encoding import CELL_SIZE

_AFFORDANCE_COUNT = len(Affordance)
_CELL_PIXELS = CELL_SIZE**2


def decode_masks(
    cells: Array, labels: Array, affordance_logits: Array, assignment_logits: Array, shape: tuple[int, int]
) -> tuple[Array, Array]:
    """Return instance and affordance images of `shape`.

    Each foreground pixel gets the label with the highest assignment probability among the 3 × 3 nearest cells.
    """
    label_grid = np.zeros((shape[0] // CELL_SIZE + 2, shape[1] // CELL_SIZE + 2), np.int64)
    label_grid[cells[:, 1] + 1, cells[:, 2] + 1] = labels
    instances, affordances = np.zeros(shape, np.uint16), np.zeros(shape, np.uint8)
    votes = np.zeros(labels.max(initial=0) + 1)
    _fill_masks(cells, label_grid, affordance_logits, assignment_logits, votes, instances, affordances)
    return instances, affordances


@njit(cache=True, fastmath=True)
def _fill_masks(
    cells: Array,
    label_grid: Array,
    affordance_logits: Array,
    assignment_logits: Array,
    votes: Array,
    instances: Array,
    affordances: Array,
) -> None:
    """Fill `instances` and `affordances`. `label_grid` is padded by one cell, and `votes` is a zeroed buffer."""
    for k in range(len(cells)):
        row, column, logits = cells[k, 1], cells[k, 2], affordance_logits[k]
        min_label, max_label = len(votes), 0
        for j in range(9):
            label = label_grid[row + j // 3, column + j % 3]
            if label:
                min_label, max_label = min(min_label, label), max(max_label, label)
        for i in range(_CELL_PIXELS if max_label else 0):
            affordance, foreground_odds = 1, 0.0
            for j in range(2, _AFFORDANCE_COUNT):
                if logits[j * _CELL_PIXELS + i] > logits[affordance * _CELL_PIXELS + i]:
                    affordance = j
            logit_margin = logits[affordance * _CELL_PIXELS + i] - logits[i]
            for j in range(1, _AFFORDANCE_COUNT if -2.3 < logit_margin < 0 else 0):
                foreground_odds += np.exp(logits[j * _CELL_PIXELS + i] - logits[i])
            if logit_margin < 0 and foreground_odds < 1:
                continue
            best_label = max_label
            if min_label != max_label:
                for j in range(9):
                    label = label_grid[row + j // 3, column + j % 3]
                    votes[label] += np.exp(min(assignment_logits[k, j * _CELL_PIXELS + i], 60.0)) * (
                        label > 0
                    )
                    if votes[label] > votes[best_label]:
                        best_label = label
                for j in range(9):
                    votes[label_grid[row + j // 3, column + j % 3]] = 0
            v, u = CELL_SIZE * row + i // CELL_SIZE, CELL_SIZE * column + i % CELL_SIZE
            instances[v, u], affordances[v, u] = best_label, affordance
