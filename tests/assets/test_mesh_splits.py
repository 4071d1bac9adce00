"""The assignment of users' mesh files to splits."""

from collections import Counter

import numpy as np
import pytest
import trimesh

from tidygym.assets.catalog import SPLITS, Catalog
from tidygym.assets.loaders.mesh_library import MeshLibrary
from tidygym.assets.loaders.mesh_options import MeshOptions
from tidygym.datasets.settings import Settings
from tidygym.datasets.source import Source


def list_splits(root, *new_names):
    """Create empty files `new_names` under `root`, and return the split of every file there by name."""
    for name in new_names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    library = MeshLibrary(root, "furniture")
    return {
        library.get_relative_name(path): split for split in SPLITS for path in library.get_split_files(split)
    }


def write_boxes(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        trimesh.creation.box(bounds=[(-0.1, -0.1, 0), (0.1, 0.1, 0.2)]).export(root / name)


def sample_names(catalog, predicate=None):
    rng = np.random.default_rng(0)
    return {catalog.sample_furniture(rng, predicate=predicate).name for _ in range(30)}


def create_catalog(split, root):
    return Catalog.from_paths(split, root, None, MeshOptions())


def test_adding_files_moves_no_other(tmp_path):
    splits = {}
    for file_count in (1, 2, 3, 5, 19, 20, 21, 500):
        new_splits = list_splits(tmp_path, *(f"{index}.stl" for index in range(file_count)))
        assert splits.items() <= new_splits.items()
        splits = new_splits
    assert Counter(splits.values()) == pytest.approx({"train": 400, "val": 50, "test": 50}, abs=25)


def test_formats_of_one_model_keep_its_split(tmp_path):
    splits = list_splits(tmp_path, *(f"{index}.stl" for index in range(40)))
    new_splits = list_splits(tmp_path, *(f"{index}.OBJ" for index in range(40)))
    assert new_splits == {name.replace("stl", "OBJ"): split for name, split in splits.items()}


def test_copies_of_one_shapenet_model_share_a_split(tmp_path):
    name_formats = ("02871439/{}/model.obj", "02933112/{}/models/model_normalized.obj")
    splits = list_splits(tmp_path, *(name.format(index) for name in name_formats for index in range(40)))
    assert all(len({splits[name.format(index)] for name in name_formats}) == 1 for index in range(40))


def test_small_directory_holds_out_its_test_meshes(tmp_path, caplog):
    write_boxes(tmp_path, "train/a.stl", "train/b.stl", "desks/Test/c.stl")
    test_catalog = create_catalog("test", tmp_path)
    assert sample_names(create_catalog("train", tmp_path)) == {"train/a.stl", "train/b.stl"}
    assert sample_names(test_catalog) == {"desks/Test/c.stl"}
    assert test_catalog.is_held_out and not caplog.records


@pytest.mark.parametrize(
    ("root_name", "suitable_name"), [("train/a.stl", "a.stl"), ("", "train/a.stl"), ("", "test/b.stl")]
)
def test_mesh_that_serves_train_and_test_is_not_held_out(tmp_path, caplog, root_name, suitable_name):
    write_boxes(tmp_path, "train/a.stl", "test/b.stl")
    for split in ("train", "test"):
        catalog = create_catalog(split, tmp_path / root_name)
        assert sample_names(catalog, lambda shape: shape.name == suitable_name) == {suitable_name}
        assert not catalog.is_held_out
    assert caplog.text.count("the test split is not held out") == 1


def test_objects_are_shared_only_if_test_split_has_none(tmp_path):
    for name, expected_held_out in (("train/a.stl", False), ("test/b.stl", True)):
        write_boxes(tmp_path, name)
        catalog = Catalog.from_paths("test", None, tmp_path, MeshOptions())
        assert catalog.object(np.random.default_rng(0), ("object",)).name == name
        assert catalog.is_held_out == expected_held_out


@pytest.mark.parametrize("file_count", [1, 2, 3, 8])
def test_generated_splits_share_no_mesh(tmp_path, file_count):
    names = {f"{index}.stl" for index in range(file_count)}
    write_boxes(tmp_path, *names)
    source = Source(Settings("storage", furniture=str(tmp_path), kind="paper"))
    used_pairs = {
        (body.shape.name, source.get_split(index))
        for index in range(13)
        for body in source.sample_storage_scene(index).fixtures
        if body.shape.name in names
    }
    assert "train" in dict(used_pairs).values() and len(dict(used_pairs)) == len(used_pairs)
