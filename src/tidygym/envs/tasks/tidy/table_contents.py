"""Initial poses of the objects on the table: apart, or lying, touching and stacked."""

import math
from collections.abc import Sequence

import numpy as np

from tidygym.assets.attributes import can_stand, get_flat_rotation, get_standing_rotation
from tidygym.assets.layout import Area, PlacementError, compute_resting_pose
from tidygym.assets.materials import Rng
from tidygym.cell import Cell
from tidygym.geometry import Array, make_transform, transform_points
from tidygym.physics.settling import settle_objects
from tidygym.scene import Body
from tidygym.shape import CUBOID_CATEGORIES, Shape
from tidygym.stable_pose import compute_stable_rotation

_HALF_WIDTH = 0.36  # m; within the table and the camera's view
_DISTANCES = (0.44, 0.13)  # m from the furniture to the near and the far side of the objects
_WIDE_GAP, _LOOSE_GAP, _TOUCHING_GAP = 0.06, 0.03, 0.001  # m
_LYING_PROBABILITY, _TOUCHING_PROBABILITY, _STACKING_PROBABILITY = 0.5, 0.35, 0.3
_MAX_SUPPORT_HEIGHT = 0.11  # m
_MAX_OVERHANG_RATIO = 1.5  # of the sides of a stacked object to those of its support
_FLAT_TOP_CATEGORIES = (*CUBOID_CATEGORIES, "can", "jar")
_SLIDE_STEP = 0.002  # m
_MAX_SETTLING_SHIFT = 0.02  # m


def create_table_area(cell: Cell) -> Area:
    near_y, far_y = (cell.furniture_distance - distance for distance in _DISTANCES)
    return Area((-_HALF_WIDTH, near_y), (_HALF_WIDTH, far_y))


def place_apart(shapes: Sequence[Shape], cell: Cell, rng: Rng) -> list[Body]:
    """Return `shapes` upright, with room for the gripper between them."""
    area = create_table_area(cell)
    return [
        Body(s, area.place(s, rng, _WIDE_GAP, _sample_heading(get_standing_rotation(s), rng))) for s in shapes
    ]


def place_untidily(
    shapes: Sequence[Shape], target_count: int, fixtures: Sequence[Body], cell: Cell, rng: Rng
) -> list[Body]:
    """Return `shapes` at rest, some lying, touching or stacked. Only the first `target_count` may be on another.

    At least one lies, and at least one touches another or is on it.
    """
    area, bodies, supports = create_table_area(cell), dict[int, Body](), list[Body]()
    order = [*range(target_count, len(shapes)), *rng.permutation(target_count).tolist()]
    lying_index, touching_index = int(rng.integers(target_count)), order[int(rng.integers(1, len(order)))]
    for index in order:
        shape, is_lying = shapes[index], index == lying_index or rng.random() < _LYING_PROBABILITY
        rotation = _get_lying_rotation(shape) if is_lying else get_standing_rotation(shape)
        pose = None
        if index < target_count and rng.random() < _STACKING_PROBABILITY:
            pose = _stack_object(shape, supports, rng)
        if pose is None:
            pose = _sample_heading(rotation, rng)
            if bodies and (index == touching_index or rng.random() < _TOUCHING_PROBABILITY):
                pose = _slide_into_contact(
                    shape, pose, list(bodies.values())[int(rng.integers(len(bodies)))], area, rng
                )
            else:
                pose = area.place(shape, rng, _LOOSE_GAP, pose)
            has_flat_top = shape.category in (CUBOID_CATEGORIES if is_lying else _FLAT_TOP_CATEGORIES)
            supports += [Body(shape, pose)] * has_flat_top
        else:
            area.mark_occupied(transform_points(pose, shape.collision_points))
        bodies[index] = Body(shape, pose)
    objects = [bodies[index] for index in range(len(shapes))]
    poses = settle_objects(fixtures[:1], objects)
    if any(
        math.dist(pose[:3, 3], body.pose[:3, 3]) > _MAX_SETTLING_SHIFT
        for pose, body in zip(poses, objects, strict=True)
    ):
        raise PlacementError
    return [Body(shape, pose.copy()) for shape, pose in zip(shapes, poses, strict=True)]


def _sample_heading(rotation: Array, rng: Rng) -> Array:
    pose = make_transform(yaw=2 * math.pi * rng.random())
    pose[:3, :3] @= rotation
    return pose


def _get_lying_rotation(shape: Shape) -> Array:
    """Return the rotation (3, 3) of `shape` on its side. One that has no upright pose lies as modelled."""
    if shape.category in CUBOID_CATEGORIES or not can_stand(shape):
        return get_flat_rotation(shape)
    tipped = make_transform(roll=math.pi / 2)[:3, :3]
    is_round = shape.category in _FLAT_TOP_CATEGORIES and abs(shape.size[0] - shape.size[1]) < _SLIDE_STEP
    return tipped if is_round else compute_stable_rotation(shape.collision_points @ tipped.T)[:3, :3] @ tipped


def _stack_object(shape: Shape, supports: list[Body], rng: Rng) -> Array | None:
    """Return a pose (4, 4) of `shape` on one of `supports`, which is then removed, or None if none can carry it."""
    rotation = get_flat_rotation(shape)
    footprint = np.sort((np.abs(rotation) @ shape.size)[:2])
    for support in supports:
        vertical_axis = int(np.abs(support.pose[2, :3]).argmax())
        top_size, top_z = (
            np.sort(np.delete(support.shape.size, vertical_axis)),
            support.collision_points[:, 2].max(),
        )
        if top_z < _MAX_SUPPORT_HEIGHT and (footprint < _MAX_OVERHANG_RATIO * top_size).all():
            supports.remove(support)
            x, y = support.pose[:2, 3] + rng.uniform(-0.1, 0.1, 2) * top_size[0]
            return compute_resting_pose(shape, x, y, top_z, _sample_heading(rotation, rng))
    return None


def _slide_into_contact(shape: Shape, rotation: Array, neighbor: Body, area: Area, rng: Rng) -> Array:
    """Return the first free pose (4, 4) of `shape` on a random ray from `neighbor`, and mark it as occupied."""
    pose, angle = (
        compute_resting_pose(shape, neighbor.pose[0, 3], neighbor.pose[1, 3], 0.0, rotation),
        2 * math.pi * rng.random(),
    )
    points, step = (
        transform_points(pose, shape.collision_points),
        _SLIDE_STEP * np.array([math.cos(angle), math.sin(angle), 0]),
    )
    for count in range(round((shape.size.max() + neighbor.shape.size.max()) / _SLIDE_STEP)):
        if area.is_free(points + count * step, _TOUCHING_GAP):
            area.mark_occupied(points + count * step)
            return make_transform(count * step) @ pose
    return area.place(shape, rng, _TOUCHING_GAP, rotation)
