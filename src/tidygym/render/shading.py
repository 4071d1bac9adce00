"""Interpolation of the attributes of rasterised pixels, with perspective correction and mip level selection."""

from typing import NamedTuple

import numpy as np

from tidygym.geometry import Array
from tidygym.render import lighting
from tidygym.render.face_planes import BOUNDS, INVERSE_DEPTH, PLANE_SIZE, S, T, compute_planes
from tidygym.render.kernels import (
    compile_kernel,
    f32,
    inline_kernel,
    prefetch_corners,
    prefetch_row,
    u32,
    u64,
)
from tidygym.render.lighting import BATCH_SIZE, shade_batch
from tidygym.render.textures import LEVEL_COUNT
from tidygym.texture import KIND_NAMES, SURFACE_KINDS

_BLOCK_WIDTH = 64
"""A span is a run of one face within one block of a row. Its mip level and its interpolation start at the face's
column nearest to the block's centre, so that a pixel's colour does not depend on what else is drawn.
"""
_PLANE_CACHE_SIZE = 512
_MAX_ANISOTROPY = 3.0
"""The mip level keeps the longer axis of a pixel's footprint under about this many texels."""
_REFLECTANCES = np.array(
    [
        (kind.gloss, kind.roughness, kind.metalness, kind.emission)
        for kind in map(SURFACE_KINDS.__getitem__, KIND_NAMES)
    ],
    f32,
)


class ShadingData(NamedTuple):
    """The arrays of joined meshes and of their textures. `uvs` is empty if no face has any.

    `texture_rows` (F,) indexes `tile_sizes` (T, 2) and `levels`, which with `texels` is a `TextureTable`.
    """

    vertices: Array
    normals: Array
    faces: Array
    paint: Array
    uvs: Array
    mesh_ids: Array
    texture_rows: Array
    tile_sizes: Array
    texels: Array
    levels: Array


def shade_pixels(
    points: Array,
    data: ShadingData,
    camera_from_mesh: Array,
    parameters: Array,
    start_face: int,
    face_indices: Array,
    rgb: Array,
    shadow_rgb: Array,
) -> None:
    """Shade the pixels of `rgb` (H, W, 3) whose face index is at least `start_face`.

    `shadow_rgb`, unless it is empty, receives their colour without the directional light. `parameters` is the result
    of `lighting.pack_parameters`.
    """
    batch = (np.ones(lighting.FLOAT_COUNT, f32), np.empty(lighting.INTEGER_COUNT, np.int32))
    plane_cache = (np.empty((_PLANE_CACHE_SIZE, PLANE_SIZE)), np.zeros(_PLANE_CACHE_SIZE, np.int32))
    images = (face_indices, rgb.ravel(), shadow_rgb.ravel())
    _shade_spans(points, tuple(data), camera_from_mesh, parameters, start_face, *images, *batch, *plane_cache)


@compile_kernel
def _shade_spans(
    points: Array,
    data: tuple[Array, ...],
    poses: Array,
    parameters: Array,
    start_face: int,
    face_indices: Array,
    rgb: Array,
    shadow_rgb: Array,
    floats: Array,
    integers: Array,
    planes: Array,
    cached_faces: Array,
) -> None:
    _, _, _, paint, _, _, texture_rows, _, texels, levels = data
    width, count = face_indices.shape[1], np.int64(0)
    for v in range(len(face_indices)):
        row = face_indices[v]
        start = _find_next_pixel(row, np.int64(0), start_face)
        while start < width:
            face, end = np.int64(u32(row[u64(start)])), _find_span_end(row, start)
            if count + end - start + 8 > BATCH_SIZE:
                shade_batch(floats, integers, count, texels, parameters, rgb, shadow_rgb)
                count = np.int64(0)
            slot = face & _PLANE_CACHE_SIZE - 1
            if cached_faces[slot] != face + 1:
                cached_faces[slot] = face + 1
                _prefetch_faces_below(face_indices, start, v, points, data)
                compute_planes(face, points, data, poses, planes[slot])
            plane, mip_levels = planes[slot], levels[u32(texture_rows[face])]
            anchor = _find_anchor(plane, start, v)
            level = mip_levels[u32(_select_level(plane, anchor, v, mip_levels[0, 1], mip_levels[0, 2]))]
            _append_span(floats, integers, count, plane, paint[face], level, anchor, start, end, v, width)
            count += end - start
            start = _find_next_pixel(row, end, start_face)
    shade_batch(floats, integers, count, texels, parameters, rgb, shadow_rgb)


@inline_kernel
def _prefetch_faces_below(
    face_indices: Array, u: int, v: int, points: Array, data: tuple[Array, ...]
) -> None:
    """A scan has a new face in each pixel, and its arrays exceed the CPU cache."""
    _, normals, faces, paint, uvs, mesh_ids, texture_rows, _, _, _ = data
    last_row = len(face_indices) - 1
    next_face, later_face = face_indices[min(v + 1, last_row), u], face_indices[min(v + 2, last_row), u]
    prefetch_corners(points, faces, next_face)
    prefetch_corners(normals, faces, next_face)
    prefetch_row(uvs, next_face)
    prefetch_row(paint, next_face)
    prefetch_row(mesh_ids, next_face)
    prefetch_row(texture_rows, next_face)
    prefetch_row(faces, later_face)


@inline_kernel
def _find_span_end(row: Array, start: int) -> int:
    """Return the first column after `start` that has another face or is in another block."""
    face, end, limit = row[u64(start)], start + 1, min((start | _BLOCK_WIDTH - 1) + 1, len(row))
    while end + 8 <= limit and row[u64(end + 7)] == face:
        difference = np.int32(0)
        for i in range(8):
            difference = np.int32(difference | row[u64(end + i)] ^ face)
        if difference:
            break
        end += 8
    while end < limit and row[u64(end)] == face:
        end += 1
    return end


@inline_kernel
def _find_next_pixel(row: Array, start: int, start_face: int) -> int:
    """Return the first column from `start` whose face index is at least `start_face`, or else the row's length."""
    while start < len(row) and row[u64(start)] < start_face:
        start += 1
        while start & 15 == 0 and start + 16 <= len(row):
            max_face = np.int32(-1)
            for i in range(16):
                max_face = max(max_face, row[u64(start + i)])
            if max_face >= start_face:
                break
            start += 16
    return start


@inline_kernel
def _find_anchor(plane: Array, start: int, v: int) -> float:
    """Return the column of the face in row `v` that is nearest to the centre of the block of column `start`."""
    anchor = float((start | _BLOCK_WIDTH - 1) - _BLOCK_WIDTH // 2)
    for edge in range(BOUNDS, PLANE_SIZE, 4):
        anchor = min(max(anchor, plane[edge] * v + plane[edge + 1]), plane[edge + 2] * v + plane[edge + 3])
    return float(np.rint(min(max(anchor, start & -_BLOCK_WIDTH), start | _BLOCK_WIDTH - 1)))


@inline_kernel
def _select_level(plane: Array, u: float, v: int, width: int, height: int) -> int:
    """Return the mip level at pixel (`u`, `v`) of a texture of `width` × `height` texels."""
    w_u, w_v = plane[INVERSE_DEPTH], plane[INVERSE_DEPTH + 1]
    depth = 1 / (w_u * u + w_v * v + plane[INVERSE_DEPTH + 2])
    s = (plane[S] * u + plane[S + 1] * v + plane[S + 2]) * depth
    t = (plane[T] * u + plane[T + 1] * v + plane[T + 2]) * depth
    s_u, s_v = (plane[S] - s * w_u) * depth * width, (plane[S + 1] - s * w_v) * depth * width
    t_u, t_v = (plane[T] - t * w_u) * depth * height, (plane[T + 1] - t * w_v) * depth * height
    longest_squared = max(s_u * s_u + t_u * t_u, s_v * s_v + t_v * t_v)
    area, level = max(abs(s_u * t_v - s_v * t_u), longest_squared * (1 / _MAX_ANISOTROPY**2)), 0
    for index in range(LEVEL_COUNT - 1):
        level += area > 2.5 * (1 << 2 * index)
    return level


@inline_kernel
def _append_span(
    floats: Array,
    integers: Array,
    count: int,
    plane: Array,
    material: Array,
    level: Array,
    anchor: float,
    start: int,
    end: int,
    v: int,
    width: int,
) -> None:
    """Append columns `start:end` of row `v` to the batch, which holds `count` pixels."""
    p, batch, integer_batch = plane, floats[count:], integers[count:]
    s, t = f32(p[0] * anchor + p[1] * v + p[2]), f32(p[3] * anchor + p[4] * v + p[5])
    nx, ny = f32(p[6] * anchor + p[7] * v + p[8]), f32(p[9] * anchor + p[10] * v + p[11])
    nz, w = f32(p[12] * anchor + p[13] * v + p[14]), f32(p[15] * anchor + p[16] * v + p[17])
    d_s, d_t, d_nx, d_ny, d_nz, d_w = f32(p[0]), f32(p[3]), f32(p[6]), f32(p[9]), f32(p[12]), f32(p[15])
    offset, level_width, level_height = level[0], f32(level[1]), f32(level[2])
    color, reflectance = material[0] | material[1] << 8 | material[2] << 16, _REFLECTANCES[material[3]]
    gloss, roughness, metalness, emission = reflectance[0], reflectance[1], reflectance[2], reflectance[3]
    first_offset = f32(start - anchor)
    # Whole vectors avoid a scalar remainder loop. The next span overwrites the excess.
    for i in range((end - start + 7) // 8 * 8):
        x = f32(np.int32(i)) + first_offset
        batch[lighting.DEPTH + i] = depth = f32(1) / (w + d_w * x)
        batch[lighting.S + i], batch[lighting.T + i] = (s + d_s * x) * depth, (t + d_t * x) * depth
        batch[lighting.X + i], batch[lighting.Y + i] = f32(anchor) + x, f32(v)
        batch[lighting.NX + i], batch[lighting.NY + i] = nx + d_nx * x, ny + d_ny * x
        batch[lighting.NZ + i] = nz + d_nz * x
        batch[lighting.WIDTH + i], batch[lighting.HEIGHT + i] = level_width, level_height
        batch[lighting.GLOSS + i], batch[lighting.ROUGHNESS + i] = gloss, roughness
        batch[lighting.METALNESS + i], batch[lighting.EMISSION + i] = metalness, emission
        integer_batch[lighting.PIXEL + i] = v * width + start + i
        integer_batch[lighting.TEXEL_OFFSET + i], integer_batch[lighting.COLOR + i] = offset, color
