from dataclasses import replace
from functools import partial
from itertools import islice

import cv2
import numpy as np
import pytest
from changes import is_list_correct, map_to_labels
from hypothesis import given, settings
from hypothesis import strategies as st
from image_perturbations import PERTURBATIONS
from PIL import Image
from real_images import read_osd_frame

from tidygym.assets import stage
from tidygym.assets.layout import compute_resting_pose
from tidygym.assets.procedural.families import build_procedural_shape
from tidygym.camera import Frame
from tidygym.cell import Cell
from tidygym.datasets.labelling import SampleRenderer
from tidygym.datasets.settings import Settings
from tidygym.datasets.source import Source
from tidygym.evaluation.perception.changes import score_changes
from tidygym.geometry import make_look_at_pose, make_transform
from tidygym.perception.changes import compare_frames, detect_changes
from tidygym.perception.changes.alignment import apply_homography, estimate_image_motion
from tidygym.perception.changes.segments import SegmentedFrame
from tidygym.perception.masks import compute_mask_extents
from tidygym.perception.objects import DetectedObject, ObjectDetections
from tidygym.render.sensor import SENSORS
from tidygym.scene import Body, Scene

KINECT = SENSORS["kinect_v1"]
CAMERA_POSE = make_look_at_pose((0, 0.85, 0.75), (0, 0, 0))
PERTURBED_CAMERA_POSE = CAMERA_POSE @ make_transform((0.006, -0.004, 0.003), 0.008, -0.008, 0.006)
MUG, OTHER_MUG, BOTTLE, PLATE, POT = (
    build_procedural_shape(name, "val", index)
    for name, index in (("mug", 0), ("mug", 3), ("bottle", 2), ("plate", 1), ("pot", 2))
)


@pytest.fixture(scope="module")
def pairs():
    return [Source(Settings("pairs", 6, "val"))[index] for index in range(16)]


def render_table(placements, pose=CAMERA_POSE, with_depth=True):
    bodies = [
        Body(shape, compute_resting_pose(shape, *(*position, 0)[:3]))
        for shape, position in placements.items()
    ]
    sample_renderer = SampleRenderer(0, "val", KINECT, KINECT.intrinsics, np.random.default_rng(0))
    frame = sample_renderer.render_object_sample(
        Scene(stage.room(Cell()), bodies, pose), include_models=False
    ).frame
    return frame if with_depth else Frame.of_photo(frame.rgb)


def detect_moves(before, after, with_depth=True):
    moves = detect_changes(
        render_table(before, with_depth=with_depth), render_table(after, PERTURBED_CAMERA_POSE, with_depth)
    ).moves
    return [(move.object.category, move.relation, move.target and move.target.category) for move in moves]


def segment_frame(frame, instances):
    """Return `frame` with the masks in `instances` as detections that have no class and no affordances."""
    extents = compute_mask_extents(instances, int(instances.max()))
    objects = [
        DetectedObject(int(index), "object", 0.9, extents[index, :4].astype(float), np.ones(1))
        for index in np.flatnonzero(extents[:, 4])
    ]
    masks = (instances.astype(np.uint16), np.zeros(instances.shape, np.uint8))
    return SegmentedFrame.from_detections(frame, ObjectDetections(objects, ["object"], (640, 480), masks))


def test_move_list_accuracy_with_and_without_depth(pairs):
    # Published: 0.977 and 0.913. Each limit is the 5% binomial quantile at that rate.
    assert score_changes(detect_changes, pairs)["whole_list"] >= 15 / 16
    rgb_pairs = [
        [replace(view, frame=Frame.of_photo(view.frame.rgb)) for view in pair] for pair in pairs[:10]
    ]
    correct_scenes = (pair for pair in rgb_pairs if not score_changes(detect_changes, [pair])["wrong"])
    assert len(list(islice(correct_scenes, 8))) == 8


@pytest.mark.parametrize(("method", "min_accuracy"), [("geometric", 4 / 10), ("network", 8 / 10)])
def test_relation_accuracy_of_paper_methods(pairs, method, min_accuracy):
    # Published: 0.607 and 0.937. Each limit is the 5% binomial quantile at that rate.
    assert score_changes(partial(detect_changes, method=method), pairs[:10])["relations"] >= min_accuracy


@pytest.mark.parametrize("with_depth", [True, False])
def test_camera_shake_is_ignored_and_removal_is_detected(with_depth):
    placements = {MUG: (-0.2, 0), BOTTLE: (0, -0.1), PLATE: (0.2, 0.1)}
    assert detect_moves(placements, placements, with_depth) == []
    assert detect_moves(placements, {MUG: (-0.2, 0), PLATE: (0.2, 0.1)}, with_depth) == [
        ("bottle", "removed", None)
    ]
    assert detect_moves({}, {}, with_depth) == []


@pytest.mark.parametrize("name", PERTURBATIONS)
def test_unstable_detections_in_perturbed_image_cause_no_move(pairs, name):
    sample = pairs[0][0]
    perturbed = PERTURBATIONS[name](sample.frame, np.random.default_rng(1))
    # Miss the first object, split the others, and add a detection on the bare table.
    unstable_ids = np.where(sample.instances > 1, sample.instances + 20 * (np.arange(640) // 20 % 2), 0)
    unstable_ids[225:255, 305:335] = 50
    for convert in (lambda frame: frame, lambda frame: Frame.of_photo(frame.rgb)):
        before = segment_frame(convert(sample.frame), sample.instances)
        assert compare_frames(before, segment_frame(convert(perturbed), unstable_ids)).moves == []


def test_depth_shows_supports_of_objects_without_class(pairs):
    instances = {view.frame: view.instances for pair in pairs for view in pair}

    def run_detector(*frames):
        return compare_frames(*(segment_frame(frame, instances[frame]) for frame in frames))

    assert {move.relation for pair in pairs[:8] for move in pair[0].moves} == {"to", "in", "on"}
    assert score_changes(run_detector, pairs[:8])["whole_list"] >= 6 / 8


@pytest.mark.parametrize(
    ("names", "expected_moves"),
    [
        (("learn11", "learn12"), [(3, None, ["removed"]), (None, 3, ["added"])]),
        (("test9", "test10"), [(3, 3, ["to"])]),
        (("test14", "test15"), [(None, 2, ["added"])]),
    ],
    ids=["replaced", "turned", "occluded"],
)
def test_real_pair(real_data_directory, names, expected_moves):
    directory = real_data_directory / "osd"
    changes = detect_changes(*(read_osd_frame(directory, name) for name in names))
    assert is_list_correct(map_to_labels(changes, directory, names), expected_moves)


@settings(max_examples=8)
@given(st.floats(-30, 30), st.floats(-30, 30), st.floats(-2, 2), st.floats(0.5, 1.2))
def test_image_motion_is_recovered_at_any_exposure(pairs, x, y, degrees, gain):
    rgb, points = pairs[0][0].frame.rgb, np.array([(160.0, 120), (480, 360)])
    matrix = cv2.getRotationMatrix2D((320, 240), degrees, 1) + [(0, 0, x), (0, 0, y)]
    moved = cv2.warpAffine(cv2.convertScaleAbs(rgb, alpha=gain), matrix, (640, 480))
    expected = points @ matrix[:, :2].T + matrix[:, 2]
    assert apply_homography(estimate_image_motion(rgb, moved), points) == pytest.approx(expected, abs=1)


@pytest.mark.parametrize("with_depth", [True, False])
def test_swap_requires_temporary_placement(with_depth):
    before, after = ({MUG: (x, 0), OTHER_MUG: (-x, 0), PLATE: (0, 0.2)} for x in (0.15, -0.15))
    assert [relation for _, relation, _ in detect_moves(before, after, with_depth)] == ["aside", "to", "to"]


def test_support_is_cleared_before_reuse():
    before = {PLATE: (0, 0), MUG: (0, 0, 0.005), BOTTLE: (0.25, 0)}
    after = {PLATE: (0, 0), BOTTLE: (0, 0, 0.005), MUG: (-0.25, 0.1)}
    assert detect_moves(before, after) == [("mug", "to", None), ("bottle", "on", "plate")]


def test_object_occluded_by_container_is_reported_inside():
    jar = build_procedural_shape("jar", "val", 2)
    before, after = {POT: (0, 0), jar: (0.25, 0), PLATE: (-0.25, 0)}, {POT: (0, 0), PLATE: (-0.25, 0)}
    assert [move[1:] for move in detect_moves(before, after)] == [("in", "pot")]


def test_command_reports_moves_and_rejects_mismatched_images(run_cli, pairs, tmp_path, save_frame):
    (before, before_depth), (after, after_depth) = (
        save_frame(view.frame, str(view.view)) for view in pairs[0]
    )
    depth_options = ("--depth", before_depth, after_depth, "--intrinsics", 580, 580, 319.5, 239.5)
    status, result, _ = run_cli(
        "detect", "changes", before, after, *depth_options, "--out", tmp_path / "o.png"
    )
    categories = {instance.id: instance.category for instance in pairs[0][0].objects} | {None: None}
    assert status == 0 and {
        (move["object"], move["relation"], move["target"]) for move in result["moves"]
    } == {(categories[move.object], move.relation, categories[move.target]) for move in pairs[0][0].moves}
    Image.open(after).resize((320, 240)).save(tmp_path / "small.png")
    assert "of one size" in run_cli("detect", "changes", before, tmp_path / "small.png")[1]["error"]
    for other_pair in pairs[1:4]:
        assert (
            "different scenes"
            in run_cli("detect", "changes", before, save_frame(other_pair[0].frame, "other")[0])[1]["error"]
        )
