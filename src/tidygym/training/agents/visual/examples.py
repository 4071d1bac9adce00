"""Height maps and labels from oracle episodes, and their augmentation."""

import contextlib
import itertools
import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from tidygym.agents import oracle
from tidygym.agents.camera_agent import create_camera, create_goal_spec
from tidygym.agents.episode import Episode
from tidygym.agents.failures import AgentFailureError
from tidygym.agents.learned.height_map import HeightMapGrid, get_grid
from tidygym.agents.scripted.motions import park_robot
from tidygym.envs.env import TidyEnv
from tidygym.envs.registry import make_registered_env
from tidygym.geometry import Array, make_transform, transform_points
from tidygym.skills import Skill

PICK_POINT, BASE_POINT, PLACE_POINT, OPENING, YAWS = slice(0, 3), slice(3, 6), slice(6, 9), 9, slice(10, 12)
"""The columns of a move label: the fingertips at the pick, the object's base before and after the move, the gripper
opening, and the yaws at the pick and the place. Each point is a map column, a map row and a height."""
MAX_MOVES = 4
"""Each step has one label per object still to be moved, with its next pick and final place. Other rows are NaN."""
_MAX_SKILLS = 8
_GAIN_RANGE, _WHITE_BALANCE_RANGE = (0.55, 1.25), (0.88, 1.12)  # factors on all colour channels, and on each
_SHADING_CELL_COUNT = 9  # along each side of a map: patches of 8 cm, the size of a shadow
_MAX_SHADING, _MAX_COLOR_NOISE = 0.4, 0.05  # fractions of the brightness


@dataclass(frozen=True, eq=False)
class _Step:
    """The height `maps` and the object `poses` before `skill`, which is None once the oracle has finished."""

    maps: Array
    poses: Array
    skill: Skill | None


def record_demonstrations(env_id: str, options: dict[str, Any], seeds: range) -> dict[str, Array]:
    """Return `maps` and `moves` (N, MAX_MOVES, 12) for each step of the successful episodes, including the last."""
    maps, moves = [], []
    with make_registered_env(env_id, **options) as env:
        for seed in seeds:
            episode = Episode(env, seed, ignore_termination=True)
            steps = _record_steps(episode)
            if episode.info["is_success"] and steps[-1].skill is None:
                maps += [step.maps for step in steps]
                moves += _compute_labels(episode.unwrapped_env, steps)
    return {"maps": np.array(maps, np.uint8), "moves": np.array(moves, np.float32)}


def _record_steps(episode: Episode) -> list[_Step]:
    """Run the oracle, and park before each frame. It needs no safety monitor, which would triple the time."""
    env, camera, steps = episode.unwrapped_env, create_camera(episode), []
    goal = create_goal_spec(env, camera).image
    with contextlib.suppress(AgentFailureError):
        for _ in range(_MAX_SKILLS):
            skill = oracle.plan_next_skill(env.world, env.goal, episode.robot, uses_default_routes=True)
            maps = get_grid(env.cell).render_maps(camera.capture(), goal)
            steps.append(_Step(maps, env.world.poses.copy(), skill))
            if skill is None or not episode.execute_skill(skill):
                break
            park_robot(episode.robot)
    return steps


def _compute_labels(env: TidyEnv, steps: list[_Step]) -> list[Array]:
    executed_moves = []
    for step, next_step in itertools.pairwise(steps):
        poses_before, poses_after, skill = step.poses, next_step.poses, step.skill
        assert skill is not None
        object_index = np.linalg.norm((poses_after - poses_before)[:, :3, 3], axis=1).argmax()
        base_point = poses_before[object_index, :3, 3].copy()
        base_point[2] = transform_points(
            poses_before[object_index], env.world.scene.objects[object_index].shape.collision_points
        )[:, 2].min()
        start, end = skill.start, skill.end
        place_point = (
            end.position + end.rotation @ start.rotation.T @ (base_point - start.position) - (0, 0, 0.002)
        )
        points = get_grid(env.cell).project_points(np.array([start.position, base_point, place_point]))
        executed_moves.append(
            (object_index, [*points.ravel(), skill.opening, start.closing_yaw, end.closing_yaw])
        )
    labels = []
    for step_index in range(len(steps)):
        rows: dict[int, Array] = {}
        for object_index, move in executed_moves[step_index:]:
            row = rows.setdefault(object_index, np.array(move))
            row[PLACE_POINT], row[YAWS][1] = move[PLACE_POINT], row[YAWS][0] + np.diff(move[YAWS])[0]
        labels.append(np.array([*rows.values(), *[[np.nan] * 12] * MAX_MOVES][:MAX_MOVES]))
    return labels


def augment_example(
    maps: Array, moves: Array, grid: HeightMapGrid, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Mirror and translate `maps`, change their colours, and rotate a top-down map. Labels stay within the map."""
    size, mirror_sign = grid.shape[::-1], rng.choice([-1, 1])
    center, augmented_moves = (np.array(size) - 1) / 2, moves.copy()
    points = moves[:, : PLACE_POINT.stop].reshape(-1, 3).copy()
    for is_last_attempt in (False, False, True):
        angle = (rng.integers(4) if is_last_attempt else rng.uniform(0, 4)) * math.pi / 2 * grid.is_top_view
        linear = make_transform(yaw=angle)[:2, :2] * (mirror_sign, 1)
        translation = rng.integers(-3, 4, 2) * (not is_last_attempt)
        matrix = np.column_stack([linear, center + translation - linear @ center])
        pixels = points[:, :2] @ linear.T + matrix[:, 2]
        if not (np.abs(pixels - center) > center).any():
            break
    points[:, :2] = pixels
    augmented_moves[:, : PLACE_POINT.stop] = points.reshape(len(moves), -1)
    augmented_moves[:, YAWS] = mirror_sign * moves[:, YAWS] + angle
    warped_maps = cv2.warpAffine(maps, matrix, size, flags=cv2.INTER_NEAREST)
    return _randomise_colors(warped_maps, rng), augmented_moves


def _randomise_colors(maps: Array, rng: np.random.Generator) -> Array:
    """Change the channel order, exposure and white balance of both layers alike, and the shading and noise of each."""
    gains = rng.uniform(*_GAIN_RANGE) * rng.uniform(*_WHITE_BALANCE_RANGE, 3)
    shading, noise = _MAX_SHADING * rng.random(), _MAX_COLOR_NOISE * rng.random()
    order, planes = 1 + rng.permutation(3), cv2.split(maps)
    results = []
    for layer in (planes[:4], planes[4:]):
        patches = 1 - shading * rng.random((_SHADING_CELL_COUNT,) * 2, np.float32) ** 4
        factors = cv2.resize(patches, maps.shape[1::-1]) * (layer[0] > 0)
        factors *= 1 + noise * (2 * rng.random(factors.shape, np.float32) - 1)
        colors = (
            cv2.convertScaleAbs(layer[k] * factors, alpha=gain) for k, gain in zip(order, gains, strict=True)
        )
        results += [layer[0], *colors]
    return cv2.merge(results)
