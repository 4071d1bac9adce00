import subprocess
import sys

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from tidygym.agents.episode_loop import run_episode
from tidygym.perception.objects import ObjectDetector

EXPECTED_KEYS = {
    "Reach": set(),
    "PickPlace": {"objects"},
    "Stow": {"volumes", "objects"},
    "Rearrange": {"objects", "moves"},
    "Unshelve": {"objects", "groups"},
    "PickTool": {"objects"},
    "PutAway": {"volumes", "objects"},
}


def get_valid_rows(observation, name):
    return observation[name][observation[f"{name}_mask"] > 0]


def get_detected_and_true_observations(make_env, task, seed):
    return [
        make_env(task, obs_mode="perception", perception=source, split="val").reset(seed=seed)[0]
        for source in ("detected", "truth")
    ]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("task", EXPECTED_KEYS)
def test_both_sources_provide_the_task_perception_keys(make_env, task):
    detector_env, ground_truth_env = (
        make_env(task, obs_mode="perception", perception=source) for source in ("detected", "truth")
    )
    assert detector_env.observation_space == ground_truth_env.observation_space
    keys = set(ground_truth_env.observation_space.keys())
    assert {key.removesuffix("_mask") for key in keys if key.endswith("_mask")} == EXPECTED_KEYS[task]
    assert not keys & {"depth", "rgb", "goal_rgb", "achieved_goal"}
    for env in (detector_env, ground_truth_env):
        check_env(env.unwrapped, skip_render_check=True)


@pytest.mark.parametrize("task", ["Rearrange", "PickTool"])
def test_detected_objects_match_ground_truth(make_env, task):
    actual, expected = (
        get_valid_rows(observation, "objects")
        for observation in get_detected_and_true_observations(make_env, task, 2)
    )
    matches = actual[np.linalg.norm(expected[:, None, :3] - actual[:, :3], axis=2).argmin(axis=1)]
    assert np.median(np.abs(matches - expected)[:, [0, 1, 2, 3, 4, 5, 9, 10, 11]], axis=0).max() < 0.02
    assert (matches[:, 8] == expected[:, 8]).mean() >= 0.8


def test_detected_moves_groups_and_volumes_match_ground_truth(make_env):
    def extract_moves(observation):
        return sorted(
            (*observation["objects"][int(row[0]), :2].tolist(), row[1], *row[3:5])
            for row in get_valid_rows(observation, "moves")
            if row[1] != 3
        )

    actual, expected = map(extract_moves, get_detected_and_true_observations(make_env, "Rearrange", 2))
    assert np.array(actual) == pytest.approx(np.array(expected), abs=0.03)
    actual, expected = (
        get_valid_rows(observation, "groups")
        for observation in get_detected_and_true_observations(make_env, "Unshelve", 1)
    )
    assert actual[0, 6] == expected[0, 6] and actual[0, :3] == pytest.approx(expected[0, :3], abs=0.06)
    actual, expected = (
        get_valid_rows(observation, "volumes")
        for observation in get_detected_and_true_observations(make_env, "Stow", 2)
    )
    assert actual[0, [0, 2]] == pytest.approx(expected[0, [0, 2]], abs=0.04)


def test_ground_truth_source_imports_no_detector_dependency():
    code = (
        "import sys, gymnasium, tidygym;"
        "gymnasium.make('tidygym/Rearrange-v0', obs_mode='perception', perception='truth').reset(seed=0);"
        "assert not {'onnxruntime', 'cv2', 'torch'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_network_runs_only_on_changes_and_follows_a_carried_object(make_env, monkeypatch):
    actions = run_episode(make_env("PickPlace"), "oracle", 1).actions[:32]
    env, pixel_counts = make_env("PickPlace", obs_mode="perception").unwrapped, []
    initial_objects = env.reset(seed=1)[0]["objects"]
    find_candidates = ObjectDetector.find_candidates

    def count_pixels(detector, frame):
        pixel_counts.append(frame.depth.size)
        return find_candidates(detector, frame)

    monkeypatch.setattr(ObjectDetector, "find_candidates", count_pixels)
    for _ in range(3):
        assert np.array_equal(env.step(np.array([0, 0, 0, 1.0]))[0]["objects"], initial_objects)
    assert not pixel_counts
    errors = []
    for action in actions:
        centers = get_valid_rows(env.step(action)[0], "objects")[:, :3]
        errors.append(np.linalg.norm(centers - env.world.poses[0, :3, 3], axis=1).min())
    # The network sometimes adds the fingers to the mask, in whole frames too.
    assert np.median(errors) < 0.01 and max(errors) < 0.045
    assert np.linalg.norm(env.world.poses[0, :3, 3] - initial_objects[0, :3]) > 0.04
    assert 0 < sum(pixel_counts) < 0.2 * len(actions) * 640 * 480
