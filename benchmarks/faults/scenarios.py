"""Random faults, and their injection into an emulated cell."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from tidygym.assets.materials import Material
from tidygym.assets.procedural.builder import Builder
from tidygym.camera import Frame
from tidygym.geometry import Array, Box, make_transform
from tidygym.scene import Body
from tidygym.sim2real.emulation.plant import Plant

SETUPS = (
    ("shelf", "scripted"),
    ("table", "scripted"),
    ("shelf", "visual"),
    ("table", "visual"),
    ("taarlab", "scripted"),
    ("delta_x1", "scripted"),
    ("delta6", "scripted"),
)
MAGNITUDE_RANGES = {
    "none": (0, 0),
    "obstacle": (0.6, 1.4),  # height, relative to that of the parked fingertips
    "interruption": (0, 0),
    "camera_shift": (0.01, 0.06),  # m
    "camera_rotation": (1, 10),  # degrees
    "depth_scale": (0.93, 1.07),
    "freeze": (0, 0),
    "camera_unplug": (0, 0),
    "stall": (0, 0),
    "lost_object": (0, 0),
    "furniture_shift": (0.03, 0.1),  # m towards the robot
    "marker_offset": (0.02, 0.04),  # m of error during a calibration that precedes the run
    "second_process": (0, 0),
}
_OBSTACLE_CLEARANCE = 0.07  # m from the robot and the objects when an obstacle is set down


@dataclass(frozen=True)
class Scenario:
    """`fault` occurs once `move_number` moves have ended. With 0, it is present from the start."""

    cell_name: str
    agent: str
    seed: int
    fault: str
    magnitude: float = 0.0
    move_number: int = 0
    split: str = "train"
    position: tuple[float, float] | None = None
    """Of an obstacle. By default it is random."""


def sample_scenario(seed: int) -> Scenario:
    """A quarter of the scenarios have no fault."""
    rng, (cell_name, agent) = np.random.default_rng(seed), SETUPS[seed % len(SETUPS)]
    has_furniture = cell_name in ("shelf", "delta6")
    faults = [fault for fault in list(MAGNITUDE_RANGES)[1:] if has_furniture or fault != "furniture_shift"]
    fault = "none" if rng.random() < 0.25 else str(rng.choice([*faults, "obstacle", "interruption"]))
    may_be_initial = fault not in ("interruption", "stall", "lost_object", "second_process")
    is_initial = fault in ("none", "furniture_shift", "marker_offset") or (
        may_be_initial and rng.random() < 0.5
    )
    move_number, magnitude = (
        0 if is_initial else int(rng.integers(2, 20)),
        rng.uniform(*MAGNITUDE_RANGES[fault]),
    )
    return Scenario(
        cell_name, agent, seed, fault, magnitude, move_number, "test" if seed >= 100_000 else "train"
    )


def _change_scene(plant: Plant, **changes: Any) -> None:
    env = plant.episode.unwrapped_env
    snapshot = env.snapshot()
    poses = changes.pop("poses", snapshot.physics_state.poses)
    state = replace(snapshot.physics_state, poses=poses)
    env.restore(replace(snapshot, scene=replace(snapshot.scene, **changes), physics_state=state))


def add_obstacle(plant: Plant, scenario: Scenario, rng: np.random.Generator) -> None:
    """Fix a post to the table, where it touches nothing."""
    world, cell = plant.episode.unwrapped_env.world, plant.cell
    low, high = cell.work_box[:, :2]
    high = np.minimum(high, (math.inf, (cell.furniture_distance or math.inf) - 0.05))
    size = np.append(rng.uniform(0.03, 0.08, 2), scenario.magnitude * cell.home_pose.position[2])
    occupied_points = np.concatenate(
        [
            replace(body, pose=pose).collision_points
            for body, pose in zip(world.scene.objects, world.poses, strict=True)
        ]
        + [np.linspace(world.tip_position, world.joint_positions[:3], 20)]
    )
    pose = cell.compute_pose(world.joint_positions)
    for _ in range(100):
        box = Box(np.append(scenario.position or rng.uniform(low, high), size[2] / 2), size)
        is_clear = not box.contains_points(occupied_points, _OBSTACLE_CLEARANCE).any()
        if scenario.position or (
            is_clear and cell.is_reachable(pose, cell.pack_obstacles(box.pose[None], size[None] / 2))
        ):
            builder = Builder()
            builder.add_box(box.center, size, Material(60, 110, 200))
            *others, last = world.scene.fixtures
            return _change_scene(
                plant, fixtures=[*others, Body(builder.build_fixture("post", "post"), np.eye(4)), last]
            )
    return None


def _move_camera(plant: Plant, scenario: Scenario, rng: np.random.Generator) -> None:
    direction, offset = Rotation.random(rng=rng).apply((1, 0, 0)), np.eye(4)
    if scenario.fault == "camera_shift":
        offset[:3, 3] = scenario.magnitude * direction
    else:
        offset[:3, :3] = Rotation.from_rotvec(scenario.magnitude * direction, degrees=True).as_matrix()
    _change_scene(plant, world_from_camera=plant.camera.world_from_camera @ offset)


def _shift_furniture(plant: Plant, scenario: Scenario, _: np.random.Generator) -> None:
    """Move the whole scene, including the table, except the camera."""
    env, shift = plant.episode.unwrapped_env, make_transform((0, -scenario.magnitude, 0))
    fixtures = [replace(body, pose=shift @ body.pose) for body in env.world.scene.fixtures]
    objects = [replace(body, pose=shift @ body.pose) for body in env.world.scene.objects]
    _change_scene(plant, fixtures=fixtures, objects=objects, poses=shift @ env.world.poses)
    conditions = [replace(condition, volumes=env.world.scene.volumes) for condition in env.goal.conditions]
    env.restore(replace(env.snapshot(), goal=replace(env.goal, conditions=conditions)))


def _remove_object(plant: Plant, _: Scenario, rng: np.random.Generator) -> None:
    """Put an object that has a goal on the floor."""
    env = plant.episode.unwrapped_env
    poses: Array = env.world.poses.copy()
    poses[rng.choice(env.goal.target_indices), :3, 3] = 1.5, -1.5, -0.1
    _change_scene(plant, poses=poses)


_SCENE_FAULTS: dict[str, Callable[[Plant, Scenario, np.random.Generator], None]] = {
    "obstacle": add_obstacle,
    "camera_shift": _move_camera,
    "camera_rotation": _move_camera,
    "furniture_shift": _shift_furniture,
    "lost_object": _remove_object,
}


def schedule_fault(plant: Plant, scenario: Scenario) -> None:
    """The scene and the camera change while the robot is at rest, before the next capture."""
    capture, fault, pending_faults = plant.capture, scenario.fault, [_SCENE_FAULTS.get(scenario.fault)]
    if fault in ("interruption", "stall", "freeze"):
        plant.faults.move_number_by_kind[{"interruption": "refuse"}.get(fault, fault)] = scenario.move_number

    def capture_with_fault() -> Frame:
        if plant.faults.move_count < scenario.move_number:
            return capture()
        if fault == "camera_unplug":
            raise ConnectionError
        if pending_faults and (apply_fault := pending_faults.pop()):
            apply_fault(plant, scenario, np.random.default_rng([scenario.seed, 1]))
        frame = capture()
        return replace(frame, depth=frame.depth * scenario.magnitude) if fault == "depth_scale" else frame

    vars(plant)["capture"] = capture_with_fault
