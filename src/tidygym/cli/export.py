"""`tidygym export`."""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from tidygym.cli.generate import create_manifest_report
from tidygym.cli.report import CommandArgs, Report, show_progress


@dataclass(frozen=True)
class Args(CommandArgs):
    """Convert a native data set, generated or labelled, to other formats."""

    data: Positional[Path]
    out: Path
    """Output directory, empty or new. Each format is written to OUT/FORMAT."""
    format: tuple[str, ...]
    """Any of native, bop, coco, yolo, votenet and mmdet3d."""
    depth_unit: float | None = None
    """For bop: metres per unit of the 16-bit depth image. Default: as when DATA was generated, or else 0.001."""
    jobs: int | None = None
    """Number of worker processes. Default: one per core."""

    @property
    def output_directory(self) -> Path | None:
        return self.out


def run(args: Args) -> Report:
    from tidygym.datasets.formats.native import Dataset
    from tidygym.datasets.generation import export_dataset

    dataset = Dataset(args.data)
    with show_progress("Scenes", len(dataset.files)) as update_progress:
        return create_manifest_report(
            export_dataset(dataset, args.format, args.out, args.depth_unit, args.jobs, update_progress),
            args.out,
        )
