"""A task of your own: stand five flat books on a shelf, from the tallest to the shortest.

From this directory, `tidygym evaluate shelve_books:ShelveBooks-v0` runs the oracle on it.
"""

from dataclasses import dataclass

import numpy as np

import tidygym
from tidygym.assets import stage
from tidygym.assets.catalog import Catalog
from tidygym.assets.layout import Area, retry
from tidygym.cell import Cell
from tidygym.conditions import Ordered, Oriented
from tidygym.envs.task import Task
from tidygym.goal import Condition, Goal
from tidygym.scene import Body, Scene

BOOK_COUNT = 5
MAX_BOOK_SIZE = (0.22, 0.15, 0.045)  # m; a book lies flat, with its height along x
MIN_SHELF_SIZE = (0.5, 0.2, 0.27)


@dataclass(frozen=True)
class ShelveBooks(Task):
    robot = "delta6"
    tool = "side"

    def sample(self, rng: np.random.Generator, cell: Cell, catalog: Catalog) -> tuple[Scene, Goal]:
        fixtures, shelf = stage.sample_shelf_fixtures(cell, catalog, rng, MIN_SHELF_SIZE)
        shapes = [catalog.object(rng, ("book",), fit=MAX_BOOK_SIZE) for _ in range(BOOK_COUNT)]

        def sample_bodies() -> list[Body]:
            area = Area((-0.4, -0.18), (0.4, 0.36))
            return [Body(shape, area.place(shape, rng, gap=0.03)) for shape in shapes]

        bodies = retry(sample_bodies, "the books do not fit on the table")
        order = sorted(range(BOOK_COUNT), key=lambda index: -shapes[index].size[0])
        conditions: list[Condition] = [Ordered(index, order, shelf) for index in order]
        conditions += [Oriented(index, axis=(1, 0, 0)) for index in order]  # upright
        conditions += [Oriented(index, axis=(0, 0, 1), direction=(1, 0, 0)) for index in order]  # edge-on
        return Scene(fixtures, bodies, stage.camera_pose(cell)), Goal(conditions)


tidygym.register("ShelveBooks-v0", ShelveBooks, max_episode_steps=2500)
