"""Soft shadows and ambient occlusion, estimated on a coarse grid of cells and applied to the shaded image.

Neighbouring cells use different sample offsets, and a depth-aware blur then averages them. The attributes of one row
of cells are at constant offsets in one array, so that LLVM can vectorise the loops over them.
"""

from functools import lru_cache

import numpy as np

from tidygym.camera import Intrinsics
from tidygym.geometry import Array
from tidygym.render.kernels import compile_kernel, f32, inline_kernel

_GRID_SIDE, _ROW_SIZE = 320, 512
"""The approximate number of cells along the longer side of an image of at least that size, and its upper bound."""
_BACKGROUND_DEPTH = 100.0
_GOLDEN_ANGLE = 2.39996
_PHASE_COUNT, _OCCLUSION_TAP_COUNT, _SHADOW_TAP_COUNT = 4, 14, 3
"""The sample offsets repeat after `_PHASE_COUNT` cells, which is the width of the blur."""
_OCCLUSION_RADII = (0.004, 0.13)
"""The smallest and largest offset of an occlusion sample, in radians."""
_OCCLUSION_STRENGTH, _MIN_AMBIENT_GAIN = 3.6, 0.5
_MAX_PENUMBRA = 0.025
"""The radius, as a fraction of the shadow map's side."""
_X, _Z, _NX, _NY, _NZ, _SUM, _U, _V, _W, _SLOPE, _RADIUS, _MIN_LEAD, _FADE, _SAMPLE, _ROW_END = range(
    0, 15 * _ROW_SIZE, _ROW_SIZE
)


def _create_spiral(radii: Array) -> Array:
    """Return the x, y and radius (N, 3) of offsets that cover a disc."""
    angles = _GOLDEN_ANGLE * np.arange(len(radii))
    return np.column_stack([radii * np.cos(angles), radii * np.sin(angles), radii])


@lru_cache(maxsize=16)
def _create_taps(focal_length: float) -> tuple[Array, int, Array]:
    """Return the occlusion offsets in cells, their maximum, and the shadow offsets by row phase and tap."""
    spiral = _create_spiral(np.geomspace(*_OCCLUSION_RADII, _PHASE_COUNT * _OCCLUSION_TAP_COUNT))
    occlusion_taps = np.rint(spiral[:, :2] * min(focal_length, _ROW_SIZE)).astype(np.int64)
    spiral = _create_spiral(np.linspace(0.1, 1, _PHASE_COUNT**2 * _SHADOW_TAP_COUNT)).astype(f32)
    shadow_taps = spiral.reshape(_SHADOW_TAP_COUNT, _PHASE_COUNT, _PHASE_COUNT, 3).transpose(1, 0, 3, 2)
    rows = np.tile(shadow_taps, _ROW_SIZE // _PHASE_COUNT).reshape(_PHASE_COUNT, _SHADOW_TAP_COUNT, -1)
    return occlusion_taps, max(int(np.abs(occlusion_taps).max()), 2), np.ascontiguousarray(rows)


def apply_occlusion(
    rgb: Array,
    shadow_rgb: Array,
    inverse_depth: Array,
    intrinsics: Intrinsics,
    shadow_map: Array,
    map_from_camera: Array,
    light_radius: float,
) -> None:
    """Blend `rgb` (H, W, 3) towards `shadow_rgb` where the light is occluded, and darken its concavities, in place.

    `shadow_map` is the square inverse-depth image from a distant light of `light_radius` metres. `map_from_camera`
    (3, 4) projects camera-frame points into it, and has its optical axis as the last row.
    """
    stride = max(round(max(inverse_depth.shape) / _GRID_SIDE), 1)
    pinhole = np.array([intrinsics.fx, intrinsics.fy, intrinsics.cx, intrinsics.cy], f32) / f32(stride)
    occlusion_taps, margin, shadow_taps = _create_taps(intrinsics.fx / stride)
    cells = inverse_depth[::stride, ::stride]
    height, width = cells.shape
    depth = np.full((height + 2 * margin, width + 2 * margin), f32(_BACKGROUND_DEPTH))
    np.reciprocal(np.maximum(cells, f32(1 / _BACKGROUND_DEPTH)), out=depth[margin:-margin, margin:-margin])
    first_row, axis = map_from_camera[::2, :3]
    focal_length = (first_row @ first_row - (first_row @ axis) ** 2) ** 0.5
    light = np.array([*map_from_camera.ravel().tolist(), focal_length * light_radius, focal_length], f32)
    # The light's visibility and the ambient gain of each cell, with a border for the blur, and the blur's buffer.
    factors, blurred = np.zeros((2, 2, height + 4, width + 4), f32)
    row, indices = np.empty(_ROW_END, f32), np.empty(_ROW_SIZE, np.uint32)
    _estimate_factors(
        depth, margin, pinhole, occlusion_taps, shadow_taps, shadow_map, light, row, indices, factors
    )
    _blur_factors(factors, depth, margin, 1, 0, blurred)
    _blur_factors(blurred, depth, margin, 0, 1, factors)
    expanded = np.empty((2, 2, stride * width), f32)
    _blend_images(rgb.reshape(len(rgb), -1), shadow_rgb.reshape(len(rgb), -1), factors, stride, expanded)


@compile_kernel
def _estimate_factors(
    depth: Array,
    margin: int,
    pinhole: Array,
    occlusion_taps: Array,
    shadow_taps: Array,
    shadow_map: Array,
    light: Array,
    row: Array,
    indices: Array,
    factors: Array,
) -> None:
    width = min(factors.shape[2] - 4, _ROW_SIZE)
    fx, fy, cx, cy = pinhole[0], pinhole[1], pinhole[2], pinhole[3]
    for v in range(factors.shape[1] - 4):
        y, center = (f32(v) - cy) / fy, np.uint64(v + margin)
        for u in range(width):
            column = np.uint64(u + margin)
            x, z = (f32(np.int32(u)) - cx) / fx, depth[center, column]
            # A plane's inverse depth is linear in the pixel, with its normal as the coefficients.
            a = -fx * _compute_slope(
                depth[center, np.uint64(u + margin - 1)], z, depth[center, np.uint64(u + margin + 1)]
            )
            b = -fy * _compute_slope(depth[v + margin - 1, column], z, depth[v + margin + 1, column])
            c = -f32(1) / z - a * x - b * y
            scale = f32(1) / np.sqrt(a * a + b * b + c * c)
            row[_X + u], row[_Z + u], row[_SUM + u] = x, z, 0
            row[_NX + u], row[_NY + u], row[_NZ + u] = a * scale, b * scale, c * scale
        for tap in range(v % _PHASE_COUNT, len(occlusion_taps), _PHASE_COUNT):
            du, dv = occlusion_taps[tap, 0], occlusion_taps[tap, 1]
            _add_occlusion(row, width, y, depth[v + margin + dv], margin + du, f32(du) / fx, f32(dv) / fy)
        for u in range(width):
            gain = f32(1) / (f32(1) + row[_SUM + u] * f32(_OCCLUSION_STRENGTH / _OCCLUSION_TAP_COUNT))
            factors[1, v + 2, u + 2] = max(gain, f32(_MIN_AMBIENT_GAIN))
        _project_cells(row, width, y, light, len(shadow_map))
        _filter_shadows(row, width, shadow_taps[v % _PHASE_COUNT], shadow_map, light[12], indices)
        for u in range(width):
            factors[0, v + 2, u + 2] = f32(1) - row[_FADE + u] * row[_SUM + u] * f32(1 / _SHADOW_TAP_COUNT)


@compile_kernel
def _compute_slope(before: f32, depth: f32, after: f32) -> f32:
    """Return the derivative of inverse depth, from the neighbour on the same surface."""
    neighbour = before if abs(before - depth) < abs(depth - after) else after
    return (neighbour - depth if neighbour == before else depth - neighbour) / (depth * neighbour)


@compile_kernel
def _add_occlusion(row: Array, width: int, y: f32, neighbours: Array, start: int, dx: f32, dy: f32) -> None:
    """Add the squared sine of each neighbour's elevation above the surface. Distant neighbours fade out."""
    falloff = f32(1) / (f32(12) * (dx * dx + dy * dy) + f32(2e-4))
    for u in range(width):
        # The offset to the neighbour, in units of the cell's depth.
        ratio = neighbours[np.uint64(start + u)] / row[_Z + u]
        offset_z = ratio - f32(1)
        offset_x, offset_y = row[_X + u] * offset_z + dx * ratio, y * offset_z + dy * ratio
        height = max(row[_NX + u] * offset_x + row[_NY + u] * offset_y + row[_NZ + u] * offset_z, f32(0))
        distance_squared = offset_x * offset_x + offset_y * offset_y + offset_z * offset_z + f32(1e-9)
        row[_SUM + u] += height * height / distance_squared * max(f32(1) - distance_squared * falloff, f32(0))


@compile_kernel
def _project_cells(row: Array, width: int, y: f32, light: Array, side: int) -> None:
    """Set each cell's position and inverse depth in the shadow map. Shadows fade out towards the map's border."""
    m, margin = light, f32(_MAX_PENUMBRA * side + 1)
    ux, uz, u0, vx, vz, v0 = m[0], m[1] * y + m[2], m[3], m[4], m[5] * y + m[6], m[7]
    wx, wy, wz, w0, focal_length, limit = m[8], m[9], m[10], m[11], m[13], f32(side) - margin
    for u in range(width):
        x, z = row[_X + u], row[_Z + u]
        w = f32(1) / max((wx * x + wy * y + wz) * z + w0, f32(1e-3))
        map_u, map_v = ((ux * x + uz) * z + u0) * w + f32(0.5), ((vx * x + vz) * z + v0) * w + f32(0.5)
        border_distance = min(min(map_u, map_v) - margin, limit - max(map_u, map_v))
        row[_U + u], row[_V + u] = min(max(map_u, margin), limit), min(max(map_v, margin), limit)
        row[_W + u], row[_FADE + u] = w, min(max(border_distance / (f32(2) * margin), f32(0)), f32(1))
        # The change of the surface's own inverse depth per texel, which must not count as an occluder.
        cosine = max(-(row[_NX + u] * wx + row[_NY + u] * wy + row[_NZ + u] * wz), f32(0.15))
        row[_SLOPE + u] = (
            w / focal_length * (np.sqrt(max(f32(1) - cosine * cosine, f32(0))) / cosine + f32(0.15))
        )
        row[_RADIUS + u] = row[_SUM + u] = 0


@compile_kernel
def _filter_shadows(
    row: Array, width: int, taps: Array, shadow_map: Array, spread: f32, indices: Array
) -> None:
    """Count each cell's occluded `taps`. An occluder's inverse-depth lead times `spread` is its penumbra (texels)."""
    max_radius = f32(_MAX_PENUMBRA * len(shadow_map))
    _sample_shadow_map(row, width, taps[0], shadow_map, indices)
    for u in range(width):
        lead, slope = row[_SAMPLE + u] - row[_W + u], row[_SLOPE + u]
        is_shadowed = lead > f32(1.2) * slope
        radius = min(lead * spread, max_radius) if is_shadowed else max_radius
        # Outside the hard shadow, an occluder counts only if its penumbra reaches the cell.
        min_lead = slope if is_shadowed else max(slope, f32(1) / (spread + f32(1e-9)))
        row[_RADIUS + u], row[_MIN_LEAD + u] = radius, radius * min_lead
    for tap in range(_SHADOW_TAP_COUNT):
        _sample_shadow_map(row, width, taps[tap], shadow_map, indices)
        for u in range(width):
            min_lead = f32(1.2) * row[_SLOPE + u] + row[_MIN_LEAD + u] * taps[tap, 2 * _ROW_SIZE + u]
            row[_SUM + u] += f32(1) if row[_SAMPLE + u] - row[_W + u] > min_lead else f32(0)


@compile_kernel
def _sample_shadow_map(row: Array, width: int, offsets: Array, shadow_map: Array, indices: Array) -> None:
    side = np.int32(len(shadow_map))
    for u in range(width):
        map_u = row[_U + u] + row[_RADIUS + u] * offsets[u]
        map_v = row[_V + u] + row[_RADIUS + u] * offsets[_ROW_SIZE + u]
        indices[u] = min(np.uint32(np.int32(map_v) * side + np.int32(map_u)), np.uint32(side * side - 1))
    for u in range(width):
        row[_SAMPLE + u] = shadow_map[0, indices[u]]  # the index runs on through the contiguous rows


@compile_kernel
def _blur_factors(factors: Array, depth: Array, margin: int, du: int, dv: int, blurred: Array) -> None:
    """Average `factors` over `_PHASE_COUNT` cells along (`du`, `dv`) into `blurred`, without crossing depth edges."""
    for v in range(factors.shape[1] - 4):
        for channel in range(2):
            for u in range(factors.shape[2] - 4):
                z, total, value = depth[v + margin, np.uint64(u + margin)], f32(0), f32(0)
                for k in range(-2, 3):
                    step = depth[np.uint64(v + margin + k * dv), np.uint64(u + margin + k * du)] - z
                    weight = (
                        f32(0.5 if abs(k) == 2 else 1)
                        if abs(step) < f32(0.01 + 0.012 * abs(k)) * z
                        else f32(0)
                    )
                    total += weight
                    value += weight * factors[channel, np.uint64(v + 2 + k * dv), np.uint64(u + 2 + k * du)]
                blurred[channel, v + 2, u + 2] = (
                    value / total if z < f32(0.99 * _BACKGROUND_DEPTH) else f32(1)
                )


@compile_kernel
def _blend_images(rgb: Array, shadow_rgb: Array, factors: Array, stride: int, expanded: Array) -> None:
    """Apply the bilinearly interpolated `factors` to `rgb` (H, 3 W). `expanded` holds two rows of them."""
    height, width = factors.shape[1] - 4, factors.shape[2] - 4
    for row in range(height + 1):
        source_row, top, bottom = min(row, height - 1) + 2, 1 - row % 2, row % 2
        for channel in range(2):
            factors[channel, source_row, width + 2] = factors[channel, source_row, width + 1]
            _expand_row(factors[channel, source_row, 2:], width, stride, expanded[bottom, channel])
        for v in range(max(row - 1, 0) * stride, min(row * stride, len(rgb))):
            fraction = f32(v % stride / stride)
            for u in range(rgb.shape[1] // 3):
                visibility = expanded[top, 0, u] + fraction * (expanded[bottom, 0, u] - expanded[top, 0, u])
                gain = expanded[top, 1, u] + fraction * (expanded[bottom, 1, u] - expanded[top, 1, u])
                for channel in range(3):
                    lit, shadowed = (
                        f32(np.int32(rgb[v, 3 * u + channel])),
                        f32(np.int32(shadow_rgb[v, 3 * u + channel])),
                    )
                    rgb[v, 3 * u + channel] = np.int32(
                        shadowed * gain + visibility * (lit - shadowed) + f32(0.5)
                    )


@inline_kernel
def _expand_row(cells: Array, width: int, stride: int, pixels: Array) -> None:
    """Interpolate `width` + 1 `cells` linearly at `stride` pixels each."""
    if stride == 2:  # that of 640 × 480; only a constant stride vectorises
        for u in range(width):
            pixels[2 * u], pixels[2 * u + 1] = cells[u], cells[u] + f32(0.5) * (cells[u + 1] - cells[u])
        return
    for k in range(stride):
        for u in range(width):
            pixels[np.uint64(u * stride + k)] = cells[u] + f32(k / stride) * (cells[u + 1] - cells[u])
