"""The training of any of the papers' networks, given a function that samples its batches."""

import ctypes
import os
import platform
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from tidygym.assets.materials import Rng
from tidygym.geometry import Array
from tidygym.perception.baseline_network import BaselineNetwork, save_network, select_accelerator
from tidygym.training.loop import TrainingRun, create_autocast, fit

_MAX_LOADER_THREADS = 8
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # parameters of glibc's `mallopt`
_MAX_RETAINED_BYTES = 1 << 30

BatchSampler = Callable[[Rng], list[Any]]
"""Returns a network's inputs and targets, as arrays."""


def train_baseline(
    network: BaselineNetwork, sample_batch: BatchSampler, seed: int, run: TrainingRun
) -> tuple[Path, dict[str, float]]:
    """Train `network`, and return the model path and the last logged metrics."""
    device = select_accelerator()
    network.to(device)
    _retain_freed_memory()
    # On a CPU, torch already uses every core.
    thread_count = 0 if device.type == "cpu" else min(os.process_cpu_count() or 1, _MAX_LOADER_THREADS)
    with open_batch_loader(sample_batch, seed, thread_count) as load_batch:

        def compute_losses(step_index: int, _: Rng) -> dict[str, Tensor]:
            inputs, targets = network.convert_to_tensors(load_batch(step_index))
            with create_autocast(device):
                outputs = network(inputs)
            return network.compute_losses(outputs, targets)

        # The kernels at the papers' sizes have up to 4,096 rows, which take too long to orthogonalise.
        uses_muon_for_kernels = network.spec.size == "small"
        metrics = fit(network, compute_losses, network.learning_rate, seed, run, uses_muon_for_kernels)
    network.training_items = run.training_items
    save_network(network.cpu(), run.output_directory / "model.pt")
    return run.output_directory / "model.pt", metrics


def _retain_freed_memory() -> None:
    """Stop glibc from unmapping each step's tensors. Faulting them in again takes up to a sixth of a step."""
    if platform.libc_ver()[0] == "glibc":
        for parameter in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(parameter, _MAX_RETAINED_BYTES)


def pad_boxes(box_lists: Sequence[Array]) -> Array:
    """Stack arrays of rows (K, C) as float32 (B, K, C). Each is padded with rows of zeros, to at least one row."""
    row_count = max(1, *map(len, box_lists))
    return np.array([np.pad(rows, ((0, row_count - len(rows)), (0, 0))) for rows in box_lists], np.float32)


@contextmanager
def open_batch_loader(
    sample_batch: BatchSampler, seed: int, thread_count: int
) -> Iterator[Callable[[int], Any]]:
    """Yield a function from a step index to its batch. `thread_count` threads prepare the following batches.

    A batch depends only on `seed` and its step index, so neither threads nor resumption change it.
    """
    futures: dict[int, Future[Any]] = {}

    def create_batch(step_index: int) -> Any:
        return sample_batch(np.random.default_rng([seed, step_index]))

    def load_batch(step_index: int) -> Any:
        for index in range(step_index, step_index + thread_count + 1):
            if index not in futures:
                futures[index] = executor.submit(create_batch, index)
        return futures.pop(step_index).result()

    with ThreadPoolExecutor(max(thread_count, 1)) as executor:
        yield load_batch if thread_count else create_batch
