"""The GPU targets, side by side in one run that is sized for ten minutes of an H100.

python -m benchmarks gpu CORPUS ja en WORK [--eole COMMAND] [--transformers PYTHON]
                         [--baseline CHECKOUT] [--tiny] [key=value ...]

CHECKOUT holds dstrain at c61f238. A peer that is not given is left out. `--tiny` only shows that
everything runs, on a CPU too. Each row is printed once measured, and a part that fails says so.
"""

import argparse
import json
import os
import subprocess
import sys
import time
import traceback
from itertools import chain, islice
from pathlib import Path
from statistics import fmean, median

import dstrain
from benchmarks.common import (
    DSTRAIN,
    PEERS,
    corpus_parser,
    hardware,
    in_format_1,
    metrics,
    run,
    train,
)
from benchmarks.peers.eole_runner import Eole, rates_in
from benchmarks.speed.against_transformers import PIECES, prepare_text, transformers_rates
from dstrain.config.recipe import load_recipe

TINY = [
    "model.width=32", "model.heads=2", "model.feed_forward_width=64", "model.encoder_layers=1",
    "train.tokens_per_update=1024", "train.compile=false", "schedule.warmup_steps=2",
]  # fmt: skip
# The steps and the target. translate-base must learn to end its sentences, as it translates later.
RECIPES = {"translate-base": (1200, 0.4), "mlm-base": (200, 0.4), "translate-big": (100, 0.55)}
# eole's batch size counts the longer side, padded. About this share of twice that is real tokens.
EOLE_FILL = 0.7
EOLE_SECONDS = 90


def row(work: str, measured: str, target: str = "") -> None:
    print(f"| {work} | {measured} | {target} |", flush=True)


class Benchmark:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.work, self.data = options, options.work, prepare_text(options)
        self.interval = 2 if options.tiny else 20
        # A short run would skip compiling.
        self.settings = [*(TINY if options.tiny else ["train.compile=true"]), *options.settings]
        self.rates: dict[str, float] = {}
        for name in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
            os.environ[name] = str((self.work / "cache" / name).resolve())

    def launches(self) -> None:
        """First of all, while the caches are empty."""
        for name, target in (("cold", "60 s"), ("cached", "20 s")):
            out, start = self.work / name, time.perf_counter()
            words = ["train", "translate-base", "--data", self.data, "--out", out, *self.settings]
            command = [*DSTRAIN, *map(str, words), "train.max_steps=3", "log.every_steps=1"]
            with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
                while process.poll() is None and not metrics(out):
                    time.sleep(0.1)
                seconds = time.perf_counter() - start
            if process.returncode:
                raise subprocess.CalledProcessError(process.returncode, command)
            row(f"Launch to first step, {name}", f"{seconds:.0f} s", target)

    def training(self, recipe: str) -> None:
        (steps, target), out = RECIPES[recipe], self.work / recipe
        words = [f"train.max_steps={6 if self.options.tiny else steps}", *self.settings]
        words += ["objective.streams=true"] if recipe == "mlm-base" else []
        train(recipe, self.data, out, f"log.every_steps={self.interval}", *words)
        # Every side's figure is the median over intervals of steps, without the first.
        self.rates[recipe], share = (
            median(line[key] for line in metrics(out)[1:])
            for key in ("tokens_per_second", "utilization")
        )
        measured = f"{share:.0%} of the matmul rate, {self.rates[recipe]:,.0f} tokens/s"
        path = json.loads((out / "run.json").read_text())["engine"]
        measured += "".join(f", not {name}" for name in ("compiled", "replayed") if not path[name])
        row(f"`{recipe}` training", measured, f"{target:.0%}")

    def _recipe(self, name: str):
        return load_recipe(name, dict(setting.split("=", 1) for setting in self.settings))

    def _against(self, peer: str, rates: list[float], recipe: str) -> None:
        theirs = median(rates[1:])
        measured = f"{self.rates[recipe] / theirs:.2f} times its {theirs:,.0f} tokens/s"
        row(f"`{recipe}` against {peer}", measured, "3 times")

    def transformers(self) -> None:
        recipe = self._recipe("mlm-base")
        windows, steps = recipe.train.tokens_per_update // 256, 4 * self.interval
        python, sizes = self.options.transformers, (steps, self.interval, windows)
        self._against(
            "transformers", transformers_rates(python, self.data, *sizes, recipe), "mlm-base"
        )

    def eole(self, is_compiled: bool) -> None:
        recipe, name = self._recipe("translate-base"), "compiled" if is_compiled else "eager"
        shape = recipe.model
        model = {
            "hidden_size": shape.width, "heads": shape.heads,
            "transformer_ff": shape.feed_forward_width, "rope_config": {"rotary_theta": 10000},
            "encoder": {"layers": shape.encoder_layers},
            "decoder": {"layers": shape.decoder_layers},
            "embeddings": {"word_vec_size": shape.width, "position_encoding_type": "Rotary"},
        }  # fmt: skip
        training = {
            "batch_size": int(recipe.train.tokens_per_update / 2 / EOLE_FILL), "learning_rate": 1.0,
            "dropout": [shape.dropout], "train_steps": 4 * self.interval, "keep_checkpoint": 0,
            "torch_compile": is_compiled, "bucket_size": 2 * recipe.train.tokens_per_update,
        }  # fmt: skip
        eole = Eole(self.options.eole, self.data, self.work / f"eole-{name}")
        rates = rates_in(eole.train(model, training, self.interval, EOLE_SECONDS))
        if len(rates) < 2:
            row(f"eole, {name}", f"not up to speed within {EOLE_SECONDS} s")
        else:
            self._against(f"eole, {name}", rates, "translate-base")

    def searches(self) -> None:
        count, singles = (8, 2) if self.options.tiny else (4096, 40)
        pairs = islice(
            chain(*(dstrain.show(self.data, split) for split in ("test", "train"))), count
        )
        sources = self.work / "sources"
        sources.write_text("".join(f"{source}\n" for source, _ in pairs), "utf-8")
        script = PEERS / "search_rate.py"
        model = in_format_1(self.work / "translate-base", self.work / "format-1")
        words = script, model, sources, singles
        sides = []
        for checkout in (Path(dstrain.__file__).parents[1], self.options.baseline.resolve()):
            paths = os.pathsep.join([str(checkout), os.environ.get("PYTHONPATH", "")])
            result = json.loads(run(sys.executable, *words, env=os.environ | {"PYTHONPATH": paths}))
            if not Path(result["package"]).is_relative_to(checkout):
                raise FileNotFoundError(f"{checkout} holds no dstrain")
            sides.append(result["ways"])
        for way, target in (("in batches", "3 times"), ("one at a time", "5 times")):
            ours, theirs = (side[way] for side in sides)
            first, again = (a / b for a, b in zip(ours["rates"], theirs["rates"], strict=True))
            same = fmean(a == b for a, b in zip(ours["texts"], theirs["texts"], strict=True))
            measured = (
                f"{again:.2f} times the baseline's {theirs['rates'][1]:,.1f} sentences/s "
                f"({first:.2f} at first); {same:.1%} of lines are the same"
            )
            row(f"Beam 5, {way}", measured, target)


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--eole", metavar="COMMAND")
    parser.add_argument("--transformers", metavar="PYTHON")
    parser.add_argument("--baseline", metavar="CHECKOUT", type=Path)
    parser.add_argument("--tiny", action="store_true")
    options, start = parser.parse_intermixed_args(), time.perf_counter()
    if options.work.exists():
        parser.error(f"{options.work} exists, and its runs and caches would spoil the times")
    benchmark, failures = Benchmark(options), 0
    parts = [(benchmark.launches,), *((benchmark.training, recipe) for recipe in RECIPES)]
    parts += [(benchmark.searches,)] if options.baseline else []
    parts += [(benchmark.transformers,)] if options.transformers else []
    parts += [(benchmark.eole, compiles) for compiles in (False, True) if options.eole]
    print(f"{hardware()}, {PIECES:,} pieces\n\n| Work | Measured | Target |\n|---|---|---|")
    for part, *arguments in parts:
        try:
            part(*arguments)
        except Exception:  # A borrowed GPU's minutes are too dear to lose the other rows.
            traceback.print_exc()
            row(" ".join(map(str, [part.__name__, *arguments])), "failed")
            failures += 1
    print(f"\n{time.perf_counter() - start:.0f} s in all")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
