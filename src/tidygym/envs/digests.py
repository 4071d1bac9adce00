"""Identify the files that define an environment by content, so that a resumed run detects changes."""

import inspect
import os
from pathlib import Path
from typing import Any

from tidygym.assets.loaders.mesh_library import MeshLibrary
from tidygym.envs.env import TidyEnv
from tidygym.envs.simulated_cell import create_simulated_cell
from tidygym.io.cell_file import CellFile
from tidygym.io.digests import compute_digest

_SIDECAR_PATTERNS = {".gltf": "*.bin", ".obj": "*.mtl"}
"""The files beside a mesh file that may hold part of its geometry or colours, by mesh suffix."""


def compute_env_digests(env: TidyEnv, options: dict[str, Any]) -> dict[str, str]:
    """Return the content digest of each of the `gym.make` `options` that names files, and of a user's task."""
    contents: dict[str, object] = {
        name: Path(value)
        for name, value in options.items()
        if isinstance(value, str) and Path(value).suffix and os.path.isfile(value)  # noqa: PTH113
    }
    if options.get("cell"):  # a cell file refers to further files
        contents["cell"] = create_simulated_cell(CellFile.from_path(options["cell"]))
    for name, library in (
        ("furniture", env.catalog.furniture_library),
        ("objects", env.catalog.object_library),
    ):
        if library:
            contents[name] = _list_library_contents(library)
    task_file = getattr(inspect.getmodule(env.task), "__file__", None)
    if task_file and not type(env.task).__module__.startswith("tidygym."):
        contents["the task's module"] = Path(task_file)
    return {name: compute_digest(value) for name, value in contents.items()}


def _list_library_contents(library: MeshLibrary) -> object:
    """Return the mesh files with their names, which determine category and split, and their sidecar files."""
    searches = {(path.parent, _SIDECAR_PATTERNS.get(path.suffix.lower())) for path in library.files}
    sidecars = [
        path
        for directory, pattern in searches
        if pattern
        for path in directory.glob(pattern, case_sensitive=False)
    ]
    return {library.get_relative_name(path): path for path in library.files}, sorted(
        {*sidecars, *library.list_dependencies()}
    )
