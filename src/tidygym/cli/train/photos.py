"""`tidygym train photos`."""

from dataclasses import dataclass
from pathlib import Path

from tidygym.cli.report import Report
from tidygym.cli.train.objects import DataArgs
from tidygym.errors import InputError, check_integer, check_seed, require_extra


@dataclass(frozen=True, kw_only=True)
class Args(DataArgs):
    """Rebuild the bundled files that detect objects without depth. This downloads DETR, and needs --textures."""

    out: Path
    """Output directory, empty or new."""
    images: int = 280
    """The number of images that the classifier is fitted to."""
    seed: int = 0

    @property
    def output_directory(self) -> Path | None:
        return self.out


def run(args: Args) -> Report:
    from tidygym.io.files import check_directory_empty

    check_integer("images", args.images, 7, 100_000)
    check_seed(args.seed)
    if args.textures is None:
        raise InputError("--textures is required: a directory of photos that show no objects")
    check_directory_empty(args.out)
    with require_extra("learn", "training"):
        from tidygym.training.photos.run import build_photo_models

    metrics = build_photo_models(args.load_training_data(), args.images, args.seed, args.out)
    rows = [(name, f"{value:.4g}") for name, value in metrics.items()]
    return Report({"model": str(args.out), **metrics}, rows, notes=[f"Files: {args.out}"])
