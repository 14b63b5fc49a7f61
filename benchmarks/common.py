"""What the benchmarks share: running a command as a user would, and watching it."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

DSTRAIN = [sys.executable, "-m", "dstrain"]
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


def side_file(corpus: Path, split: str, language: str) -> Path:
    (path,) = corpus.glob(f"{split}.{language}*")
    return path


def prepare(corpus: Path, src: str, tgt: str, pieces: int, out: Path, *flags: object) -> None:
    """`corpus` holds train, dev and test files, plain or compressed."""
    splits = [word for split in ("train", "dev", "test") for word in (f"--{split}", corpus / split)]
    run(
        *DSTRAIN,
        "prepare",
        "--out",
        out,
        "--src",
        src,
        "--tgt",
        tgt,
        "--vocab-size",
        pieces,
        *splits,
        *flags,
    )


def prepare_for_speed(
    corpus: Path, src: str, tgt: str, pieces: int, out: Path, *flags: object
) -> None:
    """With a dev set of one pair, so that the closing validation costs no time."""
    out.parent.mkdir(parents=True, exist_ok=True)
    dev = out.parent / "dev.tsv"
    dev.write_text("1 2 3 4 5 6 7 8 9\t1 2 3 4 5 6 7 8 9\n")
    splits = ["--train", corpus / "train", "--dev", dev]
    run(
        *DSTRAIN,
        "prepare",
        "--out",
        out,
        "--src",
        src,
        "--tgt",
        tgt,
        "--vocab-size",
        pieces,
        *splits,
        *flags,
    )


def dstrain_rate(
    recipe: str, data: Path, out: Path, steps: int, warm_up: int, *settings: str
) -> float:
    run(
        *DSTRAIN,
        "train",
        recipe,
        "--data",
        data,
        "--out",
        out,
        f"train.max_steps={steps}",
        f"log.every_steps={warm_up}",
        *settings,
    )
    lines = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    first, *rest = [line for line in lines if "loss" in line]
    print(
        f"dstrain: padding {rest[-1]['padding']:.1%}, utilisation {rest[-1]['utilization']:.0%}, "
        f"{rest[-1]['peak_memory_gb']:.1f} GB"
    )
    return (rest[-1]["tokens"] - first["tokens"]) / sum(
        (line["tokens"] - before["tokens"]) / line["tokens_per_second"]
        for before, line in zip([first, *rest], rest, strict=False)
    )


def hardware() -> str:
    import torch

    from dstrain.hardware import choose_device, device_name, has_native_bf16

    device = choose_device()
    bf16 = "native" if has_native_bf16(device) else "no"
    return (
        f"{device_name(device)}, {torch.get_num_threads()} threads, {bf16} bf16, torch "
        f"{torch.__version__}"
    )
