"""Analytic anti-aliasing of the edges between faces. It changes the colour image only."""

import numpy as np

from tidygym.geometry import Array
from tidygym.render.kernels import (
    compile_kernel,
    get_face,
    get_vertex,
    inline_kernel,
    prefetch_corners,
    prefetch_row,
    u64,
)
from tidygym.render.raster import compute_edge_functions

_BLOCK_SIZE = 32  # pixels that are tested together for an edge
_MIN_CONTRAST = 24
"""Sum of the three channels' differences below which an edge is left as it is."""


def smooth_edges(points: Array, faces: Array, face_indices: Array, inverse_depth: Array, rgb: Array) -> None:
    """Blend each pair of adjacent pixels of `rgb` (H, W, 3) by where a face's edge passes between them."""
    buffers = (face_indices.ravel(), inverse_depth.ravel(), rgb.reshape(-1, 3))
    _blend_rows(points, faces, *buffers, np.empty(face_indices.shape[1], np.uint32))


@compile_kernel
def _blend_rows(
    points: Array, faces: Array, flat_faces: Array, inverse_depth: Array, rgb: Array, columns: Array
) -> None:
    """Blend the pairs within each row, and then those with the row above. `columns` is a work list for one row."""
    width, last_pixel = len(columns), len(flat_faces) - 1
    for row in range(len(flat_faces) // width):
        for dv in range(min(row + 1, 2)):
            v, step = row - dv, width if dv else 1
            start = v * width
            count = _find_edges(
                flat_faces[start : start + width - 1 + dv], flat_faces[start + step :], columns
            )
            for u in columns[:count]:
                if not dv:
                    prefetch_row(inverse_depth, start + u + width)
                    prefetch_row(rgb, start + u + width)
                    prefetch_corners(points, faces, flat_faces[u64(min(start + u + width, last_pixel))])
                    prefetch_row(faces, flat_faces[u64(min(start + u + 2 * width, last_pixel))])
                _blend_pair(points, faces, flat_faces, inverse_depth, rgb, (np.int64(u), v), start + u, step)


@inline_kernel
def _blend_pair(
    points: Array,
    faces: Array,
    flat_faces: Array,
    inverse_depth: Array,
    rgb: Array,
    pixel: tuple[int, int],
    index: int,
    step: int,
) -> None:
    """Blend `pixel` (u, v), which is at `index` in the flattened buffers, with the one at `index` + `step`."""
    first, second, du, contrast = u64(index), u64(index + step), int(step == 1), np.int64(0)
    for channel in range(3):
        contrast += abs(np.int64(rgb[first, channel]) - np.int64(rgb[second, channel]))
    if contrast < _MIN_CONTRAST:
        return
    side = int(inverse_depth[first] <= inverse_depth[second])  # 0 if the first pixel is nearer
    for _ in range(2):  # again if the nearer face passes under the other, as a table does
        near, far = (second, first) if side else (first, second)
        near_pixel = (pixel[0] + side * du, pixel[1] + side * (1 - du))
        crossing = _find_crossing(points, faces, flat_faces[near], near_pixel, du, 1 - 2 * side)
        if crossing < 1 or flat_faces[far] < 0:
            break
        side = 1 - side
    target, source = (far, near) if crossing > 0.5 else (near, far)
    weight = abs(crossing - 0.5) * (crossing < 1)
    for channel in range(3):
        difference = np.int64(rgb[source, channel]) - np.int64(rgb[target, channel])
        rgb[target, channel] = np.int64(rgb[target, channel] + weight * difference + 0.5)


@inline_kernel
def _find_edges(row: Array, neighbours: Array, columns: Array) -> int:
    """List in `columns` the indices at which `row` and `neighbours` differ, and return their count."""
    count = 0
    for block in range(0, len(row), _BLOCK_SIZE):
        if len(row) >= _BLOCK_SIZE:
            start, differences = min(block, len(row) - _BLOCK_SIZE), np.int32(0)
            for i in range(_BLOCK_SIZE):
                differences = np.int32(differences | row[u64(start + i)] ^ neighbours[u64(start + i)])
            if not differences:
                continue
        for u in range(block, min(block + _BLOCK_SIZE, len(row))):
            columns[u64(count)] = u
            count += row[u64(u)] != neighbours[u64(u)]
    return count


@inline_kernel
def _find_crossing(
    points: Array, faces: Array, face: int, pixel: tuple[int, int], is_horizontal: int, direction: int
) -> float:
    """Return the fraction of the way from `pixel` (u, v) to its neighbour at which `face` ends, or 1 if it covers both.

    `direction` is 1 or -1. The result is 0.5, for no blending, if the edge is within 45° of that direction.
    """
    i, j, k = get_face(faces, face)
    e0, e1, e2, determinant = compute_edge_functions(
        get_vertex(points, i), get_vertex(points, j), get_vertex(points, k)
    )
    nearest, steepness, edges = 1.0, 0.0, (e0, e1, e2)
    for corner in range(3):
        p, q, r = edges[corner]
        along, across = (p * direction, q) if is_horizontal else (q * direction, p)
        distance = -(p * pixel[0] + q * pixel[1] + r) / along
        is_nearer = (along * determinant < 0) & (distance < nearest)
        nearest = distance if is_nearer else nearest
        steepness = abs(along) - abs(across) if is_nearer else steepness
    return max(nearest, 0.0) if steepness >= 0 else 0.5
