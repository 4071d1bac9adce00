"""Identify training data by content, so that a run is resumed only on the data that it started with."""

from collections.abc import Iterable
from dataclasses import dataclass

from tidygym.datasets.labelled_images import compute_image_digest
from tidygym.datasets.labelled_scans import LabelledScan
from tidygym.errors import InputError
from tidygym.io.digests import compute_digest, format_digests
from tidygym.sample import Sample


@dataclass(frozen=True)
class DatasetFingerprint:
    """`digest` covers the inputs, labels and order of a data set. `item_digests` lists the digest of each input."""

    digest: str
    item_digests: str
    item_count: int
    label_count: int

    @classmethod
    def from_samples(cls, samples: Iterable[Sample]) -> DatasetFingerprint:
        return cls._from_items(
            (
                compute_image_digest(sample),
                len(sample.objects),
                [sample.frame.depth, sample.instances, sample.affordances, sample.groups, sample.moves]
                + [(item.id, item.category, item.box) for item in sample.objects],
            )
            for sample in samples
        )

    @classmethod
    def from_scans(cls, scans: Iterable[LabelledScan]) -> DatasetFingerprint:
        return cls._from_items(
            (
                item.compute_digest(),
                len(item.boxes),
                [item.scan.points, item.scan.known_pose, item.boxes, item.ignored_boxes],
            )
            for item in scans
        )

    @classmethod
    def _from_items(cls, items: Iterable[tuple[str, int, object]]) -> DatasetFingerprint:
        """Each of `items` is an input's digest, its label count and its other contents."""
        rows = [(digest, count, compute_digest(contents)) for digest, count, contents in items]
        if not (label_count := sum(count for _, count, _ in rows)):
            raise InputError(
                f"the {len(rows)} training items in --data have no labels; add labels, or pass `--split all` if only "
                "held-out items have any"
            )
        return cls(
            compute_digest(rows), format_digests(digest for digest, *_ in rows), len(rows), label_count
        )
