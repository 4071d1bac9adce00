import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tidygym.camera import Intrinsics
from tidygym.datasets.labelled_scans import LabelledScan, open_labelled_scans
from tidygym.datasets.settings import Settings
from tidygym.datasets.source import Source
from tidygym.errors import InputError
from tidygym.evaluation.perception.storage import PrecisionRecallCurve, score_storage
from tidygym.geometry import Box, invert_transform, transform_points
from tidygym.perception.scan import Scan
from tidygym.perception.storage import detect_storage, load_detector
from tidygym.perception.storage.dense import WEIGHTS_PATH
from tidygym.perception.storage.detector import Proposal
from tidygym.perception.storage.free_space import FreeSpace


@pytest.mark.parametrize("size", [(640, 480), (320, 240), (1280, 720), (512, 424)])
def test_bookcase_is_detected_at_any_resolution(render_frame, true_volumes, size):
    volumes = detect_storage(render_frame(size=size, camera_position=(0.5, -2.8, 1.45))).volumes
    assert len(volumes) == 4 and all(
        max(box.compute_iou(volume.box) for volume in volumes) > 0.8 for box in true_volumes
    )


def test_empty_room_gives_no_volumes_and_empty_frame_raises(render_frame):
    frame = render_frame(has_bookcase=False)
    assert detect_storage(frame).volumes == []
    with pytest.raises(InputError, match="empty"):
        detect_storage(replace(frame, depth=0 * frame.depth))


@settings(max_examples=25)
@given(st.floats(-1.0, 1.0), st.floats(0.5, 1.9), st.floats(-0.35, 0.35), st.booleans())
def test_gravity_is_estimated_with_or_without_visible_floor(
    render_frame, camera_x, camera_height, roll, is_close_up
):
    frame = render_frame(
        (camera_x, -1.1 if is_close_up else -2.2, camera_height), (0, 0, 1.0 if is_close_up else 0.7), roll
    )
    world_from_camera = Scan.of_depth(frame.depth, frame.intrinsics).world_from_camera
    assert np.degrees(np.arccos(min(world_from_camera[2, :3] @ frame.world_from_camera[2, :3], 1))) < 1


def test_free_space_contains_only_observed_empty_voxels(render_frame, true_volumes):
    scan = Scan.from_frame(render_frame(camera_position=(0.1, -1.5, 0.85), target=(0, 0, 0.7)))
    free_space = FreeSpace.from_scan(true_volumes[1], scan)
    carton = Box.from_bounds((-0.36, -0.13, 0.5), (-0.02, 0.13, 0.75))
    assert (
        0.48 < free_space.free_fraction < 0.6
        and free_space.find_largest_box().size[0] > 0.35
        and free_space.find_largest_box().compute_iou(carton) < 0.01
    )
    placement = free_space.fit((0.1, 0.3, 0.2))
    assert (
        placement.compute_iou(carton) == 0
        and true_volumes[1].contains_points(placement.compute_corners(), 1e-6).all()
        and placement.bottom_z == pytest.approx(0.5)
    )
    assert free_space.fit((0.5, 0.1, 0.1)) is None and free_space.fit((0.1, 0.1, 0.5)) is None
    assert FreeSpace.from_scan(Box.from_bounds((-0.3, 0.4, 0.5), (0.3, 0.8, 0.9)), scan).free_fraction == 0, (
        "volume behind the wall is unobserved"
    )


def test_free_regions_are_disjoint_and_on_both_sides_of_an_object():
    volume, heights = Box.from_bounds((0, 0, 0), (0.6, 0.3, 0.4)), np.full((40, 20), 0.4)
    heights[10:20], heights[:3] = 0, 0.05
    regions = FreeSpace(volume, heights).find_regions()
    expected_bounds = [[(0.3, 0, 0), (0.6, 0.3, 0.4)], [(0.045, 0, 0), (0.15, 0.3, 0.4)]]
    assert np.array([box.bounds for box in regions]) == pytest.approx(np.array(expected_bounds))


@pytest.mark.parametrize(("camera_height", "expected_count"), [(0.5, 1), (1.4, 0)])
def test_plane_that_fills_the_view_is_a_table_only_if_the_camera_is_near(
    render_frame, camera_height, expected_count
):
    frame = render_frame((0, -5, camera_height), (0, -5 + 0.9 * camera_height, 0), has_bookcase=False)
    volumes = detect_storage(Scan.of_depth(frame.depth, frame.intrinsics)).volumes
    assert [volume.box.bottom_z for volume in volumes] == pytest.approx([-0.5] * expected_count, abs=0.01)


@pytest.mark.parametrize("name", ["test20", "test45", "learn30"])
def test_real_table_that_fills_the_view_has_one_volume_with_free_space(real_data_directory, name):
    depth, labels = (
        np.asarray(Image.open(real_data_directory / "osd" / kind / f"{name}.png"))
        for kind in ("depth", "labels")
    )
    intrinsics = Intrinsics(640, 480, 525, 525, 319.5, 239.5)
    detections = detect_storage(Scan.of_depth(depth / 1000, intrinsics))
    (volume,) = detections.volumes
    points = intrinsics.unproject_depth(depth / 1000)[(labels == 1) & (depth > 0)]
    points = transform_points(invert_transform(volume.box.pose) @ detections.world_from_camera, points)
    assert np.ptp(points[:, :2], axis=0) == pytest.approx(volume.box.size[:2], abs=0.08)
    assert np.median(points, axis=0)[2] == pytest.approx(-0.25, abs=0.005) and volume.free.fit(
        (0.1, 0.1, 0.1)
    )


def test_average_precision_matches_worked_example():
    curve = PrecisionRecallCurve.from_outcomes([(0.9, True), (0.6, True), (0.8, False), (0.3, False)], 4)
    assert curve.average_precision == pytest.approx(0.25 + 0.25 * 2 / 3) and curve.get_operating_point(
        0.7
    ) == (0.5, 0.25)


def test_duplicates_are_false_positives_and_ignored_boxes_are_excluded(render_frame, true_volumes):
    class StubDetector:
        classes = ("storage",)

        def __call__(self, scan, min_score):
            return [
                Proposal(true_volumes[index], confidence)
                for index, confidence in ((3, 0.95), (0, 0.9), (0, 0.8), (1, 0.7))
            ]

    labelled_scan = LabelledScan(
        Scan.from_frame(render_frame()), [(box, "storage") for box in true_volumes[:3]], true_volumes[3:]
    )
    assert score_storage(StubDetector(), [labelled_scan], True).compute_summary()["ap_50"] == pytest.approx(
        1 / 3 + 1 / 3 * 2 / 3
    )


def test_bundled_detector_accuracy_on_paper_protocol():
    source = Source(Settings("storage", seed=9, split="val", kind="paper"))
    summary = score_storage(
        load_detector(), (LabelledScan.from_sample(source[i][0]) for i in range(80))
    ).compute_summary()
    # Published: 0.983 and 0.964. The limits are two standard errors lower, for about 260 volumes.
    assert summary["ap_25"] > 0.965 and summary["ap_50"] > 0.94 and WEIGHTS_PATH.stat().st_size < 8e6


def test_bundled_detector_accuracy_on_real_frames(real_data_directory):
    summary = score_storage(
        load_detector(), open_labelled_scans(real_data_directory / "frames", None)
    ).compute_summary()
    # Published for these same frames: 1.0 and 0.722. Losing one of the nine volumes costs about 0.11.
    assert summary["ap_25"] > 0.95 and summary["ap_50"] > 0.7


def test_score_command_writes_precision_recall_plot(run_cli, tmp_path):
    assert (
        run_cli(
            "generate", "storage", "--scenes", 2, "--split", "test", "--jobs", 1, "--out", tmp_path / "data"
        )[0]
        == 0
    )
    status, result, _ = run_cli(
        "score", "storage", tmp_path / "data" / "native", "--out", tmp_path / "plot.png"
    )
    assert status == 0
    image = np.asarray(Image.open(result["plot"]))
    axes_region = image[:, : image.shape[1] // 2]
    assert (np.ptp(axes_region, axis=2) > 100).sum() > 100, "expected coloured curves inside the axes"


def test_detection_imports_neither_torch_nor_simulator():
    code = (
        "import sys, numpy as np; from tidygym.perception.storage import detect_storage, Scan;"
        "detect_storage(Scan.from_point_cloud(np.random.default_rng(0).random((900, 3)) + (0, 0, 2)));"
        "assert not {'torch', 'pybullet', 'open3d'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
