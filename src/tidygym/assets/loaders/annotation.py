"""Compute the storage volumes, front direction and collision boxes of a furniture mesh.

As in "Detection of Household Furniture Storage Space in Depth Images", the mesh is voxelised and searched for
cuboids of free, supported space. The paper grows them from maxima of a distance transform and then snaps them
to the mesh. Here the grid planes already coincide with the mesh's faces, so the largest cuboid on each
support level is computed directly.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import shapely

from tidygym.assets.loaders.slopes import create_level_covers
from tidygym.assets.loaders.voxels import HORIZONTAL, VoxelGrid, reduce_any_in_ranges
from tidygym.assets.volumes import MIN_SIDE, OPEN_TOP_HEIGHT, is_open_top
from tidygym.geometry import Array, Box, find_largest_rectangle, make_transform, transform_points, wrap_angle
from tidygym.mesh import Mesh

_MIN_VOLUME_SIDE = MIN_SIDE - 1e-4
_MAX_SLAT_GAP = 0.02
"""Metres. A surface with gaps up to this width still supports objects."""
_MAX_BOARD_THICKNESS = 0.045
"""Metres. The underside of a board up to this thick fills holes in its top face."""
_MIN_SUPPORT_FRACTION = 0.35
"""Fraction of a volume's floor that must be supported without gap or hole filling."""
_MIN_ADJACENT_AREA_FRACTION = 0.25
"""Minimum area of a volume, as a fraction of that of an adjacent volume on the same surface."""
_MAX_VOLUME_IOU = 1e-3
_MAX_CUBOIDS_PER_LEVEL = 64
_MAX_CANDIDATE_HEIGHTS = 12
_BACKREST_WEIGHT = 0.6
"""Large enough for a slatted backrest to outweigh the difference between a seat's width and depth."""
_FRONT_OVERRIDE_RATIO, _MIN_FRONT_SCORE = 3.0, 0.02
"""A side replaces the declared front only if its score exceeds this multiple of the front's, and of the minimum."""

CellRange = tuple[slice, slice, slice]


@dataclass(frozen=True, eq=False)
class Annotation:
    """Boxes in the mesh frame. `front_yaw` is the facing direction, in radians counter-clockwise from +x."""

    volumes: list[Box]
    front_yaw: float
    collision_boxes: list[Box]


def annotate_mesh(mesh: Mesh) -> Annotation:
    """Annotate `mesh`, which must be in metres with z up and may have any yaw."""
    triangles = mesh.triangles
    triangles = np.concatenate([triangles, create_level_covers(triangles)])
    declared_yaw = mesh.source.front_yaw if mesh.source else None
    yaw = (
        _estimate_footprint_yaw(mesh.vertices)
        if declared_yaw is None
        else wrap_angle(declared_yaw, math.pi / 2)
    )
    grid = VoxelGrid.from_triangles(transform_points(make_transform(yaw=-yaw), triangles), _MIN_VOLUME_SIDE)
    accepted = _select_disjoint_volumes(list(_iter_candidate_volumes(grid)))
    solid_mask = grid.compute_solid_mask()
    for _, cells in accepted:
        solid_mask[cells] = False
    mesh_from_grid = make_transform(yaw=yaw)
    volumes = sorted((box for box, _ in accepted), key=lambda box: (round(box.bottom_z, 3), *box.center[:2]))
    return Annotation(
        [box.apply_transform(mesh_from_grid) for box in volumes],
        yaw
        + _select_front_yaw(
            _score_sides(grid, accepted), None if declared_yaw is None else declared_yaw - yaw
        ),
        [box.apply_transform(mesh_from_grid) for box in grid.convert_to_boxes(solid_mask)],
    )


def _select_disjoint_volumes(candidates: list[tuple[Box, CellRange]]) -> list[tuple[Box, CellRange]]:
    """Return the axis-aligned `candidates`, largest first, without those that overlap a larger one in the result."""
    candidates = sorted(candidates, key=lambda pair: -pair[0].size.prod())
    low, high = np.reshape([box.bounds for box, _ in candidates], (-1, 2, 3)).swapaxes(0, 1)
    volumes, is_accepted = (high - low).prod(axis=1), np.ones(len(candidates), bool)
    for index in range(len(candidates)):
        sides = np.minimum(high[index], high[:index]) - np.maximum(low[index], low[:index])
        intersections = sides.clip(min=0).prod(axis=1)
        ious = intersections / (volumes[index] + volumes[:index] - intersections)
        is_accepted[index] = (ious[is_accepted[:index]] < _MAX_VOLUME_IOU).all()
    return list(compress(candidates, is_accepted))


def _estimate_footprint_yaw(vertices: Array) -> float:
    """Return the yaw, within ±45°, of the footprint's minimum-area bounding rectangle.

    Return 0 if the axis-aligned rectangle is within 0.3% of that area.
    """
    # One line string has the same hull as the points, and avoids creating a geometry per vertex.
    hull = shapely.linestrings(vertices[:, :2].astype(float)).convex_hull
    rectangle = shapely.oriented_envelope(hull)
    if rectangle.area >= 0.997 * hull.envelope.area:
        return 0.0
    dx, dy = np.diff(shapely.get_coordinates(rectangle)[:2], axis=0)[0]
    return wrap_angle(math.atan2(dy, dx), math.pi / 2)


def _iter_candidate_volumes(grid: VoxelGrid) -> Iterator[tuple[Box, CellRange]]:
    """Yield candidate volumes with their cell ranges, for each level that has enough horizontal area."""
    x, y, z = grid.planes
    horizontal_mask = (grid.cells & HORIZONTAL) > 0
    areas = np.outer(np.diff(x), np.diff(y))
    for k in np.flatnonzero(
        np.einsum("ij,ijk->k", areas, horizontal_mask) >= _MIN_SUPPORT_FRACTION * _MIN_VOLUME_SIDE**2
    ):
        occupied_above = grid.cells[:, :, k + 1 :] > 0
        clearance = np.where(
            occupied_above.any(axis=2), z[k + 1 + occupied_above.argmax(axis=2)] - z[k + 1], np.inf
        )
        filled_mask: Any = horizontal_mask[:, :, np.searchsorted(z, z[k] - _MAX_BOARD_THICKNESS) : k + 1].any(
            axis=2
        )
        support_mask: Any = horizontal_mask[:, :, np.searchsorted(z, z[k + 1] - 0.006) : k + 1].any(axis=2)
        # Fill holes only within the surface's extent: a step down at its edge is not a hole.
        filled_mask &= support_mask.any(axis=0) & support_mask.any(axis=1)[:, None]
        clearance[~_close_slat_gaps(filled_mask, x, y)] = 0
        for i, j, height in _iter_free_cuboids(clearance, x, y):
            cells = (i, j, slice(k + 1, int(np.searchsorted(z, z[k + 1] + height - 1e-9))))
            if (
                grid.reachable_mask[cells].any()
                and np.average(support_mask[i, j], weights=areas[i, j]) >= _MIN_SUPPORT_FRACTION
            ):
                yield (
                    Box.from_bounds(
                        (x[i.start], y[j.start], z[k + 1]), (x[i.stop], y[j.stop], z[k + 1] + height)
                    ),
                    cells,
                )


def _close_slat_gaps(mask: Array, x: Array, y: Array) -> Array:
    """Return the morphological closing of `mask`, which fills the gaps between slats."""
    for axis, planes in enumerate((x, y)):
        indices = np.arange(len(planes) - 1)
        set_before = reduce_any_in_ranges(
            mask, axis, np.searchsorted(planes[1:], planes[1:] - _MAX_SLAT_GAP), indices + 1
        )
        set_after = reduce_any_in_ranges(
            mask, axis, indices, np.searchsorted(planes[:-1], planes[:-1] + _MAX_SLAT_GAP, "right")
        )
        mask = set_before & set_after
    return mask


def _iter_free_cuboids(clearance: Array, x: Array, y: Array) -> Iterator[tuple[slice, slice, float]]:
    """Yield the x slice, y slice and height of each cuboid under `clearance`, largest first.

    `clearance` is the free height of each column, infinite if unobstructed. It is modified in place.
    """
    areas = np.outer(np.diff(x), np.diff(y))
    claimed_areas = np.zeros_like(areas)
    for _ in range(_MAX_CUBOIDS_PER_LEVEL):
        usable_mask = clearance >= _MIN_VOLUME_SIDE
        heights, height_indices = np.unique(
            np.where(np.isinf(clearance), OPEN_TOP_HEIGHT, clearance)[usable_mask], return_inverse=True
        )
        common_heights = heights[
            np.argsort(-np.bincount(height_indices, areas[usable_mask]))[:_MAX_CANDIDATE_HEIGHTS]
        ]
        candidates = [
            (find_largest_rectangle(clearance >= height, x, y, _MIN_VOLUME_SIDE), height)
            for height in {*common_heights, *heights[:1]}
        ]
        (area, i0, i1, j0, j1), _ = max(
            candidates, key=lambda candidate: candidate[0][0] * candidate[1], default=((0.0, 0, 0, 0, 0), 0.0)
        )
        if area == 0:
            return
        i, j = slice(i0, i1), slice(j0, j1)
        height = clearance[i, j].min()
        if (
            area
            >= _MIN_ADJACENT_AREA_FRACTION
            * claimed_areas[max(i0 - 1, 0) : i1 + 1, max(j0 - 1, 0) : j1 + 1].max()
        ):
            yield i, j, OPEN_TOP_HEIGHT if np.isinf(height) else float(height)
            claimed_areas[i, j] = area
        else:
            claimed_areas[i, j] = claimed_areas.max()
        clearance[i, j] = 0


def _select_front_yaw(scores: dict[float, float], declared_yaw: float | None) -> float:
    """Return the key of `scores` at `declared_yaw`, or the best key if that is None or scores far lower."""
    best_yaw = max(scores, key=scores.__getitem__)
    if declared_yaw is None:
        return best_yaw
    side_yaw = min(scores, key=lambda yaw: abs(wrap_angle(yaw - declared_yaw)))
    is_contradicted = scores[best_yaw] > _FRONT_OVERRIDE_RATIO * max(scores[side_yaw], _MIN_FRONT_SCORE)
    return best_yaw if is_contradicted else side_yaw


def _score_sides(grid: VoxelGrid, volumes: list[tuple[Box, CellRange]]) -> dict[float, float]:
    """Return, by yaw, each side's score as the front: mainly the area of storage that it exposes, in m².

    Smaller terms favour a concave side, and the side opposite a backrest or a headboard.
    """
    occupied = grid.cells > 0
    widths = [np.diff(planes) for planes in grid.planes]
    z = grid.planes[2]
    is_upper_third = z[:-1] >= (z[0] + 2 * z[-2]) / 3
    scores = {}
    for yaw, axis, sign in ((-np.pi / 2, 1, -1), (0.0, 0, 1), (np.pi / 2, 1, 1), (np.pi, 0, -1)):
        # `occupied_from_side` is indexed [depth, horizontal, vertical], with the viewer at depth 0.
        occupied_from_side = np.moveaxis(occupied, axis, 0)[::-sign]
        depths = np.concatenate([[0.0], widths[axis][::-sign].cumsum()])
        areas = np.outer(widths[1 - axis], widths[2])
        free_depth = np.where(
            occupied_from_side.any(axis=0), depths[occupied_from_side.argmax(axis=0)], depths[-1]
        )
        recess_volumes = areas * free_depth * occupied_from_side.any(axis=0)
        backrest_area = recess_volumes[:, is_upper_third].sum() / depths[-1]
        visible_area = 0.0
        for box, cells in volumes:
            front_index = cells[axis].start if sign < 0 else len(depths) - 1 - cells[axis].stop
            window = (cells[1 - axis], cells[2])
            visible_fraction = np.average(
                free_depth[window] > depths[front_index] + _MIN_VOLUME_SIDE / 2, weights=areas[window]
            )
            # An open top is visible from every side, so its small weight only favours a long side.
            visible_area += (
                visible_fraction * box.size[1 - axis] * (0.15 if is_open_top(box) else box.size[2])
            )
        scores[yaw] = round(visible_area + 0.1 * recess_volumes.sum() + _BACKREST_WEIGHT * backrest_area, 3)
    return scores
