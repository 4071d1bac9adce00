"""Decode depth values that are not proportional to distance, and recognise them when no encoding is declared."""

from itertools import product
from pathlib import Path

import numpy as np

from tidygym.errors import InputError
from tidygym.geometry import Array
from tidygym.io.calibration import DepthEncoding

KINECT_INVALID_DISPARITY = 2047
_DISPARITY_COEFFICIENTS = (345.4894, 1089.408)
"""A Kinect v1's typical factory constants (a, b), where depth in metres = a / (b - raw disparity)."""
_MIN_LEVEL_COUNT = 24
"""Number of distinct values from which a pattern in them is not chance."""
_LINEAR_HINT = "If the values are distances, give --depth-encoding linear"
_MIN_FAR_PLANE, _MIN_CLIPPING_FAR_PLANE = 3.0, 6.0
"""In metres: for a far plane well behind all surfaces, and for one that a floor or wall reaches."""
_FAR_PLANE_FRACTION = 0.999
"""Allows for rounding in a depth buffer."""
_MAX_RANGE = 30.0
"""In metres. Anything beyond it is background, constant or not."""


def convert_disparity_to_depth(disparity: Array) -> Array:
    """Convert a Kinect v1's raw 11-bit `disparity` to metres, with 0 for missing readings."""
    depth = _DISPARITY_COEFFICIENTS[0] / np.maximum(
        _DISPARITY_COEFFICIENTS[1] - disparity.astype(np.float32), 1
    )
    is_valid = (disparity > 0) & (disparity < KINECT_INVALID_DISPARITY) & (depth < 10)
    return np.where(is_valid, depth, 0).astype(np.float32)


def convert_z_buffer_to_depth(z_buffer: Array, near: float, far: float) -> Array:
    """Convert OpenGL's window depth (0 to 1, or an integer dtype's range) to metres, with 0 at the clip planes."""
    values = z_buffer.astype(float) / (np.iinfo(z_buffer.dtype).max if z_buffer.dtype.kind in "iu" else 1)
    if ((values < 0) | (values > 1)).any():
        raise InputError(
            f"a z-buffer has values from 0 to 1, not {np.nanmin(values):g} to {np.nanmax(values):g}"
        )
    depth = near * far / (far - values * (far - near))
    return np.where((values > 0) & (depth < _FAR_PLANE_FRACTION * far), depth, 0)


def decode_sunrgbd(image: Array) -> Array:
    """Return the millimetres of a SUN RGB-D `image`, whose 16 bits are rotated left by three."""
    values = image.astype(np.uint16)
    return (values >> 3) | (values << 13)


def detect_encoding(path: Path, image: Array, units_per_metre: float | None) -> DepthEncoding:
    """Return the encoding of `image` (H, W). Raise `InputError` if decoding needs a value that the file lacks.

    `units_per_metre` is the declared scale, if there is one.
    """
    if image.dtype.kind == "f":
        if units_per_metre in (None, 1) and _is_z_buffer(image):
            raise InputError(
                f"{path} appears to be an OpenGL z-buffer or normalised depth (0 to 1), not metres. For a z-buffer, "
                f"give the renderer's clip planes as --z-buffer NEAR FAR. {_LINEAR_HINT}"
            )
        if units_per_metre is None or not np.array_equal(image, np.rint(image)):
            return "linear"
    sample = image[::2, ::2]
    levels, counts = np.unique(sample[(sample > 0) & (sample < 65535)].astype(np.int64), return_counts=True)
    if len(levels) < _MIN_LEVEL_COUNT:
        return "linear"
    if _is_raw_disparity(image, levels, counts, units_per_metre is not None):
        raise InputError(
            f"{path} appears to be raw 11-bit Kinect disparity, not depth. Give --depth-encoding kinect_raw to "
            f"convert it with nominal constants, or record millimetres. {_LINEAR_HINT}"
        )
    if _is_byte_swapped(image):
        raise InputError(
            f"the 16-bit values of {path} have their bytes swapped: PGM and PNG are big-endian. "
            f"Save it again from image.byteswap(). {_LINEAR_HINT}"
        )
    # The low three bits of a SUN RGB-D value count multiples of 8.192 m, so they are 0, or 1 in a large room.
    if units_per_metre in (None, 8000) and (levels % 8 < 2).all() and (levels % 16 > 7).any():
        return "sunrgbd"
    if units_per_metre is None:
        _check_millimetres(path, levels, image.shape)
    return "linear"


def find_far_plane(depth: Array) -> float:
    """Return the distance from which the values of `depth`, in metres, are a renderer's background, or infinity.

    The background is a constant maximum. A sensor's quantised readings have other levels just below theirs.
    """
    sample = depth.reshape(-1)[:: depth.size // 20000 * 2 + 1]
    maximum = float(sample.max(initial=0))
    if maximum > _MAX_RANGE and np.count_nonzero((sample > 0) & (sample < _MAX_RANGE)) > 0.02 * len(sample):
        return min(_MAX_RANGE, find_far_plane(sample[sample < _MAX_RANGE]))
    threshold = _FAR_PLANE_FRACTION * maximum
    if maximum < _MIN_FAR_PLANE:
        return np.inf
    surfaces = sample[(sample > 0) & (sample < threshold)]
    background_count = int(np.count_nonzero(sample >= threshold))
    if len(surfaces) == 0 or background_count <= max(
        0.005 * len(sample), int((surfaces > 0.9 * maximum).sum())
    ):
        return np.inf
    return threshold if maximum >= _MIN_CLIPPING_FAR_PLANE or maximum > 1.25 * surfaces.max() else np.inf


def _is_z_buffer(image: Array) -> bool:
    sample = image[::8, ::8].astype(float)
    values = sample[np.isfinite(sample) & (sample > 0)]
    if len(values) == 0 or values.max() > 1 or np.allclose(1000 * values, np.rint(1000 * values), 0, 1e-3):
        return False
    is_inverse = _is_inverse_depth(sample)
    return (
        bool(np.nanmax(image) == 1 or np.quantile(values, 0.05) > 0.9) if is_inverse is None else is_inverse
    )


def _is_raw_disparity(image: Array, levels: Array, counts: Array, has_declared_scale: bool) -> bool:
    """`levels` are the distinct positive values of `image`, and `counts` their frequencies."""
    if levels[-1] == KINECT_INVALID_DISPARITY:
        return bool(levels[-2] < _DISPARITY_COEFFICIENTS[1] and counts[-1] > 10)
    is_possible = (
        not has_declared_scale and image.shape == (480, 640) and levels[-1] < _DISPARITY_COEFFICIENTS[1]
    )
    return bool(is_possible and _is_inverse_depth(image[::8, ::8].astype(float)))


def _is_inverse_depth(image: Array) -> bool | None:
    """Return whether `image` is affine in inverse depth, as disparity and z-buffers are, or None without evidence.

    Across a plane, inverse depth has a second difference of 0, and depth z has one of 2 (Δz)² / z.
    """
    values = np.where(np.isfinite(image) & (image > 0), image, np.nan)
    steps = np.diff(np.unique(values[values > 0]))
    if len(steps) < _MIN_LEVEL_COUNT:
        return None
    inverse_votes = metric_votes = 0
    for rows, offset in product((values, values.T), (2, 5, 10)):
        first, middle, last = rows[: -2 * offset], rows[offset:-offset], rows[2 * offset :]
        expected = (last - first) ** 2 / (first + last)
        expected[(expected < 3 * np.median(steps)) | (expected > 0.1 * middle)] = np.nan
        ratios = (first + last - 2 * middle) / expected
        inverse_votes += int((np.abs(ratios) < 0.3).sum())
        metric_votes += int((np.abs(ratios - 1) < 0.3).sum())
    if max(inverse_votes, metric_votes) < max(3 * min(inverse_votes, metric_votes), 0.03 * values.size):
        return None
    return bool(inverse_votes > metric_votes)


def _is_byte_swapped(image: Array) -> bool:
    rows = image[::16]
    if rows.dtype != np.uint16:
        return False
    stored_steps, swapped_steps = (np.abs(np.diff(values.astype(int))) for values in (rows, rows.byteswap()))
    is_step = stored_steps > 0
    return bool(is_step.any() and np.median(stored_steps[is_step]) > 4 * np.median(swapped_steps[is_step]))


def _check_millimetres(path: Path, levels: Array, shape: tuple[int, ...]) -> None:
    """Raise `InputError` if the spacing of an image's distinct values, `levels`, indicates another unit."""
    steps = np.diff(levels)
    reason, scale = "", 1000
    if (divisor := int(np.gcd.reduce(levels))) > 1:
        reason, scale = f"all its values are multiples of {divisor}", 1000 * divisor
    elif shape == (480, 640):
        # One disparity step of a Kinect or Xtion is depth² / 345 m, which gives the unit.
        low, high = np.quantile(levels[:-1] * levels[1:] / steps / _DISPARITY_COEFFICIENTS[0], (0.25, 0.75))
        for candidate in (5000, 10000):
            if 0.8 * candidate < low <= high < 1.25 * candidate and np.median(steps) > 3:
                reason, scale = "its values are quantised like a Kinect's at that scale", candidate
    if reason:
        raise InputError(
            f"{path} appears to have {scale} units per metre, not millimetres: {reason}. Give --depth-scale {scale} "
            "(units_per_metre in a camera file), or --depth-scale 1000 if it is in millimetres"
        )
