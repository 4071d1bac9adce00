"""A labelled voxel grid, with the summaries that make collision queries fast."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numba import njit

from tidygym.geometry import CORNER_SIGNS, Array, Box, invert_transform, transform_points

VOXEL_SIZE = 0.003  # m, below the gaps that the fingers enter
BLOCK_SIZE = 8  # voxels along each side of a block
STATIC_LABEL = 255  # of voxels that belong to no movable object, or to several
_SURFACE_RANK = 3  # a ray is blocked from its third-nearest point onwards, so that outliers block nothing


class OccupancyGrid(NamedTuple):
    """A voxel holds an object's index plus one, or 0 if free. Voxel (0, 0, 0) starts at `origin` (3,).

    Only the occupied blocks of voxels are stored: `block_indices` (X, Y, Z) refers to `blocks` (B, 8, 8, 8), of which
    the first is empty and `block_count` (1,) are in use. `column_tops` (8 X, 8 Y) is one more than the highest occupied
    layer. `block_sums` is the summed-volume table of the occupied blocks, which answers in constant time whether a box
    may contain an obstacle.
    """

    block_indices: Array
    blocks: Array
    block_count: Array
    origin: Array
    column_tops: Array
    block_sums: Array


@dataclass(frozen=True, eq=False)
class PointObstacle:
    """Surface `points` (N, 3), which are dilated by one voxel in x and y."""

    points: Array
    label: int

    def compute_bounds(self) -> Array:
        return compute_bounds(self.points)

    def mark_voxels(self, grid: OccupancyGrid) -> None:
        _mark_points(grid, self.points, self.label)


@dataclass(frozen=True, eq=False)
class BoxObstacle:
    """Solid boxes at `poses` (K, 4, 4) with `half_extents` (K, 3)."""

    poses: Array
    half_extents: Array

    def compute_bounds(self) -> Array:
        return compute_bounds(self._compute_corners().reshape(-1, 3))

    def mark_voxels(self, grid: OccupancyGrid) -> None:
        corners = (self._compute_corners() - grid.origin) / VOXEL_SIZE
        for pose, half_extents, box_corners in zip(self.poses, self.half_extents, corners, strict=True):
            grid_from_box = pose.copy()
            grid_from_box[:3, 3] = (pose[:3, 3] - grid.origin) / VOXEL_SIZE
            # The margin marks every voxel that the box touches, and not only those whose centre it contains.
            padded_extents = half_extents / VOXEL_SIZE + 0.499 * np.abs(pose[:3, :3]).sum(axis=0)
            _mark_box(grid, invert_transform(grid_from_box), padded_extents, compute_bounds(box_corners))

    def _compute_corners(self) -> Array:
        corners = CORNER_SIGNS * self.half_extents[:, None]
        return corners @ self.poses[:, :3, :3].swapaxes(1, 2) + self.poses[:, None, :3, 3]


@dataclass(frozen=True, eq=False)
class SurfaceObstacle:
    """Observed `points` (N, 3) and all space behind them, along the y axis of `region` and within it."""

    points: Array
    region: Box

    def compute_bounds(self) -> Array:
        return self.region.bounds

    def mark_voxels(self, grid: OccupancyGrid) -> None:
        # The region's frame, in voxels, has its origin at the front left corner and at the grid's height.
        corner = self.region.compute_corners()[0] * (1, 1, 0) + grid.origin * (0, 0, 1)
        region_from_world = invert_transform(Box(corner, self.region.size, self.region.yaw).pose)
        local_points = transform_points(region_from_world, self.points) / VOXEL_SIZE
        width, depth = np.ceil(self.region.size[:2] / VOXEL_SIZE).astype(int).tolist()
        height = BLOCK_SIZE * grid.block_indices.shape[2]
        nearest_depths = np.full((_SURFACE_RANK, width, height), depth, np.float32)
        _rank_depths(local_points, nearest_depths)
        region_from_world[:3, 3] = transform_points(region_from_world, grid.origin) / VOXEL_SIZE
        surface_depths = nearest_depths[-1].reshape(width, -1, BLOCK_SIZE)
        _mark_occluded_voxels(grid, region_from_world, surface_depths, surface_depths.min(axis=2), depth)


type Obstacle = PointObstacle | BoxObstacle | SurfaceObstacle


def build_occupancy_grid(obstacles: Sequence[Obstacle], max_bounds: Array) -> OccupancyGrid:
    """Return the smallest grid that contains those parts of `obstacles` that are within `max_bounds` (2, 3)."""
    bounds = np.array([np.zeros((2, 3)), *(obstacle.compute_bounds() for obstacle in obstacles)])
    low = np.maximum(bounds[:, 0].min(axis=0) - 2 * VOXEL_SIZE, max_bounds[0])
    high = np.minimum(bounds[:, 1].max(axis=0) + 2 * VOXEL_SIZE, max_bounds[1])
    origin = np.floor(low / VOXEL_SIZE) * VOXEL_SIZE
    block_counts = np.ceil((high - origin) / VOXEL_SIZE / BLOCK_SIZE).astype(int).clip(min=1)
    grid = OccupancyGrid(
        np.zeros(block_counts, np.int32),
        np.empty((1 + block_counts.prod(), *[BLOCK_SIZE] * 3), np.uint8),  # only those in use take memory
        np.ones(1, np.int32),
        origin,
        np.zeros(block_counts[:2] * BLOCK_SIZE, np.int16),
        np.zeros(block_counts + 1, np.int32),
    )
    grid.blocks[0] = 0
    for obstacle in obstacles:
        obstacle.mark_voxels(grid)
    grid.block_sums[1:, 1:, 1:] = (grid.block_indices > 0).cumsum(0, np.int32).cumsum(1).cumsum(2)
    return grid


def compute_bounds(points: Array) -> Array:
    """Return the corners (2, 3) of the bounding box of `points` (N, 3), or zeros if there are none."""
    columns = np.ascontiguousarray(points.T)  # reductions along the last axis are many times faster
    return np.array([columns.min(axis=1), columns.max(axis=1)]) if len(points) else np.zeros((2, 3))


@njit(cache=True)
def _allocate_block(grid: OccupancyGrid, key: tuple[int, int, int]) -> int:
    """Return the index in `grid.blocks` of a new, empty block at `key` of `grid.block_indices`.

    Callers look an existing block up themselves: a call costs more than a voxel, since it counts array references.
    """
    block = grid.block_indices[key] = grid.block_count[0]
    grid.block_count[0] += 1
    for x in range(BLOCK_SIZE):
        for y in range(BLOCK_SIZE):
            for z in range(BLOCK_SIZE):
                grid.blocks[block, x, y, z] = 0
    return int(block)


@njit(cache=True)
def _mark_points(grid: OccupancyGrid, points: Array, label: int) -> None:
    block_indices, blocks, _, origin, column_tops, _ = grid
    (nx, ny), nz = column_tops.shape, BLOCK_SIZE * block_indices.shape[2]
    for index in range(len(points)):
        i = math.floor((points[index, 0] - origin[0]) / VOXEL_SIZE)
        j = math.floor((points[index, 1] - origin[1]) / VOXEL_SIZE)
        k = math.floor((points[index, 2] - origin[2]) / VOXEL_SIZE)
        if 0 < i < nx - 1 and 0 < j < ny - 1 and 0 <= k < nz:
            for x in range(i - 1, i + 2):
                for y in range(j - 1, j + 2):
                    block_key = (x // BLOCK_SIZE, y // BLOCK_SIZE, k // BLOCK_SIZE)
                    block = block_indices[block_key] or _allocate_block(grid, block_key)
                    key = (block, x % BLOCK_SIZE, y % BLOCK_SIZE, k % BLOCK_SIZE)
                    blocks[key] = label if blocks[key] == 0 or blocks[key] == label else STATIC_LABEL
                    column_tops[x, y] = max(column_tops[x, y], k + 1)


@njit(cache=True)
def _mark_box(grid: OccupancyGrid, box_from_grid: Array, half_extents: Array, bounds: Array) -> None:
    """Intersect each vertical column within `bounds` (2, 3) with the box's three slabs. Units are voxels."""
    block_indices, blocks, _, _, column_tops, _ = grid
    (nx, ny), nz, m = column_tops.shape, BLOCK_SIZE * block_indices.shape[2], box_from_grid
    for x in range(max(math.floor(bounds[0, 0]), 0), min(math.ceil(bounds[1, 0]), nx)):
        for y in range(max(math.floor(bounds[0, 1]), 0), min(math.ceil(bounds[1, 1]), ny)):
            bottom, top = 0.0, float(nz)
            for axis in range(3):
                offset, slope = (
                    m[axis, 0] * (x + 0.5) + m[axis, 1] * (y + 0.5) + m[axis, 3],
                    m[axis, 2] + 1e-12,
                )
                first, second = (-half_extents[axis] - offset) / slope, (half_extents[axis] - offset) / slope
                bottom, top = max(bottom, min(first, second)), min(top, max(first, second))
            if bottom < top:
                start, end = math.ceil(bottom - 0.5), min(math.floor(top + 0.5), nz)
                for base in range(start - start % BLOCK_SIZE, end, BLOCK_SIZE):
                    block_key = (x // BLOCK_SIZE, y // BLOCK_SIZE, base // BLOCK_SIZE)
                    block = block_indices[block_key] or _allocate_block(grid, block_key)
                    for z in range(max(start - base, 0), min(end - base, BLOCK_SIZE)):
                        blocks[block, x % BLOCK_SIZE, y % BLOCK_SIZE, z] = STATIC_LABEL
                column_tops[x, y] = max(column_tops[x, y], end)


@njit(cache=True)
def _rank_depths(points: Array, nearest_depths: Array) -> None:
    """Insert the y of each point into the sorted depths (R, X, Z) of its ray and of both neighbouring rays."""
    rank_count, nx, nz = nearest_depths.shape
    for index in range(len(points)):
        x, z = points[index, 0], points[index, 2]
        if 1 <= x < nx - 1 and points[index, 1] >= 0 and 0 <= z < nz:
            for i in range(int(x) - 1, int(x) + 2):
                depth, k = np.float32(points[index, 1]), int(z)
                for rank in range(rank_count):
                    if depth < nearest_depths[rank, i, k]:
                        nearest_depths[rank, i, k], depth = depth, nearest_depths[rank, i, k]


@njit(cache=True)
def _mark_occluded_voxels(
    grid: OccupancyGrid, region_from_grid: Array, surface_depths: Array, min_depths: Array, max_depth: int
) -> None:
    """`surface_depths` (U, Z, 8) is divided into blocks along z, and `min_depths` (U, Z) is the least of each."""
    block_indices, blocks, _, _, column_tops, _ = grid
    m = region_from_grid
    for x in range(column_tops.shape[0]):
        for y in range(column_tops.shape[1]):
            u = m[0, 0] * (x + 0.5) + m[0, 1] * (y + 0.5) + m[0, 3]
            depth = np.float32(m[1, 0] * (x + 0.5) + m[1, 1] * (y + 0.5) + m[1, 3] + 0.5)
            if not (0 <= u < len(surface_depths) and 0 <= depth < max_depth):
                continue
            ray = int(u)
            for layer in range(min_depths.shape[1]):
                if depth >= min_depths[ray, layer]:
                    block_key = (x // BLOCK_SIZE, y // BLOCK_SIZE, layer)
                    block = block_indices[block_key] or _allocate_block(grid, block_key)
                    for z in range(BLOCK_SIZE):
                        is_occluded = depth >= surface_depths[ray, layer, z]
                        blocks[block, x % BLOCK_SIZE, y % BLOCK_SIZE, z] |= STATIC_LABEL * is_occluded
                    column_tops[x, y] = max(column_tops[x, y], (layer + 1) * BLOCK_SIZE)
