"""The category and the upright direction of segmented household goods, in any pose, from colour and depth.

The object detector knows objects mostly as they stand, at a fixed resolution. This small network sees each one
enlarged, with metric coordinates. It tells a lying jar from a can or a cup, and divides a mask that covers a stack.
"""

import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from tidygym.camera import Frame
from tidygym.geometry import Array, make_transform, transform_points
from tidygym.perception.onnx_model import OnnxModel

FORMAT = "tidygym shapes 1"
SHAPE_CLASSES = (
    "object",
    "box",
    "bottle",
    "jar",
    "can",
    "mug",
    "book",
    "cup",
    "fruit",
    "ball",
    "toy",
    "packet",
)
CROP_SIZE, CHANNEL_COUNT = 40, 7
MASK_SIZE = CROP_SIZE // 2
OUTPUT_SIZES = (len(SHAPE_CLASSES), 1, 9, 3, 3, 2, MASK_SIZE**2)
"""Class logits, the logit of several objects, the outer product of the upright direction with itself, that direction,
the centre and the logarithms of the diameter and the height of a round body, and the logits of the mask. Of several
objects, all describe the highest. The body, in units of `LENGTH_UNIT`, is only an auxiliary training target: a fit
to the points is twice as precise.
"""
LENGTH_UNIT = 0.05  # m
_LATERAL_CHANNEL = 4
_CROP_MARGIN = 1.15  # of the mask's longer side
_COORDINATE_STEP = 0.0012  # m per 8-bit level


@dataclass(frozen=True, eq=False)
class ShapeEstimate:
    """`probabilities` has one entry for each of `SHAPE_CLASSES`. `merge_probability` is that of several objects.

    `up` (3,) is the world direction of the object's own top. It is meaningful for a round object only.
    `is_highest` (N,) marks the pixels of the highest object, if there are several.
    """

    probabilities: Array
    merge_probability: float
    up: Array
    is_highest: Array


def compute_crop_window(rows: Array, columns: Array) -> tuple[int, int, int]:
    """Return the top row, the left column and the odd side length of the square around the pixels (N,)."""
    half_side = math.ceil(_CROP_MARGIN * max(np.ptp(rows), np.ptp(columns)) / 2) + 2
    top, left = (int(values.min() + values.max()) // 2 - half_side for values in (rows, columns))
    return top, left, 2 * half_side + 1


def encode_crop(frame: Frame, rows: Array, columns: Array) -> tuple[Array, Array]:
    """Return the input (`CROP_SIZE`, `CROP_SIZE`, `CHANNEL_COUNT`) uint8 for the object at those pixels (N,).

    Its channels are the colour, the mask, and the offsets from the object's median in a level frame whose y axis
    points away from the camera. The transform (4, 4) from that frame to the world is returned too.
    """
    top, left, side = compute_crop_window(rows, columns)
    has_depth = frame.depth[rows, columns] > 0
    points = transform_points(
        frame.world_from_camera, frame.unproject_pixels(rows[has_depth], columns[has_depth])
    )
    center = np.median(points, axis=0)
    x, y, _ = center - frame.world_from_camera[:3, 3]
    world_from_view = make_transform(center, math.atan2(-x, y))
    geometry = np.full((side, side, 4), (0, 128, 128, 128), np.uint8)
    levels = ((points - center) @ world_from_view[:3, :3] / _COORDINATE_STEP + 128.5).clip(0, 255)
    geometry[rows[has_depth] - top, columns[has_depth] - left] = np.insert(levels, 0, 255, axis=1)
    rgb = cv2.getRectSubPix(frame.rgb, geometry.shape[:2], (left + side // 2, top + side // 2))
    interpolation = cv2.INTER_AREA if len(rgb) > CROP_SIZE else cv2.INTER_LINEAR
    images = [
        cv2.resize(image, (CROP_SIZE, CROP_SIZE), interpolation=interpolation) for image in (rgb, geometry)
    ]
    return np.dstack(images), world_from_view


def estimate_shape(frame: Frame, rows: Array, columns: Array) -> ShapeEstimate:
    """Return the estimate for the object at those pixels (N,) of `frame`, whose world z must be up."""
    crop, world_from_view = encode_crop(frame, rows, columns)
    outputs, mirrored_outputs = (_load_model()(image[None])[0][0] for image in (crop, _mirror_crop(crop)))
    invariant = slice(sum(OUTPUT_SIZES[:2]))  # the class and merge logits
    outputs[invariant] = (outputs[invariant] + mirrored_outputs[invariant]) / 2
    logits, merge_logit, moments, up, _, _, mask = np.split(outputs, np.cumsum(OUTPUT_SIZES)[:-1])
    axis = np.linalg.eigh(moments.reshape(3, 3) + moments.reshape(3, 3).T)[1][:, -1]
    weights, (top, left, side) = np.exp(logits - logits.max()), compute_crop_window(rows, columns)
    return ShapeEstimate(
        weights / weights.sum(),
        (1 + math.tanh(merge_logit[0] / 2)) / 2,
        world_from_view[:3, :3] @ axis * math.copysign(1, axis @ up),
        cv2.resize(mask.reshape(MASK_SIZE, MASK_SIZE), (side, side))[rows - top, columns - left] > 0,
    )


def _mirror_crop(crop: Array) -> Array:
    """Return the input for the object's mirror image, whose errors are partly independent."""
    mirrored = crop[:, ::-1].copy()
    mirrored[..., _LATERAL_CHANNEL] = (256 - mirrored[..., _LATERAL_CHANNEL].astype(int)).clip(max=255)
    return mirrored


@cache
def _load_model() -> OnnxModel:
    return OnnxModel(Path(__file__).with_name("shapes.onnx"), FORMAT)
