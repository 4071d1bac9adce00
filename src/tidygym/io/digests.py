"""Content digests, which identify data independently of its location."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np


def compute_digest(*values: object) -> str:
    """Return 16 hex digits for nested JSON values, bytes, arrays and dataclasses. A `Path` stands for its bytes."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=_encode_value).encode()).hexdigest()[:16]


def format_digests(digests: Iterable[str]) -> str:
    """Return the distinct `digests` as one string, which `str.split` parses."""
    return " ".join(sorted(set(digests)))


def _encode_value(value: Any) -> object:
    if isinstance(value, Path):
        with value.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest()
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype.name, hashlib.sha256(value.tobytes()).hexdigest()
    return value.item()  # a NumPy scalar
