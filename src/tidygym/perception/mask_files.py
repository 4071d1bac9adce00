"""Read object masks in the forms that editors, annotation tools and segmenters save."""

import warnings
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from tidygym.errors import InputError, wrap_parse_errors
from tidygym.geometry import Array
from tidygym.io.files import check_file
from tidygym.perception.array_files import read_numpy_file
from tidygym.perception.photo_files import MAX_PIXELS

_MAX_LABEL_COUNT = 64
"""An image with more distinct values is antialiased, lossy, a probability map or a masked photo."""
_LOSSY_NOISE = 24
"""Upper bound of JPEG ringing on a uniform background, in 8-bit levels."""


def read_masks(path: Path) -> list[Array]:
    """Return candidate masks (H, W) bool: the foreground and, if it has several labels, each of them.

    The background is the transparent part if there is one, and otherwise the most common value on the border.
    """
    check_file(path, 8 * MAX_PIXELS)
    with wrap_parse_errors(path):
        values, is_lossy = _read_mask_values(path)
    if values.ndim not in (2, 3) or (values.ndim == 3 and values.shape[2] > 4) or not values.size:
        raise InputError(f"the mask {path} has shape {values.shape}; expected one mask of shape (H, W)")
    values = np.atleast_3d(values)
    border = np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])
    border_values, counts = np.unique(border, axis=0, return_counts=True)
    contrast = np.abs(values - border_values[counts.argmax()]).max(axis=2)
    if not contrast.any():
        raise InputError(f"the mask {path} is uniform: it does not mark an object")
    labels = values @ 256.0 ** np.arange(values.shape[2])
    label_values = np.unique(labels[contrast > 0])
    if is_lossy or len(label_values) > _MAX_LABEL_COUNT:
        is_strong = contrast > contrast.max() / 2
        # A mask is a ramp between two colours, which has at most 256 values unless compression adds noise.
        has_texture = (
            np.median(contrast[is_strong]) < 0.8 * contrast.max() if is_lossy else len(label_values) > 256
        )
        is_photo = has_texture and values.shape[2] == 3
        return [contrast > _LOSSY_NOISE * is_lossy if is_photo else is_strong]
    masks = [labels == value for value in label_values] if len(label_values) > 1 else []
    kernel = np.ones((3, 3), np.uint8)
    return [contrast > 0, *(mask for mask in masks if cv2.erode(mask.view(np.uint8), kernel).any())]


def _read_mask_values(path: Path) -> tuple[Array, bool]:
    """Return the channels that hold the mask, as floats, and whether their compression is lossy."""
    if path.suffix.lower() in (".npy", ".npz"):
        array = read_numpy_file(path, ("mask", "instances")).squeeze()
        return np.nan_to_num(array.astype(float)), False
    with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
        if image.width * image.height > MAX_PIXELS:
            raise InputError(f"{path} has more than {MAX_PIXELS:,} pixels")
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith(("I", "F", "P")) and image.mode != "PA":
            return np.nan_to_num(np.asarray(image, float)), False
        rgba = np.asarray(image.convert("RGBA"), float)
        if np.ptp(rgba[..., 3]):
            return rgba[..., 3], False
        return rgba[..., :3], image.format in ("JPEG", "MPO")
