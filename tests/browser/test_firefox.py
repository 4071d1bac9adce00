"""Drive Debian's Firefox through WebDriver BiDi. Playwright supports only its own patched build."""

import itertools
import json
import os
import shutil
import subprocess
import time

import pytest
from websockets.sync.client import connect

from tidygym.browser.live import LivePage

_PREFERENCES = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "browser.region.update.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.push.connection.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "webgl.force-enabled": True,
    "layout.frame_rate": 5,
}
"""No background networking, and a low frame rate for software rendering."""
_TIMEOUT = 60  # s
_ENTER_KEY = "\ue007"


class FirefoxDriver:
    def __init__(self, connection):
        self._connection, self._command_ids = connection, itertools.count()
        self._send_command("session.new", capabilities={})
        self._context = self._send_command("browsingContext.getTree")["contexts"][0]["context"]

    def _send_command(self, method, **parameters):
        self._connection.send(
            json.dumps({"id": next(self._command_ids), "method": method, "params": parameters})
        )
        response = json.loads(self._connection.recv(_TIMEOUT))
        assert response["type"] == "success", response
        return response["result"]

    def _perform_actions(self, source_type, actions):
        source = {"type": source_type, "id": source_type, "actions": actions}
        self._send_command("input.performActions", context=self._context, actions=[source])

    def open_url(self, url):
        self._send_command("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def get_page_text(self):
        parameters = {"target": {"context": self._context}, "awaitPromise": False}
        return self._send_command("script.evaluate", expression="document.body.innerText", **parameters)[
            "result"
        ]["value"]

    def wait_for_element(self, xpath):
        deadline, locator = time.monotonic() + _TIMEOUT, {"type": "xpath", "value": xpath}
        while time.monotonic() < deadline:
            result = self._send_command("browsingContext.locateNodes", context=self._context, locator=locator)
            if result["nodes"]:
                return {"sharedId": result["nodes"][0]["sharedId"]}
            time.sleep(0.3)
        raise TimeoutError(f"no element matches {xpath} in: {self.get_page_text()}")

    def click_element(self, xpath, click_count=1):
        origin = {"type": "element", "element": self.wait_for_element(xpath)}
        click = [{"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}]
        self._perform_actions(
            "pointer", [{"type": "pointerMove", "x": 0, "y": 0, "origin": origin}, *click * click_count]
        )

    def type_text(self, text):
        self._perform_actions(
            "key", [{"type": event, "value": key} for key in text for event in ("keyDown", "keyUp")]
        )


@pytest.fixture
def firefox(tmp_path, exit_stack):
    """Firefox on a virtual display, because it has no WebGL in headless mode."""
    if not (shutil.which("firefox-esr") and shutil.which("Xvfb")):
        pytest.skip("install it with: sudo apt install firefox-esr xvfb libgl1-mesa-dri")

    def start_process(command, **options):
        process = exit_stack.enter_context(subprocess.Popen(command, text=True, **options))
        exit_stack.callback(process.terminate)
        return process

    display_server = start_process(
        ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "1100x760x24"], stdout=subprocess.PIPE
    )
    environment = os.environ | {
        "HOME": str(tmp_path),
        "DISPLAY": f":{display_server.stdout.readline().strip()}",
    }
    (tmp_path / "user.js").write_text(
        "".join(f'user_pref("{name}", {json.dumps(value)});\n' for name, value in _PREFERENCES.items())
    )
    command = [
        "firefox-esr",
        "--no-remote",
        "--profile",
        tmp_path,
        "--remote-debugging-port",
        "0",
        "about:blank",
    ]
    process = start_process(command, stderr=subprocess.PIPE, env=environment)
    url = next(line for line in process.stderr if "WebDriver BiDi listening" in line).split()[-1]
    return FirefoxDriver(
        exit_stack.enter_context(connect(f"{url}/session", proxy=None, open_timeout=_TIMEOUT))
    )


@pytest.mark.browser
def test_live_page_accepts_keystrokes_and_clicks_in_firefox(page, firefox, make_env, exit_stack):
    live_page = LivePage(page, make_env("Reach"), ["oracle"], 0)
    exit_stack.callback(live_page.stop_agent)
    firefox.open_url(f"{page.url}/?fixedDpr=0.1")
    firefox.wait_for_element("//p[@role='status'][contains(., 'not started')]")
    firefox.click_element("//label[contains(., 'Seed')]/input", click_count=2)
    firefox.type_text("125" + _ENTER_KEY)
    firefox.wait_for_element("//input[@value='125']")
    firefox.click_element("//button[.='Reset']")
    firefox.click_element("//button[.='Step']")
    firefox.wait_for_element("//p[@role='status'][contains(., 'Step 1,')]")
    assert live_page.episode.seed == 125
