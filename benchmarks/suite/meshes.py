"""Reading, annotating and importing users' meshes, with nothing in the disk cache."""

import os
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import trimesh

from suite import Case, Work, as_unit_work
from tidygym.assets.loaders.annotation import annotate_mesh
from tidygym.assets.loaders.furniture_conversion import create_furniture_shape
from tidygym.assets.loaders.mesh_files import load_mesh, load_model
from tidygym.assets.loaders.object_conversion import create_object_shape
from tidygym.assets.procedural.families import build_procedural_shape


def write_mesh_file(directory: Path, category: str, triangle_count: int, suffix: str) -> Path:
    """Write a test shape, with its longest edges bisected until it has `triangle_count` faces."""
    if not (path := directory / f"{category}-{triangle_count}{suffix}").exists():
        corners = build_procedural_shape(category, "test", 71).mesh.triangles
        while (missing_count := triangle_count - len(corners)) > 0:
            edge_lengths = np.linalg.norm(corners - np.roll(corners, -1, axis=1), axis=2)
            order = np.argsort(-edge_lengths.max(axis=1))
            split_indices, other_indices = np.split(order, [min(missing_count, len(order) // 2)])
            a, b, c = (
                corners[split_indices, (edge_lengths[split_indices].argmax(axis=1) + k) % 3] for k in range(3)
            )
            halves = [np.stack(half, axis=1) for half in ((a, (a + b) / 2, c), ((a + b) / 2, b, c))]
            corners = np.concatenate([corners[other_indices], *halves])
        trimesh.Trimesh(corners.reshape(-1, 3), np.arange(3 * triangle_count).reshape(-1, 3)).export(path)
    return path


def prepare_import(directory: Path, category: str, triangle_count: int, scale: int) -> Work:
    role = "object" if category == "mug" else "furniture"
    path = write_mesh_file(directory, category, triangle_count * scale, ".stl")
    model = load_model(path, role=role)

    def run_work() -> None:
        shutil.rmtree(os.environ["TIDYGYM_CACHE"], ignore_errors=True)
        if role == "object":
            create_object_shape(path.name, category, model.merge_parts())
        else:
            create_furniture_shape(path.name, category, model)

    return as_unit_work(run_work)


def iter_cases(directory: Path) -> Iterator[Case]:
    def write_shelf(suffix: str, scale: int) -> Path:
        return write_mesh_file(directory, "bookshelf", 50_000 * scale, suffix)

    for suffix in (".stl", ".obj", ".off", ".ply", ".glb", ".dae"):
        yield Case(
            f"read 50,000 triangles, {suffix}",
            lambda n, s=suffix: as_unit_work(partial(load_mesh, write_shelf(s, n))),
            "triangles",
        )
    yield Case(
        "annotate 50,000 triangles",
        lambda n: as_unit_work(partial(annotate_mesh, load_mesh(write_shelf(".stl", n)))),
        "triangles",
    )
    yield Case(
        "import furniture, 50,000 triangles",
        partial(prepare_import, directory, "bookshelf", 50_000),
        "triangles",
    )
    yield Case(
        "import an object, 15,000 triangles", partial(prepare_import, directory, "mug", 15_000), "triangles"
    )
