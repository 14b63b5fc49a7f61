"""What checkpoints and tracking cost a run at default settings, and how true its hours are.

python -m benchmarks overheads DATA WORK [--recipe translate-base] [--minutes 10]
"""

import argparse
import os
import subprocess
import time
from pathlib import Path

import psutil

from benchmarks.common import DSTRAIN
from dstrain.config.schema import CheckpointSettings
from dstrain.runs.folder import RunFolder
from dstrain.runs.records import Summary, UsageRecord
from dstrain.tracking.client import Client
from dstrain.tracking.mirror import INTERVAL_SECONDS
from dstrain.tracking.sender import Sender


def sending_seconds(run: RunFolder, work: Path, lines_each: int) -> float:
    """The processor time of one of the mirror's rounds, each with that many new lines."""
    os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{work.absolute()}/rounds.db"
    client, sender = Client(), Sender(run)
    Summary.remove(run.path)
    sender.send(client)
    line = next(line for line in reversed(run.read_metrics()[0]) if "loss" in line)
    start = time.process_time()
    for _ in range(20):
        for _ in range(lines_each):
            line["step"] += 1
            run.append_metrics(line)
        sender.send(client)
    return (time.process_time() - start) / 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--recipe", default="translate-tiny")
    parser.add_argument("--minutes", type=float, default=3.7)
    options = parser.parse_intermixed_args()
    run = RunFolder(options.work / "run")
    command = [*DSTRAIN, "train", options.recipe, f"--data={options.data}", f"--out={run.path}"]
    command += [f"train.max_minutes={options.minutes}", *options.settings]
    outside = 0.0
    for ending in ("terminate", "kill", "wait"):
        start = time.perf_counter()
        with psutil.Popen(command, stdout=subprocess.DEVNULL) as job:
            if ending != "wait":
                time.sleep(20 * options.minutes)
            getattr(job, ending)()
        outside += time.perf_counter() - start
    summary, recorded = run.result(), 3600 * UsageRecord.read(run.path).hours
    print(f"Over three starts: {recorded:.1f} s recorded, {outside:.1f} s by an outside clock")
    print(f"In the summary: {3600 * summary['hours']:.1f} s")
    # The last checkpoint, which is waited for whole, and the stall of the one before.
    share = summary["checkpoint_seconds"] / (60 * CheckpointSettings().every_minutes)
    print(f"Saving: at most {summary['checkpoint_seconds']:.2f} s, {share:.2%} of its interval")
    lines = len(run.read_metrics()[0]) * INTERVAL_SECONDS / summary["training_seconds"]
    seconds = sending_seconds(run, options.work, max(1, round(lines)))
    print(f"Tracking: {seconds:.3f} s a round, {seconds / INTERVAL_SECONDS:.2%} of its interval")


if __name__ == "__main__":
    main()
