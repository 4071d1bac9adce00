"""`InputError`, the exception for invalid user input, and the validation functions that raise it."""

import json
import shlex
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral, Real
from os import PathLike
from typing import Any

MAX_IMAGE_SIDE = 4096


class InputError(ValueError):
    """An invalid file, option or action. The message names the cause."""


class DeviceError(InputError):
    """A camera, robot or gripper is unreachable or has malfunctioned."""


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Raise `InputError` listing `choices` unless `value` is one of them."""
    if value not in tuple(choices):
        raise InputError(f"unknown {name} {value!r}; choose from {', '.join(map(repr, choices))}")


def check_range(name: str, value: float, minimum: float, maximum: float) -> None:
    """Raise `InputError` unless `value` is a number in [`minimum`, `maximum`]. NaN is rejected."""
    if not (isinstance(value, Real) and minimum <= value <= maximum):
        raise InputError(f"{name} must be from {minimum:,} to {maximum:,}, not {value!r}")


def check_integer(name: str, value: int, minimum: int, maximum: int) -> None:
    """Raise `InputError` unless `value` is an integer in [`minimum`, `maximum`]."""
    if not isinstance(value, Integral):
        raise InputError(f"{name} must be a whole number, not {value!r}")
    check_range(name, value, minimum, maximum)


def check_count(source: object, description: str, count: int, max_count: int) -> None:
    """Raise `InputError` if `count`, a lower bound on the number of `description` in `source`, exceeds `max_count`."""
    if count > max_count:
        raise InputError(f"{source} has {count:,} {description} or more; the limit is {max_count:,}")


def check_path(name: str, value: object) -> None:
    if not isinstance(value, str | PathLike):
        raise InputError(f"{name} must be a path, not {value!r}")


def check_seed(seed: int) -> None:
    check_integer("seed", seed, 0, 2**62)


def check_image_size(size: Any) -> None:
    sides = list(size) if hasattr(size, "__len__") else []
    if len(sides) != 2 or not all(
        isinstance(side, Integral) and 8 <= int(side) <= MAX_IMAGE_SIDE for side in sides
    ):
        raise InputError(
            f"image_size must be (width, height), integers from 8 to {MAX_IMAGE_SIDE}, not {size!r}"
        )


def check_version(source: object, version: object, supported_version: int) -> None:
    """Raise `InputError` unless the `version` stored in `source` equals `supported_version`."""
    if version not in (supported_version, str(supported_version)):
        raise InputError(
            f"{source} has format version {version!r}, "
            f"but this tidygym supports version {supported_version}; upgrade tidygym"
        )


def check_settings_match(
    description: str, stored: Mapping[str, object], expected: Mapping[str, object]
) -> None:
    """Raise `InputError` listing the keys of `expected` whose values differ in `stored`.

    It guards resumed runs. The message starts with `description`.
    """
    if differences := [
        f"{key} is {stored.get(key)!r}, not {value!r}"
        for key, value in expected.items()
        if stored.get(key) != value
    ]:
        raise InputError(f"{description} with other settings ({'; '.join(differences)})")


@contextmanager
def wrap_parse_errors(path: object) -> Iterator[None]:
    """Convert the arbitrary exceptions of a third-party parser into an `InputError` that names `path`."""
    try:
        yield
    except InputError, PermissionError:
        raise
    except Exception as error:
        raise InputError(f"{path} is damaged or cut short ({type(error).__name__}: {error})") from None


@contextmanager
def require_extra(extra: str, purpose: str) -> Iterator[None]:
    """Convert a missing optional dependency into an `InputError` with the install command for `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"{purpose} requires {error.name}; install it with: {get_install_command(extra)}"
        ) from None


def get_install_command(extra: str) -> str:
    """Return the pip command that installs `extra` from this package's origin: clone, wheel, archive or git URL."""
    from importlib.metadata import distribution

    origin = json.loads(distribution("tidygym").read_text("direct_url.json") or '{"dir_info": {}}')
    if "dir_info" in origin:
        return f'pip install ".[{extra}]"'
    return "pip install " + shlex.quote(
        f"tidygym[{extra}] @ {'git+' * ('vcs_info' in origin)}{origin['url']}"
    )
