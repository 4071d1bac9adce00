"""Changes to a frame that move no object: lighting, exposure, shadows, compression, noise and camera motion."""

from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np

from tidygym.assets.materials import Rng
from tidygym.camera import Frame
from tidygym.geometry import Array, make_transform, transform_points


def replace_rgb(frame: Frame, rgb: Array) -> Frame:
    return replace(frame, rgb=np.rint(rgb).clip(0, 255).astype(np.uint8))


def change_exposure(frame: Frame, rng: Rng) -> Frame:
    return replace_rgb(frame, frame.rgb * rng.choice([0.5, 0.7, 1.25, 1.5]))


def change_tone_curve(frame: Frame, rng: Rng) -> Frame:
    """Apply a gamma of 0.6 to 1.6, a contrast factor of 0.7 to 1.2 and an offset of up to 25 levels."""
    rgb = 255 * (frame.rgb / 255) ** np.exp(rng.uniform(-0.5, 0.5))
    return replace_rgb(frame, 128 + (rgb - 128) * rng.uniform(0.7, 1.2) + rng.uniform(-25, 25))


def change_lighting(frame: Frame, rng: Rng) -> Frame:
    """Apply a colour cast of up to 20%, and a gain that varies smoothly from 0.55 to 1.25."""
    gains = cv2.resize(rng.uniform(0.55, 1.25, (2, 3)), frame.depth.shape[::-1])[..., None]
    return replace_rgb(frame, frame.rgb * gains * (1 + rng.uniform(-0.2, 0.2) * np.array([1, 0, -1])))


def add_shadow(frame: Frame, rng: Rng) -> Frame:
    """Darken a polygon around the image centre by 30 to 55%, with a slightly blue tint."""
    shadow = np.zeros(frame.depth.shape, np.float32)
    corners = (rng.uniform(0.3, 0.7, 2) + rng.uniform(-0.35, 0.35, (5, 2))) * shadow.shape[::-1]
    cv2.fillConvexPoly(shadow, cv2.convexHull(corners.astype(np.int32)), 1)
    shadow = cv2.GaussianBlur(shadow, (0, 0), rng.uniform(1, 10))[..., None]
    return replace_rgb(frame, frame.rgb * (1 - shadow * rng.uniform(0.3, 0.55) * np.array([1, 0.97, 0.9])))


def compress_jpeg(frame: Frame, rng: Rng) -> Frame:
    encoded = cv2.imencode(
        ".jpg", frame.rgb[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(15, 60))]
    )
    return replace_rgb(frame, cv2.imdecode(encoded[1], cv2.IMREAD_COLOR)[..., ::-1])


def add_noise(frame: Frame, rng: Rng) -> Frame:
    """Add Gaussian noise of 4 to 15 levels to the colour, and of 2 mm at 1 m to the depth."""
    depth = frame.depth + 0.002 * frame.depth**2 * rng.standard_normal(frame.depth.shape, np.float32)
    noise = rng.uniform(4, 15) * rng.standard_normal(frame.rgb.shape, np.float32)
    return replace_rgb(replace(frame, depth=depth), frame.rgb + noise)


def shift_image(frame: Frame, rng: Rng) -> Frame:
    """Shift by up to 20 pixels, rotate by up to 2° and scale by up to 2%. The uncovered margin is black."""
    size = frame.depth.shape[::-1]
    matrix = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), rng.uniform(-2, 2), rng.uniform(0.98, 1.02))
    matrix[:, 2] += rng.uniform(-20, 20, 2)
    depth = cv2.warpAffine(np.array(frame.depth), matrix, size, flags=cv2.INTER_NEAREST)
    return replace(frame, rgb=cv2.warpAffine(frame.rgb, matrix, size), depth=depth)


def move_camera(frame: Frame, rng: Rng) -> Frame:
    """Reproject to a camera that has moved by up to 15 mm and 1° per axis. Unmeasured pixels are taken at 1.5 m."""
    depth = np.where(frame.depth > 0, frame.depth, np.float32(1.5))
    motion = make_transform(rng.uniform(-0.015, 0.015, 3), *np.radians(rng.uniform(-1, 1, 3)))
    points = transform_points(motion, frame.intrinsics.unproject_depth(cv2.medianBlur(depth, 5)))
    pixels = np.indices(depth.shape)[::-1].transpose(1, 2, 0).astype(np.float32)
    flow = (frame.intrinsics.project_points(points) - pixels).astype(np.float32)
    sources = pixels - flow
    for _ in range(2):  # invert the flow by fixed-point iteration
        sources = pixels - cv2.remap(flow, sources, None, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
    depth = (frame.depth > 0) * (depth + points[..., 2] - cv2.medianBlur(depth, 5)).astype(np.float32)
    return replace(
        frame,
        rgb=cv2.remap(frame.rgb, sources, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE),
        depth=cv2.remap(depth, sources, None, cv2.INTER_NEAREST),
    )


def apply_combination(frame: Frame, rng: Rng) -> Frame:
    for perturb in (move_camera, change_lighting, add_shadow, add_noise, compress_jpeg):
        frame = perturb(frame, rng)
    return frame


PHOTOMETRIC_PERTURBATIONS: dict[str, Callable[[Frame, Rng], Frame]] = {
    "exposure": change_exposure,
    "tone curve": change_tone_curve,
    "lighting": change_lighting,
    "shadow": add_shadow,
    "JPEG": compress_jpeg,
    "noise": add_noise,
}
PERTURBATIONS = PHOTOMETRIC_PERTURBATIONS | {
    "shift": shift_image,
    "camera motion": move_camera,
    "combination": apply_combination,
}
