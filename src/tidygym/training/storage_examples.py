"""Training examples for the default storage network, generated or converted from a stored data set."""

import math
from dataclasses import dataclass, replace
from functools import cache, lru_cache

import numpy as np
from numba import njit

from tidygym.assets.catalog import Catalog
from tidygym.assets.materials import Rng
from tidygym.assets.shelf_clutter import ClutterMeshSet
from tidygym.assets.volumes import OPEN_TOP_HEIGHT
from tidygym.camera import Intrinsics
from tidygym.datasets.labelled_scans import LabelledScan
from tidygym.datasets.labelling import SampleRenderer
from tidygym.datasets.settings import Settings
from tidygym.datasets.source import Source
from tidygym.geometry import Array, get_yaw, invert_transform, make_transform, transform_points
from tidygym.perception.gravity import estimate_room_from_camera
from tidygym.perception.range_image import MIRROR, RangeImage, convert_depth_to_points
from tidygym.perception.scan import Scan
from tidygym.perception.storage.encoding import encode_range_image
from tidygym.render.sensor import SENSORS
from tidygym.sample import VOLUME_MARGIN
from tidygym.training.depth_augmentation import create_augmented_cloud, sample_camera
from tidygym.training.storage_scenes import sample_irregular_scene

_SCENE_KIND_PROBABILITIES = {"rooms": 0.48, "paper": 0.1, "irregular": 0.42}
_WINDOW_PROBABILITIES = {"rooms": 0.15, "paper": 0.5, "irregular": 0.65}
"""Of an image that is zoomed in on some volumes, as the detector's second pass is."""
_SPARSE_PROBABILITY, _SPARSE_POINT_COUNTS = 0.6, (5_000, 60_000)
"""For single pieces. The count is log-uniform."""
_MAX_POINT_NOISE_STD = 0.012  # m
_TILT_NOISE_STD = math.radians(0.8)


@dataclass(frozen=True, eq=False)
class StorageExample:
    """A range image in millimetres, and world-frame `boxes` (K, 8): centre, size, yaw and ignore flag."""

    depth_mm: Array
    intrinsics: Intrinsics
    world_from_camera: Array
    boxes: Array

    @classmethod
    def from_scan(cls, labelled_scan: LabelledScan, window: Array | None = None) -> StorageExample:
        image = RangeImage.from_points(labelled_scan.scan.points, window)
        flagged_boxes = [(box, 0) for box, _ in labelled_scan.boxes] + [
            (box, 1) for box in labelled_scan.ignored_boxes
        ]
        boxes = np.array([(*box.center, *box.size, box.yaw, flag) for box, flag in flagged_boxes]).reshape(
            -1, 8
        )
        depth_mm = (1000 * image.depth.clip(0, 65) + 0.5).astype(np.uint16)
        return cls(depth_mm, image.intrinsics, labelled_scan.scan.world_from_camera, boxes)


@lru_cache(maxsize=2)
def _get_source(kind: str, seed: int) -> Source:
    return Source(Settings("storage", seed, "train", kind=kind))  # type: ignore[arg-type]


@cache
def _get_clutter_meshes() -> ClutterMeshSet:
    return ClutterMeshSet.from_catalog(Catalog())


def generate_examples(seed: int, indices: range) -> list[StorageExample]:
    """Render a room or a single piece of furniture for each of `indices`, each with a random camera."""
    return [_generate_example(seed, index) for index in indices]


def _generate_example(seed: int, index: int) -> StorageExample:
    rng = np.random.default_rng([seed, index, 2])
    sensor, intrinsics = sample_camera(rng)
    kind = str(rng.choice(list(_SCENE_KIND_PROBABILITIES), p=list(_SCENE_KIND_PROBABILITIES.values())))
    is_single_item = kind != "rooms"
    if kind == "irregular":
        scene = sample_irregular_scene(rng, Catalog(), _get_clutter_meshes())
    else:
        scene = _get_source(kind, seed).sample_storage_scene(index)
    if is_single_item and rng.random() < 0.15:
        # External synthetic data often has no floor or walls.
        scene = replace(scene, fixtures=scene.fixtures[1:])
    camera_roll = make_transform(yaw=rng.normal(0, 0.12) * (rng.random() < 0.2))
    scene = replace(scene, world_from_camera=scene.world_from_camera @ camera_roll)
    is_sparse = is_single_item and rng.random() < _SPARSE_PROBABILITY
    sensor = SENSORS["ideal"] if is_sparse and rng.random() < 0.4 else sensor.randomised(rng, 1.0)
    sample = SampleRenderer(index, "train", sensor, intrinsics, rng, False).render_storage_sample(
        scene, False
    )
    if is_single_item:
        sample = replace(sample, volumes=[replace(volume, ignore=False) for volume in sample.volumes])
    if is_sparse:
        points = _subsample_cloud(convert_depth_to_points(sample.frame.depth, intrinsics), sensor.ideal, rng)
    else:
        points = create_augmented_cloud(sample.frame.depth, intrinsics, rng)
    labelled_scan = replace(LabelledScan.from_sample(sample), scan=Scan(points, scene.world_from_camera))
    has_window = labelled_scan.boxes and rng.random() < _WINDOW_PROBABILITIES[kind]
    window = _sample_window(labelled_scan, is_single_item, rng) if has_window else None
    return StorageExample.from_scan(labelled_scan, window)


def _subsample_cloud(points: Array, has_added_noise: bool, rng: Rng) -> Array:
    count = math.exp(rng.uniform(*np.log(_SPARSE_POINT_COUNTS)))
    points = points[rng.random(len(points)) * len(points) < count]
    noise_std = has_added_noise * _MAX_POINT_NOISE_STD * rng.random()
    return points + noise_std * rng.standard_normal(points.shape, np.float32)


def _sample_window(labelled_scan: LabelledScan, contains_all: bool, rng: Rng) -> Array:
    """Return a window with a random margin around one volume and its neighbours, or mostly around all volumes."""
    scan, boxes = labelled_scan.scan, [box for box, _ in labelled_scan.boxes]
    center = boxes[rng.integers(len(boxes))].center
    radius = math.inf if contains_all and rng.random() < 0.7 else rng.uniform(0.5, 1.2)
    corners = np.concatenate(
        [box.compute_corners() for box in boxes if math.dist(box.center, center) < radius]
    )
    window = scan.image.find_window(transform_points(invert_transform(scan.world_from_camera), corners))
    return window + rng.uniform(0, 0.08, 4) * (-1, 1, -1, 1)


def augment_example(example: StorageExample, rng: Rng) -> tuple[Array, Array]:
    """Return the features and targets of `example` after random scaling, mirroring and tilting."""
    scale, pose, boxes = math.exp(rng.normal(0, 0.09)), example.world_from_camera.copy(), example.boxes.copy()
    image = RangeImage(example.depth_mm * np.float32(scale / 1000), example.intrinsics)
    is_open_top = np.isclose(boxes[:, 5], OPEN_TOP_HEIGHT)
    boxes[:, :3], boxes[:, 3:6], pose[:3, 3] = scale * (boxes[:, :3] - pose[:3, 3]), scale * boxes[:, 3:6], 0
    boxes[is_open_top, 2] += (1 - scale) * OPEN_TOP_HEIGHT / 2
    boxes[is_open_top, 5] = OPEN_TOP_HEIGHT
    if rng.random() < 0.5:
        image, pose, boxes[:, [0, 6]] = image.mirror(), MIRROR @ pose @ MIRROR, -boxes[:, [0, 6]]
    room_from_camera = estimate_room_from_camera(image, pose[2, :3] + rng.normal(0, _TILT_NOISE_STD, 3))
    features, anchors = encode_range_image(image, room_from_camera)
    # Compute the targets in the true world frame, so that the tilt acts only as input noise.
    world_from_room = pose @ invert_transform(room_from_camera)
    world_anchors = np.dstack([transform_points(world_from_room, anchors[..., :3]), anchors[..., 3]])
    targets = _compute_targets(world_anchors.reshape(-1, 4), boxes, get_yaw(world_from_room))
    return features, targets.reshape(*anchors.shape[:2], -1)


@njit(cache=True)
def _compute_targets(anchors: Array, boxes: Array, room_yaw: float) -> Array:
    """Return targets (N, 9). Each anchor is assigned the box of least signed distance, up to `VOLUME_MARGIN`."""
    targets, box_indices = np.zeros((len(anchors), 9), np.float32), np.full(len(anchors), -1)
    min_distances = np.full(len(anchors), VOLUME_MARGIN)
    for box_index, box in enumerate(boxes):
        quarter_turns = round((box[6] - room_yaw) / (math.pi / 2))
        yaw = box[6] - quarter_turns * math.pi / 2
        half_size = (box[3 + quarter_turns % 2] / 2, box[4 - quarter_turns % 2] / 2, box[5] / 2)
        # Rotate inline: with SciPy, the rotations alone take 2.7 times as long as this whole function.
        cos, sin = math.cos(yaw), math.sin(yaw)
        for i in range(len(anchors)):
            x, y = anchors[i, 0] - box[0], anchors[i, 1] - box[1]
            offset = (cos * x + sin * y, cos * y - sin * x, anchors[i, 2] - box[2])
            distance = max(
                abs(offset[0]) - half_size[0], abs(offset[1]) - half_size[1], abs(offset[2]) - half_size[2]
            )
            if anchors[i, 3] > 0 and distance < min_distances[i]:
                min_distances[i], box_indices[i], targets[i, 6] = distance, box_index, yaw - room_yaw
                for axis in range(3):
                    targets[i, axis] = half_size[axis] + offset[axis]
                    targets[i, 3 + axis] = half_size[axis] - offset[axis]
    anchor_counts = np.bincount(box_indices + 1)
    for i, assigned_index in enumerate(box_indices):
        if assigned_index < 0:
            targets[i, 8] = anchors[i, 3] > 0
        elif not boxes[assigned_index, 7]:
            # Partly balance the boxes: a distant compartment has a few anchors, and a nearby table has hundreds.
            targets[i, 7] = (anchor_counts[assigned_index + 1] + 4.0) ** -0.7
            targets[i, 8] = max(min(12 * targets[i, 7], 2.0), 0.35)
    return targets
