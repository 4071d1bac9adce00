"""Infer an object's category from the words in its name."""

import re

from tidygym.assets.procedural.objects import OBJECT_FAMILIES

_CATEGORY_WORDS = {name: name for name in (*reversed(OBJECT_FAMILIES), "can", "cup", "packet", "ball")} | {
    "toy": "toy|lego",
    "fruit": "fruit|apple|banana|lemon|orange|peach|pear|plum|strawberry",
}
"""The pattern of the words that select each category, in order of priority."""


def infer_object_category(file_name: str) -> str:
    """Return the object category that occurs as a word in `file_name`, or "object"."""
    words = "_".join(re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", file_name)).lower()
    matches = (
        name for name, word in _CATEGORY_WORDS.items() if re.search(f"(^|_)({word})(e?s)?(_|$)", words)
    )
    return next(matches, "object")
