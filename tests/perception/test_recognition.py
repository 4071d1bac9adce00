import io
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from PIL import Image

from tidygym.assets import stage
from tidygym.assets.layout import compute_resting_pose
from tidygym.assets.procedural.families import build_procedural_shape
from tidygym.cell import Cell
from tidygym.datasets import galleries
from tidygym.datasets.labelling import SampleRenderer
from tidygym.geometry import make_look_at_pose
from tidygym.render.sensor import SENSORS
from tidygym.scene import Body, Scene
from tidygym.texture import Texture, TextureMap

KINECT = SENSORS["kinect_v1"]
MUGS = [build_procedural_shape("mug", "val", index) for index in range(3)]


def render_mugs(mugs, camera_position):
    bodies = [
        Body(mug, compute_resting_pose(mug, 0.18 * x, 0, 0)) for x, mug in zip((0, -1, 1), mugs, strict=False)
    ]
    scene = Scene(
        stage.room(Cell()), bodies, make_look_at_pose(np.array(camera_position), np.array([0, 0, 0.04]))
    )
    return SampleRenderer(0, "val", KINECT, KINECT.intrinsics, np.random.default_rng(0)).render_object_sample(
        scene
    )


def test_mugs_are_recognised_by_their_manifest_names_from_a_mesh_and_from_a_photo(
    run_cli, save_frame, tmp_path, monkeypatch
):
    monkeypatch.setattr(galleries, "_VIEW_COUNT", 16)
    (tmp_path / "mine/Tasse é").mkdir(parents=True)
    Image.fromarray(render_mugs(MUGS[1:2], (0.08, -0.25, 0.3)).frame.rgb).save(
        tmp_path / "mine/Tasse é/1.JPG"
    )
    mesh = MUGS[2].mesh
    exported = trimesh.Trimesh(mesh.vertices, mesh.faces, face_colors=mesh.colors, process=False)
    exported.export(tmp_path / "mine/scan.ply")
    (tmp_path / "mine/manifest.csv").write_text("model,class\nTasse é,Ana's mug\nscan,spare mug\n")
    rgb, depth = save_frame(render_mugs(MUGS, (0, -0.55, 0.6)).frame)
    options = ("--depth", depth, "--intrinsics", 580, 580, 319.5, 239.5, "--objects", tmp_path / "mine")
    status, result, _ = run_cli("detect", "objects", rgb, *options)
    names = [entry["name"] for entry in sorted(result["objects"], key=lambda entry: entry["box"][0])]
    assert (status, names) == (0, ["Ana's mug", None, "spare mug"])


def test_meshes_that_differ_only_in_their_texture_have_different_descriptors(monkeypatch):
    monkeypatch.setattr(galleries, "_VIEW_COUNT", 1)
    mesh, descriptors = MUGS[0].mesh, []
    for color in ("red", "blue"):
        Image.new("RGB", (4, 4), color).save(file := io.BytesIO(), "png")
        texture_map = TextureMap.from_projection(len(mesh.faces), Texture(file.getvalue()))
        descriptors.append(galleries._describe_mesh(replace(mesh, texture_map=texture_map)))
    assert not np.allclose(*descriptors)


@pytest.mark.parametrize(
    ("file_name", "expected_message"),
    [("notes.txt", "no models and no subdirectories of photos"), ("mug/1.png", "not an image")],
)
def test_unusable_gallery_is_reported(run_cli, tmp_path, file_name, expected_message):
    (path := tmp_path / "mine" / file_name).parent.mkdir(parents=True)
    path.write_text("text")
    Image.new("RGB", (64, 48)).save(tmp_path / "a.png")
    status, result, _ = run_cli("detect", "objects", tmp_path / "a.png", "--objects", tmp_path / "mine")
    assert status == 2 and expected_message in result["error"]
