"""This rank's micro-batches for each update, made ahead of time in a thread."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from dstrain.data.packing import RowShape
from dstrain.data.sentences import empty_block
from dstrain.data.stream import Cursor, RowStream
from dstrain.objectives.base import Batch, Objective, Row
from dstrain.seeds import Purpose
from dstrain.training.task import Task

_UPDATES_AHEAD = 4

# For each split, each lane's position.
Cursors = dict[str, dict[int, Cursor]]


class Update(NamedTuple):
    batches: list[Batch]
    cursors_after: Cursors


class Feed:
    def __init__(
        self,
        task: Task,
        objective: Objective,
        shape: RowShape,
        lanes: range,
        rows_per_batch: int,
        steps_done: int = 0,
        cursors: Cursors | None = None,
    ) -> None:
        corpus, weights, seed = task.corpus, task.train_splits, task.recipe.seed
        self._task, self._objective, self._seed = task, objective, seed
        self._chances = np.array(list(weights.values())) / sum(weights.values())
        self._streams = {
            split: RowStream(
                corpus,
                split,
                objective.frame,
                shape,
                seed,
                {lane: (cursors or {}).get(split, {}).get(lane, Cursor()) for lane in lanes},
            )
            for split in weights
        }
        # Every rank runs as many micro-batches as the busiest: ZeRO communicates in each.
        most_rows = -(-shape.rows // lanes.step)
        self._batch_count = -(-most_rows // rows_per_batch)
        self._sizes = shape.padded_sizes(-(-most_rows // self._batch_count))
        self._next_step = steps_done + 1
        self._thread = ThreadPoolExecutor(1, "dstrain-feed")
        self._pending: deque[Future[Update]] = deque()

    def __next__(self) -> Update:
        while len(self._pending) <= _UPDATES_AHEAD:
            self._pending.append(self._thread.submit(self._make, self._next_step))
            self._next_step += 1
        return self._pending.popleft().result()

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _make(self, step: int) -> Update:
        rng = np.random.default_rng([self._seed, Purpose.SPLIT, step])
        split = list(self._streams)[rng.choice(len(self._chances), p=self._chances)]
        languages = self._task.language_ids(split)
        rows = [
            Row(block, languages, [self._seed, Purpose.MASKS, step, lane])
            for lane, block in self._streams[split].next_rows().items()
        ]
        nothing = [Row(empty_block(len(languages)), languages, [0])]
        batches = [
            self._objective.collate(rows[first :: self._batch_count] or nothing, self._sizes)
            for first in range(self._batch_count)
        ]
        return Update(
            batches, {name: dict(stream.cursors) for name, stream in self._streams.items()}
        )
