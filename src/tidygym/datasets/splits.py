"""Select a split of labelled data. Data without splits of its own is partitioned by item name."""

import hashlib
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path

from tidygym.datasets.formats.native import Dataset

_HOLDOUT_INTERVAL = 4


def is_held_out(name: str) -> bool:
    """Return True for about a quarter of all names. The result depends on `name` alone."""
    normalized_name = unicodedata.normalize("NFC", name)  # macOS stores accented file names decomposed
    return hashlib.sha256(normalized_name.encode(errors="replace")).digest()[0] % _HOLDOUT_INTERVAL == 0


def select_split[T](
    items: Sequence[T], split: str | None, get_name: Callable[[T], str], is_legacy_split: bool = False
) -> list[T]:
    """Return the `items` of `split`. `val` and `test` are both the held-out items; None and `all` are every item.

    `train` is every item if all are held out, as can happen to one or two. With `is_legacy_split` it is every
    item too, as in tidygym 0.1.0.
    """
    if split in (None, "all") or (is_legacy_split and split == "train"):
        return list(items)
    selected = [item for item in items if is_held_out(get_name(item)) != (split == "train")]
    return list(items) if split == "train" and not selected else selected


def open_native_split(directory: Path, split: str | None, is_legacy_split: bool = False) -> Dataset:
    """Return `split` of a native data set. None selects `test`, or all of a data set that has no splits."""
    dataset = Dataset(directory)
    if dataset.header.get("unsplit"):
        dataset.files = select_split(
            dataset.files, split, lambda path: path.name.partition(".")[0], is_legacy_split
        )
        return dataset
    return dataset if split == "all" else Dataset(directory, split or "test")


def list_declared_splits(split: str | None) -> list[str]:
    """Return the splits of a partitioned data set that can serve as `split`, best first. The default is `test`.

    YOLO's and COCO's test splits are optional, and their tools then report on `val`.
    """
    return [split] if split in ("train", "val") else ["test", "val"]
