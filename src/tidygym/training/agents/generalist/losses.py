"""Batches of examples, with perturbed wording, and the network's losses on them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tidygym.agents.learned.generalist.words import encode_words
from tidygym.envs.tasks.tidy.shapes import PROCEDURAL_CATEGORIES
from tidygym.geometry import Array
from tidygym.training.agents.generalist.collection import TASKS
from tidygym.training.agents.generalist.examples import (
    COST_COLUMN,
    LABEL_SIZE,
    OBJECT_COLUMN,
    UPRIGHT_COLUMN,
    VALID_COLUMN,
    Example,
)
from tidygym.training.agents.generalist.network import GeneralistNetwork
from tidygym.training.agents.generalist.word_table import WordTable

_BATCH_SIZE = 48
_MINOR_FRACTION = 0.15  # of a batch; tasks with less share one padded tensor
_CANDIDATE_COUNT = 12  # placements, and grasps, of each example in a batch
_RESAMPLING_PROBABILITY = 0.85
_MAX_SUBSTITUTION_RATE, _MAX_INSERTION_RATE, _MAX_DELETION_RATE = 0.3, 0.15, 0.3
"""Of the words of a sentence. Each sentence has its own rates, up to these."""
_CLEAN_PROBABILITY = 0.3
_RANDOM_WORD_PROBABILITY = 0.7  # that an inserted word is any of the table's, and not a filler
_FILLER_WORDS = ("put", "go", "the", "on", "shelf")
"""Words of the groups whose omission or insertion leaves the meaning of an instruction recognisable."""
_UNKNOWN_NOUN_PROBABILITY = 0.35
"""That one noun of a perturbed sentence becomes an unfamiliar word, whose object is found by elimination."""
_MAX_PADDING = 12
_COST_WEIGHT = 0.5


@dataclass(frozen=True, eq=False)
class BatchSampler:
    """`examples` has those of each of `TASKS`."""

    examples: Mapping[str, Sequence[Example]]
    table: WordTable

    def compute_losses(self, network: GeneralistNetwork, rng: np.random.Generator) -> dict[str, Tensor]:
        # Examples of one environment have similar sizes, so each is padded separately.
        groups: dict[str, list[Example]] = {}
        for name, example in self.sample_examples(rng):
            groups.setdefault(
                TASKS[name].env_id if TASKS[name].batch_fraction > _MINOR_FRACTION else "", []
            ).append(example)
        losses = [
            _compute_summed_losses(network, group, self.encode_sentences(group, rng), rng)
            for group in groups.values()
        ]
        return {
            name: torch.stack([terms[name] for terms in losses]).sum() / _BATCH_SIZE for name in losses[0]
        }

    def sample_examples(self, rng: np.random.Generator) -> Iterator[tuple[str, Example]]:
        """Yield a batch of examples, each with the name of its task."""
        names = [name for name in TASKS if self.examples[name]]
        weights = np.array([TASKS[name].batch_fraction for name in names])
        for name in rng.choice(names, _BATCH_SIZE, p=weights / weights.sum()).tolist():
            example = self.examples[name][int(rng.integers(len(self.examples[name])))]
            if (resample := TASKS[name].resample) and rng.random() < _RESAMPLING_PROBABILITY:
                example = resample(example, rng)
            yield name, example

    def encode_sentences(self, examples: Sequence[Example], rng: np.random.Generator) -> Array:
        """Return the word scores (B, T, G + 1) of the perturbed instructions. The last column marks padding."""
        sentences = [self._perturb_sentence(str(example.instruction), rng) for example in examples]
        words = _stack_padded(sentences)
        words = np.pad(words, ((0, 0), (0, int(rng.integers(2, _MAX_PADDING))), (0, 1)))
        words[..., -1] = np.arange(words.shape[1]) >= np.array([[len(sentence)] for sentence in sentences])
        return words

    def _perturb_sentence(self, text: str, rng: np.random.Generator) -> Array:
        """Imitate unfamiliar phrasing: synonyms that the table was not fitted to, and more or fewer filler words."""
        table = self.table
        scores = table.scores[encode_words(text, self._word_indices)]
        if rng.random() < _CLEAN_PROBABILITY:
            return scores
        rates = rng.random(3) * (_MAX_SUBSTITUTION_RATE, _MAX_INSERTION_RATE, _MAX_DELETION_RATE)
        is_substituted, is_preceded, is_deleted = rng.random((3, len(scores))) < rates[:, None]
        groups, rows = scores.argmax(axis=1), []
        noun_indices = np.flatnonzero(np.isin(groups, self._noun_groups))
        if len(noun_indices) and rng.random() < _UNKNOWN_NOUN_PROBABILITY:
            index = int(rng.choice(noun_indices))
            synonym = self._sample_synonym(groups[index], rng)
            scores[index] = np.maximum(self._sample_word(rng), rng.random() ** 2 * synonym)
        for index, group in enumerate(groups.tolist()):
            if is_preceded[index]:
                rows.append(
                    self._sample_word(rng)
                    if rng.random() < _RANDOM_WORD_PROBABILITY
                    else self._sample_synonym(int(rng.choice(self._filler_groups)), rng)
                )
            if is_substituted[index] and len(table.groups[group]) > 2:
                rows.append(self._sample_synonym(group, rng))
            elif not (is_deleted[index] and index and group in self._filler_groups):
                rows.append(scores[index])
        return np.array(rows)

    def _sample_word(self, rng: np.random.Generator) -> Array:
        return np.asarray(self.table.scores[rng.integers(len(self.table.scores))])

    def _sample_synonym(self, group: int, rng: np.random.Generator) -> Array:
        candidates = self.table.withheld_scores[group]
        return np.asarray(candidates[rng.integers(len(candidates))])

    @cached_property
    def _word_indices(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.table.words)}

    @cached_property
    def _filler_groups(self) -> list[int]:
        return self._find_groups(_FILLER_WORDS)

    @cached_property
    def _noun_groups(self) -> list[int]:
        return self._find_groups(PROCEDURAL_CATEGORIES)

    def _find_groups(self, words: Iterable[str]) -> list[int]:
        return [int(self.table.scores[self._word_indices[word]].argmax()) for word in words]


def _stack_padded(arrays: Sequence[Array]) -> Array:
    stacked = np.zeros((len(arrays), *np.max([array.shape for array in arrays], axis=0)), np.float32)
    for index, array in enumerate(arrays):
        stacked[index][tuple(slice(size) for size in array.shape)] = array
    return stacked


def run_network(network: GeneralistNetwork, examples: Sequence[Example], words: Array) -> tuple[Tensor, ...]:
    """Return the outputs of `network` for the padded `examples`, and the mask (B, N, M) of their real pairs."""
    arrays = [
        _stack_padded([getattr(e, name) for e in examples]) for name in ("objects", "destinations", "pairs")
    ]
    mask = torch.from_numpy(_stack_padded([np.ones(e.is_valid.shape) for e in examples]))
    return *network(*map(torch.from_numpy, (words, *arrays)), mask[:, :, 0], mask[:, 0]), mask


def _compute_summed_losses(
    network: GeneralistNetwork, examples: Sequence[Example], words: Array, rng: np.random.Generator
) -> dict[str, Tensor]:
    done_logits, outputs, contexts, mask = run_network(network, examples, words)
    is_valid, costs = (
        torch.from_numpy(_stack_padded([getattr(e, n) for e in examples])) for n in ("is_valid", "costs")
    )
    is_done = 1 - is_valid.amax(dim=(1, 2))
    return {
        "done": functional.binary_cross_entropy_with_logits(done_logits, is_done, reduction="sum") / 2,
        "pair": functional.binary_cross_entropy_with_logits(outputs[..., 0], is_valid, mask, reduction="sum")
        / 2,
        "order": _COST_WEIGHT * (functional.huber_loss(outputs[..., 1], costs, "none") * is_valid).sum() / 2,
        "placement": _compute_candidate_loss(network.placement_head, "placements", examples, contexts, rng),
        "grasp": _compute_candidate_loss(network.grasp_head, "grasps", examples, contexts, rng),
    }


def _compute_candidate_loss(
    head: nn.Module, name: str, examples: Sequence[Example], contexts: Tensor, rng: np.random.Generator
) -> Tensor:
    """Return the loss of `head` on a sample of the candidates in the field `name`, summed over `examples`."""
    row_sets, example_indices = [], list[int]()
    for index, example in enumerate(examples):
        rows = getattr(example, name)
        rows = rows[rng.permutation(len(rows))[:_CANDIDATE_COUNT]]
        must_stand = example.must_stand[rows[:, OBJECT_COLUMN].astype(int)]
        rows[:, VALID_COLUMN] *= np.maximum(rows[:, UPRIGHT_COLUMN], ~must_stand)
        row_sets.append(rows)
        example_indices += [index] * len(rows)
    table = torch.from_numpy(np.concatenate(row_sets))
    outputs = head(table[:, LABEL_SIZE:], contexts[example_indices, table[:, OBJECT_COLUMN].long()])
    is_valid = table[:, VALID_COLUMN]
    validity_loss = functional.binary_cross_entropy_with_logits(outputs[:, 0], is_valid, reduction="sum")
    cost_losses = functional.huber_loss(outputs[:, 1], table[:, COST_COLUMN], "none", delta=0.3) * is_valid
    return (validity_loss + 3 * _COST_WEIGHT * cost_losses.sum()) / _CANDIDATE_COUNT
