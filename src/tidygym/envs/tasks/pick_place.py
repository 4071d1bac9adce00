"""Move a cube to a goal position on or above the table."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from tidygym.assets import stage
from tidygym.assets.catalog import Catalog
from tidygym.assets.layout import PlacementError, retry
from tidygym.assets.materials import Material, Rng, sample_uniform
from tidygym.assets.procedural.builder import Builder
from tidygym.cell import Cell
from tidygym.envs.task import Task
from tidygym.envs.tasks.reach import compute_goal_range
from tidygym.geometry import make_transform
from tidygym.goal import GOAL_TOLERANCE, At, Goal
from tidygym.mesh import Affordance
from tidygym.scene import Body, Scene
from tidygym.shape import Shape
from tidygym.tool_pose import ToolPose

CUBE_SIDE = 0.04
_ELEVATED_GOAL_PROBABILITY = 0.7


@cache
def create_cube() -> Shape:
    builder = Builder()
    builder.add_box(
        (0, 0, 0), (CUBE_SIDE, CUBE_SIDE, CUBE_SIDE), Material(40, 170, 70, affordance=Affordance.GRASP)
    )
    return builder.build_object("cube", "box", 0.1, upright=True)


@dataclass(frozen=True)
class PickPlace(Task):
    yaw = False
    max_objects = 1
    skills = ("fetch",)
    max_skills = 3
    hint = "position"
    instruction = "Move the cube to the goal position."

    def sample(self, rng: Rng, cell: Cell, catalog: Catalog) -> tuple[Scene, Goal]:
        max_x, max_y, max_z = compute_goal_range(cell).tolist()
        initial_position = (
            sample_uniform(rng, -max_x, max_x),
            sample_uniform(rng, -max_y, max_y),
            CUBE_SIDE / 2,
        )
        goal_height = (
            sample_uniform(rng, CUBE_SIDE / 2, max_z)
            if rng.random() < _ELEVATED_GOAL_PROBABILITY
            else CUBE_SIDE / 2
        )

        def sample_unsatisfied_goal() -> Goal:
            position = (sample_uniform(rng, -max_x, max_x), sample_uniform(rng, -max_y, max_y), goal_height)
            if math.dist(initial_position, position) < 1.2 * GOAL_TOLERANCE:
                raise PlacementError
            return Goal([At(0, np.array(position), GOAL_TOLERANCE)], require_release=False)

        body = Body(create_cube(), make_transform(initial_position, sample_uniform(rng, -0.35, 0.35)))
        goal = retry(
            sample_unsatisfied_goal, "the robot's workspace is too small for PickPlace; change `robot`"
        )
        return Scene(stage.room(cell), [body], stage.camera_pose(cell)), goal

    def get_initial_pose(self, cell: Cell) -> ToolPose:
        return cell.make_pose((0.0, 0.0, 0.1))
