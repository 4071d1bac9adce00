"""Record an episode as a video: the scene and its goal on the left, and the robot's camera and plan on the right."""

import itertools
import textwrap
from functools import partial
from pathlib import Path
from typing import Any, cast

import cv2
import gymnasium as gym
import numpy as np

from tidygym.agents.episode import Episode
from tidygym.agents.episode_loop import run_episode
from tidygym.agents.frame_acquisition import SceneObservation
from tidygym.agents.perturbations import PerturbationConfig
from tidygym.agents.skill_policy import Decision
from tidygym.assets.stage import get_spectator_pose
from tidygym.camera import CELL_CAMERA
from tidygym.envs.env import TidyEnv
from tidygym.evaluation.goal_markers import GOAL_LEGEND, TARGET_COLOR, compute_goal_markers
from tidygym.geometry import Array, invert_transform, transform_points
from tidygym.render.detection_overlays import overlay_labels
from tidygym.render.overlay import (
    Color,
    colorize_depth,
    draw_caption,
    draw_lines,
    draw_volumes,
    get_palette_color,
)
from tidygym.render.renderer import RenderQuality
from tidygym.render.sensor import SENSORS
from tidygym.render.video import open_video_writer

_DEPTH_RANGE = (0.6, 1.7)  # m; the colour map spans the workspace
_FPS = 25
_MIN_INSET_DIVISOR = 3  # an inset has at most a third of the video's height
_DECISION_FRAME_COUNT, _MIN_DECISION_FRAME_COUNT = 20, 10  # video frames for which each decision is shown
_STATUS_FONT_SCALE, _PLAN_FONT_SCALE, _LABEL_FONT_SCALE = 0.9, 0.7, 0.4  # small labels do not hide objects
_LINE_HEIGHT = 28  # pixels, at `_PLAN_FONT_SCALE`
_INSTRUCTION_LINE_LENGTH, _MAX_INSTRUCTION_LINES = 134, 3  # characters that fit the video's width, and lines
_INSTRUCTION_BACKGROUND = (30, 30, 30)
_ARROW_TIP_FRACTION = 0.1  # of the arrow's length, OpenCV's default


def record_episode(
    env: gym.Env[Any, Any],
    agent: str,
    seed: int,
    path: Path,
    perturbations: PerturbationConfig = PerturbationConfig(),
    compact: bool = False,
    quality: RenderQuality = "full",
    show_goal: bool = True,
    speed: int = 1,
) -> Episode:
    """Run one episode, and write it to the MP4 file `path`.

    With `compact`, the video has a lower resolution. It plays at `speed` times the real speed. `quality` is that of
    the video, and does not change what the agent sees.
    """
    unwrapped_env, size = cast(TidyEnv, env.unwrapped), (768, 288) if compact else (1280, 480)
    env.reset(seed=seed)  # rejects invalid furniture before any file is written
    plan: tuple[SceneObservation, Decision] | None = None
    step_counter = itertools.count(1)
    render_image = partial(render_panels, unwrapped_env, quality=quality, show_goal=show_goal)
    with open_video_writer(path, size, _FPS) as write_frame:

        def write_image(image: Array, frame_count: int) -> None:
            if speed > 1:
                draw_caption(image, f"{speed}x speed", (image.shape[1] // 2 - 82, len(image) - 26))
            frame = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
            for _ in range(frame_count):
                write_frame(frame)

        def on_step() -> None:
            if next(step_counter) % speed == 0:
                write_image(render_image(plan), 1)

        def on_decision(observation: SceneObservation, decision: Decision) -> None:
            nonlocal plan
            plan = (observation, decision)
            write_image(
                render_image(plan, _render_detections(observation)),
                max(_DECISION_FRAME_COUNT // speed, _MIN_DECISION_FRAME_COUNT),
            )

        unwrapped_env.on_skill_step = on_step  # with primitive control, one action is a whole skill
        try:
            episode = run_episode(env, agent, seed, on_step, perturbations, on_decision)
        finally:
            unwrapped_env.on_skill_step = None
        final_image = render_image()
        is_success = episode.info["is_success"]
        status, status_color = ("done", (30, 150, 60)) if is_success else ("failed", (200, 40, 40))
        draw_caption(final_image, status, (4, 440), status_color, _STATUS_FONT_SCALE)
        write_image(final_image, _FPS)
    return episode


def render_panels(
    env: TidyEnv,
    plan: tuple[SceneObservation, Decision] | None = None,
    camera_image: Array | None = None,
    quality: RenderQuality = "full",
    show_goal: bool = True,
) -> Array:
    """Return the scene beside `camera_image`, by default the depth image, with `plan` drawn on the latter.

    The instruction is written across the top, and the images of the environment's other cameras are inset.
    """
    scene = env.render_spectator_image(quality)
    legend = _draw_goal(scene, env) if show_goal else []
    view = (
        colorize_depth(env.get_camera(quality="fast").capture().depth, _DEPTH_RANGE)
        if camera_image is None
        else camera_image
    )
    if plan:
        _draw_plan(view, *plan)
    image = np.hstack([scene, cv2.resize(view, scene.shape[1::-1])])
    top, width = _draw_instruction(image, env.instruction), scene.shape[1]
    scene, view = image[top:, :width], image[top:, width:]
    for row, (label, color) in enumerate(legend):
        draw_caption(scene, label, (width, 4 + _LINE_HEIGHT * row), color, _PLAN_FONT_SCALE)
    draw_caption(view, "depth camera" if camera_image is None else "what the robot sees")
    names = [spec.name for spec in env.image_options.cameras if spec != CELL_CAMERA]
    for index, name in enumerate(names):
        height = min(len(image) // _MIN_INSET_DIVISOR, len(view) // len(names))
        inset = cv2.resize(
            env.get_camera(name, quality).capture().rgb,
            (4 * height // 3, height),
            interpolation=cv2.INTER_AREA,
        )
        draw_caption(inset, name, font_scale=_LABEL_FONT_SCALE)
        view[index * height : (index + 1) * height, -inset.shape[1] :] = inset
    return image


def render_plan_image(observation: SceneObservation, decision: Decision) -> Array:
    """Return the colour image of `observation`, annotated with its detections and `decision`."""
    image = _render_detections(observation)
    _draw_plan(image, observation, decision)
    return image


def _draw_instruction(image: Array, instruction: str) -> int:
    """Draw `instruction` on a dark band along the top of `image`, and return the band's height in pixels."""
    lines = textwrap.wrap(
        instruction, _INSTRUCTION_LINE_LENGTH, max_lines=_MAX_INSTRUCTION_LINES, placeholder=" ..."
    )
    height = _LINE_HEIGHT * len(lines) + 4
    image[:height] = _INSTRUCTION_BACKGROUND
    for row, line in enumerate(lines):
        draw_caption(image, line, (4, 4 + _LINE_HEIGHT * row), _INSTRUCTION_BACKGROUND, _PLAN_FONT_SCALE)
    return height


def _draw_goal(image: Array, env: TidyEnv) -> list[tuple[str, Color]]:
    """Draw the goal's markers on `image`, the spectator's view, and return the entries of their legend."""
    markers = compute_goal_markers(env.goal, env.world)
    intrinsics, world_from_camera = SENSORS["ideal"].intrinsics, get_spectator_pose(env.cell)
    draw_volumes(image, markers.boxes, intrinsics, world_from_camera, colors=markers.colors)
    lines = transform_points(invert_transform(world_from_camera), markers.lines.reshape(-1, 3))
    draw_lines(image, lines.reshape(-1, 2, 3), TARGET_COLOR, intrinsics)
    return [(label, color) for label, color in GOAL_LEGEND.items() if color in markers.colors]


def _draw_plan(image: Array, observation: SceneObservation, decision: Decision) -> None:
    frame = observation.frame
    draw_volumes(image, decision.boxes, frame.intrinsics, frame.world_from_camera)
    endpoints = np.array([decision.skill.start.position, decision.skill.end.position])
    start_pixel, end_pixel = (
        np.rint(
            frame.intrinsics.project_points(
                transform_points(invert_transform(frame.world_from_camera), endpoints)
            )
        )
        .astype(int)
        .tolist()
    )
    cv2.arrowedLine(
        image, start_pixel, end_pixel, (255, 255, 255), 2, cv2.LINE_AA, tipLength=_ARROW_TIP_FRACTION
    )
    draw_caption(image, decision.description, (4, len(image) - 34), font_scale=_PLAN_FONT_SCALE)


def _render_detections(observation: SceneObservation) -> Array:
    image = overlay_labels(observation.frame.rgb, observation.detections.instances)
    for cloud in observation.object_clouds:
        detection = cloud.detection
        if detection.category != "book":
            draw_caption(
                image,
                detection.category,
                detection.box[:2] - (0, 17),
                get_palette_color(detection.id),
                _LABEL_FONT_SCALE,
            )
    return image
