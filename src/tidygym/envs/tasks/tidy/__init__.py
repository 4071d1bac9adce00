"""Follow an English instruction that says where objects belong."""

from dataclasses import dataclass
from typing import Literal

from tidygym.assets import stage
from tidygym.assets.catalog import Catalog
from tidygym.assets.layout import retry
from tidygym.assets.materials import Rng
from tidygym.assets.roles import Role
from tidygym.cell import Cell
from tidygym.envs.task import Task
from tidygym.envs.tasks.tidy.easy import sample_easy_layout
from tidygym.envs.tasks.tidy.hard import sample_hard_layout
from tidygym.envs.tasks.tidy.medium import sample_medium_layout
from tidygym.envs.tasks.tidy.shapes import CLUTTER_ROLE, TARGET_ROLE, ShapeSampler
from tidygym.errors import InputError, check_choice
from tidygym.goal import Goal
from tidygym.instructions import sample_instruction
from tidygym.scene import Scene

_LAYOUT_SAMPLERS = {"easy": sample_easy_layout, "medium": sample_medium_layout, "hard": sample_hard_layout}
_MAX_ATTEMPTS = 300


@dataclass(frozen=True)
class Tidy(Task):
    """`difficulty` selects the scene and the kind of instruction. `Goal.target_poses` is one of the solutions."""

    difficulty: Literal["easy", "medium", "hard"] = "medium"

    robot = "delta6"
    tool = "side"
    hint = "instruction"
    max_objects = 48
    max_joints = 12
    max_skills = 40
    skills = ("transfer", "actuate", "push")
    perception_keys = ("volumes", "objects")

    def __post_init__(self) -> None:
        check_choice("difficulty", self.difficulty, _LAYOUT_SAMPLERS)

    def get_roles(self, cell: Cell) -> tuple[Role, ...]:
        return TARGET_ROLE, CLUTTER_ROLE

    def sample(self, rng: Rng, cell: Cell, catalog: Catalog) -> tuple[Scene, Goal]:
        if not cell.has_full_wrist:
            raise InputError("Tidy requires a three-axis wrist to stand objects up: pass robot='delta6'")
        sampler, sample_layout = ShapeSampler(catalog, rng), _LAYOUT_SAMPLERS[self.difficulty]
        error_message = (
            f"the objects of a scene of difficulty {self.difficulty!r} do not fit on the reachable shelves; "
            "use larger `furniture` or smaller `objects`"
        )
        layout = retry(lambda: sample_layout(cell, sampler), error_message, _MAX_ATTEMPTS)
        scene = layout.create_scene(stage.get_tidy_camera_pose(cell), self.max_objects)
        return scene, layout.create_goal(
            scene, sample_instruction(layout.rules, rng, catalog.split == "test")
        )
