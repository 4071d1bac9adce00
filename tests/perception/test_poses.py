import csv
import io
import sys
from dataclasses import replace
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
import trimesh
from PIL import Image, ImageFilter

from tidygym.assets.procedural.families import build_procedural_shape
from tidygym.camera import Frame
from tidygym.datasets.settings import Settings
from tidygym.datasets.source import Source
from tidygym.errors import InputError
from tidygym.evaluation.perception.poses import BopResult, append_bop_csv, read_bop_csv, score_poses
from tidygym.geometry import make_transform
from tidygym.io.camera_files import write_calibration
from tidygym.io.lens import Distortion, Lens
from tidygym.mesh import Mesh
from tidygym.perception.mask_files import read_masks
from tidygym.perception.objects import load_default_detector
from tidygym.perception.poses import estimate_pose
from tidygym.perception.poses.model import ObjectModel
from tidygym.render.renderer import Renderer
from tidygym.scene import Light
from tidygym.texture import Texture, TextureMap


@pytest.fixture(scope="module")
def samples():
    return list(islice(Source(Settings("tabletop", 4, "val", views=1)), 4))


@pytest.mark.parametrize(
    ("region_source", "min_accuracy"), [("masks", 0.95), ("detected", 0.95), ("boxes", 0.9)]
)
def test_pose_accuracy_on_generated_scenes(samples, region_source, min_accuracy):
    # Published: 0.99 from detected masks. Each limit allows one failure: of 27 objects, or of 15 for boxes.
    metrics, _ = score_poses(samples[: 2 if region_source == "boxes" else 4], region_source, 0.5)
    assert metrics["objects"] >= 15 and metrics["add_s"] >= min_accuracy


@pytest.mark.parametrize(
    ("category", "expected_count"), [("bottle", 72), ("tray", 2), ("hammer", 1), ("mug", 1)]
)
def test_symmetries_are_detected_in_transformed_mesh(category, expected_count):
    model = ObjectModel.from_mesh(
        build_procedural_shape(category, "val", 0).mesh.apply_transform(
            make_transform((0.1, 0.2, 0), 0.3, 0.5)
        )
    )
    assert len(model.symmetries) == expected_count
    assert (
        max(model.compute_pose_error(symmetry, np.eye(4), symmetric=True) for symmetry in model.symmetries)
        < 0.01 * model.diameter
    )


def create_can(seed):
    """Return a cylinder with a label of random colours."""
    cylinder = trimesh.creation.cylinder(0.035, 0.11, sections=48)
    vertices, faces, file = cylinder.vertices.astype("f4"), cylinder.faces.astype("i4"), io.BytesIO()
    colors = np.random.default_rng(seed).integers(20, 255, (6, 6, 3), np.uint8)
    Image.fromarray(colors).resize((96, 96), Image.Resampling.NEAREST).save(file, "PNG")
    uvs = vertices[faces] @ [(9, 0), (0, 9), (3, 5)]
    texture_map = TextureMap.from_uvs(uvs, Texture(file.getvalue()))
    return Mesh(vertices, 0 * vertices, faces, np.zeros((len(faces), 6), "u1"), texture_map=texture_map)


@pytest.mark.parametrize("yaw", [0.7, 4.4])
def test_texture_resolves_rotation_and_identity_of_a_can(samples, yaw):
    can, intrinsics = create_can(0), samples[0].frame.intrinsics
    pose = make_transform((0.05, 0, 0.7), roll=2.0) @ make_transform(yaw=yaw)
    view = Renderer([can], intrinsics, np.eye(4), Light()).render(pose[None])
    frame = Frame((view.rgb * (0.8, 0.7, 0.6)).astype(np.uint8), view.depth, intrinsics, np.eye(4))
    model = ObjectModel.from_mesh(can)
    estimate, other_estimate = (estimate_pose(frame, item, view.depth > 0) for item in (model, create_can(1)))
    assert len(model.symmetries) >= 144 and len(estimate.symmetries) == 1
    assert model.compute_pose_error(estimate.camera_from_model, pose, symmetric=False) < 0.04 * model.diameter
    assert estimate.score > 1.1 * other_estimate.score
    for rgb in (0 * frame.rgb, np.empty((0, 0, 3), np.uint8)):
        assert len(estimate_pose(replace(frame, rgb=rgb), model, view.depth > 0).symmetries) >= 144


def test_real_poses_from_boxes_are_accurate_and_written_as_bop_csv(run_cli, real_data_directory, tmp_path):
    options = ("--given", "boxes", "--min-visible", 0, "--csv", tmp_path / "r.csv")
    status, metrics, _ = run_cli("score", "poses", real_data_directory / "lmo", *options)
    assert status == 0 and metrics["objects"] == 8 and metrics["add_s"] == 1 and metrics["add"] >= 7 / 8
    rows = list(csv.DictReader((tmp_path / "r.csv").read_text().splitlines()))
    assert [row["obj_id"] for row in rows] == ["1", "5", "6", "8", "9", "10", "11", "12"]
    assert {(row["scene_id"], row["im_id"], row["time"]) for row in rows} == {("2", "3", rows[0]["time"])}
    assert np.linalg.det(np.array(rows[1]["R"].split(), float).reshape(3, 3)) == pytest.approx(1)
    assert 800 < float(rows[1]["t"].split()[2]) < 1100


def test_score_poses_accepts_detector_of_the_papers(run_cli, real_data_directory, tmp_path, monkeypatch):
    frames = []

    class EmptyDetector:
        """Has only the members of `Detector`."""

        classes, training_items = ("object",), ""

        def __call__(self, frame):
            frames.append(frame)
            return load_default_detector()(frame).filter_by_score(2.0)

    (tmp_path / "model.pt").touch()
    module = SimpleNamespace(BaselineDetector=lambda _: EmptyDetector())
    monkeypatch.setitem(sys.modules, "tidygym.perception.objects.baseline_detector", module)
    status, metrics, _ = run_cli("score", "poses", real_data_directory / "lmo", "--model", tmp_path)
    assert status == 0 and len(frames) == 1 and metrics["objects"] > 0 and metrics["add_s"] == 0


def test_command_locates_custom_mesh_among_detections(run_cli, samples, tmp_path, save_frame):
    sample = samples[0]
    instance = max(sample.objects, key=lambda instance: instance.pixels)
    mesh = sample.models[instance.model]
    trimesh.Trimesh(1000 * mesh.vertices, mesh.faces).export(tmp_path / "custom.ply")
    rgb, depth = save_frame(sample.frame)
    arguments = (
        "--depth",
        depth,
        "--intrinsics",
        580,
        580,
        319.5,
        239.5,
        "--mesh",
        tmp_path / "custom.ply",
        "--units",
        "mm",
    )
    (pose,) = run_cli("detect", "poses", rgb, *arguments, "--out", tmp_path / "o.png")[1]["poses"]
    assert (
        ObjectModel.from_mesh(mesh).compute_pose_error(
            np.array(pose["camera_from_model"]), instance.camera_from_model, True
        )
        < 0.01 * ObjectModel.from_mesh(mesh).diameter
    )


def test_invalid_region_is_rejected(samples):
    frame, mesh = samples[0].frame, build_procedural_shape("mug", "val", 0).mesh
    for region, expected_message in (
        ({}, "either"),
        ({"mask": np.ones((10, 10))}, "shape"),
        ({"box": (700, 0, 800, 50)}, "no pixel"),
        ({"box": (0, 0, np.nan, 5)}, "x0, y0"),
        ({"box": (634, 0, 640, 50)}, "0 depth readings"),
    ):
        with pytest.raises(InputError, match=expected_message):
            estimate_pose(frame, mesh, **region)


def test_mask_encodings_give_the_same_mask(tmp_path):
    mask = np.hypot(*(np.indices((120, 160)) - 60.0)) < 35
    grey = 255 * mask.astype(np.uint8)
    photo = np.random.default_rng(0).integers(1, 200, (120, 160, 3), np.uint8)
    palette_image = Image.fromarray(mask.astype(np.uint8), "P")
    palette_image.putpalette([68, 1, 84, 0, 0, 0])
    images = {
        "alpha.png": np.dstack([0 * photo + 255, grey]),
        "alpha_photo.png": np.dstack([photo, grey]),
        "grey_alpha.png": np.dstack([0 * grey, grey]),
        "opaque.png": np.dstack([grey, grey, grey, 0 * grey + 255]),
        "masked_photo.png": photo * mask[..., None],
        "inverted.png": 255 - grey,
        "ones.png": grey // 255,
        "one_bit.png": mask,
        "16_bit.png": 300 * mask.astype(np.uint16),
        "lossy.jpg": grey,
        "blurred.png": np.asarray(Image.fromarray(grey).filter(ImageFilter.GaussianBlur(2))),
    }
    for name, image in images.items():
        Image.fromarray(image).save(tmp_path / name)
    palette_image.save(tmp_path / "palette.png")
    np.save(tmp_path / "bool.npy", mask[None])
    np.save(tmp_path / "probability.npy", images["blurred.png"] / 255)
    np.savez(tmp_path / "masks.npz", instances=3 * mask, affordances=0 * mask)
    for path in tmp_path.iterdir():
        assert (read_masks(path)[0] != mask).sum() < 0.01 * mask.sum(), path.name


def test_command_uses_regions_of_distorted_image_and_rejects_bad_fit(run_cli, samples, tmp_path, save_frame):
    sample, distortion = samples[0], Distortion((0.3, 0.0, 0.0, 0.0))
    instance = max(
        sample.objects, key=lambda instance: abs(instance.box[0] + instance.box[2] - 640) * instance.pixels
    )
    mesh, lens = sample.models[instance.model], Lens(sample.frame.intrinsics, distortion)
    trimesh.Trimesh(mesh.vertices, mesh.faces).export(tmp_path / "a.ply")
    write_calibration(tmp_path / "camera.json", lens.intrinsics, distortion=distortion)
    rgb, depth = save_frame(replace(sample.frame, depth=lens.distort_image(sample.frame.depth)))
    Image.fromarray(lens.distort_image(sample.instances).astype(np.uint8)).save(tmp_path / "labels.png")
    command = ("detect", "poses", rgb, "--depth", depth, "--camera", tmp_path / "camera.json")
    command += ("--mesh", tmp_path / "a.ply", "--csv", tmp_path / "a.csv")
    for region in (("--mask", tmp_path / "labels.png"), ("--box", *lens.distort_box(instance.box))):
        pose = np.array(run_cli(*command, *region)[1]["poses"][0]["camera_from_model"])
        assert ObjectModel.from_mesh(mesh).compute_pose_error(pose, instance.camera_from_model, True) < 0.003
    status, _, stderr = run_cli(*command, "--box", 0, 0, 640, 480)
    assert status == 2 and "--min-score" in stderr and len(read_bop_csv(tmp_path / "a.csv")) == 2


def test_csv_keeps_earlier_rows_and_other_files(tmp_path):
    path = tmp_path / "a.csv"
    first, second = (BopResult(1, 2, model_id, 0.5, np.eye(4), model_id) for model_id in (3, 4))
    append_bop_csv(path, [first])
    path.write_text("\ufeff" + path.read_text().strip())
    append_bop_csv(path, [first, second])
    append_bop_csv(path, [])
    assert [(row[2], row[-1]) for row in read_bop_csv(path)] == [("3", "3.0000"), ("4", "3.0000")]
    path.write_text("name,price\n")
    with pytest.raises(InputError, match="BOP's columns"):
        append_bop_csv(path, [first])
    assert path.read_text() == "name,price\n"
