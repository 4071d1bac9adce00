"""Drive the simulated robot with the browser's keyboard or gamepad."""

import html
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from tidygym.agents.episode import Episode
from tidygym.browser.page import Page
from tidygym.cell import MAX_OPENING
from tidygym.envs.controls import VelocityControl
from tidygym.envs.lerobot_interface import convert_pose_to_velocity, extract_pose_vector
from tidygym.geometry import Array, make_transform
from tidygym.physics.solver import STEP_SECONDS

_MAX_SPEED, _MAX_TURN_RATE = 0.35, 2.0  # m/s and rad/s, at a full deflection
_SMOOTHING = 0.6  # weight of the previous step's input, which turns a key press into a ramp
_INPUT_TIMEOUT = 0.8  # s without a heartbeat after which the axes count as released, as when a tab closes
_MIN_TRAILING_STEPS, _MAX_TRAILING_STEPS = 8, 50
"""After the last input, the simulation continues until the fingers have moved and the objects are at rest."""
_HELP = (
    "Keys: I J K L move, O up, U down, Z X, C V and B N turn the wrist, G opens or closes, Shift is faster. "
    "Gamepad: sticks, direction pad and button A."
)
# A script element that is inserted as HTML does not run, but an event handler does.
_PANEL_TEMPLATE = """<p style="margin: 0 0.75em 0.5em; font-size: 0.8em">{text}</p>
<img src="data:," alt="" hidden onerror="({script})(value =>
window.__viserMutable.sendMessage({{type: 'GuiUpdateMessage', uuid: '{uuid}', updates: {{value}}}}))">"""


class _Input(msgspec.Struct):
    """`axes` are right, forward, up and three wrist joints. The counts are totals, since messages may be dropped."""

    axes: Annotated[
        list[Annotated[float, msgspec.Meta(ge=-1, le=1)]], msgspec.Meta(min_length=6, max_length=6)
    ]
    grip_count: int = 0
    save_count: int = 0


class Teleoperation:
    """Calls `on_motion`, which must call `drive_robot`, on input, and `on_save` for the key that saves."""

    def __init__(self, page: Page, on_motion: Callable[[], None], on_save: Callable[[], None] | None) -> None:
        self._page, self._on_motion, self._on_save = page, on_motion, on_save
        self._axes, self._input_time, self._toggle_count = np.zeros(6), 0.0, 0
        self._previous_inputs: dict[int, _Input] = {}
        channel: Any = page.gui.add_text("", "", visible=False)
        script = html.escape(Path(__file__).with_suffix(".js").read_text())
        text = _HELP + " To save the episode, press P or Start." * bool(on_save)
        page.gui.add_html(_PANEL_TEMPLATE.format(text=text, script=script, uuid=channel._impl.uuid))

        async def handle_update(event: Any) -> None:
            if client := event.client:
                view_direction = client.camera.look_at - client.camera.position
                self.handle_message(channel.value, client.client_id, view_direction)

        channel.on_update(handle_update)

    def handle_message(self, message: str, client_id: int, view_direction: Array) -> None:
        """Apply the JSON of an `_Input`. Forward is the horizontal world axis nearest to `view_direction` (3,)."""
        try:
            current = msgspec.json.decode(message, type=_Input)
        except msgspec.DecodeError:
            return
        previous = self._previous_inputs.get(client_id, _Input(current.axes))
        self._previous_inputs[client_id] = current
        actions = self._page.actions
        if {"click", "repeatable"} & set(pending_sources := actions.get_pending_sources()):
            return  # an agent or a button is moving the robot
        quarter_turns = round(math.atan2(-view_direction[0], view_direction[1]) / (math.pi / 2))
        translation = make_transform(yaw=quarter_turns * math.pi / 2)[:3, :3].round() @ current.axes[:3]
        self._axes, self._input_time = np.append(translation, current.axes[3:]), time.monotonic()
        self._toggle_count += max(current.grip_count - previous.grip_count, 0)
        # A second call is queued, because the running one may be about to return.
        if (self._axes.any() or self._toggle_count) and pending_sources.count(self) < 2:
            actions.submit(self, self._on_motion)
        if self._on_save and current.save_count > previous.save_count:
            actions.submit(self._on_save, self._on_save)

    def drive_robot(self, episode: Episode, is_interrupted: Callable[[], bool]) -> None:
        """Step `episode` while there is input. No step is taken while the user waits, so a recording has no pauses."""
        env = episode.unwrapped_env
        assert isinstance(env.control, VelocityControl)
        opening = (episode.actions[-1][-1] + 1) / 2 * MAX_OPENING if episode.actions else MAX_OPENING
        smoothed_axes, idle_step_count = np.zeros(6), _MAX_TRAILING_STEPS
        while not is_interrupted():
            axes = self._axes * (time.monotonic() < self._input_time + _INPUT_TIMEOUT)
            toggle_count, self._toggle_count = self._toggle_count, 0
            opening = MAX_OPENING * (opening <= 0) if toggle_count % 2 else opening
            idle_step_count = 0 if axes.any() or toggle_count else idle_step_count + 1
            is_resting = all(map(env.world.is_resting, range(len(env.world.poses))))
            if idle_step_count > (_MIN_TRAILING_STEPS if is_resting else _MAX_TRAILING_STEPS):
                break
            smoothed_axes = _SMOOTHING * smoothed_axes + (1 - _SMOOTHING) * axes
            current = extract_pose_vector(env.cell, episode.observation).astype(float)
            rates = smoothed_axes * np.repeat([_MAX_SPEED, _MAX_TURN_RATE], 3)
            target = np.append(current[:-1] + STEP_SECONDS * rates[: len(current) - 1], opening)
            target[3:-1] = target[3:-1].clip(*env.cell.wrist.limits.T)
            episode.step(convert_pose_to_velocity(env.cell, env.control, current, target))
        episode.reset_robot()
