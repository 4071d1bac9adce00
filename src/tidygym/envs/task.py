"""The base class of tasks. A task samples a scene and a goal, from which the environment derives the rest."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal

from tidygym.assets.catalog import Catalog
from tidygym.assets.materials import Rng
from tidygym.assets.roles import Role
from tidygym.cell import Cell
from tidygym.goal import Goal
from tidygym.scene import Scene
from tidygym.skills import SkillKind
from tidygym.tool_pose import ToolPose

MAX_OBJECTS = 250
"""Maximum object count of a scene. The planner's occupancy grid stores object ids in one byte."""
GoalModality = Literal["position", "picture", "category", "pixel", "region", "instruction"]


@dataclass(frozen=True)
class Task(ABC):
    """Subclass this as a frozen dataclass: its fields become arguments of `gym.make`."""

    robot: ClassVar[str] = "default"
    """The robot preset, unless `gym.make` is given `robot` or `cell`."""
    tool: ClassVar[Literal["down", "side"]] = "down"
    """The mount that a robot without a three-axis wrist gets. "side" also means that the cell has furniture."""
    yaw: ClassVar[bool] = True
    """Whether the wrist has a yaw axis."""
    roll: ClassVar[bool] = False
    """Whether the wrist has a roll axis."""
    max_objects: ClassVar[int] = 8
    """Maximum object count of a scene. State observations are padded to this length."""
    max_joints: ClassVar[int] = 0
    """Rows of the state observation "joints", which describes doors and drawers. With 0 it is omitted."""
    skills: ClassVar[tuple[SkillKind, ...]] = ("transfer",)
    """The skill kinds available under primitive control."""
    max_skills: ClassVar[int] = 12
    """Episodes under primitive control are truncated after this many steps."""
    hint: ClassVar[GoalModality | None] = None
    """How the goal is presented to a camera-only agent. With "position", state observations support HER."""
    instruction: ClassVar[str] = "Move the objects to their goals."
    """The goal in English, for policies that read language. `Goal.instruction` takes precedence."""
    perception_keys: ClassVar[tuple[Literal["volumes", "objects", "groups", "moves"], ...]] = ("objects",)
    """The arrays of perception mode. "groups" and "moves" require "objects"; "moves" also `Goal.target_poses`."""

    @abstractmethod
    def sample(self, rng: Rng, cell: Cell, catalog: Catalog) -> tuple[Scene, Goal]:
        """Return a scene at rest and its goal. Use only `rng` for randomness, so that seeds are reproducible."""

    def get_roles(self, cell: Cell) -> tuple[Role, ...]:
        """Return the roles that `sample` fills, so that commands can report the use of a user's objects."""
        return ()

    def get_initial_pose(self, cell: Cell) -> ToolPose:
        """Return the tool pose at the start of an episode."""
        return cell.home_pose
