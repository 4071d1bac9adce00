from dataclasses import replace

import numpy as np
import pytest

from tidygym.assets import stage
from tidygym.assets.materials import Material
from tidygym.assets.procedural.builder import Builder
from tidygym.cell import Cell
from tidygym.datasets.labelling import SampleRenderer
from tidygym.geometry import make_look_at_pose, make_transform
from tidygym.perception.objects.depth_checks import apply_depth_checks
from tidygym.perception.objects.detections import Candidates
from tidygym.render.sensor import SENSORS
from tidygym.scene import Body, Scene

KINECT = SENSORS["kinect_v1"]


def render_boxes(*boxes):
    """Render boxes on the table, each given as x, y and size."""
    bodies = []
    for x, y, size in boxes:
        builder = Builder()
        builder.add_box((0, 0, 0), size, Material(200, 80, 60))
        bodies.append(
            Body(builder.build_object(str(size), "box", 1, True), make_transform((x, y, size[2] / 2)))
        )
    scene = Scene(stage.room(Cell()), bodies, make_look_at_pose(np.array([0, -0.6, 0.6]), np.zeros(3)))
    return SampleRenderer(0, "val", KINECT, KINECT.intrinsics, np.random.default_rng(0)).render_object_sample(
        scene
    )


def count_objects(frame, instances):
    count = int(instances.max())
    candidates = Candidates(
        instances, np.ones(instances.shape, np.uint8), np.full(count, 0.9), np.ones((count, 1))
    )
    result = apply_depth_checks(frame, candidates)
    return np.count_nonzero(result.scores * result.compute_extents()[:, 4])


OCCLUDER = (0, -0.08, (0.06, 0.04, 0.22))


def test_halves_of_an_occluded_box_are_merged():
    sample = render_boxes(OCCLUDER, (0, 0, (0.24, 0.08, 0.05)))
    assert (
        count_objects(sample.frame, sample.instances + ((sample.instances == 2) & (np.arange(640) > 320)))
        == 2
    )


@pytest.mark.parametrize(
    ("x", "y", "size"),
    [(0.07, 0, (0.1, 0.08, 0.08)), (0.07, 0, (0.1, 0.03, 0.05)), (0.13, 0, (0.1, 0.08, 0.05))],
    ids=["taller", "narrower", "gap in view"],
)
def test_distinct_boxes_behind_an_occluder_stay_apart(x, y, size):
    sample = render_boxes(OCCLUDER, (-0.07, 0, (0.1, 0.08, 0.05)), (x, y, size))
    assert count_objects(sample.frame, sample.instances) == 3


def test_object_without_readings_is_kept_only_if_its_surroundings_have_them():
    sample = render_boxes((0, 0, (0.1, 0.08, 0.05)))
    transparent = replace(sample.frame, depth=sample.frame.depth * (sample.instances == 0))
    out_of_range = replace(sample.frame, depth=sample.frame.depth * (np.arange(480) > 400)[:, None])
    assert [count_objects(frame, sample.instances) for frame in (transparent, out_of_range)] == [1, 0]


def test_box_on_a_flat_box_is_separated_but_a_single_box_is_not():
    for boxes in ([(0, 0, (0.14, 0.1, 0.04))], [(0, 0, (0.14, 0.1, 0.04)), (0, 0, (0.04, 0.04, 0.1))]):
        sample = render_boxes(*boxes)
        assert count_objects(sample.frame, np.minimum(sample.instances, 1)) == len(boxes)
