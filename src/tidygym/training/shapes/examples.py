"""Crops of household goods that stand, lie, lean or are stacked, with their categories and upright directions."""

import contextlib
import math
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from tidygym.assets.attributes import get_flat_rotation, get_standing_rotation
from tidygym.assets.catalog import Catalog
from tidygym.assets.layout import Area, PlacementError, compute_resting_pose
from tidygym.assets.materials import Rng, sample_uniform
from tidygym.assets.procedural.builder import Builder
from tidygym.datasets.labelling import SampleRenderer
from tidygym.geometry import (
    Array,
    Triple,
    invert_transform,
    make_transform,
    make_unit_vector,
    transform_points,
)
from tidygym.perception.objects.shape_classes import (
    LENGTH_UNIT,
    MASK_SIZE,
    SHAPE_CLASSES,
    compute_crop_window,
    encode_crop,
)
from tidygym.render.renderer import RenderQuality
from tidygym.render.sensor import SENSORS
from tidygym.sample import Sample
from tidygym.scene import Body
from tidygym.shape import CUBOID_CATEGORIES, Shape
from tidygym.training.objects.clutter_shapes import sample_clutter_shape, stretch_shape
from tidygym.training.objects.color_augmentation import blend_texture
from tidygym.training.objects.table_scenes import TABLE_HEIGHT, sample_table_views
from tidygym.training.shapes.generic_products import GENERIC_BUILDERS

_GOODS = ("box", "bottle", "jar", "can", "mug", "book")
_GENERIC_GOODS = ("cup", "ball", "toy")  # the catalog has none
_PRODUCT_CATEGORIES = (*_GOODS * 2, "bottle", "cup", *_GENERIC_GOODS)
_UNPRINTED_CATEGORIES = ("fruit", "book")  # a plain skin and the edges of pages are what identifies them
_STACKED_CATEGORIES = ("box", "jar", "can", "can", "book")
_MAX_SIZE, _MAX_LAYER_SIZE = (0.25, 0.17, 0.25), (0.12, 0.09, 0.075)  # m
_GROUP_COUNT, _HALF_SIDE = 28, 0.48  # of a scene, and of its area in metres
_CLUTTER_PROBABILITY, _STACK_PROBABILITY, _PAIR_PROBABILITY = 0.3, 0.2, 0.35
_GENERIC_PROBABILITY = 0.4  # of a product of any size and finish, instead of one of the catalog
_SCALE_SPREAD = 0.17  # of the logarithm of a product's scale along each axis
_MIN_FLAT_RATIO = 1.2  # of a bottle's width to its depth, from which it lies on its wide side
_TEXTURE_PROBABILITY = 0.25  # that an object's colours are replaced, so that its form must name it
_MERGE_PROBABILITY = 0.55  # that a stack or a pair has one mask, as the detector often gives it
_VIEW_RANGE = ((0, 0.35, 0.95), (7, 1.1, 1.55))  # azimuth, elevation and distance
_MIN_PIXELS = 60


class ShapeExample(NamedTuple):
    """`up` (3,) and `center` (3,) are in the frame of the crop's coordinates. `size` (2,) is a diameter and a height.

    `mask` is the 8-bit coverage of the highest object.
    """

    crop: Array
    class_index: int
    is_merged: bool
    up: Array
    center: Array
    size: Array
    mask: Array


def generate_examples(seed: int, index: int, split: str = "train") -> list[ShapeExample]:
    """Return the examples in three views of scene `index`."""
    rng = np.random.default_rng([seed, index, 5])
    sensor, groups = SENSORS["kinect_v1"].randomised(rng, 0.5), _sample_groups(Catalog(split), rng)
    quality: RenderQuality = "full" if index % 4 == 0 else "fast"
    renderer = SampleRenderer(index, split, sensor, sensor.intrinsics, rng, True, quality)
    bodies, examples = [body for group in groups for body in group], list[ShapeExample | None]()
    for scene in sample_table_views(bodies, np.full(2, _HALF_SIDE + 0.1), *_VIEW_RANGE, rng):
        sample = renderer.render_object_sample(scene, include_models=False)
        _replace_textures(sample, rng)
        for group in groups:
            for members in [group] if rng.random() < _MERGE_PROBABILITY else [[body] for body in group]:
                examples.append(
                    _create_example(sample, {bodies.index(body) + 1: body for body in members}, rng)
                )
    return list(filter(None, examples))


def _replace_textures(sample: Sample, rng: Rng) -> None:
    """Blend random textures into some objects of the colour image, in place."""
    assert sample.instances is not None
    for instance in sample.objects:
        is_printable = instance.pixels >= _MIN_PIXELS and instance.category not in _UNPRINTED_CATEGORIES
        if is_printable and rng.random() < _TEXTURE_PROBABILITY:
            blend_texture(sample.frame.rgb, (sample.instances == instance.id).view(np.uint8), (), rng)


def _create_example(sample: Sample, bodies: dict[int, Body], rng: Rng) -> ShapeExample | None:
    """Return the example of one mask over `bodies`, which are keyed by id, or None if it is too small."""
    assert sample.instances is not None
    visible_ids = [
        instance.id for instance in sample.objects if instance.id in bodies and instance.pixels >= _MIN_PIXELS
    ]
    if not visible_ids:
        return None
    rows, columns = _perturb_mask(sample.instances, visible_ids, rng)
    if np.count_nonzero(sample.frame.depth[rows, columns]) < _MIN_PIXELS:
        return None
    highest_id = max(visible_ids, key=lambda id: bodies[id].collision_points[:, 2].max())
    body, (crop, world_from_view) = bodies[highest_id], encode_crop(sample.frame, rows, columns)
    top, left, side = compute_crop_window(rows, columns)
    mask, ids = np.zeros((side, side), np.uint8), sample.instances[rows, columns]
    mask[rows - top, columns - left] = 255 * ((ids == highest_id) | (len(visible_ids) == 1))
    view_from_body, center = invert_transform(world_from_view) @ body.pose, body.shape.bounds.mean(axis=0)
    if body.shape.category == "mug":  # its handle is towards +x
        center[0] = body.shape.bounds[0, 0] + body.shape.size[1] / 2
    return ShapeExample(
        crop,
        SHAPE_CLASSES.index(body.shape.category) if body.shape.category in SHAPE_CLASSES else 0,
        len(visible_ids) > 1,
        view_from_body[:3, 2].astype(np.float32),
        (transform_points(view_from_body, center) / LENGTH_UNIT).astype(np.float32),
        (body.shape.size[1:] / LENGTH_UNIT).astype(np.float32),
        cv2.resize(mask, (MASK_SIZE, MASK_SIZE), interpolation=cv2.INTER_AREA),
    )


def _sample_groups(catalog: Catalog, rng: Rng) -> list[list[Body]]:
    """Return single objects, stacks, and pairs that touch."""
    area, groups = Area((-_HALF_SIDE,) * 2, (_HALF_SIDE,) * 2, TABLE_HEIGHT), []
    for _ in range(_GROUP_COUNT):
        choice = rng.random()
        with contextlib.suppress(PlacementError):
            if choice < _STACK_PROBABILITY:
                groups.append(_sample_stack(catalog, area, rng))
                continue
            shape = _sample_shape(catalog, rng)
            groups.append([Body(shape, area.place(shape, rng, 0.0, _sample_tilt(shape, rng)))])
            if choice < _STACK_PROBABILITY + _PAIR_PROBABILITY:
                groups[-1].append(_sample_neighbor(groups[-1][0], _sample_shape(catalog, rng), area, rng))
    return groups


def _sample_shape(catalog: Catalog, rng: Rng) -> Shape:
    if (
        rng.random() < _CLUTTER_PROBABILITY
        and (shape := sample_clutter_shape(rng, catalog)).category not in _GOODS
    ):
        is_toy = shape.name == "assembly" and rng.random() < 0.5  # a toy can have any form
        return replace(shape, category="toy") if is_toy else shape
    return _sample_product(catalog, str(rng.choice(_PRODUCT_CATEGORIES)), _MAX_SIZE, rng)


def _sample_product(catalog: Catalog, category: str, max_size: Triple, rng: Rng) -> Shape:
    """Return a product with random proportions, since the catalog has only a few for each category."""
    if category in _GENERIC_GOODS or (category in GENERIC_BUILDERS and rng.random() < _GENERIC_PROBABILITY):
        return GENERIC_BUILDERS[category](Builder(), rng)
    scales = np.exp(rng.normal(0, _SCALE_SPREAD, 3).clip(-2 * _SCALE_SPREAD, 2 * _SCALE_SPREAD))
    if category not in CUBOID_CATEGORIES:
        scales[0] = scales[1]
    return stretch_shape(catalog.object(rng, category, max_size), scales)


def _sample_neighbor(body: Body, shape: Shape, area: Area, rng: Rng) -> Body:
    """Return `shape` against a random side of `body`, or partly on it."""
    direction, pose = (
        make_unit_vector(7 * rng.random(), 0),
        compute_resting_pose(shape, 0, 0, area.z, _sample_tilt(shape, rng)),
    )
    distance = ((body.collision_points - body.pose[:3, 3]) @ direction).max() - (
        Body(shape, pose).collision_points @ direction
    ).min()
    overlap = rng.random() * (rng.random() < 0.5)
    pose[:2, 3] = (body.pose[:3, 3] + distance * (1 - overlap) * direction)[:2]
    pose[2, 3] += min(2 * overlap, 1) * (body.collision_points[:, 2].max() - area.z)
    area.mark_occupied(Body(shape, pose).collision_points)
    return Body(shape, pose)


def _sample_tilt(shape: Shape, rng: Rng) -> Array:
    """Return a rotation (4, 4) that is upright, lying, or at any angle, as in a pile."""
    rotation, choice = np.eye(4), rng.random()
    rotation[:3, :3], heading = get_standing_rotation(shape), make_transform(yaw=7 * rng.random())
    if choice < 0.4:
        return heading @ rotation
    angle = math.pi / 2 if choice < 0.78 else math.pi if choice < 0.82 else sample_uniform(rng, 0, math.pi)
    is_flat_bottle = shape.category == "bottle" and shape.size[0] > _MIN_FLAT_RATIO * shape.size[1]
    spin = math.pi / 2 if is_flat_bottle else 7 * rng.random()
    if shape.category in CUBOID_CATEGORIES:
        spin = math.pi / 2 * rng.choice(4, p=(0.1, 0.4, 0.1, 0.4))
    return heading @ make_transform(roll=angle) @ make_transform(yaw=spin) @ rotation


def _sample_stack(catalog: Catalog, area: Area, rng: Rng) -> list[Body]:
    """Return a neat stack of one category, or an object of any kind on another."""
    category, yaw, is_neat = str(rng.choice(_STACKED_CATEGORIES)), 7 * rng.random(), rng.random() < 0.5
    max_size = _MAX_LAYER_SIZE if is_neat and category in ("can", "jar") else _MAX_SIZE
    stack: list[Body] = []
    for level in range(2 + (is_neat and rng.random() < 0.3)):
        shape = _sample_product(
            catalog, category if is_neat or not level else str(rng.choice(_PRODUCT_CATEGORIES)), max_size, rng
        )
        rotation = make_transform(yaw=yaw if is_neat else 7 * rng.random())
        rotation[:3, :3] @= get_flat_rotation(shape)
        if stack:
            x, y = stack[0].pose[:2, 3] + rng.normal(0, 0.002 if is_neat else 0.005, 2)
            stack.append(
                Body(
                    shape, compute_resting_pose(shape, x, y, stack[-1].collision_points[:, 2].max(), rotation)
                )
            )
        else:
            stack.append(Body(shape, area.place(shape, rng, 0.0, rotation)))
    return stack


def _perturb_mask(instances: Array, ids: list[int], rng: Rng) -> tuple[Array, Array]:
    """Return the rows and columns (N,) of `ids`, with a boundary that is off by a pixel, as a detector's is."""
    mask = np.isin(instances, ids).view(np.uint8) if len(ids) > 1 else (instances == ids[0]).view(np.uint8)
    x, y, width, height = cv2.boundingRect(mask)
    top, left = max(y - 2, 0), max(x - 2, 0)
    blurred = cv2.blur(mask[top : y + height + 2, left : x + width + 2].astype(np.float32), (3, 3))
    rows, columns = np.nonzero(blurred > sample_uniform(rng, 0.3, 0.8))
    return rows + top, columns + left
