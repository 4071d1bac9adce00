"""Checks and locks that protect every command's inputs and outputs before its work starts."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import fields
from pathlib import Path

from tidygym.cli.report import CommandArgs
from tidygym.errors import InputError

_LOCK_NAME = ".lock"


@contextmanager
def guard_outputs(args: CommandArgs) -> Iterator[None]:
    """Validate the outputs that `args` declares, and hold the lock of its output directory during the block."""
    outputs = {option: path for option, path in args.output_files.items() if path}
    if directory := args.output_directory:
        options = (field.name for field in fields(args) if getattr(args, field.name) is directory)
        outputs[next(options, "out")] = directory
    inputs = list(_iter_input_paths(args, {*args.output_files, *outputs}))
    for option, path in outputs.items():
        check_writable(f"--{option}", path, is_directory=path is directory)
        _check_distinct(option, path, inputs, outputs)
    with lock_directory(directory) if directory else ExitStack():
        yield


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory` and exclude other writers. Directories that it created and that stay empty are removed."""
    from filelock import FileLock, Timeout

    new_directories = [path for path in (directory, *directory.parents) if not path.exists()]
    directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory / _LOCK_NAME)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(f"{directory} is locked by another command that is writing to it") from None
    try:
        yield
    finally:
        # The file is unlinked while locked, and filelock retries if the file that it locked has been unlinked.
        with suppress(OSError):
            (directory / _LOCK_NAME).unlink()
        lock.release()
        with suppress(OSError):
            for path in new_directories:
                path.rmdir()


def _iter_input_paths(args: CommandArgs, output_options: set[str]) -> Iterator[Path]:
    """Yield the existing paths that the other options name. String options such as --agent may be paths too."""
    for field in fields(args):
        value = None if field.name in output_options else getattr(args, field.name)
        for item in value if isinstance(value, tuple) else (value,):
            if isinstance(item, str) and field.name == "set":
                item = item.partition("=")[2]
            # A word such as the preset `tabletop` is no path, even if a directory has that name.
            if (isinstance(item, Path) and item.exists()) or (isinstance(item, str) and os.path.isfile(item)):  # noqa: PTH113
                yield Path(item)


def _check_distinct(option: str, path: Path, inputs: list[Path], outputs: dict[str, Path]) -> None:
    for other_option, other_path in outputs.items():
        if other_option != option and other_path.resolve() == path.resolve():
            raise InputError(f"--{option} and --{other_option} both name {path}")
    for input_path in inputs if path.exists() else ():
        if path.samefile(input_path):
            raise InputError(f"--{option} {path} would overwrite the input {input_path}")
        if path.is_file() and option != "csv" and input_path.resolve() in path.resolve().parents:
            raise InputError(f"--{option} {path} would overwrite a file of the input directory {input_path}")


def check_writable(name: str, path: Path, is_directory: bool) -> None:
    """Raise `InputError`, whose message starts with `name`, unless `path` can be created or replaced."""
    if path.exists() and path.is_dir() != is_directory:
        raise InputError(f"{name} {path} exists and is {'not ' if is_directory else ''}a directory")
    if path.exists() and not os.access(path, os.W_OK):
        raise InputError(f"{name} {path} is not writable")
    candidates = (path, *path.absolute().parents) if is_directory else path.absolute().parents
    parent = next(candidate for candidate in candidates if candidate.exists())
    try:
        tempfile.TemporaryFile(dir=parent).close()
    except OSError as error:
        raise InputError(f"{name} {path} is not writable: {parent}: {error.strerror}") from None
