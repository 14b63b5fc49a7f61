"""This rank's micro-batches for each update, made ahead of time in a thread."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch

from dstrain.base.seeds import Purpose
from dstrain.data.packing import RowShape
from dstrain.data.sentences import empty_block
from dstrain.data.stream import Cursor, RowStreams
from dstrain.objectives.base import Objective, Row
from dstrain.objectives.batch import Batch
from dstrain.training.engine.fast_path import Sample
from dstrain.training.task import Task

_UPDATES_AHEAD = 4
# A micro-batch has room for this many times its mean number of sentences.
_SENTENCE_MARGIN = 1.25

# For each split, each stream's position.
Cursors = dict[str, dict[int, Cursor]]


class Update(NamedTuple):
    batches: list[Batch]
    cursors_after: Cursors
    rows: Sequence[Row] = ()


class Feed:
    def __init__(
        self,
        task: Task,
        objective: Objective,
        shape: RowShape,
        streams: range,
        rows_per_batch: int,
        steps_done: int = 0,
        cursors: Cursors | None = None,
        device: torch.device | None = None,
    ) -> None:
        seed, weights = task.recipe.seed, [source.weight for source in task.sources.values()]
        self._task, self._objective, self._seed = task, objective, seed
        self._streams, self._rows = streams, shape.rows
        self._chances = np.array(weights) / sum(weights)
        self._full_every = task.recipe.objective.full_output_every
        self._target_pieces = task.target_pieces() if self._full_every > 1 else None
        self._readers = {
            name: RowStreams(
                corpus,
                split,
                objective.frame,
                shape,
                seed,
                {stream: (cursors or {}).get(name, {}).get(stream, Cursor()) for stream in streams},
            )
            for name, (corpus, split, _) in task.sources.items()
        }
        # Every rank runs as many micro-batches as the busiest: ZeRO communicates in each.
        most_rows = -(-shape.rows // streams.step)
        self._batch_count = -(-most_rows // rows_per_batch)
        self._sizes = shape.padded_sizes(-(-most_rows // self._batch_count))
        density = max(
            each.entry.sentences / max(sum(each.entry.tokens), 1) for each in task.sources.values()
        )
        self._sentences = int(_SENTENCE_MARGIN * density * sum(self._sizes)) // 8 * 8 + 16
        self._next_step = steps_done + 1
        self._thread = ThreadPoolExecutor(1, "dstrain-feed")
        self._pins = device is not None and device.type == "cuda"
        if self._pins:
            # A new thread would pin through GPU 0, and take memory there.
            self._thread.submit(torch.cuda.set_device, device).result()
        self._pending: deque[Future[Update]] = deque()

    def __next__(self) -> Update:
        self._fill()
        return self._pending.popleft().result()

    def _fill(self) -> None:
        while len(self._pending) <= _UPDATES_AHEAD:
            self._pending.append(self._thread.submit(self._make, self._next_step))
            self._next_step += 1

    def samples(self) -> list[Sample]:
        """For each layout that updates have as a rule, the next micro-batch that fits it."""
        self._fill()
        # The loop reports a bad shard when it gets there.
        updates = [each.result() for each in self._pending if not each.exception()]
        first_rows = [update.rows[:: self._batch_count] for update in updates]
        languages = next(iter(self._task.sources.values())).entry.languages
        samples = []
        for pieces in [None] if self._target_pieces is None else [None, self._target_pieces]:
            empty = self._collate([], languages, pieces)
            real = (self._collate(rows, languages, pieces) for rows in first_rows)
            fitting = (batch for batch in real if batch.layout == empty.layout)
            samples.append(Sample(empty, next(fitting, empty)))
        return samples

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _make(self, step: int) -> Update:
        rng = np.random.default_rng([self._seed, Purpose.SPLIT, step])
        # Corpora mix row by row, but an update of a language model is in one language.
        draws = self._rows if self._objective.settings.reads_pairs else 1
        names = rng.choice(list(self._readers), draws, p=self._chances).tolist()
        languages = self._task.sources[names[0]].entry.languages
        # An update now and then is enough to teach that the other pieces are never right.
        is_full = (step - 1) % self._full_every == 0
        rows = [
            Row(
                self._readers[names[stream % draws]].next_row(stream),
                languages,
                [self._seed, Purpose.MASKS, step, stream],
            )
            for stream in self._streams
        ]
        pieces = None if is_full else self._target_pieces
        batches = [
            self._collate(rows[first :: self._batch_count], languages, pieces)
            for first in range(self._batch_count)
        ]
        cursors = {name: dict(reader.cursors) for name, reader in self._readers.items()}
        return Update(batches, cursors, rows)

    def _collate(
        self, rows: Sequence[Row], languages: list[str], pieces: np.ndarray | None
    ) -> Batch:
        first, *others = rows or [Row(empty_block(len(languages)), languages, [0])]
        rows = [first._replace(output_pieces=pieces), *others]
        batch = self._objective.collate(rows, self._sizes, self._sentences)
        if self._pins:
            batch.as_table(is_pinned=True)
        return batch
