from dataclasses import replace

import numpy as np
import pytest

from tidygym.assets.materials import Material
from tidygym.assets.procedural.builder import Builder
from tidygym.geometry import make_transform
from tidygym.render.renderer import Renderer
from tidygym.render.sensor import SENSORS

KINECT = SENSORS["kinect_v1"]


def measure_plane(
    sensor=KINECT, distance=1.0, tilt=0.0, brightness=180, occluder_distance=None, size=(640, 480), seed=0
):
    builder = Builder()
    builder.add_box(
        make_transform((0, 0, distance), roll=tilt),
        (30, 30, 1e-5),
        Material(brightness, brightness, brightness),
    )
    if occluder_distance:
        builder.add_box((0, 0, occluder_distance), (0.2, 30, 1e-5), Material(180, 180, 180))
    intrinsics = sensor.intrinsics.resize(size)
    view = Renderer([builder.build_mesh()], intrinsics, np.eye(4)).render(np.eye(4)[None])
    return sensor.measure_depth(view, intrinsics, np.random.default_rng(seed)), view.depth


@pytest.mark.parametrize("tilt", [0.1, 0.8])
@pytest.mark.parametrize(
    ("distance", "expected_mm"),
    [(0.7, 1.06), (0.9, 1.55), (1.1, 2.18), (1.3, 3.09), (1.5, 4.05), (5.0, 35.0)],
)
def test_noise_is_within_25_percent_of_real_kinect(distance, expected_mm, tilt):
    depth, _ = measure_plane(distance=distance, tilt=tilt)
    v, u = np.mgrid[:24, :24].reshape(2, -1)
    design_matrix = np.stack([u, v, np.ones_like(u)], axis=1).astype(float)
    patches = depth[228:252, :624].reshape(24, 26, 24).swapaxes(1, 2).reshape(576, 26)
    residuals = patches - design_matrix @ np.linalg.lstsq(design_matrix, patches, rcond=None)[0]
    assert 1000 * np.median(residuals.std(axis=0)) == pytest.approx(expected_mm, rel=0.25)


@pytest.mark.parametrize("size", [(640, 480), (160, 120)])
def test_shadow_and_null_band_scale_with_resolution_but_noise_does_not(size):
    depth, true_depth = measure_plane(distance=1.6, occluder_distance=0.8, size=size)
    scale, invalid_fraction = size[0] / 640, (depth == 0).mean(axis=0)
    occluder_columns = np.flatnonzero(true_depth[0] < 1)
    assert invalid_fraction[: occluder_columns[0] + 2].sum() == pytest.approx(
        580 * scale * 0.075 * (1 / 0.8 - 1 / 1.6), abs=2.1
    )
    assert invalid_fraction[occluder_columns[-1] + 4 : -round(8 * scale)].sum() == 0, (
        "expected no shadow right of the occluder"
    )
    assert (invalid_fraction[-round(8 * scale) :] == 1).all()
    wall_errors = (depth - true_depth)[:, : size[0] // 4]
    assert wall_errors.std() == pytest.approx(0.0046, rel=0.15) and abs(wall_errors.mean()) < 0.0005


def test_depth_is_quantised_to_disparity_steps():
    depth, _ = measure_plane(replace(KINECT, depth_noise=0.0), distance=3.0)
    assert np.diff(np.unique(depth[depth > 0])).mean() == pytest.approx(0.0259, abs=0.001)


@pytest.mark.parametrize(
    ("options", "low", "high"),
    [
        ({}, 0.98, 1),
        ({"distance": 0.4}, 0, 0),
        ({"distance": 9}, 0, 0),
        ({"brightness": 8}, 0, 0.2),
        ({"tilt": 1.5}, 0, 0.3),
    ],
)
def test_pixels_drop_out_beyond_range_and_on_dark_or_steep_surfaces(options, low, high):
    assert low <= (measure_plane(**options)[0][235:245] > 0).mean() <= high


@pytest.mark.parametrize("name", SENSORS)
def test_noise_is_determined_by_seed(name):
    sensor = SENSORS[name].randomised(np.random.default_rng(0), 0.5)
    (depth_a, true_depth), (depth_b, _), (depth_c, _) = (
        measure_plane(sensor, seed=seed) for seed in (0, 0, 1)
    )
    assert (depth_a == depth_b).all() and (depth_a == depth_c).all() == (name == "ideal")
    assert np.abs(depth_a - true_depth)[depth_a > 0].max() < 0.02
