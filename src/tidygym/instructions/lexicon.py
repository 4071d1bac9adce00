"""The phrases of the instruction grammar. A leading `*` marks one that only the test split uses."""

from enum import StrEnum

from tidygym.shape import CATEGORIES


class Symbol(StrEnum):
    """The terminal symbols. Each is one letter, so that a sentence can be matched by a regular expression."""

    PUT = "V"
    STAND = "U"
    GOES = "W"
    STANDS = "X"
    UPRIGHT = "R"
    DETERMINER = "D"
    SIZE = "Z"
    COLOR = "C"
    NOUN = "N"
    EVERYTHING = "E"
    ON = "P"
    LEVEL = "L"
    SIDE = "S"
    SHELF = "H"
    FURNITURE = "F"
    WITH = "I"
    OTHER = "T"
    VERTICAL = "B"
    PRONOUN = "M"
    HOME = "Y"
    TIDY_UP = "Q"
    AND = "A"
    REMARK = "K"


_NOUN_SYNONYMS = {
    "box": ("carton",),
    "can": ("*tin",),
    "mug": ("*coffee mug",),
    "book": ("*volume",),
    "bottle": ("*flask",),
    "jar": ("*glass jar",),
    "object": ("thing", "*item"),
}
_IRREGULAR_PLURALS = {"box": "boxes", "knife": "knives", "scissors": "pairs of scissors"}


def _list_nouns(category: str, is_single: bool) -> tuple[str, ...]:
    nouns = (category.replace("_", " "), *_NOUN_SYNONYMS.get(category, ()))
    return nouns if is_single else tuple(_IRREGULAR_PLURALS.get(noun, f"{noun}s") for noun in nouns)


type Meaning = str | tuple[str, bool] | None
PHRASES: dict[tuple[Symbol, Meaning], tuple[str, ...]] = {
    (Symbol.PUT, None): ("put", "place", "store", "*set", "*stow", "*find room for", "*i want"),
    (Symbol.STAND, None): ("stand",),
    (Symbol.GOES, "single"): ("goes", "belongs", "should go", "*needs to go", "*must end up"),
    (Symbol.GOES, "plural"): ("go", "belong", "should go", "*need to go", "*must end up"),
    (Symbol.STANDS, None): ("should stand", "*must stand"),
    (Symbol.UPRIGHT, None): ("upright", "*standing up", "*on end"),
    (Symbol.DETERMINER, "single"): ("the", "*that"),
    (Symbol.DETERMINER, "plural"): ("the", "all the", "*those", "*all of the"),
    (Symbol.SIZE, "small"): ("small", "*little"),
    (Symbol.SIZE, "large"): ("large", "big", "*bigger"),
    **{(Symbol.COLOR, color): (color,) for color in ("red", "yellow", "green", "blue")},
    **{(Symbol.NOUN, (name, flag)): _list_nouns(name, flag) for name in CATEGORIES for flag in (False, True)},
    (Symbol.EVERYTHING, None): ("everything", "*it all"),
    (Symbol.ON, None): ("on", "*in"),
    (Symbol.LEVEL, "top"): ("top", "upper", "*higher", "*highest"),
    (Symbol.LEVEL, "bottom"): ("bottom", "lower", "*lowest"),
    (Symbol.SIDE, "left"): ("left", "*left hand"),
    (Symbol.SIDE, "right"): ("right", "*right hand"),
    (Symbol.SHELF, None): ("shelf", "*compartment"),
    (Symbol.FURNITURE, None): ("bookcase", "unit", "*shelving"),
    (Symbol.WITH, None): ("with", "next to", "*beside", "*together with"),
    (Symbol.OTHER, None): ("other",),
    (Symbol.VERTICAL, "below"): ("below", "one shelf below", "*underneath"),
    (Symbol.VERTICAL, "above"): ("above", "one shelf above", "*one level above"),
    (Symbol.HOME, None): (
        "where it belongs",
        "back where it belongs",
        "in its place",
        "with its own kind",
        "*where it goes",
        "*back in its proper place",
    ),
    (Symbol.TIDY_UP, None): ("tidy up", "tidy the room", "*clean up", "*straighten things up"),
    (Symbol.AND, None): (", and", ", then", ";", ".", "*. also ,", "*. after that ,"),
    (Symbol.REMARK, "rest"): ("leave the rest", "leave everything else alone", "*do not touch anything else"),
    (Symbol.REMARK, "doors"): ("close the doors", "close what you open", "*leave nothing open"),
}
"""The phrases of each symbol and meaning, from which instructions are sampled."""

ALTERNATIVES: dict[tuple[Symbol, Meaning], tuple[str, ...]] = {
    (Symbol.PUT, None): ("move", "take", "bring"),
    (Symbol.STAND, None): ("stand up",),
    (Symbol.UPRIGHT, None): ("up", "standing"),
    (Symbol.DETERMINER, "single"): ("a", "an", "this", "my"),
    (Symbol.DETERMINER, "plural"): ("these",),
    (Symbol.DETERMINER, "every"): ("all", "every", "each", "any"),
    (Symbol.SIZE, "small"): ("smaller",),
    (Symbol.SIZE, "large"): ("larger",),
    (Symbol.ON, None): ("onto", "on to", "into", "to", "of", "at"),
    (Symbol.SHELF, None): ("shelves",),
    (Symbol.FURNITURE, None): ("bookshelf", "side"),
    (Symbol.OTHER, None): ("others",),
    (Symbol.VERTICAL, "below"): ("under", "beneath"),
    (Symbol.PRONOUN, None): ("it", "them"),
    (Symbol.HOME, None): ("where they belong", "back where they belong", "away"),
    (Symbol.AND, None): ("and", "then", ",", "!"),
}
"""Further phrases that are understood, but never sampled."""
