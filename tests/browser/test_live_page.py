import html
import re
import shlex

import numpy as np
import pytest
from playwright.sync_api import expect

from tidygym.agents.episode_loop import run_episode
from tidygym.browser import live
from tidygym.cli import view
from tidygym.demonstrations.sources import EnvDescription, TrajectoryDirectory, read_trajectories

browser = pytest.mark.browser


@pytest.fixture
def open_live_page(page, make_env, exit_stack):
    def open_live_page(task, agent_names=("oracle",), **options):
        live_page = live.LivePage(page, make_env(task, **options), list(agent_names), 0)
        exit_stack.callback(live_page.stop_agent)
        return live_page

    return open_live_page


@pytest.fixture
def disable_pacing(monkeypatch):
    monkeypatch.setattr(live, "STEP_SECONDS", 0)
    monkeypatch.setattr(live, "_FRAME_INTERVAL", np.inf)


@browser
def test_live_page_steps_selected_agent_and_jogs_past_time_limit(open_live_page, open_page, make_env):
    live_page = open_live_page("PickPlace", ["oracle", "learned"], obs_mode="rgbd", max_episode_steps=5)
    driver = open_page()
    driver.expect_status("not started")
    expect(driver.tab.get_by_role("note")).to_contain_text("goal: target")
    expect(driver.tab.get_by_label("Seed")).to_have_value("0")
    driver.type_text("Seed", "-1")
    driver.expect_status("Seed must be")
    driver.type_text("Seed", "12", commit_key=None)
    driver.click_button("Reset")
    driver.double_click_button("Step")
    driver.expect_status("Step 2, return -2.0: the oracle agent is paused")
    expected_episode = run_episode(make_env("PickPlace"), "oracle", 12)
    np.testing.assert_array_equal(live_page.episode.actions, expected_episode.actions[:2])
    driver.select_option("Agent", "learned")
    driver.click_button("Run")
    driver.expect_status("was trained with obs_mode 'state', and cannot run with 'rgbd'")
    driver.click_button("Reset")
    driver.double_click_button("+x")
    driver.click_button("+x")
    driver.expect_status("Fingertips at 0.060")
    driver.expect_status("Timed out at step 5.")


@browser
def test_stop_and_reset_interrupt_run(open_live_page, open_page, page):
    live_page = open_live_page("Reach", ["idle"], max_episode_steps=10**6)
    driver = open_page()
    for label, expected_status in (("Stop", "the idle agent is paused"), ("Reset", "not started")):
        driver.double_click_button("Run")
        driver.expect_status("running the idle agent")
        driver.get_button(label).click()
        driver.expect_status(expected_status)
        driver.wait_until_idle()
        assert expected_status in page.status_text
    assert not live_page.episode.actions


@pytest.mark.parametrize(
    ("task", "agent", "should_jog"),
    [("PickTool", "scripted", False), ("Stow", "oracle", True), ("PickPlace", "scripted", True)],
)
def test_run_succeeds_after_pause_with_held_object(
    open_live_page, page, make_env, disable_pacing, task, agent, should_jog
):
    live_page = open_live_page(task, [agent], max_episode_steps=1000)
    world, held_step_count = live_page.episode.unwrapped_env.world, 0
    for _ in range(200):
        live_page._run_agent(single_step=True)
        held_step_count += any(world.get_grasp_contacts(i) is not None for i in range(len(world.poses)))
        if held_step_count == 12:
            break
    assert held_step_count == 12
    if should_jog:
        live_page._jog_tool(2, 1)
    live_page._run_agent()
    assert "the goal is satisfied" in page.status_text
    assert ("Succeeded at step" in page.status_text) == (
        task != "PickPlace"
    )  # position tasks never terminate
    if not should_jog:
        np.testing.assert_array_equal(
            live_page.episode.actions, run_episode(make_env(task), agent, 0).actions
        )
    initial_y = world.tip_position[1]
    live_page._jog_tool(1, -1)
    assert world.tip_position[1] == pytest.approx(initial_y - 0.02, abs=0.002)


def test_each_wrist_joint_of_delta6_can_be_jogged_up_to_its_limit(open_live_page, page, disable_pacing):
    live_page = open_live_page("Reach", ["idle"], robot="delta6")
    world = live_page.episode.unwrapped_env.world
    initial_position = world.tip_position
    for axis in (3, 4, 5):
        live_page._jog_tool(axis, 1)
        np.testing.assert_allclose(world.joint_positions[3:6], 0.2 * (np.arange(3, 6) <= axis), atol=0.01)
    np.testing.assert_allclose(world.tip_position, initial_position, atol=0.003)
    for _ in range(15):
        live_page._jog_tool(5, 1)
    assert world.joint_positions[5] == pytest.approx(np.pi, abs=0.01) and "limit" in page.status_text


def test_report_command_replays_failed_episode(run_cli, tmp_path, monkeypatch, disable_pacing):
    options = (
        "--agent scripted --seed 7 --split val --knock --calibration-error 3 0.5 --randomise --episodes 1"
    )
    report_path, episodes, statuses = tmp_path / "report.html", [], []
    monkeypatch.setattr(
        "tidygym.evaluation.success_rate.run_episode",
        lambda *arguments, **keywords: episodes.append(run_episode(*arguments, **keywords)) or episodes[-1],
    )
    _, result, _ = run_cli(
        "evaluate",
        "tidygym/PickTool-v0",
        *options.split(),
        "--jobs",
        1,
        "--report",
        report_path,
        "--set",
        "max_episode_steps=70",
    )
    report = report_path.read_text("utf-8")
    assert "3 mm and 0.5°" in report and "The time limit, in steps." in report
    assert (result["split"], result["held_out"]) == ("val", True)

    class AutomaticLivePage(live.LivePage):
        def stop_agent(self):
            self._run_agent()
            episodes.append(self.episode)
            statuses.append(self._page.status_text)
            super().stop_agent()

    monkeypatch.setattr(live, "LivePage", AutomaticLivePage)
    monkeypatch.setattr(view, "serve_page", lambda page: None)
    command = html.unescape(re.search("<code>(.*?)</code>", report)[1])
    assert run_cli(*shlex.split(command)[1:], "--port", 0)[0] == 0
    np.testing.assert_array_equal(episodes[0].actions, episodes[1].actions)
    assert "Timed out at step 70. Failed in {cause}: {reason}.".format(**result["failures"][0]) in statuses[0]


@browser
def test_keyboard_and_gamepad_drive_the_robot_and_save_the_episode(
    page, open_page, make_env, exit_stack, tmp_path
):
    output = TrajectoryDirectory(tmp_path, EnvDescription("tidygym/Reach-v0", {}))
    live_page = live.LivePage(page, make_env("Reach"), ["oracle"], 5, output=output)
    exit_stack.callback(live_page.stop_agent)
    driver = open_page()
    driver.expect_status("not started")

    def hold_input(press, release):
        """Return the fingertips' displacement."""
        driver.wait_until_idle()
        world, step_count = live_page.episode.unwrapped_env.world, len(live_page.episode.actions)
        start = world.tip_position.copy()
        press()
        while len(live_page.episode.actions) < step_count + 2:
            driver.tab.wait_for_timeout(20)
        release()
        driver.wait_until_idle()
        return world.tip_position - start

    def set_gamepad(*axes):
        driver.tab.evaluate(
            "axes => { navigator.getGamepads = () => [null, {axes, buttons: []}] }", list(axes)
        )

    # The view faces -y, so forward is -y and right is -x.
    x, y, z = hold_input(lambda: driver.tab.keyboard.down("i"), lambda: driver.tab.keyboard.up("i"))
    assert y < -0.005 and max(abs(x), abs(z)) < 0.002
    x, y, z = hold_input(lambda: set_gamepad(0.4, 0.1, 0, 0.4), lambda: set_gamepad(0, 0, 0, 0))
    assert max(x, z) < -0.005 and abs(y) < 0.002
    hold_input(lambda: driver.tab.keyboard.press("g"), lambda: None)
    assert live_page.episode.robot.state().opening < 0.002
    driver.tab.keyboard.press("p")
    driver.expect_status("the episode was not saved")

    driver.click_button("Run")
    driver.wait_until_idle()
    while not live_page.episode.info["is_success"]:  # Run stops once at the time limit
        driver.click_button("Run")
        driver.wait_until_idle()
    expected_actions = live_page.episode.actions
    driver.click_button("Save")
    driver.expect_status("Saved episodes: 1.")
    (trajectory,) = read_trajectories(tmp_path)
    np.testing.assert_array_equal(trajectory.columns["command.velocity"], expected_actions)
    assert (trajectory.seed, live_page.episode.seed) == (5, 6)


def test_record_option_adds_to_its_directory_with_new_seeds(run_cli, tmp_path, monkeypatch, disable_pacing):
    class AutomaticLivePage(live.LivePage):
        def stop_agent(self):
            self._run_agent()
            self._save_episode()
            super().stop_agent()

    monkeypatch.setattr(live, "LivePage", AutomaticLivePage)
    monkeypatch.setattr(view, "serve_page", lambda page: None)
    monkeypatch.setattr(live.DetectionPanel, "show_frame", lambda *_: None)
    options = ("--port", 0, "--record", tmp_path)
    for _ in range(2):
        status, result, _ = run_cli("view", "tidygym/Reach-v0", *options)
        assert status == 0, result
    assert [trajectory.seed for trajectory in read_trajectories(tmp_path)] == [10_000_000, 10_000_001]
    assert EnvDescription.from_file(tmp_path / "meta/tidygym.json").options == {"split": "train"}
    assert "other settings" in run_cli("view", "tidygym/Stow-v0", *options)[1]["error"]
