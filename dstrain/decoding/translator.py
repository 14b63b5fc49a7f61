"""Text in, translations out."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from dstrain.corpus.lines import as_one_line
from dstrain.data.sentences import PAD, Sentences
from dstrain.decoding.beam import beam_search
from dstrain.decoding.common import Hypothesis
from dstrain.decoding.forced import score_targets
from dstrain.decoding.mask_predict import Iteration, mask_predict
from dstrain.decoding.search import Search, only_for_mask_predict
from dstrain.decoding.splitting import best_joins, composed, split_line
from dstrain.decoding.workspace import Workspace
from dstrain.errors import UserError
from dstrain.files import Paths, as_list
from dstrain.hardware import choose_device, choose_dtype
from dstrain.model.stored import StoredModel, refuse_differences

# Hypotheses decoded together, and the source tokens that they may cover.
_BATCH_HYPOTHESES = {"cpu": 320, "cuda": 2560}
_BATCH_TOKENS_PER_HYPOTHESIS = 48


class Candidate(NamedTuple):
    text: str
    score: float


class Translator:
    """One model, or an ensemble. Keyword options are the fields of `Search`."""

    def __init__(self, models: Sequence[StoredModel], reranker: "Translator | None" = None) -> None:
        self._config, self._reranker = models[0].config, reranker
        self._models = [model.transformer for model in models]
        if not self._config.model.decoder_layers:
            raise UserError(
                f"This is a language model ({self._config.objective}), which cannot translate. "
                "Train a translation model from it with `dstrain train ... --init`."
            )
        self.is_mask_predict = self._config.objective == "mask-predict"
        self._scorers = [
            model
            for model in self._models
            if model.settings.causal_decoder or model.settings.left_to_right
        ]
        self.languages = self._config.languages
        self.source_language, self.target_language = self.languages
        self.device = self._models[0].tokens.weight.device
        self._workspace = Workspace(self.device)
        self.vocabularies = models[0].vocabularies
        self._source_vocabulary = self.vocabularies[self.source_language]
        self._target_vocabulary = self.vocabularies[self.target_language]
        self._max_source_tokens = min(model.config.max_source_tokens for model in models)
        self._max_positions = min(model.config.model.max_positions for model in models)
        if reranker and not self.is_mask_predict:
            raise only_for_mask_predict("rerank")
        if reranker and (reranker.is_mask_predict or reranker.languages != self.languages):
            raise UserError(f"--rerank needs an autoregressive {'-'.join(self.languages)} model.")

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
        search = Search(beam, batch_size=batch_size, **options).for_model(self.is_mask_predict)
        return [best.text for best, *_ in self._candidates(sentences, search, search.width > 1)]

    def nbest(self, sentences: Iterable[str], count: int, **options: Any) -> list[list[Candidate]]:
        """Up to `count` different translations of each sentence, best first."""
        search = Search(**options).for_model(self.is_mask_predict, count)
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
        penalty = Search(length_penalty=length_penalty).length_penalty
        left = self._source_vocabulary.encode(list(map(composed, sources)))
        right = self._target_vocabulary.encode(list(map(composed, targets)))
        fits = np.flatnonzero(
            np.maximum(left.lengths + 2, right.lengths + 1) <= self._max_positions
        )
        scores = np.full(len(sources), np.nan)
        pairs = left.take(fits), right.take(fits)
        scores[fits] = score_targets(self._scorers, *pairs, penalty, self._workspace)
        return scores.tolist()

    def trace(self, sentence: str, **options: Any) -> list[str]:
        """The chosen candidate after each iteration. Pieces in brackets are masked for the next."""
        if not self.is_mask_predict:
            raise only_for_mask_predict("trace")
        search, lines = Search(**options).for_model(True), []
        for part in self._parts(sentence, search):
            steps: list[Iteration] = []
            (found,) = self._search(self._source_vocabulary.encode([part]), search, steps)
            (scored,) = self._as_text([part], [found], search, True)
            best = scored.index(max(scored, key=_by_score))
            for number, step in enumerate(steps, 1):
                ids = step.tokens[best][step.tokens[best] != PAD].tolist()
                marked = zip(self._target_vocabulary.pieces(ids), step.remasked[best], strict=False)
                words = (f"[{piece}]" if is_remasked else piece for piece, is_remasked in marked)
                lines.append(f"{number:>2} {' '.join(words)}")
            if [scored[best].text] != self._texts([found[best].tokens]):
                lines.append(f"Chosen: {scored[best].text}")
        return lines

    def _candidates(
        self, sentences: Iterable[str], search: Search, needs_scores: bool
    ) -> list[list[Candidate]]:
        lines = [self._parts(sentence, search) for sentence in sentences]
        texts = [part for parts in lines for part in parts]
        sources = self._source_vocabulary.encode(texts)
        usual = self._workspace.size(max(1, _BATCH_HYPOTHESES[self.device.type] // search.width))
        found: dict[int, list[Hypothesis]] = {}
        # The longest come off the end first, so that the workspace seldom has to grow.
        batches = list(_similar_lengths(sources.lengths, search.batch_size or usual))[::-1]
        while batches:
            batch = batches.pop()
            try:
                found |= zip(batch.tolist(), self._search(sources.take(batch), search), strict=True)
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

    def _search(
        self, sources: Sentences, search: Search, trace: list[Iteration] | None = None
    ) -> list[list[Hypothesis]]:
        growth = 1.5 * max(1.0, self._config.length_ratio)
        limits = np.minimum(growth * sources.lengths + 10, self._max_positions - 1).astype(int)
        shared = self._models, sources, limits.tolist()
        if search.iterations:
            sizes = search.iterations, search.width
            return mask_predict(*shared, *sizes, search.length_penalty, trace, self._workspace)
        return beam_search(*shared, search.width, search.length_penalty, self._workspace)

    def _as_text(
        self, sources: list[str], found: list[list[Hypothesis]], search: Search, needs_scores: bool
    ) -> list[list[Candidate]]:
        owners = [sources[index] for index, hypotheses in enumerate(found) for _ in hypotheses]
        flat = [each for hypotheses in found for each in hypotheses]
        texts = self._texts([each.tokens for each in flat])
        candidates = [Candidate(text, each.score) for text, each in zip(texts, flat, strict=True)]
        if judge := self._reranker or (self if self._scorers else None):
            offers = self._offers(flat, texts, needs_scores)
            pairs = [owners[at] for at, _ in offers], [text for _, text in offers]
            scores, best = judge.score(*pairs, search.length_penalty), np.full(len(flat), -np.inf)
            for (at, text), score in zip(offers, scores, strict=True):
                if score > best[at]:
                    best[at], candidates[at] = score, Candidate(text, score)
        remaining = iter(candidates)
        return [list(islice(remaining, len(hypotheses))) for hypotheses in found]

    def _offers(
        self, hypotheses: list[Hypothesis], texts: list[str], needs_scores: bool
    ) -> list[tuple[int, str]]:
        """The texts that a judge must score, each with the number of its hypothesis."""
        offers = []
        if self.is_mask_predict:
            # Neighbouring positions often choose the same piece, and a pass can do harm.
            passes = [ids for each in hypotheses for ids in (*each.drafts, each.tokens)]
            single = iter(self._texts([[piece for piece, _ in groupby(ids)] for ids in passes]))
            for at, each in enumerate(hypotheses):
                choice = dict.fromkeys([texts[at], *islice(single, len(each.drafts) + 1)])
                if needs_scores or len(choice) > 1:
                    offers += [(at, text) for text in choice]
        elif needs_scores:
            # A search may spell a text in other pieces than the vocabulary does; the text counts.
            spelt = self._target_vocabulary.encode(texts).to_lists()
            offers = [
                (at, texts[at]) for at, ids in enumerate(spelt) if ids != hypotheses[at].tokens
            ]
        return offers

    def _texts(self, tokens: list[list[int]]) -> list[str]:
        return list(map(as_one_line, self._target_vocabulary.decode(tokens)))

    def _joined(self, parts: list[list[Candidate]]) -> list[Candidate]:
        if len(parts) < 2:
            return parts[0] if parts else [Candidate("", 0.0)]
        return _ranked([Candidate(*line) for line in best_joins(parts, self.target_language)])

    def _parts(self, line: str, search: Search) -> list[str]:
        limit = self._source_vocabulary, self._max_source_tokens
        return split_line(line, self.source_language, *limit, search.whole_lines)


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
