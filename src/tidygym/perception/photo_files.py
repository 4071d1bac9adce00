"""Read a colour image and its optional depth image."""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from tidygym.camera import Frame
from tidygym.errors import InputError
from tidygym.geometry import Array
from tidygym.io.calibration import Calibration
from tidygym.io.files import check_file
from tidygym.io.lens import Lens
from tidygym.perception.depth_files import DepthScale, read_depth_and_scale

PHOTO_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff", ".ppm")
MAX_PIXELS = 120_000_000


@dataclass(frozen=True, eq=False)
class FrameFiles:
    """An undistorted `frame`, the colour image as stored, the `lens` that maps between them, and the depth scale."""

    frame: Frame
    raw_rgb: Array
    lens: Lens
    depth_scale: DepthScale | None


def read_rgb_image(path: str | Path, is_oriented: bool = True) -> Array:
    """Return the image as (H, W, 3) uint8, without alpha. Its EXIF orientation is applied if `is_oriented`."""
    check_file(Path(path), 8 * MAX_PIXELS)
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if image.mode.startswith(("I", "F")):
                raise InputError(f"{path} is a 16-bit or float image, probably depth; give the colour image")
            if is_oriented:
                ImageOps.exif_transpose(image, in_place=True)
            return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise InputError(f"{path} has more than {MAX_PIXELS:,} pixels") from None
    except (OSError, ValueError, SyntaxError) as error:
        raise InputError(f"{path} is not an image, or it is damaged or cut short ({error})") from None


def read_frame_files(
    rgb_path: str | Path,
    depth_path: str | Path | None = None,
    calibration: Calibration | None = None,
    units_per_metre: float | None = None,
) -> FrameFiles:
    """Read a frame. Without `calibration`, the field of view is assumed to be a Kinect's."""
    rgb_frame = Frame.of_photo(read_rgb_image(rgb_path))
    size = (rgb_frame.intrinsics.width, rgb_frame.intrinsics.height)
    depth, scale = rgb_frame.depth, None
    if depth_path is not None:
        depth, scale = read_depth_and_scale(Path(depth_path), calibration, units_per_metre)
    if depth.shape != rgb_frame.depth.shape:
        raise InputError(
            f"{rgb_path} is {size[0]} × {size[1]} but {depth_path} is {depth.shape[1]} × {depth.shape[0]}; "
            "depth must be registered to the colour image, at the same size"
        )
    if calibration is None:
        return FrameFiles(replace(rgb_frame, depth=depth), rgb_frame.rgb, Lens(rgb_frame.intrinsics), scale)
    frame = calibration.create_frame(rgb_frame.rgb, depth)
    return FrameFiles(frame, rgb_frame.rgb, calibration.get_lens(*size), scale)
