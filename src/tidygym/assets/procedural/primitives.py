"""Meshes of boxes and of lofted surfaces."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tidygym.assets.materials import Material
from tidygym.geometry import CORNER_SIGNS, Array, convert_poses_to_matrices
from tidygym.mesh import Mesh

_BOX_QUADS = np.array([(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)])
_BOX_FACES = _BOX_QUADS[:, [0, 1, 2, 0, 2, 3]].reshape(12, 3)
_CREASE_COSINE = 0.7
"""Normals are smoothed between adjacent bands only if their dot product exceeds this."""
_MIN_SMOOTH_BEVEL = 0.005  # m; a cushion is shaded as if it bulged, and a board is not


def build_box_mesh(boxes: Array, box_materials: Array) -> Mesh:
    """Build a mesh of `boxes` (K, 10): position, quaternion and half extents. `box_materials` is (K, 6)."""
    rotations = convert_poses_to_matrices(boxes)[:, :3, :3]
    corners = (CORNER_SIGNS * boxes[:, None, 7:10]) @ rotations.swapaxes(1, 2) + boxes[:, None, :3]
    vertices = corners.reshape(-1, 3).astype(np.float32)
    faces = (_BOX_FACES + 8 * np.arange(len(boxes))[:, None, None]).reshape(-1, 3).astype(np.int32)
    return Mesh(
        vertices, np.zeros_like(vertices), faces, np.repeat(box_materials.astype(np.uint8), 12, axis=0)
    )


def build_loft(rings: Array, material: Material | Sequence[Material]) -> Mesh:
    """Build the surface through `rings` (R, S, 3), ordered counter-clockwise about the loft direction.

    `material` is one material, or one for each of the R - 1 bands.
    """
    band_count, side_count = len(rings) - 1, rings.shape[1]
    tangents = np.roll(rings, -1, axis=1) - np.roll(rings, 1, axis=1)
    band_normals = np.cross(tangents[:-1] + tangents[1:], rings[1:] - rings[:-1])
    band_normals /= np.linalg.norm(band_normals, axis=2, keepdims=True) + 1e-20
    vertex_normals = np.stack([band_normals, band_normals], axis=1)
    is_smooth = (band_normals[:-1] * band_normals[1:]).sum(axis=2, keepdims=True) > _CREASE_COSINE
    vertex_normals[:-1, 1] += is_smooth * band_normals[1:]
    vertex_normals[1:, 0] += is_smooth * band_normals[:-1]

    indices = np.arange(side_count)
    next_indices = (indices + 1) % side_count
    band_faces = np.array(
        [
            [indices, next_indices, next_indices + side_count],
            [indices, next_indices + side_count, indices + side_count],
        ]
    ).swapaxes(1, 2)
    faces = band_faces + 2 * side_count * np.arange(band_count)[:, None, None, None]
    # If a ring collapses to a point, half of the triangles in its band are degenerate.
    has_extent = np.abs(tangents).max(axis=(1, 2)) > 1e-9
    face_mask = np.stack([has_extent[:-1], has_extent[1:]], axis=1)
    band_materials = np.broadcast_to(np.array(material, np.uint8).reshape(-1, 6), (band_count, 6))
    return Mesh(
        np.stack([rings[:-1], rings[1:]], axis=1).reshape(-1, 3).astype(np.float32),
        vertex_normals.reshape(-1, 3).astype(np.float32),
        faces[face_mask].reshape(-1, 3).astype(np.int32),
        np.repeat(band_materials, face_mask.sum(axis=1) * side_count, axis=0),
    )


def revolve_profile(
    profile: Sequence[tuple[float, float]],
    material: Material | Sequence[Material],
    side_count: int = 20,
    x_scale: float = 1.0,
) -> Mesh:
    """Revolve (radius, z) points, ordered up the outer surface, about z, and scale x by `x_scale`."""
    angles = np.linspace(0, 2 * np.pi, side_count, endpoint=False)
    radius, z = np.array(profile).T[:, :, None]
    return build_loft(
        np.stack(np.broadcast_arrays(x_scale * radius * np.cos(angles), radius * np.sin(angles), z), -1),
        material,
    )


def sweep_section(
    path: Array, material: Material | Sequence[Material], side_count: int = 8, up_axis: int = 2
) -> Mesh:
    """Sweep a rounded section along `path` (K, 5): x, y, z, width and height. Both ends are capped.

    The height direction is as close to `up_axis` as the path allows. `material` is one material, or one for
    each of the K - 1 segments.
    """
    centers = path[:, :3]
    forward = np.gradient(centers, axis=0)
    forward /= np.linalg.norm(forward, axis=1, keepdims=True)
    left = np.cross(np.eye(3)[up_axis], forward)
    left /= np.linalg.norm(left, axis=1, keepdims=True)
    angles = (np.arange(side_count) + 0.5) * 2 * np.pi / side_count
    cosines, sines = np.cos(angles), np.sin(angles)
    section = (left * path[:, 3:4])[:, None] * (cosines / cosines.max() / 2)[:, None]
    section += (np.cross(forward, left) * path[:, 4:5])[:, None] * (sines / sines.max() / 2)[:, None]
    rings = centers[[0, *range(len(path)), -1], None] + np.pad(section, ((1, 1), (0, 0), (0, 0)))
    return build_loft(
        rings, material if isinstance(material, Material) else [material[0], *material, material[-1]]
    )


def build_bevelled_box(half_extents: Array, bevel: float, material: Material) -> Mesh:
    """Build a box centred on the origin, with its edges chamfered by `bevel` metres."""
    signs = np.repeat([(1, 1), (-1, 1), (-1, -1), (1, -1)], 2, axis=0)
    bevel_mask = np.tile([(0, 1), (1, 0), (1, 0), (0, 1)], (2, 1))
    outline = signs * (half_extents[:2] - bevel * bevel_mask)
    cap_outline = outline * (1 - bevel / half_extents[:2])
    heights = np.array(
        [
            -half_extents[2],
            -half_extents[2],
            bevel - half_extents[2],
            half_extents[2] - bevel,
            half_extents[2],
            half_extents[2],
        ]
    )
    rings = np.array([0 * cap_outline, cap_outline, outline, outline, cap_outline, 0 * cap_outline])
    mesh = build_loft(np.dstack([rings, np.broadcast_to(heights[:, None], (6, 8))]), material)
    return mesh if bevel >= _MIN_SMOOTH_BEVEL else replace(mesh, normals=np.zeros_like(mesh.normals))


def build_height_field(xs: Array, ys: Array, heights: Array, material: Material) -> Mesh:
    """Build an open surface through `heights` (len(xs), len(ys))."""
    vertices = np.dstack([*np.meshgrid(xs, ys, indexing="ij"), heights]).reshape(-1, 3).astype(np.float32)
    corner_indices = np.arange(heights.size).reshape(heights.shape)[:-1, :-1].reshape(-1, 1)
    row_stride = len(ys)
    faces = (
        (corner_indices + np.array([0, row_stride, row_stride + 1, 0, row_stride + 1, 1]))
        .reshape(-1, 3)
        .astype(np.int32)
    )
    face_materials = np.tile(np.array(material._replace(closed=0), np.uint8), (len(faces), 1))
    return Mesh(vertices, np.zeros_like(vertices), faces, face_materials)
