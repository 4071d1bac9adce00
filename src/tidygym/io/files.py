"""Path validation, atomic writes and file descriptor redirection."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tidygym.errors import InputError


def check_file(path: Path, max_bytes: int) -> None:
    """Raise `InputError` unless `path` is a regular file of 1 to `max_bytes` bytes."""
    if not path.is_file():
        raise InputError(f"{path} is not a file" if path.exists() else f"{path} does not exist")
    if not 0 < (size := path.stat().st_size) <= max_bytes:
        raise InputError(
            f"{path} exceeds the size limit of {max_bytes / 1e6:,.0f} MB" if size else f"{path} is empty"
        )


def read_header(path: Path) -> bytes:
    """Return the first 8,192 bytes of a file, which contain its header."""
    with path.open("rb") as file:
        return file.read(8192)


def check_directory_empty(directory: Path) -> None:
    """Raise `InputError` unless `directory` is absent or contains only hidden files."""
    if directory.exists() and (not directory.is_dir() or any(directory.glob("[!.]*"))):
        raise InputError(f"{directory} already holds other files; choose an empty or new directory")


@contextmanager
def replacing(path: Path, temporary_directory: Path | None = None) -> Iterator[Path]:
    """Write `path` atomically: yield a temporary path with the same suffix, and rename it if the block succeeds.

    `temporary_directory` defaults to the parent of `path`, and must be on the same file system.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = (temporary_directory or path.parent) / f".{os.getpid()}.partial.{path.name}"
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def redirect_descriptor(descriptor: int, target_descriptor: int) -> Iterator[None]:
    """Redirect `descriptor` to `target_descriptor`, including writes by native libraries and child processes."""

    def flush_streams() -> None:
        sys.stdout.flush()
        sys.stderr.flush()

    flush_streams()
    original_descriptor = os.dup(descriptor)
    os.dup2(target_descriptor, descriptor)
    try:
        yield
    finally:
        flush_streams()
        os.dup2(original_descriptor, descriptor)
        os.close(original_descriptor)
