"""Parse the XML of a model file, and resolve the paths in it on the local file system."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from tidygym.assets.loaders.mesh_text import open_text
from tidygym.errors import InputError, check_count
from tidygym.io.files import check_file

MODEL_CONFIG_NAME = "model.config"
_MAX_XML_BYTES = 20_000_000
_MAX_ELEMENT_COUNT = 200_000
"""Of a model with its includes. SDF, the most verbose format, has up to 50 for each visual or collision element."""
_DECLARATION = re.compile(r"<\?xml\s[^>]*\?>")
_SEARCH_PATH_VARIABLES = {
    "package": ("ROS_PACKAGE_PATH", "AMENT_PREFIX_PATH"),
    "model": ("GZ_SIM_RESOURCE_PATH", "GAZEBO_MODEL_PATH", "SDF_PATH"),
}
_MAX_ANCESTOR_COUNT = 4
"""A package or model directory is searched for this many levels above the file that references it."""


def read_xml(path: Path) -> Element:
    """Return the root element of `path`. Namespace prefixes stay in the names, and need no declaration."""

    def reject_entity(name: str, *_: object) -> None:
        raise InputError(
            f"{path} declares the XML entity {name!r}; entities are unsupported, so substitute its value"
        )

    check_file(path, _MAX_XML_BYTES)
    with open_text(path) as file:
        text = file.read()
    check_element_count(path, text.count("<") - text.count("</"))
    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler, parser.EntityDeclHandler = builder.data, reject_entity
    try:
        # ROS, Gazebo and PyBullet ignore the declaration. Their files have it after a comment, or with version "0.0".
        parser.Parse(_DECLARATION.sub("", text, count=1).rstrip("\0"), True)
    except expat.ExpatError as error:
        raise InputError(f"{path} is not well-formed XML: {error}") from None
    return builder.close()


def check_element_count(path: Path, element_count: int) -> None:
    check_count(path, "XML elements", element_count, _MAX_ELEMENT_COUNT)


def find_configured_model(directory: Path) -> Path:
    """Return the file of the latest SDF version in the model.config of `directory`, or else its model.sdf."""
    try:
        entries = read_xml(directory / MODEL_CONFIG_NAME).findall("sdf")
    except InputError, OSError:
        entries = []
    entries.sort(
        key=lambda entry: [int(number) for number in re.findall(r"\d{1,9}", entry.get("version", ""))]
    )
    paths = [directory / name for entry in entries if (name := (entry.text or "").strip())]
    fallback = next(iter(sorted(directory.glob("*.sdf"))), directory / "model.sdf")
    return next((path for path in (*reversed(paths), directory / "model.sdf") if path.is_file()), fallback)


def find_reference(referrer: Path, reference: str) -> Path | None:
    """Return the local file or directory that `reference`, a path or URI in the file `referrer`, names, or None."""
    for name in dict.fromkeys((reference, unquote(reference))):
        for path in _iter_candidate_paths(referrer, name.strip().replace("\\", "/")):
            if path.exists():
                return path
    return None


def resolve_reference(referrer: Path, reference: str, description: str) -> Path:
    """Return the result of `find_reference`, or raise an `InputError` that names the missing `description`."""
    if path := find_reference(referrer, reference):
        return path
    scheme, separator, _ = reference.strip().partition("://")
    if scheme in _SEARCH_PATH_VARIABLES:
        fix = f"put that {scheme}'s directory beside the model's, or on {_SEARCH_PATH_VARIABLES[scheme][0]}"
    elif separator and scheme != "file":
        fix = "tidygym never uses the network, so download it and reference the local copy"
    else:
        fix = "a relative path starts at the directory of that file"
    raise InputError(
        f"{referrer} references the {description} {reference.strip()!r}, which is missing; {fix}"
    )


def _iter_candidate_paths(referrer: Path, reference: str) -> Iterator[Path]:
    scheme, _, name = reference.rpartition("://")
    directories = list(Path(os.path.normpath(referrer.absolute())).parents[: _MAX_ANCESTOR_COUNT + 1])
    # A path that starts with two separators is a network share on Windows.
    if not name.strip("/") or name.startswith("//"):
        return
    if scheme in ("", "file"):
        yield referrer.parent / name
        yield directories[:2][-1] / name
        # Exporters write absolute paths of their own machine.
        parts = Path(name).parts if Path(name).is_absolute() else ()
        yield from (referrer.parent.joinpath(*parts[start:]) for start in range(1, len(parts)))
    elif scheme in _SEARCH_PATH_VARIABLES:
        yield from (directory / name.lstrip("/") for directory in directories)
        if inner_name := name.partition("/")[2].lstrip("/"):  # the directory has been renamed
            yield from (directory / inner_name for directory in directories[:2])
        for variable in _SEARCH_PATH_VARIABLES[scheme]:
            for directory_name in filter(None, os.environ.get(variable, "").split(os.pathsep)):
                yield from (Path(directory_name, infix, name) for infix in ("", "share", ".."))
