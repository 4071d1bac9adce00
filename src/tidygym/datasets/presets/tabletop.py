"""Five to nine objects at rest on a table, from several viewpoints."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tidygym.assets.catalog import Catalog
from tidygym.assets.decoration import furnish_around_table
from tidygym.assets.layout import Area, PlacementError, retry, sample_supported_pose
from tidygym.assets.materials import Rng, sample_uniform
from tidygym.assets.procedural.objects import OBJECT_FAMILIES
from tidygym.assets.roles import Role
from tidygym.assets.rooms import build_enclosure
from tidygym.assets.stage import camera_pose
from tidygym.assets.volumes import is_open_top
from tidygym.camera import CameraSpec
from tidygym.cell import Cell
from tidygym.datasets.labelling import SampleRenderer
from tidygym.envs.camera_specs import select_sensor
from tidygym.geometry import Box, make_look_at_pose, make_transform, make_unit_vector
from tidygym.sample import Sample
from tidygym.scene import Body, Light, Scene
from tidygym.shape import Shape

_MAX_GIVEN_SHAPE_ATTEMPTS = 4
_MIN_TABLETOP_SIDE = 0.55
_DISTANCE_RANGE = 0.4  # m by which a random view may be farther than the nearest
_OBJECT_ROLE = Role("object", tuple(OBJECT_FAMILIES))


def render_views(
    renderer: SampleRenderer,
    catalog: Catalog,
    view_count: int,
    shapes: Sequence[Shape] = (),
    cameras: Sequence[CameraSpec] = (),
) -> list[Sample]:
    """Return views of a scene that has `shapes`, as far as they fit, and objects from `catalog`.

    There is one from each of `cameras`, or else `view_count` from random directions.
    """
    rng, shape_sets = renderer.rng, iter([shapes] * _MAX_GIVEN_SHAPE_ATTEMPTS)
    table, objects = retry(
        lambda: _sample_table_layout(rng, catalog, next(shape_sets, ())),
        "fewer than 5 objects fit on the table; use smaller `objects`",
    )
    center = np.mean([body.pose[:3, 3] for body in objects], axis=0)
    min_distance = max(0.7, renderer.sensor.min_depth + 0.4)
    room = build_enclosure(rng, np.array([2.5, 2.5]), 4.0)
    room = furnish_around_table(renderer.decoration.seed, room, table, center, min_distance + _DISTANCE_RANGE)
    scene = Scene(
        [Body(room, np.eye(4)), Body(table, np.eye(4))], objects, np.eye(4), Light().randomise_parameters(rng)
    )
    if cameras:
        return [_render_named_view(renderer, scene, spec, index) for index, spec in enumerate(cameras)]
    start_azimuth, samples = 7 * rng.random(), []
    for view_index in range(view_count):
        azimuth = start_azimuth + 2 * math.pi * (view_index + 0.6 * rng.random()) / view_count
        direction = make_unit_vector(azimuth, sample_uniform(rng, 0.5, 1.4))
        world_from_camera = make_look_at_pose(
            center + sample_uniform(rng, min_distance, min_distance + _DISTANCE_RANGE) * direction,
            center + rng.normal(0, 0.03, 3),
            rng.normal(0, 0.06),
        )
        samples.append(
            renderer.render_object_sample(replace(scene, world_from_camera=world_from_camera), view_index)
        )
    return samples


def _render_named_view(renderer: SampleRenderer, scene: Scene, spec: CameraSpec, view_index: int) -> Sample:
    """Render `scene` as if the default cell stood on its table, with the tool just above a random object."""
    cell, tabletop, rng = Cell(), _find_tabletop(scene.fixtures[1].shape), renderer.rng
    assert tabletop is not None
    world_from_link = make_transform((*tabletop.center[:2], tabletop.bottom_z))
    if spec.link != "world":
        x, y, _ = scene.objects[int(rng.integers(len(scene.objects)))].pose[:3, 3]
        z = max(body.collision_points[:, 2].max() for body in scene.objects) + sample_uniform(rng, 0.02, 0.15)
        joints = cell.solve_joints(cell.make_pose((x, y, z)))[0]
        world_from_link = cell.wrist.compute_link_poses(joints)[0 if spec.link == "platform" else -1]
    sensor = select_sensor(spec, renderer.sensor)
    size = (renderer.intrinsics.width, renderer.intrinsics.height)
    renderer = replace(renderer, sensor=sensor, intrinsics=sensor.intrinsics.resize(size))
    pose = world_from_link @ (camera_pose(cell) if spec.pose is None else spec.pose)
    return replace(
        renderer.render_object_sample(replace(scene, world_from_camera=pose), view_index), camera=spec.name
    )


def _find_tabletop(shape: Shape) -> Box | None:
    return next(
        (box for box in shape.volumes if is_open_top(box) and box.size[:2].min() >= _MIN_TABLETOP_SIDE), None
    )


def _sample_table_layout(
    rng: Rng, catalog: Catalog, given_shapes: Sequence[Shape]
) -> tuple[Shape, list[Body]]:
    requirement_description = f"open top of at least {_MIN_TABLETOP_SIDE} × {_MIN_TABLETOP_SIDE} m"
    table = catalog.sample_furniture(
        rng,
        ("table", "table", "desk"),
        lambda shape: _find_tabletop(shape) is not None,
        requirement_description,
    )
    tabletop = _find_tabletop(table)
    assert tabletop is not None
    shapes = [
        *given_shapes,
        *(catalog.fill_role(rng, _OBJECT_ROLE) for _ in range(len(given_shapes), rng.integers(5, 10))),
    ]
    required_half_size = 0.75 * math.sqrt(sum(shape.size[:2].prod() for shape in shapes))
    half_size = np.minimum(
        tabletop.size[:2] / 2, np.maximum((sample_uniform(rng, 0.3, 0.42), 0.33), required_half_size)
    )
    area = Area(tabletop.center[:2] - half_size, tabletop.center[:2] + half_size, tabletop.bottom_z)
    objects: list[Body] = []
    free_supports: list[Body] = []
    for shape in sorted(shapes, key=lambda shape: -shape.size[:2].prod()):
        with contextlib.suppress(PlacementError):
            if free_supports and rng.random() < 0.35:
                objects.append(Body(shape, sample_supported_pose(shape, free_supports[-1], rng)))
                free_supports.pop()
                continue
        with contextlib.suppress(PlacementError):
            objects.append(Body(shape, area.place(shape, rng, 0.004, max_attempts=8)))
            free_supports += objects[-1:] * (shape.support_surface is not None)
    if len(objects) < 5:
        raise PlacementError
    return table, objects
