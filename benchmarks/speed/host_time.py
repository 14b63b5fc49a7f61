"""The host's work for one replayed update, with the device's stubbed out.

python -m benchmarks host_time DATA [--recipe translate-base] [key=value ...]

The recipe keeps its depth and its batch, at a width whose arithmetic takes no time. Recorded graphs
do nothing. What remains is all that Python and DeepSpeed do between a GPU's launches.
"""

import argparse
import json
import tempfile
import time
from contextlib import contextmanager
from statistics import median
from types import SimpleNamespace

import dstrain
from benchmarks.common import hardware
from dstrain.runtime.replay import RECORDERS
from dstrain.training.engine import fast_path
from dstrain.training.loop import Trainer

NARROW = {"model.width": 2, "model.heads": 1, "model.feed_forward_width": 2, "model.qk_norm": False}
_STEPS = 300


@contextmanager
def idle_graph(_sharing):
    yield SimpleNamespace(replay=lambda: None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--recipe", default="translate-base")
    parser.add_argument("--ds-config", default="zero1_bf16")
    options = parser.parse_intermixed_args()
    RECORDERS["cpu"] = idle_graph
    # Graphs that do nothing would rightly fail the check.
    fast_path.TOLERANCES.update({2: float("inf"), 4: float("inf")})
    seconds, take_step = [], Trainer.take_step

    def timed(trainer):
        if len(seconds) == _STEPS:
            assert trainer.attempt.engine.path.replayed and not trainer.attempt.state.skipped_steps
            print(f"{hardware()}\nhost, {options.recipe}: {1e3 * median(seconds):.2f} ms an update")
            raise SystemExit
        # This thread's alone: the loader has its own benchmark.
        start = time.thread_time()
        take_step(trainer)
        seconds.append(time.thread_time() - start)

    Trainer.take_step = timed
    settings = NARROW | {"train.micro_batch_tokens": 1 << 20, "tracking.mlflow": False}
    settings |= {
        key: json.loads(value) for key, value in (each.split("=") for each in options.settings)
    }
    with tempfile.TemporaryDirectory() as out:
        dstrain.train(
            options.recipe,
            data=options.data,
            out=out,
            ds_config=options.ds_config,
            overrides=settings,
        )


if __name__ == "__main__":
    main()
