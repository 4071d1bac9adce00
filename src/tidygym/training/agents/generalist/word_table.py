"""Describe each English word by its similarity to the concepts of the training instructions.

A pretrained sentence encoder embeds the words. Kernel ridge regression, fitted to groups of synonyms, maps an
embedding to one score per group. Unlike a nearest neighbour, that separates antonyms, whose embeddings are close.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tidygym.agents.learned.generalist.words import RESERVED_WORDS
from tidygym.geometry import Array

ENCODER_NAME, VOCABULARY_NAME = "sentence-transformers/all-MiniLM-L6-v2", "openai-community/gpt2"
SCORES_PER_WORD = 4
_RIDGE = 0.05
_BATCH_SIZE = 256
_SYNONYMS = """
put place store move take bring lay leave keep deposit position arrange
stand upright vertical vertically erect upended
go goes belong belongs should ought shall
the a an this these my every each any all
small smaller tiny short mini compact smallest
large big larger huge tall long biggest largest
red crimson scarlet reddish
yellow golden yellowish
green emerald greenish
blue navy azure bluish
box boxes carton cartons package crate parcel case
bottle bottles vial jug decanter
jar jars jam urn
can cans canister soda canned aluminum
mug mugs teacup tankard
book books novel textbook paperback tome manual dictionary
object objects thing things stuff article piece
on onto into to at inside within
top upper topmost uppermost high
bottom lower bottommost lowermost low
left leftmost
right rightmost
shelf shelves rack ledge tier cubby
bookcase unit bookshelf cabinet cupboard furniture
with next near alongside among by
below under beneath down
above over
and then afterwards
, ; . !
"""
"""One group per line. No word that occurs only in the held-out phrases of the lexicon may be listed."""


@dataclass(frozen=True, eq=False)
class WordTable:
    """`scores` (V, G) has a row for each of `words`, and a column for each of `groups`.

    `withheld_scores` has, for each group, the scores (S, G) that its words get if each is omitted from the fit.
    """

    words: list[str]
    groups: list[list[str]]
    scores: Array
    withheld_scores: list[Array]

    @classmethod
    def from_embeddings(cls, words: Sequence[str], embeddings: Array, groups: list[list[str]]) -> WordTable:
        """Fit the table to `groups`, whose members must be among `words`. `embeddings` is (len(words), D)."""
        vectors = embeddings.astype(np.float32) - embeddings.mean(axis=0, dtype=np.float32)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        indices = [words.index(word) for group in groups for word in group]
        labels = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
        targets, cosines = np.eye(len(groups))[labels], vectors @ vectors[indices].T
        kernel = (cosines + cosines**3) / 2
        inverse = np.linalg.inv(kernel[indices] + _RIDGE * np.eye(len(indices)))
        coefficients = inverse @ targets
        scores = kernel @ coefficients
        scores[indices] = targets
        withheld = _select_top_scores(targets - coefficients / inverse.diagonal()[:, None])
        return cls(
            [*RESERVED_WORDS, *words],
            groups,
            np.pad(_select_top_scores(scores), ((len(RESERVED_WORDS), 0), (0, 0))),
            [withheld[labels == label] for label in range(len(groups))],
        )


def _select_top_scores(scores: Array) -> Array:
    thresholds = np.sort(scores, axis=1)[:, -SCORES_PER_WORD, None]
    return np.where(scores >= thresholds, scores, 0).clip(0, 1).astype(np.float32)


def list_word_groups(training_words: Iterable[str]) -> list[list[str]]:
    """Return the groups of synonyms, and a group of its own for each other of `training_words`."""
    groups = [line.split() for line in _SYNONYMS.strip().splitlines()]
    return groups + [[word] for word in sorted(set(training_words).difference(*groups))]


def embed_vocabulary(required_words: Iterable[str]) -> tuple[list[str], Array]:
    """Return about 20,000 common English words and `required_words`, and their embeddings (V, D) as float16."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    tokens = AutoTokenizer.from_pretrained(VOCABULARY_NAME).get_vocab()
    # In that vocabulary, "Ġ" marks the start of a word.
    common_words = (token[1:] for token in tokens if token[0] == "Ġ" and token[1:].isascii())
    words = sorted({word for word in common_words if word.isalpha() and word.islower()}.union(required_words))
    tokenizer, encoder = AutoTokenizer.from_pretrained(ENCODER_NAME), AutoModel.from_pretrained(ENCODER_NAME)
    # The article selects the sense of a noun, as for "can".
    token_ids = tokenizer([f"a {word}" for word in words])["input_ids"]
    lengths, embeddings = (
        np.array(list(map(len, token_ids))),
        np.empty((len(words), encoder.config.hidden_size)),
    )
    for length in np.unique(lengths):
        indices = np.flatnonzero(lengths == length)
        for batch in np.split(indices, range(_BATCH_SIZE, len(indices), _BATCH_SIZE)):
            with torch.no_grad():
                states = encoder(torch.tensor([token_ids[index] for index in batch])).last_hidden_state
            embeddings[batch] = states.mean(dim=1).numpy()
    return words, embeddings.astype(np.float16)
