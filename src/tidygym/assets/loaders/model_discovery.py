"""List the models in a directory: one file for each, without its meshes, includes and other formats."""

import re
from pathlib import Path, PurePosixPath

from tidygym.assets.loaders.mesh_parsing import MESH_SUFFIXES
from tidygym.assets.loaders.mesh_text import read_text_header
from tidygym.assets.loaders.model_files import MODEL_SUFFIXES
from tidygym.assets.loaders.model_xml import (
    MODEL_CONFIG_NAME,
    find_configured_model,
    find_reference,
    read_xml,
)
from tidygym.errors import InputError

_COLLISION_WORDS = "collisions?|collider|col|v-?hacd|coacd|convex|decomp(?:osed|osition)?|nontextured"
_GENERIC_WORDS = (
    "visuals?|vis|textured(?:_simple)?|mesh(?:es)?|models?|mobility|scene|urdf|mjcf|sdf"
    r"|google_\d+k|poisson|tsdf"  # YCB's scanners
)
_ROLE_SUFFIX = re.compile(
    rf"(?i)(?:(?:^|[-_. ])(?:(?:{_COLLISION_WORDS})(?:[-_. ]?\d+)?|{_GENERIC_WORDS}))+$"
)
"""The end of a file or directory name that gives a file's role or format, and does not identify its model."""
_COLLISION_NAME = re.compile(rf"(?i)(?<![a-z])(?:{_COLLISION_WORDS})(?![a-z])")
_SUFFIX_PRIORITY = (*MODEL_SUFFIXES, ".glb", ".gltf", ".obj", ".dae", ".ply", ".off", ".stl")
"""Formats with masses come first, then those with textures."""


def get_model_key(relative_name: str) -> tuple[str, ...]:
    """Return what all files of one model have in common: the parts of `relative_name` without role words."""
    parts = PurePosixPath(relative_name).with_suffix("").parts
    key = tuple(filter(None, (_ROLE_SUFFIX.sub("", part) for part in parts)))
    return key[:-1] if len(key) > 1 and key[-1] == key[-2] else key


def list_model_files(root: Path) -> list[Path]:
    """Return one file for each model under the directory `root`."""
    paths = [
        path
        for path in sorted(root.rglob("*"))
        if path.suffix.lower() in _SUFFIX_PRIORITY and not path.name.startswith(".") and path.is_file()
    ]
    model_paths = [path for path in paths if is_model_file(path)]
    references = {path: collect_references(path) for path in model_paths}
    components = {component for path in model_paths for component in references[path]}
    model_directories = {path.parent.resolve() for path in model_paths}
    mesh_directories = {path.parent for path in components if path.suffix.lower() in MESH_SUFFIXES}
    mesh_directories -= model_directories | {root.resolve()}
    configured_directories = {
        path.parent.resolve()
        for path in root.rglob(MODEL_CONFIG_NAME)
        if find_configured_model(path.parent).is_file()
    }

    def is_model(path: Path) -> bool:
        resolved_path = path.resolve()
        if owner := next(
            (parent for parent in resolved_path.parents if parent in configured_directories), None
        ):
            return resolved_path == find_configured_model(owner)
        if resolved_path in components:
            return False
        return path in references or (
            path.suffix.lower() in MESH_SUFFIXES and resolved_path.parent not in mesh_directories
        )

    def get_priority(path: Path) -> tuple[bool, bool, int, int]:
        name = path.relative_to(root).as_posix()
        is_collision = bool(_COLLISION_NAME.search(name))
        return path not in references, is_collision, _SUFFIX_PRIORITY.index(path.suffix.lower()), len(name)

    files_by_key: dict[tuple[str, ...], Path] = {}
    for path in sorted(filter(is_model, paths), key=get_priority):
        files_by_key.setdefault(get_model_key(path.relative_to(root).as_posix()), path)
    return list(files_by_key.values())


def is_model_file(path: Path) -> bool:
    """Return whether `path` is meant as a complete model. An .xml file may be a fragment, or have another use."""
    if path.suffix.lower() != ".xml":
        return path.suffix.lower() in MODEL_SUFFIXES
    try:
        root_tag = re.search(r"<(\w[^\s/>]*)", re.sub(r"(?s)<!--.*?-->", "", read_text_header(path)))
    except OSError:
        return True  # loading reports the error
    return root_tag is not None and root_tag[1] in ("robot", "mujoco", "sdf")


def collect_references(model_path: Path) -> set[Path]:
    """Return the resolved paths of the meshes and fragments that `model_path` references, directly or not."""
    visited_paths, stack = {model_path.resolve()}, [model_path]
    mesh_references, mesh_directories = [], []
    while stack:
        try:
            root = read_xml(path := stack.pop())
        except InputError, OSError:
            continue  # loading reports the error
        mesh_directories += [e.get("meshdir") or e.get("assetdir") or "." for e in root.iter("compiler")]
        names = {element.get("filename") or element.get("file") or "" for element in root.iter()}
        names |= {(element.text or "").strip() for element in root.iterfind(".//mesh/uri")}
        mesh_references += [(path, name) for name in names if name.lower().endswith(MESH_SUFFIXES)]
        for name in (name for name in names if name.lower().endswith(MODEL_SUFFIXES)):
            fragment = find_reference(model_path, name) or find_reference(path, name)
            if fragment and fragment.resolve() not in visited_paths:
                visited_paths.add(fragment.resolve())
                stack.append(fragment)
    for path, name in mesh_references:
        candidates = (find_reference(model_path, f"{directory}/{name}") for directory in mesh_directories)
        if mesh_path := next(filter(None, candidates), None) or find_reference(path, name):
            visited_paths.add(mesh_path.resolve())
    return visited_paths - {model_path.resolve()}
