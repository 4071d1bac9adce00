"""Training images that are tiled with crops around objects. Most of a whole image is background, which costs as much
time as an object and contributes little to the gradient.
"""

import math
import mmap
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from tidygym.assets.materials import Rng
from tidygym.geometry import Array
from tidygym.mesh import Affordance
from tidygym.perception.objects.networks.segmentation_network import IGNORED_LABEL
from tidygym.perception.rectangles import compute_box_areas, compute_inside_fractions, convert_box_to_slices

_MAX_LOG_ZOOM, _MAX_LOG_GAIN = 0.2, 0.2
_MARGIN_RANGE = (6, 24)
"""In pixels, by which a tile is at least wider and higher than its object. It varies, so it does not reveal the box."""
_MIN_TILE_SIDE = 32  # pixels; a smaller remainder is added to the tile
_CANDIDATE_COUNT = 24  # of crops, of which a free rectangle takes the first that fits
_BACKGROUND_PROBABILITY = 0.1  # that a crop is anywhere in its image, instead of around an object
_SINGLE_TILE_PROBABILITY = 0.2  # that a mosaic is one crop, so that objects are also seen in their context
_SINGLE_BACKGROUND_PROBABILITY = 0.2  # that such a crop is anywhere; a large anchor has few other negatives
_NESTED_WEIGHT = 2  # of an object that lies in or on another, and of that other, which are both often missed
_MIN_NESTED_FRACTION = 0.5  # of a box's area, inside another box
_MIN_VISIBLE_FRACTION, _MIN_BOX_SIDE = 0.5, 2  # of a cropped box that is still a target; pixels

type _Rectangle = list[int]
"""The corners x0, y0, x1, y1, in pixels."""


@dataclass(frozen=True, eq=False)
class ImageExample:
    """`images` has the colour image at the network's input size, and any class and affordance images, all uint8.

    `boxes` are (K, 5).
    """

    images: Sequence[Array]
    boxes: Array

    def count_affordances(self) -> Array:
        """Return the number of pixels (K, affordances) of each affordance in each box."""
        counts = np.zeros((len(self.boxes), len(Affordance)))
        for row, box in zip(counts, self.boxes if self.images[1:] else (), strict=False):
            pixels = self.images[-1][convert_box_to_slices(box[:4])]
            row[:] = np.bincount(pixels.ravel(), minlength=len(row))[: len(row)]
        return counts

    def find_nested_boxes(self) -> Array:
        """Return whether each box (K,) lies mostly inside another, or another mostly inside it."""
        is_inside = compute_inside_fractions(self.boxes[:, :4], self.boxes[:, :4]) > _MIN_NESTED_FRACTION
        np.fill_diagonal(is_inside, False)
        return (is_inside | is_inside.T).any(axis=1)


def map_examples_to_file(examples: Iterable[ImageExample], directory: Path) -> list[ImageExample]:
    """Return `examples`, with their images mapped from a temporary file in `directory`.

    The data can then exceed the memory without compression, whose decoding would take a sixth of a step.
    """
    directory.mkdir(parents=True, exist_ok=True)
    layouts = []
    with tempfile.TemporaryFile(prefix=".", dir=directory) as file:
        for example in examples:
            regions = []
            for image in example.images:
                regions.append((image.shape, file.tell()))
                file.write(image.tobytes())
            layouts.append((regions, example.boxes))
        file.flush()
        buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return [
        ImageExample([np.ndarray(shape, np.uint8, buffer, offset) for shape, offset in regions], boxes)
        for regions, boxes in layouts
    ]


@dataclass(frozen=True, eq=False)
class _Crop:
    """A `box` of `example`. After `zoom`, it needs a tile of at least `size` (width, height).

    The coordinates are Python numbers, since NumPy's overhead on pairs would exceed the time of the warps.
    """

    example: ImageExample
    box: Sequence[float]
    zoom: float
    size: Sequence[int]

    def draw_tile(self, mosaic: Sequence[Array], tile: _Rectangle, rng: Rng) -> list[list[float]]:
        """Fill `tile` of each image of `mosaic`, with random offset, mirroring and tint. Return the boxes in it."""
        images, size = self.example.images, (tile[2] - tile[0], tile[3] - tile[1])
        scale_x, scale_y = self.zoom if rng.random() < 0.5 else -self.zoom, self.zoom
        offset_x = size[0] / 2 - scale_x * self._sample_center(0, size[0] / self.zoom, rng)
        offset_y = size[1] / 2 - scale_y * self._sample_center(1, size[1] / self.zoom, rng)
        # The matrix maps pixel centers, and the offsets map pixel corners.
        matrix = np.array(
            [[scale_x, 0, offset_x + (scale_x - 1) / 2], [0, scale_y, offset_y + (scale_y - 1) / 2]]
        )
        gains = np.exp(_MAX_LOG_GAIN * (rng.uniform(-1, 1) + rng.uniform(-0.25, 0.25, 3)))
        window = np.s_[tile[1] : tile[3], tile[0] : tile[2]]
        mosaic[0][window] = cv2.transform(cv2.warpAffine(images[0], matrix, size), np.diag(gains))
        for target, image in zip(mosaic[1:], images[1:], strict=True):
            target[window] = cv2.warpAffine(image, matrix, size, flags=cv2.INTER_NEAREST)
        rows, offset_x, offset_y = [], offset_x + tile[0], offset_y + tile[1]
        for x0, y0, x1, y1, class_index in self.example.boxes.tolist():
            left, right = sorted((scale_x * x0 + offset_x, scale_x * x1 + offset_x))
            if box := _clip_box((left, scale_y * y0 + offset_y, right, scale_y * y1 + offset_y), tile):
                rows.append([*box, class_index])
        return rows

    def _sample_center(self, axis: int, length: float, rng: Rng) -> float:
        """Return the center of a range of `length` pixels that contains the box and lies in the image, if it can."""
        start, end = self.box[axis], self.box[axis + 2]
        center = (start + end) / 2 + rng.uniform(-0.45, 0.45) * (length - (end - start))
        low, high = sorted((length / 2, self.example.images[0].shape[1 - axis] - length / 2))
        return min(max(center, low), high)


class MosaicSampler:
    """Samples squares of `side` pixels. Small, nested and rare objects are cropped more often."""

    def __init__(self, examples: Sequence[ImageExample], side: int) -> None:
        self._examples, self._side = examples, side
        self._boxes = [(example, box) for example in examples for box in example.boxes.tolist()]
        self._cumulative_weights = _compute_box_weights(examples).cumsum()

    def sample_mosaics(self, count: int, rng: Rng) -> tuple[Array, Array, list[Array]]:
        """Return colour images (count, side, side, 3), their label images as channels, and each one's boxes (K, 5)."""
        rgb = np.empty((count, self._side, self._side, 3), np.uint8)
        labels = np.empty((*rgb.shape[:3], len(self._examples[0].images) - 1), np.uint8)
        candidates = [self._sample_crop(rng) for _ in range(_CANDIDATE_COUNT)]
        box_lists = [
            self._draw_mosaic([rgb[index], *np.moveaxis(labels[index], -1, 0)], candidates, rng)
            for index in range(count)
        ]
        return rgb, labels, box_lists

    def _draw_mosaic(self, mosaic: Sequence[Array], candidates: list[_Crop], rng: Rng) -> Array:
        """Fill the images of `mosaic`, and return its boxes. The `candidates` that are drawn are replaced."""
        rows, is_single_tile = [], rng.random() < _SINGLE_TILE_PROBABILITY
        if is_single_tile and rng.random() < _SINGLE_BACKGROUND_PROBABILITY:
            candidates = [self._sample_background_crop(rng)]
        free_rectangles = [[0, 0, self._side, self._side]]
        while free_rectangles:
            tile = free_rectangles.pop()
            width, height = tile[2] - tile[0], tile[3] - tile[1]
            if crop := next((c for c in candidates if c.size[0] <= width and c.size[1] <= height), None):
                candidates.remove(crop)
                candidates.append(self._sample_crop(rng))
            else:
                crop = self._sample_background_crop(rng)
            if not is_single_tile:
                tile, *remainders = _split_rectangle(tile, crop.size, rng)
                free_rectangles += remainders
            rows += crop.draw_tile(mosaic, tile, rng)
        boxes = np.reshape(rows, (-1, 5))
        if label_images := mosaic[1:]:
            _ignore_fragments(label_images, boxes)
        return boxes

    def _sample_crop(self, rng: Rng) -> _Crop:
        if not self._boxes or rng.random() < _BACKGROUND_PROBABILITY:
            return self._sample_background_crop(rng)
        weights = self._cumulative_weights
        example, box = self._boxes[weights.searchsorted(rng.random() * weights[-1])]
        zoom = math.exp(rng.uniform(-_MAX_LOG_ZOOM, _MAX_LOG_ZOOM))
        sides = (int(zoom * (box[axis + 2] - box[axis]) + rng.uniform(*_MARGIN_RANGE)) for axis in (0, 1))
        return _Crop(example, box, zoom, [min(max(side, _MIN_TILE_SIDE), self._side) for side in sides])

    def _sample_background_crop(self, rng: Rng) -> _Crop:
        example = self._examples[int(rng.integers(len(self._examples)))]
        x, y = (rng.random() * side for side in example.images[0].shape[1::-1])
        size = [_MIN_TILE_SIDE + int(rng.random() * self._side / 3) for _ in range(2)]
        return _Crop(example, (x, y, x, y), 1.0, size)


def _compute_box_weights(examples: Sequence[ImageExample]) -> Array:
    """Return the boxes' sampling weights: their share of their class and of each affordance, over their side length."""
    boxes = np.concatenate([example.boxes for example in examples])
    counts = np.concatenate([example.count_affordances() for example in examples])
    classes = boxes[:, 4].astype(int)
    shares = 1 / np.bincount(classes)[classes] + (counts / counts.sum(axis=0).clip(1)).sum(axis=1)
    shares[np.concatenate([example.find_nested_boxes() for example in examples])] *= _NESTED_WEIGHT
    return shares / np.sqrt(compute_box_areas(boxes[:, :4]).clip(_MIN_TILE_SIDE**2))


def _split_rectangle(rectangle: _Rectangle, size: Sequence[int], rng: Rng) -> list[_Rectangle]:
    """Return a tile of at least `size` in a random corner of `rectangle`, and then the up to two remainders."""
    tile, remainders = rectangle.copy(), []
    excesses = [(tile[axis + 2] - tile[axis] - size[axis], axis) for axis in (0, 1)]
    for excess, axis in sorted(excesses, reverse=True):
        if excess >= _MIN_TILE_SIDE:
            remainders.append(remainder := tile.copy())
            if rng.random() < 0.5:
                tile[axis + 2] = remainder[axis] = tile[axis] + size[axis]
            else:
                tile[axis] = remainder[axis + 2] = tile[axis + 2] - size[axis]
    return [tile, *remainders]


def _ignore_fragments(label_images: Sequence[Array], boxes: Array) -> None:
    """Ignore the objects' pixels outside `boxes`, in place. Their tile shows too little to recognise them."""
    is_fragment = label_images[0] > 0
    for x0, y0, x1, y1, _ in boxes.astype(int).tolist():
        is_fragment[y0 : y1 + 1, x0 : x1 + 1] = False
    for image in label_images:
        image[is_fragment] = IGNORED_LABEL


def _clip_box(box: Sequence[float], tile: _Rectangle) -> Sequence[float] | None:
    """Return the part of `box` in `tile`, or None if that is too small to be a target."""
    x0, y0, x1, y1 = max(box[0], tile[0]), max(box[1], tile[1]), min(box[2], tile[2]), min(box[3], tile[3])
    min_area = _MIN_VISIBLE_FRACTION * (box[2] - box[0]) * (box[3] - box[1])
    is_target = min(x1 - x0, y1 - y0) >= _MIN_BOX_SIDE and (x1 - x0) * (y1 - y0) >= min_area
    return (x0, y0, x1, y1) if is_target else None
