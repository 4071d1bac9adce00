import numpy as np
import pytest

from tidygym.assets.materials import Material
from tidygym.assets.procedural.builder import Builder
from tidygym.camera import Frame
from tidygym.geometry import Box, make_look_at_pose
from tidygym.render.renderer import Renderer
from tidygym.render.sensor import SENSORS

GREY_MATERIAL = Material(180, 180, 180)
SHELF_HEIGHTS = (0.1, 0.5, 0.9, 1.3)


@pytest.fixture(scope="session")
def true_volumes():
    compartments = [Box.from_bounds((-0.38, -0.15, z), (0.38, 0.15, z + 0.38)) for z in SHELF_HEIGHTS[:-1]]
    return [*compartments, Box.from_bounds((-0.4, -0.15, 1.3), (0.4, 0.15, 1.8))]


@pytest.fixture(scope="session")
def render_frame():
    """Return a function that renders a bookcase against a wall, with a carton at the left of the middle shelf."""

    def render_frame(
        camera_position=(0.5, -2.2, 1.45), target=(0, 0, 0.85), roll=0.03, size=(640, 480), has_bookcase=True
    ):
        builder, sensor = Builder(), SENSORS["kinect_v1"]
        builder.add_aligned_box((-9, 9), (-9, 9), (-0.1, 0), GREY_MATERIAL)
        builder.add_aligned_box((-9, 9), (0.16, 0.3), (0, 4), GREY_MATERIAL)
        if has_bookcase:
            for z in SHELF_HEIGHTS:
                builder.add_aligned_box((-0.4, 0.4), (-0.15, 0.15), (z - 0.02, z), GREY_MATERIAL)
            for x in (-0.4, 0.38):
                builder.add_aligned_box((x, x + 0.02), (-0.15, 0.15), (0, 1.3), GREY_MATERIAL)
            builder.add_aligned_box((-0.36, -0.02), (-0.13, 0.13), (0.5, 0.75), GREY_MATERIAL)
        intrinsics = sensor.intrinsics.resize(size)
        world_from_camera = make_look_at_pose(camera_position, target, roll)
        view = Renderer([builder.build_mesh()], intrinsics, world_from_camera).render(np.eye(4)[None])
        return Frame(
            view.rgb,
            sensor.measure_depth(view, intrinsics, np.random.default_rng(0)),
            intrinsics,
            world_from_camera,
        )

    return render_frame


@pytest.fixture
def save_frame(tmp_path):
    """Return a function that writes a frame's colour and depth as PNG files."""
    from PIL import Image

    def save_frame(frame, name="frame"):
        paths = tmp_path / f"{name}.png", tmp_path / f"{name}-depth.png"
        Image.fromarray(frame.rgb).save(paths[0])
        Image.fromarray(np.rint(1000 * frame.depth).astype(np.uint16)).save(paths[1])
        return paths

    return save_frame
