import numpy as np
import pytest
import trimesh
from PIL import Image

from tidygym.assets.loaders import texture_files
from tidygym.assets.loaders.mesh_files import load_mesh
from tidygym.assets.loaders.mesh_options import MeshOptions
from tidygym.assets.loaders.smooth_normals import add_smooth_normals
from tidygym.camera import Intrinsics
from tidygym.datasets.formats.bop_models import TEXTURE_PLACEHOLDER, encode_model_files
from tidygym.datasets.formats.native import Dataset
from tidygym.datasets.generation import generate_dataset
from tidygym.datasets.settings import Settings
from tidygym.errors import InputError
from tidygym.geometry import make_look_at_pose
from tidygym.render.renderer import Renderer
from tidygym.scene import Light
from tidygym.texture import KIND_NAMES, MAX_TEXTURE_SIDE

QUADRANTS = np.uint8([[(200, 0, 0), (0, 200, 0)], [(0, 0, 200), (200, 200, 0)]])
IMAGE = Image.fromarray(QUADRANTS.repeat(8, axis=0).repeat(8, axis=1))
BOX = trimesh.creation.box((0.1, 0.1, 0.1))
UVS = BOX.vertices[:, [0, 2]] * 10 + 0.5
"""The image is upright as seen from -y."""
MODEL_FILES = {
    "mesh.urdf": """<robot name="a"><link name="a"><visual><geometry><mesh filename="bare.obj"/></geometry>
        <material name="a"><texture filename="../images/a.png"/></material></visual></link></robot>""",
    "box.urdf": """<robot name="a"><link name="a"><visual><geometry><box size=".1 .1 .1"/></geometry>
        <material name="a"><texture filename="../images/a.png"/></material></visual></link></robot>""",
    "mesh.xml": """<mujoco><asset><mesh file="bare.obj"/><texture type="2d" file="../images/a.png"/>
        <material name="a" texture="a"/></asset>
        <worldbody><geom type="mesh" mesh="bare" material="a"/></worldbody></mujoco>""",
    "box.sdf": """<sdf version="1.9"><model name="a"><link name="a"><visual name="a">
        <geometry><box><size>.1 .1 .1</size></box>
        </geometry><material><pbr><metal><albedo_map>../images/a.png</albedo_map></metal></pbr></material>
        </visual></link></model></sdf>""",
}


def write_collada(path):
    import collada

    document, image = collada.Collada(), collada.material.CImage("image", "../images/a.png")
    surface = collada.material.Surface("surface", image)
    sampler = collada.material.Sampler2D("sampler", surface)
    effect = collada.material.Effect(
        "effect", [surface, sampler], "lambert", diffuse=collada.material.Map(sampler, "uv")
    )
    material = collada.material.Material("material", "material", effect)
    sources = [
        collada.source.FloatSource(name, np.array(values).ravel(), components)
        for name, values, components in (("xyz", BOX.vertices, ("X", "Y", "Z")), ("st", UVS, ("S", "T")))
    ]
    geometry, inputs = collada.geometry.Geometry(document, "box", "box", sources), collada.source.InputList()
    inputs.addInput(0, "VERTEX", "#xyz")
    inputs.addInput(1, "TEXCOORD", "#st", set="0")
    geometry.primitives.append(geometry.createTriangleSet(np.repeat(BOX.faces.ravel(), 2), inputs, "slot"))
    node = collada.scene.GeometryNode(geometry, [collada.scene.MaterialNode("slot", material, [])])
    document.scene = collada.scene.Scene("scene", [collada.scene.Node("node", [node])])
    for name, item in (
        ("images", image),
        ("effects", effect),
        ("materials", material),
        ("geometries", geometry),
        ("scenes", document.scene),
    ):
        getattr(document, name).append(item)
    document.write(str(path))


@pytest.fixture
def directory(tmp_path):
    """The directory of a textured box in every format. Its texture is ../images/a.png."""
    for name in ("models", "images"):
        (tmp_path / name).mkdir()
    IMAGE.save(tmp_path / "images/a.png")
    rows = [f"v {x} {y} {z}\nvt {u} {v}" for (x, y, z), (u, v) in zip(BOX.vertices, UVS, strict=True)]
    text = "\n".join([*rows, *(f"f {a}/{a} {b}/{b} {c}/{c}" for a, b, c in BOX.faces + 1), ""])
    files = {
        "bare.obj": text,
        "a.obj": f"mtllib a.mtl\nusemtl a\n{text}",
        "a.mtl": "newmtl a\nmap_Kd ../images/a.png\n",
    }
    for name, contents in (files | MODEL_FILES).items():
        (tmp_path / "models" / name).write_text(contents)
    visual = trimesh.visual.TextureVisuals(UVS, trimesh.visual.material.PBRMaterial(baseColorTexture=IMAGE))
    trimesh.Trimesh(BOX.vertices, BOX.faces, visual=visual, process=False).export(tmp_path / "models/a.glb")
    write_collada(tmp_path / "models/a.dae")
    return tmp_path / "models"


def load_box(path, **options):
    return load_mesh(path, MeshOptions("z", **options), "object")


def render_quadrants(mesh):
    camera, pose = Intrinsics(32, 32, 100, 100, 15.5, 15.5), make_look_at_pose((0, -0.36, 0), (0, 0, 0))
    return (
        Renderer([mesh], camera, pose, Light(intensity=0, ambient=1))
        .render(np.eye(4)[None])
        .rgb[8::15, 8::15]
    )


@pytest.mark.parametrize("name", ["a.obj", "a.glb", "a.dae", *MODEL_FILES])
def test_texture_is_drawn_upright(directory, name, caplog):
    assert (render_quadrants(load_box(directory / name)) == QUADRANTS).all() and not caplog.text


@pytest.mark.parametrize("name", ["a.obj", "a.dae", *MODEL_FILES])
@pytest.mark.parametrize("cause", ["missing", "damaged"])
def test_unusable_texture_is_reported(directory, name, cause, caplog):
    path = directory / "../images/a.png"
    path.unlink() if cause == "missing" else path.write_bytes(path.read_bytes()[:50])
    assert load_box(directory / name).texture_map is None
    assert len(caplog.records) == 1 and "a.png" in caplog.text and cause in caplog.text


def test_texture_is_found_in_a_gazebo_layout_in_any_letter_case(directory):
    (directory / "../materials/textures").mkdir(parents=True)
    (directory / "../images/a.png").rename(directory / "../materials/textures/a.png")
    (directory / "a.mtl").write_text("newmtl a\nmap_Kd C:\\Users\\me\\A.PNG\n")
    assert (render_quadrants(load_box(directory / "a.obj")) == QUADRANTS).all()


def test_obj_texture_options_and_opacity_apply(directory):
    (directory / "a.mtl").write_text("newmtl a\nmap_Kd -o 0.5 0 0 ../images/a.png\n")
    assert (render_quadrants(load_box(directory / "a.obj")) == QUADRANTS[:, ::-1]).all()
    (directory / "a.mtl").write_text("newmtl a\nd 0.3\n")
    assert KIND_NAMES[load_box(directory / "a.obj").paint[0, 3]] == "glass"


@pytest.mark.parametrize(
    "statement",
    [
        "map_Kd\t-s\t1e0\t1\t1\té #1.png # diffuse",
        "map_Kd -imfchan r -colorspace sRGB \\\n é #1.png",
        "Ka 1\nMAP_KD é #1.png -clamp on -o 0 0",
    ],
)
def test_mtl_texture_statement_variants_are_read(directory, statement):
    (directory / "../images/a.png").rename(directory / "e\N{COMBINING ACUTE ACCENT} #1.png")
    (directory / "a.mtl").write_text(f"newmtl a\n{statement}\n", "utf-8")
    assert (render_quadrants(load_box(directory / "a.obj")) == QUADRANTS).all()


def test_mtl_numbers_may_have_comments_exponents_and_one_channel(directory):
    (directory / "a.mtl").write_text("newmtl a\nKd 0.2 # grey\nd -halo 3e-1 #clear\n")
    paint = load_box(directory / "a.obj").paint[0]
    assert paint[:3].tolist() == [51] * 3 and KIND_NAMES[paint[3]] == "glass"


def test_oversized_texture_is_downsampled_or_refused(tmp_path, monkeypatch):
    Image.fromarray(np.full((6, 3000), 128 * 256, np.uint16)).save(path := tmp_path / "a.png")
    image = texture_files.read_texture(path).decode_image()
    assert image.shape == (2, MAX_TEXTURE_SIDE, 3) and (image == 128).all()
    monkeypatch.setattr(texture_files, "MAX_IMAGE_PIXELS", 10_000)
    with pytest.raises(InputError, match="more than 10,000 pixels"):
        texture_files.read_texture(path)


def test_bop_model_and_native_model_keep_the_texture(directory, tmp_path):
    files = encode_model_files(load_box(directory / "a.obj"))
    (tmp_path / TEXTURE_PLACEHOLDER).write_bytes(files[".png"])
    (tmp_path / "a.ply").write_bytes(files[".ply"])
    assert (render_quadrants(load_box(tmp_path / "a.ply", units="mm")) == QUADRANTS).all()
    settings = Settings("tabletop", objects=str(directory / "a.obj"), views=1, image_size=(64, 48))
    generate_dataset(settings, 1, ["native", "bop"], tmp_path / "out", jobs=1)
    (stored_texture,) = Dataset(tmp_path / "out")[0].models["a.obj"].texture_map.images
    assert (stored_texture.decode_image() == np.asarray(IMAGE)).all()
    exported_mesh = trimesh.load_mesh(tmp_path / "out/bop/models/obj_000001.ply")
    assert (np.asarray(exported_mesh.visual.material.image) == np.asarray(IMAGE)).all()


def test_normals_are_smooth_round_a_cylinder_and_sharp_at_its_rims(tmp_path):
    trimesh.creation.cylinder(0.05, 0.1, 24).export(tmp_path / "a.stl")
    mesh = add_smooth_normals(load_box(tmp_path / "a.stl"))
    is_side = np.ptp(mesh.triangles[..., 2], axis=1) > 0
    side_indices, cap_indices = mesh.faces[is_side], mesh.faces[~is_side]
    assert np.allclose(mesh.normals[side_indices], mesh.vertices[side_indices] * (20, 20, 0), atol=0.05)
    assert np.allclose(np.abs(mesh.normals[cap_indices]), (0, 0, 1), atol=1e-5)
