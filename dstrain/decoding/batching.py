"""Searching many sentences, in batches of similar lengths that fit in memory."""

from collections.abc import Iterator

import numpy as np
import torch

from dstrain.base.errors import UserError
from dstrain.data.sentences import Sentences
from dstrain.decoding.options import SearchOptions
from dstrain.decoding.search import Hypothesis, Search

# Hypotheses decoded together, and the source tokens that they may cover.
_BATCH_HYPOTHESES = {"cpu": 320, "cuda": 2560}
_BATCH_TOKENS_PER_HYPOTHESIS = 48


def search_in_batches(
    search: Search, sources: Sentences, limits: np.ndarray, options: SearchOptions
) -> list[list[Hypothesis]]:
    """At least one hypothesis for each source, in order."""
    workspace, found = search.workspace, dict[int, list[Hypothesis]]()
    usual = workspace.size(max(1, _BATCH_HYPOTHESES[workspace.device.type] // options.width))
    # The longest come off the end first, so that the workspace seldom has to grow.
    batches = list(_similar_lengths(sources.lengths, options.batch_size or usual))[::-1]
    while batches:
        batch = batches.pop()
        try:
            hypotheses = search(sources.take(batch), limits[batch].tolist(), options)
            found |= zip(batch.tolist(), hypotheses, strict=True)
        except torch.OutOfMemoryError:
            workspace.release()
            if len(batch) == 1:
                raise UserError(
                    "One sentence does not fit in GPU memory. Use --device cpu."
                ) from None
            batches += np.array_split(batch, 2)
    return [found[index] or [Hypothesis(0.0, [])] for index in range(len(sources))]


def _similar_lengths(lengths: np.ndarray, batch_size: int) -> Iterator[np.ndarray]:
    order = np.argsort(-lengths, kind="stable")
    while len(order):
        count = min(
            batch_size, max(1, batch_size * _BATCH_TOKENS_PER_HYPOTHESIS // lengths[order[0]])
        )
        yield order[:count]
        order = order[count:]
