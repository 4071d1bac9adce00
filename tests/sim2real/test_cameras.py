from contextlib import ExitStack, closing
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from tidygym.camera import Frame
from tidygym.envs.sim_camera import SimCamera
from tidygym.errors import DeviceError, InputError
from tidygym.geometry import make_transform
from tidygym.io.cell_config import CameraConfig
from tidygym.render.sensor import SENSORS
from tidygym.sim2real.cameras import freenect_bindings, kinect, open_camera
from tidygym.sim2real.cameras.recording import Recorder, Recording, ReplayCamera
from tidygym.sim2real.cameras.registration import COLOR_CAMERA_OFFSET, register_depth

drivers = pytest.mark.drivers


@pytest.fixture
def unwrapped_env(make_env):
    env = make_env("Stow")
    env.reset(seed=3)
    return env.unwrapped


def simulate_kinect_frames(unwrapped_env, frame_count=2):
    """Return (disparity, RGB) pairs and the ideal view. The infrared camera is 25 mm from the colour camera."""
    pose = unwrapped_env.world.scene.world_from_camera @ make_transform((-COLOR_CAMERA_OFFSET, 0, 0))
    infrared = SimCamera(
        unwrapped_env.world,
        SENSORS["kinect_v1"],
        kinect.INFRARED_INTRINSICS,
        np.random.default_rng(0),
        False,
        pose,
    )
    view = SimCamera(
        unwrapped_env.world, SENSORS["ideal"], kinect.COLOR_INTRINSICS, np.random.default_rng(0)
    ).render_view()
    return [
        (convert_depth_to_disparity(infrared.capture().depth), view.rgb) for _ in range(frame_count)
    ], view


@pytest.fixture(
    params=[
        "simulated",
        "replay",
        "emulated",
        pytest.param("kinect", marks=drivers),
        pytest.param("xtion", marks=drivers),
    ]
)
def camera(request, unwrapped_env, tmp_path):
    source = unwrapped_env.get_camera()
    if request.param == "simulated":
        yield source
        return
    config = CameraConfig(driver=request.param, raw=True)
    if request.param == "replay":
        with closing(Recorder(source, tmp_path / "frames")) as recorder:
            for _ in range(8):
                recorder.capture()
        config = CameraConfig(driver="replay", device=str(tmp_path / "frames"))
    elif request.param == "emulated":
        config = request.getfixturevalue("start_emulation")("shelf").cell_file.camera
    elif request.param == "kinect":
        request.getfixturevalue("fakenect")(simulate_kinect_frames(unwrapped_env, 7)[0])
    else:
        config = CameraConfig(
            driver="xtion", device=request.getfixturevalue("write_oni")([source.capture() for _ in range(3)])
        )
    with open_camera(config) as opened_camera:
        yield opened_camera


def test_capture_returns_new_metric_frames_without_modifying_earlier_ones(camera):
    first = camera.capture()
    first.check_images()
    original_depth, later_frames = first.depth.copy(), [camera.capture() for _ in range(4)]
    assert first.depth.dtype == np.float32 and first.depth.shape == (480, 640)
    assert 0.8 < np.median(first.depth[first.depth > 0]) < 2 and 500 < first.intrinsics.fx < 600
    assert np.array_equal(first.depth, original_depth) and any(
        not np.array_equal(original_depth, frame.depth) for frame in later_frames
    )


@drivers
def test_kinect_returns_depth_registered_to_color(unwrapped_env, fakenect):
    frames, view = simulate_kinect_frames(unwrapped_env, 1)
    fakenect(frames)
    with open_camera(CameraConfig(driver="kinect", raw=True)) as camera:
        frame = camera.capture()
    assert np.array_equal(frame.rgb, view.rgb)
    infrared_depth = kinect.convert_disparity_to_depth(frames[0][0])
    assert np.array_equal(frame.depth, register_depth(infrared_depth, 575.816, kinect.COLOR_INTRINSICS))
    is_valid = frame.depth > 0
    assert (
        is_valid.mean() > 0.6
        and (np.abs(frame.depth - view.depth) < 0.012 * view.depth**2)[is_valid].mean() > 0.96
    )
    assert (1000 * kinect.convert_disparity_to_depth(np.array([700, 701, 702]))).astype(int).tolist() == [
        887,
        889,
        891,
    ]


@drivers
@pytest.mark.parametrize(
    ("playback_options", "raw", "expected_message"),
    [
        ({}, False, "process exited"),
        ({"repeat_count": 20}, True, "stream has ended"),
        ({"frozen": True}, True, "frozen"),
    ],
)
def test_kinect_driver_abort_hang_or_freeze_raises_device_fault(
    unwrapped_env, fakenect, playback_options, raw, expected_message
):
    fakenect(simulate_kinect_frames(unwrapped_env)[0], **playback_options)
    with (
        pytest.raises(DeviceError, match=expected_message),
        open_camera(CameraConfig(driver="kinect", raw=raw), timeout=0.5) as camera,
    ):
        for _ in range(20):
            camera.capture()


def test_kinect_1473_opens_without_motor_firmware(monkeypatch):
    """Like libfreenect, the mock claims the motor (bit 0) by default, and then cannot open this model."""
    library, subdevices = Mock(), [3]
    library.freenect_init.return_value = 0
    library.freenect_select_subdevices = lambda _, flags: subdevices.append(flags)
    library.freenect_open_device = lambda *_: -(subdevices[-1] & 1)
    library.freenect_set_depth_mode.return_value = -1
    monkeypatch.setattr(freenect_bindings, "load_freenect", lambda: library)
    with pytest.raises(DeviceError, match="depth stream cannot be started"):
        kinect.Kinect(CameraConfig(driver="kinect"))
    assert subdevices[-1] == 2


@drivers
def test_unregistered_oni_file_is_detected_and_registered(unwrapped_env, write_oni):
    world, rng = unwrapped_env.world, np.random.default_rng(0)
    infrared_intrinsics, color_intrinsics = (
        replace(kinect.COLOR_INTRINSICS, fx=f, fy=f) for f in (570.342, 537.0)
    )
    pose = world.scene.world_from_camera @ make_transform((-COLOR_CAMERA_OFFSET, 0, 0))
    depth = SimCamera(world, SENSORS["xtion"], infrared_intrinsics, rng, False, pose).capture().depth
    view = SimCamera(world, SENSORS["ideal"], color_intrinsics, rng).render_view()
    recorded = Frame(view.rgb, depth, infrared_intrinsics, np.eye(4))
    with open_camera(CameraConfig(driver="xtion", device=write_oni([recorded]))) as camera:
        frame = camera.capture()
    assert frame.intrinsics.fx == pytest.approx(537, abs=0.1)
    assert (np.abs(frame.depth - view.depth) < 0.012 * view.depth**2)[frame.depth > 0].mean() > 0.96

    config = CameraConfig(driver="xtion", device=write_oni([replace(recorded, rgb=0 * view.rgb)]))
    with pytest.raises(DeviceError, match=r"set cameras\.NAME\.registered"), open_camera(config) as camera:
        camera.capture()


@drivers
@pytest.mark.parametrize(("unit", "mirrored"), [(0.001, False), (0.0001, True)])
def test_xtion_returns_unmirrored_metric_frames(unwrapped_env, write_oni, unit, mirrored):
    frames = [unwrapped_env.get_camera().capture() for _ in range(2)]
    frames[1] = replace(frames[1], rgb=255 - frames[1].rgb)
    with open_camera(CameraConfig(driver="xtion", device=write_oni(frames, unit, mirrored))) as camera:
        for expected in frames:
            frame = camera.capture()
            assert (
                np.array_equal(frame.rgb, expected.rgb)
                and np.abs(frame.depth - expected.depth).max() <= 0.51 * unit
            )
            assert frame.intrinsics.fx == pytest.approx(expected.intrinsics.fx, abs=0.01)


@drivers
def test_xtion_driver_hang_or_missing_file_raises_device_fault(
    unwrapped_env, write_oni, tmp_path, monkeypatch
):
    (tmp_path / "numpy.py").write_text("raise SystemExit('the working directory was imported')")
    monkeypatch.chdir(tmp_path)
    for device, expected_message in (
        (write_oni([unwrapped_env.get_camera().capture()], cropping=False), "no frame"),
        ("none.oni", "does not exist"),
    ):
        with pytest.raises(DeviceError, match=expected_message), ExitStack() as stack:
            stack.enter_context(
                open_camera(CameraConfig(driver="xtion", device=device), tmp_path, 0.5)
            ).capture()


def test_recording_round_trips_and_rejects_nonempty_directory(unwrapped_env, tmp_path):
    with closing(Recorder(unwrapped_env.get_camera(), tmp_path)) as recorder:
        expected = recorder.capture()
    camera = ReplayCamera(Recording(tmp_path))
    frame = camera.capture()
    assert np.array_equal(frame.rgb, expected.rgb) and np.abs(frame.depth - expected.depth).max() < 0.00051
    assert frame.intrinsics == expected.intrinsics and np.allclose(
        frame.world_from_camera, expected.world_from_camera
    )
    with pytest.raises(DeviceError, match="no more frames"):
        camera.capture()
    with pytest.raises(InputError, match="already holds"):
        Recorder(camera, tmp_path)


def convert_depth_to_disparity(depth):
    """Return the Kinect's 11-bit disparity for `depth`."""
    disparity = np.rint(1089.408 - 345.4894 / np.maximum(depth, 0.35))
    return np.where(depth > 0, disparity, 2047).astype(np.uint16)
