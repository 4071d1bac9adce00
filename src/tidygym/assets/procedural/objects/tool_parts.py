"""Parts that tools share. A tool's handle extends from the origin along -x, and its head along +x."""

from collections.abc import Sequence

from tidygym.assets.materials import Material, Rng, sample_uniform
from tidygym.assets.procedural.builder import Builder
from tidygym.geometry import Vector

MIN_COLLISION_THICKNESS = 0.003
"""Minimum thickness of the collision boxes of blades and bowls, in metres; thinner boxes jitter."""


def add_handle(
    builder: Builder,
    rng: Rng,
    length: float,
    width: float,
    height: float,
    material: Material,
    end_z: float = 0.0,
) -> None:
    """Add a handle with a varying cross-section, whose -x end is at height `end_z`."""
    waist_scale, end_scale = sample_uniform(rng, 0.9, 1.0), sample_uniform(rng, 0.8, 1.0)
    sections = ((1.0, 0.6), (0.96, end_scale), (0.65, 1.0), (0.3, waist_scale), (0.05, 0.85), (0.0, 0.7))
    builder.add_sweep([(-t * length, 0, t * end_z, width * k, height * k) for t, k in sections], material)
    builder.add_box_chain(
        [(-length, 0, end_z, 0.95 * width, 0.95 * height), (0, 0, 0, 0.95 * width, 0.95 * height)]
    )


def add_blade(builder: Builder, path: Sequence[Vector], material: Material, density: float = 2.0) -> None:
    """Add a thin swept part that collides as one box from the first to the last point of `path`."""
    builder.add_sweep(path, material, 4)
    width = 0.85 * max(point[3] for point in path)
    height = max(MIN_COLLISION_THICKNESS, *(point[4] for point in path))
    builder.add_box_chain([(*path[0][:3], width, height), (*path[-1][:3], width, height)], density=density)
