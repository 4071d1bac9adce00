"""Detection of closed doors and drawers in simulated Kinect frames, with gravity estimated from each frame.

    python benchmarks/doors.py [MODELS]

MODELS is a directory of URDF, MJCF or SDF cabinets. The default is the procedural cupboards of the test split.
A link is found if a detected handle is on it. Its joint is right if the type is, and the opening direction within 15°.
"""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tidygym.assets.loaders.mesh_library import MeshLibrary
from tidygym.assets.materials import Material
from tidygym.assets.procedural.builder import Builder
from tidygym.assets.procedural.families import build_procedural_shape
from tidygym.camera import Frame
from tidygym.geometry import Box, invert_transform, make_look_at_pose, transform_points
from tidygym.perception.scan import Scan
from tidygym.perception.storage.links import DetectedLink, detect_links
from tidygym.render.renderer import render_scene
from tidygym.render.sensor import SENSORS
from tidygym.scene import Body, Light, Scene
from tidygym.shape import Link, Shape

DISTANCE_RANGES = ((0.8, 1.5), (1.5, 2.2))  # m from the middle of the front
VIEW_COUNT = 40
MIN_AXIS_COSINE = math.cos(math.radians(15))


@dataclass(frozen=True)
class Outcome:
    """Of one true link. `hinge_error` is in metres, and NaN unless a revolute joint is right."""

    is_found: bool
    is_joint_right: bool = False
    hinge_error: float = math.nan


def render_frame(shape: Shape, distance_range: tuple[float, float], seed: int) -> Frame:
    """Render `shape` against a wall, from up to 40° to the side and 30° above."""
    rng, room, sensor = np.random.default_rng(seed), Builder(), SENSORS["kinect_v1"]
    (_, front_y, _), (_, back_y, height) = shape.bounds
    room.add_aligned_box((-6, 6), (-6, 6), (-0.1, 0), Material(150, 150, 150))
    room.add_aligned_box((-6, 6), (back_y + 0.01, back_y + 0.1), (0, 3), Material(200, 200, 200))
    azimuth, elevation = np.radians([rng.uniform(-40, 40), rng.uniform(5, 30)])
    direction = np.array([math.sin(azimuth), -math.cos(azimuth), math.tan(elevation)]) * math.cos(elevation)
    target = np.array([0, front_y, height / 2])
    pose = make_look_at_pose(target + rng.uniform(*distance_range) * direction, target)
    bodies = [Body(room.build_fixture("room", "stage"), np.eye(4)), Body(shape, np.eye(4))]
    view = render_scene(Scene(bodies, [], pose, Light()), sensor.intrinsics)
    return sensor.measure_frame(view, sensor.intrinsics, pose, rng)


def score_link(link: Link, detections: list[DetectedLink]) -> Outcome:
    if not detections:
        return Outcome(False)
    truth, joint = link.joint, detections[0].joint
    axis = truth.axis * np.sign(truth.open_position)
    if joint.type != truth.type or joint.axis @ axis < MIN_AXIS_COSINE:
        return Outcome(True)
    hinge_error = float(np.linalg.norm(np.cross(joint.origin - truth.origin, axis)))
    return Outcome(True, True, hinge_error if joint.type == "revolute" else math.nan)


def score_frame(shape: Shape, frame: Frame) -> tuple[list[Outcome], int]:
    """Return the outcomes of the links whose front is centred in view, and the number of false detections."""
    scan = Scan.of_depth(frame.depth, frame.intrinsics)
    true_from_estimated = frame.world_from_camera @ invert_transform(scan.world_from_camera)
    detections = [link.apply_transform(true_from_estimated) for link in detect_links(scan)]
    outcomes = []
    for link in shape.links:
        low, high = link.shape.mesh.bounds
        box = Box.from_bounds(low - (0, 0.02, 0), high)
        matches = [detection for detection in detections if box.contains_points(detection.handle.center)]
        detections = [detection for detection in detections if detection not in matches[:1]]
        front_center = box.center - (0, box.size[1] / 2, 0)
        u, v = frame.intrinsics.project_points(
            transform_points(invert_transform(frame.world_from_camera), front_center)
        )
        if 0 <= u < frame.intrinsics.width and 0 <= v < frame.intrinsics.height:
            outcomes.append(score_link(link, matches))
    return outcomes, len(detections)


def format_scores(results: list[tuple[list[Outcome], int]]) -> str:
    outcomes = [outcome for frame_outcomes, _ in results for outcome in frame_outcomes]
    found = [outcome for outcome in outcomes if outcome.is_found]
    return (
        f"{len(found)} of {len(outcomes)} links found, {sum(count for _, count in results)} false; "
        f"{sum(outcome.is_joint_right for outcome in found)} joints right; median hinge error "
        f"{1000 * np.nanmedian([outcome.hinge_error for outcome in found]):.0f} mm"
    )


def load_shapes(directory: str | None) -> Iterator[Shape]:
    if directory is None:
        return (build_procedural_shape("cupboard", "test", index) for index in range(VIEW_COUNT))
    library = MeshLibrary(directory, "furniture")
    return (shape for shape in map(library.load_shape, library.files) if shape and shape.links)


if __name__ == "__main__":
    shapes = list(load_shapes([*sys.argv, None][1]))
    for distances in DISTANCE_RANGES:
        views = [(shapes[index % len(shapes)], 100_000 + index) for index in range(VIEW_COUNT)]
        results = [score_frame(shape, render_frame(shape, distances, seed)) for shape, seed in views]
        print(f"{distances[0]} to {distances[1]} m: {format_scores(results)}")
