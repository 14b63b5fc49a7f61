"""Whether a pair is a translation: a classifier on models' scores, taught by a spoilt dev set."""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F

from dstrain.decoding.translator import Translator

FAULTS = ("misaligned", "source_cut", "target_cut")
# What is left of a side that is cut short.
_CUT_SHARES = (0.3, 0.7)
_RIDGE, _PRIOR_ROUNDS, _PRIOR_SAMPLE = 1e-3, 50, 100_000


class PairJudge:
    """It uses each direction of `languages` that each translator has."""

    def __init__(
        self,
        translators: Sequence[Translator],
        languages: Sequence[str],
        dev: Sequence[Sequence[str]],
    ) -> None:
        self._dev = [list(side) for side in zip(*dev, strict=True)]
        self._decoys = [sorted(set(side), key=lambda text: (len(text), text)) for side in self._dev]
        self._readers = [
            (side, translator.toward(*direction))
            for translator in translators
            for side in (0, 1)
            for direction in translator.directions.find(languages[side], languages[1 - side])
        ]
        for _, translator in self._readers:
            translator.score([], [])  # It refuses a model that cannot score.

    def features(self, *sides: Sequence[str]) -> np.ndarray:
        """A row for each pair, with NaN if it is too long for a model."""
        columns = []
        for side, translator in self._readers:
            given, predicted = sides[side], sides[1 - side]
            sums, ends, lengths = translator.log_probabilities(given, predicted).T
            # A hard sentence scores low after any source; a sound one gains by its own.
            decoys = [self._decoy(side, text) for text in given]
            gains = sums - translator.log_probabilities(decoys, predicted)[:, 0]
            columns += [sums / lengths, gains / lengths, gains / np.sqrt(lengths), ends]
        source, target = (np.log([1 + len(text.encode()) for text in each]) for each in sides)
        return np.stack([*columns, source, target, (source - target) ** 2], 1)

    def _decoy(self, side: int, text: str) -> str:
        """Another sentence of about the same length."""
        pool = self._decoys[side]
        at = min(bisect_left(pool, len(text), key=len), len(pool) - 1)
        return pool[at] if pool[at] != text else pool[abs(at - 1)]

    def verdicts(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each pair's log-odds of being sound, and its likeliest fault. One not scored is sound."""
        is_scored = ~np.isnan(features).any(1)
        logits = self._classifier()(torch.from_numpy(features[is_scored]))
        # The classes were taught in equal shares. EM finds the corpus's (Saerens et al. 2002).
        log_shares = torch.zeros(1 + len(FAULTS))
        for _ in range(_PRIOR_ROUNDS):
            log_shares = (logits[:_PRIOR_SAMPLE] + log_shares).softmax(1).mean(0).clamp(1e-3).log()
        logits = logits + log_shares
        odds, faults = np.full(len(features), np.inf), np.zeros(len(features), int)
        odds[is_scored] = (logits[:, 0] - logits[:, 1:].logsumexp(1)).numpy()
        faults[is_scored] = logits[:, 1:].argmax(1).numpy()
        return odds, faults

    def _classifier(self) -> "_Softmax":
        sources, targets = self._dev
        shares = np.random.default_rng(0).uniform(*_CUT_SHARES, len(sources))

        def cut(side: list[str]) -> list[str]:
            return [x[: max(1, round(len(x) * y))] for x, y in zip(side, shares, strict=True)]

        classes = [
            self.features(sources, targets),
            self.features(sources, [*targets[1:], targets[0]]),
            self.features(cut(sources), targets),
            self.features(sources, cut(targets)),
        ]
        return _Softmax([each[~np.isnan(each).any(1)] for each in classes])


class _Softmax:
    """Multinomial logistic regression, from each class's examples."""

    def __init__(self, classes: list[np.ndarray]) -> None:
        rows = torch.from_numpy(np.concatenate(classes)).float()
        labels = torch.arange(len(classes)).repeat_interleave(torch.tensor(list(map(len, classes))))
        self._mean, self._spread = rows.mean(0), rows.std(0) + 1e-6
        self._weights = torch.zeros(rows.shape[1] + 1, len(classes), requires_grad=True)
        optimizer = torch.optim.LBFGS([self._weights], max_iter=200, line_search_fn="strong_wolfe")

        def loss() -> torch.Tensor:
            optimizer.zero_grad()
            total = F.cross_entropy(self(rows), labels) + _RIDGE * self._weights[1:].square().sum()
            total.backward()
            return total

        optimizer.step(loss)
        self._weights = self._weights.detach()

    def __call__(self, rows: torch.Tensor) -> torch.Tensor:
        return (rows - self._mean) / self._spread @ self._weights[1:] + self._weights[0]
