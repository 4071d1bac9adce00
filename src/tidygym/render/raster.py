"""A triangle rasteriser that writes an inverse-depth buffer and a face-index buffer.

Edge functions are evaluated in homogeneous coordinates, so triangles that cross the camera plane need no clipping.
Each scanline's span is solved exactly, which leaves an inner loop that LLVM vectorises. Most faces of a scan are
smaller than a pixel. They are rejected or sampled in loops without branches, which a CPU could not predict.
"""

import math

import numpy as np
from numba import njit

from tidygym.geometry import Array, Triple, compute_cross
from tidygym.render.kernels import (
    compile_kernel,
    f32,
    get_face,
    get_vertex,
    inline_exact_kernel,
    inline_kernel,
    u32,
    u64,
)

_NEAR_PLANE = 1e-3
_MIN_DETERMINANT = 1e-14  # a face below it is degenerate or seen edge-on
_CHUNK_SIZE = 512  # faces; their work lists stay in the CPU cache
_MAX_SAMPLE_COUNT = 16
"""A face whose bounding box has at most this many pixels is sampled at each of them. A larger one is scanned."""
_SAMPLE_OFFSETS = np.array(
    [[k % width | k // width << 16 for k in range(_MAX_SAMPLE_COUNT)] for width in (1, *range(1, 17))], u32
)
"""The column and, in the high 16 bits, the row of each pixel of a bounding box, by the box's width."""
_SAMPLE_TOLERANCE = 1e-9  # of a barycentric weight; rounding must open no crack beside a scanned face
_BOX_TOLERANCE = 1e-6  # pixels; the edge functions, and not the bounding box, decide a pixel on an edge
_UNBOUNDED = 0
"""The pixel code of a vertex behind the near plane."""


def rasterise_meshes(
    arrays: tuple[Array, Array, Array],
    vertex_starts: Array,
    face_starts: Array,
    image_from_mesh: Array,
    points: Array,
    inverse_depth: Array,
    face_indices: Array,
) -> None:
    """Draw meshes into the (H, W) buffers `inverse_depth` and `face_indices`.

    `arrays` holds the vertices, faces and paint. Mesh i has the vertices and faces from entry i to entry i + 1 of
    `vertex_starts` and `face_starts`. `points` (V, 3) receives the (u z, v z, z) of its vertices.
    """
    codes, work_lists = np.empty(len(points), u32), np.empty((4, _CHUNK_SIZE * _MAX_SAMPLE_COUNT), u32)
    buffers = (points, codes, work_lists, inverse_depth, face_indices)
    vertices, faces, paint = arrays
    _rasterise_meshes(
        np.ascontiguousarray(vertices), faces, paint, vertex_starts, face_starts, image_from_mesh, *buffers
    )


@compile_kernel
def _rasterise_meshes(
    vertices: Array,
    faces: Array,
    paint: Array,
    vertex_starts: Array,
    face_starts: Array,
    image_from_mesh: Array,
    points: Array,
    codes: Array,
    work_lists: Array,
    inverse_depth: Array,
    face_indices: Array,
) -> None:
    height, width = inverse_depth.shape
    candidates, large_faces, sample_faces, pixels = work_lists[0], work_lists[1], work_lists[2], work_lists[3]
    for mesh in range(len(vertex_starts) - 1):
        first, end = vertex_starts[mesh], vertex_starts[mesh + 1]
        _project_vertices(vertices[first:end], image_from_mesh[mesh], points[first:end])
        _encode_pixels(points[first:end], width, height, codes[first:end])
        for start in range(face_starts[mesh], face_starts[mesh + 1], _CHUNK_SIZE):
            count = _select_faces(
                faces, codes, start, min(start + _CHUNK_SIZE, face_starts[mesh + 1]), candidates
            )
            sample_count, large_count = _list_samples(
                faces, codes, candidates[:count], sample_faces, pixels, large_faces
            )
            _sample_faces(
                points, faces, paint, sample_faces[:sample_count], pixels, inverse_depth, face_indices
            )
            for face in large_faces[:large_count]:
                _scan_face(points, faces, face, paint[face, 5], inverse_depth, face_indices)


@compile_kernel
def _project_vertices(vertices: Array, matrix: Array, points: Array) -> None:
    """Row 0 is indexed on through the contiguous rows, because only a constant stride vectorises."""
    a, b, c = get_vertex(matrix, 0), get_vertex(matrix, 1), get_vertex(matrix, 2)
    a3, b3, c3 = matrix[0, 3], matrix[1, 3], matrix[2, 3]
    for i in range(len(vertices)):
        x, y, z = vertices[0, 3 * i], vertices[0, 3 * i + 1], vertices[0, 3 * i + 2]
        points[0, 3 * i] = a[0] * x + a[1] * y + a[2] * z + a3
        points[0, 3 * i + 1] = b[0] * x + b[1] * y + b[2] * z + b3
        points[0, 3 * i + 2] = c[0] * x + c[1] * y + c[2] * z + c3


@compile_kernel
def _encode_pixels(points: Array, width: int, height: int, codes: Array) -> None:
    """Set the low and high 16 bits of `codes` to the codes of each point's u and v."""
    for i in range(len(points)):
        z = points[0, 3 * i + 2]
        u, v = points[0, 3 * i] * (1 / z), points[0, 3 * i + 1] * (1 / z)
        code = _encode_coordinate(u, width) | _encode_coordinate(v, height) << 16
        codes[i] = code if z >= _NEAR_PLANE else _UNBOUNDED


@inline_kernel
def _encode_coordinate(value: float, size: int) -> u32:
    """Return 2 + floor + ceiling of `value`, clipped to the image. The result is odd between pixel centres."""
    value = min(max(-0.5, value), size - 0.5)
    return u32(np.int32(np.floor(value + _BOX_TOLERANCE) + np.ceil(value - _BOX_TOLERANCE) + 2))


@compile_kernel
def _select_faces(faces: Array, codes: Array, start: int, end: int, selected: Array) -> int:
    """List in `selected` the faces whose bounding box may contain a pixel centre, and return their count."""
    count = 0
    for face in range(start, end):
        i, j, k = get_face(faces, face)
        mask = codes[i] ^ codes[j] | codes[i] ^ codes[k] | ~codes[i] & 0x10001
        selected[u64(count)] = face
        count += (mask & 0xFFFF != 0) & (mask >> 16 != 0)
    return count


@compile_kernel
def _list_samples(
    faces: Array, codes: Array, candidates: Array, sample_faces: Array, pixels: Array, large_faces: Array
) -> tuple[int, int]:
    """List the face and pixel of each sample of the small `candidates`, and the large ones. Return both counts."""
    sample_count, large_count = np.int64(0), 0
    for face in candidates:
        i, j, k = get_face(faces, face)
        a, b, c = np.int64(codes[i]), np.int64(codes[j]), np.int64(codes[k])
        left, top = min(a & 0xFFFF, b & 0xFFFF, c & 0xFFFF) - 1 >> 1, (min(a, b, c) >> 16) - 1 >> 1
        width = (max(a & 0xFFFF, b & 0xFFFF, c & 0xFFFF) >> 1) - left
        area = width * ((max(a, b, c) >> 17) - top)
        if area > _MAX_SAMPLE_COUNT or left < 0:
            large_faces[large_count] = face
            large_count += max(a, b, c) != _UNBOUNDED
            continue
        offsets, start = _SAMPLE_OFFSETS[u64(width)], 0
        while start < area:  # later samples overwrite the excess
            for lane in range(4):
                sample_faces[u64(sample_count + start + lane)] = face
                pixels[u64(sample_count + start + lane)] = (left | top << 16) + offsets[u64(start + lane)]
            start += 4
        sample_count += area
    return int(sample_count), large_count


@compile_kernel
def _sample_faces(
    points: Array,
    faces: Array,
    paint: Array,
    sample_faces: Array,
    pixels: Array,
    inverse_depth: Array,
    face_indices: Array,
) -> None:
    for index in range(len(sample_faces)):
        face, u, v = sample_faces[index], u32(pixels[index] & 0xFFFF), u32(pixels[index] >> 16)
        i, j, k = get_face(faces, face)
        a, b, c = get_vertex(points, i), get_vertex(points, j), get_vertex(points, k)
        ax, bx, cx = a[0] - u * a[2], b[0] - u * b[2], c[0] - u * c[2]
        ay, by, cy = a[1] - v * a[2], b[1] - v * b[2], c[1] - v * c[2]
        e0, e1, e2 = bx * cy - by * cx, cx * ay - cy * ax, ax * by - ay * bx
        determinant = e0 * a[2] + e1 * b[2] + e2 * c[2]
        value, total = f32((e0 + e1 + e2) / determinant), e0 + e1 + e2
        is_visible = (
            (min(e0 * total, e1 * total, e2 * total) > -_SAMPLE_TOLERANCE * total * total)
            & (abs(determinant) >= _MIN_DETERMINANT)
            & (determinant * paint[face, 5] <= 0)
        )
        _write_pixel(inverse_depth[v], face_indices[v], u, f32(np.int32(is_visible)) * value, np.int32(face))


@inline_kernel
def _write_pixel(depth_row: Array, face_row: Array, u: int, value: f32, face: int) -> None:
    """Keep the nearer of two surfaces. The stores are unconditional, because masked ones are slow on AMD CPUs."""
    is_nearer = value > depth_row[u]
    face_row[u] ^= (face_row[u] ^ face) & -np.int32(is_nearer)
    depth_row[u] = max(depth_row[u], value)


@inline_exact_kernel
def compute_edge_functions(a: Triple, b: Triple, c: Triple) -> tuple[Triple, Triple, Triple, float]:
    """Return the edge function (p, q, r) opposite each vertex, and a determinant, negative for a front face.

    At pixel (u, v), `(p u + q v + r) / determinant` is that vertex's barycentric weight divided by the depth.
    """
    edge_bc = compute_cross(b, c)
    return (
        edge_bc,
        compute_cross(c, a),
        compute_cross(a, b),
        a[0] * edge_bc[0] + a[1] * edge_bc[1] + a[2] * edge_bc[2],
    )


@inline_exact_kernel
def _compute_pixel_range(a: Triple, b: Triple, c: Triple, axis: int, size: int) -> tuple[int, int]:
    """Return the first and last pixel index along `axis` that the triangle can cover."""
    if min(a[2], b[2], c[2]) < _NEAR_PLANE:
        is_below_range = max(a[axis], b[axis], c[axis]) < 0
        is_above_range = min(a[axis] - size * a[2], b[axis] - size * b[2], c[axis] - size * c[2]) > 0
        return (0, -1) if is_below_range or is_above_range else (0, size - 1)
    p, q, r = a[axis] / a[2], b[axis] / b[2], c[axis] / c[2]
    low, high = min(p, q, r) - _BOX_TOLERANCE, max(p, q, r) + _BOX_TOLERANCE
    return math.ceil(max(low, 0.0)), math.floor(min(high, size - 1.0))


@inline_exact_kernel
def compute_span_bounds(edge: Triple, sign: float) -> tuple[float, float, float, float]:
    """Return (a, b, c, d) such that the inside of `edge` is `a v + b <= u <= c v + d`. One bound is inactive."""
    p = edge[0] if edge[0] != 0 else 1e-30
    slope, offset = -edge[1] / p, -edge[2] / p
    return (slope, offset, 0.0, 1e9) if p * sign > 0 else (0.0, -1e9, slope, offset)


@inline_exact_kernel
def _scan_face(
    points: Array, faces: Array, face: int, is_culled: bool, inverse_depth: Array, face_indices: Array
) -> None:
    i, j, k = get_face(faces, face)
    a, b, c = get_vertex(points, i), get_vertex(points, j), get_vertex(points, k)
    e0, e1, e2, determinant = compute_edge_functions(a, b, c)
    if abs(determinant) < _MIN_DETERMINANT or (determinant > 0 and is_culled):
        return
    top, bottom = _compute_pixel_range(a, b, c, 1, inverse_depth.shape[0])
    left, right = _compute_pixel_range(a, b, c, 0, inverse_depth.shape[1])
    bounds0 = compute_span_bounds(e0, determinant)
    bounds1 = compute_span_bounds(e1, determinant)
    bounds2 = compute_span_bounds(e2, determinant)
    gradient_u, gradient_v = (e0[0] + e1[0] + e2[0]) / determinant, (e0[1] + e1[1] + e2[1]) / determinant
    intercept, increment = (e0[2] + e1[2] + e2[2]) / determinant, f32(gradient_u)
    for v in range(top, bottom + 1 if left <= right else top):
        min_u = max(
            bounds0[0] * v + bounds0[1], bounds1[0] * v + bounds1[1], bounds2[0] * v + bounds2[1], left
        )
        max_u = min(
            bounds0[2] * v + bounds0[3], bounds1[2] * v + bounds1[3], bounds2[2] * v + bounds2[3], right
        )
        if min_u > max_u:
            continue
        start_u = math.ceil(min_u)
        start_value, end_u = f32(gradient_u * start_u + gradient_v * v + intercept), math.floor(max_u) + 1
        _write_span(inverse_depth[u64(v)], face_indices[u64(v)], start_u, end_u, start_value, increment, face)


@inline_exact_kernel
def _write_span(
    depth_row: Array, face_row: Array, start: int, end: int, start_value: f32, increment: f32, face: int
) -> None:
    padded_count = min((end - start + 7) // 8 * 8, len(depth_row))  # avoids a scalar remainder loop
    first = min(start, len(depth_row) - padded_count)
    for u in range(u64(padded_count)):
        step = np.int32(np.int32(u) + np.int32(first - start))
        value = start_value + increment * f32(step) if u32(step) < u32(end - start) else f32(0)
        _write_pixel(depth_row, face_row, u64(first) + u, value, np.int32(face))


@njit(cache=True, error_model="numpy")
def convert_to_depth(inverse_depth: Array) -> Array:
    """Return depth (H, W) float32 in metres, 0 for the background."""
    depth = np.empty_like(inverse_depth)
    source, target = inverse_depth.ravel(), depth.ravel()
    for i in range(np.uint64(source.size)):
        target[i] = np.float32(1) / source[i] if source[i] > 0 else np.float32(0)
    return depth


@njit(cache=True)
def gather_face_values(table: Array, face_indices: Array) -> Array:
    """Return `table[face_indices + 1]`. Entry 0 is the value for the background."""
    values = np.empty(face_indices.shape, table.dtype)
    source, target = face_indices.ravel(), values.ravel()
    for i in range(np.uint64(source.size)):
        target[i] = table[np.uint32(source[i] + 1)]
    return values
