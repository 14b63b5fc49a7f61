"""Dev loss and dev BLEU, shared among the ranks, with a plain copy of the model."""

import math
import time
from collections import Counter
from statistics import fmean

import numpy as np
import torch

from dstrain.base.languages import Direction
from dstrain.base.seeds import Purpose
from dstrain.data.packing import RowShape
from dstrain.data.sentences import take_from_block
from dstrain.data.stream import PackedRows
from dstrain.decoding.translator import Translator
from dstrain.evaluation.scores import corpus_bleu, corpus_chrf
from dstrain.model.stored import StoredModel
from dstrain.objectives.base import Objective, Row
from dstrain.runtime.ranks import Ranks
from dstrain.runtime.replay import can_record
from dstrain.training.checkpoints.state import Scores
from dstrain.training.task import Task

# The deadline is checked between chunks of this many sentences.
_DECODING_CHUNK = 256
# Recorded steps are tied to a copy of the weights, which a larger model has no room to keep.
_MOST_KEPT_WEIGHTS = 1 << 28


class Validator:
    def __init__(
        self, task: Task, objective: Objective, shape: RowShape, rows_per_batch: int, ranks: Ranks
    ) -> None:
        self._task, self._ranks = task, ranks
        self._kept: Translator | None = None
        self.tokens = 0
        self._batches: dict[str, list[list[Row]]] = {}
        # Dev masks follow the rows, so these must not depend on the recipe's batch size.
        capacities = [task.recipe.objective.window] * len(shape.capacities)
        rows_per_batch = max(1, rows_per_batch * sum(shape.widths) // sum(capacities))
        self._pairs: dict[Direction, list[tuple[str, ...]]] = {}
        for dev_set in task.dev_sets.values():
            segments, languages = objective.frame(dev_set.read()), dev_set.entry.languages
            lengths = np.stack([side.lengths for side in segments], 1)
            self.tokens += int(lengths.sum())
            # A pair too long for the model has no loss, but is split, translated and scored.
            fitting = np.flatnonzero(lengths.max(1, initial=0) <= task.recipe.model.max_positions)
            packed = PackedRows(
                take_from_block(segments, fitting), capacities, np.random.default_rng(Purpose.DEV)
            )
            rows = [
                Row(packed[row], languages, [Purpose.DEV, row])
                for row in ranks.share(range(len(packed)))
            ]
            self._batches["-".join(languages)] = [
                rows[first : first + rows_per_batch]
                for first in range(0, len(rows), rows_per_batch)
            ]
            if task.model_config.search and (pairs := list(dev_set.lines())):
                self._pairs[dev_set.direction] = sorted(pairs, key=lambda pair: len(pair[0]))

    def __call__(self, objective: Objective, seconds_left: float) -> dict[str, float]:
        """Means over the directions or languages, and each one's own scores.

        BLEU is left out if decoding would take longer than `seconds_left`.
        """
        deadline = time.monotonic() + seconds_left
        by_set = {name: self._losses(objective, rows) for name, rows in self._batches.items()}
        if self._pairs:
            for direction, each in self._searches(self._task.stored(objective), deadline).items():
                by_set[str(direction)] |= each
        first, *_ = found = by_set.values()
        names = [name for name in first if all(name in each for each in found)]
        scores = {name: fmean(each[name] for each in found) for name in names}
        if len(by_set) > 1 or not objective.settings.reads_pairs:
            for suffix, each in by_set.items():
                scores |= {f"{name}_{suffix}": value for name, value in each.items()}
        return {name: value for name, value in scores.items() if math.isfinite(value)}

    @torch.no_grad()
    def _losses(self, objective: Objective, batches: list[list[Row]]) -> dict[str, float]:
        sums: Counter[str] = Counter()
        for rows in batches:
            sides = zip(*(row.block for row in rows), strict=True)
            batch = objective.collate(
                rows, [1 + sum(len(part.tokens) for part in side) for side in sides]
            )
            self._ranks.progress.note()
            outputs = objective(batch.to(self._ranks.device))
            sums.update(
                {name: value.item() for name, value in outputs.items()} | batch.counts._asdict()
            )
        totals: Counter[str] = Counter()
        for share in self._ranks.gather(sums):
            totals.update(share)
        metrics = objective.dev_metrics(totals) if totals["labels"] else {}
        return {f"dev_{name}": value for name, value in metrics.items()}

    def _translator(self, model: StoredModel) -> Translator:
        if self._kept:
            self._kept.copy_weights_from([model])
            return self._kept
        translator = Translator([model])
        weights = sum(weight.numel() for weight in model.transformer.parameters())
        if can_record(translator.device) and weights <= _MOST_KEPT_WEIGHTS:
            self._kept = translator
        return translator

    def _searches(self, model: StoredModel, deadline: float) -> dict[Direction, Scores]:
        """All or none, as a mean over fewer directions could not be compared."""
        translator, found = self._translator(model), {}
        for direction in self._pairs:
            if not (scores := self._search(translator.toward(*direction), deadline)):
                return {}
            found[direction] = scores
        return found

    def _search(self, translator: Translator, deadline: float) -> Scores:
        # The model is judged on its own, and an early one would lose most spans.
        search = translator.search.validation_options(self._task.recipe.valid)
        search["no_copy"] = True
        everything = self._pairs[translator.direction]
        pairs = self._ranks.share(everything)
        hypotheses: list[str] = []
        chunk_seconds = 0.0
        for first in range(0, len(pairs), _DECODING_CHUNK):
            start = time.monotonic()
            # Later chunks hold longer sentences.
            if start + 2 * chunk_seconds > deadline:
                break
            sources = [source for source, _ in pairs[first : first + _DECODING_CHUNK]]
            hypotheses += translator.translate(sources, **search)
            chunk_seconds = time.monotonic() - start
            self._ranks.progress.note()
        shares = self._ranks.gather(
            [(hypothesis, pair[1]) for hypothesis, pair in zip(hypotheses, pairs, strict=False)]
        )
        if sum(map(len, shares)) < len(everything):
            return {}
        outputs, references = zip(*(scored for share in shares for scored in share), strict=True)
        scores = {"dev_bleu": corpus_bleu(outputs, references, translator.direction.target)}
        if self._task.recipe.valid.metric == "chrf":
            scores["dev_chrf"] = corpus_chrf(outputs, references)
        return scores
