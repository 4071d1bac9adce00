"""Detect a mesh that was read with z up although its file, which declares no axis, has y up.

The mesh is refused and never rotated: geometry cannot distinguish a bookcase on its back from a divided bin.
"""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tidygym.assets.loaders.mesh_headers import detect_y_up_exporter
from tidygym.errors import InputError
from tidygym.geometry import Array
from tidygym.mesh import Mesh, compute_face_normals

_BASE_TOLERANCE = 0.02
"""Fraction of the extent along an axis within which the minimum coordinate counts as zero."""
_SAMPLE_COUNT = 6000
_GRID_SIZE = 12
_MIN_LEVEL_COSINE = 0.98
_FULL_ASYMMETRY = 0.02
_MIN_Y_UP_LOG_ODDS = {"y": -3.0, "": 0.75, "yz": 1.5}
"""The threshold above which y up is reported, by the axes along which the mesh's base is at zero."""


class _UprightFeatures(NamedTuple):
    """For one candidate up axis. A coverage is a fraction of the horizontal bounding rectangle."""

    shelf_coverage: float
    level_area_fraction: float
    footprint_coverage: float
    vertical_asymmetry: float
    top_coverage: float
    bottom_coverage: float
    log_shelf_area_ratio: float


_WEIGHTS = _UprightFeatures(1.4, 7.4, 3.4, 1.1, -1.3, -1.7, 1.2)
"""Rounded coefficients of a logistic regression on the difference between the features of two axes.

It was fitted to procedural furniture of the train split, and to plain shelves, benches and bins.
"""


def check_z_up(path: Path, mesh: Mesh, is_furniture: bool) -> None:
    """Raise `InputError` if `mesh`, which has the axes of the file `path`, probably has y up."""
    low, high = mesh.bounds
    is_at_zero = np.abs(low) <= _BASE_TOLERANCE * (high - low)
    base_axes = "y" * int(is_at_zero[1]) + "z" * int(is_at_zero[2])
    if base_axes == "z" or not (is_furniture or base_axes == "y"):
        return
    if base_axes != "yz" and (exporter := detect_y_up_exporter(path)):
        reason = f"has its base off z = 0 and was exported by {exporter}, which defaults to y up"
    elif is_furniture and _is_y_up_shape(mesh, base_axes):
        reason = "declares no up axis and appears to have y up: with z up it would lie on its back or side"
    else:
        return
    raise InputError(f"{path} {reason}; specify the axis with --up y or --up z")


def _is_y_up_shape(mesh: Mesh, base_axes: str) -> bool:
    """Return whether the surface of `mesh` resembles upright furniture more with y up than with z up."""
    normals = compute_face_normals(mesh.triangles)
    doubled_areas = np.linalg.norm(normals, axis=1)
    if not doubled_areas.any():
        return False
    area = doubled_areas.sum() / 2
    points, face_indices = mesh.sample_surface(math.sqrt(area / _SAMPLE_COUNT), np.random.default_rng(0))
    low, high = mesh.bounds
    size = np.maximum(high - low, 1e-9)
    unit_points = (points - low) / size
    is_level = np.abs(normals[face_indices]) > _MIN_LEVEL_COSINE * doubled_areas[face_indices, None]
    y_up, z_up = (
        _compute_features(unit_points, is_level[:, axis], axis, area * size[axis] / size.prod())
        for axis in (1, 2)
    )
    log_odds = float(np.dot(_WEIGHTS, np.subtract(y_up, z_up)))
    # A closed box has a level top and no shelves either way up, so its proportions alone are no evidence.
    is_closed_box = z_up.top_coverage > 0.8 and y_up.shelf_coverage < 0.2
    return log_odds > _MIN_Y_UP_LOG_ODDS[base_axes] and (base_axes == "y" or not is_closed_box)


def _compute_features(
    unit_points: Array, is_level: Array, up_axis: int, area_ratio: float
) -> _UprightFeatures:
    """Return the features of the surface samples `unit_points` (N, 3), which lie in the unit cube.

    `is_level` (N,) marks the samples on faces that are perpendicular to `up_axis`. `area_ratio` is the
    surface area divided by that of the horizontal bounding rectangle.
    """
    heights = unit_points[:, up_axis]
    cells = np.minimum(np.delete(unit_points, up_axis, axis=1) * _GRID_SIZE, _GRID_SIZE - 1).astype(int)
    cell_indices = cells @ (_GRID_SIZE, 1)
    sorted_heights = np.sort(heights)
    asymmetry = np.abs(sorted_heights + sorted_heights[::-1] - 1).mean()

    def compute_coverage(indices: Array) -> float:
        return len(np.unique(indices)) / _GRID_SIZE**2

    return _UprightFeatures(
        shelf_coverage=compute_coverage(cell_indices[is_level & (heights > 0.2) & (heights < 0.8)]),
        level_area_fraction=is_level.mean(),
        footprint_coverage=compute_coverage(cell_indices),
        vertical_asymmetry=min(asymmetry / _FULL_ASYMMETRY, 1.0),
        top_coverage=compute_coverage(cell_indices[is_level & (heights > 0.9)]),
        bottom_coverage=compute_coverage(cell_indices[is_level & (heights < 0.1)]),
        log_shelf_area_ratio=math.log1p(area_ratio * (is_level & (heights > 0.1) & (heights < 0.9)).mean()),
    )
