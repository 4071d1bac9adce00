"""Procedural printed matter: packaging, labels, book covers and pictures.

Each function returns an image (H, W, 4) uint8. Its fourth channel is the weight with which the face's colour
multiplies the other three, so that the background has the face's colour and the lettering keeps its own.
"""

import colorsys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from tidygym.geometry import Array, Vector
from tidygym.render.surface_patterns import Rng, sample_fractal_noise

type Ink = tuple[int, int, int, int]
type Region = tuple[float, float, float, float]
"""Left, top, right and bottom, as fractions of the image."""

_SIDE = 192
_WHITE, _BLACK, _DARK_FACE_COLOR = (244, 242, 234, 0), (24, 22, 26, 0), (130, 130, 130, 255)
_CONSONANTS, _VOWELS = "bcdfhllmnrrssttv", "aaeeiou"
_FONT_NAMES = (
    "DejaVuSans-Bold", "DejaVuSans-BoldOblique", "DejaVuSans", "DejaVuSerif-Bold",
    "STIXGeneralBolIta", "STIXGeneralBol",
)  # fmt: skip
_FONT_SIZE = 40
_DISC = (np.hypot(*np.ogrid[-64:65, -64:65]) < 64) * np.uint8(255)


@cache
def _load_font(name: str) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Return one of Matplotlib's fonts, without importing it, or else Pillow's own."""
    spec = find_spec("matplotlib")
    path = Path((spec and spec.origin) or "").parent / "mpl-data/fonts/ttf" / f"{name}.ttf"
    if not path.is_file():
        return ImageFont.load_default(_FONT_SIZE)
    return ImageFont.truetype(path, _FONT_SIZE, layout_engine=ImageFont.Layout.BASIC)


def _resize_image(image: Array, target: Array) -> Array:
    return np.asarray(Image.fromarray(image).resize(target.shape[1::-1], Image.Resampling.HAMMING))


class _Canvas:
    def __init__(self, rng: Rng, width: int = _SIDE, height: int = _SIDE) -> None:
        self.rng, self.image = rng, np.full((height, width, 4), 255, np.uint8)

    def sample_ink(self) -> Ink:
        """Return a saturated colour. Warm hues are the most likely, as on food packaging."""
        rng = self.rng
        hue = rng.uniform(-0.03, 0.16) % 1 if rng.random() < 0.55 else rng.random()
        red, green, blue = colorsys.hsv_to_rgb(hue, rng.uniform(0.55, 0.95), rng.uniform(0.5, 0.95))
        return int(255 * red), int(255 * green), int(255 * blue), 0

    def choose_ink(self, *inks: Ink) -> Ink:
        return inks[self.rng.integers(len(inks))]

    def crop_region(self, region: Region) -> Array:
        height, width = self.image.shape[:2]
        left, top, right, bottom = np.multiply(region, (width, height, width, height)).astype(int).tolist()
        return self.image[top : max(bottom, top + 1), left : max(right, left + 1)]

    def draw_mask(self, region: Region, mask: Array, ink: Vector) -> None:
        """Blend `ink`, one colour or an image of the size of `region`, through the uint8 `mask`, stretched to fit."""
        pixels = self.crop_region(region)
        coverage = _resize_image(mask, pixels)[..., None] / np.float32(255)
        pixels[:] = pixels + coverage * (np.asarray(ink, np.float32) - pixels)

    def draw_panel(self, region: Region, ink: Vector, is_oval: bool = False) -> None:
        if is_oval:
            self.draw_mask(region, _DISC, ink)
        else:
            self.crop_region(region)[:] = ink

    def draw_words(self, region: Region, ink: Ink, syllable_count: int) -> None:
        """Draw random syllables that fill `region`."""
        rng = self.rng
        text = "".join(
            _CONSONANTS[int(a * len(_CONSONANTS))]
            + _VOWELS[int(b * len(_VOWELS))]
            + " " * (c < 0.06 * syllable_count)
            for a, b, c in rng.random((syllable_count, 3)).tolist()
        ).strip()
        text = text.upper() if rng.random() < 0.45 else text.title()
        font = _load_font(_FONT_NAMES[rng.integers(len(_FONT_NAMES))])
        mask = Image.new("L", (int(font.getlength(text)) + 8, _FONT_SIZE))
        ImageDraw.Draw(mask).text((4, 0.88 * _FONT_SIZE), text, 255, font, "ls")
        self.draw_mask(region, np.asarray(mask), ink)

    def draw_small_print(self, region: Region, ink: Ink, line_height: int = 5) -> None:
        """Draw lines of illegible words, `line_height` texels apart."""
        rng, (height, width) = self.rng, self.crop_region(region).shape[:2]
        line_count = height // line_height + 1
        is_word = (rng.random((line_count, width)) > 0.12) & (
            np.arange(width) < width * rng.uniform(0.6, 1.2, (line_count, 1))
        )
        rows = np.arange(height)
        strokes = is_word[rows // line_height] * (rows % line_height < 0.6 * line_height)[:, None]
        self.draw_mask(region, (strokes * rng.integers(60, 256, (height, width))).astype(np.uint8), ink)

    def draw_barcode(self, left: float, top: float) -> None:
        self.draw_panel((left, top, left + 0.22, top + 0.12), _WHITE)
        bars = np.uint8(255) * (self.rng.random((1, 30)) < 0.55)
        self.draw_mask((left + 0.02, top + 0.015, left + 0.2, top + 0.1), bars, _BLACK)

    def draw_photo(self, region: Region, is_oval: bool = False) -> None:
        """Draw shaded, overlapping blobs on a cloudy backdrop, which resemble a photo of food or of a landscape."""
        rng, side = self.rng, 96
        noise = sample_fractal_noise(rng, side, 1.4)[..., None]
        blend = np.clip(np.linspace(0, 1, side, dtype=np.float32)[:, None, None] + 0.2 * noise, 0, 1)
        backdrop = (
            self.choose_ink(_WHITE, self.sample_ink()),
            self.choose_ink(_BLACK, _WHITE, self.sample_ink()),
        )
        sky, ground = np.array(backdrop, np.float32)[:, :3]
        photo = Image.fromarray((sky + blend * (ground - sky)).astype(np.uint8))
        inks, radius = np.array([self.sample_ink(), self.sample_ink()])[:, :3], rng.uniform(5, 20)
        for x, y, aspect, selector in rng.random((int(160 / radius), 4)).tolist():
            for size, gain in ((1.0, 0.5), (0.85, 0.85), (0.5, 1.1)):
                center = side * np.array([0.15 + 0.7 * x, 0.25 + 0.6 * y]) + size * radius / 3
                half_axes = size * radius * np.array([0.5 + 0.6 * aspect, 1.0 - 0.5 * aspect])
                color = tuple(np.minimum(gain * inks[int(selector > 0.7)], 255).astype(int).tolist())
                ImageDraw.Draw(photo).ellipse([*center - half_axes, *center + half_axes], color)
        pixels = np.clip(np.asarray(photo.filter(ImageFilter.SMOOTH)) * (1 + 0.09 * noise[::-1]), 0, 255)
        pixels = _resize_image(pixels.astype(np.uint8), self.crop_region(region))
        self.draw_panel(region, np.pad(pixels, ((0, 0), (0, 0), (0, 1))), is_oval)

    def draw_swoosh(self, level: float, ink: Ink) -> None:
        """Fill the image beyond a wave at the height `level`, up to the nearer of its top and bottom edges."""
        amplitude, phase = self.rng.uniform(0, 0.08) * (self.rng.random() < 0.7), 7 * self.rng.random()
        coordinates = np.linspace(0, 1, _SIDE, dtype=np.float32)
        distance = coordinates[:, None] - level - amplitude * np.sin(2 * np.pi * coordinates + phase)
        coverage = np.clip(0.5 + distance * _SIDE * np.sign(level - 0.5), 0, 1)
        self.draw_mask((0, 0, 1, 1), (255 * coverage).astype(np.uint8), ink)


def _generate_packaging(rng: Rng) -> Array:
    """Return the front of a carton or the label of a can: bands, a brand name, a photo, small print and badges."""
    canvas = _Canvas(rng)
    for level in (rng.uniform(0.05, 0.3), rng.uniform(0.6, 0.92)):
        if rng.random() < 0.7:
            canvas.draw_swoosh(level, canvas.choose_ink(_WHITE, _DARK_FACE_COLOR, canvas.sample_ink()))
    left, top = rng.uniform(0.06, 0.35), rng.uniform(0.42, 0.52)
    if rng.random() < 0.8:
        canvas.draw_photo(
            (left, top, left + rng.uniform(0.45, 0.62), rng.uniform(0.8, 0.92)), rng.random() < 0.6
        )
    else:
        canvas.draw_panel((0.1, top, 0.9, 0.84), _WHITE)
        canvas.draw_small_print((0.13, top + 0.02, 0.87, 0.82), _BLACK)
        canvas.draw_barcode(0.66, 0.86)
    margin, top = rng.uniform(0.08, 0.22), rng.uniform(0.08, 0.16)
    panel_ink, text_ink = rng.permutation(
        [_WHITE, canvas.choose_ink(_BLACK, *[canvas.sample_ink()] * 2)]
    ).tolist()
    if rng.random() < 0.6:
        canvas.draw_panel(
            (margin - 0.06, top - 0.05, 1.06 - margin, top + 0.22), panel_ink, rng.random() < 0.5
        )
    canvas.draw_words((margin, top, 1 - margin, top + 0.2), text_ink, int(rng.integers(2, 4)))
    canvas.draw_words((0.2, top + 0.22, 0.8, top + 0.3), canvas.choose_ink(_WHITE, _BLACK), 6)
    canvas.draw_small_print((0.08, 0.92, 0.55, 0.98), canvas.choose_ink(_WHITE, _BLACK))
    for x, y in rng.uniform((0.02, 0.45), (0.8, 0.8), (rng.integers(3), 2)).tolist():
        canvas.draw_panel((x, y, x + 0.18, y + 0.14), canvas.sample_ink(), is_oval=True)
        canvas.draw_words((x + 0.03, y + 0.03, x + 0.15, y + 0.12), _WHITE, 1)
    return canvas.image


def _generate_cover(rng: Rng) -> Array:
    """Return a book cover: a title, an author and usually an illustration."""
    canvas, layout = _Canvas(rng), rng.random()
    if layout < 0.25:
        canvas.draw_photo((0, 0.3 * (layout < 0.15), 1, 1))
    elif layout < 0.75:
        canvas.draw_photo((0.16, 0.42, 0.84, 0.82), layout < 0.35)
    if rng.random() < 0.4:
        canvas.draw_panel((0, 0.07, 1, 0.34), _DARK_FACE_COLOR)
    ink = canvas.choose_ink(_WHITE, _WHITE, _BLACK, (214, 180, 90, 0))
    for top in (0.1, 0.21)[: rng.integers(1, 3)]:
        margin = rng.uniform(0.1, 0.25)
        canvas.draw_words((margin, top, 1 - margin, top + 0.11), ink, int(rng.integers(3, 6)))
    canvas.draw_words((0.25, 0.87, 0.75, 0.93), ink, 6)
    return canvas.image


def _generate_spine(rng: Rng) -> Array:
    """Return a book's spine, with its length along u."""
    canvas = _Canvas(rng, 256, 48)
    ink = canvas.choose_ink(_WHITE, _WHITE, _BLACK, (214, 180, 90, 0))
    if rng.random() < 0.4:
        canvas.draw_panel(
            (rng.uniform(0.65, 0.88), 0, 1, 1), canvas.choose_ink(_DARK_FACE_COLOR, canvas.sample_ink())
        )
    title_end, margin = rng.uniform(0.45, 0.62), rng.uniform(0.15, 0.3)
    canvas.draw_words((0.08, margin, title_end, 1.05 - margin), ink, int(rng.integers(4, 9)))
    canvas.draw_words((title_end + 0.05, 0.35, 0.85, 0.7), ink, 5)
    canvas.draw_panel((0.9, 0.3, 0.95, 0.7), ink, rng.random() < 0.5)
    return canvas.image


def _generate_print(rng: Rng) -> Array:
    """Return a tile of scattered panels, words and one photo, for surfaces that are seen from afar."""
    canvas = _Canvas(rng)
    for index, (x, y, width, height) in enumerate(
        rng.uniform((0, 0, 0.15, 0.08), (0.7, 0.8, 0.3, 0.2), (9, 4))
    ):
        if index == 0:
            canvas.draw_photo((x, y, x + 0.3, y + 0.2))
        elif index < 4:
            ink = canvas.choose_ink(_DARK_FACE_COLOR, _WHITE, canvas.sample_ink())
            canvas.draw_panel((x, y, x + width, y + height), ink, rng.random() < 0.4)
        else:
            canvas.draw_words((x, y, x + 0.3, y + height / 2), canvas.choose_ink(_WHITE, _BLACK), 4)
    return canvas.image


def _generate_text(rng: Rng) -> Array:
    canvas = _Canvas(rng, 128, 128)
    canvas.draw_words((0.05, 0.05, 0.95, 0.35), _BLACK, 3)
    canvas.draw_small_print((0.05, 0.45, 0.95, 0.95), _BLACK, 8)
    return canvas.image


def _generate_picture(rng: Rng) -> Array:
    canvas = _Canvas(rng)
    canvas.draw_panel((0, 0, 1, 1), _WHITE)
    margin = float(rng.choice([0, 0.08, 0.15]))
    canvas.draw_photo((margin, margin, 1 - margin, 1 - margin))
    return canvas.image


def _generate_outdoors(rng: Rng) -> Array:
    """Return the overexposed view through a window: sky above foliage."""
    noise = sample_fractal_noise(rng, _SIDE, 1.3)[..., None]
    foliage = np.clip(8 * (np.linspace(-0.6, 0.4, _SIDE)[:, None, None] + 0.1 * noise), 0, 1)
    sky, leaves = np.array([228, 240, 255, 0]), np.array([165, 195, 140, 0]) * (1 + 0.1 * noise[::-1])
    return np.clip(sky + foliage * (leaves - sky), 0, 255).astype(np.uint8)


GENERATORS = {
    "print": _generate_print,
    "text": _generate_text,
    "outdoors": _generate_outdoors,
    "picture": _generate_picture,
    "packaging": _generate_packaging,
    "label": _generate_packaging,
    "cover": _generate_cover,
    "spine": _generate_spine,
}
