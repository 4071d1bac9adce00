"""Convert an instruction to indices into the network's word table."""

import re
from collections.abc import Mapping

PADDING_INDEX, UNKNOWN_INDEX = 0, 1
RESERVED_WORDS = ("<padding>", "<unknown>")
MAX_WORDS = 96
"""The length of the network's input. At least two of its entries are padding."""


def split_words(text: str) -> list[str]:
    """Return the lower-case words and the punctuation marks of `text`."""
    return re.findall(r"[^\W_]+|[,.;!]", text.lower())


def encode_words(text: str, word_indices: Mapping[str, int]) -> list[int]:
    """Return the index of each word of `text`. A regular plural that `word_indices` lacks has that of its singular."""
    forms = ((word, word.removesuffix("s"), word.removesuffix("es")) for word in split_words(text))
    return [next((word_indices[f] for f in form if f in word_indices), UNKNOWN_INDEX) for form in forms]
