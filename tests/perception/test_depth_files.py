import io
import struct

import cv2
import numpy as np
import pypcd4
import pytest
from PIL import Image, PngImagePlugin
from scipy.spatial.transform import Rotation

from tidygym.camera import Intrinsics
from tidygym.errors import InputError
from tidygym.geometry import invert_transform, make_transform, transform_points
from tidygym.io.calibration import Calibration
from tidygym.perception.scan import Scan
from tidygym.perception.scan_files import read_depth, read_scan

PINHOLE = (580, 580, 319.5, 239.5)
INTRINSICS = Intrinsics(640, 480, *PINHOLE)
PLANE_DEPTH = 1 / (1 + np.linspace(-0.3, 0.3, 480)[:, None] + np.linspace(0, 0.1, 640))


@pytest.fixture(scope="module")
def frame(render_frame):
    return render_frame()


@pytest.fixture(scope="module")
def millimetres(frame):
    return np.rint(1000 * frame.depth).astype(np.uint16)


@pytest.fixture
def save_depth(tmp_path):
    def save_depth(image):
        path = tmp_path / ("depth.npy" if image.dtype.kind == "f" else "depth.png")
        np.save(path, image) if image.dtype.kind == "f" else cv2.imwrite(str(path), image)
        return path

    return save_depth


def convert_to_disparity(depth):
    return np.where(depth > 0, np.rint(1089.408 - 345.4894 / np.maximum(depth, 0.4)), 2047).astype(np.uint16)


def test_raw_kinect_disparity_is_rejected_or_converted(save_depth, frame):
    path = save_depth(convert_to_disparity(frame.depth))
    with pytest.raises(InputError, match=r"raw 11-bit Kinect disparity.*kinect_raw"):
        read_depth(path)
    assert np.allclose(read_depth(path, Calibration(PINHOLE, depth_encoding="kinect_raw")), frame.depth, 0.01)


def test_disparity_without_missing_readings_is_recognised_by_its_planes(save_depth):
    with pytest.raises(InputError, match="raw 11-bit"):
        read_depth(save_depth(convert_to_disparity(PLANE_DEPTH)))
    assert read_depth(save_depth(np.rint(700 * PLANE_DEPTH).astype(np.uint16))).max() == pytest.approx(1)


@pytest.mark.parametrize(("near", "far", "is_noisy"), [(0.01, 100, True), (0.1, 10, True), (0.5, 5, False)])
def test_z_buffer_is_rejected_or_converted(save_depth, frame, near, far, is_noisy):
    depth = frame.depth if is_noisy else PLANE_DEPTH
    path = save_depth(
        (far / (far - near) * (1 - near / np.where(depth > 0, depth, far))).astype(np.float32).clip(0, 1)
    )
    with pytest.raises(InputError, match="--z-buffer NEAR FAR"):
        read_depth(path)
    assert np.allclose(read_depth(path, Calibration(PINHOLE, z_buffer=(near, far))), depth, 1e-3)


def test_near_metric_scenes_are_not_taken_for_z_buffers(save_depth, frame):
    for depth in (0.6 * PLANE_DEPTH, 0.1 * frame.depth + 0.3, np.round(0.9 + 0.05 * PLANE_DEPTH, 3)):
        assert np.allclose(read_depth(save_depth(depth.astype(np.float32))), depth)


@pytest.mark.parametrize("scale", [5000, 10000])
@pytest.mark.parametrize("is_kinect", [False, True])
def test_near_scene_in_other_units_needs_depth_scale(save_depth, scale, is_kinect):
    depth = 0.65 * PLANE_DEPTH
    depth = 345.4894 / np.rint(345.4894 / depth) if is_kinect else depth.round(3)
    path = save_depth(np.rint(scale * depth).astype(np.uint16))
    with pytest.raises(InputError, match=f"--depth-scale {scale} "):
        read_depth(path)
    assert np.allclose(read_depth(path, units_per_metre=scale), depth, atol=2e-4)


def test_output_states_scale_and_distance(run_cli, save_depth):
    path = save_depth(np.rint(2500 * PLANE_DEPTH).astype(np.uint16))
    _, result, _ = run_cli("detect", "storage", path, "--intrinsics", *PINHOLE)
    assert result["depth_scale"] == 1000 and result["median_distance"] == pytest.approx(2.55, abs=0.1)


@pytest.mark.parametrize("units_per_metre", [None, 8000])
def test_sunrgbd_bit_rotation_is_decoded(save_depth, millimetres, units_per_metre):
    values = millimetres.copy()
    values[:20] = 9001
    path = save_depth((values << 3) | (values >> 13))
    assert np.allclose(read_depth(path, units_per_metre=units_per_metre)[20:], values[20:] / 1000)
    assert np.isin(read_depth(path, units_per_metre=units_per_metre)[:20], np.float32([0, 9.001])).all()


@pytest.mark.parametrize("far", [8, 10, 100, 1e10])
def test_far_plane_is_missing_depth(save_depth, frame, far):
    expected = np.where(np.arange(640) < 250, frame.depth, 0)
    depth = np.where(expected > 0, expected, far).astype(np.float32)
    assert np.array_equal(read_depth(save_depth(depth)), expected)
    assert Scan.of_depth(depth, INTRINSICS).points[:, 2].max() <= expected.max()
    assert (
        len(Scan.from_point_cloud(INTRINSICS.unproject_depth(depth).reshape(-1, 3)).points)
        == (expected > 0).sum()
    )


def test_wall_at_constant_depth_is_kept(save_depth):
    depth = np.minimum(3 * PLANE_DEPTH, 3.5).astype(np.float32)
    assert np.array_equal(read_depth(save_depth(depth)), depth)


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
def test_orientation_tag_is_applied(tmp_path, millimetres, suffix):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.rot90(millimetres).copy()).save(tmp_path / f"a{suffix}", exif=exif)
    assert np.allclose(read_depth(tmp_path / f"a{suffix}"), millimetres / 1000)


def test_pgm_maxval_does_not_rescale_and_swapped_bytes_are_rejected(tmp_path, millimetres):
    path = tmp_path / "a.pgm"
    path.write_bytes(b"P5 640 480 10000\n" + millimetres.astype(">u2").tobytes())
    assert np.allclose(read_depth(path), millimetres / 1000)
    path.write_bytes(b"P5 640 480 65535\n" + millimetres.astype("<u2").tobytes())
    with pytest.raises(InputError, match="bytes swapped"):
        read_depth(path)


def test_scale_fields_are_applied(tmp_path, millimetres):
    image, text, significant_bits = (
        Image.fromarray(4 * millimetres),
        *(PngImagePlugin.PngInfo() for _ in range(2)),
    )
    text.add_text("depth_scale", "0.00025")
    significant_bits.add(b"sBIT", bytes([14]))
    image.save(tmp_path / "text.png", pnginfo=text)
    Image.fromarray(millimetres << 2).save(tmp_path / "bits.png", pnginfo=significant_bits)
    image.save(tmp_path / "a.tiff", description='{"depth_scale": 4000}')
    Image.fromarray(np.where(millimetres > 0, millimetres, 123)).save(
        tmp_path / "b.tiff", tiffinfo={42113: "123"}
    )
    np.savez(tmp_path / "a.npz", depth=4 * millimetres, depth_scale=4000)
    for path in tmp_path.iterdir():
        assert np.allclose(read_depth(path), millimetres / 1000), path.name


def test_unsupported_header_fields_are_rejected_by_name(tmp_path, millimetres):
    image, chunk = Image.fromarray(millimetres), io.BytesIO()
    PngImagePlugin.putchunk(
        chunk, b"pCAL", b"depth\0" + struct.pack(">iiBB", 0, 65535, 0, 2) + b"m\x000\x0010"
    )
    png = cv2.imencode(".png", millimetres)[1].tobytes()
    (tmp_path / "a.png").write_bytes(png[:33] + chunk.getvalue() + png[33:])
    with pytest.raises(InputError, match="pCAL"):
        read_depth(tmp_path / "a.png")
    for name, options, expected_message in (
        ("a.tiff", {"tiffinfo": {42112: '<Item role="scale">0.5</Item>'}}, "GDAL_METADATA"),
        ("a.tiff", {"tiffinfo": {33550: (1.0, 1.0, 0.0)}}, "ModelPixelScale"),
        ("a.tiff", {"save_all": True, "append_images": [image]}, "2 images"),
    ):
        image.save(tmp_path / name, **options)
        with pytest.raises(InputError, match=expected_message):
            read_depth(tmp_path / name)


def write_cloud(path, points, viewpoint):
    if path.suffix == ".pcd":
        cloud = pypcd4.PointCloud.from_xyz_points(points.astype(np.float32))
        wxyz = Rotation.from_matrix(viewpoint[:3, :3]).as_quat(scalar_first=True)
        cloud.metadata.viewpoint = tuple(np.append(viewpoint[:3, 3], wxyz).tolist())
        cloud.save(path)
        return
    names = [f"{vector}{axis}" for vector in ("view_p", "x_axis", "y_axis", "z_axis") for axis in "xyz"]
    lines = ["ply", f"format {'ascii' if 'ascii' in path.name else 'binary_little_endian'} 1.0"]
    lines += [
        f"element vertex {len(points)}",
        *(f"property float {axis}" for axis in "xyz"),
        "element camera 1",
    ]
    lines += [*(f"property float {name}" for name in names), "end_header\n"]
    camera = np.vstack(
        [viewpoint[:3, 3], viewpoint[:3, :3].T if "meshlab" in path.name else viewpoint[:3, :3]]
    )
    rows = [*points, camera.ravel()]
    text = "\n".join(" ".join(map(str, row)) for row in rows).encode() if "ascii" in path.name else b""
    path.write_bytes(
        "\n".join(lines).encode() + (text or np.vstack([points, camera]).astype("<f4").tobytes())
    )


@pytest.mark.parametrize("name", ["a.pcd", "a.ply", "ascii.ply", "meshlab.ply"])
@pytest.mark.parametrize("is_sensor_frame", [False, True])
def test_viewpoint_is_applied(tmp_path, frame, name, is_sensor_frame):
    points = INTRINSICS.unproject_depth(frame.depth)[frame.depth > 0][::13]
    for viewpoint in (frame.world_from_camera, make_transform((0.3, 0.2, -0.1)), np.diag([1.0, -1, -1, 1])):
        input_from_camera = np.eye(4) if is_sensor_frame else viewpoint
        write_cloud(tmp_path / name, transform_points(input_from_camera, points), viewpoint)
        scan = read_scan(tmp_path / name)
        assert np.allclose(scan.points, points, atol=1e-4)
        assert np.allclose(scan.camera_from_input, invert_transform(input_from_camera), atol=1e-4)
