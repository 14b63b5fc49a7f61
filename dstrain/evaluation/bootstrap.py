"""Confidence intervals and paired significance of BLEU, from each sentence's n-gram counts."""

from collections.abc import Sequence

import numpy as np

RESAMPLES = 1000
_SEED = 12345
_DRAWS_AT_ONCE = 1 << 22


def bleu_of_sums(sums: np.ndarray, smooths: bool) -> np.ndarray:
    """The last axis holds 4 matched counts, 4 total counts, output and reference length."""
    matched, total, output, reference = sums[..., :4], sums[..., 4:8], sums[..., 8], sums[..., 9]
    has_score = (matched[..., 0] > 0) & (total[..., 3] > 0) & (smooths | matched.all(-1))
    # sacrebleu's default: the k-th order with no match counts as 1 / 2 ** k matches.
    matched = np.where(matched > 0, matched, 0.5 ** np.cumsum(matched == 0, -1))
    precision = np.log(matched / np.maximum(total, 1)).mean(-1)
    brevity = np.minimum(0, 1 - reference / np.maximum(output, 1))
    return np.asarray(100 * np.exp(precision + brevity) * has_score)


def resampled_bleu(systems: Sequence[Sequence[np.ndarray]], smooths: bool) -> np.ndarray:
    """[system, 1 + RESAMPLES]: BLEU on the test set, then on resamples that all systems share.

    A system is one table of [sentence, count] for each seed, and scores their mean.
    """
    tables = np.stack([table for seeds in systems for table in seeds], 1)
    count, rng = len(tables), np.random.default_rng(_SEED)
    flat = tables.reshape(count, -1).astype(np.float64)
    sums, at_once = [flat.sum(0, keepdims=True)], max(1, _DRAWS_AT_ONCE // count)
    for first in range(0, RESAMPLES, at_once):
        draws = rng.integers(count, size=(min(at_once, RESAMPLES - first), count))
        sums.append(np.stack([np.bincount(row, minlength=count) for row in draws]) @ flat)
    scores = bleu_of_sums(np.concatenate(sums).reshape(-1, *tables.shape[1:]), smooths)
    edges = np.cumsum([len(seeds) for seeds in systems])[:-1]
    return np.stack([part.mean(1) for part in np.split(scores, edges, axis=1)])


def interval(scores: np.ndarray) -> list[float]:
    """The middle 95% of a row of `resampled_bleu`."""
    return np.percentile(scores[1:], [2.5, 97.5]).tolist()


def p_value(scores: np.ndarray, baseline: np.ndarray) -> float:
    """Two-sided: how often chance moves the difference as far as it is from zero."""
    observed, resampled = scores[0] - baseline[0], scores[1:] - baseline[1:]
    return (1 + int((abs(resampled - observed) >= abs(observed)).sum())) / (1 + len(resampled))
