"""Text in, translations out."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from dstrain.base.directions import Directions
from dstrain.base.errors import UserError
from dstrain.base.files import Paths, as_list
from dstrain.base.languages import Direction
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
    """One model, or an ensemble. Keyword options are the fields of `SearchOptions`.

    `src` and `tgt` choose among a model's directions. Only what is ambiguous must be given.
    """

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
        self.directions = Directions(self._config.languages, self._config.directions)
        self._asked: tuple[str | None, str | None] = None, None
        self.vocabularies = models[0].vocabularies
        self.device = self._models[0].tokens.weight.device
        self._workspace = Workspace(self.device)
        self.search = SEARCHES[self._config.search]
        self._max_source_tokens = min(model.config.max_source_tokens for model in models)
        positions = min(model.config.model.max_positions for model in models)
        # The decoder's start and any language token take a position each.
        self._max_source_pieces = positions - 2
        self._max_target_pieces = positions - 1 - bool(self._config.language_tokens)
        if reranker:
            self.search.check("rerank")
            if not self.directions.are_several:
                self._check_reranker(self.direction)

    @classmethod
    def load(
        cls,
        run: Paths,
        device: str | None = None,
        *,
        precision: str = "fp32",
        rerank: str | Path | None = None,
        src: str | None = None,
        tgt: str | None = None,
    ) -> "Translator":
        """From a run folder or a copy of its `model/`, or several; on a GPU if there is one."""
        chosen, paths = choose_device(device), as_list(run)
        dtype = choose_dtype(precision, chosen)
        models = [StoredModel.load(path) for path in paths]
        refuse_differences(paths, [model.config for model in models], "form an ensemble")
        for model in models:
            model.transformer.to(chosen, dtype)
        reranker = cls.load(rerank, device, precision=precision) if rerank else None
        return cls(models, reranker).toward(src, tgt)

    def toward(self, src: str | None = None, tgt: str | None = None) -> "Translator":
        """The same models, with these languages as the default."""
        translator = copy(self)
        source, target = self._asked
        translator._asked = source if src is None else src, target if tgt is None else tgt
        self.directions.check(*translator._asked)
        return translator

    @property
    def direction(self) -> Direction:
        """The default one, in the model's spelling."""
        return self.directions.choose(*self._asked)

    def copy_weights_from(self, models: Sequence[StoredModel]) -> None:
        """In place, from models of the same shapes, so that recorded steps stay valid."""
        for own, model in zip(self._models, models, strict=True):
            own.load_state_dict(model.transformer.state_dict())

    def translate(
        self,
        sentences: Iterable[str],
        beam: int | None = None,
        batch_size: int | None = None,
        *,
        src: str | None = None,
        tgt: str | None = None,
        **options: Any,
    ) -> list[str]:
        """One line for each, in order, translated sentence by sentence. A blank one stays blank."""
        chosen = self.search.options(beam=beam, batch_size=batch_size, **options)
        found = self._candidates(self._search(src, tgt), sentences, chosen, chosen.width > 1)
        return [best.text for best, *_ in found]

    def nbest(
        self,
        sentences: Iterable[str],
        count: int,
        *,
        src: str | None = None,
        tgt: str | None = None,
        **options: Any,
    ) -> list[list[Candidate]]:
        """Up to `count` different translations of each sentence, best first."""
        search, chosen = self._search(src, tgt), self.search.options(count, **options)
        return [found[:count] for found in self._candidates(search, sentences, chosen, True)]

    def score(
        self,
        sources: Sequence[str],
        targets: Sequence[str],
        length_penalty: float = 1.0,
        *,
        src: str | None = None,
        tgt: str | None = None,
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
        direction = self.toward(src, tgt).direction
        left = self.vocabularies[direction.source].encode(list(map(as_prepared, sources)))
        right = self.vocabularies[direction.target].encode(list(map(as_prepared, targets)))
        fits = np.flatnonzero(
            (left.lengths <= self._max_source_pieces) & (right.lengths <= self._max_target_pieces)
        )
        scores = np.full(len(sources), np.nan)
        pairs = left.take(fits), right.take(fits)
        scores[fits] = score_targets(self._scorers, *pairs, penalty, self._workspace, direction)
        return scores.tolist()

    def trace(self, sentence: str, **options: Any) -> list[str]:
        """The chosen candidate after each iteration."""
        self.search.check("trace")
        search, chosen, lines = self._search(None, None), self.search.options(**options), []
        for part in self._parts(sentence, search.direction, chosen):
            source = self.vocabularies[search.direction.source].encode([part])
            found, traces = search.traced(source, self._limits(source), chosen)
            (scored,) = self._as_text(search, [part], [found], chosen, True)
            best = scored.index(max(scored, key=_by_score))
            lines += [f"{number:>2} {line}" for number, line in enumerate(traces[best], 1)]
            if [scored[best].text] != search.texts([found[best].tokens]):
                lines.append(f"Chosen: {scored[best].text}")
        return lines

    def _search(self, src: str | None, tgt: str | None) -> Search:
        direction = self.toward(src, tgt).direction
        self._check_reranker(direction)
        tokenizer = self.vocabularies[direction.target]
        return self.search(self._models, direction, tokenizer, self._workspace)

    def _check_reranker(self, direction: Direction) -> None:
        other = self._reranker
        if other and not (other.search is BeamSearch and other.directions.find(*direction)):
            raise UserError(f"--rerank needs an autoregressive {direction} model.")

    def _candidates(
        self, search: Search, sentences: Iterable[str], options: SearchOptions, needs_scores: bool
    ) -> list[list[Candidate]]:
        lines = [self._parts(sentence, search.direction, options) for sentence in sentences]
        texts = [part for parts in lines for part in parts]
        sources = self.vocabularies[search.direction.source].encode(texts)
        usual = self._workspace.size(max(1, _BATCH_HYPOTHESES[self.device.type] // options.width))
        found: dict[int, list[Hypothesis]] = {}
        # The longest come off the end first, so that the workspace seldom has to grow.
        batches = list(_similar_lengths(sources.lengths, options.batch_size or usual))[::-1]
        while batches:
            batch = batches.pop()
            try:
                taken = sources.take(batch)
                found |= zip(
                    batch.tolist(), search(taken, self._limits(taken), options), strict=True
                )
            except torch.OutOfMemoryError:
                self._workspace.release()
                if len(batch) == 1:
                    raise UserError(
                        "One sentence does not fit in GPU memory. Use --device cpu."
                    ) from None
                batches += np.array_split(batch, 2)
        in_order = [found[index] or [Hypothesis(0.0, [])] for index in range(len(texts))]
        ranked = map(_ranked, self._as_text(search, texts, in_order, options, needs_scores))
        target = search.direction.target
        return [_joined(list(islice(ranked, len(parts))), target) for parts in lines]

    def _limits(self, sources: Sentences) -> list[int]:
        growth = 1.5 * max(1.0, self._config.length_ratio)
        return (
            np.minimum(growth * sources.lengths + 10, self._max_target_pieces).astype(int).tolist()
        )

    def _as_text(
        self,
        search: Search,
        sources: list[str],
        found: list[list[Hypothesis]],
        options: SearchOptions,
        needs_scores: bool,
    ) -> list[list[Candidate]]:
        owners = [sources[index] for index, hypotheses in enumerate(found) for _ in hypotheses]
        flat = [each for hypotheses in found for each in hypotheses]
        texts = search.texts([each.tokens for each in flat])
        candidates = [Candidate(text, each.score) for text, each in zip(texts, flat, strict=True)]
        if reranker := self._reranker or (self if self._scorers else None):
            offers = search.to_rescore(flat, texts, needs_scores)
            pairs = [owners[at] for at, _ in offers], [text for _, text in offers]
            src, tgt = search.direction
            scores = reranker.score(*pairs, options.length_penalty, src=src, tgt=tgt)
            best = np.full(len(flat), -np.inf)
            for (at, text), score in zip(offers, scores, strict=True):
                if score > best[at]:
                    best[at], candidates[at] = score, Candidate(text, score)
        remaining = iter(candidates)
        return [list(islice(remaining, len(hypotheses))) for hypotheses in found]

    def _parts(self, line: str, direction: Direction, options: SearchOptions) -> list[str]:
        limit = self.vocabularies[direction.source], self._max_source_tokens
        return split_line(line, direction.source, *limit, options.whole_lines)


def _joined(parts: list[list[Candidate]], language: str) -> list[Candidate]:
    if len(parts) < 2:
        return parts[0] if parts else [Candidate("", 0.0)]
    return _ranked([Candidate(*line) for line in best_joins(parts, language)])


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
