"""Correct the object network's candidates by what the depth image measures."""

from dataclasses import replace

import cv2
import numpy as np

from tidygym.camera import Frame
from tidygym.geometry import Array
from tidygym.perception.objects.detections import MIN_SCORE, Candidates
from tidygym.perception.objects.occlusion import merge_occluded_parts
from tidygym.perception.objects.stacks import split_stacks
from tidygym.perception.objects.unknown import find_unknown_objects
from tidygym.perception.rectangles import convert_box_to_slices
from tidygym.perception.table import fit_table_plane

_MIN_DEPTH_FRACTION = 0.02  # of a frame's pixels
_UNKNOWN_SCORE = 0.45
_MAX_OBJECT_SIDE = 0.9  # m
_MIN_VALID_FRACTION = 0.3  # of a mask's pixels
_RING_WIDTH = 7  # pixels
_MIN_RING_FRACTION = 0.5
_MIN_TRIMMED_FRACTION, _MIN_TRIMMED_PIXELS = 0.75, 1500


def has_depth(frame: Frame) -> bool:
    """Return whether `frame` has more than stray depth readings. If not, it is treated as a photo."""
    return bool((frame.depth[::4, ::4] > 0).mean() > _MIN_DEPTH_FRACTION)


def apply_depth_checks(frame: Frame, candidates: Candidates) -> Candidates:
    """Reject what cannot be picked up, split stacks, join occluded parts, and add what else is on the table."""
    candidates = _check_masks(frame, candidates)
    if (table_from_camera := fit_table_plane(frame)) is None:
        return candidates
    candidates = merge_occluded_parts(
        frame, table_from_camera, split_stacks(frame, table_from_camera, candidates)
    )
    # Exclude only confident instances: a low-scoring candidate may cover an unknown object.
    is_known = np.append(0, candidates.scores >= MIN_SCORE).astype(np.uint8).take(candidates.instances)
    for mask in find_unknown_objects(frame, table_from_camera, is_known):
        candidates = candidates.add_instance(
            mask, _UNKNOWN_SCORE, np.eye(candidates.probabilities.shape[1])[0]
        )
    return candidates


def _check_masks(frame: Frame, candidates: Candidates) -> Candidates:
    """Zero the score of each candidate that is too large or beyond the sensor's range, and trim the masks."""
    instances, scores = candidates.instances.copy(), candidates.scores.copy()
    for index, extent in enumerate(candidates.compute_extents()):
        if not extent[4]:
            continue
        window = convert_box_to_slices(extent[:4], _RING_WIDTH)
        mask, depth = instances[window] == index + 1, frame.depth[window]
        readings = depth[mask & (depth > 0)]
        if len(readings) < _MIN_VALID_FRACTION * extent[4]:
            # A transparent or black object gives no readings either, but the surface around it does.
            ring = cv2.dilate(mask.view(np.uint8), np.ones((2 * _RING_WIDTH + 1,) * 2, np.uint8)) > mask
            scores[index] *= np.count_nonzero(depth[ring]) > _MIN_RING_FRACTION * ring.sum()
        elif np.median(readings) * (extent[2:4] - extent[:2]).max() > _MAX_OBJECT_SIDE * frame.intrinsics.fx:
            scores[index] = 0
        elif len(readings) > max(_MIN_TRIMMED_FRACTION * extent[4], _MIN_TRIMMED_PIXELS):
            instances[window][_find_outer_gaps(mask, depth)] = 0
    return replace(candidates, instances=instances, scores=scores)


def _find_outer_gaps(mask: Array, depth: Array) -> Array:
    """Return the pixels of `mask` without a reading, in gaps that lie largely outside it, as along its outline."""
    _, labels = cv2.connectedComponents((depth == 0).view(np.uint8), connectivity=4)
    areas = np.bincount(labels.ravel())
    is_outer = np.bincount(labels[mask], minlength=len(areas)) < 0.75 * areas
    return mask & (depth == 0) & is_outer[labels]
