"""Data sets of each preset in each format, written by one process."""

import itertools
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from suite import SEED, Case, Work, as_unit_work, scale_image_size
from tidygym.datasets.formats.native import Dataset
from tidygym.datasets.generation import WRITER_CLASSES, export_dataset, generate_dataset
from tidygym.datasets.settings import PRESETS, Settings
from tidygym.datasets.source import Source

SCENE_COUNT = 20


def prepare_generation(preset: str, scale: int) -> Work:
    source = Source(Settings(preset, SEED, "test", image_size=scale_image_size((640, 480), scale)))
    indices = itertools.count()
    return as_unit_work(lambda: source[next(indices)])


def prepare_writing(directory: Path, preset: str, name: str, scale: int) -> Work:
    seeds = itertools.count(SEED)

    def run_work() -> None:
        shutil.rmtree(directory / "set", ignore_errors=True)
        generate_dataset(
            Settings(preset, next(seeds), "test"), SCENE_COUNT * scale, [name], directory / "set", jobs=1
        )

    return as_unit_work(run_work)


def prepare_encoding(preset: str, name: str, scale: int) -> Work:
    settings = Settings(preset, SEED, "test", image_size=scale_image_size((640, 480), scale))
    source, writer = Source(settings), WRITER_CLASSES[name](settings)
    scenes = [source[index] for index in range(3)]
    return lambda: len([writer.encode_scene(views) for views in scenes])


def write_dataset(directory: Path, scale: int) -> Dataset:
    generate_dataset(
        Settings("tabletop", SEED, "test"), SCENE_COUNT * scale, ["native"], directory / f"{scale}", jobs=1
    )
    return Dataset(directory / f"{scale}")


def prepare_reading(directory: Path, scale: int) -> Work:
    dataset = write_dataset(directory, scale)
    return as_unit_work(lambda: sum(len(sample.objects) for sample in dataset))


def prepare_export(directory: Path, scale: int) -> Work:
    dataset = write_dataset(directory, scale)

    def run_work() -> None:
        shutil.rmtree(directory / "set", ignore_errors=True)
        export_dataset(dataset, ["coco"], directory / "set", jobs=1)

    return as_unit_work(run_work)


def iter_cases(directory: Path) -> Iterator[Case]:
    for preset in PRESETS:
        yield Case(f"make a scene of {preset}", partial(prepare_generation, preset), "pixels")
        for name in (name for name, writer in WRITER_CLASSES.items() if preset in writer.presets):
            yield Case(
                f"encode a scene of {preset}, {name}", partial(prepare_encoding, preset, name), "pixels"
            )
            yield Case(
                f"generate {SCENE_COUNT} of {preset}, {name}",
                partial(prepare_writing, directory, preset, name),
                "scenes",
            )
    yield Case(f"read {SCENE_COUNT} of tabletop, native", partial(prepare_reading, directory), "scenes")
    yield Case(f"export {SCENE_COUNT} of tabletop, coco", partial(prepare_export, directory), "scenes")
