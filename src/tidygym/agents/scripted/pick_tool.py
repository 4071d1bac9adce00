"""Grasp the tool of a given category by its handle, and place it in the tray."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from tidygym.agents.failures import AgentFailureError
from tidygym.agents.frame_acquisition import SceneObservation
from tidygym.agents.pile_order import find_loose_objects
from tidygym.agents.planner import Planner
from tidygym.agents.scripted.grasp_history import GraspHistory
from tidygym.agents.scripted.planning_scene import create_table_planner, generate_support_poses
from tidygym.agents.skill_policy import Decision
from tidygym.agents.task_planner import TransferRequest
from tidygym.agents.uncovering import plan_uncovering_transfer
from tidygym.errors import check_choice
from tidygym.geometry import Array
from tidygym.perception.object_clouds import ObjectPointCloud
from tidygym.shape import GOAL_CATEGORIES

_MIN_PROBABILITY = 0.01  # low, because the goal states that the category is present
_MIN_LENGTH_TO_HEIGHT = 2.0  # of a tool that lies on the table
_DUPLICATE_TOLERANCE = 0.012  # m by which the measured sizes of equal objects differ
_MAX_HANDLE_WIDTH, _MIN_SLAB_FRACTION = 0.05, 0.75
_UNLIKELY_PRIOR = 0.2
_SLICE_THICKNESS = 0.004  # m along the tool, a few depth pixels
_HANDLE_MARGINS = (2, 0)  # slices excluded at each end of the handle: preferred, then the fallback
_MIN_GRASPABLE_FRACTION = 0.6  # of a slice's points; above a half, to err away from the working end
_UNDERSIDE_QUANTILE = 0.1  # of the tool's heights: its lowest points, without outliers
_MIN_FRACTION_IN_TRAY = 0.9  # of the tool's points; with fewer, one end hangs over the rim
_MAX_HEIGHT_IN_TRAY = 0.016  # m above the tray's floor; a higher tool lies on the rim


@dataclass
class PickToolPolicy:
    category: str
    _history: GraspHistory = field(default_factory=GraspHistory)

    def select_skill(self, observation: SceneObservation) -> Decision | None:
        check_choice("category", self.category, observation.detections.classes)
        tray_index = _find_most_probable(observation, "tray", None)
        tool_index = (
            _find_unknown_tool(observation, tray_index)
            if self.category == "object"
            else _find_most_probable(observation, self.category, tray_index)
        )
        tool, tray = observation.object_clouds[tool_index], observation.object_clouds[tray_index]
        for margin in _HANDLE_MARGINS:
            planner, support_indices = create_table_planner(
                observation, {tool_index: compute_handle_mask(tool, margin)}
            )
            if (
                support_indices[tool_index] == tray_index
                and _is_within_footprint(tool, tray)
                and np.quantile(tool.points[:, 2], _UNDERSIDE_QUANTILE)
                < tray.support_center[2] + _MAX_HEIGHT_IN_TRAY
            ):
                return None
            tool_indices = [index for index in range(len(planner.objects)) if index != tray_index]
            planner.loose_indices = find_loose_objects(planner.objects, tool_indices)
            request = TransferRequest(tool_index, generate_support_poses(planner.objects[tool_index], tray))
            if decision := self._history.plan_decision(
                observation, planner, partial(self._plan_pick, tool, request)
            ):
                return decision
        if transfer := plan_uncovering_transfer(planner, [request]):
            cloud = observation.object_clouds[transfer[0].index]
            return Decision(transfer[1], f"{cloud.detection.category}: aside", [cloud.box])
        raise AgentFailureError(
            "planning", f"no grasp on the {self.category}'s handle has a collision-free path to the tray"
        )

    def _plan_pick(
        self, tool: ObjectPointCloud, request: TransferRequest, planner: Planner
    ) -> Decision | None:
        skill = planner.plan_transfer(request.index, request.target_poses)
        return (
            Decision(skill, f"{self.category}: by its handle, into the tray", [tool.box]) if skill else None
        )


def _is_within_footprint(tool: ObjectPointCloud, tray: ObjectPointCloud) -> bool:
    points = np.insert(tool.points[:, :2], 2, tray.box.center[2], axis=1)
    return bool(tray.box.contains_points(points).mean() > _MIN_FRACTION_IN_TRAY)


def _find_most_probable(observation: SceneObservation, category: str, excluded_index: int | None) -> int:
    """Return the index of the object cloud that most probably has `category`."""
    label = list(observation.detections.classes).index(category)
    probabilities = [
        cloud.detection.class_probabilities[label] * cloud.detection.score * (i != excluded_index)
        for i, cloud in enumerate(observation.object_clouds)
    ]
    if max(probabilities, default=0) < _MIN_PROBABILITY:
        raise AgentFailureError("perception", f"no {category} was detected")
    return int(np.argmax(probabilities))


def _find_unknown_tool(observation: SceneObservation, excluded_index: int) -> int:
    """Return the index of the flat, elongated object cloud that is least likely to have a goal category.

    The goal refers to a single tool, so a slab without a handle and one of several equal objects are less likely.
    """
    clouds, scores = observation.object_clouds, {}
    sizes = np.array([cloud.box.size for cloud in clouds])
    for index, cloud in enumerate(clouds):
        if index != excluded_index and cloud.box.size[0] > _MIN_LENGTH_TO_HEIGHT * cloud.box.bounds[1, 2]:
            has_duplicate = (np.abs(sizes - sizes[index]).max(axis=1) < _DUPLICATE_TOLERANCE).sum() > 1
            unknown_probability = 1 - cloud.detection.class_probabilities[1 : len(GOAL_CATEGORIES)].max()
            prior = _UNLIKELY_PRIOR ** (int(has_duplicate) + _is_slab(cloud))
            scores[index] = cloud.detection.score * unknown_probability * prior
    if not scores:
        raise AgentFailureError("perception", "no tool was detected")
    return max(scores, key=scores.__getitem__)


def _is_slab(cloud: ObjectPointCloud) -> bool:
    """Return whether `cloud` is wider than a handle, and fills most of its bounding rectangle."""
    cells = np.unique(np.floor(cloud.points[:, :2] / _SLICE_THICKNESS) @ (1, 10_000))
    fill_fraction = len(cells) * _SLICE_THICKNESS**2 / cloud.box.size[:2].prod()
    return bool(cloud.box.size[1] > _MAX_HANDLE_WIDTH and fill_fraction > _MIN_SLAB_FRACTION)


def compute_handle_mask(cloud: ObjectPointCloud, margin: int) -> Array:
    """Return a mask (N,) of the points in mostly graspable cross-sections, eroded by `margin` slices."""
    coordinates = cloud.points[:, :2] @ (np.cos(cloud.box.yaw), np.sin(cloud.box.yaw))
    slice_indices = ((coordinates - coordinates.min()) / _SLICE_THICKNESS).astype(int)
    votes = np.convolve(np.bincount(slice_indices, cloud.grasp_mask - _MIN_GRASPABLE_FRACTION), np.ones(3))[
        1:-1
    ]
    excluded = np.convolve(votes < 0, np.ones(2 * margin + 1))[margin : len(votes) + margin]
    return excluded[slice_indices] == 0
