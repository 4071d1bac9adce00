"""Weight quantisation to 4 bits that preserves each layer's outputs on calibration images.

The method is that of "GPTQ: Accurate Post-Training Quantization for Generative Pre-trained Transformers", with
levels that suit normally distributed weights.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

_POSITIVE_LEVELS = (0.128, 0.388, 0.657, 0.942, 1.256, 1.618, 2.069, 2.733)  # Lloyd-Max, for a unit Gaussian
LEVELS = torch.tensor([*(-level for level in reversed(_POSITIVE_LEVELS)), *_POSITIVE_LEVELS])
_MIN_QUANTIZED_SIZE = 40_000
"""A layer with fewer weights keeps them: such layers are sensitive, and add little to the file."""
_MAX_ROWS_PER_CALL = 600
_DAMPING = 0.1
"""A fraction of the inputs' variance. It is high because the calibration images cover few kinds of scene."""
_BLOCK_SIZE = 128


class QuantizedWeight(NamedTuple):
    """The weight matrix is `row_scales` (R, 1) × `LEVELS[codes]` (R, C) × `column_scales` (C,)."""

    codes: Tensor
    row_scales: Tensor
    column_scales: Tensor


class _InputMoments:
    """A forward hook that accumulates the moments of the vectors that a layer's weight matrix multiplies."""

    def __init__(self, size: int) -> None:
        self.count, self.total, self.products = 0, torch.zeros(size), torch.zeros(size, size)

    def __call__(self, layer: nn.Module, inputs: tuple[Tensor]) -> None:
        x = inputs[0]
        if isinstance(layer, nn.Conv2d):
            x = functional.unfold(x, layer.kernel_size, 1, layer.padding, layer.stride).mT  # type: ignore[arg-type]
        rows = x.flatten(0, 1)
        rows = rows[torch.randperm(len(rows))[:_MAX_ROWS_PER_CALL]]
        self.count += len(rows)
        self.total += rows.sum(0)
        self.products.addmm_(rows.T, rows)


@torch.no_grad()
def quantize_network(network: nn.Module, run_calibration: Callable[[], object]) -> dict[str, QuantizedWeight]:
    """Quantise the large layers of `network` in place, and return their codes by parameter name.

    `run_calibration` must call `network` on the calibration inputs.
    """
    layers = {
        name: layer
        for name, layer in network.named_modules()
        if isinstance(layer, nn.Conv2d | nn.Linear) and layer.weight.numel() >= _MIN_QUANTIZED_SIZE
    }
    moments = {name: _InputMoments(layer.weight[0].numel()) for name, layer in layers.items()}
    hooks = [layer.register_forward_pre_hook(moments[name]) for name, layer in layers.items()]
    run_calibration()
    for hook in hooks:
        hook.remove()
    results = {}
    for name, layer in layers.items():
        inputs, weight = moments.pop(name), layer.weight.flatten(1).clone()
        mean = inputs.total / inputs.count
        result = quantize_matrix(weight, inputs.products / inputs.count - mean.outer(mean))
        quantized = result.row_scales * LEVELS[result.codes] * result.column_scales
        assert layer.bias is not None
        layer.bias += (weight - quantized) @ mean
        layer.weight.copy_(quantized.reshape(layer.weight.shape))
        results[f"{name}.weight"] = result
    return results


def quantize_matrix(weight: Tensor, covariance: Tensor) -> QuantizedWeight:
    """Quantise `weight` (R, C) for inputs with `covariance` (C, C).

    Columns are rounded in order of decreasing input variance, and later ones compensate for each rounding error.
    """
    row_norms = weight.square().mean(1, keepdim=True).sqrt() + 1e-9
    column_scales = (weight / row_norms).square().mean(0).sqrt() + 1e-3
    weight, covariance = weight / column_scales, covariance * column_scales.outer(column_scales)
    order = covariance.diagonal().argsort(descending=True)
    weight, covariance = weight[:, order], covariance[order][:, order]
    variances = covariance.diagonal()
    variances += _DAMPING * (variances + variances.mean()) / 2 + 1e-6
    row_scales = _select_row_scales(weight, variances)
    factor = torch.linalg.cholesky(torch.cholesky_inverse(torch.linalg.cholesky(covariance)), upper=True)
    columns, codes = (weight / row_scales).T.contiguous(), torch.empty(weight.shape[::-1], dtype=torch.long)
    for start in range(0, len(columns), _BLOCK_SIZE):
        end = min(start + _BLOCK_SIZE, len(columns))
        for index in range(start, end):
            codes[index] = _round_to_codes(columns[index])
            columns[index] = (columns[index] - LEVELS[codes[index]]) / factor[index, index]
            columns[index + 1 : end] -= factor[index, index + 1 : end].outer(columns[index])
        columns[end:] -= factor[start:end, end:].T @ columns[start:end]
    return QuantizedWeight(codes[order.argsort()].T, row_scales, column_scales)


def _round_to_codes(values: Tensor) -> Tensor:
    return torch.bucketize(values.contiguous(), (LEVELS[1:] + LEVELS[:-1]) / 2)


def _select_row_scales(weight: Tensor, variances: Tensor) -> Tensor:
    """Return the scale (R, 1) of each row with the least rounding error. Rows with outliers need larger ones."""
    norms = weight.square().mean(1, keepdim=True).sqrt() + 1e-9
    factors = torch.tensor([1.0, 1.15, 1.35, 1.6, 2.0, 2.6])
    errors = [
        (LEVELS[_round_to_codes(weight / (factor * norms))] * factor * norms - weight).square() @ variances
        for factor in factors
    ]
    return norms * factors[torch.stack(errors).argmin(0)][:, None]
