"""What DeepSpeed, data and tracking add to a step, and what a second rank gains: Transformer-base.

python -m benchmarks bare_loop CORPUS zh ja WORK [--steps 12] [--no-ranks]

The bare loop has the same model and loss, batches made beforehand, and torch's fused AdamW.
"""

import os
import time
from contextlib import closing

import torch

from benchmarks.common import (
    corpus_parser,
    dstrain_rate,
    hardware,
    interval_rates,
    prepare_for_speed,
    untrained,
)
from dstrain.runtime.devices import has_native_bf16, keep_freed_memory
from dstrain.training.feed import Feed

RECIPE, PIECES, TOKENS, INTERVAL = "imamura-transformer", 16000, 4000, 3


def bare_rate(data, steps: int) -> float:
    keep_freed_memory()
    task, objective = untrained(RECIPE, data, {"train.tokens_per_update": TOKENS})
    objective.to(torch.bfloat16 if has_native_bf16(torch.device("cpu")) else torch.float32)
    shape = task.row_shape(objective)
    with closing(Feed(task, objective, shape, range(shape.rows), shape.rows)) as feed:
        batches = [next(feed).batches[0] for _ in range(steps)]
    optimizer, times = (
        torch.optim.AdamW(objective.parameters(), 1e-6, fused=True),
        [time.perf_counter()],
    )
    for batch in batches:
        (objective(batch)["loss"] / batch.counts.labels).backward()
        optimizer.step()
        optimizer.zero_grad()
        times.append(time.perf_counter())
    return max(interval_rates([batch.counts.tokens for batch in batches], times, INTERVAL))


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--no-ranks", action="store_true")
    options = parser.parse_args()
    data, cores = prepare_for_speed(options, PIECES), sorted(os.sched_getaffinity(0))

    def rate(name: str, tokens: int, *words: str) -> float:
        words += (f"train.tokens_per_update={tokens}",)
        return dstrain_rate(RECIPE, data, options.work / name, options.steps, INTERVAL, *words)

    os.sched_setaffinity(0, cores[:1])
    torch.set_num_threads(1)
    bare, one = bare_rate(data, options.steps), rate("one", TOKENS)
    print(f"{hardware()}\nBare loop {bare:.0f} tokens/s, dstrain {one:.0f}: {bare / one - 1:+.1%}")
    if not options.no_ranks:
        os.sched_setaffinity(0, cores[:2])
        for tokens in (TOKENS, 2 * TOKENS):
            two = rate(f"two-{tokens}", tokens, "--nproc=2")
            print(
                f"Two ranks, {tokens} tokens an update: {two:.0f} tokens/s, {two / one:.2f} times"
            )


if __name__ == "__main__":
    main()
