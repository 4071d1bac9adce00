"""Load mesh files in the variants that Blender, SketchUp and CAD programs export."""

import struct
from operator import attrgetter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tidygym.assets.loaders.annotation import annotate_mesh
from tidygym.assets.loaders.mesh_files import load_mesh
from tidygym.assets.loaders.mesh_options import MeshOptions
from tidygym.assets.loaders.mesh_parsing import read_triangles
from tidygym.assets.loaders.polygons import retriangulate_concave_fans
from tidygym.errors import InputError
from tidygym.mesh import compute_face_normals

# An E profile, closed at the back and extruded along x: two compartments and a top. Both end faces are
# concave.
OUTLINE = [(0.15, 0), (0.15, 0.82), (-0.15, 0.82), (-0.15, 0.8), (0.13, 0.8), (0.13, 0.42), (-0.15, 0.42)]
OUTLINE += [(-0.15, 0.4), (0.13, 0.4), (0.13, 0.02), (-0.15, 0.02), (-0.15, 0)]
VERTICES = np.array([(x, y, z) for x in (-0.4, 0.4) for y, z in OUTLINE])
FACES = [list(range(12))[::-1], list(range(12, 24))]
FACES += [[i, (i + 1) % 12, (i + 1) % 12 + 12, i + 12] for i in range(12)]
SURFACE_AREA = 0.8 * (2 * 0.82 + 0.6 + 4 * 0.28) + 2 * (0.82 * 0.02 + 3 * 0.28 * 0.02)


def format_obj(header="", vertices=VERTICES, index_format="{0}"):
    lines = [f"v {x} {y} {z}" for x, y, z in vertices] + ["vt 0 0", "vn 0 0 1"]
    for face_index, face in enumerate(FACES):
        lines += [f"o Brett_{face_index}_ä", "usemtl Eiche"] * (face_index % 5 == 0)
        lines.append("f " + " ".join(index_format.format(index + 1) for index in face))
    return header + "\n".join(lines) + "\n"


def format_relative_obj():
    """Return one part per face, each with its own vertices and negative indices."""
    lines = []
    for face_index, face in enumerate(FACES):
        lines += [f"o part{face_index}", *(f"v {x} {y} {z}" for x, y, z in VERTICES[face]), "vt 0 0"]
        lines.append("f " + " ".join(f"{index}/-1" for index in range(-len(face), 0)))
    return "\n".join(lines) + "\n"


def encode_ply(ply_format, byte_order="<"):
    header = f"ply\nformat {ply_format} 1.0\nelement vertex 24\n" + "".join(
        f"property float {axis}\n" for axis in "xyz"
    )
    header += "element face 14\nproperty list uchar uint vertex_indices\nend_header\n"
    if ply_format == "ascii":
        rows = [*VERTICES.tolist(), *([len(face), *face] for face in FACES)]
        return (header + "".join(" ".join(map(str, row)) + "\n" for row in rows)).encode()
    faces = b"".join(struct.pack(f"{byte_order}B{len(face)}I", len(face), *face) for face in FACES)
    return header.encode() + VERTICES.astype(f"{byte_order}f4").tobytes() + faces


def format_off():
    rows = [*VERTICES.tolist(), *([len(face), *face] for face in FACES)]
    return "OFF 24 14 0\n" + "".join(" ".join(map(str, row)) + "\n" for row in rows)


SKETCHUP_HEADER = "# Alias OBJ Model File\n# Exported from SketchUp\n# File units = millimeters\n"
FILE_CONTENTS = {
    "plain.obj": format_obj().encode(),
    "Regal groß.OBJ": format_obj("# Blender 4.2\nmtllib gone.mtl\n", index_format="{0}/1/1").encode(),
    "no-texture.obj": format_obj("mtllib there.mtl\n", index_format="{0}/1").encode(),
    "bad-texture.obj": format_obj("mtllib damaged.mtl\n", index_format="{0}/1").encode(),
    "notepad.obj": format_obj().replace("\n", "\r\n").encode("utf-8-sig"),
    "ansi.obj": format_obj().encode("cp1252"),
    "tabs.obj": format_obj().replace(" ", "\t").encode(),
    "sketchup.obj": format_obj(SKETCHUP_HEADER, 1000 * VERTICES, "{0}//1").encode(),
    "utf16.obj": format_obj(SKETCHUP_HEADER, 1000 * VERTICES).encode("utf-16"),
    "utf16-no-bom.obj": format_obj().encode("utf-16-be"),
    "mac.obj": format_obj().replace("\n", "\r").encode(),
    "relative.obj": format_relative_obj().encode(),
    "commas.obj": format_obj().replace(".", ",").encode(),
    "indented.obj": format_obj().replace("\nv 0.4", "\n  v 0.4").replace("\nf 2", "\n\tf 2").encode(),
    "comments.obj": format_obj("# C:\\models\\\n").replace("\nf", " # 1, 2\nf").encode(),
    "continued.obj": format_obj().replace(" 3 ", " 3\\\n").encode(),
    "utf16.ply": encode_ply("ascii").decode().encode("utf-16"),
    "spaces.ply": encode_ply("ascii").replace(b"\n", b" \n"),
    "utf16.off": format_off().encode("utf-16"),
    "text.ply": encode_ply("ascii"),
    "little.ply": encode_ply("binary_little_endian"),
    "ansi.ply": encode_ply("binary_little_endian").replace(
        b"1.0\n", "1.0\ncomment Tür\n".encode("cp1252"), 1
    ),
    "big.PLY": encode_ply("binary_big_endian", ">"),
    "cad.off": format_off().encode(),
}


@pytest.mark.parametrize("name", FILE_CONTENTS)
def test_file_variants_load_as_same_furniture(tmp_path, name):
    (tmp_path / name).write_bytes(FILE_CONTENTS[name])
    (tmp_path / "there.mtl").write_text("newmtl Eiche\nKd 0.5 0.4 0.2\nmap_Kd C:\\Users\\me\\gone.jpg\n")
    (tmp_path / "damaged.mtl").write_text("newmtl Eiche\nmap_Kd oak.ppm\n")
    (tmp_path / "oak.ppm").write_bytes(b"P6 8 8 255 abc")
    mesh = load_mesh(tmp_path / name)
    assert np.linalg.norm(compute_face_normals(mesh.triangles), axis=1).sum() / 2 == pytest.approx(
        SURFACE_AREA, rel=1e-4
    )
    assert [round(box.bottom_z, 2) for box in annotate_mesh(mesh).volumes] == [0.02, 0.42, 0.82]


@pytest.mark.parametrize("header", ["# Blender 4.2\n", "# Exported from SketchUp\n"])
def test_obj_from_y_up_exporter_requires_explicit_axis(tmp_path, header):
    (path := tmp_path / "a.obj").write_text(format_obj(header, VERTICES[:, [0, 2, 1]] * (1, 1, -1)))
    with pytest.raises(InputError, match="--up y or --up z"):
        load_mesh(path)
    assert np.allclose(load_mesh(path, MeshOptions("y")).bounds, [(-0.4, -0.15, 0), (0.4, 0.15, 0.82)])


@given(st.lists(st.floats(0.2, 1), min_size=5, max_size=20), st.integers(0, 2))
def test_retriangulated_fan_has_polygon_area(radii, axis):
    angles = np.linspace(0, 2 * np.pi, len(radii), endpoint=False)
    ring = np.insert(np.column_stack([np.cos(angles), np.sin(angles)]) * np.c_[radii], axis, 0.3, axis=1)
    fan = np.array([(0, i, i + 1) for i in range(1, len(ring) - 1)])
    expected_area = np.linalg.norm(compute_face_normals(ring[fan]).sum(axis=0))
    assert np.linalg.norm(
        compute_face_normals(ring[retriangulate_concave_fans(ring, fan)]), axis=1
    ).sum() == pytest.approx(expected_area, rel=2e-3)


@given(st.lists(st.tuples(st.booleans(), st.permutations(range(4))), min_size=1, max_size=6))
def test_obj_parts_may_mix_relative_and_absolute_indices(tmp_path_factory, parts):
    vertices, lines = np.random.default_rng(0).integers(99, size=(len(parts), 4, 3)), []
    for part_index, (is_relative, order) in enumerate(parts):
        lines += [f"v {x} {y} {z}" for x, y, z in vertices[part_index]]
        first_index = -4 if is_relative else 4 * part_index + 1
        lines.append("f " + " ".join(str(first_index + index) for index in order[:3]))
    (path := tmp_path_factory.mktemp("obj") / "a.obj").write_text("\n".join(lines) + "\n")
    loaded_vertices, faces = attrgetter("vertices", "faces")(read_triangles(path))
    expected_triangles = [part[order[:3]] for part, (_, order) in zip(vertices, parts, strict=True)]
    assert np.array_equal(loaded_vertices[faces], expected_triangles)


def test_concave_obj_quad_has_its_own_area(tmp_path):
    (path := tmp_path / "a.obj").write_text("v 3 0 0\nv 1 1 0\nv 0 3 0\nv 0 0 0\nf 1 2 3 4\n")
    vertices, faces = attrgetter("vertices", "faces")(read_triangles(path))
    assert compute_face_normals(vertices[faces]).tolist() == [[0, 0, 3]] * 2


@pytest.mark.parametrize(
    ("statement", "expected_message"),
    [
        ("f 0 1 2", "indices start at 1"),
        ("f -1 -2 -25", "index -25 is out of range"),
        ("v 1,200 0 0", "comma in the number '1,200'"),
        ("surf 0 1 0 1 1 2 3 4", "free-form surfaces"),
    ],
)
def test_invalid_obj_statement_is_refused_by_name(tmp_path, statement, expected_message):
    (path := tmp_path / "a.obj").write_text(f"{format_obj()}{statement}\n")
    with pytest.raises(InputError, match=expected_message):
        read_triangles(path)


@pytest.mark.parametrize("texture", ["../images/oak 1.png", "-s 1 1 1 -clamp on ..\\images\\oak 1.png"])
def test_obj_materials_are_read_from_all_libraries_and_sibling_directories(tmp_path, texture):
    for name in ("models", "images"):
        (tmp_path / name).mkdir()
    Image.new("RGB", (2, 2), (9, 80, 7)).save(tmp_path / "images/oak 1.png")
    (tmp_path / "models/a.mtl").write_text(f"newmtl Material #1\nmap_Kd {texture}\n")
    (tmp_path / "models/b.mtl").write_text("newmtl Material #ä\nKd 1 0 0,2\n", "utf-16")
    text = "mtllib a.mtl b.mtl\nv 0 0 0\nv 1 0 0\nv 0 1 1\nvt 0 0\n"
    text += "usemtl Material #1\nf 1/1 2/1 3/1\nusemtl Material #ä\nf 3 2 1\n"
    (path := tmp_path / "models/a.obj").write_text(text)
    assert sorted(read_triangles(path).colors.tolist()) == [[9, 80, 7], [255, 0, 51]]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_ascii_stl_with_decimal_commas_is_read(tmp_path, encoding):
    loop = "outer loop\nvertex 0 0 0\nvertex 1,5e+00 0 0\nvertex 0 -0,25 1\nendloop"
    (path := tmp_path / "a.stl").write_text(
        f"solid Tür\nfacet normal 0 0 1\n{loop}\nendfacet\nendsolid\n", encoding
    )
    vertices, faces = attrgetter("vertices", "faces")(read_triangles(path))
    assert vertices[faces].tolist() == [[[0, 0, 0], [1.5, 0, 0], [0, -0.25, 1]]]
