import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from tidygym.camera import Intrinsics
from tidygym.errors import InputError
from tidygym.geometry import (
    Box,
    convert_matrix_to_pose,
    convert_poses_to_matrices,
    find_points_in_box,
    invert_transform,
    make_look_at_pose,
    make_transform,
    transform_points,
)

angles = st.floats(-np.pi, np.pi)
points = st.tuples(*[st.floats(-1, 1)] * 3).map(np.array)
transforms = st.builds(make_transform, points, angles, angles, angles)
boxes = st.builds(
    Box, points.map(lambda p: p / 3), st.tuples(*[st.floats(0.2, 1.5)] * 3).map(np.array), angles
)


@given(points, angles, angles, angles)
def test_transform_agrees_with_scipy(position, yaw, pitch, roll):
    expected = Rotation.from_euler("xyz", [roll, pitch, yaw]).as_matrix()
    assert np.allclose(make_transform(position, yaw, pitch, roll)[:3, :3], expected)


@given(transforms, points)
def test_inverse_transform_round_trips(matrix, point):
    assert np.allclose(transform_points(invert_transform(matrix), transform_points(matrix, point)), point)


@given(transforms)
def test_quaternions_round_trip_and_are_xyzw(matrix):
    pose = np.array([convert_matrix_to_pose(matrix)])
    assert np.allclose(convert_poses_to_matrices(pose)[0], matrix)
    assert np.allclose(Rotation.from_quat(pose[0, 3:]).as_matrix(), matrix[:3, :3])


@given(points)
def test_look_at_centers_target_with_y_down(target):
    pose = make_look_at_pose((3, 1, 2), target)
    x, y, z = transform_points(invert_transform(pose), target)
    assert abs(x) < 1e-9 and abs(y) < 1e-9 and z > 0
    assert pose[2, 1] < 0 and abs(pose[2, 0]) < 1e-9


@given(transforms, boxes)
def test_points_in_box_are_those_within_its_half_extents(pose, box):
    local_points = np.random.default_rng(0).uniform(-1, 1, (5, 20, 3))
    expected = (np.abs(local_points) <= box.size / 2).all(axis=2)
    world_points = transform_points(pose, local_points)
    assert np.array_equal(find_points_in_box(world_points, pose, box.size / 2), expected)
    assert find_points_in_box(world_points[0, 0], pose, box.size / 2) == expected[0, 0]


@given(boxes, boxes)
def test_iou_is_symmetric_and_matches_sampling(a, b):
    samples = transform_points(a.pose, np.random.default_rng(0).uniform(-0.5, 0.5, (20000, 3)) * a.size)
    intersection_volume = b.contains_points(samples).mean() * a.size.prod()
    assert a.compute_iou(b) == pytest.approx(
        intersection_volume / (a.size.prod() + b.size.prod() - intersection_volume), abs=0.02
    )
    assert a.compute_iou(b) == pytest.approx(b.compute_iou(a), abs=1e-9)
    assert a.compute_iou(a) == pytest.approx(1)


@given(st.integers(8, 900), st.integers(8, 900))
def test_projection_inverts_unprojection_at_any_size(width, height):
    camera = Intrinsics(640, 480, 570, 575, 300.2, 250.7).resize((width, height))
    pixels = camera.project_points(camera.unproject_depth(np.full((height, width), 1.7)))
    assert np.allclose(pixels[-1, -1], (width - 1, height - 1)) and np.allclose(pixels[0, 0], 0)
    assert camera.fx / camera.fy == pytest.approx(570 / 575)


@pytest.mark.parametrize("size", [(0, 10), (128,), 128, (128.5, 128), (10**6, 10**6), "big"])
def test_invalid_image_sizes_are_rejected(size):
    with pytest.raises(InputError, match="image_size"):
        Intrinsics(640, 480, 570, 575, 300, 250).resize(size)
