"""The probability that models which read left to right give to translations they are handed."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch

from dstrain.base.languages import Direction
from dstrain.data.sentences import Sentences
from dstrain.decoding.common import (
    LEAST_TOKENS,
    bilingual_direction,
    chunked_log_probabilities,
    packed_source,
)
from dstrain.decoding.workspace import Workspace
from dstrain.model.inputs import Packed, as_packed, padded, paired, shifted, starting_with
from dstrain.model.transformer import Transformer

_BATCH_TOKENS = 8192


def forced_log_probabilities(
    models: Sequence[Transformer],
    sources: Sentences,
    targets: Sentences,
    workspace: Workspace | None = None,
    direction: Direction | None = None,
) -> np.ndarray:
    """[pairs, 2]: of each whole target, and of its end alone."""
    workspace = workspace or Workspace(models[0].tokens.weight.device)
    direction = direction or bilingual_direction(models[0])
    batches = np.cumsum(sources.lengths + targets.lengths + 2) // _BATCH_TOKENS
    edges = [*np.unique(batches, return_index=True)[1].tolist(), len(sources)]
    sums = []
    for edge in itertools.pairwise(edges):
        with workspace.batch(*models):
            sums.append(
                _sums(models, sources.between(*edge), targets.between(*edge), direction, workspace)
            )
    return np.concatenate([np.empty((0, 2)), *sums])


def _sums(
    models: Sequence[Transformer],
    sources: Sentences,
    targets: Sentences,
    direction: Direction,
    workspace: Workspace,
) -> np.ndarray:
    special, language = models[0].special, models[0].language_id(direction.target)
    language_token = models[0].language_tokens.get(direction.target)
    ended = special.framed(targets, start=language_token is not None, end=True)
    if language_token is not None:
        ended = starting_with(ended, language_token)
    size = workspace.size(len(ended.tokens), LEAST_TOKENS)
    inputs = shifted(as_packed(ended, language, size), special.start)
    labels = workspace.put(padded(ended.tokens, size).long()[:, None])
    chosen = workspace.empty(size, 1, dtype=torch.float32)
    # Neighbours with one source have it encoded once.
    counts = [len(list(same)) for _, same in itertools.groupby(sources.to_lists())]
    distinct, pairs = sources.take(np.cumsum(counts) - counts), []
    for model in models:
        sides = paired(packed_source(model, distinct, direction.source, workspace), inputs, counts)
        pairs.append([Packed(*map(workspace.put, side)) for side in sides])

    def score() -> None:
        states = [
            model.decode_in_order(target, model.memories(target, model.encode(source), source))
            for model, (source, target) in zip(models, pairs, strict=True)
        ]
        for chunk, table in chunked_log_probabilities(models, states):
            chosen[chunk] = table.gather(1, labels[chunk])

    workspace.run(score)
    by_token = chosen[: len(ended.tokens), 0].cpu().double().numpy()
    if language_token is not None:
        by_token[ended.offsets[:-1]] = 0
    sums = np.add.reduceat(by_token, ended.offsets[:-1])
    return np.stack([sums, by_token[ended.offsets[1:] - 1]], 1)
