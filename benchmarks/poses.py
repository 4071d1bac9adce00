"""Poses of textured scans in generated tabletop scenes.

python benchmarks/poses.py DIRECTORY [--scene-count N] [--model MODEL]
"""

import time
from dataclasses import replace
from pathlib import Path

import tyro

from tidygym.datasets.settings import Settings
from tidygym.datasets.source import Source
from tidygym.evaluation.perception.poses import score_poses
from tidygym.perception.objects import ObjectDetector

SEED = 100_000
MIN_VISIBLE_FRACTION = 0.5


def main(directory: Path, /, scene_count: int = 30, model: str | None = None) -> None:
    """Print the metrics of `tidygym score poses`, from detected and from true masks.

    Args:
        directory: Textured meshes or URDF files, such as those of the YCB Object and Model Set.
        scene_count: Scenes of one view each, in which the `train`, `val` and `test` meshes have the ratio 4 : 1 : 1.
        model: The argument of `ObjectDetector`. Default: the bundled network.
    """
    settings = Settings("tabletop", SEED, views=1, objects=str(directory))
    sources = {split: Source(replace(settings, split=split)) for split in ("train", "val", "test")}
    samples = [
        sources[{4: "val", 5: "test"}.get(index % 6, "train")][index][0] for index in range(scene_count)
    ]
    for region_source in ("detected", "masks"):
        start_time = time.process_time()
        metrics, _ = score_poses(samples, region_source, MIN_VISIBLE_FRACTION, ObjectDetector(model))
        duration = (time.process_time() - start_time) / metrics["objects"]
        print(
            f"{region_source}: {metrics}, {1000 * duration:.0f} ms per object, with preprocessing", flush=True
        )


if __name__ == "__main__":
    tyro.cli(main)
