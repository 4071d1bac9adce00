"""Shapes that only the object network's training uses: packages, produce, toys, and objects of no class."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import ConvexHull

from tidygym.assets import materials
from tidygym.assets.catalog import Catalog
from tidygym.assets.materials import Material, Rng, sample_uniform
from tidygym.assets.procedural import primitives
from tidygym.assets.procedural.builder import Builder
from tidygym.assets.procedural.objects import OBJECT_FAMILIES, TOOL_FAMILIES
from tidygym.assets.procedural.objects.vessels import add_vessel
from tidygym.geometry import Array, make_transform
from tidygym.mesh import Affordance
from tidygym.shape import Shape
from tidygym.training.objects.examples import UNKNOWN_LABEL

MASS = 0.1  # kg
_TOY_KINDS = ("plain", "gloss", "fabric", "print")
_FRUITS = (  # ranges of hue and radius in metres, length to width, and taper
    ((0.0, 0.03), (0.03, 0.045), 0.92, 0.1),  # red apple, tomato
    ((0.17, 0.27), (0.03, 0.042), 0.95, 0.1),  # green apple
    ((0.05, 0.09), (0.026, 0.044), 0.97, 0.0),  # orange, peach
    ((0.12, 0.16), (0.025, 0.032), 1.35, 0.0),  # lemon
    ((0.13, 0.24), (0.03, 0.036), 1.45, -0.45),  # pear
    ((0.88, 0.99), (0.018, 0.028), 1.1, -0.2),  # plum, strawberry
)


def sample_finish(rng: Rng, *kinds: str, affordance: Affordance = Affordance.GRASP) -> Material:
    samplers = (
        materials.sample_bright,
        materials.sample_bright,
        materials.sample_pale,
        materials.sample_dark,
    )
    return samplers[rng.integers(4)](rng, *kinds).with_affordance(affordance)


def _add_ellipsoid(
    builder: Builder,
    size: tuple[float, float],
    material: Material | Sequence[Material],
    pose: Array,
    taper: float = 0.0,
    exponent: float = 1.0,
) -> None:
    """Add a body of `size` (radius, half length) with 9 bands. An `exponent` below 1 flattens its ends."""
    radius, half_length = size
    profile = [
        (radius * math.sin(angle) ** exponent * (1 - taper * math.cos(angle)), -half_length * math.cos(angle))
        for angle in np.linspace(0, 3.14159, 10)
    ]
    builder.add_revolution(profile, material, pose, 16)
    builder.add_cylinder(pose, 0.9 * radius, 1.9 * half_length, None)


def build_carton(builder: Builder, rng: Rng) -> Shape:
    size = np.array([sample_uniform(rng, *limits) for limits in ((0.02, 0.09), (0.05, 0.21), (0.07, 0.3))])
    material = sample_finish(rng, "packaging", "packaging", "packaging", "cover", "plain")
    builder.add_box((0, 0, 0), size, None)
    builder.add_mesh(lambda: primitives.build_bevelled_box(size / 2, 0.002, material))
    for _ in range(rng.integers(4)):
        band_scale = np.where(np.arange(3) == rng.integers(3), sample_uniform(rng, 0.1, 0.5), 1.0)
        builder.add_box(
            rng.uniform(-0.5, 0.5) * (1 - band_scale) * size,
            band_scale * size + 0.001 * rng.random(),
            sample_finish(rng, "plain")._replace(texture=material.texture),
            0,
        )
    return builder.build_object("carton", "box", MASS, upright=True)


def build_can(builder: Builder, rng: Rng) -> Shape:
    radius = sample_uniform(rng, 0.025, 0.052) * (1 + 0.8 * (rng.random() < 0.12))
    height = sample_uniform(rng, 0.03, 0.14) if rng.random() < 0.65 else sample_uniform(rng, 0.14, 0.27)
    heights = np.array([0, 0, *np.sort(rng.random(2)), 1, 1, 0.97]) * height - height / 2
    label, band = (sample_finish(rng, "label", "packaging", affordance=Affordance.WRAP_GRASP) for _ in "ab")
    lid = materials.sample_metal(rng) if rng.random() < 0.7 else sample_finish(rng, "gloss")
    lid = lid.with_affordance(Affordance.WRAP_GRASP)
    profile = list(zip((0, *[radius] * 4, 0.94 * radius, 0), heights, strict=True))
    builder.add_revolution(profile, [lid, label, band if rng.random() < 0.5 else label, label, lid, lid])
    builder.add_cylinder((0, 0, 0), radius, height, None)
    return builder.build_object("can", "can", MASS, upright=True)


def _build_cup(builder: Builder, rng: Rng) -> Shape:
    radius, material = sample_uniform(rng, 0.026, 0.05), sample_finish(rng, "gloss", "plain", "label")
    inner_material = material if rng.random() < 0.7 else materials.sample_pale(rng)
    add_vessel(
        builder,
        radius * sample_uniform(rng, 0.6, 0.95),
        radius,
        radius * sample_uniform(rng, 1.6, 3.4),
        0.002,
        material.with_affordance(Affordance.WRAP_GRASP),
        inner_material.with_affordance(Affordance.CONTAIN),
    )
    return builder.build_object("cup", "cup", MASS, upright=True)


def _build_fruit(builder: Builder, rng: Rng) -> Shape:
    is_banana = rng.random() < 0.25
    hues, radii, aspect, taper = _FRUITS[3 if is_banana else rng.integers(len(_FRUITS))]
    material = materials.sample_hsv(rng, hues, (0.65, 0.95), (0.6, 1.0), "plain", "gloss")
    material = material.with_affordance(Affordance.GRASP)
    if is_banana:
        length, bend = sample_uniform(rng, 0.15, 0.22), sample_uniform(rng, 0.1, 0.25)
        widths = sample_uniform(rng, 0.03, 0.04) * np.array([0.25, 0.8, 1, 1, 1, 0.85, 0.35, 0.25])
        path = [
            (t * length / 2, bend * length * t * t, 0, width, width)
            for t, width in zip(np.linspace(-1, 1, 8), widths, strict=True)
        ]
        builder.add_sweep(path, material)
        builder.add_box_chain(path)
    else:
        radius = sample_uniform(rng, *radii)
        _add_ellipsoid(builder, (radius, aspect * radius), material, np.eye(4), taper, 0.85)
        builder.add_cylinder((0, 0, aspect * radius), 0.002, 0.015 * rng.random(), Material(60, 45, 25), 0)
    return builder.build_object("fruit", "fruit", MASS, upright=True)


def _build_ball(builder: Builder, rng: Rng) -> Shape:
    radius = 0.018 + 0.07 * rng.random() ** 2
    base, stripe = sample_finish(rng, *_TOY_KINDS, "stripes"), sample_finish(rng, "plain")
    bands = [stripe if rng.random() < 0.15 else base for _ in range(9)]
    _add_ellipsoid(builder, (radius, radius), bands, make_transform((0, 0, 0), *7 * rng.random(3)))
    return builder.build_object("ball", "ball", MASS, upright=True)


def _build_packet(builder: Builder, rng: Rng) -> Shape:
    """Build a crumpled bag with a flat seam at one end or at both."""
    length, width = sample_uniform(rng, 0.1, 0.26), sample_uniform(rng, 0.06, 0.17)
    thicknesses = sample_uniform(rng, 0.02, 0.07) * np.array([0.04, 0.3, 0.8, 1, 1, 0.8, 0.3, 0.04])
    thicknesses[:3] = thicknesses[3] if rng.random() < 0.4 else thicknesses[:3]
    path = [
        (
            x,
            0,
            rng.normal(0, 0.002),
            width * sample_uniform(rng, 0.92, 1),
            sample_uniform(rng, 0.85, 1) * size,
        )
        for x, size in zip(np.linspace(0, length, 8), thicknesses, strict=True)
    ]
    builder.add_sweep(path, sample_finish(rng, "packaging", "label"), 10)
    builder.add_box((length / 2, 0, 0), (length, width, 0.9 * thicknesses.max()), None)
    return builder.build_object("packet", "packet", MASS, upright=True)


def _build_toy_bricks(builder: Builder, rng: Rng) -> Shape:
    spacing, z = sample_uniform(rng, 0.012, 0.018), 0.0
    for _ in range(rng.integers(1, 4)):
        material = materials.sample_hsv(rng, (0, 1), (0.7, 1), (0.6, 1), "gloss")
        material, counts = material.with_affordance(Affordance.GRASP), (int(rng.integers(2, 7)), 2)
        x, height = spacing * rng.integers(2), spacing * sample_uniform(rng, 0.7, 2.4)
        builder.add_aligned_box(
            (x, x + spacing * counts[0]), (0, spacing * counts[1]), (z, z + height), material
        )
        z += height
        for i, j in np.ndindex(counts):
            builder.add_cylinder(
                (x + spacing * (i + 0.5), spacing * (j + 0.5), z), 0.3 * spacing, 0.009, material, 0
            )
    return builder.build_object("bricks", "toy", MASS, upright=True)


def _build_assembly(builder: Builder, rng: Rng) -> Shape:
    """Build overlapping boxes and ellipsoids."""
    material, scale = sample_finish(rng, *_TOY_KINDS), sample_uniform(rng, 0.02, 0.06)
    for part_index in range(rng.integers(2, 7)):
        angles = rng.random(3) * 7 if rng.random() < 0.6 else rng.integers(4, size=3) * math.pi / 2
        pose = make_transform(rng.normal(0, 0.5 * scale, 3) * bool(part_index), *angles)
        material = material if rng.random() < 0.6 else sample_finish(rng, *_TOY_KINDS)
        radius, half_length = scale * rng.uniform(0.3, 1.1, 2) * (1, 1.6)
        if rng.random() < 0.35:
            builder.add_box(pose, (2 * radius, radius, 2 * half_length), material)
        else:
            _add_ellipsoid(builder, (radius, half_length), material, pose, 0, sample_uniform(rng, 0.2, 1))
    return builder.build_object("assembly", "object", MASS, upright=True)


def _build_rod(builder: Builder, rng: Rng) -> Shape:
    """Build a pen, a screwdriver or a remote control, or a pair of such rods that cross as pliers do."""
    length, width = sample_uniform(rng, 0.1, 0.24), sample_uniform(rng, 0.012, 0.036)
    handle = sample_finish(rng, "gloss", "plain", "label")
    is_pair, has_shaft = rng.random() < 0.25, rng.random() < 0.45
    tip = materials.sample_metal(rng).with_affordance(Affordance.GRASP) if has_shaft else sample_finish(rng)
    end, tip_width = (
        sample_uniform(rng, 0.4, 0.75),
        0.006 if has_shaft else width * sample_uniform(rng, 0.7, 1.1),
    )
    flatness, spread = sample_uniform(rng, 0.5, 1), is_pair * sample_uniform(rng, 0.15, 0.35) * length
    for side in (1, -1)[: 1 + is_pair]:
        sections = ((0, 0.8 * width), (0.1, width), (end, width), (end + 0.02, tip_width), (1, tip_width))
        path = [(t * length, side * spread * (0.7 - t), 0, size, flatness * size) for t, size in sections]
        builder.add_sweep(path, [handle, handle, tip, tip])
        builder.add_box_chain(path)
    return builder.build_object("rod", "object", MASS, upright=True)


_BUILDERS: dict[Callable[[Builder, Rng], Shape], float] = {
    build_carton: 0.3, build_can: 0.17, _build_cup: 0.07, _build_fruit: 0.1, _build_ball: 0.05,
    _build_packet: 0.08, _build_toy_bricks: 0.04, _build_assembly: 0.11, _build_rod: 0.08,
}  # fmt: skip
_CATALOG_PROBABILITY, _IMPORTED_PROBABILITY = 0.22, 0.25


def sample_clutter_shape(rng: Rng, catalog: Catalog) -> Shape:
    """Return a shape of this module, a procedural one, or a distorted copy of one of the user's in `catalog`."""
    if catalog.object_library and rng.random() < _IMPORTED_PROBABILITY:
        paths = catalog.object_library.select_files(catalog.split, catalog.strict)
        for shape in catalog.load_objects([paths[rng.integers(len(paths))]]):
            return distort_shape(shape, rng)
    if rng.random() < _CATALOG_PROBABILITY:
        return Catalog(catalog.split).object(rng, tuple(OBJECT_FAMILIES))
    return [*_BUILDERS][rng.choice(len(_BUILDERS), p=[*_BUILDERS.values()])](Builder(), rng)


def distort_shape(shape: Shape, rng: Rng) -> Shape:
    """Return an imported `shape` with random scales along its axes, so that a few models are not memorised.

    It collides as its convex hull. Its affordances are unlabelled, unless it is of no procedural category.
    """
    scales = np.exp(rng.normal(0, 0.12) + rng.normal(0, 0.1 * (shape.category != "ball"), 3))
    scales[1] = scales[1] if shape.category in (*TOOL_FAMILIES, "box", "object", "toy") else scales[0]
    face_materials = shape.mesh.paint.copy()
    if shape.category in (*OBJECT_FAMILIES, "can", "cup"):
        face_materials[:, 4] = UNKNOWN_LABEL
    return stretch_shape(replace(shape, build_mesh=lambda: replace(shape.mesh, paint=face_materials)), scales)


def stretch_shape(shape: Shape, scales: Array) -> Shape:
    """Return `shape` scaled by `scales` (3,) along its axes. It collides as its convex hull."""
    mesh = replace(shape.mesh, vertices=shape.mesh.vertices * scales.astype(np.float32))
    points = shape.collision_points[ConvexHull(shape.collision_points).vertices] * scales
    name = f"{shape.name} scaled by {scales}"
    return Shape(name, shape.category, lambda: mesh, np.empty((0, 11)), (points,), shape.mass)
