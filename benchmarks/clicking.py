"""Simulated clicks and a simulated recording for the labelling tools. The tests also use them."""

import math
from dataclasses import replace

import cv2
import numpy as np

from tidygym.assets import stage
from tidygym.assets.catalog import Catalog
from tidygym.assets.layout import Area
from tidygym.camera import Frame
from tidygym.cell import Cell
from tidygym.datasets.labelling import SampleRenderer
from tidygym.datasets.settings import Settings
from tidygym.datasets.source import Source
from tidygym.geometry import Array, Box, invert_transform, make_look_at_pose, make_transform, transform_points
from tidygym.perception.objects import detect_objects
from tidygym.render.sensor import SENSORS
from tidygym.sample import Move, Sample
from tidygym.scene import Body, Scene
from tidygym.shape import Shape
from tidygym.sim2real.emulation.marker_mesh import create_marker_mesh

KINECT = SENSORS["kinect_v1"]


def simulate_box_clicks(frame: Frame, box: Box, count: int = 6, margin: float = 0.03) -> Array:
    """Return `count` observed points within `margin` metres of `box`: two on its most visible floor edge, then
    the nearest one to each other face.
    """
    points, depth, kernel = frame.compute_world_points(), frame.depth, np.ones((11, 11))
    # The click on the back face avoids pixels next to an occluder.
    is_occluded = (depth - cv2.erode(np.where(depth > 0, depth, np.float32(99)), kernel) > 0.05)[depth > 0]
    is_inside = box.contains_points(points, margin)
    points, is_occluded = points[is_inside], is_occluded[is_inside]
    local_points = transform_points(invert_transform(box.pose), points)
    half_size = box.size / 2
    candidates = []
    for depth_axis, front_sign in ((0, -1), (0, 1), (1, -1), (1, 1)):
        axes = [1 - depth_axis, depth_axis, 2]
        aligned_points, half_extents = local_points[:, axes] * (1, front_sign, 1), half_size[axes]
        costs = [
            np.square((aligned_points - half_extents * (end, 1, -1)) * (0.1, 1, 1)).sum(axis=1)
            for end in (-0.8, 0.8)
        ]
        face_indices = [
            (
                np.square(
                    (aligned_points - half_extents * target) * np.where(np.abs(target) == 1, 1, 0.05)
                ).sum(axis=1)
                + 0.01 * is_occluded * (target[1] == -1)
            ).argmin()
            for target in ((-1, 0.8, -0.8), (1, 0.8, -0.8), (0, -1, -0.5), (0, 0.8, 1))
        ]
        candidates.append(
            (sum(map(np.min, costs)) / half_extents[0] ** 2, [*map(np.argmin, costs), *face_indices])
        )
    return points[min(candidates)[1][:count]]


def simulate_point_pairs(sample: Sample, object_index: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return four distant points of an object in its model frame, with 2 mm of noise per axis, and in the world."""
    item, frame = sample.objects[object_index], sample.frame
    points = frame.unproject_pixels(*np.nonzero((sample.instances == item.id) & (frame.depth > 0)))
    surface = transform_points(
        item.camera_from_model, sample.models[item.model].sample_surface(0.004, rng)[0]
    )
    points = points[:: len(points) // 300 + 1]
    points = points[
        np.linalg.norm(points[:, None] - surface[:: len(surface) // 3000 + 1], axis=2).min(axis=1) < 0.006
    ]
    world_points = [points[np.linalg.norm(points - points.mean(axis=0), axis=1).argmax()]]
    for _ in range(3):
        world_points.append(
            points[np.linalg.norm(points[:, None] - world_points, axis=2).min(axis=1).argmax()]
        )
    model_points = surface[np.linalg.norm(surface[:, None] - world_points, axis=2).argmin(axis=0)]
    return (
        transform_points(invert_transform(item.camera_from_model), model_points)
        + rng.normal(0, 0.002, (4, 3)),
        transform_points(frame.world_from_camera, np.array(world_points)),
    )


def simulate_recording(
    seed: int, frames: int, categories: tuple[str, ...], split: str = "test"
) -> list[Sample]:
    """Return a camera orbit around a table with eight markers. In the last frame the table is out of view."""
    rng, area, objects = np.random.default_rng(seed), Area((-0.2, -0.2), (0.2, 0.2)), []
    for category in categories:
        shape = Catalog(split).object(rng, (category,), np.array([0.2, 0.14, 0.2]))
        objects.append(Body(shape, area.place(shape, rng, 0.02)))
    fixtures = list(stage.room(Cell()))
    for marker_id in range(8):
        marker_shape = Shape(
            f"marker {marker_id}", "stage", lambda n=marker_id: create_marker_mesh(n, 0.07), np.empty((0, 11))
        )
        fixtures.append(
            Body(
                marker_shape, make_transform(yaw=marker_id * math.pi / 4) @ make_transform((0.34, 0, 0.0015))
            )
        )
    samples = []
    for index in range(frames):
        heading = 2 * math.pi * index / frames
        camera_position = (0.95 + 0.1 * math.sin(3 * heading)) * make_transform(
            yaw=heading, pitch=-0.9 - 0.2 * math.sin(2 * heading)
        )[:3, 0]
        pose = make_look_at_pose(
            camera_position,
            (0, 0, 0.02) if index < frames - 1 else 2.5 * camera_position * (1, 1, 0),
            0.1 * math.sin(heading),
        )
        samples.append(
            SampleRenderer(index, split, KINECT, KINECT.intrinsics, rng).render_object_sample(
                Scene(fixtures, objects, pose)
            )
        )
    return samples


def simulate_move() -> tuple[list[Frame], Move]:
    """Return the frames before and after one move onto a support, and that move with the detector's instance ids."""
    views = map(Source(Settings("pairs", split="val")).render_views, range(30))
    before, after = next(pair for pair in views if len(pair[0].moves) == 1 and pair[0].moves[0].target)
    frames, move = [remove_camera_pose(before), remove_camera_pose(after)], before.moves[0]
    detected_ids = detect_objects(frames[0]).instances
    object_id, target_id = (
        int(np.bincount(detected_ids[before.instances == true_id]).argmax())
        for true_id in (move.object, move.target)
    )
    return frames, Move(object_id, move.relation, target_id, None)


def remove_camera_pose(sample: Sample) -> Frame:
    return replace(sample.frame, world_from_camera=np.eye(4))
