import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tidygym.camera import Frame
from tidygym.perception.objects import detect_objects, photos
from tidygym.perception.objects.box_segmentation import segment_box
from tidygym.perception.objects.calibration import ScoreCalibration
from tidygym.perception.objects.detections import Candidates
from tidygym.perception.photo_files import read_rgb_image
from tidygym.shape import CATEGORIES


def detect_categories(path):
    return [item.category for item in detect_objects(Frame.of_photo(read_rgb_image(path))).objects]


def test_real_cats_are_not_objects_and_a_real_bowl_of_food_is_named(real_data_directory):
    assert detect_categories(real_data_directory / "photos/000000555705.jpg") == []
    assert "bowl" in detect_categories(min((real_data_directory / "kitchens/images").iterdir()))


def create_candidates(*boxes):
    instances = np.zeros((100, 100), np.uint16)
    for instance_id, (x0, y0, x1, y1) in enumerate(boxes, 1):
        instances[y0:y1, x0:x1] = instance_id
    probabilities = np.eye(len(CATEGORIES))[[0] * len(boxes)]
    return Candidates(
        instances, np.minimum(instances, 1).astype(np.uint8), np.full(len(boxes), 0.9), probabilities
    )


@pytest.mark.parametrize(("name", "expected_scores"), [("cat", [0, 0.9]), ("dining table", [0.9, 0.9])])
def test_part_of_an_animal_is_rejected_but_an_object_on_a_table_is_not(name, expected_scores):
    candidates = create_candidates((10, 10, 20, 20), (70, 70, 90, 90))
    actual = photos._reject_parts(candidates, [(name, 0.99, np.array([0, 0, 50, 50]))])
    assert actual.scores.tolist() == expected_scores


@pytest.mark.parametrize(("probability", "is_named"), [(0.99, True), (0.85, False)])
def test_coco_detection_names_a_candidate_only_if_it_is_confident(probability, is_named):
    detection = ("banana", probability, np.array([10.0, 10, 40, 41]))
    actual = photos.PhotoStage()._add_detections(
        np.empty(0), create_candidates((10, 10, 40, 40)), [detection]
    )
    assert len(actual.scores) == 1
    assert (actual.probabilities[0, CATEGORIES.index("fruit")] > 0.6) == is_named


def test_box_segmentation_follows_colour():
    rows, columns = np.indices((120, 160))
    expected = (abs(rows - 60) < 40) & (abs(columns - rows - 20) < 14)
    rgb = np.where(expected[..., None], (200, 30, 30), (220, 220, 200)) + np.random.default_rng(0).integers(
        9, size=(120, 160, 3)
    )
    actual = segment_box(rgb.astype(np.uint8), np.array([27.0, 20, 134, 101]))
    assert (actual & expected).sum() > 0.85 * (actual | expected).sum()


@given(st.floats(0, 59), st.floats(0, 39), st.floats(0, 60), st.floats(0, 40))
def test_box_segmentation_accepts_any_box_in_the_image(x, y, width, height):
    box = np.array([x, y, min(x + width, 60), min(y + height, 40)])
    rows, columns = np.nonzero(segment_box(np.zeros((40, 60, 3), np.uint8), box))
    assert (columns > x - 3).all() and (columns < box[2] + 2).all() and (rows > y - 3).all()


@given(st.floats(0.2, 3), st.floats(-3, 3), st.floats(0.5, 4))
def test_calibration_preserves_order_and_normalisation(slope, intercept, temperature):
    calibration, probabilities = ScoreCalibration(slope, intercept, temperature), np.array([[0.1, 0.7, 0.2]])
    assert (np.diff(calibration.convert_scores(np.linspace(0.01, 0.99, 9))) > 0).all()
    actual = calibration.convert_probabilities(probabilities)
    assert actual.sum() == pytest.approx(1) and (actual.argsort() == probabilities.argsort()).all()


def test_large_model_directory_without_its_networks_is_reported(run_cli, tmp_path):
    Image.new("RGB", (64, 48)).save(tmp_path / "a.png")
    (tmp_path / "detr-resnet-50").mkdir()
    status, result, _ = run_cli("detect", "objects", tmp_path / "a.png", "--model", tmp_path)
    assert status == 2 and "hf download facebook/detr-resnet-50" in result["error"]
