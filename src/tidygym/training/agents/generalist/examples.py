"""A labelled layout, and files of them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from tidygym.geometry import Array
from tidygym.io.files import replacing

OBJECT_COLUMN, VALID_COLUMN, COST_COLUMN, UPRIGHT_COLUMN = range(4)
LABEL_SIZE = 4


@dataclass(frozen=True, eq=False)
class Example:
    """The features of N objects and M destinations, and the expert's labels for `instruction`, a 0-d string array.

    `is_valid` and `costs` are (N, M), and `must_stand` (N,). Each row of `placements` and `grasps` is a label, with
    the columns above, followed by a candidate's features.

    The last three fields let other instructions be sampled for the same layout: see `relabelling`.
    """

    instruction: Array
    objects: Array
    destinations: Array
    pairs: Array
    is_valid: Array
    costs: Array
    must_stand: Array
    placements: Array
    grasps: Array
    selector_matches: Array
    destination_masks: Array
    can_stand: Array


def write_examples(path: Path, examples: Sequence[Example]) -> None:
    arrays = {f"{i}.{f.name}": getattr(e, f.name) for i, e in enumerate(examples) for f in fields(Example)}
    with replacing(path) as temporary_path:
        np.savez(temporary_path, **arrays)


def read_examples(path: Path) -> list[Example]:
    with np.load(path) as arrays:
        names = [f.name for f in fields(Example)]
        return [Example(*(arrays[f"{i}.{n}"] for n in names)) for i in range(len(arrays) // len(names))]
