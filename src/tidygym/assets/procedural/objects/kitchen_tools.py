"""Cutlery and kitchen utensils."""

import math

import numpy as np

from tidygym.assets import materials
from tidygym.assets.materials import Material, Rng, sample_uniform
from tidygym.assets.procedural.builder import Builder
from tidygym.assets.procedural.objects.sub_families import ObjectSpec
from tidygym.assets.procedural.objects.tool_parts import MIN_COLLISION_THICKNESS, add_blade, add_handle
from tidygym.assets.procedural.objects.vessels import add_vessel
from tidygym.geometry import make_transform
from tidygym.mesh import Affordance


def _add_spoon_bowl(
    builder: Builder, x: float, z: float, radius: float, depth: float, x_scale: float, material: Material
) -> None:
    """Add an elliptical shell that starts at `x`, with its rim at `z`."""
    outer_profile = [
        (radius * math.sin(angle), -depth * math.cos(angle) ** 1.5) for angle in (0, 0.5, 1.0, 1.57)
    ]
    center = (x + 0.95 * x_scale * radius, 0, z)
    builder.add_revolution(
        outer_profile + [(r * 0.96, h + 0.0012) for r, h in outer_profile[::-1]],
        material,
        center,
        14,
        x_scale,
    )
    builder.add_box((center[0], 0, z - depth / 2), (1.4 * x_scale * radius, 1.2 * radius, depth), None, 0.7)
    builder.add_box(
        (center[0], 0, z - MIN_COLLISION_THICKNESS / 2 + 0.001),
        (1.85 * x_scale * radius, 1.7 * radius, MIN_COLLISION_THICKNESS),
        None,
        0.7,
    )


def _add_cutlery_handle(builder: Builder, rng: Rng, spec: ObjectSpec) -> Material:
    """Add the handle and neck of a spoon or fork, ending at (0.025, 0, 0.002). Return the head material."""
    head_material = materials.sample_metal(rng) if rng.random() < 0.8 else materials.sample_wood(rng)
    handle_material = (
        head_material.with_affordance(Affordance.GRASP)
        if rng.random() < 0.4
        else materials.sample_handle(rng)
    )
    add_handle(
        builder,
        rng,
        spec.handle_length - 0.025,
        spec.size[0] * sample_uniform(rng, 0.065, 0.09),
        sample_uniform(rng, 0.006, 0.01),
        handle_material,
    )
    add_blade(
        builder,
        [(-0.002, 0, 0, 0.007, 0.003), (0.013, 0, 0.002, 0.006, 0.003), (0.027, 0, 0.002, 0.008, 0.002)],
        head_material,
    )
    return head_material


def build_spoon(builder: Builder, rng: Rng, spec: ObjectSpec) -> None:
    head_material = _add_cutlery_handle(builder, rng, spec).with_affordance(Affordance.SCOOP)
    _add_spoon_bowl(
        builder,
        0.025,
        0.003,
        spec.size[1] / 2,
        spec.size[1] * sample_uniform(rng, 0.18, 0.24),
        spec.head_length / spec.size[1],
        head_material,
    )


def build_fork(builder: Builder, rng: Rng, spec: ObjectSpec) -> None:
    head_material = _add_cutlery_handle(builder, rng, spec).with_affordance(Affordance.STICK)
    width, length = spec.size[1], spec.head_length - 0.018
    tine_count = int(rng.integers(3, 5)) if width > 0.02 else 3
    builder.add_sweep(
        [(0.025, 0, 0.002, 0.008, 0.002), (0.033, 0, 0, width, 0.002), (0.044, 0, -0.002, width, 0.002)],
        head_material,
        4,
    )
    for y in np.linspace(-1, 1, tine_count) * (width / 2 - 0.002):
        sections = ((0.0, -0.002, 0.004), (0.5, -0.002, 0.0035), (1.0, 0.002, 0.0012))
        builder.add_sweep(
            [(0.043 + t * length, y, z, tine_width, 0.002) for t, z, tine_width in sections], head_material, 4
        )
    builder.add_aligned_box((0.028, 0.043 + length), (-width / 2, width / 2), (-0.003, 0.001), None, 1.5)


def build_knife(builder: Builder, rng: Rng, spec: ObjectSpec) -> None:
    length, width = spec.head_length, spec.size[1]
    handle_width = sample_uniform(rng, 0.016, 0.024)
    add_handle(
        builder,
        rng,
        spec.handle_length,
        handle_width,
        sample_uniform(rng, 0.01, 0.016),
        materials.sample_handle(rng),
    )
    tip_fraction = sample_uniform(rng, 0.05, 0.5)
    taper = (
        (0.0, 1.0),
        (0.5, 0.95),
        (0.75, 0.5 + tip_fraction * 0.7),
        (0.92, 0.25 + tip_fraction),
        (1.0, tip_fraction * 0.6),
    )
    path = [(t * length, (handle_width * 0.7 - width * k) / 2, 0, width * k, 0.0018) for t, k in taper]
    builder.add_sweep(path, materials.sample_metal(rng).with_affordance(Affordance.CUT), 4)
    builder.add_box(
        (length / 2, (handle_width * 0.7 - width * 0.85) / 2, 0),
        (length, width * 0.85, MIN_COLLISION_THICKNESS),
        None,
        1.2,
    )


def build_whisk(builder: Builder, rng: Rng, spec: ObjectSpec) -> None:
    length, radius = spec.head_length, spec.size[1] / 2
    handle_width = radius * sample_uniform(rng, 0.65, 0.85)
    add_handle(
        builder,
        rng,
        spec.handle_length,
        handle_width,
        handle_width,
        materials.sample_handle(rng),
    )
    wire_material = (
        materials.sample_metal(rng) if rng.random() < 0.7 else materials.sample_bright(rng)
    ).with_affordance(Affordance.NONE)
    half_profile = [(0.0, 0.15), (0.3, 0.55), (0.55, 0.92), (0.72, 1.0), (0.88, 0.78), (0.97, 0.38)]
    loop = [(t * length, k * radius) for t, k in half_profile] + [
        (t * length, -k * radius) for t, k in half_profile[::-1]
    ]
    for angle in np.linspace(0, math.pi, rng.integers(4, 7), endpoint=False) + 0.2:
        builder.add_sweep(
            [(x, r * math.cos(angle), r * math.sin(angle), 0.0022, 0.0022) for x, r in loop], wire_material, 4
        )
    builder.add_box((0.2 * length, 0, 0), (0.4 * length, 0.8 * radius, 0.8 * radius), None, 0.1)
    builder.add_box((0.68 * length, 0, 0), (0.56 * length, 1.85 * radius, 1.85 * radius), None, 0.08)


def build_ladle(builder: Builder, rng: Rng, spec: ObjectSpec) -> None:
    radius = spec.size[1] / 2 - MIN_COLLISION_THICKNESS
    depth, neck_length = radius * sample_uniform(rng, 0.65, 0.85), spec.head_length - spec.size[1]
    head_material = materials.sample_material(
        rng, materials.sample_metal, materials.sample_dark, materials.sample_bright
    )
    bowl_material, bowl_builder = head_material.with_affordance(Affordance.SCOOP), Builder()
    add_vessel(
        bowl_builder,
        0.45 * radius,
        radius,
        depth,
        MIN_COLLISION_THICKNESS,
        bowl_material,
        bowl_material,
        0.004,
        panel_count=7,
        center_x=neck_length + radius,
    )
    builder.add_parts(bowl_builder, make_transform((0, 0, -0.002 - depth)))
    add_blade(
        builder,
        [
            (-0.002, 0, 0, 0.011, 0.004),
            (neck_length / 2, 0, 0.001, 0.009, 0.004),
            (neck_length, 0, -0.004, 0.012, 0.004),
        ],
        head_material,
    )
    handle_width = sample_uniform(rng, 0.016, 0.023)
    add_handle(
        builder,
        rng,
        spec.handle_length,
        handle_width,
        sample_uniform(rng, 0.009, 0.013),
        materials.sample_handle(rng),
        -sample_uniform(rng, 0.004, 0.012),
    )


def build_peeler(builder: Builder, rng: Rng, spec: ObjectSpec) -> None:
    """Build a Y-shaped or straight peeler."""
    handle_material = materials.sample_handle(rng)
    blade_material = materials.sample_metal(rng).with_affordance(Affordance.CUT)
    frame_material, length = handle_material.with_affordance(Affordance.NONE), spec.head_length
    add_handle(
        builder,
        rng,
        spec.handle_length,
        sample_uniform(rng, 0.018, 0.027),
        sample_uniform(rng, 0.011, 0.017),
        handle_material,
    )
    if spec.sub_family == "Y peeler":
        half_width = spec.size[1] / 2 - 0.0035
        for side in (-1, 1):
            arm_path = [
                (t * length, side * k * half_width, 0, 0.007, 0.007)
                for t, k in ((-0.1, 0.1), (0.3, 0.7), (0.6, 1), (1, 1))
            ]
            builder.add_sweep(arm_path, frame_material, 6)
            builder.add_box_chain([arm_path[0], arm_path[2], arm_path[3]])
        builder.add_box(
            (length - 0.006, 0, 0), (0.011, 2 * half_width, MIN_COLLISION_THICKNESS), blade_material
        )
    else:
        for y in (-0.004, 0.004):
            add_blade(builder, [(0, y, 0, 0.005, 0.003), (length, y, 0, 0.005, 0.003)], blade_material)
        builder.add_box((length + 0.004, 0, 0), (0.01, 0.014, 0.006), frame_material)


def build_spatula(builder: Builder, rng: Rng, spec: ObjectSpec) -> None:
    neck_length = spec.head_length * sample_uniform(rng, 0.3, 0.42)
    length, width = spec.head_length - neck_length, spec.size[1]
    neck_material = materials.sample_material(
        rng, materials.sample_metal, materials.sample_dark, materials.sample_bright, materials.sample_wood
    )
    handle_width = sample_uniform(rng, 0.016, 0.024)
    add_handle(
        builder,
        rng,
        spec.handle_length,
        handle_width,
        sample_uniform(rng, 0.009, 0.014),
        materials.sample_handle(rng),
    )
    add_blade(
        builder,
        [(-0.002, 0, 0, 0.011, 0.004), (neck_length + 0.004, 0, -0.006, 0.014, 0.003)],
        neck_material,
        1.0,
    )
    blade_material = neck_material.with_affordance(Affordance.SUPPORT)
    slot_count = int(rng.choice([0, 2, 3, 4]))
    builder.add_sweep(
        [(neck_length, 0, -0.006, 0.5 * width, 0.002), (neck_length + 0.018, 0, -0.006, width, 0.002)],
        blade_material,
        4,
    )
    builder.add_box((neck_length + length - 0.006, 0, -0.006), (0.012, width, 0.002), blade_material, 0)
    strip_width = (width - 0.005 * slot_count) / (slot_count + 1)
    for strip_y in np.arange(slot_count + 1) * (strip_width + 0.005) - width / 2:
        builder.add_aligned_box(
            (neck_length + 0.018, neck_length + length - 0.012),
            (strip_y, strip_y + strip_width),
            (-0.007, -0.005),
            blade_material,
            0,
        )
    builder.add_box(
        (neck_length + length / 2, 0, -0.006), (length, width, MIN_COLLISION_THICKNESS), None, 0.7
    )
