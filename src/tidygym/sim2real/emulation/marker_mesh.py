"""The calibration marker that an emulated camera sees."""

import cv2
import numpy as np

from tidygym.assets.materials import Material
from tidygym.assets.procedural.builder import Builder
from tidygym.mesh import Mesh
from tidygym.perception.markers import DICTIONARY


def create_marker_mesh(marker_id: int, side_length: float) -> Mesh:
    """Return a marker on a white card in the xy plane, facing +z. `side_length` (m) spans the black border."""
    bits = cv2.aruco.generateImageMarker(cv2.aruco.getPredefinedDictionary(DICTIONARY), marker_id, 6)
    cell_size = side_length / 6
    builder = Builder()
    builder.add_box((0, 0, -0.0006), (8 * cell_size, 8 * cell_size, 0.001), Material(255, 255, 255))
    for row, column in np.argwhere(bits == 0):
        builder.add_box(
            ((column - 2.5) * cell_size, (2.5 - row) * cell_size, -0.0002),
            (cell_size, cell_size, 0.0004),
            Material(35, 35, 35),
        )
    return builder.build_mesh()
