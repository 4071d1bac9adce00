"""Write a data set to disk, using local processes or a Ray cluster."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import lru_cache, partial
from importlib.metadata import version
from itertools import batched, chain
from pathlib import Path
from typing import Any

from tidygym.datasets.formats.bop import BopWriter
from tidygym.datasets.formats.coco import CocoWriter
from tidygym.datasets.formats.mmdet3d import Mmdet3dWriter
from tidygym.datasets.formats.native import Dataset, NativeWriter
from tidygym.datasets.formats.votenet import VoteNetWriter
from tidygym.datasets.formats.writer import Writer, encode_image
from tidygym.datasets.formats.yolo import YoloWriter
from tidygym.datasets.output_directory import OutputDirectory
from tidygym.datasets.preview import draw_preview
from tidygym.datasets.settings import MAX_IMAGES, Settings
from tidygym.datasets.source import Source
from tidygym.datasets.storing import EncodedScene, MeshStatus, store_dataset
from tidygym.errors import InputError, check_choice, check_integer
from tidygym.io.parallel import run_jobs
from tidygym.render.overlay import tile_images
from tidygym.sample import Sample

WRITER_CLASSES: dict[str, type[Writer]] = {
    "native": NativeWriter,
    "bop": BopWriter,
    "coco": CocoWriter,
    "yolo": YoloWriter,
    "votenet": VoteNetWriter,
    "mmdet3d": Mmdet3dWriter,
}
_PREVIEW_COUNT = 12
_PIXELS_PER_JOB = 8 * 640 * 480

LoadedScene = tuple[list[Sample], MeshStatus]


def generate_dataset(
    settings: Settings,
    scene_count: int,
    formats: Sequence[str],
    output_directory: str | Path,
    jobs: int | None = None,
    ray: str | None = None,
    on_progress: Callable[[int], None] | None = None,
) -> dict[str, Any]:
    """Write scenes 0 to `scene_count` - 1 to `output_directory/FORMAT/`, and return the contents of `dataset.json`.

    A second call resumes an interrupted run and restores deleted files. The directory is not locked.
    """
    check_integer("scenes", scene_count, 1, MAX_IMAGES // settings.views_per_scene)
    source = Source(settings)
    create_writers = partial(_create_writers, settings, tuple(sorted(set(formats))), source.class_ids)
    writers = create_writers()
    fingerprints = tuple(library.compute_fingerprint() for library in source.libraries)
    fingerprints += (source.images.fingerprint,) * bool(source.images)
    manifest_settings = asdict(settings) | {
        "scenes": scene_count,
        "formats": list(writers),
        "meshes": fingerprints,
        "tidygym": version("tidygym"),
    }
    load_scene = partial(_generate_scene, settings, fingerprints)
    encode_scenes = partial(_run_encoding_jobs, settings, load_scene, create_writers, jobs, ray)
    output = OutputDirectory(Path(output_directory), manifest_settings)
    return store_dataset(output, writers, encode_scenes, jobs, on_progress)


def export_dataset(
    dataset: Dataset,
    formats: Sequence[str],
    output_directory: str | Path,
    depth_unit: float | None = None,
    jobs: int | None = None,
    on_progress: Callable[[int], None] | None = None,
) -> dict[str, Any]:
    """Write the scenes of a native `dataset` in `formats`. Otherwise the same as `generate_dataset`.

    `depth_unit` defaults to that with which `dataset` was generated.
    """
    if not dataset.files:
        raise InputError(f"{dataset.directory} contains no scenes")
    depth_unit = dataset.header.get("depth_unit") if depth_unit is None else depth_unit
    settings = Settings(dataset.preset, views=dataset.views_per_scene, depth_unit=depth_unit)
    create_writers = partial(_create_writers, settings, tuple(sorted(set(formats))), dataset.class_ids)
    writers = create_writers()
    file_stats = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in dataset.files]
    manifest_settings = {
        "export of": hashlib.sha256(repr(file_stats).encode()).hexdigest()[:16],
        "depth_unit": depth_unit,
    }
    manifest_settings |= {
        "scenes": len(dataset.files),
        "formats": list(writers),
        "tidygym": version("tidygym"),
    }
    load_scene = partial(_read_scene, dataset.directory, manifest_settings["export of"])
    encode_scenes = partial(_run_encoding_jobs, settings, load_scene, create_writers, jobs, None)
    output = OutputDirectory(Path(output_directory), manifest_settings)
    return store_dataset(output, writers, encode_scenes, jobs, on_progress)


def _create_writers(
    settings: Settings, formats: tuple[str, ...], class_ids: dict[str, int]
) -> dict[str, Writer]:
    for name in formats or (None,):
        check_choice("format", name, WRITER_CLASSES)
        assert name is not None
        if settings.preset not in WRITER_CLASSES[name].presets:
            supported_formats = ", ".join(
                key for key, writer in WRITER_CLASSES.items() if settings.preset in writer.presets
            )
            raise InputError(
                f"format {name!r} stores {WRITER_CLASSES[name].label_description} and does not support preset "
                f"{settings.preset!r}; use {supported_formats}"
            )
    return {name: WRITER_CLASSES[name](settings, class_ids) for name in formats}


@lru_cache(maxsize=1)
def _get_source(settings: Settings, fingerprints: tuple[str, ...]) -> Source:
    """Return a `Source` that is cached across a worker's jobs until the meshes' `fingerprints` change."""
    return Source(settings)


def _generate_scene(settings: Settings, fingerprints: tuple[str, ...], index: int) -> LoadedScene:
    views = (source := _get_source(settings, fingerprints))[index]
    skip_reasons = {
        name: reason for library in source.libraries for name, reason in library.skip_reasons.items()
    }
    return views, MeshStatus(skip_reasons, not any(library.shared_splits for library in source.libraries))


@lru_cache(maxsize=1)
def _get_dataset(directory: Path, _fingerprint: object) -> Dataset:
    return Dataset(directory)


def _read_scene(directory: Path, fingerprint: object, index: int) -> LoadedScene:
    dataset = _get_dataset(directory, fingerprint)
    return dataset[index * dataset.views_per_scene : (index + 1) * dataset.views_per_scene], MeshStatus({})


def _run_encoding_jobs(
    settings: Settings,
    load_scene: Callable[[int], LoadedScene],
    create_writers: Callable[[], dict[str, Writer]],
    jobs: int | None,
    ray: str | None,
    indices: Sequence[int],
) -> Iterator[EncodedScene]:
    batch_size = max(_PIXELS_PER_JOB // max(settings.pixels_per_scene, 640 * 480), 1)
    encode_batch = partial(_encode_scenes, settings, load_scene, create_writers)
    return chain.from_iterable(run_jobs(encode_batch, batched(indices, batch_size, strict=False), jobs, ray))


def _encode_scenes(
    settings: Settings,
    load_scene: Callable[[int], LoadedScene],
    create_writers: Callable[[], dict[str, Writer]],
    indices: Sequence[int],
) -> list[EncodedScene]:
    writers, encoded_scenes = create_writers(), []
    for index in indices:
        views, mesh_status = load_scene(index)
        files, record = {}, {"split": views[0].split, "counts": _count_labels(views)}
        for name, writer in writers.items():
            files[name], record[name] = writer.encode_scene(views)
        previews_per_scene = 2 if settings.preset == "pairs" else 1
        previews = {
            f"{index:02d}-{sample.view}.bmp": encode_image(
                tile_images([draw_preview(sample)], 1, 960), ".bmp"
            )
            for sample in views[:previews_per_scene]
            if index < _PREVIEW_COUNT // previews_per_scene
        }
        encoded_scenes.append(EncodedScene(files, record, previews, mesh_status))
    return encoded_scenes


def _count_labels(views: Sequence[Sample]) -> Counter[str]:
    counts = Counter({"scenes": 1, "images": len(views)})
    counts.update(f"move {move.relation}" for move in views[0].moves)
    for sample in views:
        counts.update("ignored volumes" if volume.ignore else "volumes" for volume in sample.volumes)
        # A user's class may have the name of one of the totals.
        names = (instance.class_name for instance in sample.objects)
        counts.update(f"{name} objects" if name in ("scenes", "images") else name for name in names)
        counts.update(f"{group.pattern} groups" for group in sample.groups)
    return counts
