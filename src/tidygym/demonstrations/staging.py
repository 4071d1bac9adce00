"""The output directory of `collect` and `convert`, which keeps each finished episode until the data set is complete."""

import io
import json
import shutil
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any, BinaryIO

from tidygym.errors import InputError, check_settings_match, check_version
from tidygym.io.documents import read_document
from tidygym.io.files import check_directory_empty, replacing
from tidygym.io.parallel import run_jobs

VERSION = 2
"""Of `SETTINGS_FILE`. Version 1 has no `data_digests`, and only the first five fields of `CollectionConfig`."""
SETTINGS_FILE = "collection.json"
_MAX_BATCH_SIZE, _MIN_BATCH_COUNT = 10, 20
"""A job makes its environments anew, so it takes several episodes if that leaves enough jobs to balance."""

type EpisodeWriter[T] = Callable[[], AbstractContextManager[Callable[[T, BinaryIO], None]]]
"""Opens a function that writes the episode of an item to a file, or writes nothing if the episode failed."""


class StagedDirectory:
    """`directory` must be empty or belong to a run with `settings`. `defaults` stand for those that it lacks.

    The setting "episodes" may change until the data set is complete.
    """

    def __init__(
        self, directory: Path, settings: dict[str, Any], defaults: dict[str, Any] | None = None
    ) -> None:
        self._directory, self._settings = directory, json.loads(json.dumps({"version": VERSION} | settings))
        self.data_directory, self.staging_directory = directory / "data", directory / ".episodes"
        if not (directory / SETTINGS_FILE).exists():
            check_directory_empty(directory)
            return
        stored = (defaults or {}) | read_settings(directory)
        if not (self.is_complete or any(self.staging_directory.glob("[!.]*.npz"))):
            return  # no episode was recorded, for example because the policy raised an exception
        if stored["version"] == 1:
            stored |= {"version": VERSION, "data_digests": settings["data_digests"]}
        check_version(directory, stored["version"], VERSION)
        if not self.is_complete:
            stored["episodes"] = settings["episodes"]
        check_settings_match(f"{directory} contains a collection", stored, self._settings)

    @property
    def is_complete(self) -> bool:
        return self.data_directory.exists()

    def stage_episodes[T](
        self,
        open_writer: EpisodeWriter[T],
        items: Iterable[tuple[int, T]],
        worker_count: int | None = None,
        ray_address: str | None = None,
    ) -> Generator[Path]:
        """Yield the file of each successful episode in order. `items` have an id, and are skipped once written."""
        with replacing(self._directory / SETTINGS_FILE) as temporary_path:
            temporary_path.write_text(json.dumps(self._settings, sort_keys=True))
        # Ray's workers may have another file system, so they return each episode as soon as it is finished.
        batch_size = min(
            self._settings["episodes"] // _MIN_BATCH_COUNT, 1 if ray_address else _MAX_BATCH_SIZE
        )
        tasks = ((self.staging_directory / f"{item_id}.npz", item) for item_id, item in items)
        batches = (
            [(path, item, path.exists()) for path, item in batch]
            for batch in batched(tasks, max(batch_size, 1), strict=False)
        )
        write_batch = partial(_write_episodes, open_writer, bool(ray_address))
        for results in run_jobs(write_batch, batches, worker_count, ray_address):
            for path, contents in results:
                if contents is not None:
                    with replacing(path) as temporary_path:
                        temporary_path.write_bytes(contents)
                if path.stat().st_size:
                    yield path

    def remove_staged_episodes(self) -> None:
        shutil.rmtree(self.staging_directory, ignore_errors=True)


def read_settings(directory: Path) -> dict[str, Any]:
    settings = read_document(directory / SETTINGS_FILE)
    if not (isinstance(settings, dict) and {"version", "env_id", "options"} <= set(settings)):
        raise InputError(f"{directory / SETTINGS_FILE} was not written by `tidygym collect`")
    return settings


def _write_episodes[T](
    open_writer: EpisodeWriter[T], is_remote: bool, batch: Sequence[tuple[Path, T, bool]]
) -> list[tuple[Path, bytes | None]]:
    """Write the episodes that are not finished. Return each path, with the file's contents if it was not written."""
    results: dict[Path, bytes | None] = dict.fromkeys(path for path, _, _ in batch)
    if pending := [(path, item) for path, item, is_finished in batch if not is_finished]:
        with open_writer() as write_episode:
            for path, item in pending:
                if is_remote:
                    write_episode(item, buffer := io.BytesIO())
                    results[path] = buffer.getvalue()
                else:
                    with replacing(path) as temporary_path, temporary_path.open("wb") as file:
                        write_episode(item, file)
    return list(results.items())
