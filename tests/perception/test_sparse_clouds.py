import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tidygym.camera import Intrinsics
from tidygym.geometry import make_transform
from tidygym.perception.point_interpolation import estimate_point_spacing, interpolate_depth
from tidygym.perception.scan import Scan
from tidygym.perception.storage import detect_storage

INTRINSICS = Intrinsics(64, 48, 150.0, 150.0, 31.5, 23.5)


@settings(max_examples=15)
@given(st.floats(1, 3), st.floats(-1, 1), st.floats(-1, 1))
def test_interpolation_reproduces_planes_and_keeps_their_depth_edge(spacing, x_slope, y_slope):
    def compute_depth(u, v):
        return np.where(u < 31.5, 1.0, 2.0) / (1 + (x_slope * (u - 32) + y_slope * (v - 24)) / 150)

    u, v = np.random.default_rng(0).uniform(-0.49, (63.49, 47.49), (round(64 * 48 / spacing**2), 2)).T
    pixels = np.column_stack([u, v, compute_depth(u, v)]).astype(np.float32)
    assert estimate_point_spacing(pixels, INTRINSICS) == pytest.approx(spacing, rel=0.25)
    depth = interpolate_depth(pixels, INTRINSICS, spacing)
    ratios = (depth / compute_depth(*np.meshgrid(np.arange(64), np.arange(48))))[depth > 0]
    assert len(ratios) > 0.93 * depth.size and np.median(np.abs(ratios - 1)) < 0.003
    assert np.abs(np.log2(ratios) - np.rint(np.log2(ratios))).max() < 0.07, "a depth lies between the planes"


@pytest.mark.parametrize("has_camera_origin", [True, False])
def test_bookcase_is_detected_in_sparse_z_up_cloud(render_frame, true_volumes, has_camera_origin):
    frame = render_frame(camera_position=(0.8, -2.2, 1.45))
    points = frame.compute_world_points()
    origin = frame.world_from_camera[:3, 3] * has_camera_origin
    points = np.random.default_rng(0).choice(points, 8000, replace=False) - origin
    detections = detect_storage(Scan.from_point_cloud(points, is_z_up=True))
    assert detections.world_from_camera == pytest.approx(np.eye(4))
    boxes = [volume.box.apply_transform(make_transform(origin)) for volume in detections.volumes]
    assert all(max(map(true_box.compute_iou, boxes)) > 0.7 for true_box in true_volumes)
