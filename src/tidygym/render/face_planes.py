"""The screen-space planes that interpolate a face's attributes. `data` is the tuple of a `shading.ShadingData`."""

import math

import numpy as np

from tidygym.geometry import Array, Triple, compute_dot
from tidygym.render.kernels import get_face, get_vertex, inline_kernel, u32
from tidygym.render.raster import compute_edge_functions, compute_span_bounds
from tidygym.texture import KIND_NAMES

S, T, _NORMAL, INVERSE_DEPTH, BOUNDS, PLANE_SIZE = 0, 3, 6, 15, 18, 30
"""Offsets of the screen-space coefficients (u, v, 1) of a face's attributes, each divided by depth, and of its
edges' span bounds.
"""
_HAS_GRAIN = np.isin(KIND_NAMES, ("wood", "metal", "pages"))


@inline_kernel
def _select_axes(a: Triple, b: Triple, c: Triple, normal: Triple, follows_length: bool) -> tuple[int, int]:
    """Return the axes of s and t for a projection along the axis nearest to `normal`, with s lengthwise if asked."""
    s_axis = 1 if abs(normal[0]) > max(abs(normal[1]), abs(normal[2])) else 0
    t_axis = 1 if abs(normal[2]) >= max(abs(normal[0]), abs(normal[1])) else 2
    s_extent = abs(a[s_axis] - b[s_axis]) + abs(b[s_axis] - c[s_axis]) + abs(c[s_axis] - a[s_axis])
    t_extent = abs(a[t_axis] - b[t_axis]) + abs(b[t_axis] - c[t_axis]) + abs(c[t_axis] - a[t_axis])
    return (t_axis, s_axis) if follows_length and t_extent > 1.01 * s_extent else (s_axis, t_axis)


@inline_kernel
def _get_corner_attributes(
    face: int, data: tuple[Array, ...]
) -> tuple[Triple, Triple, tuple[Triple, Triple, Triple]]:
    """Return the texture coordinates s and t, and the normals in the mesh frame, of the corners of `face`."""
    vertices, normals, faces, paint, uvs, _, texture_rows, tile_sizes, _, _ = data
    i, j, k = get_face(faces, face)
    n0, n1, n2 = get_vertex(normals, i), get_vertex(normals, j), get_vertex(normals, k)
    is_flat0, is_flat1, is_flat2 = _is_zero(n0), _is_zero(n1), _is_zero(n2)
    has_uvs, s, t = len(uvs) > 0 and not np.isnan(uvs[face, 0, 0]), n0, n0
    if has_uvs:
        s, t = get_vertex(uvs[face].T, 0), get_vertex(uvs[face].T, 1)
        if not (is_flat0 | is_flat1 | is_flat2):
            return s, t, (n0, n1, n2)
    a, b, c = get_vertex(vertices, i), get_vertex(vertices, j), get_vertex(vertices, k)
    f0, f1, f2, _ = compute_edge_functions(a, b, c)
    normal = (f0[0] + f1[0] + f2[0], f0[1] + f1[1] + f2[1], f0[2] + f1[2] + f2[2])
    if not has_uvs:
        s_axis, t_axis = _select_axes(a, b, c, normal, is_flat0 and _HAS_GRAIN[paint[face, 3]])
        s_scale, t_scale = 1 / tile_sizes[texture_rows[face], 0], -1 / tile_sizes[texture_rows[face], 1]
        s = (a[s_axis] * s_scale, b[s_axis] * s_scale, c[s_axis] * s_scale)
        t = (a[t_axis] * t_scale, b[t_axis] * t_scale, c[t_axis] * t_scale)
    return s, t, (normal if is_flat0 else n0, normal if is_flat1 else n1, normal if is_flat2 else n2)


@inline_kernel
def _is_zero(vector: Triple) -> bool:
    return (vector[0] == 0) & (vector[1] == 0) & (vector[2] == 0)


@inline_kernel
def _set_plane(plane: Array, values: Triple, edges: tuple[Triple, Triple, Triple], scale: float) -> None:
    """Set `plane[:3]` to the coefficients that interpolate the corners' `values`, times `scale`."""
    for term in range(3):
        plane[term] = compute_dot(values, (edges[0][term], edges[1][term], edges[2][term])) * scale


@inline_kernel
def compute_planes(face: int, points: Array, data: tuple[Array, ...], poses: Array, plane: Array) -> None:
    i, j, k = get_face(data[2], face)
    e0, e1, e2, determinant = compute_edge_functions(
        get_vertex(points, i), get_vertex(points, j), get_vertex(points, k)
    )
    s, t, (n0, n1, n2) = _get_corner_attributes(face, data)
    edges, scale, pose = (e0, e1, e2), 1 / determinant, poses[u32(data[5][face + 1] - 1)]
    _set_plane(plane[S:], s, edges, scale)
    _set_plane(plane[T:], t, edges, scale)
    _set_plane(plane[INVERSE_DEPTH:], (1.0, 1.0, 1.0), edges, scale)
    w0, w1, w2 = _compute_inverse_length(n0), _compute_inverse_length(n1), _compute_inverse_length(n2)
    for axis in range(3):
        row = get_vertex(pose, axis)
        components = (w0 * compute_dot(row, n0), w1 * compute_dot(row, n1), w2 * compute_dot(row, n2))
        _set_plane(plane[_NORMAL + 3 * axis :], components, edges, -abs(scale))  # reversed on a back face
    for corner in range(3):
        bounds = compute_span_bounds(edges[corner], determinant)
        for term in range(4):
            plane[BOUNDS + 4 * corner + term] = bounds[term]


@inline_kernel
def _compute_inverse_length(vector: Triple) -> float:
    return 1 / math.sqrt(compute_dot(vector, vector) + 1e-40)
