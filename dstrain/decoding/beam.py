"""Batched beam search. Each sentence has its own limit and its own end, whatever its batch."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dstrain.data.sentences import EOS, MASK, PAD, UNKNOWN, Sentences
from dstrain.decoding.cache import IncrementalDecoder
from dstrain.decoding.common import Hypothesis, mix
from dstrain.model.transformer import Transformer

_BLOCK = 64


@torch.inference_mode()
def beam_search(
    models: Sequence[Transformer],
    sources: Sentences,
    limits: Sequence[int],
    beam: int,
    length_penalty: float = 1.0,
) -> list[list[Hypothesis]]:
    """Up to `beam` hypotheses per source, best first, each of at most its limit in tokens."""
    device = models[0].tokens.weight.device
    decoders = [IncrementalDecoder(model, sources) for model in models]
    finished: list[list[Hypothesis]] = [[] for _ in limits]
    live = list(range(len(limits)))
    sums = torch.zeros(len(live), 1, device=device)
    history = torch.full((len(live), 1), EOS, device=device)
    while live:
        length = history.shape[1]
        opinions = [decoder.step(history[:, -1]) for decoder in decoders]
        log_probabilities = mix(opinions).unflatten(0, sums.shape)
        at_limit = [place for place, sentence in enumerate(live) if length > limits[sentence]]
        _restrict(log_probabilities, is_first=length == 1, at_limit=at_limit)
        candidate_sums, parents, tokens = _best_continuations(log_probabilities, sums, beam)

        is_end = tokens == EOS
        # An ending that ranks below the beam would not have been kept, so it does not count.
        places, ranks = (is_end & candidate_sums.isfinite())[:, :beam].nonzero().T
        for place, total, words in zip(
            places.tolist(),
            candidate_sums[places, ranks].tolist(),
            history[parents[places, ranks], 1:].tolist(),
            strict=True,
        ):
            kept = finished[live[place]]
            kept.append(Hypothesis(total / length**length_penalty, words))
            kept[:] = sorted(kept, reverse=True)[:beam]

        sums, chosen = candidate_sums.masked_fill(is_end, -torch.inf).topk(
            min(beam, tokens.shape[1])
        )
        parents, tokens = parents.gather(1, chosen), tokens.gather(1, chosen)
        going = [
            place
            for place, best in enumerate(sums[:, 0].tolist())
            if not _is_done(finished[live[place]], beam, best / length**length_penalty)
            and length <= limits[live[place]]
        ]
        index = None
        if len(going) < len(live):
            index = torch.tensor(going, dtype=torch.long, device=device)
            live = [live[place] for place in going]
            sums, parents, tokens = sums[index], parents[index], tokens[index]
        for decoder in decoders if beam > 1 or index is not None else []:
            decoder.reorder(parents, index)
        history = torch.cat([history[parents.flatten()], tokens.reshape(-1, 1)], 1)
    return finished


def _restrict(log_probabilities: Tensor, is_first: bool, at_limit: list[int]) -> None:
    log_probabilities[..., [PAD, UNKNOWN, MASK] + [EOS] * is_first] = -torch.inf
    if at_limit:
        log_probabilities[at_limit, :, EOS + 1 :] = -torch.inf


def _best_continuations(
    log_probabilities: Tensor, sums: Tensor, beam: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The best 2 x beam, so that `beam` remain even if every hypothesis ends here."""
    sentences, width, vocabulary_size = log_probabilities.shape
    per_hypothesis = min(beam + 1, vocabulary_size)
    best, tokens = top(log_probabilities, per_hypothesis)
    candidates = (sums[:, :, None] + best).flatten(1)
    candidate_sums, flat = candidates.topk(min(2 * beam, candidates.shape[1]))
    first_hypotheses = torch.arange(sentences, device=sums.device)[:, None] * width
    return (
        candidate_sums,
        first_hypotheses + flat // per_hypothesis,
        tokens.flatten(1).gather(1, flat),
    )


def top(table: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """As `topk`, but searching only the blocks with the highest maxima, which is far quicker."""
    blocks = table.shape[-1] // _BLOCK
    if blocks <= 2 * count:
        return table.topk(count)
    columns = torch.arange(table.shape[-1], device=table.device)
    maxima = table[..., : blocks * _BLOCK].unflatten(-1, (blocks, _BLOCK)).amax(-1)
    chosen = maxima.topk(count).indices[..., None] * _BLOCK + columns[:_BLOCK]
    rest = columns[blocks * _BLOCK :].expand(*table.shape[:-1], -1)
    columns = torch.cat([chosen.flatten(-2), rest], -1)
    values, places = table.gather(-1, columns).topk(count)
    return values, columns.gather(-1, places)


def _is_done(finished: list[Hypothesis], beam: int, best_live_score: float) -> bool:
    return len(finished) == beam and finished[-1].score >= best_live_score
