"""What every way of decoding shares."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from dstrain.base.languages import Direction
from dstrain.data.sentences import Sentences
from dstrain.decoding.workspace import Workspace
from dstrain.model.inputs import Packed, as_source, starting_with
from dstrain.model.transformer import Transformer
from dstrain.objectives.loss import chunk_rows

# A GPU is no faster on fewer packed tokens, and each size needs a recording of its own.
LEAST_TOKENS = 256


def bilingual_direction(model: Transformer) -> Direction:
    """For a search that is given none."""
    return Direction(*model.languages)


def has_source_start(model: Transformer) -> bool:
    return model.settings.source_start_token or bool(model.language_tokens)


def packed_source(
    model: Transformer,
    sources: Sentences,
    language: str,
    workspace: Workspace,
    least: int = LEAST_TOKENS,
) -> Packed:
    """On the host, in a size that suits the workspace."""
    framed = model.special.framed(sources, start=has_source_start(model), end=True)
    if model.language_tokens:
        framed = starting_with(framed, model.language_tokens[language])
    needed = len(framed.tokens) + model.settings.length_head * len(framed)
    return as_source(
        model.settings, framed, model.language_id(language), workspace.size(needed, least)
    )


def predict(model: Transformer, hidden: Tensor) -> Tensor:
    """Log-probabilities in fp32. Written over the logits, they stay in a CPU's cache."""
    logits = model.logits(hidden)
    if logits.is_cpu and logits.dtype == torch.float32:
        return torch.log_softmax(logits, -1, out=logits)
    return logits.log_softmax(-1, dtype=torch.float32)


def mix(log_probabilities: Sequence[Tensor]) -> Tensor:
    """An ensemble's probability is the mean of its models'."""
    if len(log_probabilities) == 1:
        return log_probabilities[0]
    return torch.stack(list(log_probabilities)).logsumexp(0) - math.log(len(log_probabilities))


def chunked_log_probabilities(
    models: Sequence[Transformer], states: Sequence[Tensor]
) -> Iterator[tuple[slice, Tensor]]:
    """From each model's decoder states, a few rows of the tokens x vocabulary table at a time."""
    rows = chunk_rows(models[0].output_tokens.num_embeddings, states[0].device)
    for start in range(0, len(states[0]), rows):
        chunk = slice(start, start + rows)
        yield chunk, mix(list(map(predict, models, (hidden[chunk] for hidden in states))))
