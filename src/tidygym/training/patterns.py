"""Train the pattern classifier. This does not require torch."""

from collections.abc import Iterable, Iterator

import numpy as np

from tidygym.assets.materials import Rng, sample_uniform
from tidygym.geometry import Array
from tidygym.perception.patterns.classifier import PatternClassifier
from tidygym.perception.patterns.truncation import correct_truncated_boxes
from tidygym.sample import Sample

_SYNTHETIC_GROUPS_PER_PATTERN = 400


def train_patterns(samples: Iterable[Sample], seed: int) -> tuple[PatternClassifier, int]:
    """Return the fitted classifier and the number of training groups.

    The groups of `samples` are supplemented with synthetic ones, which vary more than the procedural books.
    """
    rng, examples = np.random.default_rng(seed), []
    for sample in samples:
        boxes = np.array([instance.box for instance in sample.objects], float)
        instance_ids = [instance.id for instance in sample.objects]
        image_size = (sample.frame.intrinsics.width, sample.frame.intrinsics.height)
        examples += [
            (
                correct_truncated_boxes(
                    boxes, np.flatnonzero(np.isin(instance_ids, group.members)), image_size
                ),
                group.pattern,
            )
            for group in sample.groups
        ]
    examples += [
        example for _ in range(_SYNTHETIC_GROUPS_PER_PATTERN) for example in _sample_synthetic_groups(rng)
    ]
    return PatternClassifier.fit(*zip(*examples, strict=True)), len(examples)


def _sample_synthetic_groups(rng: Rng) -> Iterator[tuple[Array, str]]:
    """Yield the boxes and name of one fronto-parallel group per pattern, with widely varying aspect ratios."""
    for pattern, max_count, thickness_range in (
        ("shelved", 40, (0.015, 0.34)),
        ("stacked", 10, (0.02, 0.45)),
        ("displayed", 6, (0.55, 1.1)),
    ):
        book_count = 2 + int((max_count - 1) * rng.random() ** 2)
        low, high = np.sort(rng.uniform(*thickness_range, 2))
        thicknesses = rng.uniform(low, high, book_count)
        lengths = 1 - sample_uniform(rng, 0, 0.35) * rng.random(book_count)
        right_edges = np.cumsum(thicknesses + sample_uniform(rng, 0, 0.05) * rng.random(book_count))
        tilt = 0.4 * rng.random() ** 2 * (pattern == "shelved" and rng.random() < 0.3)
        offsets = (1 - lengths) * (rng.random(book_count) if pattern == "stacked" else 1)
        boxes = np.column_stack(
            [right_edges - thicknesses, offsets, right_edges + tilt * lengths, offsets + lengths]
        )
        yield boxes[:, [1, 0, 3, 2]] if pattern == "stacked" else boxes, pattern
