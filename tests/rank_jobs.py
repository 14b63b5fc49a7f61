"""Runs many trainings in one set of ranks, since starting a rank costs more than a tiny run."""

import json
import os
import subprocess
import sys
from contextlib import nullcontext

from support import train_tiny
from taping import taped

from dstrain.base.variables import STORE_FILE


def run_on_ranks(count, jobs, folder):
    """Each job holds the arguments of `train_tiny`, and whether it `replays` its steps."""
    (folder / "jobs.json").write_text(json.dumps(jobs, default=str))
    shared = os.environ | {"WORLD_SIZE": str(count), STORE_FILE: str(folder / "store")}
    ranks = [
        subprocess.Popen(
            [sys.executable, __file__, folder / "jobs.json"],
            env=shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)},
            stdin=subprocess.PIPE,
        )
        for rank in range(count)
    ]
    try:
        assert [rank.wait(600) for rank in ranks] == [0] * count
    finally:
        for rank in ranks:
            rank.kill()
            rank.communicate()


if __name__ == "__main__":
    with open(sys.argv[1]) as stream:
        for job in json.load(stream):
            with taped() if job.pop("replays", False) else nullcontext():
                train_tiny(**job)
