"""Depth augmentation that covers the differences between real sensors and the simulated Kinect."""

from dataclasses import replace

import cv2
import numpy as np

from tidygym.assets.materials import Rng, sample_uniform
from tidygym.camera import Intrinsics
from tidygym.geometry import Array
from tidygym.perception.range_image import convert_depth_to_points
from tidygym.render.sensor import SENSORS, Sensor


def sample_camera(rng: Rng) -> tuple[Sensor, Intrinsics]:
    """Sample a structured-light, time-of-flight or ideal sensor, with a field of view from 52° to 76°."""
    width, height = ((320, 240), (320, 240), (320, 240), (304, 252), (356, 200))[rng.integers(5)]
    focal_length = width * sample_uniform(rng, 0.64, 1.02)
    intrinsics = Intrinsics(width, height, focal_length, focal_length, (width - 1) / 2, (height - 1) / 2)
    sensor = replace(SENSORS["kinect_v1"], min_depth=0.25, max_depth=sample_uniform(rng, 4.5, 10))
    type_selector = rng.random()
    if type_selector < 0.12:
        return SENSORS["ideal"], intrinsics
    if type_selector < 0.35:
        time_of_flight = {
            "baseline": 0.02,
            "disparity_step": 1e-4,
            "disparity_noise": 0.004,
            "depth_noise": sample_uniform(rng, 0.001, 0.006),
        }
        return replace(sensor, **time_of_flight, grain=0.5, null_band=0), intrinsics  # type: ignore[arg-type]
    return replace(
        sensor,
        grain=sample_uniform(rng, 1, 5),
        lateral_noise=sample_uniform(rng, 0.4, 2),
        disparity_noise=sample_uniform(rng, 0.04, 0.13),
    ), intrinsics


def create_augmented_cloud(depth: Array, intrinsics: Intrinsics, rng: Rng) -> Array:
    """Return the point cloud of `depth` after random warping, dropout, edge dilation, inpainting and subsampling."""
    depth = depth * (
        1 + sample_uniform(rng, 0, 0.006) * sample_smooth_noise(rng, depth, 4) * np.minimum(depth, 3) / 2
    )
    if rng.random() < 0.5:
        depth[sample_smooth_noise(rng, depth, int(rng.integers(8, 50))) > sample_uniform(rng, 1.1, 2.2)] = 0
    if rng.random() < 0.3:
        depth = cv2.medianBlur(depth, int(rng.choice([3, 5])))
    if rng.random() < 0.35:
        depth = close_depth_gaps(depth, int(rng.integers(2, 7)), dilate_foreground=rng.random() < 0.5)
    if rng.random() < 0.35:
        depth = _fill_holes(depth, int(rng.choice([1, 3, 5])))
    elif rng.random() < 0.4:
        # Registration to the colour camera leaves an invalid border and fills part of the projector shadows.
        depth = np.where(depth > 0, depth, cv2.dilate(depth, np.ones((3, int(rng.integers(3, 10))))))
        depth[: rng.integers(20)], depth[:, -rng.integers(1, 20) :] = 0, 0
    points = convert_depth_to_points(depth, intrinsics)
    if rng.random() < 0.2:
        points = points[rng.random(len(points)) < sample_uniform(rng, 0.22, 0.7)]
        points += sample_uniform(rng, 0, 0.006) * rng.standard_normal(points.shape, np.float32)
    return points


def sample_smooth_noise(rng: Rng, image: Array, grid_size: int) -> Array:
    """Return Gaussian noise on a `grid_size` × `grid_size` grid, interpolated to the shape of `image`."""
    return cv2.resize(
        rng.standard_normal((grid_size, grid_size), np.float32),
        image.shape[::-1],
        interpolation=cv2.INTER_CUBIC,
    )


def close_depth_gaps(depth: Array, window_size: int, dilate_foreground: bool) -> Array:
    """Close gaps narrower than `window_size` pixels, as stereo matching does. It can also dilate the foreground."""
    dilation_kernel = np.ones((window_size, window_size), np.uint8)
    inverse_depth = cv2.dilate(
        np.divide(1, depth, out=np.zeros_like(depth), where=depth > 0), dilation_kernel
    )
    erosion_kernel = np.ones((window_size - dilate_foreground, window_size - dilate_foreground), np.uint8)
    inverse_depth = cv2.erode(inverse_depth, erosion_kernel, anchor=((len(erosion_kernel) - 1) // 2,) * 2)
    return np.divide(1, inverse_depth, out=np.zeros_like(depth), where=inverse_depth > 0)


def _fill_holes(depth: Array, blur_size: int) -> Array:
    """Inpaint invalid pixels by normalised convolution, to resemble the NYU and SUN RGB-D data sets."""
    valid_mask = (depth > 0).astype(np.float32)
    filled = depth.copy()
    for kernel_size in (7, 31, 151):
        weight = cv2.blur(valid_mask, (kernel_size, kernel_size))
        filled = np.where(
            (filled == 0) & (weight > 0.02),
            cv2.blur(depth, (kernel_size, kernel_size)) / (weight + 1e-9),
            filled,
        )
    return cv2.blur(filled, (blur_size, blur_size)) if filled.all() else filled
