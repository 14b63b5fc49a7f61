"""Mask-Predict: predict every position at once, then the least probable ones again and again."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dstrain.data.sentences import EOS, MASK, PAD, UNKNOWN, Sentences, positions_within
from dstrain.decoding.common import (
    Hypothesis,
    chunked_log_probabilities,
    mix,
    packed_source,
)
from dstrain.model.inputs import as_packed, paired, sentence_bounds, to_device
from dstrain.model.transformer import Transformer

# A word and EOS.
_SHORTEST = 2


class Iteration(NamedTuple):
    """After one pass: a row per candidate, and which of its tokens the next pass masks."""

    tokens: Tensor
    log_probabilities: Tensor
    remasked: Tensor


def remasked_counts(lengths: np.ndarray, iteration: int, iterations: int) -> np.ndarray:
    return np.maximum(1, lengths * (iterations - iteration) // iterations)


@torch.inference_mode()
def mask_predict(
    models: Sequence[Transformer],
    sources: Sentences,
    limits: Sequence[int],
    iterations: int,
    candidates: int,
    length_penalty: float = 1.0,
    trace: list[Iteration] | None = None,
) -> list[list[Hypothesis]]:
    """`candidates` hypotheses per source, from the likeliest length to the least likely."""
    packed = [packed_source(model, sources) for model in models]
    device = models[0].tokens.weight.device
    encoded = [
        model.encode(to_device(each, device)) for model, each in zip(models, packed, strict=True)
    ]
    starts = [torch.from_numpy(sentence_bounds(each)[0]).to(device) for each in packed]
    length_logits = list(map(Transformer.length_logits, models, encoded, starts))
    lengths = _likeliest_lengths(length_logits, limits, candidates)
    total, memories = int(lengths.sum()), []
    masks = as_packed(Sentences(np.full(total, MASK), lengths), 1)
    for model, source, states in zip(models, packed, encoded, strict=True):
        sides = paired(source, masks, [candidates] * len(sources))
        source, target = (to_device(side, device) for side in sides)
        memories.append(model.memories(target, states, source))

    shape = len(lengths), int(lengths.max())
    tokens = torch.full(shape, PAD, device=device)
    # Padding is certain, and sorts after any real token, so it is never masked.
    scores = torch.zeros(shape, device=device)
    cell_numbers = np.repeat(np.arange(len(lengths)) * shape[1], lengths) + positions_within(
        lengths
    )
    cells = torch.from_numpy(cell_numbers).to(device)
    places = torch.arange(total, device=device)
    passes = []
    for iteration in range(1, iterations + 1):
        hidden = [
            model.decode_from(target, memory).index_select(0, places)
            for model, memory in zip(models, memories, strict=True)
        ]
        for chunk, table in chunked_log_probabilities(models, hidden):
            table[:, [PAD, UNKNOWN, MASK]] = -torch.inf
            chosen = cells[places[chunk]]
            scores.view(-1)[chosen], tokens.view(-1)[chosen] = table.max(-1)
        passes.append(tokens.clone())
        counts = remasked_counts(lengths, iteration, iterations) * (iteration < iterations)
        turns = scores.clamp(max=0).argsort(stable=True).argsort()
        remasked = turns < torch.from_numpy(counts).to(device)[:, None]
        if trace is not None:
            trace.append(Iteration(passes[-1], scores.clone(), remasked))
        target.tokens[:total] = tokens.masked_fill(remasked, MASK).view(-1)[cells]
        places = remasked.view(-1)[cells].nonzero()[:, 0]

    totals = scores.sum(1).cpu().numpy() / lengths**length_penalty
    hypotheses = []
    for score, rows in zip(totals.tolist(), torch.stack(passes, 1).tolist(), strict=True):
        *drafts, last = ([token for token in row if token not in (PAD, EOS)] for row in rows)
        hypotheses.append(Hypothesis(score, last, drafts))
    return [hypotheses[first : first + candidates] for first in range(0, shape[0], candidates)]


def _likeliest_lengths(logits: Sequence[Tensor], limits: Sequence[int], count: int) -> np.ndarray:
    """`count` for each source in turn. A length includes EOS, and a limit does not."""
    classes = min(each.shape[1] for each in logits)
    table = mix([each[:, :classes].float().log_softmax(-1) for each in logits]).cpu()
    longest = np.array(limits)[:, None] + 1
    table[torch.from_numpy(np.arange(classes) > longest)] = -torch.inf
    order = table.argsort(descending=True, stable=True).numpy()
    return order.take(range(count), 1, mode="clip").clip(_SHORTEST, longest).ravel()
