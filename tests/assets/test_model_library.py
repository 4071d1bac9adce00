"""Directories of models, and their manifest."""

import pytest
import trimesh

from tidygym.assets.loaders.mesh_library import MeshLibrary
from tidygym.errors import InputError


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")


def write_box(path):
    trimesh.creation.box((0.08, 0.06, 0.04)).export(path)
    return path


def test_directory_is_read_model_by_model(tmp_path):
    texts = {
        "mug.urdf": '<robot><mesh filename="025/scan.obj"/><mesh filename="025/parts.stl"/></robot>',
        "lamp/lamp.xml": '<mujoco><compiler meshdir="assets"/><include file="body.xml"/></mujoco>',
        "lamp/body.xml": '<mujoco><asset><mesh file="shade.stl"/></asset></mujoco>',
        "lamp/package.xml": "<package/>",
        "chest/model.config": '<model><sdf version="1.4">old.sdf</sdf><sdf version="1.10">new.sdf</sdf></model>',
        "chest/old.sdf": "<sdf/>",
        "chest/new.sdf": "<sdf/>",
    }
    meshes = [
        "025/scan.obj",
        "025/parts.stl",
        "025/raw.ply",
        "lamp/assets/shade.stl",
        "chest/meshes/lid.dae",
        "mug.stl",
    ]
    meshes += [
        "jar/visual.stl",
        "jar/collision_0.obj",
        "pan.obj",
        "pan.stl",
        "pan_vhacd.obj",
        "pot/scan/textured.obj",
    ]
    for name, text in (texts | dict.fromkeys(meshes, "")).items():
        write_file(tmp_path / name, text)
    library = MeshLibrary(tmp_path, "object")
    assert {library.get_relative_name(path): library.get_class_name(path) for path in library.files} == {
        "mug.urdf": "mug",
        "lamp/lamp.xml": "lamp",
        "chest/new.sdf": "chest",
        "jar/visual.stl": "jar",
        "pan.obj": "pan",
        "pot/scan/textured.obj": "scan",
    }


@pytest.mark.parametrize(
    "text",
    [
        "model,class,id,mass,split\na,soup bowl,7,0.3,test\nb.stl,soup bowl,,,\n",
        "\ufeffModel;Class;ID;Mass;Split;Remarks\r\n\r\na;soup bowl;7.0;0,3;test\r\nb;soup bowl\r\n",
        'sep=;\nScans, by model name\n\nclass;"model";id;mass;split\nsoup bowl;a;7;0,3;Test\nsoup bowl;b\n',
    ],
)
def test_manifest_sets_class_id_mass_and_split(tmp_path, text):
    paths = [write_box(tmp_path / f"{name}.stl") for name in ("a", "b", "003_cracker_box")]
    fingerprint = MeshLibrary(tmp_path, "object").compute_fingerprint()
    write_file(tmp_path / "manifest.csv", text)
    library = MeshLibrary(tmp_path, "object")
    assert [
        (shape.class_name, shape.class_id, shape.category) for shape in map(library.load_shape, paths)
    ] == [
        ("soup bowl", 7, "bowl"),
        ("soup bowl", 7, "bowl"),
        ("003_cracker_box", None, "box"),
    ]
    assert (library.load_shape(paths[0]).mass, library.get_split(paths[0])) == (0.3, "test")
    assert library.compute_fingerprint() != fingerprint


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,mass\nmug,1", "line 1: the header has no 'model' column"),
        ("model,mass\nmug,118", "line 2: mass in kilograms must be"),
        ("Title\nmodel,mass\nmug,118", "line 3: mass in kilograms must be"),
        ("model,mass\nmug,0,3", "line 2: the row has 3 cells"),
        ("model,id\nmug,0", "line 2: id must be"),
        ("model,split\nmug,dev", "line 2: unknown split 'dev'"),
        ("model\nmug\nmug", "line 3: the model 'mug' occurs twice"),
        ("model\nmugs", "'mugs', which is not a model.*'mug'"),
        ("model,id\nmug,1\npan,1", "the id 1 to both"),
        ("model,class,id\nmug,a,1\npan,a,2", "the ids 1 and 2"),
    ],
)
def test_invalid_manifest_is_rejected(tmp_path, text, message):
    (
        write_box(tmp_path / "mug.stl"),
        write_box(tmp_path / "pan.stl"),
        write_file(tmp_path / "manifest.csv", text),
    )
    with pytest.raises(InputError, match=rf"manifest\.csv.*{message}"):
        MeshLibrary(tmp_path, "object")


def test_manifest_name_has_any_letter_case_and_text_is_unicode(tmp_path):
    path = write_box(tmp_path / "a.stl")
    manifest_path = tmp_path / "Manifest.CSV"
    write_file(manifest_path, "model,class\na,cafe\u0301\n")
    assert MeshLibrary(tmp_path, "object").get_class_name(path) == "caf\u00e9"
    manifest_path.write_text("model,class\na,caf\u00e9\n", "cp1252")
    with pytest.raises(InputError, match="save it as CSV UTF-8"):
        MeshLibrary(tmp_path, "object")


def test_data_set_has_every_class_in_train_unless_it_is_declared_held_out(tmp_path):
    for index in range(60):
        write_file(tmp_path / f"{index}.stl", "")
    rows = [f"{index},pair {index // 2}," for index in range(40)] + ["40,novel,test"]
    write_file(tmp_path / "manifest.csv", "\n".join(["model,class,split", *rows]))
    library = MeshLibrary(tmp_path, "object")
    train_paths, test_paths = (set(library.dataset_files[split]) for split in ("train", "test"))
    assert set(map(library.get_class_name, library.files)) - set(
        map(library.get_class_name, train_paths)
    ) == {"novel"}
    assert {int(path.stem) for path in train_paths & test_paths} == set(range(41, 60))


def test_scans_keep_their_mass_and_size(real_data_directory):
    library = MeshLibrary(real_data_directory / "ycb", "object")
    assert sorted(library.files) == sorted(library.root.glob("*.urdf"))
    shape = library.load_shape(library.root / "cracker_box.urdf")
    assert (shape.mass, shape.category, shape.size[2]) == (0.411, "box", pytest.approx(0.213, abs=0.002))
