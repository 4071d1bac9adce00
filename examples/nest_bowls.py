"""A task of your own: nest three bowls.

From this directory, `tidygym evaluate nest_bowls:NestBowls-v0` runs the oracle on it.
"""

import itertools
from dataclasses import dataclass

import numpy as np

import tidygym
from tidygym.assets import stage
from tidygym.assets.catalog import Catalog
from tidygym.assets.layout import Area, PlacementError, retry
from tidygym.cell import Cell
from tidygym.conditions import Nested
from tidygym.envs.task import Task
from tidygym.goal import Goal
from tidygym.scene import Body, Scene

BOWL_COUNT = 3
MIN_DIAMETER_STEP = 0.015  # m between two bowls that nest


@dataclass(frozen=True)
class NestBowls(Task):
    robot = "delta6"

    def sample(self, rng: np.random.Generator, cell: Cell, catalog: Catalog) -> tuple[Scene, Goal]:
        def sample_bodies() -> list[Body]:
            shapes = [catalog.object(rng, ("bowl",)) for _ in range(BOWL_COUNT)]
            shapes.sort(key=lambda shape: -shape.size[0])
            if any(a.size[0] - b.size[0] < MIN_DIAMETER_STEP for a, b in itertools.pairwise(shapes)):
                raise PlacementError
            area = Area((-0.3, -0.3), (0.3, 0.3))
            return [Body(shape, area.place(shape, rng, gap=0.04)) for shape in shapes]

        bodies = retry(sample_bodies, "no three bowls of different sizes fit on the table")
        goal = Goal([Nested(index, container_index=index - 1) for index in range(1, BOWL_COUNT)])
        return Scene(stage.room(cell), bodies, stage.camera_pose(cell)), goal


tidygym.register("NestBowls-v0", NestBowls)
