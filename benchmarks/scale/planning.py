"""`plan` against real runs: wall-clock time and peak memory.

python -m benchmarks planning DATA WORK        DATA needs monolingual text too
"""

import argparse
import json
import time
from pathlib import Path

from benchmarks.common import DSTRAIN, run, train

CASES = {
    "base": [
        "translate-base", "model.encoder_layers=6", "model.decoder_layers=6",
        "train.tokens_per_update=4096", "train.max_steps=16",
    ],
    "mlm": ["mlm-tiny", "--ds-config=zero2_fp32", "optimizer.name=adam", "train.max_steps=200"],
    "parallel": [
        "mask-predict-tiny", "model.width=256", "model.decoder_layers=3",
        "model.left_to_right=false", "objective.correction=0.3", "train.tokens_per_update=4096",
        "train.max_steps=80",
    ],
}  # fmt: skip


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    options = parser.parse_args()
    for name, (recipe, *words) in CASES.items():
        command = [*DSTRAIN, "plan", recipe, "--data", options.data, "--devices=1", "--json"]
        plan = json.loads(run(*command, *words))
        start = time.perf_counter()
        summary = train(recipe, options.data, options.work / name, *words)
        seconds = 3600 * plan["time"][0]["hours"], time.perf_counter() - start
        peaks = plan["measured"]["peak_memory_gb"], summary["peak_memory_gb"]
        cells = [
            f"{ours:.3g} | {real:.3g} | {ours / real - 1:+.0%}" for ours, real in (seconds, peaks)
        ]
        print(f"| `{' '.join([recipe, *words])}` | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
