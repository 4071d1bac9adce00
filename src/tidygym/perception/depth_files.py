"""Convert the values of a depth image or point cloud to metres."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tidygym.errors import InputError
from tidygym.geometry import Array
from tidygym.io.calibration import Calibration
from tidygym.perception import depth_encodings
from tidygym.perception.array_files import ArrayFile, is_depth_image, read_array_file

_MIN_MEDIAN_DISTANCE, _MAX_MEDIAN_DISTANCE = 0.2, 7.0  # m
_MAX_NEAR_DISTANCE = 3.8
"""Metres. A larger median than the maximum is plausible if 5% of the readings are this near, as in a corridor."""


@dataclass(frozen=True)
class DepthScale:
    """The scale that a file was read with, and the median distance in metres that results from it."""

    units_per_metre: float
    median_distance: float

    @classmethod
    def from_distances(cls, path: Path, distances: Array, units_per_metre: float) -> DepthScale:
        """Raise `InputError` if `distances` (N,), in metres, are implausible for a depth camera."""
        if len(distances) == 0:
            raise InputError(f"{path} is an empty frame: it has (almost) no depth readings")
        near_quantile, median = np.quantile(distances, (0.05, 0.5))
        if median < _MIN_MEDIAN_DISTANCE or (
            median > _MAX_MEDIAN_DISTANCE and near_quantile > _MAX_NEAR_DISTANCE
        ):
            raise InputError(
                f"at {units_per_metre:g} units per metre, the median distance in {path} is {median:.3g} m. "
                "Set --depth-scale: 1000 for millimetres, 5000 for TUM RGB-D, 10000 for tenths of a millimetre, "
                "1 for metres. For an OpenGL z-buffer, give --z-buffer NEAR FAR"
            )
        return cls(units_per_metre, float(median))


def read_depth_and_scale(
    path: Path, calibration: Calibration | None = None, units_per_metre: float | None = None
) -> tuple[Array, DepthScale]:
    depth, units_per_metre = convert_depth_to_metres(read_array_file(path), calibration, units_per_metre)
    subsample = depth.ravel()[:: depth.size // 10000 + 1]
    return depth, DepthScale.from_distances(path, subsample[subsample > 0], units_per_metre)


def convert_depth_to_metres(
    file: ArrayFile, calibration: Calibration | None, units_per_metre: float | None
) -> tuple[Array, float]:
    """Return the depth image (H, W) float32 of `file`, with 0 for missing readings, and its units per metre."""
    values, units_per_metre = decode_depth(file, calibration, units_per_metre)
    return scale_to_metres(values, units_per_metre), units_per_metre


def decode_depth(
    file: ArrayFile, calibration: Calibration | None, units_per_metre: float | None
) -> tuple[Array, float]:
    """Return values (H, W) that are proportional to depth, with 0 for missing readings, and their units per metre."""
    values = file.array
    if not is_depth_image(values):
        raise InputError(f"{file.path} contains a point cloud; expected a depth image")
    declared_scale = get_declared_scale(file, calibration, units_per_metre)
    if calibration and calibration.z_buffer:
        return depth_encodings.convert_z_buffer_to_depth(values, *calibration.z_buffer), 1.0
    encoding = (calibration and calibration.depth_encoding) or depth_encodings.detect_encoding(
        file.path, values, declared_scale
    )
    if encoding == "kinect_raw":
        return depth_encodings.convert_disparity_to_depth(values), 1.0
    is_valid = np.isfinite(values) & (values > 0) & (values != 65535)
    units_per_metre = declared_scale or get_default_scale(values)
    if encoding == "sunrgbd":
        values, units_per_metre = depth_encodings.decode_sunrgbd(values), 1000.0
    values = np.where(is_valid, values, 0)
    metres = scale_to_metres(values, units_per_metre)
    values[metres >= depth_encodings.find_far_plane(metres)] = 0
    if calibration:
        calibration.check_image_type(metres)
    return values, units_per_metre


def get_declared_scale(
    file: ArrayFile, calibration: Calibration | None, units_per_metre: float | None
) -> float | None:
    """Return the first of `units_per_metre`, the calibration's and the file's own. The last two apply to integers."""
    if units_per_metre is None and file.array.dtype.kind in "iu":
        units_per_metre = (calibration and calibration.units_per_metre) or file.units_per_metre
    if units_per_metre is None and file.unsupported_field:
        raise InputError(
            f"{file.path} rescales its values with {file.unsupported_field}, which is not supported. Save it in "
            "millimetres or metres, or give --depth-scale if the stored values are proportional to depth"
        )
    if units_per_metre is not None and not 0 < units_per_metre < math.inf:
        raise InputError(
            f"the depth scale must be a positive number of units per metre, not {units_per_metre}"
        )
    return units_per_metre


def get_default_scale(values: Array) -> float:
    """Return the units per metre if none are declared: integers are millimetres and floats are metres."""
    return 1000.0 if values.dtype.kind in "iu" else 1.0


def scale_to_metres(values: Array, units_per_metre: float) -> Array:
    with np.errstate(all="ignore"):
        return np.divide(values, units_per_metre, dtype=np.float32)
