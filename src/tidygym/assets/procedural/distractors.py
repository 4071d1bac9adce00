"""Large parts of a room that have no storage volume, though some resemble storage.

The floor is z = 0, the front faces -y, and the wall is on the +y side of all parts.
"""

from itertools import pairwise

import numpy as np

from tidygym.assets import materials
from tidygym.assets.materials import Rng, sample_uniform
from tidygym.assets.procedural import primitives
from tidygym.assets.procedural.builder import Builder
from tidygym.assets.procedural.furnishings import add_cushion
from tidygym.geometry import make_transform


def build_door(builder: Builder, rng: Rng) -> None:
    """Build a door frame and a panelled leaf, closed or partly open."""
    x = sample_uniform(rng, 0.36, 0.48)
    height = sample_uniform(rng, 1.95, 2.15)
    frame_depth = sample_uniform(rng, 0.02, 0.14)
    material = materials.sample_board(rng)
    for side in (-1, 1):
        builder.add_aligned_box((side * x, side * (x + 0.08)), (-frame_depth, 0), (0, height), material)
    builder.add_aligned_box((-x - 0.08, x + 0.08), (-frame_depth, 0), (height, height + 0.08), material)
    leaf = Builder()
    leaf.add_aligned_box((0, 2 * x), (-0.02, 0), (0, height), material)
    leaf.add_box((2 * x - 0.1, -0.06, 1.02), (0.12, 0.025, 0.025), materials.sample_metal(rng))
    for bottom_z, top_z in pairwise(np.linspace(0.1, height - 0.05, rng.integers(1, 5))):
        leaf.add_aligned_box((0.12, 2 * x - 0.12), (-0.035, -0.02), (bottom_z + 0.06, top_z - 0.06), material)
    builder.add_parts(
        leaf, make_transform((-x, 0, 0), -sample_uniform(rng, 0.2, 1.6) * (rng.random() < 0.35))
    )


def build_window(builder: Builder, rng: Rng) -> None:
    """Build a window whose panes return no depth, and optional radiator, curtains and blind."""
    x = sample_uniform(rng, 0.4, 1.1)
    bottom_z = sample_uniform(rng, 0.7, 1.1)
    top_z = sample_uniform(rng, 1.8, 2.3)
    material = materials.sample_pale(rng)
    builder.add_aligned_box(
        (-x, x), (-0.01, 0), (bottom_z, top_z), materials.Material(255, 255, 255).with_kind("outdoors")
    )
    for part_x in np.linspace(-x, x, rng.integers(2, 5)):
        builder.add_aligned_box((part_x - 0.03, part_x + 0.03), (-0.05, 0), (bottom_z, top_z), material)
    for bar_z in np.linspace(bottom_z, top_z, rng.integers(2, 5) if rng.random() < 0.7 else 22):
        builder.add_aligned_box((-x, x), (-0.055, 0), (bar_z - 0.015, bar_z + 0.015), material)
    if rng.random() < 0.6:
        for part_x in np.arange(-0.8 * x, 0.8 * x, sample_uniform(rng, 0.04, 0.08)):
            builder.add_aligned_box(
                (part_x, part_x + 0.035), (-0.13, -0.04), (0.12, bottom_z - 0.12), material
            )
    if rng.random() < 0.6:
        curtain_material = materials.sample_fabric(rng)
        hem_z = rng.choice([0.03, bottom_z])
        fold_width = sample_uniform(rng, 0.07, 0.14)
        for index, part_x in enumerate(
            np.arange(-x - 0.2, sample_uniform(rng, -0.7, 1) * x, 0.75 * fold_width)
        ):
            builder.add_box(
                make_transform((part_x, -0.2, (hem_z + top_z) / 2 + 0.05), 0.7 * (-1) ** index),
                (fold_width, 0.01, top_z - hem_z + 0.1),
                curtain_material,
            )


def build_wall_picture(builder: Builder, rng: Rng) -> None:
    """Build a picture, notice board, mirror or television."""
    x = sample_uniform(rng, 0.15, 0.8)
    z = sample_uniform(rng, 0.15, 0.5)
    depth = sample_uniform(rng, 0.015, 0.06)
    center_z = sample_uniform(rng, 1.3, 1.8)
    builder.add_box((0, -depth / 2, center_z), (2 * x, depth, 2 * z), materials.sample_board(rng))
    face_material = (
        materials.sample_bright(rng, "picture")
        if rng.random() < 0.7
        else materials.Material(3, 3, 3).with_kind("gloss")
    )
    builder.add_box((0, -depth, center_z), (2 * x - 0.05, 0.002, 2 * z - 0.05), face_material)


def build_stairs(builder: Builder, rng: Rng) -> None:
    """Build a flight of stairs, towards the wall or along it, with or without risers."""
    flight, material, has_risers = Builder(), materials.sample_board(rng), rng.random() < 0.5
    x = sample_uniform(rng, 0.35, 0.55)
    rise = sample_uniform(rng, 0.16, 0.22)
    run = sample_uniform(rng, 0.18, 0.28)
    step_count = int(rng.integers(6, 13))
    yaw_per_step = sample_uniform(rng, -0.25, 0.25) * (rng.random() < 0.3)
    pose = np.eye(4)
    for step_index in range(1, step_count + 1):
        z = step_index * rise
        flight.add_box(pose @ make_transform((0, 0, z - 0.02)), (2 * x, run + 0.03, 0.04), material)
        if has_risers:
            flight.add_box(pose @ make_transform((0, 0, (z - 0.04) / 2)), (2 * x, run, z - 0.04), material)
        for rail_x in (-x, x):
            flight.add_box(pose @ make_transform((rail_x, 0, z + 0.42)), (0.025, 0.025, 0.85), material)
            for rail_z, rail_height in ((z + 0.85, 0.05), (z - 0.08, 0.2)):
                flight.add_box(
                    pose @ make_transform((rail_x, 0, rail_z), roll=np.arctan2(rise, run)),
                    (0.04, np.hypot(rise, run), rail_height),
                    material,
                )
        pose = pose @ make_transform((0, run, 0), yaw_per_step)
    builder.add_parts(flight, make_transform(yaw=float(rng.choice([0, 0, np.pi / 2, -np.pi / 2]))))


def build_bed(builder: Builder, rng: Rng) -> None:
    x = sample_uniform(rng, 0.45, 0.9)
    y = sample_uniform(rng, 0.95, 1.05)
    height = sample_uniform(rng, 0.4, 0.68)
    blanket_material = materials.sample_fabric(rng)
    frame_material, sheet_material = materials.sample_board(rng), materials.sample_pale(rng, "fabric")
    builder.add_aligned_box((-x, x), (-y, y), (sample_uniform(rng, 0, 0.15), height - 0.2), frame_material)
    builder.add_aligned_box(
        (-x, x), (y, y + 0.05), (0, height + sample_uniform(rng, 0.1, 0.7)), frame_material
    )
    add_cushion(builder, (-x, x), (-y, y), (height - 0.2, height - 0.02), sheet_material)
    xs, ys = np.linspace(-x - 0.04, x + 0.04, 9), np.linspace(-y - 0.04, sample_uniform(rng, 0.4, 1) * y, 9)
    blanket_heights = height + rng.random((9, 9)) * sample_uniform(rng, 0.015, 0.1)
    blanket_heights[[0, -1]], blanket_heights[:, 0] = height - 0.2, height - 0.2
    builder.add_mesh(lambda: primitives.build_height_field(xs, ys, blanket_heights, blanket_material))
    for pillow_x in (0.0,) if x < 0.6 else (-x / 2, x / 2):
        pillow = Builder()
        add_cushion(pillow, (-0.3, 0.3), (-0.2, 0.2), (0, 0.14), sheet_material)
        builder.add_parts(
            pillow,
            make_transform(
                (pillow_x, y - 0.25, height), sample_uniform(rng, -0.2, 0.2), roll=sample_uniform(rng, 0, 0.9)
            ),
        )


def build_plant(builder: Builder, rng: Rng) -> None:
    radius = sample_uniform(rng, 0.1, 0.2)
    pot_height = sample_uniform(rng, 0.2, 0.45)
    height = sample_uniform(rng, 0.3, 1.2)
    builder.add_revolution(
        [(0, 0), (0.7 * radius, 0), (radius, pot_height), (0, 0.9 * pot_height)],
        materials.sample_ceramic(rng),
        side_count=10,
    )
    builder.add_box((0, 0, pot_height / 2), (2 * radius, 2 * radius, pot_height), None)
    builder.add_box((0, 0, pot_height + height / 2), (0.02, 0.02, height), materials.sample_wood(rng))
    leaf_material = materials.sample_hsv(rng, (0.25, 0.38), (0.5, 0.9), (0.3, 0.6))
    leaf_length = sample_uniform(rng, 0.08, 0.25)
    for _ in range(rng.integers(15, 45)):
        stalk_pose = make_transform(
            (0, 0, pot_height + height * rng.random()), 7 * rng.random(), sample_uniform(rng, -1, 0.3)
        )
        builder.add_box(
            stalk_pose @ make_transform((sample_uniform(rng, 0.08, 0.3), 0, 0), roll=rng.normal()),
            (leaf_length, 0.45 * leaf_length, 0.003),
            leaf_material,
            0,
        )


def build_floor_clutter(builder: Builder, rng: Rng) -> None:
    """Build a free-standing distractor: a person, a bin, a bag or a stack of cartons."""
    style, material = rng.random(), materials.sample_fabric(rng)
    radius, height = sample_uniform(rng, 0.12, 0.25), sample_uniform(rng, 0.25, 0.7)
    if style < 0.25:
        person_profile = [
            (0, 0),
            (0.1, 0),
            (0.13, 0.8),
            (0.11, 1.05),
            (0.15, 1.38),
            (0.04, 1.48),
            (0.07, 1.6),
            (0, 1.74),
        ]
        builder.add_revolution(person_profile, material, side_count=10, x_scale=1.6)
    elif style < 0.45:
        builder.add_revolution(
            [(0, 0), (0.8 * radius, 0), (radius, height), (0.8 * radius, 0.05), (0, 0.05)],
            material,
            side_count=12,
        )
    elif style < 0.7:
        bag_profile = [
            (0, 0),
            *((radius * sample_uniform(rng, 0.6, 1.2), height * t) for t in (0, 0.3, 0.6, 0.85)),
            (0, height),
        ]
        builder.add_revolution(bag_profile, material, side_count=7, x_scale=sample_uniform(rng, 1, 1.8))
    else:
        for carton_index in range(rng.integers(1, 4)):
            size = (*rng.uniform(0.18, 0.42, 2), 0.5 * height)
            builder.add_box(
                make_transform((0, 0, (carton_index + 0.5) * size[2]), rng.normal(0, 0.3)),
                size,
                materials.sample_wood(rng),
            )
    builder.add_box((0, 0, height / 2), (2 * radius, 2 * radius, height), None)
