"""Pages that show frames with their labels and detections, or a mesh with its storage volumes."""

from collections.abc import Callable

import numpy as np

from tidygym.assets.loaders.annotation import annotate_mesh
from tidygym.browser.page import Page
from tidygym.camera import Frame
from tidygym.datasets.preview import draw_preview
from tidygym.errors import InputError
from tidygym.geometry import Box, make_unit_vector
from tidygym.mesh import AFFORDANCE_COLORS, Affordance, Mesh
from tidygym.perception.object_clouds import extract_object_clouds
from tidygym.perception.objects import detect_objects
from tidygym.perception.storage import detect_storage
from tidygym.render.detection_overlays import overlay_labels
from tidygym.render.overlay import Color, colorize_depth, draw_rectangle, draw_volumes, get_palette_color
from tidygym.sample import Sample
from tidygym.sim2real.labelling.clicks import align_with_gravity

_LABEL_COLOR, _DETECTION_COLOR = (30, 170, 60), (245, 130, 30)
DETECTION_LEGEND = {"3D: detection": _DETECTION_COLOR}


class DetectionPanel:
    """Shows a frame's point cloud and images, with the results of the enabled detectors."""

    def __init__(self, page: Page, on_change: Callable[[], None], show_cloud: bool = True) -> None:
        self._page = page
        self._cloud_checkbox, self._storage_checkbox, self._objects_checkbox = (
            page.on_edit(page.gui.add_checkbox(label, is_checked), on_change)
            for label, is_checked in (
                ("Point cloud", show_cloud),
                ("Detect storage", False),
                ("Detect objects", False),
            )
        )

    def show_frame(self, frame: Frame) -> None:
        boxes: list[Box] = []
        image = frame.rgb.copy()
        if self._objects_checkbox.value:
            detections = detect_objects(frame)
            image = overlay_labels(image, detections.instances)
            for item in detections.objects:
                draw_rectangle(
                    image, item.box, get_palette_color(item.id), f"{item.category} {item.score:.2f}", 1
                )
            boxes += [object_cloud.box for object_cloud in extract_object_clouds(frame, detections)]
        if self._storage_checkbox.value:
            volumes = [volume.box for volume in detect_storage(frame).volumes]
            draw_volumes(image, volumes, frame.intrinsics, frame.world_from_camera)
            boxes += volumes
        self._page.show_point_cloud(frame, self._cloud_checkbox.value)
        self._page.show_boxes("/detected", boxes, [_DETECTION_COLOR] * len(boxes))
        self._page.show_image("Colour", image)
        self._page.show_image("Depth", colorize_depth(frame.depth))


def show_frames(page: Page, frame_count: int, load_frame: Callable[[int], Sample | Frame]) -> None:
    """Open the first readable frame. Raise `InputError` if there is none."""

    def refresh_view() -> None:
        try:
            item = load_frame(frame_selector.value)
        except InputError as error:
            page.clear_view("/labels", "/detected")
            raise InputError(f"frame {frame_selector.value} cannot be read: {error}") from None
        frame = align_with_gravity(item if isinstance(item, Frame) else item.frame)
        page.set_viewpoint_from_frame(frame, "recording" if isinstance(item, Frame) else item.scene)
        lines = [f"Frame {frame_selector.value} (0 to {frame_count - 1})."]
        if isinstance(item, Sample):
            _show_labels(page, item)
            lines += [f"Scene {item.scene}, view {item.view}.", ", ".join(item.shapes[:12])]
        panel.show_frame(frame)
        page.set_status("\n".join(lines))

    frame_selector = page.add_frame_selector(frame_count, refresh_view)
    panel = DetectionPanel(page, refresh_view)
    page.show_legend(DETECTION_LEGEND)
    errors: list[InputError] = []
    for index in range(frame_count):
        frame_selector.value = index
        try:
            refresh_view()
        except InputError as error:
            errors.append(error)
        else:
            page.set_status("\n".join([page.status_text, *map(str, errors[:1])]))
            return
    raise errors[0]


def _show_labels(page: Page, sample: Sample) -> None:
    boxes = [volume.box for volume in sample.volumes if not volume.ignore]
    boxes += [instance.bounds for instance in sample.objects if instance.bounds]
    page.show_boxes("/labels", boxes, [_LABEL_COLOR] * len(boxes))
    box_image, mask_image = np.hsplit(draw_preview(sample), 2)
    page.show_image("Labels: boxes, one colour for each", box_image)
    legend: dict[str, Color] = {"3D: label": _LABEL_COLOR} | DETECTION_LEGEND
    if sample.instances is not None and sample.affordances is not None:
        page.show_image("Labels: masks", mask_image)
        if sample.groups:
            legend["mask: one colour for each book"] = get_palette_color(1)
        else:
            for label in np.unique(sample.affordances[sample.instances > 0]):
                red, green, blue = AFFORDANCE_COLORS[label].tolist()
                legend[f"mask: {Affordance(label).name.lower().replace('_', ' ')}"] = red, green, blue
    page.show_legend(legend)


def show_mesh(page: Page, mesh: Mesh) -> None:
    annotation, center = annotate_mesh(mesh), mesh.bounds.mean(axis=0)
    page.show_mesh("/mesh", mesh)
    page.show_boxes(
        "/volumes", annotation.volumes, [get_palette_color(index) for index in range(len(annotation.volumes))]
    )
    eye_offset = (
        make_unit_vector(annotation.front_yaw + 0.4, 0.3) * 1.4 * np.linalg.norm(np.ptp(mesh.bounds, axis=0))
    )
    page.set_viewpoint(center + eye_offset, center)
    page.set_status(f"{len(annotation.volumes)} storage volumes.")
