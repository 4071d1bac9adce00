"""Train and score the papers' networks at their small size, and print the tables of docs/networks.md.

python benchmarks/paper_networks.py DIRECTORY [--minutes 90] [--networks NAME ...] [--frames DIR] [--osd DIR]

DIRECTORY keeps the data, the checkpoints and the results. The same command resumes after an interruption.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import tyro
from PIL import Image
from real_images import OSD_TABLE_LABEL, read_osd_frame

from tidygym.datasets.formats.native import Dataset
from tidygym.datasets.generation import generate_dataset
from tidygym.datasets.labelled_scans import open_labelled_scans
from tidygym.datasets.settings import Settings
from tidygym.evaluation.perception.objects import score_objects
from tidygym.evaluation.perception.storage import score_storage
from tidygym.io.files import replacing
from tidygym.perception import objects, storage
from tidygym.perception.masks import compute_mask_extents
from tidygym.perception.storage.networks.rsff import MODULES
from tidygym.sample import Instance, Sample

STORAGE_NETWORKS = {"votenet": "43.7 / 14.0", "rsff": "", "fcaf3d": "47.7 / 32.2"}
OBJECT_NETWORKS = {"ssd": "0.84", "yolov5": "0.976", "fcn": "0.63", "segnet": "0.49", "frrn": "0.68"}
"""Each network's figure in its paper, on that paper's data."""
DATA_SETTINGS = {
    "storage": Settings("storage", seed=5, kind="paper"),
    "objects": Settings("tabletop", seed=5, views=1),
}
TIMED_FRAME_COUNT, WARMUP_FRAME_COUNT = 15, 3


@dataclass(frozen=True)
class Args:
    directory: tyro.conf.Positional[Path]
    minutes: float = 90.0
    """The training time of each network."""
    networks: tuple[str, ...] = (*STORAGE_NETWORKS, *OBJECT_NETWORKS)
    """Also rsff+MODULE, such as rsff+scene or rsff+geometric+refined, for the ablation."""
    seed_count: int = 1
    """The number of runs of each network. The table gives their mean and standard deviation."""
    storage_scenes: int = 9000
    object_scenes: int = 6000
    """A tenth of each data set is the test split."""
    frames: Path | None = None
    """Real depth frames, each in a directory with a truth.json."""
    osd: Path | None = None
    """The Object Segmentation Database, as for real_images.py."""


def measure_milliseconds(detect: Callable[[Any], object], samples: Sequence[Sample]) -> float:
    """Return the median CPU time per frame."""
    durations = []
    for sample in samples[:TIMED_FRAME_COUNT]:
        start_time = time.process_time()
        detect(sample.frame)
        durations.append(time.process_time() - start_time)
    return 1000 * float(np.median(durations[WARMUP_FRAME_COUNT:] or durations))


def iter_osd_samples(directory: Path) -> Iterator[Sample]:
    for index, path in enumerate(sorted((directory / "labels").glob("*.png"))):
        labels = np.asarray(Image.open(path)).astype(np.uint16)
        labels *= labels > OSD_TABLE_LABEL
        extents = compute_mask_extents(labels, int(labels.max())).tolist()
        instances = [
            Instance(i, "object", tuple(extent[:4]), extent[4]) for i, extent in enumerate(extents) if i
        ]
        yield Sample(
            index, 0, "test", read_osd_frame(directory, path.stem), objects=instances, instances=labels
        )


def score_storage_model(model: Path | None, args: Args) -> dict[str, float | None]:
    detector, data_directory, row = storage.load_detector(model), args.directory / "storage", {}
    for label, directory, split in (("Test", data_directory, "test"), ("Real", args.frames, "all")):
        scans = open_labelled_scans(directory, split) if directory else ()
        summary = score_storage(detector, scans, known_pose=label == "Test").compute_summary()
        row |= {f"{label} AP {iou}": summary[f"ap_{iou}"] for iou in (25, 50)}
    detect = partial(storage.detect_storage, detector=detector)
    return row | {"ms": measure_milliseconds(detect, Dataset(data_directory, "test"))}


def score_object_model(model: Path | None, args: Args) -> dict[str, float | None]:
    detector, samples = objects.load_detector(model), Dataset(args.directory / "objects", "test")
    metrics = score_objects(detector, samples)
    real_metrics = score_objects(detector, iter_osd_samples(args.osd)) if args.osd else {}
    return {
        "mAP at 0.5": metrics["map_50"],
        "Affordance mIoU": metrics["affordance_miou"],
        "Class mIoU": metrics["class_miou"],
        "OSD box F1": real_metrics.get("f1_any_category"),
        "ms": measure_milliseconds(detector, samples),
    }


def measure_network(kind: str, network: str, seed: int, args: Args) -> dict[str, float | None]:
    """Return the table's row for one run, from its result file if that has the same settings."""
    result_path = args.directory / "results" / f"{kind}-{network}-{seed}.json"
    settings = [args.minutes, args.storage_scenes, args.object_scenes, str(args.frames), str(args.osd)]
    if result_path.exists() and (result := json.loads(result_path.read_text()))["settings"] == settings:
        return result["row"]
    model, training = None, {}
    if network != "default":
        (name, *modules), model = network.split("+"), args.directory / "runs" / f"{network}-{seed}"
        options = [
            "--model",
            name,
            *["--modules"] * bool(modules),
            *modules,
            "--seed",
            seed,
            "--minutes",
            args.minutes,
        ]
        command = ["train", kind, *options, "--data", args.directory / kind, "--out", model, "--json"]
        program = Path(sys.executable).with_name("tidygym")
        training = json.loads(
            subprocess.run([program, *map(str, command)], stdout=subprocess.PIPE, check=True).stdout
        )
    row = (score_storage_model if kind == "storage" else score_object_model)(model, args)
    row |= {"Minutes": training["seconds"] / 60 if training else None, "Steps": training.get("steps")}
    with replacing(result_path) as temporary_path:
        temporary_path.write_text(json.dumps({"settings": settings, "row": row}))
    return row


def format_cell(column: str, values: Sequence[float | None]) -> str:
    if None in values:
        return ""
    scale, digits = (100, 1) if " AP " in column else (1, {"ms": 0, "Steps": 0, "Minutes": 1}.get(column, 2))
    scaled = scale * np.array(values)
    return f"{scaled.mean():,.{digits}f}" + (f" ± {scaled.std(ddof=1):.{digits}f}" if len(values) > 1 else "")


def report_networks(kind: str, paper_figures: dict[str, str], scene_count: int, args: Args) -> list[str]:
    """Return the lines of the table of those of `args.networks` that are in `paper_figures`."""
    if not (networks := [network for network in args.networks if network.split("+")[0] in paper_figures]):
        return []
    generate_dataset(DATA_SETTINGS[kind], scene_count, ["native"], args.directory / kind)
    lines = []
    for network in ("default", *networks):
        seeds = range(1 if network == "default" else args.seed_count)
        rows = [measure_network(kind, network, seed, args) for seed in seeds]
        cells = [format_cell(column, [row[column] for row in rows]) for column in rows[0]]
        lines = lines or [["Network", *rows[0], "Paper"], ["---"] * (len(cells) + 2)]
        lines.append([f"`{network}`", *cells, paper_figures.get(network, "")])
    return [f"| {' | '.join(line)} |" for line in lines] + [""]


def main(args: Args) -> None:
    for network in args.networks:
        name, *modules = network.split("+")
        if name not in STORAGE_NETWORKS | OBJECT_NETWORKS or not set(modules) <= set(
            MODULES * (name == "rsff")
        ):
            sys.exit(f"unknown network {network!r}; see --help")
    torch.set_num_threads(1)  # for the timings; training runs in other processes, on every core
    print(*report_networks("storage", STORAGE_NETWORKS, args.storage_scenes, args), sep="\n", flush=True)
    print(*report_networks("objects", OBJECT_NETWORKS, args.object_scenes, args), sep="\n")


if __name__ == "__main__":
    main(tyro.cli(Args))
