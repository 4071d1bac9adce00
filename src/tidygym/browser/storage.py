"""The page for labelling storage volumes."""

from functools import partial
from typing import Any, override

from tidygym.browser.labelling import FrameLabellingPage
from tidygym.browser.page import Page
from tidygym.datasets.label_store import LabelStore
from tidygym.render.overlay import colorize_depth, draw_caption, draw_volumes
from tidygym.sim2real.labelling.clicks import CLICK_PROMPTS
from tidygym.sim2real.labelling.storage_editor import StorageEditor, get_box_parameters

_COLORS = {"saved": (0, 255, 60), "offered": (255, 140, 0), "selected": (0, 220, 255)}
_NO_SELECTION = "none"
PARAMETER_LABELS = (*(f"{name} {axis} (m)" for name in ("Centre", "Size") for axis in "xyz"), "Yaw (°)")


class StoragePage(FrameLabellingPage[StorageEditor]):
    _NODE_NAMES = ("/clicks",)

    def __init__(self, page: Page, store: LabelStore) -> None:
        super().__init__(page, editor := StorageEditor(store))
        bind_action, gui = self._bind_action, page.gui
        self._add_buttons(
            "Labels",
            {"Undo": editor.undo_edit, "No storage": editor.mark_no_storage, "Reset": editor.reset_frame},
        )
        self._add_buttons("Clicks", {"Clear": editor.clear_clicks})
        checkbox = gui.add_checkbox("Fixed height", False, hint="For an open top: five clicks")
        page.on_edit(checkbox, bind_action(lambda: editor.set_height_fixed(checkbox.value)))
        page.add_number_field("Height (m)", editor.fixed_height, bind_action(editor.set_fixed_height))
        dropdown: Any = gui.add_dropdown("Box", [_NO_SELECTION])
        self._box_dropdown = dropdown
        page.on_edit(dropdown, bind_action(lambda: editor.select_box(dropdown.value)))
        self._add_buttons(
            "",
            {"Accept": editor.accept_box, "Accept all": editor.accept_all_boxes, "Delete": editor.delete_box},
        )
        self._parameter_fields = [
            page.add_number_field(label, 0.0, bind_action(partial(editor.set_box_parameter, index)))
            for index, label in enumerate(PARAMETER_LABELS)
        ]
        page.on_click(bind_action(editor.add_click))
        page.show_legend(_COLORS)
        self._refresh_view()

    @override
    def _render_controls(self) -> None:
        boxes, selection = self._editor.boxes, self._editor.selection
        self._box_dropdown.options = [_NO_SELECTION, *boxes]
        self._box_dropdown.value = selection or _NO_SELECTION
        parameters = get_box_parameters(boxes[selection]) if selection else [0.0] * len(PARAMETER_LABELS)
        for field, value in zip(self._parameter_fields, parameters, strict=True):
            field.value = value

    @override
    def _render_labels(self) -> str:
        page, editor = self._page, self._editor
        frame, boxes, saved_boxes = editor.frame, editor.boxes, [volume.box for volume in editor.volumes]
        colors = [_COLORS["selected" if name == editor.selection else name.split()[0]] for name in boxes]
        self._outlines.show_boxes(list(boxes.values()), colors)
        page.show_points("/clicks", editor.clicked_points, 0.03)
        summary = (
            f"{len(saved_boxes)} saved"
            if saved_boxes
            else "Marked as no storage"
            if editor.sample
            else "Not labelled"
        )
        image = frame.rgb.copy() if frame.rgb.any() else colorize_depth(frame.depth)
        numbers = [str(index + 1) for index in range(len(saved_boxes))]
        draw_volumes(image, saved_boxes, frame.intrinsics, frame.world_from_camera, numbers)
        draw_caption(image, summary, font_scale=0.8)
        page.show_image("Saved", image)
        click_count = len(editor.clicked_points)
        return (
            f"{summary}, {len(boxes) - len(saved_boxes)} offered.\n"
            f"Click {click_count + 1}: {CLICK_PROMPTS[click_count]}."
        )
