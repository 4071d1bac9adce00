"""Procedural storage furniture with exact storage volumes.

Each family adds its parts to a `Builder`. The floor is z = 0, and the front faces -y.
"""

from itertools import pairwise, product

import numpy as np

from tidygym.assets import materials
from tidygym.assets.materials import Material, Rng, sample_uniform
from tidygym.assets.procedural.builder import Builder
from tidygym.assets.volumes import MIN_SIDE, OPEN_TOP_HEIGHT
from tidygym.geometry import Box, Vector, make_transform


def build_bookshelf(builder: Builder, rng: Rng) -> None:
    """Build a bookshelf with side panels and up to five columns, or with open boards on corner posts."""
    width = sample_uniform(rng, 0.45, 1.6)
    depth = sample_uniform(rng, 0.22, 0.5)
    height = sample_uniform(rng, 0.6, 2.1)
    material = materials.sample_board(rng)
    if rng.random() < 0.22:
        _add_post_shelves(builder, rng, min(width, 1.2), depth, height, material)
        return
    base_height = add_base(builder, rng, width, depth, material)
    closed_fraction = 0.3 if rng.random() < 0.25 else 0.0
    add_carcass(
        builder,
        rng,
        (-width / 2, width / 2),
        depth,
        (base_height, height),
        material,
        closed_fraction,
        has_back=rng.random() < 0.75,
    )
    add_top_board(builder, rng, width, depth, height, material)


def build_cabinet(builder: Builder, rng: Rng) -> None:
    """Build a night stand, sideboard or cupboard, with doors, drawers and open bays."""
    width = sample_uniform(rng, 0.4, 1.8 if rng.random() < 0.85 else 2.7)
    depth = sample_uniform(rng, 0.32, 0.6)
    height = sample_uniform(rng, 0.36, 1.1) if rng.random() < 0.75 else sample_uniform(rng, 1.1, 2.0)
    material = materials.sample_board(rng)
    base_height = add_base(builder, rng, width, depth, material)
    add_carcass(
        builder,
        rng,
        (-width / 2, width / 2),
        depth,
        (base_height, height),
        material,
        float(rng.choice([0.2, 0.5, 0.7, 1.0])),
    )
    add_top_board(builder, rng, width, depth, height, material)


def build_desk(builder: Builder, rng: Rng) -> None:
    """Build a desk with legs, a panel or a pedestal at each end, and optionally a hutch."""
    width = sample_uniform(rng, 1.0, 1.8)
    depth = sample_uniform(rng, 0.5, 0.8)
    height = sample_uniform(rng, 0.68, 0.76)
    material = materials.sample_board(rng)
    frame_material = materials.sample_board(rng)
    leg_width = sample_uniform(rng, 0.03, 0.06)
    for side in (-1, 1):
        end_x, style = side * width / 2, rng.random()
        if style < 0.4:
            x_range = sorted((end_x, end_x - side * sample_uniform(rng, 0.3, 0.45)))
            add_carcass(
                builder, rng, x_range, depth, (0.0, height), material, float(rng.choice([0.0, 0.6, 1.0]))
            )
        elif style < 0.65:
            builder.add_aligned_box(
                (end_x, end_x - side * 0.025), (-depth / 2, depth / 2), (0, height), material
            )
        else:
            for y_sign in (-1, 1):
                builder.add_box(
                    (end_x - side * leg_width, y_sign * (depth / 2 - leg_width), height / 2),
                    (leg_width, leg_width, height),
                    frame_material,
                )
    if rng.random() < 0.5:
        builder.add_aligned_box(
            (-width / 2, width / 2),
            (depth / 2, depth / 2 + 0.015),
            (sample_uniform(rng, 0.2, 0.5), height),
            material,
        )
    if rng.random() > 0.2:
        add_top_board(builder, rng, width, depth, height, material)
    else:
        _add_hutch(builder, rng, width, depth, height, material)


def _add_hutch(
    builder: Builder, rng: Rng, width: float, depth: float, height: float, material: Material
) -> None:
    """Add a desk top at `height`, with a shelf above its back."""
    surface_z = height + 0.025
    shelf_z = height + sample_uniform(rng, 0.55, 0.7)
    shelf_depth = sample_uniform(rng, 0.2, 0.28)
    x, y = width / 2, depth / 2
    builder.add_aligned_box((-x, x), (-y, y), (height, surface_z), material)
    builder.add_aligned_box((-x, x), (y - shelf_depth, y), (shelf_z, shelf_z + 0.02), material)
    for side in (-1, 1):
        builder.add_aligned_box(
            (side * x, side * (x - 0.02)), (y - shelf_depth, y), (surface_z, shelf_z), material
        )
    builder.volumes.append(Box.from_bounds((0.02 - x, -y, surface_z), (x - 0.02, y, shelf_z)))
    builder.volumes.append(
        Box.from_bounds((-x, y - shelf_depth, shelf_z + 0.02), (x, y, shelf_z + 0.02 + OPEN_TOP_HEIGHT))
    )


def build_table(builder: Builder, rng: Rng) -> None:
    """Build a dining, coffee or side table on legs, trestles or a column. A low table may have a shelf."""
    is_low = rng.random() < 0.4
    width = sample_uniform(rng, 0.45 if is_low else 0.8, 1.3 if is_low else 2.0)
    depth = sample_uniform(rng, 0.45, 0.7 if is_low else 1.0)
    height = sample_uniform(rng, 0.36, 0.58) if is_low else sample_uniform(rng, 0.68, 0.78)
    material, style, leg_width = materials.sample_board(rng), rng.random(), sample_uniform(rng, 0.03, 0.065)
    frame_material = material if rng.random() < 0.6 else materials.sample_metal(rng)
    x, y = width / 2 - sample_uniform(rng, 0, 0.08), depth / 2 - sample_uniform(rng, 0, 0.05)
    if style < 0.15:
        base_radius = 0.35 * min(width, depth)
        builder.add_revolution(
            [
                (0, 0),
                (base_radius, 0),
                (base_radius, 0.01),
                (leg_width, 0.01 + base_radius / 3),
                (leg_width, height),
                (0, height),
            ],
            frame_material,
        )
        builder.add_box((0, 0, height / 2), (2 * leg_width, 2 * leg_width, height), None)
    elif style < 0.3:
        for side, roll_sign in product((-1, 1), (-1, 1)):
            pose = make_transform(
                (side * (x - leg_width), 0, height / 2), roll=roll_sign * np.arctan2(1.4 * y, height)
            )
            builder.add_box(
                pose, (leg_width, leg_width, np.hypot(1.4 * y, height) - leg_width), frame_material
            )
    else:
        _add_legs(builder, rng, x, y, height, leg_width, frame_material)
        if is_low and rng.random() < 0.6:
            shelf_z = sample_uniform(rng, 0.08, 0.18)
            builder.add_aligned_box(
                (leg_width - x, x - leg_width), (-y, y), (shelf_z - 0.018, shelf_z), material
            )
            builder.volumes.append(Box.from_bounds((leg_width - x, -y, shelf_z), (x - leg_width, y, height)))
        elif rng.random() < 0.6:
            builder.add_aligned_box(
                (leg_width / 2 - x, x - leg_width / 2),
                (leg_width / 2 - y, y - leg_width / 2),
                (height - 0.07, height),
                frame_material,
            )
    add_top_board(builder, rng, width, depth, height, material)


def add_top_board(
    builder: Builder, rng: Rng, width: float, depth: float, z: float, material: Material
) -> None:
    """Add a board with its underside at `z` and an optional overhang, and the open-top volume above it."""
    overhang = sample_uniform(rng, 0.005, 0.025) if rng.random() < 0.4 else 0.0
    x, y, surface_z = width / 2 + overhang, depth / 2 + overhang, z + _sample_thickness(rng, 0.016, 0.04)
    builder.add_aligned_box((-x, x), (-y, y), (z, surface_z), material)
    builder.volumes.append(Box.from_bounds((-x, -y, surface_z), (x, y, surface_z + OPEN_TOP_HEIGHT)))


def add_carcass(
    builder: Builder,
    rng: Rng,
    x_range: Vector,
    depth: float,
    z_range: Vector,
    material: Material,
    closed_fraction: float,
    has_back: bool = True,
) -> None:
    """Add sides, dividers and shelves, but no top. About `closed_fraction` of the bays get doors or drawers."""
    panel_thickness, front_y = _sample_thickness(rng, 0.014, 0.032), -depth / 2
    rear_y = depth / 2 - (0.008 if has_back or closed_fraction else 0.0)
    if rear_y < depth / 2:
        builder.add_aligned_box(
            x_range,
            (rear_y, depth / 2),
            z_range,
            material if rng.random() < 0.7 else materials.sample_board(rng),
        )
    column_count = max(1, round((x_range[1] - x_range[0]) / sample_uniform(rng, 0.32, 0.95)))
    divider_xs = _partition_interval(rng, x_range[0], x_range[1] - panel_thickness, column_count)
    for left in divider_xs:
        builder.add_aligned_box((left, left + panel_thickness), (front_y, rear_y), z_range, material)
    shelf_spacing, is_staggered = sample_uniform(rng, 0.22, 0.47), rng.random() < 0.3
    recess = sample_uniform(rng, 0.0, 0.02) if rng.random() < 0.4 else 0.0
    front_material = material if rng.random() < 0.6 else materials.sample_board(rng)
    shelf_zs: list[float] = []
    for left, right in pairwise(divider_xs):
        if is_staggered or not shelf_zs:
            row_count = round(
                (z_range[1] - z_range[0]) / shelf_spacing + is_staggered * sample_uniform(rng, -0.7, 1.2)
            )
            shelf_zs = _partition_interval(
                rng, z_range[0], z_range[1], max(1, min(row_count, int((z_range[1] - z_range[0]) / 0.15)))
            )
        for bottom, ceiling in pairwise(shelf_zs):
            bay_x_range = (left + panel_thickness, right)
            builder.add_aligned_box(
                bay_x_range, (front_y + recess, rear_y), (bottom, bottom + panel_thickness), material
            )
            if rng.random() < closed_fraction:
                _add_bay_front(
                    builder, rng, bay_x_range, front_y, (bottom + panel_thickness, ceiling), front_material
                )
            elif ceiling - bottom - panel_thickness >= MIN_SIDE:
                builder.volumes.append(
                    Box.from_bounds(
                        (bay_x_range[0], front_y + recess, bottom + panel_thickness), (right, rear_y, ceiling)
                    )
                )


def _sample_thickness(rng: Rng, low: float, high: float) -> float:
    """Sample a board thickness from [`low`, `high`), or with probability 1/7 from [`high`, 2 * `high`)."""
    return sample_uniform(rng, high, 2 * high) if rng.random() < 1 / 7 else sample_uniform(rng, low, high)


def _partition_interval(rng: Rng, low: float, high: float, interval_count: int) -> list[float]:
    """Return the boundaries of `interval_count` subintervals, either equal or with weights of 1 ± 0.25."""
    weights = np.ones(interval_count) if rng.random() < 0.5 else rng.uniform(0.75, 1.25, interval_count)
    return [low, *(low + (high - low) * weights.cumsum() / weights.sum()).tolist()]


def _add_bay_front(
    builder: Builder, rng: Rng, x_range: Vector, y: float, z_range: Vector, material: Material
) -> None:
    """Add a door or a stack of drawers that closes one bay."""
    handle_material, has_drawers = materials.sample_metal(rng), rng.random() < 0.5
    for low, high in pairwise(
        np.linspace(
            z_range[0], z_range[1], max(1, round((z_range[1] - z_range[0]) / 0.17)) + 1 if has_drawers else 2
        )
    ):
        builder.add_aligned_box(
            (x_range[0] + 0.002, x_range[1] - 0.002), (y, y + 0.022), (low + 0.002, high - 0.002), material
        )
        position = (
            (x_range[0] + x_range[1]) / 2 if has_drawers else x_range[0] + 0.04,
            y - 0.008,
            (low + high) / 2,
        )
        builder.add_box(
            position, (0.1, 0.016, 0.012) if has_drawers else (0.012, 0.016, 0.08), handle_material
        )


def add_base(builder: Builder, rng: Rng, width: float, depth: float, material: Material) -> float:
    """Add a plinth, short legs or nothing, and return the height of the base."""
    style, height = rng.random(), sample_uniform(rng, 0.04, 0.14)
    if style < 0.3:
        return 0.0
    if style < 0.7:
        builder.add_aligned_box(
            (-width / 2, width / 2),
            (sample_uniform(rng, 0, 0.04) - depth / 2, depth / 2),
            (0, height),
            material,
        )
    else:
        _add_legs(builder, rng, width / 2 - 0.01, depth / 2 - 0.01, height, 0.04, materials.sample_dark(rng))
    return height


def _add_legs(
    builder: Builder, rng: Rng, x: float, y: float, height: float, leg_width: float, material: Material
) -> None:
    is_round = rng.random() < 0.35
    for i, j in product((-1, 1), (-1, 1)):
        position = (i * (x - leg_width / 2), j * (y - leg_width / 2), height / 2)
        builder.add_box(position, (leg_width, leg_width, height), None if is_round else material)
        if is_round:
            builder.add_cylinder(position, leg_width / 2, height, material, density=0)


def _add_post_shelves(
    builder: Builder, rng: Rng, width: float, depth: float, height: float, material: Material
) -> None:
    post_width = _sample_thickness(rng, 0.02, 0.04)
    panel_thickness = _sample_thickness(rng, 0.015, 0.03)
    x = width / 2
    y = depth / 2
    _add_legs(
        builder,
        rng,
        x,
        y,
        height,
        post_width,
        materials.sample_metal(rng) if rng.random() < 0.6 else material,
    )
    shelf_zs = _partition_interval(
        rng, sample_uniform(rng, 0.04, 0.15), height, max(1, round(height / sample_uniform(rng, 0.3, 0.5)))
    )
    for bottom, ceiling in pairwise(shelf_zs):
        builder.add_aligned_box(
            (post_width - x, x - post_width), (-y, y), (bottom, bottom + panel_thickness), material
        )
        builder.volumes.append(
            Box.from_bounds((post_width - x, -y, bottom + panel_thickness), (x - post_width, y, ceiling))
        )
    add_top_board(builder, rng, width, depth, height, material)
