"""Move every object of a pile into a region of the table."""

from dataclasses import dataclass

from tidygym.assets import stage
from tidygym.assets.catalog import Catalog
from tidygym.assets.layout import Area, retry
from tidygym.assets.materials import Rng
from tidygym.assets.roles import Role
from tidygym.cell import Cell
from tidygym.conditions import Within
from tidygym.envs.task import Task
from tidygym.envs.tasks.relocate import MOVABLE
from tidygym.errors import check_integer
from tidygym.goal import Goal
from tidygym.physics.piles import sample_pile
from tidygym.scene import Scene
from tidygym.shape import Shape

_MAX_HALF_WIDTH_SCALE = 1.5  # of `Cell.work_box`, whose corners limit it; its sides are farther within reach
_REGION_CLEARANCE = 0.1  # m between the region and the centres of mass in the pile
_MAX_REPEAT_ATTEMPTS = 8  # to draw an object that is not yet in the pile


@dataclass(frozen=True)
class ClearPile(Task):
    """`count` objects lie in a pile on one half of the table. The region is on the other half."""

    count: int = 10

    robot = "delta6"
    hint = "region"
    instruction = "Move every object of the pile into the goal region."
    max_objects = 16
    max_skills = 32

    def __post_init__(self) -> None:
        check_integer("count", self.count, 1, self.max_objects)

    def get_roles(self, cell: Cell) -> tuple[Role, ...]:
        return (MOVABLE,)

    def sample(self, rng: Rng, cell: Cell, catalog: Catalog) -> tuple[Scene, Goal]:
        error_message = f"a pile of {self.count} objects does not stay in reach; lower `count`"
        return retry(lambda: self._sample_layout(rng, cell, catalog), error_message, max_attempts=8)

    def _sample_layout(self, rng: Rng, cell: Cell, catalog: Catalog) -> tuple[Scene, Goal]:
        shapes: list[Shape] = []
        for _ in range(self.count):
            draws = [catalog.fill_role(rng, MOVABLE)]
            while draws[-1] in shapes and len(draws) < _MAX_REPEAT_ATTEMPTS:
                draws.append(catalog.fill_role(rng, MOVABLE))
            shapes.append(draws[-1])
        extent = min(_MAX_HALF_WIDTH_SCALE * cell.work_box[1, 0], min(cell.table_size) / 2)
        fixtures, side = stage.room(cell), rng.choice((-1, 1))
        near, far = -side * _REGION_CLEARANCE / 2, -side * extent
        area = Area((min(near, far), -0.8 * extent), (max(near, far), 0.8 * extent))
        objects = sample_pile(shapes, fixtures, area, rng)
        center, size = (-(near + far) / 2, 0.0), (abs(far - near), 1.6 * extent)
        goal = Goal([Within(index, center, size, tolerance=0.0) for index in range(self.count)])
        return Scene(fixtures, objects, stage.camera_pose(cell, 0.85 * extent)), goal
