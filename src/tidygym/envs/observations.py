"""Observation spaces and observations of each `obs_mode`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from tidygym.cell import Cell
from tidygym.envs.camera_rig import create_image_space
from tidygym.envs.goal_observations import Observation
from tidygym.envs.joint_observations import JOINT_ROW_SIZE, encode_joints, encode_volumes
from tidygym.envs.perception_observations import PerceptionObserver, get_perception_shapes
from tidygym.envs.row_encoding import MAX_ABS_VALUE, MAX_VOLUMES, encode_category
from tidygym.envs.rule_observations import RULE_ROW_SIZE
from tidygym.envs.sim_camera import SimCamera
from tidygym.envs.task import GoalModality, Task
from tidygym.geometry import Array, convert_matrix_to_pose
from tidygym.goal import At, Fetched, Goal, Seated, Stowed, get_current_scene
from tidygym.instructions import MAX_RULES
from tidygym.physics.world import World
from tidygym.render.sensor import Sensor
from tidygym.shape import GOAL_CATEGORIES
from tidygym.target_poses import sample_condition_poses

OBS_MODES = ("state", "depth", "rgb", "rgbd", "perception")
RELATIONS = ("stay", "at", "on", "in", "stow", "fetch")
_OBJECT_ROW_SIZE, _GOAL_ROW_SIZE = 17, 9
_OBJECT_STATE_SIZE = 16  # with a position goal: the pose, the twist, and the offset from the fingertips
_GOAL_IMAGE_KINDS = {"depth": ("rgb", "depth"), "rgb": ("rgb",), "rgbd": ("rgb", "depth")}


def create_observation_space(
    task: Task,
    cell: Cell,
    obs_mode: str,
    image_size: tuple[int, int],
    sensor: Sensor,
    image_spaces: dict[str, spaces.Box],
) -> spaces.Space[Any]:
    max_objects = task.max_objects
    robot_state_size = 2 * (4 + len(cell.wrist.axis_indices))
    subspaces = {"observation": _create_box_space(robot_state_size)}
    if obs_mode == "state" and task.hint == "position":
        subspaces = {
            "observation": _create_box_space(robot_state_size + _OBJECT_STATE_SIZE * max_objects),
            "achieved_goal": _create_box_space(3),
            "desired_goal": _create_box_space(3),
        }
    elif obs_mode == "state":
        subspaces |= {
            "objects": _create_box_space(max_objects, _OBJECT_ROW_SIZE),
            "goals": _create_box_space(max_objects, _GOAL_ROW_SIZE),
            "mask": _create_box_space(max_objects, low=0, high=1),
        }
        subspaces |= {"volumes": _create_box_space(MAX_VOLUMES, 7)} if cell.has_furniture else {}
        subspaces |= {"joints": _create_box_space(task.max_joints, JOINT_ROW_SIZE)} if task.max_joints else {}
    else:
        subspaces |= image_spaces
        for name, shape in get_perception_shapes(task).items() if obs_mode == "perception" else ():
            subspaces |= {
                name: _create_box_space(*shape),
                f"{name}_mask": _create_box_space(shape[0], low=0, high=1),
            }
        goal_spaces: dict[GoalModality | None, dict[str, spaces.Box]] = {
            "position": {"desired_goal": _create_box_space(3)},
            "picture": {
                f"goal_{kind}": create_image_space(kind, image_size, sensor)
                for kind in _GOAL_IMAGE_KINDS.get(obs_mode, ())
            },
            "region": {"goal_region": _create_box_space(4)},
            "category": {"goal_category": _create_box_space(len(GOAL_CATEGORIES), low=0, high=1)},
            "pixel": {"goal_point": _create_box_space(3)}
            if obs_mode == "perception"
            else {"goal_pixel": _create_box_space(2, low=0, high=max(image_size))},
        }
        subspaces |= goal_spaces.get(task.hint, {})
    if task.hint == "instruction":
        subspaces["goal_rules"] = _create_box_space(MAX_RULES, RULE_ROW_SIZE)
    return spaces.Dict(dict(subspaces))


def _create_box_space(*shape: int, low: float = -MAX_ABS_VALUE, high: float = MAX_ABS_VALUE) -> spaces.Box:
    return spaces.Box(low, high, shape, np.float32)


class Observer:
    """Builds the observations of one episode. Entries that are constant during it are computed once."""

    def __init__(
        self,
        task: Task,
        obs_mode: str,
        world: World,
        goal: Goal,
        camera: SimCamera | None,
        goal_observation: Observation,
        capture_images: Callable[[], Observation],
    ) -> None:
        self._task = task
        self._obs_mode = obs_mode
        self._world = world
        self._goal = goal
        self._capture_images = capture_images
        self._wrist_indices = [
            -1 if index < 0 else 3 + index for index in world.cell.wrist.axis_indices.values()
        ]
        self._constant_entries = {
            key: value for key, value in goal_observation.items() if (obs_mode, key) != ("rgb", "goal_depth")
        }
        self._furniture_key: bytes | None = None
        self._furniture_entries: Observation = {}
        self._perception_observer = (
            PerceptionObserver(task, world, goal, camera) if obs_mode == "perception" else None
        )
        if obs_mode == "state" and task.hint != "position":
            self._object_template, state_entries = _build_constant_state(task, world, goal)
            self._constant_entries = state_entries | {
                key: value for key, value in goal_observation.items() if key == "goal_rules"
            }

    def __call__(self) -> Observation:
        world = self._world
        positions, velocities = (
            [*world.joint_positions.tolist(), 0.0],
            [*world.joint_velocities.tolist(), 0.0],
        )
        state_vector = [
            *world.tip_position.tolist(),
            *[positions[index] for index in self._wrist_indices],
            positions[-3] + positions[-2],
            *velocities[:3],
            *[velocities[index] for index in self._wrist_indices],
            velocities[-3] + velocities[-2],
        ]
        observation = {key: value.copy() for key, value in self._constant_entries.items()}
        if self._perception_observer:
            observation |= self._perception_observer()
        elif self._obs_mode != "state":
            observation |= self._capture_images()
        elif self._task.hint == "position":
            object_index = self._goal.conditions[0].object_index
            poses = world.quaternion_poses
            for pose, twist in zip(poses.tolist(), world.twists.tolist(), strict=True):
                state_vector += [
                    *pose,
                    *twist,
                    pose[0] - state_vector[0],
                    pose[1] - state_vector[1],
                    pose[2] - state_vector[2],
                ]
            state_vector += [0.0] * _OBJECT_STATE_SIZE * (self._task.max_objects - len(poses))
            observation["achieved_goal"] = (
                world.tip_position if object_index < 0 else poses[object_index, :3]
            ).astype(np.float32)
        else:
            observation["objects"] = objects = self._object_template.copy()
            objects[: len(world.poses), :7] = world.quaternion_poses
            objects[: len(world.poses), 7:13] = world.twists
            observation |= {key: value.copy() for key, value in self._get_furniture_entries().items()}
        observation["observation"] = np.array(state_vector, np.float32)
        return observation

    def _get_furniture_entries(self) -> Observation:
        """Return "volumes" and "joints", which are computed again only after a door or a drawer has moved."""
        if (key := self._world.fixture_joint_positions.tobytes()) != self._furniture_key:
            self._furniture_key, scene = key, get_current_scene(self._world)
            if self._world.cell.has_furniture:
                self._furniture_entries["volumes"] = encode_volumes(scene)
            if self._task.max_joints:
                self._furniture_entries["joints"] = encode_joints(scene, self._goal, self._task.max_joints)
        return self._furniture_entries


def _build_constant_state(task: Task, world: World, goal: Goal) -> tuple[Array, Observation]:
    """Return the `objects` array with its constant columns filled, and the constant entries of state mode."""
    scene, object_count = world.scene, len(world.scene.objects)
    objects = np.zeros((task.max_objects, _OBJECT_ROW_SIZE), np.float32)
    goals = np.zeros((task.max_objects, _GOAL_ROW_SIZE), np.float32)
    target_poses = scene.poses if goal.target_poses is None else goal.target_poses
    for index, body in enumerate(scene.objects):
        objects[index, 13:] = *body.shape.size, encode_category(body.shape.category)
        goals[index] = 0, -1, *convert_matrix_to_pose(target_poses[index])
    for condition in goal.conditions:
        if isinstance(condition, At):
            goals[condition.object_index, [0, 2, 3, 4]] = RELATIONS.index("at"), *condition.position
        elif isinstance(condition, Seated):
            surface = scene.objects[condition.support_index].shape.support_surface
            assert surface is not None
            goals[condition.object_index, :2] = RELATIONS.index(surface.relation), condition.support_index
        elif isinstance(condition, Stowed | Fetched):
            goals[condition.object_index, 0] = RELATIONS.index(
                "stow" if isinstance(condition, Stowed) else "fetch"
            )
        elif condition.object_index >= 0:
            goals[condition.object_index, 0] = RELATIONS.index("at")
            if goal.target_poses is None and len(poses := sample_condition_poses(condition, world)):
                goals[condition.object_index, 2:] = convert_matrix_to_pose(poses[0])
    constant_entries = {
        "goals": goals,
        "mask": (np.arange(task.max_objects) < object_count).astype(np.float32),
    }
    return objects, constant_entries
