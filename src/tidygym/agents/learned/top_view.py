"""Classical image measurements on Rearrange's maps, which verify and refine the network's proposals."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from tidygym.agents.learned.height_map import MAP_RESOLUTION, TOP_GRID
from tidygym.geometry import Array

_BORDER = 10  # pixels at the map's edge that receive no temporary placement
_COLOR_RADIUS = 9  # pixels around a point from which its colour is averaged
_TEMPLATE_RADIUS = 34  # pixels, enough to contain an entire object
_SEARCH_RADIUS = 11  # pixels around the proposed position
_CHANNEL_WEIGHTS = np.array([8, 1, 1, 1], np.float32)  # of height and RGB in the contrast with the table
_MIN_CONTRAST, _CONTRAST_RANGE = 40, 80  # of the linear ramp from contrast to foreground weight
_OCCUPIED_CONTRAST = 90  # above which a pixel obstructs a temporary placement
_MIN_FOREGROUND = 0.3  # foreground weight, from 0 to 1, above which a pixel belongs to an object
_MAX_RELATIVE_RESIDUAL = 0.4  # of the template's energy; a worse match is a different object or yaw
_MATCH_RADIUS = 2  # pixels, half of a placement's tolerance
_MAX_PIXEL_DIFFERENCE = 40  # of weighted height and RGB, between two views of one surface
_MIN_OBJECT_PIXELS = 20  # within `_COLOR_RADIUS`; with fewer, the object has the table's colour
_MAX_UNMATCHED_PIXELS = 4  # a handle that is displaced along its axis beyond the tolerance has more
_NOISE_FRACTION = 0.035  # of a large object's pixels, which depth noise on a patterned wall leaves unmatched
_MAX_NOISE_PIXELS = 15  # less than half of the smallest object, which may lie on the large one
_SUFFICIENT_CLEARANCE = 0.16  # m around a temporary placement, enough for the object and the gripper
_DISTANCE_WEIGHT = 0.02  # of the travel distance, relative to clearance: a tie-breaker


def _crop_patch(image: Array, point: Array, radius: int) -> Array:
    """Return the square of the map `image` within `radius` pixels of the world `point` (3,), padded with zeros."""
    column, row, _ = TOP_GRID.project_points(point).round().astype(int).clip(0, TOP_GRID.shape[0] - 1)
    padded = np.pad(image, [(radius, radius)] * 2 + [(0, 0)] * (image.ndim - 2))
    return padded[row : row + 2 * radius + 1, column : column + 2 * radius + 1]


@dataclass(frozen=True, eq=False)
class TopView:
    """Layer 0 of `height_maps` is the table, and layer 1 is the goal. Points are in the world frame."""

    height_maps: Array

    @cached_property
    def _layers(self) -> list[Array]:
        """Each pixel's height and colour minus the table's, or 0 where unobserved."""
        layers = np.split(self.height_maps.astype(np.float32), 2, axis=2)
        return [
            (layer - np.median(layer[layer[..., 0] > 0][::7], axis=0)) * (layer[..., :1] > 0)
            for layer in layers
        ]

    def _extract_patch(self, layer_index: int, point: Array, radius: int) -> tuple[Array, Array]:
        """Return the square patch around `point`, and each pixel's foreground weight from 0 to 1."""
        patch = _crop_patch(self._layers[layer_index], point, radius)
        return patch, ((np.abs(patch) @ _CHANNEL_WEIGHTS - _MIN_CONTRAST) / _CONTRAST_RANGE).clip(0, 1)

    def measure_color(self, layer_index: int, point: Array) -> Array:
        """Return the mean foreground RGB (3,) around `point`, relative to the table's."""
        patch, weights = self._extract_patch(layer_index, point, _COLOR_RADIUS)
        return np.asarray(np.tensordot(weights, patch[..., 1:]) / (weights.sum() + 1e-3))

    def _find_object_mask(self, weights: Array) -> Array:
        """Return the connected foreground, in a square patch of `weights`, that is nearest to its centre."""
        offsets, foreground = np.indices(weights.shape) - len(weights) // 2, weights > _MIN_FOREGROUND
        _, labels = cv2.connectedComponents(cv2.dilate(foreground.view(np.uint8), np.ones((2, 2))))
        return np.asarray(labels == labels.flat[np.where(foreground, np.hypot(*offsets), np.inf).argmin()])

    @cached_property
    def _is_unmatched(self) -> Array:
        """Whether each pixel of the table is outside the range of the goal's pixels within `_MATCH_RADIUS`.

        A range is needed because a pixel on a vertical wall has any height.
        """
        (table, goal), kernel = self._layers, np.ones((2 * _MATCH_RADIUS + 1,) * 2, np.uint8)
        excess = np.abs(table - table.clip(cv2.erode(goal, kernel), cv2.dilate(goal, kernel)))
        return np.asarray(excess @ _CHANNEL_WEIGHTS > _MAX_PIXEL_DIFFERENCE)

    def count_unmatched_pixels(self) -> int:
        """Return the area of the table's objects that the goal does not show there."""
        return int(self._is_unmatched.sum())

    def is_at_goal(self, point: Array) -> bool:
        """Return whether the object at `point` (3,), and whatever touches it, is as the goal shows it."""
        weights = self._extract_patch(0, point, _TEMPLATE_RADIUS)[1]
        mask = self._find_object_mask(weights) & (weights > _MIN_FOREGROUND)
        unmatched_count = np.sum(mask & _crop_patch(self._is_unmatched, point, _TEMPLATE_RADIUS))
        center = slice(_TEMPLATE_RADIUS - _COLOR_RADIUS, _TEMPLATE_RADIUS + _COLOR_RADIUS + 1)
        max_count = np.clip(_NOISE_FRACTION * mask.sum(), _MAX_UNMATCHED_PIXELS, _MAX_NOISE_PIXELS)
        return bool(mask[center, center].sum() >= _MIN_OBJECT_PIXELS and unmatched_count <= max_count)

    def refine_target(self, base_point: Array, target: Array) -> Array:
        """Return the position near `target` where the object at `base_point` matches the goal, or else `target`.

        The network estimates a tool's center poorly, and template matching does not depend on it.
        """
        patch, weights = self._extract_patch(0, base_point, _TEMPLATE_RADIUS)
        mask = cv2.dilate(self._find_object_mask(weights).view(np.uint8), np.ones((3, 3))).astype(np.float32)
        goal_patch = self._extract_patch(1, target, _TEMPLATE_RADIUS + _SEARCH_RADIUS)[0]
        patch, goal_patch = (cv2.blur(image, (2, 2)) for image in (patch, goal_patch))
        residuals = cv2.matchTemplate(goal_patch, patch, cv2.TM_SQDIFF, mask=mask)
        if residuals.min() > _MAX_RELATIVE_RESIDUAL * np.square(patch * mask[..., None]).sum():
            return target
        correction = np.array(np.unravel_index(residuals.argmin(), residuals.shape))[::-1] - _SEARCH_RADIUS
        displacement = (
            TOP_GRID.project_points(target)[:2].round()
            + correction
            - TOP_GRID.project_points(base_point)[:2].round()
        )
        return np.append(base_point[:2] + displacement * MAP_RESOLUTION, target[2])

    @cached_property
    def _clearances(self) -> tuple[Array, Array]:
        """A grid of positions (N, 3) on the table, and the distances (N,) from them to any object of either layer."""
        occupied = np.any(
            [np.abs(layer) @ _CHANNEL_WEIGHTS > _OCCUPIED_CONTRAST for layer in self._layers], axis=0
        )
        rows, columns = np.mgrid[
            _BORDER : len(occupied) - _BORDER : 2, _BORDER : len(occupied) - _BORDER : 2
        ].reshape(2, -1)
        distances = cv2.distanceTransform((~occupied).view(np.uint8), cv2.DIST_L2, 3)[rows, columns]
        positions = TOP_GRID.unproject_pixels(np.column_stack([columns, rows, 0 * rows]))
        return positions, distances * MAP_RESOLUTION

    def find_free_position(self, origin: Array) -> Array:
        """Return a position on the table that is clear in both layers, preferring those near `origin`."""
        positions, clearances = self._clearances
        distances = np.linalg.norm(positions - origin, axis=1)
        scores = clearances.clip(max=_SUFFICIENT_CLEARANCE) - _DISTANCE_WEIGHT * distances
        return np.asarray(positions[scores.argmax()])
