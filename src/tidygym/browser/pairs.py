"""The page for capturing pairs of frames with the moves between them."""

from collections.abc import Sequence
from typing import override

import numpy as np

from tidygym.browser.labelling import LabellingPage
from tidygym.browser.page import Page
from tidygym.camera import Camera
from tidygym.datasets.label_store import LabelStore
from tidygym.datasets.preview import draw_preview
from tidygym.render.overlay import draw_rectangle, get_palette_color
from tidygym.sample import Sample
from tidygym.sim2real.labelling import pairs
from tidygym.sim2real.labelling.clicks import align_with_gravity
from tidygym.sim2real.labelling.pair_editor import PairEditor

_TABLE_OPTION = "the table"


class PairsPage(LabellingPage):
    def __init__(self, page: Page, camera: Camera, store: LabelStore, seed: int | None = None) -> None:
        super().__init__(page)
        self._rng = np.random.default_rng(seed)
        self._editor = editor = PairEditor(store, camera, self._rng)
        self._add_buttons(
            "Capture",
            {
                "Before": editor.capture_before,
                "After": editor.capture_after,
                "Save": editor.confirm_pair,
                "Undo": self._undo_edit,
            },
        )
        self._object_dropdown, self._target_dropdown = (
            page.gui.add_dropdown(label, [_TABLE_OPTION]) for label in ("Move", "To")
        )
        self._add_buttons(
            "Moves",
            {"Propose": editor.propose_moves, "Add": self._add_move, "Clear": lambda: editor.set_moves([])},
        )
        self._refresh_view()

    def _undo_edit(self) -> None:
        self._editor.store.undo_edit()

    def _add_move(self) -> str:
        object_id, target_id = (
            None if dropdown.value == _TABLE_OPTION else int(dropdown.value.split()[0])
            for dropdown in (self._object_dropdown, self._target_dropdown)
        )
        return self._editor.add_move(object_id or 0, target_id)

    @override
    def _render_model(self) -> tuple[str, bool]:
        store, before = self._editor.store, self._editor.load_before()
        names = pairs.get_object_names(before) if before else {}
        self._object_dropdown.options = list(names.values()) or [_TABLE_OPTION]
        self._target_dropdown.options = [_TABLE_OPTION, *names.values()]
        self._page.clear_view()
        if before is None:
            if scene_indices := store.list_scene_indices():
                views = [store.load_sample(scene_indices[-1], view_index) for view_index in range(2)]
                self._show_pair("Last pair", list(filter(None, views)))
            categories = ", ".join(pairs.propose_objects(self._rng))
            prompt = f"Put objects on the table, such as: {categories}. Then: Before."
            return f"{len(scene_indices)} pairs saved.\n{prompt}", False
        self._show_objects(before, names)
        moves = [pairs.describe_move(move, names) for move in before.moves]
        if pair := self._editor.load_unconfirmed_pair():
            self._show_pair("Unsaved pair", pair.views)
            if pair.discrepancies:
                prompt = "Correct the table and click After, or correct the moves, or click Save if they are right."
                return "\n".join(["Not saved: the detected moves differ.", *pair.discrepancies, prompt]), True
            return "\n".join(["The detected moves match. Click Save.", *moves]), False
        return "\n".join(
            ["Make these moves in order. Then: After." if moves else "Propose or add moves.", *moves]
        ), False

    def _show_objects(self, before: Sample, names: dict[int, str]) -> None:
        image = before.frame.rgb.copy()
        for item in before.objects:
            draw_rectangle(image, item.box, get_palette_color(item.id), names[item.id])
        self._page.show_image("Objects", image)
        if before.frame.depth.any():
            self._page.show_point_cloud(frame := align_with_gravity(before.frame))
            self._page.set_viewpoint_from_frame(frame)

    def _show_pair(self, title: str, views: Sequence[Sample]) -> None:
        self._page.show_image(title, np.vstack([draw_preview(view) for view in views]))
