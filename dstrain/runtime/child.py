"""What a dstrain process does first when another has started it. This imports nothing heavy."""

import os
import sys
import threading

from dstrain.base.variables import ENDS_WITH_PARENT, SLOTS


def obey_parent() -> None:
    if slots := os.environ.pop(SLOTS, None):
        indices, _, total = slots.partition("/")
        _keep_to(list(map(int, indices.split(","))), int(total))
    if os.environ.pop(ENDS_WITH_PARENT, None):
        threading.Thread(target=_end_with_parent, daemon=True).start()


def _keep_to(indices: list[int], total: int) -> None:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = list(map(str, range(total))) if visible is None else visible.split(",")
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpus[at] for at in indices if at < len(gpus))
    if sys.platform == "linux":
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, [core for at in indices for core in cores[at::total]] or cores)


def _end_with_parent() -> None:
    """Even if it is killed, its end of the pipe closes."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)
