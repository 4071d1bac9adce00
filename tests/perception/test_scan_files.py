import json

import cv2
import numpy as np
import pypcd4
import pytest
import trimesh
from PIL import Image

from tidygym.geometry import Box, invert_transform, transform_points

INTRINSICS_OPTION = ("--intrinsics", 580, 580, 319.5, 239.5)
CAMERA_MATRIX = [580, 0, 319.5, 0, 580, 239.5, 0, 0, 1]
CAMERA_FILES = {
    "native.json": json.dumps({"version": 1, "intrinsics": INTRINSICS_OPTION[1:], "image_size": [640, 480]}),
    "ros.yaml": f"image_width: 640\nimage_height: 480\ncamera_matrix:\n  rows: 3\n  cols: 3\n  data: {CAMERA_MATRIX}\n",
    "echoed.yaml": f"height: 480\nwidth: 640\nk: {CAMERA_MATRIX}\n---\n",
    "camera.json": '\ufeff{"fx": 580, "fy": 580, "cx": 319.5, "cy": 239.5, "depth_scale": 1.0}',
    "scene_camera.json": json.dumps(
        {"2": {"cam_K": [1] * 9}, "3": {"cam_K": CAMERA_MATRIX, "depth_scale": 1.0}}
    ),
    "open3d.json": json.dumps(
        {"width": 640, "height": 480, "intrinsic_matrix": [580, 0, 0, 0, 580, 0, 319.5, 239.5, 1]}
    ),
}


@pytest.fixture(scope="module")
def frame(render_frame):
    return render_frame()


@pytest.fixture
def depth_path(tmp_path, frame):
    cv2.imwrite(str(tmp_path / "000003.png"), np.rint(1000 * frame.depth).astype(np.uint16))
    return tmp_path / "000003.png"


def assert_volumes_match(result, world_from_input, true_volumes):
    world_from_result = world_from_input @ invert_transform(np.array(result["world_from_camera"]))
    boxes = [Box.from_json(volume).apply_transform(world_from_result) for volume in result["volumes"]]
    assert world_from_result[2, 2] > 0.9998 and all(
        max(box.compute_iou(detected_box) for detected_box in boxes) > 0.8 for box in true_volumes
    )


@pytest.mark.parametrize(
    "name", ["a.png", "a.pgm", "a.tiff", "tiefe ä.TIF", "a.npy", "metres.npy", "metres.tiff", "tum.png"]
)
def test_depth_image_formats_are_supported(run_cli, tmp_path, frame, true_volumes, name):
    path, scale = tmp_path / name, 5000 if "tum" in name else 1000
    image = (
        np.where(frame.depth > 0, frame.depth, np.nan)
        if "metres" in name
        else np.rint(scale * frame.depth).astype(np.uint16)
    )
    np.save(path, image) if name.endswith("npy") else path.write_bytes(cv2.imencode(path.suffix, image)[1])
    status, result, _ = run_cli(
        "detect", "storage", path, *INTRINSICS_OPTION, *("--depth-scale", scale) * ("tum" in name)
    )
    assert status == 0
    assert_volumes_match(result, frame.world_from_camera, true_volumes)


@pytest.mark.parametrize("name", ["a.npz", "a.ply", "a.pcd", "organised.npy", "opengl.ply", "level.npz"])
def test_point_cloud_formats_are_supported(run_cli, tmp_path, frame, true_volumes, name):
    organised_cloud = frame.intrinsics.unproject_depth(np.where(frame.depth > 0, frame.depth, np.nan))
    path = tmp_path / name
    input_from_camera = np.diag([1.0, -1, -1, 1]) if "opengl" in name else np.eye(4)
    if "level" in name:
        input_from_camera[:3, :3] = frame.world_from_camera[:3, :3]
    points = transform_points(
        input_from_camera, np.random.default_rng(0).permutation(organised_cloud[frame.depth > 0])[:50_000]
    )
    if name.endswith("npz"):
        np.savez(path, pc=np.hstack([points, 0 * points]))
    elif name.endswith("ply"):
        trimesh.PointCloud(points).export(path)
    elif name.endswith("pcd"):
        pypcd4.PointCloud.from_xyz_points(organised_cloud.reshape(-1, 3)).save(path)
    else:
        np.save(path, organised_cloud)
    status, result, _ = run_cli("detect", "storage", path, *("--up", "z") * ("level" in name))
    assert status == 0 and ("level" not in name or np.allclose(result["world_from_camera"], np.eye(4)))
    assert_volumes_match(result, frame.world_from_camera @ invert_transform(input_from_camera), true_volumes)


@pytest.mark.parametrize("name", CAMERA_FILES)
def test_camera_file_is_equivalent_to_intrinsics_option(run_cli, depth_path, name):
    depth_path.with_name(name).write_text(CAMERA_FILES[name])
    assert (
        run_cli("detect", "storage", depth_path, "--camera", depth_path.with_name(name))[1]
        == run_cli("detect", "storage", depth_path, *INTRINSICS_OPTION)[1]
    )


def test_command_uses_known_pose_and_reports_image_and_placement(run_cli, depth_path, frame, true_volumes):
    camera_path = depth_path.with_name("camera.json")
    camera_path.write_text(
        json.dumps(
            {"intrinsics": INTRINSICS_OPTION[1:], "world_from_camera": frame.world_from_camera.tolist()}
        )
    )
    _, result, _ = run_cli(
        "detect",
        "storage",
        depth_path,
        "--camera",
        camera_path,
        "--fit",
        0.08,
        0.08,
        0.1,
        "--out",
        depth_path.with_name("o.png"),
    )
    assert (
        np.allclose(result["world_from_camera"], frame.world_from_camera)
        and Image.open(result["picture"]).width == 1280
    )
    assert any(
        volume["fit"] and true_volumes[2].contains_points(np.array(volume["fit"]["center"]))
        for volume in result["volumes"]
    )


@pytest.mark.parametrize(
    ("image", "options", "expected_message"),
    [
        (np.full((480, 640), 90, np.uint8), INTRINSICS_OPTION, "8-bit"),
        (np.full((480, 640, 3), 90, np.uint8), INTRINSICS_OPTION, "colour"),
        (np.full((480, 640, 3), 900, np.uint16), INTRINSICS_OPTION, "colour"),
        (np.zeros((480, 640), np.uint16), INTRINSICS_OPTION, "empty frame"),
        (np.full((240, 320), 900, np.uint16), INTRINSICS_OPTION, "another resolution"),
        (np.full((20, 5000), 900, np.uint16), INTRINSICS_OPTION, "limit"),
        (None, (), "needs intrinsics"),
        (None, ("--intrinsics", 0, 0, 320, 240), "positive"),
        (None, ("--intrinsics", "nan", 500, 320, 240), "positive"),
        (None, ("--intrinsics", 0.9, 0.9, 320, 240), "field of view"),
        (None, (*INTRINSICS_OPTION, "--depth-scale", 1), "--depth-scale"),
        (None, (*INTRINSICS_OPTION, "--depth-scale", 200), "--depth-scale"),
        (None, (*INTRINSICS_OPTION, "--depth-scale", 1e6), "--depth-scale"),
        (None, (*INTRINSICS_OPTION, "--depth-scale", 0), "positive"),
        (None, (*INTRINSICS_OPTION, "--min-score", 50), "min_score"),
        (None, (*INTRINSICS_OPTION, "--model", __file__), "'.onnx'"),
    ],
)
def test_invalid_depth_or_options_are_rejected(run_cli, depth_path, image, options, expected_message):
    if image is not None:
        cv2.imwrite(str(depth_path), image)
    status, _, stderr = run_cli("detect", "storage", depth_path, *options)
    assert status == 2 and expected_message in stderr


@pytest.mark.parametrize("suffix", [".png", ".tiff", ".npy", ".npz", ".ply", ".pcd"])
def test_truncated_files_are_rejected(run_cli, depth_path, suffix):
    path = depth_path.with_name(f"bad{suffix}")
    path.write_bytes(depth_path.read_bytes()[:3000])
    status, _, stderr = run_cli("detect", "storage", path, *INTRINSICS_OPTION)
    assert status == 2 and "damaged" in stderr


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("{", "parsed"),
        ("[]", "no keys"),
        ('{"fx": 500}', "'fy'"),
        ('{"intrinsics": [1, 2]}', "fx, fy"),
        ('{"intrinsics": [580, 580, 320, 240], "units_per_meter": 5000}', "did you mean"),
        ('{"intrinsics": [580, 580, 320, 240], "image_size": [1280, 720]}', "is for images of"),
    ],
)
def test_invalid_camera_files_are_rejected(run_cli, depth_path, text, expected_message):
    depth_path.with_name("camera.json").write_text(text)
    assert (
        expected_message
        in run_cli("detect", "storage", depth_path, "--camera", depth_path.with_name("camera.json"))[2]
    )
