"""Training scenes on a table, in which objects support, touch and occlude each other."""

import contextlib
import math
from dataclasses import replace

import numpy as np

from tidygym.assets import materials
from tidygym.assets.arrangements import ITEM_CATEGORIES, SUPPORT_CATEGORIES
from tidygym.assets.catalog import Catalog
from tidygym.assets.decoration import furnish_around_table
from tidygym.assets.layout import Area, PlacementError, compute_resting_pose, sample_supported_pose
from tidygym.assets.materials import Rng, sample_uniform
from tidygym.assets.procedural.builder import Builder
from tidygym.assets.procedural.objects import TOOL_FAMILIES
from tidygym.assets.roles import Role
from tidygym.assets.rooms import build_enclosure
from tidygym.geometry import Array, Vector, make_look_at_pose, make_transform, make_unit_vector
from tidygym.scene import Body, Light, Scene
from tidygym.shape import Shape
from tidygym.stable_pose import find_resting_normals, make_levelling_rotation
from tidygym.training.objects.clutter_shapes import build_can, build_carton, sample_clutter_shape

TABLE_HEIGHT = 0.75
_VIEW_COUNT = 3
_CONTACT_STEP = 0.006  # m by which an object is moved outwards until it is clear of the others
_MAX_STACK_HEIGHT = 0.22  # m, of a surface that may support another object


def sample_support_scenes(rng: Rng, catalog: Catalog) -> list[Scene]:
    """Return views of plates, boards and containers that each support an object: the hardest case to segment."""
    area, objects = Area((-0.42, -0.36), (0.42, 0.36), TABLE_HEIGHT), list[Body]()
    for index in range(10):
        with contextlib.suppress(PlacementError):
            shape = catalog.object(
                rng, (*SUPPORT_CATEGORIES, "plate", "cutting_board", "tray") if index < 5 else ITEM_CATEGORIES
            )
            objects.append(support := Body(shape, area.place(shape, rng, 0.01)))
            if shape.support_surface and index < 5 and rng.random() < 0.85:
                max_size = np.append(
                    np.multiply(
                        shape.support_surface.half_extents, 1.45 if shape.support_surface.is_round else 1.8
                    ),
                    0.15,
                )
                categories = (
                    (*ITEM_CATEGORIES, *TOOL_FAMILIES)
                    if max_size[0] > 0.16
                    else ("mug", "bottle", "jar", "box")
                )
                supported_shape = catalog.fill_role(rng, Role("item", categories), max_size)
                objects.append(
                    Body(supported_shape, sample_supported_pose(supported_shape, support, rng, 0.0))
                )
    return sample_table_views(objects, np.array([0.55, 0.55]), (0, 0.65, 0.9), (7, 1.45, 1.35), rng)


def sample_clutter_scenes(rng: Rng, catalog: Catalog) -> list[Scene]:
    """Return views of up to 18 objects of any kind, apart or in contact, stacked or leaning."""
    shapes = [sample_clutter_shape(rng, catalog) for _ in range(rng.integers(4, 19))]
    objects = _arrange_objects(shapes, 0.06 * rng.random() ** 3, sample_uniform(rng, 0, 0.5), rng)
    return sample_table_views(objects, rng.uniform(0.45, 0.8, 2), (0, 0.4, 0.72), (7, 1.35, 1.25), rng)


def sample_package_scenes(rng: Rng, catalog: Catalog) -> list[Scene]:
    """Return close views of a few cartons, cans and books, in which the tallest hides the middle of another."""
    shapes = [
        Catalog(catalog.split).object(rng, ("book",))
        if rng.random() < 0.12
        else (build_can if rng.random() < 0.28 else build_carton)(Builder(), rng)
        for _ in range(rng.integers(2, 8))
    ]
    objects = _arrange_objects(shapes, 0.04 * rng.random() ** 2, 0.45, rng)
    tallest = max(objects[1:], key=lambda body: np.ptp(body.collision_points[:, 2]))
    x, y = tallest.pose[:2, 3] - objects[0].pose[:2, 3]
    low, high = math.atan2(y, x) - 0.5, math.atan2(y, x) + 0.5
    return sample_table_views(objects, rng.uniform(0.4, 0.8, 2), (low, 0.45, 0.7), (high, 1.1, 1.0), rng)


def _arrange_objects(shapes: list[Shape], clearance: float, stack_probability: float, rng: Rng) -> list[Body]:
    """Return `shapes` in random resting poses around the table's center, `clearance` metres apart or on each other.

    The poses are plausible in an image, but not always stable.
    """
    area, objects, supports = Area((-2, -2), (2, 2), TABLE_HEIGHT), list[Body](), list[Body]()
    common_yaw = 7 * rng.random() if rng.random() < 0.5 else None
    for shape in shapes:
        yaw = 7 * rng.random() if common_yaw is None else common_yaw + rng.normal(0, 0.06)
        rotation = make_transform(yaw=yaw + math.pi / 2 * rng.integers(4)) @ _sample_resting_rotation(
            shape, rng
        )
        if supports and rng.random() < stack_probability:
            body = _stack_shape(shape, rotation, supports.pop(rng.integers(len(supports))), rng)
        else:
            body = _place_shape_outwards(shape, rotation, area, clearance, rng)
        area.mark_occupied(body.collision_points)
        objects.append(body)
        is_low = body.collision_points[:, 2].max() < TABLE_HEIGHT + _MAX_STACK_HEIGHT
        supports += [body] * bool(is_low and shape.category in ("box", "book", "can", "packet", "bowl"))
    return objects


def _sample_resting_rotation(shape: Shape, rng: Rng) -> Array:
    if shape.category != "box" and rng.random() < 0.6:
        return np.eye(4)
    normals = find_resting_normals(shape.collision_points)[:8]
    weights = 0.8 ** np.arange(len(normals))
    return make_levelling_rotation(normals[rng.choice(len(normals), p=weights / weights.sum())])


def _place_shape_outwards(shape: Shape, rotation: Array, area: Area, clearance: float, rng: Rng) -> Body:
    """Return `shape` at the first free position along a random ray from the table's center."""
    body = Body(shape, compute_resting_pose(shape, 0, 0, area.z, rotation))
    step, offset = _CONTACT_STEP * make_unit_vector(7 * rng.random(), 0), np.zeros(3)
    while not area.is_free(body.collision_points + offset, clearance) and np.abs(offset).max() < 1:
        offset += step
    return replace(body, pose=make_transform(offset) @ body.pose)


def _stack_shape(shape: Shape, rotation: Array, support: Body, rng: Rng) -> Body:
    """Return `shape` on top of `support`, or sometimes tilted as if it leant on the edge."""
    x, y = support.pose[:2, 3] + rng.normal(0, 0.025 * rng.random(), 2)
    pose = compute_resting_pose(shape, x, y, support.collision_points[:, 2].max(), rotation)
    if rng.random() < 0.75:
        return Body(shape, pose)
    azimuth = 7 * rng.random()
    direction = make_unit_vector(azimuth, 0)
    edge = support.collision_points[(support.collision_points @ (direction + (0, 0, 1))).argmax()]
    pose[:2, 3] = edge[:2]
    pivot = make_transform(edge, azimuth)
    for tilt in np.linspace(0, 0.9, 19):
        body = Body(shape, pivot @ make_transform(pitch=tilt) @ np.linalg.inv(pivot) @ pose)
        if body.collision_points[:, 2].min() < TABLE_HEIGHT + 0.004:
            break
    return body


def sample_table_views(
    objects: list[Body], table_half_size: Array, min_view: Vector, max_view: Vector, rng: Rng
) -> list[Scene]:
    """Return views of `objects` on a table. `min_view` and `max_view` bound azimuth, elevation and distance."""
    table, view_center, scenes = Builder(), np.array([0, 0, TABLE_HEIGHT + 0.05]), []
    table.add_box((0, 0, TABLE_HEIGHT - 0.02), (*2 * table_half_size, 0.04), materials.sample_board(rng))
    top, room = table.build_fixture("top", "stage"), build_enclosure(rng, np.array([2.4, 2.4]), 3.0)
    room = furnish_around_table(int(rng.integers(2**31)), room, top, view_center, max_view[2])
    fixtures = [Body(room, np.eye(4)), Body(top, np.eye(4))]
    for azimuth, elevation, distance in rng.uniform(min_view, max_view, (_VIEW_COUNT, 3)):
        camera_position = view_center + distance * make_unit_vector(azimuth, elevation)
        scenes.append(
            Scene(
                fixtures,
                objects,
                make_look_at_pose(camera_position, view_center, rng.normal(0, 0.05)),
                Light().randomise_parameters(rng),
            )
        )
    return scenes
