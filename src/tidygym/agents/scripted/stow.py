"""Move every object on the table into the furniture."""

import contextlib
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tidygym import placement
from tidygym.agents.failures import AgentFailureError
from tidygym.agents.frame_acquisition import SceneObservation
from tidygym.agents.planner import Planner
from tidygym.agents.planning_object import PlanningObject
from tidygym.agents.scripted.furniture_model import add_furniture, find_furniture_points
from tidygym.agents.scripted.planning_scene import MIN_OBJECT_HEIGHT, create_planner, create_planning_object
from tidygym.agents.skill_policy import Decision
from tidygym.agents.task_planner import TransferRequest, plan_next_transfer
from tidygym.cell import Cell
from tidygym.geometry import Array
from tidygym.perception.furniture import FurniturePiece, detect_furniture
from tidygym.perception.object_clouds import LYING_ASPECT_RATIO, ObjectPointCloud, cluster_point_cloud
from tidygym.perception.scan import Scan
from tidygym.perception.storage.free_space import FreeSpace

_TABLE_MARGIN = 0.1  # m around the reach, to include objects that have rolled
_MAX_OBJECT_HEIGHT = 0.3  # m; higher points belong to the parked robot or to furniture
_MAX_BASE_HEIGHT = 0.03  # m; a cluster that starts higher does not rest on the table
_MAX_HANDLE_PROTRUSION = 0.035  # m; a cluster that is entirely this close to a front is part of the furniture
_MIN_VERTICAL_EXTENT = 0.012  # m; a flatter cluster is noise
_END_FRACTION = 0.15  # of a lying object's length, at which the width of each end is measured
_MAX_PREVIEWS = 6  # after a failed skill, to find a placement that the safety monitor permits
_EXCLUSION_RADIUS = 0.1  # m around a refused placement, whose neighbours are usually refused too
_FREE_FRACTION_THRESHOLDS = (0.8, 0.3, 0.0)
"""The fraction of a placement's footprint that was observed to be free, in order of preference."""


@dataclass
class StowPolicy:
    """The furniture is static, so its `pieces` are detected only once."""

    pieces: list[FurniturePiece] = field(default_factory=list)
    _initial_points: Array = field(default_factory=lambda: np.empty((0, 3)))
    _free_spaces: list[FreeSpace] = field(default_factory=list)
    _previous_count: int = 0
    _lost_count: int = 0

    def select_skill(self, observation: SceneObservation) -> Decision | None:
        # The initial view shows what the robot later occludes, and the current one shows the stowed objects.
        points = np.concatenate([self._initial_points, observation.points])
        if not self.pieces:
            self._detect_furniture(observation)
        if not (clouds := self.find_table_objects(observation)):
            return None
        objects = [create_planning_object(cloud, 0.0) for cloud in clouds]
        planner = create_planner(observation, objects, self.pieces)
        for piece in self.pieces:
            add_furniture(planner.model, piece, points)
        first_decision = decision = select_stow_transfer(planner, clouds, self._free_spaces)
        refused_positions = []
        with contextlib.suppress(AgentFailureError):
            for _ in range(_MAX_PREVIEWS * observation.last_skill_failed):
                if observation.is_skill_permitted(decision.skill):
                    return decision
                refused_positions.append(decision.skill.end.position)
                decision = select_stow_transfer(planner, clouds, self._free_spaces, refused_positions)
        return first_decision

    def _detect_furniture(self, observation: SceneObservation) -> None:
        pieces, scan = detect_furniture(observation.frame), Scan.from_frame(observation.frame)
        volumes = [volume for piece in pieces for volume in piece.volumes]
        if not any(placement.is_volume_in_range(volume, observation.cell.target_box) for volume in volumes):
            raise AgentFailureError("perception", "no reachable storage volume was detected")
        self.pieces, self._initial_points = pieces, observation.points
        self._free_spaces = [FreeSpace.from_scan(volume, scan) for volume in volumes]

    def find_table_objects(self, observation: SceneObservation) -> list[ObjectPointCloud]:
        """Return the objects outside the furniture. Raise `AgentFailureError` if none is left, but one was lost."""
        region = observation.cell.target_box + np.array([[-1], [1]]) * _TABLE_MARGIN
        region[:, 2] = MIN_OBJECT_HEIGHT, _MAX_OBJECT_HEIGHT
        clusters = cluster_point_cloud(
            observation.frame,
            observation.detections,
            region,
            lambda points: find_furniture_points(points, self.pieces),
        )
        clouds = [
            cloud
            for cloud in clusters
            if cloud.box.bottom_z < _MAX_BASE_HEIGHT
            and _MIN_VERTICAL_EXTENT < cloud.box.size[2] < _MAX_OBJECT_HEIGHT - _MAX_BASE_HEIGHT
            and not find_furniture_points(cloud.points, self.pieces, _MAX_HANDLE_PROTRUSION).all()
        ]
        # An object that disappeared during a failed skill was dropped, and has rolled off the table.
        self._lost_count += max(self._previous_count - len(clouds), 0) * observation.last_skill_failed
        self._lost_count -= min(max(len(clouds) - self._previous_count, 0), self._lost_count)
        self._previous_count = len(clouds)
        if self._lost_count and not clouds:
            raise AgentFailureError("grasp", "an object was dropped, and is no longer on the table")
        return clouds


def select_stow_transfer(
    planner: Planner,
    clouds: list[ObjectPointCloud],
    free_spaces: list[FreeSpace],
    excluded_positions: Sequence[Array] = (),
) -> Decision:
    """Return a transfer of one of the planner's objects, which are `clouds`, or raise `AgentFailureError`.

    It ends near none of `excluded_positions`.
    """
    indices = sorted(range(len(clouds)), key=lambda index: -clouds[index].box.size[1])
    candidates = [_generate_poses(planner.objects[index], planner.cell, free_spaces) for index in indices]
    for (poses, fractions), position in itertools.product(candidates, excluded_positions):
        fractions[np.abs(poses[:, :3, 3] - position).max(axis=1) < _EXCLUSION_RADIUS] = -1.0
    for upper, lower in itertools.pairwise((math.inf, *_FREE_FRACTION_THRESHOLDS)):
        requests = [
            TransferRequest(index, poses[(lower <= fractions) & (fractions < upper)])
            for index, (poses, fractions) in zip(indices, candidates, strict=True)
        ]
        if transfer := plan_next_transfer(planner, requests):
            request, skill = transfer
            volumes = [space.volume for space in free_spaces]
            return Decision(skill, f"stow the {clouds[request.index].detection.category}", volumes)
    raise AgentFailureError("planning", _describe_failure(planner))


def _generate_poses(obj: PlanningObject, cell: Cell, free_spaces: list[FreeSpace]) -> tuple[Array, Array]:
    """Return target poses (K, 4, 4), and the fraction (K,) of each footprint that was observed to be free."""
    volumes = [space.volume for space in free_spaces]
    poses = placement.generate_storage_poses(
        obj.local_points, obj.pose[:3, :3], _choose_faces(obj), volumes, cell
    )
    fractions = [np.empty(0)]
    for group in placement.split_by_rotation(poses):
        fractions.append(np.zeros(len(group)))
        for space in free_spaces:
            extents = np.ptp(
                obj.sparse_points @ obj.pose[:3, :3] @ group[0, :3, :3].T @ space.volume.pose[:3, :3], 0
            )
            inside = space.volume.contains_points(group[:, :3, 3])
            fractions[-1][inside] = space.compute_free_floor_fractions(group[inside, :3, 3], extents[:2] / 2)
    return poses, np.concatenate(fractions)


def _choose_faces(obj: PlanningObject) -> list[Array]:
    """Return the rotations in which to store `obj`. A lying object is stood on its wider end if possible."""
    x, y, z = obj.local_points.T
    if np.ptp(x) < LYING_ASPECT_RATIO * np.ptp(z):
        return [np.eye(3)]
    margin = _END_FRACTION * np.ptp(x)
    rear_width, front_width = (np.ptp(y[mask]) for mask in (x < x.min() + margin, x > x.max() - margin))
    return [placement.ON_FRONT_END if front_width > rear_width else placement.ON_REAR_END, np.eye(3)]


def _describe_failure(planner: Planner) -> str:
    if not any(planner.has_grasp(index) for index in range(len(planner.objects))):
        return "no remaining object on the table has a feasible grasp"
    return "no remaining object on the table has a collision-free path to free space in the furniture"
