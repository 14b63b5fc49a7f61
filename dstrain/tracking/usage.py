"""Wall-clock time, device-hours and money, added up over every start of a run."""

import time
from contextlib import suppress
from typing import Any

from dstrain.runs.folder import RunFolder

# A killed job's time is lost from the record for at most this long, plus a step or a validation.
_SAVE_SECONDS = 2.0


class Usage:
    def __init__(
        self, run: RunFolder, record: dict[str, Any], started_at: float, writes: bool
    ) -> None:
        self._run, self._record, self._writes = run, record, writes
        devices, price = (
            record["hardware"]["world_size"],
            record["recipe"]["tracking"]["price_per_device_hour"],
        )
        self._start = time.monotonic() - (time.time() - started_at)
        self._per_hour = {"hours": 1.0, "device_hours": devices, "cost": devices * price}
        earlier = run.read("usage") or {}
        # A run that left nothing may have been replaced by one with other settings.
        is_ours = earlier.get("run") == record["id"]
        self._earlier = earlier if is_ours else dict.fromkeys(self._per_hour, 0.0)
        self._last_save = 0.0

    @property
    def seconds(self) -> float:
        return self.report()["hours"] * 3600

    def report(self) -> dict[str, float]:
        hours = (time.monotonic() - self._start) / 3600
        return {name: self._earlier[name] + hours * rate for name, rate in self._per_hour.items()}

    def lineage(self) -> dict[str, Any]:
        """This run's id, and its usage with that of every run that it descends from."""
        run_id = self._record["id"]
        return {"run": run_id, "usage": self._record["parents"]["usage"] | {run_id: self.report()}}

    def with_ancestors(self) -> dict[str, float]:
        runs = self.lineage()["usage"].values()
        return {f"total_{name}": sum(usage[name] for usage in runs) for name in self._per_hour}

    def save_if_possible(self, ending: str | None = None) -> None:
        """A full disk is for the next checkpoint to report."""
        self._last_save = time.monotonic()
        if self._writes:
            with suppress(OSError):
                when = {"time": time.time(), "ending": ending}
                self._run.write("usage", {"run": self._record["id"], **self.report(), **when})

    def save_now_and_then(self) -> None:
        if time.monotonic() - self._last_save > _SAVE_SECONDS:
            self.save_if_possible()
