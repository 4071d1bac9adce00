from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tidygym.assets import stage
from tidygym.assets.materials import Material
from tidygym.assets.procedural.builder import Builder
from tidygym.camera import Frame
from tidygym.cell import Cell
from tidygym.datasets.labelling import SampleRenderer
from tidygym.datasets.settings import Settings
from tidygym.datasets.source import Source
from tidygym.errors import InputError
from tidygym.evaluation.perception.objects import score_objects
from tidygym.geometry import make_transform
from tidygym.perception.objects import detect_objects, load_default_detector
from tidygym.perception.objects.unknown import find_unknown_objects
from tidygym.perception.rectangles import apply_soft_nms, compute_iou_matrix
from tidygym.perception.table import fit_table_plane
from tidygym.render.sensor import SENSORS
from tidygym.scene import Body, Scene

KINECT = SENSORS["kinect_v1"]
INTRINSICS_OPTION = ("--intrinsics", 580, 580, 319.5, 239.5)


@pytest.fixture(scope="module")
def samples():
    return list(islice(Source(Settings("tabletop", 3, "val", views=1)), 16))


def render_table(*bodies):
    scene = Scene(stage.room(Cell()), bodies, stage.camera_pose(Cell()))
    return SampleRenderer(0, "val", KINECT, KINECT.intrinsics, np.random.default_rng(0)).render_object_sample(
        scene, include_models=False
    )


def test_bundled_detector_accuracy_with_and_without_depth(samples):
    metrics = score_objects(load_default_detector(), samples)
    # Published: 0.936, 0.873 and 0.835. The limits are two standard errors lower, for about 120 objects.
    assert metrics["map_50"] > 0.9 and metrics["class_miou"] > 0.82 and metrics["affordance_miou"] > 0.775
    rgb_samples = [replace(sample, frame=Frame.of_photo(sample.frame.rgb)) for sample in samples[:8]]
    metrics = score_objects(load_default_detector(), rgb_samples)
    # Without depth, on these 60 or so objects in furnished rooms, it reaches 0.87, 0.64, 0.61 and 0.75.
    assert metrics["map_50"] > 0.84 and metrics["class_miou"] > 0.62 and metrics["affordance_miou"] > 0.58
    assert metrics["f1_any_category"] > 0.72


def test_frame_with_stray_depth_readings_is_treated_as_a_photo(samples):
    frame = samples[1].frame
    is_kept = np.random.default_rng(0).random(frame.depth.shape) < 0.005
    actual, expected = (
        detect_objects(replace(frame, depth=frame.depth * mask)) for mask in (is_kept, np.zeros_like(is_kept))
    )
    assert [item.score for item in actual.objects] == [item.score for item in expected.objects] != []
    assert np.array_equal(actual.instances, expected.instances)


def test_empty_table_and_blank_image_give_no_detections():
    assert detect_objects(render_table().frame).objects == []
    assert detect_objects(Frame.of_photo(np.full((300, 200, 3), 128, np.uint8))).objects == []


def test_unknown_object_is_detected_from_depth():
    builder = Builder()
    for step in range(3):
        builder.add_box(
            make_transform((0.02 * step, 0, 0.02 * step), yaw=step),
            (0.09, 0.04, 0.04),
            Material(222, 205, 175),
        )
    sample = render_table(
        Body(builder.build_object("stairs", "object", 1, upright=True), make_transform((0.1, 0, 0.04)))
    )
    (mask,) = find_unknown_objects(
        sample.frame, fit_table_plane(sample.frame), np.zeros((480, 640), np.uint8)
    )
    assert (mask & (sample.instances > 0)).sum() > 0.85 * (mask | (sample.instances > 0)).sum()
    assert (
        compute_iou_matrix(detect_objects(sample.frame).objects[0].box, np.array(sample.objects[0].box)) > 0.9
    )


@pytest.mark.parametrize("size", [(1920, 1440), (480, 360)])
def test_boxes_and_masks_use_input_image_coordinates(samples, size):
    frame = samples[1].frame
    detections = detect_objects(Frame.of_photo(np.asarray(Image.fromarray(frame.rgb).resize(size))))
    top_detection = detections.objects[0]
    expected_boxes = np.array([instance.box for instance in samples[1].objects])
    assert compute_iou_matrix(top_detection.box * 640 / size[0], expected_boxes).max() > 0.9
    rows, columns = np.nonzero(detections.instances == top_detection.id)
    assert [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1] == pytest.approx(
        top_detection.box, abs=2
    )


def test_rgba_and_exif_rotated_images_match_rgb_and_greyscale_is_supported(run_cli, samples, tmp_path):
    image, exif = Image.fromarray(samples[1].frame.rgb), Image.Exif()
    exif[274] = 6
    image.save(tmp_path / "plain.png")
    image.convert("RGBA").save(tmp_path / "rgba.png")
    image.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned é.PNG", "png", exif=exif)
    image.convert("L").save(tmp_path / "grey.png")
    baseline, rgba, rotated, grey = (
        run_cli("detect", "objects", tmp_path / name)[1]["objects"]
        for name in ("plain.png", "rgba.png", "turned é.PNG", "grey.png")
    )
    assert baseline == rgba == rotated and len(baseline) >= 4 and abs(len(grey) - len(baseline)) <= 2


def test_command_reads_depth_and_writes_image_and_masks(run_cli, samples, tmp_path, save_frame):
    rgb, depth = save_frame(samples[2].frame)
    output_options = ("--out", tmp_path / "o.png", "--masks", tmp_path / "m.npz")
    status, result, _ = run_cli(
        "detect", "objects", rgb, "--depth", depth, *INTRINSICS_OPTION, *output_options
    )
    assert status == 0 and Image.open(tmp_path / "o.png").size == (1600, 600)
    assert set(np.unique(np.load(tmp_path / "m.npz")["instances"])) == {
        0,
        *(entry["id"] for entry in result["objects"]),
    }


def test_command_writes_masks_at_the_size_of_the_input_image(run_cli, samples, tmp_path):
    Image.fromarray(samples[2].frame.rgb).resize((960, 720)).save(tmp_path / "large.jpg")
    run_cli("detect", "objects", tmp_path / "large.jpg", "--masks", tmp_path / "m.npz")
    assert [image.shape for image in np.load(tmp_path / "m.npz").values()] == [(720, 960)] * 2


def test_invalid_input_is_reported(run_cli, samples, tmp_path, save_frame):
    rgb, depth = save_frame(samples[0].frame)
    Image.open(depth).resize((320, 240), Image.Resampling.NEAREST).save(tmp_path / "small.png")
    (tmp_path / "cut.png").write_bytes(rgb.read_bytes()[:3000])
    for arguments, expected_message in (
        ((rgb, "--depth", tmp_path / "small.png", *INTRINSICS_OPTION), "640 × 480 but"),
        ((rgb, "--depth", depth), "needs intrinsics"),
        ((rgb, "--depth", rgb, *INTRINSICS_OPTION), "not depth"),
        ((depth,), "give the colour image"),
        ((tmp_path / "cut.png",), "cut short"),
        ((tmp_path / "none.png",), "does not exist"),
        ((rgb, "--out", rgb), "overwrite"),
        ((rgb, "--model", rgb), "not an ONNX model"),
    ):
        status, result, _ = run_cli("detect", "objects", *arguments)
        assert status == 2 and expected_message in result["error"]
    with pytest.raises(InputError, match="uint8 colour"):
        detect_objects(replace(samples[0].frame, rgb=samples[0].frame.rgb / 255))


xywh_boxes = st.tuples(st.floats(0, 100), st.floats(0, 100), st.floats(1, 50), st.floats(1, 50))


@given(st.lists(st.tuples(xywh_boxes, st.floats(0.01, 1)), min_size=1, max_size=8))
def test_soft_nms_keeps_top_score_and_decays_only_overlapping_boxes(scored_boxes):
    boxes = np.array([(x, y, x + w, y + h) for (x, y, w, h), _ in scored_boxes])
    scores = np.array([score for _, score in scored_boxes])
    decayed_scores, ious = (
        apply_soft_nms(boxes, scores, np.zeros(len(boxes)), 0.5),
        compute_iou_matrix(boxes, boxes),
    )
    assert (
        decayed_scores.max() == scores.max()
        and (decayed_scores > 0).all()
        and (decayed_scores <= scores).all()
    )
    assert (decayed_scores == scores)[(ious > 0).sum(axis=1) == 1].all()
    assert np.allclose(ious, ious.T) and np.allclose(np.diag(ious), 1)
    assert (apply_soft_nms(boxes, scores, np.arange(len(scored_boxes)), 0.5) == scores).all()


def test_soft_nms_matches_gaussian_decay_formula():
    boxes = np.array([(0, 0, 30, 100), (10, 0, 40, 100)])
    assert apply_soft_nms(boxes, np.array([0.9, 0.8]), np.zeros(2), 0.5) == pytest.approx(
        [0.9, 0.8 * np.exp(-(0.5**2) / 0.5)]
    )
