"""The task, goal and agent that a user requests for a deployment."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tidygym import ENV_IDS
from tidygym.agents.agent_registry import create_camera_policy
from tidygym.agents.learned.model import is_sb3_file, load_policy
from tidygym.agents.policy import Policy, uses_camera
from tidygym.agents.scripted.policy import ScriptedPolicy
from tidygym.agents.user_policy import is_class_reference, load_user_policy
from tidygym.assets.procedural.objects import TOOL_FAMILIES
from tidygym.cell import Cell
from tidygym.envs.tasks.pick_tool import format_instruction
from tidygym.envs.tasks.rearrange import Rearrange
from tidygym.envs.tasks.stow import Stow
from tidygym.envs.tasks.unshelve import Unshelve
from tidygym.errors import InputError, check_choice
from tidygym.goal_spec import GoalSpec
from tidygym.instructions import parse_instruction
from tidygym.sim2real.cameras.recording import Recording

TASK_REQUIREMENTS = {
    "stow": ("side", None),
    "rearrange": ("down", None),
    "picktool": ("down", "yaw"),
    "unshelve": ("side", "roll"),
    "putaway": ("side", "pitch"),
    "tidy": ("side", "pitch"),
}
"""The tool mount and wrist axis that each task requires."""
_INSTRUCTIONS = {task.__name__.lower(): task.instruction for task in (Stow, Rearrange, Unshelve)}


@dataclass(frozen=True)
class TaskRequest:
    """`goal` is a recording whose last frame shows Rearrange's goal state. `category` is PickTool's target.

    `pixel` is (x, y) on the book that Unshelve extracts. `instruction` is Tidy's goal, in English.
    `agent` is "scripted", "learned", "visual", or the path or the MODULE:CLASS of a camera policy.
    """

    task: str
    goal: Path | None = None
    category: str | None = None
    agent: str = "scripted"
    pixel: tuple[float, float] | None = None
    instruction: str | None = None

    def create_policy(self, cell: Cell) -> Policy:
        """Return the policy, reset for this request's goal. Raise `InputError` if `cell` does not support it."""
        policy = self._load_policy()
        check_task(self.task, cell)
        goal_values = {
            "rearrange": self.goal,
            "picktool": self.category,
            "unshelve": self.pixel,
            "tidy": self.instruction,
        }
        if any((self.task == task) != bool(value) for task, value in goal_values.items()):
            raise InputError(
                "rearrange requires --goal RECORDING, picktool --category NAME, unshelve --pixel X Y "
                "and tidy --instruction TEXT; no other task accepts them"
            )
        if self.category and self.agent in ("scripted", "learned"):
            check_choice("category", self.category, TOOL_FAMILIES)
        policy.reset(self.goal_spec)
        return policy

    def list_goal_arguments(self) -> list[str]:
        """Return the arguments of `tidygym deploy` that select this task and its goal."""
        options = {"--goal": self.goal, "--category": self.category, "--instruction": self.instruction}
        arguments = [word for name, value in options.items() if value for word in (name, str(value))]
        if self.pixel:
            arguments += ["--pixel", *(f"{coordinate:g}" for coordinate in self.pixel)]
        return arguments + ["--task", "putaway"] * (self.task == "putaway")

    @cached_property
    def goal_spec(self) -> GoalSpec:
        image = Recording(self.goal)[-1] if self.goal else None
        if self.instruction is not None:
            return GoalSpec(self.instruction, rules=parse_instruction(self.instruction))
        instruction = format_instruction(self.category) if self.category else _INSTRUCTIONS.get(self.task, "")
        return GoalSpec(instruction, image, self.category, self.pixel, is_enclosed=self.task == "putaway")

    def _load_policy(self) -> Policy:
        if self.agent == "scripted":
            return ScriptedPolicy()
        check_choice("task", self.task, TASK_REQUIREMENTS)
        if is_class_reference(self.agent):
            if uses_camera(policy := load_user_policy(self.agent)):
                return policy
            requirement = 'the simulator\'s observations, since its observation_type is not "camera"'
        elif is_sb3_file(self.agent):
            requirement = "the simulator's observations"
        elif (model := load_policy(self.agent, ENV_IDS[self.task])).reads_frames:
            return create_camera_policy(model, ENV_IDS[self.task])
        else:
            is_primitive = model.settings["control"] == "primitive"
            requirement = "the simulator's observations" if is_primitive else "40 ms control"
        raise InputError(
            f"the policy {self.agent} requires {requirement}, "
            "but deployment supports only camera input and waypoints"
        )


def check_task(task: str, cell: Cell) -> None:
    check_choice("task", task, TASK_REQUIREMENTS)
    tool, axis = TASK_REQUIREMENTS[task]
    if cell.has_full_wrist:
        if cell.has_furniture != (tool == "side"):
            raise InputError(f"{task} requires table.has_furniture = {str(tool == 'side').lower()}")
        return
    if cell.tool != tool:
        raise InputError(f'{task} requires tool.mount = "{tool}", but the cell has "{cell.tool}"')
    if axis and axis not in cell.wrist.joint_names:
        raise InputError(
            f"{task} requires a wrist with a {axis} axis, "
            + ("so tool.yaw must be true" if axis == "yaw" else 'so tool.mount must be "six_axis"')
        )
