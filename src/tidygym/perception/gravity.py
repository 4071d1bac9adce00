"""Estimate the up direction and the wall heading from surface normals.

Most indoor surfaces are horizontal or vertical. The floor need not be visible: two walls, or a shelf's boards and
front, suffice. The camera's pitch is assumed to lie between -80° and 36°, and its roll within ±32°.
"""

import math

import numpy as np
from numba import njit

from tidygym.camera import compute_level_from_camera
from tidygym.geometry import Array, make_transform
from tidygym.perception.range_image import RangeImage

_CANDIDATE_PITCHES, _CANDIDATE_ROLLS = (
    grid.ravel() for grid in np.meshgrid(np.radians(np.arange(-80, 37, 4)), np.radians(np.arange(-32, 33, 4)))
)
_UP_CANDIDATES = np.stack(
    [
        np.cos(_CANDIDATE_PITCHES) * np.sin(_CANDIDATE_ROLLS),
        -np.cos(_CANDIDATE_PITCHES) * np.cos(_CANDIDATE_ROLLS),
        np.sin(_CANDIDATE_PITCHES),
    ],
    axis=1,
)
_PRIOR = np.exp(-0.12 * ((_CANDIDATE_PITCHES + 0.25) / 0.7) ** 2 - 0.12 * (_CANDIDATE_ROLLS / 0.3) ** 2)
# A wall viewed at 25° pitch has the same normals as a floor viewed at -65°, and is much more common.
_PRIOR *= np.interp(np.degrees(_CANDIDATE_PITCHES), (-68, -52), (0.7, 1.0))
_SAMPLE_COUNT = 2000


def estimate_up_direction(image: RangeImage) -> Array:
    """Return the unit up vector (3,) in the camera frame."""
    normals = image.normals.reshape(-1, 3)
    weights = np.sqrt(np.einsum("nd,nd->n", normals, normals))
    indices = np.flatnonzero(weights > 0.5)
    if len(indices) < 20:
        return np.array([0.0, -1.0, 0.0])
    indices = indices[:: len(indices) // (4 * _SAMPLE_COUNT) + 1]
    # Depth noise grows with distance, so distant normals get lower weights.
    normals = normals[indices] / weights[indices, None]
    weights = weights[indices] / (1 + image.depth.ravel()[indices] ** 2 / 16)
    subsampled_normals = np.ascontiguousarray(normals[::4].T)
    up = _UP_CANDIDATES[
        (
            _score_up_candidates(
                subsampled_normals, np.ascontiguousarray(weights[::4]), _UP_CANDIDATES.astype(np.float32)
            )
            * _PRIOR
        ).argmax()
    ]
    for bandwidth in (0.16, 0.12, 0.09, 0.07, 0.07):
        cosines = normals @ up
        horizontal_weights = weights * np.exp((cosines**2 - 1) / (2 * bandwidth) ** 2 * 2)
        vertical_weights = weights * np.exp(-((cosines / bandwidth) ** 2))
        # Least squares: `up` is perpendicular to the normals of vertical surfaces and parallel to those of horizontal
        # ones. A weak zero-roll prior resolves the ambiguity of a single wall.
        cost = (
            normals.T * (vertical_weights - horizontal_weights)
        ) @ normals + 1e-2 * weights.sum() * np.diag([1.0, 0, 0]) * (
            horizontal_weights.sum() < 0.02 * weights.sum()
        )
        cost -= 1e-3 * weights.sum() * np.outer(up, up)
        eigenvector = np.linalg.eigh(cost)[1][:, 0]
        up = eigenvector * np.sign(eigenvector @ up)
    return up


@njit(cache=True, fastmath=True)
def _score_up_candidates(normals: Array, weights: Array, candidates: Array) -> Array:
    """Return the weight of the `normals` (3, N) that each candidate explains.

    Upward-facing surfaces score highest, since floors are visible more often than ceilings.
    """
    f32, scores = np.float32, np.zeros(len(candidates))
    for index in range(len(candidates)):
        x, y, z = candidates[index]
        total = f32(0)
        for i in range(np.uint64(len(weights))):
            cosine = x * normals[0, i] + y * normals[1, i] + z * normals[2, i]
            vertical_score = max(f32(1) - cosine * cosine * f32(45), f32(0))
            horizontal_score = max(f32(1) - (f32(1) - cosine * cosine) * f32(22), f32(0))
            total += weights[i] * (vertical_score + horizontal_score * (f32(1.5) if cosine > 0 else f32(1.1)))
        scores[index] = total
    return scores


def estimate_room_from_camera(image: RangeImage, up: Array) -> Array:
    """Return `room_from_camera`: z up, with a yaw within ±45° that aligns most wall normals with x or y."""
    leveling_transform = compute_level_from_camera(up)
    return (
        make_transform(yaw=-_estimate_wall_heading(image.normals, leveling_transform[:3, :3]))
        @ leveling_transform
    )


@njit(cache=True, fastmath=True)
def _estimate_wall_heading(normals: Array, rotation: Array) -> float:
    """Return the modal heading of wall normals, modulo 90°. Unlike a mean, it ignores one rotated chair."""
    histogram = np.zeros(45)
    for v in range(0, normals.shape[0], 2):
        for u in range(0, normals.shape[1], 2):
            nx, ny, nz = normals[v, u, 0], normals[v, u, 1], normals[v, u, 2]
            x = rotation[0, 0] * nx + rotation[0, 1] * ny + rotation[0, 2] * nz
            y = rotation[1, 0] * nx + rotation[1, 1] * ny + rotation[1, 2] * nz
            histogram[int(math.degrees(math.atan2(y, x)) / 2 + 180) % 45] += (x * x + y * y) ** 2
    padded_histogram = np.concatenate((histogram[-3:], histogram, histogram[:3]))
    peak = np.array(
        [padded_histogram[i + 1 : i + 6].sum() + padded_histogram[i + 3] for i in range(45)]
    ).argmax()
    peak_window = padded_histogram[peak : peak + 7] + 1e-9
    degrees = 2 * (peak + 0.5 + (peak_window * np.arange(-3, 4)).sum() / peak_window.sum())
    return math.radians((degrees + 45) % 90 - 45)
