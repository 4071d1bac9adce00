"""The Gymnasium environment class shared by all tasks."""

import copy
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from tidygym.assets.catalog import Catalog
from tidygym.camera import CELL_CAMERA, Frame
from tidygym.cell import Cell
from tidygym.envs.camera_rig import CameraRig
from tidygym.envs.camera_specs import ImageOptions, create_spectator_camera
from tidygym.envs.controls import CONTROL_MODES, SkillControl, VelocityControl, validate_action
from tidygym.envs.goal_evaluator import EpisodeEvents, GoalEvaluator, find_satisfied_joint_conditions
from tidygym.envs.goal_observations import (
    Observation,
    build_goal_observation,
    build_perception_goal_observation,
)
from tidygym.envs.observations import OBS_MODES, Observer, create_observation_space
from tidygym.envs.perception_observations import PERCEPTION_SOURCES
from tidygym.envs.randomisation import Randomisation
from tidygym.envs.sim_camera import SimCamera
from tidygym.envs.snapshot import Snapshot, sample_initial_snapshot
from tidygym.envs.task import MAX_OBJECTS, Task
from tidygym.envs.window import Window
from tidygym.errors import InputError, check_choice, check_integer
from tidygym.geometry import Array
from tidygym.physics.incidents import update_incidents
from tidygym.physics.servo import Servo
from tidygym.physics.sim_robot import SimRobot
from tidygym.physics.solver import STEP_SECONDS
from tidygym.physics.world import World
from tidygym.render.renderer import RenderQuality
from tidygym.render.sensor import Sensor
from tidygym.skills import execute_skill

_LIST_RENDER_MODES = ("rgb_array_list", "depth_array_list")
"""Implemented here, because Gymnasium's `RenderCollection` would collect only one frame per skill."""
RENDER_MODES = ("rgb_array", "depth_array", "human", *_LIST_RENDER_MODES)
_SKILL_RENDER_FPS = 1
"""`render_fps` if a recorder receives one frame per skill. A skill lasts from about 0.5 s to several seconds."""
_SETTLING_SECONDS = 0.2  # after a skill, so that a released object is at rest when the goal is evaluated
Info = dict[str, Any]


class TidyEnv(gym.Env[Observation, Array]):
    """Created by `gym.make`. See `tidygym.envs.factory.make_env` for the arguments."""

    metadata = {"render_modes": list(RENDER_MODES), "render_fps": round(1 / STEP_SECONDS)}  # noqa: RUF012
    _terminates_on_success = True

    def __init__(
        self,
        task: Task,
        cell: Cell,
        catalog: Catalog,
        sensor: Sensor,
        image_size: tuple[int, int],
        obs_mode: str,
        control: str,
        reward: str,
        render_mode: str | None,
        randomise: Randomisation | None,
        perception: str,
        image_options: ImageOptions = ImageOptions(),
    ) -> None:
        check_integer(f"{type(task).__name__}.max_objects", task.max_objects, 0, MAX_OBJECTS)
        check_choice("obs_mode", obs_mode, OBS_MODES)
        check_choice("perception", perception, PERCEPTION_SOURCES)
        check_choice("control", control, CONTROL_MODES)
        check_choice("reward", reward, ("sparse", "dense"))
        check_choice("render_mode", render_mode, (*RENDER_MODES, None))
        self.task, self.cell, self.catalog, self.image_options = task, cell, catalog, image_options
        self.obs_mode, self.render_mode, self.has_dense_reward = obs_mode, render_mode, reward == "dense"
        resized_intrinsics = sensor.intrinsics.resize(image_size)  # this validates `image_size` in every mode
        self.intrinsics = sensor.intrinsics if obs_mode == "perception" else resized_intrinsics
        self._has_camera = obs_mode != "state" and (obs_mode, perception) != ("perception", "truth")
        self._nominal_sensor, self._randomisation = sensor, randomise
        self.control_name = control
        self.control = (
            SkillControl(cell, task.skills)
            if control == "primitive"
            else VelocityControl(cell, control == "joint")
        )
        self.max_skills = task.max_skills if control == "primitive" else None
        """Step count at which an episode is truncated. `TidyWrapper` replaces it with `max_episode_steps`."""
        self.on_skill_step: Callable[[], None] | None = None
        """Called after each 40 ms control step of a skill under primitive control, for example to record video."""
        self._renders_control_steps = render_mode in ("human", *_LIST_RENDER_MODES)
        if control == "primitive" and not self._renders_control_steps:
            self.metadata = self.metadata | {"render_fps": _SKILL_RENDER_FPS}
        self.action_space = gym.spaces.Box(-1.0, 1.0, (self.control.size,), np.float32)
        size = (self.intrinsics.width, self.intrinsics.height)
        self._rig = CameraRig(image_options, obs_mode, size, task.hint == "picture")
        self.observation_space = create_observation_space(
            task, cell, obs_mode, size, sensor, self._rig.create_spaces(sensor)
        )
        self._world: World | None = None
        self._window: Window | None = None
        self._rendered_frames: list[Array] = []

    def __getstate__(self) -> dict[str, Any]:
        """Omit the callback, and the window, which a copy opens again. `World` copies the physics."""
        return vars(self) | {"_window": None, "on_skill_step": None}

    @property
    def world(self) -> World:
        """The ground-truth state. Of the agents, only the oracle may read it."""
        if self._world is None:
            raise gym.error.ResetNeeded("call reset() first")
        return self._world

    @property
    def world_from_camera(self) -> Array:
        """The pose (4, 4) of the cell's camera in this episode, including its randomisation."""
        return self.world.scene.world_from_camera.copy()

    @property
    def cameras(self) -> dict[str, SimCamera]:
        """The cameras by name. Each has the `intrinsics` of its observations, and its current `world_from_camera`."""
        return self._get_rig().get_observation_cameras()

    @property
    def events(self) -> EpisodeEvents:
        return self._evaluator.events

    @property
    def instruction(self) -> str:
        """This episode's goal in English."""
        return self.goal.instruction or self.task.instruction

    @property
    def delay(self) -> int:
        """Action delay of this episode, in steps."""
        return len(self._pending_commands)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, Info]:
        super().reset(seed=seed)
        if options:
            raise InputError(f"reset() accepts no options, got {sorted(options)}; pass settings to gym.make")
        settings = (self._nominal_sensor, self._randomisation, self.image_options.library)
        return self._load_snapshot(
            sample_initial_snapshot(self.np_random, self.task, self.cell, self.catalog, *settings)
        )

    def snapshot(self) -> Snapshot:
        """Return the episode's state. It excludes the state of wrappers, such as the step count of `TimeLimit`."""
        world, noise_rng = self.world, copy.deepcopy(self._noise_rng)
        episode_state = (
            tuple(self._pending_commands),
            self._evaluator.events,
            self._step_count,
            self._goal_observation,
            self._incidents,
            self._control_step_count,
            self._evaluator.uncredited_indices,
        )
        return Snapshot(world.scene, self.goal, world.physics_state, self.sensor, noise_rng, *episode_state)

    def restore(self, snapshot: Snapshot) -> tuple[Observation, Info]:
        """Restore `snapshot`, taken from this environment or from another with the same settings.

        All restores of one snapshot continue identically. PyBullet's contact cache is not saved, so they can differ
        slightly from the continuation of the original episode.
        """
        return self._load_snapshot(replace(snapshot, noise_rng=copy.deepcopy(snapshot.noise_rng)))

    def _load_snapshot(self, snapshot: Snapshot) -> tuple[Observation, Info]:
        if self._world is None:
            self._world = World(self.cell, snapshot.scene, snapshot.physics_state)
        else:
            self._world.load_scene(snapshot.scene, snapshot.physics_state)
        self.goal = snapshot.goal
        self.sensor = snapshot.sensor
        self._noise_rng = snapshot.noise_rng
        self._step_count = snapshot.step_count
        self._servo = Servo(self.cell, snapshot.scene)
        self._incidents, self._control_step_count = snapshot.incidents, snapshot.control_step_count
        if (uncredited_indices := snapshot.uncredited_indices) is None:
            uncredited_indices = find_satisfied_joint_conditions(self.goal, self._world)
        self._evaluator = GoalEvaluator(snapshot.scene, snapshot.goal, snapshot.events, uncredited_indices)
        self._pending_commands = deque(snapshot.pending_commands)
        self._rig.start_episode(self._world, self.sensor, self._noise_rng)
        camera = self._rig.get_observation_camera(CELL_CAMERA) if self._has_camera else None
        if snapshot.goal_observation is not None:
            self._goal_observation = snapshot.goal_observation
        elif self.obs_mode == "perception":
            self._goal_observation = build_perception_goal_observation(self.task, self._world, self.goal)
        else:
            self._goal_observation = build_goal_observation(self.task, self._world, self.goal, camera)
        self._observer = Observer(
            self.task,
            self.obs_mode,
            self._world,
            self.goal,
            camera,
            self._goal_observation,
            self._rig.capture_images,
        )
        self._motion_clipped = False
        self._rendered_frames = []
        if self._renders_control_steps:
            self._emit_frame()
        return self._get_observation_and_info()

    def step(self, action: Array) -> tuple[Observation, float, bool, bool, Info]:
        world, control = self.world, self.control
        values = validate_action(action, control.size)
        self._motion_clipped = False
        self._step_count += 1
        if isinstance(control, VelocityControl):
            self._execute_command(control.decode(values, world.joint_positions))
        else:
            robot = SimRobot(world, self._execute_skill_command, self.delay)
            execute_skill(robot, control.decode(values))
            robot.wait(_SETTLING_SECONDS)
        observation, info = self._get_observation_and_info()
        reward = self._compute_step_reward(observation, info)
        terminated = info["is_success"] and self._terminates_on_success and not self.goal.is_continuing
        truncated = self.max_skills is not None and self._step_count >= self.max_skills
        return observation, reward, terminated, truncated, info

    def _execute_command(self, command: Array) -> None:
        self._pending_commands.append(command)
        world = self.world
        if world.scene.links:
            self._servo.update_links(world.fixture_joint_positions)
        poses, tip_height = world.poses, world.tip_position.item(2)
        velocities, forces, was_clipped = self._servo.compute_motor_targets(
            world.joint_positions, tip_height, self._pending_commands.popleft()
        )
        self._motion_clipped |= was_clipped
        world.step(velocities, forces)
        self._control_step_count += 1
        self._incidents = update_incidents(self._incidents, world, poses, tip_height)
        if self._renders_control_steps:
            self._emit_frame()

    def _execute_skill_command(self, command: Array) -> None:
        """Execute one control step of a skill, and record the events that occur between environment steps."""
        self._execute_command(command)
        self._evaluator.update_events(self.world)
        if self.on_skill_step:
            self.on_skill_step()

    def _get_observation_and_info(self) -> tuple[Observation, Info]:
        info = self._evaluator.compute_info(self.world)
        info["limited"] = self._motion_clipped
        info["dropped"] = len(self._incidents.dropped)
        info["hard_contacts"] = len(self._incidents.hard_contacts)
        info["robot_time"] = self._control_step_count * STEP_SECONDS
        info["instruction"] = self.instruction
        return self._observer(), info

    def _compute_step_reward(self, observation: Observation, info: Info) -> float:
        if not self.has_dense_reward:
            return float(info["is_success"]) - 1
        return (
            -self.goal.conditions[0].compute_distance(self.world)
            if self.goal.is_continuing
            else self._evaluator.compute_dense_reward(self.world)
        )

    def create_frame(self, observation: Observation, camera: str = CELL_CAMERA.name) -> Frame:
        """Return the images of `camera` in `observation`, with its intrinsics and its current pose.

        An image that `obs_mode` omits is zero.
        """
        return self._get_rig().create_frame(observation, camera)

    def get_camera(self, name: str = CELL_CAMERA.name, quality: RenderQuality | None = None) -> SimCamera:
        """Return a camera at full resolution. Capturing with it does not affect the observation noise."""
        specs = {spec.name: spec for spec in (CELL_CAMERA, *self.image_options.cameras)}
        check_choice("camera", name, specs)
        return self._get_rig().get_camera(specs[name], np.random.default_rng(self._step_count), quality)

    def _get_rig(self) -> CameraRig:
        if self._world is None:
            raise gym.error.ResetNeeded("call reset() first")
        return self._rig

    def render(self) -> Any:
        """Return a 640 × 480 spectator image, or the cell camera's noisy depth in `depth_array` mode.

        The list modes return one image per control step since the last call or reset.
        """
        if self.render_mode in _LIST_RENDER_MODES:
            frames, self._rendered_frames = self._rendered_frames, []
            return frames
        if self.render_mode == "human":
            self._emit_frame()
            return None
        return None if self.render_mode is None else self._render_frame()

    def _render_frame(self) -> Array:
        if self.render_mode in ("depth_array", "depth_array_list"):
            return self.get_camera().capture().depth
        return self.render_spectator_image(self.image_options.render_quality)

    def render_spectator_image(self, quality: RenderQuality) -> Array:
        """Return a noise-free 640 × 480 image of the robot and its workspace."""
        camera = self._get_rig().get_camera(create_spectator_camera(self.cell), self._noise_rng, quality)
        return camera.render_view().rgb

    def _emit_frame(self) -> None:
        """Show the current image in `human` mode, or append it to the frame list."""
        if self.render_mode == "human":
            self._window = self._window or Window(STEP_SECONDS)
            self._window.show_image(self._render_frame())
        else:
            self._rendered_frames.append(self._render_frame())

    def close(self) -> None:
        for resource in (self._world, self._window):
            if resource is not None:
                resource.close()
        self._world, self._window = None, None
        self._rig.clear_cameras()
