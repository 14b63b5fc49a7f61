"""Training and search on this machine, in turns with another checkout of dstrain.

python -m benchmarks against_release CHECKOUT DATA RUN WORK [--recipes NAME ...] [key=value ...]

RUN is a translation model for DATA that both can open. Each figure is the best of its rounds.
"""

import argparse
import json
import os
import sys
from itertools import islice
from pathlib import Path
from statistics import median

import dstrain
from benchmarks.common import PEERS, hardware, metrics, run, train


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("checkout", "data", "run", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--recipes", nargs="*", default=["translate-tiny"])
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_intermixed_args()
    options.work.mkdir(parents=True)
    sources = options.work / "sources"
    pairs = islice(dstrain.show(options.data, "dev"), 300)
    sources.write_text("".join(f"{source}\n" for source, _ in pairs), "utf-8")
    settings = [
        "train.max_steps=48",
        "log.every_steps=8",
        "tracking.mlflow=false",
        *options.settings,
    ]
    checkouts = Path(dstrain.__file__).parents[1], options.checkout.resolve()
    rates: dict[str, list[list[float]]] = {}
    for number in range(options.rounds):
        for side, checkout in enumerate(checkouts):
            environment = os.environ | {"PYTHONPATH": str(checkout), "PYTHONSAFEPATH": "1"}
            found = {}
            for recipe in options.recipes:
                out = options.work / f"{recipe}-{side}-{number}"
                train(recipe, options.data, out, *settings, env=environment)
                steps = [line["tokens_per_second"] for line in metrics(out)[1:]]
                found[f"`{recipe}` training, tokens/s"] = median(steps)
            words = PEERS / "search_rate.py", options.run, sources, 30
            for way, result in json.loads(run(sys.executable, *words, env=environment))[
                "ways"
            ].items():
                found[f"Default search, {way}, sentences/s"] = max(result["rates"])
            for work, rate in found.items():
                rates.setdefault(work, [[], []])[side].append(rate)
    print(f"{hardware()}\n\n| Work | This | The other | Ratio |\n|---|---|---|---|")
    for work, sides in rates.items():
        ours, theirs = map(max, sides)
        print(f"| {work} | {ours:,.1f} | {theirs:,.1f} | {ours / theirs:.2f} |")


if __name__ == "__main__":
    main()
