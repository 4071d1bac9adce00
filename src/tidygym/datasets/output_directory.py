"""A resumable output directory that stays consistent if the process is killed.

`dataset.json` binds the directory to one set of settings. A scene's files are written to a staging directory
and renamed to their final paths; a journal line then lists them. The journal stays in the complete data set, so
that a later run can identify the scenes whose files were deleted. Its first line is a copy of the manifest.
"""

import json
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager
from itertools import islice
from pathlib import Path
from typing import Any

from tidygym.errors import InputError, check_settings_match, check_version, wrap_parse_errors
from tidygym.io.files import replacing

VERSION = 3
"""Increment it when a writer's output changes, so that no data set mixes the output of two versions."""
MANIFEST_NAME, _JOURNAL_NAME, _WORK_DIRECTORY_NAME = "dataset.json", ".journal.jsonl", ".unfinished"
_SYSTEM_FILE_NAMES = (".lock", ".DS_Store", "Thumbs.db", "desktop.ini", "lost+found")


class OutputDirectory:
    def __init__(self, path: Path, settings: dict[str, Any]) -> None:
        """Raise `InputError` unless `path` is absent, empty, or a data set with the same `settings`.

        Nothing is written before the first scene is stored.
        """
        self.path, self.work_directory = path, path / _WORK_DIRECTORY_NAME
        self._header = {
            "version": VERSION,
            "settings": json.loads(json.dumps(settings)),
            "complete": False,
            "skipped": {},
        }
        self.manifest: dict[str, Any] = self._header
        self._journal_path, self._is_journal_open = path / _JOURNAL_NAME, False
        if (path / MANIFEST_NAME).exists():
            self._load_manifest((path / MANIFEST_NAME).read_bytes())
        elif self._journal_path.exists():
            with self._journal_path.open("rb") as journal:
                self._load_manifest(journal.readline())
        elif path.exists() and (
            not path.is_dir()
            or any(entry.name not in (_WORK_DIRECTORY_NAME, *_SYSTEM_FILE_NAMES) for entry in path.iterdir())
        ):
            raise InputError(f"{self.path} already contains other data; choose an empty or new directory")

    def _load_manifest(self, contents: bytes) -> None:
        try:
            manifest = json.loads(contents)
            version, is_complete = manifest["version"], manifest["complete"]
            settings = dict(manifest["settings"])
        except ValueError, KeyError, TypeError:
            raise InputError(
                f"{self.path} already contains other data; choose an empty or new directory"
            ) from None
        is_outdated = version in range(1, VERSION)
        if not is_outdated:
            check_version(self.path, version, VERSION)
        elif not is_complete:
            raise InputError(
                f"{self.path} holds an incomplete data set of version {version}, whose export conventions differ from "
                f"version {VERSION}; finish it with the release that began it, or choose an empty or new directory"
            )
        # An earlier version did not record the settings that were added since.
        expected = {
            key: value
            for key, value in self._header["settings"].items()
            if key in settings or not is_outdated
        }
        check_settings_match(f"{self.path} holds a data set", settings, expected)
        self.manifest = manifest

    @property
    def is_outdated(self) -> bool:
        """Whether an earlier version wrote this complete data set, which must then stay unmodified."""
        return self.manifest["version"] in range(1, VERSION)

    def iter_records(self) -> Iterator[dict[str, Any]]:
        """Yield the journal record of each stored scene, in order. `files` lists the scene's paths."""
        if self._journal_path.exists():
            with self._journal_path.open("rb") as journal, wrap_parse_errors(self._journal_path):
                yield from (json.loads(line) for line in islice(journal, 1, None) if line.endswith(b"\n"))

    def add_scene(self, files: dict[str, bytes], record: dict[str, Any]) -> None:
        """Store `files` and append `record` to the journal."""
        if not self._is_journal_open:
            self._open_journal()
        self.store_missing_files(files)
        with self._journal_path.open("ab") as journal:
            journal.write(json.dumps(record | {"files": list(files)}).encode() + b"\n")

    def _open_journal(self) -> None:
        """Create the journal if it is absent, and discard a killed run's partial line."""
        self.store_missing_files({_JOURNAL_NAME: json.dumps(self._header).encode() + b"\n"})
        with self._journal_path.open("r+b") as journal:
            journal.truncate(sum(len(line) for line in journal if line.endswith(b"\n")))
        self._is_journal_open = True

    def store_missing_files(self, files: dict[str, bytes]) -> None:
        """Store those of `files` that do not exist. New directories appear atomically."""
        staging_directory = self.work_directory / "scene"
        shutil.rmtree(staging_directory, ignore_errors=True)
        new_paths: dict[Path, None] = {}
        for name, contents in files.items():
            if not (self.path / name).exists():
                (staging_directory / name).parent.mkdir(parents=True, exist_ok=True)
                (staging_directory / name).write_bytes(contents)
                prefixes = (*Path(name).parents[-2::-1], Path(name))
                new_paths[next(prefix for prefix in prefixes if not (self.path / prefix).exists())] = None
        for new_path in new_paths:
            (staging_directory / new_path).replace(self.path / new_path)

    def write_atomically(self, name: str) -> AbstractContextManager[Path]:
        """Return a context manager for an atomic write, whose temporary file is in `work_directory`.

        A killed process therefore leaves no temporary file among the data.
        """
        self.work_directory.mkdir(parents=True, exist_ok=True)
        return replacing(self.path / name, self.work_directory)

    def mark_complete(self, statistics: dict[str, Any]) -> None:
        self.update_manifest({"complete": True, "statistics": statistics})
        shutil.rmtree(self.work_directory, ignore_errors=True)

    def update_manifest(self, entries: dict[str, Any]) -> None:
        """Add `entries` to the manifest, and write it if that changes it or the file is absent."""
        manifest = self.manifest | entries
        if manifest == self.manifest and (self.path / MANIFEST_NAME).exists():
            return
        with self.write_atomically(MANIFEST_NAME) as temporary_path:
            temporary_path.write_bytes(json.dumps(manifest, indent=2, sort_keys=True).encode())
        self.manifest = manifest
