"""The page for labelling poses."""

from collections.abc import Sequence
from functools import partial
from typing import Any, override

import numpy as np

from tidygym.browser.labelling import FrameLabellingPage
from tidygym.browser.page import Page, set_handle_pose
from tidygym.datasets.label_store import LabelStore
from tidygym.datasets.preview import draw_preview
from tidygym.geometry import Array, make_transform, transform_points
from tidygym.sample import Sample
from tidygym.sim2real.labelling.pose_editor import PoseEditor
from tidygym.sim2real.labelling.poses import LabelTarget

_MAX_FITTED_POINTS = 1500
_BOUNDS_COLOR = (0, 255, 60)


class PosesPage(FrameLabellingPage[PoseEditor]):
    _NODE_NAMES = ("/model", "/fitted", "/clicks")

    def __init__(self, page: Page, targets: Sequence[LabelTarget], store: LabelStore) -> None:
        super().__init__(page, editor := PoseEditor(store, targets))
        self._model_key: object = None
        self._model_handle: Any = None
        dropdown: Any = page.gui.add_dropdown("Model", list(editor.targets))
        self._model_dropdown = page.on_edit(
            dropdown, self._bind_action(lambda: editor.select_target(dropdown.value))
        )
        self._rotation_input = page.on_edit(
            page.gui.add_vector3("Turn it (°)", (0, 0, 0), step=15), self._refresh_view
        )
        self._add_buttons(
            "Pairs",
            {
                "Fit": editor.fit_pose,
                "Clear": editor.clear_clicks,
                "Undo": editor.undo_edit,
                "Remove": editor.remove_target,
            },
        )
        self._add_buttons(
            "Frames",
            {
                "Carry to all": partial(editor.propagate_poses, self._show_progress),
                "Remove from all": partial(editor.remove_target, from_all_frames=True),
            },
        )
        page.on_click(self._bind_action(lambda *ray: editor.add_click(ray[0], ray[1], self.display_pose)))
        self._refresh_view()

    @property
    def display_pose(self) -> Array:
        """`world_from_model` of the clickable copy of the model, in the lower left of the camera's view."""
        model, world_from_camera = self._editor.selected_target.model, self._editor.frame.world_from_camera
        center = transform_points(world_from_camera, model.diameter * np.array([-0.9, 0.8, 3.0]))
        world_from_center = make_transform(center, *np.radians(self._rotation_input.value)[::-1])
        return world_from_center @ make_transform(-model.center)

    def _show_progress(self, fraction: float) -> None:
        self._page.set_status(f"Propagating poses: {fraction:.0%}")

    @override
    def _render_controls(self) -> None:
        self._model_dropdown.options = list(self._editor.targets)
        self._model_dropdown.value = self._editor.selected_target.name
        if self._editor.load_error:
            self._model_key = None

    @override
    def _render_labels(self) -> str:
        page, editor, display_pose = self._page, self._editor, self.display_pose
        if editor.selected_target is not self._model_key:
            self._model_key = editor.selected_target
            self._model_handle = page.show_mesh("/model", editor.selected_target.mesh)
        set_handle_pose(self._model_handle, display_pose)
        object_poses = editor.object_poses
        model_points = editor.model_points
        world_points = editor.world_points
        fitted_points = [
            point
            for target, pose in object_poses.items()
            for point in transform_points(pose, target.model.points[:_MAX_FITTED_POINTS])
        ]
        page.show_points("/fitted", fitted_points, 0.003)
        bounds = [item.bounds for item in (editor.sample.objects if editor.sample else ()) if item.bounds]
        self._outlines.show_boxes(bounds, [_BOUNDS_COLOR] * len(bounds))
        copy_points = [transform_points(display_pose, point) for point in model_points]
        page.show_points("/clicks", [*copy_points, *world_points], 0.006)
        page.show_image(
            "Labels", draw_preview(editor.sample or Sample(editor.frame_index, 0, "", editor.frame))
        )
        prompt = (
            "the same point in the scene" if len(model_points) > len(world_points) else "a point on the model"
        )
        names = ", ".join(target.name for target in object_poses) or "nothing"
        fit_prompt = " Or fit." * (len(world_points) > 2)
        return f"Labelled here: {names}.\n{len(world_points)} pairs. Click {prompt}.{fit_prompt}"
