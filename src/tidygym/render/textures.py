"""A bounded pool of decoded, mip-mapped textures, which all renderers of a process share."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tidygym.geometry import Array
from tidygym.render import surface_patterns
from tidygym.texture import KIND_NAMES, MAX_TEXTURE_SIDE, Texture

POOL_TEXEL_COUNT = 2**26
"""256 MB, or 47 textures of the maximum size. Pages that hold no texture are never committed."""
LEVEL_COUNT = MAX_TEXTURE_SIDE.bit_length()

type TextureKey = int | Texture
"""A procedural texture's index, or an image."""


class TextureTable(NamedTuple):
    """`levels` (T, `LEVEL_COUNT`, 3) has the offset in `texels`, the width and the height of each mip level.

    A texel is a uint32 with red in the low byte. The high byte is the weight with which the face's colour multiplies
    it. Each level has a border of one texel, wrapped from the opposite side, for bilinear filtering.
    """

    texels: Array
    levels: Array


class _TexturePool:
    """Appends textures to one array. A full array is replaced, and lives on only in the tables that refer to it."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._lock = capacity, threading.Lock()
        self._texels, self._texel_count = np.empty(0, np.uint32), 0
        self._levels: dict[tuple[TextureKey, int], Array] = {}

    def create_table(self, keys: Sequence[TextureKey]) -> TextureTable:
        """Return the table of `keys`. If they exceed the capacity together, they are halved until they fit."""
        with self._lock:
            skipped_level_count, is_cleared = 0, False
            while not all(self._try_add(key, skipped_level_count) for key in keys):
                skipped_level_count, is_cleared = skipped_level_count + is_cleared, True
                self._texels, self._texel_count, self._levels = np.empty(self._capacity, np.uint32), 0, {}
            return TextureTable(
                self._texels, np.array([self._levels[key, skipped_level_count] for key in keys])
            )

    def _try_add(self, key: TextureKey, skipped_level_count: int) -> bool:
        if (key, skipped_level_count) in self._levels:
            return True
        if len(self._texels) == 0:
            return False
        images = _build_mip_levels(_create_image(key))
        rows = []
        for image in images[min(skipped_level_count, len(images) - 1) :][-LEVEL_COUNT:]:
            bordered = np.pad(image.view("<u4")[..., 0], 1, "wrap").ravel()
            start, end = self._texel_count, self._texel_count + len(bordered)
            if end > self._capacity:
                return False
            self._texels[start:end], self._texel_count = bordered, end
            rows.append((start, image.shape[1], image.shape[0]))
        self._levels[key, skipped_level_count] = np.array(
            rows + rows[-1:] * (LEVEL_COUNT - len(rows)), np.int32
        )
        return True


create_texture_table = _TexturePool(POOL_TEXEL_COUNT).create_table


def _build_mip_levels(image: Array) -> list[Array]:
    from PIL import Image  # slow import, not needed without colour

    # In this mode, unlike in RGBA, the fourth channel does not weight the others.
    levels = [Image.frombytes("CMYK", image.shape[1::-1], image.tobytes())]
    while max(levels[-1].size) > 1:
        levels.append(levels[-1].resize([(side + 1) // 2 for side in levels[-1].size], Image.Resampling.BOX))
    return [np.asarray(level) for level in levels]


def _create_image(key: TextureKey) -> Array:
    """Return the texels (H, W, 4) uint8 of `key`."""
    from tidygym.render import printed_patterns  # imports Pillow

    if isinstance(key, Texture):
        return _append_tint_weight(key.decode_image(), 0)
    rng, kind = np.random.default_rng(key), KIND_NAMES[key]
    if generate_image := printed_patterns.GENERATORS.get(kind):
        return generate_image(rng)
    generate_gains = surface_patterns.GENERATORS.get(kind)
    gains = np.atleast_3d(generate_gains(rng) if generate_gains else 1.0)
    return _append_tint_weight(np.clip(255 * gains + 0.5, 0, 255), 255)


def _append_tint_weight(rgb: Array, weight: int) -> Array:
    image = np.full((*rgb.shape[:2], 4), weight, np.uint8)
    for channel in range(3):
        image[..., channel] = rgb[..., channel % rgb.shape[2]]
    return image
