import numpy as np
import pytest
import trimesh

from tidygym.agents.episode import Episode
from tidygym.agents.episode_loop import run_episode
from tidygym.assets.materials import Material
from tidygym.assets.procedural.builder import Builder
from tidygym.evaluation.success_rate import compute_wilson_interval, evaluate_agent
from tidygym.skills import Skill

PATTERNS = ["shelved", "stacked", "displayed"]
# Task, options, and the success rates in docs/benchmarks.md without and with domain randomisation.
BENCHMARKS = [
    ("Reach", {}, 1.0, 1.0),
    ("PickPlace", {}, 1.0, 0.975),
    ("Stow", {}, 0.995, 0.995),
    ("Rearrange", {}, 0.99, 0.99),
    ("PickTool", {}, 1.0, 1.0),
    ("Unshelve", {"pattern": "shelved"}, 0.995, 0.925),
    ("Unshelve", {"pattern": "stacked"}, 1.0, 0.945),
    ("Unshelve", {"pattern": "displayed"}, 0.985, 0.935),
]
CASES = [(task, options, rate) for task, options, rate, _ in BENCHMARKS]
RANDOMISED_CASES = [(task, options, rate) for task, options, _, rate in BENCHMARKS]


def count_successes(env, agent, episode_count):
    return sum(run_episode(env, agent, seed).info["is_success"] for seed in range(episode_count))


@pytest.mark.parametrize(("task", "options", "expected_rate"), CASES)
def test_oracle_succeeds(make_env, assert_success_rate, task, options, expected_rate):
    """The test with domain randomisation runs more seeds of the same scenes."""
    episode_count = 5 if expected_rate >= 0.99 else 3  # the most at which the binomial test allows no failure
    assert_success_rate(make_env(task, split="val", **options), "oracle", episode_count, expected_rate)


@pytest.mark.parametrize("control", ["joint", "primitive"])
@pytest.mark.parametrize(("task", "options", "expected_rate"), CASES)
def test_oracle_succeeds_with_joint_and_primitive_control(
    make_env, assert_success_rate, task, options, expected_rate, control
):
    assert_success_rate(make_env(task, split="val", control=control, **options), "oracle", 3, expected_rate)


@pytest.mark.parametrize(("task", "options", "expected_rate"), RANDOMISED_CASES)
def test_oracle_succeeds_with_domain_randomisation(
    make_env, assert_success_rate, task, options, expected_rate
):
    assert_success_rate(make_env(task, split="val", randomise=True, **options), "oracle", 10, expected_rate)


@pytest.mark.parametrize("agent", ["idle", "random"])
@pytest.mark.parametrize("task", ["Stow", "Rearrange", "Unshelve", "PickTool"])
def test_idle_and_random_agents_fail(make_env, task, agent):
    assert count_successes(make_env(task), agent, 3) == 0


@pytest.mark.parametrize("pattern", PATTERNS)
def test_direct_grasp_fails_to_extract_book(make_env, pattern):
    env = make_env("Unshelve", pattern=pattern)
    for seed in range(10):
        episode = Episode(env, seed)
        book = episode.unwrapped_env.world.scene.objects[episode.unwrapped_env.goal.target_indices[0]]
        low, high = book.collision_points.min(axis=0), book.collision_points.max(axis=0)
        start = episode.unwrapped_env.cell.make_pose(
            np.array([book.pose[0, 3], low[1] + 0.04, book.pose[2, 3]]),
            [np.pi / 2 * (pattern == "stacked")],
        )
        episode.execute_skill(
            Skill(
                "fetch",
                start,
                start.translate((0, 0.32 - high[1], 0.006)),
                min(book.shape.size[2] + 0.01, 0.085),
            )
        )
        assert not episode.info["is_success"]


@pytest.mark.parametrize("robot", ["delta_x1", "taarlab", "irb360"])
def test_oracle_solves_pick_place_with_each_robot_preset(make_env, robot):
    assert count_successes(make_env("PickPlace", robot=robot), "oracle", 4) == 4


@pytest.mark.parametrize(
    ("file_name", "expected_rate"), [("bookcase.stl", 1.0), ("IAIKitchenCabinet4W100.obj", 0.98)]
)
def test_oracle_solves_stow_with_imported_furniture(
    make_env, assert_success_rate, real_data_directory, file_name, expected_rate
):
    env = make_env("Stow", furniture=real_data_directory / "furniture" / file_name)
    assert_success_rate(env, "oracle", 5, expected_rate)


@pytest.mark.parametrize("task", ["Stow", "Rearrange", "PickTool"])
def test_oracle_succeeds_with_imported_objects(make_env, real_data_directory, task):
    # Stow's only target here is a 16 cm cracker box, which sags in the horizontal gripper in some transfers.
    env = make_env(task, objects=real_data_directory / "objects", **({"count": 1} if task == "Stow" else {}))
    assert count_successes(env, "oracle", 5) >= 4
    assert all(
        env.unwrapped.world.scene.objects[index].shape.hulls for index in env.unwrapped.goal.target_indices
    )


def test_evaluation_is_independent_of_job_count():
    serial, parallel = (evaluate_agent("tidygym/Reach-v0", "random", 30, 7, jobs) for jobs in (1, 2))
    assert serial == parallel and len(serial["failures"]) == round(30 * (1 - serial["success_rate"]))


@pytest.mark.parametrize(
    ("success_count", "expected"), [(0, (0.0, 0.0188)), (190, (0.9104, 0.9726)), (200, (0.9812, 1.0))]
)
def test_wilson_interval_matches_reference_values(success_count, expected):
    assert compute_wilson_interval(success_count, 200) == pytest.approx(expected, abs=1e-4)


def test_oracle_solves_stow_in_minimum_size_compartment(make_env, tmp_path):
    builder, material, inner, outer = Builder(), Material(99, 99, 99), (-0.1005, 0.1005), (-0.12, 0.12)
    for x, z in (
        ((-0.12, inner[0]), (0, 0.53)),
        ((inner[1], 0.12), (0, 0.53)),
        (outer, (0, 0.3)),
        (outer, (0.501, 0.53)),
    ):
        builder.add_aligned_box(x, inner, z, material)
    builder.add_aligned_box(outer, (inner[1], 0.12), (0, 0.53), material)
    trimesh.Trimesh(builder.build_mesh().vertices, builder.build_mesh().faces).export(
        tmp_path / "compartment.stl"
    )
    assert count_successes(make_env("Stow", furniture=tmp_path / "compartment.stl"), "oracle", 10) >= 8
