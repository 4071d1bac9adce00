import os
import signal
import sys
from dataclasses import replace

import numpy as np
import pytest
from clicking import remove_camera_pose, simulate_point_pairs, simulate_recording
from hypothesis import given
from hypothesis import strategies as st

from tidygym.datasets.formats.bop_reader import BopDataset
from tidygym.datasets.formats.native import Dataset
from tidygym.datasets.label_store import LabelStore
from tidygym.datasets.settings import Settings
from tidygym.datasets.source import Source
from tidygym.errors import InputError
from tidygym.geometry import Box, invert_transform, transform_points
from tidygym.sim2real.labelling import clicks, poses
from tidygym.sim2real.labelling.icp import Correspondences, register_points, solve_icp_step
from tidygym.sim2real.labelling.pose_propagation import propagate_poses

side_lengths, face_coordinates = st.floats(0.2, 2), st.floats(-0.99, 0.99)


@given(
    st.tuples(side_lengths, side_lengths, side_lengths),
    st.floats(-3, 3),
    st.lists(face_coordinates, min_size=8, max_size=8),
)
def test_clicks_on_box_faces_recover_box(size, yaw, uv):
    box = Box(np.array([1.0, 2.0, 0.5]), np.array(size), yaw)
    unit_points = [
        (-0.5, -1, -1),
        (0.5, -1, -1),
        (-1, uv[0], uv[1]),
        (1, uv[2], uv[3]),
        (uv[4], 1, uv[5]),
        (uv[6], uv[7], 1),
    ]
    points = list(transform_points(box.pose, unit_points * box.size / 2))
    assert (
        clicks.fit_box_to_clicks(points).compute_iou(box)
        > 0.999
        < clicks.fit_box_to_clicks(points[:5], size[2]).compute_iou(box)
    )


def test_degenerate_clicks_are_rejected():
    collinear_points = np.outer(np.arange(6.0), (0.1, 0.1, 0))
    for call, expected_message in (
        (lambda: clicks.fit_box_to_clicks(list(collinear_points)), "collinear"),
        (lambda: poses.fit_pose_to_pairs(collinear_points[:3], collinear_points[:3]), "collinear"),
        (lambda: poses.fit_pose_to_pairs(0 * collinear_points, collinear_points), "coincide"),
        (lambda: poses.fit_pose_to_pairs(np.eye(3) * 0.1, np.eye(3) * 0.2), "disagree"),
    ):
        with pytest.raises(InputError, match=expected_message):
            call()


def test_icp_step_does_not_move_along_unconstrained_directions():
    rng, normal = np.random.default_rng(0), np.array([0.0, 0.6, 0.8])
    source_points = rng.uniform(-0.05, 0.05, (500, 2)) @ [(1, 0, 0), (0, 0.8, -0.6)] + (0.5, 0.2, 0.1)
    target_points = source_points + rng.normal(0.002, 0.0005, (500, 1)) * normal
    normals = normal + rng.normal(0, 1e-6, (500, 3))
    step = solve_icp_step([Correspondences(source_points, target_points, normals)], 0.008)
    assert np.allclose(transform_points(step, source_points) - source_points, 0.002 * normal, atol=2e-4)


def test_missing_open3d_error_names_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "open3d", None)
    with pytest.raises(InputError, match=r"open3d.*\[real\]"):
        register_points(np.eye(3), np.eye(3), np.eye(4), 0.01)


def test_propagated_poses_are_accurate_and_exportable(tmp_path, run_cli):
    samples, rng = simulate_recording(4, 9, ("mug", "hammer"), "val"), np.random.default_rng(0)
    first, object_poses = samples[0], {}
    for index, instance in enumerate(first.objects):
        target = poses.LabelTarget(instance.model, instance.category, first.models[instance.model])
        object_poses[target] = poses.refine_pose(
            first.frame,
            target,
            poses.fit_pose_to_pairs(*simulate_point_pairs(first, index, rng)),
            np.eye(4)[2],
        )
    frames = list(map(remove_camera_pose, samples))
    camera_poses, object_poses = propagate_poses(frames, 0, first.frame.world_from_camera, object_poses)
    assert [pose is None for pose in camera_poses] == [False] * 8 + [True]
    store = LabelStore(tmp_path / "labels", "tabletop", frames)
    posed_frames = [
        replace(frame, world_from_camera=pose) for frame, pose in zip(frames[:8], camera_poses, strict=False)
    ]
    store.save_scenes(
        {
            ("train", index): [poses.render_labels(frame, index, object_poses)]
            for index, frame in enumerate(posed_frames)
        }
    )
    for label, sample in zip(Dataset(tmp_path / "labels"), samples[:8], strict=True):
        for actual, expected in zip(label.objects, sample.objects, strict=True):
            error = invert_transform(expected.camera_from_model) @ actual.camera_from_model
            assert np.linalg.norm(error[:3, 3]) < 0.003 and np.trace(error[:3, :3]) > 1 + 2 * np.cos(
                np.radians(2)
            )
        assert (label.affordances == sample.affordances)[sample.instances > 0].mean() > 0.9
    formats = ("bop", "coco", "yolo", "votenet", "mmdet3d")
    status, result, _ = run_cli(
        "export", tmp_path / "labels", "--out", tmp_path / "out", "--jobs", 1, "--format", *formats
    )
    assert status == 0 and result["statistics"]["train"]["mug"] == 8
    # BOP centres each model, so the vertices are compared in the camera frame.
    exported, labelled = (
        np.sort(
            transform_points(s.objects[0].camera_from_model, s.models[s.objects[0].model].vertices), axis=0
        )[[0, -1]]
        for s in (BopDataset(tmp_path / "out", "train")[3], Dataset(tmp_path / "labels")[3])
    )
    assert np.allclose(exported, labelled)
    assert run_cli("score", "objects", tmp_path / "labels")[0] == 0
    with pytest.raises(InputError, match="cannot be the reference"):
        propagate_poses(frames[7:], 1, np.eye(4), object_poses)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_label_edits_are_atomic_and_undoable_after_sigkill(tmp_path, run_cli):
    sample = replace(Source(Settings("storage", kind="paper"))[0][0], split="train")
    directory, frames, empty_sample = tmp_path / "labels", [sample.frame], replace(sample, volumes=[])
    store = LabelStore(directory, "storage", frames)
    store.save_scenes({("train", 0): [empty_sample]})
    store.save_scenes({("train", 0): [sample]})
    if (child_pid := os.fork()) == 0:
        LabelStore(directory, "storage", frames * 2).save_frames(
            [0, 1], lambda index: os.kill(os.getpid(), signal.SIGKILL) if index else empty_sample
        )
    os.waitpid(child_pid, 0)
    store = LabelStore(directory, "storage", frames)
    assert len(store.load_sample(0).volumes) == len(sample.volumes) > 0
    assert run_cli("score", "storage", directory)[1]["boxes"] == len(sample.volumes)
    store.undo_edit()
    assert store.load_sample(0).volumes == []
    store.undo_edit()
    assert store.list_scene_indices() == []
    with pytest.raises(InputError, match="nothing to undo"):
        store.undo_edit()
