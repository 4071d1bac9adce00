"""Multi-part furniture of offices, libraries and living rooms. The front faces -y."""

from itertools import pairwise

import numpy as np

from tidygym.assets import materials
from tidygym.assets.materials import Material, Rng, sample_uniform
from tidygym.assets.procedural.builder import Builder
from tidygym.assets.procedural.furnishings import add_cushion
from tidygym.assets.procedural.furniture import add_carcass, add_top_board
from tidygym.assets.volumes import OPEN_TOP_HEIGHT
from tidygym.geometry import Box, Vector, make_transform


def build_library_stacks(builder: Builder, rng: Rng) -> None:
    """Build library or store-room shelving: long bays of thin boards, separated by panels or posts."""
    bay_width = sample_uniform(rng, 0.6, 1.05)
    y = sample_uniform(rng, 0.11, 0.22)
    height = sample_uniform(rng, 1.0, 2.25)
    material = materials.sample_board(rng)
    panel_thickness = sample_uniform(rng, 0.012, 0.045)
    shelf_thickness = sample_uniform(rng, 0.015, 0.035)
    bay_count = int(rng.integers(1, 5))
    has_posts = rng.random() < 0.35
    trim_width = sample_uniform(rng, 0.0, 0.02) * (rng.random() < 0.4)
    xs = (np.arange(bay_count + 1) - bay_count / 2) * bay_width
    shelf_spacing = sample_uniform(rng, 0.24, 0.42)
    is_aligned = rng.random() < 0.6
    for x in xs:
        for y_range in ((-y, 0.03 - y), (y - 0.03, y)) if has_posts else ((-y, y),):
            builder.add_aligned_box(
                (x - panel_thickness / 2, x + panel_thickness / 2), y_range, (0, height), material
            )
        builder.add_aligned_box(
            (x - panel_thickness / 2 - trim_width, x + panel_thickness / 2 + trim_width),
            (-y - 0.002 - trim_width, -y),
            (0, height),
            material,
        )
    if rng.random() < 0.6:
        builder.add_aligned_box(xs[[0, -1]], (y, y + 0.006), (0, height), material)
    builder.add_aligned_box(xs[[0, -1]], (-y, y), (0, 0.07), material)
    for left, right in pairwise(xs):
        zs = np.linspace(0.07, height, max(round(height / shelf_spacing), 2) + 1)
        zs[1:-1] += rng.uniform(-0.05, 0.05, len(zs) - 2) * (not is_aligned)
        for bottom_z, top_z in pairwise(zs):
            builder.add_aligned_box((left, right), (-y, y), (bottom_z, bottom_z + shelf_thickness), material)
            builder.volumes.append(
                Box.from_bounds(
                    (left + panel_thickness / 2, -y, bottom_z + shelf_thickness),
                    (right - panel_thickness / 2, y, top_z),
                )
            )
    add_top_board(builder, rng, bay_count * bay_width + panel_thickness, 2 * y, height, material)


def build_dresser(builder: Builder, rng: Rng) -> None:
    """Build a hutch or television unit: a deep base with shallower shelves above or beside it."""
    x = sample_uniform(rng, 0.4, 1.2)
    depth = sample_uniform(rng, 0.38, 0.6)
    base_height = sample_uniform(rng, 0.35, 0.9)
    material = materials.sample_board(rng)
    add_carcass(builder, rng, (-x, x), depth, (0, base_height), material, float(rng.choice([0.0, 0.5, 1.0])))
    upper_builder = Builder()
    upper_depth = sample_uniform(rng, 0.22, depth)
    top_z = base_height + sample_uniform(rng, 0.75, 1.3)
    if rng.random() < 0.5:
        add_top_board(builder, rng, 2 * x, depth, base_height, material)
        upper_width = sample_uniform(rng, 0.3, 0.7)
        add_carcass(
            upper_builder,
            rng,
            (-upper_width / 2, upper_width / 2),
            upper_depth,
            (0, top_z),
            material,
            float(rng.choice([0.0, 0.3])),
        )
        add_top_board(upper_builder, rng, upper_width, upper_depth, top_z, material)
        for side in rng.permutation([-1, 1])[: rng.integers(1, 3)]:
            builder.add_parts(
                upper_builder,
                make_transform((side * (x + upper_width / 2 + 0.055), (depth - upper_depth) / 2, 0)),
            )
        return
    bottom_z = _add_niche(builder, rng, x, depth, upper_depth, base_height, material)
    add_carcass(
        upper_builder,
        rng,
        (-x, x),
        upper_depth,
        (bottom_z, top_z),
        material,
        float(rng.choice([0.0, 0.0, 0.5])),
    )
    add_top_board(upper_builder, rng, 2 * x, upper_depth, top_z, material)
    builder.add_parts(upper_builder, make_transform((0, depth / 2 - upper_depth / 2, 0)))


def _add_niche(
    builder: Builder,
    rng: Rng,
    x: float,
    depth: float,
    upper_depth: float,
    base_height: float,
    material: Material,
) -> float:
    """Add the worktop, back and sides between a hutch's base and its shelves. Return the height of their top."""
    surface_z, y = base_height + 0.025, depth / 2
    clearance = sample_uniform(rng, 0.3, 0.55)
    builder.add_aligned_box((-x, x), (-y, y), (base_height, surface_z), material)
    builder.add_aligned_box((-x, x), (y, y + 0.008), (surface_z, surface_z + clearance), material)
    for side in (-1, 1):
        builder.add_aligned_box(
            (side * x, side * (x - 0.02)), (y - upper_depth, y), (surface_z, surface_z + clearance), material
        )
    builder.volumes.append(Box.from_bounds((0.02 - x, -y, surface_z), (x - 0.02, y, surface_z + clearance)))
    return surface_z + clearance


def build_workstation(builder: Builder, rng: Rng) -> None:
    """Build a long desk with an optional second wing, partitions, pedestal and overhead shelf."""
    x = sample_uniform(rng, 0.55, 1.4)
    y = sample_uniform(rng, 0.28, 0.45)
    z = sample_uniform(rng, 0.68, 0.78)
    material = materials.sample_board(rng)
    frame_material = materials.sample_metal(rng)
    partition_material = materials.sample_fabric(rng)
    side = rng.choice([-1, 1])
    wings: list[tuple[Vector, Vector]] = [((-x, x), (-y, y))]
    if rng.random() < 0.35:
        wings.append(
            (
                tuple(sorted((side * x, side * (x - sample_uniform(rng, 0.45, 0.7))))),
                (-y - sample_uniform(rng, 0.6, 1.2), -y),
            )
        )
    shelf_z = z + sample_uniform(rng, 0.38, 0.75) if rng.random() < 0.3 else None
    for index, (x_range, y_range) in enumerate(wings):
        builder.add_aligned_box(x_range, y_range, (z - sample_uniform(rng, 0.02, 0.05), z), material)
        ceiling = shelf_z if shelf_z and index == 0 else z + OPEN_TOP_HEIGHT
        builder.volumes.append(
            Box.from_bounds((x_range[0], y_range[0], z), (x_range[1], y_range[1], ceiling))
        )
        _add_desk_legs(builder, x_range, y_range, z, frame_material)
    if rng.random() < 0.6:
        center_x = -side * sample_uniform(rng, 0.3, x - 0.2)
        builder.add_aligned_box(
            (center_x - 0.2, center_x + 0.2),
            (sample_uniform(rng, 0, 0.15) - y, y),
            (0.02, z - sample_uniform(rng, 0.03, 0.12)),
            materials.sample_board(rng),
        )
    if shelf_z or rng.random() < 0.6:
        top_z = max(z + sample_uniform(rng, 0.25, 1.0), (shelf_z or 0) + 0.05)
        _add_partitions(builder, rng, x, y, top_z, partition_material)
    if shelf_z:
        _add_overhead_shelf(builder, rng, x, y, shelf_z, material)


def _add_desk_legs(builder: Builder, x_range: Vector, y_range: Vector, z: float, material: Material) -> None:
    """Add a post and a foot at each end of a desk top at height `z`."""
    for center_x in (x_range[0] + 0.08, x_range[1] - 0.08):
        builder.add_aligned_box(
            (center_x - 0.025, center_x + 0.025),
            (sum(y_range) / 2 - 0.04, sum(y_range) / 2 + 0.04),
            (0, z - 0.02),
            material,
        )
        builder.add_aligned_box((center_x - 0.03, center_x + 0.03), y_range, (0, 0.04), material)


def _add_partitions(builder: Builder, rng: Rng, x: float, y: float, top_z: float, material: Material) -> None:
    """Add a partition behind a desk with the half extents `x` and `y`, and up to two at its sides."""
    builder.add_aligned_box((-x, x), (y, y + 0.04), (sample_uniform(rng, 0, 0.6), top_z), material)
    for partition_x in (-x - 0.04, x)[: rng.integers(0, 3)]:
        builder.add_aligned_box(
            (partition_x, partition_x + 0.04),
            (-y - sample_uniform(rng, 0, 0.4), y),
            (0.05, top_z),
            material,
        )


def _add_overhead_shelf(
    builder: Builder, rng: Rng, x: float, y: float, shelf_z: float, material: Material
) -> None:
    """Add a board or a cabinet above the back of a desk with the half extents `x` and `y`."""
    upper_builder, upper_depth = Builder(), sample_uniform(rng, 0.22, 0.36)
    top_z = shelf_z + sample_uniform(rng, 0.3, 0.7) * (rng.random() < 0.6)
    if top_z > shelf_z:
        add_carcass(
            upper_builder,
            rng,
            (-x, x),
            upper_depth,
            (shelf_z, top_z),
            material,
            float(rng.choice([0.0, 0.0, 1.0])),
        )
    add_top_board(upper_builder, rng, 2 * x - 0.05, upper_depth - 0.05, top_z, material)
    builder.add_parts(upper_builder, make_transform((0, y - upper_depth / 2, 0)))


def build_ottoman(builder: Builder, rng: Rng) -> None:
    """Build a padded bench or footstool, whose horizontal top is not a storage surface."""
    x = sample_uniform(rng, 0.2, 0.7)
    y = sample_uniform(rng, 0.18, 0.35)
    height = sample_uniform(rng, 0.35, 0.5)
    add_cushion(
        builder,
        (-x, x),
        (-y, y),
        (height - sample_uniform(rng, 0.16, height), height),
        materials.sample_fabric(rng),
    )
    for leg_x in (0.05 - x, x - 0.05):
        builder.add_aligned_box(
            (leg_x - 0.02, leg_x + 0.02), (0.04 - y, y - 0.04), (0, height - 0.1), materials.sample_dark(rng)
        )


def build_clothes_rail(builder: Builder, rng: Rng) -> None:
    """Build a rail with hanging coats."""
    x, height = sample_uniform(rng, 0.2, 0.7), sample_uniform(rng, 1.4, 1.85)
    builder.add_aligned_box((-x, x), (-0.015, 0.015), (height, height + 0.03), materials.sample_metal(rng))
    for coat_x in np.arange(-x, x, sample_uniform(rng, 0.06, 0.16)):
        size = (sample_uniform(rng, 0.03, 0.1), sample_uniform(rng, 0.3, 0.5), sample_uniform(rng, 0.6, 1.2))
        builder.add_box(
            make_transform((coat_x, 0, height - size[2] / 2), rng.normal(0, 0.2)),
            size,
            materials.sample_fabric(rng),
        )
