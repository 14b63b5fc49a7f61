"""Times the phases of a step without making the host wait for a GPU."""

import time
from collections import defaultdict
from itertools import pairwise
from typing import Any

import torch


class Stopwatch:
    def __init__(self, device: torch.device) -> None:
        self._on_gpu = device.type == "cuda"
        self._marks: list[tuple[str | None, Any]] = []

    def start(self) -> None:
        self.lap(None)

    def lap(self, name: str | None) -> None:
        """The time since the last mark was spent on `name`."""
        mark: Any = time.perf_counter()
        if self._on_gpu:
            mark = torch.cuda.Event(enable_timing=True)
            mark.record()
        self._marks.append((name, mark))

    def take(self) -> dict[str, float]:
        """Seconds by name, since this was last called."""
        marks, self._marks = self._marks, []
        if marks and self._on_gpu:
            marks[-1][1].synchronize()
        seconds: dict[str, float] = defaultdict(float)
        for (_, start), (name, end) in pairwise(marks):
            if name:
                seconds[name] += start.elapsed_time(end) / 1000 if self._on_gpu else end - start
        return dict(seconds)
