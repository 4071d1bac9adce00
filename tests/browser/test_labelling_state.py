"""Drive the labelling pages' handlers without a browser, and compare their widgets with the saved files."""

import json
import math
import shutil
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import cv2
import gymnasium as gym
import numpy as np
import pytest
from clicking import remove_camera_pose, simulate_move, simulate_point_pairs, simulate_recording
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from tidygym.browser.controls import NumberField
from tidygym.browser.pairs import PairsPage
from tidygym.browser.poses import PosesPage
from tidygym.browser.storage import PARAMETER_LABELS, StoragePage
from tidygym.camera import Frame
from tidygym.datasets.formats.native import Dataset
from tidygym.datasets.label_store import DRAFT_SPLIT, LabelStore
from tidygym.errors import InputError
from tidygym.geometry import invert_transform, make_transform, transform_points
from tidygym.io.cell_config import CameraConfig
from tidygym.sim2real.cameras import open_camera
from tidygym.sim2real.cameras.emulated import encode_frame
from tidygym.sim2real.cameras.recording import Recorder, Recording, ReplayCamera
from tidygym.sim2real.emulation.terminals import serve_loopback_port
from tidygym.sim2real.labelling.poses import LabelTarget

VERSION_1_DIRECTORY = Path(__file__).parents[1] / "stored_formats" / "version_1"


class HeadlessPage:
    """Implements the methods of `Page` that the labelling pages use. An action's `InputError` propagates."""

    def __init__(self):
        self.buttons, self.controls, self.boxes, self.status_text = {}, {}, [], ""
        self.gui = SimpleNamespace(
            add_checkbox=self._add_control,
            add_vector3=self._add_control,
            add_dropdown=lambda label, options: self._add_control(label, options[0]),
            add_html=MagicMock(),
            add_text=MagicMock(),
        )

    def _add_control(self, label, value, **_):
        self.controls[label] = SimpleNamespace(value=value, on_edit=lambda: None)
        return self.controls[label]

    def on_edit(self, control, callback):
        control.on_edit = callback
        return control

    def on_click(self, callback):
        self.click_ray = callback

    def add_frame_selector(self, _frame_count, on_change):
        return self.on_edit(self._add_control("Frame", 0), on_change)

    def add_number_field(self, label, value, on_commit):
        self.controls[label] = NumberField(self, label, value, on_commit)
        return self.controls[label]

    def add_buttons(self, _label, callbacks, **_):
        self.buttons |= callbacks

    def set_status(self, text, is_error=False):
        self.status_text, self.is_error = text, is_error

    def show_boxes(self, boxes, _colors):
        self.boxes = boxes

    def show_point_cloud(self, frame):
        self.frame = frame

    def clear_view(self, *_):
        self.frame = None

    def show_mesh(self, *_):
        return SimpleNamespace()

    show_points = show_image = show_legend = set_viewpoint_from_frame = show_mesh

    def click_button(self, label):
        self.buttons[label]()

    def set_control(self, label, value):
        self.controls[label].value = value
        self.controls[label].on_edit()

    def click_point(self, point):
        origin = self.frame.world_from_camera[:3, 3]
        self.click_ray(origin, point - origin)


@pytest.fixture(autouse=True)
def _headless_outlines(monkeypatch):
    monkeypatch.setattr("tidygym.browser.labelling.BoxOutlines", lambda page: page)


def write_recording(frames, directory):
    with closing(Recorder(ReplayCamera(frames), directory)) as recorder:
        for _ in frames:
            recorder.capture()


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:300])


def update_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def read_files(directory):
    paths = [path for pattern in ("train/*", ".metadata/*") for path in directory.glob(pattern)]
    return {path.relative_to(directory): path.read_bytes() for path in paths}


def open_storage_page(directory):
    StoragePage(
        page := HeadlessPage(),
        LabelStore(directory / "labels", "storage", Recording(directory / "recording")),
    )
    return page


@pytest.fixture(scope="module")
def storage_template(tmp_path_factory):
    """A recording of four frames. Frames 0, 1 and 3 have two or more proposals, and frame 2 is truncated."""
    directory, frames = tmp_path_factory.mktemp("storage"), []
    with gym.make("tidygym/Stow-v0", split="val") as env:
        for seed in range(4):
            env.reset(seed=seed)
            frame = env.unwrapped.get_camera().capture()
            rgb, depth = frame.rgb[1::3, 2:638:3], frame.depth[1::3, 2:638:3]
            frames.append(Frame(rgb.copy(), depth.copy(), frame.intrinsics.resize((212, 160)), np.eye(4)))
    write_recording(frames, directory / "recording")
    truncate_file(directory / "recording/depth/000002.png")
    return directory


@pytest.fixture
def storage_directory(storage_template, tmp_path):
    return shutil.copytree(storage_template, tmp_path / "storage")


class FrameList(list):
    """Frames in memory, where None is an unreadable frame."""

    def __getitem__(self, index):
        if (frame := super().__getitem__(index)) is None:
            raise InputError("the file is truncated")
        return frame


class StorageMachine(RuleBasedStateMachine):
    def __init__(self, frames, parent_directory):
        super().__init__()
        self.directory, self.frames = Path(tempfile.mkdtemp(dir=parent_directory)), list(frames)
        self.snapshots = [{}]
        self.start_page()

    def start_page(self):
        self.page = HeadlessPage()
        StoragePage(self.page, LabelStore(self.directory, "storage", FrameList(self.frames)))

    def run_edit(self, action, *arguments):
        """Run `action`, and record the files if it changed them. A refused action must change nothing."""
        try:
            action(*arguments)
        except InputError:
            assert read_files(self.directory) == self.snapshots[-1]
        if (files := read_files(self.directory)) != self.snapshots[-1]:
            self.snapshots.append(files)

    @rule(label=st.sampled_from(["Accept", "Accept all", "Delete", "No storage", "Reset"]))
    def click_button(self, label):
        self.run_edit(self.page.click_button, label)

    @rule(index=st.integers(0, 9))
    def select_box(self, index):
        options = self.page.controls["Box"].options
        self.page.set_control("Box", options[-1 - index % len(options)])

    @rule(
        label=st.sampled_from(PARAMETER_LABELS),
        text=st.sampled_from(["-0.255", "0.4125", "35", "0", "-", "nan"]),
    )
    def commit_number(self, label, text):
        self.run_edit(self.page.controls[label].commit_text, text)

    @rule(seed=st.integers(0, 99))
    def click_box(self, seed):
        if self.page.frame:
            for point in np.random.default_rng(seed).choice(self.page.frame.compute_world_points(), 6):
                self.run_edit(self.page.click_point, point)
            self.page.click_button("Clear")

    @rule(frame_index=st.integers(0, 3))
    def open_frame(self, frame_index):
        self.page.set_control("Frame", frame_index)

    @rule()
    def undo_edit(self):
        if len(self.snapshots) == 1:
            with pytest.raises(InputError, match="nothing to undo"):
                self.page.click_button("Undo")
        else:
            self.page.click_button("Undo")
            self.snapshots.pop()
        assert read_files(self.directory) == self.snapshots[-1]

    @rule(swapped_index=st.integers(0, 3))
    def restart_with_swapped_frames(self, swapped_index):
        frame_index, expected_boxes = self.page.controls["Frame"].value, self.page.boxes
        frames = self.frames
        frames[frame_index], frames[swapped_index] = frames[swapped_index], frames[frame_index]
        self.start_page()
        self.page.set_control("Frame", swapped_index)
        assert [box.to_json() for box in self.page.boxes] == [box.to_json() for box in expected_boxes]

    @invariant()
    def check_page_shows_saved_labels(self):
        page = self.page
        if (frame := self.frames[page.controls["Frame"].value]) is None:
            assert page.frame is None and not page.boxes and "cannot be labelled" in page.status_text
            return
        assert np.array_equal(page.frame.depth, frame.depth)
        samples = [s for s in Dataset(self.directory) if np.array_equal(s.frame.depth, frame.depth)]
        saved_boxes = [volume.box.to_json() for sample in samples for volume in sample.volumes]
        shown_boxes = dict(zip(page.controls["Box"].options[1:], page.boxes, strict=True))
        assert saved_boxes == [box.to_json() for name, box in shown_boxes.items() if name.startswith("saved")]
        summary = f"{len(saved_boxes)} saved" if saved_boxes else "no storage" if samples else "Not labelled"
        assert len(samples) <= 1 and summary in page.status_text
        assert all(np.array_equal(s.frame.world_from_camera, page.frame.world_from_camera) for s in samples)
        if box := shown_boxes.get(page.controls["Box"].value):
            fields = [page.controls[label].value for label in PARAMETER_LABELS]
            assert fields == pytest.approx([*box.center, *box.size, math.degrees(box.yaw)], abs=1e-9)


def test_edits_undos_and_restarts_keep_saved_labels_equal_to_page(storage_template, tmp_path):
    recording = Recording(storage_template / "recording")
    frames = [recording[0], recording[1], None, recording[3]]
    run_state_machine_as_test(
        lambda: StorageMachine(frames, tmp_path),
        settings=settings(max_examples=12, stateful_step_count=30),
    )


def test_deleted_proposal_stays_deleted_and_undo_restores_it(storage_directory):
    page = open_storage_page(storage_directory)
    box_count = len(page.boxes)
    page.click_button("Accept")
    page.set_control("Box", "offered 1")
    page.click_button("Delete")
    with pytest.raises(InputError, match="no box is selected"):
        page.click_button("Delete")
    page = open_storage_page(storage_directory)
    assert f"1 saved, {box_count - 2} offered" in page.status_text
    page.click_button("Undo")
    assert f"1 saved, {box_count - 1} offered" in page.status_text


def test_only_no_storage_button_saves_empty_label(storage_directory):
    page = open_storage_page(storage_directory)
    page.click_button("Accept")
    while page.boxes:
        page.set_control("Box", page.controls["Box"].options[-1])
        page.click_button("Delete")
    page.click_button("Accept all")
    assert len(Dataset(storage_directory / "labels")) == 0
    page.click_button("No storage")
    assert Dataset(storage_directory / "labels")[0].volumes == [] and "no storage" in page.status_text


@pytest.mark.parametrize("label", ["No storage", "Accept all", "Accept", "Delete"])
def test_unreadable_frame_refuses_edits(storage_directory, label):
    page = open_storage_page(storage_directory)
    page.set_control("Frame", 2)
    with pytest.raises(InputError, match=r"frame 2 cannot be labelled.*000002\.png"):
        page.click_button(label)
    assert not read_files(storage_directory / "labels")


def test_refused_sixth_click_keeps_five_and_undo_follows_edit_order(storage_directory):
    page = open_storage_page(storage_directory)
    points = page.frame.compute_world_points()
    ends = points[len(points) // 2], points[len(points) // 2 + 30]
    for index in range(5):
        page.click_point(ends[index % 2])
    with pytest.raises(InputError, match=r"collinear.*\n.*\nClick 6"):
        page.click_point(ends[1])
    page.click_button("Accept")
    page.click_button("Undo")
    assert "Not labelled" in page.status_text and "Click 6" in page.status_text
    page.click_button("Undo")
    assert "Click 5" in page.status_text


def test_labels_follow_their_frames_after_one_is_removed(storage_directory):
    page = open_storage_page(storage_directory)
    page.click_button("No storage")
    page.set_control("Frame", 3)
    page.click_button("Accept")
    for path in storage_directory.glob("recording/*/000000.png"):
        path.unlink()
    page = open_storage_page(storage_directory)
    assert "Not labelled" in page.status_text and "missing from the input: scenes 0" in page.status_text
    page.click_button("Accept")
    assert sorted(len(sample.volumes) for sample in Dataset(storage_directory / "labels")) == [0, 1, 1]
    page.set_control("Frame", 2)
    assert "1 saved" in page.status_text


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [
        ({"intrinsics": [200, 200, 105.5, 79.5]}, "labelled with intrinsics"),
        ({"units_per_metre": 1100}, "depth scale"),
        ({"world_from_camera": make_transform((0, 0, 1)).tolist()}, "world_from_camera"),
    ],
)
def test_changed_calibration_is_refused(storage_directory, changes, expected_message):
    open_storage_page(storage_directory).click_button("Accept")
    expected_files = read_files(storage_directory / "labels")
    update_json(storage_directory / "recording/camera.json", **changes)
    with pytest.raises(InputError, match=expected_message):
        open_storage_page(storage_directory)
    assert read_files(storage_directory / "labels") == expected_files


def test_version_1_labels_open_with_undo_history(tmp_path):
    for name in ("labels", "recording"):
        shutil.copytree(VERSION_1_DIRECTORY / name, tmp_path / name)
    page = open_storage_page(tmp_path)
    assert page.boxes[0].to_json() == Dataset(VERSION_1_DIRECTORY / "labels")[0].volumes[0].box.to_json()
    assert Dataset(tmp_path / "labels").header["labelling_version"] == 2
    for frame_index in (1, 0):
        page = open_storage_page(tmp_path)
        page.click_button("Undo")
        assert page.controls["Frame"].value == frame_index == len(Dataset(tmp_path / "labels"))
        assert "Not labelled" in page.status_text
    update_json(tmp_path / "labels/format.json", labelling_version=3)
    with pytest.raises(InputError, match="upgrade tidygym"):
        open_storage_page(tmp_path)


def distort_frame(frame, coefficients):
    """Return the raw images of a camera with the intrinsics of `frame` and OpenCV's distortion `coefficients`."""
    matrix, pixels = (
        frame.intrinsics.matrix,
        np.indices(frame.depth.shape, np.float32)[::-1].transpose(1, 2, 0),
    )
    source_pixels = cv2.undistortPoints(pixels.reshape(-1, 1, 2), matrix, np.array(coefficients), P=matrix)
    source_pixels = source_pixels.reshape(pixels.shape)
    return replace(
        frame,
        rgb=cv2.remap(frame.rgb, source_pixels, None, cv2.INTER_LINEAR),
        depth=cv2.remap(frame.depth, source_pixels, None, cv2.INTER_NEAREST),
    )


def fit_model(page, poses_page, sample, object_index):
    instance, rng = sample.objects[object_index], np.random.default_rng(0)
    page.set_control("Frame", sample.scene)
    page.set_control("Model", instance.category)
    page_from_world = page.frame.world_from_camera @ invert_transform(sample.frame.world_from_camera)
    # The copy is clicked from the direction in which the camera sees the object.
    origin = (poses_page.display_pose @ invert_transform(instance.camera_from_model))[:3, 3]
    model_from_world = invert_transform(sample.frame.world_from_camera @ instance.camera_from_model)
    for point in simulate_point_pairs(sample, object_index, rng)[1]:
        page.click_ray(origin, transform_points(poses_page.display_pose @ model_from_world, point) - origin)
        page.click_point(transform_points(page_from_world, point))
    page.click_button("Fit")


def test_models_fitted_in_different_frames_of_distorted_recording_are_all_carried(tmp_path):
    samples, coefficients = simulate_recording(4, 6, ("jar", "hammer"), "val"), [0.2, -0.1, 0.002, -0.001, 0]
    write_recording(
        [distort_frame(remove_camera_pose(s), coefficients) for s in samples], tmp_path / "recording"
    )
    update_json(tmp_path / "recording/camera.json", distortion=coefficients, rectified=False)
    truncate_file(tmp_path / "recording/rgb/000003.png")
    targets = [
        LabelTarget(item.category, item.category, samples[0].models[item.model])
        for item in samples[0].objects
    ]
    store = LabelStore(tmp_path / "labels", "tabletop", Recording(tmp_path / "recording"))
    poses_page = PosesPage(page := HeadlessPage(), targets, store)
    fit_model(page, poses_page, samples[0], 0)
    fit_model(page, poses_page, samples[1], 1)
    fitted_files = read_files(store.directory)
    page.click_button("Carry to all")
    assert (
        "unreadable: frames 3." in page.status_text and "no marker is visible: frames 5." in page.status_text
    )
    labels = list(Dataset(store.directory))
    assert [label.scene for label in labels] == [0, 1, 2, 4]
    for label in labels:
        actual = {item.category: item.camera_from_model for item in label.objects}
        for item in samples[label.scene].objects:
            assert np.linalg.norm((actual[item.category] - item.camera_from_model)[:3, 3]) < 0.003
    page.click_button("Remove from all")
    assert [[item.category for item in label.objects] for label in Dataset(store.directory)] == [["jar"]] * 4
    page.click_button("Undo")
    page.click_button("Undo")
    assert read_files(store.directory) == fitted_files
    scaled_target = replace(targets[0], mesh=targets[0].mesh.apply_transform(np.diag([2.0, 2, 2, 1])))
    with pytest.raises(InputError, match="jar differs in size"):
        PosesPage(HeadlessPage(), [scaled_target], store)


def test_pair_from_camera_driver_is_saved_only_with_matching_moves(tmp_path):
    frames, move = simulate_move()
    replies = iter(frames)
    with (
        serve_loopback_port(lambda _: encode_frame(next(replies))) as address,
        open_camera(CameraConfig(driver="emulated", device=address)) as camera,
    ):
        PairsPage(page := HeadlessPage(), camera, store := LabelStore(tmp_path, "pairs"), seed=0)

        def add_move(object_id, target_id):
            for label, instance_id in (("Move", object_id), ("To", target_id)):
                options = page.controls[label].options
                page.set_control(
                    label, next((o for o in options if o.startswith(f"{instance_id} ")), "the table")
                )
            page.click_button("Add")

        page.click_button("Before")
        page.click_button("Clear")
        add_move(move.object, move.target)
        with pytest.raises(InputError, match="contradictory"):
            add_move(move.target, move.object)
        add_move(move.object, None)
        assert "Removed the contradictory move" in page.status_text
        page.click_button("After")
    PairsPage(page := HeadlessPage(), camera, store := LabelStore(tmp_path, "pairs"))
    assert page.is_error and f"expected to another position, detected {move.relation}" in page.status_text
    assert len(Dataset(tmp_path)) == 0
    add_move(move.object, move.target)
    assert "moves match" in page.status_text
    page.click_button("Save")
    for view, frame in zip(Dataset(tmp_path), frames, strict=True):
        assert np.array_equal(view.frame.depth, frame.depth)
        assert [(m.object, m.relation, m.target) for m in view.moves] == [
            (move.object, move.relation, move.target)
        ]
    page.click_button("Undo")
    assert len(Dataset(tmp_path)) == 0 and store.load_sample(1, split=DRAFT_SPLIT)
