"""Each glTF feature that changes geometry is applied or refused by name."""

import base64
import io
import json
import struct
from operator import attrgetter

import DracoPy
import meshopt
import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tidygym.assets.loaders.mesh_parsing import read_triangles
from tidygym.errors import InputError
from tidygym.mesh import compute_face_normals

BOX = trimesh.creation.box(bounds=[(0, 0, 0), (1, 2, 3)])
VERTICES, FACES = np.array(BOX.vertices, np.float32), np.array(BOX.faces, np.uint16)
TRIANGLES = VERTICES[FACES]
QUARTER_TURN_Z = [0, 0, 0.5**0.5, 0.5**0.5]
COMPONENT_TYPES = {
    "i1": 5120,
    "u1": 5121,
    "i2": 5122,
    "u2": 5123,
    "u4": 5125,
    "f4": 5126,
    "f8": 5130,
    "f2": 5131,
}
ACCESSOR_TYPES = {1: "SCALAR", 2: "VEC2", 3: "VEC3", 4: "VEC4", 16: "MAT4"}


class GltfBuilder:
    """A glTF document with one node that shows `BOX`. Accessor 0 is its positions, and 1 its indices."""

    def __init__(self, directory):
        self.directory, self.buffer = directory, b""
        self.document = {"asset": {"version": "2.0"}, "bufferViews": [], "accessors": []}
        self.primitive = {"attributes": {"POSITION": self.add_accessor(VERTICES)}}
        self.primitive["indices"] = self.add_accessor(FACES.ravel())
        self.mesh, self.node = {"primitives": [self.primitive]}, {"mesh": 0}
        self.document |= {"meshes": [self.mesh], "nodes": [self.node], "scenes": [{"nodes": [0]}]}

    def add_view(self, contents, **properties):
        view = {"buffer": 0, "byteOffset": len(self.buffer), "byteLength": len(contents)}
        self.document["bufferViews"].append(view | properties)
        self.buffer += contents + bytes(-len(contents) % 4)
        return len(self.document["bufferViews"]) - 1

    def add_accessor(self, values, dtype=None, **properties):
        values = np.asarray(values, dtype).reshape(len(values), -1)
        accessor = {"bufferView": self.add_view(values.tobytes()), "count": len(values)}
        accessor |= {
            "componentType": COMPONENT_TYPES[values.dtype.str[1:]],
            "type": ACCESSOR_TYPES[values.shape[1]],
        }
        self.document["accessors"].append(accessor | properties)
        return len(self.document["accessors"]) - 1

    def add_extension(self, element, name, **properties):
        element.setdefault("extensions", {})[name] = properties
        self.document.setdefault("extensionsRequired", []).append(name)

    def write_glb(self):
        text = json.dumps(
            self.document | {"buffers": [{"byteLength": len(self.buffer)}, {"byteLength": 999}]}
        )
        text += " " * (-len(text) % 4)
        chunks = struct.pack("<I4s", len(text), b"JSON") + text.encode()
        chunks += struct.pack("<I4s", len(self.buffer), b"BIN\0") + self.buffer
        (path := self.directory / "a.glb").write_bytes(
            struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks
        )
        return path

    def write_gltf(self, uri, encoding="utf-8"):
        document = self.document | {"buffers": [{"byteLength": len(self.buffer), "uri": uri}]}
        (path := self.directory / "a.gltf").write_text(json.dumps(document), encoding)
        return path

    def load_triangles(self):
        vertices, faces = attrgetter("vertices", "faces")(read_triangles(self.write_glb()))
        return vertices[faces]


@pytest.fixture
def gltf(tmp_path):
    return GltfBuilder(tmp_path)


def assert_same_triangles(actual, *expected_parts):
    """Compare centroids and area-weighted normals, which ignores order but not winding."""
    rows = [
        np.hstack([triangles.mean(axis=1), compute_face_normals(triangles)])
        for triangles in (actual, np.concatenate(expected_parts).astype(float))
    ]
    distances = np.abs(rows[0][:, None] - rows[1]).max(axis=2)
    assert (
        len(rows[0]) == len(rows[1]) and max(distances.min(axis=0).max(), distances.min(axis=1).max()) < 2e-3
    )


def rotate_quarter_turn(points):
    return points[..., [1, 0, 2]] * (-1, 1, 1)


@pytest.mark.parametrize("is_quantized", [False, True])
def test_draco_primitive_is_decoded(gltf, is_quantized):
    colors = np.tile(np.uint8([255, 0, 51]), (8, 1))
    if is_quantized:
        gltf.document["accessors"][0] |= {"componentType": COMPONENT_TYPES["i2"], "normalized": True}
        gltf.node["scale"] = [3.2767] * 3
    encoded = DracoPy.encode(VERTICES * (10_000 if is_quantized else 1), FACES, colors=colors)
    color_id = DracoPy.decode(encoded).get_attribute_by_type(DracoPy.AttributeType.COLOR)["unique_id"]
    gltf.primitive["attributes"]["COLOR_0"] = gltf.add_accessor(colors, normalized=True)
    for accessor in gltf.document["accessors"]:
        del accessor["bufferView"]
    attributes = {"POSITION": 1 - color_id, "COLOR_0": color_id}
    gltf.add_extension(
        gltf.primitive, "KHR_draco_mesh_compression", bufferView=gltf.add_view(encoded), attributes=attributes
    )
    assert_same_triangles(gltf.load_triangles(), TRIANGLES)
    assert (read_triangles(gltf.write_glb()).colors == (255, 0, 51)).all()


@pytest.mark.parametrize(
    ("name", "version"), [("EXT_meshopt_compression", 0), ("KHR_meshopt_compression", 1)]
)
def test_meshopt_views_are_decoded(gltf, name, version):
    streams = [
        (meshopt.encode_filter_exp(VERTICES, 20), 12, "ATTRIBUTES", "EXPONENTIAL"),
        (FACES.ravel(), 2, "TRIANGLES", "NONE"),
    ]
    for view, (values, stride, mode, filter_name) in zip(
        gltf.document["bufferViews"][:], streams, strict=True
    ):
        source = gltf.document["bufferViews"][
            gltf.add_view(meshopt.encode_gltf_buffer(values, mode, version))
        ]
        view["buffer"] = 1
        gltf.add_extension(
            view, name, **source, byteStride=stride, count=len(values), mode=mode, filter=filter_name
        )
    assert_same_triangles(gltf.load_triangles(), TRIANGLES)
    gltf.document["bufferViews"][0]["extensions"][name]["count"] = 10**9
    with pytest.raises(InputError, match="size limit"):
        gltf.load_triangles()


def test_instances_are_transformed_before_their_node(gltf):
    attributes = {
        "TRANSLATION": gltf.add_accessor([(5, 0, 0), (0, 7, 0), (9, 9, 9)], "f4"),
        "ROTATION": gltf.add_accessor(
            [(0, 0, 0, 32767), (0, 0, 23170, 23170), (0, 0, 0, 32767)], "i2", normalized=True
        ),
        "SCALE": gltf.add_accessor([(1, 1, 1), (2, 1, 1), (0, 0, 0)], "f4"),
    }
    gltf.add_extension(gltf.node, "EXT_mesh_gpu_instancing", attributes=attributes)
    gltf.node["scale"] = [1, 3, 1]
    instances = TRIANGLES + (5, 0, 0), rotate_quarter_turn(TRIANGLES * (2, 1, 1)) + (0, 7, 0)
    assert_same_triangles(gltf.load_triangles(), np.concatenate(instances) * (1, 3, 1))


@pytest.mark.parametrize("source", ["instances", "draco", "nodes"])
def test_triangle_limit_is_checked_before_decoding(gltf, source):
    if source == "instances":
        attributes = {"_ID": gltf.add_accessor([0], "f4", count=500_000)}
        gltf.add_extension(gltf.node, "EXT_mesh_gpu_instancing", attributes=attributes)
    elif source == "draco":
        gltf.document["accessors"][1]["count"] = 15_000_003
        gltf.add_extension(
            gltf.primitive, "KHR_draco_mesh_compression", bufferView=0, attributes={"POSITION": 0}
        )
    else:
        gltf.document["accessors"][1]["count"] = 9_000_000
        gltf.document |= {"nodes": [gltf.node] * 2, "scenes": [{"nodes": [0, 1]}]}
    with pytest.raises(InputError, match="the limit is 5,000,000"):
        gltf.load_triangles()


@pytest.mark.parametrize(
    ("mode", "indices", "expected_faces"),
    [
        (6, [0, 1, 3, 2, 6], [(0, 1, 3), (0, 3, 2), (0, 2, 6)]),
        (6, None, [(0, index, index + 1) for index in range(1, 7)]),
        (6, [0, 1, 3, 255, 4, 5, 7, 6], [(0, 1, 3), (4, 5, 7), (4, 7, 6)]),
        (5, [0, 1, 2, 3, 6], [(0, 1, 2), (1, 3, 2), (2, 3, 6)]),
        (5, [0, 1, 2, 3, 3, 4, 4, 5, 6], [(0, 1, 2), (1, 3, 2), (4, 5, 6)]),
        (5, [0, 1, 2, 255, 255, 4, 5, 6, 7], [(0, 1, 2), (4, 5, 6), (5, 7, 6)]),
    ],
)
def test_strips_and_fans_become_triangles(gltf, mode, indices, expected_faces):
    gltf.mesh["primitives"] = [{"attributes": {"POSITION": 0}, "mode": mode}, gltf.primitive | {"mode": 1}]
    if indices:
        gltf.mesh["primitives"][0]["indices"] = gltf.add_accessor(indices, "u1")
    assert_same_triangles(gltf.load_triangles(), VERTICES[np.array(expected_faces)])


@pytest.mark.parametrize("has_base_values", [True, False])
def test_sparse_accessor_replaces_rows(gltf, has_base_values):
    accessor = gltf.document["accessors"][0]
    accessor["sparse"] = {
        "count": 2,
        "indices": {"bufferView": gltf.add_view(bytes([2, 5])), "componentType": 5121},
        "values": {"bufferView": gltf.add_view(np.float32([(7, 8, 9), (4, 5, 6)]).tobytes())},
    }
    if not has_base_values:
        del accessor["bufferView"]
    expected_vertices = VERTICES * has_base_values
    expected_vertices[[2, 5]] = (7, 8, 9), (4, 5, 6)
    assert np.array_equal(gltf.load_triangles(), expected_vertices[FACES])


@pytest.mark.parametrize(
    ("dtype", "is_normalized", "factor"),
    [
        ("i1", True, -1),
        ("u2", True, 1),
        ("u1", False, 1),
        ("i2", False, -1),
        ("f2", False, 1),
        ("f8", False, 1),
    ],
)
def test_interleaved_positions_of_any_type_are_read(gltf, dtype, is_normalized, factor):
    rows = np.pad(VERTICES * factor, ((0, 0), (4, 1))).astype(dtype)
    view = gltf.add_view(rows.tobytes(), byteStride=rows.strides[0])
    gltf.primitive["attributes"]["POSITION"] = gltf.add_accessor(
        rows[:, 4:7], bufferView=view, byteOffset=4 * rows.itemsize, normalized=is_normalized
    )
    gltf.node["scale"] = [factor * (np.iinfo(dtype).max if is_normalized else 1)] * 3
    assert np.allclose(np.sort(gltf.load_triangles(), axis=1), np.sort(TRIANGLES, axis=1))


def test_node_morph_weights_override_mesh_weights(gltf):
    offsets = [np.tile(offset, (8, 1)) for offset in ((4, 0, 0), (0, 8, 0))]
    gltf.primitive["targets"] = [{"POSITION": gltf.add_accessor(offset, "f4")} for offset in offsets]
    gltf.mesh["weights"] = [0.5, 0]
    gltf.document |= {"nodes": [gltf.node, {"mesh": 0, "weights": [1, 0.25]}], "scenes": [{"nodes": [0, 1]}]}
    assert_same_triangles(gltf.load_triangles(), TRIANGLES + (2, 0, 0), TRIANGLES + (4, 2, 0))


def test_skin_uses_joint_poses_and_ignores_node_transform(gltf):
    is_top = VERTICES[:, 2:] > 0
    for set_index, weights in enumerate((np.where(is_top, 0.25, 1), 0.75 * is_top)):
        gltf.primitive["attributes"] |= {
            f"JOINTS_{set_index}": gltf.add_accessor(np.tile((set_index, 0, 0, 0), (8, 1)), "u1"),
            f"WEIGHTS_{set_index}": gltf.add_accessor(weights * (1, 0, 0, 0), "f4"),
        }
    inverse_binds = np.stack([np.eye(4), np.eye(4) - 3 * np.outer((0, 0, 0, 1), (0, 0, 1, 0))])
    gltf.document["skins"] = [
        {"joints": [1, 2], "inverseBindMatrices": gltf.add_accessor(inverse_binds, "f4")}
    ]
    gltf.document["nodes"] += [{"children": [2], "rotation": QUARTER_TURN_Z}, {"translation": [0, 0, 7]}]
    gltf.node |= {"skin": 0, "translation": [50, 0, 0]}
    assert_same_triangles(gltf.load_triangles(), rotate_quarter_turn(TRIANGLES * (1, 1, 2)))


def test_only_visible_nodes_of_default_scene_are_loaded(gltf):
    hidden_node = {"mesh": 0, "children": [3]}
    gltf.add_extension(hidden_node, "KHR_node_visibility", visible=False)
    visible_child = {"mesh": 0, "extensions": {"KHR_node_visibility": {"visible": True}}}
    matrix = [0, 1, 0, 0, -1, 0, 0, 0, 0, 0, 1, 0, 5, 0, 0, 1]
    gltf.document["nodes"] += [
        {"camera": 0, "matrix": matrix, "children": [2, 4]},
        hidden_node,
        visible_child,
    ]
    gltf.document["nodes"] += [{"mesh": 0, "translation": [1, 0, 0]}]
    gltf.document |= {"scenes": [{"nodes": [0]}, {"nodes": [1]}], "scene": 1}
    expected_triangles = rotate_quarter_turn(TRIANGLES) + (5, 1, 0)
    assert_same_triangles(gltf.load_triangles(), expected_triangles)
    del gltf.document["scenes"], gltf.document["scene"]
    assert_same_triangles(gltf.load_triangles(), TRIANGLES, expected_triangles)


@given(scale=st.lists(st.sampled_from([-2, -1, 0.5, 1]), min_size=3, max_size=3))
def test_mirrored_node_keeps_outward_normals(tmp_path_factory, scale):
    gltf = GltfBuilder(tmp_path_factory.mktemp("gltf"))
    gltf.node["scale"] = scale
    assert np.linalg.det(gltf.load_triangles()).sum() / 6 == pytest.approx(6 * abs(np.prod(scale)))


def test_buffer_is_read_from_data_uri_or_file(gltf, tmp_path):
    with pytest.raises(InputError, match=r"'my%20mesh\.bin', which is missing"):
        read_triangles(gltf.write_gltf("my%20mesh.bin"))
    (tmp_path / "my mesh.bin").write_bytes(gltf.buffer)
    for uri in (
        "my%20mesh.bin",
        "data:application/gltf-buffer;base64," + base64.b64encode(gltf.buffer).decode(),
    ):
        vertices, faces = attrgetter("vertices", "faces")(read_triangles(gltf.write_gltf(uri, "utf-8-sig")))
        assert_same_triangles(vertices[faces], TRIANGLES)


def test_texture_transform_is_applied_and_corrupt_texture_is_ignored(gltf):
    image = Image.new("RGB", (3, 3))
    image.putpixel((2, 0), (255, 0, 0))
    image.save(png := io.BytesIO(), "PNG")
    reference = {"index": 0, "texCoord": 1}
    gltf.add_extension(reference, "KHR_texture_transform", scale=[2, 1], rotation=np.pi / 2, offset=[1, 0.5])
    gltf.primitive["attributes"]["TEXCOORD_1"] = gltf.add_accessor([(0.25, 0)] * 8, "f4")
    gltf.primitive["material"] = 0
    gltf.document |= {
        "materials": [
            {"pbrMetallicRoughness": {"baseColorTexture": reference, "baseColorFactor": [1, 1, 1, 1]}}
        ],
        "textures": [{"source": 0}],
    }
    for contents, expected_color in ((png.getvalue(), (255, 0, 0)), (b"corrupt", (255, 255, 255))):
        gltf.document["images"] = [{"bufferView": gltf.add_view(contents)}]
        assert (read_triangles(gltf.write_glb()).colors == expected_color).all()


def test_integers_may_have_zero_fraction(gltf):
    gltf.document = json.loads(json.dumps(gltf.document), parse_int=float)
    assert_same_triangles(gltf.load_triangles(), TRIANGLES)


def test_extensions_that_do_not_change_geometry_are_ignored(gltf):
    gltf.document["extensionsRequired"] = ["KHR_materials_unlit", "KHR_texture_basisu", "KHR_lights_punctual"]
    gltf.node["extensions"] = {"VENDOR_optional": {}}
    assert_same_triangles(gltf.load_triangles(), TRIANGLES)


@pytest.mark.parametrize(
    ("element", "changes", "expected_message"),
    [
        ("document", {"extensionsRequired": ["VENDOR_subdivision"]}, "extension VENDOR_subdivision"),
        ("document", {"asset": {"version": "1.0"}}, "glTF version 1"),
        ("document", {"asset": {"version": "2.1", "minVersion": "2.1"}}, "glTF version 2.1"),
        (
            "primitive",
            {"mode": 0, "extensions": {"KHR_gaussian_splatting": {"kernel": "ellipse"}}},
            "splatting",
        ),
        ("primitive", {"mode": 0}, "only points"),
        ("primitive", {"mode": 7}, "mode 7"),
        ("node", {"children": [0]}, "its own ancestor"),
        ("node", {"mesh": -1}, r"meshes\[-1\]"),
    ],
)
def test_unsupported_file_is_refused_by_name(gltf, element, changes, expected_message):
    getattr(gltf, element).update(changes)
    with pytest.raises(InputError, match=expected_message):
        gltf.load_triangles()
