"""Choose the next skill for a set of objects with target poses. The oracle and the scripted agent share it.

Moves are ordered by dependency, and a temporary placement breaks a cycle. Pushes and regrasps are the last resort.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tidygym.agents.edge_pushing import plan_edge_transfer, plan_enabling_push, plan_push_to_edge
from tidygym.agents.extraction import plan_fetch
from tidygym.agents.oblique_grasps import ObliquePlanner
from tidygym.agents.pile_order import count_covered_cells
from tidygym.agents.planner import Planner
from tidygym.agents.planning_object import PlanningObject
from tidygym.agents.pushing import (
    plan_clearing_push,
    plan_push_to_target,
    plan_separating_push,
    plan_toppling_push,
    plan_unstacking_push,
)
from tidygym.agents.regrasping import plan_regrasp
from tidygym.agents.temporary_placement import generate_temporary_poses
from tidygym.geometry import Array, invert_transform, transform_points
from tidygym.skills import Skill

_GRASP_CLEARANCE = 0.035  # m kept free around an object that has yet to be picked, for the fingers
_FLOOR_TOLERANCE = 0.015  # m between the undersides of two objects on one shelf
_MAX_ROW_LENGTH = 0.3  # m
_MIN_TEMPORARY_MOVE = 0.015  # m; a shorter one is within the grid cell of the current position
_MAX_FAILED_GRASPS = 2
_MAX_FIRM_SHIFT = 0.008  # m, well within the placement tolerance
_MAX_FIRM_MOMENT = 0.012  # kg m, which even a point contact resists
FIRM_GRASP_LIMITS = (_MAX_FIRM_SHIFT, _MAX_FIRM_MOMENT)


@dataclass(frozen=True, eq=False)
class TransferRequest:
    """Move object `index` to the first feasible of `target_poses` (K, 4, 4), which refer to `PlanningObject.pose`."""

    index: int
    target_poses: Array


type Strategy = Callable[[Planner, int, Array, bool], Skill | None]
"""Maps a planner, an object's index, its target poses and `release` to a skill that makes progress."""


def request_temporary_placement(planner: Planner, index: int, position: Array) -> TransferRequest:
    """Return a request to move object `index`, without turning it, to free room on the table near `position` (3,)."""
    rotation = planner.objects[index].pose[:3, :3]
    return TransferRequest(
        index, generate_temporary_poses(planner, index, rotation, position, np.empty((0, 3)))
    )


def plan_next_transfer(
    planner: Planner, requests: Sequence[TransferRequest], release: bool = True
) -> tuple[TransferRequest, Skill] | None:
    """Return the first feasible request in `requests` and its skill, or None.

    A request waits for the objects of other requests that are near its first target. If all wait, one of those
    objects moves to a temporary placement. Unless `release` is set, the gripper keeps holding the object.
    """
    if len(requests) > 1:
        requests = [_redirect_to_table(planner, request) for request in requests]
    requests = _sort_requests(planner, requests)
    blocker_sets = [_find_blockers(request, requests, planner) for request in requests]
    unblocked = [request for request, blockers in zip(requests, blocker_sets, strict=True) if not blockers]
    for tier_planner in _generate_tiers(planner):
        if result := _apply_strategies((_plan_direct_transfer,), tier_planner, unblocked, release):
            return result
    settled_indices = set()  # blockers that are as far aside as a small table allows
    for index in sorted(set().union(*blocker_sets)):
        obj = planner.objects[index]
        reserved_points = np.concatenate([_compute_target_points(request, planner) for request in requests])
        poses = generate_temporary_poses(planner, index, obj.pose[:3, :3], obj.center, reserved_points)
        if skill := planner.plan_transfer(index, poses):
            if np.linalg.norm(skill.end.position - skill.start.position) > _MIN_TEMPORARY_MOVE:
                return TransferRequest(index, poses), skill
            settled_indices.add(index)
    ready = [
        r for r, blockers in zip(requests, blocker_sets, strict=True) if set() < blockers <= settled_indices
    ]
    return _apply_strategies((_plan_direct_transfer,), planner, ready, release)


def plan_indirect_skill(
    planner: Planner, requests: Sequence[TransferRequest], release: bool = True
) -> tuple[TransferRequest, Skill] | None:
    """Return a request that has no direct transfer and a push or a regrasp that makes progress on it, or None.

    If `planner.model.table` bounds the table, the gripper may also go below its edges.
    """
    requests = _sort_requests(planner, requests)
    strategies = (
        plan_push_to_target,
        _plan_direct_transfer,
        plan_edge_transfer,
        _plan_regrasp,
        plan_toppling_push,
        plan_unstacking_push,
        plan_enabling_push,
        plan_clearing_push,
        plan_separating_push,
    )
    return _apply_strategies(strategies, planner, requests, release)


def plan_push_after_failures(
    planner: Planner, requests: Sequence[TransferRequest]
) -> tuple[TransferRequest, Skill] | None:
    """Return a push of an object on which the last few grasps have failed, or None."""
    recent_poses = planner.tried_poses[-_MAX_FAILED_GRASPS:]
    if len(recent_poses) < _MAX_FAILED_GRASPS:
        return None
    failed_requests = [
        request
        for request in requests
        if all(planner.objects[request.index].is_near(pose.position) for pose in recent_poses)
    ]
    failed_requests = failed_requests and _sort_requests(planner, failed_requests)
    return _apply_strategies((plan_push_to_target, _plan_edge_push), planner, failed_requests, True)


def plan_overhang_transfer(
    planner: Planner, requests: Sequence[TransferRequest]
) -> tuple[TransferRequest, Skill] | None:
    """Return a firm transfer of an object that overhangs `planner.model.table`, as it does after a push, or None."""
    overhanging = [r for r in requests if len(r.target_poses) and planner.is_overhanging(r.index)]
    firm_planner = replace(planner, grasp_limits=FIRM_GRASP_LIMITS)
    return _apply_strategies((plan_edge_transfer,), firm_planner, overhanging, True)


def _redirect_to_table(planner: Planner, request: TransferRequest) -> TransferRequest:
    """Return `request`, or if its object is on a shelf and has no target yet, one that frees its room there."""
    obj = planner.objects[request.index]
    if len(request.target_poses) or obj.center[1] <= planner.cell.max_table_y:
        return request
    return request_temporary_placement(planner, request.index, obj.center)


def _plan_edge_push(planner: Planner, index: int, poses: Array, release: bool) -> Skill | None:
    """Only a flat object gains a grasp at the edge. Any other might roll over it."""
    is_flat = planner.objects[index].is_flat
    return plan_push_to_edge(planner, index) if is_flat and planner.cell.has_full_wrist else None


def _sort_requests(planner: Planner, requests: Sequence[TransferRequest]) -> list[TransferRequest]:
    """Return the `requests` that have target poses. Those of objects that lie under others are last."""
    covered_counts = count_covered_cells(planner.objects, list(planner.loose_indices))
    feasible_requests = (request for request in requests if len(request.target_poses))
    return sorted(feasible_requests, key=lambda request: covered_counts.get(request.index, 0))


def _apply_strategies(
    strategies: Sequence[Strategy], planner: Planner, requests: Sequence[TransferRequest], release: bool
) -> tuple[TransferRequest, Skill] | None:
    failed_searches = set() if planner.failed_searches is None else planner.failed_searches
    for strategy, request in itertools.product(strategies, requests):
        key = (strategy, type(planner), planner.grasp_limits, planner.model.table is None, request.index)
        if key in failed_searches:
            continue
        if skill := strategy(planner, request.index, request.target_poses, release):
            return request, skill
        failed_searches.add(key)
    return None


def _plan_direct_transfer(planner: Planner, index: int, poses: Array, release: bool) -> Skill | None:
    offset = poses[0, :3, 3] - planner.objects[index].center
    is_oblique = isinstance(planner, ObliquePlanner)
    if not (release or is_oblique) and any(
        offset @ heading < -0.9 * np.linalg.norm(offset) for heading in planner.headings
    ):
        return plan_fetch(planner, index, offset)
    return planner.plan_transfer(index, poses, release)


def _generate_tiers(planner: Planner) -> Iterator[Planner]:
    """Yield planners from the fastest to the most thorough. The last accepts grasps in which the load may turn."""
    if not planner.cell.has_full_wrist or planner.uses_default_routes:
        yield planner
        return
    for planner_class, limits in (
        (Planner, FIRM_GRASP_LIMITS),
        (ObliquePlanner, FIRM_GRASP_LIMITS),
        (ObliquePlanner, planner.grasp_limits),
    ):
        tier_planner = planner_class.from_planner(planner)
        tier_planner.grasp_limits = limits
        yield tier_planner


def _plan_regrasp(planner: Planner, index: int, poses: Array, release: bool) -> Skill | None:
    planner = replace(planner, is_quick=True) if planner.has_fitted_objects else planner
    return plan_regrasp(planner, index, poses) if planner.cell.has_full_wrist else None


def _find_blockers(
    request: TransferRequest, requests: Sequence[TransferRequest], planner: Planner
) -> set[int]:
    """Return the objects of other `requests` that are near the first target of `request`, or in its row on a shelf.

    Placing beside such an object would fragment the row, and leave no room to grasp it.
    """
    points = _compute_target_points(request, planner)

    def is_blocker(obj: PlanningObject) -> bool:
        is_in_row = (
            min(obj.center[1], request.target_poses[0, 1, 3]) > planner.cell.max_table_y
            and abs(obj.support_height - points[:, 2].min()) < _FLOOR_TOLERANCE
            and abs(obj.center[0] - points[0, 0]) < _MAX_ROW_LENGTH
        )
        return (
            is_in_row
            or np.square(points[:, None] - obj.sparse_points).sum(axis=2).min() < _GRASP_CLEARANCE**2
        )

    return {r.index for r in requests if r.index != request.index and is_blocker(planner.objects[r.index])}


def _compute_target_points(request: TransferRequest, planner: Planner) -> Array:
    """Return the object's sparse points (N, 3) at the first target of `request`."""
    obj = planner.objects[request.index]
    return transform_points(request.target_poses[0] @ invert_transform(obj.pose), obj.sparse_points)
