"""Move the fingertips to a goal position."""

from dataclasses import dataclass

import numpy as np

from tidygym.assets import stage
from tidygym.assets.catalog import Catalog
from tidygym.assets.materials import Rng
from tidygym.cell import Cell
from tidygym.envs.task import Task
from tidygym.geometry import Array
from tidygym.goal import Goal, ToolAt
from tidygym.scene import Scene
from tidygym.tool_pose import ToolPose


def compute_goal_range(cell: Cell) -> Array:
    """Return the maximum |x|, |y| and z of goal positions: Fetch's range, limited to the robot's workspace."""
    return np.minimum((0.15, 0.15, 0.2), cell.work_box[1] * (0.85, 0.85, 1.0))


@dataclass(frozen=True)
class Reach(Task):
    yaw = False
    max_objects = 0
    skills = ("reach",)
    max_skills = 2
    hint = "position"
    instruction = "Move the gripper to the goal position."
    perception_keys = ()

    def sample(self, rng: Rng, cell: Cell, catalog: Catalog) -> tuple[Scene, Goal]:
        position = rng.uniform((-1, -1, 0.05), 1) * compute_goal_range(cell)
        scene = Scene(stage.room(cell), [], stage.camera_pose(cell))
        return scene, Goal([ToolAt(position)], require_release=False)

    def get_initial_pose(self, cell: Cell) -> ToolPose:
        return cell.make_pose((0.0, 0.0, compute_goal_range(cell)[2] + 0.05))
