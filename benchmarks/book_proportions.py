"""Unshelve with books from pocket to landscape formats, which the procedural family does not contain.

python benchmarks/book_proportions.py [AGENT ...]

With this directory on PYTHONPATH, every command accepts the task as book_proportions:AnyBooks-v0.
"""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

import tidygym
from tidygym.assets.catalog import Catalog
from tidygym.assets.materials import Rng
from tidygym.cell import Cell
from tidygym.envs.tasks.unshelve import Unshelve
from tidygym.geometry import Vector
from tidygym.goal import Goal
from tidygym.scene import Scene
from tidygym.shape import Shape

ENV_ID = "book_proportions:AnyBooks-v0"
SEED, EPISODE_COUNT = 100_000, 200
# Each book draws these independently and uniformly. The task rejects one that does not fit its role or its
# compartment.
HEIGHT_RANGE = (0.14, 0.25)  # m, along the spine
COVER_ASPECT_RATIO_RANGE = (0.5, 1.4)  # width over height
THICKNESS_RANGE = (0.017, 0.06)  # m
CONFIGURATIONS = {
    "default robot": {},
    "delta6": {"robot": "delta6"},
    "delta6, displaced": {"robot": "delta6", "max_shift": 0.1, "max_rotation": np.radians(30)},
}


def resize_book(book: Shape, size: tuple[float, float, float]) -> Shape:
    """Return the procedural `book` with the height, width and thickness `size`, at constant density."""
    factors = size / book.size
    primitives = book.collision_primitives.copy()
    primitives[:, 7:10] *= factors
    return Shape(
        f"{book.name}@{size}",
        "book",
        lambda: replace(book.mesh, vertices=(book.mesh.vertices * factors).astype(book.mesh.vertices.dtype)),
        primitives,
        mass=book.mass * factors.prod(),
    )


@dataclass(frozen=True)
class _BookCatalog(Catalog):
    def _iter_procedural_objects(
        self, rng: Rng, categories: Sequence[str], max_size: Vector
    ) -> Iterator[Shape]:
        for shape in super()._iter_procedural_objects(rng, categories, max_size):
            if shape.category != "book":
                yield shape
                continue
            height, aspect_ratio, thickness = (
                rng.uniform(*bounds) for bounds in (HEIGHT_RANGE, COVER_ASPECT_RATIO_RANGE, THICKNESS_RANGE)
            )
            yield resize_book(shape, (height, aspect_ratio * height, thickness))


@dataclass(frozen=True)
class AnyBooks(Unshelve):
    def sample(self, rng: Rng, cell: Cell, catalog: Catalog) -> tuple[Scene, Goal]:
        return super().sample(rng, cell, _BookCatalog(**vars(catalog)))


if __name__ == "__main__":
    from tidygym.evaluation.success_rate import evaluate_agent

    for agent in sys.argv[1:] or ("oracle", "scripted"):
        for label, options in CONFIGURATIONS.items():
            result = evaluate_agent(ENV_ID, agent, EPISODE_COUNT, SEED, options=options)
            print(f"{agent}, {label}: {result['success_rate']:.1%}", result["causes"], flush=True)
else:
    tidygym.register("AnyBooks-v0", AnyBooks, max_episode_steps=400)
