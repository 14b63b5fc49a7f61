"""What the benchmarks share: running a command as a user would, and watching it."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

DSTRAIN = [sys.executable, "-m", "dstrain"]
PEERS = Path(__file__).with_name("peers")
# dstrain sets these itself; a peer gets the same allocator through its environment.
PEER_ENVIRONMENT = os.environ | {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(16 << 30)}


def run(*words: object, **options: object) -> str:
    return subprocess.check_output(list(map(str, words)), encoding="utf-8", **options)


def watch(words: Sequence[object]) -> tuple[float, float]:
    """A command's seconds, and its peak resident GB summed over its processes."""
    start, peak = time.perf_counter(), 0
    with psutil.Popen(list(map(str, words)), stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(
                    peak, sum(each.memory_info().rss for each in [process, *process.children(True)])
                )
            time.sleep(0.05)
    if process.returncode:
        raise SystemExit(f"{words} failed")
    return time.perf_counter() - start, peak / 1e9


def train(recipe: str, data: Path, out: Path, *words: object, **options: object) -> dict:
    """The run's summary."""
    return json.loads(
        run(*DSTRAIN, "train", recipe, "--data", data, "--out", out, *words, **options)
    )


def metrics(out: Path, key: str = "loss") -> list[dict]:
    """The whole lines that have `key`."""
    text = (out / "metrics.jsonl").read_text() if (out / "metrics.jsonl").exists() else ""
    return [line for line in map(json.loads, text.split("\n")[:-1]) if key in line]


def in_format_1(run: Path, copy: Path) -> Path:
    """A copy of a bilingual run's model that release 0.1.0 can read."""
    path = shutil.copytree(run / "model", copy) / "config.json"
    config = json.loads(path.read_text()) | {"format": 1}
    config["model"].pop("lm_head", None)
    path.write_text(json.dumps(config))
    return copy


def side_file(corpus: Path, split: str, language: str) -> Path:
    (path,) = corpus.glob(f"{split}.{language}*")
    return path


def corpus_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("corpus", type=Path, help="holds train, dev and test files")
    parser.add_argument("src")
    parser.add_argument("tgt")
    parser.add_argument("work", type=Path, help="a new folder")
    return parser


def prepare(
    options: argparse.Namespace, pieces: int | None, *flags: object, dev: Path | None = None
) -> Path:
    data, corpus = options.work / "data", options.corpus
    splits = [
        "--train",
        corpus / "train",
        "--dev",
        dev or corpus / "dev",
        "--test",
        corpus / "test",
    ]
    languages = ["--src", options.src, "--tgt", options.tgt]
    size = ["--vocab-size", pieces] if pieces else []
    run(*DSTRAIN, "prepare", "--out", data, *size, *languages, *splits, *flags)
    return data


def prepare_for_speed(options: argparse.Namespace, pieces: int, *flags: object) -> Path:
    """With a dev set of one pair, so that the closing validation costs no time."""
    options.work.mkdir(parents=True, exist_ok=True)
    dev = options.work / "dev.tsv"
    dev.write_text("1 2 3 4 5 6 7 8 9\t1 2 3 4 5 6 7 8 9\n")
    return prepare(options, pieces, *flags, dev=dev)


def dstrain_rate(
    recipe: str, data: Path, out: Path, steps: int, interval: int, *settings: str
) -> float:
    """Tokens/s in the fastest interval of steps, as fresh memory pages can slow any of them."""
    train(recipe, data, out, f"train.max_steps={steps}", f"log.every_steps={interval}", *settings)
    best = max(metrics(out), key=lambda line: line["tokens_per_second"])
    print(
        f"dstrain: padding {best['padding']:.1%}, utilisation {best['utilization']:.0%}, "
        f"{best['peak_memory_gb']:.1f} GB"
    )
    return best["tokens_per_second"]


def interval_rates(tokens: Sequence[float], times: Sequence[float], interval: int) -> list[float]:
    """Tokens/s in each interval, from each step's tokens and the clock before and after each."""
    return [
        sum(tokens[at : at + interval]) / (times[at + interval] - times[at])
        for at in range(0, len(tokens) - interval + 1, interval)
    ]


def untrained(recipe: str, data: Path, overrides: dict | None = None):
    """A task and its objective."""
    from dstrain.config.recipe import load_recipe
    from dstrain.data.prepared import PreparedCorpus
    from dstrain.model.initialisation import initialise
    from dstrain.training.task import Task

    task = Task.plan(load_recipe(recipe, overrides or {}), PreparedCorpus(data))
    objective = task.new_objective()
    initialise(objective.model, seed=1)
    return task, objective


def untrained_model(recipe: str, data: Path, overrides: dict | None = None):
    task, objective = untrained(recipe, data, overrides)
    return task.stored(objective.eval())


def hardware() -> str:
    import torch

    from dstrain.runtime.devices import choose_device, device_name, has_native_bf16

    device = choose_device()
    bf16 = "native" if has_native_bf16(device) else "no"
    return (
        f"{device_name(device)}, {torch.get_num_threads()} threads, {bf16} bf16, torch "
        f"{torch.__version__}"
    )
