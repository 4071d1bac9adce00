"""A colour camera's model, applied to a rendered image."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from tidygym.errors import check_range
from tidygym.geometry import Array
from tidygym.render.kernels import compile_kernel, f32

_PARAMETER_RANGES = {
    "exposure": (0.01, 100),
    "red_gain": (0.1, 10),
    "blue_gain": (0.1, 10),
    "auto_exposure": (0, 1),
    "vignetting": (0, 1),
    "blur": (0, 1.5),
    "noise": (0, 50),
}
_TARGET_LEVEL, _MAX_AUTO_GAIN = 140, 2.5
"""The mean of a Kinect's frames of a table, and the limit of the factor that restores it."""
_NOISE_PIXEL_COUNT = 4096
"""Each image row reads a table of noise from a random offset below this."""


@dataclass(frozen=True)
class ColorSensor:
    """Colour camera parameters. The defaults are estimates from a Kinect v1's frames of an office."""

    exposure: float = 1.0
    """Factor on the light that reaches the sensor. Values beyond the sensor's range are clipped."""
    red_gain: float = 1.0
    blue_gain: float = 1.0
    """The white balance: factors on red and blue light, relative to green."""
    auto_exposure: float = 0.6
    """From 0 to 1: how far a dark image is brightened towards a mean of mid-grey."""
    vignetting: float = 0.3
    """Fraction of the light that is lost in the corners."""
    blur: float = 0.65
    """Standard deviation in pixels, at the sensor's native resolution."""
    noise: float = 1.6
    """Standard deviation of each channel, in 8-bit levels."""

    def __post_init__(self) -> None:
        for name, (low, high) in _PARAMETER_RANGES.items():
            check_range(f"the colour sensor's {name}", getattr(self, name), low, high)

    @property
    def has_gains(self) -> bool:
        return not self.exposure == self.red_gain == self.blue_gain == 1

    def randomise_parameters(self, rng: np.random.Generator, spread: float) -> ColorSensor:
        """Return a copy with each parameter scaled by `1 / (1 + spread)` to `1 + spread`, or the gains by less."""
        exponents = rng.uniform(-1, 1, len(_PARAMETER_RANGES)) * (1, 0.3, 0.3, 1, 1, 1, 1)
        values = {
            name: min(max(getattr(self, name) * (1 + spread) ** exponent, low), high)
            for (name, (low, high)), exponent in zip(
                _PARAMETER_RANGES.items(), exponents.tolist(), strict=True
            )
        }
        return replace(self, **values)

    def remove_artifacts(self) -> ColorSensor:
        """Return a copy that applies only the exposure and the white balance."""
        return ColorSensor(self.exposure, self.red_gain, self.blue_gain, 0.0, 0.0, 0.0, 0.0)

    def measure_color(self, rgb: Array, scale: float, rng: np.random.Generator | None) -> Array:
        """Return the image (H, W, 3) uint8 that the sensor gives for `rgb`, rendered at `scale` of its resolution.

        `rng` may be None if there is no noise.
        """
        height, width = rgb.shape[:2]
        offsets = 3 * rng.integers(_NOISE_PIXEL_COUNT, size=height) if rng else np.zeros(height, np.int64)
        column_gains, row_gains, weights, noise = _build_tables(self, width, height, scale)
        if self.auto_exposure:
            mean_level = max(_compute_mean_level(rgb.reshape(height, -1), max(height // 24, 1)), 1)
            row_gains = row_gains * f32(
                min(max(_TARGET_LEVEL / mean_level, 1), _MAX_AUTO_GAIN) ** self.auto_exposure
            )
        result, padded = np.empty_like(rgb), np.empty(3 * width + 12, f32)
        tables = (column_gains, row_gains, weights, noise)
        _filter_image(rgb.reshape(height, -1), *tables, offsets, padded, result.reshape(height, -1))
        return result


@lru_cache(maxsize=8)
def _build_tables(
    sensor: ColorSensor, width: int, height: int, scale: float
) -> tuple[Array, Array, Array, Array]:
    """Return the gains of each byte of a row and of each row, the blur's five weights, and the noise."""
    x, y = ((np.arange(size) - (size - 1) / 2) * 2 / np.hypot(width, height) for size in (width, height))
    # The square roots convert factors on linear light to the image's gamma of 2.
    channel_gains = sensor.exposure * np.array([sensor.red_gain, 1, sensor.blue_gain])
    column_gains = np.sqrt((1 - sensor.vignetting * x[:, None] ** 2) * channel_gains).ravel()
    weights = np.exp(-0.5 * (np.arange(-2, 3) / max(sensor.blur * scale, 0.01)) ** 2)
    noise = _sample_unit_noise(_NOISE_PIXEL_COUNT + width) * f32(sensor.noise) + f32(0.5)
    row_gains = np.sqrt(1 - sensor.vignetting * y**2)
    return column_gains.astype(f32), row_gains.astype(f32), (weights / weights.sum()).astype(f32), noise


@lru_cache(maxsize=4)
def _sample_unit_noise(pixel_count: int) -> Array:
    """Return flattened RGB noise of unit variance. Demosaicing correlates the channels."""
    samples = np.random.default_rng(0).standard_normal((pixel_count, 4), f32)
    return (f32(0.8) * samples[:, :1] + f32(0.6) * samples[:, 1:]).ravel()


@compile_kernel
def _compute_mean_level(rgb: Array, row_step: int) -> float:
    """Return the mean of every `row_step`-th row of `rgb` (H, 3 W)."""
    total, count = np.int64(0), 0
    for v in range(0, len(rgb), row_step):
        for i in range(rgb.shape[1]):
            total += np.int64(rgb[v, i])
        count += rgb.shape[1]
    return float(total / count)


@compile_kernel
def _filter_image(
    rgb: Array,
    column_gains: Array,
    row_gains: Array,
    weights: Array,
    noise: Array,
    offsets: Array,
    padded: Array,
    result: Array,
) -> None:
    """Fill `result` with `rgb` (H, 3 W) blurred, scaled by the gains, and with noise added. `padded` holds one row."""
    height, size = rgb.shape
    outer, inner, center = weights[0], weights[1], weights[2]
    for v in range(height):
        a, b, c = rgb[max(v - 2, 0)], rgb[max(v - 1, 0)], rgb[v]
        d, e = rgb[min(v + 1, height - 1)], rgb[min(v + 2, height - 1)]
        for i in range(size):
            padded[i + 6] = (
                outer * f32(np.int32(a[i] + e[i]))
                + inner * f32(np.int32(b[i] + d[i]))
                + center * f32(np.int32(c[i]))
            )
        for i in range(6):
            padded[i], padded[size + 6 + i] = padded[6 + i % 3], padded[size + 3 + i % 3]
        output, row_noise, row_gain = result[v], noise[offsets[v] :], row_gains[v]
        for i in range(size):
            value = (
                outer * (padded[i] + padded[i + 12])
                + inner * (padded[i + 3] + padded[i + 9])
                + center * padded[i + 6]
            )
            output[i] = np.int32(
                min(max(value * column_gains[i] * row_gain + row_noise[i], f32(0)), f32(255))
            )
