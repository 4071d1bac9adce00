"""The collision hulls of imported objects."""

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import ConvexHull

from tidygym.assets.loaders.convex_decomposition import clip_triangles
from tidygym.assets.loaders.mesh_library import MeshLibrary
from tidygym.geometry import make_transform, make_unit_vector, transform_points
from tidygym.mesh import compute_face_normals
from tidygym.physics.settling import settle_objects
from tidygym.scene import Body
from tidygym.shape import BOX, Shape

SPHERE = trimesh.creation.icosphere(1)


def import_object(directory, mesh):
    directory.mkdir(exist_ok=True)
    mesh.export(path := directory / "a.stl")
    return MeshLibrary(path, "object").load_shape(path)


def contains_points(shape, file_points):
    points = transform_points(shape.mesh.source.mesh_from_file, np.array(file_points))
    plane_sets = [ConvexHull(hull).equations for hull in shape.hulls]
    return np.any(
        [(points @ planes[:, :3].T + planes[:, 3] < 0).all(axis=1) for planes in plane_sets], axis=0
    )


@given(st.floats(0, 7), st.floats(-1.5, 1.5), st.floats(-1.2, 1.2))
def test_clipping_partitions_a_surface(azimuth, elevation, offset):
    plane = np.append(make_unit_vector(azimuth, elevation), offset)
    halves = [clip_triangles(np.array(SPHERE.triangles), sign * plane) for sign in (1, -1)]
    assert (halves[0] @ plane[:3] + offset > -1e-9).all()
    assert np.linalg.norm(compute_face_normals(np.concatenate(halves)), axis=1).sum() / 2 == pytest.approx(
        SPHERE.area
    )


def test_cup_has_a_thin_rim_and_nests(tmp_path):
    profile = [(0, 0), (0.03, 0), (0.05, 0.06), (0.048, 0.06), (0.029, 0.003), (0, 0.003)]
    cup = import_object(tmp_path, trimesh.creation.revolve(profile, sections=48))
    directions = np.array([make_unit_vector(azimuth, 0) for azimuth in np.arange(0, 6.3, 0.1)])
    for radius, is_solid in ((0.046, False), (0.0482, True), (0.0505, False)):
        assert (contains_points(cup, radius * directions + (0, 0, 0.059)) == is_solid).all()
    assert cup.support_surface.rim_height == pytest.approx(0.057, abs=0.005)
    floor = Shape("floor", "stage", None, np.array([(0, 0, -0.05, 0, 0, 0, 1, 1, 1, 0.05, BOX)]))
    cups = [
        Body(cup, make_transform((0, 0, height - cup.bounds[0, 2]), 9 * height)) for height in (0.001, 0.03)
    ]
    lower_pose, upper_pose = settle_objects([Body(floor, np.eye(4))], cups)
    assert 0.003 < upper_pose[2, 3] - lower_pose[2, 3] < 0.012


def test_ring_keeps_its_hole(tmp_path):
    ring = import_object(tmp_path, trimesh.creation.torus(0.03, 0.005, 32, 12))
    assert contains_points(ring, [(0, 0, 0), (0.021, 0, 0), (0.0299, 0.001, 0)]).tolist() == [
        False,
        False,
        True,
    ]


def test_noisy_can_is_one_hull_on_a_flat_base_and_ball_stays_round(tmp_path):
    can = trimesh.creation.cylinder(0.033, 0.1, sections=40)
    can.vertices += np.random.default_rng(0).uniform(-4e-4, 4e-4, can.vertices.shape)
    shape = import_object(tmp_path, can)
    (hull,) = shape.hulls
    assert np.ptp(hull[hull[:, 2] < 0, 2]) < 1e-9 and shape.mesh.source.mesh_from_file[2, 2] == pytest.approx(
        1
    )
    (hull,) = import_object(tmp_path / "ball", trimesh.creation.icosphere(4, 0.03)).hulls
    assert np.linalg.norm(hull, axis=1) == pytest.approx(0.03, abs=1e-5)
