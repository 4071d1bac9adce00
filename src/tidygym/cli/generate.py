"""`tidygym generate`."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

from tyro.conf import Positional

from tidygym.cli.meshes import MeshArgs
from tidygym.cli.report import Report, show_progress
from tidygym.datasets.settings import Settings


@dataclass(frozen=True)
class Args(MeshArgs):
    """Generate a labelled synthetic data set. Rerunning the same command resumes it and restores deleted files."""

    preset: Positional[Literal["storage", "tabletop", "books", "pairs"]]
    out: Path
    """Output directory, empty or new. Each format is written to OUT/FORMAT."""
    scenes: int = 100
    format: tuple[str, ...] = ("native",)
    """Any of native, bop, coco, yolo, votenet and mmdet3d."""
    seed: int = Settings.seed
    split: Literal["train", "val", "test"] | None = None
    """Assign every scene to this split. Default: train, val and test in the ratio 8 : 1 : 1."""
    camera: Literal["kinect_v1", "xtion", "sr305", "short_range", "ideal"] = "kinect_v1"
    image_size: tuple[int, int] = Settings.image_size
    kind: Literal["rooms", "paper"] = Settings.kind
    """For storage: furnished rooms, or single furniture items as in the paper."""
    wall_chance: float = Settings.wall_chance
    """For --kind paper: the probability of a wall behind the furniture."""
    views: int = Settings.views
    """For tabletop: the number of images per scene."""
    cameras: tuple[str, ...] = ()
    """For tabletop: one image per scene from each of cell, overhead and wrist, in place of the random views."""
    render_quality: Literal["fast", "full"] = Settings.render_quality
    """full adds shadows, ambient occlusion, anti-aliasing and colour noise. Depth and labels are the same in both."""
    textures: str | None = None
    """A directory of images that repeat on floors, walls and furniture."""
    backgrounds: str | None = None
    """A directory of photos that fill the walls, and the floor unless --textures is given."""
    variety: int | None = None
    """Number of procedural shapes per family and split. Default: 20 if models are exported, otherwise 10,000."""
    sensor_spread: float = Settings.sensor_spread
    """Relative variation of the depth and colour sensors between scenes; 0 disables it."""
    depth_unit: float | None = None
    """For bop: metres per unit of the 16-bit depth image. Default: the sensor's depth unit."""
    jobs: int | None = None
    """Number of worker processes. Default: one per core."""
    ray: str | None = None
    """Run on the Ray cluster at this address."""

    @property
    def output_directory(self) -> Path | None:
        return self.out


def run(args: Args) -> Report:
    from tidygym.datasets.generation import generate_dataset

    values = vars(args) | args.get_mesh_options()
    settings = Settings(**{field.name: values[field.name] for field in fields(Settings)})
    with show_progress("Scenes", args.scenes) as update_progress:
        manifest = generate_dataset(
            settings, args.scenes, args.format, args.out, args.jobs, args.ray, update_progress
        )
    return create_manifest_report(manifest, args.out)


def create_manifest_report(manifest: dict[str, Any], output_directory: Path) -> Report:
    from tidygym.assets.catalog import SPLITS
    from tidygym.datasets.storing import CONTACT_SHEET_NAME

    statistics = {split: manifest["statistics"][split] for split in SPLITS if split in manifest["statistics"]}
    skipped = manifest["skipped"]
    names = sorted(
        {name for counts in statistics.values() for name in counts},
        key=lambda name: (name not in ("scenes", "images"), name),
    )
    rows = [(name, *(f"{counts.get(name, 0):,}" for counts in statistics.values())) for name in names]
    notes = [f"Skipped: {reason}" for reason in skipped.values()] + [
        f"Contact sheet: {output_directory / CONTACT_SHEET_NAME}"
    ]
    data = {
        "scenes": manifest["settings"]["scenes"],
        "out": str(output_directory),
        "statistics": statistics,
        "skipped": skipped,
    }
    if not manifest.get("held_out", True):
        data["held_out"] = False
        notes.append("Not held out: val or test uses meshes that also serve train.")
    if "yolo" in manifest["settings"]["formats"] and not {"train", "val"} <= statistics.keys():
        notes.append(
            "yolo/data.yaml names the same images as train and val, because this data set lacks one of those splits."
        )
    return Report(data, rows, ("", *statistics), notes)
