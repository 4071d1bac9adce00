"""Sample grasps from geometry alone, describe each for the network, and give the planner the network's ranking."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import override

import numpy as np

from tidygym.agents.grasps import Grasp, generate_grasps
from tidygym.agents.learned.generalist.features import LENGTH_UNIT
from tidygym.agents.planning_object import PlanningObject
from tidygym.cell import FINGER_SIZE, Cell
from tidygym.geometry import Array

GRASP_SIZE = 22
COST_UNIT = 0.02
"""Of the network's grasp costs, in those of `Grasp.cost`."""
_BATCH_SIZE = 48  # grasps of each sampler that the network ranks at a time
_MAX_POINTS = 600  # of the object
_HANDLE_FRACTION_RANGE = (0.05, 0.95)  # of an object's points, in which its grasp region is a distinct part
_HANDLE_RADII = (0.008, 0.016, 0.032)  # m around the pads


def sample_grasps(
    obj: PlanningObject, handle_mask: Array | None, cell: Cell, approach: Array, min_height: float = -math.inf
) -> Iterator[list[Grasp]]:
    """Yield batches of grasps along `approach` (3,): on the whole of `obj`, and on its part `handle_mask` (N,)."""
    low, high = _HANDLE_FRACTION_RANGE
    masks = [
        obj.grasp_mask,
        *([handle_mask] if handle_mask is not None and low < handle_mask.mean() < high else []),
    ]
    samplers = [
        generate_grasps(obj.points, cell, obj.support_height, mask, approach, obj.center, min_height)
        for mask in masks
    ]
    while batch := [grasp for sampler in samplers for grasp in itertools.islice(sampler, _BATCH_SIZE)]:
        yield batch


def transform_to_grasps(points: Array, grasps: Sequence[Grasp]) -> Array:
    """Return the coordinates (3, K, N) of `points` (N, 3) along the closing, lateral and approach axes of `grasps`."""
    rotations, positions = (
        np.array(v) for v in zip(*((g.pose.rotation, g.pose.position) for g in grasps), strict=True)
    )
    return np.asarray((points @ rotations - positions[:, None] @ rotations).transpose(2, 0, 1))


def describe_grasps(obj: PlanningObject, handle_mask: Array | None, grasps: Sequence[Grasp]) -> Array:
    """Return a row (K, `GRASP_SIZE`) for each of `grasps`."""
    stride = len(obj.points) // _MAX_POINTS + 1
    u, v, w = transform_to_grasps(obj.points[::stride], grasps)
    cost, width, opening, depth, twist, height, approach_z, closing_z = np.transpose(
        [
            (g.cost, g.width, g.opening, g.depth, g.twist, g.pose.position[2], *g.pose.rotation[2, ::-2])
            for g in grasps
        ]
    )
    center_offsets = transform_to_grasps(obj.center[None], grasps)[..., 0]
    lengths = [
        width,
        4 * (opening - width),
        depth,
        height - obj.support_height,
        *np.abs(center_offsets[:2]),
        center_offsets[2],
        np.linalg.norm(center_offsets, axis=0),
        np.minimum(v.max(axis=1), -v.min(axis=1)),
        np.ptp(v, axis=1),
        -w.min(axis=1),
    ]
    is_between = (np.abs(v) < FINGER_SIZE[1] / 2) & (np.abs(u) < opening[:, None] / 2) & (w < 0)
    squared_distances = (np.abs(u) - width[:, None] / 2).clip(min=0) ** 2 + v**2 + w.clip(min=0) ** 2
    handle = np.zeros(u.shape[1]) if handle_mask is None else 2.0 * handle_mask[::stride] - 1
    weights = [np.exp(-squared_distances / (2 * radius**2)) + 1e-9 for radius in _HANDLE_RADII]
    others = [
        cost / COST_UNIT,
        2 * twist,
        approach_z,
        np.abs(closing_z),
        np.sqrt(is_between.mean(axis=1)),
        np.abs([g.pose.rotation[:, 0] @ obj.sorted_axes[0] for g in grasps]),
        np.full(len(grasps), handle.mean()),
        np.where(handle < 0, np.sqrt(squared_distances), np.inf).min(axis=1).clip(max=LENGTH_UNIT)
        / COST_UNIT,
        *(weight @ handle / weight.sum(axis=1) for weight in weights),
    ]
    return np.column_stack([*np.divide(lengths, LENGTH_UNIT), *others]).astype(np.float32)


@dataclass(frozen=True, eq=False)
class RankedObject(PlanningObject):
    """An object whose grasps have the costs (K,) that `compute_costs` returns for their rows.

    A grasp of infinite cost is discarded.
    """

    handle_mask: Array | None = None
    compute_costs: Callable[[Array], Array] = lambda rows: np.zeros(len(rows))

    @override
    def _sample_grasps(self, cell: Cell, approach: Array, min_height: float) -> Iterator[Grasp]:
        for batch in sample_grasps(self, self.handle_mask, cell, approach, min_height):
            costs = COST_UNIT * self.compute_costs(describe_grasps(self, self.handle_mask, batch))
            yield from (
                replace(batch[i], cost=float(costs[i])) for i in costs.argsort() if costs[i] < math.inf
            )
