"""The rules of an instruction as an array, for policies that read no language."""

from collections.abc import Sequence

import numpy as np

from tidygym.geometry import Array
from tidygym.instructions import MAX_RULES
from tidygym.rules import COLORS, LEVELS, RELATIONS, SIDES, SIZES, Rule
from tidygym.shape import CATEGORIES

RULE_ROW_SIZE = 9


def encode_rules(rules: Sequence[Rule]) -> Array:
    """Return a row (`MAX_RULES`, `RULE_ROW_SIZE`) for each of `rules`. An absent value or row is -1.

    The columns are the indices of the relation, category, colour, size, level, side and anchor, and then the flags
    `is_single` and `is_upright`.
    """
    rows = np.full((MAX_RULES, RULE_ROW_SIZE), -1, np.float32)
    for row, rule in zip(rows, rules, strict=False):
        selector, destination = rule.selector, rule.destination
        columns: tuple[tuple[str | None, Sequence[str]], ...] = (
            (destination.relation, RELATIONS),
            (selector.category, CATEGORIES),
            (selector.color, COLORS),
            (selector.size, SIZES),
            (destination.level, LEVELS),
            (destination.side, SIDES),
            (destination.anchor, CATEGORIES),
        )
        indices = [-1 if value is None else values.index(value) for value, values in columns]
        row[:] = *indices, selector.is_single, rule.is_upright
    return rows
