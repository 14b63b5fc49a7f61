"""The probability that models which read left to right give to translations they are handed."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch

from dstrain.data.sentences import Sentences
from dstrain.decoding.common import chunked_log_probabilities, packed_source
from dstrain.model.inputs import as_packed, paired, to_device
from dstrain.model.transformer import Transformer

_BATCH_TOKENS = 8192


def score_targets(
    models: Sequence[Transformer], sources: Sentences, targets: Sentences, length_penalty: float
) -> list[float]:
    """What beam search would score each target."""
    batches = np.cumsum(sources.lengths + targets.lengths + 2) // _BATCH_TOKENS
    edges = [*np.unique(batches, return_index=True)[1].tolist(), len(sources)]
    sums = [
        _sums(models, sources.between(start, stop), targets.between(start, stop))
        for start, stop in itertools.pairwise(edges)
    ]
    return (np.concatenate([[], *sums]) / (targets.lengths + 1) ** length_penalty).tolist()


@torch.inference_mode()
def _sums(models: Sequence[Transformer], sources: Sentences, targets: Sentences) -> np.ndarray:
    device = models[0].tokens.weight.device
    inputs = as_packed(targets.framed(start=True, end=False), 1)
    ended = targets.framed(start=False, end=True)
    labels = torch.from_numpy(ended.tokens).to(device, torch.long)[:, None]
    # Neighbours with one source have it encoded once.
    counts = [len(list(same)) for _, same in itertools.groupby(sources.to_lists())]
    firsts = np.cumsum(counts) - counts
    states = []
    for model in models:
        sides = paired(packed_source(model, sources.take(firsts)), inputs, counts)
        source, target = (to_device(side, device) for side in sides)
        memories = model.memories(target, model.encode(source), source)
        states.append(model.decode_in_order(target, memories))
    chosen = [
        table.gather(1, labels[chunk]) for chunk, table in chunked_log_probabilities(models, states)
    ]
    return np.add.reduceat(torch.cat(chosen).double().cpu().numpy()[:, 0], ended.offsets[:-1])
