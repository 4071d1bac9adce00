"""Training examples for the object network, and random cropping."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from tidygym.assets.materials import Rng, sample_uniform
from tidygym.geometry import Array
from tidygym.perception.objects.resizing import resize_to_working_size
from tidygym.sample import Sample

UNKNOWN_LABEL = 254
"""The value of an unlabelled class or affordance."""
IGNORED_INSTANCE = 255
"""The instance id of pixels that are neither foreground nor background in the loss."""


@dataclass(frozen=True, eq=False)
class ObjectExample:
    """`instances` and `affordances` are uint8 images, and `classes` (256,) is indexed by instance id.

    `depth` is None for an RGB-only photo. `augmentation_probability` is that of `augment_appearance` per crop.
    """

    rgb: Array
    depth: Array | None
    focal_length: float
    instances: Array
    affordances: Array
    classes: Array
    augmentation_probability: float = 1.0

    @classmethod
    def from_sample(
        cls, sample: Sample, class_names: Sequence[str], augmentation_probability: float = 1.0
    ) -> ObjectExample:
        """Convert `sample`. Categories that are not in `class_names` get `UNKNOWN_LABEL`."""
        assert sample.instances is not None
        frame, objects = resize_to_working_size(sample.frame), sample.objects[: UNKNOWN_LABEL - 1]
        id_lookup = np.full(int(sample.instances.max()) + 1, IGNORED_INSTANCE, np.uint8)
        id_lookup[[0, *(instance.id for instance in objects if instance.pixels)]] = range(
            1 + sum(bool(instance.pixels) for instance in objects)
        )
        classes = np.full(IGNORED_INSTANCE + 1, UNKNOWN_LABEL)
        for instance in objects:
            if instance.pixels and instance.category in class_names:
                classes[id_lookup[instance.id]] = class_names.index(instance.category)
        affordances = (
            np.uint8(UNKNOWN_LABEL) * (sample.instances > 0)
            if sample.affordances is None
            else sample.affordances
        )
        instances, affordances = (
            cv2.resize(image, frame.rgb.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
            for image in (id_lookup[sample.instances], affordances)
        )
        depth = frame.depth if frame.depth.any() else None
        return cls(
            frame.rgb, depth, frame.intrinsics.fx, instances, affordances, classes, augmentation_probability
        )


def sample_crop(example: ObjectExample, size: tuple[int, int], rng: Rng) -> ObjectExample:
    """Return a randomly mirrored crop of `size` (width, height), usually centred near an object."""
    (height, width), subsampled_ids = example.instances.shape, example.instances[::4, ::4]
    visible_ids = np.flatnonzero(np.bincount(subsampled_ids.ravel())[1:IGNORED_INSTANCE]) + 1
    center = rng.random(2) * (width, height)
    if len(visible_ids) and rng.random() < 0.82:
        pixels = np.argwhere(subsampled_ids == rng.choice(visible_ids))
        center = 4 * pixels.mean(axis=0)[::-1] + rng.normal(0, 0.12, 2) * size
    margin = np.subtract((width, height), size)
    origin = np.clip(center - np.divide(size, 2), np.minimum(margin, 0), np.maximum(margin, 0)).round()
    matrix = np.array([[1.0, 0, origin[0]], [0, 1, origin[1]]])
    if example.depth is None:
        matrix[:, :2] = _sample_distortion(rng)
        matrix[:, 2] += (np.eye(2) - matrix[:, :2]) @ np.divide(size, 2)
    if rng.random() < 0.5:
        matrix = matrix @ [[-1, 0, size[0] - 1], [0, 1, 0], [0, 0, 1]]

    def warp_image(image: Array, interpolation: int = cv2.INTER_NEAREST) -> Array:
        return cv2.warpAffine(image, matrix, size, flags=interpolation | cv2.WARP_INVERSE_MAP)

    return replace(
        example,
        rgb=warp_image(example.rgb, cv2.INTER_LINEAR if example.depth is None else cv2.INTER_NEAREST),
        depth=None if example.depth is None else warp_image(example.depth),
        instances=warp_image(example.instances),
        affordances=warp_image(example.affordances),
    )


def _sample_distortion(rng: Rng) -> Array:
    """Return a random rotation and anisotropic scale (2, 2). Photo sets are small, so they need more variation."""
    angle = rng.normal(0, 0.07) + (rng.random() < 0.2) * rng.choice([-1, 1]) * math.pi / 2
    rotation = Rotation.from_euler("z", angle).as_matrix()[:2, :2]
    return math.exp(sample_uniform(rng, -0.2, 0.6)) * np.exp(rng.normal(0, 0.15, (2, 1))) * rotation
