"""Visualise the labels of a sample."""

import cv2
import numpy as np

from tidygym.geometry import Array
from tidygym.mesh import AFFORDANCE_COLORS
from tidygym.render.overlay import (
    colorize_depth,
    draw_caption,
    draw_rectangle,
    draw_volumes,
    get_palette_color,
    make_label_palette,
)
from tidygym.sample import Sample


def draw_preview(sample: Sample) -> Array:
    """Return the RGB image with boxes and the depth image with masks, side by side."""
    frame = sample.frame
    depth_image = colorize_depth(frame.depth)
    rgb = frame.rgb.copy() if frame.rgb.size else depth_image.copy()
    for image in (rgb, depth_image):
        draw_volumes(
            image,
            [volume.box for volume in sample.volumes if not volume.ignore],
            frame.intrinsics,
            frame.world_from_camera,
        )
    if sample.instances is not None and sample.affordances is not None:
        palette = make_label_palette(sample.instances)
        mask_colors = palette[sample.instances] if sample.groups else AFFORDANCE_COLORS[sample.affordances]
        depth_image = np.where(sample.instances[..., None] > 0, mask_colors, depth_image // 3)
    for instance in sample.objects:
        draw_rectangle(
            rgb, instance.box, get_palette_color(instance.id), "" if sample.groups else instance.class_name, 1
        )
    for index, group in enumerate(sample.groups):
        draw_rectangle(rgb, group.box, get_palette_color(index), group.pattern, 3)
    categories = {instance.id: instance.class_name for instance in sample.objects}
    for line_index, move in enumerate(sample.moves if sample.view else ()):
        target = categories.get(move.target or 0, "a place")
        text = f"{line_index + 1}. {categories.get(move.object, 'hidden')} {move.relation} {target}"
        draw_caption(rgb, text, (4, 26 + 22 * line_index), get_palette_color(move.object))
    draw_caption(rgb, f"{sample.split} {sample.scene}.{sample.view}")
    return cv2.hconcat([rgb, depth_image])
