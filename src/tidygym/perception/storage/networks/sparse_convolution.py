"""Sparse 3D convolution in plain torch.

A voxel is one int64 key: its batch index, x, y and z, in 16 bits each. A level of stride s has sorted keys whose
coordinates are multiples of s, and its features are rows (N, C) in that order.
"""

from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import njit
from torch import Tensor, nn
from torch.nn import functional

from tidygym.geometry import Array

_AXIS_UNITS = np.array([1 << 32, 1 << 16, 1])
_BATCH_SHIFT, _ORIGIN = 48, 1 << 15
_MAX_COORDINATE = _ORIGIN - 1024  # leaves room for the neighbours at the coarsest stride
_KERNEL_OFFSETS = np.array([*product((-1, 0, 1), repeat=3)]) @ _AXIS_UNITS
_CHILD_OFFSETS = np.array([*product((0, 1), repeat=3)]) @ _AXIS_UNITS


class PairIndex(NamedTuple):
    """One side of a list of voxel pairs: the voxel in each pair, and the pairs of voxel i, `order[starts[i]:]`."""

    voxels: Any
    order: Any
    starts: Any


class KernelMap(NamedTuple):
    """The pairs of an input and an output voxel, sorted by kernel offset. `pair_counts` has each offset's count."""

    inputs: PairIndex
    outputs: PairIndex
    pair_counts: list[int]


def encode_voxels(clouds: Array, voxel_size: float) -> Array:
    """Return the keys (B, N) of the voxels that contain `clouds` (B, N, 3)."""
    coordinates = np.floor(clouds / voxel_size).clip(-_MAX_COORDINATE, _MAX_COORDINATE).astype(np.int64)
    return (coordinates + _ORIGIN) @ _AXIS_UNITS + (np.arange(len(clouds))[:, None] << _BATCH_SHIFT)


def decode_voxels(keys: Array, stride: int, voxel_size: float) -> tuple[Array, Array]:
    """Return the batch index (N,) and the center (N, 3) of each voxel."""
    coordinates = keys[:, None] // _AXIS_UNITS % (1 << 16) - _ORIGIN
    return keys >> _BATCH_SHIFT, ((coordinates + stride / 2) * voxel_size).astype(np.float32)


def find_parents(keys: Array, stride: int) -> tuple[Array, Array]:
    """Return the keys of the level of twice `stride`, and the index among them of each of `keys`."""
    return np.unique(keys & ~(stride * _AXIS_UNITS.sum()), return_inverse=True)


def list_children(keys: Array, child_stride: int) -> Array:
    """Return the keys (N, 8) of the voxels that subdivide `keys`."""
    return keys[:, None] + child_stride * _CHILD_OFFSETS


def find_voxels(keys: Array, queries: Array) -> tuple[Array, Array]:
    """Return whether each of `queries` is among `keys`, and the indices in `keys` of those that are."""
    indices = np.searchsorted(keys, queries).clip(max=len(keys) - 1)
    is_found = keys[indices] == queries
    return is_found, indices[is_found]


@njit(cache=True, nogil=True)
def _merge_neighbours(keys: Array, centers: Array, offsets: Array) -> Array:
    """Return the index in `keys` (K, N) of each of `centers` plus each of `offsets`, or -1. Both are sorted."""
    indices = np.empty((len(offsets), len(centers)), np.int64)
    for row in range(len(offsets)):
        index = 0
        for column in range(len(centers)):
            query = centers[column] + offsets[row]
            while index < len(keys) - 1 and keys[index] < query:
                index += 1
            indices[row, column] = index if keys[index] == query else -1
    return indices


def create_kernel_map(input_keys: Array, output_keys: Array, input_stride: int) -> KernelMap:
    """Return the pairs of a 3 × 3 × 3 kernel."""
    indices = _merge_neighbours(input_keys, output_keys, input_stride * _KERNEL_OFFSETS)
    input_indices = indices[is_found := indices >= 0]
    offset_indices, output_indices = np.nonzero(is_found)

    def create_index(voxels: Array, voxel_count: int) -> PairIndex:
        table = np.full((voxel_count, len(_KERNEL_OFFSETS)), -1, np.int32)  # faster than a sort
        table[voxels, offset_indices] = np.arange(len(voxels))
        counts = np.bincount(voxels, minlength=voxel_count)
        return PairIndex(voxels, table[table >= 0], (np.cumsum(counts) - counts).astype(np.int32))

    sides = create_index(input_indices, len(input_keys)), create_index(output_indices, len(output_keys))
    return KernelMap(*sides, is_found.sum(axis=1).tolist())


def _multiply_and_sum(rows: Tensor, weights: Tensor, pair_counts: list[int], index: PairIndex) -> Tensor:
    """Multiply each pair's row by its offset's matrix, and sum by voxel. `index_add_` is several times slower."""
    products = rows.new_empty(len(rows), weights.shape[2])
    for block, weight, result in zip(
        rows.split(pair_counts), weights, products.split(pair_counts), strict=True
    ):
        torch.mm(block, weight, out=result)
    return functional.embedding_bag(index.order, products, index.starts, mode="sum")


class _SparseConvolution(torch.autograd.Function):
    """Stores only the features for the backward pass, and not a copy for each pair."""

    @staticmethod
    def forward(context: Any, features: Tensor, weights: Tensor, pairs: KernelMap) -> Tensor:
        context.save_for_backward(features, weights)
        context.pairs = pairs
        rows = features.index_select(0, pairs.inputs.voxels)
        return _multiply_and_sum(rows, weights, pairs.pair_counts, pairs.outputs)

    @staticmethod
    def backward(context: Any, gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        (features, weights), (inputs, outputs, pair_counts) = context.saved_tensors, context.pairs
        rows, gradient_rows = (
            features.index_select(0, inputs.voxels),
            gradients.index_select(0, outputs.voxels),
        )
        weight_gradients = [
            *map(torch.mm, rows.T.split(pair_counts, 1), gradient_rows.split(pair_counts), strict=False)
        ]
        return (
            _multiply_and_sum(gradient_rows, weights.mT, pair_counts, inputs),
            torch.stack(weight_gradients),
            None,
        )


class SparseConv(nn.Module):
    """A 3 × 3 × 3 convolution, and batch norm."""

    def __init__(self, input_width: int, output_width: int) -> None:
        super().__init__()
        row_count = len(_KERNEL_OFFSETS) * input_width
        self.weight = nn.Parameter(torch.randn(row_count, output_width) / row_count**0.5)
        self.norm = nn.BatchNorm1d(output_width)

    def forward(self, features: Tensor, pairs: KernelMap) -> Tensor:
        weights = self.weight.unflatten(0, (len(_KERNEL_OFFSETS), -1))
        result: Tensor = self.norm(_SparseConvolution.apply(features.to(weights.dtype), weights, pairs))
        return result


def pool_voxels(features: Tensor, parent_indices: Tensor, parent_count: int) -> Tensor:
    """Return the maximum of `features` (N, C), which must not be negative, over the children of each parent."""
    result = features.new_zeros(parent_count, features.shape[1])
    return result.scatter_reduce(0, parent_indices[:, None].expand_as(features), features, "amax")
