"""Random surface materials, sampled from a seeded generator."""

import colorsys
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tidygym.mesh import Affordance
from tidygym.texture import TEXTURE_INDICES

Rng = np.random.Generator
_HUES = np.interp(np.linspace(0, 1, 256), (0, 0.45, 0.62, 0.88, 0.94, 1), (0, 0.16, 0.52, 0.64, 0.92, 1))
_SATURATION_SCALES = np.interp(
    _HUES, (0, 0.14, 0.3, 0.48, 0.6, 0.8, 0.92, 1), (1, 1, 0.62, 0.6, 0.9, 0.5, 0.7, 1)
)
_HOUSEHOLD_HUES = np.column_stack([_HUES, _SATURATION_SCALES]).tolist()
"""Equally likely hues, with a factor on the saturation. Homes have many reds, yellows and blues, and little neon."""


class Material(NamedTuple):
    """Per-face material: 8-bit colour, texture index, affordance, and 1 if the surface is closed."""

    red: int
    green: int
    blue: int
    texture: int = 0
    affordance: int = Affordance.NONE
    closed: int = 1

    def with_affordance(self, affordance: Affordance) -> Material:
        return self._replace(affordance=affordance)

    def scale_saturation(self, scale: float) -> Material:
        peak = max(self[:3])
        red, green, blue = (int(peak - scale * (peak - channel)) for channel in self[:3])
        return self._replace(red=red, green=green, blue=blue)

    def with_kind(self, *kinds: str) -> Material:
        """Return a copy with one of the surface `kinds`. The colour selects it and its variant, as a hash would."""
        code = 10007 * self.red + 101 * self.green + self.blue
        indices = TEXTURE_INDICES[kinds[code % len(kinds)]]
        return self._replace(texture=indices[code // len(kinds) % len(indices)])


def sample_uniform(rng: Rng, low: float, high: float) -> float:
    """Return a uniform sample from [`low`, `high`).

    This is several times faster than `rng.uniform`, and each shape draws hundreds of samples.
    """
    return low + (high - low) * rng.random()


def sample_choice[T](rng: Rng, items: Sequence[T]) -> T:
    """Return one of `items`, each with the same probability. This is several times faster than `rng.choice`."""
    return items[int(rng.random() * len(items))]


def sample_material(rng: Rng, *samplers: Callable[[Rng], Material]) -> Material:
    """Return a sample from one of `samplers`, each with the same probability."""
    return sample_choice(rng, samplers)(rng)


def sample_hsv(
    rng: Rng,
    hue: tuple[float, float],
    saturation: tuple[float, float],
    value: tuple[float, float],
    *textures: str,
) -> Material:
    """Sample a colour from (min, max) HSV ranges, and a texture from the kinds named in `textures`."""
    sampled_hue, saturation_scale = sample_uniform(rng, *hue), 1.0
    if hue == (0, 1):
        sampled_hue, saturation_scale = _HOUSEHOLD_HUES[int(sampled_hue * len(_HOUSEHOLD_HUES))]
    rgb = colorsys.hsv_to_rgb(
        sampled_hue, saturation_scale * sample_uniform(rng, *saturation), sample_uniform(rng, *value)
    )
    indices = TEXTURE_INDICES[sample_choice(rng, textures) if textures else "plain"]
    red, green, blue = (int(255 * channel) for channel in rgb)
    return Material(red, green, blue, sample_choice(rng, indices))


def sample_wood(rng: Rng) -> Material:
    return sample_hsv(rng, (0.055, 0.11), (0.3, 0.65), (0.45, 0.95), "wood")


def sample_metal(rng: Rng) -> Material:
    return sample_hsv(rng, (0.5, 0.7), (0.0, 0.08), (0.55, 0.9), "metal")


def sample_pale(rng: Rng, *textures: str) -> Material:
    return sample_hsv(rng, (0.0, 1.0), (0.0, 0.15), (0.8, 1.0), *textures)


def sample_dark(rng: Rng, *textures: str) -> Material:
    return sample_hsv(rng, (0.0, 1.0), (0.0, 0.3), (0.16, 0.35), *textures)


def sample_bright(rng: Rng, *textures: str) -> Material:
    return sample_hsv(rng, (0.0, 1.0), (0.35, 0.9), (0.5, 1.0), *textures)


def sample_fabric(rng: Rng) -> Material:
    return sample_hsv(
        rng, (0.0, 1.0), (0.05, 0.6), (0.3, 0.85), "fabric", "fabric", "fabric", "plaid", "stripes"
    )


def sample_ceramic(rng: Rng) -> Material:
    return (sample_pale, sample_bright)[rng.random() < 0.6](rng, "gloss", "gloss", "speckle", "stripes")


def sample_board(rng: Rng) -> Material:
    """Sample a furniture material: wood with probability 0.5, otherwise a plain colour."""
    sampler = sample_choice(rng, (*[sample_wood] * 4, sample_pale, sample_pale, sample_dark, sample_bright))
    return sampler(rng).scale_saturation(1.0 if sampler is sample_wood else 0.55)


def sample_handle(rng: Rng) -> Material:
    """Sample a handle material, with the `GRASP` affordance."""
    material = sample_material(rng, sample_wood, sample_dark, sample_bright, sample_bright, sample_metal)
    return material.with_affordance(Affordance.GRASP)
