"""Hammers, scissors and garden trowels."""

import math

import numpy as np

from tidygym.assets import materials
from tidygym.assets.materials import Rng, sample_uniform
from tidygym.assets.procedural.builder import Builder
from tidygym.assets.procedural.objects.sub_families import ObjectSpec
from tidygym.assets.procedural.objects.tool_parts import MIN_COLLISION_THICKNESS, add_blade, add_handle
from tidygym.geometry import make_transform
from tidygym.mesh import Affordance


def build_hammer(builder: Builder, rng: Rng, spec: ObjectSpec) -> None:
    handle_width, half_span = sample_uniform(rng, 0.021, 0.028), spec.size[1] / 2.15
    face_size = min(half_span * sample_uniform(rng, 0.46, 0.56), 0.8 * spec.head_length)
    neck_length = spec.head_length - face_size
    handle_material = materials.sample_handle(rng)
    add_handle(builder, rng, spec.handle_length, handle_width, 0.8 * handle_width, handle_material)
    shaft_path = [
        (-0.002, 0, 0, 0.6 * handle_width, 0.5 * handle_width),
        (neck_length + face_size, 0, 0, 0.6 * handle_width, 0.5 * handle_width),
    ]
    builder.add_box_chain(shaft_path, materials.sample_wood(rng))
    head_material = (materials.sample_metal, materials.sample_dark)[rng.random() < 0.4](rng).with_affordance(
        Affordance.POUND
    )
    x = neck_length + face_size / 2
    builder.add_box((x, 0, 0), (face_size, half_span, face_size), head_material, 4)
    builder.add_cylinder(
        make_transform((x, 0.7 * half_span, 0), roll=math.pi / 2),
        face_size / 2,
        0.6 * half_span,
        head_material,
        0,
    )
    builder.add_box((x, 0.75 * half_span, 0), (0.9 * face_size, half_span / 2, 0.9 * face_size), None, 4)
    peen_offset = sample_uniform(rng, 0.0, 0.014)
    peen_path = [
        (x, -0.45 * half_span, 0, face_size, face_size),
        (x - peen_offset / 3, -0.8 * half_span, 0, 0.55 * face_size, 0.9 * face_size),
    ]
    add_blade(
        builder,
        [*peen_path, (x - peen_offset, -1.15 * half_span, 0, 0.15 * face_size, 0.85 * face_size)],
        head_material,
        2,
    )


def build_scissors(builder: Builder, rng: Rng, spec: ObjectSpec) -> None:
    length, blade_slope = spec.head_length, sample_uniform(rng, 0.0, 0.12)
    ring_x_radius, ring_y_radius = (spec.size[0] - length - 0.02) / 2, (spec.size[1] - 0.011) / 4
    thickness = sample_uniform(rng, 0.007, 0.01)
    handle_material = materials.sample_handle(rng)
    blade_material = materials.sample_metal(rng).with_affordance(Affordance.CUT)
    for side in (-1, 1):
        x, y = -0.018 - ring_x_radius, side * (ring_y_radius + 0.003)
        ring_path = [
            (x + ring_x_radius * math.cos(angle), y + ring_y_radius * math.sin(angle), 0, 0.006, thickness)
            for angle in np.linspace(0, 2 * math.pi, 13)
        ]
        builder.add_sweep(ring_path, handle_material, 6)
        builder.add_sweep(
            [(-0.02, y, 0, 0.008, thickness), (0.0, 0, 0, 0.01, 0.6 * thickness)], handle_material, 6
        )
        builder.add_box(
            (x, y, 0), (2 * ring_x_radius + 0.004, 2 * ring_y_radius + 0.005, thickness), None, 0.5
        )
        taper = ((-0.05, 0.011), (0.3, 0.013), (0.8, 0.007), (1.0, 0.002))
        add_blade(
            builder,
            [
                (t * length, -side * blade_slope * t * length, side * 0.001, width, 0.002)
                for t, width in taper
            ],
            blade_material,
        )
    builder.add_box((-0.009, 0, 0), (0.018, 0.02, 0.6 * thickness), None)
    builder.add_cylinder((0.004, 0, 0), 0.003, 0.006, materials.sample_dark(rng), 0)


def build_shovel(builder: Builder, rng: Rng, spec: ObjectSpec) -> None:
    """Build a garden trowel."""
    handle_width = sample_uniform(rng, 0.022, 0.03)
    neck_length = spec.head_length * sample_uniform(rng, 0.15, 0.22)
    length, width = spec.head_length - neck_length, spec.size[1]
    head_material = materials.sample_material(
        rng, materials.sample_metal, materials.sample_bright, materials.sample_dark
    )
    add_handle(
        builder,
        rng,
        spec.handle_length,
        handle_width,
        0.9 * handle_width,
        materials.sample_handle(rng),
    )
    builder.add_box_chain(
        [(-0.002, 0, 0, 0.008, 0.008), (neck_length + 0.01, 0, -0.012, 0.008, 0.008)], head_material
    )
    outline = ((0.0, 0.85), (0.1, 1.0), (0.5, 0.92), (0.8, 0.55), (1.0, 0.06))
    for side in (-1, 1):
        half_blade = Builder()
        path = [(t * length, side * k * width / 4, 0, k * width / 2, 0.0018) for t, k in outline]
        half_blade.add_sweep(path, head_material.with_affordance(Affordance.SCOOP), 4)
        half_blade.add_box(
            (0.4 * length, side * 0.235 * width, 0),
            (0.8 * length, 0.47 * width, MIN_COLLISION_THICKNESS),
            None,
            1.5,
        )
        builder.add_parts(half_blade, make_transform((neck_length, 0, -0.014), roll=side * 0.3))
    builder.add_box(
        (neck_length + 0.85 * length, 0, -0.013), (0.3 * length, 0.25 * width, MIN_COLLISION_THICKNESS), None
    )
