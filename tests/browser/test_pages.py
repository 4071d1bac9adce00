import socket
import threading
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tidygym.assets.procedural.families import build_procedural_shape
from tidygym.browser.viewer import show_frames, show_mesh
from tidygym.datasets.settings import Settings
from tidygym.datasets.source import Source
from tidygym.errors import InputError

browser = pytest.mark.browser


@browser
def test_page_filters_clicks_commits_numbers_once_and_shows_errors(page, open_page, exit_stack, capfd):
    calls, release_event = [], threading.Event()
    exit_stack.callback(release_event.set)
    page.add_number_field("Offset", 0.5, calls.append)
    callbacks = {name: partial(calls.append, name) for name in ("Delete", "Jog")}
    page.add_buttons("", callbacks | {"Slow": release_event.wait, "Fail": lambda: 1 / 0}, repeatable=["Jog"])
    driver = open_page()
    driver.type_text("Offset", "-0.255")
    driver.type_text("Offset", "1e999")
    driver.expect_status("Offset must be a finite number")
    expect(driver.tab.get_by_label("Offset")).to_have_value("-0.255")
    driver.type_text("Offset", "35", commit_key=None)
    driver.double_click_button("Delete")
    driver.double_click_button("Jog")
    driver.click_button("Slow")
    expect(driver.tab.locator("[aria-busy=true]")).to_contain_text("Working")
    for label in callbacks:
        driver.get_button(label).click(delay=100)
    driver.tab.wait_for_timeout(500)
    release_event.set()
    driver.click_button("Fail")
    driver.expect_status("unexpected ZeroDivisionError")
    expect(driver.tab.locator("[aria-busy=false]")).to_be_attached()
    assert calls == [-0.255, 35, "Delete", "Jog", "Jog"]
    assert "Traceback" not in capfd.readouterr().err


@browser
@pytest.mark.parametrize("page", ["<b>frames</b>"], indirect=True)
def test_viewer_navigates_frames_and_keeps_viewpoint(page, open_page):
    shapes = ["<u>mug</u>", *["a shape with a long name"] * 11]
    first, second = Source(Settings("tabletop", views=2))[0]

    def load_sample(index):
        if index == 1:
            raise InputError("the file is truncated")
        return replace(second, shapes=shapes) if index else first

    show_frames(page, 3, load_sample)
    driver = open_page()
    expect(driver.tab.get_by_text("<b>frames</b>")).to_be_visible()
    expect(driver.tab.get_by_role("note")).to_contain_text("mask: grasp")
    assert driver.tab.locator("img[src^=blob]").first.bounding_box()["height"] > 200
    next_position = driver.get_button("Next").bounding_box()
    driver.tab.mouse.move(300, 300)
    driver.tab.mouse.wheel(0, 600)
    driver.tab.wait_for_timeout(500)
    user_position = driver.wait_for_stationary_camera().position
    assert not np.allclose(user_position, first.frame.world_from_camera[:3, 3], atol=0.01)
    driver.click_checkbox("Detect objects")
    driver.click_button("Next")
    driver.expect_status("frame 1 cannot be read: the file is truncated")
    expect(driver.tab.locator("img[src^=blob]")).to_have_count(0)
    driver.click_button("Next")
    driver.expect_status("view 1.\n<u>mug</u>")
    assert page.scene._handle_from_node_name["/detected"].visible
    assert driver.get_button("Next").bounding_box() == next_position
    assert driver.wait_for_stationary_camera().position == pytest.approx(user_position, abs=0.005)
    for text, expected_status in (("-3", "frame -3 does not exist"), ("99", "9 does not exist")):
        driver.type_text(driver.tab.locator(".mantine-NumberInput-input"), text)
        driver.expect_status(expected_status)
    driver.expect_status("the frames are 0 to 2. Frame 2 is shown")


def test_viewer_opens_first_readable_frame(page, make_env):
    env = make_env("Reach")
    env.reset(seed=0)

    def load_frame(index):
        if index == 0:
            raise InputError("the file is truncated")
        return env.unwrapped.get_camera().capture()

    with pytest.raises(InputError, match="frame 0 cannot be read"):
        show_frames(page, 1, load_frame)
    show_frames(page, 2, load_frame)
    assert page.status_text == "Frame 1 (0 to 1).\nframe 0 cannot be read: the file is truncated"


def test_viewer_shows_mesh_volumes(page):
    shape = build_procedural_shape("bookshelf", "val", 3)
    show_mesh(page, shape.mesh)
    assert page.status_text == f"{len(shape.volumes)} storage volumes."


@pytest.mark.parametrize(
    "file_names",
    [("bop/camera.json", "dataset.json"), ("camera.json", "models/a.ply"), ("rgb/0.png",), ("data.yaml",)],
)
def test_view_of_exported_directory_names_native_format(run_cli, tmp_path, file_names):
    for name in file_names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("{}")
    status, result, _ = run_cli("view", tmp_path, "--port", 0)
    assert status == 2 and "--format native" in result["error"]


def test_page_binds_loopback_and_rejects_foreign_origin(page):
    assert page.server.get_host() == "127.0.0.1"
    with pytest.raises(InvalidStatus, match="403"):
        connect(page.url.replace("http", "ws"), origin="http://elsewhere.test", proxy=None)


def test_port_in_use_error_names_port(run_cli):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        status, result, _ = run_cli("view", "tidygym/Reach-v0", "--port", port := listener.getsockname()[1])
    assert status == 2 and f"port {port} is in use" in result["error"]
