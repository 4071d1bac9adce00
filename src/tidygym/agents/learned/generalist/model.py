"""Run the generalist's network, which gives each candidate a probability of being valid and a cost."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tidygym.agents.learned.generalist.features import LayoutFeatures
from tidygym.agents.learned.generalist.grasps import GRASP_SIZE
from tidygym.agents.learned.generalist.placements import PLACEMENT_SIZE
from tidygym.agents.learned.generalist.words import MAX_WORDS, PADDING_INDEX, encode_words
from tidygym.errors import InputError
from tidygym.geometry import Array
from tidygym.perception.onnx_model import OnnxModel

_RISK_COST = 3.0  # per unit of the negative logarithm of a candidate's probability
_MIN_PLACEMENT_PROBABILITY, _MIN_GRASP_PROBABILITY = 0.4, 0.1
_MIN_PADDING = 2


def encode_instruction(model: OnnxModel, instruction: str) -> Array:
    """Return the word indices (`MAX_WORDS`,) of `instruction`. Raise `InputError` if it is empty or too long."""
    indices = encode_words(instruction, _index_words(model.metadata["words"]))
    if not 0 < len(indices) <= MAX_WORDS - _MIN_PADDING:
        raise InputError(
            f"the generalist agent requires an instruction of 1 to {MAX_WORDS - _MIN_PADDING} words and "
            f"punctuation marks, not {len(indices)}"
        )
    return np.pad(indices, (0, MAX_WORDS - len(indices)), constant_values=PADDING_INDEX).astype(np.int64)


@lru_cache(maxsize=2)
def _index_words(vocabulary: str) -> dict[str, int]:
    return {word: index for index, word in enumerate(vocabulary.split())}


@dataclass(frozen=True, eq=False)
class Scores:
    """The `probabilities` that candidates are valid, and their `costs`, which include the risk that they are not."""

    probabilities: Array
    costs: Array

    @classmethod
    def from_outputs(cls, outputs: Array) -> Scores:
        """`outputs` (..., 2) has the logit of validity, and the expert's cost of a valid candidate."""
        risks = np.logaddexp(0, -outputs[..., 0])
        return cls(np.exp(-risks), outputs[..., 1] + _RISK_COST * risks)

    def discard_below(self, probability: float) -> Array:
        """Return `costs`, infinite under `probability` times the highest of `probabilities`."""
        return np.where(self.probabilities < probability * self.probabilities.max(), np.inf, self.costs)


@dataclass(frozen=True, eq=False)
class LayoutScorer:
    """`model`, applied to one instruction and one layout."""

    model: OnnxModel
    word_indices: Array
    features: LayoutFeatures

    def score_pairs(self) -> tuple[float, Scores]:
        """Return the probability that the goal is satisfied, and the scores (N, M) of each object and destination."""
        done_logit, outputs, _, _ = self._run_network(0)
        return float(np.exp(-np.logaddexp(0, -done_logit))), Scores.from_outputs(outputs)

    def compute_placement_costs(self, index: int, rows: Array) -> Array:
        scores = Scores.from_outputs(self._run_network(index, placements=rows)[2])
        return scores.discard_below(_MIN_PLACEMENT_PROBABILITY)

    def compute_grasp_costs(self, index: int, rows: Array) -> Array:
        scores = Scores.from_outputs(self._run_network(index, grasps=rows)[3])
        return np.where(scores.probabilities < _MIN_GRASP_PROBABILITY, np.inf, scores.costs)

    def _run_network(
        self,
        index: int,
        placements: Array = np.zeros((1, PLACEMENT_SIZE), np.float32),
        grasps: Array = np.zeros((1, GRASP_SIZE), np.float32),
    ) -> list[Array]:
        """`placements` and `grasps` are those of object `index`."""
        features, indices = self.features, np.array([index], np.int64)
        inputs = (features.objects, features.destinations, features.pairs, indices, placements, grasps)
        outputs: list[Array] = self.model(self.word_indices, *inputs)
        return outputs
