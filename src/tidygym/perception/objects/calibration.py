"""Convert the object network's scores to probabilities."""

from dataclasses import dataclass

import numpy as np

from tidygym.geometry import Array

CALIBRATION_KEY = "calibration"
"""Under this key, a model file may have the fields of `ScoreCalibration` as JSON."""


@dataclass(frozen=True)
class ScoreCalibration:
    """Platt scaling of the scores, and temperature scaling of the class probabilities. The defaults change nothing."""

    slope: float = 1.0
    intercept: float = 0.0
    temperature: float = 1.0

    def convert_scores(self, scores: Array) -> Array:
        return 1 / (1 + np.exp(-self.slope * compute_logits(scores) - self.intercept))

    def convert_probabilities(self, probabilities: Array) -> Array:
        powers = probabilities ** (1 / self.temperature)
        return powers / powers.sum(axis=1, keepdims=True)


def compute_logits(probabilities: Array) -> Array:
    probabilities = np.clip(probabilities, 1e-4, 1 - 1e-4)
    return np.log(probabilities / (1 - probabilities))
