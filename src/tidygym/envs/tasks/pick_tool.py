"""Lift a tool of a given category from clutter by its handle, and place it in a tray."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tidygym.assets import stage
from tidygym.assets.catalog import Catalog
from tidygym.assets.layout import Area, PlacementError, retry, retry_placement
from tidygym.assets.materials import Rng, sample_uniform
from tidygym.assets.procedural.objects import TOOL_FAMILIES
from tidygym.assets.roles import CLUTTER, MAX_PAYLOAD, Role, is_liftable
from tidygym.cell import Cell
from tidygym.envs.task import Task
from tidygym.errors import check_choice, check_integer
from tidygym.geometry import make_transform
from tidygym.goal import Goal, Seated
from tidygym.physics.piles import sample_pile
from tidygym.scene import Body, Scene
from tidygym.shape import Shape

_TOOL_CLEARANCE = 0.015  # m between tools
_TRAY_MARGINS = (0.04, 0.025)  # m by which a tray's floor is longer and wider than the target tool
_MAX_REDRAWS = 6  # of a distractor that finds no free position
_MAX_LAYOUT_ATTEMPTS = 4  # per target, so that large targets are about as frequent as small ones
_MIN_TOOL_LENGTH = 0.08  # m
_MIN_LENGTH_TO_HEIGHT = 2.5
_MAX_TOOL_SIZE = (0.38, 0.24)  # m; fits the largest tray


def format_instruction(category: str) -> str:
    return f"Lift the {category} by the handle, and put it in the tray."


@dataclass(frozen=True)
class PickTool(Task):
    """`count` tools lie close together. The target tool is the only one of its category.

    With `pile`, they are dropped on each other, and the robot may move the other tools.
    """

    count: int = 5
    pile: bool = False

    hint = "category"
    max_objects = 11
    max_skills = 4

    def __post_init__(self) -> None:
        check_integer("count", self.count, 1, self.max_objects - 1)
        check_choice("pile", self.pile, (False, True))

    def get_roles(self, cell: Cell) -> tuple[Role, ...]:
        half_width, height = cell.work_box[1, 0], cell.work_box[1, 2]
        max_tray_size = np.array([1.85 * half_width, 0.9 * half_width, 0.05])
        max_tool_size = (*np.minimum(max_tray_size[:2] - _TRAY_MARGINS, _MAX_TOOL_SIZE), 0.5 * height)
        description = (
            f"a tool, or flat and at least {100 * _MIN_TOOL_LENGTH:g} cm long, of at most {MAX_PAYLOAD:g} kg"
        )
        return (
            Role("tray", ("tray",), max_tray_size, _is_tray, "a shallow container"),
            Role("tool", tuple(TOOL_FAMILIES), max_tool_size, _is_tool, description, is_required=True),
            Role(CLUTTER, tuple(TOOL_FAMILIES), (1.6 * half_width, half_width, 0.9 * height)),
        )

    def sample(self, rng: Rng, cell: Cell, catalog: Catalog) -> tuple[Scene, Goal]:
        error_message = f"{self.count} tools do not fit on the table; lower `count`, or use a larger `robot`"
        tray_role, tool_role, clutter_role = self.get_roles(cell)

        def sample_episode() -> tuple[Scene, Goal]:
            target = catalog.fill_role(rng, tool_role)
            tray = catalog.fill_role(rng, tray_role, predicate=lambda shape: _can_hold(shape, target))
            return retry_placement(
                lambda: self._sample_layout(rng, cell, catalog, clutter_role, target, tray),
                _MAX_LAYOUT_ATTEMPTS,
            )

        return retry(sample_episode, error_message, max_attempts=30)

    def _sample_layout(
        self, rng: Rng, cell: Cell, catalog: Catalog, clutter_role: Role, target: Shape, tray: Shape
    ) -> tuple[Scene, Goal]:
        tray_body, area = _place_tray(tray, cell.work_box[1, 0], rng)

        def sample_distractor() -> Shape:
            return catalog.fill_role(
                rng, clutter_role, predicate=lambda shape: shape.goal_category != target.goal_category
            )

        fixtures = stage.room(cell)
        if self.pile:
            shapes = [target, *(sample_distractor() for _ in range(self.count - 1))]
            tools = sample_pile(shapes, fixtures, area, rng)
            tray_area = Area(*cell.work_box * 2)
            tray_area.mark_occupied(tray_body.collision_points)
            if not all(tray_area.is_free(body.collision_points, _TOOL_CLEARANCE) for body in tools):
                raise PlacementError
        else:
            tools = [Body(target, area.place(target, rng, _TOOL_CLEARANCE, max_attempts=12))]
            tools += [_place_distractor(sample_distractor, area, rng) for _ in range(self.count - 1)]
        order = rng.permutation(self.count).tolist()
        objects = [*(tools[index] for index in order), tray_body]
        loose_indices = [index for index in range(self.count) if self.pile and order[index]]
        goal = Goal(
            [Seated(order.index(0), self.count)],
            require_handle_grasp=True,
            loose_indices=loose_indices,
            instruction=format_instruction(target.goal_category),
        )
        return Scene(fixtures, objects, stage.camera_pose(cell)), goal


def _place_tray(tray: Shape, half_width: float, rng: Rng) -> tuple[Body, Area]:
    """Return `tray` at the near or the far edge of the workspace, and the area that remains for the tools."""
    side, boundary = rng.choice((-1, 1)), half_width - tray.size[1] - 0.04
    tray_low, tray_high = sorted((side * boundary, side * half_width))
    low, high = sorted((side * (boundary - 0.01), -side * half_width))
    rotation = make_transform(yaw=sample_uniform(rng, -0.08, 0.08))
    pose = Area((-half_width, tray_low), (half_width, tray_high)).place(tray, rng, 0.0, rotation)
    return Body(tray, pose), Area((-0.9 * half_width, low), (0.9 * half_width, high))


def _place_distractor(sample_shape: Callable[[], Shape], area: Area, rng: Rng) -> Body:
    def place_new_shape() -> Body:
        shape = sample_shape()
        return Body(shape, area.place(shape, rng, _TOOL_CLEARANCE, max_attempts=6))

    return retry_placement(place_new_shape, _MAX_REDRAWS)


def _can_hold(tray: Shape, tool: Shape) -> bool:
    assert tray.support_surface is not None
    return bool((tool.size[:2] + _TRAY_MARGINS <= 2 * np.array(tray.support_surface.half_extents)).all())


def _is_tray(shape: Shape) -> bool:
    return shape.category == "tray" and shape.support_surface is not None


def _is_tool(shape: Shape) -> bool:
    """Return whether the gripper can lift `shape`, and its category or its proportions are those of a tool."""
    if shape.category in TOOL_FAMILIES:
        return shape.mass <= MAX_PAYLOAD
    is_elongated = shape.size[0] >= max(_MIN_TOOL_LENGTH, _MIN_LENGTH_TO_HEIGHT * shape.size[2])
    return is_elongated and shape.support_surface is None and is_liftable(shape)
