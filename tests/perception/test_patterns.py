import json
from itertools import islice

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from object_patterns import create_true_detections, render_sample
from PIL import Image

from tidygym.camera import Frame
from tidygym.datasets.labelled_images import open_labelled_groups
from tidygym.datasets.settings import Settings
from tidygym.datasets.source import Source
from tidygym.evaluation.perception.patterns import score_patterns
from tidygym.perception.patterns import detect_patterns
from tidygym.perception.patterns.distances import compute_paper_distances
from tidygym.perception.patterns.repetition import has_vertical_repetition
from tidygym.perception.patterns.tilt_correction import correct_box_tilt

BLANK_FRAME = Frame.of_photo(np.zeros((2000, 3000, 3), np.uint8))


def create_box_row(widths, x=10, y=10, height=200):
    ends = x + np.cumsum(widths)
    return [[end - width, y, end, y + height] for end, width in zip(ends.tolist(), widths, strict=True)]


def detect_groups(boxes, **options):
    return sorted(
        (group.pattern, group.members) for group in detect_patterns(BLANK_FRAME, boxes, **options).groups
    )


@given(st.lists(st.integers(5, 60), min_size=2, max_size=14), st.floats(0.1, 3))
def test_rows_and_stacks_are_grouped_at_any_thickness_and_scale(widths, scale):
    boxes, all_indices = np.array(create_box_row(widths)) * scale, tuple(range(len(widths)))
    assert detect_groups(boxes) == [("shelved", all_indices)]
    assert detect_groups(boxes[:, [1, 0, 3, 2]] / 2) == [("stacked", all_indices)]


def test_neighbour_grouping_handles_failure_cases_of_paper_grouping():
    mixed_widths = create_box_row([40, 42, 8, 9, 45, 40])
    two_shelves = create_box_row([30] * 4) + create_box_row([30] * 4, y=225)
    assert (
        detect_groups(mixed_widths)
        == [("shelved", (0, 1, 2, 3, 4, 5))]
        != detect_groups(mixed_widths, grouping="paper")
    )
    assert (
        detect_groups(two_shelves)
        == [("shelved", (0, 1, 2, 3)), ("shelved", (4, 5, 6, 7))]
        != detect_groups(two_shelves, grouping="paper")
    )
    assert detect_groups(create_box_row([30] * 5), grouping="paper") == [("shelved", (0, 1, 2, 3, 4))]


def test_paper_distance_matches_formula():
    shape_distance = -np.log(10 * 50 / (20 * 100))
    position_distance = -np.log((15 / (15 + 25) + 75 / (75 + 25)) / 2)
    assert compute_paper_distances(np.array([(0.0, 0, 20, 100), (30, 0, 40, 50)]))[0, 1] == pytest.approx(
        shape_distance + position_distance
    )


def test_covers_and_spines_form_separate_groups():
    assert detect_groups(create_box_row([25, 25, 25, 140, 135, 140])) == [
        ("displayed", (3, 4, 5)),
        ("shelved", (0, 1, 2)),
    ]


def test_face_out_books_form_a_row_across_gaps():
    boxes = [[x, 10, x + 140, 210] for x in (10, 230, 450, 1500)]
    assert detect_groups(boxes, category="book") == [("displayed", (0, 1, 2))]


def test_boxes_of_cans_and_nested_bowls_form_stacks():
    cans, bowls = (
        [[10, y, 10 + width, y + 100] for y in rows] for width, rows in ((70, (0, 95)), (150, (0, 20, 40)))
    )
    assert detect_groups(cans) == [("stacked", (0, 1))] and detect_groups(cans, category="book") == []
    (group,) = detect_patterns(BLANK_FRAME, bowls, "bowl").groups
    assert (group.pattern, group.members, group.category, group.strategy) == (
        "stacked",
        (0, 1, 2),
        "bowl",
        "lift",
    )


@pytest.mark.parametrize("scene_index", range(4))
def test_rows_and_stacks_of_unknown_objects_are_grouped_by_depth(scene_index):
    sample = render_sample(scene_index)
    (group,) = detect_patterns(sample.frame, detector=lambda _: create_true_detections(sample)).groups
    assert (group.pattern == "stacked") == (sample.groups[0].pattern == "stack")
    assert tuple(sample.objects[index].id for index in group.members) == sample.groups[0].members


def test_repetition_distinguishes_identical_copies_from_one_object():
    texture = cv2.resize(np.random.default_rng(0).integers(0, 255, (18, 8, 3), np.uint8), (48, 108))
    mask, box = np.ones((108, 48), bool), np.array([0, 0, 48, 108])
    assert has_vertical_repetition(np.tile(texture[:36], (3, 1, 1)), mask, box)
    assert not has_vertical_repetition(texture, mask, box)
    assert not has_vertical_repetition(0 * texture, mask, box)


def test_depth_corrects_box_of_leaning_book():
    depth = np.full((300, 300), 1.2, np.float32)
    corners = cv2.boxPoints(((150, 150), (30, 200), 25))
    cv2.fillPoly(depth, [corners.astype(np.int32)], 1.0)
    box = correct_box_tilt(np.concatenate([corners.min(axis=0), corners.max(axis=0)]), depth)
    assert box == pytest.approx([135, 50, 165, 250], abs=3)


def test_group_accuracy_on_generated_images():
    samples = islice(Source(Settings("books", 5, "val")), 15)
    metrics = score_patterns(lambda sample: detect_patterns(sample.frame).groups, samples)
    # The classifier was trained on smaller books. Its accuracy on these 58 groups is 0.948.
    assert metrics["area_iou"] > 0.88 and metrics["pattern_accuracy"] > 0.93 and metrics["f1"] > 0.84


def test_group_f1_on_real_photos(run_cli, real_data_directory):
    # Published for these 11 photos: 1.0 and 0.82. The detector, unlike the classifier, was trained on ten of them.
    assert run_cli("score", "patterns", real_data_directory / "books", "--given-boxes")[1]["f1"] > 0.97
    samples = open_labelled_groups(real_data_directory / "books", "test", is_legacy_split=True)
    assert score_patterns(lambda sample: detect_patterns(sample.frame).groups, samples)["f1"] > 0.8


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_command_reads_boxes_file(run_cli, tmp_path, encoding):
    Image.new("RGB", (640, 480)).save(tmp_path / "a.jpg")
    (tmp_path / "b.txt").write_text(
        json.dumps([[400, 300, 600, 330], *create_box_row([20, 30, 25])], indent=1), encoding, newline="\r\n"
    )
    result = run_cli(
        "detect", "patterns", tmp_path / "a.jpg", "--boxes", tmp_path / "b.txt", "--out", tmp_path / "o.png"
    )[1]
    assert result["groups"] == [
        {
            "pattern": "shelved",
            "category": "object",
            "box": [10, 10, 85, 210],
            "members": [1, 2, 3],
            "strategy": "tilt",
        }
    ]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("[]", None),
        ("[[1, 2", "cannot be parsed"),
        ("null", "must contain a list"),
        ('{"boxes": []}', "must contain a list"),
        ("[1, 2, 3, 4]", "box 0 must be four"),
        ("[[1, 2, 3, 4], [1, 2, 3]]", "box 1 must be four"),
        ('[[1, 2, "3", 4]]', "box 0 must be four"),
        ("[[1, 2, NaN, 4]]", "box 0 must be four"),
        ("[[100, 20, 30, 200]]", "width, height"),
        ("[[0.1, 0.2, 0.3, 0.4]]", "in pixels"),
        ("[[900, 20, 930, 200]]", "outside the 640 × 480"),
        (json.dumps([[1, 1, 5, 5]] * 3001), "limit"),
    ],
    ids=range(12),
)
def test_malformed_boxes_are_reported(run_cli, tmp_path, text, expected_message):
    Image.new("RGB", (640, 480)).save(tmp_path / "a.png")
    (tmp_path / "b.json").write_text(text)
    status, result, _ = run_cli("detect", "patterns", tmp_path / "a.png", "--boxes", tmp_path / "b.json")
    assert (
        (status == 2 and expected_message in result["error"]) if expected_message else result["groups"] == []
    )
