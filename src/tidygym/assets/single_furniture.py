"""Scenes of one piece of furniture on an open floor, for storage detection. The floor is z = 0."""

import numpy as np

from tidygym.assets import materials
from tidygym.assets.catalog import Catalog
from tidygym.assets.materials import Rng, sample_uniform
from tidygym.assets.procedural.builder import Builder
from tidygym.assets.rooms import create_visual_bodies, sample_floor_material
from tidygym.assets.shelf_clutter import ClutterMeshSet
from tidygym.assets.volumes import is_open_top
from tidygym.geometry import make_look_at_pose
from tidygym.scene import Body, Light, Scene


def sample_single_furniture_scene(
    rng: Rng, catalog: Catalog, clutter: ClutterMeshSet, wall_probability: float = 0.5
) -> Scene:
    """Sample a scene by the protocol of "Detection of Household Furniture Storage Space in Depth Images".

    One piece of furniture, from the paper's class distribution, stands on a floor and holds separate objects.
    The camera is 1 to 2 m in front, up to 3 m to the side and 1.2 to 1.5 m high. It aims within 20% of the
    furniture's height of its centre.
    """
    categories = ("bookshelf",) * 5 + ("cabinet", "desk", "table", "empty table", "negative")
    category = categories[rng.integers(len(categories))]
    negative_category = str(rng.choice(["plant", "lamp", "sofa", "chair"]))
    shape = catalog.sample_furniture(
        rng, (negative_category if category == "negative" else category.removeprefix("empty "),)
    )
    ground, (low, high) = Builder(), shape.bounds
    ground.add_aligned_box((-12, 12), (-12, 12), (-0.1, 0), sample_floor_material(rng))
    if rng.random() < wall_probability:
        ground.add_aligned_box(
            (-12, 12),
            (high[1] + 0.01, high[1] + 0.1),
            (0, 5),
            materials.sample_pale(rng).with_kind("plaster"),
        )
    counts = [
        0 if category == "empty table" else int(rng.integers(0, 4 + 4 * is_open_top(box)))
        for box in shape.volumes
    ]
    instances = [
        np.empty((0, 9)),
        *(
            clutter.sample_scattered_instances(box, rng, count)
            for box, count in zip(shape.volumes, counts, strict=True)
        ),
    ]
    camera_position = (
        sample_uniform(rng, -3, 3),
        low[1] - sample_uniform(rng, 1, 2),
        sample_uniform(rng, 1.2, 1.5),
    )
    world_from_camera = make_look_at_pose(
        camera_position, (0, (low[1] + high[1]) / 2, high[2] * sample_uniform(rng, 0.3, 0.7))
    )
    bodies = [Body(ground.build_fixture("ground", "stage"), np.eye(4)), Body(shape, np.eye(4))]
    bodies += create_visual_bodies(clutter.build_mesh(np.concatenate(instances), rng))
    return Scene(bodies, [], world_from_camera, Light().randomise_parameters(rng))
