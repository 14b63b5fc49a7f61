"""Text in, translations out."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from dstrain.base.errors import UserError
from dstrain.base.files import Paths, as_list
from dstrain.data.sentences import Sentences
from dstrain.decoding.beam import BeamSearch
from dstrain.decoding.forced import score_targets
from dstrain.decoding.mask_predict import MaskPredictSearch
from dstrain.decoding.options import SearchOptions
from dstrain.decoding.search import Hypothesis, Search
from dstrain.decoding.splitting import as_prepared, best_joins, split_line
from dstrain.decoding.workspace import Workspace
from dstrain.model.stored import StoredModel, refuse_differences
from dstrain.runtime.devices import choose_device, choose_dtype

SEARCHES: dict[str, type[Search]] = {"beam": BeamSearch, "mask-predict": MaskPredictSearch}
# Hypotheses decoded together, and the source tokens that they may cover.
_BATCH_HYPOTHESES = {"cpu": 320, "cuda": 2560}
_BATCH_TOKENS_PER_HYPOTHESIS = 48


class Candidate(NamedTuple):
    text: str
    score: float


class Translator:
    """One model, or an ensemble. Keyword options are the fields of `SearchOptions`."""

    def __init__(self, models: Sequence[StoredModel], reranker: "Translator | None" = None) -> None:
        self._config, self._reranker = models[0].config, reranker
        self._models = [model.transformer for model in models]
        if self._config.search not in SEARCHES:
            raise UserError(
                f"This is a language model ({self._config.objective}), which cannot translate. "
                "Train a translation model from it with `dstrain train ... --init`."
            )
        self._scorers = [
            model
            for model in self._models
            if model.settings.causal_decoder or model.settings.left_to_right
        ]
        self.direction, self.vocabularies = self._models[0].direction, models[0].vocabularies
        self.device = self._models[0].tokens.weight.device
        self._source, self._target = (self.vocabularies[each] for each in self.direction)
        self._workspace = Workspace(self.device)
        kind = SEARCHES[self._config.search]
        self.search = kind(self._models, self.direction, self._target, self._workspace)
        self._max_source_tokens = min(model.config.max_source_tokens for model in models)
        self._max_positions = min(model.config.model.max_positions for model in models)
        if reranker:
            self.search.check("rerank")
            if not isinstance(reranker.search, BeamSearch) or reranker.direction != self.direction:
                raise UserError(f"--rerank needs an autoregressive {self.direction} model.")

    @classmethod
    def load(
        cls,
        run: Paths,
        device: str | None = None,
        *,
        precision: str = "fp32",
        rerank: str | Path | None = None,
    ) -> "Translator":
        """From a run folder or a copy of its `model/`, or several; on a GPU if there is one."""
        chosen, paths = choose_device(device), as_list(run)
        dtype = choose_dtype(precision, chosen)
        models = [StoredModel.load(path) for path in paths]
        refuse_differences(paths, [model.config for model in models], "form an ensemble")
        for model in models:
            model.transformer.to(chosen, dtype)
        return cls(models, cls.load(rerank, device, precision=precision) if rerank else None)

    def copy_weights_from(self, models: Sequence[StoredModel]) -> None:
        """In place, from models of the same shapes, so that recorded steps stay valid."""
        for own, model in zip(self._models, models, strict=True):
            own.load_state_dict(model.transformer.state_dict())

    def translate(
        self,
        sentences: Iterable[str],
        beam: int | None = None,
        batch_size: int | None = None,
        **options: Any,
    ) -> list[str]:
        """One line for each, in order, translated sentence by sentence. A blank one stays blank."""
        search = self.search.options(beam=beam, batch_size=batch_size, **options)
        return [best.text for best, *_ in self._candidates(sentences, search, search.width > 1)]

    def nbest(self, sentences: Iterable[str], count: int, **options: Any) -> list[list[Candidate]]:
        """Up to `count` different translations of each sentence, best first."""
        search = self.search.options(count, **options)
        return [found[:count] for found in self._candidates(sentences, search, True)]

    def score(
        self, sources: Sequence[str], targets: Sequence[str], length_penalty: float = 1.0
    ) -> list[float]:
        """Each target's log-probability over its length ** penalty; NaN if the pair is too long."""
        if not self._scorers:
            raise UserError(
                "A Mask-Predict model without model.left_to_right gives no probability to a whole "
                "sentence. Score pairs with an autoregressive model."
            )
        if len(sources) != len(targets):
            raise UserError(f"There are {len(sources)} sources but {len(targets)} targets.")
        penalty = SearchOptions(length_penalty=length_penalty).length_penalty
        left = self._source.encode(list(map(as_prepared, sources)))
        right = self._target.encode(list(map(as_prepared, targets)))
        fits = np.flatnonzero(
            np.maximum(left.lengths + 2, right.lengths + 1) <= self._max_positions
        )
        scores = np.full(len(sources), np.nan)
        pairs = left.take(fits), right.take(fits)
        scores[fits] = score_targets(
            self._scorers, *pairs, penalty, self._workspace, self.direction
        )
        return scores.tolist()

    def trace(self, sentence: str, **options: Any) -> list[str]:
        """The chosen candidate after each iteration."""
        self.search.check("trace")
        search, lines = self.search.options(**options), []
        for part in self._parts(sentence, search):
            source = self._source.encode([part])
            found, traces = self.search.traced(source, self._limits(source), search)
            (scored,) = self._as_text([part], [found], search, True)
            best = scored.index(max(scored, key=_by_score))
            lines += [f"{number:>2} {line}" for number, line in enumerate(traces[best], 1)]
            if [scored[best].text] != self.search.texts([found[best].tokens]):
                lines.append(f"Chosen: {scored[best].text}")
        return lines

    def _candidates(
        self, sentences: Iterable[str], search: SearchOptions, needs_scores: bool
    ) -> list[list[Candidate]]:
        lines = [self._parts(sentence, search) for sentence in sentences]
        texts = [part for parts in lines for part in parts]
        sources = self._source.encode(texts)
        usual = self._workspace.size(max(1, _BATCH_HYPOTHESES[self.device.type] // search.width))
        found: dict[int, list[Hypothesis]] = {}
        # The longest come off the end first, so that the workspace seldom has to grow.
        batches = list(_similar_lengths(sources.lengths, search.batch_size or usual))[::-1]
        while batches:
            batch = batches.pop()
            try:
                taken = sources.take(batch)
                found |= zip(
                    batch.tolist(), self.search(taken, self._limits(taken), search), strict=True
                )
            except torch.OutOfMemoryError:
                self._workspace.release()
                if len(batch) == 1:
                    raise UserError(
                        "One sentence does not fit in GPU memory. Use --device cpu."
                    ) from None
                batches += np.array_split(batch, 2)
        in_order = [found[index] or [Hypothesis(0.0, [])] for index in range(len(texts))]
        ranked = map(_ranked, self._as_text(texts, in_order, search, needs_scores))
        return [self._joined(list(islice(ranked, len(parts)))) for parts in lines]

    def _limits(self, sources: Sentences) -> list[int]:
        growth = 1.5 * max(1.0, self._config.length_ratio)
        return (
            np.minimum(growth * sources.lengths + 10, self._max_positions - 1).astype(int).tolist()
        )

    def _as_text(
        self,
        sources: list[str],
        found: list[list[Hypothesis]],
        search: SearchOptions,
        needs_scores: bool,
    ) -> list[list[Candidate]]:
        owners = [sources[index] for index, hypotheses in enumerate(found) for _ in hypotheses]
        flat = [each for hypotheses in found for each in hypotheses]
        texts = self.search.texts([each.tokens for each in flat])
        candidates = [Candidate(text, each.score) for text, each in zip(texts, flat, strict=True)]
        if reranker := self._reranker or (self if self._scorers else None):
            offers = self.search.to_rescore(flat, texts, needs_scores)
            pairs = [owners[at] for at, _ in offers], [text for _, text in offers]
            scores, best = (
                reranker.score(*pairs, search.length_penalty),
                np.full(len(flat), -np.inf),
            )
            for (at, text), score in zip(offers, scores, strict=True):
                if score > best[at]:
                    best[at], candidates[at] = score, Candidate(text, score)
        remaining = iter(candidates)
        return [list(islice(remaining, len(hypotheses))) for hypotheses in found]

    def _joined(self, parts: list[list[Candidate]]) -> list[Candidate]:
        if len(parts) < 2:
            return parts[0] if parts else [Candidate("", 0.0)]
        return _ranked([Candidate(*line) for line in best_joins(parts, self.direction.target)])

    def _parts(self, line: str, search: SearchOptions) -> list[str]:
        limit = self._source, self._max_source_tokens
        return split_line(line, self.direction.source, *limit, search.whole_lines)


def _by_score(candidate: Candidate) -> float:
    return candidate.score


def _ranked(candidates: list[Candidate]) -> list[Candidate]:
    distinct: dict[str, Candidate] = {}
    for candidate in sorted(candidates, key=_by_score, reverse=True):
        distinct.setdefault(candidate.text, candidate)
    return list(distinct.values())


def _similar_lengths(lengths: np.ndarray, batch_size: int) -> Iterator[np.ndarray]:
    order = np.argsort(-lengths, kind="stable")
    while len(order):
        count = min(
            batch_size, max(1, batch_size * _BATCH_TOKENS_PER_HYPOTHESIS // lengths[order[0]])
        )
        yield order[:count]
        order = order[count:]
