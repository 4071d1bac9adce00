"""Read the text of OBJ, MTL, OFF, COLLADA, ASCII STL and ASCII PLY files."""

import json
import re
from pathlib import Path
from typing import TextIO

from tidygym.errors import InputError
from tidygym.io.files import read_header

_COMMA_NUMBER = re.compile(r"(?<![^\s>])([-+]?\d+),(\d+(?:[eE][-+]?\d+)?)(?![^\s<])")
_THOUSANDS_GROUPING = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def open_text(path: Path, errors: str = "backslashreplace") -> TextIO:
    """Open a UTF-8, UTF-16 or UTF-32 file. By default other bytes are escaped, so that names stay distinct."""
    return path.open(encoding=json.detect_encoding(read_header(path)), errors=errors)


def read_text_header(path: Path) -> str:
    """Return the first 8,192 characters of `path`."""
    with open_text(path) as file:
        return file.read(8192)


def read_text(path: Path) -> str:
    """Return the text of `path`, with decimal commas replaced by decimal points."""
    with open_text(path) as file:
        return replace_decimal_commas(file.read())


def replace_decimal_commas(text: str) -> str:
    """Replace the decimal commas that some exporters take from the locale.

    If every comma could be a thousands separator, as in `1,200`, return `text` unchanged.
    """
    if "," not in text or all(
        _THOUSANDS_GROUPING.fullmatch(match[0]) for match in _COMMA_NUMBER.finditer(text)
    ):
        return text
    return _COMMA_NUMBER.sub(r"\1.\2", text)


def check_no_commas(path: Path, numbers: str) -> None:
    """Raise `InputError` if `numbers`, a numeric part of the result of `read_text`, still contains a comma."""
    if "," in numbers:
        value = next(token for token in numbers.split() if "," in token)
        raise InputError(
            f"{path} has an ambiguous comma in the number {value[:40]!r}; "
            "export it with decimal points, no thousands separators and spaces between numbers"
        )
