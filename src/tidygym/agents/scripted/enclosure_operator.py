"""Find, open and close the doors and drawers of one piece of furniture.

A handle does not show how its panel moves. So the agent moves it a little, and infers the joint from the next frame.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tidygym.agents.failures import AgentFailureError
from tidygym.agents.frame_acquisition import SceneObservation
from tidygym.agents.link_planner import plan_link_motion
from tidygym.agents.planner import Planner
from tidygym.agents.scripted import enclosure_model
from tidygym.agents.scripted.enclosure_points import (
    ARM_MARGIN,
    LINK_MARGIN,
    add_open_furniture,
    compute_max_visible_height,
    create_view_test,
    select_points,
)
from tidygym.agents.scripted.furniture_model import add_furniture, find_furniture_points
from tidygym.agents.skill_policy import Decision
from tidygym.articulation import Joint
from tidygym.camera import Frame
from tidygym.geometry import Array, Box, transform_points
from tidygym.perception.fronts import Front, detect_front
from tidygym.perception.furniture import FurniturePiece
from tidygym.perception.handles import Handle
from tidygym.perception.joint_estimation import (
    PANEL_THICKNESS,
    LinkEstimate,
    estimate_hidden_position,
    find_nearer_pixels,
    infer_pulled_link,
    update_link,
)
from tidygym.tool_pose import ToolPose

_PROBE_DISTANCE = 0.03  # m; a door turns by over 3°, and the grasp tolerates the deviation of its arc
_REFIT_ANGLE = math.radians(22)  # at which a door is observed again; its hinge is then known to about 5 mm
_OPEN_ANGLE = math.radians(88)  # just inside the smallest common limit
_PRISMATIC_TRAVEL = 0.3  # m, or until the link stops
_MIN_PROGRESS = 0.03  # m of the handle's path; a shorter opening motion is not made, or not repeated
_CLOSED_TOLERANCE = 0.005  # m of the handle's path
_CLOSING_OVERSHOOT = 0.003  # m, so that the link reaches its stop despite the error of its position
_MAX_CLOSING_ATTEMPTS = 5
_MAX_RETRIES = 2  # of an opening motion that has failed, each with another grasp
_MIN_PANEL_HEIGHT = -0.05  # m; a moving panel is followed below the table's top, which would block it
_MIN_HANDLE_HEIGHT = 0.05  # m; a lower handle belongs to a link that the table blocks
_MIN_OPEN_DEPTH = 0.012  # m by which a surface has come nearer if a door or a drawer is left open
_MIN_OPEN_POINTS = 25
_HANDLE_DEPTH = 0.07  # m in front of the furniture in which no object is looked for
_DOUBLE_DOOR_SPACINGS = (0.04, 0.13)  # m between two handles that open the same row, whatever their heights
_MAX_PREFERRED_OFFSET = 0.52  # m from the robot's axis; the storage behind a farther handle is out of reach
_SAFE_DISTANCE = 0.45  # m from a handle, beyond which an object is outside the sweep of its door
_HEIGHT_WEIGHT, _OBJECT_WEIGHT = 2.0, 1.0
"""The weights of a handle's height and of its distance to an object, relative to its lateral offset."""

type PlannerFactory = Callable[[], Planner]
"""Returns a new planner whose model has everything but this piece of furniture."""


@dataclass(eq=False)
class EnclosureOperator:
    """`link` is the door or drawer that is not closed, if any. `_probes` are the joint hypotheses that remain."""

    front: Front
    piece: FurniturePiece
    _closed_frame: Frame
    link: LinkEstimate | None = None
    is_abandoned: bool = False
    """Whether the storage behind `link` has proved unusable."""
    _probes: list[LinkEstimate] = field(default_factory=list)
    _is_probing: bool = False
    _expected_position: float | None = None
    _is_fully_open: bool = False
    _closing_count: int = 0
    _last_pose: ToolPose | None = None
    _failed_poses: list[ToolPose] = field(default_factory=list)
    """The grasps with which opening motions have failed since `link` last moved."""
    _reason: str = "no door or drawer with a handle in reach could be opened"

    @classmethod
    def from_points(cls, observation: SceneObservation, points: Array) -> EnclosureOperator | None:
        """Return the operator of the closed front among the world `points` (N, 3), or None if it has no handle."""
        if not ((front := detect_front(points)) and front.handles):
            return None
        piece = enclosure_model.create_piece(front, [], compute_max_visible_height(observation, front))
        return cls(front, piece, observation.frame)

    def list_probes(self, object_boxes: Sequence[Box]) -> None:
        """Rank the handles, and remove the points of the objects on the table from `front`."""
        points = transform_points(self.front.world_from_front, self.front.points)
        is_object = np.any(
            [
                np.zeros(len(points), bool),
                *(box.contains_points(points, LINK_MARGIN) for box in object_boxes),
            ],
            axis=0,
        )
        handles = _rank_handles(self.front, object_boxes)
        self._probes = [probe for handle in handles for probe in _list_hypotheses(self.front, handle)]
        self.front = replace(self.front, points=self.front.points[~is_object])

    @property
    def has_probes(self) -> bool:
        """Whether a handle remains that has not been tried."""
        return bool(self._probes)

    def add_observation(self, observation: SceneObservation) -> None:
        self._measure_link(observation)
        if link := self.link:
            self._probes = [probe for probe in self._probes if probe.handle is not link.handle]

    def select_link(self, link: LinkEstimate) -> None:
        """Make the closed `link`, whose joint is known from an earlier opening, the one that `plan_opening` opens."""
        self.link, self._is_fully_open, self.is_abandoned = replace(link, position=0.0), False, False

    def abandon_link(self, reason: str) -> None:
        self.is_abandoned, self._reason = True, reason

    def find_points(self, points: Array) -> Array:
        """Return whether each of the world `points` (N, 3) belongs to the furniture or to its open link."""
        mask = find_furniture_points(points, [self.piece], _HANDLE_DEPTH)
        if self.link:
            region, indices = (
                enclosure_model.compute_link_region(self.front, self.link),
                np.flatnonzero(~mask & (points[:, 2] > 0)),
            )
            mask[indices] = region.contains_points(points[indices], region.position, LINK_MARGIN)
        return mask

    def is_left_open(
        self, observation: SceneObservation, points_filter: Callable[[Array], Array] | None = None
    ) -> bool:
        """Return whether a surface in front of the furniture is nearer than in the frame in which it was closed."""
        depth = observation.frame.depth * find_nearer_pixels(
            observation.frame, self._closed_frame, _MIN_OPEN_DEPTH
        )
        points = select_points(observation, replace(observation.frame, depth=depth))
        return len(points[points_filter(points)] if points_filter else points) >= _MIN_OPEN_POINTS

    def _measure_link(self, observation: SceneObservation) -> None:
        """Measure the result of the last motion of `link`."""
        link, expected_position, self._expected_position = self.link, self._expected_position, None
        if link is None or (expected_position is None and not observation.last_skill_failed):
            return
        failed_poses, self._failed_poses = self._failed_poses, []
        frame, front, was_probing, self._is_probing = observation.frame, self.front, self._is_probing, False
        if was_probing and link.is_drawer:
            frame = replace(frame, depth=frame.depth * find_nearer_pixels(frame, self._closed_frame))
            points = select_points(observation, frame, _MIN_PANEL_HEIGHT)
            self.link = infer_pulled_link(front, link.handle, front.convert_to_front_frame(points))
            if self.link and self.link.panel.bottom_z < 0:
                self.abandon_link("the table blocks the door or drawer")
            return
        points = front.convert_to_front_frame(select_points(observation, frame))
        camera = front.convert_to_front_frame(frame.world_from_camera[:3, 3])
        if expected_position is None:  # a failed transfer may have pushed the link
            self.link = update_link(link, link.position / 2, points, camera) or link
            return
        self.link = update_link(link, expected_position, points, camera)
        was_refused = self.link is None and observation.last_skill_failed
        if self.link is None:
            is_unknown = observation.last_skill_failed and not link.is_sliding_door
            position = (
                estimate_hidden_position(link, expected_position, points) if is_unknown else expected_position
            )
            self.link = replace(link, position=position)
        progress = (self.link.position - link.position) * link.handle_radius
        if was_probing:
            self.link = self.link if progress > _PROBE_DISTANCE / 2 and not was_refused else None
        elif expected_position > link.position:
            has_stopped = (
                link.joint.type == "prismatic"
                and self.link.position < expected_position - _PROBE_DISTANCE / 2
            )
            is_retried = (
                progress < _MIN_PROGRESS
                and observation.last_skill_failed
                and len(failed_poses) < _MAX_RETRIES
            )
            self._failed_poses = [*failed_poses, self._last_pose] if is_retried and self._last_pose else []
            self._is_fully_open = not is_retried and (
                progress < _MIN_PROGRESS or (has_stopped and progress > _PRISMATIC_TRAVEL / 3)
            )

    def plan_probe(self, observation: SceneObservation, create_planner: PlannerFactory) -> Decision:
        """Return a short motion of the next handle. Raise `AgentFailureError` if none is left."""
        while self._probes:
            self.link = self._probes.pop(0)
            if decision := self._plan_motion(observation, create_planner, _PROBE_DISTANCE, "probe a handle"):
                self._is_probing, self._is_fully_open, self.is_abandoned = True, False, False
                self._closed_frame = observation.frame
                return decision
        self.link = None
        raise AgentFailureError("planning", self._reason)

    def plan_opening(self, observation: SceneObservation, create_planner: PlannerFactory) -> Decision | None:
        link = self.link
        assert link is not None
        if link.joint.type == "revolute":
            target = _REFIT_ANGLE if link.position < _REFIT_ANGLE / 2 else _OPEN_ANGLE
        else:
            target = _PRISMATIC_TRAVEL
        if self._is_fully_open or (target - link.position) * link.handle_radius < _MIN_PROGRESS:
            return None
        decision = self._plan_motion(observation, create_planner, target, f"open the {link.joint.name}")
        self._failed_poses = self._failed_poses if decision else []  # closing may use those grasps
        return decision

    def plan_closing(self, observation: SceneObservation, create_planner: PlannerFactory) -> Decision | None:
        link = self.link
        assert link is not None
        if link.position * link.handle_radius < _CLOSED_TOLERANCE:
            self.link, self._closing_count = None, 0
            return None
        target, description = -_CLOSING_OVERSHOOT / link.handle_radius, f"close the {link.joint.name}"
        if self._closing_count == _MAX_CLOSING_ATTEMPTS:
            raise AgentFailureError(
                "placement", f"the {link.joint.name} is still open after {self._closing_count} attempts"
            )
        if not (decision := self._plan_motion(observation, create_planner, target, description)):
            raise AgentFailureError("planning", f"no collision-free motion can {description}")
        self._closing_count += 1
        return decision

    def _plan_motion(
        self, observation: SceneObservation, create_planner: PlannerFactory, target: float, description: str
    ) -> Decision | None:
        assert self.link is not None
        planner, link = (
            create_planner(),
            enclosure_model.create_planning_link(self.front, self.link),
        )
        planner.model.add_points(enclosure_model.compute_static_points(self.front, self.link.handle))
        add_furniture(planner.model, self.piece, np.empty((0, 3)))
        obstacle_points = np.concatenate([np.empty((0, 3)), *(obj.sparse_points for obj in planner.objects)])
        planner.tried_poses, is_in_view = self._failed_poses, create_view_test(observation)
        if not (
            skill := plan_link_motion(
                planner, link, target, obstacle_points, is_in_view, observation.is_skill_permitted
            )
        ):
            return None
        self._last_pose = skill.start
        self._expected_position = link.compute_end_position(skill)
        return Decision(skill, description)

    def measure_volume(self, observation: SceneObservation, min_height: float = 0.0) -> Box | None:
        """Return the lowest world-frame storage volume above `min_height` that the open `link` exposes, or None."""
        assert self.link is not None
        points = self.front.convert_to_front_frame(select_points(observation, observation.frame))
        volume = enclosure_model.measure_volume(self.link, points, observation.cell, min_height)
        return volume and volume.apply_transform(self.front.world_from_front)

    def add_obstacles(
        self, planner: Planner, volume: Box | None, points: Array, object_boxes: Sequence[Box]
    ) -> None:
        """Add the furniture with its open `link` and `volume`, from `points` (N, 3) outside `object_boxes`."""
        if (link := self.link) is None or volume is None:
            add_furniture(planner.model, self.piece, points)
            planner.model.add_points(points[~find_furniture_points(points, [self.piece])])
            return
        add_open_furniture(planner, replace(self.piece, volumes=[volume]), points, object_boxes)
        poses, half_extents = enclosure_model.create_planning_link(self.front, link).compute_boxes(
            link.position
        )
        planner.model.add_boxes(poses, half_extents)
        planner.model.add_boxes(poses, half_extents + ARM_MARGIN, arms_only=True)
        if link.is_drawer:
            planner.model.add_boxes(*enclosure_model.compute_drawer_walls(self.front, link))
            planner.model.add_boxes(*enclosure_model.compute_overhang_box(self.front, link, self.piece))


def _rank_handles(front: Front, object_boxes: Sequence[Box]) -> list[Handle]:
    """Return the handles above the table. Those that are low, central and far from the objects are first."""
    handles = [handle for handle in front.handles if handle.center[2] > _MIN_HANDLE_HEIGHT]

    def compute_cost(handle: Handle) -> float:
        center = transform_points(front.world_from_front, handle.center)
        distance = min([_SAFE_DISTANCE, *(math.dist(center[:2], box.center[:2]) for box in object_boxes)])
        low, high = _DOUBLE_DOOR_SPACINGS
        pair = [handle, *(h for h in handles if low < abs(h.center[0] - handle.center[0]) < high)]
        height = min(h.center[2] - h.size[1] / 2 for h in pair)
        lateral_cost = abs(center[0]) + (abs(center[0]) > _MAX_PREFERRED_OFFSET)
        return float(lateral_cost + _HEIGHT_WEIGHT * height - _OBJECT_WEIGHT * distance)

    return sorted(handles, key=compute_cost)


def _list_hypotheses(front: Front, handle: Handle) -> list[LinkEstimate]:
    """Return the probing motions of `handle`, the most likely first. A pull starts to open a drawer and any hinge."""
    foot = np.array([handle.center[0], handle.panel_y + PANEL_THICKNESS / 2, handle.center[2]])
    panel = Box(foot, np.array([handle.size[0], PANEL_THICKNESS, handle.size[1]]))
    axes = {"drawer": (0.0, -1.0, 0.0), "sliding door": (front.find_panel_direction(handle), 0.0, 0.0)}
    pull, slide = (
        LinkEstimate(
            Joint(name, "prismatic", foot, np.array(axis, float), (0.0, math.inf)), 0.0, panel, handle
        )
        for name, axis in axes.items()
    )
    # A panel can only slide past a neighbour that is at another depth, or whose face is out of view.
    return [slide, pull] if front.has_offset_neighbor(handle) else [pull, slide]
