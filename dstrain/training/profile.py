"""`train --profile`: a trace of a few steps, and a table of where their time goes."""

import os
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from tabulate import tabulate
from torch.autograd.profiler_util import FunctionEvent
from torch.profiler import DeviceType, ProfilerActivity, profile, schedule

from dstrain.base.files import staged
from dstrain.base.messages import log
from dstrain.runtime.ranks import Ranks

# The first steps compile kernels and touch fresh memory.
_SKIPPED_STEPS, _TRACED_STEPS = 5, 3
_STEP, _UPDATE = "ProfilerStep", "Optimizer.step"
# By the name of a torch operation or of a GPU kernel; the first match counts.
_KINDS = {
    "communication": r"nccl|gloo|c10d",
    "attention": r"attention|attn|flash|fmha",
    "matrix products": r"::(b|add|baddb)?mm_?$|gemm|nvjet|cutlass",
    "norms": r"layer_?norm",
    "copies and gathers": r"copy|memcpy|index|gather|scatter|::cat|stack|fill|zero|embedding",
    "other arithmetic": r"^aten::|kernel|triton",
    "Python and waiting": r"",
}


@contextmanager
def profiling(folder: Path | None, ranks: Ranks) -> Iterator[Callable[[], None]]:
    """Yields what to call after each step. With no folder, that does nothing."""
    if folder is None:
        yield lambda: None
        return
    traces = []

    def finish(profiler: profile) -> None:
        traces.append(path := folder / f"rank-{ranks.rank}.json")
        folder.mkdir(exist_ok=True)
        with staged(path) as staging:
            profiler.export_chrome_trace(str(staging))
        if ranks.is_first:
            table = summarise(profiler.events() or [], ranks.device)
            log.info("Where a step's time goes on rank 0:\n%s\nThe trace is %s.", table, path)

    activities = [ProfilerActivity.CPU] + [ProfilerActivity.CUDA] * (ranks.device.type == "cuda")
    steps = schedule(wait=_SKIPPED_STEPS - 1, warmup=1, active=_TRACED_STEPS, repeat=1)
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    warnings.filterwarnings("ignore", ".*Profiler clears events")
    with profile(activities=activities, schedule=steps, on_trace_ready=finish) as profiler:
        yield profiler.step
    if not traces and ranks.is_first:
        log.warning("No profile: it needs more than %d steps.", _SKIPPED_STEPS)


def summarise(events: list[FunctionEvent], device: torch.device) -> str:
    steps = [
        event
        for event in events
        if event.name.startswith(_STEP) and event.device_type == DeviceType.CPU
    ]
    wall = sum(event.cpu_time_total for event in steps)
    kinds: Counter[str] = Counter()
    for event in events:
        if device.type == "cuda":
            for kernel in event.kernels:
                kinds[_kind(kernel.name, event)] += kernel.duration
        elif event.thread == steps[0].thread:
            kinds[_kind(event.name, event)] += event.self_cpu_time_total
    if device.type == "cuda":
        kinds["idle GPU"] = max(0, wall - kinds.total())
    rows = [
        (kind, microseconds / len(steps) / 1000, f"{microseconds / wall:.0%}")
        for kind, microseconds in [*kinds.most_common(), ("the whole step", wall)]
    ]
    return tabulate(rows, ["", "ms", "share"], floatfmt=".1f")


def _kind(name: str, event: FunctionEvent | None) -> str:
    kind = next(kind for kind, pattern in _KINDS.items() if re.search(pattern, name, re.I))
    while event and kind != "communication":
        if event.name.startswith(_UPDATE):
            return "optimiser"
        event = event.cpu_parent
    return kind
