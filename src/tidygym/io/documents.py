"""Read user-supplied JSON, YAML and TOML files."""

import json
import tomllib
from pathlib import Path
from typing import Any, Literal

from tidygym.errors import InputError
from tidygym.io.files import check_file

Syntax = Literal["json", "yaml", "toml"]
MAX_BYTES = {"json": 100_000_000, "yaml": 1_000_000, "toml": 1_000_000}
"""File size limits that bound the parse time to a few seconds."""


def read_document(path: Path, syntax: Syntax | None = None) -> Any:
    """Parse a file. `syntax` defaults to JSON for the suffix .json, and otherwise to YAML (first document only)."""
    syntax = syntax or ("json" if path.suffix.lower() == ".json" else "yaml")
    check_file(path, MAX_BYTES[syntax])
    parsers = {"json": json.loads, "yaml": _parse_yaml, "toml": _parse_toml}
    try:
        return parsers[syntax](path.read_bytes())  # type: ignore[operator]
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it with UTF-8 encoding") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} cannot be parsed as {syntax.upper()}: {error}") from None


def _parse_toml(contents: bytes) -> Any:
    return tomllib.loads(contents.decode("utf-8-sig"))


def _parse_yaml(contents: bytes) -> Any:
    import yaml

    class Loader(yaml.SafeLoader):
        """Also reads OpenCV's `FileStorage` files, which have a matrix tag and a malformed version directive."""

    Loader.add_constructor(
        "tag:yaml.org,2002:opencv-matrix", Loader.yaml_constructors["tag:yaml.org,2002:map"]
    )
    try:
        return next(filter(None, yaml.load_all(contents.removeprefix(b"%YAML:1.0"), Loader)), None)
    except yaml.YAMLError as error:
        raise ValueError(error) from None
