"""The visual agent's input: two layers of height and colour, projected along the tool's approach direction.

Map coordinates are those of the approach frame: two lateral axes, then the axis towards the gripper. In a cell for
table work the layers are the table and the goal. Otherwise they are the space in front of the furniture, and the
furniture.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numba import njit

from tidygym.agents.grasps import compute_approach_frame
from tidygym.camera import Frame
from tidygym.cell import Cell
from tidygym.geometry import Array

MAP_RESOLUTION = 0.005
"""Metres per pixel, which resolves a finger's thickness."""
ANGLE_BIN_COUNT = 18
"""The number of finger angles in half a turn."""
LENGTH_UNIT = 0.02
"""Metres per unit of the network's length outputs, which keeps them near 1."""
HEIGHT_CHANNEL = 2
BASE_OFFSET_CHANNELS = slice(3, 6)
OPENING_CHANNEL = 6
ANGLE_CHANNELS = slice(7, 8 + ANGLE_BIN_COUNT)
"""Output channels. For a pick: the fingertips' offset within the grid cell (channels 0 and 1), their height, the
offset from them to the object's base point (on its support, below its center), the opening, and the angle logits.
For a place: the base point's offset and height, and the angle logits, whose last bin keeps the pick's angle."""

_MAP_FURNITURE_DISTANCE = 0.35  # m; stored networks expect the cell's nominal furniture at this y
_FURNITURE_HEIGHT = 0.006 - _MAP_FURNITURE_DISTANCE  # m along -y, just in front of the furniture


@dataclass(frozen=True)
class HeightMapGrid:
    """`origin` is the center of pixel (0, 0), and `height_ranges` the minimum and maximum of each layer, in metres."""

    approach: tuple[float, float, float]
    origin: tuple[float, float]
    shape: tuple[int, int]
    height_ranges: tuple[tuple[float, float], ...]
    height_offset: float = 0.0

    @property
    def is_top_view(self) -> bool:
        return self.approach[2] < 0

    @cached_property
    def map_from_world(self) -> Array:
        """The rotation (3, 3) to the approach frame."""
        return compute_approach_frame(np.array(self.approach))

    def project_points(self, points: Array) -> Array:
        """Convert world `points` (..., 3) to column, row and height."""
        return (points @ self.map_from_world.T - (*self.origin, self.height_offset)) / (
            MAP_RESOLUTION,
            MAP_RESOLUTION,
            1,
        )

    def unproject_pixels(self, map_points: Array) -> Array:
        """Convert column, row and height (..., 3) to world points."""
        return (
            map_points * (MAP_RESOLUTION, MAP_RESOLUTION, 1) + (*self.origin, self.height_offset)
        ) @ self.map_from_world

    def render_maps(self, frame: Frame, goal: Frame | None) -> Array:
        """Return uint8 maps (rows, columns, 8): per layer, the normalised height (0 if unobserved) and RGB.

        `goal` must have been captured from the camera pose of `frame`.
        """
        layers, pose = [], frame.world_from_camera
        # The tips of the camera's three unit axes, then its origin, in map coordinates.
        basis = self.project_points(pose[:3, 3] + np.vstack([pose[:3, :3].T, np.zeros(3)]))
        for source, height_range in zip((frame, goal or frame), self.height_ranges, strict=True):
            rays = (basis[:3] - basis[3]).T @ np.linalg.inv(source.intrinsics.matrix)
            layers.append(
                _rasterize_layer(source.depth, source.rgb, rays, basis[3], *self.shape, *height_range)
            )
        return np.concatenate(layers, axis=2)


# Origins and height ranges are in metres, and cover the default cell's workspace.
TOP_GRID = HeightMapGrid((0, 0, -1), (-0.3575, -0.3575), (144, 144), ((-0.015, 0.24),) * 2)
_FRONT_GRID = HeightMapGrid(
    (0, 1, 0), (-0.3175, -0.02), (112, 128), ((_FURNITURE_HEIGHT, -0.16), (-0.72, _FURNITURE_HEIGHT))
)


def get_grid(cell: Cell) -> HeightMapGrid:
    if not cell.has_furniture:
        return TOP_GRID
    return replace(_FRONT_GRID, height_offset=_MAP_FURNITURE_DISTANCE - cell.furniture_distance)


@njit(cache=True)
def _rasterize_layer(
    depth: Array,
    rgb: Array,
    rays: Array,
    camera_position: Array,
    row_count: int,
    column_count: int,
    min_height: float,
    max_height: float,
) -> Array:
    """Keep the highest point of each map pixel. `rays` (3, 3) maps (u, v, 1) to the map offset per metre of depth."""
    layer = np.zeros((row_count, column_count, 4), np.uint8)
    for v in range(depth.shape[0]):
        for u in range(depth.shape[1]):
            z = depth[v, u]
            column = round(camera_position[0] + z * (rays[0, 0] * u + rays[0, 1] * v + rays[0, 2]))
            row = round(camera_position[1] + z * (rays[1, 0] * u + rays[1, 1] * v + rays[1, 2]))
            height = camera_position[2] + z * (rays[2, 0] * u + rays[2, 1] * v + rays[2, 2])
            level = 1 + int(254 * (height - min_height) / (max_height - min_height))
            if (
                z > 0
                and 0 <= row < row_count
                and 0 <= column < column_count
                and layer[row, column, 0] < level < 256
            ):
                layer[row, column, 0] = level
                for channel in range(3):
                    layer[row, column, 1 + channel] = rgb[v, u, channel]
    return layer
