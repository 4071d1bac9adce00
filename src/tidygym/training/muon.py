"""The Muon optimiser in float32. `torch.optim.Muon` uses bfloat16, which most laptops emulate 60 times slower."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
"""Five iterations of this quintic polynomial map all singular values to approximately 1."""
_MOMENTUM, _WEIGHT_DECAY = 0.95, 0.05


class Muon(torch.optim.Optimizer):
    """Updates each matrix by its orthogonalised momentum, scaled to match AdamW at the same learning rate.

    A convolution's kernel is a matrix with a row for each output channel.
    """

    def __init__(self, matrices: Iterable[Tensor], learning_rate: float) -> None:
        super().__init__(matrices, {"lr": learning_rate})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        learning_rate = self.param_groups[0]["lr"]
        if not (matrices := [matrix for matrix in self.param_groups[0]["params"] if matrix.grad is not None]):
            return
        for matrix in matrices:
            if not self.state[matrix]:
                self.state[matrix]["momentum_buffer"] = torch.zeros_like(matrix)
        gradients = [matrix.grad for matrix in matrices]
        momenta = [self.state[matrix]["momentum_buffer"] for matrix in matrices]
        torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
        directions = [tensor.flatten(1) for tensor in torch._foreach_lerp(gradients, momenta, _MOMENTUM)]
        torch._foreach_mul_(matrices, 1 - learning_rate * _WEIGHT_DECAY)
        for matrix, update in zip(matrices, compute_polar_factors(directions), strict=True):
            matrix.sub_(update.view(matrix.shape), alpha=0.2 * learning_rate * max(update.shape) ** 0.5)


def compute_polar_factors(matrices: Sequence[Tensor]) -> list[Tensor]:
    """Approximately orthogonalise each of `matrices`.

    Newton-Schulz runs on the smaller Gram matrix, which is cheaper. Gram matrices of equal size form one batch, since
    on a GPU the kernel launches take longer than the products.
    """
    wide_matrices = [matrix.T if len(matrix) > matrix.shape[1] else matrix for matrix in matrices]
    indices_by_size, factors = defaultdict[int, list[int]](list), [*matrices]
    for index, matrix in enumerate(wide_matrices):
        indices_by_size[len(matrix)].append(index)
    for indices in indices_by_size.values():
        grams = torch.stack([wide_matrices[index] @ wide_matrices[index].T for index in indices])
        for index, root in zip(indices, _approximate_inverse_roots(grams), strict=True):
            matrix = matrices[index]
            factors[index] = root @ matrix if len(root) == len(matrix) else matrix @ root.T
    return factors


def _approximate_inverse_roots(grams: Tensor) -> Tensor:
    """Return the approximate inverse square root of each of `grams` (N, K, K)."""
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    traces = grams.diagonal(0, 1, 2).sum(1)[:, None, None] + 1e-24
    identity = torch.eye(grams.shape[1], device=grams.device)
    grams, roots, constant_term = grams / traces, identity * traces.rsqrt(), a * identity
    for _ in range(5):
        factors = torch.baddbmm(constant_term.add(grams, alpha=b), grams, grams, alpha=c)
        roots, grams = factors @ roots, factors @ grams @ factors
    return roots
