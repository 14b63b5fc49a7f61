"""Dev loss and dev BLEU, shared among the ranks, with a plain copy of the model."""

import math
import time
from collections import Counter

import numpy as np
import torch

from dstrain.config.schema import Recipe
from dstrain.data.packing import RowShape
from dstrain.data.prepared import PreparedCorpus
from dstrain.data.sentences import take_from_block
from dstrain.data.stream import PackedRows
from dstrain.decoding.translator import Translator
from dstrain.distributed import Ranks
from dstrain.evaluation.scores import corpus_bleu
from dstrain.model.stored import StoredModel
from dstrain.objectives import OBJECTIVES
from dstrain.objectives.base import Objective, Row
from dstrain.seeds import Purpose
from dstrain.training.task import Task

# The deadline is checked between chunks of this many sentences.
_DECODING_CHUNK = 256


class Validator:
    def __init__(
        self,
        task: Task,
        objective: Objective,
        shape: RowShape,
        rows_per_batch: int,
        ranks: Ranks,
    ) -> None:
        corpus, recipe = task.corpus, task.recipe
        self._recipe, self._ranks = recipe, ranks
        self._languages = corpus.split("dev").languages
        dev = corpus.read_split("dev")
        lengths = np.stack([side.lengths for side in dev], 1) + objective.framing
        self.tokens = int(lengths.sum())
        # A pair too long for the model has no loss, but is split, translated and scored.
        fitting = take_from_block(dev, np.flatnonzero(lengths.max(1) <= recipe.model.max_positions))
        packed = PackedRows(fitting, objective.framing, shape, np.random.default_rng(Purpose.DEV))
        rows = [
            Row(packed[row], self._languages, [Purpose.DEV, row])
            for row in ranks.share(range(len(packed)))
        ]
        self._batches = [
            rows[first : first + rows_per_batch] for first in range(0, len(rows), rows_per_batch)
        ]
        self._pairs = sorted(corpus.lines("dev"), key=lambda pair: len(pair[0]))

    def __call__(
        self, objective: Objective, model: StoredModel, seconds_left: float
    ) -> dict[str, float]:
        """BLEU is left out if decoding would take longer than `seconds_left`."""
        deadline = time.monotonic() + seconds_left
        scores = self._losses(objective)
        hypotheses = self._translations(model, deadline)
        shares = self._ranks.gather(hypotheses)
        if sum(map(len, shares)) == len(self._pairs):
            in_order = [
                shares[index % len(shares)][index // len(shares)]
                for index in range(len(self._pairs))
            ]
            references = [target for _, target in self._pairs]
            scores["dev_bleu"] = corpus_bleu(in_order, references, self._languages[1])
        return scores

    @torch.no_grad()
    def _losses(self, objective: Objective) -> dict[str, float]:
        sums: Counter[str] = Counter()
        for rows in self._batches:
            batch = objective.collate(rows, objective.exact_sizes(rows))
            sums.update(
                {
                    name: value.item()
                    for name, value in objective(batch.to(self._ranks.device)).items()
                }
            )
            sums.update(labels=batch.counts.labels)
        nll, correct, labels = self._ranks.sum([sums["nll"], sums["correct"], sums["labels"]])
        loss = nll / labels if labels else math.nan
        return {
            "dev_loss": loss,
            "dev_perplexity": math.exp(min(loss, 700)),
            "dev_accuracy": correct / max(labels, 1),
        }

    def _translations(self, model: StoredModel, deadline: float) -> list[str]:
        translator = Translator(model)
        sources = [source for source, _ in self._ranks.share(self._pairs)]
        hypotheses: list[str] = []
        chunk_seconds = 0.0
        for first in range(0, len(sources), _DECODING_CHUNK):
            start = time.monotonic()
            # Later chunks hold longer sentences.
            if start + 2 * chunk_seconds > deadline:
                break
            hypotheses += translator.translate(
                sources[first : first + _DECODING_CHUNK], self._recipe.valid.beam
            )
            chunk_seconds = time.monotonic() - start
        return hypotheses
