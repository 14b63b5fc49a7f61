"""One rank's share of the data path, in simulated jobs of 1 to 256 ranks with 4,096 tokens each.

python -m benchmarks many_ranks DATA WORK [--copies 100]

DATA's training pairs are repeated in WORK, to stand for a corpus that 256 ranks would train on.
"""

import argparse
import shutil
import time
import tracemalloc
from pathlib import Path

import torch

from dstrain.base.files import write_json
from dstrain.config.recipe import load_recipe
from dstrain.data.prepared import PreparedCorpus
from dstrain.data.shards import write_split
from dstrain.data.stream import Cursor
from dstrain.training.checkpoints.state import LoopState
from dstrain.training.feed import Feed
from dstrain.training.task import Task

STEPS = 300


class CountingCorpus(PreparedCorpus):
    bytes_read = 0

    def read_block(self, split, index):
        self.bytes_read += self.split(split).blocks[index].size
        return super().read_block(split, index)


def enlarge(data: Path, out: Path, copies: int) -> None:
    corpus = PreparedCorpus(shutil.copytree(data, out))
    pairs, manifest = corpus.read_split("train"), corpus.manifest
    manifest.splits["train"] = write_split(out, "train", manifest.languages, [pairs] * copies)
    write_json(out / "manifest.json", manifest.model_dump())


def start(data: Path, ranks: int, step: int) -> tuple[CountingCorpus, Feed, float]:
    """The last rank's feed after `step`, and the seconds from opening the corpus to a batch."""
    began, corpus = time.perf_counter(), CountingCorpus(data)
    task = Task.plan(
        load_recipe("translate-tiny", {"train.tokens_per_update": 4096 * ranks}), corpus
    )
    objective = task.empty_objective(torch.device("meta"))
    shape = task.row_shape(objective)
    seconds = time.perf_counter() - began
    # A checkpoint holds every stream's position, and each rank reads them all.
    epoch = step * 4096 * ranks // sum(task.tokens_per_side(objective))
    cursors = {"train": dict.fromkeys(range(shape.rows), Cursor(epoch, 0, step % 50))}
    stored = LoopState(step=step, cursors=cursors).model_dump_json()
    began = time.perf_counter()
    state = LoopState.model_validate_json(stored)
    feed = Feed(task, objective, shape, range(ranks - 1, shape.rows, ranks), 8, step, state.cursors)
    next(feed)
    return corpus, feed, seconds + time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--copies", type=int, default=100)
    options = parser.parse_args()
    enlarge(options.data, data := options.work / "data", options.copies)
    print(f"{PreparedCorpus(data).split('train').sentences:,} pairs")
    print("| Ranks | MB read | Peak MB | ms at step 10 | ms at step 1,000,000 |")
    for ranks in (1, 4, 16, 64, 256):
        times = []
        for step in (10, 1_000_000):
            tries = [start(data, ranks, step) for _ in range(3)]
            times.append(f"{1000 * min(seconds for _, _, seconds in tries):.0f}")
            for _, feed, _ in tries:
                feed.close()
        tracemalloc.start()
        corpus, feed, _ = start(data, ranks, 0)
        for _ in range(STEPS):
            next(feed)
        feed.close()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(
            f"| {ranks} | {corpus.bytes_read / 1e6:.1f} | {peak / 1e6:.1f} | {' | '.join(times)} |"
        )


if __name__ == "__main__":
    main()
