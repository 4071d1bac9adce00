"""Find the buffers, materials and textures that a mesh file references, and convert its colours."""

import glob
from itertools import chain
from pathlib import Path
from typing import Any
from unicodedata import normalize
from urllib.parse import unquote

import numpy as np

from tidygym.assets.loaders.submesh import DEFAULT_COLOR, Submesh
from tidygym.assets.loaders.texture_files import sample_texture
from tidygym.geometry import Array
from tidygym.texture import Texture, TextureMap

MAX_FILE_BYTES = 1_000_000_000
_MAX_UV = 1e6
_TEXTURE_DIRECTORIES = ("textures", "../textures", "../materials/textures", "../images")


def find_resource(referrer: Path, reference: str) -> Path | None:
    """Return the regular file that `reference`, a path or URI in the file `referrer`, names, or None.

    Exporters often write absolute paths of their own machine, or ignore case, so the file name alone is also looked
    up: beside `referrer`, and in the usual texture directories.
    """
    names = [
        Path(name.strip().strip('"').replace("\\", "/").lstrip("/"))
        for text in (reference, unquote(reference))
        for name in dict.fromkeys((text, normalize("NFC", text), normalize("NFD", text)))  # macOS stores NFD
    ]
    paths = (referrer.parent / candidate for name in names for candidate in (name, name.name))
    similar_paths = (
        path
        for name in names
        if name.name
        for directory in (name.parent, ".", *_TEXTURE_DIRECTORIES)
        for path in sorted((referrer.parent / directory).glob(glob.escape(name.name), case_sensitive=False))
    )
    return next(
        (
            path
            for path in chain(paths, similar_paths)
            if path.is_file() and path.stat().st_size <= MAX_FILE_BYTES
        ),
        None,
    )


def convert_face_colors(colors: Any, face_count: int) -> Array:
    """Return uint8 RGB (`face_count`, 3) for one colour or a colour per face, from 0 to 1. None is the default."""
    rgb = DEFAULT_COLOR if colors is None else (255 * np.asarray(colors, float)[..., :3].clip(0, 1)).round()
    return np.broadcast_to(np.asarray(rgb).astype(np.uint8), (face_count, 3))


def create_textured_submesh(
    vertices: Array, faces: Array, uvs: Array, texture: Texture, surface: int
) -> Submesh:
    """Return a submesh with `texture` at `uvs` (F, 3, 2), whose origin is the top left corner."""
    uvs = np.nan_to_num(uvs).clip(-_MAX_UV, _MAX_UV)
    colors = convert_face_colors(sample_texture(texture, uvs[:, 0]), len(faces))
    return Submesh(vertices, faces, colors, surfaces=surface, texture_map=TextureMap.from_uvs(uvs, texture))


def flip_uvs(uvs: Array) -> Array:
    """Move the origin of `uvs` (..., 2) from the bottom left corner of the image to the top left."""
    return uvs * (1, -1) + (0, 1)
