"""What a command that runs on several ranks does around its own work."""

import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import TYPE_CHECKING

from dstrain.base.errors import Interrupted, RunError, UserError
from dstrain.base.messages import log
from dstrain.base.variables import STALL_SECONDS, seconds_from
from dstrain.cluster import slurm
from dstrain.runtime.signals import Signals, on_stop_signals

if TYPE_CHECKING:
    from dstrain.runtime.ranks import Ranks

MAX_NPROC = 256
# What a rank sets for its hardware must not reach the jobs that its caller starts later.
_SET_BY_RANKS = {"GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME", "LOCAL_RANK", "DS_ACCELERATOR"}
_LOST_PEER = re.compile("Connection (closed|reset) by peer|Broken pipe|remote process exited")


def starts_ranks(nproc: int | None) -> bool:
    """Whether this process is to start the ranks, rather than be one."""
    slurm.adopt_srun_environment()
    if nproc is not None and not 1 <= nproc <= MAX_NPROC:
        raise UserError(f"--nproc must be from 1 to {MAX_NPROC}.")
    if (nproc or 1) > 1 and "RANK" in os.environ:
        raise UserError("A launcher has already started the ranks. Remove --nproc.")
    return (nproc or 1) > 1


@contextmanager
def as_rank() -> Iterator[tuple["Ranks", Signals]]:
    """Join the job, watch it for hangs, and requeue it if a warning interrupts the block."""
    if os.environ.get("RANK", "0") != "0":
        log.setLevel(logging.ERROR)
    signals, stall_seconds = Signals(), seconds_from(STALL_SECONDS)
    # DeepSpeed prints its notes to stdout, which is for results.
    with on_stop_signals(signals.note), redirect_stdout(sys.stderr), ExitStack() as cleanup:
        for name in _SET_BY_RANKS - os.environ.keys():
            cleanup.callback(os.environ.pop, name, None)
        # These import torch, which a mistake in the arguments should not wait for.
        from dstrain.runtime.joining import join_ranks
        from dstrain.runtime.watchdog import ending_if_unmet, watching

        with ending_if_unmet():
            ranks = join_ranks()
        if ranks.is_first:
            signals.deadline = slurm.deadline()
        try:
            with watching(ranks, stall_seconds):
                yield ranks, signals
        except Interrupted as stop:
            is_cancelled = any(ranks.gather(signals.is_cancelled))
            with ranks.together():
                if ranks.is_first:
                    slurm.requeue(is_cancelled, stop)
            raise
        except RuntimeError as error:
            if ranks.size == 1 or not _LOST_PEER.search(str(error)):
                raise
            raise RunError(
                f"Rank {ranks.rank} has lost another rank, which failed or was killed. "
                "The same command resumes."
            ) from error
