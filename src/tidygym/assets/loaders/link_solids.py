"""Convert the collision elements of a door or drawer to primitives and hulls, keeping its handle graspable."""

import numpy as np

from tidygym.assets.loaders.collision_geometry import (
    compute_convex_parts,
    convert_box,
    convert_primitive,
    is_convex,
    split_components,
)
from tidygym.assets.loaders.convex_decomposition import MAX_PART_VERTICES, clip_triangles, simplify_hull
from tidygym.assets.loaders.model_description import RigidPart
from tidygym.assets.loaders.voxels import VoxelGrid
from tidygym.geometry import Array, Box
from tidygym.mesh import Mesh, compute_face_areas, compute_face_normals

_MAX_COMPONENT_COUNT = 64
_MAX_HANDLE_WIDTH = 0.12
"""Metres. A component whose second longest side exceeds this is made of panels."""
_MAX_HANDLE_AREA = 0.08
"""Square metres: the surface of a bar 3 cm thick and 85 cm long."""
_MIN_PANEL_AREA_FRACTION = 0.3
"""Of a component's cross-section. A plane with less area belongs to a handle."""
_MIN_PROTRUSION = 0.008
"""Metres. Lower reliefs on a panel cannot be grasped."""
_PLANE_TOLERANCE = 0.001
_MIN_GAP = 0.015
"""Metres. Narrower gaps between panels admit no finger, and are filled."""


def compute_link_solids(part: RigidPart) -> tuple[Array, list[Array]]:
    """Return the primitives (K, 11) and hulls of `part`, whose panels must be aligned with the axes."""
    primitives, hulls, panels = [], [], []
    for element in part.solid_elements:
        if element.kind not in ("mesh", "ellipsoid"):
            primitives.append(convert_primitive(element))
            continue
        for component in split_components(element.mesh, _MAX_COMPONENT_COUNT):
            low, high = component.bounds
            is_corner = (
                np.minimum(component.vertices - low, high - component.vertices).max(axis=1) < _PLANE_TOLERANCE
            )
            if is_convex(component) and is_corner.all() and len(is_corner) >= 8:
                primitives.append(convert_box(Box.from_bounds(low, high)))
            elif is_convex(component):
                hulls.append(simplify_hull(component.vertices.astype(float), MAX_PART_VERTICES))
            elif np.median(high - low) <= _MAX_HANDLE_WIDTH:
                hulls += compute_convex_parts(component)
            else:
                panel, protrusions = _split_protrusions(component.triangles)
                panels.append(panel)
                hulls += [
                    hull
                    for triangles in protrusions
                    for hull in compute_convex_parts(_create_mesh(triangles))
                ]
    if panels:
        grid = VoxelGrid.from_triangles(np.concatenate(panels), _MIN_GAP)
        primitives += map(convert_box, grid.convert_to_boxes(grid.compute_solid_mask()))
    return np.reshape(primitives, (-1, 11)), hulls


def _split_protrusions(triangles: Array) -> tuple[Array, list[Array]]:
    """Return the `triangles` (F, 3, 3) within the outermost large plane on each side, and those beyond each plane."""
    protrusions = []
    for direction in (*np.eye(3), *-np.eye(3)):
        heights, size = triangles @ direction, np.ptp(triangles, axis=(0, 1))
        areas = (
            np.abs(compute_face_normals(triangles) @ direction)
            / 2
            * (np.ptp(heights, axis=1) < _PLANE_TOLERANCE)
        )
        depths = heights.max() - heights.max(axis=1)
        bins = (depths / _PLANE_TOLERANCE).round().astype(int)
        large_bins = np.flatnonzero(
            np.bincount(bins, areas) > _MIN_PANEL_AREA_FRACTION * size[direction == 0].prod()
        )
        if not len(large_bins) or (depth := depths[bins == large_bins[0]].min()) < _MIN_PROTRUSION:
            continue
        plane = np.append(direction, depth - heights.max() - _PLANE_TOLERANCE / 2)
        # The walls of an open drawer also lie beyond a large plane, its floor.
        if depth <= _MAX_HANDLE_WIDTH and not _has_large_faces(outer := clip_triangles(triangles, plane)):
            protrusions.append(outer)
            triangles = clip_triangles(triangles, -plane)
    return triangles, protrusions


def _has_large_faces(triangles: Array) -> bool:
    return bool(compute_face_areas(triangles).sum() > _MAX_HANDLE_AREA)


def _create_mesh(triangles: Array) -> Mesh:
    vertices = triangles.reshape(-1, 3).astype(np.float32)
    faces = np.arange(len(vertices), dtype=np.int32).reshape(-1, 3)
    return Mesh(vertices, np.zeros_like(vertices), faces, np.zeros((len(faces), 6), np.uint8))
