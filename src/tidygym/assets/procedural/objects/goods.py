"""Solid objects: boxes, bottles, jars, cans, books and cutting boards."""

import numpy as np

from tidygym.assets import materials
from tidygym.assets.materials import Material, Rng, sample_uniform
from tidygym.assets.procedural import primitives
from tidygym.assets.procedural.builder import Builder
from tidygym.assets.procedural.objects.sub_families import ObjectSpec
from tidygym.geometry import Triple, make_transform
from tidygym.mesh import Affordance
from tidygym.shape import SupportSurface

_DECAL_THICKNESS = 0.0003
"""Offset of a label from the surface under it, in metres."""


def build_box(builder: Builder, rng: Rng, spec: ObjectSpec) -> None:
    """Build a printed carton whose wide faces are at -y and +y."""
    x, y, z = spec.size
    material = materials.sample_bright(rng, "packaging").with_affordance(Affordance.GRASP)
    builder.add_box((0, 0, z / 2), (x, y, z), material)
    band_material = materials.sample_pale(rng, "packaging").with_affordance(Affordance.GRASP)
    builder.add_box(
        (0, 0, z * sample_uniform(rng, 0.35, 0.7)),
        (x + _DECAL_THICKNESS, y + _DECAL_THICKNESS, z * sample_uniform(rng, 0.15, 0.4)),
        band_material._replace(texture=material.texture),
        0,
    )


def build_bottle(builder: Builder, rng: Rng, spec: ObjectSpec) -> None:
    radius, height = spec.size[0] / 2, spec.size[2]
    neck_radius = min(sample_uniform(rng, 0.011, 0.015), 0.6 * radius)
    shoulder_z = height * sample_uniform(rng, 0.52, 0.72)
    neck_z = shoulder_z + (height - shoulder_z) * sample_uniform(rng, 0.35, 0.7)
    cap_z = max(height - sample_uniform(rng, 0.008, 0.014), neck_z + 0.002)
    glass_material = materials.sample_bright(rng).with_kind("gloss").with_affordance(Affordance.WRAP_GRASP)
    label_material = (materials.sample_pale, materials.sample_bright)[rng.random() < 0.5](
        rng, "label"
    ).with_affordance(Affordance.WRAP_GRASP)
    label_bottom = shoulder_z * sample_uniform(rng, 0.1, 0.35)
    label_top = shoulder_z * sample_uniform(rng, 0.7, 0.95)
    shoulder_radius = neck_radius + (radius - neck_radius) * sample_uniform(rng, 0.5, 0.8)
    body_profile = [
        (0.0, 0.0),
        (radius, 0.0),
        (radius, label_bottom),
        (radius, label_top),
        (radius, shoulder_z),
    ]
    neck_profile = [
        (shoulder_radius, (shoulder_z + neck_z) / 2),
        (neck_radius, neck_z),
        (neck_radius, min(cap_z, neck_z + 0.05)),
    ]
    cap_profile = [(neck_radius + 0.001, cap_z + 1e-4), (neck_radius + 0.001, height), (0.0, height)]
    neck_material = glass_material.with_affordance(Affordance.GRASP)
    cap_material = materials.sample_bright(rng)
    builder.add_revolution(
        body_profile + neck_profile + cap_profile,
        [*[glass_material] * 2, label_material, glass_material, *[neck_material] * 4, *[cap_material] * 2],
        side_count=16,
    )
    builder.add_cylinder((0, 0, shoulder_z / 2), radius, shoulder_z, None)
    builder.add_cylinder(
        (0, 0, (3 * shoulder_z + neck_z) / 4), shoulder_radius, (neck_z - shoulder_z) / 2, None
    )
    builder.add_cylinder(
        (0, 0, (shoulder_z + height) / 2), neck_radius + 0.001, height - shoulder_z, None, density=0.4
    )


def build_jar(builder: Builder, rng: Rng, spec: ObjectSpec) -> None:
    radius, height = spec.size[0] / 2, spec.size[2]
    lid_height = min(sample_uniform(rng, 0.008, 0.016), 0.25 * height)
    lid_radius = radius - sample_uniform(rng, 0.0, 0.002)
    glass_material = materials.sample_bright(rng, "gloss").with_affordance(Affordance.WRAP_GRASP)
    label_material = materials.sample_pale(rng, "label").with_affordance(Affordance.WRAP_GRASP)
    lid_material = (materials.sample_metal, materials.sample_bright)[rng.random() < 0.5](rng).with_affordance(
        Affordance.GRASP
    )
    body_profile = [
        (0.0, 0.0),
        (radius, 0.0),
        (radius, height * 0.15),
        (radius, height * 0.55),
        (radius, height - lid_height - 0.005),
    ]
    lid_profile = [
        (lid_radius - 0.002, height - lid_height),
        (lid_radius, height - lid_height),
        (lid_radius, height),
        (0.0, height),
    ]
    builder.add_revolution(
        body_profile + lid_profile,
        [
            glass_material,
            glass_material,
            label_material,
            glass_material,
            glass_material,
            lid_material,
            lid_material,
            lid_material,
        ],
        side_count=16,
    )
    builder.add_cylinder((0, 0, height / 2), radius, height, None)


def build_can(builder: Builder, rng: Rng, spec: ObjectSpec) -> None:
    """Build a metal can with a printed label between its rims, and a recessed lid."""
    radius, height = spec.size[0] / 2, spec.size[2]
    rim_height, lid_radius = sample_uniform(rng, 0.002, 0.004), radius - 0.002
    metal = materials.sample_metal(rng).with_affordance(Affordance.WRAP_GRASP)
    label = materials.sample_bright(rng, "label", "packaging").with_affordance(Affordance.WRAP_GRASP)
    side_profile = [(radius, z) for z in (0.0, rim_height, height - rim_height, height)]
    lid_profile = [(lid_radius, height), (lid_radius, height - 0.002), (0.0, height - 0.002)]
    builder.add_revolution([(0.0, 0.0), *side_profile, *lid_profile], [metal, metal, label, *[metal] * 4])
    builder.add_cylinder((0, 0, height / 2), radius, height, None)


def build_book(builder: Builder, rng: Rng, spec: ObjectSpec) -> None:
    """Build a book that lies flat, with its height along x and its spine at -y."""
    height, width, thickness = spec.size
    x, y, z = height / 2, width / 2, thickness / 2
    material_sampler = materials.sample_choice(
        rng, (materials.sample_bright, materials.sample_bright, materials.sample_pale, materials.sample_dark)
    )
    cover_material = material_sampler(rng, "cover").with_affordance(Affordance.GRASP)
    cover_thickness, inset = (0.002, 0.003) if rng.random() < 0.6 else (0.0006, 0.0003)
    page_material = materials.sample_hsv(rng, (0.1, 0.15), (0.02, 0.25), (0.85, 1.0)).with_kind("pages")
    builder.add_box((0, 0, 0), (height, width, thickness), None)
    builder.add_aligned_box(
        (inset - x, x - inset),
        (cover_thickness - y, y - inset),
        (cover_thickness - z, z - cover_thickness),
        page_material,
        0,
    )
    spine_material = cover_material.with_kind("spine")
    builder.add_aligned_box((-x, x), (-y, cover_thickness - y), (-z, z), spine_material, 0)
    title_material = (materials.sample_pale, materials.sample_bright)[rng.random() < 0.5](
        rng, "text"
    ).with_affordance(Affordance.GRASP)
    artwork_material = materials.sample_bright(rng, "print").with_affordance(Affordance.GRASP)
    for side in (-1, 1):
        builder.add_aligned_box(
            (-x, x), (cover_thickness - y, y), (side * z, side * (z - cover_thickness)), cover_material, 0
        )
        decal_z_range = (side * z, side * (z + _DECAL_THICKNESS))
        builder.add_aligned_box(
            (x * sample_uniform(rng, 0.35, 0.6), 0.8 * x),
            (-0.7 * y, 0.7 * y),
            decal_z_range,
            title_material.scale_saturation(0.5)._replace(texture=cover_material.texture),
            0,
        )
        builder.add_aligned_box(
            (-x * sample_uniform(rng, 0.3, 0.9), 0.2 * x),
            (-0.75 * y, 0.75 * y),
            decal_z_range,
            artwork_material.scale_saturation(0.5)._replace(texture=cover_material.texture),
            0,
        )
    _add_spine_decals(
        builder,
        rng,
        (x, y, z),
        title_material._replace(texture=spine_material.texture),
        artwork_material.with_kind("plain"),
    )
    builder.support_surface = SupportSurface((0.0, 0.0, z), (x, y))


def _add_spine_decals(
    builder: Builder, rng: Rng, half_size: Triple, title_material: Material, band_material: Material
) -> None:
    """Add a title and up to two bands to the spine of a book."""
    x, y, z = half_size
    spine_y_range = (-y - _DECAL_THICKNESS, -y)
    builder.add_aligned_box(
        (-x * sample_uniform(rng, 0.1, 0.6), x * sample_uniform(rng, 0.3, 0.7)),
        spine_y_range,
        (-0.6 * z, 0.6 * z),
        title_material,
        0,
    )
    for band_start in (-0.85, 0.8)[: int(3 * rng.random())]:
        builder.add_aligned_box(
            (band_start * x, (band_start + 0.06) * x), spine_y_range, (-z, z), band_material, 0
        )


def build_cutting_board(builder: Builder, rng: Rng, spec: ObjectSpec) -> None:
    handle_length = spec.size[0] * sample_uniform(rng, 0.14, 0.2) * (rng.random() < 0.6)
    x, y, z = (spec.size[0] - handle_length) / 2, spec.size[1] / 2, spec.size[2] / 2
    material = (
        materials.sample_wood(rng) if rng.random() < 0.7 else materials.sample_ceramic(rng)
    ).with_affordance(Affordance.SUPPORT)
    half_extents = np.array([x, y, z])
    builder.add_mesh(lambda: primitives.build_bevelled_box(half_extents, 0.002, material))
    builder.add_box((0, 0, 0), 2 * half_extents, None)
    if handle_length:
        handle_width = sample_uniform(rng, 0.025, 0.04)
        builder.add_box(
            (-x - handle_length / 2, 0, 0),
            (handle_length, handle_width, 2 * z - 0.002),
            material.with_affordance(Affordance.GRASP),
        )
        builder.add_cylinder(
            make_transform((-x - handle_length + 0.014, 0, 0)),
            0.006,
            2 * z - 0.0015,
            materials.sample_dark(rng),
            0,
        )
    builder.support_surface = SupportSurface((0.0, 0.0, z), (x, y))
