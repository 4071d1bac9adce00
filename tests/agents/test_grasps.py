import numpy as np
import pytest

from tidygym.agents.episode import Episode
from tidygym.agents.grasps import find_grasps
from tidygym.assets.layout import compute_resting_pose
from tidygym.assets.procedural.families import build_procedural_shape
from tidygym.cell import Cell
from tidygym.geometry import make_transform, transform_points
from tidygym.planning.shape_fitting import Cuboid, Cylinder, fit_primitives
from tidygym.skills import Skill


def make_point_cloud(category, index=0):
    shape = build_procedural_shape(category, "val", index)
    return transform_points(
        compute_resting_pose(shape, 0.1, 0, 0, make_transform(yaw=0.6)), shape.surface_samples[0]
    )


@pytest.mark.parametrize("index", range(4))
def test_fit_primitives_matches_object_geometry(index):
    pan_body, *handle_parts = fit_primitives(make_point_cloud("pan", index))
    assert isinstance(pan_body, Cylinder) and pan_body.is_hollow
    assert handle_parts and all(isinstance(part, Cuboid) for part in handle_parts)
    (jar,) = fit_primitives(make_point_cloud("jar", index))
    assert not jar.is_hollow
    assert 2 * jar.radius == pytest.approx(build_procedural_shape("jar", "val", index).size[0], abs=0.005)
    assert len(fit_primitives(make_point_cloud("box", index))) == 1
    assert len(fit_primitives(make_point_cloud("hammer", index))) >= 2


def test_find_grasps_filters_by_opening_and_reachability():
    cell = Cell(yaw=True)
    assert find_grasps(make_point_cloud("jar"), cell)
    assert not find_grasps(make_point_cloud("jar") + (2, 0, 0), cell)
    assert not find_grasps(make_point_cloud("book"), cell), "a flat book is wider than the maximum opening"
    assert not find_grasps(np.empty((0, 3)), cell)


@pytest.mark.parametrize("task", ["Rearrange", "Stow", "PickTool"])
def test_grasp_from_one_noisy_depth_image_lifts_object(make_env, task):
    env, lift_count = make_env(task, split="val", **({"count": 1} if task == "PickTool" else {})), 0
    for seed in range(15):
        episode = Episode(env, seed)
        world, index = episode.unwrapped_env.world, episode.unwrapped_env.goal.target_indices[0]
        camera, body = episode.unwrapped_env.get_camera(), world.scene.objects[index]
        view, support_height = camera.render_view(), body.collision_points[:, 2].min()
        frame = camera.measure_frame(view)
        points = frame.compute_world_points()[
            (view.ids == len(world.scene.fixtures) + 2 + index)[frame.depth > 0]
        ]
        for grasp in find_grasps(points, episode.unwrapped_env.cell, support_height)[:1]:
            episode.execute_skill(
                Skill("fetch", grasp.pose, grasp.pose.translate((0, 0, 0.15)), grasp.opening)
            )
            lift_count += (
                world.get_grasp_contacts(index) is not None
                and world.poses[index, 2, 3] > body.pose[2, 3] + 0.08
            )
        if lift_count == 13:
            break
    assert lift_count >= 13
