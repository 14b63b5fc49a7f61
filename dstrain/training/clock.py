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
    def __init__(self, recipe: Recipe, usage: Usage, totals: dict[str, float]) -> None:
        self._usage, self._totals = usage, totals
        self._budget = 60 * (recipe.train.max_minutes or math.inf)
        self._save_interval = 60 * recipe.checkpoint.every_minutes or math.inf
        self._closing_validations = 2 if recipe.average.final else 1
        self._last_save = time.monotonic()
        self._last_seconds: dict[str, float] = {}

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        seconds, total = time.monotonic() - start, f"{activity}_seconds"
        self._totals[total] = self._totals.get(total, 0) + seconds
        self._last_seconds[activity] = seconds
        if activity == "save":
            self._last_save = time.monotonic()

    def is_save_due(self) -> bool:
        return time.monotonic() - self._last_save >= self._save_interval

    def seconds_to_stop(self) -> float:
        """At worst, until the next chance to stop and then through a save."""
        longest = sum(self._last_seconds.get(name, 0.0) for name in ("step", "validation"))
        return _SAFETY * longest + self._saving_seconds() + _EXIT_SECONDS

    def _saving_seconds(self) -> float:
        # What is timed is the stall. Flushing to disk, which the last save waits for, takes longer.
        return 3 * self._last_seconds.get("save", self._last_seconds.get("step", 0.0))

    def seconds_left(self) -> float:
        return self._budget - self._usage.seconds

    def seconds_for_validation(self) -> float:
        """What is left once the last save and the exit are provided for."""
        return self.seconds_left() - self._saving_seconds() - _EXIT_SECONDS

    def spent(self, dev_size_in_updates: float) -> float:
        """The fraction of the time for training that is gone, with the ending set aside."""
        step = self._last_seconds.get("step", 0.0)
        validation = _SAFETY * self._last_seconds.get("validation", step * dev_size_in_updates)
        validation *= self._closing_validations
        # A short run keeps most of its time for training, and may then end without a dev BLEU.
        left = self.seconds_for_validation() - min(validation, self._budget / 3) - step
        elapsed = self._usage.seconds
        return elapsed / (elapsed + left) if left > 0 else 1.0
