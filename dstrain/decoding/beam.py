"""Batched beam search. Each sentence has its own limit and its own end, whatever its batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dstrain.base.languages import Direction
from dstrain.config.schema import ValidSettings
from dstrain.data.sentences import Sentences
from dstrain.decoding.cache import IncrementalDecoder
from dstrain.decoding.common import bilingual_direction, mix, predict
from dstrain.decoding.options import SearchOptions
from dstrain.decoding.search import Hypothesis, Search
from dstrain.decoding.workspace import Workspace
from dstrain.model.inputs import padded
from dstrain.model.transformer import Transformer

_BLOCK = 64
# A replayed search asks the device whether it has ended only once in so many tokens.
_LOOK_EVERY = 4
_LEAST_POSITIONS = 32


class BeamSearch(Search):
    width_option = "beam"
    foreign_options = "iterations", "length_candidates", "rerank", "trace"
    refusal = "applies to Mask-Predict models; this one is autoregressive. Remove it."

    @staticmethod
    def validation_options(valid: ValidSettings) -> dict[str, Any]:
        return {"beam": valid.beam}

    def __call__(
        self, sources: Sentences, limits: Sequence[int], options: SearchOptions
    ) -> list[list[Hypothesis]]:
        settings = options.width, options.length_penalty, self.workspace, self.direction
        return beam_search(self.models, sources, limits, *settings)

    def to_rescore(
        self, hypotheses: list[Hypothesis], texts: list[str], needs_scores: bool
    ) -> list[tuple[int, str]]:
        # A search may spell a text in other pieces than the tokenizer does; the text counts.
        spelt = self.tokenizer.encode(texts).to_lists() if needs_scores else []
        return [(at, texts[at]) for at, ids in enumerate(spelt) if ids != hypotheses[at].tokens]


def beam_search(
    models: Sequence[Transformer],
    sources: Sentences,
    limits: Sequence[int],
    beam: int,
    length_penalty: float = 1.0,
    workspace: Workspace | None = None,
    direction: Direction | None = None,
) -> list[list[Hypothesis]]:
    """Up to `beam` hypotheses per source, best first, each of at most its limit in tokens."""
    workspace = workspace or Workspace(models[0].tokens.weight.device)
    with workspace.batch(*models, length_penalty):
        # Empty sentences fill the batch up. Their limit is 0, so they end at once.
        lengths = np.pad(sources.lengths, (0, workspace.size(len(sources)) - len(sources)))
        batch = Sentences(sources.tokens, lengths)
        direction = direction or bilingual_direction(models[0])
        beams = _Beams(models, batch, direction, limits, beam, length_penalty, workspace)
        workspace.run(beams.encode)
        live = len(batch)
        for length in range(1, max(limits) + 2):
            positions = length + beams.forced
            workspace.run(beams.step, live, workspace.size(positions, _LEAST_POSITIONS))
            if not workspace.is_fixed:
                live = beams.set_aside_ended(live, positions)
            elif length % _LOOK_EVERY == 0 and len(beams.ended(live)) == live:
                live = 0
            if not live:
                break
        return beams.hypotheses()[: len(sources)]


class _Beams:
    """A row for each sentence. One has ended when its hypotheses' sums are minus infinity."""

    def __init__(
        self,
        models: Sequence[Transformer],
        sources: Sentences,
        direction: Direction,
        limits: Sequence[int],
        beam: int,
        length_penalty: float,
        workspace: Workspace,
    ) -> None:
        language_tokens = models[0].language_tokens
        # The target's language token follows the start. It is given, so no score counts it.
        self.forced, count = int(bool(language_tokens)), len(sources)
        longest = workspace.size(max(limits) + 1 + self.forced, _LEAST_POSITIONS)
        self._models, self._beam, self._length_penalty = models, beam, length_penalty
        self._special = special = models[0].special
        self._special_ids = workspace.put(torch.tensor([*special, *language_tokens.values()]))
        self._decoders = [
            IncrementalDecoder(model, sources, direction, longest * beam, workspace)
            for model in models
        ]
        self._sentence_of_row = np.arange(count)
        self._position = workspace.empty(1, dtype=torch.long).zero_()
        self._slots = workspace.put(torch.arange(beam))
        self._limits = workspace.put(padded(np.array(limits), count)[:, None])
        self._sums = workspace.empty(count, beam, dtype=torch.float32).fill_(-torch.inf)
        self._sums[:, 0].zero_()
        self._history = workspace.empty(count, beam, longest + 1, dtype=torch.long).fill_(
            special.pad
        )
        self._history[..., 0].fill_(language_tokens.get(direction.target, special.start))
        # The best hypotheses that have ended.
        self._finished = workspace.empty(*self._history.shape, dtype=torch.long).fill_(special.pad)
        self._scores = workspace.empty(count, beam, dtype=torch.float64).fill_(-torch.inf)
        # Zero at the slots of each hypothesis's past. Reordering this spares reordering caches.
        dtype = models[0].tokens.weight.dtype
        self._visible = workspace.empty(count, beam, longest * beam, dtype=dtype).fill_(-torch.inf)

    def encode(self) -> None:
        for decoder in self._decoders:
            decoder.encode()
        if self.forced:
            starts = torch.full_like(self._history[..., 0], self._special.start)
            self._read(starts.flatten(), self._position, self._visible[..., : self._beam])

    def _read(self, tokens: Tensor, position: Tensor, visible: Tensor) -> list[Tensor]:
        """Each model's states, once each hypothesis's newest token has taken its slot."""
        slots = self._slots
        visible.scatter_(2, slots[:, None].expand(len(visible), self._beam, 1), 0)
        states = [decoder.step(tokens, position, slots, visible) for decoder in self._decoders]
        slots.add_(self._beam)
        return states

    def step(self, rows: int, positions: int) -> None:
        """One more token for the first `rows`, whose hypotheses fit within `positions`."""
        beam, position = self._beam, self._position
        sums, history = self._sums[:rows], self._history[:rows, :, : positions + 1]
        visible = self._visible[:rows, :, : positions * beam]
        newest = history.index_select(2, position).flatten()
        states = self._read(newest, position + 1 if self.forced else position, visible)
        table = mix(list(map(predict, self._models, states))).unflatten(0, (rows, beam))

        endings = (sums + table[..., self._special.end]).masked_fill_(position == 0, -torch.inf)
        length = position.add_(1)
        table.index_fill_(2, self._special_ids, -torch.inf)
        best, tokens = top(table, min(beam, table.shape[2]))
        longer, chosen = (sums[..., None] + best).flatten(1).topk(beam)
        longer.masked_fill_(length > self._limits[:rows], -torch.inf)
        sums.copy_(longer.where(self._finish(endings, longer, history), -torch.inf))
        if beam > 1:
            parents = chosen // best.shape[2]
            history.copy_(_take(history, parents))
            visible.copy_(_take(visible, parents))
        history.index_copy_(2, length, tokens.flatten(1).gather(1, chosen)[..., None])

    def _finish(self, endings: Tensor, longer: Tensor, history: Tensor) -> Tensor:
        """Keeps the best endings, and tells for each row whether to go on."""
        rows, beam, columns = history.shape
        scores, finished = self._scores[:rows], self._finished[:rows, :, :columns]
        divisor = self._position.double() ** self._length_penalty
        # An ending that ranks below the beam would not have been kept, so it does not count.
        lowest = torch.cat([longer, endings], 1).topk(beam).values[:, -1:]
        endings = endings.where(endings >= lowest, -torch.inf) / divisor
        best, kept = torch.cat([scores, endings], 1).topk(beam)
        scores.copy_(best)
        finished.copy_(_take(torch.cat([finished, history], 1), kept))
        return best[:, -1:] < longer[:, :1] / divisor

    def ended(self, rows: int) -> list[int]:
        return [row for row, best in enumerate(self._sums[:rows, 0].tolist()) if best == -np.inf]

    def set_aside_ended(self, rows: int, positions: int) -> int:
        """Moves ended sentences behind the others, and counts the others."""
        for row in reversed(self.ended(rows)):
            rows -= 1
            if row == rows:
                continue
            self._sentence_of_row[[row, rows]] = self._sentence_of_row[[rows, row]]
            for table in (self._scores, self._finished):
                table[row], table[rows] = table[rows].clone(), table[row].clone()
            for table in (self._limits, self._sums, self._history, self._visible):
                table[row] = table[rows]
            for decoder in self._decoders:
                decoder.move(rows, row, positions * self._beam)
        return rows

    def hypotheses(self) -> list[list[Hypothesis]]:
        order = self._sentence_of_row.argsort()
        table = self._finished.cpu().numpy()[order, :, 1:]
        is_real = table != self._special.pad
        tokens = iter(Sentences(table[is_real], is_real.sum(2).ravel()).to_lists())
        scores = self._scores.cpu().numpy()[order].tolist()
        found = ([Hypothesis(score, next(tokens)) for score in row] for row in scores)
        return [[each for each in row if each.score > -np.inf] for row in found]


def _take(table: Tensor, hypotheses: Tensor) -> Tensor:
    return table.gather(1, hypotheses[..., None].expand(-1, -1, table.shape[2]))


def top(table: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """As `topk`, but searching only the blocks with the highest maxima, which is far quicker."""
    blocks = table.shape[-1] // _BLOCK
    if blocks <= 2 * count:
        return table.topk(count)
    columns = torch.arange(table.shape[-1], device=table.device)
    maxima = table[..., : blocks * _BLOCK].unflatten(-1, (blocks, _BLOCK)).amax(-1)
    chosen = maxima.topk(count).indices[..., None] * _BLOCK + columns[:_BLOCK]
    rest = columns[blocks * _BLOCK :].expand(*table.shape[:-1], -1)
    columns = torch.cat([chosen.flatten(-2), rest], -1)
    values, places = table.gather(-1, columns).topk(count)
    return values, columns.gather(-1, places)
