"""A structured-light depth sensor model, applied to a noise-free inverse-depth image.

Inverse depth is proportional to disparity, so noise, quantisation and shadows are computed on it directly.
Parameters refer to the sensor's native resolution. A smaller image is a point sample of the native one: the depth
error in metres is unchanged, and quantities in pixels scale with the focal length.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numba import njit

from tidygym.camera import Frame, Intrinsics
from tidygym.errors import MAX_IMAGE_SIDE, check_choice, check_image_size, check_integer, check_range
from tidygym.geometry import Array
from tidygym.render.color_sensor import ColorSensor
from tidygym.render.raster import convert_to_depth
from tidygym.render.renderer import RenderBuffers
from tidygym.render.surface_patterns import sample_smooth_noise

_SMALL_IMAGE_SIDE = 160
_PARAMETER_RANGES = {
    "baseline": (0.001, 1),
    "disparity_step": (1e-6, 10),
    "disparity_noise": (0, 100),
    "depth_noise": (0, 1),
    "lateral_noise": (0, 100),
    "grain": (0, 100),
    "depth_unit": (1e-6, 0.1),
    "min_depth": (0, 10),
    "max_incidence": (0, 1.571),
    "dark_level": (0, 2550),
}
"""Much wider than real sensors need, but they reject millimetres given for metres and degrees for radians."""


@dataclass(frozen=True)
class Sensor:
    """Depth sensor parameters. The defaults model a Kinect v1, with noise fitted to real frames at 0.7 to 5 m."""

    intrinsics: Intrinsics = Intrinsics(640, 480, 580.0, 580.0, 319.5, 239.5)
    baseline: float = 0.075
    """Offset of the projector along the camera's x axis, in metres. Shadows fall to the left."""
    disparity_step: float = 0.125
    disparity_noise: float = 0.063
    """Standard deviation in pixels; its depth error grows with the square of the distance."""
    depth_noise: float = 0.0006
    """Standard deviation in metres of the distance-independent noise."""
    lateral_noise: float = 0.6
    """Standard deviation in pixels of the sampling position."""
    grain: float = 1.6
    """Correlation length of the noise in pixels, caused by block matching."""
    depth_unit: float = 0.001
    min_depth: float = 0.5
    max_depth: float = 8.0
    max_incidence: float = math.radians(82)
    """Incidence angle in radians at which half of the pixels drop out. Depth edges count as steep surfaces."""
    dark_level: float = 14.0
    """Surface brightness (0 to 255) at which half of the pixels drop out, at normal incidence and 1 m."""
    null_band: int = 8
    """Number of always-invalid columns at the right edge."""
    ideal: bool = False
    color: ColorSensor = ColorSensor()

    def __post_init__(self) -> None:
        intrinsics = self.intrinsics
        check_image_size((intrinsics.width, intrinsics.height))
        for name in ("fx", "fy", "cx", "cy"):
            check_range(f"the sensor's {name}, in pixels,", getattr(intrinsics, name), 1, 10 * MAX_IMAGE_SIDE)
        for name, (low, high) in _PARAMETER_RANGES.items():
            check_range(f"the sensor's {name}", getattr(self, name), low, high)
        check_range("the sensor's max_depth", self.max_depth, self.min_depth + 0.01, 100)
        check_integer("the sensor's null_band", self.null_band, 0, intrinsics.width)

    def randomised(self, rng: np.random.Generator, spread: float) -> Sensor:
        """Return a copy with each noise and dropout parameter scaled by `1 / (1 + spread)` to `1 + spread`.

        The colour sensor is varied too, by a child of `rng`.
        """
        disparity_scale, depth_scale, lateral_scale, dark_scale, cosine_scale = (1 + spread) ** rng.uniform(
            -1, 1, 5
        )
        return replace(
            self,
            disparity_noise=self.disparity_noise * disparity_scale,
            depth_noise=self.depth_noise * depth_scale,
            lateral_noise=self.lateral_noise * lateral_scale,
            dark_level=self.dark_level * dark_scale,
            max_incidence=math.acos(min(math.cos(self.max_incidence) * cosine_scale, 1.0)),
            color=self.color.randomise_parameters(rng.spawn(1)[0], spread),
        )

    def measure_frame(
        self, view: RenderBuffers, intrinsics: Intrinsics, world_from_camera: Array, rng: np.random.Generator
    ) -> Frame:
        """Return the frame that the sensor gives for `view`, which must have been rendered with `intrinsics`."""
        depth = self.measure_depth(view, intrinsics, rng)
        return Frame(self.measure_color(view, intrinsics, rng), depth, intrinsics, world_from_camera)

    def measure_color(self, view: RenderBuffers, intrinsics: Intrinsics, rng: np.random.Generator) -> Array:
        """Return the colour image of `view`. One of fast quality gets only the exposure and the white balance.

        Noise comes from a child of `rng`, so that the depth noise is the same at either quality.
        """
        color = self.color
        has_artifacts = view.quality == "full"
        if self.ideal or not view.rgb.size or not (has_artifacts or color.has_gains):
            return view.rgb
        color = color if has_artifacts else color.remove_artifacts()
        noise_rng = rng.spawn(1)[0] if has_artifacts else None
        return color.measure_color(view.rgb, intrinsics.fx / self.intrinsics.fx, noise_rng)

    def measure_depth(self, view: RenderBuffers, intrinsics: Intrinsics, rng: np.random.Generator) -> Array:
        """Return noisy depth (H, W) float32 for `view`, which must have been rendered with `intrinsics`."""
        if self.ideal:
            return convert_to_depth(view.inverse_depth)
        scale = intrinsics.fx / self.intrinsics.fx
        disparity_factor = self.intrinsics.fx * self.baseline
        noise_parameters = (
            self.lateral_noise * scale,
            self.disparity_noise / disparity_factor,
            self.disparity_step / disparity_factor,
            self.depth_noise,
            self.depth_unit,
            self.min_depth,
            self.max_depth,
        )
        pinhole = (intrinsics.fx, intrinsics.fy, intrinsics.cx, intrinsics.cy)
        dropout_parameters = (intrinsics.fx * self.baseline, math.cos(self.max_incidence), self.dark_level)
        side = max(intrinsics.width, intrinsics.height)
        noise = _build_noise_table(
            round(5 * self.grain * scale) / 5,
            _SMALL_IMAGE_SIDE if side <= _SMALL_IMAGE_SIDE else max(side, 640),
        )
        offsets = (rng.random((5, 2)) * len(noise)).astype(np.int64)
        masked = _apply_dropout(
            view.inverse_depth,
            view.faces,
            view.batch.face_brightness,
            pinhole,
            dropout_parameters,
            noise,
            offsets,
        )
        depth = _sample_depth(masked, tuple(map(float, noise_parameters)), noise, offsets)
        depth[:, intrinsics.width - round(self.null_band * intrinsics.width / self.intrinsics.width) :] = 0
        return depth


SENSORS = {
    "kinect_v1": Sensor(),
    # The Kinect's chip with different optics; its noise is assumed to be the same.
    "xtion": Sensor(Intrinsics(640, 480, 570.34, 570.34, 314.5, 235.5), min_depth=0.45, max_depth=6.0),
    # Field of view, range and unit are the published ones. Baseline and noise are estimates.
    "sr305": Sensor(
        Intrinsics(640, 480, 470.0, 470.0, 319.5, 239.5),
        baseline=0.025,
        disparity_step=1 / 128,
        disparity_noise=0.025,
        depth_noise=0.0002,
        lateral_noise=0.35,
        grain=0.8,
        depth_unit=0.000125,
        min_depth=0.2,
        max_depth=1.5,
        max_incidence=math.radians(78),
        dark_level=22.0,
        null_band=0,
    ),
    # A wide-angle camera for a wrist. All of its parameters are estimates.
    "short_range": Sensor(
        Intrinsics(640, 480, 340.0, 340.0, 319.5, 239.5),
        baseline=0.018,
        disparity_step=1 / 64,
        disparity_noise=0.018,
        depth_noise=0.0002,
        lateral_noise=0.35,
        grain=0.8,
        min_depth=0.07,
        max_depth=2.0,
        null_band=0,
    ),
    "ideal": Sensor(ideal=True, max_depth=100.0),
}


def resolve_sensor(camera: str | Sensor) -> Sensor:
    """Return the preset named `camera`, or `camera` itself if it is a `Sensor`."""
    if isinstance(camera, Sensor):
        return camera
    check_choice("camera", camera, SENSORS)
    return SENSORS[camera]


@lru_cache(maxsize=20)
def _build_noise_table(correlation_length: float, side: int) -> Array:
    """Return square periodic noise, padded by wrapping `side` columns. Each frame indexes it at random offsets.

    Small images use a smaller period, so that the table fits in the CPU cache.
    """
    period = 256 if side <= _SMALL_IMAGE_SIDE else 768
    field = sample_smooth_noise(
        np.random.default_rng(0), (period, period), correlation_length, correlation_length
    )
    return np.pad(field, ((0, 0), (0, side)), mode="wrap")


@njit(cache=True, inline="always")
def _get_noise_row(noise: Array, offsets: Array, channel: int, v: int) -> Array:
    return noise[(offsets[channel, 0] + v) % len(noise)][offsets[channel, 1] :]


@njit(cache=True, error_model="numpy", fastmath=True)
def _apply_dropout(
    inverse_depth: Array,
    faces: Array,
    face_brightness: Array,
    pinhole: tuple[float, float, float, float],
    dropout_parameters: tuple[float, float, float],
    noise: Array,
    offsets: Array,
) -> Array:
    """Return `inverse_depth` with steep, dark and shadowed pixels set to 0."""
    f32, one = np.float32, np.uint64(1)
    height, width = inverse_depth.shape
    fx, fy, cx, cy = f32(pinhole[0]), f32(pinhole[1]), f32(pinhole[2]), f32(pinhole[3])
    disparity_factor = f32(dropout_parameters[0])
    min_cosine = f32(dropout_parameters[1])
    dark_level = f32(dropout_parameters[2])
    masked = np.empty_like(inverse_depth)
    slope, row_brightness = np.zeros(width, np.float32), np.empty(width, np.uint8)
    projector_columns, min_columns = np.empty(width, np.float32), np.empty(width, np.float32)
    for v in range(height):
        row = inverse_depth[v]
        output_row = masked[v]
        row_noise = _get_noise_row(noise, offsets, 0, v)
        row_above = inverse_depth[max(v - 1, 0)]
        row_below = inverse_depth[min(v + 1, height - 1)]
        row_faces = faces[v]
        for u in range(np.uint64(width)):
            row_brightness[u] = face_brightness[np.uint32(row_faces[u] + 1)]
        for u in range(np.uint64(width - 2)):
            slope[u + one] = _blend_slopes(row[u + one] - row[u], row[u + one + one] - row[u + one])
        y = (f32(v) - cy) / fy
        for u in range(np.uint64(width)):
            w, x = row[u], (f32(np.int32(u)) - cx) / fx
            # A plane's inverse depth is linear in the pixel, with its normal as the coefficients.
            a, b = slope[u] * fx, _blend_slopes(w - row_above[u], row_below[u] - w) * fy
            c = w - a * x - b * y
            cosine = w / np.sqrt((a * a + b * b + c * c) * (x * x + y * y + f32(1)) + f32(1e-12))
            threshold_scale = f32(1) + f32(0.3) * row_noise[u]
            is_valid = (cosine > min_cosine * threshold_scale) & (
                f32(row_brightness[u]) * np.sqrt(cosine * w) > dark_level * threshold_scale
            )
            output_row[u] = w if is_valid else f32(0)
        # A pixel is shadowed if a pixel to its right maps to a smaller projector column.
        for u in range(np.uint64(width)):
            projector_columns[u] = f32(np.int32(u)) - disparity_factor * row[u]
        min_column = f32(1e9)
        for i in range(width):
            k = np.uint64(width - 1 - i)
            min_column = min_columns[k] = min(min_column, projector_columns[k])
        for u in range(np.uint64(width)):
            output_row[u] = f32(0) if projector_columns[u] > min_columns[u] else output_row[u]
    return masked


@njit(cache=True, inline="always")
def _blend_slopes(backward: np.float32, forward: np.float32) -> np.float32:
    """Return the smaller one-sided difference, blended with the larger so that depth edges cause dropout."""
    smaller, larger = (backward, forward) if abs(backward) < abs(forward) else (forward, backward)
    return smaller + np.float32(0.12) * (larger - smaller)


@njit(cache=True, error_model="numpy", fastmath=True)
def _sample_depth(masked: Array, noise_parameters: tuple[float, ...], noise: Array, offsets: Array) -> Array:
    """Convert the inverse depth `masked` to depth, with lateral jitter, axial noise and quantisation."""
    f32 = np.float32
    lateral_sigma = f32(noise_parameters[0])
    disparity_sigma = f32(noise_parameters[1])
    disparity_step = f32(noise_parameters[2])
    depth_sigma = f32(noise_parameters[3])
    depth_unit = f32(noise_parameters[4])
    min_depth = f32(noise_parameters[5])
    max_depth = f32(noise_parameters[6])
    height, width = masked.shape
    depth, flattened = np.empty_like(masked), masked.ravel()
    source_indices, samples = np.empty(width, np.uint32), np.empty(width, np.float32)
    for v in range(height):
        du, dv = _get_noise_row(noise, offsets, 1, v), _get_noise_row(noise, offsets, 2, v)
        for u in range(np.uint64(width)):
            x = min(max(np.rint(f32(np.int32(u)) + lateral_sigma * du[u]), f32(0)), f32(width - 1))
            y = min(max(np.rint(f32(v) + lateral_sigma * dv[u]), f32(0)), f32(height - 1))
            source_indices[u] = np.int32(y) * np.int32(width) + np.int32(x)
        for u in range(np.uint64(width)):
            samples[u] = flattened[source_indices[u]]
        disparity_noise = _get_noise_row(noise, offsets, 3, v)
        depth_noise = _get_noise_row(noise, offsets, 4, v)
        output_row = depth[v]
        for u in range(np.uint64(width)):
            w = (
                max(np.rint((samples[u] + disparity_sigma * disparity_noise[u]) / disparity_step), f32(1))
                * disparity_step
            )
            z = np.rint((f32(1) / w + depth_sigma * depth_noise[u]) / depth_unit) * depth_unit
            output_row[u] = z if (samples[u] > 0) & (z >= min_depth) & (z <= max_depth) else f32(0)
    return depth
