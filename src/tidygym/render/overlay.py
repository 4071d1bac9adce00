"""Depth colour maps, and drawing of captions, lines and boxes. All images are RGB."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from tidygym.camera import Intrinsics
from tidygym.errors import check_choice
from tidygym.geometry import (
    BOX_EDGES,
    Array,
    Box,
    Vector,
    invert_transform,
    transform_points,
)
from tidygym.io.files import replacing

Color = tuple[int, int, int]
_PALETTE = (
    (230, 25, 75),
    (30, 170, 60),
    (0, 120, 230),
    (245, 130, 30),
    (160, 40, 200),
    (0, 185, 190),
    (220, 190, 0),
)
_NEAR_PLANE = 0.05
"""Depth in metres at which box edges are clipped."""


def get_palette_color(index: int) -> Color:
    return _PALETTE[index % len(_PALETTE)]


def make_label_palette(label_image: Array) -> Array:
    """Return the colours (N, 3) uint8 of the labels from 0 to the maximum of `label_image`."""
    return np.array([get_palette_color(label) for label in range(int(label_image.max()) + 1)], np.uint8)


def colorize_depth(depth: Array, depth_range: Vector | None = None) -> Array:
    """Return `depth` as an RGB image: red to blue over `depth_range` (min, max in metres), black where invalid."""
    valid = depth > 0
    if depth_range is None:
        depth_range = np.quantile(depth[valid], (0.01, 0.99)) if valid.any() else (0, 1)
    min_depth, max_depth = depth_range
    color_index = (255 * np.clip((max_depth - depth) / max(max_depth - min_depth, 1e-3), 0.04, 1)).astype(
        np.uint8
    )
    return np.ascontiguousarray(
        cv2.applyColorMap(color_index, cv2.COLORMAP_TURBO)[..., ::-1] * valid[..., None]
    )


def draw_caption(
    image: Array,
    text: str,
    origin: Vector = (4, 4),
    background: Color = (30, 30, 30),
    font_scale: float = 0.5,
) -> None:
    """Draw white `text` on a filled rectangle whose top left corner is the pixel `origin`."""
    (width, height), baseline = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, font_scale, 1)
    x, y = int(np.clip(origin[0], 0, max(image.shape[1] - width - 6, 0))), int(max(origin[1], 0))
    cv2.rectangle(image, (x, y), (x + width + 6, y + height + baseline + 3), background, -1)
    cv2.putText(
        image,
        text,
        (x + 3, y + height + 2),
        cv2.FONT_HERSHEY_SIMPLEX,
        font_scale,
        (255, 255, 255),
        1,
        cv2.LINE_AA,
    )


def draw_rectangle(image: Array, box: Vector, line_color: Color, label: str = "", thickness: int = 2) -> None:
    """Draw the outline of `box` (x0, y0, x1, y1 in pixels), with `label` above it."""
    x0, y0, x1, y1 = (round(value) for value in box)
    cv2.rectangle(image, (x0, y0), (x1, y1), line_color, thickness)
    if label:
        draw_caption(image, label, (x0, y0 - 19), line_color)


def draw_lines(image: Array, lines: Array, color: Color, intrinsics: Intrinsics) -> None:
    """Draw the projections of `lines` (N, 2, 3), which are in the camera frame."""
    for line in lines:
        near_point, far_point = sorted(line, key=lambda point: point[2])
        if far_point[2] <= _NEAR_PLANE:
            continue
        if near_point[2] < _NEAR_PLANE:
            near_point = far_point + (near_point - far_point) * (far_point[2] - _NEAR_PLANE) / (
                far_point[2] - near_point[2]
            )
        start, end = (
            np.rint(intrinsics.project_points(np.array([near_point, far_point]))).astype(int).tolist()
        )
        cv2.line(image, start, end, color, 2, cv2.LINE_AA)


def draw_volumes(
    image: Array,
    volumes: Sequence[Box],
    intrinsics: Intrinsics,
    world_from_camera: Array,
    labels: Sequence[str] = (),
    colors: Sequence[Color] = (),
) -> None:
    """Draw the edges of `volumes`, in `colors` or else in the palette's."""
    camera_from_world = invert_transform(world_from_camera)
    colors = colors or [get_palette_color(index) for index in range(len(volumes))]
    for box, color in zip(volumes, colors, strict=True):
        corners = transform_points(camera_from_world, box.compute_corners())
        draw_lines(image, corners[np.array(BOX_EDGES)], color, intrinsics)
    for box, label, color in zip(volumes, labels, colors, strict=False):
        center = transform_points(camera_from_world, box.center)
        if center[2] > _NEAR_PLANE:
            draw_caption(image, label, intrinsics.project_points(center) - 8, color)


def tile_images(images: Sequence[Array], column_count: int, cell_side: int) -> Array:
    """Return a grid of equally sized `images`, each scaled to fit a square of `cell_side` pixels."""
    size = [max(round(side * cell_side / max(images[0].shape[:2])), 1) for side in images[0].shape[1::-1]]
    cells = [cv2.resize(image, size, interpolation=cv2.INTER_AREA) for image in images]
    column_count = min(column_count, len(cells))
    cells += [np.full_like(cells[0], 255)] * (-len(cells) % column_count)
    return np.vstack(
        [np.hstack(cells[start : start + column_count]) for start in range(0, len(cells), column_count)]
    )


def save_image(path: Path, image: Array) -> None:
    """Write `image` atomically, in the format given by the suffix of `path`."""
    from PIL import Image

    check_choice(f"image format of {path}:", path.suffix.lower(), (".png", ".jpg", ".jpeg"))
    with replacing(path) as temporary_path:
        Image.fromarray(image).save(temporary_path, quality=88)
