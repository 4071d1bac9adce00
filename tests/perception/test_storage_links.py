import numpy as np
import pytest
from PIL import Image

from tidygym.assets.materials import Material
from tidygym.assets.procedural.builder import Builder
from tidygym.camera import Frame
from tidygym.datasets.labelled_scans import open_labelled_scans
from tidygym.geometry import invert_transform, make_look_at_pose, make_transform, transform_points
from tidygym.perception.storage import detect_storage
from tidygym.perception.storage.links import detect_links
from tidygym.render.renderer import Renderer
from tidygym.render.sensor import SENSORS
from tidygym.scene import Light

MATERIAL = Material(180, 180, 180)
WORLD_FROM_CABINET = make_transform((0.4, 1.0, 0), 2.2)
VERTICAL_BAR, HORIZONTAL_BAR, KNOB = (0.014, 0.014, 0.12), (0.12, 0.014, 0.014), (0.03, 0.02, 0.03)


def render_cabinet(handles, has_offset_half=False):
    """Render a block 0.8 m wide and high, whose front is y = 0. `handles` are (x, y of the panel, z, size)."""
    builder, sensor = Builder(), SENSORS["kinect_v1"]
    builder.add_aligned_box((-9, 9), (-9, 9), (-0.1, 0), MATERIAL)
    builder.add_aligned_box((-0.4, 0.4), (0, 0.4), (0, 0.8), MATERIAL)
    if has_offset_half:
        builder.add_aligned_box((0, 0.4), (-0.028, 0), (0, 0.8), MATERIAL)
    for x, panel_y, z, size in handles:
        builder.add_box((x, panel_y - 0.035, z), size, MATERIAL)
    pose = WORLD_FROM_CABINET @ make_look_at_pose((0.3, -1.25, 0.9), (0, 0, 0.4))
    view = Renderer([builder.build_mesh()], sensor.intrinsics, pose, Light()).render(WORLD_FROM_CABINET[None])
    depth = sensor.measure_depth(view, sensor.intrinsics, np.random.default_rng(0))
    return Frame(view.rgb, depth, sensor.intrinsics, pose)


@pytest.mark.parametrize(
    ("handles", "expected_joints"),
    [
        ([], []),
        ([(0.34, 0, 0.5, KNOB)], [("door", (0, 0, -1), (-0.4, 0.01, 0.4))]),
        ([(0, 0, 0.74, HORIZONTAL_BAR)], [("flap", (1, 0, 0), (0, 0.01, 0))]),
        (
            [(-0.05, 0, 0.45, VERTICAL_BAR), (0, 0, 0.7, HORIZONTAL_BAR), (0.05, 0, 0.45, VERTICAL_BAR)],
            [
                ("door", (0, 0, -1), (-0.4, 0.01, 0.3)),
                ("drawer", (0, -1, 0), (0, 0, 0.7)),
                ("door", (0, 0, 1), (0.4, 0.01, 0.3)),
            ],
        ),
        (
            [(-0.34, 0, 0.4, VERTICAL_BAR), (0.34, -0.028, 0.4, VERTICAL_BAR)],
            [("sliding_door", (1, 0, 0), (-0.2, 0.01, 0.4)), ("sliding_door", (-1, 0, 0), (0.2, -0.02, 0.4))],
        ),
    ],
)
def test_handles_and_joints_are_detected_at_any_heading(handles, expected_joints):
    frame = render_cabinet(handles, has_offset_half=any(panel_y for _, panel_y, _, _ in handles))
    links = [
        link.apply_transform(invert_transform(WORLD_FROM_CABINET)) for link in detect_storage(frame).links
    ]
    links.sort(key=lambda link: link.handle.center[0])
    for link, (x, y, z, _), (kind, axis, origin) in zip(links, handles, expected_joints, strict=True):
        assert link.kind == kind
        assert link.handle.center == pytest.approx((x, y - 0.035, z), abs=0.01)
        assert link.joint.axis == pytest.approx(axis, abs=0.02)
        assert link.joint.origin == pytest.approx(origin, abs=0.03)


def test_command_reports_and_draws_links(run_cli, save_frame, tmp_path):
    frame = render_cabinet([(0.34, 0, 0.5, VERTICAL_BAR)])
    options = ("--intrinsics", 580, 580, 319.5, 239.5, "--out", tmp_path / "links.png")
    _, result, _ = run_cli("detect", "storage", save_frame(frame)[1], *options)
    (link,) = result["links"]
    world_from_result = frame.world_from_camera @ invert_transform(np.array(result["world_from_camera"]))
    cabinet_from_result = invert_transform(WORLD_FROM_CABINET) @ world_from_result
    assert (link["kind"], link["joint"]["type"], link["joint"]["axis"]) == ("door", "revolute", [0, 0, -1])
    points = transform_points(
        cabinet_from_result, np.array([link["handle"]["center"], link["joint"]["origin"]])
    )
    assert points == pytest.approx(np.array([(0.34, -0.035, 0.5), (-0.4, 0.01, 0.4)]), abs=0.03)
    is_white = (np.asarray(Image.open(result["picture"]))[40:, :640] == 255).all(axis=2)
    assert is_white.any(axis=1).sum() > 150, "expected the hinge as a long white line"


def test_open_bookcase_has_no_links(render_frame):
    assert detect_storage(render_frame(camera_position=(0.3, -1.3, 1.0))).links == []


def test_real_frames_without_cabinets_have_no_links(real_data_directory):
    scans = [item.scan for item in open_labelled_scans(real_data_directory / "frames", None)]
    assert [link.kind for scan in scans for link in detect_links(scan)] == []
