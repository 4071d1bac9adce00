import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tidygym.camera import Frame, Intrinsics
from tidygym.geometry import Box, make_look_at_pose, make_transform, transform_points
from tidygym.perception.side_faces import extend_along_sides
from tidygym.perception.solids import (
    Solid,
    fit_cuboid,
    fit_lying_oval,
    fit_oval,
    fit_revolution,
)

CAMERA = np.array([0.2, -0.8, 0.9])


def observe_solid(solid):
    """Return the noisy points of the convex `solid` that face the camera."""
    rng, points = np.random.default_rng(0), solid.sample_surface()
    local_points = (points - solid.pose[:3, 3]) @ solid.pose[:3, :3] / (solid.size / 2)
    normals = np.where(np.abs(local_points) > 0.9999, local_points, 0)
    if solid.radii is not None:
        normals[:, :2] = local_points[:, :2] * (np.hypot(*local_points[:, :2].T) > 0.9999)[:, None]
    points = points[((normals @ solid.pose[:3, :3].T) * (CAMERA - points)).sum(axis=1) > 0]
    return rng.permutation(points + rng.normal(0, 0.001, points.shape))


@settings(max_examples=20)
@given(
    st.floats(0.02, 0.05),
    st.floats(0.07, 0.1),
    st.floats(0.12, 0.2),
    st.floats(-3, 3),
    st.sampled_from([0, 0.4, np.pi / 2]),
)
def test_cuboid_fit_recovers_size_and_pose(thickness, width, height, yaw, pitch):
    expected = Solid(make_transform((0, 0, 0.1), yaw, pitch), np.array([thickness, width, height]), 0.0)
    actual = fit_cuboid(observe_solid(expected), CAMERA)
    assert np.abs(actual.size - expected.size).max() < 0.009
    assert np.abs(actual.pose[:3, 3] - expected.pose[:3, 3]).max() < 0.005
    assert np.abs((actual.pose[:3, :3] * expected.pose[:3, :3]).sum(axis=0)).min() > np.cos(np.radians(6))


@settings(max_examples=20)
@given(st.floats(0.02, 0.04), st.floats(0.05, 0.15), st.floats(-3, 3), st.sampled_from([0, np.pi / 2]))
def test_cylinder_fit_corrects_approximate_axis(radius, height, yaw, pitch):
    pose = make_transform((0, 0, 0.1), yaw, pitch)
    expected = Solid(pose, np.array([2 * radius, 2 * radius, height]), 0.0, np.full(2, radius))
    actual = fit_revolution(
        observe_solid(expected), CAMERA, (pose @ make_transform(roll=0.15))[:3, 2], False, False
    )
    assert np.abs(actual.size - expected.size).max() < 0.007
    assert np.abs(actual.pose[:3, 3] - pose[:3, 3]).max() < 0.005
    assert actual.pose[:3, 2] @ pose[:3, 2] > np.cos(np.radians(6))


@settings(max_examples=20)
@given(st.floats(-3, 3), st.sampled_from([1.0, 1.7]))
def test_oval_fit_recovers_flat_bottle_and_rejects_round_one(yaw, ratio):
    radii = np.array([0.028] * 6 + [0.02, 0.012, 0.012])
    expected = Solid(make_transform((0, 0, 0.09), yaw), np.array([0.056, 0.056 * ratio, 0.18]), 0.0, radii)
    points = expected.sample_surface()
    local_points = (points - expected.pose[:3, 3]) @ expected.pose[:3, :3]
    normals = local_points * (1, ratio**-2, 0) @ expected.pose[:3, :3].T
    is_far_edge = (points[:, :2] @ CAMERA[:2]) / np.linalg.norm(CAMERA[:2]) < -0.006
    is_visible = ((normals * (CAMERA - points)).sum(axis=1) > 0) | ((points[:, 2] > 0.1799) & ~is_far_edge)
    actual = fit_oval(points[is_visible], CAMERA)
    if ratio == 1:
        assert actual is None
    else:
        assert np.abs(actual.size - expected.size).max() < 0.012
        assert abs(actual.pose[:3, 0] @ expected.pose[:3, 0]) > np.cos(np.radians(10))


@settings(max_examples=20)
@given(st.floats(-3, 3), st.sampled_from([1.0, 1.7]))
def test_lying_oval_fit_recovers_flat_bottle_and_rejects_round_one(yaw, ratio):
    radii = np.array([0.028] * 6 + [0.02, 0.012, 0.012])
    pose = make_transform((0, 0, 0.028), yaw, np.pi / 2)
    expected = Solid(pose, np.array([0.056, 0.056 * ratio, 0.18]), 0.0, radii)
    points = expected.sample_surface()
    normals = (points - pose[:3, 3]) @ pose[:3, :3] * (1, ratio**-2, 0) @ pose[:3, :3].T
    points = points[(normals * (CAMERA - points)).sum(axis=1) > 0]
    actual = fit_lying_oval(points, CAMERA, (pose @ make_transform(roll=0.15))[:3, 2], 0.0)
    if ratio == 1:
        assert actual is None
    else:
        assert np.abs(actual.size - expected.size).max() < 0.008
        assert np.abs(actual.pose[:3, 3] - pose[:3, 3]).max() < 0.005
        assert actual.pose[:3, 2] @ pose[:3, 2] > np.cos(np.radians(5))
        assert np.linalg.det(actual.pose) > 0


@pytest.mark.parametrize(("lower_width", "expected_bottom"), [(0.16, 0.0), (0.2, 0.04), (0.12, 0.04)])
def test_cuboid_extends_along_sides_down_to_its_support(lower_width, expected_bottom):
    boxes = [
        Box(np.array([0, 0, 0.02]), np.array([lower_width, lower_width, 0.04])),
        Box(np.array([0, 0, 0.06]), np.array([0.16, 0.16, 0.04])),
    ]
    intrinsics, pose = Intrinsics(320, 240, 500, 500, 160, 120), make_look_at_pose(CAMERA, (0, 0, 0.04))
    points = transform_points(np.linalg.inv(pose), np.concatenate([b.sample_surface(0.001) for b in boxes]))
    depth = np.full((240, 320), 2.0, np.float32)
    columns, rows = np.rint(intrinsics.project_points(points)).astype(int).T
    np.minimum.at(depth, (rows, columns), points[:, 2])
    top_face = Solid(make_transform((0, 0, 0.075)), np.array([0.16, 0.16, 0.01]), 0.0)
    actual = extend_along_sides(top_face, Frame(np.empty(0), depth, intrinsics, pose), 0.0)
    assert actual.bottom_z == pytest.approx(expected_bottom, abs=0.007)
