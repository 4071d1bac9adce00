"""Objects are selected at their real size: by role, by category and by name."""

import gymnasium as gym
import numpy as np
import pytest
import trimesh

from tidygym.assets.catalog import SPLITS, Catalog
from tidygym.assets.layout import PlacementError
from tidygym.assets.loaders.mesh_options import MeshOptions
from tidygym.assets.procedural.families import build_procedural_shape
from tidygym.assets.procedural.objects import OBJECT_FAMILIES, TOOL_FAMILIES
from tidygym.assets.procedural.objects.sub_families import get_spec
from tidygym.assets.roles import Role, is_liftable
from tidygym.assets.shelf_clutter import ClutterMeshSet
from tidygym.errors import InputError
from tidygym.geometry import Box

BOX_SIZES = {
    "train/soap": (0.08, 0.05, 0.06),
    "train/crate_box": (0.2, 0.15, 0.12),
    "test/eraser": (0.05, 0.02, 0.04),
}


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    root = tmp_path_factory.mktemp("objects")
    for name, size in BOX_SIZES.items():
        (root / name).parent.mkdir(exist_ok=True)
        trimesh.creation.box(bounds=[(0, 0, 0), size]).export(root / f"{name}.stl")
    return root


@pytest.fixture
def catalog(objects):
    return Catalog.from_paths("train", None, objects, MeshOptions())


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("category", OBJECT_FAMILIES)
def test_test_split_holds_out_sub_families_or_proportions(category):
    train, val, test = ([get_spec(category, split, index) for index in range(200)] for split in SPLITS)
    if category in TOOL_FAMILIES:
        train_fractions, test_fractions = (
            [s.head_length / s.size[0] for s in specs] for specs in (train + val, test)
        )
        assert max(train_fractions) <= min(test_fractions)
    else:
        assert {spec.sub_family for spec in train + val}.isdisjoint(spec.sub_family for spec in test)


@pytest.mark.parametrize("category", sorted(OBJECT_FAMILIES.keys() - {"mug", "pot", "pan"}))
def test_shape_has_the_length_of_its_spec(category):
    for index in range(4):
        expected_length = get_spec(category, "test", index).size[0]
        assert build_procedural_shape(category, "test", index).size[0] == pytest.approx(
            expected_length, rel=0.1
        )


@pytest.mark.parametrize("split", SPLITS)
def test_fit_filters_procedural_shapes(split, rng):
    for _ in range(20):
        shape = Catalog(split).object(rng, ("jar", "bottle"), fit=(0.06, 0.06, 0.13))
        category, _, index = shape.name.split("/")
        assert (shape.size <= (0.06, 0.06, 0.13)).all()
        assert np.array_equal(shape.size, build_procedural_shape(category, split, int(index)).size)
    with pytest.raises(InputError, match=r"no plate .*at most 5.0 × 5.0 × 5.0 cm.*nearest in size is plate/"):
        Catalog(split).object(rng, ("plate",), fit=(0.05, 0.05, 0.05))


def test_category_is_honoured_or_refused(catalog, rng):
    assert catalog.object(rng, ("box",)).name == "train/crate_box.stl"
    assert catalog.object(rng, ("soap",)).name == "train/soap.stl"
    assert catalog.object(rng, ("bowl",)).name.startswith("bowl/train/")
    with pytest.raises(
        InputError, match=r"at most 10.0 × 10.0 × 10.0 cm.*crate_box.stl \(20.0 × 15.0 × 12.0 cm"
    ):
        catalog.object(rng, ("box",), fit=(0.1, 0.1, 0.1))
    with pytest.raises(InputError, match="unknown category 'sop'"):
        catalog.object(rng, ("sop",))


def test_name_selects_a_model_of_any_split(catalog, rng):
    assert catalog.object(rng, name="eraser").size == pytest.approx(BOX_SIZES["test/eraser"], abs=1e-3)
    with pytest.raises(InputError, match="'eraser'"):
        catalog.object(rng, name="erazer")
    with pytest.raises(InputError, match="requires `objects`"):
        Catalog().object(rng, name="eraser")


def test_role_is_filled_by_any_object_that_suits(catalog, rng):
    role = Role("item", ("mug",), predicate=is_liftable, is_required=True)
    assert {catalog.fill_role(rng, role).name for _ in range(10)} == {"train/soap.stl"}
    with pytest.raises(PlacementError):
        catalog.fill_role(rng, role, fit=(0.01, 0.01, 0.01))
    assert catalog.fill_role(rng, Role("item", ("jar",), (0.05, 0.05, 0.055))).category == "jar"
    with pytest.raises(InputError, match=r"no item that fits \(at most 1.0 × 1.0 × 1.0 cm\).*eraser"):
        catalog.fill_role(rng, Role("item", ("jar",), (0.01, 0.01, 0.01), is_required=True))


def test_object_without_a_role_is_clutter_and_is_reported_once(objects, caplog):
    gym.make("tidygym/Stow-v0", objects=objects).close()
    with gym.make("tidygym/Stow-v0", objects=objects) as env:
        bodies = []
        for seed in range(3):
            env.reset(seed=seed)
            bodies += env.unwrapped.world.scene.objects
            assert [body.shape.name for body in env.unwrapped.world.scene.objects[:3]] == [
                "train/soap.stl"
            ] * 3
    assert caplog.text.count("serve as clutter: train/crate_box.stl (20.0 × 15.0 × 12.0 cm") == 1
    sizes = [body.shape.size for body in bodies if "crate" in body.shape.name]
    assert sizes and np.allclose(sizes, BOX_SIZES["train/crate_box"], atol=1e-3)


def test_rearrange_has_no_copies_of_one_model(objects):
    with gym.make("tidygym/Rearrange-v0", objects=objects, count=6) as env:
        env.reset(seed=0)
        names = [body.shape.name for body in env.unwrapped.world.scene.objects]
    assert len(set(names)) == 6 and "train/soap.stl" in names


def test_shelf_clutter_keeps_true_sizes(catalog, rng):
    clutter = ClutterMeshSet.from_catalog(catalog)
    shelf = Box(np.zeros(3), np.array([3.0, 0.25, 0.15]))
    instances = np.vstack([clutter.sample_household_instances(shelf, rng, 1.0, 0.0) for _ in range(3)])
    instances = instances[instances[:, 0] > 1]  # the first two meshes are a cuboid and a screen of any size
    assert len(instances) > 3
    assert np.allclose(instances[:, 4:7], clutter.sizes[instances[:, 0].astype(int)])
