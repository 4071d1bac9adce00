"""Find the underside of a fitted cuboid from the depth image around its mask."""

import numpy as np

from tidygym.camera import Frame
from tidygym.perception.solids import Solid

_MIN_SIDE_COSINE = 0.2  # a face at a more grazing angle returns no depth
_EDGE_FRACTIONS = np.linspace(-0.85, 0.85, 18)  # of half an edge, at which its side face is sampled
_SIDE_STEP = 0.003  # m of height
_MAX_SIDE_GAP, _MIN_OCCLUDER_GAP = 0.008, 0.04  # m along a ray; a nearer surface in between may be a support
_MIN_SIDE_SAMPLES = 5
_MIN_SIDE_FRACTION = 0.75  # of the samples; the sides of two stacked objects seldom coincide at so many


def extend_along_sides(cuboid: Solid, frame: Frame, floor_height: float) -> Solid:
    """Return the level `cuboid` with its underside as low as `frame` permits its side faces to continue.

    A mask often ends at a printed band, or at the edge of the top face.
    """
    axes, camera = cuboid.pose[:3, :3] * cuboid.size / 2, frame.world_from_camera[:3, 3]
    horizontal = np.abs(cuboid.pose[2, :3]).argsort()[:2]
    edges = []
    for normal, tangent in (axes.T[horizontal], axes.T[horizontal[::-1]]):
        normal = normal * np.sign(normal @ (camera - cuboid.pose[:3, 3]))
        view = camera - cuboid.pose[:3, 3] - normal
        if normal @ view > _MIN_SIDE_COSINE * np.linalg.norm(normal) * np.linalg.norm(view):
            edges.append(cuboid.pose[:3, 3] + normal + np.outer(_EDGE_FRACTIONS, tangent))
    height, probes = cuboid.bottom_z, np.concatenate([np.empty((0, 3)), *edges])
    while height - 2 * _SIDE_STEP > floor_height:
        probes[:, 2] = height - 2 * _SIDE_STEP
        gaps = frame.compute_gaps(probes)
        gaps = gaps[gaps > -_MIN_OCCLUDER_GAP]
        if len(gaps) > _MIN_SIDE_SAMPLES and np.mean(np.abs(gaps) < _MAX_SIDE_GAP) < _MIN_SIDE_FRACTION:
            break
        height -= _SIDE_STEP
    return cuboid.extend_to(height)
