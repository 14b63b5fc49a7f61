"""`--nproc`: several ranks on this machine, which start, fail and die together."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from dstrain.base.errors import RanksFailed
from dstrain.base.files import write_json
from dstrain.base.variables import ENDS_WITH_PARENT, STARTED_AT, STORE_FILE
from dstrain.runtime.signals import on_stop_signals, signals_held

_LAUNCHERS = {"deepspeed", "ds", "deepspeed.launcher.launch", "torchrun", "torch.distributed.run"}
# Once a rank has failed, the others get this long to say why and leave.
_GRACE_SECONDS = 5.0
_RESULT_NAME = "result.json"


def run_ranks(arguments: Sequence[str], count: int, started_at: float | None = None) -> Any:
    """Run `dstrain ARGUMENTS` as `count` ranks. Returns what rank 0 hands back, if anything."""
    with tempfile.TemporaryDirectory(prefix="dstrain-") as folder:
        shared = {
            ENDS_WITH_PARENT: "1",
            "WORLD_SIZE": str(count),
            STORE_FILE: str(Path(folder) / "store"),
            STARTED_AT: repr(started_at or time.time()),
        }
        with signals_held():
            ranks = [
                subprocess.Popen(
                    [sys.executable, "-m", "dstrain", *arguments],
                    env=os.environ | shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    # Their own group, so that Ctrl-C reaches each once, through this process.
                    process_group=0,
                )
                for rank in range(count)
            ]

        def forward(number: int) -> None:
            for rank in ranks:
                rank.send_signal(number)

        try:
            with on_stop_signals(forward):
                status = _first_failure(ranks)
        finally:
            for rank in ranks:
                rank.kill()
                rank.communicate()
        if (result := Path(folder, _RESULT_NAME)).exists():
            return json.loads(result.read_text())
    if status:
        raise RanksFailed(status)
    return None


def hand_back(result: Any) -> None:
    """From rank 0 to `run_ranks`, where the result takes the place of the exit status."""
    if STORE_FILE in os.environ and os.environ["RANK"] == "0":
        write_json(Path(os.environ[STORE_FILE]).with_name(_RESULT_NAME), result)


def _first_failure(ranks: list[subprocess.Popen[bytes]]) -> int:
    failure, deadline = 0, float("inf")
    while True:
        statuses = [rank.poll() for rank in ranks]
        if not failure and any(statuses):
            failure, deadline = min(filter(None, statuses)), time.monotonic() + _GRACE_SECONDS
        if None not in statuses or time.monotonic() > deadline:
            return failure
        time.sleep(0.05)


def launcher_seconds() -> float:
    """How long the launchers that started this rank took to do so.

    Their processor time, not their age: a shell that runs `a && b` turns into b, keeping its age.
    """
    seconds = 0.0
    with suppress(psutil.Error):
        for parent in psutil.Process().parents() if "RANK" in os.environ else []:
            if not _LAUNCHERS & {Path(word).name for word in parent.cmdline()[:4]}:
                break
            seconds += sum(parent.cpu_times()[:2])
    return seconds
