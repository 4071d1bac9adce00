"""The object that the gripper carries, which is measured again in each frame."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.spatial import ConvexHull

from tidygym.geometry import Array, Box, invert_transform, make_unit_vector, transform_points
from tidygym.planning.safety.contact_target import ATTACHED_RADIUS, MAX_OBJECT_RADIUS, Zone
from tidygym.planning.safety.depth_view import MIN_OBSTACLE_HEIGHT, DepthView
from tidygym.planning.safety.finger_clearance import is_descending
from tidygym.planning.tool_geometry import compute_sag_offsets
from tidygym.skills import MAX_DROP_HEIGHT, Skill
from tidygym.tool_pose import ToolPose

_EXTRUSION_FRACTIONS = (0.0, 0.3, 0.6)  # of a visible point's height, at which it is repeated below itself
_EROSION = 0.007  # m removed from a load's sides and underside: depth noise plus the model's dilation
_EROSION_DIRECTIONS = np.array(
    [make_unit_vector(2.4 * k, np.arcsin((k + 0.5) / 24 - 1)) for k in range(48)]
)  # a spiral
_FACE_COUNT = 8  # no direction of the spiral erodes the middle of a flat face
_MAX_LOAD_POINTS = 1500
_MIN_LOAD_POINTS = 10
_OUTLIER_COUNT = 2
_BOX_POINT_SPACING = 0.008  # m; below the width of a dilated obstacle point
_DEPTH_TOLERANCE = 0.015  # m
_MAX_REFUTED_FRACTION = 0.3  # of a load's points; with more, they included its support, or it was dropped
_MIN_ABSENT_FRACTION = 0.6  # of a load's points; the gripper hides some
_ZONE_MARGIN = 0.05  # m around a load, which may sag or slip
_MAX_FLAT_GRASP_HEIGHT = 0.025  # m
_FLAT_ZONE_SIZE = (2 * MAX_OBJECT_RADIUS, 2 * MAX_OBJECT_RADIUS, 2 * _ZONE_MARGIN)
_TILTS = np.radians([0, *range(12, 61, 6), *range(-12, -61, -6)])  # a smaller one is within the assumed sag
_PIVOT = np.array([0, 0, -0.02])  # m in the tool frame; the middle of the pads' usual contact
_TILT_MARGIN = 0.025  # m downwards, for the erosion and the unmeasured base of a tilted load
_TILT_SAMPLE_COUNT = 300
_MIN_TILT_GAIN = 0.04  # of the points; low, because the robot may hide nine tenths of its load
_LIFT_TOLERANCE, _LIFT_ANGLE_TOLERANCE = 0.003, 0.03  # m and rad
_MIN_SUPPORTED_FRACTION = 0.05  # of a load's footprint


def _compute_robust_bounds(points: Array) -> Array:
    """Return the corners (2, 3) of the box around `points` (N, 3), without the outermost few on each side."""
    return np.asarray(np.sort(points, axis=0)[[_OUTLIER_COUNT, -1 - _OUTLIER_COUNT]])


def _find_face_normals(points: Array) -> Array:
    """Return the outward normals (F, 3) of the largest triangles of the convex hull of `points` (N, 3)."""
    if len(points) < _MIN_LOAD_POINTS:
        return np.empty((0, 3))
    hull = ConvexHull(points, qhull_options="QJ")
    a, b, c = points[hull.simplices.T]
    areas = np.linalg.norm(np.cross(b - a, c - a), axis=1)
    normals, inverse = np.unique(hull.equations[:, :3].round(2), axis=0, return_inverse=True)
    return np.asarray(normals[np.bincount(inverse, areas).argsort()[-_FACE_COUNT:]])


def _erode_convex_points(points: Array, directions: Array, erosion: float) -> Array:
    """Return `points` (N, 3) moved inwards until their extent along each of `directions` is `erosion` less."""
    center = points.mean(axis=0)
    offsets = points - center
    distances = directions @ offsets.T
    extents = np.partition(distances, -1 - _OUTLIER_COUNT, axis=1)[:, -1 - _OUTLIER_COUNT, None]
    limits = np.maximum(extents - erosion, extents / 4).clip(min=1e-6)
    return np.asarray(center + offsets / (distances / limits).max(axis=0).clip(min=1)[:, None])


def _tilt_points(points: Array, angle: float) -> Array:
    """Return `points` (N, 3) in the tool frame, rotated by `angle` (rad) about the line between the pads."""
    cosine, sine = np.cos(angle), np.sin(angle)
    return np.asarray(
        (points - _PIVOT) @ np.array([[1, 0, 0], [0, cosine, sine], [0, -sine, cosine]]) + _PIVOT
    )


@dataclass(eq=False)
class Load:
    """The `points` (N, 3), in the tool frame, that may have moved with the gripper since it closed at `grasp_pose`.

    Unless `is_separate`, they are only the part near the fingers of an object whose extent is unknown.
    `measured_points` (M, 3) are those last seen on the load after it had moved, which show how it has turned.
    """

    points: Array
    grasp_pose: ToolPose
    is_separate: bool
    is_refuted: Array
    is_present: Array
    measured_points: Array = field(default_factory=lambda: np.empty((0, 3)))
    has_left_remainder: bool = False
    """Whether some of `points` were seen to stay behind. If not, refuted points belong to a load that has turned."""
    tilt: float = 0.0
    """Radians by which a load has turned between the pads of a side gripper. That lowers its hidden far corner."""
    is_complete: bool = False
    """Whether `points` include the hidden sides, so that none need be assumed."""
    face_normals: Array = field(default_factory=lambda: np.empty((0, 3)))
    """The unit normals (F, 3) of a complete load's largest faces."""
    lift_height: float = 2 * MAX_DROP_HEIGHT
    """Metres above `grasp_pose` that are free, because the load has risen through them or is about to."""
    is_rising: bool = True

    @classmethod
    def from_grasp(cls, skill: Skill, points: Array, grasp_pose: ToolPose, is_separate: bool) -> Load:
        """Return the load that `skill` declares, or else that of the observed world `points` (N, 3)."""
        if skill.load_points is None:
            return cls.from_world_points(points, grasp_pose, is_separate)
        points = transform_points(skill.compute_closing_motion(), skill.load_points)
        load = cls.from_world_points(points, grasp_pose, True)
        return replace(load, is_complete=True, face_normals=_find_face_normals(load.points))

    @classmethod
    def from_world_points(cls, points: Array, grasp_pose: ToolPose, is_separate: bool) -> Load:
        points = transform_points(
            invert_transform(grasp_pose.matrix), points[:: len(points) // _MAX_LOAD_POINTS + 1]
        )
        return cls(points, grasp_pose, is_separate, np.zeros(len(points), bool), np.ones(len(points), bool))

    def compute_zones(self, pose: ToolPose) -> list[Zone]:
        """Return the zones that contain the load, with the tool at `pose`."""
        tool_from_world, points = invert_transform(pose.matrix), self.points
        if self.is_separate:
            points = np.concatenate([points, self.measured_points])
        margin = _ZONE_MARGIN if self.is_separate else MAX_OBJECT_RADIUS - ATTACHED_RADIUS
        box = Box.from_bounds(points.min(axis=0, initial=0) - margin, points.max(axis=0, initial=0) + margin)
        if self.is_complete or self.grasp_pose.position[2] > _MAX_FLAT_GRASP_HEIGHT:
            return [(tool_from_world, box)]
        # A part that lay flat, such as a blade, was attributed to the table.
        flat_box = Box(np.append(self.grasp_pose.position[:2], -_ZONE_MARGIN / 3), np.array(_FLAT_ZONE_SIZE))
        return [(tool_from_world, box), (self.grasp_pose.matrix @ tool_from_world, flat_box)]

    @property
    def is_lost(self) -> bool:
        """Whether the camera has seen through almost all of the load."""
        return len(self.points) > 0 and self.is_present.sum() < _MIN_LOAD_POINTS

    @property
    def is_absent(self) -> bool:
        """Like `is_lost`, but never true of a load that has only turned and is hidden."""
        return bool(self.is_lost and self.is_refuted.mean() > _MIN_ABSENT_FRACTION)

    def is_just_lifted(self, pose: ToolPose) -> bool:
        """Return whether `pose` is on the load's own vertical lift. That space is free, whatever its model touches."""
        height = pose.position[2] - self.grasp_pose.position[2]
        return self._is_above_grasp(pose) and bool(0 < height < self.lift_height)

    def record_pose(self, pose: ToolPose) -> None:
        """Extend `lift_height` to `pose`, unless the load has left the vertical through `grasp_pose`."""
        self.is_rising &= self._is_above_grasp(pose)
        if self.is_rising:
            self.lift_height = max(self.lift_height, pose.position[2] - self.grasp_pose.position[2])

    def _is_above_grasp(self, pose: ToolPose) -> bool:
        return bool(
            is_descending(pose)
            and np.hypot(*(pose.position - self.grasp_pose.position)[:2]) < _LIFT_TOLERANCE
            and np.allclose(pose.rotation, self.grasp_pose.rotation, atol=_LIFT_ANGLE_TOLERANCE)
        )

    def update_points(self, view: DepthView, pose: ToolPose, background: DepthView) -> None:
        """Discard the points that `view` sees through, with the tool at `pose`. `background` predates the grasp."""
        gaps = view.compute_gaps(transform_points(pose.matrix, self.points))
        self.is_refuted |= gaps > _DEPTH_TOLERANCE
        self.is_present = ~self.is_refuted
        if self.is_refuted.sum() > _MAX_REFUTED_FRACTION * len(self.points):
            self.is_present &= np.abs(gaps) < _DEPTH_TOLERANCE
        if self.is_separate and len(self.points) >= _MIN_LOAD_POINTS and not is_descending(self.grasp_pose):
            self.tilt = self._estimate_tilt(view, pose, background)

    def _estimate_tilt(self, view: DepthView, pose: ToolPose, background: DepthView) -> float:
        """Return that of `_TILTS` at which `view` confirms most of the points, and sees through fewest."""
        points = self.points[:: len(self.points) // _TILT_SAMPLE_COUNT + 1]
        candidates = np.concatenate([_tilt_points(points, angle) for angle in _TILTS])
        gaps, old_gaps = (
            v.compute_gaps(transform_points(pose.matrix, candidates)).reshape(len(_TILTS), -1)
            for v in (view, background)
        )
        is_confirmed = np.abs(gaps) < _DEPTH_TOLERANCE
        # A tilted model may match the pile below it, which was there before.
        is_confirmed[1:] &= ~(np.abs(old_gaps[1:]) < _DEPTH_TOLERANCE)
        scores = np.mean(is_confirmed, axis=1) - np.mean(gaps > _DEPTH_TOLERANCE, axis=1)
        scores[0] += max(scores[0], 0) + _MIN_TILT_GAIN  # a tilt must explain the frame twice as well as none
        return float(_TILTS[scores.argmax()])

    def _compute_turned_points(self) -> Array:
        """Return the points (N, 3) that show how the load has turned: the measured ones, and its tilted model."""
        if not self.tilt:
            return self.measured_points
        points = np.concatenate([self.points, self._extrude_points(self.points)])
        points = _tilt_points(points, self.tilt) - _TILT_MARGIN * self.grasp_pose.rotation[2]
        return np.concatenate([self.measured_points, points])

    def set_measured_points(self, points: Array, pose: ToolPose) -> None:
        """Store the world `points` (N, 3) of the surfaces that have appeared around the tool at `pose`."""
        if self.is_complete:  # points beyond its reach in any rotation belong to displaced neighbours
            radius = np.linalg.norm(self.points, axis=1).max(initial=0) + _ZONE_MARGIN
            points = points[np.linalg.norm(points - pose.position, axis=1) < radius]
        if len(points) >= _MIN_LOAD_POINTS:
            points = points[:: len(points) // _MAX_LOAD_POINTS + 1]
            self.measured_points = transform_points(invert_transform(pose.matrix), points)

    def compute_collision_points(self, is_set_down: bool, tolerance: float = 0.0) -> Array | None:
        """Return eroded points (N, 3) in the tool frame for contact moves, or None if the load's shape is unknown.

        A load that sags in the grasp straightens when it `is_set_down`, so its measured points then do not apply.
        A complete one is eroded by `tolerance` metres more.
        """
        points = self.points[self.is_present & self.is_separate]
        if len(points) >= _MIN_LOAD_POINTS and not (is_descending(self.grasp_pose) or self.is_complete):
            points = np.concatenate([points, self._extrude_points(points)])
        if not is_set_down:
            points = np.concatenate([points, self._compute_turned_points()])
        if len(points) < _MIN_LOAD_POINTS:
            return None
        if self.is_complete:
            return _erode_convex_points(
                points, np.concatenate([_EROSION_DIRECTIONS, self.face_normals]), _EROSION + tolerance
            )
        low, high = _compute_robust_bounds(points)
        erosion = np.minimum((high - low) / 2, _EROSION)
        return np.asarray(points.clip(low + erosion, high - erosion))

    def _extrude_points(self, points: Array) -> Array:
        """Return points below `points` (N, 3). They stand in for the far side, which leads a horizontal insertion."""
        up = self.grasp_pose.rotation[2]
        heights = points[::2] @ up - (points @ up).min()
        return np.concatenate([points[::2] - np.outer((1 - k) * heights, up) for k in _EXTRUSION_FRACTIONS])

    def compute_bounding_points(self) -> Array | None:
        """Return points (N, 3) on a box in the tool frame that also contains the load's hidden side and underside."""
        points = self.points[~(self.is_refuted & self.has_left_remainder) & self.is_separate]
        footprint = transform_points(self.grasp_pose.matrix, points)
        footprint[:, 2] = MIN_OBSTACLE_HEIGHT + (
            footprint[:, 2].min(initial=np.inf) if self.is_complete else 0
        )
        footprint = transform_points(invert_transform(self.grasp_pose.matrix), footprint)
        sag_offsets = compute_sag_offsets(footprint, self.grasp_pose.rotation[2])
        points = np.concatenate([points, footprint + sag_offsets, self._compute_turned_points()])
        if len(points) < _MIN_LOAD_POINTS:
            return None
        return Box.from_bounds(*_compute_robust_bounds(points)).sample_surface(_BOX_POINT_SPACING)

    def is_airborne(self, view: DepthView, pose: ToolPose, support_height: float) -> bool:
        """Return whether `view` shows no support within `MAX_DROP_HEIGHT` under the load, with the tool at `pose`.

        The load's hidden underside may extend down to `support_height`, at which it was grasped.
        """
        points = np.concatenate([self.points[self.is_present], self.measured_points, np.zeros((1, 3))])
        footprint = transform_points(self.grasp_pose.matrix, points)
        footprint[:, 2] = footprint[:, 2] if self.is_complete and self.is_present.any() else support_height
        footprint = transform_points(pose.matrix @ invert_transform(self.grasp_pose.matrix), footprint)
        points = transform_points(pose.matrix, points)
        points[:, 2] = min(points[:, 2].min(), footprint[:, 2].min())
        for drop in np.linspace(0, MAX_DROP_HEIGHT, 4)[1:]:
            gaps = view.compute_gaps(
                points - (0, 0, drop)
            )  # NaN where unmeasured, which is no sign of a support
            if points[0, 2] < drop or np.mean(gaps <= 0) > _MIN_SUPPORTED_FRACTION:
                return False
        return True
