"""Base classes of the labelling pages, which redraw everything from their edit model after each action."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, override

from tidygym.browser.box_outlines import BoxOutlines
from tidygym.browser.page import Page
from tidygym.errors import InputError
from tidygym.sim2real.labelling.frame_editor import FrameEditor

Action = Callable[..., str | None]
"""Changes the edit model, and may return a notice for the status line."""


class LabellingPage(ABC):
    def __init__(self, page: Page) -> None:
        self._page = page

    @abstractmethod
    def _render_model(self) -> tuple[str, bool]:
        """Update every widget from the edit model. Return the status text, and whether it reports a problem."""

    def _refresh_view(self, notice: str | None = None) -> None:
        text, is_error = self._render_model()
        self._page.set_status(f"{notice}\n{text}" if notice else text, is_error)

    def _bind_action(self, action: Action) -> Callable[..., None]:
        """Return a callback that runs `action` and then redraws the page, also if `action` raises."""

        def run_action(*arguments: Any) -> None:
            try:
                notice = action(*arguments)
            except (InputError, OSError) as error:
                text = self._render_model()[0]
                raise InputError(text if str(error) in text else f"{error}\n{text}") from None
            self._refresh_view(notice)

        return run_action

    def _add_buttons(self, label: str, actions: Mapping[str, Action]) -> None:
        callbacks = {name: self._bind_action(action) for name, action in actions.items()}
        self._page.add_buttons(label, callbacks, repeatable=("Undo",))


class FrameLabellingPage[Editor: FrameEditor](LabellingPage):
    """A page with a frame selector and the open frame's point cloud."""

    _NODE_NAMES: ClassVar[tuple[str, ...]]
    """The scene nodes that `_render_labels` draws."""

    def __init__(self, page: Page, editor: Editor) -> None:
        super().__init__(page)
        self._editor, self._outlines = editor, BoxOutlines(page)
        self._shown_view_key: object = None
        self._frame_selector = page.add_frame_selector(
            len(editor.store.frames), self._bind_action(self._open_frame)
        )

    @abstractmethod
    def _render_controls(self) -> None:
        """Update the input widgets. The frame may be unreadable."""

    @abstractmethod
    def _render_labels(self) -> str:
        """Draw the labels of a readable frame, and return the status text."""

    def _open_frame(self) -> None:
        self._editor.open_frame(self._frame_selector.value)

    @override
    def _render_model(self) -> tuple[str, bool]:
        page, editor = self._page, self._editor
        if self._frame_selector.value != editor.frame_index:
            self._frame_selector.value = editor.frame_index
        self._render_controls()
        is_new_view, self._shown_view_key = editor.view_key != self._shown_view_key, editor.view_key
        if editor.load_error:
            page.clear_view(*self._NODE_NAMES)
            self._outlines.show_boxes([], [])
            return editor.load_error, True
        if is_new_view:
            page.show_point_cloud(editor.frame)
            page.set_viewpoint_from_frame(editor.frame, editor.view_key)
        lines = [self._render_labels()]
        if scene_indices := editor.store.list_unmatched_scenes():
            lines.append(
                "The data set also keeps the labels of frames that are missing from the input: scenes "
                f"{', '.join(map(str, scene_indices))}."
            )
        return "\n".join(lines), False
