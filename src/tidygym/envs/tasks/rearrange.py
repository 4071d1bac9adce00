"""Rearrange the objects on a table to match a goal image."""

from dataclasses import dataclass

from tidygym.assets import stage
from tidygym.assets.arrangements import create_roles, sample_rearrangement
from tidygym.assets.catalog import Catalog
from tidygym.assets.materials import Rng
from tidygym.assets.roles import Role
from tidygym.cell import Cell
from tidygym.envs.task import Task
from tidygym.errors import check_integer
from tidygym.goal import At, Condition, Goal, Seated
from tidygym.scene import Scene


@dataclass(frozen=True)
class Rearrange(Task):
    """`count` objects, by default 3 to 8 at random, of which 2 to 4 must be moved."""

    count: int | None = None

    hint = "picture"
    instruction = "Arrange the objects as in the goal image."
    perception_keys = ("objects", "moves")

    def __post_init__(self) -> None:
        check_integer("count", 3 if self.count is None else self.count, 3, self.max_objects)

    def get_roles(self, cell: Cell) -> tuple[Role, ...]:
        return create_roles(cell.work_box)

    def sample(self, rng: Rng, cell: Cell, catalog: Catalog) -> tuple[Scene, Goal]:
        change = sample_rearrangement(rng, catalog, self.count or int(rng.integers(3, 9)), cell.work_box)
        conditions: list[Condition] = [
            At(index, change.final_poses[index, :3, 3])
            if support_index is None
            else Seated(index, support_index)
            for index, support_index in change.target_supports.items()
        ]
        scene = Scene(stage.room(cell), change.initial_bodies, stage.camera_pose(cell))
        return scene, Goal(conditions, target_poses=change.final_poses)
