"""Convert the part of a model, or a mesh, to the `Shape` of a rigid object."""

import numpy as np
from scipy.spatial import ConvexHull

from tidygym.assets.loaders.collision_geometry import compute_object_solids
from tidygym.assets.loaders.model_description import Inertial, RigidPart
from tidygym.assets.loaders.smooth_normals import add_smooth_normals
from tidygym.assets.mass_properties import (
    MassProperties,
    compute_mass_properties,
    compute_mesh_mass_properties,
)
from tidygym.geometry import (
    Array,
    make_transform,
    transform_points,
)
from tidygym.shape import (
    Shape,
    SupportSurface,
    compute_primitive_points,
    list_convex_parts,
    transform_primitives,
)
from tidygym.stable_pose import compute_stable_rotation

_DENSITY = 600.0
"""Density in kg/m³ of an object without a declared mass, between that of a full carton and of hollow ceramics."""
_MASS_RANGE = (0.02, 0.5)
"""Kilograms. Objects of over a litre are mostly hollow: a cracker box of 2.5 litres weighs 0.41, and a pitcher 0.18."""
_MAX_INERTIA_RATIO = 4.0
"""A declared principal moment is a placeholder if it differs from a uniform solid's by more than this factor."""
_MIN_CENTER_DEPTH = 0.02
"""Fraction of an object's thickness. A declared centre of mass nearer to its hull's surface is a placeholder."""
_MAX_BASE_UNEVENNESS, _RELATIVE_BASE_UNEVENNESS = 0.0015, 0.025
"""Scan noise, in metres and as a fraction of the width, below which a base is made flat."""
_MIN_BASE_AREA_FRACTION = 0.15
"""Of the footprint. A sphere's cap of that unevenness covers 0.1, so a ball keeps its shape."""
_MIN_RIM_HEIGHT = 0.025
"""Metres. A shape with a lower rim is a plate rather than a container."""
_MIN_TOP_RADIUS, _MIN_FLOOR_RADIUS = 0.025, 0.012
"""Metres: of a support surface without and with a rim."""


def create_object_shape(name: str, category: str, part: RigidPart) -> Shape:
    """Return `part` in a resting pose, centred on its mass, with its long side along x."""
    mesh = part.build_mesh()
    primitives, hulls = compute_object_solids(part)
    uniform = compute_mass_properties(primitives, hulls)
    volume = uniform.volume
    # The hulls fill concavities, so the mesh takes precedence if it is what they approximate.
    if hulls and not len(primitives) and (mesh_properties := compute_mesh_mass_properties(mesh)):
        uniform, volume = mesh_properties, max(volume, mesh_properties.volume)
    points = np.concatenate([compute_primitive_points(primitives), *hulls])
    declared = part.combine_inertials()
    properties = _select_mass_properties(uniform, declared, points)
    resting_from_file = make_transform(-properties.center)
    hulls = [transform_points(resting_from_file, hull) for hull in hulls]
    if not len(primitives):
        hulls = _flatten_base(hulls)
    points = np.concatenate(
        [transform_points(resting_from_file, compute_primitive_points(primitives)), *hulls]
    )
    rotation = compute_stable_rotation(points)
    rotation = _compute_alignment_rotation(transform_points(rotation, points)) @ rotation
    hulls = [transform_points(rotation, hull) for hull in hulls]
    if not len(primitives):
        hulls = _flatten_base(hulls)
    shape_from_file = rotation @ resting_from_file
    primitives = transform_primitives(shape_from_file, primitives)
    aligned_mesh = add_smooth_normals(mesh.apply_transform(shape_from_file))
    return Shape(
        name,
        category,
        lambda: aligned_mesh,
        primitives,
        tuple(hulls),
        declared.mass if declared else float(np.clip(volume * _DENSITY, *_MASS_RANGE)),
        support_surface=_find_support_surface([*hulls, *list_convex_parts(primitives)]),
        unit_inertia=properties.rotate_inertia(shape_from_file),
        friction=part.compute_friction(),
    )


def _select_mass_properties(
    uniform: MassProperties, declared: Inertial | None, points: Array
) -> MassProperties:
    """Return the `declared` centre and inertia where a body with the hull `points` can have them, or else `uniform`'s.

    Many files hold placeholders: a centre at the origin of the base, or one diagonal tensor for every model.
    """
    if declared is None:
        return uniform
    planes = ConvexHull(points).equations
    depth = -(planes[:, :3] @ declared.center + planes[:, 3]).max()
    moments, uniform_moments = np.linalg.eigvalsh([declared.unit_inertia, uniform.unit_inertia])
    ratios = moments / uniform_moments
    is_placeholder = np.ptp(moments) <= 1e-9 * moments[2] and np.abs(ratios - 1).max() > 0.1
    is_valid = moments[2] <= 1.01 * moments[:2].sum() and ratios.min() > 0 and not is_placeholder
    is_valid = is_valid and max(ratios.max(), 1 / ratios.min()) <= _MAX_INERTIA_RATIO
    return MassProperties(
        declared.center if depth > _MIN_CENTER_DEPTH * np.ptp(points, axis=0).min() else uniform.center,
        declared.unit_inertia if is_valid else uniform.unit_inertia,
        uniform.volume,
    )


def _compute_alignment_rotation(points: Array) -> Array:
    """Return the rotation (4, 4) about z that minimises the extent of `points` (N, 3) along y."""
    yaws = np.radians(np.arange(0, 180))
    widths = np.ptp(np.outer(np.cos(yaws), points[:, 1]) + np.outer(np.sin(yaws), points[:, 0]), axis=1)
    return make_transform(yaw=yaws[widths.argmin()])


def _flatten_base(hulls: list[Array]) -> list[Array]:
    """Return `hulls` with their lowest vertices in one plane, if those span a base. An uneven base rocks."""
    points = np.concatenate(hulls)
    bottom_z, width = points[:, 2].min(), np.ptp(points[:, :2], axis=0).min()
    max_z = bottom_z + min(_MAX_BASE_UNEVENNESS, _RELATIVE_BASE_UNEVENNESS * width)
    base_points = points[points[:, 2] <= max_z, :2]
    if len(base_points) < 3:
        return hulls
    base_area, footprint_area = (
        ConvexHull(xy, qhull_options="QJ").volume for xy in (base_points, points[:, :2])
    )
    if base_area < _MIN_BASE_AREA_FRACTION * footprint_area:
        return hulls
    flattened_hulls = [hull.copy() for hull in hulls]
    for hull in flattened_hulls:
        # Only a hull's lower half moves, so that a thin one keeps its volume.
        hull[hull[:, 2] <= min(max_z, (hull[:, 2].min() + hull[:, 2].max()) / 2), 2] = bottom_z
    return flattened_hulls


def _find_support_surface(hulls: list[Array]) -> SupportSurface | None:
    """Return the horizontal disc above the centre of the base of `hulls`, if it is wide enough to support objects."""
    vertices = np.concatenate(hulls)
    size = np.ptp(vertices, axis=0)
    base_points = vertices[vertices[:, 2] <= vertices[:, 2].min() + 0.1 * size[2], :2]
    center = (base_points.min(axis=0) + base_points.max(axis=0)) / 2
    # The steps are shorter than a thin wall, so that no ray passes over the rim.
    radii, angles = np.meshgrid(np.arange(0, size[:2].max(), 0.001), np.arange(16) * np.pi / 8)
    heights = _compute_top_heights(
        hulls, center + np.stack([radii * np.cos(angles), radii * np.sin(angles)], -1)
    )
    flat_ring_count = int(np.cumprod((np.abs(heights - heights[0, 0]) < 0.003).all(axis=0)).sum())
    if not flat_ring_count:
        return None
    radius, surface_height = float(radii[0, flat_ring_count - 1]), float(heights[:, :flat_ring_count].max())
    rim_height = (
        float(np.quantile(np.nan_to_num(heights, nan=surface_height).max(axis=1), 0.1)) - surface_height
    )
    is_container = rim_height >= _MIN_RIM_HEIGHT
    if radius < _MIN_FLOOR_RADIUS or not (is_container or (radius >= _MIN_TOP_RADIUS and size[2] <= size[1])):
        return None
    return SupportSurface(
        (float(center[0]), float(center[1]), surface_height),
        (radius, radius),
        True,
        rim_height * is_container,
    )


def _compute_top_heights(hulls: list[Array], xy: Array) -> Array:
    """Return the height (...,) of the union of `hulls` above the points `xy` (..., 2), or NaN outside it."""
    heights = np.full(xy.shape[:-1], np.nan)
    for hull in hulls:
        mask = ((xy >= hull[:, :2].min(axis=0)) & (xy <= hull[:, :2].max(axis=0))).all(axis=-1)
        planes = ConvexHull(hull).equations
        plane_heights = -(xy[mask] @ planes[:, :2].T + planes[:, 3]) / np.where(
            planes[:, 2] == 0, 1e-12, planes[:, 2]
        )
        top_heights = plane_heights[:, planes[:, 2] >= 0].min(axis=-1)
        is_hit = top_heights >= plane_heights[:, planes[:, 2] < 0].max(axis=-1)
        heights[mask] = np.fmax(heights[mask], np.where(is_hit, top_heights, np.nan))
    return heights
