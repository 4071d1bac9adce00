"""Compare the pixels of two aligned frames, with tests that lighting, shadows and noise do not trigger.

A shadow adds edges and scales the colour channels alike. An object that leaves takes its edges, its hue and its
depth with it.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from tidygym.geometry import Array
from tidygym.perception.changes.alignment import apply_homography
from tidygym.perception.changes.segments import SegmentedFrame

_GRID_STRIDE = 8  # pixels between the samples from which lighting and depth offsets are estimated
_GAIN_SIGMA = 5.0  # grid cells
BLACK_LEVEL = 24.0  # added before the logarithm, which would otherwise amplify noise in dark regions
_GRADIENT_OFFSETS = np.array([(2, 0), (0, 2), (-2, 0), (0, -2)])
_MIN_EDGE_CONTRAST, _FULL_EDGE_CONTRAST = 0.05, 0.2  # log ratios across an edge, for the weights 0 and 1
_NOISE_MULTIPLE = 2.5
_MIN_EDGE_RATIO, _MIN_EDGE_COSINE = 0.3, 0.6  # of an edge that persists
_MAX_SHADOW_LOG_RATIO = 0.9
_CHROMA_TOLERANCE, _RELATIVE_CHROMA_TOLERANCE = 0.14, 0.3  # a tone curve scales the saturation
_PARALLAX_FRACTION = 0.5  # of the largest image motion, by which a near object may deviate from it
_MAX_SEARCH_RADIUS, _MAX_PARALLAX_SPREAD = 8, 3  # pixels; the spread is within one object
_MAX_RIGID_LOSS = 0.2  # of the edges; above it, a second offset is tried
_BORDER_MARGIN = 4  # pixels that blurring mixes with what lies beyond the image


@dataclass(frozen=True, eq=False)
class PixelEvidence:
    """Arrays (N,) for pixels of one frame, whose `positions` (N, 2) in the other frame are clipped to its image.

    `edge_weights` is the strength, from 0 to 1, of the edge at each pixel. `depth_gaps` is the distance by which
    the other frame sees past the pixel: 0 if it does not, and NaN if unknown. `is_occluded` marks the pixels at or
    next to which it measures a nearer surface.
    """

    positions: Array
    is_in_view: Array
    edge_weights: Array
    is_edge_lost: Array
    is_recolored: Array
    depth_gaps: Array
    is_occluded: Array

    @cached_property
    def center(self) -> Array:
        return np.asarray(self.positions.mean(axis=0))


@dataclass(frozen=True, eq=False)
class PixelComparison:
    """Looks up pixels of `frame` in `other`. `other_from_frame` is a homography (3, 3)."""

    frame: SegmentedFrame
    other: SegmentedFrame
    other_from_frame: Array

    def warp_pixels(self, pixels: Array) -> Array:
        """Return the integer positions (N, 2) of `pixels` in `other`, which may be outside the image."""
        return np.rint(apply_homography(self.other_from_frame, pixels)).astype(int)

    def clip_pixels(self, pixels: Array) -> Array:
        return pixels.clip(0, np.subtract(self.frame.instances.shape[::-1], 1))

    def relight_colors(self, pixels: Array, colors: Array) -> Array:
        """Return the RGB `colors` (..., N, 3) of `frame` at `pixels` (N, 2) as the lighting of `other` shows them."""
        columns, rows = (pixels // _GRID_STRIDE).T
        return np.asarray(((colors + BLACK_LEVEL) * self._gains[rows, columns] - BLACK_LEVEL).clip(0, 255))

    def compare_pixels(self, pixels: Array, is_rigid: bool = True) -> PixelEvidence:
        """Compare `pixels` (N, 2). If `is_rigid`, they lie on one object, whose parallax is compensated."""
        colors = self.relight_colors(pixels, self._sample_cross(self.frame, pixels))
        log_colors, gradients = _compute_log_features(colors)
        contrasts = np.linalg.norm(gradients, axis=1) / np.sqrt(3)
        noise = (
            _NOISE_MULTIPLE
            * self.frame.noise_level
            / (self.frame.sample_colors(pixels).mean(axis=1) + BLACK_LEVEL)
        )
        weights = ((contrasts - np.maximum(noise, _MIN_EDGE_CONTRAST)) / _FULL_EDGE_CONTRAST).clip(0, 1)
        positions = self.warp_pixels(pixels)
        if is_rigid:
            positions += self._find_parallax(positions, gradients, weights, self._parallax_radius)
        other_log_colors, other_gradients = _compute_log_features(self._sample_cross(self.other, positions))
        is_edge_lost = ~_is_edge_persistent(gradients, other_gradients)
        if (
            is_rigid
            and self._parallax_radius > 2
            and weights @ is_edge_lost > _MAX_RIGID_LOSS * weights.sum()
        ):
            # The top of a tall object has more parallax than its base.
            offset = self._find_parallax(positions, gradients, weights * is_edge_lost, _MAX_PARALLAX_SPREAD)
            other_gradients = _compute_log_features(self._sample_cross(self.other, positions + offset))[1]
            is_edge_lost &= ~_is_edge_persistent(gradients, other_gradients)
        clipped_positions = self.clip_pixels(positions)
        return PixelEvidence(
            clipped_positions,
            self._is_in_view(positions) & self._is_in_view(pixels),
            weights,
            is_edge_lost,
            _is_recolored(log_colors, other_log_colors),
            *self._compare_depths(pixels, clipped_positions),
        )

    @cached_property
    def grid_pixels(self) -> Array:
        """Every `_GRID_STRIDE`th pixel (N, 2), in row order."""
        rows, columns = np.indices(self.frame.instances[::_GRID_STRIDE, ::_GRID_STRIDE].shape)
        return _GRID_STRIDE * np.column_stack([columns.ravel(), rows.ravel()])

    @cached_property
    def is_background(self) -> Array:
        """Whether each of `grid_pixels` is in view of both frames, and on a detection in neither."""
        positions = self.warp_pixels(self.grid_pixels)
        (u, v), (other_u, other_v) = self.grid_pixels.T, self.clip_pixels(positions).T
        return (
            self._is_in_view(positions)
            & (self.frame.instances[v, u] == 0)
            & (self.other.instances[other_v, other_u] == 0)
        )

    @cached_property
    def _parallax_radius(self) -> int:
        """The distance in pixels by which an object may deviate from `other_from_frame`."""
        motion = np.abs(self.warp_pixels(self.grid_pixels) - self.grid_pixels).max()
        return min(int(1.5 + _PARALLAX_FRACTION * motion), _MAX_SEARCH_RADIUS)

    @cached_property
    def _gains(self) -> Array:
        """The ratio (rows, columns, 3) of the lighting of `other` to that of `frame`, smoothed over the background."""
        shape = self.frame.instances[::_GRID_STRIDE, ::_GRID_STRIDE].shape
        colors = self.frame.sample_colors(self.grid_pixels)
        other_colors = self.other.sample_colors(self.warp_pixels(self.grid_pixels))
        log_ratios = np.log((other_colors + BLACK_LEVEL) / (colors + BLACK_LEVEL))
        median = np.median(log_ratios[self.is_background] if self.is_background.any() else log_ratios, axis=0)
        # An undetected object that moved changes the hue, and lighting hardly does.
        deviations = log_ratios - median
        weights = (self.is_background * np.exp(-np.square(np.ptp(deviations, axis=1) / 0.15))).astype(
            np.float32
        )
        sums = cv2.GaussianBlur(
            np.column_stack([deviations * weights[:, None], weights]).reshape(*shape, 4), (0, 0), _GAIN_SIGMA
        )
        return np.asarray(np.exp(median + sums[..., :3] / (sums[..., 3:] + 0.01)))

    @cached_property
    def _depth_coefficients(self) -> Array:
        """The change in depth that the camera motion causes, as a linear function (4,) of a point and 1."""
        (u, v), (other_u, other_v) = (
            self.grid_pixels.T,
            self.clip_pixels(self.warp_pixels(self.grid_pixels)).T,
        )
        depths, other_depths = self.frame.frame.depth[v, u], self.other.frame.depth[other_v, other_u]
        is_valid = self.is_background & (depths > 0) & (other_depths > 0)
        if not is_valid.any():
            return np.zeros(4)
        points = self.frame.frame.unproject_pixels(v[is_valid], u[is_valid])
        points, changes = np.column_stack([points, np.ones(len(points))]), (other_depths - depths)[is_valid]
        coefficients = np.array([0, 0, 0, np.median(changes)])
        for scale in (4, 2, 1):
            tolerances = scale * _compute_depth_tolerance(points[:, 2])
            weights = 1 / (tolerances**2 + (changes - points @ coefficients) ** 2) ** 2 * tolerances**2
            # A plane leaves one direction undetermined. The ridge term keeps the gradient along it at 0.
            system = (points.T * weights) @ points + np.diag([1, 1, 1, 0]) * 1e-4 * weights.sum()
            coefficients = np.linalg.solve(system, (points.T * weights) @ changes)
        return coefficients

    def _is_in_view(self, pixels: Array) -> Array:
        limits = np.subtract(self.frame.instances.shape[::-1], _BORDER_MARGIN)
        return np.asarray(((pixels >= _BORDER_MARGIN) & (pixels < limits)).all(axis=1))

    def _compare_depths(self, pixels: Array, positions: Array) -> tuple[Array, Array]:
        """Return `depth_gaps` and `is_occluded` of `PixelEvidence`."""
        if not (self.frame.has_depth and self.other.has_depth):
            return np.full(len(pixels), np.nan), np.zeros(len(pixels), bool)
        points = self.frame.frame.unproject_pixels(pixels[:, 1], pixels[:, 0])
        offsets = points @ self._depth_coefficients[:3] + self._depth_coefficients[3]
        own_depths = self.frame.nearest_depth[pixels[:, 1], pixels[:, 0]] + offsets
        other_depths = self.other.nearest_depth[positions[:, 1], positions[:, 0]]
        gaps, tolerances = other_depths - points[:, 2] - offsets, _compute_depth_tolerance(points[:, 2])
        is_valid = (points[:, 2] > 0) & np.isfinite(other_depths)
        is_occluded = is_valid & (other_depths < own_depths - 2 * tolerances)
        return np.where(is_valid, np.where(gaps > tolerances, gaps, 0), np.nan), is_occluded

    def _find_parallax(self, positions: Array, gradients: Array, weights: Array, radius: int) -> Array:
        """Return the offset (2,) from `positions` at which most edges persist, within about `radius` pixels."""
        indices = np.flatnonzero(weights > 0)
        indices = indices[:: len(indices) // 60 + 1]
        best_offset = np.zeros(2, int)
        for step in (3, 1) if radius > 2 else (1,):
            steps = np.arange(-(radius // step), radius // step + 1) * step if step > 1 else np.arange(-1, 2)
            offsets = best_offset + np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
            samples = self._sample_cross(self.other, (offsets[:, None] + positions[indices]).reshape(-1, 2))
            other_gradients = _compute_log_features(samples)[1].reshape(len(offsets), len(indices), 6)
            errors = np.square(other_gradients - gradients[indices]).sum(axis=2)
            costs = (errors / (errors + np.square(gradients[indices]).sum(axis=1))) @ weights[indices]
            best_offset = offsets[(costs + 0.05 * np.abs(offsets).sum(axis=1)).argmin()]
        return best_offset

    @staticmethod
    def _sample_cross(frame: SegmentedFrame, pixels: Array) -> Array:
        """Return the colours (4, N, 3) at `_GRADIENT_OFFSETS` from `pixels`."""
        return frame.sample_colors(pixels + _GRADIENT_OFFSETS[:, None])


def _compute_depth_tolerance(depths: Array) -> Array:
    """Return about three standard deviations of the difference between two Kinect readings, in metres."""
    return 0.004 + 0.005 * depths**2


def _compute_log_features(cross_colors: Array) -> tuple[Array, Array]:
    """Return the log colours (N, 3) and their gradients (N, 6), from colours (4, N, 3) at `_GRADIENT_OFFSETS`."""
    logs = np.log(cross_colors + np.float32(BLACK_LEVEL))
    return logs.mean(axis=0), np.hstack([logs[0] - logs[2], logs[1] - logs[3]])


def _is_edge_persistent(gradients: Array, other_gradients: Array) -> Array:
    norms, other_norms = np.linalg.norm(gradients, axis=1), np.linalg.norm(other_gradients, axis=1)
    products = (gradients * other_gradients).sum(axis=1)
    return products > norms * np.maximum(_MIN_EDGE_RATIO * norms, _MIN_EDGE_COSINE * other_norms)


def _is_recolored(log_colors: Array, other_log_colors: Array) -> Array:
    """Return whether the colours (N, 3) differ by more than a shadow explains."""
    chromas, other_chromas = (
        logs - logs.mean(axis=1, keepdims=True) for logs in (log_colors, other_log_colors)
    )
    saturations = np.maximum(np.linalg.norm(chromas, axis=1), np.linalg.norm(other_chromas, axis=1))
    tolerances = _CHROMA_TOLERANCE + _RELATIVE_CHROMA_TOLERANCE * saturations
    return (np.linalg.norm(chromas - other_chromas, axis=1) > tolerances) | (
        np.abs((log_colors - other_log_colors).mean(axis=1)) > _MAX_SHADOW_LOG_RATIO
    )
