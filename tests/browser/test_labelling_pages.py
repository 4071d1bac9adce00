"""The labelling pages in a real browser, with real clicks and keystrokes."""

import numpy as np
import pytest
from clicking import (
    remove_camera_pose,
    simulate_box_clicks,
    simulate_move,
    simulate_point_pairs,
    simulate_recording,
)
from playwright.sync_api import expect

from tidygym.browser.pairs import PairsPage
from tidygym.browser.poses import PosesPage
from tidygym.browser.storage import StoragePage
from tidygym.datasets.formats.native import Dataset
from tidygym.datasets.label_store import LabelStore
from tidygym.geometry import invert_transform, transform_points
from tidygym.sim2real.cameras.recording import ReplayCamera
from tidygym.sim2real.labelling.clicks import intersect_point_cloud
from tidygym.sim2real.labelling.poses import LabelTarget

pytestmark = pytest.mark.browser


@pytest.fixture
def shelf_frame(make_env):
    """A frame of a shelf, and one of its storage volumes."""
    env = make_env("Stow", split="val")
    env.reset(seed=0)
    volumes = env.unwrapped.world.scene.volumes
    return env.unwrapped.get_camera().capture(), min(
        volumes, key=lambda box: np.linalg.norm(box.center - (0, 0.5, 0.3))
    )


def test_storage_page_saves_clicked_and_accepted_boxes(shelf_frame, page, tmp_path, open_page):
    frame, expected_box = shelf_frame
    frame.depth[220:260, 20:80] = 0
    StoragePage(page, store := LabelStore(tmp_path, "storage", [frame]))
    driver = open_page()
    driver.expect_status("Not labelled")
    driver.click_world_point(
        transform_points(frame.world_from_camera, np.array([(50 - 319.5) / frame.intrinsics.fx, 0, 1]))
    )
    driver.expect_status("no depth")
    points = simulate_box_clicks(frame, expected_box)
    for point, expected_status in ((points[0], "Click 2"), (points[0], "coincide"), (points[1], "Click 3")):
        driver.click_world_point(point)
        driver.expect_status(expected_status)
    driver.tab.reload()
    driver.expect_status("Click 3")
    for point, expected_status in zip(points[2:], ("Click 4", "Click 5", "Click 6", "1 saved"), strict=True):
        driver.click_world_point(point)
        driver.expect_status(expected_status)
    assert Dataset(tmp_path, "test")[0].volumes[0].box.compute_iou(expected_box) > 0.85
    driver.click_button("Accept all")
    driver.expect_status(", 0 offered")
    saved_count = len(store.load_sample(0).volumes)
    assert saved_count > 1
    driver.double_click_button("Delete")
    driver.wait_until_idle()
    driver.expect_status(f"{saved_count - 1} saved")
    assert len(store.load_sample(0).volumes) == saved_count - 1
    driver.click_button("Undo")
    driver.expect_status(f"{saved_count} saved")
    # Each drawn corner lies on the ray from the camera to a saved corner.
    nodes, eye = page.scene._handle_from_node_name, frame.world_from_camera[:3, 3]
    drawn_rays = nodes["/outlines/boxes"].points[:, 0][::12] + nodes["/outlines"].position - eye
    saved_rays = [volume.box.compute_corners()[0] - eye for volume in store.load_sample(0).volumes]
    assert np.allclose(np.cross(drawn_rays, saved_rays), 0, atol=1e-4)


def test_typed_numbers_are_saved_whole_or_not_at_all(shelf_frame, page, tmp_path, open_page):
    StoragePage(page, store := LabelStore(tmp_path, "storage", [shelf_frame[0]]))
    driver = open_page()
    driver.click_button("No storage")
    driver.expect_status("Marked as no storage")
    driver.click_button("Accept")
    driver.expect_status("1 saved")
    accepted_box = store.load_sample(0).volumes[0].box

    def check_field(label, value):
        driver.wait_until_idle()
        expect(driver.tab.get_by_label(label)).to_have_value(f"{value:g}")
        return store.load_sample(0).volumes[0].box

    driver.type_text("Centre x (m)", "-0.255")
    assert check_field("Centre x (m)", -0.255).center[0] == -0.255
    driver.click_button("Undo")
    assert check_field("Centre x (m)", accepted_box.center[0]).to_json() == accepted_box.to_json()
    driver.type_text("Size x (m)", "35")
    driver.expect_status("35 is refused")
    assert check_field("Size x (m)", accepted_box.size[0]).to_json() == accepted_box.to_json()
    driver.type_text("Size z (m)", "0.125", "Tab")
    driver.tab.keyboard.type("-7.5", delay=60)
    driver.tab.keyboard.press("Enter")
    expect(driver.tab.get_by_label("Size z (m)")).to_have_value("0.125")
    box = check_field("Yaw (°)", -7.5)
    assert box.size[2] == 0.125 and box.yaw == pytest.approx(np.radians(-7.5))


def test_poses_page_fits_and_propagates_poses(page, tmp_path, open_page):
    samples = simulate_recording(1, 5, ("box",), "val")
    first, frames = samples[0], [samples[0].frame, *map(remove_camera_pose, samples[1:])]
    target = LabelTarget("<i>box</i>", "box", first.models[first.objects[0].model])
    poses_page = PosesPage(page, [target], LabelStore(tmp_path, "tabletop", frames))
    expected_pose = first.frame.world_from_camera @ first.objects[0].camera_from_model
    eye = first.frame.world_from_camera[:3, 3]
    poses_page._rotation_input.value = (
        0,
        0,
        np.degrees(np.arctan2(expected_pose[1, 0], expected_pose[0, 0])),
    )
    poses_page._refresh_view()
    driver, display_pose = open_page(), poses_page.display_pose
    displayed_points = transform_points(display_pose, target.model.points)
    driver.click_button("Fit")
    driver.expect_status("three or more pairs")
    for pair_count, model_point in enumerate(simulate_point_pairs(first, 0, np.random.default_rng(0))[0], 1):
        direction = transform_points(display_pose, 0.8 * model_point + (0, 0, 0.01)) - eye
        point = intersect_point_cloud(displayed_points, eye, direction, 0.002)
        driver.click_world_point(point)
        driver.expect_status("the same point")
        driver.click_world_point(transform_points(expected_pose @ invert_transform(display_pose), point))
        driver.expect_status(f"{pair_count} pairs")
    driver.click_button("Fit")
    driver.expect_status("Labelled here: <i>box</i>")
    driver.click_button("Carry to all")
    driver.expect_status("no marker is visible: frames 4")
    for label, sample in zip(Dataset(tmp_path), samples[:4], strict=True):
        error = label.objects[0].camera_from_model - sample.objects[0].camera_from_model
        assert np.abs(error[:3, 3]).max() < 0.003
    # The outlines follow a camera that the server moves.
    driver.click_button("Next")
    expected_offset = 0.05 * Dataset(tmp_path)[1].frame.world_from_camera[:3, 3]
    for _ in range(100):
        driver.wait_until_idle()
        if np.allclose(page.scene._handle_from_node_name["/outlines"].position, expected_offset, atol=1e-4):
            break
    else:
        pytest.fail("the outlines did not follow the camera")


def test_pairs_page_saves_frames_and_moves(page, tmp_path, open_page):
    frames, move = simulate_move()
    PairsPage(page, ReplayCamera(frames), store := LabelStore(tmp_path, "pairs"), seed=0)
    driver = open_page()
    driver.expect_status("Put objects on the table")
    driver.click_button("Before")
    driver.expect_status("Make these moves")
    driver.click_button("Clear")
    driver.expect_status("Propose or add")
    names = {item.id: f"{item.id} {item.category}" for item in store.load_sample(0, split=".draft").objects}
    driver.select_option("Move", names[move.object])
    driver.select_option("To", names[move.target])
    driver.click_button("Add")
    driver.expect_status("Make these moves")
    driver.click_button("After")
    driver.expect_status("1 pairs saved")
    first, second = Dataset(tmp_path)
    assert [(m.object, m.relation, m.target) for m in first.moves] == [
        (move.object, move.relation, move.target)
    ]
    masks = [view.instances == move.object for view in (first, second)]
    assert masks[1].any() and (masks[0] & masks[1]).sum() < masks[1].sum() / 2
