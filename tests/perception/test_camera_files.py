import json
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree

from tidygym.camera import Intrinsics
from tidygym.errors import InputError
from tidygym.io.calibration import Calibration
from tidygym.io.camera_files import parse_calibration, read_calibration, write_calibration
from tidygym.io.lens import Distortion, Lens
from tidygym.perception.scan_files import read_scan
from tidygym.sim2real.cameras.recording import Recorder, Recording, ReplayCamera

PINHOLE = (580, 570, 319.5, 239.5)
INTRINSICS = Intrinsics(640, 480, *PINHOLE)
K = INTRINSICS.matrix.ravel().tolist()
D = [-0.3, 0.1, 0.002, -0.001, 0.0]
P = [500, 0, 320, 0, 0, 505, 240, 0, 0, 0, 1, 0]
PLANE_NORMAL = np.array([0.4, -0.5, 1.0])
OPENCV_MATRIX = "!!opencv-matrix\n  rows: {}\n  cols: {}\n  dt: d\n  data: {}\n"


def render_raw_plane(is_fisheye=False):
    """Return the distorted depth image of the plane `PLANE_NORMAL` · x = 2, from OpenCV's forward model."""
    rays = np.dstack(np.meshgrid(np.linspace(-1, 1, 300), np.linspace(-0.8, 0.8, 300), [1.0])).reshape(
        -1, 1, 3
    )
    project = cv2.fisheye.projectPoints if is_fisheye else cv2.projectPoints
    pixels = project(rays, np.zeros(3), np.zeros(3), INTRINSICS.matrix, np.array(D[: 5 - is_fisheye]))[0]
    nearest = KDTree(pixels[:, 0]).query(np.indices((640, 480)).T)[1]
    return (2 / (rays[:, 0] @ PLANE_NORMAL))[nearest].astype(np.float32)


def compute_plane_error(points):
    return np.quantile(np.abs(points @ PLANE_NORMAL - 2), 0.99)


@pytest.fixture(scope="module")
def raw_depth():
    return render_raw_plane()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "580 0 319.5\r\n0 570 239.5\r\n0 0 1\r\n"),
        ("a.txt", "\ufeff# K\n5.8e+02\t0\t3.195e+02\t\n0\t570\t239.5\n0\t0\t1"),
        ("a.txt", "580 0 0 0 570 0 319.5 239.5 1"),
        ("a.txt", "580 0 319.5 0\n0 570 239.5 0\n0 0 1 0\n0 0 0 1"),
        ("a.txt", str(INTRINSICS.matrix)),
        ("a.csv", "580,0,319.5\n0,570,239.5\n0,0,1"),
        ("a.json", json.dumps(INTRINSICS.matrix.tolist())),
        ("a.json", json.dumps({"camera_matrix": INTRINSICS.matrix.tolist()})),
        ("a.txt", f"K: {K}\nP: {[0] * 12}\nD: []"),
        (
            "a.yaml",
            "K: [1160, 0, 739, 0, 1140, 499, 0, 0, 1]\nbinning_x: 2\nbinning_y: 2\nwidth: 1920\n"
            "height: 1080\nroi: {x_offset: 100, y_offset: 20, width: 1280, height: 960}",
        ),
    ],
)
def test_matrix_files_give_the_same_intrinsics(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    calibration = read_calibration(tmp_path / name)
    assert calibration.get_intrinsics(640, 480) == INTRINSICS and calibration.distortion is None


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"intrinsics": PINHOLE, "distortion": D}),
        json.dumps({"intrinsics": PINHOLE, "distortion_coeffs": D, "distortion_model": "radtan"}),
        json.dumps({"camera_matrix": K, "dist_coeff": [D]}),
        json.dumps(
            dict(zip(["fx", "fy", "cx", "cy", "k1", "k2", "p1", "p2"], [*PINHOLE, *D[:4]], strict=True))
        ),
        f"k: {K}\nd: {D}\np: {np.hstack([INTRINSICS.matrix, np.zeros((3, 1))]).ravel().tolist()}",
        f"%YAML:1.0\n---\ncamera_matrix: {OPENCV_MATRIX.format(3, 3, K)}"
        f"distortion_coefficients: {OPENCV_MATRIX.format(1, 5, D)}",
    ],
)
def test_distorted_plane_is_flat_after_reading(tmp_path, raw_depth, text):
    np.save(tmp_path / "depth.npy", raw_depth)
    (tmp_path / "camera.yaml").write_text(text)
    scan = read_scan(tmp_path / "depth.npy", read_calibration(tmp_path / "camera.yaml"))
    assert (
        compute_plane_error(scan.points)
        < 0.01
        < 0.1
        < compute_plane_error(INTRINSICS.unproject_depth(raw_depth))
    )


def test_fisheye_plane_is_flat_after_undistortion():
    calibration = parse_calibration({"K": K, "D": D[:4], "distortion_model": "equidistant"})
    frame = calibration.create_frame(np.zeros((480, 640, 3), np.uint8), render_raw_plane(is_fisheye=True))
    assert compute_plane_error(frame.compute_world_points()) < 0.01


def test_image_that_contradicts_camera_info_is_rejected(run_cli, tmp_path, raw_depth):
    np.save(tmp_path / "raw.npy", raw_depth)
    np.save(tmp_path / "rectified.npy", Lens(INTRINSICS, Distortion(tuple(D))).undistort_image(raw_depth))
    for image_type, projection in (("raw", P), ("rectified", np.c_[INTRINSICS.matrix, [0, 0, 0]].tolist())):
        (tmp_path / "info.json").write_text(json.dumps({"K": K, "D": D, "P": projection}))
        command = ("detect", "storage", tmp_path / f"{image_type}.npy", "--camera", tmp_path / "info.json")
        status, _, stderr = run_cli(*command)
        assert status == 2 and f"Give --image-type {image_type}" in stderr
        assert run_cli(*command, "--image-type", image_type)[0] == 0


def test_ros_projection_matrix_describes_rectified_images():
    data = {
        "camera_matrix": {"data": K},
        "distortion_coefficients": {"data": D},
        "projection_matrix": {"data": P},
    }
    rectified, raw = parse_calibration(data), parse_calibration(data, is_rectified=False)
    assert rectified.pinhole == (500, 505, 320, 240) and rectified.distortion is None
    assert raw.pinhole == PINHOLE and raw.distortion == Distortion(tuple(D))


@pytest.mark.parametrize(
    ("key", "depth_scale", "expected"),
    [
        ("intrinsic_matrix", 1000.0, 1000),
        ("intrinsic_matrix", 5000, 5000),
        ("cam_K", 0.1, 10000),
        ("K", 0.001, 1000),
    ],
)
def test_depth_scale_conventions(key, depth_scale, expected):
    assert parse_calibration({key: K, "depth_scale": depth_scale}).units_per_metre == pytest.approx(expected)


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [
        ({"K": K, "D": D, "distortion_model": "fov"}, "'fov' is not supported"),
        ({"K": K, "D": D[:3]}, "coefficients"),
        ({"intrinsics": PINHOLE, "distorsion": D}, "did you mean 'distortion'"),
        ({"intrinsics": PINHOLE, "version": 3}, "format version"),
        ({"intrinsics": PINHOLE, "z_buffer": [10, 0.1]}, "NEAR < FAR"),
        ({"intrinsics": [580, 580, 239.5, 319.5]}, "480 × 640 image"),
        (list(range(9)), "fx, 0, cx"),
    ],
)
def test_invalid_calibration_is_rejected(data, expected_message):
    with pytest.raises(InputError, match=expected_message):
        parse_calibration(data).get_intrinsics(640, 480)


@given(st.integers(50, 400), st.integers(50, 300), st.integers(5, 100), st.floats(-0.3, 0.1))
def test_box_mapping_round_trips(x, y, side, k1):
    lens, box = Lens(INTRINSICS, Distortion((round(k1, 1), 0.05, 0, 0), skew=2)), (x, y, x + side, y + side)
    assert lens.undistort_box(lens.distort_box(box)) == pytest.approx(box, abs=0.3)


@pytest.mark.parametrize("has_recording_distortion", [False, True])
def test_recorded_frames_are_undistorted_exactly_once(run_cli, tmp_path, raw_depth, has_recording_distortion):
    raw_frame = Calibration(PINHOLE).create_frame(np.zeros((480, 640, 3), np.uint8), raw_depth)
    with closing(Recorder(ReplayCamera([raw_frame]), tmp_path / "raw")) as recorder:
        recorder.capture()
    distortion = Distortion(tuple(D))
    write_calibration(tmp_path / "table-camera.json", INTRINSICS, distortion=distortion)
    if has_recording_distortion:
        write_calibration(tmp_path / "raw/camera.json", INTRINSICS, distortion=distortion)
    cell_text = (Path(__file__).parents[2] / "examples/cells/table.toml").read_text()
    for source, output in (("raw", "first"), ("first", "second")):
        (tmp_path / "cell.toml").write_text(
            cell_text.replace('driver = "xtion"', f'driver = "replay"\ndevice = "{source}"')
        )
        assert run_cli("record", tmp_path / "cell.toml", "--out", tmp_path / output)[0] == 0
        for calibration in (None, Calibration(PINHOLE, distortion=distortion)):
            assert (
                compute_plane_error(Recording(tmp_path / output, calibration)[0].compute_world_points())
                < 0.01
            )
