"""Steps with random actions, resets, and vector environments."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import tidygym
from suite import SEED, Case, Work, as_unit_work, scale_image_size
from suite.meshes import write_mesh_file
from tidygym.assets import stage
from tidygym.assets.catalog import Catalog
from tidygym.assets.layout import Area
from tidygym.cell import Cell
from tidygym.envs.task import Task
from tidygym.goal import At, Goal
from tidygym.scene import Body, Scene

TASKS = tuple(env_id.removeprefix("tidygym/").removesuffix("-v0") for env_id in tidygym.ENV_IDS.values())
MODES = {
    "state": {},
    "depth": {"obs_mode": "depth"},
    "rgbd": {"obs_mode": "rgbd"},
    "perception": {"obs_mode": "perception"},
    "perception, truth": {"obs_mode": "perception", "perception": "truth"},
}


@dataclass(frozen=True)
class Crowd(Task):
    """A user's task with more objects than any built-in task."""

    count: int = 6
    max_objects = 60

    def sample(self, rng: np.random.Generator, cell: Cell, catalog: Catalog) -> tuple[Scene, Goal]:
        area, max_size = Area(*cell.work_box), np.array([0.045, 0.045, 0.1])
        shapes = [catalog.object(rng, ("box", "bottle", "jar"), max_size) for _ in range(self.count)]
        objects = [Body(shape, area.place(shape, rng, 0.005, max_attempts=30)) for shape in shapes]
        return Scene(stage.room(cell), objects, stage.camera_pose(cell)), Goal([At(0, np.ones(3))])


tidygym.register("tidygym/Crowd-v0", Crowd, 200)


def make_env(task: str, options: dict[str, Any]) -> gym.Env[Any, Any]:
    env = gym.make(f"tidygym/{task}-v0", split="test", **options)
    env.reset(seed=SEED)
    return env


def prepare_steps(task: str, options: dict[str, Any]) -> Work:
    """Return one step as work, with a reset at least every 100 steps so that a short run covers several scenes."""
    env, rng, count = make_env(task, options), np.random.default_rng(SEED), itertools.count(1)
    actions = itertools.cycle(rng.uniform(-1, 1, (5003, *env.action_space.shape)).astype(np.float32))

    def step() -> None:
        _, _, terminated, truncated, _ = env.step(next(actions))
        if next(count) % 100 == 0 or terminated or truncated:
            env.reset()

    return as_unit_work(step)


def prepare_image_steps(task: str, options: dict[str, Any], scale: int) -> Work:
    return prepare_steps(task, options | {"image_size": scale_image_size((128, 128), scale)})


def prepare_vector_steps(mode: str, options: dict[str, Any], scale: int) -> Work:
    envs = gym.make_vec("tidygym/PickPlace-v0", 2 * scale, mode, **options)
    envs.reset(seed=SEED)
    envs.action_space.seed(SEED)
    return as_unit_work(lambda: envs.step(envs.action_space.sample()))


def iter_cases(directory: Path) -> Iterator[Case]:
    for task, (mode, options) in itertools.product(TASKS, MODES.items()):
        for control in ("cartesian", "joint", "primitive"):
            scaled_quantity = "pixels" * (mode in ("depth", "rgbd"))
            yield Case(
                f"step {task}, {mode}, {control}",
                partial(prepare_image_steps, task, options | {"control": control}),
                scaled_quantity,
            )
        yield Case(f"reset {task}, {mode}", lambda _, t=task, o=options: as_unit_work(make_env(t, o).reset))
    for mode in ("state", "rgbd"):
        options = MODES[mode]

        def get_furniture_options(scale: int, options: dict[str, Any] = options) -> dict[str, Any]:
            return options | {"furniture": write_mesh_file(directory, "bookshelf", 20_000 * scale, ".stl")}

        yield Case(
            f"step 6 objects, {mode}",
            lambda n, o=options: prepare_steps("Crowd", o | {"count": 6 * n}),
            "objects",
        )
        yield Case(
            f"reset 6 objects, {mode}",
            lambda n, o=options: as_unit_work(make_env("Crowd", o | {"count": 6 * n}).reset),
            "objects",
        )
        yield Case(
            f"step Stow in a mesh, {mode}",
            lambda n, s=get_furniture_options: prepare_steps("Stow", s(n)),
            "triangles",
        )
        yield Case(
            f"reset Stow in a mesh, {mode}",
            lambda n, s=get_furniture_options: as_unit_work(make_env("Stow", s(n)).reset),
            "triangles",
        )
        for vectorization_mode in ("sync", "async"):
            yield Case(
                f"step 2 of PickPlace, {mode}, {vectorization_mode}",
                partial(prepare_vector_steps, vectorization_mode, options),
                "environments",
            )
    for name, options in (("state", {}), ("rgbd", MODES["rgbd"])):

        def get_object_options(scale: int, options: dict[str, Any] = options) -> dict[str, Any]:
            return options | {"objects": write_mesh_file(directory, "bottle", 15_000 * scale, ".stl")}

        yield Case(
            f"step Rearrange of meshes, {name}",
            lambda n, o=get_object_options: prepare_steps("Rearrange", o(n)),
            "triangles",
        )
        yield Case(
            f"reset Rearrange of meshes, {name}",
            lambda n, o=get_object_options: as_unit_work(make_env("Rearrange", o(n)).reset),
            "triangles",
        )
