"""Controls that validate what the user types: a number field and a frame selector."""

import html
import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import viser

from tidygym.browser.action_queue import ActionQueue
from tidygym.errors import InputError

# viser's inputs send every keystroke, through a throttle that drops messages, and have no commit event. A native
# input's `change` event fires once, on Enter or on loss of focus; it writes to a hidden viser control.
_FIELD_TEMPLATE = """<label data-revision="{revision}"
style="display: flex; margin: 0 0.75em 0.4em; align-items: center">
<span style="width: 7.3rem; flex: none; font-size: 0.8em">{label}</span>
<input value="{text}" autocomplete="off" style="flex: 1; min-width: 0; font-size: 0.8em" onchange="
window.__viserMutable.sendMessage({{type: 'GuiUpdateMessage', uuid: '{uuid}', updates: {{value: '=' + this.value}}}})">
</label>"""


class ControlHost(Protocol):
    """The part of a `Page` that a control uses."""

    gui: viser.GuiApi
    actions: ActionQueue


class NumberField:
    """A field for one finite number, which is committed by Enter or by leaving the field.

    `on_commit` receives the number. If it raises, or the text is not a number, the page shows the error and the
    field reverts to `value`. Assigning to `value` updates the field and does not call `on_commit`.
    """

    def __init__(
        self,
        page: ControlHost,
        label: str,
        value: float,
        on_commit: Callable[[float], None],
    ) -> None:
        self._label, self._value, self._on_commit = label, value, on_commit
        self._revisions = itertools.count()
        self._html = page.gui.add_html("")
        self._channel: Any = page.gui.add_text("", "", visible=False)

        async def receive_text(event: Any) -> None:
            if event.client:
                text, self._channel.value = self._channel.value.removeprefix("="), ""
                page.actions.submit(self, partial(self.commit_text, text))

        self._channel.on_update(receive_text)
        self._render()

    @property
    def value(self) -> float:
        return self._value

    @value.setter
    def value(self, value: float) -> None:
        # Rendering replaces the input element, which loses the focus and any uncommitted text.
        if value != self._value:
            self._value = value
            self._render()

    def commit_text(self, text: str) -> None:
        """Handle `text` as if the user had typed it and pressed Enter."""
        previous_value = self._value
        try:
            self._value = self._parse_number(text)
            self._on_commit(self._value)
        except Exception:
            self._value = previous_value
            raise
        finally:
            self._render()

    def _parse_number(self, text: str) -> float:
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise InputError(f"{self._label} must be a finite number such as -0.25, not {text!r}")
        return number

    def _render(self) -> None:
        self._html.content = _FIELD_TEMPLATE.format(
            revision=next(self._revisions),
            label=html.escape(self._label),
            text=f"{self._value:.16g}",
            uuid=self._channel._impl.uuid,
        )


class FrameSelector:
    """The state of a frame slider. `value` is always a valid frame index.

    `value` changes only between actions, before `on_change` is called. It keeps the new index if `on_change`
    raises, so that Next can move past an unreadable frame. Assigning to it does not call `on_change`.
    """

    def __init__(self, gui: viser.GuiApi, frame_count: int, on_change: Callable[[], None]) -> None:
        self._frame_count, self._on_change, self._index = frame_count, on_change, 0
        self.slider: Any = gui.add_slider("Frame", 0, max(frame_count - 1, 1), 1, 0, disabled=frame_count < 2)

    @property
    def value(self) -> int:
        return self._index

    @value.setter
    def value(self, index: int) -> None:
        self._index = self.slider.value = index

    def read_slider(self) -> None:
        index = int(self.slider.value)
        if not 0 <= index < self._frame_count:
            self.slider.value = self._index
            raise InputError(
                f"frame {index} does not exist: the frames are 0 to {self._frame_count - 1}. "
                f"Frame {self._index} is shown."
            )
        if index != self._index:
            self._index = index
            self._on_change()

    def step_frame(self, delta: int) -> None:
        self.value = min(max(self._index + delta, 0), self._frame_count - 1)
        self._on_change()
