"""Wall-mounted and built-in furniture.

The floor is z = 0, the front faces -y, and the wall is on the +y side of all parts.
"""

from itertools import pairwise

import numpy as np

from tidygym.assets import materials
from tidygym.assets.materials import Rng, sample_uniform
from tidygym.assets.procedural.builder import Builder
from tidygym.assets.procedural.furniture import add_carcass, add_top_board
from tidygym.assets.volumes import OPEN_TOP_HEIGHT
from tidygym.geometry import Box, make_transform


def build_wall_shelves(builder: Builder, rng: Rng) -> None:
    """Build boards on brackets, or a wall-mounted cabinet."""
    x = sample_uniform(rng, 0.25, 0.9)
    depth = sample_uniform(rng, 0.16, 0.38)
    material = materials.sample_board(rng)
    bottom_z = sample_uniform(rng, 1.28, 1.6) if rng.random() < 0.6 else sample_uniform(rng, 0.4, 1.2)
    if rng.random() < 0.35:
        top_z = bottom_z + sample_uniform(rng, 0.28, 0.75)
        add_carcass(
            builder,
            rng,
            (-x, x),
            depth,
            (bottom_z, top_z),
            material,
            float(rng.choice([0, 0, 0.5, 1])),
            rng.random() < 0.5,
        )
        add_top_board(builder, rng, 2 * x, depth, top_z, material)
        return
    thickness, y, has_brackets = sample_uniform(rng, 0.015, 0.05), depth / 2, rng.random() < 0.6
    shelf_zs = [
        z for z in bottom_z + np.cumsum([0, *rng.uniform(0.24, 0.45, rng.integers(0, 5))]) if z < 2.15
    ]
    for z, ceiling in pairwise([*shelf_zs, shelf_zs[-1] + thickness + OPEN_TOP_HEIGHT]):
        builder.add_aligned_box((-x, x), (-y, y), (z, z + thickness), material)
        builder.volumes.append(Box.from_bounds((-x, -y, z + thickness), (x, y, ceiling)))
        for bracket_x in (-0.8 * x, 0.8 * x) if has_brackets else ():
            builder.add_aligned_box(
                (bracket_x - 0.008, bracket_x + 0.008), (-0.7 * y, y), (z - 0.02, z), material
            )
            builder.add_aligned_box(
                (bracket_x - 0.01, bracket_x + 0.01), (y - 0.008, y), (z - 0.2, z), material
            )


def build_built_in_shelves(builder: Builder, rng: Rng) -> None:
    """Build shelves recessed into a thick wall, such as a wall of books or a pantry."""
    x = sample_uniform(rng, 0.3, 1.4)
    depth = sample_uniform(rng, 0.22, 0.5)
    material = materials.sample_board(rng)
    bottom_z = float(rng.choice([0.06, sample_uniform(rng, 0.5, 1.0)]))
    top_z = sample_uniform(rng, 1.7, 2.3)
    pier_width = sample_uniform(rng, 0.02, 0.5)
    wall_material, y_range = materials.sample_pale(rng), (-depth / 2, depth / 2)
    add_carcass(builder, rng, (-x, x), depth, (bottom_z, top_z), material, float(rng.choice([0, 0, 0, 0.3])))
    builder.add_aligned_box(
        (-x, x), (y_range[0] - float(rng.choice([0, 0, 0.04])), y_range[1]), (0, bottom_z), material
    )
    builder.add_aligned_box((-x, x), y_range, (top_z, 3.2), wall_material)
    for side in (-1, 1):
        builder.add_aligned_box((side * x, side * (x + pier_width)), y_range, (0, 3.2), wall_material)


def build_counter(builder: Builder, rng: Rng) -> None:
    """Build kitchen units under a worktop, with wall cupboards in 70% of samples."""
    x = sample_uniform(rng, 0.5, 1.5)
    y = sample_uniform(rng, 0.27, 0.33)
    height = sample_uniform(rng, 0.82, 0.92)
    material = materials.sample_board(rng)
    builder.add_aligned_box((-x, x), (0.06 - y, y), (0, 0.1), materials.sample_dark(rng))
    add_carcass(builder, rng, (-x, x), 2 * y, (0.1, height), material, float(rng.choice([0.8, 1, 1])))
    surface_z = height + 0.035
    builder.add_aligned_box((-x, x), (-y - 0.02, y), (height, surface_z), materials.sample_board(rng))
    clearance = sample_uniform(rng, 0.42, 0.62) if rng.random() < 0.7 else OPEN_TOP_HEIGHT
    builder.volumes.append(Box.from_bounds((-x, -y - 0.02, surface_z), (x, y, surface_z + clearance)))
    if clearance != OPEN_TOP_HEIGHT:
        upper_builder = Builder()
        depth = sample_uniform(rng, 0.28, 0.36)
        top_z = surface_z + clearance + sample_uniform(rng, 0.45, 0.75)
        add_carcass(
            upper_builder,
            rng,
            (-x, x),
            depth,
            (surface_z + clearance, top_z),
            material,
            float(rng.choice([0, 0.6, 1, 1])),
        )
        add_top_board(upper_builder, rng, 2 * x, depth, top_z, material)
        builder.add_parts(upper_builder, make_transform((0, y - depth / 2, 0)))


def build_rack(builder: Builder, rng: Rng) -> None:
    """Build warehouse bins or pigeon-holes, with thin walls and deep, narrow bays."""
    column_count, row_count = int(rng.integers(2, 6)), int(rng.integers(2, 6))
    bay_width = sample_uniform(rng, 0.2, 0.42)
    bay_height = sample_uniform(rng, 0.18, 0.36)
    y = sample_uniform(rng, 0.14, 0.24)
    wall_thickness = sample_uniform(rng, 0.003, 0.016)
    material = materials.sample_board(rng)
    bottom_z = max(sample_uniform(rng, 0.9, 2.0) - row_count * bay_height, 0.03)
    xs = (np.arange(column_count + 1) - column_count / 2) * bay_width
    zs = bottom_z + np.arange(row_count + 1) * bay_height
    lip_height = sample_uniform(rng, 0.01, 0.025) * (rng.random() < 0.5)
    for x in xs:
        builder.add_aligned_box(
            (x - wall_thickness / 2, x + wall_thickness / 2),
            (-y, y),
            (bottom_z * (x not in xs[[0, -1]]), zs[-1]),
            material,
        )
    for z in zs:
        builder.add_aligned_box(xs[[0, -1]], (-y, y), (z - wall_thickness, z), material)
        builder.add_aligned_box(xs[[0, -1]], (-y - 0.003, -y), (z - wall_thickness - lip_height, z), material)
    builder.add_aligned_box(xs[[0, -1]], (y, y + 0.005), (bottom_z, zs[-1]), material)
    for left, right in pairwise(xs):
        builder.volumes += [
            Box.from_bounds(
                (left + wall_thickness / 2, -y, z),
                (right - wall_thickness / 2, y, z + bay_height - wall_thickness),
            )
            for z in zs[:-1]
        ]
    builder.volumes.append(Box.from_bounds((xs[0], -y, zs[-1]), (xs[-1], y, zs[-1] + OPEN_TOP_HEIGHT)))
