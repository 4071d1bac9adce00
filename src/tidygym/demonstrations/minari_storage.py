"""Name a Minari data set, and write staged episodes to its HDF5 storage.

The episodes are written by a child process, which runs this module: after a failed write, as on a full disk,
the HDF5 library crashes its process on exit.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import minari
import numpy as np
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_dataset import parse_dataset_id
from minari.dataset.minari_storage import MinariStorage

from tidygym.errors import InputError

OBSERVATION_PREFIX = "seen."
"""Of the keys in a staged episode's NPZ file."""


def get_dataset_id(directory: Path) -> str:
    """Return a Minari id, `[NAMESPACE/]NAME-vN`, for a data set in `directory`.

    Under Minari's root, the id must equal the relative path, and any other path breaks `list_local_datasets`.
    """
    root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser().resolve()
    directory = directory.resolve()
    name = re.sub(r"[^-\w]", "_", directory.name)
    name += "" if re.fullmatch(r".+-v\d+", name) else "-v0"
    if root not in directory.parents:
        return name
    dataset_id = directory.relative_to(root).as_posix()
    try:
        parse_dataset_id(dataset_id)
    except ValueError, TypeError:  # TypeError: the version is missing
        raise InputError(
            f"--out is in Minari's data set directory, where its path must be [NAMESPACE/]NAME-vN; use {root / name}"
        ) from None
    return dataset_id


def write_storage(
    directory: Path, episode_paths: list[Path], spaces: Any, spec: Any, metadata: dict[str, str]
) -> None:
    """Create `directory` atomically from the NPZ files in `episode_paths`, which share a staging directory."""
    staging_directory = episode_paths[0].parent.absolute()  # Minari mishandles a relative path
    for stale_directory in staging_directory.glob("data*"):
        shutil.rmtree(stale_directory, ignore_errors=True)
    # The name is unique, because the child process of a killed command may still be writing.
    with tempfile.TemporaryDirectory(prefix="data", dir=staging_directory) as temporary_directory:
        storage = MinariStorage.new(Path(temporary_directory, "data"), *spaces, spec, jpeg_encoding=False)
        storage.update_metadata(metadata | {"minari_version": minari.__version__})
        result = subprocess.run(
            [sys.executable, "-P", "-m", __name__, str(storage.data_path)],
            input=json.dumps([str(path.absolute()) for path in episode_paths]),
            capture_output=True,
            text=True,
            check=False,
        )
        if result.returncode:
            match = re.search(r"errno\W+(\d+)", result.stderr, re.IGNORECASE)
            last_line = result.stderr.strip().rpartition("\n")[2] or f"exit status {result.returncode}"
            raise OSError(f"cannot write {directory}: {os.strerror(int(match[1])) if match else last_line}")
        Path(storage.data_path).rename(directory)


def _load_episode_buffer(path: Path) -> EpisodeBuffer:
    arrays = dict(np.load(path))
    observations = {
        name.removeprefix(OBSERVATION_PREFIX): arrays.pop(name)
        for name in list(arrays)
        if name.startswith(OBSERVATION_PREFIX)
    }
    arrays["truncations"][-1] |= not arrays["terminations"][-1]
    return EpisodeBuffer(seed=int(path.stem), observations=observations, infos={}, **arrays)


if __name__ == "__main__":
    MinariStorage.read(sys.argv[1]).update_episodes(
        map(_load_episode_buffer, map(Path, json.load(sys.stdin)))
    )
