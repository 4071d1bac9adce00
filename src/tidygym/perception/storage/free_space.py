"""The part of a storage volume that the camera observed to be empty."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tidygym.assets.volumes import MIN_SIDE
from tidygym.errors import InputError
from tidygym.geometry import Array, Box, Vector, find_largest_rectangle, invert_transform, transform_points
from tidygym.perception.scan import Scan

_CELL_SIZE = 0.015
_MAX_CELLS = 100
_MIN_LARGEST_SIDE = 0.03  # m
_MAX_REGION_COUNT = 6
_FLOOR_CLEARANCE = 0.025
"""Height in metres of the lowest tested point, above the floor's depth noise. Flatter objects are missed."""


@dataclass(frozen=True, eq=False)
class FreeSpace:
    """`heights` (I, J) is the free height above each cell of the floor of `volume`, along its x and y axes.

    Occluded space and missing readings count as occupied.
    """

    volume: Box
    heights: Array

    @classmethod
    def from_scan(cls, volume: Box, scan: Scan) -> FreeSpace:
        cell_counts = np.clip(np.ceil(volume.size / _CELL_SIZE), 1, _MAX_CELLS).astype(int)
        x, y = (
            ((np.arange(n) + 0.5) / n - 0.5) * side
            for n, side in zip(cell_counts[:2], volume.size[:2], strict=True)
        )
        z = np.linspace(
            _FLOOR_CLEARANCE, max(volume.size[2] - _FLOOR_CLEARANCE, _FLOOR_CLEARANCE), cell_counts[2]
        )
        grid = np.stack(np.meshgrid(x, y, z - volume.size[2] / 2, indexing="ij"), axis=-1)
        points = transform_points(invert_transform(scan.world_from_camera) @ volume.pose, grid)
        depth = points[..., 2] = np.maximum(points[..., 2], 1e-3)
        u, v = np.moveaxis(np.rint(scan.image.intrinsics.project_points(points)).astype(int) + 1, -1, 0)
        measured_depth = np.pad(scan.image.depth, 1)
        is_free = (
            measured_depth[v.clip(0, len(measured_depth) - 1), u.clip(0, measured_depth.shape[1] - 1)]
            > depth + 0.003 + 0.001 * depth**2
        )
        return cls(
            volume, np.concatenate([[0.0], z[:-1], volume.size[2:]])[np.cumprod(is_free, axis=2).sum(axis=2)]
        )

    @property
    def free_fraction(self) -> float:
        """The free fraction of the volume, from 0 to 1."""
        return float(self.heights.mean() / self.volume.size[2])

    def compute_free_floor_fractions(self, positions: Array, half_extents: Vector) -> Array:
        """Return the free fraction of a footprint with `half_extents` (2,) at each of `positions` (N, 3)."""
        shape = np.array(self.heights.shape)
        offsets = np.stack(np.meshgrid(*[(-0.7, 0, 0.7)] * 2), axis=-1).reshape(-1, 2) * half_extents
        local_xy = transform_points(invert_transform(self.volume.pose), positions)[:, None, :2] + offsets
        i, j = ((local_xy / self.volume.size[:2] + 0.5) * shape).astype(int).clip(0, shape - 1).T
        return (self.heights[i, j] > 0).mean(axis=0)

    def find_largest_box(self) -> Box | None:
        """Return the largest free box on the floor, or None."""
        return self._find_largest_box(_MIN_LARGEST_SIDE, 1e-9)[0]

    def find_regions(self) -> list[Box]:
        """Return disjoint free boxes on the floor, at least `MIN_SIDE` each way, in descending volume."""
        remainder, regions = replace(self, heights=self.heights.copy()), []
        for _ in range(_MAX_REGION_COUNT):
            box, cells = remainder._find_largest_box(MIN_SIDE, MIN_SIDE)
            if box is None:
                break
            regions.append(box)
            remainder.heights[cells] = 0
        return regions

    def _find_largest_box(self, min_side: float, min_height: float) -> tuple[Box | None, tuple[slice, slice]]:
        """Return the largest free box of at least `min_side` and `min_height`, or None, and its cells."""
        x, y = (
            np.linspace(0, side, n + 1)
            for side, n in zip(self.volume.size[:2], self.heights.shape, strict=True)
        )
        candidates = [
            (find_largest_rectangle(self.heights >= h, x, y, min_side), h)
            for h in np.unique(self.heights)
            if h >= min_height
        ]
        (area, i0, i1, j0, j1), height = max(
            candidates, key=lambda candidate: candidate[0][0] * candidate[1], default=((0.0, 0, 0, 0, 0), 0.0)
        )
        box = self._create_world_box((x[i0], y[j0]), (x[i1] - x[i0], y[j1] - y[j0], height))
        return box if area else None, (slice(i0, i1), slice(j0, j1))

    def fit(self, size: Vector) -> Box | None:
        """Return a free box for an upright object of `size` (x, y, height), rotated by 90° if necessary, or None."""
        if len(size) != 3 or not all(0 < side < math.inf for side in size):
            raise InputError(f"size must be three positive lengths in metres, not {tuple(size)}")
        cell_size = self.volume.size[:2] / self.heights.shape
        for x, y in ((size[0], size[1]), (size[1], size[0])):
            cell_counts = np.ceil((x, y) / cell_size).astype(int)
            if (cell_counts > self.heights.shape).any():
                continue
            is_free: Any = self.heights >= size[2]
            for axis in (0, 1):
                is_free = sliding_window_view(is_free, cell_counts[axis], axis).all(axis=-1)
            corner_cells = np.argwhere(is_free)
            if len(corner_cells):
                corner = (
                    corner_cells[np.square(corner_cells - corner_cells.mean(axis=0)).sum(axis=1).argmin()]
                    * cell_size
                )
                return self._create_world_box(
                    corner + (cell_counts * cell_size - (x, y)) / 2, (x, y, size[2])
                )
        return None

    def _create_world_box(self, corner: Vector, size: Vector) -> Box:
        low = np.append(corner, 0.0) - self.volume.size / 2
        return Box.from_bounds(low, low + size).apply_transform(self.volume.pose)
