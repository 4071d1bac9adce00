import json
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st

from tidygym.assets.catalog import STORAGE_CATEGORIES
from tidygym.assets.loaders.annotation import annotate_mesh
from tidygym.assets.loaders.mesh_files import load_mesh
from tidygym.assets.materials import Material
from tidygym.assets.procedural.builder import Builder
from tidygym.assets.procedural.families import build_procedural_shape
from tidygym.geometry import Box, make_transform, wrap_angle
from tidygym.mesh import Mesh

MATERIAL = Material(9, 9, 9)


def assert_boxes_match(actual, expected, min_iou=0.9):
    assert len(actual) == len(expected)
    assert all(max(box.compute_iou(other) for other in actual) > min_iou for box in expected)


@settings(max_examples=40)
@given(st.sampled_from(STORAGE_CATEGORIES), st.integers(0, 999), st.floats(-3.1, 3.1))
def test_annotation_recovers_procedural_volumes_at_any_yaw(category, index, yaw):
    shape, pose = build_procedural_shape(category, "test", index), make_transform((0.3, -2, 0.5), yaw)
    assert_boxes_match(
        annotate_mesh(shape.mesh.apply_transform(pose)).volumes,
        [box.apply_transform(pose) for box in shape.volumes],
        0.85,
    )


@pytest.mark.parametrize("quarter_turns", range(4))
def test_front_yaw_faces_open_side(quarter_turns):
    builder = Builder()
    for z in (0, 0.4, 0.8):
        builder.add_aligned_box((-0.2, 0.2), (-0.3, 0.3), (z, z + 0.02), MATERIAL)
    for x, y in (((-0.2, -0.18), (-0.3, 0.3)), ((0.18, 0.2), (-0.3, 0.3)), ((-0.2, 0.2), (0.28, 0.3))):
        builder.add_aligned_box(x, y, (0, 0.8), MATERIAL)
    front_yaw = annotate_mesh(
        builder.build_mesh().apply_transform(make_transform(yaw=quarter_turns * np.pi / 2))
    ).front_yaw
    assert wrap_angle(front_yaw - (quarter_turns - 1) * np.pi / 2) == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize("category", ["chair", "sofa"])
def test_seat_faces_away_from_backrest(category):
    for index in range(4, 8):
        mesh = build_procedural_shape(category, "train", index).mesh
        front_yaw = annotate_mesh(mesh.apply_transform(make_transform(yaw=index * np.pi / 2))).front_yaw
        assert abs(wrap_angle(front_yaw - (index - 1) * np.pi / 2)) < 0.4


def create_sloped_bin(slope_degrees, slope_yaw, subdivision_count):
    """Return a covered bin, 0.4 m square inside and open towards -y, and the maximum z of its floor."""
    builder = Builder()
    for x, y in (((-0.22, -0.2), (-0.2, 0.2)), ((0.2, 0.22), (-0.2, 0.2)), ((-0.22, 0.22), (0.2, 0.22))):
        builder.add_aligned_box(x, y, (0, 0.5), MATERIAL)
    builder.add_aligned_box((-0.22, 0.22), (-0.2, 0.22), (0.5, 0.52), MATERIAL)
    floor = trimesh.creation.box(bounds=[(-0.2, -0.2, 0.09), (0.2, 0.2, 0.1)])
    for _ in range(subdivision_count):
        floor = floor.subdivide()
    vertices = np.array(floor.vertices, np.float32)
    vertices[:, 2] += (
        np.tan(np.radians(slope_degrees)) * vertices[:, :2] @ (np.cos(slope_yaw), np.sin(slope_yaw))
    )
    floor_mesh = Mesh(vertices, 0 * vertices, floor.faces, np.zeros((len(floor.faces), 6), np.uint8))
    return Mesh.from_meshes([builder.build_mesh(), floor_mesh]), vertices[:, 2].max()


@settings(max_examples=25)
@given(st.floats(0, 9.5), st.floats(-3.2, 3.2), st.integers(0, 4))
def test_sloping_floor_carries_whole_volume_from_its_highest_point(
    slope_degrees, slope_yaw, subdivision_count
):
    mesh, floor_z = create_sloped_bin(slope_degrees, slope_yaw, subdivision_count)
    bin_volume, _top_volume = annotate_mesh(mesh).volumes
    assert np.allclose(bin_volume.bounds, [(-0.2, -0.2, floor_z), (0.2, 0.2, 0.5)], atol=0.006)


def test_steep_floor_carries_no_volume():
    (top_volume,) = annotate_mesh(create_sloped_bin(20, np.pi / 2, 0)[0]).volumes
    assert top_volume.bottom_z == pytest.approx(0.52, abs=1e-3)


def test_annotation_tolerates_missing_duplicate_and_flipped_faces():
    shape, rng = build_procedural_shape("bookshelf", "val", 3), np.random.default_rng(0)
    faces = shape.mesh.faces[rng.random(len(shape.mesh.faces)) > 0.04]
    faces = np.concatenate([faces, faces[::3]])
    faces[::2] = faces[::2, ::-1]
    assert_boxes_match(annotate_mesh(replace(shape.mesh, faces=faces)).volumes, shape.volumes, 0.85)


def test_slats_are_support_and_enclosed_or_low_spaces_are_excluded():
    builder = Builder()
    for x in np.arange(10) * 0.05:
        builder.add_aligned_box((x, x + 0.035), (0, 0.4), (0.5, 0.52), MATERIAL)
    builder.add_aligned_box((0, 0.485), (0, 0.4), (0, 0.44), MATERIAL)
    assert_boxes_match(
        annotate_mesh(builder.build_mesh()).volumes, [Box.from_bounds((0, 0, 0.52), (0.485, 0.4, 1.02))], 0.99
    )


def test_annotation_matches_labels_of_third_party_furniture(real_data_directory):
    for entry in json.loads((real_data_directory / "furniture/truth.json").read_text()):
        mesh = load_mesh(real_data_directory / "furniture" / entry["file"])
        assert np.allclose(mesh.bounds, entry["bounds"], atol=1e-3)
        ignored_boxes, expected = (
            [Box.from_json(box) for box in entry[key]] for key in ("ignore", "volumes")
        )
        actual = [
            box
            for box in annotate_mesh(mesh).volumes
            if max(map(box.compute_iou, expected)) > 0.85
            or not any(other.contains_points(box.center) for other in ignored_boxes)
        ]
        assert_boxes_match(actual, expected, 0.85)
