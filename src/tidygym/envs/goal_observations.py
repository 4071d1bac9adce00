"""The entries of an observation that present the goal, in the form that `Task.hint` selects."""

import numpy as np

from tidygym.conditions import Within
from tidygym.envs.rule_observations import encode_rules
from tidygym.envs.sim_camera import SimCamera
from tidygym.envs.task import Task
from tidygym.errors import InputError
from tidygym.geometry import Array, invert_transform, make_transform, transform_points
from tidygym.goal import At, Goal, ToolAt
from tidygym.instructions import parse_instruction
from tidygym.physics.world import World
from tidygym.shape import GOAL_CATEGORIES

Observation = dict[str, Array]


def build_goal_observation(task: Task, world: World, goal: Goal, camera: SimCamera | None) -> Observation:
    """Return the goal entries. Without `camera`, a goal image or pixel is omitted.

    `camera` must render colour for a goal image.
    """
    condition = goal.conditions[0]
    if task.hint == "position":
        if not isinstance(condition, At | ToolAt):
            raise InputError(
                f'hint = "position" requires an At or ToolAt as the first condition, not {type(condition).__name__}'
            )
        return {"desired_goal": condition.position.astype(np.float32)}
    if task.hint == "region":
        if not isinstance(condition, Within):
            raise InputError(
                f'hint = "region" requires a Within as the first condition, not {type(condition).__name__}'
            )
        return {"goal_region": np.array([*condition.center, *condition.size], np.float32)}
    if task.hint == "instruction":
        return {"goal_rules": encode_rules(parse_instruction(goal.instruction or task.instruction))}
    if task.hint == "category":
        category = world.scene.objects[condition.object_index].shape.goal_category
        return {"goal_category": np.equal(GOAL_CATEGORIES, category).astype(np.float32)}
    if camera is None or task.hint is None:
        return {}
    if task.hint == "picture":
        frame = camera.measure_frame(camera.render_view(goal.target_poses))
        return {"goal_rgb": frame.rgb, "goal_depth": frame.depth[None]}
    return {"goal_pixel": _select_object_pixel(world, condition.object_index, camera).astype(np.float32)}


def build_perception_goal_observation(task: Task, world: World, goal: Goal) -> Observation:
    """Return the goal entries for perception mode, which has no images.

    The `moves` array replaces a goal image, and a 3D point replaces a goal pixel.
    """
    if task.hint != "pixel":
        return build_goal_observation(task, world, goal, None)
    body = world.scene.objects[goal.conditions[0].object_index]
    yaw = next((box.yaw for box in world.scene.volumes if box.contains_points(body.pose[:3, 3])), 0.0)
    # The point is on the object's front, which is the side of minimum y in the storage volume's frame.
    rotation = make_transform(yaw=yaw)[:3, :3]
    points = body.collision_points @ rotation
    low, high = points.min(axis=0), points.max(axis=0)
    point = rotation @ ((low[0] + high[0]) / 2, low[1], (low[2] + high[2]) / 2)
    return {"goal_point": point.astype(np.float32)}


def _select_object_pixel(world: World, object_index: int, camera: SimCamera) -> Array:
    """Return the object's visible pixel (x, y) nearest to its mask's centroid, or else its projected origin."""
    pixels = np.argwhere(camera.compute_segmentation(camera.render_view()) == object_index + 1)[:, ::-1]
    if len(pixels):
        return pixels[np.square(pixels - pixels.mean(axis=0)).sum(axis=1).argmin()]
    intrinsics, position = camera.intrinsics, world.scene.objects[object_index].pose[:3, 3]
    pixel = intrinsics.project_points(transform_points(invert_transform(camera.world_from_camera), position))
    return np.clip(pixel, 0, (intrinsics.width - 1, intrinsics.height - 1))
