"""The paper's pattern classifier: a self-organising map, a bag of words over its units, and a linear SVM."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from tidygym.errors import InputError, check_version
from tidygym.geometry import Array
from tidygym.io.files import replacing
from tidygym.perception.onnx_model import TRAINING_ITEMS_KEY, find_model_file

WEIGHTS_PATH = Path(__file__).with_name("patterns.npz")
VERSION = 1
_MAP_SIZE = 28
_WORD_SIGMA = 0.12


@dataclass(frozen=True, eq=False)
class PatternClassifier:
    """The map's `units` (U, 4), and the SVM's `weights` (P, U) and `biases` (P,) for the P `patterns`.

    `training_items` lists the digests of the user's training images, or is None if the file has no such record.
    """

    patterns: Array
    units: Array
    weights: Array
    biases: Array
    training_items: str | None = None

    def __call__(self, boxes: Array) -> str:
        return str(
            self.patterns[(self.weights @ _compute_bag_of_words(boxes, self.units) + self.biases).argmax()]
        )

    @classmethod
    def fit(cls, groups: Sequence[Array], patterns: Sequence[str]) -> PatternClassifier:
        """Train on the boxes (N, 4) of each of `groups`, labelled by `patterns`."""
        from sklearn.svm import LinearSVC

        if len(set(patterns)) < 3:
            raise InputError(
                f"the groups contain only the patterns {sorted(set(patterns))}; three are needed"
            )
        vectors = np.concatenate([_compute_box_features(boxes) for boxes in groups])
        units = _fit_self_organising_map(vectors[:: len(vectors) // 6000 + 1])
        svm = LinearSVC(C=0.3, class_weight="balanced", random_state=0)
        svm.fit([_compute_bag_of_words(boxes, units) for boxes in groups], patterns)
        units, weights, biases = (array.astype(np.float32) for array in (units, svm.coef_, svm.intercept_))
        return cls(svm.classes_, units, weights, biases)

    def save(self, path: Path) -> None:
        with replacing(path) as temporary_path:
            np.savez(
                temporary_path,
                version=VERSION,
                **{name: value for name, value in vars(self).items() if value is not None},
            )

    @classmethod
    def load(cls, path: str | Path | None = None) -> PatternClassifier:
        """Load the output of `tidygym train patterns` from `path`, or the bundled classifier if it is None."""
        path = find_model_file(path or WEIGHTS_PATH, "model.npz")
        try:
            with path.open("rb") as file, np.load(file) as archive:
                version = int(archive["version"])
                arrays = {name: archive[name] for name in ("patterns", "units", "weights", "biases")}
                training_items = str(archive[TRAINING_ITEMS_KEY]) if TRAINING_ITEMS_KEY in archive else None
        except ValueError, KeyError, TypeError, EOFError, BadZipFile:
            raise InputError(f"{path} is not a pattern model, or it is damaged") from None
        check_version(path, version, VERSION)
        return cls(**arrays, training_items=training_items)


def _compute_box_features(boxes: Array) -> Array:
    """Return each box's offset from the group's center and its size, (N, 4).

    Both are divided by the median long side, which makes them independent of the image resolution.
    """
    centers, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    scale = np.median(sizes.max(axis=1))
    # tanh bounds the positions, so that a row of any length stays within the map.
    return np.hstack([np.tanh((centers - centers.mean(axis=0)) / scale), sizes / scale])


def _compute_squared_distances(vectors: Array, units: Array) -> Array:
    return np.square(vectors).sum(axis=1)[:, None] - 2 * vectors @ units.T + np.square(units).sum(axis=1)


def _compute_bag_of_words(boxes: Array, units: Array) -> Array:
    squared_distances = _compute_squared_distances(_compute_box_features(boxes), units)
    histogram = np.exp(
        (squared_distances.min(axis=1, keepdims=True) - squared_distances) / (2 * _WORD_SIGMA**2)
    ).sum(axis=0)
    return (histogram - histogram.mean()) / (histogram.max() - histogram.mean())


def _fit_self_organising_map(vectors: Array) -> Array:
    """Return the units fitted by the batch algorithm, from a grid along the first two principal components."""
    grid = np.mgrid[:_MAP_SIZE, :_MAP_SIZE].reshape(2, -1).T.astype(float)
    variances, axes = np.linalg.eigh(np.cov(vectors.T))
    units = vectors.mean(axis=0) + (grid / _MAP_SIZE - 0.5) * 4 * np.sqrt(variances[:1:-1]) @ axes[:, :1:-1].T
    for radius in np.geomspace(_MAP_SIZE / 4, 0.6, 16):
        neighbourhood_weights = np.exp(-_compute_squared_distances(grid, grid) / (2 * radius**2))[
            _compute_squared_distances(vectors, units).argmin(axis=1)
        ]
        units = (neighbourhood_weights.T @ vectors + 1e-9 * units) / (
            neighbourhood_weights.sum(axis=0)[:, None] + 1e-9
        )
    return units
