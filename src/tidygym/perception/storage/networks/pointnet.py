"""PointNet++ layers in plain torch. Features are (B, N, C).

Sampling and neighbour search among the input points run on arrays, so that loader threads can do them in advance.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from numba import njit
from scipy.spatial import KDTree
from torch import Tensor, nn
from torch.nn import functional

from tidygym.geometry import Array


class Mlp(nn.Module):
    """Linear layers, each with batch norm and ReLU, over the last axis."""

    def __init__(self, *widths: int) -> None:
        super().__init__()
        layers = [
            (
                nn.Linear(input_width, output_width, bias=False),
                nn.BatchNorm1d(output_width),
                nn.ReLU(inplace=True),
            )
            for input_width, output_width in pairwise(widths)
        ]
        self.layers = nn.Sequential(*(module for layer in layers for module in layer))

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.layers(x.flatten(0, -2)).unflatten(0, x.shape[:-1])
        return result


class SetAbstraction(nn.Module):
    """Pools the features of each center's neighbours, which are within `radius` of it."""

    def __init__(self, radius: float, input_width: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.radius, self.mlp = radius, Mlp(input_width + 3, *widths)
        # The three offsets start with as much variance as all the features. Otherwise geometry is learned slowly.
        self.mlp.layers[0].get_parameter("weight").detach()[:, :3] *= max(input_width, 3) ** 0.5

    def forward(self, xyz: Tensor, features: Tensor, centers: Tensor, neighbour_indices: Tensor) -> Tensor:
        """Return the features (B, M, C) of `centers` (B, M, 3). `neighbour_indices` is (B, M, K)."""
        offsets = (gather_points(xyz, neighbour_indices) - centers[:, :, None]) / self.radius
        # The first layer is linear, so it runs on the features before grouping repeats them.
        weight = self.mlp.layers[0].get_parameter("weight")
        grouped = gather_points(features @ weight[:, 3:].T, neighbour_indices).flatten(0, 2)
        rows = self.mlp.layers[1:-1](torch.addmm(grouped, offsets.flatten(0, 2), weight[:, :3].T))
        return pool_neighbours(rows.unflatten(0, neighbour_indices.shape)).relu()


def pool_neighbours(features: Tensor) -> Tensor:
    """Return the maximum of `features` (B, M, K, C) over K. The backward pass of `amax` is several times slower."""
    count = features.shape[2]
    _, indices = functional.max_pool2d(features.detach().permute(0, 3, 1, 2), (1, count), return_indices=True)
    row_starts = count * torch.arange(features.shape[1], device=features.device)[:, None, None]
    return features.gather(2, indices.permute(0, 2, 3, 1) - row_starts).squeeze(2)


def gather_points(values: Tensor, index: Tensor) -> Tensor:
    """Return `values[b, index[b]]` for each batch index b."""
    flat_indices = index + values.shape[1] * torch.arange(len(index), device=index.device).view(
        -1, *[1] * (index.ndim - 1)
    )
    return values.flatten(0, 1).index_select(0, flat_indices.flatten()).unflatten(0, index.shape)


def interpolate_features(features: Tensor, distances: Tensor, indices: Tensor) -> Tensor:
    """Return the inverse-distance weighted mean of `features` at the results of `find_nearest_points`."""
    weights = 1 / (distances + 1e-6)
    weights = (weights / weights.sum(-1, keepdim=True)).to(features.dtype)
    return (gather_points(features, indices) * weights[..., None]).sum(2)


def find_nearest_points(queries: Array, points: Array, count: int) -> list[Array]:
    """Return the distances and indices (B, M, count) of the `points` (B, N, 3) nearest to `queries` (B, M, 3)."""
    results = [
        KDTree(cloud, balanced_tree=False).query(cloud_queries, count)
        for cloud, cloud_queries in zip(points, np.nan_to_num(queries), strict=True)
    ]
    distances, indices = map(np.stack, zip(*results, strict=True))
    return [distances.astype(np.float32), indices]


def sample_farthest_points(xyz: Array, count: int) -> Array:
    """Return the indices (B, count) of points of `xyz` (B, N, 3). Any prefix is also a farthest-point sample."""
    return _sample_farthest_indices(np.ascontiguousarray(xyz.mT), count)


def query_balls(xyz: Array, centers: Array, radius: float, count: int) -> Array:
    """Return the indices (B, M, count) of the first points within `radius` of each center, padded with the first."""
    return _query_balls(np.ascontiguousarray(xyz.mT), np.ascontiguousarray(centers), radius, count)


def query_tensor_balls(xyz: Tensor, centers: Tensor, radius: float, count: int) -> Tensor:
    """Do `query_balls` on the device of `xyz`, for few points. Each of `centers` must be one of `xyz`."""
    point_indices = torch.arange(xyz.shape[1], device=xyz.device)
    keys = point_indices + len(point_indices) * (torch.cdist(centers.detach(), xyz.detach()) >= radius)
    keys = keys.topk(count, largest=False).values
    return keys.where(keys < len(point_indices), keys[..., :1]) % len(point_indices)


def find_nearest_indices(queries: Tensor, points: Tensor, count: int) -> Tensor:
    """Return the indices of `find_nearest_points`. On a GPU, an exhaustive search is faster than a tree."""
    if points.is_cpu:
        return torch.from_numpy(find_nearest_points(convert_to_array(queries), points.numpy(), count)[1])
    return torch.cdist(queries.detach(), points).topk(count, largest=False, sorted=False).indices


def convert_to_array(tensor: Tensor) -> Array:
    return tensor.detach().float().cpu().numpy()


@njit(cache=True, fastmath=True, nogil=True)
def _sample_farthest_indices(coordinates: Array, count: int) -> Array:
    indices = np.zeros((len(coordinates), count), np.int64)
    for b in range(len(coordinates)):
        x, y, z = coordinates[b, 0], coordinates[b, 1], coordinates[b, 2]
        squared_distances = np.full(len(x), 1e9, np.float32)
        bits = squared_distances.view(
            np.int32
        )  # non-negative floats have the same order as their bit patterns
        for k in range(1, count):
            _update_distances(x, y, z, indices[b, k - 1], squared_distances)
            indices[b, k] = _find_first_maximum(bits)
    return indices


@njit(cache=True, fastmath=True)
def _update_distances(x: Array, y: Array, z: Array, index: int, squared_distances: Array) -> None:
    px, py, pz = x[index], y[index], z[index]
    for i in range(len(x)):
        dx, dy, dz = x[i] - px, y[i] - py, z[i] - pz
        squared_distances[i] = min(squared_distances[i], dx * dx + dy * dy + dz * dz)


@njit(cache=True)
def _find_first_maximum(values: Array) -> int:
    """Unlike `argmax`, both loops vectorise."""
    maximum, index = values[0], np.int32(len(values))
    for i in range(len(values)):
        maximum = max(maximum, values[i])
    for i in range(np.uint64(len(values))):
        index = min(index, np.int32(i if values[i] == maximum else len(values)))
    return int(index)


@njit(cache=True, fastmath=True, nogil=True)
def _query_balls(coordinates: Array, centers: Array, radius: float, count: int) -> Array:
    indices = np.zeros((len(centers), centers.shape[1], count), np.int64)
    # The test of all points vectorises, and the search for matches then skips eight flags at a time.
    is_inside = np.zeros((coordinates.shape[2] + 7) // 8 * 8, np.uint8)
    blocks, squared_radius = is_inside.view(np.uint64), np.float32(radius**2)
    for b, c in np.ndindex(*centers.shape[:2]):
        x, y, z, match_count = coordinates[b, 0], coordinates[b, 1], coordinates[b, 2], 0
        px, py, pz = centers[b, c]
        for i in range(np.uint64(len(x))):
            is_inside[i] = (x[i] - px) ** 2 + (y[i] - py) ** 2 + (z[i] - pz) ** 2 < squared_radius
        for block_index in range(len(blocks)):
            if blocks[block_index] and match_count < count:
                for index in range(8 * block_index, 8 * block_index + 8):
                    if is_inside[index] and match_count < count:
                        indices[b, c, match_count] = index
                        match_count += 1
        indices[b, c, match_count:] = indices[b, c, 0]
    return indices
