"""The cases of `everything.py`. Each module has `iter_cases(directory)`, which may write files there."""

from collections.abc import Callable
from dataclasses import dataclass

SEED = 700_000
"""Far from the seeds of training, tuning and the tests."""

Work = Callable[[], int]
"""Does some units of work, and returns their count."""


@dataclass(frozen=True)
class Case:
    """`prepare` takes 1 for the usual size, and 10 for ten times the `scaled_quantity`."""

    name: str
    prepare: Callable[[int], Work]
    scaled_quantity: str = ""

    @property
    def sizes(self) -> tuple[int, ...]:
        return (1, 10) if self.scaled_quantity else (1,)


def as_unit_work(call: Callable[[], object]) -> Work:
    """Return `call` as one unit of work."""
    return lambda: len([call()])


def scale_image_size(size: tuple[int, int], scale: int) -> tuple[int, int]:
    """Return the image size that has `scale` times the pixels of `size`."""
    return round(size[0] * scale**0.5), round(size[1] * scale**0.5)
