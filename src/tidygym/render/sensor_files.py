"""JSON serialisation of `Sensor`."""

import json
from dataclasses import asdict
from pathlib import Path

import msgspec

from tidygym.errors import InputError, check_choice, check_version
from tidygym.io.documents import read_document
from tidygym.io.files import replacing
from tidygym.render.sensor import SENSORS, Sensor, resolve_sensor

VERSION = 2
"""Version 2 adds `color`. A file of version 1 gets the default colour sensor."""


def write_sensor(path: Path, sensor: Sensor) -> None:
    with replacing(path) as temporary_path:
        temporary_path.write_text(json.dumps({"version": VERSION, **asdict(sensor)}, indent=2))


def read_sensor(path: Path) -> Sensor:
    if not path.is_file():
        raise InputError(
            f"the sensor {path.name!r} is neither a file from `tidygym calibrate sensor` nor one "
            f"of {', '.join(SENSORS)}"
        )
    document = read_document(path, "json")
    if not isinstance(document, dict) or "version" not in document:
        raise InputError(f"{path} is not a sensor file: the key 'version' is missing")
    if (version := document.pop("version")) != 1:
        check_version(path, version, VERSION)
    for key in document:
        check_choice(f"key in {path}:", key, asdict(Sensor()))
    try:
        return msgspec.convert(document, Sensor, strict=False)
    except (ValueError, msgspec.ValidationError) as error:
        raise InputError(f"{path} is not a valid sensor file: {error}") from None


def load_sensor(camera: str | Path | Sensor) -> Sensor:
    """Return the sensor in the JSON file `camera`, or else the result of `resolve_sensor`."""
    if isinstance(camera, str | Path) and Path(camera).suffix.lower() == ".json":
        return read_sensor(Path(camera))
    return resolve_sensor(camera if isinstance(camera, Sensor) else str(camera))
