"""Load an OBJ file with trimesh, after rewriting the statements that trimesh misreads."""

import io
import re
from pathlib import Path
from typing import Any

from tidygym.assets.loaders.mesh_text import check_no_commas, read_text
from tidygym.assets.loaders.mtl_files import ObjMaterial, read_material_libraries
from tidygym.errors import InputError

_MERGED_LIBRARY_NAME = "merged.mtl"
_IRREGULAR_FACE = re.compile(r"\nf (?! *+[1-9][\d/]*+ ++[1-9][\d/]*+ ++[1-9][\d/]*+ *+\n)")
"""Matches each face that is not a triangle with positive vertex indices."""
_MIN_REFERENCED_FRACTION = 0.98


def load_obj_scene(path: Path) -> tuple[Any, dict[str, ObjMaterial]]:
    """Return the trimesh scene in `path`, which has no images, and its materials by name."""
    import trimesh

    text = read_text(path).replace("\t", " ")
    has_final_newline = text.rstrip(" ").endswith("\n")
    text = _remove_comments_and_indentation(text)
    if "\nsurf " in text:
        raise InputError(f"{path} contains free-form surfaces (surf); export it as a polygon mesh")
    if "," in text:
        check_no_commas(path, " ".join(re.findall(r"\n[vf] (.*)", text)))
    library, materials = read_material_libraries(path, re.findall(r"\nmtllib +(.*\S)", text))
    statements = _normalize_faces(path, text) if _IRREGULAR_FACE.search(text) else text
    stream = io.BytesIO(f"mtllib {_MERGED_LIBRARY_NAME}{statements}".encode())
    scene = trimesh.load_scene(stream, "obj", {_MERGED_LIBRARY_NAME: library.encode()}, process=False)
    if not has_final_newline:
        _check_not_truncated(path, text, sum(len(mesh.vertices) for mesh in scene.geometry.values()))
    return scene, materials


def _remove_comments_and_indentation(text: str) -> str:
    """Return `text` with one statement per line, and a newline before and after each."""
    text = re.sub(r"\n(?: *#.*| +)", "\n", f"\n{text}\n").replace("\\\n", " ")
    # Material and file names may contain "#", as in 3ds Max's "Material #25".
    return re.sub(r"(\n(?:v[tn]?|f) [^\n#]*)#.*", r"\1", text) if "#" in text else text


def _normalize_faces(path: Path, text: str) -> str:
    """Return `text` with each face as a triangle fan of absolute indices.

    A negative index counts back from the face's own line, whereas trimesh counts from the end of the file.
    trimesh also splits quads in an order that `retriangulate_concave_fans` does not detect.
    """
    counts, lines = {"v": 0, "vt": 0, "vn": 0}, []
    for line in text.split("\n"):
        keyword, _, arguments = line.partition(" ")
        if keyword in counts:
            counts[keyword] += 1
        if keyword != "f":
            lines.append(line)
            continue
        corners = arguments.split()
        if "-" in arguments or " 0" in line:
            corners = [_resolve_corner(path, corner, counts) for corner in corners]
        lines += [f"f {corners[0]} {corners[i - 1]} {corners[i]}" for i in range(2, len(corners))]
    return "\n".join(lines)


def _resolve_corner(path: Path, corner: str, counts: dict[str, int]) -> str:
    """Return a `v/vt/vn` reference with absolute indices. `counts` is the number of each that precede it."""
    indices = [
        str(count + 1 + int(index)) if index.startswith("-") else index
        for index, count in zip(corner.split("/"), counts.values(), strict=False)
    ]
    if int(indices[0]) < 1:
        raise InputError(
            f"{path} is corrupt: the face index {corner} is out of range; OBJ indices start at 1, "
            "and a negative index counts back through the preceding vertices"
        )
    return "/".join(indices)


def _check_not_truncated(path: Path, text: str, referenced_vertex_count: int) -> None:
    """Reject a file without a final newline if its last statement is incomplete or many vertices are unused."""
    keyword, *arguments = text[-200:].rstrip().rpartition("\n")[2].split() or [""]
    is_incomplete = keyword in ("v", "f") and len(arguments) < 3
    if is_incomplete or referenced_vertex_count < _MIN_REFERENCED_FRACTION * text.count("\nv "):
        raise InputError(f"{path} is truncated: it ends before its face list is complete")
