"""Decide whether a move is free in an `ObstacleMap`, and find a detour if it is not.

A free-space move keeps a clearance from the observed surfaces, and stays out of unobserved space. A contact move is
short, vertical or along the gripper's axis. Its fingers may graze a surface. It may leave unobserved space, and may
enter it on the way to a skill's start or end, because one finger of every grasp goes behind its object.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tidygym.cell import Cell
from tidygym.geometry import Array
from tidygym.planning.collision_model import CollisionModel, translate_joints
from tidygym.planning.motion_planner import UP, MotionPlanner
from tidygym.planning.safety.finger_clearance import is_descending
from tidygym.planning.safety.obstacle_map import ObstacleMap
from tidygym.planning.tool_geometry import PointCloudBody, ToolGeometry

_CONTACT_MARGIN = -0.0035  # m; cancels the collision model's dilation of points
_SHIFT_CLEARANCES = (
    0.003,
    0.0,
)  # m around the palm and the wrist beyond that dilation, in order of preference
_FREE_SPACE_MARGIN = 0.004  # m; with that dilation, the depth noise and the tracking error
MAX_SHORT_MOVE = 0.02  # m
_MAX_CONTACT_ROTATION = 0.05  # rad of any wrist joint
_MIN_ALIGNMENT = math.cos(math.radians(12))
_SHIFT_DISTANCES = (0.003, 0.005)  # m; within the tolerance of a grasp
_LOADED_SHIFT_DISTANCES = (0.004, 0.008, 0.012)  # m; within the tolerance of a placement
_MIN_SHIFTED_HEIGHT = 0.005  # m of the fingertips, below which no shift lowers them: a driver has a floor
_SHIFT_ANGLES = np.radians([0, 90, 180, 270, 45, 135, 225, 315])
_EXIT_DISTANCES = np.arange(0, 0.45, 0.01)  # m
_DIAGONAL_EXIT_SLOPES = (math.pi / 6, math.pi / 3)  # over a tall object that stands in front of a shelf
_OUTLIER_FRACTION = 0.03  # of a load's points, which may include measured ones on the fingers
_MAX_UNORDERED_ROTATION = math.radians(15)


def compute_advance(cell: Cell, start: Array, end: Array) -> float:
    """Return the signed length of a move between two joint vectors if it follows the gripper's axis, or else 0."""
    travel = end[:3] - start[:3]
    advance = float(travel @ cell.compute_pose(start).approach)
    is_turning = np.abs(end - start)[3:].max(initial=0) > _MAX_CONTACT_ROTATION
    return advance * bool(abs(advance) > _MIN_ALIGNMENT * math.hypot(*travel) and not is_turning)


def is_insertion(cell: Cell, start: Array, end: Array) -> bool:
    """Return whether a side gripper advances. A load that sags in it can then strike the edge of a shelf."""
    return compute_advance(cell, start, end) > MAX_SHORT_MOVE and not is_descending(cell.compute_pose(start))


@dataclass(frozen=True, eq=False)
class PathChecker:
    """`geometry` is the tool and its load. Unless `is_target_ignored`, only contact moves may touch the target."""

    obstacles: ObstacleMap
    geometry: ToolGeometry
    is_target_ignored: bool
    last_approach: tuple[Array, Array] | None = None
    """The joints at both ends of the last move along the gripper's axis. The tool has shown that space to be free."""

    is_entry: bool = False
    """Whether the move ends at a skill's start or end, and so may enter occluded space."""
    bounding_points: Array | None = None
    """Points (N, 3) around the load, in the tool frame, that replace its own in free-space moves."""
    is_shift_permitted: Callable[[Array], bool] = lambda _: True
    """Whether a contact move may end at an offset (3,) from its target."""

    @cached_property
    def _transit_geometry(self) -> ToolGeometry:
        points = self.bounding_points
        return self.geometry if points is None else replace(self.geometry, load_points=points)

    def find_path(
        self, start: Array, end: Array, shift: Array | None = None, is_contact: bool = False
    ) -> list[Array] | None:
        """Return the joint vectors after `start` of a safe path to `end` or just beside it, or None.

        `shift` (3,) is the offset by which the last move ended beside its target. `is_contact` marks a push or a pull,
        which is a contact move in any direction, and takes no detour: that would end on top of its object.
        """
        shift = np.zeros(3) if shift is None else shift
        is_straight = self._is_contact_move(translate_joints(start, -shift), end)
        is_short = math.dist(start[:3], end[:3]) < MAX_SHORT_MOVE
        if path := self._find_retracing_path(start, end):
            return path
        if is_contact:
            return self._find_contact_path(start, end, shift) or ([end] if self.is_free(start, end) else None)
        is_contact = is_straight and (
            self.is_entry or is_short or self._is_retracing(start, end) or not self.is_free(start, start)
        )
        if is_contact and (path := self._find_contact_path(start, end, shift)):
            return path
        rise = (0, 0, end[2] - start[2])
        if is_contact and self._can_insert_level(start, end):
            return [translate_joints(end, np.negative(rise)), end]
        paths = (
            [start, end],
            [start, translate_joints(start, rise), end],
            [start, translate_joints(end, np.negative(rise)), end],
        )
        free_paths = (path for path in paths if all(self.is_free(*pair) for pair in itertools.pairwise(path)))
        if path := next(free_paths, None) or self._plan_detour(start, end):
            return [joints for pair in itertools.pairwise(path) for joints in self._split_rotation(*pair)]
        return [end] if not is_contact and self.is_free(start, end, 0.0) else None

    def is_segment_safe(self, start: Array, end: Array) -> bool:
        """Return whether the direct move is free of obstacles, with no clearance."""
        if self._is_contact_move(start, end):
            return self._is_contact_free(start, end)
        return self.is_free(start, end, _CONTACT_MARGIN)

    def is_free(self, start: Array, end: Array, margin: float = _FREE_SPACE_MARGIN) -> bool:
        """Return whether the direct free-space move from `start` to `end` keeps `margin` metres of clearance."""
        obstacles, body = self.obstacles, self._label_body(self._transit_geometry.create_body(margin))
        models = (obstacles.surface_model, obstacles.new_obstacle_model, obstacles.occlusion_model)
        return not any(model.has_segment_collision(body, start, end) for model in models)

    def _can_insert_level(self, start: Array, end: Array) -> bool:
        """Return whether a load that cannot descend as it enters a shelf can enter at the height of `start`."""
        drop = start[2] - end[2]
        return (
            self.geometry.load_points is not None
            and drop > 0
            and is_insertion(self.geometry.cell, start, end)
            and self._is_contact_free(start, translate_joints(end, (0, 0, drop)))
        )

    def _find_exit(self, joints: Array, slopes: tuple[float, ...] = (0.0, math.pi / 2)) -> Array | None:
        """Return the nearest joints in free space that a contact move reaches from `joints`.

        Each of `slopes` is an angle in radians, from backwards along the gripper's axis to upwards.
        """
        model, body = self.obstacles.planning_model, self._label_body(self._transit_geometry.padded)
        approach = self.geometry.cell.compute_pose(joints).approach
        directions = (math.sin(slope) * UP - math.cos(slope) * approach for slope in slopes)
        exits = (self._search_exit(model, body, joints, direction) for direction in directions)
        reachable_exits = [end for end in exits if end is not None and self._is_contact_free(joints, end)]
        return min(reachable_exits, key=lambda end: math.dist(end, joints), default=None)

    def _search_exit(
        self, model: CollisionModel, body: PointCloudBody, joints: Array, direction: Array
    ) -> Array | None:
        candidates = (translate_joints(joints, distance * direction) for distance in _EXIT_DISTANCES)
        return next((candidate for candidate in candidates if not model.has_collision(body, candidate)), None)

    def _is_contact_move(self, start: Array, end: Array) -> bool:
        length = math.dist(start[:3], end[:3])
        is_straight = (
            compute_advance(self.geometry.cell, start, end) or abs(end - start)[2] > _MIN_ALIGNMENT * length
        )
        is_turning = np.abs(end - start)[3:].max(initial=0) > _MAX_CONTACT_ROTATION
        return bool(is_straight or length < MAX_SHORT_MOVE) and not is_turning

    def _project_onto_approach(self, joints: Array) -> Array:
        """Return the joints nearest to `joints` on the line of `last_approach`, up to its end."""
        assert self.last_approach is not None
        entry, travel = self.last_approach[0], (self.last_approach[1] - self.last_approach[0])[:3]
        return translate_joints(entry, min((joints - entry)[:3] @ travel / (travel @ travel), 1.0) * travel)

    def _is_retracing(self, start: Array, end: Array) -> bool:
        """Return whether a move goes backwards from within `MAX_SHORT_MOVE` of the line of `last_approach`."""
        if self.last_approach is None or compute_advance(self.geometry.cell, start, end) >= 0:
            return False
        is_inside = (
            compute_advance(self.geometry.cell, self.last_approach[0], self._project_onto_approach(start)) > 0
        )
        return is_inside and bool(np.abs(start - self._project_onto_approach(start)).max() <= MAX_SHORT_MOVE)

    def _find_retracing_path(self, start: Array, end: Array) -> list[Array] | None:
        """Return a retreat along the line of `last_approach`, if one just beside that line would touch a surface."""
        if not self._is_retracing(start, end):
            return None
        if not self.obstacles.surface_model.has_segment_collision(
            self.geometry.create_body(_CONTACT_MARGIN), start, end
        ):
            return None
        path = [self._project_onto_approach(joints) for joints in (start, end)]
        return path if self._is_contact_free(path[0], path[1]) else None

    def _find_contact_path(self, start: Array, end: Array, shift: Array) -> list[Array] | None:
        """Return the direct move, or if it grazes a surface, a parallel one that is shifted by a few millimetres."""
        nominal_start = translate_joints(start, -shift)
        normals = np.linalg.svd((end - nominal_start)[None, :3])[2][1:]
        shift = normals @ shift @ normals
        if (
            shift.any()
            and self.is_shift_permitted(shift)
            and self._is_contact_free(start, translate_joints(end, shift))
        ):
            return [translate_joints(end, shift)]
        if self._is_contact_free(start, end):
            return [end]
        distances = _SHIFT_DISTANCES if self.geometry.load_points is None else _LOADED_SHIFT_DISTANCES
        rigid_body = self.geometry.create_body_without_fingers(0.0)
        for clearance, distance, angle in itertools.product(_SHIFT_CLEARANCES, distances, _SHIFT_ANGLES):
            offset = distance * np.array([math.cos(angle), math.sin(angle)]) @ normals
            path = [translate_joints(start, offset - shift), translate_joints(end, offset)]
            if offset[2] < 0 and self.geometry.cell.compute_pose(path[1]).position[2] < _MIN_SHIFTED_HEIGHT:
                continue
            # A side panel that the camera sees edge-on may be just inside occluded space.
            if (
                self._is_contact_free(path[0], path[1], clearance)
                and self._is_contact_free(start, path[0])
                and not self.obstacles.occlusion_model.has_collision(rigid_body, path[0])
                and self.is_shift_permitted(offset)
            ):
                return path
        return None

    def _is_contact_free(self, start: Array, end: Array, clearance: float = 0.0) -> bool:
        """`clearance` applies to the parts behind the fingers, which are rigid and need not approach anything."""
        body, obstacles = self.geometry.create_body(_CONTACT_MARGIN), self.obstacles
        model, advance = obstacles.new_obstacle_model, compute_advance(self.geometry.cell, start, end)
        is_sideways = not (advance or is_descending(self.geometry.cell.compute_pose(start)))
        if (
            is_sideways
            and start[2] - end[2] > MAX_SHORT_MOVE
            and self.is_entry
            and not self.is_target_ignored
        ):
            # The fingers pass beside their target only along the gripper's axis.
            return self.is_free(start, end)
        if advance < 0 and model.has_collision(body, start):
            model = (
                obstacles.new_surface_model
            )  # the tool is within their margin, and must be able to back out
        if model.has_segment_collision(body, start, end):
            return False
        start = self._skip_retraced_part(start, end)
        if np.allclose(start, end):
            return True
        model, rigid_body = obstacles.surface_model, self.geometry.create_body_without_fingers(clearance)
        return not (
            model.has_segment_collision(body, start, end)
            or (
                model.has_segment_collision(rigid_body, start, end)
                and not model.has_collision(rigid_body, start)
            )
            or self._enters_unobserved_space(start, end)
        )

    def _enters_unobserved_space(self, start: Array, end: Array) -> bool:
        body, model = self.geometry.exact, self.obstacles.occlusion_model
        if self.is_entry:
            space, bodies = self.obstacles.observed_space, self._generate_entry_bodies(end)
            return not any(space.contains_segment(b, end, end, ignores_holes=True) for b in bodies)
        if math.dist(start[:3], end[:3]) < MAX_SHORT_MOVE or not model.has_segment_collision(
            body, start, end
        ):
            return False
        samples = np.linspace(start, end, 2 + int(math.dist(start[:3], end[:3]) / MAX_SHORT_MOVE))
        exit_joints = next((joints for joints in samples if not model.has_collision(body, joints)), None)
        return exit_joints is not None and model.has_segment_collision(body, exit_joints, end)

    def _generate_entry_bodies(self, joints: Array) -> Iterator[PointCloudBody]:
        """Yield the bodies of which one must be in the image at `joints`, the end of an entry.

        In furniture, a load's far top corner leaves the image first. That space is like hidden space: the edge of any
        board in it is nearer than the load's trailing face, and so is in the image if that face is.
        """
        yield self.geometry.exact
        cell, points = self.geometry.cell, self.geometry.load_points
        if points is None or is_descending(pose := cell.compute_pose(joints)):
            return
        depths = points @ pose.rotation[1] + pose.position[1]
        if (trailing_y := np.quantile(depths, _OUTLIER_FRACTION)) > cell.max_table_y:
            offsets = np.outer((depths - trailing_y).clip(min=0), pose.rotation[1])
            yield replace(self.geometry, load_points=points - offsets).exact

    def _skip_retraced_part(self, start: Array, end: Array) -> Array:
        """Return `start`, or the joints at which a move from it to `end` has finished retracing `last_approach`."""
        if self.last_approach is None or not self._is_retracing(start, end):
            return start
        if np.abs(end - self._project_onto_approach(end)).max() > MAX_SHORT_MOVE:
            return start
        depth = math.dist(self.last_approach[0][:3], self._project_onto_approach(start)[:3])
        return np.asarray(start + (end - start) * min(depth / math.dist(start[:3], end[:3]), 1.0))

    def _plan_detour(self, start: Array, end: Array) -> list[Array] | None:
        """Return a path from `start` to `end`, both included, that leaves and enters them by contact moves."""
        if not (self.is_entry or self.is_free(end, end, 0.0)):
            return None
        departure, arrival = self._find_exit(start), self._find_exit(end)
        if departure is None and self.geometry.load_points is None and not self.is_entry:
            departure = self._find_exit(start, _DIAGONAL_EXIT_SLOPES)
        if departure is None or arrival is None or not self._is_contact_free(arrival, end):
            return None
        planner, cell = MotionPlanner(self.obstacles.planning_model), self.geometry.cell
        path = planner.plan_path(departure, arrival, self._label_body(self._transit_geometry.padded))
        return path and [cell.solve_joints(pose)[0] for pose in planner.convert_to_poses([start, *path, end])]

    def _split_rotation(self, start: Array, end: Array) -> list[Array]:
        """Return `end`, preceded by intermediate joints if the order of rotation and translation matters.

        The driver of a one-axis wrist may turn it before or after the translation.
        """
        rotation = np.abs(end - start)[3:].sum()
        if len(start) != 4 or rotation < _MAX_UNORDERED_ROTATION:
            return [end]
        corners = (np.append(start[:3], end[3:]), np.append(end[:3], start[3:]))
        if all(self.is_free(start, corner, 0.0) and self.is_free(corner, end, 0.0) for corner in corners):
            return [end]
        middle = (start + end) / 2
        return [*self._split_rotation(start, middle), *self._split_rotation(middle, end)]

    def _label_body(self, body: PointCloudBody) -> PointCloudBody:
        return body._replace(ignored_label=(self.geometry.object_index + 1) * self.is_target_ignored)
