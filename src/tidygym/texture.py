"""Surface kinds, image textures and texture coordinates."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from tidygym.geometry import Array

MAX_TEXTURE_SIDE = 1024
"""Larger images are downsampled. One texel is then under half a pixel on an object that fills a 640 × 480 image."""


class SurfaceKind(NamedTuple):
    """A family of procedural textures, and the reflectance of the faces that have one.

    `tile_size` is the texture's period in metres on a face without texture coordinates. `gloss` is the strength of
    the specular reflection, and `roughness` its angular width in radians. `metalness` and `emission` are the fractions
    of the colour that mirror the room and that need no light. `max_infrared` limits the brightness, from 0 to 255,
    that a depth sensor receives.
    """

    variant_count: int
    tile_size: float
    gloss: float = 0.02
    roughness: float = 0.5
    metalness: float = 0.0
    emission: float = 0.0
    max_infrared: int = 255


SURFACE_KINDS = {
    "plain": SurfaceKind(8, 0.5, 0.1, 0.3),
    "wood": SurfaceKind(8, 1.0, 0.1, 0.35),
    "fabric": SurfaceKind(8, 0.25, 0.0),
    "speckle": SurfaceKind(8, 0.3, 0.15, 0.25),
    "stripes": SurfaceKind(8, 0.2),
    "tiles": SurfaceKind(8, 1.2, 0.15, 0.2),
    "print": SurfaceKind(8, 0.25, 0.1, 0.25),
    "text": SurfaceKind(8, 0.08, 0.1, 0.25),
    "gloss": SurfaceKind(1, 1.0, 0.7, 0.12),
    "metal": SurfaceKind(2, 0.2, 0.6, 0.22, 0.7),
    "chrome": SurfaceKind(1, 1.0, 1.0, 0.08, 1.0, max_infrared=18),
    "glass": SurfaceKind(1, 1.0, 1.0, 0.08, 0.6, max_infrared=8),
    "outdoors": SurfaceKind(3, 2.5, emission=1.0, max_infrared=5),
    "planks": SurfaceKind(6, 2.0, 0.12, 0.25),
    "parquet": SurfaceKind(3, 1.2, 0.12, 0.25),
    "carpet": SurfaceKind(4, 1.0, 0.0),
    "stone": SurfaceKind(4, 1.0, 0.25, 0.15),
    "plaster": SurfaceKind(2, 1.5),
    "wallpaper": SurfaceKind(6, 0.5),
    "plaid": SurfaceKind(6, 0.3, 0.0),
    "pages": SurfaceKind(1, 0.08),
    "picture": SurfaceKind(8, 1.0, 0.05),
    "packaging": SurfaceKind(48, 0.15, 0.15, 0.2),
    "label": SurfaceKind(24, 0.1, 0.3, 0.15),
    "cover": SurfaceKind(32, 0.2, 0.08, 0.3),
    "spine": SurfaceKind(24, 0.2, 0.08, 0.3),
}
"""Append only, up to 256 variants in all: stored meshes hold indices into this sequence of variants."""
TEXTURE_INDICES = {
    name: range(end - kind.variant_count, end)
    for (name, kind), end in zip(
        SURFACE_KINDS.items(), accumulate(kind.variant_count for kind in SURFACE_KINDS.values()), strict=True
    )
}
"""The texture indices of each kind's variants."""
KIND_NAMES = [name for name, indices in TEXTURE_INDICES.items() for _ in indices]
"""The kind of each texture index."""


@dataclass(frozen=True)
class Texture:
    """The contents of a PNG or JPEG file, of at most `MAX_TEXTURE_SIDE` pixels a side. `factor` multiplies its RGB.

    `tile_size` is its width and height in metres on a face without texture coordinates. It stays encoded, so that
    the renderer's bounded pool holds the only decoded copy.
    """

    encoded: bytes
    factor: tuple[float, ...] = (1.0, 1.0, 1.0)
    tile_size: tuple[float, float] = (1.0, 1.0)

    def decode_image(self) -> Array:
        """Return the RGB image (H, W, 3) uint8, multiplied by `factor`."""
        from PIL import Image

        image = np.asarray(Image.open(io.BytesIO(self.encoded)).convert("RGB"))
        return (
            image
            if min(self.factor) == 1
            else np.rint(image * np.array(self.factor, np.float32)).astype(np.uint8)
        )


@dataclass(frozen=True, eq=False)
class TextureMap:
    """Texture coordinates `uvs` (F, 3, 2) float32 of a mesh's face corners, and each face's index (F,) in `images`.

    The origin is the image's top left corner, and the image repeats beyond 1. A face whose index is -1 has its
    procedural texture. One whose `uvs` are NaN has its texture projected along the nearest axis of the mesh.
    """

    uvs: Array
    image_indices: Array
    images: tuple[Texture, ...] = ()

    @classmethod
    def from_uvs(cls, uvs: Array, image: Texture | None = None) -> TextureMap:
        """Return the map that applies `image`, or else the procedural textures, at `uvs` (F, 3, 2)."""
        indices = np.full(len(uvs), 0 if image else -1, np.int32)
        return cls(np.ascontiguousarray(uvs, np.float32), indices, (image,) if image else ())

    @classmethod
    def from_projection(cls, face_count: int, image: Texture | None = None) -> TextureMap:
        return cls.from_uvs(np.full((face_count, 3, 2), np.nan, np.float32), image)

    def select_faces(self, indices: Array) -> TextureMap:
        return TextureMap(self.uvs.take(indices, axis=0), self.image_indices.take(indices), self.images)


def concatenate_texture_maps(
    maps: Sequence[TextureMap | None], face_counts: Sequence[int]
) -> TextureMap | None:
    """Return the map of the joined meshes that have `maps` and `face_counts`, or None if none has a map."""
    if not any(maps):
        return None
    joined, start = TextureMap.from_projection(sum(face_counts)), 0
    images: dict[Texture, int] = {}
    for texture_map, face_count in zip(maps, face_counts, strict=True):
        faces, start = slice(start, start + face_count), start + face_count
        if texture_map:
            joined.uvs[faces] = texture_map.uvs
        if texture_map and texture_map.images:
            new_indices = [images.setdefault(image, len(images)) for image in texture_map.images]
            joined.image_indices[faces] = np.array([*new_indices, -1])[texture_map.image_indices]
    return TextureMap(joined.uvs, joined.image_indices, tuple(images))
