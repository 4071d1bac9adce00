"""Move the neighbours of an object in a pile aside, so that the gripper can reach it."""

from collections.abc import Sequence

import numpy as np

from tidygym.agents.pile_order import count_covered_cells
from tidygym.agents.planner import Planner
from tidygym.agents.task_planner import TransferRequest
from tidygym.agents.temporary_placement import generate_temporary_poses
from tidygym.cell import MAX_OPENING
from tidygym.skills import Skill

_MAX_DISTANCE = MAX_OPENING / 2  # m from a graspable point within which a neighbour can obstruct a finger
_MIN_COVERED_CELLS = 3  # of the height map; objects that only touch share fewer


def plan_uncovering_transfer(
    planner: Planner, requests: Sequence[TransferRequest], must_cover: bool = False
) -> tuple[TransferRequest, Skill] | None:
    """Return a transfer to a free position of one of `planner.loose_indices` that is next to an object of `requests`.

    With `must_cover`, it has to lie on that object. Objects that nothing covers come first, and among them the
    nearest to the graspable part. Return None if no such transfer is feasible.
    """
    from scipy.spatial import KDTree

    targets = [planner.objects[request.index] for request in requests]
    tree = KDTree(
        np.concatenate([o.points if o.grasp_mask is None else o.points[o.grasp_mask] for o in targets])
    )
    all_points = np.concatenate([target.points for target in targets])
    contact_tree = KDTree(all_points)
    covered_counts = count_covered_cells(planner.objects, list(planner.loose_indices))
    distances = {}
    for index in set(planner.loose_indices) - {request.index for request in requests}:
        points = planner.objects[index].sparse_points
        is_covering = any(
            count_covered_cells(planner.objects, [request.index, index])[request.index] >= _MIN_COVERED_CELLS
            for request in requests
        )
        if is_covering or (not must_cover and contact_tree.query(points)[0].min() < _MAX_DISTANCE):
            distances[index] = float(tree.query(points)[0].min())
    for index in sorted(distances, key=lambda index: (covered_counts[index] > 0, distances[index])):
        obj = planner.objects[index]
        poses = generate_temporary_poses(planner, index, obj.pose[:3, :3], obj.center, all_points)
        if skill := planner.plan_transfer(index, poses):
            return TransferRequest(index, poses), skill
    return None
