"""Load the image files that meshes and models use as textures."""

import io
import logging
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tidygym.errors import InputError, check_count
from tidygym.geometry import Array, Vector
from tidygym.texture import MAX_TEXTURE_SIDE, TEXTURE_INDICES, Texture

MAX_IMAGE_PIXELS = 8192 * 8192
"""Decoding a larger image would take over 250 MB. A JPEG is decoded at down to an eighth of its size."""
_MAX_FILE_BYTES = 300_000_000
"""An uncompressed RGBA image of `MAX_IMAGE_PIXELS` is just below this."""
_MAX_TEXTURE_COUNT = 1000
"""Of one mesh or model file. Each takes up to a second to decode, and 3 MB to keep."""
_MAX_GLASS_OPACITY = 0.6
_MIN_METALNESS, _MAX_SHINY_ROUGHNESS = 0.5, 0.3
_logger = logging.getLogger(__name__)


def read_texture(source: Path | bytes, is_photo: bool = False) -> Texture:
    """Return the image in `source`, downsampled to `MAX_TEXTURE_SIDE`. A photo's EXIF orientation is applied.

    Raise `InputError`, with a message that continues the image's name, if it is unusable.
    """
    from PIL import Image, ImageOps

    if isinstance(source, Path) and source.stat().st_size > _MAX_FILE_BYTES:
        raise InputError(f"is larger than {_MAX_FILE_BYTES / 1e6:.0f} MB; reduce its size")
    contents = source if isinstance(source, bytes) else source.read_bytes()
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(contents)) as image:
            is_reusable = image.format in ("PNG", "JPEG") and max(image.size) <= MAX_TEXTURE_SIDE
            image.draft("RGB", (MAX_TEXTURE_SIDE, MAX_TEXTURE_SIDE))
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise Image.DecompressionBombError
            image.load()
            if is_reusable and not is_photo and not image.mode.startswith("I"):
                return Texture(contents)
            return Texture(_encode_image(ImageOps.exif_transpose(image) if is_photo else image, image.format))
    except Image.DecompressionBombError:
        raise InputError(f"has more than {MAX_IMAGE_PIXELS:,} pixels; reduce its size") from None
    except OSError, ValueError, SyntaxError:
        raise InputError("is damaged or in an unsupported format; save it as PNG or JPEG") from None


def _encode_image(image: Any, source_format: str | None) -> bytes:
    from PIL import Image

    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode == "F":
        image = Image.fromarray(np.rint(255 * np.nan_to_num(np.asarray(image)).clip(0, 1)).astype(np.uint8))
    size = [max(side * MAX_TEXTURE_SIDE // max(*image.size, MAX_TEXTURE_SIDE), 1) for side in image.size]
    image, buffer = image.convert("RGB").resize(size, Image.Resampling.BOX), io.BytesIO()
    options = {"quality": 95, "subsampling": 0} if source_format == "JPEG" else {"compress_level": 1}
    image.save(buffer, "JPEG" if source_format == "JPEG" else "PNG", **options)
    return buffer.getvalue()


def check_texture_count(path: Path, texture_count: int) -> None:
    """Raise `InputError` if `path` references too many images. Call it before any of them is decoded."""
    check_count(path, "textures", texture_count, _MAX_TEXTURE_COUNT)


class TextureLoader:
    """Loads each texture of the file `referrer` once, and logs a warning for each that is unusable."""

    def __init__(self, referrer: Path) -> None:
        self._referrer = referrer
        self._textures: dict[str, Texture | None] = {}

    def load_texture(self, reference: str, find_source: Callable[[], Path | bytes | None]) -> Texture | None:
        """Return the texture named `reference`, or None if that is empty or unusable."""
        if (reference := reference.strip()) and reference not in self._textures:
            self._textures[reference] = None
            try:
                if (source := find_source()) is None or (isinstance(source, Path) and not source.is_file()):
                    raise InputError("is missing; put it beside that file")
                self._textures[reference] = read_texture(source)
            except InputError as error:
                _logger.warning(
                    "%s is drawn without its texture %r, which %s", self._referrer, reference, error
                )
        return self._textures.get(reference)


def apply_color_factor(texture: Texture, color: Vector | None) -> Texture:
    """Return `texture` multiplied by the RGB `color`, from 0 to 1."""
    if color is None:
        return texture
    return replace(texture, factor=tuple(np.nan_to_num(np.asarray(color, float)[:3]).clip(0, 1).tolist()))


def sample_texture(texture: Texture, uv: Array) -> Array:
    """Return the nearest texel's RGB (N, 3), from 0 to 1, at `uv` (N, 2), whose origin is the top left corner."""
    image = texture.decode_image()
    size = np.array(image.shape[1::-1])
    column, row = (np.rint(uv * (size - 1)).astype(int) % size).T
    return image[row, column] / 255


def select_surface(opacity: float = 1.0, metalness: float = 0.0, roughness: float = 1.0) -> int:
    """Return the texture index of the surface kind nearest to a file's material. All values are from 0 to 1.

    An opacity of 0 counts as opaque, because some exporters write the transparency in its place.
    """
    is_shiny = roughness <= _MAX_SHINY_ROUGHNESS
    if 0 < opacity <= _MAX_GLASS_OPACITY:
        return TEXTURE_INDICES["glass"][0]
    if metalness >= _MIN_METALNESS:
        return TEXTURE_INDICES["chrome" if is_shiny else "metal"][0]
    return TEXTURE_INDICES["gloss" if is_shiny else "plain"][0]
