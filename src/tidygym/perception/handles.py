"""Find handles by their geometry: parts that protrude from a panel, and that fit between the fingers.

Points are given in a front frame: x along the panel, y into the furniture, and z up. They may be samples of a model's
surface, or observed by a depth camera.
"""

from dataclasses import dataclass

import numpy as np

from tidygym.cell import MAX_OPENING
from tidygym.geometry import Array
from tidygym.perception.plane_fitting import PLANE_INLIER_DISTANCE

_CELL_SIZE = 0.005  # m; more than the spacing of a Kinect's pixels at 1.5 m
_MIN_PROTRUSION = 0.012  # m; four times the depth noise, and the least that a pad can hold
_MIN_PROTRUSION_RATIO = 1.5  # to the tolerance of a plane
MAX_PROTRUSION = 0.16  # m, more than that of an oven's handle
_MIN_POINT_COUNT = 8
_MIN_BAR_ASPECT_RATIO = 1.8
_OUTLIER_FRACTION = 0.04
_OUTER_FRACTION = 0.45  # of the protrusion, within which points belong to the grip and not to its posts


@dataclass(frozen=True)
class Resolution:
    """The `cell_size` that has at least one point, and the `tolerance` within which a point is on a plane.

    Both are in metres. The defaults suit a Kinect at up to 1.5 m, and samples of a model.
    """

    cell_size: float = _CELL_SIZE
    tolerance: float = PLANE_INLIER_DISTANCE

    @property
    def min_protrusion(self) -> float:
        return max(_MIN_PROTRUSION, _MIN_PROTRUSION_RATIO * self.tolerance)


DEFAULT_RESOLUTION = Resolution()


@dataclass(frozen=True, eq=False)
class Handle:
    """A bar or a knob, whose outer part has its centre at `center` (3,), in front of a panel at y = `panel_y`.

    `size` (2,) is the extent of that part along x and z.
    """

    center: Array
    size: Array
    panel_y: float

    @property
    def width(self) -> float:
        """The extent on which the fingers close."""
        return float(self.size.min())

    @property
    def bar_axis(self) -> Array | None:
        """The unit vector (3,) along a bar, or None for a knob."""
        is_bar = self.size.max() > _MIN_BAR_ASPECT_RATIO * self.width
        return np.eye(3)[2 * self.size.argmax()] if is_bar else None


def estimate_panel_y(points: Array) -> float:
    """Return the y of the surface that covers most of the front view of `points` (N, 3)."""
    cells = (points[:, ::2] // (2 * _CELL_SIZE)).astype(int)
    cells -= cells.min(axis=0)
    front_ys = np.full(cells.max(axis=0) + 1, np.inf)
    np.minimum.at(front_ys, tuple(cells.T), points[:, 1])
    return float(np.median(front_ys[np.isfinite(front_ys)]))


def find_handles(points: Array, panel_y: float, resolution: Resolution = DEFAULT_RESOLUTION) -> list[Handle]:
    """Return the handles among `points` (N, 3) in front of the panel at `panel_y`, the largest first."""
    import cv2  # not needed to step an environment without doors

    protrusions = panel_y - points[:, 1]
    points = points[(protrusions > resolution.min_protrusion) & (protrusions < MAX_PROTRUSION)]
    if len(points) == 0:
        return []
    i, j = ((points[:, ::2] - points[:, ::2].min(axis=0)) / resolution.cell_size).astype(int).T
    mask = np.zeros((i.max() + 1, j.max() + 1), np.uint8)
    mask[i, j] = 1
    # The dilation joins parts across the missing readings at a thin bar's edges.
    label_count, labels = cv2.connectedComponents(cv2.dilate(mask, np.ones((3, 3), np.uint8)))
    clusters = sorted(
        (points[labels[i, j] == label] for label in range(1, label_count)), key=len, reverse=True
    )
    handles = (_fit_handle(cluster, panel_y) for cluster in clusters if len(cluster) >= _MIN_POINT_COUNT)
    return [handle for handle in handles if handle.width < MAX_OPENING - 4 * _CELL_SIZE]


def _fit_handle(points: Array, panel_y: float) -> Handle:
    outer_y = np.quantile(points[:, 1], _OUTLIER_FRACTION)
    outer_points = points[points[:, 1] <= outer_y + _OUTER_FRACTION * (panel_y - outer_y)]
    low, high = np.quantile(outer_points[:, ::2], (_OUTLIER_FRACTION, 1 - _OUTLIER_FRACTION), axis=0)
    (x, z), size = (low + high) / 2, high - low
    depth = min(size.min(), _OUTER_FRACTION * (panel_y - outer_y))
    return Handle(np.array([x, outer_y + depth / 2, z]), size, panel_y)
