"""Read the metadata of a mesh file without parsing its geometry."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from tidygym.assets.loaders.gltf_buffers import GLTF_SUFFIXES, GltfFile
from tidygym.assets.loaders.gltf_scene import count_gltf_triangles
from tidygym.assets.loaders.mesh_options import METRES_PER_UNIT
from tidygym.assets.loaders.mesh_text import open_text, read_text_header
from tidygym.errors import check_choice, wrap_parse_errors
from tidygym.io.files import read_header

_STL_HEADER_BYTES, _STL_TRIANGLE_BYTES = 84, 50
_METRES_PER_SKETCHUP_UNIT = {
    "meters": 1.0,
    "centimeters": METRES_PER_UNIT["cm"],
    "millimeters": METRES_PER_UNIT["mm"],
    "inches": METRES_PER_UNIT["in"],
    "feet": METRES_PER_UNIT["ft"],
}


def read_axis_and_scale(path: Path) -> tuple[str | None, float]:
    """Return the up axis (None if neither the format nor the file declares one) and the metres per unit."""
    suffix = path.suffix.lower()
    if suffix == ".dae":
        with wrap_parse_errors(path):
            return _read_collada_axis_and_scale(path)
    if suffix == ".obj" and (unit := re.search(r"# File units = (\w+)", read_text_header(path))):
        return None, _METRES_PER_SKETCHUP_UNIT.get(unit[1], 1.0)
    return "y" if suffix in GLTF_SUFFIXES else None, 1.0


def _read_collada_axis_and_scale(path: Path) -> tuple[str, float]:
    asset = ElementTree.Element("asset")
    with open_text(path) as file:
        # The top-level <asset> precedes the libraries, which may contain <asset> elements too.
        for _, element in ElementTree.iterparse(file):
            if element.tag.rpartition("}")[2] == "asset":
                asset = element
                break
    up_axis, unit = asset.findtext("{*}up_axis", "Y_UP").strip()[:1].lower(), asset.find("{*}unit")
    check_choice(f"up_axis in {path}:", up_axis, "xyz")
    return up_axis, 1.0 if unit is None else float(unit.get("meter", "1").replace(",", "."))


def detect_y_up_exporter(path: Path) -> str | None:
    """Return the exporter named in an OBJ file's header comments, if it defaults to y up."""
    match = re.search(r"(?im)^#.*(Blender|SketchUp|Maya|3ds Max|Cinema 4D)", read_text_header(path)[:400])
    return match[1] if match and path.suffix.lower() == ".obj" else None


def read_declared_face_count(path: Path) -> int:
    """Return the face count in an OFF or PLY header, or 0 for other formats."""
    patterns = {".off": r"OFF\s*(?:#[^\n]*\n\s*)*\d+\s+(\d+)", ".ply": r"element\s+face\s+(\d+)"}
    match = (
        re.search(patterns[path.suffix.lower()], read_text_header(path))
        if path.suffix.lower() in patterns
        else None
    )
    return int(match[1]) if match else 0


def is_binary_mesh(path: Path) -> bool:
    """Return whether an STL or PLY file is in the binary variant of its format."""
    if path.suffix.lower() == ".ply":
        return not re.search(r"format\s+ascii", read_text_header(path))
    triangle_count = int.from_bytes(read_header(path)[80:_STL_HEADER_BYTES], "little")
    has_binary_size = path.stat().st_size == _STL_HEADER_BYTES + _STL_TRIANGLE_BYTES * triangle_count
    return has_binary_size or "facet" not in read_text_header(path).lower()


def count_triangles(path: Path, limit: int) -> int:
    """Return a lower bound on the triangle count of `path`. Stop reading once it exceeds `limit`."""
    total = 0
    for count in _iter_triangle_counts(path):
        if (total := total + count) > limit:
            break
    return total


def _iter_triangle_counts(path: Path) -> Iterator[int]:
    suffix = path.suffix.lower()
    if suffix in (".off", ".ply"):
        yield read_declared_face_count(path)
    elif suffix in GLTF_SUFFIXES:
        yield count_gltf_triangles(GltfFile(path))
    elif suffix == ".stl" and is_binary_mesh(path):
        yield (path.stat().st_size - _STL_HEADER_BYTES) // _STL_TRIANGLE_BYTES
    else:
        with open_text(path) as file:
            while block := file.read(1 << 20):
                yield _count_triangles_in_text(block, suffix)


def _count_triangles_in_text(block: str, suffix: str) -> int:
    if suffix == ".dae":
        return sum(map(int, re.findall(r'<(?:triangles|polylist|polygons) [^<>]*count="(\d+)"', block)))
    if suffix == ".stl":
        return block.count("endfacet")
    faces = re.findall(r"\nf[ \t]([^\n#]*)", block)
    return len(" ".join(faces).split()) - 2 * len(faces)
