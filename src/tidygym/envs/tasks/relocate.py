"""Move one object from any stable pose to a position, and leave it upright if it can stand."""

from dataclasses import dataclass

import numpy as np

from tidygym.assets import stage
from tidygym.assets.catalog import Catalog
from tidygym.assets.layout import Area, compute_resting_pose, retry
from tidygym.assets.materials import Rng, sample_uniform
from tidygym.assets.procedural.objects import OBJECT_FAMILIES
from tidygym.assets.roles import MAX_PAYLOAD, Role, has_thin_part
from tidygym.cell import Cell
from tidygym.conditions import Oriented, Within
from tidygym.envs.task import Task
from tidygym.goal import Condition, Goal
from tidygym.physics.piles import sample_pile
from tidygym.scene import Scene
from tidygym.shape import Shape

MOVABLE = Role(
    "target",
    tuple(OBJECT_FAMILIES),
    (0.4, 0.4, 0.3),
    has_thin_part,
    f"at most {MAX_PAYLOAD:g} kg, with a part under 80 mm thick",
    is_required=True,
)
_TABLE_DEPTH = 0.6  # m, that of a kitchen counter; the gripper can reach its long edges from the side
_MIN_STANDING_RATIO = 1.15  # of the height to the smaller horizontal side; a lower object lies


@dataclass(frozen=True)
class Relocate(Task):
    """The object is dropped on one half of the table, and its target is on the other. `name` selects a user's model."""

    name: str | None = None

    robot = "delta6"
    hint = "picture"
    instruction = "Place the object as in the goal image."
    max_objects = 1
    max_skills = 4
    perception_keys = ("objects", "moves")

    def get_roles(self, cell: Cell) -> tuple[Role, ...]:
        return (MOVABLE,)

    def sample(self, rng: Rng, cell: Cell, catalog: Catalog) -> tuple[Scene, Goal]:
        shape = catalog.fill_role(rng, MOVABLE) if self.name is None else catalog.object(rng, name=self.name)
        fixtures, half_width = stage.room(cell, max_depth=_TABLE_DEPTH), cell.work_box[1, 0]
        max_offset = np.array([0.7, 0.4]) * half_width
        start, target = (
            max_offset * (side * sample_uniform(rng, 0.5, 1), sample_uniform(rng, -1, 1))
            for side in rng.permutation([-1, 1])
        )
        area = Area(start - 0.4 * half_width, start + 0.4 * half_width)
        (body,) = retry(
            lambda: sample_pile([shape], fixtures, area, rng), f"{shape.name} does not come to rest"
        )
        conditions: list[Condition] = [Within(0, target), *[Oriented(0)] * can_stand(shape)]
        rotation = np.eye(4)
        rotation[:3, :3] = np.eye(3) if can_stand(shape) else body.pose[:3, :3]
        goal = Goal(
            conditions, target_poses=compute_resting_pose(shape, target[0], target[1], 0.0, rotation)[None]
        )
        return Scene(fixtures, [body], stage.camera_pose(cell)), goal


def can_stand(shape: Shape) -> bool:
    """Return whether `shape` has an upright pose: it has a rim or a round support surface, or is taller than thick."""
    surface = shape.support_surface
    is_vessel = surface is not None and (surface.is_round or surface.rim_height > 0)
    return is_vessel or bool(shape.size[2] > _MIN_STANDING_RATIO * shape.size[:2].min())
