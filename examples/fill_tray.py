"""A task of your own: put four objects into one tray.

From this directory, `tidygym evaluate fill_tray:FillTray-v0` runs the oracle on it.
"""

from dataclasses import dataclass

import numpy as np

import tidygym
from tidygym.assets import stage
from tidygym.assets.catalog import Catalog
from tidygym.assets.layout import Area, retry
from tidygym.cell import Cell
from tidygym.envs.task import Task
from tidygym.goal import Goal, Seated
from tidygym.scene import Body, Scene

CATEGORIES = ("box", "bottle", "jar")
MAX_SIZE = (0.06, 0.06, 0.13)  # m; the tray is at least 30 × 15 cm, which leaves room for the fingers
OBJECT_COUNT = 4


@dataclass(frozen=True)
class FillTray(Task):
    def sample(self, rng: np.random.Generator, cell: Cell, catalog: Catalog) -> tuple[Scene, Goal]:
        tray = catalog.object(rng, ("tray",), predicate=lambda shape: shape.size[0] > 0.3)
        shapes = [catalog.object(rng, CATEGORIES, fit=MAX_SIZE) for _ in range(OBJECT_COUNT)]

        def sample_bodies() -> list[Body]:
            area = Area((-0.3, -0.3), (0.3, 0.3))
            return [Body(shape, area.place(shape, rng, gap=0.04)) for shape in (tray, *shapes)]

        bodies = retry(sample_bodies, "the tray and the objects do not fit on the table")
        goal = Goal([Seated(index, support_index=0) for index in range(1, len(bodies))])
        return Scene(stage.room(cell), bodies, stage.camera_pose(cell)), goal


tidygym.register("FillTray-v0", FillTray)
