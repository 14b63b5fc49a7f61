"""RIBES (Isozaki et al., 2010): how well an output keeps the reference's word order."""

import math
from bisect import bisect_left
from collections.abc import Hashable, Sequence

_PRECISION_POWER, _BREVITY_POWER = 0.25, 0.10
# Longer than any sentence; without a bound, a line of repeats would take quadratic time.
MAX_CONTEXT_WORDS = 256
_REPEATED = -1


def sentence_ribes(output: Sequence[str], reference: Sequence[str]) -> float:
    places = align(output, reference)
    count = len(places)
    if count < 2 and not count == len(reference) == 1:
        return 0.0
    order = _ascending_pairs(places) / math.comb(count, 2) if count > 1 else 1.0
    brevity = min(1.0, math.exp(1 - len(reference) / len(output)))
    return float(order * (count / len(output)) ** _PRECISION_POWER * brevity**_BREVITY_POWER)


def align(output: Sequence[str], reference: Sequence[str]) -> list[int]:
    """The reference position of each output word that has one.

    A word takes the shortest context, left before right, that occurs once in both sentences.
    """
    aligned: dict[int, int] = {}
    undecided = list(range(len(output)))
    ours: Sequence[Hashable] = output
    theirs: Sequence[Hashable] = reference
    for context in range(MAX_CONTEXT_WORDS + 1):
        in_output, in_reference = _starts(ours), _starts(theirs)
        still_undecided = []
        for word in undecided:
            starts = [
                start
                for start in (word - context, word)
                if 0 <= start < len(ours) and ours[start] in in_reference
            ]
            for start in starts:
                if _REPEATED not in (in_output[ours[start]], in_reference[ours[start]]):
                    aligned[word] = in_reference[ours[start]] + word - start
                    break
            if starts and word not in aligned:
                still_undecided.append(word)
        if not (undecided := still_undecided):
            break
        # Each n-gram, one word longer, gets a number that both sentences share.
        numbers: dict[Hashable, int] = {}
        ours, theirs = (
            [
                numbers.setdefault(longer, len(numbers))
                for longer in zip(ngrams, words[context + 1 :], strict=False)
            ]
            for ngrams, words in ((ours, output), (theirs, reference))
        )
    return [aligned[word] for word in sorted(aligned)]


def _starts(ngrams: Sequence[Hashable]) -> dict[Hashable, int]:
    starts: dict[Hashable, int] = {}
    for start, ngram in enumerate(ngrams):
        starts[ngram] = _REPEATED if ngram in starts else start
    return starts


def _ascending_pairs(places: list[int]) -> int:
    earlier: list[int] = []
    pairs = 0
    for place in places:
        smaller = bisect_left(earlier, place)
        earlier.insert(smaller, place)
        pairs += smaller
    return pairs
