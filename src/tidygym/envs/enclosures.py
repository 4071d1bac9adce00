"""The enclosed storage volumes that the six-axis robot can use, and the pose of their furniture in the cell."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tidygym.assets import stage
from tidygym.assets.layout import PlacementError
from tidygym.assets.materials import Rng, sample_uniform
from tidygym.cell import PALM_SIZE, Cell
from tidygym.envs.link_geometry import get_access_position, measure_link
from tidygym.geometry import Array, Box, make_transform, transform_points
from tidygym.perception.handles import Handle
from tidygym.scene import Body, Scene
from tidygym.shape import Shape

DRAWER_HEADROOM = 0.018
"""Metres above an object in a drawer."""
_MIN_DRAWER_SIZE = (0.14, 0.14, 0.06)  # m, for an object and the gripper
_MIN_COMPARTMENT_SIZE = (0.16, 0.14, 0.1)  # m, likewise
_MIN_TRAVEL = 0.14  # m by which a handle must move, for the same reason
_TABLE_CLEARANCES = (0.015, 0.045)  # m from the table to the lowest point of the moving link
_MAX_EXTRA_HEIGHT = 0.08  # m by which a door may be higher still
_HANDLE_HEIGHTS = (0.09, 0.48)  # m above the table: room for the palm, and the top of the reach
_MAX_DRAWER_TOP = 0.25  # m above the table; the vertical gripper lifts an object's underside no higher
_MAX_FLOOR_HEIGHT = 0.36  # m above the table, of a shelf
_MAX_FRONT_OFFSET = 0.2  # m by which the panel may be farther than `Cell.furniture_distance`
_PARKING_CLEARANCE = 0.06  # m from the open link to the parking position, at the near edge of the workspace
_MAX_LATERAL_OFFSET = 0.13  # m from the robot's axis to the middle of the panel
_GRIPPER_LENGTH = 0.32  # m from the fingertips to the back of the wrist
_MIN_INSERTION = (0.0, 0.1, 0.06)  # m from the front of a shelf to the fingertips that set an object down
_SWEEP_SAMPLE_COUNT = 9
REACH_REQUIREMENT = (
    "door or drawer within reach. It needs a handle that protrudes from its front, and a storage volume. From its "
    f"lowest point, the handle may be {_HANDLE_HEIGHTS[1] - _TABLE_CLEARANCES[0]:.2f} m high and a drawer's front "
    f"{_MAX_DRAWER_TOP - _TABLE_CLEARANCES[0]:.2f} m. It may be {_MAX_FRONT_OFFSET:g} m behind the furniture's front. "
    "Furniture is never rescaled; `tidygym annotate` lists its joints and volumes"
)


@dataclass(frozen=True, eq=False)
class Enclosure:
    """A storage `volume`, and the `panel` and `handle` of link `link_index`, which opens it, in the furniture's frame.

    The convex hull of `swept_points` (N, 3) contains the link and the gripper while it opens. `table_heights` is the
    range of the z of the table's top for which all is in reach. `recess` is the distance from the furniture's
    foremost point to the panel, and `protrusion` that from the panel to the open link's foremost point.
    """

    volume: Box
    link_index: int
    panel: Box
    handle: Handle
    is_drawer: bool
    swept_points: Array
    table_heights: tuple[float, float]
    recess: float
    protrusion: float


@lru_cache(maxsize=256)
def find_enclosures(shape: Shape) -> list[Enclosure]:
    """Return the enclosed volumes of `shape` that are in reach at some height of the table, once for each door."""
    if not shape.links:
        return []
    scene = Scene([Body(shape, np.eye(4))], [], np.eye(4))
    parts = (shape, *(link.shape for link in shape.links))
    front_y = min(part.bounds[0, 1] for part in parts if len(part.collision_points))
    enclosures = (
        _measure_enclosure(shape, volume, link_index, index >= len(shape.volumes), front_y)
        for index, (volume, indices) in enumerate(zip(scene.volumes, scene.access_joint_indices, strict=True))
        for link_index in indices
    )
    return [enclosure for enclosure in enclosures if enclosure]


def _measure_enclosure(
    shape: Shape, volume: Box, link_index: int, is_drawer: bool, front_y: float
) -> Enclosure | None:
    link = shape.links[link_index]
    geometry, position = measure_link(link), get_access_position(link.joint)
    min_size = _MIN_DRAWER_SIZE if is_drawer else _MIN_COMPARTMENT_SIZE
    if not geometry.handles or (np.ptp(volume.bounds, axis=0) < min_size).any():
        return None
    handle = geometry.handles[0]
    transforms = [
        link.joint.compute_transform(value) for value in np.linspace(0, position, _SWEEP_SAMPLE_COUNT)
    ]
    link_points = np.concatenate([transform_points(t, link.shape.collision_points) for t in transforms])
    gripper = Box(handle.center - (0, _GRIPPER_LENGTH / 2, 0), np.array([PALM_SIZE[0], _GRIPPER_LENGTH, 0.0]))
    gripper_points = np.concatenate([transform_points(t, gripper.compute_corners()) for t in transforms])
    handle_bottom, handle_top = handle.center[2] + np.array([-0.5, 0.5]) * handle.size[1]
    max_z = min(
        min(link_points[:, 2].min(), volume.bottom_z) - _TABLE_CLEARANCES[0], handle_top - _HANDLE_HEIGHTS[0]
    )
    min_z = max(
        handle_bottom - _HANDLE_HEIGHTS[1],
        link_points[:, 2].max() - _MAX_DRAWER_TOP if is_drawer else volume.bottom_z - _MAX_FLOOR_HEIGHT,
        max_z - np.ptp(_TABLE_CLEARANCES) - _MAX_EXTRA_HEIGHT * (not is_drawer),
    )
    travel = abs(position) * np.linalg.norm(link.joint.compute_velocity(handle.center))
    recess, protrusion = handle.panel_y - front_y, handle.panel_y - link_points[:, 1].min()
    if min_z > max_z or recess > _MAX_FRONT_OFFSET or travel < _MIN_TRAVEL:
        return None
    swept_points = np.concatenate([link_points, gripper_points])
    return Enclosure(
        volume,
        link_index,
        geometry.panel,
        handle,
        is_drawer,
        swept_points,
        (min_z, max_z),
        recess,
        protrusion,
    )


def sample_enclosure_fixtures(cell: Cell, shape: Shape, enclosure: Enclosure, rng: Rng) -> list[Body]:
    """Return the fixtures, furniture last, with `enclosure` in front of the robot and above the table.

    Furniture that is too low stands on a plinth. Raise `PlacementError` if it obstructs the arms.
    """
    furniture = Body(shape, sample_enclosure_pose(cell, enclosure, rng))
    fixtures = [*stage.create_room_with_plinths(cell, [furniture]), furniture]
    if not are_arms_clear(cell, Scene(fixtures, [], np.eye(4)), enclosure):
        raise PlacementError
    return fixtures


def sample_enclosure_pose(cell: Cell, enclosure: Enclosure, rng: Rng) -> Array:
    """Return a pose (4, 4) of the furniture that has `enclosure` in front of the robot and above the table."""
    table_z = round(sample_uniform(rng, *enclosure.table_heights), 4)
    clear_y = cell.work_box[0, 1] + _PARKING_CLEARANCE + enclosure.protrusion
    panel_y = max(
        cell.furniture_distance + enclosure.recess, min(clear_y, cell.furniture_distance + _MAX_FRONT_OFFSET)
    )
    x = sample_uniform(rng, -_MAX_LATERAL_OFFSET, _MAX_LATERAL_OFFSET) - enclosure.panel.center[0]
    return make_transform((x, panel_y - enclosure.handle.panel_y, -table_z))


def are_arms_clear(cell: Cell, scene: Scene, enclosure: Enclosure) -> bool:
    """Return whether the robot can park, reach the closed handle, and reach into the open compartment.

    `enclosure` belongs to the last fixture of `scene`.
    """
    world_from_furniture = scene.fixtures[-1].pose
    x, y, z = transform_points(world_from_furniture, enclosure.handle.center)
    checks = [(scene, cell.home_pose), (scene, cell.make_pose((x, y, np.clip(z, *_HANDLE_HEIGHTS))))]
    if not enclosure.is_drawer:
        positions = np.zeros(len(scene.joints))
        index = enclosure.link_index - len(scene.fixtures[-1].shape.links)
        positions[index] = get_access_position(scene.joints[index])
        _, y, z = enclosure.volume.apply_transform(world_from_furniture).bounds[0] + _MIN_INSERTION
        checks.append((scene.with_joint_positions(positions), cell.make_pose((x, y, z))))
    return all(
        cell.is_reachable(pose, cell.pack_obstacles(*state.compute_furniture_boxes()))
        for state, pose in checks
    )
