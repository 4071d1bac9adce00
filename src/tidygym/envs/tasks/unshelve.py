"""Extract one book from a group without disturbing the others."""

import math
from dataclasses import dataclass

import numpy as np

from tidygym.assets import books, stage
from tidygym.assets.catalog import Catalog
from tidygym.assets.displacement import Displacement, check_displacement
from tidygym.assets.layout import PlacementError, retry
from tidygym.assets.materials import Rng, sample_uniform
from tidygym.assets.roles import MAX_PAYLOAD, Role
from tidygym.cell import Cell
from tidygym.envs.task import Task
from tidygym.errors import check_choice
from tidygym.geometry import Box
from tidygym.goal import Fetched, Goal
from tidygym.scene import Body, Scene
from tidygym.shape import Shape

_PALM_CLEARANCE = 0.085
"""Clearance above an upright book, in metres, for the palm when the gripper is rolled by 90°."""
_BOOK_ROLE = Role(
    "book",
    ("book",),
    (0.3, 0.22, 0.065),
    lambda shape: books.is_book(shape) and shape.mass <= MAX_PAYLOAD,
    f"a cuboid at least 12 cm long and at most half as thick as wide, of at most {MAX_PAYLOAD:g} kg",
    is_required=True,
)


@dataclass(frozen=True)
class Unshelve(Task):
    """`pattern` is "shelved", "stacked" or "displayed"; None selects one at random per episode.

    The furniture and the table are displaced by up to `max_shift` metres and `max_rotation` radians.
    """

    pattern: str | None = None
    max_shift: float = 0.0
    max_rotation: float = 0.0

    tool = "side"
    yaw = False
    roll = True
    hint = "pixel"
    instruction = "Take the marked book off the shelf."
    perception_keys = ("objects", "groups")
    max_objects = 10
    skills = ("fetch", "drag")
    max_skills = 6

    def __post_init__(self) -> None:
        check_choice("pattern", self.pattern, (*books.PATTERNS, None))
        check_displacement(self.max_shift, self.max_rotation)

    def get_roles(self, cell: Cell) -> tuple[Role, ...]:
        return (_BOOK_ROLE,)

    def sample(self, rng: Rng, cell: Cell, catalog: Catalog) -> tuple[Scene, Goal]:
        pattern = self.pattern or books.PATTERNS[int(rng.integers(3))]
        error_message = (
            f"no {pattern} books fit in the reachable storage; use larger `furniture` or another `pattern`"
        )
        displacement = Displacement.sample(rng, cell, self.max_shift, self.max_rotation)
        return retry(lambda: _sample_layout(pattern, rng, displacement, catalog), error_message)


def _sample_layout(
    pattern: str, rng: Rng, displacement: Displacement, catalog: Catalog
) -> tuple[Scene, Goal]:
    cell = displacement.cell
    fixtures, shelf = stage.sample_shelf_fixtures(
        cell, catalog, rng, (0.3, 0.24, 0.26), (0.08, 0.17), min_floor_height=0.1
    )
    max_height = min(shelf.size[2] - _PALM_CLEARANCE, 0.2 if pattern == "displayed" else 0.24)
    book_count = int(rng.integers(*{"shelved": (5, 11), "stacked": (3, 6), "displayed": (2, 4)}[pattern]))
    shapes = [catalog.fill_role(rng, _BOOK_ROLE, (max_height, math.inf, math.inf)) for _ in range(book_count)]
    group, target_index = _arrange_books(pattern, shapes, shelf, rng)
    points = np.concatenate([body.collision_points for body in group])
    if (
        not shelf.contains_points(points, 1e-6).all()
        or points[:, 2].max() > shelf.bottom_z + shelf.size[2] - _PALM_CLEARANCE
    ):
        raise PlacementError
    if abs(group[target_index].pose[0, 3]) > 0.2:
        raise PlacementError
    displacement.check_reach(fixtures, [group[target_index].pose[:3, 3]])
    scene = Scene(fixtures, group, stage.camera_pose(cell), groups=[(pattern, range(len(group)))])
    condition = Fetched(target_index, displacement.front_distance, displacement.yaw)
    return displacement.transform_scene(scene), Goal([condition], require_release=False)


def _arrange_books(pattern: str, shapes: list[Shape], shelf: Box, rng: Rng) -> tuple[list[Body], int]:
    """Return the arranged books, and the index of one that has no two opposite free faces to grasp."""
    (min_x, min_y, min_z), (max_x, _, _) = shelf.bounds
    sizes = np.array([shape.size for shape in shapes])
    widths = {"shelved": sizes[:, 2].sum(), "stacked": sizes[:, 0].max(), "displayed": sizes[:, 1].sum()}
    x = sample_uniform(rng, max(min_x + 0.005, -0.28), min(max_x - 0.01, 0.28) - widths[pattern])
    corner = (x, min_y + sample_uniform(rng, 0.005, 0.03), min_z)
    if pattern == "stacked":
        stack = books.place_stacked(shapes, corner, rng)
        if not _is_stable(stack):
            raise PlacementError
        return stack, len(stack) - 1
    if pattern == "displayed":
        target_index = int(rng.integers(len(shapes)))
        corner = (x, min_y + sizes[target_index, 0] * sample_uniform(rng, 0.7, 0.8), min_z)
        return books.place_displayed(shapes, corner, rng, copy_count=2), target_index
    heights = sizes[:, 0]
    candidate_indices = [
        i for i in range(1, len(shapes) - 1) if heights[i] <= max(heights[i - 1], heights[i + 1])
    ]
    row = books.place_shelved(shapes, corner, rng)
    return row, candidate_indices[int(rng.integers(len(candidate_indices)))]


def _is_stable(stack: list[Body]) -> bool:
    """Return whether each book of `stack`, from the bottom, is below the centre of mass of those above it."""
    masses = np.array([body.shape.mass for body in stack])
    centers = np.array([body.pose[:2, 3] for body in stack])
    for index, body in enumerate(stack[:-1], 1):
        load_center = np.average(centers[index:], axis=0, weights=masses[index:])
        footprint = body.collision_points[:, :2]
        if not ((footprint.min(axis=0) < load_center) & (load_center < footprint.max(axis=0))).all():
            return False
    return True
