"""Texture filtering and lighting of a batch of pixels. Lighting is linear, with a gamma of 2.

A batch is one float32 and one int32 array that hold each attribute at a constant offset, so that LLVM can vectorise
each stage however small the triangles are.
"""

import numpy as np

from tidygym.geometry import Array
from tidygym.render.kernels import compile_kernel, f32, u32, u64
from tidygym.scene import Light

BATCH_SIZE = 264  # not a power of 2, so that the attributes of a pixel map to different cache sets
S, T, X, Y, DEPTH, NX, NY, NZ, WIDTH, HEIGHT, GLOSS, ROUGHNESS, METALNESS, EMISSION, _RED = range(
    0, 15 * BATCH_SIZE, BATCH_SIZE
)
"""Offsets of the texture coordinates, the pixel, the camera-frame normal, the mip level's size and the reflectance."""
_TINT_WEIGHT, FLOAT_COUNT = _RED + 3 * BATCH_SIZE, _RED + 4 * BATCH_SIZE  # after red, green and blue
PIXEL, TEXEL_OFFSET, COLOR, _TEXEL_0, _TEXEL_1, _TEXEL_2, _TEXEL_3, INTEGER_COUNT = range(
    0, 8 * BATCH_SIZE, BATCH_SIZE
)
_HEADLIGHT, _SKYLIGHT = 0.65, 0.1
"""Fill light from the camera and from above, as fractions of the directional light."""
_SHOULDER = 0.75  # the level above which highlights are compressed, as by a camera's tone curve
_VARIATION_PERIOD = 5.0  # m between the bright parts of a room
_VARIATION_WARMTH = 0.22  # shift of red against blue per unit of brightness, as between lamps and daylight


def pack_parameters(
    pinhole: tuple[float, float, float, float], camera_from_world: Array, light: Light
) -> Array:
    """Return the `parameters` of `shade_batch`. `pinhole` is fx, fy, cx and cy."""
    rotation, to_light = (
        camera_from_world[:3, :3],
        np.divide(light.direction, np.linalg.norm(light.direction)),
    )
    # The brightness is a wave that rises towards the light, and has its mean at the world's origin.
    gradient = rotation @ (to_light * (1, 1, 0.3))
    gradient /= _VARIATION_PERIOD * np.linalg.norm(gradient)
    phase = -gradient @ camera_from_world[:3, 3]
    # Ambient light alone gives the exact colours of the textures: the other effects scale with the intensity.
    effect_weight = min(2 * light.intensity, 1)
    levels = (light.intensity, light.ambient, *light.tint, light.variation * effect_weight, effect_weight)
    return np.array([*pinhole, *rotation[:, 2], *rotation @ to_light, *gradient, phase, *levels], f32)


@compile_kernel
def shade_batch(
    floats: Array,
    integers: Array,
    count: int,
    texels: Array,
    parameters: Array,
    rgb: Array,
    shadow_rgb: Array,
) -> None:
    """Write the batch's pixels to the flattened images `rgb` and, unless it is empty, `shadow_rgb`."""
    padded_count = (count + 7) // 8 * 8  # whole vectors avoid the scalar remainder loops
    _sample_textures(floats, integers, padded_count, texels)
    _compute_irradiance(floats, padded_count, parameters)
    _compute_colors(floats, integers, padded_count, parameters)
    _store_colors(integers, count, rgb)
    if len(shadow_rgb):
        for i in range(padded_count):
            floats[X + i], floats[NX + i] = floats[Y + i], floats[NY + i]
        _compute_colors(floats, integers, padded_count, parameters)
        _store_colors(integers, count, shadow_rgb)


@compile_kernel
def _get_channel(color: int, shift: int) -> f32:
    return f32(np.int32(np.int32(color >> (shift & 31)) & 255))


@compile_kernel
def _sample_textures(floats: Array, integers: Array, count: int, texels: Array) -> None:
    """Set the batch's red, green and blue, from 0 to 1, by bilinear filtering."""
    max_index = u32(len(texels) - 2)
    for i in range(count):
        s, t, width = floats[S + i], floats[T + i], floats[WIDTH + i]
        x, y = (s - np.floor(s)) * width + f32(0.5), (t - np.floor(t)) * floats[HEIGHT + i] + f32(0.5)
        column, row = np.floor(x), np.floor(y)
        floats[S + i], floats[T + i] = x - column, y - row
        index = integers[TEXEL_OFFSET + i] + np.int32(row * (width + f32(2)) + column)
        # The bound only matters for padding, and for coordinates that are not finite.
        integers[_TEXEL_0 + i] = min(u32(index), max_index)
        integers[_TEXEL_2 + i] = min(u32(index + np.int32(width + f32(2))), max_index)
    for i in range(count):
        top, bottom, one = u64(u32(integers[_TEXEL_0 + i])), u64(u32(integers[_TEXEL_2 + i])), u64(1)
        a, b, c, d = texels[top], texels[top + one], texels[bottom], texels[bottom + one]
        integers[_TEXEL_0 + i], integers[_TEXEL_1 + i] = a, b
        integers[_TEXEL_2 + i], integers[_TEXEL_3 + i] = c, d
    for channel in range(4):
        shift, output = np.int32(8 * channel), floats[_RED + channel * BATCH_SIZE :]
        for i in range(count):
            a, b = _get_channel(integers[_TEXEL_0 + i], shift), _get_channel(integers[_TEXEL_1 + i], shift)
            c, d = _get_channel(integers[_TEXEL_2 + i], shift), _get_channel(integers[_TEXEL_3 + i], shift)
            top = a + (b - a) * floats[S + i]
            output[i] = top + (c + (d - c) * floats[S + i] - top) * floats[T + i]
    for channel in range(3):
        shift, output = np.int32(8 * channel), floats[_RED + channel * BATCH_SIZE :]
        for i in range(count):
            tint = _get_channel(integers[COLOR + i], shift) * f32(1 / 255) - f32(1)
            output[i] *= (f32(1) + floats[_TINT_WEIGHT + i] * f32(1 / 255) * tint) * f32(1 / 255)


@compile_kernel
def _compute_wave(phase: f32) -> f32:
    """Return an approximation of sin(2π `phase`)."""
    offset = phase - np.floor(phase + f32(0.5))
    return f32(8) * offset * (f32(1) - f32(2) * abs(offset))


@compile_kernel
def _compute_irradiance(floats: Array, count: int, parameters: Array) -> None:
    """Set `X` and `NX` to the diffuse and specular light, `Y` and `NY` to those in shadow, `NZ` to the variation."""
    p, zero, one = parameters, f32(0), f32(1)
    fx, fy, cx, cy, up_x, up_y, up_z, light_x, light_y, light_z = (
        p[0],
        p[1],
        p[2],
        p[3],
        p[4],
        p[5],
        p[6],
        p[7],
        p[8],
        p[9],
    )
    wave_x, wave_y, wave_z, phase, intensity, ambient, variation = (
        p[10],
        p[11],
        p[12],
        p[13],
        p[14],
        p[15],
        p[19],
    )
    effect_weight = p[20]
    for i in range(count):
        x, y = (floats[X + i] - cx) * (one / fx), (floats[Y + i] - cy) * (one / fy)
        nx, ny, nz = floats[NX + i], floats[NY + i], floats[NZ + i]
        normal_scale = one / np.sqrt(nx * nx + ny * ny + nz * nz + f32(1e-20))
        view_scale = -one / np.sqrt(x * x + y * y + one)
        normal_view = (nx * x + ny * y + nz) * normal_scale * view_scale
        normal_light = (nx * light_x + ny * light_y + nz * light_z) * normal_scale
        normal_up = (nx * up_x + ny * up_y + nz * up_z) * normal_scale
        view_light = (x * light_x + y * light_y + light_z) * view_scale
        gloss, metalness, emission = floats[GLOSS + i], floats[METALNESS + i], floats[EMISSION + i]
        # Highlights have the shape of the GGX distribution. The fill light from the camera has one too.
        alpha = floats[ROUGHNESS + i] * floats[ROUGHNESS + i]
        half_cosine = (
            (normal_view + normal_light) * (normal_view + normal_light) / (f32(2.0001) + f32(2) * view_light)
        )
        lobe = alpha / (alpha + max(one - half_cosine, zero))
        headlight_lobe = alpha / (alpha + max(one - normal_view * normal_view, zero))
        # A smooth surface mirrors a room with a dark floor, a pale ceiling, and bright and dark bands round the light.
        elevation = f32(2) * normal_view * normal_up - (x * up_x + y * up_y + up_z) * view_scale
        bands = _compute_wave(f32(1.3) * (f32(2) * normal_view * normal_light - view_light))
        room = f32(0.75) + f32(0.3) * elevation + f32(0.4) * bands
        grazing = max(one - abs(normal_view), zero)
        sheen = room * (f32(0.06) + grazing * grazing * grazing) + f32(0.7) * headlight_lobe * headlight_lobe
        fill = ambient + intensity * (
            f32(_HEADLIGHT) * (abs(normal_view) - f32(0.3)) + f32(_SKYLIGHT) * normal_up
        )
        fill = max(fill, zero) * (one + metalness * effect_weight * (f32(1.7) * room - one))
        direct = intensity * max(normal_light, zero) * (one - emission)
        fill, sheen = fill + emission * (one - fill), sheen * intensity * gloss
        floats[X + i], floats[Y + i] = fill + direct * (one - f32(0.7) * metalness), fill
        floats[NX + i], floats[NY + i] = sheen + f32(2.5) * direct * gloss * lobe * lobe, sheen
        floats[NZ + i] = variation * _compute_wave(
            (wave_x * x + wave_y * y + wave_z) * floats[DEPTH + i] + phase
        )


@compile_kernel
def _compute_colors(floats: Array, integers: Array, count: int, parameters: Array) -> None:
    """Set `_TEXEL_0` to the packed 8-bit colour."""
    gains = (parameters[16], parameters[17], parameters[18])
    curvature = parameters[20] / f32(4 * (1 - _SHOULDER))
    for i in range(count):
        color = np.int32(0)
        for channel in range(3):
            albedo = floats[u64(_RED + channel * BATCH_SIZE + i)]
            variation = f32(1) + floats[NZ + i] * f32(1 + _VARIATION_WARMTH * (1 - channel))
            level = np.sqrt(max((albedo * albedo * floats[X + i] + floats[NX + i]) * variation, f32(0)))
            level = min(level * gains[channel], f32(2 - _SHOULDER))
            excess = max(level - f32(_SHOULDER), f32(0))
            color |= (
                np.int32(f32(255) * min(level - curvature * excess * excess, f32(1)) + f32(0.5))
                << 8 * channel
            )
        integers[_TEXEL_0 + i] = color


@compile_kernel
def _store_colors(integers: Array, count: int, image: Array) -> None:
    if count and integers[PIXEL + count - 1] - integers[PIXEL] == count - 1:  # consecutive pixels vectorise
        run = image[3 * integers[PIXEL] :]
        for i in range(count):
            color = integers[_TEXEL_0 + i]
            run[3 * i], run[3 * i + 1], run[3 * i + 2] = color, color >> 8, color >> 16
        return
    for i in range(count):
        index, color = u64(3) * u32(integers[PIXEL + i]), integers[_TEXEL_0 + i]
        image[index], image[index + u64(1)], image[index + u64(2)] = (
            color,
            color >> 8,
            color >> 16,
        )
