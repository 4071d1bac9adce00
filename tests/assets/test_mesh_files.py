import os
from pathlib import Path

import numpy as np
import pytest
import trimesh

from tidygym.agents.episode_loop import run_episode
from tidygym.assets.catalog import SPLITS, Catalog
from tidygym.assets.loaders import mesh_parsing
from tidygym.assets.loaders.cache import load_or_compute
from tidygym.assets.loaders.mesh_files import load_mesh
from tidygym.assets.loaders.mesh_headers import count_triangles
from tidygym.assets.loaders.mesh_library import MeshLibrary
from tidygym.assets.loaders.mesh_options import MeshOptions
from tidygym.assets.procedural.families import build_procedural_shape
from tidygym.errors import InputError
from tidygym.geometry import make_transform
from tidygym.mesh import AFFORDANCE_COLORS

Y_UP_FROM_Z_UP = make_transform(roll=-np.pi / 2)
SHELF = build_procedural_shape("bookshelf", "val", 3)


@pytest.mark.parametrize("name", ["a.obj", "a.stl", "a.off", "a.ply", "a.glb", "a.dae", "Étagère 1.STL"])
def test_all_formats_load_in_metres_with_z_up(tmp_path, export_mesh, name):
    path = export_mesh(
        "bookshelf", tmp_path / name, matrix=Y_UP_FROM_Z_UP if name[-3:] in ("glb", "dae") else None
    )
    assert np.allclose(load_mesh(path).bounds, SHELF.mesh.bounds, atol=1e-5)


def test_options_override_axis_unit_and_height(tmp_path, export_mesh):
    path = export_mesh(
        "bookshelf", tmp_path / "a.stl", matrix=Y_UP_FROM_Z_UP @ np.diag([1000, 1000, 1000, 1])
    )
    with pytest.raises(InputError, match="probably in millimetres"):
        load_mesh(path)
    assert np.allclose(load_mesh(path, MeshOptions("y", "mm")).bounds, SHELF.mesh.bounds, atol=1e-5)
    assert load_mesh(path, MeshOptions("y", height=1.25)).bounds[:, 2] == pytest.approx((0, 1.25), abs=1e-5)


@pytest.mark.parametrize("suffix", [".obj", ".stl", ".off", ".ply", ".glb", ".dae"])
@pytest.mark.parametrize("kept_fraction", [0.0, 0.1, 0.55, 0.9])
def test_empty_and_truncated_files_are_rejected(tmp_path, export_mesh, suffix, kept_fraction):
    path = export_mesh("bookshelf", tmp_path / f"a{suffix}")
    contents = path.read_bytes()
    byte_count = int(len(contents) * kept_fraction)
    path.write_bytes(
        contents[: contents.index(b"\n", byte_count) + 5 if suffix == ".obj" and byte_count else byte_count]
    )
    with pytest.raises(InputError, match=r"empty|truncated|cut short"):
        load_mesh(path)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("v 0 0 0\nv 1 0 nan\nv 0 1 1\nf 1 2 3\n", "not finite"),
        ("v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n", "zero height"),
        ("v 0 0 0\nv 1e9 0 0\nv 0 1e9 1e9\nf 1 2 3\n", "No supported unit"),
        ("v 0 0 0\nv 1 0 0\nv 0 1 1\nf 1 2 9\n", "corrupt|damaged"),
        ("hello\n", "no triangles"),
    ],
)
def test_invalid_geometry_error_states_cause(tmp_path, text, expected_message):
    (tmp_path / "a.obj").write_text(text)
    with pytest.raises(InputError, match=expected_message):
        load_mesh(tmp_path / "a.obj")


def test_mesh_over_triangle_limit_is_rejected(tmp_path, export_mesh, monkeypatch):
    monkeypatch.setattr(mesh_parsing, "MAX_TRIANGLES", 10)
    with pytest.raises(InputError, match="the limit is 10"):
        load_mesh(export_mesh("bookshelf", tmp_path / "a.stl"))


def test_palette_colors_load_as_affordances(tmp_path):
    mesh = build_procedural_shape("knife", "val", 0).mesh
    trimesh.Trimesh(
        mesh.vertices, mesh.faces, face_colors=AFFORDANCE_COLORS[mesh.affordances], process=False
    ).export(tmp_path / "a.ply")
    assert (load_mesh(tmp_path / "a.ply", role="object").affordances == mesh.affordances).all()


@pytest.mark.parametrize("model_path", ["model.obj", "models/model_normalized.obj"])
def test_shapenet_models_are_scaled_rotated_and_categorised(tmp_path, export_mesh, model_path):
    shapenet_from_mesh = Y_UP_FROM_Z_UP @ make_transform(yaw=np.pi) @ np.diag([0.3, 0.3, 0.3, 1])
    for synset, category in (
        ("02871439", "bookshelf"),
        ("03001627", "chair"),
        ("03797390", "mug"),
        ("02691156", "sofa"),
    ):
        export_mesh(category, tmp_path / synset / "1a2b" / model_path, matrix=shapenet_from_mesh)
    catalog, rng = Catalog.from_paths("train", tmp_path, tmp_path, MeshOptions()), np.random.default_rng(0)
    shelf = catalog.sample_furniture(rng)
    chair = catalog.sample_furniture(rng, ("chair",))
    mug = catalog.object(rng, ("mug",))
    assert (shelf.category, chair.category, mug.category) == ("bookshelf", "chair", "mug")
    assert 0.9 <= shelf.size[2] <= 2.0 and len(shelf.volumes) == len(SHELF.volumes) and not chair.volumes
    assert 0.07 <= mug.size[2] <= 0.115


def test_library_splits_are_disjoint_and_invalid_file_is_reported(tmp_path, export_mesh):
    for index in range(5):
        export_mesh("table", tmp_path / f"{index}.stl", index)
    (tmp_path / "bad.stl").write_bytes(b"")
    library = MeshLibrary(tmp_path, "furniture")
    assert sorted(path for split in SPLITS for path in library.get_split_files(split)) == sorted(
        tmp_path.glob("*.stl")
    )
    assert sum(library.load_shape(path) is None for path in library.files) == 1
    assert "empty" in library.skip_reasons["bad.stl"]


def test_corrupt_cache_entry_is_recomputed():
    calls = []

    def compute_result(mesh):
        calls.append(1)
        return np.arange(500.0)

    load_or_compute("test", SHELF.mesh, compute_result)
    (entry_path,) = Path(os.environ["TIDYGYM_CACHE"]).glob("test-*")
    valid_contents = entry_path.read_bytes()
    assert load_or_compute("test", SHELF.mesh, compute_result)[-1] == 499 and len(calls) == 1
    for corrupt_contents in (
        b"",
        b"junk",
        valid_contents[:900],
        valid_contents[:900] + b"xx" + valid_contents[902:],
        valid_contents[:70] + b"((" + valid_contents[72:],
    ):
        entry_path.write_bytes(corrupt_contents)
        assert (load_or_compute("test", SHELF.mesh, compute_result) == np.arange(500)).all()
    assert len(calls) == 6


def test_convex_object_has_one_hull_and_mug_can_be_relocated(tmp_path, export_mesh, make_env):
    trimesh.creation.icosphere(3, 0.03).export(tmp_path / "ball.stl")
    assert len(MeshLibrary(tmp_path / "ball.stl", "object").load_shape(tmp_path / "ball.stl").hulls) == 1
    env = make_env("Relocate", objects=export_mesh("mug", tmp_path / "mug.stl"))
    assert run_episode(env, "oracle", 0).info["is_success"]
    assert len(env.unwrapped.world.scene.objects[0].shape.hulls) > 4


@pytest.mark.parametrize("suffix", [".obj", ".stl", ".off", ".ply", ".glb", ".dae"])
def test_triangles_are_counted_without_parsing(tmp_path, export_mesh, suffix):
    path, triangle_count = export_mesh("bookshelf", tmp_path / f"a{suffix}"), len(SHELF.mesh.faces)
    assert count_triangles(path, triangle_count) == triangle_count
