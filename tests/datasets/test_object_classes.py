"""The classes of a user's objects in exported data, and their results in an evaluation."""

import json

import pytest
import trimesh
import yaml

from tidygym.datasets.formats.bop_reader import BopDataset
from tidygym.datasets.formats.native import Dataset
from tidygym.datasets.generation import export_dataset, generate_dataset
from tidygym.datasets.settings import Settings
from tidygym.evaluation.success_rate import evaluate_agent

CLASS_IDS = {"chalk": 1, "dice": 2, "eraser": 3, "tin": 4, "soap": 5, "sponge": 6, "tea": 9}


@pytest.fixture
def object_directory(tmp_path):
    directory = tmp_path / "objects"
    directory.mkdir()
    for index, name in enumerate(("chalk", "dice", "eraser", "soap", "sponge", "a", "b", "c")):
        trimesh.creation.box((0.05 + 0.002 * index, 0.045, 0.04)).export(directory / f"{name}.stl")
    (directory / "manifest.csv").write_text("model,class,id,split\na,tin,4,train\nb,tin,,train\nc,tea,9,\n")
    return directory


def test_class_names_and_ids_reach_every_export(tmp_path, object_directory):
    settings = Settings("tabletop", objects=str(object_directory), views=1, image_size=(160, 120))
    generate_dataset(settings, 5, ["native"], tmp_path / "generated", jobs=1)
    dataset, output = Dataset(tmp_path / "generated", "train"), tmp_path / "exported"
    export_dataset(Dataset(tmp_path / "generated"), ["coco", "yolo", "bop"], output, jobs=1)
    names = [instance.class_name for sample in dataset for instance in sample.objects]
    assert dataset.class_ids == CLASS_IDS and set(names) == set(CLASS_IDS)
    coco = json.loads((output / "coco/annotations/instances_train.json").read_text())
    assert {category["name"]: category["id"] for category in coco["categories"]} == CLASS_IDS
    assert [annotation["category_id"] for annotation in coco["annotations"]] == list(
        map(CLASS_IDS.get, names)
    )
    yolo_names = yaml.safe_load((output / "yolo/data.yaml").read_text())["names"]
    rows = "".join(path.read_text() for path in sorted((output / "yolo/labels/train").iterdir())).splitlines()
    assert [yolo_names[int(row.split()[0])] for row in rows] == names and yolo_names.index("tea") == 8
    assert [
        instance.class_name for sample in BopDataset(output, "train") for instance in sample.objects
    ] == names
    models = json.loads((output / "bop/models/models_info.json").read_text())
    assert {int(key): info["class_name"] for key, info in models.items()} == {
        class_id: name for name, class_id in CLASS_IDS.items()
    } | {10: "tin"}


def test_evaluation_attributes_failures_to_objects(object_directory):
    trimesh.creation.box((0.3, 0.3, 0.3)).export(object_directory / "crate.stl")
    options = {"objects": str(object_directory), "split": "train", "max_episode_steps": 2}
    result = evaluate_agent("tidygym/Relocate-v0", "idle", 3, jobs=1, options=options)
    objects = {entry["name"]: entry for entry in json.loads(json.dumps(result))["objects"]}
    assert len(objects) == 9 and objects["crate"]["size"] == pytest.approx([0.3] * 3)
    assert (objects["a"]["class_name"], objects["a"]["split"]) == ("tin", "train")
    assert objects["crate"]["role"] != objects["a"]["role"] and not objects["crate"]["failures"]
    assert sorted(failure["seed"] for entry in objects.values() for failure in entry["failures"]) == [0, 1, 2]
    assert all(len(entry["failures"]) == entry["target_episodes"] for entry in objects.values())
