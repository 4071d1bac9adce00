"""Photometric augmentation that covers the differences between real RGB-D images and rendered ones."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from tidygym.assets.loaders.texture_files import read_texture
from tidygym.assets.materials import Rng, sample_uniform
from tidygym.geometry import Array
from tidygym.training.depth_augmentation import close_depth_gaps, sample_smooth_noise
from tidygym.training.objects.examples import IGNORED_INSTANCE, ObjectExample

_TEXTURE_COUNT, _TEXTURE_SIZE = 48, 320
_ALPHABET = list("ABCDEFGHIKLMNOPRSTUVWXY abcdeghiklmnoprstu 0123456789")


def augment_appearance(
    example: ObjectExample, textured_classes: Sequence[int], photos: Sequence[Path], rng: Rng
) -> ObjectExample:
    """Add shadows, camera degradation and textures, mainly on the background and on `textured_classes`.

    The textures are generated, or taken from the image files `photos`.
    """
    rgb, depth = example.rgb.copy(), example.depth
    if depth is not None:
        visible_ids = np.flatnonzero(np.bincount(example.instances[::4, ::4].ravel())[:IGNORED_INSTANCE])
        for instance_id in rng.permutation(visible_ids)[:10]:
            is_textured = example.classes[instance_id] in textured_classes
            if rng.random() < (0.6 if is_textured else 0.35 if instance_id == 0 else 0.08):
                blend_texture(rgb, (example.instances == instance_id).view(np.uint8), photos, rng)
        depth = _augment_depth(depth, example.instances, rng)
    else:
        # Recolour each instance to avoid overfitting a small set of photos.
        for instance_id in rng.permutation(int(example.instances.max()) + 1)[:8]:
            cv2.copyTo(
                cv2.transform(example.rgb, _sample_color_transform(rng)),
                (example.instances == instance_id).view(np.uint8),
                rgb,
            )
        rgb = cv2.transform(rgb, _sample_color_transform(rng)) if rng.random() < 0.5 else rgb
    rgb = _apply_camera_effects(_apply_lighting(rgb, example.instances, rng), rng)
    return replace(example, rgb=rgb, depth=depth)


def add_registration_error(example: ObjectExample, rng: Rng) -> ObjectExample:
    """Shift the colour image by a few pixels. The labels stay with the depth, whose points a mask must select."""
    translation = np.column_stack([np.eye(2), np.rint(rng.normal(0, 2.2 * rng.random(), 2))])
    size = example.rgb.shape[1::-1]
    return replace(
        example, rgb=cv2.warpAffine(example.rgb, translation, size, borderMode=cv2.BORDER_REPLICATE)
    )


def _sample_color_transform(rng: Rng) -> Array:
    """Return an affine RGB transform (3, 4) that permutes, mixes and sometimes inverts the channels."""
    mixing = np.eye(3)[rng.permutation(3)] * sample_uniform(rng, 0.6, 1.2) + rng.normal(0, 0.08, (3, 3))
    return np.column_stack([-mixing, np.full(3, 255)] if rng.random() < 0.1 else [mixing, np.zeros(3)])


def blend_texture(rgb: Array, mask: Array, photos: Sequence[Path], rng: Rng) -> None:
    """Blend a random texture into `rgb` within `mask`, in place, preserving the shading."""
    x, y, width, height = cv2.boundingRect(mask)
    region, mask = rgb[y : y + height, x : x + width], mask[y : y + height, x : x + width]
    matrix = cv2.getRotationMatrix2D(
        (0, 0), 90 * rng.integers(4) + rng.normal(0, 12), sample_uniform(rng, 0.4, 1.3)
    )
    matrix[:, 2] = rng.random(2) * _TEXTURE_SIZE
    texture = cv2.warpAffine(
        _read_photo(photos[int(rng.integers(len(photos)))])
        if photos and rng.random() < 0.6
        else _generate_texture(int(rng.integers(_TEXTURE_COUNT))),
        matrix,
        (width, height),
        borderMode=cv2.BORDER_REFLECT,
    )
    shading = cv2.cvtColor(cv2.cvtColor(region, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    texture = cv2.multiply(
        cv2.transform(texture, _sample_color_transform(rng)),
        shading,
        scale=1 / (cv2.mean(shading, mask)[0] + 10),
    )
    alpha = min(sample_uniform(rng, 0.3, 1.6), 1)
    np.copyto(region, cv2.addWeighted(texture, alpha, region, 1 - alpha, 0), where=mask[..., None].view(bool))


@lru_cache(maxsize=512)
def _read_photo(path: Path) -> Array:
    image = read_texture(path, is_photo=True).decode_image()
    return cv2.resize(image, (_TEXTURE_SIZE, _TEXTURE_SIZE), interpolation=cv2.INTER_AREA)


@lru_cache(maxsize=_TEXTURE_COUNT)
def _generate_texture(seed: int) -> Array:
    """Return a texture of multi-scale shapes and text that resembles packaging, a magazine or fabric."""
    rng, side = np.random.default_rng(seed), _TEXTURE_SIZE
    palette = (rng.random((6, 1)) * (255 - 200 * rng.random((6, 3)) ** 2) ** 0.5 * 16).clip(0, 255).tolist()
    palette += [[240, 240, 235], [20, 20, 25]]
    texture = np.full((side, side, 3), palette[rng.integers(8)], np.uint8)
    for size in np.sort(4 / rng.uniform(0.04, 1, int(rng.choice([0, 8, 40, 250]))) * 1.5)[::-1]:
        center = rng.random(2) * side
        color = palette[rng.integers(8)]
        half_size = size * rng.uniform(0.2, 1, 2)
        if rng.random() < 0.5:
            cv2.ellipse(
                texture,
                (center.tolist(), (2 * half_size).tolist(), 180 * rng.random()),
                color,
                -1,
                cv2.LINE_AA,
            )
        else:
            cv2.rectangle(
                texture, (center - 2 * half_size).astype(int), (center + half_size).astype(int), color, -1
            )
    for _ in range(rng.choice([0, 6, 20, 50])):
        text = "".join(rng.choice(_ALPHABET, 12))
        origin = rng.integers(-40, side, 2).tolist()
        font_scale = 0.25 + 1.5 * rng.random() ** 3
        cv2.putText(
            texture,
            text,
            origin,
            int(rng.integers(5)),
            font_scale,
            palette[rng.integers(8)],
            int(1 + 2 * font_scale),
            cv2.LINE_AA,
        )
    noise = sum(
        rng.random() ** 2 * 22 * sample_smooth_noise(rng, texture[..., 0], grid_size)
        for grid_size in (5, 20, 70, 200)
    )
    return (texture + np.asarray(noise)[..., None]).clip(0, 255).astype(np.uint8)


def _apply_lighting(rgb: Array, instances: Array, rng: Rng) -> Array:
    """Apply non-uniform illumination, and soft shadows of the objects on the background."""
    foreground = (instances[::2, ::2] > 0).astype(np.float32)
    illumination = 1 + sample_uniform(rng, 0, 0.2) * sample_smooth_noise(rng, foreground, 3)
    if rng.random() < 0.7:
        translation = np.column_stack([np.eye(2), rng.normal(0, 4, 2) + (0, 2)])
        shadow = cv2.blur(
            cv2.warpAffine(foreground, translation, foreground.shape[::-1]), (int(rng.integers(2, 12)),) * 2
        )
        illumination *= 1 - sample_uniform(rng, 0.1, 0.7) * shadow * (1 - foreground)
    gain = cv2.resize((128 * illumination).clip(0, 255).astype(np.uint8), rgb.shape[1::-1])
    return cv2.multiply(rgb, cv2.cvtColor(gain, cv2.COLOR_GRAY2RGB), scale=1 / 128)


def _apply_camera_effects(rgb: Array, rng: Rng) -> Array:
    """Randomise saturation, white balance, exposure, gamma, blur and noise."""
    saturation = sample_uniform(rng, 0.5, 1.3) * (rng.random() > 0.12)
    channel_gains = np.exp(rng.normal(0, 0.06 * bool(saturation), (3, 1)) + rng.normal(0, 0.18))
    rgb = cv2.transform(rgb, channel_gains * (saturation * np.eye(3) + (1 - saturation) / 3))
    rgb = cv2.LUT(rgb, (255 * np.linspace(0, 1, 256) ** np.exp(rng.normal(0, 0.25))).astype(np.uint8))
    if rng.random() < 0.8:
        rgb = cv2.GaussianBlur(rgb, (5, 5), sample_uniform(rng, 0.4, 1.1))
    noise = np.frombuffer(rng.bytes(rgb.size), np.uint8).reshape(rgb.shape)
    noise_weight = 0.08 * rng.random() ** 2
    return cv2.addWeighted(rgb, 1, noise, noise_weight, -127.5 * noise_weight)


def _augment_depth(depth: Array, instances: Array, rng: Rng) -> Array:
    """Add a limited range, morphological closing, patch dropout and ripple."""
    if rng.random() < 0.25 and instances.any():
        depth = depth * (depth < depth[instances > 0].max() + sample_uniform(rng, 0.05, 0.5))
    ripple = sample_smooth_noise(rng, depth, int(rng.integers(8, 40)))
    depth = depth * (1 + np.float32(0.001 * rng.random()) * ripple)
    if rng.random() < 0.5:
        depth = close_depth_gaps(depth, int(rng.integers(2, 8)), dilate_foreground=rng.random() < 0.3)
    if rng.random() < 0.3:
        depth = depth * (
            sample_smooth_noise(rng, depth, int(rng.integers(6, 25))) < sample_uniform(rng, 1.2, 2.2)
        )
    return depth
