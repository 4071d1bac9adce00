from itertools import islice

import numpy as np
import pytest

from tidygym.datasets.settings import PRESETS, Settings
from tidygym.datasets.source import Source
from tidygym.geometry import invert_transform, transform_points


def create_low_resolution_source(preset, **settings):
    return Source(Settings(preset, image_size=(160, 120), **settings))


@pytest.mark.parametrize("preset", PRESETS)
def test_splits_are_disjoint_and_scenes_are_order_independent(preset):
    source, shapes = create_low_resolution_source(preset, variety=3), {}
    for index in range(23):
        last_sample = source[index][0]
        shapes.setdefault(last_sample.split, set()).update(name.split("*")[0] for name in last_sample.shapes)
    assert len(shapes) == 3 and sum(map(len, shapes.values())) == len(set().union(*shapes.values()))
    assert (
        create_low_resolution_source(preset, variety=3)[22][0].frame.depth == last_sample.frame.depth
    ).all()


def test_paper_scenes_follow_published_protocol():
    source, categories = create_low_resolution_source("storage", kind="paper"), []
    for index in range(150):
        scene, (sample,) = source.sample_storage_scene(index), source[index]
        furniture, (x, y, z) = scene.fixtures[1].shape, scene.world_from_camera[:3, 3]
        categories.append(furniture.category)
        assert abs(x) <= 3 and 1 <= furniture.bounds[0, 1] - y <= 2 and 1.2 <= z <= 1.5
        centers = np.array([box.center for box in scene.volumes]).reshape(-1, 3)
        pixels = sample.frame.intrinsics.project_points(
            transform_points(invert_transform(scene.world_from_camera), centers)
        )
        assert len(sample.volumes) == ((pixels >= -0.5) & (pixels < (159.5, 119.5))).all(axis=1).sum()
    assert 0.4 < categories.count("bookshelf") / 150 < 0.6 and {"cabinet", "desk", "table", "sofa"} < set(
        categories
    )


def test_rooms_are_varied_and_volumes_exclude_furniture_vertices():
    source, categories, visible_fractions = create_low_resolution_source("storage", camera="ideal"), set(), []
    for index in range(120):
        scene, (sample,) = source.sample_storage_scene(index), source[index]
        categories |= {body.shape.category for body in scene.fixtures}
        visible_fractions += [volume.visible for volume in sample.volumes]
        for body in scene.fixtures:
            assert not any(
                box.contains_points(body.shape.mesh.vertices, -0.002).any()
                for box in body.shape.volumes
                if body.shape.category != "wall_shelves"
            )
    assert {"wall_shelves", "built_in", "counter", "door", "stairs", "bed", "chair", "stock"} < categories
    assert min(visible_fractions) < 0.1 and max(visible_fractions) > 0.95 and len(visible_fractions) > 300


def test_tabletop_labels_are_consistent():
    for sample in islice(create_low_resolution_source("tabletop"), 40):
        assert 3 <= len(sample.objects) <= 9 and ((sample.instances > 0) == (sample.affordances > 0)).all()
        for instance in sample.objects:
            rows, columns = np.nonzero(sample.instances == instance.id)
            assert instance.box == (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
            points = transform_points(
                sample.frame.world_from_camera @ instance.camera_from_model,
                sample.models[instance.model].vertices,
            )
            assert instance.bounds.contains_points(points, 1e-6).all()


def test_books_preset_has_all_patterns_and_ungrouped_books():
    samples = list(islice(create_low_resolution_source("books"), 30))
    assert {group.pattern for sample in samples for group in sample.groups} == {
        "shelved",
        "stacked",
        "displayed",
    }
    assert (
        sum(len(sample.objects) - sum(len(group.members) for group in sample.groups) for sample in samples)
        > 0
    )


def test_pair_moves_list_exactly_the_displaced_objects():
    source, relations = create_low_resolution_source("pairs"), set()
    for index in range(40):
        before, after = source[index]
        initial_centers, final_centers = (
            {instance.id: instance.bounds.center for instance in sample.objects} for sample in (before, after)
        )
        common_ids = initial_centers.keys() & final_centers.keys()
        assert {i for i in common_ids if not np.allclose(initial_centers[i], final_centers[i])} == {
            move.object for move in after.moves
        } & common_ids
        assert 0 < np.abs(before.frame.world_from_camera - after.frame.world_from_camera).max() < 0.04
        relations |= {move.relation for move in after.moves}
    assert relations == {"to", "on", "in"}


@pytest.mark.parametrize("preset", PRESETS)
def test_third_party_meshes_work_in_every_preset_and_split(real_data_directory, preset):
    furniture = None if preset == "pairs" else str(real_data_directory / "furniture")
    source = create_low_resolution_source(
        preset, furniture=furniture, objects=str(real_data_directory / "objects")
    )
    samples = [source[index][0] for index in range(5)]
    assert {sample.split for sample in samples} == {"train", "val", "test"}
    assert any("." in name.split("*")[0] for sample in samples for name in sample.shapes)
