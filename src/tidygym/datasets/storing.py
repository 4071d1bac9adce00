"""Store encoded scenes in an output directory, restore deleted files, and write the index files."""

import errno
import json
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from tidygym.assets.catalog import SPLITS
from tidygym.datasets.formats.writer import FileContents, StoredScenes, Writer, encode_image
from tidygym.datasets.output_directory import OutputDirectory
from tidygym.errors import InputError
from tidygym.render.overlay import tile_images

CONTACT_SHEET_NAME = "contact_sheet.png"
_logger = logging.getLogger(__name__)


class MeshStatus(NamedTuple):
    """What a worker process has found out about the user's meshes so far, which depends on its other scenes.

    `skip_reasons` has the error message of each unusable file by name. `is_held_out` is False if a training mesh
    was used in another split.
    """

    skip_reasons: dict[str, str]
    is_held_out: bool = True


class EncodedScene(NamedTuple):
    """A scene's files by format name, its journal record, and its preview images by file name."""

    files: dict[str, FileContents]
    record: dict[str, Any]
    previews: FileContents
    mesh_status: MeshStatus


def store_dataset(
    output: OutputDirectory,
    writers: dict[str, Writer],
    encode_scenes: Callable[[Sequence[int]], Iterator[EncodedScene]],
    jobs: int | None,
    on_progress: Callable[[int], None] | None,
) -> dict[str, Any]:
    """Write every file of the data set that does not exist, and return the manifest.

    `encode_scenes` yields the scenes with the given indices, in order. Existing files are never replaced.
    """
    if output.is_outdated:
        _logger.warning(
            "%s is a complete data set of version %d and was left unmodified. Deleted files are not restored; "
            "choose a new directory for that, or for the current export conventions",
            output.path,
            output.manifest["version"],
        )
        return output.manifest
    scene_count = output.manifest["settings"]["scenes"]
    journaled_count, incomplete_records = _replay_journal(output, writers)
    indices = [*incomplete_records, *range(journaled_count, scene_count)]
    stored_count = scene_count - len(indices)
    try:
        for index, scene in zip(indices, encode_scenes(indices), strict=True):
            if index in incomplete_records:
                _check_reproduced(output, index, scene.record, incomplete_records[index])
                output.store_missing_files(_resolve_files(output, writers, scene))
            else:
                _record_mesh_status(output, scene.mesh_status)
                output.add_scene(_resolve_files(output, writers, scene), scene.record)
            stored_count += 1
            if on_progress:
                on_progress(stored_count)
        _finalize_dataset(output, writers, jobs)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise InputError(
            f"the disk is full after {stored_count} of {scene_count} scenes; free disk space and "
            "rerun the command to resume"
        ) from None
    return output.manifest


def _replay_journal(output: OutputDirectory, writers: dict[str, Writer]) -> tuple[int, dict[int, Any]]:
    """Register the journaled scenes with `writers`. Return their count, and by index the records to restore.

    A missing file that several scenes share, such as a model, selects only the first of them.
    """
    has_contact_sheet = (output.path / CONTACT_SHEET_NAME).exists()
    scene_count, incomplete_records, missing_names = 0, {}, set[str]()
    for index, record in enumerate(output.iter_records()):
        for name, writer in writers.items():
            writer.register_scene({}, record[name])
        scene_missing_names = {
            name
            for name in record["files"]
            if not (output.path / name).exists()
            and not (has_contact_sheet and name.startswith(output.work_directory.name))
        }
        if scene_missing_names - missing_names:
            incomplete_records[index] = record
        missing_names |= scene_missing_names
        scene_count += 1
    return scene_count, incomplete_records


def _record_mesh_status(output: OutputDirectory, status: MeshStatus) -> None:
    """Merge `status` into the manifest. It is not journaled, because the journal must not depend on `jobs`."""
    entries: dict[str, Any] = {
        "skipped": dict(sorted((output.manifest["skipped"] | status.skip_reasons).items()))
    }
    output.update_manifest(entries if status.is_held_out else entries | {"held_out": False})


def _check_reproduced(output: OutputDirectory, index: int, record: Any, stored_record: Any) -> None:
    if json.loads(json.dumps(record)) | {"files": stored_record["files"]} != stored_record:
        raise InputError(
            f"the deleted files of scene {index} in {output.path} cannot be restored: the scene now has other "
            "labels, because the meshes or the software have changed; choose an empty or new directory"
        )


def _resolve_files(output: OutputDirectory, writers: dict[str, Writer], scene: EncodedScene) -> FileContents:
    """Register `scene` with `writers`, and return its files by path in `output`."""
    files = {f"{output.work_directory.name}/previews/{name}": image for name, image in scene.previews.items()}
    for name, writer in writers.items():
        format_files = writer.register_scene(scene.files[name], scene.record[name])
        files |= {f"{name}/{path}": contents for path, contents in format_files.items()}
    return files


def _finalize_dataset(output: OutputDirectory, writers: dict[str, Writer], jobs: int | None) -> None:
    counts: dict[str, Counter[str]] = {}
    for record in output.iter_records():
        counts.setdefault(record["split"], Counter()).update(record["counts"])
    splits = [split for split in SPLITS if split in counts]
    for name, writer in writers.items():
        scenes = StoredScenes(output.path / name, splits, partial(_iter_format_records, output, name), jobs)
        for path, write_index in writer.iter_index_files(scenes):
            if not (scenes.directory / path).exists():
                with (
                    output.write_atomically(f"{name}/{path}") as temporary_path,
                    temporary_path.open("wb") as file,
                ):
                    write_index(file)
    if not (output.path / CONTACT_SHEET_NAME).exists():
        previews = [np.asarray(Image.open(path)) for path in sorted(output.work_directory.glob("previews/*"))]
        output.store_missing_files({CONTACT_SHEET_NAME: encode_image(tile_images(previews, 2, 960))})
    output.mark_complete({split: dict(sorted(counts[split].items())) for split in splits})


def _iter_format_records(output: OutputDirectory, format_name: str, split: str) -> Iterator[Any]:
    return (record[format_name] for record in output.iter_records() if record["split"] == split)
