"""Read the optional manifest.csv of a directory of models: their classes, class ids, masses and splits."""

import csv
import difflib
import io
import logging
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tidygym.assets.loaders.mesh_text import open_text
from tidygym.errors import InputError, check_choice, check_range
from tidygym.io.files import check_file

MANIFEST_NAME = "manifest.csv"
_COLUMNS = ("model", "class", "id", "mass", "split")
_HEADER_LINE = re.compile(r'(?im)^(?:.*[,;\t])? *"?model"? *(?:[,;\t].*)?$')
_MAX_MANIFEST_BYTES = 50_000_000
_MAX_CLASS_ID = 9_999
"""YOLO needs a name for every index up to the largest."""
_MASS_RANGE = (0.0005, 50.0)
"""Kilograms. A larger value is probably in grams."""
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ManifestEntry:
    """A row of the manifest. An empty cell is None."""

    class_name: str | None = None
    class_id: int | None = None
    mass: float | None = None
    split: str | None = None


def find_manifest(directory: Path) -> Path:
    """Return the manifest of `directory`, whose name may have any letter case. The path need not exist."""
    return max(directory.glob(MANIFEST_NAME, case_sensitive=False), default=directory / MANIFEST_NAME)


def match_manifest(
    path: Path, model_paths: Sequence[Path], list_aliases: Callable[[Path], set[str]], is_complete: bool
) -> dict[Path, ManifestEntry]:
    """Return the entry in the manifest `path` for each of `model_paths`, which a row names by one of its aliases.

    If `model_paths` `is_complete`, a row that names none of them is an error.
    """
    entries, matches = _read_entries(path), dict.fromkeys(model_paths, ManifestEntry())
    paths_by_alias: dict[str, list[Path]] = {}
    for model_path in model_paths if entries else ():
        for alias in list_aliases(model_path):
            paths_by_alias.setdefault(unicodedata.normalize("NFC", alias), []).append(model_path)
    for model, entry in entries.items():
        matched_paths = paths_by_alias.get(model.replace("\\", "/"), [])
        if is_complete and model_paths and not matched_paths:
            raise InputError(
                f"{path} lists {model!r}, which is not a model in its directory; the closest names are "
                + ", ".join(map(repr, difflib.get_close_matches(model, paths_by_alias, 3, 0)))
            )
        matches |= dict.fromkeys(matched_paths, entry)
    return matches


def collect_class_ids(path: Path, entries: Iterable[tuple[str, ManifestEntry]]) -> dict[str, int]:
    """Return the id of each class name in `entries` that has one. Ids and names must correspond one to one."""
    ids_by_name: dict[str, int] = {}
    names_by_id: dict[int, str] = {}
    for name, entry in entries:
        if entry.class_id is None:
            continue
        if (other_id := ids_by_name.setdefault(name, entry.class_id)) != entry.class_id:
            raise InputError(f"{path} gives the class {name!r} the ids {other_id} and {entry.class_id}")
        if (other_name := names_by_id.setdefault(entry.class_id, name)) != name:
            raise InputError(f"{path} gives the id {entry.class_id} to both {other_name!r} and {name!r}")
    return ids_by_name


def _read_entries(path: Path) -> dict[str, ManifestEntry]:
    """Return the entries of `path` by their `model` cell, or nothing if there is no such file."""
    if not path.exists():
        return {}
    text = _read_text(path)
    # Spreadsheets write a title or "sep=;" above the header, and semicolons in locales that have a decimal comma.
    header_start = header.start() if (header := _HEADER_LINE.search(text)) else 0
    skipped_line_count, text = text.count("\n", 0, header_start), text[header_start:]
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    entries: dict[str, ManifestEntry] = {}
    try:
        columns = [name.strip().lower() for name in next(reader, [])]
        _check_columns(path, columns)
        for row in reader:
            if any(cell.strip() for cell in row[len(columns) :]):
                raise InputError(f"the row has {len(row)} cells, but the header has {len(columns)}")
            if cells := {
                column: cell.strip() for column, cell in zip(columns, row, strict=False) if cell.strip()
            }:
                if (model := cells.get("model", "")) in entries:
                    raise InputError(f"the model {model!r} occurs twice")
                entries[model] = _parse_entry(cells)
    except (InputError, csv.Error) as error:
        raise InputError(f"{path}, line {skipped_line_count + reader.line_num}: {error}") from None
    return entries


def _read_text(path: Path) -> str:
    """Return the text of `path` in Unicode's NFC form, so that class names that look the same are equal."""
    check_file(path, _MAX_MANIFEST_BYTES)
    try:
        with open_text(path, errors="strict") as file:
            return unicodedata.normalize("NFC", file.read())
    except UnicodeDecodeError:
        raise InputError(f"{path} is not Unicode text; save it as CSV UTF-8") from None


def _check_columns(path: Path, columns: list[str]) -> None:
    if "model" not in columns:
        raise InputError(f"the header has no 'model' column; the columns are {', '.join(_COLUMNS)}")
    for column in filter(None, columns):
        if column not in _COLUMNS:
            _logger.warning(
                "%s: the column %r is ignored; the columns are %s", path, column, ", ".join(_COLUMNS)
            )
        elif columns.count(column) > 1:
            raise InputError(f"the column {column!r} occurs twice")


def _parse_entry(cells: dict[str, str]) -> ManifestEntry:
    entry = ManifestEntry(
        " ".join(cells.get("class", "").split()) or None, split=cells.get("split", "").lower() or None
    )
    if "model" not in cells:
        raise InputError("the 'model' cell is empty")
    if entry.split:
        check_choice("split", entry.split, ("train", "val", "test"))
    if text := cells.get("id", "").removesuffix(".0"):  # pandas writes floats if a cell is empty
        if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= _MAX_CLASS_ID):
            raise InputError(f"id must be a whole number from 1 to {_MAX_CLASS_ID:,}, not {text!r}")
        entry = replace(entry, class_id=int(text))
    if text := cells.get("mass", ""):
        try:
            mass = float(text.replace(",", "."))
        except ValueError:
            raise InputError(f"mass must be a number of kilograms, not {text!r}") from None
        check_range("mass in kilograms", mass, *_MASS_RANGE)
        entry = replace(entry, mass=mass)
    return entry
