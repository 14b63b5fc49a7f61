"""Text in, translations out."""

from collections.abc import Iterable, Sequence
from copy import copy
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from dstrain.base.directions import Directions
from dstrain.base.errors import UserError
from dstrain.base.files import Paths, as_list
from dstrain.base.languages import Direction
from dstrain.data.sentences import Sentences
from dstrain.decoding.batching import search_in_batches
from dstrain.decoding.beam import BeamSearch
from dstrain.decoding.candidates import Candidate, Rescorer, as_candidates, by_score, joined, ranked
from dstrain.decoding.forced import score_targets
from dstrain.decoding.mask_predict import MaskPredictSearch
from dstrain.decoding.options import SearchOptions
from dstrain.decoding.search import Search
from dstrain.decoding.splitting import as_prepared, split_line
from dstrain.decoding.workspace import Workspace
from dstrain.model.stored import StoredModel, refuse_differences
from dstrain.runtime.devices import choose_device, choose_dtype

SEARCHES: dict[str, type[Search]] = {"beam": BeamSearch, "mask-predict": MaskPredictSearch}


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
        self.vocabularies, self._reader = models[0].vocabularies, models[0].reader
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
        left = self._reader(direction.source).encode(list(map(as_prepared, sources)))
        right = self._reader(direction.target).encode(list(map(as_prepared, targets)))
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
            source = self._reader(search.direction.source).encode([part])
            found, traces = search.traced(source, self._limits(source).tolist(), chosen)
            rescore = self._rescorer(search.direction, chosen)
            (scored,) = as_candidates(search, [part], [found], rescore, True)
            best = scored.index(max(scored, key=by_score))
            lines += [f"{number:>2} {line}" for number, line in enumerate(traces[best], 1)]
            if [scored[best].text] != search.texts([found[best].tokens]):
                lines.append(f"Chosen: {scored[best].text}")
        return lines

    def _search(self, src: str | None, tgt: str | None) -> Search:
        direction = self.toward(src, tgt).direction
        self._check_reranker(direction)
        tokenizer = self._reader(direction.target)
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
        sources = self._reader(search.direction.source).encode(texts)
        found = search_in_batches(search, sources, self._limits(sources), options)
        rescore = self._rescorer(search.direction, options)
        by_part = map(ranked, as_candidates(search, texts, found, rescore, needs_scores))
        return [joined(list(islice(by_part, len(each))), search.direction.target) for each in lines]

    def _limits(self, sources: Sentences) -> np.ndarray:
        growth = 1.5 * max(1.0, self._config.length_ratio)
        return np.minimum(growth * sources.lengths + 10, self._max_target_pieces).astype(int)

    def _rescorer(self, direction: Direction, options: SearchOptions) -> Rescorer | None:
        if not self._reranker and not self._scorers:
            return None
        scorer = (self._reranker or self).toward(*direction)
        return partial(scorer.score, length_penalty=options.length_penalty)

    def _parts(self, line: str, direction: Direction, options: SearchOptions) -> list[str]:
        limit = self._reader(direction.source), self._max_source_tokens
        return split_line(line, direction.source, *limit, options.whole_lines)
