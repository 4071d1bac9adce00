"""Choose which of the pending objects to move next, and a skill that the safety monitor would permit."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tidygym.agents.frame_acquisition import SceneObservation
from tidygym.agents.planner import SAG_HOVER_HEIGHT, Planner
from tidygym.agents.row_packing import reserve_room
from tidygym.agents.scripted.instructed.grounding import MIN_CONFIDENCE, MIN_MATCH
from tidygym.agents.scripted.instructed.observed_object import ObservedObject
from tidygym.agents.scripted.instructed.requirements import Requirement, is_top_in_view
from tidygym.agents.scripted.instructed.storage_scene import StorageScene
from tidygym.agents.scripted.table_scene import plan_table_skill
from tidygym.agents.task_planner import TransferRequest, request_temporary_placement
from tidygym.geometry import Array
from tidygym.skills import Route, Skill
from tidygym.tool_pose import ToolPose

_MAX_PREFERRED_UNCERTAINTY = 0.65  # of the objects that are moved first
_MAX_CLEAR_OCCLUSION = 0.1  # of an outline; a neighbour that hides more may change an object's category
_MAX_PREVIEWS = 8  # skills that the safety monitor is asked about in one search
_EXCLUSION_RADIUS = 0.012  # m around a placement that the monitor would refuse
_FIXED_OBJECT_MARGIN = 0.005  # m


def select_move(
    scene: StorageScene,
    pending: dict[ObservedObject, Requirement],
    tried_poses: Sequence[ToolPose],
    is_quick: bool,
) -> tuple[ObservedObject, Skill] | None:
    """Return one of `pending` and a skill for it, or None. Objects whose shape is uncertain are the last resort.

    Unless `is_quick`, the search is thorough, and gives up its margins and the room for later objects.
    """
    # An object that is hard to name or to grasp now may be easy once its neighbours have gone. Wide ones need
    # room first.
    objects = sorted(
        pending,
        key=lambda obj: (
            pending[obj].confidence < MIN_CONFIDENCE or obj.uncertainty > _MAX_PREFERRED_UNCERTAINTY,
            obj.planning_object.is_flat,
            -np.ptp(obj.planning_object.local_points[:, 0]),
        ),
    )
    planner = replace(
        scene.create_planner(objects), tried_poses=tried_poses, is_quick=is_quick, failed_searches=set()
    )
    requests = [TransferRequest(i, _generate_poses(obj, scene, pending)) for i, obj in enumerate(objects)]
    for index, obj in enumerate(objects):
        if obj.is_uncertain and not len(requests[index].target_poses):
            # It may be several objects, which come apart when it is moved.
            requests[index] = request_temporary_placement(planner, index, np.zeros(3))
            planner.loose_indices = [*planner.loose_indices, index]
    if is_quick:
        pad_fixed_objects(planner)
        planner.stacked_indices = [i for i, obj in enumerate(objects) if pending[obj].pattern == "stacked"]
        requests = reserve_room(planner, requests)
    frame = scene.observation.frame
    planner.low_entry_indices = [
        r.index
        for r in requests
        if len(r.target_poses)
        and not is_top_in_view(
            objects[r.index].planning_object.local_points, r.target_poses[:1], frame, SAG_HOVER_HEIGHT
        )[0]
    ]
    certain = [r for r in requests if not _should_defer(objects[r.index], pending[objects[r.index]])]
    for group in [certain, requests] if 0 < len(certain) < len(requests) else [requests]:
        if result := find_permitted_skill(scene.observation, planner, group):
            return objects[result[0]], result[1]
    return None


def _should_defer(obj: ObservedObject, requirement: Requirement) -> bool:
    """Return whether `obj` should wait until its neighbours have gone. It may prove to be one that must stay."""
    selector = requirement.rule.selector
    if obj.shelf or selector.is_single:
        return obj.is_uncertain
    min_match = MIN_CONFIDENCE if obj.occlusion > _MAX_CLEAR_OCCLUSION else MIN_MATCH
    return obj.is_uncertain or obj.compute_match(selector) < min_match


def pad_fixed_objects(planner: Planner) -> None:
    """Enlarge the objects that must stay in `planner.model`, by the error of their fit."""
    for index in planner.fixed_indices:
        obj = planner.objects[index]
        planner.model.add_points(obj.points + _FIXED_OBJECT_MARGIN * np.sign(obj.points - obj.center), index)


def _generate_poses(
    obj: ObservedObject, scene: StorageScene, pending: dict[ObservedObject, Requirement]
) -> Array:
    """Return the target poses (K, 4, 4) of `obj`. There are none behind a closed door."""
    requirement = pending[obj]
    if requirement.shelves[0] not in (*scene.shelves, scene.enclosed_volume):
        return np.empty((0, 4, 4))
    peer_count = sum(other.shelves == requirement.shelves for other in pending.values()) - 1
    return requirement.generate_poses(obj, scene, peer_count)


def find_permitted_skill(
    observation: SceneObservation,
    planner: Planner,
    requests: Sequence[TransferRequest],
    plan_skill: Callable[..., tuple[TransferRequest, Skill] | None] = plan_table_skill,
) -> tuple[int, Skill] | None:
    """Return an object's index and a skill for one of `requests` that the safety monitor would permit."""
    queue, refused_grasps = {r.index: r for r in requests}, list[ToolPose]()
    for _ in range(_MAX_PREVIEWS):
        if not (result := plan_skill(observation, planner, list(queue.values()))):
            return None
        index = result[0].index
        skill = replace(result[1], load_points=planner.objects[index].points)
        if observation.is_skill_permitted(skill):
            return index, skill
        request = queue[index] = queue.pop(index)  # the other objects are now first
        pick = replace(
            skill, kind="fetch", end=skill.start, route=skill.route and Route(skill.route.approach)
        )
        if skill.kind == "push":
            planner = replace(planner, tried_poses=[*planner.tried_poses, skill.start])
        elif observation.is_skill_permitted(pick):
            is_distant = np.abs(request.target_poses[:, 0, 3] - skill.end.position[0]) > _EXCLUSION_RADIUS
            queue[index] = TransferRequest(index, request.target_poses[is_distant])
            # The grasp may be the cause too, if it is refused at a second position.
            repeated = [pose for pose in refused_grasps if np.allclose(pose.matrix, skill.start.matrix)]
            planner = replace(planner, tried_poses=[*planner.tried_poses, *repeated])
            refused_grasps.append(skill.start)
        else:
            planner = replace(
                planner, excluded_approaches=[*planner.excluded_approaches, (index, skill.start.approach)]
            )
    return None
