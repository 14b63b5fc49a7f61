"""SIGKILL a run at random moments, changing ranks and ZeRO stage; it must end as an unbroken one.

python -m benchmarks soak DATA WORK [--kills 50] [--seed 0]
"""

import argparse
import json
import random
import re
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import psutil

from benchmarks.common import DSTRAIN, metrics, train

SETTINGS = [
    "model.width=32", "model.heads=2", "model.feed_forward_width=64", "model.encoder_layers=1",
    "model.decoder_layers=1", "model.dropout=0", "model.activation=gelu", "optimizer.lr=0.002",
    "optimizer.eps=1e-4", "train.tokens_per_update=1100", "log.every_steps=1",
    "checkpoint.every_steps=3", "valid.every_steps=0", "tracking.mlflow=false",
]  # fmt: skip
MOST_STEPS_A_START = 8


def saved_step(out: Path) -> int:
    return max((int(path.name[5:]) for path in out.glob("checkpoints/step-*")), default=0)


def wait_for(condition: Callable[[], bool], job: psutil.Popen) -> None:
    while not condition():
        assert job.poll() is None, "the run ended by itself"
        time.sleep(0.001)


def start_and_kill(command: list[object], out: Path, rng: random.Random) -> str:
    """Returns the kind of moment that was hit."""
    saved, began, log = saved_step(out), time.time(), out.parent / "start.log"
    moment = rng.choices(["start-up", "step", "save"], [1, 2, 2])[0]
    abandoned = set(out.glob("checkpoints/.*.partial"))

    def is_saving() -> bool:
        return bool(set(out.glob("checkpoints/.*.partial")) - abandoned)

    with log.open("w") as stream, psutil.Popen(list(map(str, command)), stderr=stream) as job:
        if moment == "start-up":
            time.sleep(rng.uniform(0, 3))
        else:
            steps = rng.randint(1, MOST_STEPS_A_START)
            wait_for(
                lambda: sum(line["time"] > began for line in metrics(out)[saved:]) >= steps, job
            )
            if moment == "save":
                wait_for(is_saving, job)
            time.sleep(rng.uniform(0, 0.003 if moment == "save" else 0.02))
        processes = [job, *job.children()]
        # One of them, or the whole machine.
        for victim in rng.choice([processes, [rng.choice(processes)]]):
            victim.kill()
        assert job.wait(60) != 0
        psutil.wait_procs(processes, 60)
    if "Training" in (text := log.read_text()) and moment != "start-up":
        resumed = re.search(r"Resuming from step (\d+)", text)
        assert (int(resumed[1]) if resumed else 0) == saved, "a saved step was lost"
    assert saved_step(out) >= saved
    is_half_saved = is_saving()
    return (
        "during a save" if is_half_saved else "at start-up" if moment == "start-up" else "in steps"
    )


def positions(out: Path) -> dict:
    index = out / "checkpoints" / f"step-{saved_step(out):09d}" / "checkpoint.json"
    return json.loads(index.read_text())["state"]["cursors"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, killed, whole = (
        random.Random(options.seed),
        options.work / "killed",
        options.work / "whole",
    )
    settings = [*SETTINGS, f"train.max_steps={options.kills * MOST_STEPS_A_START}"]
    train("translate-tiny", options.data, whole, "--ds-config=zero0_fp32", *settings)
    moments: Counter[str] = Counter()
    for _ in range(options.kills):
        layout = [
            f"--nproc={rng.choice([1, 1, 2, 2, 3])}",
            f"--ds-config=zero{rng.randrange(4)}_fp32",
        ]
        command = [*DSTRAIN, "train", "translate-tiny", "--data", options.data, "--out", killed]
        moments[start_and_kill([*command, *layout, *settings], killed, rng)] += 1
    print(f"Kills: {dict(moments)}, up to step {saved_step(killed)}")
    train("translate-tiny", options.data, killed, "--ds-config=zero2_fp32", "--nproc=2", *settings)
    pairs = list(zip(metrics(killed), metrics(whole), strict=True))
    assert all((a["step"], a["tokens"]) == (b["step"], b["tokens"]) for a, b in pairs)
    assert positions(killed) == positions(whole)
    worst = max(abs(ours["loss"] - theirs["loss"]) for ours, theirs in pairs)
    print(f"Final loss {pairs[-1][0]['loss']:.7f}, unbroken {pairs[-1][1]['loss']:.7f}")
    print(f"Largest difference at any of {len(pairs)} steps: {worst:.1e}")
    # Another batch would move a step's loss by a hundred times this.
    assert worst < 1e-3


if __name__ == "__main__":
    main()
