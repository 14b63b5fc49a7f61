"""Choosing and hiding the tokens that a masked language model predicts."""

from collections.abc import Sequence

import numpy as np

from dstrain.data.sentences import Sentences
from dstrain.objectives.base import Objective, Row

_TO_MASK, _TO_RANDOM = 0.8, 0.1


def most_masks(objective: Objective, tokens: int) -> int:
    """Four standard deviations above the mean: one batch in 30,000 has more."""
    mean = tokens * objective.settings.mask_rate
    return round(mean + 4 * (mean * (1 - objective.settings.mask_rate)) ** 0.5) + 1


def mask_rows(
    objective: Objective, texts: Sequence[Sentences], rows: Sequence[Row], spares_first: bool
) -> tuple[Sentences, np.ndarray, np.ndarray]:
    """The rows' texts joined and corrupted, the places to predict, and the tokens that were there.

    Each row draws from its own seed, so its masks do not depend on the rows around it.
    """
    whole = Sentences.join(texts)
    draws = [
        np.random.default_rng(row.seed).random((3, len(text.tokens)))
        for row, text in zip(rows, texts, strict=True)
    ]
    selection, fate, replacement = np.concatenate(draws, axis=1)
    is_chosen = selection < objective.settings.mask_rate
    if spares_first:
        is_chosen[whole.offsets[:-1]] = False
    places = np.flatnonzero(is_chosen)
    # Evaluation hides every chosen token.
    fate = fate[places] * objective.training
    random_tokens = (replacement[places] * objective.model.tokens.num_embeddings).astype(int)
    tokens = whole.tokens.copy()
    tokens[places] = np.select(
        [fate < _TO_MASK, fate < _TO_MASK + _TO_RANDOM],
        [objective.model.special.mask, random_tokens],
        tokens[places],
    )
    return Sentences(tokens, whole.lengths), places, whole.tokens[places]
