"""The up axis, unit, front and source transform of mesh files that declare none of them."""

import numpy as np
import pytest
import trimesh

from tidygym.assets.catalog import STORAGE_CATEGORIES
from tidygym.assets.loaders.annotation import annotate_mesh
from tidygym.assets.loaders.mesh_files import load_mesh
from tidygym.assets.loaders.mesh_library import MeshLibrary
from tidygym.assets.loaders.mesh_options import MeshOptions
from tidygym.assets.procedural.families import build_procedural_shape
from tidygym.errors import InputError
from tidygym.geometry import make_transform, transform_points, wrap_angle
from tidygym.mesh import Mesh

Y_UP_FROM_Z_UP = make_transform(roll=-np.pi / 2)
FEET_FROM_METRES = np.diag([1 / 0.3048] * 3 + [1])


def move_origin(path, origin):
    mesh = trimesh.load_mesh(path, process=False)
    offsets = {"base": np.zeros(3), "corner": mesh.bounds[0], "centre": mesh.bounds.mean(axis=0)}
    mesh.apply_translation(-offsets[origin]).export(path)
    return path


@pytest.mark.parametrize("category", STORAGE_CATEGORIES)
@pytest.mark.parametrize(("origin", "suffix"), [("base", ".stl"), ("corner", ".obj"), ("centre", ".ply")])
def test_y_up_furniture_is_refused_and_z_up_loads(tmp_path, export_mesh, category, origin, suffix):
    z_up_path = move_origin(export_mesh(category, tmp_path / f"z{suffix}"), origin)
    y_up_path = move_origin(export_mesh(category, tmp_path / f"y{suffix}", matrix=Y_UP_FROM_Z_UP), origin)
    with pytest.raises(InputError, match="--up y or --up z"):
        load_mesh(y_up_path)
    expected_size = np.ptp(build_procedural_shape(category, "val", 3).mesh.bounds, axis=0)
    for mesh in (load_mesh(z_up_path), load_mesh(y_up_path, MeshOptions("y"))):
        assert np.allclose(np.ptp(mesh.bounds, axis=0), expected_size, atol=1e-5)
    assert np.ptp(load_mesh(y_up_path, MeshOptions("z")).bounds[:, 1]) == pytest.approx(expected_size[2])


@pytest.mark.parametrize("size", [(1.0, 0.3, 2.0), (1.0, 2.0, 0.3)])
def test_centred_closed_box_keeps_z_up(tmp_path, size):
    trimesh.creation.box(size).export(tmp_path / "box.stl")
    assert np.allclose(np.ptp(load_mesh(tmp_path / "box.stl").bounds, axis=0), size)


@pytest.mark.parametrize("category", [*STORAGE_CATEGORIES, "chair", "bed", "sofa"])
def test_furniture_in_feet_is_refused_until_unit_is_given(tmp_path, export_mesh, category):
    path = export_mesh(category, tmp_path / "a.obj", matrix=FEET_FROM_METRES)
    with pytest.raises(InputError, match=r"feet \(--units ft\)"):
        load_mesh(path)
    expected_bounds = build_procedural_shape(category, "val", 3).mesh.bounds
    assert np.allclose(load_mesh(path, MeshOptions(units="ft")).bounds, expected_bounds, atol=1e-5)


@pytest.mark.parametrize("size", [(2.0, 0.65, 2.4), (3.0, 0.4, 3.2), (4.0, 1.6, 0.75)])
def test_large_furniture_in_metres_loads_at_any_yaw(tmp_path, size):
    trimesh.creation.box(size, make_transform((0, 0, size[2] / 2), 0.7)).export(tmp_path / "a.stl")
    assert load_mesh(tmp_path / "a.stl").bounds[1, 2] == pytest.approx(size[2])


def test_explicit_metres_accept_oversized_furniture(tmp_path, export_mesh):
    path = export_mesh("table", tmp_path / "a.stl", matrix=FEET_FROM_METRES)
    assert load_mesh(path, MeshOptions(units="m")).bounds[1, 2] > 1.3


@pytest.mark.parametrize(
    ("model_path", "front_yaw"), [("model.obj", 0), ("models/model_normalized.obj", np.pi / 2)]
)
@pytest.mark.parametrize(("synset", "category"), [("03001627", "chair"), ("03636649", "lamp")])
def test_shapenet_front_follows_version(tmp_path, export_mesh, model_path, front_yaw, synset, category):
    shapenet_from_mesh = Y_UP_FROM_Z_UP @ make_transform(yaw=front_yaw + np.pi / 2)
    path = export_mesh(category, tmp_path / synset / "1a2b" / model_path, matrix=shapenet_from_mesh)
    assert wrap_angle(annotate_mesh(load_mesh(path)).front_yaw - front_yaw) == pytest.approx(0, abs=1e-6)
    mesh_from_file = MeshLibrary(tmp_path, "furniture").load_shape(path).mesh.source.mesh_from_file
    scaled_rotation = (mesh_from_file @ shapenet_from_mesh)[:3, :3]
    assert np.allclose(scaled_rotation / scaled_rotation[2, 2], np.eye(3), atol=1e-6)


@pytest.mark.parametrize(("category", "role"), [("bookshelf", "furniture"), ("box", "object")])
def test_source_transform_maps_file_vertices_to_mesh(tmp_path, export_mesh, category, role):
    matrix = np.diag([1000, 1000, 1000, 1]) @ Y_UP_FROM_Z_UP @ make_transform((0.3, 0.1, 0.2), 0.6)
    path = export_mesh(category, tmp_path / "set/a.ply", matrix=matrix)
    file_triangles = trimesh.load_mesh(path, process=False).triangles
    shape = MeshLibrary(tmp_path, role, MeshOptions("y", "mm")).load_shape(path)
    moved_mesh = shape.mesh.apply_transform(make_transform((1, 2, 3), 1), 0.5).apply_tint((1, 2, 3, 4))
    for mesh in (shape.mesh, moved_mesh):
        assert mesh.source.file_name == "set/a.ply"
        assert np.allclose(
            transform_points(mesh.source.mesh_from_file, file_triangles), mesh.triangles, atol=1e-5
        )
    assert Mesh.from_meshes([shape.mesh, moved_mesh]).source is None
    assert build_procedural_shape(category, "val", 3).mesh.source is None
