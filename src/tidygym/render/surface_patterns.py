"""Tileable procedural textures of wood, stone, cloth and walls.

Each function returns gains (H, W) or (H, W, 3), from 0 to 1, that multiply a face's colour.
"""

import numpy as np

from tidygym.geometry import Array

type Rng = np.random.Generator

_SMALL_SIDE, _LARGE_SIDE = 128, 512
"""Texels a side. The large size serves table tops and floors, which fill much of an image."""
_WOOD_EXPONENTS = np.array([0.8, 1.05, 1.4], np.float32)
"""Dark grain is also more saturated."""


def sample_smooth_noise(rng: Rng, shape: tuple[int, int], sigma_x: float, sigma_y: float) -> Array:
    """Return periodic Gaussian noise of unit variance, blurred by `sigma_x` and `sigma_y` pixels."""
    fx, fy = np.fft.rfftfreq(shape[1]), np.fft.fftfreq(shape[0])[:, None]
    spectrum = np.fft.rfft2(rng.standard_normal(shape, np.float32))
    spectrum *= np.exp(-2 * np.pi**2 * ((fx * sigma_x) ** 2 + (fy * sigma_y) ** 2))
    return _normalize_field(np.fft.irfft2(spectrum, shape))


def sample_fractal_noise(rng: Rng, side: int, exponent: float, stretch: float = 1.0) -> Array:
    """Return square periodic noise of unit variance, with amplitude frequency ** -`exponent`, stretched along x."""
    fx = np.fft.rfftfreq(side, 1 / side).astype(np.float32)
    fy = np.fft.fftfreq(side, 1 / side).astype(np.float32)
    fx = fx[: max(int(2 * len(fx) / stretch), 8)]  # higher frequencies along the stretch are negligible
    spectrum = rng.standard_normal((side, 2 * len(fx)), np.float32).view(np.complex64)
    spectrum *= (4 + (stretch * fx) ** 2 + fy[:, None] ** 2) ** (-exponent / 2)
    return _normalize_field(np.fft.irfft2(spectrum, (side, side)))


def _normalize_field(field: Array) -> Array:
    return ((field - field.mean()) / field.std()).astype(np.float32)


def _create_grid(side: int) -> tuple[Array, Array]:
    """Return the texture coordinates u (1, side) and v (side, 1)."""
    coordinates = np.arange(side, dtype=np.float32) / side
    return coordinates[None], coordinates[:, None]


def _generate_grain(rng: Rng, side: int, contrast: float) -> Array:
    """Return the brightness of flat-sawn wood with its grain along u: warped growth rings, and pores."""
    phase = _create_grid(side)[1] * int(rng.integers(25, 60)) + 1.6 * sample_fractal_noise(rng, side, 3.0, 5)
    rings = phase - np.floor(phase)
    late_wood = np.minimum(rings * rings * rings, 5 * (1 - rings))
    return 0.93 + contrast * (0.02 * sample_fractal_noise(rng, side, 0.95, 9) - 0.085 * late_wood)


def _tint_wood(brightness: Array) -> Array:
    return np.moveaxis(1 + (brightness - 1) * _WOOD_EXPONENTS[:, None, None], 0, -1)  # planar, for speed


def _generate_wood(rng: Rng) -> Array:
    return _tint_wood(_generate_grain(rng, _LARGE_SIDE, 0.45 + 1.1 * rng.random() ** 2))


def _generate_planks(rng: Rng) -> Array:
    """Return floorboards with staggered ends."""
    side, plank_width = _LARGE_SIDE, int(rng.choice([16, 32, 32, 64]))
    rows, columns = np.divmod(np.arange(side), plank_width), np.arange(side)
    shifts = rng.integers(side, size=side // plank_width)[rows[0], None]
    lengthwise = (columns + shifts) % side
    tones = rng.uniform(0.84, 1.04, (side // plank_width, 2)).astype(np.float32)
    grain = np.take_along_axis(_generate_grain(rng, side, 1.5), lengthwise, axis=1)
    is_joint = (rows[1][:, None] == 0) | (lengthwise % (side // 2) == 0)
    return _tint_wood(
        grain * tones[rows[0][:, None], lengthwise // (side // 2)] * (1 - np.float32(0.25) * is_joint)
    )


def _generate_parquet(rng: Rng) -> Array:
    """Return herringbone parquet. Its period of eight block widths is half of the texture."""
    side, block_width, block_length = _LARGE_SIDE, 32, 4
    y, x = np.ogrid[:side, :side]
    column, row, cell_count = x // block_width, y // block_width, side // block_width
    phase = (column - row) % (2 * block_length)
    is_horizontal = phase < block_length
    block_column = (column - phase * is_horizontal) % cell_count
    block_row = (row + (phase - block_length) * ~is_horizontal) % cell_count
    tones = rng.uniform(0.8, 1.04, (cell_count, cell_count)).astype(np.float32)[block_row, block_column]
    grain = _generate_grain(rng, side, 1.6)
    is_joint = (x % block_width == 0) & (~is_horizontal | (phase == 0))
    is_joint |= (y % block_width == 0) & (is_horizontal | (phase == 2 * block_length - 1))
    return _tint_wood(
        np.where(is_horizontal, grain, 0.95 * grain.T) * tones * (1 - np.float32(0.2) * is_joint)
    )


def _generate_tiles(rng: Rng) -> Array:
    side, row_count = _LARGE_SIDE // 2, int(rng.choice([2, 4, 4, 8]))
    column_count = row_count // int(rng.choice([1, 1, 2]))
    u, v = _create_grid(side)
    tones = rng.uniform(0.88, 0.98, (row_count, column_count))
    is_grout = (u * column_count % 1 < column_count / side) | (v * row_count % 1 < row_count / side)
    brightness = tones[(v * row_count).astype(int), (u * column_count).astype(int)]
    return np.where(is_grout, 0.66, brightness) + 0.018 * sample_fractal_noise(rng, side, 1.1)


def _generate_stone(rng: Rng) -> Array:
    """Return marble: clouds, crossed by veins at the zeros of a second noise field."""
    side = _LARGE_SIDE // 2
    veins = np.exp(-np.abs(sample_fractal_noise(rng, side, 1.9, 1.6)) * rng.uniform(6, 14))
    return 0.94 + 0.03 * sample_fractal_noise(rng, side, 1.0) - rng.uniform(0.1, 0.3) * veins


def _generate_speckle(rng: Rng) -> Array:
    return 0.93 + 0.025 * sample_fractal_noise(rng, _SMALL_SIDE, rng.uniform(0.3, 1.2))


def _generate_plaster(rng: Rng) -> Array:
    return 0.97 + 0.008 * sample_fractal_noise(rng, _SMALL_SIDE, 1.1)


def _generate_brushed_metal(rng: Rng) -> Array:
    return 0.94 + 0.025 * sample_fractal_noise(rng, _SMALL_SIDE, 0.6, 20)


def _generate_fabric(rng: Rng) -> Array:
    """Return a plain weave of threads of uneven thickness."""
    threads = sample_fractal_noise(rng, _SMALL_SIDE, 0.4, 10)
    return 0.89 + 0.022 * (threads + threads.T) + 0.015 * sample_fractal_noise(rng, _SMALL_SIDE, 1.5)


def _generate_plaid(rng: Rng) -> Array:
    """Return tartan or gingham: the same sequence of coloured threads in the warp and in the weft."""
    stripe_count = int(rng.choice([2, 3, 5, 8]))
    colors = rng.uniform(0.45, 1.1, (stripe_count, 1)) * rng.uniform(0.8, 1, (stripe_count, 3))
    stripe_indices = np.searchsorted(
        np.sort(rng.random(stripe_count - 1)), np.linspace(0, 1, _SMALL_SIDE // 4)
    )
    threads = colors[np.tile(np.concatenate([stripe_indices, stripe_indices[::-1]]), 2)]
    return (threads + threads[:, None]) / 1.8 * _generate_fabric(rng)[..., None]


def _generate_stripes(rng: Rng) -> Array:
    u, v = _create_grid(_SMALL_SIDE)
    coordinate = (v + 0 * u, u + 0 * v, u + v)[rng.integers(3)]
    is_stripe = coordinate * rng.integers(3, 9) % 1 < rng.uniform(0.2, 0.5)
    return np.where(is_stripe[..., None], rng.uniform(0.55, 0.9) * rng.uniform(0.8, 1, 3), 1)


def _generate_ornament(rng: Rng, side: int, band_count: int) -> Array:
    """Return the band indices (side, side) of a motif with the symmetries of a square."""
    field = sample_smooth_noise(rng, (side, side), side / 24, side / 24)
    field = field + field[::-1]
    field = field + field[:, ::-1]
    return (0.5 * (field + field.T)).astype(int) % band_count


def _generate_wallpaper(rng: Rng) -> Array:
    colors = 1 - rng.uniform(0.05, 0.2) * rng.random((3, 1)) * rng.uniform(0.6, 1.4, (3, 3))
    return colors[_generate_ornament(rng, _SMALL_SIDE, 3)]


def _generate_carpet(rng: Rng) -> Array:
    side = _LARGE_SIDE // 2
    colors = 1 - rng.uniform(0.1, 0.6) * rng.random((4, 1)) * rng.uniform(0.6, 1.4, (4, 3))
    pile = 0.92 + 0.04 * sample_fractal_noise(rng, side, 0.4)
    return colors[_generate_ornament(rng, side, 4)] * pile[..., None]


def _generate_pages(rng: Rng) -> Array:
    return 0.93 + 0.035 * sample_fractal_noise(rng, _SMALL_SIDE, 0.3, 60)


GENERATORS = {
    "wood": _generate_wood,
    "fabric": _generate_fabric,
    "speckle": _generate_speckle,
    "stripes": _generate_stripes,
    "tiles": _generate_tiles,
    "metal": _generate_brushed_metal,
    "planks": _generate_planks,
    "parquet": _generate_parquet,
    "carpet": _generate_carpet,
    "stone": _generate_stone,
    "plaster": _generate_plaster,
    "wallpaper": _generate_wallpaper,
    "plaid": _generate_plaid,
    "pages": _generate_pages,
}
"""By surface kind. A kind that is neither here nor in `printed_patterns` has a uniform colour."""
