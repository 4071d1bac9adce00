from dataclasses import replace

import numpy as np
import pytest

from tidygym.assets.materials import Material
from tidygym.assets.procedural.builder import Builder
from tidygym.camera import Intrinsics
from tidygym.errors import InputError
from tidygym.geometry import invert_transform, make_look_at_pose, make_transform, transform_points
from tidygym.render.color_sensor import ColorSensor
from tidygym.render.renderer import Renderer
from tidygym.render.sensor import SENSORS
from tidygym.scene import Light

INTRINSICS = Intrinsics(320, 240, 300, 300, 159.5, 119.5)
CAMERA_POSE, GREY = make_look_at_pose((0, -0.6, 0.9), (0, 0, 0)), Material(160, 160, 160).with_kind("plaster")
LIGHT = Light((-1, 0, 1), variation=0)


def render_box(quality, light=LIGHT, material=GREY, center=(0, 0, 0.1), size=(0.1, 0.2, 0.2), yaw=0.0):
    floor, box = Builder(), Builder()
    floor.add_box((0, 0, -0.5), (6, 6, 1), GREY)
    box.add_box(make_transform(center, yaw), size, material)
    renderer = Renderer([floor.build_mesh(), box.build_mesh()], INTRINSICS, CAMERA_POSE, light, (), quality)
    return renderer.render(np.array([np.eye(4)] * 2))


def sample_green(image, points):
    pixels = INTRINSICS.project_points(
        transform_points(invert_transform(CAMERA_POSE), np.array(points, float))
    )
    return image[..., 1][*np.rint(pixels).astype(int).T[::-1]].astype(float)


def test_shadow_falls_away_from_light_and_leaves_depth_and_ids_unchanged():
    fast, full = render_box("fast"), render_box("full")
    assert (fast.depth == full.depth).all() and (fast.faces == full.faces).all()
    points = [(0.14, 0, 0), (-0.25, 0, 0), (0.4, 0, 0), (0, 0, 0.2)]
    shadowed, *lit = sample_green(full.rgb, points) / sample_green(fast.rgb, points)
    assert shadowed < 0.85 and np.allclose(lit, 1, atol=0.015)


def test_penumbra_widens_with_the_size_of_the_light():
    points = [(x, 0, 0) for x in np.linspace(0.17, 0.36, 100)]
    profiles = [
        sample_green(render_box("full", replace(LIGHT, angular_radius=size)).rgb, points)
        for size in (0.01, 0.3)
    ]
    hard_width, soft_width = (
        np.sum(np.abs(profile - profile[[0, -1]].mean()) < 0.35 * np.ptp(profile)) for profile in profiles
    )
    assert soft_width > 1.5 * hard_width > 0


def test_ambient_light_is_occluded_in_a_corner_only():
    image = render_box("full", Light(intensity=0, ambient=1)).rgb
    corner, open_floor = sample_green(image, [(0, -0.108, 0), (-0.35, -0.2, 0)])
    assert corner < 0.9 * open_floor and open_floor > 150


def test_edge_pixels_are_blended_by_their_coverage():
    options = {
        "light": Light(intensity=0, ambient=1),
        "center": (0, 0, 0),
        "size": (0.3, 0.3, 1e-4),
        "yaw": 0.2,
    }
    fast, full = (
        render_box(quality, material=Material(0, 0, 0), **options).rgb[..., 1] for quality in ("fast", "full")
    )
    assert not ((fast > 20) & (fast < 130)).any() and ((full > 20) & (full < 130)).sum() > 150
    assert full.mean() == pytest.approx(fast.mean(), abs=0.2)


def test_only_glossy_surface_has_a_highlight():
    light, options = Light((0, 0.6, 0.9)), {"center": (0, 0, 0), "size": (0.8, 0.5, 0.002)}
    views = [
        render_box("fast", light, Material(40, 40, 40).with_kind(kind), **options)
        for kind in ("gloss", "fabric")
    ]
    glossy, matte = (sample_green(view.rgb, [(0, 0, 0), (0.38, 0, 0)]) for view in views)
    assert glossy[0] > glossy[1] + 80 and np.ptp(matte) < 10


@pytest.mark.parametrize(
    ("kind", "low", "high"), [("glass", 0, 0.1), ("chrome", 0.05, 0.85), ("metal", 0.9, 1)]
)
def test_transparent_and_shiny_surfaces_lose_depth(kind, low, high):
    view = render_box("fast", material=Material(200, 200, 200).with_kind(kind))
    depth = SENSORS["kinect_v1"].measure_depth(view, INTRINSICS, np.random.default_rng(0))
    assert low <= (depth[view.ids == 2] > 0).mean() <= high


def test_glass_shows_what_is_behind_it():
    pane, stripes = Builder(), Builder()
    pane.add_box((0, 0, 1), (4, 4, 0.01), Material(255, 255, 255).with_kind("glass"))
    for x, color in ((-1, (200, 0, 0)), (1, (0, 0, 200))):
        stripes.add_box((x, 0, 2), (2, 4, 0.01), Material(*color))
    view = Renderer([pane.build_mesh(), stripes.build_mesh()], INTRINSICS, np.eye(4), Light()).render(
        np.array([np.eye(4)] * 2)
    )
    assert (view.ids == 1).all() and view.rgb[120, [40, 280]].argmax(axis=1).tolist() == [0, 2]


def test_color_sensor_applies_gains_in_linear_light_then_blur_and_noise():
    image, neutral = np.full((60, 80, 3), 100, np.uint8), ColorSensor().remove_artifacts()
    assert (neutral.measure_color(image, 1, None) == image).all()
    assert (
        replace(neutral, exposure=4, blue_gain=0.25).measure_color(image, 1, None) == (200, 200, 100)
    ).all()
    assert (replace(neutral, auto_exposure=1).measure_color(image, 1, None) == 140).all()
    noisy_image = replace(neutral, noise=3).measure_color(image, 1, np.random.default_rng(0))
    assert noisy_image.std() == pytest.approx(3, rel=0.1) and noisy_image.mean() == pytest.approx(
        100, abs=0.2
    )
    image[30, 40] = 255
    row = replace(neutral, blur=1).measure_color(image, 1, None)[30, 37:44, 0]
    assert (row == row[::-1]).all() and row[0] == 100 < row[1] < row[2] < row[3] < 140
    with pytest.raises(InputError, match="blur"):
        ColorSensor(blur=-1)
