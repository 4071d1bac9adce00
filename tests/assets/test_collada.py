"""A COLLADA file loads completely or is refused by name. No part is dropped silently."""

from operator import attrgetter

import numpy as np
import pytest
from PIL import Image

from tidygym.assets.loaders.mesh_headers import read_axis_and_scale
from tidygym.assets.loaders.mesh_parsing import DEFAULT_COLOR, read_triangles
from tidygym.errors import InputError
from tidygym.mesh import compute_face_normals

# A 1.5 × 1.5 square, then a 0.5 × 0.5 square inside it.
POSITIONS = "0 0 0 1.5 0 0 1.5 1.5 0 0 1.5 0 0.5 0.5 0 1 0.5 0 1 1 0 0.5 1 0"
INPUT = '<input semantic="VERTEX" source="#v" offset="0"/>'
SQUARE = f'<triangles count="2" material="m">{INPUT}<p>0 1 2 0 2 3</p></triangles>'
INSTANCE = '<instance_geometry url="#g"/>'
MATERIALS = """<library_images><image id="i"><init_from>../images/oak%201.png</init_from></image></library_images>
<library_effects><effect id="e"><profile_COMMON>
<newparam sid="f"><surface type="2D"><init_from>i</init_from></surface></newparam>
<newparam sid="s"><sampler2D><source>f</source></sampler2D></newparam>
<technique sid="t"><lambert><diffuse>{}</diffuse></lambert></technique></profile_COMMON></effect></library_effects>
<library_materials><material id="oak"><instance_effect url="#e"/></material>
<material id="broken"><instance_effect url="#gone"/></material></library_materials>"""


def format_collada(node=INSTANCE, primitives=SQUARE, libraries="", positions=POSITIONS):
    return f"""<?xml version="1.0" encoding="utf-8"?>
<COLLADA xmlns="http://www.collada.org/2005/11/COLLADASchema" version="1.4.1">
<asset><unit meter="0.0254"/><up_axis>Z_UP</up_axis></asset>{libraries}
<library_geometries><geometry id="g" name="Tür"><mesh>
<source id="p"><float_array id="a" count="24">{positions}</float_array><technique_common>
<accessor source="#a" count="8" stride="3"><param name="X"/><param name="Y"/><param name="Z"/></accessor>
</technique_common></source>
<source id="uv"><float_array id="b" count="2">0.5 0.5</float_array><technique_common>
<accessor source="#b" count="1" stride="2"><param name="S"/><param name="T"/></accessor></technique_common></source>
<vertices id="v"><input semantic="POSITION" source="#p"/></vertices>{primitives}</mesh></geometry>
</library_geometries><library_visual_scenes><visual_scene id="scene"><node>{node}</node></visual_scene>
</library_visual_scenes><scene><instance_visual_scene url="#scene"/></scene></COLLADA>"""


def format_instance(material_id):
    binding = f'<technique_common><instance_material symbol="m" target="#{material_id}"/></technique_common>'
    return f'<instance_geometry url="#g"><bind_material>{binding}</bind_material></instance_geometry>'


@pytest.fixture
def load_document(tmp_path):
    def load_document(text, encoding="utf-8"):
        (path := tmp_path / "models/a.dae").parent.mkdir(exist_ok=True)
        path.write_text(text, encoding)
        vertices, faces, colors = attrgetter("vertices", "faces", "colors")(read_triangles(path))
        assert read_axis_and_scale(path) == ("z", 0.0254)
        return vertices[faces], colors

    return load_document


def test_part_with_undefined_material_is_kept(load_document):
    node = "".join(map(format_instance, ("oak", "gone", "broken")))
    triangles, colors = load_document(
        format_collada(node, libraries=MATERIALS.format("<color>1 0 0.2 1</color>"))
    )
    assert len(triangles) == 6 and colors[::2].tolist() == [[255, 0, 51], *[list(DEFAULT_COLOR)] * 2]


def test_texture_in_sibling_directory_is_sampled(load_document, tmp_path):
    (tmp_path / "images").mkdir()
    Image.new("RGB", (2, 2), (9, 80, 7)).save(tmp_path / "images/oak 1.png")
    inputs = INPUT + '<input semantic="TEXCOORD" source="#uv" offset="1"/>'
    primitives = f'<triangles count="1" material="m">{inputs}<p>0 0 1 0 2 0</p></triangles>'
    libraries = MATERIALS.format('<texture texture="s" texcoord="uv"/>')
    assert load_document(format_collada(format_instance("oak"), primitives, libraries))[1].tolist() == [
        [9, 80, 7]
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_decimal_commas_are_read_in_positions_transforms_and_unit(load_document, encoding):
    text = format_collada("<translate>0.25 0 0</translate>" + INSTANCE)
    for number in ("0.25", "0.5", "1.5", "0.0254"):
        text = text.replace(number, number.replace(".", ","))
    triangles, _ = load_document(text, encoding)
    assert triangles[0].tolist() == [[0.25, 0, 0], [1.75, 0, 0], [1.75, 1.5, 0]]


@pytest.mark.parametrize(
    ("primitives", "expected_area"),
    [
        (f'<trifans count="1">{INPUT}<p>0 1 2 3</p></trifans>', 2.25),
        (f'<tristrips count="2">{INPUT}<p>0 1 3 2</p><p>4 5 7</p></tristrips>', 2.375),
        (f'<polylist count="1">{INPUT}<vcount>4</vcount><p>1 4 3 0</p></polylist>', 0.75),
        (f'<polygons count="1">{INPUT}<ph><p>0 1 2 3</p><h>4 5 6 7</h></ph></polygons>', 2),
        (f'{SQUARE}<linestrips count="1">{INPUT}<p>0 1</p></linestrips><triangles count="0"/>', 2.25),
    ],
)
def test_primitive_types_have_their_area_and_winding(load_document, primitives, expected_area):
    normals = compute_face_normals(load_document(format_collada(primitives=primitives))[0])
    assert normals[:, 2].min() >= 0 and normals[:, 2].sum() / 2 == pytest.approx(expected_area)


def test_nested_node_is_instanced_with_transforms_in_order(load_document):
    node = '<node><translate>0 0 5</translate><rotate>1 0 0 90</rotate><instance_node url="#part"/></node>'
    node += f'<node id="part"><scale>1 2 1</scale>{INSTANCE}</node>'
    triangles, _ = load_document(format_collada(node))
    assert np.allclose(triangles[::2, 2], [(1.5, 0, 8), (1.5, 3, 0)], atol=1e-6)


def test_triangle_limit_counts_nested_instances(load_document):
    nodes = "".join(f'<node id="n{i}">{f"<instance_node url='#n{i + 1}'/>" * 200}</node>' for i in range(5))
    square_grid = SQUARE.replace("0 1 2 0 2 3", "0 1 2 " * 200)
    libraries = f'<library_nodes>{nodes}<node id="n5">{INSTANCE}</node></library_nodes>'
    with pytest.raises(InputError, match="the limit is 5,000,000"):
        load_document(format_collada('<instance_node url="#n0"/>', square_grid, libraries))


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"node": INSTANCE + '<instance_geometry url="doors.dae#g"/>'}, "<geometry> 'doors.dae#g'"),
        ({"node": INSTANCE + '<instance_controller url="#skin"/>'}, "<instance_controller>"),
        ({"node": "<skew>45 0 1 0 1 0 0</skew>" + INSTANCE}, "<skew>"),
        ({"positions": POSITIONS.replace("1.5", "1,500")}, "comma in the number '1,500'"),
        ({"primitives": SQUARE.replace("2 3", "2 -3")}, "negative vertex index"),
    ],
    ids=["external", "controller", "skew", "thousands", "index"],
)
def test_unsupported_part_is_refused_by_name(load_document, arguments, expected_message):
    with pytest.raises(InputError, match=expected_message):
        load_document(format_collada(**arguments))
