"""Segment the object that fills a box, by colour."""

import cv2
import numpy as np

from tidygym.geometry import Array
from tidygym.perception.rectangles import compute_iou_matrix, convert_box_to_slices

_MAX_SIDE = 96  # pixels at which GrabCut runs
_CONTEXT_FRACTION = 0.15
_MIN_BOX_IOU = 0.3


def segment_box(rgb: Array, box: Array) -> Array:
    """Return the mask (H, W) that GrabCut finds in `box`, or the inscribed ellipse if that is far smaller."""
    size = box[2:] - box[:2]
    rows, columns = window = convert_box_to_slices(box, int(_CONTEXT_FRACTION * size.max()) + 2)
    crop, origin = rgb[window], np.array([columns.start, rows.start])
    v, u = np.indices(crop.shape[:2]) + 0.5
    offsets = np.abs(np.stack([u, v], -1) + origin - (box[:2] + box[2:]) / 2) / np.maximum(size / 2, 1)
    ellipse = np.linalg.norm(offsets, axis=-1) < 1
    labels = np.select([ellipse, offsets.max(axis=-1) < 1], [cv2.GC_PR_FGD, cv2.GC_PR_BGD], cv2.GC_BGD)
    foreground = _run_grabcut(crop, labels.astype(np.uint8))
    x, y, width, height = cv2.boundingRect(foreground.view(np.uint8))
    iou = compute_iou_matrix(np.array([x, y, x + width, y + height]) + np.tile(origin, 2), box).item()
    mask = np.zeros(rgb.shape[:2], bool)
    mask[window] = foreground if iou > _MIN_BOX_IOU else ellipse
    return mask


def _run_grabcut(rgb: Array, labels: Array) -> Array:
    """Return the foreground (H, W), with its holes filled."""
    size = (
        np.maximum(np.array(labels.shape[::-1]) * min(_MAX_SIDE / max(labels.shape), 1), 1)
        .astype(int)
        .tolist()
    )
    small_labels = cv2.resize(labels, size, interpolation=cv2.INTER_NEAREST)
    foreground = np.zeros(labels.shape, np.uint8)
    if min(np.bincount(small_labels.ravel() == cv2.GC_PR_FGD, minlength=2)) < 10:
        return foreground.view(bool)
    cv2.setRNGSeed(0)  # for GrabCut's k-means
    small_rgb = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)
    cv2.grabCut(
        small_rgb, small_labels, (0, 0, 0, 0), np.zeros((1, 65)), np.zeros((1, 65)), 2, cv2.GC_INIT_WITH_MASK
    )
    mask = cv2.resize((small_labels == cv2.GC_PR_FGD).astype(np.float32), labels.shape[::-1]) > 0.5
    contours = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    return cv2.drawContours(foreground, contours, -1, (1,), -1).view(bool)
