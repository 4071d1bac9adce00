"""The goal as a user would give it. Unlike `Goal`, it contains no true state."""

from dataclasses import dataclass

from tidygym.camera import Frame
from tidygym.geometry import Array
from tidygym.rules import Rule


@dataclass(frozen=True, eq=False)
class GoalSpec:
    """The argument of `Policy.reset`. In a simulation, `Task.hint` selects the field that is set."""

    instruction: str = ""
    """The goal as an English sentence, or empty."""
    image: Frame | None = None
    """A frame of the goal state from the cell's camera. It has no camera pose."""
    category: str | None = None
    """The category of the target object."""
    pixel: tuple[float, float] | None = None
    """A pixel (x, y) on the target object, in the first full-resolution frame of the cell's camera."""
    position: Array | None = None
    """A target position (3,) in the world frame, in metres."""
    is_tool_position: bool = False
    """Whether `position` is the target of the fingertips. Otherwise it is that of the object."""
    is_enclosed: bool = False
    """Whether every object must end behind a closed door or in a closed drawer."""
    region: Array | None = None
    """The centre (x, y) and the size of a rectangle on the table, in metres, into which every object must go."""
    rules: tuple[Rule, ...] = ()
    """The meaning of `instruction`, as `tidygym.instructions.parse_instruction` returns it."""
