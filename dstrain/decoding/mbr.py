"""Minimum Bayes risk decoding: the translation that agrees best with the others, by chrF."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from dstrain.decoding.candidates import Candidate, ranked

_ORDERS, _BETA = 6, 2


def by_agreement(candidates: list[Candidate]) -> list[Candidate]:
    """Each is scored by its mean chrF against all of them, from 0 to 1."""
    agreements = pairwise_chrf([each.text for each in candidates]).mean(1).tolist()
    return ranked([x._replace(score=y) for x, y in zip(candidates, agreements, strict=True)])


def pairwise_chrf(texts: Sequence[str]) -> np.ndarray:
    """[hypothesis, reference], as sacrebleu's, which would count each text's n-grams anew."""
    texts = ["".join(text.split()) for text in texts]
    precision, recall, orders = np.zeros((3, len(texts), len(texts)))
    for order in range(1, _ORDERS + 1):
        # With a column for each occurrence of an n-gram, a product gives the clipped matches.
        columns: dict[tuple[str, int], int] = {}
        cells = [
            (row, columns.setdefault((gram, occurrence), len(columns)))
            for row, text in enumerate(texts)
            for gram, count in Counter(
                text[at : at + order] for at in range(len(text) - order + 1)
            ).items()
            for occurrence in range(count)
        ]
        table = np.zeros((len(texts), len(columns)), np.float32)
        table[*np.array(cells, int).reshape(-1, 2).T] = 1
        matches, totals = table @ table.T, table.sum(1)
        precision += matches / totals.clip(1)[:, None]
        recall += matches / totals.clip(1)
        orders += np.outer(totals, totals) > 0
    weighted = (_BETA**2 * precision + recall) * orders
    return (1 + _BETA**2) * precision * recall / weighted.clip(1e-12)
