"""Furnished rooms for storage detection. The floor is z = 0."""

import math
from dataclasses import replace

import numpy as np

from tidygym.assets import materials
from tidygym.assets.catalog import Catalog
from tidygym.assets.layout import PlacementError, retry
from tidygym.assets.materials import Rng, sample_uniform
from tidygym.assets.procedural.builder import Builder
from tidygym.assets.room_layout import RoomLayout
from tidygym.assets.shelf_clutter import ClutterMeshSet
from tidygym.assets.volumes import MIN_SIDE
from tidygym.geometry import Array, Box, make_look_at_pose, make_transform, transform_points
from tidygym.mesh import Mesh, compute_face_normals
from tidygym.scene import Body, Light, Scene
from tidygym.shape import Shape

_STORAGE_WEIGHTS = {
    "bookshelf": 6, "cabinet": 1.5, "cupboard": 1.5, "desk": 2.5, "table": 3,
    "wall_shelves": 1.5, "built_in": 1.5, "counter": 1.2, "rack": 1, "stacks": 3, "dresser": 2, "workstation": 3,
}  # fmt: skip
_DISTRACTOR_WEIGHTS = {
    "door": 2, "window": 2, "picture": 2, "sofa": 1.5, "bed": 1.5, "stairs": 1.2,
    "plant": 1, "lamp": 0.7, "heap": 1.5, "chair": 1.5, "ottoman": 0.6, "clothes": 0.5,
}  # fmt: skip
"""Relative sampling weight of each category."""
_DISTRACTOR_VARIETY = 40
_NO_STORAGE_PROBABILITY = 0.12


def sample_room_scene(rng: Rng, catalog: Catalog, clutter: ClutterMeshSet) -> Scene:
    """Sample one view of a furnished room. About one room in eight has no storage."""
    return retry(
        lambda: _try_sample_room(rng, catalog, clutter),
        "the furniture does not fit in a room; check the size of `furniture`",
    )


def _try_sample_room(rng: Rng, catalog: Catalog, clutter: ClutterMeshSet) -> Scene:
    half_size = np.array([sample_uniform(rng, 1.5, 3.4), sample_uniform(rng, 1.4, 3.2)])
    layout = RoomLayout(half_size * (1.5 if rng.random() < 0.2 else 1.0), sample_uniform(rng, 2.35, 3.1))
    distractor_catalog = catalog.with_max_variety(_DISTRACTOR_VARIETY)
    has_storage = rng.random() > _NO_STORAGE_PROBABILITY
    shape = _sample_weighted_furniture(rng, has_storage, catalog, distractor_catalog)
    focus_body = _place_furniture_group(layout, shape, rng, 0, distractor_catalog)
    if focus_body is None:
        raise PlacementError
    _add_neighbors(layout, focus_body, rng, catalog, distractor_catalog)
    for _ in range(rng.integers(1, 14)):
        is_storage = has_storage and rng.random() < 0.45
        shape = _sample_weighted_furniture(rng, is_storage, catalog, distractor_catalog)
        wall_index = int(rng.choice([0, 0, 0, 1, 3, 1, 3, 2]))
        _place_furniture_group(layout, shape, rng, wall_index, distractor_catalog)
    world_from_camera = _sample_camera_pose(layout, focus_body, rng)
    layout.open_links(rng)
    bodies = [_clip_volumes_to_ceiling(body, layout.height) for body in layout.bodies]
    instances = [np.empty((0, 9))]
    for body in bodies:
        fill_fraction = float(rng.choice([0.0, 0.3, 0.6, 0.85, 0.95, 1.0, 1.0]))
        book_probability = float(rng.choice([0.0, 0.3, 0.7, 0.95]))
        visible_volumes = (
            [box for box in body.volumes if _is_in_frustum(box, world_from_camera)] if fill_fraction else []
        )
        instances += [
            clutter.sample_household_instances(box, rng, fill_fraction, book_probability)
            for box in visible_volumes
            if rng.random() < 0.92
        ]
    shell = Body(build_enclosure(rng, layout.half_size, layout.height), np.eye(4))
    clutter_bodies = create_visual_bodies(clutter.build_mesh(np.concatenate(instances), rng))
    return Scene([shell, *bodies, *clutter_bodies], [], world_from_camera, Light().randomise_parameters(rng))


def _sample_weighted_furniture(
    rng: Rng, is_storage: bool, storage_catalog: Catalog, distractor_catalog: Catalog
) -> Shape:
    catalog = storage_catalog if is_storage else distractor_catalog
    weights = _STORAGE_WEIGHTS if is_storage else _DISTRACTOR_WEIGHTS
    cumulative_weights = np.cumsum(list(weights.values()))
    category = list(weights)[int(np.searchsorted(cumulative_weights, rng.random() * cumulative_weights[-1]))]
    # Imported furniture replaces every storage category; "table" selects from all of it.
    return catalog.sample_furniture(
        rng, ("table" if catalog.furniture_library and category in _STORAGE_WEIGHTS else category,)
    )


def _place_furniture_group(
    layout: RoomLayout, shape: Shape, rng: Rng, wall_index: int, distractor_catalog: Catalog
) -> Body | None:
    """Place `shape`, then optionally copies of it in a row and, at a table or desk, chairs."""
    body = layout.try_place(shape, rng, wall_index)
    if body is None:
        return None
    if shape.category == "bookshelf" and rng.random() < 0.35:
        for side in (-1, 1)[: rng.integers(1, 3)]:
            layout.try_add(
                shape,
                body.pose @ make_transform((side * (shape.size[0] + sample_uniform(rng, 0.002, 0.03)), 0, 0)),
            )
    if shape.category in ("desk", "table", "workstation") and rng.random() < 0.25:
        directions = rng.permutation([(1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0)])
        for direction in directions[: rng.integers(1, 4)]:
            layout.try_add(
                shape,
                body.pose
                @ make_transform(
                    direction * (shape.size + sample_uniform(rng, 0.1, 1.1)), rng.normal(0, 0.03)
                ),
            )
    if shape.category in ("desk", "table", "workstation") and shape.size[2] > 0.65:
        chair = distractor_catalog.sample_furniture(rng, ("chair",))
        for side in (-1, -1, 1, 1)[: rng.integers(0, 5 if shape.category == "table" else 3)]:
            position = (
                sample_uniform(rng, -0.35, 0.35) * shape.size[0],
                side * (min(shape.size[1] / 2, 0.5) + sample_uniform(rng, -0.15, 0.5)),
                0,
            )
            yaw = math.pi * (side < 0) + rng.normal(0, 0.4)
            layout.try_add(chair, body.pose @ make_transform(position, yaw), check_collision=False)
    return body


def _add_neighbors(
    layout: RoomLayout, focus_body: Body, rng: Rng, catalog: Catalog, distractor_catalog: Catalog
) -> None:
    """Add furniture directly beside `focus_body`, and occluders in front of it."""
    low, high = focus_body.shape.bounds
    for side in (0, 1):
        if rng.random() < 0.45:
            is_storage = bool(focus_body.shape.volumes) and rng.random() < 0.6
            shape = _sample_weighted_furniture(rng, is_storage, catalog, distractor_catalog)
            x = (
                (low, high)[side][0]
                - shape.bounds[1 - side, 0]
                + (2 * side - 1) * sample_uniform(rng, 0.002, 0.1)
            )
            layout.try_add(shape, focus_body.pose @ make_transform((x, high[1] - shape.bounds[1, 1], 0)))
    for _ in range(rng.choice([0, 0, 1, 2, 4])):
        category = str(rng.choice(["heap", "heap", "heap", "chair", "plant"]))
        shape = distractor_catalog.sample_furniture(rng, (category,))
        position = (
            sample_uniform(rng, low[0] - 0.3, high[0] + 0.3),
            low[1] - sample_uniform(rng, 0.22, 0.8),
            0,
        )
        layout.try_add(shape, focus_body.pose @ make_transform(position, rng.normal(0, 1)))


def _sample_camera_pose(layout: RoomLayout, focus_body: Body, rng: Rng) -> Array:
    """Sample `world_from_camera` 0.5 to 4 m from `focus_body`, at robot or hand height, up to 75° off-axis."""
    volumes, shape = focus_body.volumes, focus_body.shape
    is_close_up = bool(volumes) and rng.random() < 0.08
    for _ in range(12):
        center = transform_points(focus_body.pose, shape.bounds.mean(axis=0))
        target = (
            volumes[rng.integers(len(volumes))].center
            if is_close_up or (volumes and rng.random() < 0.6)
            else center
        )
        distance = sample_uniform(rng, 0.5, 0.9) if is_close_up else 0.5 + 3.5 * rng.beta(2.0, 2.6)
        azimuth_offset = (
            7 * rng.random() if shape.category == "table" else min(max(rng.normal(0, 0.6), -1.3), 1.3)
        )
        azimuth = math.atan2(-focus_body.pose[1, 1], -focus_body.pose[0, 1]) + azimuth_offset
        height = sample_uniform(rng, 1.0, 1.7) if rng.random() < 0.7 else sample_uniform(rng, 0.3, 2.1)
        height = max(target[2] + sample_uniform(rng, -0.05, 0.3), 0.3) if is_close_up else height
        camera_position = np.array(
            [target[0] + distance * math.cos(azimuth), target[1] + distance * math.sin(azimuth), height]
        )
        is_inside = (np.abs(camera_position[:2]) < layout.half_size - 0.1).all()
        if is_inside and not layout.is_occupied(camera_position - 0.2, camera_position + 0.2):
            aim_point = target + rng.normal(0, 0.16 * distance, 3) - (0, 0, 0.06 * distance)
            aim_point[2] = min(max(aim_point[2], height - 1.4 * distance), height + 0.4 * distance)
            return make_look_at_pose(camera_position, aim_point, rng.normal(0, 0.04))
    raise PlacementError


def _is_in_frustum(box: Box, world_from_camera: Array) -> bool:
    x, y, z = (box.center - world_from_camera[:3, 3]) @ world_from_camera[:3, :3]
    return bool(max(abs(x), 1.2 * abs(y)) < 0.8 * z + box.size.max())


def _clip_volumes_to_ceiling(body: Body, ceiling_height: float) -> Body:
    volumes = body.shape.volumes
    if all(box.bottom_z + box.size[2] <= ceiling_height for box in volumes):
        return body
    heights = [(box, min(box.size[2], ceiling_height - box.bottom_z)) for box in volumes]
    access_joints = [
        names
        for names, (_, height) in zip(body.shape.access_joints, heights, strict=False)
        if height >= MIN_SIDE
    ]
    clipped_volumes = [
        Box(
            np.append(volume.center[:2], volume.bottom_z + height / 2),
            np.append(volume.size[:2], height),
            volume.yaw,
        )
        for volume, height in heights
        if height >= MIN_SIDE
    ]
    shape = replace(body.shape, volumes=tuple(clipped_volumes), access_joints=tuple(access_joints))
    return replace(body, shape=replace(shape, build_mesh=lambda: body.shape.mesh))


def build_enclosure(rng: Rng, half_size: Array, height: float) -> Shape:
    """Build a floor of half extents `half_size`, four walls with skirting boards, and a ceiling.

    Only the inner faces are drawn, so that light and cameras from outside see into the room.
    """
    builder, (x, y) = Builder(), half_size
    builder.add_aligned_box((-x, x), (-y, y), (-0.1, 0), sample_floor_material(rng))
    builder.add_aligned_box((-x, x), (-y, y), (height, height + 0.1), materials.sample_pale(rng))
    wall_material = materials.sample_pale(rng, "plaster", "plaster", "plaster", "wallpaper")
    skirting_material = materials.sample_board(rng)
    for side in (-1, 1):
        for inset, top_z, material in ((0.0, height, wall_material), (0.012, 0.08, skirting_material)):
            builder.add_aligned_box((side * (x - inset), side * (x + 0.1)), (-y, y), (0, top_z), material)
            builder.add_aligned_box((-x, x), (side * (y - inset), side * (y + 0.1)), (0, top_z), material)
    mesh = builder.build_mesh()
    triangles = mesh.triangles
    is_inward = np.vecdot(compute_face_normals(triangles), (0, 0, height / 2) - triangles[:, 0]) > 0
    inner_mesh = mesh.select_faces(np.flatnonzero(is_inward))
    return replace(builder.build_fixture("room", "stage"), build_mesh=lambda: inner_mesh)


def sample_floor_material(rng: Rng) -> materials.Material:
    return (
        materials.sample_wood(rng).with_kind("planks", "planks", "parquet")
        if rng.random() < 0.4
        else materials.sample_hsv(
            rng, (0, 1), (0, 0.25), (0.3, 0.9), "carpet", "tiles", "tiles", "stone", "planks"
        )
    )


def create_visual_bodies(mesh: Mesh) -> list[Body]:
    """Return a list of one render-only body for `mesh`, in the world frame, or [] if it has no faces."""
    return [Body(Shape("stock", "stock", lambda: mesh, np.empty((0, 11))), np.eye(4))] * (len(mesh.faces) > 0)
