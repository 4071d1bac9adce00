"""Trajectories on disk: those that the viewer records, and those in a LeRobot data set that tidygym wrote."""

import json
import re
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from tidygym.demonstrations.trajectory import (
    COLUMN_NAMES,
    FURNITURE_JOINTS,
    OBJECT_POSES,
    POSE_COMMAND,
    TOOL_POSE,
    Trajectory,
)
from tidygym.envs.lerobot_interface import STATE
from tidygym.errors import InputError, check_settings_match, check_version, wrap_parse_errors
from tidygym.io.documents import read_document
from tidygym.io.files import check_directory_empty, replacing

VERSION = 1
SOURCE_FILE = Path("meta/tidygym.json")
"""Relative to a data set's root, or to a directory of the viewer's trajectories."""
_TRAJECTORY_NAME = re.compile(r"\d{6}\.npz")


@dataclass(frozen=True)
class EnvDescription:
    """The id and the `gym.make` arguments of the environment in which trajectories were recorded."""

    env_id: str
    options: dict[str, Any]

    def write_file(self, path: Path) -> None:
        with replacing(path) as temporary_path:
            temporary_path.write_text(json.dumps({"version": VERSION, **vars(self)}, indent=2))

    @classmethod
    def from_file(cls, path: Path) -> EnvDescription:
        document = read_document(path)
        with wrap_parse_errors(path):
            check_version(path, document["version"], VERSION)
            return msgspec.convert(document, cls)


class TrajectoryDirectory:
    """Appends trajectories to `directory`, which must be empty or hold those of the same environment."""

    def __init__(self, directory: Path, description: EnvDescription) -> None:
        self.directory, self._description = directory, description
        if (directory / SOURCE_FILE).exists() and not _is_dataset(directory):
            stored = EnvDescription.from_file(directory / SOURCE_FILE)
            check_settings_match(f"{directory} contains episodes", vars(stored), vars(description))
        else:
            check_directory_empty(directory)

    def count_trajectories(self) -> int:
        return len(_list_trajectory_files(self.directory))

    def add_trajectory(self, trajectory: Trajectory) -> None:
        self._description.write_file(self.directory / SOURCE_FILE)
        paths = (self.directory / f"{index:06d}.npz" for index in count())
        arrays: Any = trajectory.columns | {"seed": np.array(trajectory.seed)}
        with replacing(next(path for path in paths if not path.exists())) as temporary_path:
            np.savez_compressed(temporary_path, **arrays)


def find_source_root(path: Path) -> Path | None:
    """Return the directory with `SOURCE_FILE`, which is `path` or the "data" in it, or None."""
    return next((root for root in (path, path / "data") if (root / SOURCE_FILE).is_file()), None)


def read_trajectories(root: Path) -> list[Trajectory]:
    """Return the trajectories of a directory of the viewer or of a data set."""
    with wrap_parse_errors(root):
        if _is_dataset(root):
            return _read_dataset(root)
        archives = (dict(np.load(path)) for path in _list_trajectory_files(root))
        return [Trajectory(int(a["seed"]), {name: a[name] for name in COLUMN_NAMES}) for a in archives]


def _is_dataset(root: Path) -> bool:
    return (root / "meta/info.json").exists()


def _list_trajectory_files(directory: Path) -> list[Path]:
    return sorted(path for path in directory.glob("*.npz") if _TRAJECTORY_NAME.fullmatch(path.name))


def _read_dataset(root: Path) -> list[Trajectory]:
    import pyarrow.dataset

    parquet_files = pyarrow.dataset.dataset(root / "data")
    if "seed" not in parquet_files.schema.names:
        raise InputError(f"{root} holds real frames and no true state, so it cannot be rendered again")
    names = {*COLUMN_NAMES, "seed", STATE, "episode_index"} & set(parquet_files.schema.names)
    table = parquet_files.to_table([*names, "index"]).sort_by("index")
    columns = {name: np.stack(table[name].to_numpy()).reshape(len(table), -1) for name in names}
    # A feature without components is not stored.
    columns = dict.fromkeys((OBJECT_POSES, FURNITURE_JOINTS), np.empty((len(table), 0))) | columns
    columns[TOOL_POSE] = columns[STATE][:, : columns[POSE_COMMAND].shape[1]]
    starts = np.flatnonzero(np.diff(columns["episode_index"][:, 0], prepend=-1))
    return [
        Trajectory(int(columns["seed"][start, 0]), {name: columns[name][start:end] for name in COLUMN_NAMES})
        for start, end in zip(starts, [*starts[1:], len(table)], strict=True)
    ]
