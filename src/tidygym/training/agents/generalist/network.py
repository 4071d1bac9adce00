"""The generalist's network: it grounds words in objects and destinations, and scores pairs, placements and grasps."""

from typing import override

import torch
from torch import Tensor, nn
from torch.nn import functional

from tidygym.agents.learned.generalist.features import DESTINATION_SIZE, OBJECT_SIZE, PAIR_SIZE
from tidygym.agents.learned.generalist.grasps import GRASP_SIZE
from tidygym.agents.learned.generalist.placements import PLACEMENT_SIZE
from tidygym.agents.learned.generalist.words import PADDING_INDEX
from tidygym.training.agents.generalist.word_table import SCORES_PER_WORD

_WIDTH, _TEXT_WIDTH, _CONTEXT_WIDTH = 64, 96, 24
_HEAD_COUNT, _KEY_SIZE = 2, 24
_PAIR_LAYER_COUNT = 3
_MASKED = -1e4
_GATE_BIAS = -2.0  # so that few words are active at first
_MIN_AFFINITY = 1e-3
_DROPOUT = 0.1


def _create_mlp(input_size: int, hidden_size: int, output_size: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(input_size, hidden_size), nn.SiLU(), nn.Linear(hidden_size, output_size))


class _Grounding(nn.Module):
    """Each word, in the context of its sentence, attends to the objects and to the destinations.

    The product of both, summed over the words, is the affinity of a pair. No clause is delimited in advance.
    """

    def __init__(self, group_count: int) -> None:
        super().__init__()
        self.embedding = nn.Linear(group_count + 1, _WIDTH)
        self.lstm = nn.LSTM(_WIDTH, _WIDTH, batch_first=True, bidirectional=True)
        self.mixer = nn.Linear(3 * _WIDTH, _TEXT_WIDTH)
        self.queries = nn.Linear(_TEXT_WIDTH, 2 * _HEAD_COUNT * _KEY_SIZE)
        self.gates, self.values = nn.Linear(_TEXT_WIDTH, _HEAD_COUNT), nn.Linear(_TEXT_WIDTH, _CONTEXT_WIDTH)
        self.object_keys = nn.Linear(_WIDTH + OBJECT_SIZE, _HEAD_COUNT * _KEY_SIZE)
        self.destination_keys = nn.Linear(_WIDTH + DESTINATION_SIZE, _HEAD_COUNT * _KEY_SIZE)
        nn.init.normal_(self.embedding.weight)

    @override
    def forward(
        self,
        words: Tensor,
        objects: Tensor,
        destinations: Tensor,
        object_bias: Tensor,
        destination_bias: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Return features (B, N, M, 16) of the pairs, and each object's summary (B, N, 3 · context) of the words."""
        embedded, is_word = self.embedding(words), 1 - words[..., -1:]
        states = functional.silu(self.mixer(torch.cat([embedded, self.lstm(embedded)[0]], dim=-1)))
        queries = self.queries(states).unflatten(-1, (2, _HEAD_COUNT, _KEY_SIZE)).permute(2, 0, 3, 4, 1)
        keys = (self.object_keys(objects), self.destination_keys(destinations))
        object_logits, destination_logits = (
            key.unflatten(-1, (_HEAD_COUNT, _KEY_SIZE)).transpose(1, 2) @ queries[index]
            + bias[:, None, :, None]
            for index, (key, bias) in enumerate(zip(keys, (object_bias, destination_bias), strict=True))
        )
        gates = (torch.sigmoid(self.gates(states) + _GATE_BIAS) * is_word).transpose(1, 2)[:, :, None]
        # A softmax selects the best candidate, and a sigmoid every one that fits.
        object_weights = [object_logits.sigmoid() * gates, object_logits.softmax(dim=2) * gates]
        destination_weights = [destination_logits.sigmoid(), destination_logits.softmax(dim=2)]
        affinities = torch.cat(
            [a @ b.transpose(2, 3) for a in object_weights for b in destination_weights], dim=1
        )
        values = self.values(states)
        attention = object_weights[0] / (object_weights[0].sum(dim=3, keepdim=True) + _MIN_AFFINITY)
        summaries = (attention @ values[:, None]).transpose(1, 2).flatten(2)
        sentence = (values * is_word).sum(dim=1, keepdim=True) / is_word.sum(dim=1, keepdim=True)
        pair_features = torch.cat([affinities.tanh(), (affinities + _MIN_AFFINITY).log() / 3], dim=1)
        return pair_features.permute(0, 2, 3, 1), torch.cat(
            [summaries, sentence.expand(-1, objects.shape[1], -1)], 2
        )


class _PairLayer(nn.Module):
    """Update each pair from the maxima over its object's pairs, over its destination's, and over all."""

    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(_WIDTH)
        self.own, self.output = nn.Linear(_WIDTH, _WIDTH), nn.Linear(_WIDTH, _WIDTH)
        self.row, self.column = (
            nn.Linear(2 * _WIDTH, _WIDTH, bias=False),
            nn.Linear(_WIDTH, _WIDTH, bias=False),
        )

    @override
    def forward(self, pairs: Tensor, bias: Tensor) -> Tensor:
        normalized = self.norm(pairs)
        masked = normalized + bias
        rows, columns = masked.max(dim=2, keepdim=True)[0], masked.max(dim=1, keepdim=True)[0]
        rows, columns = rows.clamp(min=-_WIDTH), columns.clamp(min=-_WIDTH)
        rows = torch.cat([rows, rows.max(dim=1, keepdim=True)[0].expand_as(rows)], dim=-1)
        update: Tensor = self.output(
            functional.silu(self.own(normalized) + self.row(rows) + self.column(columns))
        )
        return pairs + update


class _CandidateHead(nn.Module):
    """Maps a candidate's features and its object's context to the logit of its validity and to its cost."""

    def __init__(self, feature_size: int) -> None:
        super().__init__()
        self.features, self.context = nn.Linear(feature_size, _WIDTH), nn.Linear(_CONTEXT_WIDTH, _WIDTH)
        self.hidden = nn.Linear(_WIDTH, _WIDTH)
        self.out = nn.Linear(_WIDTH + feature_size, 2)

    @override
    def forward(self, features: Tensor, context: Tensor) -> Tensor:
        hidden = functional.silu(
            self.hidden(functional.silu(self.features(features) + self.context(context)))
        )
        outputs: Tensor = self.out(torch.cat([hidden, features], dim=-1))
        return outputs


class GeneralistNetwork(nn.Module):
    """`group_count` is the number of columns of the word table."""

    def __init__(self, group_count: int) -> None:
        super().__init__()
        self.grounding, self.dropout = _Grounding(group_count), nn.Dropout(_DROPOUT)
        self.object_encoder = _create_mlp(OBJECT_SIZE, _WIDTH, _WIDTH)
        self.destination_encoder = _create_mlp(DESTINATION_SIZE, _WIDTH, _WIDTH)
        self.pair_encoder = nn.Linear(PAIR_SIZE + 8 * _HEAD_COUNT, _WIDTH)
        self.summary_encoder = nn.Linear((_HEAD_COUNT + 1) * _CONTEXT_WIDTH, _WIDTH)
        self.layers = nn.ModuleList(_PairLayer() for _ in range(_PAIR_LAYER_COUNT))
        self.norm = nn.LayerNorm(_WIDTH)
        self.pair_out, self.done_out = nn.Linear(_WIDTH, 2), nn.Linear(_WIDTH + 1, 1)
        self.context_encoder = nn.Linear(_WIDTH + (_HEAD_COUNT + 1) * _CONTEXT_WIDTH, _CONTEXT_WIDTH)
        self.placement_head, self.grasp_head = _CandidateHead(PLACEMENT_SIZE), _CandidateHead(GRASP_SIZE)

    @override
    def forward(
        self,
        words: Tensor,
        objects: Tensor,
        destinations: Tensor,
        pairs: Tensor,
        object_mask: Tensor,
        destination_mask: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the logits (B,) that the goal is satisfied, the pairs' outputs (B, N, M, 2) and the contexts.

        The last column of `words` (B, T, G + 1) marks padding. A mask is 1 for a real row, and 0 for padding.
        """
        object_bias, destination_bias = _MASKED * (1 - object_mask), _MASKED * (1 - destination_mask)
        bias = (object_bias[:, :, None] + destination_bias[:, None])[..., None]
        object_states = self.dropout(self.object_encoder(objects))
        destination_states = self.dropout(self.destination_encoder(destinations))
        affinities, summaries = self.grounding(
            words,
            torch.cat([object_states, objects], dim=-1),
            torch.cat([destination_states, destinations], dim=-1),
            object_bias,
            destination_bias,
        )
        states = self.pair_encoder(torch.cat([pairs, affinities], dim=-1)) + destination_states[:, None]
        states = states + (object_states + self.summary_encoder(summaries))[:, :, None]
        for layer in self.layers:
            states = layer(states, bias)
        states = self.norm(states)
        outputs = self.pair_out(states)
        pooled = (torch.cat([states, outputs[..., :1]], dim=-1) + bias).flatten(1, 2).max(dim=1)[0]
        contexts = self.context_encoder(torch.cat([object_states, summaries], dim=-1))
        return self.done_out(pooled)[:, 0], outputs, contexts


class InferenceNetwork(nn.Module):
    """`network` for one layout, with the nonzero entries of the word table `scores` (V, G). See `LayoutScorer`."""

    word_scores: Tensor
    word_groups: Tensor

    def __init__(self, network: GeneralistNetwork, scores: Tensor) -> None:
        super().__init__()
        self.network, self.column_count = network, scores.shape[1] + 1
        table = functional.pad(scores, (0, 1))
        table[PADDING_INDEX, -1] = 1
        values, groups = table.topk(SCORES_PER_WORD, dim=1)
        self.register_buffer("word_scores", values)
        self.register_buffer("word_groups", groups.float())

    @override
    def forward(
        self,
        word_indices: Tensor,
        objects: Tensor,
        destinations: Tensor,
        pairs: Tensor,
        object_index: Tensor,
        placements: Tensor,
        grasps: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        is_group = self.word_groups[word_indices, :, None] == torch.arange(self.column_count)
        words = (is_group * self.word_scores[word_indices, :, None]).sum(dim=1)
        masks = (torch.ones_like(rows[None, :, 0]) for rows in (objects, destinations))
        done_logits, outputs, contexts = self.network(
            words[None], objects[None], destinations[None], pairs[None], *masks
        )
        context = contexts[0, object_index]
        heads = self.network.placement_head(placements, context), self.network.grasp_head(grasps, context)
        return done_logits[0], outputs[0], *heads
