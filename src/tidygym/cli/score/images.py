"""Options and helpers shared by the score commands for images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from pathlib import Path
from typing import Any, Literal

from tyro.conf import Positional

from tidygym.cli.report import CommandArgs, Report
from tidygym.cli.score.holdout import HoldoutFilter, iter_with_progress


@dataclass(frozen=True, kw_only=True)
class HoldoutImageArgs(CommandArgs):
    data: Positional[Path]
    split: Literal["train", "val", "test", "all"] | None = None
    """Default: the test split. Except with `train`, images that the model was trained on are excluded."""
    no_depth: bool = False
    """Ignore depth and use only the colour images."""
    model: Path | None = None
    """A detector from `tidygym train objects`, used instead of the bundled one."""

    def iter_scenes(
        self, samples: Sequence[Any], holdout: HoldoutFilter, view_count: int = 1
    ) -> Iterator[Any]:
        """Yield tuples of `view_count` consecutive samples that pass `holdout`, without depth if `no_depth` is set."""
        from tidygym.camera import Frame
        from tidygym.datasets.labelled_images import compute_image_digest

        scenes = batched(iter_with_progress("Images", samples), view_count, strict=True)
        for views in holdout.filter_items(scenes, lambda views: map(compute_image_digest, views)):
            yield tuple(
                replace(view, frame=Frame.of_photo(view.frame.rgb)) if self.no_depth else view
                for view in views
            )

    def iter_samples(self, samples: Sequence[Any], holdout: HoldoutFilter) -> Iterator[Any]:
        return (sample for (sample,) in self.iter_scenes(samples, holdout))


def create_metrics_report(result: dict[str, Any]) -> Report:
    """Return a report whose table lists the scalar metrics in `result`."""
    scalars = {name: value for name, value in result.items() if isinstance(value, int | float)}
    return Report(
        result,
        [
            (name, f"{value:.3f}" if isinstance(value, float) else str(value))
            for name, value in scalars.items()
        ],
    )
