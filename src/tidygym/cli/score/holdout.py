"""Iterate over the items to score, excluding those that the model was trained on."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from tidygym.cli.report import Report, show_progress
from tidygym.errors import InputError


def iter_with_progress(label: str, items: Any) -> Iterator[Any]:
    """Yield `items`, a sized iterable, with a progress bar."""
    with show_progress(label, len(items)) as update_progress:
        for count, item in enumerate(items, 1):
            yield item
            update_progress(count)


class HoldoutFilter:
    """Excludes training items by content digest, unless `split` is "train".

    `records` holds the list of training item digests of each model under test, or None if it has no such list.
    """

    def __init__(self, split: str | None, records: Sequence[str | None]) -> None:
        self._is_training_split = split == "train"
        self.has_unrecorded_model = None in records
        self.digests = {digest for record in records for digest in (record or "").split()}
        self._excluded_count = 0

    def filter_items[T](self, items: Iterable[T], get_digests: Callable[[T], Iterable[str]]) -> Iterator[T]:
        """Yield the `items` that have no training digest. Raise `InputError` if none remains."""
        item_count = 0
        for item in items:
            item_count += 1
            if self._is_training_split or not self.digests or self.digests.isdisjoint(get_digests(item)):
                yield item
            else:
                self._excluded_count += 1
        if item_count == self._excluded_count:
            raise InputError(
                f"the model was trained on all {item_count} selected items, so they cannot test it; score other "
                "data, select other items with `--split all`, or measure the fit with `--split train`"
            )

    def annotate_report(self, report: Report) -> Report:
        """Add `excluded_training_items` and `held_out`, which is None if a model does not list its items."""
        is_held_out, notes = True, list(report.notes)
        if self._excluded_count:
            notes.append(f"Excluded {self._excluded_count} items that the model was trained on.")
        if self._is_training_split:
            is_held_out = False
            notes.append("These are results on the training split, not test results.")
        elif self.has_unrecorded_model:
            notes.append("The model does not list its training items, so they could not be excluded.")
        data = {
            "excluded_training_items": self._excluded_count,
            "held_out": None if is_held_out and self.has_unrecorded_model else is_held_out,
        }
        return replace(report, data=report.data | data, notes=notes)
