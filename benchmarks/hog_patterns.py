"""The baseline of "Detection of object arrangement patterns using images for robot picking": HOG and a linear SVM.

    python benchmarks/hog_patterns.py [PHOTOS]

It classifies the pattern of a given group's crop, and finds groups with a sliding window over an image pyramid.
PHOTOS is a directory with a groups.json, to train and score on as well as on generated scenes.
"""

import sys
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from skimage.feature import hog
from sklearn.svm import LinearSVC

from tidygym.datasets.labelled_images import open_labelled_groups
from tidygym.datasets.settings import Settings
from tidygym.datasets.source import Source
from tidygym.evaluation.perception.patterns import score_patterns
from tidygym.geometry import Array
from tidygym.perception.rectangles import compute_iou_matrix, convert_box_to_slices
from tidygym.sample import Group, Sample

WINDOW_SIZE, CELL_SIZE = 64, 8
WINDOWS = [
    (round(size * shape), round(size / shape)) for size in (64, 90, 128, 180, 250) for shape in (0.7, 1, 1.4)
]


def compute_hog_blocks(grey: Array) -> Array:
    return hog(grey, 9, (CELL_SIZE, CELL_SIZE), (2, 2), feature_vector=False)


def compute_descriptor(sample: Sample, box: Sequence[float]) -> Array:
    grey = cv2.cvtColor(sample.frame.rgb[convert_box_to_slices(np.array(box))], cv2.COLOR_RGB2GRAY)
    return compute_hog_blocks(
        cv2.resize(grey, (WINDOW_SIZE, WINDOW_SIZE), interpolation=cv2.INTER_AREA)
    ).ravel()


def train_classifiers(samples: Sequence[Sample]) -> tuple[LinearSVC, LinearSVC]:
    """Return one SVM that separates groups from background, and one that classifies their pattern."""
    rng, positives, patterns, negatives = np.random.default_rng(0), [], [], []
    for sample in samples:
        positives += [compute_descriptor(sample, group.box) for group in sample.groups]
        patterns += [group.pattern for group in sample.groups]
        size = np.array(sample.frame.depth.shape[::-1])
        for shape in np.minimum(rng.choice(WINDOWS, 14), size):
            corner = rng.random(2) * (size - shape)
            box = np.concatenate([corner, corner + shape])
            if compute_iou_matrix(box, np.array([group.box for group in sample.groups])).max(initial=0) < 0.2:
                negatives.append(compute_descriptor(sample, box))
    detector = LinearSVC(C=0.1).fit(positives + negatives, [1] * len(positives) + [0] * len(negatives))
    return detector, LinearSVC(C=0.1).fit(positives, patterns)


def detect_groups(sample: Sample, detector: LinearSVC, classifier: LinearSVC) -> list[Group]:
    grey, candidates = cv2.cvtColor(sample.frame.rgb, cv2.COLOR_RGB2GRAY), []
    for width, height in (
        shape for shape in WINDOWS if shape[0] <= grey.shape[1] and shape[1] <= grey.shape[0]
    ):
        grid = compute_hog_blocks(
            cv2.resize(
                grey, None, fx=WINDOW_SIZE / width, fy=WINDOW_SIZE / height, interpolation=cv2.INTER_AREA
            )
        )
        windows = np.moveaxis(
            sliding_window_view(grid, (WINDOW_SIZE // CELL_SIZE - 1,) * 2, (0, 1)), (5, 6), (2, 3)
        )
        scores = windows.reshape(*windows.shape[:2], -1) @ detector.coef_[0] + detector.intercept_[0]
        for row, column in np.argwhere(scores > 0):
            x, y = column * CELL_SIZE * width / WINDOW_SIZE, row * CELL_SIZE * height / WINDOW_SIZE
            candidates.append((scores[row, column], (x, y, x + width, y + height)))
    groups: list[Group] = []
    for _, box in sorted(candidates, reverse=True):
        if compute_iou_matrix(np.array(box), np.array([group.box for group in groups])).max(initial=0) < 0.2:
            groups.append(Group(str(classifier.predict([compute_descriptor(sample, box)])[0]), (), box))
    return groups


if __name__ == "__main__":
    training_samples = list(islice(Source(Settings("books", 0, "train")), 150))
    test_sets = {"generated": list(islice(Source(Settings("books", 901, "test")), 60))}
    for directory in sys.argv[1:]:
        training_samples = training_samples + list(
            open_labelled_groups(Path(directory), "train", is_legacy_split=True)
        )
        test_sets[directory] = open_labelled_groups(Path(directory), "test", is_legacy_split=True)
    detector, classifier = train_classifiers(training_samples)
    for name, samples in test_sets.items():
        is_correct = [
            classifier.predict([compute_descriptor(s, g.box)])[0] == g.pattern
            for s in samples
            for g in s.groups
        ]
        scores = score_patterns(lambda sample: detect_groups(sample, detector, classifier), samples)
        print(
            f"{name}: area IoU {scores['area_iou']:.2f}, F1 {scores['f1']:.2f}, crops {np.mean(is_correct):.1%}"
        )
