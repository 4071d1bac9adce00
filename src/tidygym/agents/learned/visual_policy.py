"""The visual agent: a Transporter-style network predicts pick and place poses from height maps."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tidygym.agents.failures import AgentFailureError
from tidygym.agents.frame_acquisition import SceneObservation
from tidygym.agents.learned.height_map import get_grid
from tidygym.agents.learned.model import OnnxPolicy
from tidygym.agents.learned.proposals import (
    SAME_OBJECT_RADIUS,
    SYMMETRIES,
    Proposal,
    decode_proposals,
    merge_proposals,
    resolve_dependencies,
    score_goal_match,
)
from tidygym.agents.learned.top_view import TopView
from tidygym.agents.skill_policy import Decision
from tidygym.cell import Cell
from tidygym.goal_spec import GoalSpec

_STOW_OFFSETS = ((0, -0.03, 0), (0.02, -0.01, 0), (-0.02, -0.01, 0))  # m; any shelf position is valid
_OFFSET_DISCOUNT = 0.1  # factor on a proposal that is moved by one of them
_STOW_SETBACK = 0.015  # m in front of the position that the preview has permitted
_RETRY_RADIUS = 0.012  # m; a pick this close to an earlier one repeats a failed attempt
_MAX_PICKS = 4  # at one position; further ones only move objects back and forth
_MAX_STALLED_SKILLS = 4  # in a row; a swap takes one, and a failed grasp another
_MIN_PROGRESS = 15  # map pixels; less than half of the smallest object
_RETRY_DISCOUNT = 0.1  # factor per earlier attempt, so that another pick is tried
_MIN_RELATIVE_SCORE = 0.01  # of a refused best proposal's, from which another may replace it
_MAX_PREVIEWS = 16  # each takes about 0.1 s


class VisualPolicy:
    """Implements `Policy` with the visual network `model`. For Rearrange, the goal image is from the same camera."""

    observation_type = "camera"

    def __init__(self, model: OnnxPolicy) -> None:
        self.model = model
        self.reset(GoalSpec())

    def reset(self, goal_spec: GoalSpec) -> None:
        self.goal = goal_spec.image
        self._attempts: list[Proposal] = []
        self._unmatched_counts: list[int] = []

    def get_action(self, observation: SceneObservation) -> Decision | None:
        view = TopView(get_grid(observation.cell).render_maps(observation.frame, self.goal))
        if not (proposals := self._predict_proposals(observation.cell, view)):
            return None
        proposal = self._select_proposal(observation, self._generate_candidates(observation, proposals, view))
        if self.goal:
            if proposal.is_stationary or view.is_at_goal(proposal.tip):
                return None
            self._check_progress(view.count_unmatched_pixels())
        if self._count_attempts(proposal, SAME_OBJECT_RADIUS) >= _MAX_PICKS:
            raise AgentFailureError(
                "planning", f"the network makes no progress in {_MAX_PICKS} picks at one position"
            )
        self._attempts.append(proposal)
        skill = proposal.to_skill(observation.cell)
        if not self.goal:  # the oracle packs tightly, and the far side of a load is not measured
            skill = replace(skill, end=skill.end.translate(-_STOW_SETBACK * skill.end.approach))
        return Decision(skill, "pick and place")

    def _check_progress(self, unmatched_count: int) -> None:
        """Raise `AgentFailureError` if the last skills have not brought the table closer to the goal.

        The network then picks at random, and such picks cause most of its hard contacts.
        """
        counts = self._unmatched_counts
        counts.append(unmatched_count)
        if len(counts) > _MAX_STALLED_SKILLS and (
            min(counts[-_MAX_STALLED_SKILLS:]) > min(counts[:-_MAX_STALLED_SKILLS]) - _MIN_PROGRESS
        ):
            raise AgentFailureError(
                "planning", f"the network makes no progress in {_MAX_STALLED_SKILLS} skills"
            )

    def _predict_proposals(self, cell: Cell, view: TopView) -> list[Proposal]:
        """Return the network's proposals and their alternatives, or none if it finds the goal satisfied."""
        symmetries = SYMMETRIES if self.goal else SYMMETRIES[:1]
        predictions = [
            self.model(np.rot90(view.height_maps[:, ::mirror], quarter_turns)[None].copy())
            for mirror, quarter_turns in symmetries
        ]
        if np.mean([done_probability for done_probability, *_ in predictions]) > 0.5:
            return []
        proposals = [
            proposal.undo_symmetry(*symmetry)
            for symmetry, outputs in zip(symmetries, predictions, strict=True)
            for proposal in decode_proposals(cell, get_grid(cell), *outputs[1:])
        ]
        if not self.goal:
            return proposals + [
                replace(p, probability=_OFFSET_DISCOUNT * p.probability, target=p.target + offset)
                for offset, p in itertools.product(_STOW_OFFSETS, proposals)
            ]
        proposals = [
            replace(p, probability=p.probability * score_goal_match(view, p))
            for p in merge_proposals(proposals)
        ]
        return [
            p
            for p in resolve_dependencies(proposals, view)
            if not (p.is_temporary and self._has_temporary_placement(p))
        ]

    def _select_proposal(self, observation: SceneObservation, candidates: Iterator[Proposal]) -> Proposal:
        """Return the first plausible of `candidates` that the safety monitor would permit, or else the first."""
        if not (best := next(candidates, None)):
            raise AgentFailureError("planning", "none of the network's proposals is reachable")
        for proposal in itertools.islice(itertools.chain([best], candidates), _MAX_PREVIEWS):
            if self._score_proposal(proposal) < _MIN_RELATIVE_SCORE * self._score_proposal(best):
                break
            if observation.is_skill_permitted(proposal.to_skill(observation.cell)):
                return proposal
        return best  # a preview may be wrong, as when it takes an object and its support for one load

    def _generate_candidates(
        self, observation: SceneObservation, proposals: list[Proposal], view: TopView
    ) -> Iterator[Proposal]:
        """Yield the distinct, reachable `proposals`, refined and best first."""
        cell, viewpoint = observation.cell, observation.frame.world_from_camera[:3, 3]
        previous_proposals: list[Proposal] = []
        for proposal in sorted(proposals, key=self._score_proposal, reverse=True):
            if self.goal and not (proposal.yaw_delta or proposal.is_temporary):
                proposal = replace(proposal, target=view.refine_target(proposal.base_point, proposal.target))
            if any(map(proposal.is_duplicate, previous_proposals)):
                continue
            previous_proposals.append(proposal)
            for variant in proposal.generate_variants(viewpoint) if self.goal else [proposal]:
                waypoints = variant.to_skill(cell).plan_waypoints(cell, observation.tool_pose)
                if all(cell.is_reachable(waypoint.pose) for waypoint in waypoints):
                    yield variant

    def _score_proposal(self, proposal: Proposal) -> float:
        return float(proposal.probability * _RETRY_DISCOUNT ** self._count_attempts(proposal, _RETRY_RADIUS))

    def _count_attempts(self, proposal: Proposal, radius: float) -> int:
        return sum(math.dist(proposal.tip, attempt.tip) < radius for attempt in self._attempts)

    def _has_temporary_placement(self, proposal: Proposal) -> bool:
        """Return whether the object of `proposal` is at the target of an earlier temporary move."""
        targets = (attempt.target for attempt in self._attempts if attempt.is_temporary)
        return any(math.dist(proposal.base_point, target) < SAME_OBJECT_RADIUS for target in targets)
