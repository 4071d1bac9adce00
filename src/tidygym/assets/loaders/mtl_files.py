"""Read the material libraries of an OBJ file."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tidygym.assets.loaders.mesh_resources import find_resource
from tidygym.assets.loaders.mesh_text import read_text
from tidygym.assets.loaders.texture_files import TextureLoader, check_texture_count, select_surface
from tidygym.geometry import Array
from tidygym.texture import Texture

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_TEXTURE_OPTION = re.compile(
    rf"(?<!\S)-(?:(?:imfchan|type|colorspace) +\S+|[a-z]+(?: +(?:{_NUMBER}|on|off)(?!\S))+)"
)
"""Matches an option such as `-s 1 1 1`, before or after the file name."""
_COMMENT = re.compile(r"(?:^|\s)#(?:\s.*)?$")  # a file name may contain "#", as in "Map #3.png"
_MATERIAL_STATEMENT = re.compile(r"(?im)^[ \t]*newmtl[ \t]+(.*\S)")
_logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class ObjMaterial:
    """What trimesh does not read of a material. `uv_scale` and `uv_offset` apply to the file's coordinates."""

    texture: Texture | None = None
    surface: int = 0
    uv_scale: Array | float = 1.0
    uv_offset: Array | float = 0.0


def read_material_libraries(path: Path, references: list[str]) -> tuple[str, dict[str, ObjMaterial]]:
    """Return the libraries that `path` names as one text that has only their colours, and their materials by name."""
    definitions = list(_iter_definitions(path, references))
    check_texture_count(path, len({statements.get("map_kd") for *_, statements in definitions} - {None}))
    loader, texts, materials = TextureLoader(path), [], {}
    for library_path, name, statements in definitions:
        materials[name] = _read_material(statements, loader, (library_path, path))
        texts.append(f"newmtl {name}")
        # trimesh drops a colour that has a comment, and the whole library for a colour of one value.
        if color := _parse_numbers(statements.get("kd", ""))[:3]:
            texts.append("Kd {} {} {}".format(*(color if len(color) == 3 else color[:1] * 3)))
    return "\n".join(texts), materials


def _iter_definitions(path: Path, references: list[str]) -> Iterator[tuple[Path, str, dict[str, str]]]:
    """Yield the library, the name and the statements of each material in the libraries that `path` names."""
    for library_path in _iter_library_paths(path, references):
        _, *sections = _MATERIAL_STATEMENT.split(read_text(library_path).replace("\\\n", " "))
        for name, section in zip(sections[::2], sections[1::2], strict=True):
            yield library_path, " ".join(name.split()), _parse_statements(section)


def _parse_statements(section: str) -> dict[str, str]:
    """Return the arguments of the last statement of each lower-case keyword in `section`, without comments."""
    lines = (_COMMENT.sub("", line).replace("\t", " ").strip().partition(" ") for line in section.split("\n"))
    return {keyword.lower(): arguments.strip() for keyword, _, arguments in lines}


def _parse_numbers(arguments: str) -> list[float]:
    return [float(token) for token in arguments.partition("#")[0].split() if re.fullmatch(_NUMBER, token)]


def _iter_library_paths(path: Path, references: list[str]) -> Iterator[Path]:
    for reference in dict.fromkeys(references):
        # A statement holds either one name, which may contain spaces, or several names.
        names = [reference] if find_resource(path, reference) else reference.split()
        library_paths = list(filter(None, (find_resource(path, name) for name in names)))
        if not library_paths:
            _logger.warning("%s is drawn without its materials %r, which are missing", path, reference)
        yield from library_paths


def _read_material(
    statements: dict[str, str], loader: TextureLoader, referrers: tuple[Path, Path]
) -> ObjMaterial:
    def read_number(keyword: str, default: float) -> float:
        return next(iter(_parse_numbers(statements.get(keyword, ""))), default)

    arguments = statements.get("map_kd", "")
    options = {option.split()[0]: _parse_numbers(option) for option in _TEXTURE_OPTION.findall(arguments)}
    name = _TEXTURE_OPTION.sub("", arguments).strip()
    texture = loader.load_texture(
        name, lambda: find_resource(referrers[0], name) or find_resource(referrers[1], name)
    )
    surface = select_surface(
        read_number("d", 1 - read_number("tr", 0)), read_number("pm", 0), read_number("pr", 1)
    )
    uv_scale, uv_offset = [*options.get("-s", ()), 1.0, 1.0], [*options.get("-o", ()), 0.0, 0.0]
    return ObjMaterial(texture, surface, np.array(uv_scale[:2]), np.array(uv_offset[:2]))
