"""A batch of observations in a memory-mapped file, which two processes share."""

import math
import mmap
import shutil
import tempfile
from pathlib import Path

import numpy as np

from tidygym.envs.vector.shard import Batch

type BatchLayout = dict[str, tuple[tuple[int, ...], str]]
"""The shape and dtype of each array."""
_ALIGNMENT = 64  # bytes
_MEMORY_DIRECTORY = Path("/dev/shm")


def create_batch_file(layout: BatchLayout) -> Path:
    """Create a file for `map_batch`. The caller deletes it."""
    size = _compute_offsets(layout)[-1]
    # A container's /dev/shm is small, and a write to a full one ends the process with SIGBUS.
    has_space = _MEMORY_DIRECTORY.is_dir() and shutil.disk_usage(_MEMORY_DIRECTORY).free > 2 * size
    directory = _MEMORY_DIRECTORY if has_space else None
    with tempfile.NamedTemporaryFile(prefix="tidygym-", dir=directory, delete=False) as file:
        file.write(bytes(size))
    return Path(file.name)


def map_batch(path: Path, layout: BatchLayout) -> Batch:
    """Return the arrays of the file at `path`. They stay valid after the file is deleted."""
    with path.open("r+b") as file:
        memory = mmap.mmap(file.fileno(), 0)
    return {
        key: np.ndarray(shape, dtype, memory, offset)
        for (key, (shape, dtype)), offset in zip(layout.items(), _compute_offsets(layout), strict=False)
    }


def _compute_offsets(layout: BatchLayout) -> list[int]:
    """Return the byte offset of each array, followed by the total size."""
    offsets = [0]
    for shape, dtype in layout.values():
        size = math.prod(shape) * np.dtype(dtype).itemsize
        offsets.append(offsets[-1] + (size // _ALIGNMENT + 1) * _ALIGNMENT)
    return offsets
