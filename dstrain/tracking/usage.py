"""Wall-clock time, device-hours and money, added up over every attempt at a run."""

import time
from contextlib import suppress

from dstrain.runs.folder import RunFolder
from dstrain.runs.records import RunRecord, Spending, Status, UsageRecord

# A killed job's time is lost from the record for at most this long, plus a step or a validation.
_SAVE_SECONDS = 2.0


class Usage:
    def __init__(self, run: RunFolder, record: RunRecord, started_at: float, writes: bool) -> None:
        self._run, self._record, self._writes, self.run_id = run, record, writes, record.id
        self._start = time.monotonic() - (time.time() - started_at)
        earlier = UsageRecord.read(run.path)
        # A run that left nothing may have been replaced by one with other settings.
        self._earlier = earlier if earlier and earlier.run == record.id else Spending.total()
        self._last_save = 0.0

    @property
    def seconds(self) -> float:
        return 3600 * self._earlier.hours + time.monotonic() - self._start

    def spending(self) -> Spending:
        hours = (time.monotonic() - self._start) / 3600
        device_hours = hours * self._record.hardware.world_size
        cost = device_hours * self._record.settings.tracking.price_per_device_hour
        own = Spending(hours=hours, device_hours=device_hours, cost=cost)
        return Spending.total(self._earlier, own)

    def lineage(self) -> dict[str, Spending]:
        """By id, for this run and every run that it descends from."""
        return self._record.parents.usage | {self._record.id: self.spending()}

    def save_if_possible(self, ending: Status | None = None) -> None:
        """A full disk is for the next checkpoint to report."""
        self._last_save = time.monotonic()
        if self._writes:
            spent = self.spending().as_dict()
            record = UsageRecord(run=self._record.id, time=time.time(), ending=ending, **spent)
            with suppress(OSError):
                record.write(self._run.path)

    def save_now_and_then(self) -> None:
        if time.monotonic() - self._last_save > _SAVE_SECONDS:
            self.save_if_possible()
