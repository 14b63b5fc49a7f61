"""Decisions that depend on the time. Only rank 0's are used, or the ranks would drift apart."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from dstrain.config.schema import Recipe
from dstrain.tracking.usage import Usage

# Writing the summary, the last call to MLflow, and Python's own exit.
_EXIT_SECONDS = 3.0
_SAFETY = 1.25


class Clock:
    def __init__(self, recipe: Recipe, usage: Usage) -> None:
        self._usage = usage
        self._budget = 60 * (recipe.train.max_minutes or math.inf)
        self._save_interval = 60 * recipe.checkpoint.every_minutes or math.inf
        self._last_save = time.monotonic()
        self.last_seconds: dict[str, float] = {}

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        self.last_seconds[activity] = time.monotonic() - start
        if activity == "save":
            self._last_save = time.monotonic()

    def is_save_due(self) -> bool:
        return time.monotonic() - self._last_save >= self._save_interval

    def seconds_left(self) -> float:
        return self._budget - self._usage.seconds

    def seconds_for_validation(self) -> float:
        """What is left once the last save and the exit are provided for."""
        step = self.last_seconds.get("step", 0.0)
        saving = _SAFETY * self.last_seconds.get("save", 2 * step)
        return self.seconds_left() - saving - _EXIT_SECONDS

    def spent(self, dev_size_in_updates: float) -> float:
        """The fraction of the time for training that is gone, with the ending set aside."""
        step = self.last_seconds.get("step", 0.0)
        validation = _SAFETY * self.last_seconds.get("validation", step * dev_size_in_updates)
        # A short run keeps most of its time for training, and may then end without a dev BLEU.
        left = self.seconds_for_validation() - min(validation, self._budget / 3) - step
        elapsed = self._usage.seconds
        return elapsed / (elapsed + left) if left > 0 else 1.0
