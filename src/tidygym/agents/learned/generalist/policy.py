"""The generalist as a `Policy`: it executes the network's best choice that the planner and the monitor accept."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial

import numpy as np

from tidygym.agents.failures import AgentFailureError
from tidygym.agents.frame_acquisition import SceneObservation
from tidygym.agents.learned.generalist.features import LayoutFeatures
from tidygym.agents.learned.generalist.grasps import RankedObject
from tidygym.agents.learned.generalist.layout import History, Layout, LayoutDestination
from tidygym.agents.learned.generalist.model import LayoutScorer, encode_instruction
from tidygym.agents.learned.generalist.perception import LayoutPerception
from tidygym.agents.learned.generalist.placements import describe_placements, sample_placements
from tidygym.agents.pile_order import find_loose_objects
from tidygym.agents.planner import SAG_HOVER_HEIGHT, Planner
from tidygym.agents.planning_object import PlanningObject
from tidygym.agents.scripted.instructed.move_selection import find_permitted_skill, pad_fixed_objects
from tidygym.agents.scripted.instructed.requirements import is_top_in_view
from tidygym.agents.scripted.table_scene import plan_table_skill
from tidygym.agents.skill_policy import Decision
from tidygym.agents.task_planner import TransferRequest, plan_next_transfer
from tidygym.geometry import Array
from tidygym.goal_spec import GoalSpec
from tidygym.perception.onnx_model import OnnxModel
from tidygym.placement import split_by_rotation
from tidygym.shape import CATEGORIES
from tidygym.skills import Skill
from tidygym.tool_pose import ToolPose

_MIN_RELATIVE_PROBABILITIES = (0.5, 0.5, 0.15)
"""Of a pair that is tried, relative to the likeliest: at first, and after one and two observations without a plan."""
_MAX_ATTEMPTS = 6  # skills in a row after which no fewer pairs are valid; more are a cycle


@dataclass(frozen=True, eq=False)
class _Choice:
    """Object `index`, and the `destinations` of one kind that the network accepts for it, with their `costs`."""

    layout: Layout
    scorer: LayoutScorer
    planner: Planner
    index: int
    destinations: Sequence[LayoutDestination]
    costs: Sequence[float]

    @cached_property
    def poses(self) -> Array:
        """The accepted placements (K, 4, 4): the rotations by their least cost, and in each the poses by cost."""
        groups, frame = list[tuple[Array, Array]](), self.layout.observation.frame
        for destination, cost in zip(self.destinations, self.costs, strict=True):
            if len(poses := sample_placements(self.layout, self.planner, self.index, destination)):
                rows = describe_placements(frame, self.planner.objects[self.index], destination, poses)
                costs = cost + self.scorer.compute_placement_costs(self.index, rows)
                ends = np.cumsum(list(map(len, split_by_rotation(poses))))
                groups += zip(np.split(poses, ends[:-1]), np.split(costs, ends[:-1]), strict=True)
        merged: dict[bytes, list[tuple[Array, Array]]] = {}
        for group in sorted(groups, key=lambda group: group[1].min()):
            merged.setdefault(group[0][0, :3, :3].tobytes(), []).append(group)
        pairs = (map(np.concatenate, zip(*parts, strict=True)) for parts in merged.values())
        ranked = (poses[costs.argsort()[: np.isfinite(costs).sum()]] for poses, costs in pairs)
        return np.concatenate([np.empty((0, 4, 4)), *ranked])

    def describe_skill(self, skill: Skill) -> str:
        obj, kind = self.layout.objects[self.index], self.destinations[0].kind
        return f"{skill.kind} the {CATEGORIES[obj.probabilities.argmax()]}: {kind}"


class GeneralistPolicy:
    """Reads `GoalSpec.instruction`, `image` and `pixel`. It ignores the parsed `rules` and `category`."""

    observation_type = "camera"

    def __init__(self, model: OnnxModel) -> None:
        self.model = model

    def reset(self, goal_spec: GoalSpec) -> None:
        self._word_indices = encode_instruction(self.model, goal_spec.instruction)
        self.perception, self.history = LayoutPerception(goal_spec), History()
        self._tried_poses: list[ToolPose] = []
        self._failure_count = 0
        self._pending_counts: list[int] = []

    def get_action(self, observation: SceneObservation) -> Decision | None:
        return self.select_skill(self.perception.observe_layout(observation))

    def select_skill(self, layout: Layout) -> Decision | None:
        """Return the next skill in `layout`, or None if the network finds the goal satisfied."""
        if not layout.objects:
            return None
        history = self.history
        history.max_object_count = max(history.max_object_count, len(layout.objects))
        scorer = LayoutScorer(self.model, self._word_indices, LayoutFeatures.from_layout(layout, history))
        done_probability, scores = scorer.score_pairs()
        if done_probability > 0.5:
            return None
        costs = scores.discard_below(_MIN_RELATIVE_PROBABILITIES[min(self._failure_count, 2)])
        pending_indices = np.flatnonzero(np.isfinite(costs).any(axis=1)).tolist()
        self._check_progress(len(pending_indices))
        planner = self._create_planner(layout, scorer, pending_indices)
        choices = [_Choice(layout, scorer, planner, *group) for group in _group_pairs(layout, costs)]
        if not (result := next(_generate_skills(choices, self._failure_count > 0), None)):
            self._failure_count += 1
            self._tried_poses.clear()  # the next observation may repeat a grasp
            raise AgentFailureError("planning", f"none of the network's {len(choices)} choices is feasible")
        choice, skill = result
        self._failure_count = 0
        self._pending_counts.append(len(pending_indices))
        self._tried_poses.append(skill.start)
        history.starts.append(skill.start.position)
        history.ends.append(skill.end.position)
        return Decision(skill, choice.describe_skill(skill), [d.box for d in choice.destinations if d.box])

    def _check_progress(self, pending_count: int) -> None:
        counts = self._pending_counts[-_MAX_ATTEMPTS:]
        if len(counts) == _MAX_ATTEMPTS and min(*counts, pending_count) >= counts[0]:
            raise AgentFailureError("planning", f"the network makes no progress in {_MAX_ATTEMPTS} skills")

    def _create_planner(self, layout: Layout, scorer: LayoutScorer, pending_indices: list[int]) -> Planner:
        """Return a planner with the network's grasp costs. Objects other than `pending_indices` must stay."""
        objects = [
            RankedObject(
                **{f.name: getattr(obj.geometry, f.name) for f in fields(PlanningObject)},
                handle_mask=obj.handle_mask,
                compute_costs=partial(scorer.compute_grasp_costs, index),
            )
            for index, obj in enumerate(layout.objects)
        ]
        planner = replace(
            layout.create_planner(),
            objects=objects,
            tried_poses=list(self._tried_poses) * (layout.destinations[0].plan_skill is None),
            loose_indices=find_loose_objects(objects, pending_indices),
            fixed_indices=set(range(len(objects))) - set(pending_indices),
            is_quick=layout.observation.cell.has_full_wrist and self._failure_count != 1,
        )
        if planner.is_quick and planner.has_fitted_objects:
            pad_fixed_objects(planner)
        if self._failure_count and not planner.cell.has_full_wrist:
            # A level gripper overlaps a low object by less than the margin for a fitted shape.
            planner.has_fitted_objects = False
        return planner


def _group_pairs(layout: Layout, costs: Array) -> list[tuple[int, list[LayoutDestination], list[float]]]:
    """Return an object's index, its destinations of one kind and their finite `costs` (N, M), the cheapest first."""
    groups: dict[tuple[int, str], tuple[int, list[LayoutDestination], list[float]]] = {}
    for flat_index in costs.argsort(axis=None)[: np.isfinite(costs).sum()].tolist():
        row, column = divmod(flat_index, costs.shape[1])
        destination = layout.destinations[column]
        _, destinations, group_costs = groups.setdefault((row, destination.kind), (row, [], []))
        destinations.append(destination)
        group_costs.append(float(costs[row, column]))
    return list(groups.values())


def _generate_skills(choices: Sequence[_Choice], is_retry: bool) -> Iterator[tuple[_Choice, Skill]]:
    """Yield the direct skills of `choices` that the monitor would permit, and then the pushes and regrasps.

    If `is_retry`, direct skills follow without a preview, which may be wrong. The monitor still checks their moves.
    """
    failed_searches = {choice: set[tuple[object, ...]]() for choice in choices}
    passes: list[tuple[Callable[..., tuple[TransferRequest, Skill] | None], bool]] = [
        (_plan_direct_skill, True),
        *[(_plan_direct_skill, False)] * is_retry,
        (plan_table_skill, True),
    ]
    for plan_skill, is_previewed in passes:
        for choice in choices:
            planner = replace(
                choice.planner, failed_searches=failed_searches[choice] if is_previewed else None
            )
            if skill := _plan_choice(choice, planner, plan_skill, is_previewed):
                yield choice, skill


def _plan_direct_skill(
    _: SceneObservation, planner: Planner, requests: Sequence[TransferRequest]
) -> tuple[TransferRequest, Skill] | None:
    return plan_next_transfer(planner, requests)


def _plan_choice(
    choice: _Choice,
    planner: Planner,
    plan_skill: Callable[..., tuple[TransferRequest, Skill] | None],
    is_previewed: bool,
) -> Skill | None:
    if plan_extraction := choice.destinations[0].plan_skill:
        return plan_extraction(planner)
    if not len(choice.poses):
        return None
    observation, request = choice.layout.observation, TransferRequest(choice.index, choice.poses)
    points = planner.objects[choice.index].local_points
    if not is_top_in_view(points, choice.poses[:1], observation.frame, SAG_HOVER_HEIGHT)[0]:
        planner.low_entry_indices = [choice.index]
    if is_previewed:
        result = find_permitted_skill(observation, planner, [request], plan_skill)
        return result and result[1]
    transfer = plan_skill(observation, planner, [request])
    return transfer and transfer[1]
