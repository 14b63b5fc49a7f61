"""From a search's hypotheses to ranked translations."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from dstrain.decoding.search import Hypothesis, Search
from dstrain.decoding.splitting import best_joins

# Given sources and their translations, it scores each pair.
Rescorer = Callable[[list[str], list[str]], list[float]]


class Candidate(NamedTuple):
    text: str
    score: float


def as_candidates(
    search: Search,
    sources: list[str],
    found: list[list[Hypothesis]],
    rescore: Rescorer | None,
    needs_scores: bool,
) -> list[list[Candidate]]:
    """One for each hypothesis."""
    owners = [sources[index] for index, hypotheses in enumerate(found) for _ in hypotheses]
    flat = [each for hypotheses in found for each in hypotheses]
    texts = search.texts([each.tokens for each in flat])
    candidates = [Candidate(text, each.score) for text, each in zip(texts, flat, strict=True)]
    if rescore:
        offers, best = search.to_rescore(flat, texts, needs_scores), np.full(len(flat), -np.inf)
        scores = rescore([owners[at] for at, _ in offers], [text for _, text in offers])
        for (at, text), score in zip(offers, scores, strict=True):
            if score > best[at]:
                best[at], candidates[at] = score, Candidate(text, score)
    remaining = iter(candidates)
    return [list(islice(remaining, len(hypotheses))) for hypotheses in found]


def joined_by(
    groups: Sequence[Sequence[str]], found: Iterable[list[Candidate]], language: str
) -> list[list[Candidate]]:
    """Each group's translations, from those of all the groups' members in order."""
    remaining = iter(found)
    return [_joined(list(islice(remaining, len(group))), language) for group in groups]


def _joined(parts: list[list[Candidate]], language: str) -> list[Candidate]:
    if len(parts) < 2:
        return parts[0] if parts else [Candidate("", 0.0)]
    return ranked([Candidate(*line) for line in best_joins(parts, language)])


def by_score(candidate: Candidate) -> float:
    return candidate.score


def ranked(candidates: list[Candidate]) -> list[Candidate]:
    distinct: dict[str, Candidate] = {}
    for candidate in sorted(candidates, key=by_score, reverse=True):
        distinct.setdefault(candidate.text, candidate)
    return list(distinct.values())
