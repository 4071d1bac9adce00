"""Classify the cause of a failed episode from the true state."""

import numpy as np

from tidygym.agents.episode import Episode
from tidygym.geometry import transform_points
from tidygym.goal import PLACEMENT_TOLERANCE, JointAt

FAILURE_CAUSES = {
    "perception": "An object or a storage volume was missed or misidentified, or the camera failed.",
    "planning": "The agent found no feasible motion, or moved no target object in time.",
    "grasp": "An object was missed, dropped or held by the wrong part, or a neighbour was disturbed.",
    "placement": "An object was moved but is not at rest at its target, or it disturbed another.",
}
"""The name and the description of each cause."""
_MAX_GRASP_DISTANCE = 0.03  # m from a skill's start to an object's surface, for the skill to have aimed at it
_MIN_DISTANCE_MARGIN = 0.01  # m nearer than any target object, to rule out an inaccurate grasp on a target


def classify_failure(episode: Episode) -> tuple[str, str]:
    """Return one of `FAILURE_CAUSES` and a reason. Irreversible events take precedence over the agent's report."""
    world = episode.unwrapped_env.world
    goal = episode.unwrapped_env.goal
    events = episode.unwrapped_env.events
    class_names = [body.shape.class_name for body in world.scene.objects]
    for index in sorted(events.disturbed):
        if _is_skill_target(episode, index):
            return "perception", f"the agent grasped a {class_names[index]} that is not a target"
    if events.mishandled:
        return "grasp", f"the {class_names[min(events.mishandled)]} was not lifted by its handle"
    has_moved = (
        np.linalg.norm(world.poses[:, :3, 3] - world.scene.poses[:, :3, 3], axis=1) > PLACEMENT_TOLERANCE / 2
    )
    if events.disturbed:
        was_transferred = any(has_moved[index] for index in goal.target_indices) and goal.require_release
        return (
            "placement" if was_transferred else "grasp",
            f"a {class_names[min(events.disturbed)]} that is not a target was disturbed",
        )
    if episode.cause:
        return episode.cause if episode.cause in FAILURE_CAUSES else "perception", episode.reason
    conditions = [condition for condition in goal.conditions if not condition.is_satisfied(world)]
    unsatisfied = [condition.object_index for condition in conditions]
    stop_reason = "the agent wrongly reported success" if episode.reason else "the time limit was reached"
    if conditions and isinstance(conditions[0], JointAt):
        return "placement", f"{stop_reason}, with a door or a drawer not at its target position"
    if not unsatisfied or unsatisfied[0] < 0:
        return "placement", f"{stop_reason}, with the tool or objects not yet at rest at their targets"
    if has_moved[unsatisfied[0]]:
        return (
            "placement" if goal.require_release else "grasp",
            f"{stop_reason}, with the {class_names[unsatisfied[0]]} moved but not at its target",
        )
    return (
        "perception" if episode.reason else "planning",
        f"{stop_reason}, with the {class_names[unsatisfied[0]]} not moved",
    )


def _is_skill_target(episode: Episode, object_index: int) -> bool:
    """Return whether a skill started at the initial pose of object `object_index`, and not at a target's."""
    objects = episode.unwrapped_env.world.scene.objects
    clouds = [
        transform_points(objects[index].pose, objects[index].shape.surface_samples[0])
        for index in (object_index, *episode.unwrapped_env.goal.target_indices)
    ]
    for start in (skill.start.position for skill in episode.skills):
        distance, *target_distances = (np.linalg.norm(cloud - start, axis=1).min() for cloud in clouds)
        is_nearest = distance + _MIN_DISTANCE_MARGIN < min(target_distances, default=np.inf)
        if distance < _MAX_GRASP_DISTANCE and is_nearest:
            return True
    return False
