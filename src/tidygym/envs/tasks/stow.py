"""Move objects from the table into a cluttered shelf."""

import contextlib
import math
from dataclasses import dataclass

import numpy as np

from tidygym.assets import stage
from tidygym.assets.books import SPINE_OUT, is_book
from tidygym.assets.catalog import Catalog
from tidygym.assets.displacement import Displacement, check_displacement
from tidygym.assets.layout import Area, PlacementError, retry
from tidygym.assets.materials import Rng, sample_uniform
from tidygym.assets.roles import CLUTTER, MAX_GRASP_WIDTH, MAX_PAYLOAD, Role
from tidygym.cell import FINGER_SIZE, PALM_SIZE, Cell
from tidygym.envs.task import Task
from tidygym.errors import check_integer
from tidygym.geometry import Array, Box, make_transform
from tidygym.goal import Goal, Stowed
from tidygym.scene import Body, Scene
from tidygym.shape import Shape

STOW_CATEGORIES = ("box", "bottle", "jar")
_MIN_TARGET_HEIGHT = 0.035  # m; the palm of the horizontal gripper keeps the fingers 2 cm above the table
SHELF_HEADROOM = 0.045  # m above a target in its compartment, to lift it over the edge
TARGET_ROLE = Role(
    "target",
    STOW_CATEGORIES,
    (0.17, MAX_GRASP_WIDTH, 0.25),
    lambda shape: shape.size[2] >= _MIN_TARGET_HEIGHT and shape.mass <= MAX_PAYLOAD,
    f"at least {100 * _MIN_TARGET_HEIGHT:g} cm tall, of at most {MAX_PAYLOAD:g} kg",
    is_required=True,
)
_CLUTTER_ROLE = Role(CLUTTER, (*STOW_CATEGORIES, "mug"), (0.4, 0.3, 0.45))
_BOOK_ROLE = Role(CLUTTER, ("book",), predicate=is_book)
_CLUTTER_PER_METRE = 10
_CLUTTER_MARGIN = 0.11  # m beyond the lateral reach, so that no reachable part of a shelf is left empty


@dataclass(frozen=True)
class Stow(Task):
    """`count` objects start on the table. Each reachable compartment contains at least `clutter` other objects.

    The furniture and the table are displaced by up to `max_shift` metres and `max_rotation` radians.
    """

    count: int = 3
    clutter: int = 2
    max_shift: float = 0.0
    max_rotation: float = 0.0

    tool = "side"
    yaw = False
    max_objects = 48
    instruction = "Put the objects from the table on the shelves."
    perception_keys = ("volumes", "objects")

    def __post_init__(self) -> None:
        check_integer("count", self.count, 1, 5)
        check_integer("clutter", self.clutter, 0, 8)
        check_displacement(self.max_shift, self.max_rotation)

    def get_roles(self, cell: Cell) -> tuple[Role, ...]:
        return TARGET_ROLE, _CLUTTER_ROLE, _BOOK_ROLE

    def sample(self, rng: Rng, cell: Cell, catalog: Catalog) -> tuple[Scene, Goal]:
        error_message = (
            f"{self.count} objects and {self.clutter} clutter objects do not fit in the reachable storage; "
            "lower `count` or `clutter`, or use larger `furniture`"
        )
        displacement = Displacement.sample(rng, cell, self.max_shift, self.max_rotation)
        return retry(lambda: self._sample_layout(rng, displacement, catalog), error_message, max_attempts=200)

    def _sample_layout(self, rng: Rng, displacement: Displacement, catalog: Catalog) -> tuple[Scene, Goal]:
        cell, front_y = displacement.cell, displacement.cell.furniture_distance
        fixtures, main_volume = stage.sample_shelf_fixtures(cell, catalog, rng)
        volumes = [
            box.apply_transform(fixtures[-1].pose) for box in stage.list_open_volumes(fixtures[-1].shape)
        ]
        reachable_areas = {
            volume: Area.from_volume_floor(volume) for volume in volumes if _is_reachable(volume, cell)
        }
        max_size = main_volume.size[[1, 0, 2]] - (0.02, 0.05, SHELF_HEADROOM)
        shapes = [catalog.fill_role(rng, TARGET_ROLE, max_size) for _ in range(self.count)]
        table_depth = max(0.1, *(shape.size[0] + 0.02 for shape in shapes))
        table_area = Area((-0.24, round(front_y - 0.05 - table_depth, 9)), (0.24, round(front_y - 0.05, 9)))
        objects = []
        for shape in shapes:
            # The long side points at the furniture, since a gripper without a yaw axis closes along x.
            rotation = make_transform(yaw=math.pi / 2 + sample_uniform(rng, -0.15, 0.15))
            objects.append(Body(shape, table_area.place(shape, rng, 0.0, rotation)))
            half_width = max(0.064, shape.size[1] / 2 + 0.03)
            table_area.mark_occupied(
                _make_rectangle(objects[-1].pose[0, 3], half_width, 0.0, table_area.high[1])
            )
        reserved_positions = _reserve_placements(shapes, reachable_areas, cell, rng)
        displacement.check_reach(fixtures, [*reserved_positions, *(body.pose[:3, 3] for body in objects)])
        for volume, area in reachable_areas.items():
            objects += self._sample_clutter(volume, area, cell, catalog, rng)
        if len(objects) > self.max_objects:
            raise PlacementError
        scene = displacement.transform_scene(Scene(fixtures, objects, stage.camera_pose(cell)))
        volumes = scene.volumes
        return scene, Goal([Stowed(index, volumes) for index in range(self.count)])

    def _sample_clutter(self, volume: Box, area: Area, cell: Cell, catalog: Catalog, rng: Rng) -> list[Body]:
        max_x = round(cell.target_box[1, 0] + _CLUTTER_MARGIN, 9)
        area.low[0], area.high[0] = max(area.low[0], -max_x), min(area.high[0], max_x)
        area.high[1] = min(area.high[1], cell.furniture_distance + 0.3)
        target_count = self.clutter and max(
            self.clutter,
            round(_CLUTTER_PER_METRE * (area.high[0] - area.low[0]) * sample_uniform(rng, 0.3, 1)),
        )
        clutter_bodies: list[Body] = []
        for attempt in range(target_count + 16):
            if len(clutter_bodies) >= (target_count if attempt < target_count + 2 else self.clutter):
                break
            max_size = np.append((area.high - area.low) * 0.87 ** (attempt + 1), volume.size[2] - 0.01)
            with contextlib.suppress(PlacementError):
                if rng.random() < 0.2 and min(max_size[1:]) > 0.15:
                    shape = catalog.fill_role(rng, _BOOK_ROLE, max_size[::-1])
                    rotation = make_transform(yaw=sample_uniform(rng, -0.3, 0.3)) @ SPINE_OUT
                else:
                    shape, rotation = catalog.fill_role(rng, _CLUTTER_ROLE, max_size), None
                clutter_bodies.append(Body(shape, area.place(shape, rng, 0.004, rotation)))
        if len(clutter_bodies) < self.clutter:
            raise PlacementError
        return clutter_bodies


def _is_reachable(volume: Box, cell: Cell) -> bool:
    """Return whether the lower part of `volume` intersects `cell.target_box`."""
    low, high = volume.bounds
    high[2] = min(high[2], low[2] + 0.2)
    return bool((np.minimum(high, cell.target_box[1]) - np.maximum(low, cell.target_box[0]) > 0.01).all())


def _reserve_placements(
    shapes: list[Shape], reachable_areas: dict[Box, Area], cell: Cell, rng: Rng
) -> list[Array]:
    """Reserve a placement and the gripper's corridors for each of `shapes`, so that a solution exists.

    Return the centre (3,) of each placed shape.
    """
    required_height = max(shape.size[2] for shape in shapes) + 0.04
    candidate_areas = [
        reachable_areas[box]
        for box in reachable_areas
        if box.size[2] > required_height and 0 <= box.bottom_z < cell.work_box[1, 2] - 0.12
    ]
    if not candidate_areas:
        raise PlacementError
    # An object may occupy the corridor of one stowed earlier, so corridors are blocked after all placements.
    reservations = [_reserve_placement(shape, candidate_areas, cell, rng) for shape in shapes]
    for _, area, corridors in reservations:
        for corridor in corridors:
            area.mark_occupied(corridor)
    return [position for position, _, _ in reservations]


def _reserve_placement(
    shape: Shape, areas: list[Area], cell: Cell, rng: Rng
) -> tuple[Array, Area, list[Array]]:
    """Block a footprint for `shape`. Return its centre, its area, and the corridors of the fingers and the palm."""
    (half_x, half_y), gripper_half_width = shape.size[1::-1] / 2 + 0.008, shape.size[1] / 2 + 0.024
    for _ in range(80):
        area = areas[int(rng.random() * len(areas))]
        min_y, max_y = area.low[1], min(area.high[1] - half_y, cell.work_box[1, 1] - 0.015)
        x = sample_uniform(
            rng, max(area.low[0] + gripper_half_width, -0.24), min(area.high[0] - gripper_half_width, 0.24)
        )
        y = sample_uniform(rng, min_y + half_y, max_y)
        corridors = [_make_rectangle(x, gripper_half_width, min_y, y + half_y)]
        palm_y = y + half_y - FINGER_SIZE[2]
        if palm_y > min_y:
            corridors.append(_make_rectangle(x, PALM_SIZE[0] / 2 + 0.008, min_y, palm_y))
        if (
            abs(x) <= 0.24
            and min_y + half_y <= max_y
            and all(area.is_free(corridor, 0.0) for corridor in corridors)
        ):
            area.mark_occupied(_make_rectangle(x, half_x, y - half_y, y + half_y))
            return np.array([x, y, area.z + shape.size[2] / 2]), area, corridors
    raise PlacementError


def _make_rectangle(x: float, half_width: float, min_y: float, max_y: float) -> Array:
    return np.array([(x + side * half_width, y) for side in (-1, 1) for y in (min_y, max_y)])
