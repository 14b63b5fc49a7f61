"""Text in, translations out."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dstrain.base.directions import Directions
from dstrain.base.errors import UserError
from dstrain.base.files import Paths, as_list
from dstrain.base.languages import Direction
from dstrain.decoding.beam import BeamSearch
from dstrain.decoding.candidates import Candidate
from dstrain.decoding.forced import forced_log_probabilities
from dstrain.decoding.glossary import Glossary
from dstrain.decoding.mask_predict import MaskPredictSearch, SpacedSearch
from dstrain.decoding.options import SearchOptions
from dstrain.decoding.pipeline import Limits, Pipeline
from dstrain.decoding.search import Search
from dstrain.decoding.splitting import as_prepared
from dstrain.decoding.tuned import read_tuned
from dstrain.decoding.workspace import Workspace
from dstrain.model.stored import StoredModel, find_model_folder, refuse_differences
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
        self.glossary: Glossary | None = None
        self._tuned: dict[str, dict[str, Any]] = {}
        self._asked: tuple[str | None, str | None] = None, None
        self.vocabularies, self._reader = models[0].vocabularies, models[0].reader
        self.device = self._models[0].tokens.weight.device
        self._workspace = Workspace(self.device)
        self.search = SEARCHES[self._config.search]
        if self.search is MaskPredictSearch and self._scorers:
            self.search = SpacedSearch
        positions = min(model.config.model.max_positions for model in models)
        # The decoder's start and any language token take a position each.
        self._max_source_pieces = positions - 2
        self._limits = Limits(
            source=min(model.config.max_source_tokens for model in models),
            target=positions - 1 - bool(self._config.language_tokens),
            growth=1.5 * max(1.0, self._config.length_ratio),
        )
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
        terms: str | Path | Mapping[str, str] | None = None,
    ) -> "Translator":
        """From a run folder or a copy of its `model/`, or several; on a GPU if there is one.

        `terms` is a glossary: a TSV file, or a mapping from source terms to target terms.
        """
        chosen, paths = choose_device(device), as_list(run)
        dtype = choose_dtype(precision, chosen)
        models = [StoredModel.load(path) for path in paths]
        refuse_differences(paths, [model.config for model in models], "form an ensemble")
        for model in models:
            model.transformer.to(chosen, dtype)
        reranker = cls.load(rerank, device, precision=precision) if rerank else None
        translator = cls(models, reranker).toward(src, tgt)
        if len(paths) == 1:
            translator._tuned = read_tuned(find_model_folder(Path(paths[0])))
        if terms is not None:
            translator.glossary = Glossary.of(terms, translator.direction)
        return translator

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

    def options(self, nbest: int | None = None, **options: Any) -> SearchOptions:
        """Those given, then those that were tuned for the default direction, then the usual."""
        given = {name: value for name, value in options.items() if value is not None}
        tuned = dict(self._tuned.get(str(self.direction), {}))
        if "mbr" in given or (nbest or 1) > tuned.get(self.search.width_option, 0):
            tuned.pop(self.search.width_option, None)
        return self.search.options(nbest, **tuned | given)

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
        translator = self.toward(src, tgt)
        chosen = translator.options(beam=beam, batch_size=batch_size, **options)
        found = translator._pipeline(chosen).candidates(sentences, chosen.width > 1)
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
        translator = self.toward(src, tgt)
        pipeline = translator._pipeline(translator.options(count, **options))
        return [found[:count] for found in pipeline.candidates(sentences, True)]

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
        penalty = SearchOptions(length_penalty=length_penalty).length_penalty
        sums, _, lengths = self.toward(src, tgt).log_probabilities(sources, targets).T
        return list(map(float, sums / lengths**penalty))

    def log_probabilities(self, sources: Sequence[str], targets: Sequence[str]) -> np.ndarray:
        """[pairs, 3]: of each target and of its end alone, then its tokens with that end."""
        if not self._scorers:
            raise UserError(
                "A Mask-Predict model without model.left_to_right gives no probability to a whole "
                "sentence. Score pairs with an autoregressive model."
            )
        if len(sources) != len(targets):
            raise UserError(f"There are {len(sources)} sources but {len(targets)} targets.")
        direction = self.direction
        left = self._reader(direction.source).encode(list(map(as_prepared, sources)))
        right = self._reader(direction.target).encode(list(map(as_prepared, targets)))
        fits = np.flatnonzero(
            (left.lengths <= self._max_source_pieces) & (right.lengths <= self._limits.target)
        )
        table = np.full((len(sources), 3), np.nan)
        pairs = left.take(fits), right.take(fits)
        table[fits, :2] = forced_log_probabilities(
            self._scorers, *pairs, self._workspace, direction
        )
        table[:, 2] = right.lengths + 1
        return table

    def trace(self, sentence: str, **options: Any) -> list[str]:
        """The chosen candidate after each iteration."""
        self.search.check("trace")
        return self._pipeline(self.options(**options)).trace(sentence)

    def _pipeline(self, options: SearchOptions) -> Pipeline:
        direction, rescore = self.direction, None
        self._check_reranker(direction)
        if self._reranker or self._scorers:
            scorer = (self._reranker or self).toward(*direction)
            rescore = partial(scorer.score, length_penalty=options.length_penalty)
        source, target = map(self._reader, direction)
        search = self.search(self._models, direction, target, self._workspace)
        return Pipeline(search, options, source, self._limits, rescore, self.glossary)

    def _check_reranker(self, direction: Direction) -> None:
        other = self._reranker
        if other and not (other.search is BeamSearch and other.directions.find(*direction)):
            raise UserError(f"--rerank needs an autoregressive {direction} model.")
