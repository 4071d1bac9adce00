"""Disk cache for slow computations on the user's files."""

import contextlib
import hashlib
import io
import os
from collections.abc import Callable
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np
from platformdirs import user_cache_path

from tidygym.geometry import Array
from tidygym.io.files import replacing
from tidygym.mesh import Mesh


def load_or_compute(key_prefix: str, mesh: Mesh, compute: Callable[[Mesh], Array]) -> Array:
    """Return `compute(mesh)`, cached in `$TIDYGYM_CACHE` or the user's cache directory.

    Change `key_prefix` whenever the algorithm of `compute` changes.
    """
    digest = hashlib.sha256(mesh.vertices.tobytes() + mesh.faces.tobytes()).hexdigest()[:32]
    return load_or_compute_array(f"{key_prefix}-{digest}", lambda: compute(mesh))


def load_or_compute_array(key: str, compute: Callable[[], Array]) -> Array:
    """Return `compute()`, cached under `key`, which must identify the algorithm and its inputs."""
    path = Path(os.environ.get("TIDYGYM_CACHE") or user_cache_path("tidygym")) / f"{key}.npz"
    # Zip entries have a checksum, so any corruption raises one of these and the entry is recomputed.
    corruption_errors = (
        OSError,
        ValueError,
        KeyError,
        EOFError,
        BadZipFile,
        NotImplementedError,
        RuntimeError,
    )
    with contextlib.suppress(*corruption_errors), ZipFile(path) as archive:
        return np.load(io.BytesIO(archive.read("result.npy")))
    result = compute()
    with contextlib.suppress(OSError), replacing(path) as temporary_path:  # the cache may be read-only
        np.savez(temporary_path, result=result)
    return result
