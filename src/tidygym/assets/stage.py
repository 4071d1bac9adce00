"""The static scene around a task: floor, table, furniture in front of the robot, and camera poses."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import product, zip_longest

import numpy as np

from tidygym.assets.catalog import Catalog
from tidygym.assets.materials import Material, Rng, sample_choice, sample_uniform
from tidygym.assets.procedural.builder import Builder
from tidygym.assets.volumes import MIN_USABLE_SIDE, is_open_top
from tidygym.cell import Cell
from tidygym.geometry import Array, Box, Vector, make_look_at_pose, make_transform
from tidygym.scene import Body
from tidygym.shape import Shape

TABLE_HEIGHT = 0.75
FLOOR_NAME = "stage/floor"
_MIN_TABLE_HEIGHT = 0.02
_MIN_STANDING_TABLE_HEIGHT = 0.3  # m; a user would raise the furniture rather than use a lower table
_MAX_RECESS = 0.08
_SIDE_MARGIN, _BOTTOM_MARGIN, _TOP_MARGIN = 0.04, 0.02, 0.06
"""Metres of a compartment's opening that a frame or a lip may cover."""
"""A compartment that starts further behind the furniture's front than this, in metres, is unreachable."""
_TABLE_MATERIAL = Material(222, 205, 175, 9)
_PLINTH_MATERIAL = Material(120, 122, 128)
_FLOOR_MATERIAL = Material(150, 152, 158).with_kind("tiles")
_WALL_MATERIAL = Material(235, 233, 226).with_kind("plaster")


def room(cell: Cell, table_height: float = TABLE_HEIGHT, max_depth: float = math.inf) -> list[Body]:
    """Create the first two fixtures of every scene: the table (top at z = 0), and the floor with its wall.

    A table without furniture is at most `max_depth` metres long in y.
    """
    return [
        Body(_build_table(_compute_table_bounds(cell, max_depth), round(table_height, 4)), np.eye(4)),
        Body(_build_floor(), make_transform((0, 0, -table_height))),
    ]


def create_room_with_plinths(cell: Cell, pieces: Sequence[Body]) -> list[Body]:
    """Return `room` with the floor at the origin of the lowest of `pieces`, and a plinth under each higher one."""
    floor_z = min(float(piece.pose[2, 3]) for piece in pieces)
    floor_z = floor_z if floor_z < -_MIN_STANDING_TABLE_HEIGHT else -TABLE_HEIGHT
    return [
        *room(cell, -floor_z),
        *(_create_plinth(piece, floor_z) for piece in pieces if piece.pose[2, 3] > floor_z),
    ]


def _create_plinth(furniture: Body, floor_z: float) -> Body:
    (min_x, min_y, _), (max_x, max_y, _) = furniture.shape.bounds + furniture.pose[:3, 3]
    builder, z_range = Builder(), (floor_z, float(furniture.pose[2, 3]))
    builder.add_aligned_box((min_x, max_x), (min_y, max_y), z_range, _PLINTH_MATERIAL)
    return Body(
        builder.build_fixture(f"plinth/{min_x}/{max_x}/{min_y}/{max_y}/{z_range}", "plinth"), np.eye(4)
    )


def camera_pose(cell: Cell, half_width: float = 0.0) -> Array:
    """Return `world_from_camera`, which is `cell.camera` if that is set.

    The default is between two of the robot's arms and at least 0.8 m from the workspace, the minimum range of
    a Kinect. On a table, it sees `cell.work_box` and `half_width` metres to each side.
    """
    if cell.camera:
        return np.reshape(cell.camera, (4, 4))
    if cell.has_furniture:
        return _make_furniture_camera_pose(cell, (0.3, -0.97, 0.62), (0.0, 0.01, 0.22))
    distance = max(cell.work_box[1, 0] / 0.33, half_width / 0.33, 0.8)
    return make_look_at_pose((0.0, 0.62 * distance, 0.92 * distance), (0.0, 0.03, 0.0))


def get_drawer_camera_pose(cell: Cell) -> Array:
    """Return `camera_pose`, with a default that is high enough to see into a drawer, and the wrist above it."""
    return (
        camera_pose(cell)
        if cell.camera
        else _make_furniture_camera_pose(cell, (0.2, -0.97, 0.98), (0.0, 0.0, 0.29))
    )


def get_tidy_camera_pose(cell: Cell) -> Array:
    """Return `get_drawer_camera_pose`, with a default that is tilted down to see more of the table."""
    return (
        camera_pose(cell)
        if cell.camera
        else _make_furniture_camera_pose(cell, (0.2, -0.97, 0.98), (0.02, 0.0, 0.15))
    )


def get_spectator_pose(cell: Cell) -> Array:
    """Return `world_from_camera` of a view that shows both the robot and its workspace."""
    if cell.has_furniture:
        return _make_furniture_camera_pose(cell, (0.75, -1.15, 0.72), (0.0, -0.07, 0.26))
    return make_look_at_pose((0.62, 0.8, 0.75), (0.0, 0.0, 0.13))


def sample_shelf_fixtures(
    cell: Cell,
    catalog: Catalog,
    rng: Rng,
    min_size: Vector = (MIN_USABLE_SIDE,) * 3,
    height_range: Vector = (0.16, 0.27),
    min_floor_height: float = 0.0,
) -> tuple[list[Body], Box]:
    """Sample furniture. Return the fixtures, furniture last, and a compartment of at least `min_size`.

    The table height is chosen so that the compartment's floor is within `height_range` above the table, if
    possible. Compartments less than `min_floor_height` above the ground are excluded.
    """
    size_text = " × ".join(f"{100 * side:.0f}" for side in min_size)
    requirement = f"reachable storage: no compartment that is open at the front and at least {size_text} cm"
    categories = ("bookshelf", "bookshelf", "bookshelf", "cabinet", "cabinet", "desk", "table")
    shape = catalog.sample_furniture(
        rng, categories, lambda shape: bool(find_compartments(shape, min_size, min_floor_height)), requirement
    )
    candidates = find_compartments(shape, min_size, min_floor_height)
    elevated_candidates = [
        volume for volume in candidates if volume.bottom_z >= height_range[0] + _MIN_TABLE_HEIGHT
    ] or candidates
    volume = sample_choice(rng, elevated_candidates)
    table_height = round(max(volume.bottom_z - sample_uniform(rng, *height_range), _MIN_TABLE_HEIGHT), 4)
    max_x_offset = max(abs(volume.size[0] - 0.44) / 2, 0.03)
    pose = make_transform(
        (
            sample_uniform(rng, -max_x_offset, max_x_offset) - volume.center[0],
            cell.furniture_distance - shape.bounds[0, 1],
            -table_height,
        )
    )
    return [*room(cell, table_height), Body(shape, pose)], volume.apply_transform(pose)


def list_open_volumes(shape: Shape) -> list[Box]:
    """Return the volumes of `shape` that are neither behind a door nor in a drawer."""
    return [box for box, joint_names in zip_longest(shape.volumes, shape.access_joints) if not joint_names]


def find_compartments(shape: Shape, min_size: Vector, min_floor_height: float = 0.0) -> list[Box]:
    """Return the volumes of `shape` that have a ceiling, an open front and at least `min_size`."""
    solid_bounds = [
        Box(row[:3], 2 * row[7:10]).bounds for row in shape.collision_primitives if abs(row[6]) > 0.999
    ]
    solid_lows, solid_highs = np.array(solid_bounds).reshape(-1, 2, 3).swapaxes(0, 1)
    compartment_boxes = []
    for volume in list_open_volumes(shape):
        volume_low, volume_high = volume.bounds
        recess = volume_low[1] - shape.bounds[0, 1]
        if (
            (volume.size < np.subtract(min_size, 1e-3)).any()
            or recess > _MAX_RECESS
            or is_open_top(volume)
            or volume_low[2] < min_floor_height
        ):
            continue
        opening_low = (volume_low[0] + _SIDE_MARGIN, -math.inf, volume_low[2] + _BOTTOM_MARGIN)
        opening_high = (volume_high[0] - _SIDE_MARGIN, volume_low[1], volume_high[2] - _TOP_MARGIN)
        if not ((solid_lows < opening_high) & (solid_highs > opening_low)).all(axis=1).any():
            compartment_boxes.append(volume)
    return compartment_boxes


def _make_furniture_camera_pose(cell: Cell, eye: Vector, target: Vector) -> Array:
    """Return a camera pose whose `eye` and `target` are relative to the nominal front of the furniture."""
    offset = np.array([0.0, cell.furniture_distance, 0.0])
    return make_look_at_pose((offset + eye).round(9), (offset + target).round(9))


def _compute_table_bounds(cell: Cell, max_depth: float) -> tuple[float, float, float]:
    """Return the table's half width, and its minimum and maximum y."""
    if cell.has_furniture:
        return 0.42, round(cell.furniture_distance - 0.65, 9), cell.furniture_distance - 0.01
    half_depth = min(cell.table_size[1], max_depth) / 2
    return cell.table_size[0] / 2, -half_depth, half_depth


@lru_cache(maxsize=8)
def _build_table(bounds: tuple[float, float, float], height: float) -> Shape:
    builder, half_width, y_range = Builder(), bounds[0], bounds[1:]
    builder.add_aligned_box((-half_width, half_width), y_range, (-min(0.04, height), 0), _TABLE_MATERIAL)
    for leg_x, leg_y in product(
        (-half_width + 0.05, half_width - 0.05), (y_range[0] + 0.05, y_range[1] - 0.05)
    ):
        builder.add_box(
            (leg_x, leg_y, -height / 2 - 0.005), (0.05, 0.05, height - 0.01), Material(90, 92, 98), 0
        )
    return builder.build_fixture(f"stage/table/{bounds}/{height}", "stage")


@lru_cache(maxsize=1)
def _build_floor() -> Shape:
    builder = Builder()
    builder.add_aligned_box((-4, 4), (-4, 4), (-0.2, 0), _FLOOR_MATERIAL)
    builder.add_aligned_box((-4, 4), (2.5, 2.6), (0, 3.5), _WALL_MATERIAL, 0)
    return builder.build_fixture(FLOOR_NAME, "stage")
