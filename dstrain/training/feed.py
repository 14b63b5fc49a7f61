"""This rank's micro-batches for each update, made ahead of time in a thread."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch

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
        device: torch.device | None = None,
    ) -> None:
        seed, weights = task.recipe.seed, [source.weight for source in task.sources.values()]
        self._task, self._objective, self._seed = task, objective, seed
        self._lanes, self._rows = lanes, shape.rows
        self._chances = np.array(weights) / sum(weights)
        self._target_pieces = task.target_pieces()
        self._streams = {
            name: RowStream(
                corpus,
                split,
                objective.frame,
                shape,
                seed,
                {lane: (cursors or {}).get(name, {}).get(lane, Cursor()) for lane in lanes},
            )
            for name, (corpus, split, _) in task.sources.items()
        }
        # Every rank runs as many micro-batches as the busiest: ZeRO communicates in each.
        most_rows = -(-shape.rows // lanes.step)
        self._batch_count = -(-most_rows // rows_per_batch)
        self._sizes = shape.padded_sizes(-(-most_rows // self._batch_count))
        self._next_step = steps_done + 1
        self._thread = ThreadPoolExecutor(1, "dstrain-feed")
        self._pins = device is not None and device.type == "cuda"
        if self._pins:
            # A new thread would pin through GPU 0, and take memory there.
            self._thread.submit(torch.cuda.set_device, device).result()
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
        # Corpora mix row by row, but an update of a language model is in one language.
        draws = self._rows if self._objective.reads_pairs else 1
        names = rng.choice(list(self._streams), draws, p=self._chances).tolist()
        languages = self._task.language_ids(self._task.sources[names[0]].split)
        # An update now and then is enough to teach that the other pieces are never right.
        is_full = (step - 1) % self._task.recipe.objective.full_output_every == 0
        rows = [
            Row(
                self._streams[names[lane % draws]].next_row(lane),
                languages,
                [self._seed, Purpose.MASKS, step, lane],
                None if is_full else self._target_pieces,
            )
            for lane in self._lanes
        ]
        nothing = [Row(empty_block(len(languages)), languages, [0])]
        batches = [
            self._objective.collate(rows[first :: self._batch_count] or nothing, self._sizes)
            for first in range(self._batch_count)
        ]
        if self._pins:
            batches = [batch.map_tensors(torch.Tensor.pin_memory) for batch in batches]
        return Update(
            batches, {name: dict(stream.cursors) for name, stream in self._streams.items()}
        )
