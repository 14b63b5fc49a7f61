"""Mask-Predict: predict every position at once, then the least probable ones again and again."""

from collections.abc import Sequence
from itertools import groupby, islice
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dstrain.base.languages import Direction
from dstrain.config.schema import ValidSettings
from dstrain.data.sentences import Sentences
from dstrain.decoding.common import (
    LEAST_TOKENS,
    bilingual_direction,
    chunked_log_probabilities,
    mix,
    packed_source,
)
from dstrain.decoding.options import SearchOptions
from dstrain.decoding.remasking import lowest, remasked_counts, spaced_priorities
from dstrain.decoding.search import Hypothesis, Search
from dstrain.decoding.workspace import Workspace
from dstrain.model.inputs import Packed, as_packed, padded, paired, sentence_bounds
from dstrain.model.layers import Memory
from dstrain.model.transformer import Transformer

# A word and the end.
_SHORTEST = 2
_TOKENS_PER_REPEAT = 8


class Iteration(NamedTuple):
    """After one pass: a row per candidate, and which of its tokens the next pass masks."""

    tokens: Tensor
    log_probabilities: Tensor
    remasked: Tensor


class MaskPredictSearch(Search):
    width_option = "length_candidates"
    defaults: ClassVar = {"iterations": 10}
    foreign_options = ("beam",)
    refusal = "does not apply to a Mask-Predict model. Use --iterations and --length-candidates."
    is_spaced: ClassVar = False

    @staticmethod
    def validation_options(valid: ValidSettings) -> dict[str, Any]:
        return {"iterations": valid.iterations, "length_candidates": 1}

    def __call__(
        self,
        sources: Sentences,
        limits: Sequence[int],
        options: SearchOptions,
        trace: list[Iteration] | None = None,
    ) -> list[list[Hypothesis]]:
        return mask_predict(
            self.models, sources, limits, options.iterations or 1, options.width,
            options.length_penalty, trace, self.workspace, self.direction, self.is_spaced,
        )  # fmt: skip

    def traced(
        self, source: Sentences, limits: Sequence[int], options: SearchOptions
    ) -> tuple[list[Hypothesis], list[list[str]]]:
        """Pieces in brackets are masked for the next iteration."""
        steps: list[Iteration] = []
        (found,) = self(source, limits, options, steps)

        def line(step: Iteration, row: int) -> str:
            ids = [each for each in step.tokens[row].tolist() if each != self.tokenizer.special.pad]
            marked = zip(self.tokenizer.pieces(ids), step.remasked[row], strict=False)
            return " ".join(f"[{piece}]" if is_remasked else piece for piece, is_remasked in marked)

        return found, [[line(step, row) for step in steps] for row in range(len(found))]

    def to_rescore(
        self, hypotheses: list[Hypothesis], texts: list[str], needs_scores: bool
    ) -> list[tuple[int, str]]:
        # Neighbouring positions often choose the same piece, and a pass can do harm.
        passes = [ids for each in hypotheses for ids in (*each.drafts, each.tokens)]
        single, offers = (
            iter(self.texts([[piece for piece, _ in groupby(ids)] for ids in passes])),
            [],
        )
        for at, each in enumerate(hypotheses):
            choice = dict.fromkeys([texts[at], *islice(single, len(each.drafts) + 1)])
            if needs_scores or len(choice) > 1:
                offers += [(at, text) for text in choice]
        return offers


class SpacedSearch(MaskPredictSearch):
    """For a model that is its own reranker. It needs fewer passes, and only the last is scored."""

    defaults: ClassVar = {"iterations": 6}
    is_spaced = True


def mask_predict(
    models: Sequence[Transformer],
    sources: Sentences,
    limits: Sequence[int],
    iterations: int,
    candidates: int,
    length_penalty: float = 1.0,
    trace: list[Iteration] | None = None,
    workspace: Workspace | None = None,
    direction: Direction | None = None,
    is_spaced: bool = False,
) -> list[list[Hypothesis]]:
    """`candidates` hypotheses per source, from the likeliest length to the least likely."""
    workspace = workspace or Workspace(models[0].tokens.weight.device)
    direction, special = direction or bilingual_direction(models[0]), models[0].special
    with workspace.batch(*models, iterations, is_spaced):
        encoders = [_Encoder(model, sources, direction.source, workspace) for model in models]

        def encode() -> None:
            for encoder in encoders:
                encoder.run()

        workspace.run(encode)
        lengths = _likeliest_lengths([each.length_logits for each in encoders], limits, candidates)
        if is_spaced:
            # Repeats are dropped in the end, and long sentences have more of them.
            spare = (lengths // _TOKENS_PER_REPEAT - 1).clip(0)
            lengths = np.minimum(lengths + spare, np.array(limits)[:, None] + 1)
        drafts = _Drafts(encoders, lengths, direction.target, iterations, is_spaced, workspace)
        passes, counts = [], torch.from_numpy(lengths.ravel())
        for iteration in range(1, iterations + 1):
            workspace.run(drafts.step, workspace.size(int(counts.sum()), LEAST_TOKENS))
            counts = remasked_counts(torch.from_numpy(lengths.ravel()), iteration, iterations)
            passes.append(drafts.tokens.clone())
            if trace is not None:
                state = drafts.scores, drafts.is_masked & (iteration < iterations)
                rows = _as_rows(passes[-1], lengths, special.pad)
                trace.append(Iteration(rows, *(_as_rows(each, lengths) for each in state)))
        totals = _as_rows(drafts.scores, lengths).sum(1).numpy() / lengths.ravel() ** length_penalty
        tokens = _as_rows(
            torch.stack(passes[-1:] if is_spaced else passes, 1), lengths, special.pad
        ).mT

    hypotheses = []
    for score, rows in zip(totals.tolist(), tokens.tolist(), strict=True):
        *earlier, last = ([token for token in row if token not in special] for row in rows)
        hypotheses.append(Hypothesis(score, last, earlier))
    return [hypotheses[first : first + candidates] for first in range(0, len(totals), candidates)]


class _Encoder:
    """One model's view of the sources: logits over lengths, and each layer's keys and values."""

    def __init__(
        self, model: Transformer, sources: Sentences, language: str, workspace: Workspace
    ) -> None:
        self.model, settings, dtype = model, model.settings, model.tokens.weight.dtype
        self.source, rows = (
            packed_source(model, sources, language, workspace),
            workspace.size(len(sources)),
        )
        self._inputs = Packed(*map(workspace.put, self.source))
        self._starts = workspace.put(padded(sentence_bounds(self.source)[0], rows))
        self.length_logits = workspace.empty(rows, settings.max_positions, dtype=dtype)
        shape = len(self.source.tokens), settings.heads, settings.width // settings.heads
        self.memories = workspace.empty(settings.decoder_layers, 2, *shape, dtype=dtype)

    def run(self) -> None:
        encoded = self.model.encode(self._inputs)
        self.length_logits.copy_(self.model.length_logits(encoded, self._starts))
        for memory, pair in zip(self.memories, self.model.keys_and_values(encoded), strict=True):
            memory[0], memory[1] = pair


class _Drafts:
    """All candidates, packed: each token, its log-probability, and whether it is predicted next."""

    def __init__(
        self,
        encoders: list[_Encoder],
        lengths: np.ndarray,
        language: str,
        iterations: int,
        is_spaced: bool,
        workspace: Workspace,
    ) -> None:
        self._models = [each.model for each in encoders]
        self._iterations, self._is_spaced = iterations, is_spaced
        size = workspace.size(lengths.sum(), LEAST_TOKENS)
        self._special = special = self._models[0].special
        text = Sentences(np.full(lengths.sum(), special.mask), lengths.ravel())
        masks = as_packed(text, self._models[0].language_id(language), size)
        self._target, self._memories = Packed(*map(workspace.put, masks)), []
        for encoder in encoders:
            source, target = paired(encoder.source, masks, [lengths.shape[1]] * len(lengths))
            ranges = workspace.put(target.other), workspace.put(source.other)
            attend = encoder.model.decoder.attention(*ranges)
            self._memories.append([Memory(key, value, attend) for key, value in encoder.memories])
        self._iteration = workspace.empty(1, dtype=torch.long).zero_()
        self.tokens = workspace.empty(size, dtype=torch.long).fill_(special.pad)
        self.scores = workspace.empty(size, dtype=torch.float32).zero_()
        self.is_masked = workspace.put(masks.own[1] > 0)

    def step(self, most_masked: int) -> None:
        target = self._target._replace(
            tokens=self.tokens.masked_fill(self.is_masked, self._special.mask)
        )
        places = (~self.is_masked).int().argsort(stable=True)[:most_masked]
        states = [
            model.decode_from(target, memories).index_select(0, places)
            for model, memories in zip(self._models, self._memories, strict=True)
        ]
        for chunk, table in chunked_log_probabilities(self._models, states):
            for piece in self._special.never_output:
                table[:, piece].fill_(-torch.inf)
            chosen = places[chunk]
            for kept, new in zip((self.scores, self.tokens), table.max(-1), strict=True):
                kept.index_copy_(0, chosen, new.where(self.is_masked[chosen], kept[chosen]))
        text, priorities = self._target._replace(tokens=self.tokens), self.scores
        if self._is_spaced:
            priorities = spaced_priorities(self.scores, self.is_masked, text)
        self.is_masked.copy_(lowest(priorities, text, self._iteration.add_(1), self._iterations))


def _as_rows(packed: Tensor, lengths: np.ndarray, fill: int = 0) -> Tensor:
    """On the host, a padded row for each candidate."""
    is_real = torch.from_numpy(np.arange(lengths.max()) < lengths.reshape(-1, 1))
    rows = torch.full((*is_real.shape, *packed.shape[1:]), fill, dtype=packed.dtype)
    rows[is_real] = packed[: lengths.sum()].cpu()
    return rows


def _likeliest_lengths(logits: Sequence[Tensor], limits: Sequence[int], count: int) -> np.ndarray:
    """[sources, count]. A length includes the end, and a limit does not."""
    classes, longest = min(each.shape[1] for each in logits), np.array(limits)[:, None] + 1
    table = mix([each[: len(limits), :classes].float().log_softmax(-1) for each in logits]).cpu()
    table[torch.from_numpy(np.arange(classes) > longest)] = -torch.inf
    order = table.argsort(descending=True, stable=True).numpy()
    return order.take(range(count), 1, mode="clip").clip(_SHORTEST, longest)
