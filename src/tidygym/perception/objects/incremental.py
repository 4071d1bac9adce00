"""Object detection in a fixed camera's frames that runs the network only where the image has changed."""

from dataclasses import replace

import cv2
import numpy as np
from numba import njit

from tidygym.camera import Frame
from tidygym.geometry import Array
from tidygym.perception.objects import load_default_detector
from tidygym.perception.objects.detections import Candidates, ObjectDetections
from tidygym.perception.objects.encoding import INPUT_SIZE_MULTIPLE

_STRIDE = 2
"""Pixels between the samples that are compared."""
_COLOR_THRESHOLD = 24
"""Sum of the three channels' absolute differences above which a pixel has changed."""
_DEPTH_THRESHOLD, _DEPTH_NOISE = 0.008, 0.008
"""A depth z has changed if it differs by more than the first, in metres, plus the second times z²."""
_MIN_CHANGED_SAMPLES = 6
_CONTEXT_PIXELS = 24
"""Margin around the changed pixels that the network also receives."""
_MAX_EXPLAINED_FRACTION = 0.6
"""A new candidate is a duplicate if the occluder and the retained candidates cover this fraction of it."""
_OCCLUDER_MARGIN = np.ones((7, 7), np.uint8)
"""An occluder's mask is generous, and would otherwise explain a small object between the fingers."""
_NEIGHBOURHOOD = np.ones((5, 5), np.uint8)


class IncrementalDetector:
    """Maintains the `detections` of a stream of frames, which must be at the network's working size.

    `frame` has each pixel's last significant change, apart from changes under the occluder. An object therefore stays
    detected while only the occluder covers it.
    """

    def __init__(self, frame: Frame) -> None:
        self.frame, self._candidates = frame, load_default_detector().find_candidates(frame)
        self.detections: ObjectDetections = load_default_detector().collect_objects(frame, self._candidates)

    def update(self, frame: Frame, occluder: Array) -> int:
        """Process `frame`, ignoring the pixels of the mask `occluder` (H, W). Return the count of changed pixels."""
        changed_samples = _find_changed_samples(self.frame, frame, occluder)
        if (sample_count := cv2.countNonZero(changed_samples)) < _MIN_CHANGED_SAMPLES:
            return 0
        size = frame.depth.shape[::-1]
        changed = cv2.resize(
            cv2.dilate(changed_samples, _NEIGHBOURHOOD), size, interpolation=cv2.INTER_NEAREST
        )
        is_changed = changed > occluder
        old = self._candidates
        is_stale = _find_touched_ids(old.instances, is_changed, len(old.scores))
        is_pending = is_changed | is_stale[old.instances]
        rows, columns = _find_window(is_pending)
        cropped_frame = replace(frame, rgb=frame.rgb[rows, columns], depth=frame.depth[rows, columns])
        new = load_default_detector().find_candidates(cropped_frame)
        is_fresh = _find_touched_ids(new.instances, is_pending[rows, columns], len(new.scores))
        is_explained = (cv2.erode(occluder, _OCCLUDER_MARGIN) > 0) | (
            (old.instances > 0) & ~is_stale[old.instances]
        )
        areas, explained_areas = (
            np.bincount(ids.ravel(), minlength=len(is_fresh))
            for ids in (new.instances, new.instances[is_explained[rows, columns]])
        )
        is_fresh &= explained_areas < _MAX_EXPLAINED_FRACTION * areas
        self._candidates = _merge_candidates(old, ~is_stale, new, is_fresh, (rows, columns))
        is_updated = (is_changed | (self._candidates.instances >= np.count_nonzero(~is_stale))).view(np.uint8)
        # A replaced candidate must not stay behind the occluder, where it would become an unknown object.
        depth = np.where(is_pending, np.float32(0), self.frame.depth)
        self.frame = replace(
            frame,
            rgb=cv2.copyTo(frame.rgb, is_updated, self.frame.rgb.copy()),
            depth=cv2.copyTo(frame.depth, is_updated, depth),
        )
        self.detections = load_default_detector().collect_objects(self.frame, self._candidates)
        return sample_count * _STRIDE**2


def _find_changed_samples(reference: Frame, frame: Frame, occluder: Array) -> Array:
    """Return a mask (H / 2, W / 2) uint8 of the samples at which `frame` differs from `reference` beyond noise."""
    color_changes, depth_changes = _compare_samples(
        reference.rgb, reference.depth, frame.rgb, frame.depth, occluder
    )
    # Lateral noise changes the depth along every edge, but only in a thin line.
    return color_changes | cv2.erode(depth_changes, np.ones((3, 3), np.uint8), borderValue=(0,))


@njit(cache=True)
def _compare_samples(
    reference_rgb: Array, reference_depth: Array, rgb: Array, depth: Array, occluder: Array
) -> tuple[Array, Array]:
    shape = (depth.shape[0] // _STRIDE, depth.shape[1] // _STRIDE)
    color_changes, depth_changes = np.zeros(shape, np.uint8), np.zeros(shape, np.uint8)
    for row in range(shape[0]):
        for column in range(shape[1]):
            v, u = row * _STRIDE, column * _STRIDE
            if occluder[v, u]:
                continue
            difference = np.int64(0)
            for channel in range(3):
                difference += abs(np.int64(rgb[v, u, channel]) - np.int64(reference_rgb[v, u, channel]))
            color_changes[row, column] = difference > _COLOR_THRESHOLD
            z, reference_z = depth[v, u], reference_depth[v, u]
            if z > 0 and reference_z > 0:
                depth_changes[row, column] = abs(z - reference_z) > _DEPTH_THRESHOLD + _DEPTH_NOISE * z * z
    return color_changes, depth_changes


def _find_touched_ids(instances: Array, mask: Array, instance_count: int) -> Array:
    """Return whether each id (instance_count + 1,) has a pixel in `mask`. It is False for the background."""
    is_touched = np.bincount(instances[mask], minlength=instance_count + 1) > 0
    is_touched[0] = False
    return is_touched


def _find_window(mask: Array) -> tuple[slice, slice]:
    """Return the rows and columns around `mask` (H, W), aligned with the network's coarsest cells."""
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    rows, columns = (
        slice(
            max(start - _CONTEXT_PIXELS, 0) // INPUT_SIZE_MULTIPLE * INPUT_SIZE_MULTIPLE,
            -(-(start + length + _CONTEXT_PIXELS) // INPUT_SIZE_MULTIPLE) * INPUT_SIZE_MULTIPLE,
        )
        for start, length in ((y, height), (x, width))
    )
    return rows, columns


def _merge_candidates(
    old: Candidates, is_old_kept: Array, new: Candidates, is_new_kept: Array, window: tuple[slice, slice]
) -> Candidates:
    """Return the kept ids of `old`, followed by those of `new`, whose images cover `window`."""
    old_ids = ((np.cumsum(is_old_kept) - 1) * is_old_kept).astype(np.uint16)
    new_ids = ((np.cumsum(is_new_kept) + old_ids.max()) * is_new_kept).astype(np.uint16)
    instances, affordances, new_instances = (
        old_ids[old.instances],
        old.affordances.copy(),
        new_ids[new.instances],
    )
    is_new = (new_instances > 0) & (instances[window] == 0)
    instances[window][is_new], affordances[window][is_new] = new_instances[is_new], new.affordances[is_new]
    return Candidates(
        instances,
        affordances,
        np.concatenate([old.scores[is_old_kept[1:]], new.scores[is_new_kept[1:]]]),
        np.concatenate([old.probabilities[is_old_kept[1:]], new.probabilities[is_new_kept[1:]]]),
    )
