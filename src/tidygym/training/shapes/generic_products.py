"""Products with only the features that define their category, and any proportions and finish.

The catalog has a few designs for each category. A network that sees only those learns their incidental features.
"""

import itertools
import math
from collections.abc import Callable

import numpy as np

from tidygym.assets.materials import Rng, sample_uniform
from tidygym.assets.procedural.builder import Builder
from tidygym.geometry import make_transform
from tidygym.shape import Shape
from tidygym.training.objects.clutter_shapes import MASS, build_can, build_carton, sample_finish

_WALL_THICKNESS = 0.002  # m
_SHOULDER_ANGLES = np.linspace(0, math.pi / 2, 5)


def _build_bottle(builder: Builder, rng: Rng) -> Shape:
    """Build a round or a flat body, which may have a waist, under a narrow neck with a cap or a nozzle."""
    is_flat = rng.random() < 0.55
    radius = sample_uniform(rng, 0.015, 0.034 if is_flat else 0.042)
    ratio = sample_uniform(rng, 1.25, 2.1) if is_flat else 1.0
    shoulder_z = min(radius * math.sqrt(ratio) * sample_uniform(rng, 2.2, 5.0), 0.18)
    neck_z = shoulder_z + radius * sample_uniform(rng, 0.3, 1.8)
    neck_radius, exponent = radius * sample_uniform(rng, 0.3, 0.65), sample_uniform(rng, 0.5, 1.6)
    waist, taper = 0.16 * rng.random() * (rng.random() < 0.5), sample_uniform(rng, -0.08, 0.14)
    label_start, label_end = sample_uniform(rng, 0.1, 0.4), sample_uniform(rng, 0.6, 0.95)
    profile = [(0.0, 0.0), (0.85 * radius, 0.0)] + [
        (radius * (1 - waist * math.sin(math.pi * t) - taper * t), shoulder_z * t)
        for t in (0.05, label_start, 0.5, label_end)
    ]
    inner_radius, outer_radius = neck_radius / ratio, radius * (1 - taper)
    profile += [
        (
            inner_radius + (outer_radius - inner_radius) * abs(math.cos(angle)) ** exponent,
            shoulder_z + (neck_z - shoulder_z) * math.sin(angle),
        )
        for angle in _SHOULDER_ANGLES
    ]
    body, label = sample_finish(rng, "gloss", "plain"), sample_finish(rng, "label", "packaging", "plain")
    builder.add_revolution(profile, [*[body] * 3, label, label, *[body] * 5], x_scale=ratio)
    cap_z = neck_z + sample_uniform(rng, 0.008, 0.02) + 0.05 * rng.random() ** 3
    nozzle_height = sample_uniform(rng, 0.008, 0.03) * (rng.random() < 0.35)
    cap_profile = [(neck_radius, neck_z - 0.008), (neck_radius, cap_z), (0.5 * neck_radius, cap_z)]
    cap_profile += [(0.2 * neck_radius, cap_z + nozzle_height), (0.0, cap_z + nozzle_height)]
    builder.add_revolution(cap_profile, body if rng.random() < 0.4 else sample_finish(rng, "plain"))
    builder.add_box((0, 0, shoulder_z / 2), (2 * radius * ratio, 2 * radius, shoulder_z), None)
    builder.add_cylinder((0, 0, (cap_z + nozzle_height) / 2), neck_radius, cap_z + nozzle_height, None)
    return builder.build_object("bottle", "bottle", MASS, upright=True)


def _build_cup(builder: Builder, rng: Rng) -> Shape:
    """Build an open vessel without a handle, which may have a lip and a foot."""
    radius = sample_uniform(rng, 0.021, 0.046)
    height, base_radius = (
        radius * sample_uniform(rng, 1.6, 3.2),
        radius * min(sample_uniform(rng, 0.6, 1.1), 1),
    )
    lip_radius = radius + sample_uniform(rng, 0.001, 0.005) * (rng.random() < 0.6)
    foot_radius, foot_z = base_radius * min(sample_uniform(rng, 0.7, 1.3), 1), 0.15 * height * rng.random()
    outer_profile = [(0.0, 0.0), (foot_radius, 0.0), (foot_radius, foot_z), (base_radius, foot_z + 0.002)]
    outer_profile += [(radius, height - 0.005), (lip_radius, height - 0.004), (lip_radius, height)]
    floor_z = foot_z + 2 * _WALL_THICKNESS
    inner_profile = [
        (radius - _WALL_THICKNESS, height),
        (base_radius - _WALL_THICKNESS, floor_z),
        (0.0, floor_z),
    ]
    outer = sample_finish(rng, "gloss", "plain", "plain", "label", "stripes")
    inner = outer if rng.random() < 0.6 else sample_finish(rng, "gloss")
    builder.add_revolution(outer_profile + inner_profile, [outer] * 7 + [inner] * 2)
    builder.add_cylinder((0, 0, height / 2), lip_radius, height, None)
    return builder.build_object("cup", "cup", MASS, upright=True)


def _build_ball(builder: Builder, rng: Rng) -> Shape:
    """Build an exact sphere with seams, stripes or a printed patch."""
    radius, angles = sample_uniform(rng, 0.02, 0.045), np.linspace(0, math.pi, 15)
    base, print_material = sample_finish(rng, "plain", "fabric", "gloss"), sample_finish(rng, "text", "plain")
    profile = [(radius * math.sin(angle), -radius * math.cos(angle)) for angle in angles]
    is_printed = rng.random(len(angles) - 1) < 0.2 * rng.random()
    is_printed[: rng.integers(4)] = True
    builder.add_revolution(profile, [print_material if flag else base for flag in is_printed])
    seam_material = sample_finish(rng, "plain")
    for _ in range(rng.integers(4)):
        angle, half_width = sample_uniform(rng, 0.8, 1.6), sample_uniform(rng, 0.02, 0.06)
        seam = [
            (1.01 * radius * math.sin(a), -1.01 * radius * math.cos(a))
            for a in (angle - half_width, angle + half_width)
        ]
        builder.add_revolution(seam, seam_material, make_transform((0, 0, 0), *7 * rng.random(3)))
    builder.add_cylinder((0, 0, 0), 0.9 * radius, 2 * radius, None)
    return builder.build_object("ball", "ball", MASS, upright=True)


def _build_turned_toy(builder: Builder, rng: Rng) -> Shape:
    """Build a small part of moulded plastic, such as a peg, a skittle or a top: steps of random radii."""
    max_radius, height = sample_uniform(rng, 0.011, 0.028), sample_uniform(rng, 0.035, 0.1)
    heights = np.array([0, *np.sort(rng.random(rng.integers(2, 6))), 1]) * height
    profile = [(0.0, 0.0)]
    for low, high in itertools.pairwise(heights):
        radius = max_radius * sample_uniform(rng, 0.4, 1)
        profile += [
            (radius, low),
            (radius if rng.random() < 0.6 else max_radius * sample_uniform(rng, 0.4, 1), high),
        ]
    socket_radius, socket_z = 0.7 * profile[-1][0], height - 0.3 * height * (rng.random() < 0.5)
    profile += [(socket_radius, height), (socket_radius, socket_z), (0.0, socket_z)]
    material = sample_finish(rng, "gloss", "plain")
    builder.add_revolution(profile, material, side_count=int(rng.choice([4, 6, 12, 16])))
    builder.add_cylinder((0, 0, height / 2), max_radius, height, None)
    return builder.build_object("turned toy", "toy", MASS, upright=True)


GENERIC_BUILDERS: dict[str, Callable[[Builder, Rng], Shape]] = {
    "box": build_carton,
    "can": build_can,
    "bottle": _build_bottle,
    "cup": _build_cup,
    "ball": _build_ball,
    "toy": _build_turned_toy,
}
