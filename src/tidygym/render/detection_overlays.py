"""Visualisations of detections and labels. The inputs are plain arrays and boxes, at any image size."""

from collections.abc import Sequence

import cv2
import numpy as np

from tidygym.camera import Frame, Intrinsics
from tidygym.geometry import (
    Array,
    Box,
    invert_transform,
    make_look_at_pose,
    make_unit_vector,
    transform_points,
)
from tidygym.mesh import AFFORDANCE_COLORS, Mesh
from tidygym.render.overlay import (
    colorize_depth,
    draw_caption,
    draw_lines,
    draw_rectangle,
    draw_volumes,
    get_palette_color,
    make_label_palette,
)
from tidygym.render.renderer import Renderer
from tidygym.scene import Light

_DISPLAY_SIDE_PIXELS = 800


def resize_for_display(rgb: Array) -> tuple[Array, float]:
    """Return `rgb` resized so that captions are legible, and the scale factor."""
    scale = _DISPLAY_SIDE_PIXELS / max(rgb.shape[:2])
    size = [max(round(scale * side), 1) for side in rgb.shape[1::-1]]
    return cv2.resize(rgb, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR), scale


def overlay_labels(rgb: Array, label_image: Array, palette: Array | None = None) -> Array:
    """Return a copy of `rgb` tinted where `label_image` is non-zero. `label_image` is resized to match `rgb`."""
    label_image = cv2.resize(label_image, rgb.shape[1::-1], interpolation=cv2.INTER_NEAREST)
    palette = make_label_palette(label_image) if palette is None else palette
    return np.where(
        label_image[..., None] > 0, cv2.addWeighted(rgb, 0.4, palette[label_image.astype(int)], 0.6, 0), rgb
    )


def draw_objects(
    rgb: Array, instances: Array, affordances: Array, boxes: Sequence[Array], labels: Sequence[str]
) -> Array:
    """Return an image with masks and boxes on the left and affordances on the right.

    `boxes[i]` belongs to instance id i + 1.
    """
    resized, scale = resize_for_display(rgb)
    left = overlay_labels(resized, instances)
    right = overlay_labels(resized // 2, affordances, AFFORDANCE_COLORS)
    for instance_id, (box, label) in enumerate(zip(boxes, labels, strict=True), 1):
        draw_rectangle(
            left, scale * box, get_palette_color(instance_id), label if len(boxes) <= 25 else "", 1
        )
    draw_caption(right, "affordances")
    return np.hstack([left, right])


def draw_groups(rgb: Array, boxes: Array, groups: Sequence[tuple[Array, str]]) -> Array:
    image, scale = resize_for_display(rgb)
    for box in boxes:
        draw_rectangle(image, scale * box, (255, 255, 255), thickness=1)
    for index, (box, label) in enumerate(groups):
        draw_rectangle(image, scale * box, get_palette_color(index), label, 3)
    return image


def draw_moves(before: Array, after: Array, moves: Sequence[tuple[Array | None, Array | None, str]]) -> Array:
    """Return `before` and `after` side by side, annotated with `moves`.

    Each move is (box in `before`, box in `after`, caption). A box is None if the object is not visible.
    """
    (left, scale), (right, _) = resize_for_display(before), resize_for_display(after)
    for index, (box_before, box_after, text) in enumerate(moves):
        for image, box in ((left, box_before), (right, box_after)):
            if box is not None:
                draw_rectangle(image, scale * box, get_palette_color(index), str(index + 1))
        if box_before is not None and box_after is not None:
            tail, head = (
                np.rint(scale * (box[:2] + box[2:]) / 2).astype(int).tolist()
                for box in (box_before, box_after)
            )
            cv2.arrowedLine(left, tail, head, get_palette_color(index), 2, cv2.LINE_AA, tipLength=0.08)
        draw_caption(right, f"{index + 1}. {text}", (4, 4 + 22 * index), get_palette_color(index))
    return np.hstack([left, right])


def draw_poses(frame: Frame, meshes: Sequence[Mesh], poses: Sequence[Array]) -> Array:
    """Return the frame's image with each mesh overlaid at its `camera_from_model` in `poses`."""
    image, _ = resize_for_display(frame.rgb)
    intrinsics = frame.intrinsics.resize((image.shape[1], image.shape[0]))
    return (
        overlay_labels(image, Renderer(meshes, intrinsics, np.eye(4)).render(np.array(poses)).ids)
        if meshes
        else image
    )


def render_annotated_mesh(mesh: Mesh, volumes: Sequence[Box], front_yaw: float) -> Array:
    """Render `mesh` from the front and obliquely, with `volumes` numbered. `front_yaw` is in radians."""
    points = np.concatenate([mesh.bounds, *(box.compute_corners() for box in volumes)])
    center, radius = (points.min(axis=0) + points.max(axis=0)) / 2, np.linalg.norm(np.ptp(points, axis=0)) / 2
    intrinsics, panels = Intrinsics(640, 640, 1000.0, 1000.0, 319.5, 319.5), []
    for azimuth, elevation in ((front_yaw, 0.12), (front_yaw + 0.6, 0.45)):
        world_from_camera = make_look_at_pose(
            center + 3.4 * radius * make_unit_vector(azimuth, elevation), center
        )
        light = Light((0.2 * np.cos(front_yaw + 0.9), 0.2 * np.sin(front_yaw + 0.9), 0.98), intensity=0.7)
        panels.append(Renderer([mesh], intrinsics, world_from_camera, light).render(np.eye(4)[None]).rgb)
        draw_volumes(
            panels[-1], volumes, intrinsics, world_from_camera, [str(index) for index in range(len(volumes))]
        )
    return np.hstack(panels)


def draw_storage_detections(
    depth: Array,
    intrinsics: Intrinsics,
    world_from_camera: Array,
    volumes: Sequence[Box],
    labels: Sequence[str],
    free_boxes: Sequence[Box],
    joint_lines: Sequence[Array] = (),
) -> Array:
    """Return `depth` upscaled 4 times, with `volumes` on the left and `free_boxes` on the right.

    `joint_lines` are world segments (2, 3), which are drawn in white on the left.
    """
    upscaled_intrinsics = intrinsics.resize((4 * intrinsics.width, 4 * intrinsics.height))
    depth_range = np.quantile(depth[depth > 0], (0.02, 0.85))
    background = cv2.resize(
        colorize_depth(depth, depth_range) // 2 + 20,
        (upscaled_intrinsics.width, upscaled_intrinsics.height),
        interpolation=cv2.INTER_NEAREST,
    )
    panels = []
    for title, boxes, box_labels in (
        ("storage volumes, doors and drawers", volumes, labels),
        ("observed free space in each volume", free_boxes, ()),
    ):
        panels.append(background.copy())
        draw_volumes(panels[-1], boxes, upscaled_intrinsics, world_from_camera, box_labels)
        draw_caption(panels[-1], title)
    lines = transform_points(invert_transform(world_from_camera), np.reshape(joint_lines, (-1, 2, 3)))
    draw_lines(panels[0], lines, (255, 255, 255), upscaled_intrinsics)
    return np.hstack(panels)
