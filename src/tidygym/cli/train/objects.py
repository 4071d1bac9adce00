"""`tidygym train objects`."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from tidygym.cli.report import Report
from tidygym.cli.train.options import SplitArgs, TrainArgs
from tidygym.errors import InputError, check_range, require_extra

if TYPE_CHECKING:
    from tidygym.training.objects.run import TrainingData


@dataclass(frozen=True, kw_only=True)
class DataArgs(SplitArgs):
    data: Path | None = None
    """A native tabletop, books or pairs data set, a COCO one (the directory or its annotation file), or photos
    with polygon labels in YOLO format (the directory or its YAML file).
    """
    names: tuple[str, ...] = ()
    """Class names for YOLO polygon labels that have no data.yaml."""
    objects: Path | None = None
    """Meshes or models, in metres with z up, that also appear in the generated scenes. Their `train` split is used."""
    textures: Path | None = None
    """A directory of photos without objects. They cover generated surfaces, and serve as negative examples."""

    def load_training_data(self, fraction: float = 0.0, is_legacy_split: bool = False) -> TrainingData:
        with require_extra("learn", "training"):
            from tidygym.training.objects.run import TrainingData
        from tidygym.assets.catalog import Catalog
        from tidygym.assets.decoration import ImageLibrary
        from tidygym.assets.loaders.mesh_options import MeshOptions
        from tidygym.datasets.labelled_images import open_labelled_images

        samples = (
            open_labelled_images(
                self.data, self.split, self.names, is_legacy_split=is_legacy_split, requires_masks=True
            )
            if self.data
            else ()
        )
        return TrainingData(
            samples,
            fraction * bool(samples),
            Catalog.from_paths("train", None, self.objects, MeshOptions()),
            ImageLibrary.from_paths(self.textures, None),
        )


@dataclass(frozen=True)
class Args(DataArgs, TrainArgs):
    """Fine-tune the object network on custom data, on a GPU if available. New categories become new classes."""

    share: float = 0.5
    """Fraction of each batch drawn from --data. The remainder is generated, to avoid forgetting other classes."""
    learning_rate: float | None = None
    """Default: 0.0003, or 0.0013 with --from-scratch."""
    from_scratch: bool = False
    """Initialise from the ImageNet encoder, which is downloaded, instead of the bundled weights."""
    model: Literal["default", "ssd", "yolov5", "fcn", "segnet", "frrn"] = "default"
    """The network. The others than the default are those of the papers, and are trained on --data alone."""
    size: Literal["small", "paper"] = "small"
    """For the papers' networks: the published size, or a small one that trains on a CPU."""


def run(args: Args) -> Report:
    args.validate_options()
    if args.model != "default":
        return _train_paper_network(args)
    check_range("share", args.share, 0.001, 1)
    if args.learning_rate is not None:
        check_range("learning_rate", args.learning_rate, 1e-7, 0.1)
    with require_extra("learn", "training"):
        from tidygym.training.objects.run import train_objects
    from tidygym.perception.objects import WEIGHTS_PATH
    from tidygym.training.fingerprints import DatasetFingerprint

    data = args.load_training_data(args.share, args.is_legacy_run)
    samples = data.samples
    identity = {
        "model": "objects",
        "from_scratch": args.from_scratch,
        "images in data": len(samples),
        "names": list(args.names),
    }
    initial_weights = None if args.from_scratch else WEIGHTS_PATH
    options = {"objects": args.objects, "textures": args.textures, "learning_rate": args.learning_rate}
    return args.run_training(
        identity,
        lambda training_run: train_objects(
            data, initial_weights, args.seed, training_run, args.learning_rate
        ),
        {"share": data.fraction} | {name: str(value) for name, value in options.items() if value},
        DatasetFingerprint.from_samples(samples) if samples else None,
    )


def _train_paper_network(args: Args) -> Report:
    has_default_options = args.objects or args.textures or args.learning_rate or args.from_scratch
    if has_default_options or args.share != Args.share or not args.data:
        raise InputError(
            f"--model {args.model} requires --data, such as from `tidygym generate tabletop`, and supports none of "
            "--objects, --textures, --share, --learning-rate and --from-scratch"
        )
    with require_extra("learn", "training"):
        from tidygym.perception.baseline_network import NetworkSpec
        from tidygym.perception.objects.networks import IMAGE_NETWORKS
        from tidygym.training.objects.baselines import train_image_network
    from tidygym.datasets.labelled_images import open_labelled_images
    from tidygym.training.fingerprints import DatasetFingerprint

    requires_masks = IMAGE_NETWORKS[args.model].predicts_masks
    samples = open_labelled_images(args.data, args.split, args.names, requires_masks=requires_masks)
    return args.run_training(
        {"model": args.model, "size": args.size, "images in data": len(samples), "names": list(args.names)},
        partial(
            train_image_network,
            samples,
            NetworkSpec(args.model, args.size, (), is_pretrained=True),
            args.seed,
        ),
        {},
        DatasetFingerprint.from_samples(samples),
    )
