"""`tidygym score objects`."""

from dataclasses import dataclass, replace

from tidygym.cli.report import Report
from tidygym.cli.score.holdout import HoldoutFilter
from tidygym.cli.score.images import HoldoutImageArgs, create_metrics_report


@dataclass(frozen=True)
class Args(HoldoutImageArgs):
    """Measure COCO mAP, segmentation F-measures and mean IoUs, on a native, COCO or YOLO polygon data set."""

    names: tuple[str, ...] = ()
    """Class names for YOLO polygon labels that have no data.yaml."""


def run(args: Args) -> Report:
    from tidygym.datasets.labelled_images import open_labelled_images
    from tidygym.evaluation.perception.objects import score_objects
    from tidygym.perception.objects import load_detector

    detector = load_detector(args.model)
    holdout = HoldoutFilter(args.split, [detector.training_items])
    samples = open_labelled_images(
        args.data,
        args.split,
        args.names,
        is_legacy_split=holdout.has_unrecorded_model,
        training_items=holdout.digests,
    )
    metrics = score_objects(detector, args.iter_samples(samples, holdout))
    report = create_metrics_report(metrics)
    if unknown_names := [name for name in metrics["ap_50"] if name not in detector.classes]:
        note = (
            f"The model has no class for {', '.join(unknown_names)}, so their AP is 0. "
            "The `any_category`, overlap and boundary metrics ignore classes."
        )
        report = replace(report, notes=[note])
    return holdout.annotate_report(report)
