"""Confirm from the last observation that a goal is satisfied, whichever policy claims so."""

import math
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from tidygym.agents.failures import AgentFailureError
from tidygym.agents.frame_acquisition import SceneObservation
from tidygym.agents.scripted.clear_pile import ClearPilePolicy
from tidygym.agents.scripted.color_differences import describe_color_changes
from tidygym.agents.scripted.flat_differences import describe_flat_changes
from tidygym.agents.scripted.foreign_objects import is_foreign_object
from tidygym.agents.scripted.goal_comparison import GoalComparison
from tidygym.agents.scripted.goal_differences import (
    MIN_DEPTH_CHANGE,
    describe_differences,
    format_position,
)
from tidygym.agents.scripted.instructed.verification import describe_missing_objects, describe_remainder
from tidygym.agents.scripted.pick_tool import PickToolPolicy
from tidygym.agents.scripted.put_away import PutAwayPolicy
from tidygym.agents.scripted.relocate import RelocatePolicy, shows_single_object
from tidygym.agents.scripted.stow_verification import Release, describe_unstowed_objects
from tidygym.camera import Frame
from tidygym.goal_spec import GoalSpec
from tidygym.planning.safety.camera_motion import check_goal_view
from tidygym.planning.safety.depth_view import DepthView
from tidygym.skills import Skill

_RELEASE_RADIUS = 0.1  # m from the fingertips at a release to another grasp of that object
_PIXEL_RADIUS = 1  # of the patch around a goal pixel; a thin spine is 4 pixels wide


@dataclass
class GoalVerifier:
    """`goal_spec` has the meaning that `ScriptedPolicy` gives it: an empty one means that every object is stowed."""

    goal_spec: GoalSpec
    _first_observation: SceneObservation | None = None
    _last_observation: SceneObservation | None = None
    _releases: list[Release] = field(default_factory=list)
    _shows_all_objects: bool = True
    """Whether the first frame does. A push or an opened drawer may reveal others."""

    def record_skill(self, skill: Skill) -> None:
        """Record an attempted skill, whether or not it succeeded."""
        self._shows_all_objects &= skill.kind == "transfer"
        if skill.kind == "transfer" and self._last_observation and self._last_observation.cell.has_furniture:
            self._releases.append(Release.from_skill(skill, self._last_observation.frame))

    def add_observation(self, observation: SceneObservation) -> None:
        if self.goal_spec.image is not None:
            check_goal_view(self.goal_spec.image, observation.frame)
        if not self._first_observation and (
            missing := describe_missing_objects(self.goal_spec.rules, observation)
        ):
            raise AgentFailureError("perception", "; ".join(missing))
        if self._releases and self._releases[-1].is_unmoved_in(DepthView.from_frame(observation.frame)):
            self._releases.pop()  # the object's later release must not confirm this one too
        self._first_observation, self._last_observation = self._first_observation or observation, observation

    def check_goal(self) -> None:
        """Raise `AgentFailureError` with what is left, unless the last observation shows the goal."""
        assert self._first_observation and self._last_observation
        if remainder := self._describe_remainder(self._first_observation, self._last_observation):
            raise AgentFailureError("placement", f"the goal is not satisfied: {'; '.join(remainder)}")

    def is_target_foreign(self, skill: Skill) -> bool:
        """Return whether `skill` grasps something that is not in the goal image, or without one, in the first frame."""
        first, last, image = self._first_observation, self._last_observation, self.goal_spec.image
        if not (first and last and skill.kind == "transfer" and (image or self._shows_all_objects)):
            return False
        if any(math.dist(skill.start.position, r.position) < _RELEASE_RADIUS for r in self._releases):
            return False  # the robot has set it down there, perhaps with another face up
        reference = replace(image or first.frame, world_from_camera=last.frame.world_from_camera)
        view = DepthView.from_frame(last.frame)
        stowed_positions = [release.origin for release in self._releases if release.is_visible_in(view)]
        # A single object may be turned over, and then shows other colours.
        return is_foreign_object(last.frame, reference, skill.start.position, stowed_positions) and not (
            image and shows_single_object(first, image)
        )

    def check_fetch(self, frame: Frame) -> None:
        """Raise `AgentFailureError` unless the goal is to hold an object, and `frame` shows that it has been taken."""
        goal_spec, first = self.goal_spec, self._first_observation
        if goal_spec.pixel is None and goal_spec.position is None:
            raise AgentFailureError(
                "placement", "the goal is not satisfied: the gripper still holds an object"
            )
        if goal_spec.pixel is not None and first:
            view, (column, row) = DepthView.from_frame(first.frame), goal_spec.pixel
            scale, mask = view.intrinsics.fx / first.frame.intrinsics.fx, np.zeros(view.depth.shape, np.uint8)
            cv2.circle(mask, (round(scale * column), round(scale * row)), _PIXEL_RADIUS, (1,), cv2.FILLED)
            points, last_view = (
                view.compute_points((mask > 0) & (view.depth > 0)),
                DepthView.from_frame(frame),
            )
            if (
                np.sum(np.abs(last_view.compute_gaps(points, last_view.depth)) < MIN_DEPTH_CHANGE)
                > len(points) / 2
            ):
                raise AgentFailureError(
                    "grasp", "the goal is not satisfied: the book at the pixel has not moved"
                )

    def _describe_remainder(self, first: SceneObservation, last: SceneObservation) -> list[str]:
        goal_spec = self.goal_spec
        if goal_spec.rules:
            return describe_remainder(goal_spec.rules, first, last)
        if goal_spec.region is not None:
            segments = ClearPilePolicy(goal_spec.region).find_remaining_segments(last)[0]
            return [f"an object at {format_position(p.mean(axis=0))} is outside the region" for p in segments]
        if goal_spec.image is not None and shows_single_object(first, goal_spec.image):
            return ["the object is not as in the goal image"] * bool(
                RelocatePolicy(goal_spec.image).select_skill(last)
            )
        if goal_spec.image is not None:
            comparison = GoalComparison.from_image(last, goal_spec.image)
            return (
                describe_differences(comparison)
                or describe_flat_changes(last.cell, last.frame, comparison.goal)
                or describe_color_changes(last.cell, last.frame, comparison.goal)
            )
        if goal_spec.category is not None:
            is_left = PickToolPolicy(goal_spec.category).select_skill(last)
            return [f"the {goal_spec.category} is not in the tray"] if is_left else []
        if goal_spec.pixel is not None:
            return ["the book has not been taken out"]  # that ends with a fetch, and not with an observation
        if goal_spec.is_enclosed:
            return PutAwayPolicy().describe_remainder(first, last)
        if goal_spec.position is None and last.cell.has_furniture:
            return describe_unstowed_objects(first, last, self._releases)
        return []
