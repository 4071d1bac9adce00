"""Atomic edits of the files in a directory, with persistent undo.

An edit first backs up the files that it changes to `.history/INDEX.open`, and removes the `.open` suffix when
it completes. A remaining `.open` directory belongs to a killed process, and is rolled back on opening.
"""

import json
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from tidygym.errors import InputError
from tidygym.io.files import replacing

_MANIFEST_NAME = "edit.json"


class EditHistory:
    """All paths are relative to `directory`."""

    def __init__(self, directory: Path) -> None:
        self._directory, self._history_directory = directory, directory / ".history"
        for edit_directory in self._history_directory.glob("*.open"):
            self._restore_backups(edit_directory)

    def count_edits(self) -> int:
        return len(self._list_edit_directories())

    def apply_edit(self, paths: Sequence[str], files: Iterable[tuple[str, bytes | None]]) -> None:
        """Write the (path, contents) pairs of `files`, where None deletes a file. Undo restores `paths`."""
        edit_directory = self._history_directory / f"{self.count_edits():06d}.open"
        edit_directory.mkdir(parents=True)
        try:
            for index, path in enumerate(paths):
                if (self._directory / path).exists():
                    shutil.copyfile(self._directory / path, edit_directory / str(index))
            with replacing(edit_directory / _MANIFEST_NAME) as temporary_path:
                temporary_path.write_text(json.dumps(list(paths)))
            for path, contents in files:
                self._write_file(path, contents, edit_directory)
        except BaseException:
            self._restore_backups(edit_directory)
            raise
        edit_directory.rename(edit_directory.with_suffix(""))

    def undo_edit(self) -> list[str]:
        """Revert the last edit, and return its paths."""
        if not (edit_directories := self._list_edit_directories()):
            raise InputError("nothing to undo: the edit history is empty")
        return self._restore_backups(edit_directories[-1].rename(edit_directories[-1].with_suffix(".open")))

    def _list_edit_directories(self) -> list[Path]:
        return sorted(self._history_directory.glob("[0-9]*"))

    def _write_file(self, path: str, contents: bytes | None, edit_directory: Path) -> None:
        if contents is None:
            (self._directory / path).unlink(missing_ok=True)
        else:
            with replacing(self._directory / path, edit_directory) as temporary_path:
                temporary_path.write_bytes(contents)

    def _restore_backups(self, edit_directory: Path) -> list[str]:
        manifest_path = edit_directory / _MANIFEST_NAME
        paths: list[str] = json.loads(manifest_path.read_bytes()) if manifest_path.exists() else []
        for index, path in enumerate(paths):
            backup_path = edit_directory / str(index)
            self._write_file(path, backup_path.read_bytes() if backup_path.exists() else None, edit_directory)
        manifest_path.unlink(missing_ok=True)
        shutil.rmtree(edit_directory)
        return paths
