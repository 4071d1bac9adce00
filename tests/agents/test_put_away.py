from dataclasses import replace

import numpy as np
import pytest

from tidygym.agents.episode import Episode
from tidygym.agents.episode_loop import run_episode
from tidygym.agents.oracle import plan_next_skill
from tidygym.errors import InputError
from tidygym.geometry import transform_points
from tidygym.goal import At, Goal, JointAt, get_current_scene

DRAWER_URDF = """<robot name="chest">
  <link name="base">{base}</link>
  <link name="drawer">{drawer}</link>
  <joint name="slide" type="prismatic"><parent link="base"/><child link="drawer"/><axis xyz="0 -1 0"/>
    <limit lower="0" upper="0.3" effort="1" velocity="1"/></joint>
</robot>"""


def format_boxes(*bounds):
    return "".join(
        '<{tag}><origin xyz="{} {} {}"/><geometry><box size="{} {} {}"/></geometry></{tag}>'.format(
            *np.add(low, high) / 2, *np.subtract(high, low), tag=tag
        )
        for low, high in bounds
        for tag in ("visual", "collision")
    )


def write_chest(path, has_handle):
    sides = [((x, -0.2, 0), (x + 0.02, 0.2, 0.2)) for x in (-0.24, 0.22)]
    boards = [((-0.24, -0.2, z), (0.24, 0.2, z + 0.02)) for z in (0, 0.2)]
    walls = [((x, -0.2, 0.03), (x + 0.01, 0.17, 0.15)) for x in (-0.21, 0.2)]
    ends = [((-0.24, -0.222, 0.01), (0.24, -0.202, 0.21)), ((-0.21, 0.16, 0.03), (0.21, 0.17, 0.15))]
    handles = [((-0.015, -0.255, 0.1), (0.015, -0.222, 0.13))] * has_handle
    drawer = format_boxes(*walls, *ends, ((-0.21, -0.202, 0.025), (0.21, 0.17, 0.035)), *handles)
    base = format_boxes(*sides, *boards, ((-0.24, 0.18, 0), (0.24, 0.2, 0.2)))
    path.write_text(DRAWER_URDF.format(base=base, drawer=drawer))
    return path


def find_seed(env, joint_name):
    """Return the first seed whose furniture has only joints of the kind `joint_name`."""
    for seed in range(100):
        env.reset(seed=seed)
        if all(joint.name.rpartition("_")[0] == joint_name for joint in env.unwrapped.world.scene.joints):
            return seed
    raise AssertionError(f"no furniture with only a {joint_name}")


@pytest.mark.parametrize("joint_name", ["door", "sliding_door", "flap", "drawer"])
def test_oracle_opens_stows_and_closes(make_env, joint_name):
    env = make_env("PutAway")
    episode = run_episode(env, "oracle", find_seed(env, joint_name))
    assert episode.info["is_success"]
    assert episode.skills[0].kind == episode.skills[-1].kind == "actuate"


def test_oracle_succeeds_with_primitive_control(make_env):
    env = make_env("PutAway", control="primitive")
    assert run_episode(env, "oracle", find_seed(env, "drawer")).info["is_success"]


def test_scripted_agent_infers_a_hinge(make_env):
    env = make_env("PutAway")
    assert run_episode(env, "scripted", find_seed(env, "door")).info["is_success"]


def test_open_drawer_moves_its_observations_and_disturbs_no_contents(make_env):
    env = make_env("PutAway")
    episode, unwrapped = Episode(env, find_seed(env, "drawer")), env.unwrapped
    initial_observation, world = episode.observation, unwrapped.world
    assert episode.execute_skill(plan_next_skill(world, unwrapped.goal, episode.robot))
    index = world.fixture_joint_positions.argmax()
    travel = world.fixture_joint_positions[index]
    assert travel > 0.2 and world.scene.poses[1, 1, 3] - world.poses[1, 1, 3] > 0.2
    assert episode.info["disturbed"] == 0 and not JointAt(index).is_satisfied(world)
    change = episode.observation["joints"][index] - initial_observation["joints"][index]
    assert np.allclose(change[[9, 14]], (travel, -travel), atol=1e-5)
    assert np.isclose((initial_observation["volumes"] - episode.observation["volumes"])[:, 1].sum(), travel)


def test_oracle_opens_a_drawer_to_take_an_object_out(make_env, tmp_path):
    env = make_env("PutAway", furniture=write_chest(tmp_path / "chest.urdf", has_handle=True))
    episode, unwrapped = Episode(env, 0, ignore_termination=True), env.unwrapped
    snapshot, scene = unwrapped.snapshot(), unwrapped.world.scene
    volume, poses = scene.enclosed_volumes[0], scene.poses.copy()
    floor_position = transform_points(volume.pose, volume.size * (0, -0.3, -0.5))
    poses[0, :3, 3] = floor_position + (0, 0, poses[0, 2, 3])
    goal = Goal([At(0, scene.poses[0, :3, 3]), JointAt(0)])
    unwrapped.restore(
        replace(snapshot, goal=goal, physics_state=replace(snapshot.physics_state, poses=poses))
    )
    episode.reset_robot()
    for _ in range(3):
        episode.execute_skill(plan_next_skill(unwrapped.world, goal, episode.robot))
    assert [skill.kind for skill in episode.skills] == ["actuate", "transfer", "actuate"]
    assert all(condition.is_satisfied(unwrapped.world) for condition in goal.conditions)
    assert np.allclose(get_current_scene(unwrapped.world).joint_positions, 0, atol=0.01)


def test_unusable_furniture_and_robot_are_refused(make_env, tmp_path):
    with pytest.raises(InputError, match=r"chest\.urdf has no door or drawer within reach"):
        make_env("PutAway", furniture=write_chest(tmp_path / "chest.urdf", has_handle=False)).reset(seed=0)
    with pytest.raises(InputError, match="three-axis wrist"):
        make_env("PutAway", robot="irb360").reset(seed=0)
