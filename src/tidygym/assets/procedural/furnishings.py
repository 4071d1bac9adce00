"""Procedural furniture without storage volumes. The floor is z = 0, and the front faces -y."""

from itertools import pairwise, product

import numpy as np

from tidygym.assets import materials
from tidygym.assets.materials import Material, Rng, sample_uniform
from tidygym.assets.procedural import primitives
from tidygym.assets.procedural.builder import Builder
from tidygym.geometry import Vector, make_transform


def build_chair(builder: Builder, rng: Rng) -> None:
    """Build an office chair, or a four-legged chair with a slatted or solid back."""
    x = sample_uniform(rng, 0.19, 0.26)
    y = sample_uniform(rng, 0.19, 0.25)
    seat_height = sample_uniform(rng, 0.41, 0.5)
    height, leg_width = seat_height + sample_uniform(rng, 0.35, 0.6), sample_uniform(rng, 0.022, 0.045)
    frame_material = materials.sample_board(rng)
    if rng.random() < 0.35:
        _add_office_chair(builder, rng, x, y, seat_height, height, frame_material)
        return
    builder.add_aligned_box(
        (-x, x),
        (-y, y),
        (seat_height - 0.035, seat_height),
        frame_material if rng.random() < 0.6 else materials.sample_fabric(rng),
    )
    for i, j in product((-1, 1), (-1, 1)):
        leg_height = height if j > 0 else seat_height - 0.035
        builder.add_box(
            (i * (x - leg_width / 2), j * (y - leg_width / 2), leg_height / 2),
            (leg_width, leg_width, leg_height),
            frame_material,
        )
    builder.add_aligned_box(
        (-x, x), (y - leg_width, y), (height - sample_uniform(rng, 0.05, 0.3), height), frame_material
    )
    for slat_x in np.linspace(-x, x, rng.integers(0, 5) + 2)[1:-1]:
        builder.add_aligned_box(
            (slat_x - 0.015, slat_x + 0.015), (y - 0.02, y - 0.005), (seat_height, height), frame_material
        )
    if rng.random() < 0.25:
        _add_armrests(builder, x, y, seat_height, frame_material)


def _add_armrests(builder: Builder, x: float, y: float, seat_height: float, frame_material: Material) -> None:
    for side in (-1, 1):
        builder.add_aligned_box(
            (side * x, side * (x + 0.04)),
            (-y, y),
            (seat_height + 0.2, seat_height + 0.225),
            frame_material,
        )
        builder.add_aligned_box(
            (side * x, side * (x + 0.025)),
            (-y, 0.03 - y),
            (seat_height - 0.03, seat_height + 0.2),
            frame_material,
        )


def _add_office_chair(
    builder: Builder,
    rng: Rng,
    x: float,
    y: float,
    seat_height: float,
    height: float,
    frame_material: Material,
) -> None:
    """Add a seat with the half extents `x` and `y`, a back up to `height`, and a five-spoke base."""
    upholstery = materials.sample_fabric(rng)
    add_cushion(builder, (-x, x), (-y, y), (seat_height - 0.07, seat_height), upholstery)
    add_cushion(
        builder,
        (-x, x),
        (y - 0.03, y + 0.03),
        (seat_height + sample_uniform(rng, 0.02, 0.16), height),
        upholstery,
    )
    builder.add_box((0, y + 0.03, seat_height + 0.08), (0.06, 0.02, 0.3), frame_material)
    builder.add_box((0, 0, seat_height / 2), (0.05, 0.05, seat_height - 0.1), frame_material)
    for spoke_index in range(5):
        builder.add_box(
            make_transform(yaw=spoke_index * 0.4 * np.pi) @ make_transform((0.15, 0, 0.03)),
            (0.3, 0.035, 0.06),
            frame_material,
        )


def build_sofa(builder: Builder, rng: Rng) -> None:
    """Build a sofa with one to three seats."""
    seat_count, upholstery = int(rng.integers(1, 4)), materials.sample_fabric(rng)
    x, y = seat_count * sample_uniform(rng, 0.26, 0.36), sample_uniform(rng, 0.38, 0.5)
    seat_height = sample_uniform(rng, 0.38, 0.48)
    height = sample_uniform(rng, 0.7, 1.0)
    arm_width = sample_uniform(rng, 0.08, 0.24)
    builder.add_aligned_box((-x, x), (0.02 - y, y), (0, seat_height - 0.14), upholstery)
    add_cushion(builder, (-x, x), (y - 0.16, y), (0.05, height - 0.05), upholstery)
    for left, right in pairwise(np.linspace(-x, x, seat_count + 1).tolist()):
        add_cushion(builder, (left, right), (-y, y - 0.15), (seat_height - 0.14, seat_height), upholstery)
        add_cushion(builder, (left, right), (y - 0.3, y - 0.12), (seat_height, height), upholstery)
    if rng.random() < 0.85:
        arm_height = seat_height + sample_uniform(rng, 0.1, 0.25)
        for left in (-x - arm_width, x):
            add_cushion(builder, (left, left + arm_width), (-y, y), (0, arm_height), upholstery)


def build_lamp(builder: Builder, rng: Rng) -> None:
    """Build a floor lamp."""
    height = sample_uniform(rng, 1.1, 1.8)
    base_radius = sample_uniform(rng, 0.11, 0.18)
    stem_radius = sample_uniform(rng, 0.008, 0.02)
    shade_radius, shade_height = sample_uniform(rng, 0.12, 0.25), sample_uniform(rng, 0.15, 0.35)
    builder.add_revolution(
        [
            (0, 0),
            (base_radius, 0),
            (base_radius, 0.015),
            (stem_radius, 0.04),
            (stem_radius, height - shade_height),
        ],
        materials.sample_metal(rng),
        side_count=12,
    )
    profile = [
        (0, height - shade_height),
        (shade_radius, height - shade_height),
        (shade_radius * sample_uniform(rng, 0.4, 1), height),
        (0, height),
    ]
    builder.add_revolution(profile, materials.sample_pale(rng, "fabric"), side_count=16)
    builder.add_box((0, 0, 0.01), (1.6 * base_radius, 1.6 * base_radius, 0.02), None)
    builder.add_box((0, 0, height / 2), (2 * stem_radius, 2 * stem_radius, height), None)
    builder.add_box(
        (0, 0, height - shade_height / 2), (2 * shade_radius, 2 * shade_radius, shade_height), None
    )


def add_cushion(
    builder: Builder, x_range: Vector, y_range: Vector, z_range: Vector, material: Material
) -> None:
    """Add a box with bevelled edges."""
    ranges = np.array([x_range, y_range, z_range])
    center, half_extents = ranges.mean(axis=1), np.ptp(ranges, axis=1) / 2
    builder.add_mesh(
        lambda: primitives.build_bevelled_box(
            half_extents, min(0.04, half_extents.min() / 2), material
        ).apply_transform(make_transform(center))
    )
    builder.add_box(center, 2 * half_extents, None)
