import io
import json
import shutil
from collections import Counter
from dataclasses import replace

import cv2
import numpy as np
import pytest
import trimesh
from scipy.spatial import KDTree

from tidygym.assets.loaders.mesh_options import MeshOptions
from tidygym.assets.procedural.families import build_procedural_shape
from tidygym.datasets.formats.bop_models import compute_evaluation_data, compute_model_from_mesh, encode_model
from tidygym.datasets.formats.bop_reader import BopDataset
from tidygym.datasets.formats.native import Dataset
from tidygym.datasets.generation import export_dataset, generate_dataset
from tidygym.datasets.settings import Settings
from tidygym.errors import InputError
from tidygym.geometry import make_transform, transform_points
from tidygym.mesh import Mesh
from tidygym.render.renderer import Renderer


def read_json(path):
    return json.loads(path.read_text())


def load_ply(contents):
    return trimesh.load_mesh(io.BytesIO(contents), "ply", process=False)


def convert_to_mesh(shape):
    vertices = np.asarray(shape.vertices, np.float32)
    return Mesh(
        vertices, 0 * vertices, np.asarray(shape.faces, np.int32), np.zeros((len(shape.faces), 6), np.uint8)
    )


def write_model(mesh, path):
    path.write_bytes(encode_model(mesh.apply_transform(compute_model_from_mesh(mesh))))
    return path


def test_bop_models_rendered_at_their_poses_match_depth_and_masks(get_dataset):
    root = get_dataset("tabletop")[0] / "bop"
    model_infos = json.loads((root / "models/models_info.json").read_text())
    for sample in BopDataset(root, "train"):
        scene_directory, frame = root / f"train/{sample.scene:06d}", sample.frame
        instance_infos = json.loads((scene_directory / "scene_gt_info.json").read_text())[str(sample.view)]
        for index, instance in enumerate(sample.objects):
            depth = (
                Renderer([sample.models[instance.model]], frame.intrinsics, np.eye(4))
                .render(instance.camera_from_model[None])
                .depth
            )
            amodal_mask, visible_mask = (
                cv2.imread(str(scene_directory / f"{subdirectory}/{sample.view:06d}_{index:06d}.png"), 0) > 0
                for subdirectory in ("mask", "mask_visib")
            )
            assert (
                amodal_mask != (depth > 0)
            ).sum() <= 3 and visible_mask.sum() == instance.pixels <= instance_infos[index]["px_count_all"]
            assert np.quantile(np.abs(depth - frame.depth)[visible_mask], 0.98) < 0.0002
            rows, columns = visible_mask.nonzero()
            toolkit_box = [columns.min(), rows.min(), np.ptp(columns), np.ptp(rows)]
            assert instance_infos[index]["bbox_visib"] == toolkit_box
            assert instance.box == (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
            if instance_infos[index]["visib_fract"] == 1:
                assert instance_infos[index]["bbox_obj"] == toolkit_box
            model = trimesh.load(root / f"models/obj_{int(instance.model):06d}.ply", process=False)
            assert model.extents == pytest.approx(
                [model_infos[instance.model][f"size_{axis}"] for axis in "xyz"], abs=0.01
            )
            assert model.extents.max() <= model_infos[instance.model]["diameter"] + 0.01 < 500
    assert sample.scene == 4


def test_bop_reader_rejects_a_mask_of_another_size(get_dataset, tmp_path):
    root = shutil.copytree(get_dataset("tabletop")[0] / "bop", tmp_path / "bop")
    cv2.imwrite(str(min(root.glob("train/*/mask_visib/*.png"))), np.zeros((3, 4), np.uint8))
    with pytest.raises(InputError, match=r"has the shape \(3, 4\)"):
        BopDataset(root, "train")[0]


def test_class_image_allows_objects_without_pixels(get_dataset):
    sample = BopDataset(get_dataset("tabletop")[0], "train")[0]
    assert not replace(sample, instances=np.zeros_like(sample.instances)).classes.any()


def test_bop_reader_opens_lmo_dataset(real_data_directory):
    (sample,) = BopDataset(real_data_directory / "lmo")
    frame = sample.frame
    assert (sample.scene, sample.view, len(sample.objects)) == (2, 3, 8)
    meshes, poses = zip(
        *((sample.models[instance.model], instance.camera_from_model) for instance in sample.objects),
        strict=True,
    )
    depth = Renderer(meshes, frame.intrinsics, np.eye(4)).render(np.array(poses)).depth
    assert np.median(np.abs(depth - frame.depth)[(depth > 0) & (frame.depth > 0)]) < 0.015


def test_models_are_centred_and_have_evaluation_copies(get_dataset):
    root = get_dataset("tabletop")[0] / "bop"
    infos = read_json(root / "models/models_info.json")
    assert infos and infos == read_json(root / "models_eval/models_info.json")
    for model_id, info in infos.items():
        model, evaluation_model = (
            load_ply((root / name / f"obj_{int(model_id):06d}.ply").read_bytes())
            for name in ("models", "models_eval")
        )
        assert np.allclose(model.bounds, -model.bounds[::-1], atol=1e-3)
        assert model.bounds[0].tolist() == [info[f"min_{axis}"] for axis in "xyz"]
        assert np.allclose(evaluation_model.bounds, model.bounds, atol=1e-3)
        assert evaluation_model.area == pytest.approx(model.area, rel=1e-4)
        assert evaluation_model.edges_unique_length.max() < 0.1001 * info["diameter"]


@pytest.mark.parametrize("split", ["val", "test"])
def test_targets_count_instances_that_are_at_least_a_tenth_visible(get_dataset, split):
    root = get_dataset("tabletop")[0] / "bop"
    (scene_directory,) = (root / split).iterdir()
    poses, infos = (read_json(scene_directory / f"scene_{name}.json") for name in ("gt", "gt_info"))
    expected_counts = Counter(
        (int(scene_directory.name), int(image_id), pose["obj_id"])
        for image_id in poses
        for pose, info in zip(poses[image_id], infos[image_id], strict=True)
        if info["visib_fract"] >= 0.1
    )
    targets = read_json(root / f"{split}_targets_bop19.json")
    assert targets and expected_counts == {
        (target["scene_id"], target["im_id"], target["obj_id"]): target["inst_count"] for target in targets
    }


@pytest.mark.parametrize("is_double_sided", [False, True])
def test_vertex_normals_have_unit_length(is_double_sided):
    cube = trimesh.creation.box((0.1, 0.1, 0.1))
    if is_double_sided:
        cube.faces = np.concatenate([cube.faces, cube.faces[:, ::-1]])
    vertices = load_ply(encode_model(convert_to_mesh(cube))).metadata["_ply_raw"]["vertex"]["data"]
    normals = np.column_stack([vertices[name] for name in ("nx", "ny", "nz")])
    assert np.allclose(np.linalg.norm(normals, axis=1), 1)
    assert is_double_sided or np.allclose(normals, np.sign(cube.vertices) / np.sqrt(3))


@pytest.mark.parametrize(
    ("shape", "expected_discrete_count", "expected_continuous_count"),
    [
        (trimesh.creation.box((0.05, 0.08, 0.13)), 3, 0),
        (trimesh.creation.box((0.05, 0.08, 0.13), make_transform(yaw=0.5, roll=0.3)), 3, 0),
        (trimesh.creation.box((0.05, 0.05, 0.13)), 7, 0),
        (trimesh.creation.box((0.1, 0.1, 0.1)), 23, 0),
        (trimesh.creation.cylinder(0.05, 0.1, 3), 5, 0),
        (trimesh.creation.cylinder(0.03, 0.1), 1, 1),
        (trimesh.creation.cone(0.03, 0.1, transform=make_transform(pitch=0.7)), 0, 1),
        ("bottle", 0, 1),
        ("pot", 1, 0),
        ("mug", 0, 0),
    ],
)
def test_symmetries_map_model_onto_itself(
    tmp_path, shape, expected_discrete_count, expected_continuous_count
):
    mesh = (
        build_procedural_shape(shape, "train", 0).mesh if isinstance(shape, str) else convert_to_mesh(shape)
    )
    path = write_model(mesh, tmp_path / "model.ply")
    info = compute_evaluation_data(path)[1]
    discrete, continuous = (info.get(f"symmetries_{kind}", []) for kind in ("discrete", "continuous"))
    assert (len(discrete), len(continuous)) == (expected_discrete_count, expected_continuous_count)
    transforms = [np.reshape(values, (4, 4)) for values in discrete] + [
        trimesh.transformations.rotation_matrix(2.0, entry["axis"], entry["offset"]) for entry in continuous
    ]
    model = load_ply(path.read_bytes())
    surface_tree = KDTree(trimesh.sample.sample_surface(model, 50_000, seed=0)[0])
    for transform in transforms:
        assert (
            surface_tree.query(transform_points(transform, model.vertices))[0].max()
            < 0.025 * info["diameter"]
        )


def test_dense_model_is_decimated_for_evaluation(tmp_path):
    torus = trimesh.creation.torus(0.05, 0.02, 60, 20).subdivide().subdivide().subdivide()
    evaluation_model = load_ply(
        compute_evaluation_data(write_model(convert_to_mesh(torus), tmp_path / "model.ply"))[0]
    )
    assert len(evaluation_model.vertices) <= 20_000 < len(torus.vertices)
    assert evaluation_model.volume == pytest.approx(1e9 * torus.volume, rel=0.01)


def test_pose_applies_to_source_file_and_export_equals_generate(tmp_path, export_mesh, hash_files):
    file_from_shape = np.diag([100, 100, 100, 1]) @ make_transform((0.3, 0.1, -0.2), roll=-np.pi / 2)
    path = export_mesh("hammer", tmp_path / "meshes/tools/hammer.stl", matrix=file_from_shape)
    options = {"objects": str(tmp_path / "meshes"), "mesh": MeshOptions("y", "cm")}
    settings = Settings("tabletop", camera="ideal", image_size=(160, 120), views=1, **options)
    generate_dataset(settings, 1, ["native", "bop"], tmp_path / "generated", jobs=1)
    root = tmp_path / "generated/bop"
    (info,) = read_json(root / "models/models_info.json").values()
    assert info["source_file"] == "tools/hammer.stl"
    (sample,) = Dataset(tmp_path / "generated")
    for pose, instance in zip(
        read_json(root / "train/000000/scene_gt.json")["0"], sample.objects, strict=True
    ):
        points = transform_points(
            np.reshape(info["model_from_source"], (4, 4)), trimesh.load_mesh(path).vertices
        )
        points = points @ np.reshape(pose["cam_R_m2c"], (3, 3)).T + pose["cam_t_m2c"]
        expected_points = 1000 * transform_points(
            instance.camera_from_model, sample.models[instance.model].vertices
        )
        assert KDTree(expected_points).query(points)[0].max() < 0.01
    export_dataset(Dataset(tmp_path / "generated"), ["bop"], tmp_path / "exported", jobs=1)
    assert hash_files(tmp_path / "exported/bop") == hash_files(root)
