import os
import shutil
import time
from contextlib import ExitStack, closing

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from scipy.spatial.transform import Rotation

from tidygym.browser.page import Page

_OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
_THROTTLE_MILLISECONDS = 120  # viser's client delays a message by up to 50 ms
_DISABLE_DRAWING_SCRIPT = """
for (const name of ["drawArrays", "drawElements", "drawArraysInstanced", "drawElementsInstanced", "clear"]) {
    const method = WebGL2RenderingContext.prototype[name];
    WebGL2RenderingContext.prototype[name] = function (...args) { if (window.shouldDraw) method.apply(this, args); };
}
window.requestAnimationFrame = callback => setTimeout(() => callback(performance.now()), 60);
window.cancelAnimationFrame = clearTimeout;
"""
"""Software rendering takes most of a test's time. The scene graph, the camera and picking work without it."""
_DRAW_ONCE_SCRIPT = """() => {
    document.querySelector(".mantine-Notification-closeButton")?.click();
    window.requestAnimationFrame = () => 0;
    return new Promise(resolve => setTimeout(() => {
        const canvas = document.querySelector("canvas[data-engine]");
        window.shouldDraw = true;
        resolve(window.__viserMutable.syncCanvasSize(canvas.clientWidth, canvas.clientHeight));
    }, 1000));
}"""
_SCREENSHOT_DIRECTORY = os.environ.get("TIDYGYM_SCREENSHOTS")
expect.set_options(timeout=40_000)


@pytest.fixture(scope="session")
def chromium():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("install it with: sudo apt install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=path, args=[*_OFFLINE_FLAGS, "--enable-unsafe-swiftshader"]
        )


class PageDriver:
    """A Playwright page object for a `Page`. Each input method waits for the previous action, as a user does."""

    def __init__(self, tab, page):
        self.tab, self.page = tab, page
        self._last_click = (None, 0.0)
        tab.goto(f"{page.url}/?fixedDpr={1 if _SCREENSHOT_DIRECTORY else 0.1}")

    def save_screenshot(self, path):
        """Draw the 3D view once, and save the page. The page no longer updates afterwards."""
        self.tab.wait_for_timeout(3000)
        self.tab.evaluate(_DRAW_ONCE_SCRIPT)
        self.tab.screenshot(path=path, timeout=120_000)

    def expect_status(self, text):
        expect(self.tab.locator("p[role=status]")).to_contain_text(text)

    def wait_until_idle(self):
        self.tab.wait_for_timeout(_THROTTLE_MILLISECONDS)
        assert self.page.actions.wait_until_idle(timeout=300)

    def _prepare_click(self, target):
        """Wait until the page is idle, and until a click on `target` would not complete a double-click."""
        self.wait_until_idle()
        if target == self._last_click[0]:
            self.tab.wait_for_timeout(1000 * max(self._last_click[1] + 0.7 - time.monotonic(), 0))

    def get_button(self, label):
        return self.tab.get_by_role("button", name=label, exact=True)

    def click_button(self, label):
        self._prepare_click(label)
        self.get_button(label).click()
        self._last_click = label, time.monotonic()

    def double_click_button(self, label):
        self._prepare_click(label)
        self.get_button(label).dblclick(delay=60)
        self._last_click = label, time.monotonic()

    def click_checkbox(self, label):
        self.wait_until_idle()
        self.tab.get_by_label(label).click()

    def select_option(self, label, option):
        self.wait_until_idle()
        self.tab.get_by_label(label, exact=True).first.click()
        self.tab.get_by_role("option", name=option, exact=True).click()

    def type_text(self, label, text, commit_key="Enter"):
        """Replace the content of the field `label` (a string or a locator) by typing `text` key by key."""
        self.wait_until_idle()
        (self.tab.get_by_label(label, exact=True) if isinstance(label, str) else label).click()
        self.tab.keyboard.press("Control+a")
        self.tab.keyboard.type(text, delay=20)
        if commit_key:
            self.tab.keyboard.press(commit_key)

    def wait_for_stationary_camera(self):
        """Return the 3D view's camera, once it has not moved for 0.4 s."""
        for _ in range(200):
            self.tab.wait_for_timeout(100)
            cameras = [client.camera for client in self.page.server.get_clients().values()]
            if cameras and time.time() - cameras[-1].update_timestamp > 0.4:
                return cameras[-1]
        raise TimeoutError("the camera did not stop")

    def click_world_point(self, point):
        """Click the projection of `point`."""
        self._prepare_click(tuple(point))
        camera = self.wait_for_stationary_camera()
        canvas = self.tab.locator("canvas[data-engine]").first.bounding_box()
        x, y, z = Rotation.from_quat(np.roll(camera.wxyz, -1)).inv().apply(point - camera.position)
        focal_length = canvas["height"] / 2 / np.tan(camera.fov / 2)
        self.tab.mouse.click(
            canvas["x"] + canvas["width"] / 2 + focal_length * x / z,
            canvas["y"] + canvas["height"] / 2 + focal_length * y / z,
        )
        self._last_click = tuple(point), time.monotonic()


@pytest.fixture
def exit_stack():
    with ExitStack() as exit_stack:
        yield exit_stack


@pytest.fixture
def page(exit_stack, request):
    return exit_stack.enter_context(closing(Page(getattr(request, "param", "recordings/kitchen"), 0)))


@pytest.fixture
def open_page(chromium, page, exit_stack, request):
    def open_page():
        tab = exit_stack.enter_context(closing(chromium.new_page(viewport={"width": 1100, "height": 660})))
        tab.add_init_script(_DISABLE_DRAWING_SCRIPT)
        driver = PageDriver(tab, page)
        if _SCREENSHOT_DIRECTORY:
            exit_stack.callback(
                driver.save_screenshot, f"{_SCREENSHOT_DIRECTORY}/{request.node.name[5:45]}.png"
            )
        return driver

    return open_page
