"""Versioned torch checkpoints that contain only tensors and primitive values."""

from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch

from tidygym.errors import InputError, check_version
from tidygym.io.files import replacing

VERSION = 1


def save_checkpoint(path: Path, contents: dict[str, Any]) -> None:
    with replacing(path) as temporary_path, temporary_path.open("wb") as file:
        torch.save({"version": VERSION, **contents}, file)


def load_checkpoint(path: Path) -> dict[str, Any]:
    """Load a checkpoint onto the CPU without executing code from the file."""
    try:
        checkpoint: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
        version = checkpoint["version"]
    except (RuntimeError, UnpicklingError, EOFError, KeyError, TypeError, IndexError) as error:
        raise InputError(
            f"{path} is damaged or is not a tidygym checkpoint ({type(error).__name__})"
        ) from None
    check_version(path, version, VERSION)
    return checkpoint
