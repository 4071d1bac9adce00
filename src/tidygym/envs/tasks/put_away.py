"""Open a door or a drawer, put an object in, and close it."""

from dataclasses import dataclass, replace

import numpy as np

from tidygym.assets import stage
from tidygym.assets.catalog import Catalog
from tidygym.assets.layout import Area, retry, retry_placement
from tidygym.assets.materials import Rng
from tidygym.assets.procedural.cupboards import CUPBOARD_CATEGORY
from tidygym.assets.roles import CLUTTER, MAX_GRASP_WIDTH, Role
from tidygym.cell import PALM_SIZE, Cell
from tidygym.envs.enclosures import (
    DRAWER_HEADROOM,
    REACH_REQUIREMENT,
    Enclosure,
    find_enclosures,
    sample_enclosure_fixtures,
)
from tidygym.envs.task import Task
from tidygym.envs.tasks.stow import SHELF_HEADROOM, TARGET_ROLE
from tidygym.errors import InputError, check_integer
from tidygym.geometry import Array, Box, transform_points
from tidygym.goal import Goal, JointAt, Stowed
from tidygym.scene import Body, Scene
from tidygym.shape import Shape

_TARGET_ROLE = replace(TARGET_ROLE, max_size=(0.14, MAX_GRASP_WIDTH, 0.25))
_CLUTTER_ROLE = Role(CLUTTER, ("box", "bottle", "jar", "mug"), (0.2, 0.2, 0.35))
_TABLE_AREA = ((-0.39, 0.13), (0.39, 0.37))  # m: in view, in reach, and a palm's length from the furniture
_SWEEP_CLEARANCE = 0.04  # m between the target and the paths of the link and the gripper
_RESERVED_DEPTH = 0.2  # m of the volume's floor, from its front, that are kept free for the target
_ATTEMPTS_PER_SHAPE = 12


@dataclass(frozen=True)
class PutAway(Task):
    """One object starts on the table, and must end behind a closed door or in a closed drawer.

    The furniture is positioned so that one of its enclosed volumes, which holds `clutter` other objects, is in reach.
    """

    clutter: int = 1

    robot = "delta6"
    tool = "side"
    max_objects = 8
    max_joints = 12
    skills = ("transfer", "actuate")
    instruction = "Put the object away behind a door or in a drawer, and close it."
    perception_keys = ("volumes", "objects")

    def __post_init__(self) -> None:
        check_integer("clutter", self.clutter, 0, self.max_objects - 1)

    def get_roles(self, cell: Cell) -> tuple[Role, ...]:
        return _TARGET_ROLE, _CLUTTER_ROLE

    def sample(self, rng: Rng, cell: Cell, catalog: Catalog) -> tuple[Scene, Goal]:
        if not cell.has_full_wrist:
            raise InputError("PutAway requires a three-axis wrist to follow a door: pass robot='delta6'")
        error_message = (
            f"no enclosed volume in reach has room for an upright object and {self.clutter} clutter objects; "
            "an open flap may also block the arms. Lower `clutter`, or use smaller `objects` or other `furniture`"
        )
        # The furniture is kept over several attempts, so that designs with little room are not under-represented.
        return retry(lambda: self._sample_scene(rng, cell, catalog), error_message, max_attempts=30)

    def _sample_scene(self, rng: Rng, cell: Cell, catalog: Catalog) -> tuple[Scene, Goal]:
        shape = catalog.sample_furniture(
            rng, (CUPBOARD_CATEGORY,), lambda shape: bool(find_enclosures(shape)), REACH_REQUIREMENT
        )
        return retry_placement(lambda: self._sample_layout(rng, cell, catalog, shape), _ATTEMPTS_PER_SHAPE)

    def _sample_layout(self, rng: Rng, cell: Cell, catalog: Catalog, shape: Shape) -> tuple[Scene, Goal]:
        enclosures = find_enclosures(shape)
        enclosure = enclosures[int(rng.random() * len(enclosures))]
        fixtures = sample_enclosure_fixtures(cell, shape, enclosure, rng)
        world_from_furniture = fixtures[-1].pose
        volume = enclosure.volume.apply_transform(world_from_furniture)
        headroom = DRAWER_HEADROOM if enclosure.is_drawer else SHELF_HEADROOM
        max_size = np.ptp(volume.bounds, axis=0) - (PALM_SIZE[0] / 2, PALM_SIZE[0] / 2, headroom)
        target = catalog.fill_role(rng, _TARGET_ROLE, max_size)
        table_area = Area(*_TABLE_AREA)
        table_area.mark_occupied(transform_points(world_from_furniture, enclosure.swept_points))
        objects = [Body(target, table_area.place(target, rng, _SWEEP_CLEARANCE))]
        area = Area.from_volume_floor(volume, margin=0.01)
        area.mark_occupied(_compute_reserved_corners(enclosure, world_from_furniture, volume, target))
        for _ in range(self.clutter):
            clutter_shape = catalog.fill_role(rng, _CLUTTER_ROLE, max_size)
            objects.append(Body(clutter_shape, area.place(clutter_shape, rng, 0.004)))
        scene = Scene(fixtures, objects, stage.get_drawer_camera_pose(cell))
        return scene, Goal([Stowed(0, scene.enclosed_volumes), *map(JointAt, range(len(scene.joints)))])


def _compute_reserved_corners(
    enclosure: Enclosure, world_from_furniture: Array, volume: Box, target: Shape
) -> Array:
    """Return the corners (8, 3) of the space behind the handle that `target` and the gripper need."""
    (min_x, min_y, z), (max_x, _, _) = volume.bounds
    half_width = max(PALM_SIZE[0], target.size[1] + PALM_SIZE[0] / 2) / 2 + 0.015
    x = np.clip(
        transform_points(world_from_furniture, enclosure.handle.center)[0],
        min_x + half_width,
        max_x - half_width,
    )
    return Box.from_bounds(
        (x - half_width, min_y, z), (x + half_width, min_y + _RESERVED_DEPTH, z)
    ).compute_corners()
