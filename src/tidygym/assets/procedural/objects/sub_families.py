"""The real sizes and masses of procedural objects, and their assignment to splits.

The `test` split differs from `train` and `val` by more than a seed. It has its own sub-families of goods and
vessels, and its own range of a tool's proportions.
"""

import zlib
from dataclasses import dataclass
from functools import cache

import numpy as np

from tidygym.geometry import Array

SPLITS = ("train", "val", "test")
SPEC_COUNT = 10_000
"""Number of distinct sizes of one family in one split."""
_HELD_OUT_FRACTION = 0.25  # the upper part of each of `HEAD_FRACTIONS`, which only `test` has
_SIZE_CORRELATION = 0.6  # weight of the factor that all extents and the mass share


@dataclass(frozen=True)
class SubFamily:
    """A kind of product. Sizes are (x, y, z) in millimetres, (diameter, z) if round, and (x, y) for a tool.

    The size of a mug, pot or pan excludes its handles. `mass_range` is in grams.
    """

    name: str
    min_size: tuple[int, ...]
    max_size: tuple[int, ...]
    mass_range: tuple[int, int]
    is_held_out: bool = False


@dataclass(frozen=True)
class ObjectSpec:
    """The parameters of one object, in metres and kilograms. `head_length` is 0 unless it is a tool."""

    sub_family: str
    size: tuple[float, float, float]
    mass: float
    head_length: float

    @property
    def handle_length(self) -> float:
        return self.size[0] - self.head_length


SUB_FAMILIES: dict[str, tuple[SubFamily, ...]] = {
    "box": (
        SubFamily("tea carton", (65, 52, 105), (80, 66, 140), (50, 110)),
        SubFamily("raisin box", (40, 18, 50), (55, 26, 72), (25, 50)),
        SubFamily("medicine carton", (45, 35, 80), (62, 50, 125), (40, 200)),
        SubFamily("rice box", (105, 40, 150), (135, 55, 195), (400, 600)),
        SubFamily("match box", (53, 36, 15), (75, 52, 26), (20, 35)),
        SubFamily("cereal box", (180, 50, 250), (210, 72, 310), (350, 650)),
        SubFamily("juice carton", (48, 36, 85), (62, 42, 130), (140, 280), True),
        SubFamily("pudding box", (85, 28, 72), (110, 38, 92), (90, 190), True),
        SubFamily("stock cube box", (50, 28, 30), (70, 36, 48), (40, 90), True),
        SubFamily("pasta box", (115, 48, 170), (145, 70, 215), (450, 560), True),
    ),
    "bottle": (
        SubFamily("sauce bottle", (42, 120), (58, 175), (130, 380)),
        SubFamily("medicine bottle", (32, 70), (50, 115), (40, 190)),
        SubFamily("water bottle", (60, 195), (68, 230), (350, 540)),
        SubFamily("wine bottle", (73, 290), (78, 315), (450, 1150)),
        SubFamily("smoothie bottle", (50, 115), (60, 160), (220, 360), True),
        SubFamily("extract bottle", (30, 75), (42, 110), (50, 130), True),
        SubFamily("beer bottle", (58, 215), (64, 240), (300, 600), True),
    ),
    "jar": (
        SubFamily("spice jar", (42, 80), (52, 110), (90, 170)),
        SubFamily("jam jar", (62, 80), (76, 120), (300, 600)),
        SubFamily("portion jar", (40, 38), (46, 52), (60, 95)),
        SubFamily("storage jar", (90, 130), (110, 180), (500, 1100)),
        SubFamily("baby food jar", (50, 62), (62, 95), (150, 290), True),
        SubFamily("olive jar", (56, 120), (70, 155), (320, 560), True),
        SubFamily("cream jar", (45, 35), (62, 52), (60, 160), True),
        SubFamily("pickle jar", (82, 125), (98, 150), (700, 1100), True),
    ),
    "can": (
        SubFamily("soup can", (64, 95), (68, 105), (320, 370)),
        SubFamily("drink can", (65, 112), (67, 123), (340, 380)),
        SubFamily("tuna can", (66, 35), (76, 42), (100, 170)),
        SubFamily("sweetcorn can", (64, 48), (73, 62), (170, 260)),
        SubFamily("bean can", (72, 104), (76, 112), (440, 490), True),
        SubFamily("slim can", (52, 105), (58, 146), (220, 350), True),
        SubFamily("cat food can", (60, 36), (66, 44), (95, 130), True),
        SubFamily("tomato paste can", (52, 38), (56, 72), (85, 170), True),
    ),
    "book": (
        SubFamily("paperback", (195, 126, 16), (216, 140, 36), (190, 480)),
        SubFamily("pocket book", (148, 100, 12), (178, 110, 30), (90, 280)),
        SubFamily("hardback", (222, 145, 24), (242, 165, 46), (420, 900)),
        SubFamily("textbook", (250, 190, 18), (285, 220, 32), (650, 1190)),
        SubFamily("field guide", (180, 112, 20), (205, 130, 40), (280, 620), True),
        SubFamily("gift book", (150, 115, 14), (175, 135, 26), (150, 360), True),
        SubFamily("trade paperback", (225, 148, 16), (235, 156, 34), (290, 620), True),
        SubFamily("cookbook", (240, 180, 18), (270, 210, 30), (600, 1150), True),
    ),
    "cutting_board": (
        SubFamily("bar board", (150, 100, 8), (220, 145, 14), (90, 260)),
        SubFamily("kitchen board", (250, 160, 10), (360, 240, 20), (280, 1000)),
        SubFamily("breakfast board", (220, 130, 8), (255, 160, 16), (160, 400), True),
        SubFamily("baguette board", (330, 110, 12), (420, 150, 20), (300, 750), True),
    ),
    "plate": (
        SubFamily("side plate", (160, 15), (200, 22), (200, 380)),
        SubFamily("saucer", (115, 14), (155, 20), (100, 210)),
        SubFamily("dinner plate", (245, 20), (280, 28), (520, 820)),
        SubFamily("dessert plate", (202, 16), (235, 24), (330, 520), True),
        SubFamily("butter plate", (85, 12), (112, 16), (55, 110), True),
        SubFamily("charger", (290, 18), (320, 26), (750, 1100), True),
    ),
    "bowl": (
        SubFamily("cereal bowl", (140, 52), (170, 72), (240, 430)),
        SubFamily("ramekin", (78, 34), (104, 50), (90, 200)),
        SubFamily("salad bowl", (210, 82), (270, 112), (450, 1100)),
        SubFamily("dip dish", (68, 24), (86, 33), (45, 90)),
        SubFamily("rice bowl", (108, 50), (134, 66), (140, 260), True),
        SubFamily("pasta bowl", (180, 45), (220, 62), (380, 620), True),
        SubFamily("pinch bowl", (66, 30), (90, 42), (45, 110), True),
    ),
    "mug": (
        SubFamily("coffee mug", (76, 86), (88, 105), (250, 390)),
        SubFamily("espresso cup", (52, 46), (64, 62), (70, 130)),
        SubFamily("teacup", (80, 58), (94, 74), (130, 220), True),
        SubFamily("latte mug", (72, 110), (86, 135), (280, 420), True),
        SubFamily("macchiato cup", (62, 52), (72, 70), (100, 170), True),
    ),
    "pot": (
        SubFamily("milk pot", (125, 65), (160, 90), (320, 600)),
        SubFamily("casserole", (180, 85), (220, 115), (700, 1190)),
        SubFamily("cocotte", (98, 45), (122, 60), (280, 520), True),
        SubFamily("soup pot", (162, 95), (200, 140), (600, 1100), True),
    ),
    "pan": (
        SubFamily("egg pan", (120, 25), (160, 34), (220, 420)),
        SubFamily("frying pan", (200, 38), (260, 50), (550, 1050)),
        SubFamily("omelette pan", (162, 30), (198, 42), (380, 620), True),
        SubFamily("crepe pan", (230, 20), (280, 26), (550, 950), True),
    ),
    "tray": (
        SubFamily("drawer tray", (310, 150, 22), (390, 185, 36), (280, 560)),
        SubFamily("pen tray", (190, 80, 16), (235, 100, 24), (90, 200)),
        SubFamily("serving tray", (350, 230, 20), (430, 290, 32), (420, 850)),
        SubFamily("sandwich tray", (340, 150, 18), (420, 200, 28), (300, 620), True),
        SubFamily("towel tray", (175, 82, 15), (220, 105, 22), (90, 200), True),
        SubFamily("baking tray", (330, 225, 16), (400, 280, 26), (400, 800), True),
    ),
    "spoon": (
        SubFamily("tablespoon", (180, 36), (210, 45), (35, 65)),
        SubFamily("teaspoon", (115, 24), (145, 31), (20, 30)),
        SubFamily("serving spoon", (235, 48), (290, 60), (60, 120)),
    ),
    "fork": (
        SubFamily("table fork", (180, 22), (210, 28), (35, 60)),
        SubFamily("cake fork", (120, 16), (155, 21), (20, 30)),
        SubFamily("serving fork", (225, 30), (270, 38), (60, 110)),
    ),
    "knife": (
        SubFamily("utility knife", (210, 20), (250, 30), (60, 110)),
        SubFamily("paring knife", (160, 15), (200, 20), (30, 65)),
        SubFamily("chef's knife", (280, 38), (330, 48), (140, 240)),
    ),
    "whisk": (
        SubFamily("balloon whisk", (230, 52), (300, 70), (70, 150)),
        SubFamily("bar whisk", (150, 32), (205, 45), (25, 60)),
    ),
    "ladle": (
        SubFamily("gravy ladle", (170, 52), (220, 66), (50, 100)),
        SubFamily("soup ladle", (260, 76), (320, 90), (100, 190)),
    ),
    "peeler": (
        SubFamily("Y peeler", (115, 52), (150, 66), (25, 70)),
        SubFamily("straight peeler", (150, 18), (185, 26), (30, 75)),
    ),
    "spatula": (
        SubFamily("cookie spatula", (180, 48), (235, 62), (35, 70)),
        SubFamily("turner", (270, 68), (330, 85), (65, 140)),
    ),
    "hammer": (
        SubFamily("stubby hammer", (160, 72), (215, 95), (220, 380)),
        SubFamily("claw hammer", (270, 100), (330, 128), (420, 700)),
    ),
    "scissors": (
        SubFamily("household scissors", (165, 58), (215, 74), (50, 110)),
        SubFamily("craft scissors", (110, 46), (145, 58), (20, 45)),
    ),
    "shovel": (
        SubFamily("trowel", (270, 62), (325, 85), (160, 290)),
        SubFamily("potting trowel", (175, 40), (235, 58), (60, 140)),
    ),
}
HEAD_FRACTIONS = {
    "spoon": (0.24, 0.35),
    "fork": (0.24, 0.35),
    "knife": (0.44, 0.6),
    "whisk": (0.46, 0.6),
    "ladle": (0.46, 0.6),
    "peeler": (0.28, 0.42),
    "spatula": (0.44, 0.6),
    "hammer": (0.16, 0.28),
    "scissors": (0.5, 0.64),
    "shovel": (0.5, 0.64),
}
"""For each tool family, the range of the head's length as a fraction of the total length."""


def list_sub_families(category: str, split: str) -> list[SubFamily]:
    """Return the sub-families of `category` in `split`. Tools have the same ones in every split."""
    is_held_out = split == "test" and category not in HEAD_FRACTIONS
    return [entry for entry in SUB_FAMILIES[category] if entry.is_held_out == is_held_out]


def get_spec(category: str, split: str, index: int) -> ObjectSpec:
    """Return the parameters of object `index`. Consecutive indices cycle through the sub-families."""
    sub_families, row_index = list_sub_families(category, split), index % SPEC_COUNT
    x, y, z, mass, head_length = _compute_spec_table(category, split)[:, row_index].tolist()
    return ObjectSpec(sub_families[row_index % len(sub_families)].name, (x, y, z), mass, head_length)


def get_spec_sizes(category: str, split: str) -> Array:
    """Return `ObjectSpec.size` (3, `SPEC_COUNT`) by index, so that a caller can filter without building shapes."""
    return _compute_spec_table(category, split)[:3]


@cache
def _compute_spec_table(category: str, split: str) -> Array:
    """Return the rows x, y, z, mass and head length (5, `SPEC_COUNT`)."""
    sub_families = list_sub_families(category, split)
    rng = np.random.default_rng([zlib.crc32(category.encode()), SPLITS.index(split)])
    lows = np.array([(*entry.min_size, entry.mass_range[0]) for entry in sub_families]) / 1000
    highs = np.array([(*entry.max_size, entry.mass_range[1]) for entry in sub_families]) / 1000
    lows, highs = (bounds[np.arange(SPEC_COUNT) % len(sub_families)].T for bounds in (lows, highs))
    fractions = _SIZE_CORRELATION * rng.random(SPEC_COUNT) + (1 - _SIZE_CORRELATION) * rng.random(lows.shape)
    *size, mass = lows + fractions * (highs - lows)
    zeros = np.zeros(SPEC_COUNT)
    if category not in HEAD_FRACTIONS:
        return np.array([size[0], size[-2], size[-1], mass, zeros])
    low, high = HEAD_FRACTIONS[category]
    boundary = high - _HELD_OUT_FRACTION * (high - low)
    head_fractions = rng.uniform(*((boundary, high) if split == "test" else (low, boundary)), SPEC_COUNT)
    return np.array([*size, zeros, mass, head_fractions * size[0]])
