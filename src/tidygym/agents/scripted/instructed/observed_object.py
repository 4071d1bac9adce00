"""An object in a frame: what it probably is, and its completed shape."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import MappingProxyType

import cv2
import numpy as np

from tidygym.agents.planning_object import PlanningObject
from tidygym.agents.scripted.table_scene import create_segment_object
from tidygym.camera import Frame
from tidygym.geometry import Array, Box, transform_points
from tidygym.perception.objects.shape_classes import SHAPE_CLASSES, ShapeEstimate, estimate_shape
from tidygym.perception.side_faces import extend_along_sides
from tidygym.perception.solids import Solid, fit_cuboid, fit_lying_oval, fit_oval, fit_revolution
from tidygym.rules import SIZE_THRESHOLD, Selector, compute_color_fraction
from tidygym.shape import CATEGORIES, CUBOID_CATEGORIES

UNIFORM_PRIORS: Mapping[str, float] = MappingProxyType({})
_ROUND_CATEGORIES = ("bottle", "jar", "can", "mug", "cup")
_TABLE_DETECTOR_TERMS, _SHELF_DETECTOR_TERMS = (0.15, 0.03), (1.0, 0.01)
"""The exponent of the detector's class probabilities, and their floor. It has seen few objects that lie or lean, but
unlike the shape network, many rows of books.
"""
_HIDDEN_HANDLE_PROBABILITY = 0.1  # that a cup is a mug whose handle faces away
_OUTLINE_RADIUS = 3  # pixels outside a mask, beyond its error, at which its neighbours are sampled
_CONTACT_GAP, _MIN_OCCLUDER_HEIGHT = 0.004, 0.012  # m behind an outline; m above the floor
_MAX_FIT_RESIDUAL = 0.003  # m; that of a correct fit is the depth noise, under 2 mm
_UNFITTED_UNCERTAINTY = 0.99  # of an object that has no simple form
_MAX_OCCLUSION = 0.33  # of an outline; beyond it, most fits are wrong by over 12 mm
_COLOR_TOLERANCE, _COLOR_THRESHOLD, _COLOR_SPREAD = 0.5, 0.24, 0.05
"""An object has a colour if about a quarter of what the camera sees of it does."""
_SIZE_SPREAD = 0.004  # m
_MAX_SUPPORT_GAP = 0.02  # m below a level object that may be hidden by the depth noise of its support
_MIN_LEVEL_COSINE = math.cos(math.radians(4))
_MIN_SUPPORT_FRACTION = 0.15  # of an outline at the height of the object's base, such as a book under another
_MIN_HIDDEN_FRACTION = 0.7
_PROBE_DEPTH = 0.006  # m below the lowest visible point
_OCCLUSION_GAP = -0.03  # m; a surface that is nearer by less may be that of a support
_MAX_RESIDUAL_RATIO = 0.65  # below which a round category's object is a cuboid instead, as a flat bottle is
_MIN_STANDING_COSINE, _MAX_LYING_SINE = 0.9, 0.35
_MAX_OVAL_RESIDUAL = 0.0025  # m
_HANDLE_OFFSET = 0.005  # m outside a mug's wall
_DENSITIES = {"book": 700.0, "mug": 400.0}  # kg/m³ of the bounding box
_DEFAULT_DENSITY = 550.0


@dataclass(frozen=True, eq=False)
class ObservedObject:
    """The pixels (`rows`, `columns`) of an object in `frame`, in random order, and their world `points` (N, 3).

    `detector_probabilities` follows `CATEGORIES`. `shelf` is the storage volume that contains it, or None.
    `category_weights` favours some categories in `category` and `compute_match`.
    """

    frame: Frame
    rows: Array
    columns: Array
    points: Array
    detector_probabilities: Array
    shelf: Box | None
    category_weights: Mapping[str, float] = field(default_factory=dict)

    def select_pixels(self, mask: Array) -> ObservedObject:
        return replace(self, rows=self.rows[mask], columns=self.columns[mask], points=self.points[mask])

    @cached_property
    def center(self) -> Array:
        """The centroid (3,) of the visible surface."""
        return np.asarray(self.points.mean(axis=0))

    @property
    def floor_height(self) -> float:
        return self.shelf.bottom_z if self.shelf else 0.0

    @cached_property
    def estimate(self) -> ShapeEstimate:
        return estimate_shape(self.frame, self.rows, self.columns)

    @cached_property
    def probabilities(self) -> dict[str, float]:
        """The probability of each of `CATEGORIES`. The detector alone divides those that the shape network lacks."""
        prior = dict(zip(SHAPE_CLASSES, self.estimate.probabilities.tolist(), strict=True))
        prior["mug"] += _HIDDEN_HANDLE_PROBABILITY * prior["cup"]
        weights = np.array(
            [
                prior.get(name, prior["object"] * p)
                for name, p in zip(CATEGORIES, self.detector_probabilities, strict=True)
            ]
        )
        exponent, floor = _SHELF_DETECTOR_TERMS if self.shelf else _TABLE_DETECTOR_TERMS
        weights *= (self.detector_probabilities + floor) ** exponent
        return dict(zip(CATEGORIES, (weights / weights.sum()).tolist(), strict=True))

    def _compute_weighted_probabilities(self, priors: Mapping[str, float]) -> dict[str, float]:
        return {
            name: probability * self.category_weights.get(name, 1.0) * priors.get(name, 1.0)
            for name, probability in self.probabilities.items()
        }

    @cached_property
    def category(self) -> str:
        weights = self._compute_weighted_probabilities(UNIFORM_PRIORS)
        return max(weights, key=weights.__getitem__)

    @cached_property
    def occlusion(self) -> float:
        """The fraction of the outline at which another object is in front of this one, or touches it."""
        gaps, heights = self._outline
        is_occluded = (gaps < _CONTACT_GAP) & (heights > self.floor_height + _MIN_OCCLUDER_HEIGHT)
        return np.count_nonzero(is_occluded) / max(len(gaps), 1)

    @cached_property
    def _outline(self) -> tuple[Array, Array]:
        """For the pixels just outside the mask, the depths (M,) behind its edge, and the world heights (M,)."""
        margin = _OUTLINE_RADIUS + 1
        top, left = max(self.rows.min() - margin, 0), max(self.columns.min() - margin, 0)
        depth = self.frame.depth[top : self.rows.max() + margin, left : self.columns.max() + margin]
        own_depth, pixels = np.full(depth.shape, np.inf, np.float32), (self.rows - top, self.columns - left)
        own_depth[pixels] = depth[pixels]
        inner, outer = (
            cv2.erode(own_depth, np.ones((2 * radius + 1,) * 2, np.uint8))
            for radius in (_OUTLINE_RADIUS - 1, _OUTLINE_RADIUS)
        )
        rows, columns = np.nonzero((outer <= depth.max()) & (inner > depth.max()) & (depth > 0))
        points = self.frame.unproject_pixels(rows + top, columns + left)
        heights = transform_points(self.frame.world_from_camera, points)[:, 2]
        return depth[rows, columns] - outer[rows, columns], heights

    @property
    def uncertainty(self) -> float:
        """How likely the completed shape is wrong. From 1, it usually is."""
        fit_term = self.solid.residual / _MAX_FIT_RESIDUAL if self.solid else _UNFITTED_UNCERTAINTY
        return max(self.occlusion / _MAX_OCCLUSION, fit_term)

    @property
    def is_uncertain(self) -> bool:
        """Whether it is on the table, and probably either partly hidden or several objects."""
        return self.shelf is None and self.uncertainty >= 1

    def compute_match(self, selector: Selector, priors: Mapping[str, float] = UNIFORM_PRIORS) -> float:
        """Return the probability that `selector` describes this object. `priors` weights some categories."""
        weights = self._compute_weighted_probabilities(priors)
        probability = weights[selector.category] / sum(weights.values()) if selector.category else 1.0
        if selector.color:
            fraction = compute_color_fraction(
                self.frame.rgb[self.rows, self.columns], selector.color, _COLOR_TOLERANCE
            )
            probability *= _compute_sigmoid((fraction - _COLOR_THRESHOLD) / _COLOR_SPREAD)
        if selector.size:
            excess = np.ptp(self.planning_object.local_points[:-1], axis=0).max() - SIZE_THRESHOLD
            probability *= _compute_sigmoid(excess / _SIZE_SPREAD * (1 if selector.size == "large" else -1))
        return probability

    @cached_property
    def solid(self) -> Solid | None:
        """The fitted shape, whose z axis is upright when the object stands, or None if it has no simple form."""
        camera, category = self.frame.world_from_camera[:3, 3], self.category
        if category not in (*CUBOID_CATEGORIES, *_ROUND_CATEGORIES):
            return None
        if category in CUBOID_CATEGORIES:
            return self._extend_to_floor(fit_cuboid(self.points, camera))
        if category == "bottle" and (oval := self._fit_flat_bottle(camera)):
            return self._extend_to_floor(oval)
        solid = fit_revolution(
            self.points, camera, self.estimate.up, category in ("bottle", "cup"), category == "mug"
        )
        if (
            category == "bottle"
            and (cuboid := fit_cuboid(self.points, camera)).residual < _MAX_RESIDUAL_RATIO * solid.residual
        ):
            cuboid.pose[:3, 1:3] *= math.copysign(1, cuboid.pose[:3, 2] @ self.estimate.up)
            return self._extend_to_floor(cuboid)
        return self._extend_to_floor(solid)

    def _fit_flat_bottle(self, camera: Array) -> Solid | None:
        """Return the oval solid of a bottle that stands, or lies on the floor, or None if it is round."""
        up, oval = self.estimate.up, None
        if up[2] > _MIN_STANDING_COSINE:
            oval = fit_oval(self.points, camera)
        elif abs(up[2]) < _MAX_LYING_SINE:
            oval = fit_lying_oval(self.points, camera, up, self.floor_height)
        return oval if oval and oval.residual < _MAX_OVAL_RESIDUAL else None

    def _extend_to_floor(self, solid: Solid) -> Solid:
        """Return `solid` with its underside on the floor if it is level, and near it or hidden down to there."""
        vertical = np.abs(solid.pose[2, :3])
        is_level = vertical.max() > _MIN_LEVEL_COSINE or (solid.radii is not None and vertical[2] < 1e-3)
        if not is_level or solid.bottom_z - self.floor_height < _MAX_SUPPORT_GAP / 2:
            return solid.extend_to(self.floor_height) if is_level else solid
        gaps, heights = self._outline
        is_support = (np.abs(heights - solid.bottom_z) < _PROBE_DEPTH) & (np.abs(gaps) < -_OCCLUSION_GAP)
        if np.count_nonzero(is_support) > _MIN_SUPPORT_FRACTION * len(heights):
            return solid
        if solid.radii is None and not self.shelf:  # on a shelf, the sides of a neat stack coincide
            solid = extend_along_sides(solid, self.frame, self.floor_height)
        is_stretchable = solid.radii is None or vertical[2] > _MIN_LEVEL_COSINE
        is_near = solid.bottom_z - self.floor_height < _MAX_SUPPORT_GAP
        return (
            solid.extend_to(self.floor_height)
            if is_stretchable and (is_near or self._is_base_hidden(solid))
            else solid
        )

    def _is_base_hidden(self, solid: Solid) -> bool:
        """Return whether what is seen just below the object's lowest visible points is far in front of them."""
        lowest = self.points[self.points[:, 2].argsort()[: len(self.points) // 10 + 1]]
        probes = np.column_stack([lowest[:, :2], np.full(len(lowest), solid.bottom_z - _PROBE_DEPTH)])
        return bool(np.mean(~(self.frame.compute_gaps(probes) >= _OCCLUSION_GAP)) > _MIN_HIDDEN_FRACTION)

    @cached_property
    def planning_object(self) -> PlanningObject:
        if (solid := self.solid) is None:
            return create_segment_object(self.frame, self.points, self.floor_height)
        points = solid.sample_surface()
        if self.category == "mug":
            x, y, _ = ((self.points - solid.pose[:3, 3]) @ solid.pose[:3, :3]).T
            points = np.concatenate(
                [points, self.points[np.hypot(x, y) > solid.size[0] / 2 + _HANDLE_OFFSET]]
            )
        points[:, 2] = points[:, 2].clip(min=self.floor_height)
        mass = _DENSITIES.get(self.category, _DEFAULT_DENSITY) * float(solid.size.prod())
        return PlanningObject(
            np.random.default_rng(0).permutation(points),
            solid.compute_mass_pose(),
            float(points[:, 2].min()),
            mass=mass,
        )


def _compute_sigmoid(value: float) -> float:
    return (1 + math.tanh(value / 2)) / 2
