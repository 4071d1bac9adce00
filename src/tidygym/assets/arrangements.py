"""Tabletop scenes of kitchen objects before and after a few pick-and-place moves."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tidygym.assets.catalog import Catalog
from tidygym.assets.layout import Area, PlacementError, compute_resting_pose, retry, sample_supported_pose
from tidygym.assets.materials import Rng
from tidygym.assets.roles import CLUTTER, MAX_PAYLOAD, Role, has_support_surface, is_liftable
from tidygym.cell import FINGER_SIZE
from tidygym.geometry import Array, transform_points
from tidygym.scene import Body
from tidygym.shape import Shape

SUPPORT_CATEGORIES = ("plate", "bowl", "bowl", "pot", "pan", "cutting_board")
ITEM_CATEGORIES = ("mug", "mug", "bottle", "jar", "box", "spoon", "fork", "knife", "peeler", "whisk")
_CLEARANCE = 0.04
"""Minimum distance between footprints, in metres: enough for an open finger and the palm."""
_MIN_MOVE_DISTANCE = 0.06
_MIN_SUPPORT_FRACTION = 0.09  # of the workspace's width; few items fit on a narrower surface
_MAX_HEIGHT_FRACTION = 0.75  # of the workspace; the fingertips need the rest to approach and to lift
_SOURCE_SUPPORT_PROBABILITY, _TARGET_SUPPORT_PROBABILITY = 0.35, 0.75  # of trying a support before the table
_MAX_DEPTH_BELOW_RIM = FINGER_SIZE[2] - 0.045  # m from a rim down to an item's top
_MIN_EXPOSED_HEIGHT = 0.035  # m of an item above a rim, for the fingers to stay above the rim
_EDGE_MARGIN, _FINGER_MARGIN = 0.004, 0.02  # m from an item to its support's edge: if it is exposed, or not


@dataclass(frozen=True, eq=False)
class Rearrangement:
    """The initial bodies and the final poses (N, 4, 4) of a rearrangement.

    `source_supports` and `target_supports` map the index of each moved object to the index of its initial and
    final support. None denotes the table.
    """

    initial_bodies: list[Body]
    final_poses: Array
    source_supports: dict[int, int | None]
    target_supports: dict[int, int | None]


def sample_rearrangement(
    rng: Rng, catalog: Catalog, object_count: int, workspace_bounds: Array, min_moves: int = 2
) -> Rearrangement:
    """Sample `object_count` objects within `workspace_bounds` (2, 3), of which `min_moves` to 4 move."""
    error_message = (
        f"{object_count} objects do not fit on the table; "
        "lower `count`, or use smaller `objects` or a larger `robot`"
    )
    return retry(
        lambda: _try_sample_rearrangement(rng, catalog, object_count, workspace_bounds, min_moves),
        error_message,
        max_attempts=300,
    )


def _try_sample_rearrangement(
    rng: Rng, catalog: Catalog, object_count: int, workspace_bounds: Array, min_moves: int
) -> Rearrangement:
    support_role, item_role, clutter_role = create_roles(workspace_bounds)
    support_count = int(rng.integers(1, min(object_count - 2, 3) + 1))
    item_indices = range(support_count, object_count)
    moved_indices = rng.permutation(item_indices)[: rng.integers(min_moves, 5)].tolist()
    roles = [support_role] * support_count + [
        item_role if index in moved_indices else clutter_role for index in item_indices
    ]
    shapes = _sample_distinct_shapes(rng, catalog, roles, moved_indices)
    table = Area(*workspace_bounds)
    bodies = [Body(shape, table.place(shape, rng, _CLEARANCE)) for shape in shapes[:support_count]]
    source_supports: dict[int, int | None] = {}
    for index in item_indices:
        placement = (
            _sample_support_pose(shapes[index], bodies[:support_count], set(source_supports.values()), rng)
            if rng.random() < _SOURCE_SUPPORT_PROBABILITY
            else None
        )
        source_supports[index], pose = placement or (None, table.place(shapes[index], rng, _CLEARANCE))
        bodies.append(Body(shapes[index], pose))
    return _sample_moves(rng, bodies, source_supports, moved_indices, workspace_bounds)


def _sample_moves(
    rng: Rng,
    bodies: list[Body],
    source_supports: dict[int, int | None],
    moved_indices: list[int],
    workspace_bounds: Array,
) -> Rearrangement:
    """Sample a target for each of `moved_indices`. `bodies` has the supports, then the keys of `source_supports`."""
    supports = bodies[: len(bodies) - len(source_supports)]
    final_poses, table = np.array([body.pose for body in bodies]), Area(*workspace_bounds)
    for index in set(range(len(bodies))) - set(moved_indices):
        table.mark_occupied(bodies[index].collision_points)
    occupied_supports = {source_supports[index] for index in source_supports if index not in moved_indices}
    target_supports: dict[int, int | None] = {}
    for index in moved_indices:
        placement = (
            _sample_support_pose(
                bodies[index].shape, supports, occupied_supports | {source_supports[index]}, rng
            )
            if rng.random() < _TARGET_SUPPORT_PROBABILITY
            else None
        )
        vacating_bodies = [
            bodies[other_index]
            for other_index in moved_indices
            if other_index != index and source_supports[other_index] is None
        ]
        target_supports[index], final_poses[index] = placement or (
            None,
            _sample_table_pose(bodies[index], table, vacating_bodies, rng),
        )
        occupied_supports.add(target_supports[index])
    return Rearrangement(
        bodies, final_poses, {index: source_supports[index] for index in moved_indices}, target_supports
    )


def create_roles(workspace_bounds: Array) -> tuple[Role, Role, Role]:
    """Return the roles of the supports, of the objects that move, and of those that stay."""
    width, height = workspace_bounds[1, 0] - workspace_bounds[0, 0], workspace_bounds[1, 2]
    max_size = np.array([0.5 * width, 0.42 * width, _MAX_HEIGHT_FRACTION * height])
    min_width = _MIN_SUPPORT_FRACTION * width
    description = f"liftable from above by a rim, a handle or a thin side, of at most {MAX_PAYLOAD:g} kg"
    return (
        Role(
            "support",
            SUPPORT_CATEGORIES,
            max_size * (1, 1, 0.5),
            partial(has_support_surface, min_width=min_width),
            f"with a level middle at least {100 * min_width:.1f} cm wide",
        ),
        Role("item", (*ITEM_CATEGORIES, "bowl"), max_size, is_liftable, description, is_required=True),
        Role(CLUTTER, ITEM_CATEGORIES, (*max_size[:2], 0.9 * height)),
    )


def _sample_distinct_shapes(
    rng: Rng, catalog: Catalog, roles: list[Role], moved_indices: list[int]
) -> list[Shape]:
    """Return a shape for each of `roles`. No two are equal, since a goal image does not tell copies apart.

    The objects that move are drawn first. Once a user's objects are exhausted, procedural ones fill the roles.
    """
    shapes: dict[int, Shape] = {}
    for index in dict.fromkeys([*moved_indices, *range(len(roles))]):
        is_new = partial(_is_distinct, list(shapes.values()))
        try:
            shapes[index] = catalog.fill_role(rng, roles[index], predicate=is_new)
        except PlacementError:
            shapes[index] = catalog.fill_role(rng, replace(roles[index], is_required=False), predicate=is_new)
    return [shapes[index] for index in range(len(roles))]


def _is_distinct(others: list[Shape], shape: Shape) -> bool:
    return all(shape.name != other.name for other in others)


def _sample_support_pose(
    shape: Shape, supports: list[Body], occupied_supports: set[int | None], rng: Rng
) -> tuple[int, Array] | None:
    """Return the index of a free support and a pose on it where the fingers can reach `shape`, or None."""
    for index in rng.permutation(len(supports)).tolist():
        surface = supports[index].shape.support_surface
        if index in occupied_supports or surface is None:
            continue
        depth_below_rim = surface.rim_height - shape.size[2]
        if depth_below_rim > _MAX_DEPTH_BELOW_RIM:
            continue
        is_exposed = depth_below_rim < -_MIN_EXPOSED_HEIGHT or not surface.rim_height
        margin = _EDGE_MARGIN if is_exposed else _FINGER_MARGIN
        try:
            return index, sample_supported_pose(shape, supports[index], rng, margin)
        except PlacementError:
            continue
    return None


def _sample_table_pose(body: Body, table: Area, vacating_bodies: list[Body], rng: Rng) -> Array:
    """Sample a target pose on the table for `body`.

    With probability 0.5, first try the positions of `vacating_bodies`, which forces a move order or a swap.
    """
    rotation = body.pose.copy()
    rotation[:3, 3] = 0
    for vacating_body in vacating_bodies if rng.random() < 0.5 else ():
        pose = compute_resting_pose(
            body.shape, vacating_body.pose[0, 3], vacating_body.pose[1, 3], 0.0, rotation
        )
        if table.is_free(outline := transform_points(pose, body.shape.collision_points), _CLEARANCE):
            table.mark_occupied(outline)
            break
    else:
        pose = table.place(body.shape, rng, _CLEARANCE, rotation)
    if math.dist(pose[:2, 3], body.pose[:2, 3]) < _MIN_MOVE_DISTANCE:
        raise PlacementError
    return pose
