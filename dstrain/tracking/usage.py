"""Wall-clock time, device-hours and money, added up over every start of a run."""

import time
from contextlib import suppress

from dstrain.runs import RunFolder

# A killed job's time is lost from the record for at most this long, plus a step or a validation.
_SAVE_SECONDS = 2.0


class Usage:
    def __init__(
        self, run: RunFolder, started_at: float, devices: int, price: float, writes: bool
    ) -> None:
        self._run, self._writes = run, writes
        self._start = time.monotonic() - (time.time() - started_at)
        self._per_hour = {"hours": 1.0, "device_hours": devices, "cost": devices * price}
        self._earlier = run.read("usage") or dict.fromkeys(self._per_hour, 0.0)
        self._last_save = 0.0

    @property
    def seconds(self) -> float:
        return self.report()["hours"] * 3600

    def report(self) -> dict[str, float]:
        hours = (time.monotonic() - self._start) / 3600
        return {name: self._earlier[name] + hours * rate for name, rate in self._per_hour.items()}

    def save_if_possible(self) -> None:
        """A full disk is for the next checkpoint to report."""
        self._last_save = time.monotonic()
        if self._writes:
            with suppress(OSError):
                self._run.write("usage", self.report())

    def save_now_and_then(self) -> None:
        if time.monotonic() - self._last_save > _SAVE_SECONDS:
            self.save_if_possible()
