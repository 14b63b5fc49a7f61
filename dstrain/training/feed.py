"""This rank's micro-batches for each update, made ahead of time in a thread."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch

from dstrain.base.seeds import Purpose
from dstrain.data.mixture import Ingredient, MixedStreams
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
# The key of the cursors where all splits share their streams.
_MIXTURE = "mixture"


class Update(NamedTuple):
    batches: list[Batch]
    cursors_after: Cursors
    rows_of_first_batch: Sequence[Row] = ()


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
        self._objective, self._seed = objective, seed
        self._streams, self._rows = streams, shape.rows
        self._chances = np.array(weights) / sum(weights)
        self._full_every = task.recipe.objective.full_output_every
        self._target_pieces = task.target_pieces() if self._full_every > 1 else None
        self._languages = [source.entry.languages for source in task.sources.values()]

        def start(name: str) -> dict[int, Cursor]:
            return {each: (cursors or {}).get(name, {}).get(each, Cursor()) for each in streams}

        self._readers: dict[str, RowStreams] = {}
        self._mixture: MixedStreams | None = None
        if task.mixes_directions:
            repeats = task.repeats()
            ingredients = [
                Ingredient(each.corpus, each.split, each.is_reversed, repeats[name])
                for name, each in task.sources.items()
            ]
            self._mixture = MixedStreams(ingredients, objective.frame, shape, seed, start(_MIXTURE))
        else:
            self._readers = {
                name: RowStreams(each.corpus, each.split, objective.frame, shape, seed, start(name))
                for name, each in task.sources.items()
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
        samples = []
        for pieces in [None] if self._target_pieces is None else [None, self._target_pieces]:
            empty = self._collate([], pieces)
            real = (self._collate(update.rows_of_first_batch, pieces) for update in updates)
            fitting = (batch for batch in real if batch.layout == empty.layout)
            samples.append(Sample(empty, next(fitting, empty)))
        return samples

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _make(self, step: int) -> Update:
        by_stream = self._draw(step)
        by_batch = [
            [row for rows in by_stream[first :: self._batch_count] for row in rows]
            for first in range(self._batch_count)
        ]
        # An update now and then is enough to teach that the other pieces are never right.
        pieces = self._target_pieces if (step - 1) % self._full_every else None
        readers = {_MIXTURE: self._mixture} if self._mixture else self._readers
        cursors = {name: dict(reader.cursors) for name, reader in readers.items()}
        return Update([self._collate(rows, pieces) for rows in by_batch], cursors, by_batch[0])

    def _draw(self, step: int) -> list[list[Row]]:
        """Each stream's next row. One that mixes splits comes as a `Row` for each of them."""
        seed = [self._seed, Purpose.MASKS, step]
        if self._mixture:
            return [
                [
                    Row(block, self._languages[number], [*seed, stream, number])
                    for number, block in self._mixture.next_row(stream).items()
                ]
                for stream in self._streams
            ]
        rng = np.random.default_rng([self._seed, Purpose.SPLIT, step])
        # Corpora mix row by row, but an update of a language model is in one language.
        draws = self._rows if self._objective.settings.reads_pairs else 1
        numbers = rng.choice(len(self._readers), draws, p=self._chances).tolist()
        readers, languages = list(self._readers.values()), self._languages[numbers[0]]
        return [
            [Row(readers[numbers[stream % draws]].next_row(stream), languages, [*seed, stream])]
            for stream in self._streams
        ]

    def _collate(self, rows: Sequence[Row], pieces: np.ndarray | None) -> Batch:
        languages = self._languages[0]
        first, *others = rows or [Row(empty_block(len(languages)), languages, [0])]
        rows = [first._replace(output_pieces=pieces), *others]
        batch = self._objective.collate(rows, self._sizes, self._sentences)
        if self._pins:
            batch.as_table(is_pinned=True)
        return batch
