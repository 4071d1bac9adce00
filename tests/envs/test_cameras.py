import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from PIL import Image

from tidygym.assets.decoration import furnish_stage
from tidygym.camera import CameraSpec
from tidygym.datasets.settings import Settings
from tidygym.datasets.source import Source
from tidygym.envs.sim_camera import ROBOT_LABEL
from tidygym.envs.tasks.pick_place import CUBE_SIDE
from tidygym.errors import InputError
from tidygym.evaluation.video_recording import render_panels
from tidygym.geometry import invert_transform, transform_points
from tidygym.io.cell_file import CellFile

SIDE_CAMERA = CameraSpec.from_target("side", (0.9, 0, 0.5), (0, 0, 0))
ALL_CAMERAS = ["cell", "overhead", "wrist", SIDE_CAMERA]


@pytest.mark.parametrize("robot", ["default", "delta6"])
def test_each_camera_sees_the_cube_at_its_true_pose(make_env, robot):
    options = {"segmentation": True, "point_cloud": True, "image_size": (160, 120), "camera": "ideal"}
    env = make_env("PickPlace", obs_mode="rgbd", cameras=ALL_CAMERAS, robot=robot, **options)
    env.reset(seed=1)
    core, action = env.unwrapped, np.zeros(env.action_space.shape)
    initial_wrist_pose = core.cameras["wrist"].world_from_camera
    for _ in range(12):
        action[:2] = np.clip(
            10 * (core.world.poses[0, :2, 3] + (0.1, 0.03) - core.world.tip_position[:2]), -1, 1
        )
        observation = env.step(action)[0]
    assert observation in env.observation_space
    assert not np.allclose(initial_wrist_pose, core.cameras["wrist"].world_from_camera, atol=0.01)
    for name, suffix in (("cell", ""), ("overhead", "_overhead"), ("wrist", "_wrist"), ("side", "_side")):
        points, labels = observation[f"points{suffix}"], observation[f"segmentation{suffix}"]
        cube_points = transform_points(invert_transform(core.world.poses[0]), points[labels == 1])
        assert len(cube_points) > 3 and np.allclose(
            np.abs(cube_points).max(axis=1), CUBE_SIDE / 2, atol=3e-4
        ), name
        assert (labels == ROBOT_LABEL).any() and observation[f"rgb{suffix}"][labels == 1].mean(
            axis=0
        ).argmax() == 1
        frame = core.create_frame(observation, name)
        assert np.allclose(frame.compute_world_points(), points[frame.depth > 0], atol=1e-4)


def test_depth_depends_on_neither_quality_nor_other_cameras_and_restores_repeat(make_env):
    plain_env = make_env("Rearrange", obs_mode="rgbd", randomise=True)
    env = make_env("Rearrange", obs_mode="rgbd", randomise=True, render_quality="full", cameras="wrist,cell")
    for item in (plain_env, env):
        item.reset(seed=2)
    snapshot, action = env.unwrapped.snapshot(), np.ones(5)
    expected, actual = plain_env.step(action)[0], env.step(action)[0]
    assert all((expected[key] == actual[key]).all() for key in ("depth", "goal_depth"))
    assert (expected["rgb"] != actual["rgb"]).mean() > 0.5
    first, second = (env.unwrapped.restore(snapshot)[0] for _ in range(2))
    assert all((first[key] == second[key]).all() for key in first)


def test_rgb_mode_has_no_depth_and_its_spec_is_serialisable(make_env):
    env = make_env("Rearrange", obs_mode="rgb", cameras=[SIDE_CAMERA, "wrist"])
    observation = env.reset(seed=0)[0]
    assert observation.keys() == {"observation", "goal_rgb", "rgb_side", "rgb_wrist"}
    with gym.make(EnvSpec.from_json(env.spec.to_json())) as copied_env:
        assert (copied_env.reset(seed=0)[0]["rgb_side"] == observation["rgb_side"]).all()
    assert np.allclose(env.unwrapped.cameras["side"].world_from_camera, SIDE_CAMERA.pose)
    inset = render_panels(env.unwrapped, quality="fast")[72:182, -200:]
    assert np.abs(inset.mean() - env.unwrapped.get_camera("side").capture().rgb[120:450, 40:].mean()) < 3


FOUR_CAMERAS = ["cell", "overhead", "wrist", CameraSpec.from_target("side", (0.9, 0, 0.5), (0, 0, 0))]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cameras": ["cell", "head"]}, "'overhead'"),
        ({"cameras": ["wrist", "wrist"]}, "each name once"),
        ({"cameras": []}, "at least one"),
        ({"cameras": ["cell"] * 101}, "the limit is 100"),
        ({"cameras": FOUR_CAMERAS, "obs_mode": "rgb", "image_size": (4096, 4096)}, "60,000,000 pixels"),
        ({"cameras": [np.eye(4)]}, "CameraSpec"),
        ({"cameras": [{"name": "a", "link_from_camera": [2.0] * 16}]}, "rotation"),
        ({"render_quality": "high"}, "'full'"),
        ({"segmentation": True}, "obs_mode"),
        ({"textures": Path(__file__).parent}, "no readable image"),
    ],
)
def test_invalid_image_options_are_rejected(make_env, options, message):
    with pytest.raises(InputError, match=message):
        make_env("Reach", **options)


def test_cell_file_defines_a_wrist_camera_that_cannot_be_the_cells_own(make_env, tmp_path):
    path = Path(shutil.copy(Path(__file__).parents[2] / "examples/cells/table.toml", tmp_path))
    entry = '\n[cameras.hand]\ndriver = "emulated"\nsensor = "short_range"\nlink = "tool"\n'
    path.write_text(path.read_text() + entry + "position = [0, -0.08, -0.1]\ntarget = [0, 0, 0]\n")
    env = make_env("Reach", cell=path, obs_mode="depth", cameras=["cell", "hand"])
    assert "depth_hand" in env.reset(seed=0)[0]
    camera_from_world = invert_transform(env.unwrapped.cameras["hand"].world_from_camera)
    assert np.allclose(
        transform_points(camera_from_world, env.unwrapped.world.tip_position), (0, 0, 0.128), atol=1e-3
    )
    with pytest.raises(InputError, match="must be fixed"):
        CellFile.from_path(path, "hand").load_calibration()


@pytest.mark.parametrize("task", ["Stow", "Rearrange"])
def test_random_rooms_differ_and_keep_clear_of_the_task(make_env, task):
    env, face_counts = make_env(task, randomise=True).unwrapped, set()
    for seed in range(4):
        env.reset(seed=seed)
        scene = env.world.scene
        room = furnish_stage(scene, env.cell).fixtures[1].shape.mesh
        raised_points = room.vertices[room.vertices[:, 2] > 0.01, :2]
        task_points = np.concatenate([body.collision_points for body in scene.fixtures[::2]])[:, :2]
        assert (
            (np.abs(raised_points) > np.maximum(np.abs(task_points).max(axis=0) + 0.3, 1)).any(axis=1).all()
        )
        face_counts.add(len(room.faces))
    assert len(face_counts) == 4 and min(face_counts) > 300


@pytest.mark.parametrize("option", ["textures", "backgrounds"])
def test_users_images_cover_the_room_and_change_no_depth(make_env, tmp_path, option, caplog):
    Image.new("RGB", (30, 20), (255, 0, 255)).save(tmp_path / "b.jpg")
    (tmp_path / "a.png").write_bytes(b"damaged")
    settings = {"image_size": (64, 48), "render_quality": "fast"}
    expected, actual = (
        Source(Settings("storage", **settings, **extra))[0][0].frame for extra in ({}, {option: tmp_path})
    )
    assert (expected.depth == actual.depth).all() and "a.png" in caplog.text
    env_image = make_env("Stow", obs_mode="rgb", **{option: tmp_path}).reset(seed=0)[0]["rgb"]
    for image in (actual.rgb, env_image):
        assert (image[..., 1] < 0.5 * image[..., ::2].min(axis=2)).mean() > 0.1


def test_data_set_has_one_view_per_camera_with_equal_labels_at_either_quality():
    fast_views, full_views = (
        Source(Settings("tabletop", image_size=(96, 72), cameras=tuple(ALL_CAMERAS), render_quality=quality))[
            0
        ]
        for quality in ("fast", "full")
    )
    assert [view.camera for view in full_views] == ["cell", "overhead", "wrist", "side"]
    assert np.allclose(full_views[1].frame.world_from_camera[:3, 2], (0, 0, -1))
    for fast, full in zip(fast_views, full_views, strict=True):
        assert (
            full.objects
            and (fast.instances == full.instances).all()
            and (fast.affordances == full.affordances).all()
        )
        assert (fast.frame.depth == full.frame.depth).all() and (fast.frame.rgb != full.frame.rgb).any()
