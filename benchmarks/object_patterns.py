"""Rows and stacks of objects other than books, and face-out books that stand apart, on generated tables.

python benchmarks/object_patterns.py [--scene-count N] [--model MODEL]
"""

from collections import Counter
from dataclasses import replace

import numpy as np
import tyro

from tidygym.assets import books, stage
from tidygym.assets.layout import compute_resting_pose
from tidygym.assets.procedural.families import build_procedural_shape
from tidygym.camera import Frame
from tidygym.cell import Cell
from tidygym.datasets.labelling import SampleRenderer
from tidygym.evaluation.perception.patterns import score_patterns
from tidygym.geometry import make_look_at_pose, make_transform, make_unit_vector
from tidygym.perception.objects import DetectedObject, ObjectDetections, ObjectDetector
from tidygym.perception.patterns import detect_patterns
from tidygym.perception.rectangles import compute_enclosing_box
from tidygym.render.sensor import SENSORS
from tidygym.sample import Group, Sample
from tidygym.scene import Body, Light, Scene

SEED = 100_000
ARRANGEMENTS = (
    ("row", "jar"), ("stack", "plate"), ("row", "box"), ("stack", "bowl"),
    ("row", "bottle"), ("stack", "jar"), ("row", "book"), ("stack", "box"),
)  # fmt: skip
NESTING_STEPS = {"plate": 0.012, "bowl": 0.022}  # m between the rims of a stack
DISTRACTORS = (("mug", (-0.27, 0.2)), ("spoon", (0.0, 0.25)), ("hammer", (0.25, 0.22)))


def arrange_bodies(layout: str, category: str, rng: np.random.Generator) -> list[Body]:
    """Return a row of three to five copies of a shape, or a stack of two to four. Books stand face out."""
    shape = build_procedural_shape(category, "test", int(rng.integers(1000)))
    rotation = books.COVER_OUT if category == "book" else np.eye(4)
    if category == "box" and layout == "stack" and shape.size.argmin() != 2:
        rotation = make_transform(pitch=np.pi / 2) @ make_transform(yaw=np.pi / 2 * shape.size.argmin())
    width, _, height = np.ptp(shape.collision_points @ rotation[:3, :3].T, axis=0)
    if layout == "row":
        spacing = width * rng.uniform(1.02, 1.5)
        count = int(np.clip(0.65 / spacing, 3, rng.integers(3, 6)))
        positions = [((index - (count - 1) / 2) * spacing, rng.normal(0, 0.004), 0) for index in range(count)]
    else:
        step = NESTING_STEPS.get(category, height)
        positions = [(*rng.normal(0, 0.002, 2), index * step) for index in range(rng.integers(2, 5))]
    return [Body(shape, compute_resting_pose(shape, *position, rotation)) for position in positions]


def render_sample(index: int) -> Sample:
    """Return a view, without a camera pose, of one group and three objects that are in none."""
    rng, (layout, category) = np.random.default_rng([SEED, index]), ARRANGEMENTS[index % len(ARRANGEMENTS)]
    members = arrange_bodies(layout, category, rng)
    others = [
        Body(shape := build_procedural_shape(name, "test", index), compute_resting_pose(shape, *position, 0))
        for name, position in DISTRACTORS
    ]
    direction = make_unit_vector(np.pi / 2 + rng.uniform(-0.4, 0.4), rng.uniform(0.3, 0.8))
    pose = make_look_at_pose(rng.uniform(0.85, 1.15) * direction, (0, 0.03, 0.08))
    scene = Scene(stage.room(Cell()), members + others, pose, Light().randomise_parameters(rng))
    sensor = SENSORS["kinect_v1"]
    renderer = SampleRenderer(index, "test", sensor, sensor.intrinsics, rng, quality="full")
    sample = renderer.render_object_sample(scene, include_models=False)
    items = [item for item in sample.objects if item.id <= len(members)]
    box = tuple(compute_enclosing_box(np.array([item.box for item in items])))
    group = Group(layout, tuple(item.id for item in items), box)
    return replace(sample, frame=replace(sample.frame, world_from_camera=np.eye(4)), groups=[group])


def create_true_detections(sample: Sample) -> ObjectDetections:
    """Return the true masks of `sample`, without class names."""
    objects = [
        DetectedObject(item.id, "object", 1.0, np.array(item.box, float), np.ones(1))
        for item in sample.objects
    ]
    return ObjectDetections(
        objects, ["object"], sample.instances.shape[::-1], (sample.instances, sample.affordances)
    )


def detect_layouts(frame: Frame, detector: ObjectDetector) -> list[Group]:
    groups = detect_patterns(frame, detector=detector).groups
    return [Group("stack" if item.pattern == "stacked" else "row", item.members, item.box) for item in groups]


def main(scene_count: int = 48, model: str | None = None) -> None:
    """Print how many scenes give exactly their one group, with the right layout and an IoU of at least 0.5."""
    detector, failures = ObjectDetector(model), {}
    for sample in map(render_sample, range(scene_count)):
        truth = create_true_detections(sample)
        for source, detect in (("detected", detector), ("true masks", lambda _, truth=truth: truth)):
            for modality, frame in (
                ("depth", sample.frame),
                ("colour alone", Frame.of_photo(sample.frame.rgb)),
            ):
                groups = detect_layouts(frame, detect)
                is_wrong = score_patterns(lambda _, groups=groups: groups, [sample])["f1"] < 1
                name = " ".join(ARRANGEMENTS[sample.scene % len(ARRANGEMENTS)])
                failures.setdefault((source, modality), Counter())[name] += is_wrong
    for (source, modality), counts in failures.items():
        print(
            f"{source}, {modality}: {scene_count - counts.total()} of {scene_count}; failures {dict(+counts)}"
        )


if __name__ == "__main__":
    tyro.cli(main)
