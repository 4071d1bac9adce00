import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import ndimage

from tidygym.assets.materials import Material
from tidygym.assets.procedural.primitives import build_height_field
from tidygym.camera import Intrinsics
from tidygym.geometry import invert_transform, make_transform, transform_points
from tidygym.mesh import Mesh
from tidygym.render.renderer import Renderer, render_scene
from tidygym.scene import Light

INTRINSICS = Intrinsics(160, 120, 150, 140, 70.3, 66.1)


def create_square_mesh(half_side=50.0):
    vertices = np.array([(-1, -1, 0), (1, -1, 0), (1, 1, 0), (-1, 1, 0)], np.float32) * half_side
    materials = np.array([(200, 100, 50, 0, 9, 0)] * 2, np.uint8)
    return Mesh(vertices, 0 * vertices, np.array([(0, 1, 2), (0, 3, 2)], np.int32), materials)


@given(st.floats(-0.9, 0.9), st.floats(-0.6, 0.6), st.floats(0.3, 3))
def test_tilted_plane_crossing_camera_plane_unprojects_onto_itself(pitch, roll, distance):
    pose = make_transform((0, 0, distance), 0.3, pitch, roll)
    view = Renderer([create_square_mesh(500)], INTRINSICS, np.eye(4), Light()).render(pose[None])
    assert (view.ids == 1).all(), "expected full coverage: no cracks and no back-face culling"
    assert (
        np.abs(transform_points(invert_transform(pose), INTRINSICS.unproject_depth(view.depth))[..., 2]).max()
        < 2e-5
    )
    assert (view.rgb[..., 0] > view.rgb[..., 1]).all()


@given(st.integers(0, 1000), st.sampled_from([0.0, 0.3]))
@example(98, 0.3)
def test_grid_of_subpixel_and_large_faces_has_no_cracks(seed, pitch):
    """At zero `pitch`, vertices and edges lie exactly on pixel centres. A step of 0 makes degenerate faces."""
    steps = np.random.default_rng(seed).choice([0, 0.25, 0.5, 1, 3, 12], (2, 120))
    xs, ys = (steps.cumsum(axis=1) - steps.sum(axis=1, keepdims=True) // 2) / 64
    mesh = build_height_field(xs, ys, np.zeros((120, 120)), Material(200, 100, 50))
    intrinsics, pose = Intrinsics(43, 30, 64, 64, 21, 15), make_transform((0, 0, 1), pitch=pitch)
    actual, expected = (
        Renderer([item], intrinsics, np.eye(4)).render(pose[None]).depth
        for item in (mesh, create_square_mesh())
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


@pytest.mark.parametrize("task", ["Stow", "Rearrange", "PickTool"])
def test_depth_and_ids_equal_open3d_ray_casting(make_env, task):
    o3d = pytest.importorskip("open3d", reason="Open3D needs libusb-1.0-0 and libgl1", exc_type=ImportError)
    env = make_env(task).unwrapped
    env.reset(seed=1)
    scene, intrinsics = env.world.scene, Intrinsics(640, 480, 580, 580, 319.5, 239.5)
    raycasting_scene = o3d.t.geometry.RaycastingScene()
    for body in (*scene.objects, *scene.fixtures):
        mesh = body.shape.mesh.apply_transform(invert_transform(scene.world_from_camera) @ body.pose)
        raycasting_scene.add_triangles(mesh.vertices, mesh.faces.astype(np.uint32))
    rays = intrinsics.unproject_depth(np.ones((480, 640), np.float32))
    hits = raycasting_scene.cast_rays(np.dstack([0 * rays, rays]))
    expected_depth = np.nan_to_num(hits["t_hit"].numpy(), posinf=0)
    expected_ids = hits["geometry_ids"].numpy() + np.uint32(1)
    faces = hits["primitive_ids"].numpy() + 100_000 * expected_ids
    is_face_interior = ndimage.maximum_filter(faces, 3) == ndimage.minimum_filter(faces, 3)
    view = render_scene(scene, intrinsics)
    assert is_face_interior.mean() > 0.8
    assert np.abs(view.depth - expected_depth)[is_face_interior].max() < 1e-4
    assert (np.abs(view.depth - expected_depth) < 1e-4).mean() > 0.999 and (
        view.ids == expected_ids
    ).mean() > 0.999


@given(st.lists(st.integers(0, 3), min_size=1, max_size=10))
def test_layer_cache_matches_uncached_rendering(moved_indices):
    meshes = [create_square_mesh(), create_square_mesh(0.5), create_square_mesh(0.2)]
    poses = np.array([make_transform((0, 0, z)) for z in (2, 1.5, 1)])
    cached_renderer = Renderer(meshes, INTRINSICS, np.eye(4), Light(), layer_ends=(1, 2))
    for index in moved_indices:
        poses[index : index + 1] @= make_transform((0.02, 0, 0.05), pitch=0.1)
        actual = cached_renderer.render(poses)
        expected = Renderer(meshes, INTRINSICS, np.eye(4), Light()).render(poses)
        assert (
            (actual.rgb == expected.rgb).all()
            and (actual.depth == expected.depth).all()
            and (actual.ids == expected.ids).all()
        )
        assert len(np.unique(actual.ids)) >= 2
        actual.rgb[:] = 0
