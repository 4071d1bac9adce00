"""Hollow objects. Each collides as a base and a ring of wall panels, so that it can contain other objects."""

import math

import numpy as np

from tidygym.assets import materials
from tidygym.assets.materials import Material, Rng, sample_uniform
from tidygym.assets.procedural.builder import Builder
from tidygym.assets.procedural.objects.sub_families import ObjectSpec
from tidygym.geometry import Array, make_transform
from tidygym.mesh import Affordance
from tidygym.shape import SupportSurface

_BASE_THICKNESS = 0.005
_WALL_THICKNESS = 0.004
_MAX_RADIUS_WITH_12_PANELS = 0.09  # m; in a wider ring they would deviate from the circle by over 1.5 mm


def add_vessel(
    builder: Builder,
    base_radius: float,
    rim_radius: float,
    height: float,
    wall_thickness: float,
    outer_material: Material,
    inner_material: Material,
    bulge: float = 0.0,
    panel_count: int | None = None,
    center_x: float = 0.0,
    ring_count: int = 1,
) -> None:
    """Add a circular vessel at `center_x`. `base_radius` and `rim_radius` are inner radii.

    The wall is `bulge` metres wider at half height than a cone. It collides as `ring_count` (1 or 2) rings of
    `panel_count` boxes.
    """
    slope = math.atan2(rim_radius - base_radius, height - _BASE_THICKNESS)
    radial_offset = wall_thickness * math.cos(slope)
    vertical_offset = min(wall_thickness * math.sin(slope), _BASE_THICKNESS - 0.001)
    fractions = np.linspace(0, 1, 5 if bulge else 2)
    inner_profile = [
        (
            base_radius + (rim_radius - base_radius) * t + 4 * bulge * t * (1 - t),
            _BASE_THICKNESS + (height - _BASE_THICKNESS) * t,
        )
        for t in fractions
    ]
    outer_profile = [(0.0, 0.0), (base_radius + radial_offset, 0.0)] + [
        (r + radial_offset, z - vertical_offset) for r, z in inner_profile[1:]
    ]
    profile = outer_profile + inner_profile[::-1] + [(0.0, _BASE_THICKNESS)]
    builder.add_revolution(
        profile,
        [outer_material] * len(outer_profile) + [inner_material] * len(inner_profile),
        (center_x, 0, 0),
        24 if rim_radius > 0.05 else 16,
    )
    builder.add_cylinder(
        (center_x, 0, _BASE_THICKNESS / 2), base_radius + radial_offset, _BASE_THICKNESS, None
    )
    wall_profile = np.add(inner_profile, (radial_offset / 2, -vertical_offset / 2))
    panel_count = panel_count or (12 if rim_radius < _MAX_RADIUS_WITH_12_PANELS else 16)
    segment_count = (len(wall_profile) - 1) // ring_count
    for start in range(0, len(wall_profile) - 1, segment_count):
        ring_profile = wall_profile[start : start + segment_count + 1]
        _add_panel_ring(builder, ring_profile, wall_thickness, panel_count, center_x)
    builder.support_surface = SupportSurface(
        (center_x, 0.0, _BASE_THICKNESS),
        (0.96 * base_radius, 0.96 * base_radius),
        is_round=True,
        rim_height=height - _BASE_THICKNESS,
    )


def _add_panel_ring(
    builder: Builder, profile: Array, thickness: float, panel_count: int, center_x: float
) -> None:
    """Add collision boxes along the wall whose mid-surface has the radii and heights `profile` (N, 2)."""
    (low_radius, low_z), (high_radius, high_z) = profile[0].tolist(), profile[-1].tolist()
    half_angle = math.pi / panel_count
    # The polygon's sides are inside the circle by as much as its corners are outside.
    radius = float(profile[:, 0].mean()) * (1 + math.cos(half_angle)) / 2
    pose = make_transform(
        (radius, 0, (low_z + high_z) / 2), pitch=math.atan2(high_radius - low_radius, high_z - low_z)
    )
    size = (thickness, 2 * high_radius * math.sin(half_angle), math.dist(profile[0], profile[-1]))
    for index in range(panel_count):
        builder.add_box(make_transform((center_x, 0, 0), 2 * half_angle * index) @ pose, size, None)


def _get_inner_size(spec: ObjectSpec) -> tuple[float, float]:
    """Return the inner rim radius and the height of the vessel `spec`."""
    return spec.size[0] / 2 - _WALL_THICKNESS, spec.size[2]


def build_plate(builder: Builder, rng: Rng, spec: ObjectSpec) -> None:
    rim_radius, height = _get_inner_size(spec)
    material = materials.sample_ceramic(rng).with_affordance(Affordance.SUPPORT)
    base_radius = rim_radius * sample_uniform(rng, 0.62, 0.75)
    add_vessel(
        builder,
        base_radius,
        rim_radius,
        height,
        _WALL_THICKNESS,
        material.with_affordance(Affordance.NONE),
        material,
    )
    builder.add_cylinder(
        (0, 0, _BASE_THICKNESS),
        base_radius * 0.98,
        0.0004,
        materials.sample_pale(rng, "gloss", "gloss", "wallpaper").with_affordance(Affordance.SUPPORT),
        0,
    )
    builder.support_surface = SupportSurface(
        (0.0, 0.0, _BASE_THICKNESS), (0.96 * base_radius, 0.96 * base_radius), is_round=True
    )


def build_bowl(builder: Builder, rng: Rng, spec: ObjectSpec) -> None:
    rim_radius, height = _get_inner_size(spec)
    outer_material = materials.sample_ceramic(rng) if rng.random() < 0.8 else materials.sample_wood(rng)
    inner_material = (
        outer_material if rng.random() < 0.5 else materials.sample_pale(rng).with_kind("gloss")
    ).with_affordance(Affordance.CONTAIN)
    base_radius = rim_radius * sample_uniform(rng, 0.55, 0.68)
    if spec.sub_family == "ramekin":
        base_radius = rim_radius * sample_uniform(rng, 0.8, 0.9)
    add_vessel(
        builder,
        base_radius,
        rim_radius,
        height,
        _WALL_THICKNESS,
        outer_material.with_affordance(Affordance.WRAP_GRASP),
        inner_material,
        (rim_radius - base_radius) * sample_uniform(rng, 0.08, 0.2),
        ring_count=2,
    )


def build_mug(builder: Builder, rng: Rng, spec: ObjectSpec) -> None:
    rim_radius, height = _get_inner_size(spec)
    outer_material = (
        materials.sample_ceramic(rng) if rng.random() < 0.7 else materials.sample_pale(rng, "print")
    )
    inner_material = (
        outer_material if rng.random() < 0.5 else materials.sample_pale(rng).with_kind("gloss")
    ).with_affordance(Affordance.CONTAIN)
    base_radius = rim_radius * sample_uniform(rng, 0.8, 1.0)
    add_vessel(
        builder,
        base_radius,
        rim_radius,
        height,
        _WALL_THICKNESS,
        outer_material.with_affordance(Affordance.WRAP_GRASP),
        inner_material,
        panel_count=10,
    )
    handle_length = rim_radius * sample_uniform(rng, 0.6, 0.8)
    handle_half_height = height * sample_uniform(rng, 0.24, 0.32)
    handle_x = (base_radius + rim_radius) / 2 + 0.003
    handle_path = [
        (
            handle_x + handle_length * math.sin(angle) ** 0.7,
            0,
            0.53 * height - handle_half_height * math.cos(angle),
            0.006,
            0.011,
        )
        for angle in np.linspace(0, 3.1415, 7)
    ]
    builder.add_sweep(handle_path, outer_material.with_affordance(Affordance.GRASP), 6, up_axis=1)
    builder.add_box_chain([(*handle_path[index][:3], 0.011, 0.006) for index in (0, 2, 4, 6)])


def build_pot(builder: Builder, rng: Rng, spec: ObjectSpec) -> None:
    rim_radius, height = _get_inner_size(spec)
    outer_material = (
        materials.sample_metal(rng)
        if rng.random() < 0.55
        else materials.sample_bright(rng).with_kind("gloss")
    )
    add_vessel(
        builder,
        rim_radius - 0.002,
        rim_radius,
        height,
        0.003,
        outer_material,
        materials.sample_metal(rng).with_affordance(Affordance.CONTAIN),
    )
    handle_material = materials.sample_handle(rng)
    handle_length = sample_uniform(rng, 0.02, 0.03)
    z = height - 0.012
    for side in (-1, 1):
        handle_path = [
            (-0.004, -0.026),
            (0.7 * handle_length, -0.022),
            (handle_length, -0.012),
            (handle_length, 0.012),
            (0.7 * handle_length, 0.022),
            (-0.004, 0.026),
        ]
        builder.add_sweep(
            [
                (side * (rim_radius + 0.003 + radial_offset), y, z, 0.007, 0.007)
                for radial_offset, y in handle_path
            ],
            handle_material,
            6,
        )
        builder.add_box(
            (side * (rim_radius + 0.004 + handle_length / 2), 0, z),
            (handle_length + 0.004, 0.05, 0.007),
            None,
            0.3,
        )


def build_pan(builder: Builder, rng: Rng, spec: ObjectSpec) -> None:
    rim_radius, height = _get_inner_size(spec)
    outer_material = materials.sample_material(
        rng, materials.sample_dark, materials.sample_metal, materials.sample_bright
    )
    inner_material = (materials.sample_dark, materials.sample_metal)[rng.random() < 0.3](rng).with_affordance(
        Affordance.CONTAIN
    )
    add_vessel(
        builder,
        rim_radius * sample_uniform(rng, 0.78, 0.88),
        rim_radius,
        height,
        _WALL_THICKNESS,
        outer_material,
        inner_material,
        0.002,
    )
    handle_length = rim_radius * sample_uniform(rng, 1.3, 1.6)
    handle_width = sample_uniform(rng, 0.018, 0.026)
    z = height - 0.008
    handle_path = [
        (-rim_radius - t * handle_length, 0, z + 0.018 * t, handle_width * k, 0.012 * k)
        for t, k in ((0, 0.6), (0.25, 0.7), (0.35, 1), (1, 1))
    ]
    handle_material = materials.sample_handle(rng)
    builder.add_sweep(handle_path, [materials.sample_metal(rng), handle_material, handle_material])
    builder.add_box_chain([handle_path[0], handle_path[2], handle_path[3]], density=0.3)


def build_tray(builder: Builder, rng: Rng, spec: ObjectSpec) -> None:
    wall_thickness = 0.005
    x, y, height = spec.size[0] / 2 - wall_thickness, spec.size[1] / 2 - wall_thickness, spec.size[2]
    material = materials.sample_material(
        rng, materials.sample_wood, materials.sample_bright, materials.sample_metal
    )
    builder.add_aligned_box(
        (-x - wall_thickness, x + wall_thickness),
        (-y - wall_thickness, y + wall_thickness),
        (0, _BASE_THICKNESS),
        material.with_affordance(Affordance.CONTAIN),
    )
    for side in (-1, 1):
        builder.add_aligned_box(
            (side * x, side * (x + wall_thickness)), (-y, y), (_BASE_THICKNESS, height), material
        )
        builder.add_aligned_box(
            (-x - wall_thickness, x + wall_thickness),
            (side * y, side * (y + wall_thickness)),
            (_BASE_THICKNESS, height),
            material,
        )
    builder.support_surface = SupportSurface(
        (0.0, 0.0, _BASE_THICKNESS), (x, y), rim_height=height - _BASE_THICKNESS
    )
