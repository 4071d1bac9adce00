"""Points and boxes in a gravity-aligned frame at the camera, shared by the point-cloud formats."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tidygym.camera import Frame, compute_level_from_camera
from tidygym.datasets.formats.writer import StoredScenes
from tidygym.geometry import Array, Box, invert_transform, transform_points
from tidygym.sample import Instance, Sample

POINT_COUNT = 50_000
_NEAR_PLANE_DEPTH = 0.01


class BoxLabel(NamedTuple):
    """A 3D box in the aligned frame, its class index, and its 2D box x0, y0, x1, y1 in pixels."""

    box: Box
    class_index: int
    image_box: Sequence[float]


def sample_aligned_cloud(
    sample: Sample, get_class_index: Callable[[Instance], int]
) -> tuple[Array, list[BoxLabel]]:
    """Return (50000, 6) rows of xyz and RGB in [0, 1], and the labels, with the most visible volume first.

    The frame has x right, y forward and z up. Points are sampled with replacement if the depth image has
    fewer than `POINT_COUNT` valid pixels.
    """
    frame, rng = sample.frame, np.random.default_rng([sample.scene, sample.view])
    intrinsics = frame.intrinsics
    aligned_from_camera = compute_level_from_camera(frame.world_from_camera[2, :3])
    valid_pixels = np.flatnonzero(frame.depth)
    cloud = np.zeros((POINT_COUNT, 6), np.float32)
    if len(valid_pixels):
        sampled_pixels = valid_pixels[
            rng.choice(len(valid_pixels), POINT_COUNT, replace=len(valid_pixels) < POINT_COUNT, shuffle=False)
        ]
        cloud[:, :3] = transform_points(
            aligned_from_camera, frame.unproject_pixels(*np.divmod(sampled_pixels, intrinsics.width))
        )
        cloud[:, 3:] = frame.rgb.reshape(-1, 3)[sampled_pixels] / np.float32(255)
    labels = [
        BoxLabel(volume.box, 0, _project_box(volume.box, frame))
        for volume in sorted(sample.volumes, key=lambda volume: -volume.visible)
        if not volume.ignore
    ]
    labels += [
        BoxLabel(instance.bounds, get_class_index(instance), instance.box)
        for instance in sample.objects
        if instance.bounds
    ]
    aligned_from_world = aligned_from_camera @ invert_transform(frame.world_from_camera)
    return cloud, [label._replace(box=label.box.apply_transform(aligned_from_world)) for label in labels]


def _project_box(box: Box, frame: Frame) -> list[float]:
    """Return the image bounds x0, y0, x1, y1 of the part of the world `box` that is in front of the camera."""
    corners = transform_points(invert_transform(frame.world_from_camera), box.compute_corners())
    is_in_front = corners[:, 2] > _NEAR_PLANE_DEPTH
    if not is_in_front.any():
        return [0.0] * 4
    starts, ends = corners[is_in_front, None], corners[~is_in_front]
    fractions = (starts[..., 2:] - _NEAR_PLANE_DEPTH) / (starts[..., 2:] - ends[:, 2:])
    near_plane_points = (starts + fractions * (ends - starts)).reshape(-1, 3)
    pixels = frame.intrinsics.project_points(np.concatenate([starts[:, 0], near_plane_points])) + 0.5
    pixels = np.clip(pixels, 0, (frame.intrinsics.width, frame.intrinsics.height))
    return [*pixels.min(axis=0).tolist(), *pixels.max(axis=0).tolist()]


def compute_mean_sizes(scenes: StoredScenes, class_count: int) -> list[list[float]]:
    """Return the mean full extents in metres of each class, over the first of `scenes.splits`.

    Each record has `sizes`: rows of class index and extents. The detectors divide by these means, so a class
    with no boxes gets the mean of all boxes, or 1 if there is none.
    """
    sums, counts = np.zeros((class_count, 3)), np.zeros((class_count, 1))
    for record in scenes.read_records(scenes.splits[0]):
        for class_index, *size in record["sizes"]:
            sums[class_index] += size
            counts[class_index] += 1
    default_size = sums.sum(axis=0) / counts.sum() if counts.any() else np.ones(3)
    return np.where(counts > 0, sums / np.maximum(counts, 1), default_size).round(6).tolist()


def serialize_sizes(labels: Sequence[BoxLabel]) -> list[list[float]]:
    """Return the `sizes` rows of a scene record, which `compute_mean_sizes` reads."""
    return [[label.class_index, *label.box.size.tolist()] for label in labels]
