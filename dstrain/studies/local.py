"""Running a study's jobs side by side, on this machine or in the allocation that it is in."""

import os
import signal
import subprocess
import time
from collections.abc import Container
from typing import NamedTuple

from dstrain.base.errors import Interrupted
from dstrain.base.messages import log
from dstrain.base.variables import (
    ENDS_WITH_PARENT,
    MIRRORED_ELSEWHERE,
    NATIVE_ONLY,
    SHARES_ALLOCATION,
)
from dstrain.cluster.slots import Slot, Slots
from dstrain.runtime.signals import Signals, on_stop_signals
from dstrain.studies.folder import HEARTBEAT_SECONDS, Job, Record, StudyFolder

_FOR_STAGES = dict.fromkeys(
    [ENDS_WITH_PARENT, MIRRORED_ELSEWHERE, NATIVE_ONLY, SHARES_ALLOCATION], "1"
)
# Beside GPU stages, which leave most cores idle.
_CPU_JOBS = 2


class _Running(NamedTuple):
    process: subprocess.Popen[bytes]
    slots: list[Slot]


class LocalRunner:
    def __init__(
        self,
        folder: StudyFolder,
        record: Record,
        kinds: Container[str] | None = None,
        at_once: int | None = None,
    ) -> None:
        self._folder, self._record = folder, record
        self._slots, self._at_once = slots_for(record, at_once), at_once
        self._done = {job.id for job in record.jobs.values() if folder.is_done(job)}
        self._running: dict[str, _Running] = {}
        self._is_stopping = False
        # The longest chain goes first, so that no device idles at the end.
        heights = dict.fromkeys(record.jobs, 0)
        for job in reversed(record.jobs.values()):
            for parent in job.after:
                heights[parent] = max(heights[parent], heights[job.id] + 1)
        wanted = [job for job in record.jobs.values() if kinds is None or job.kind in kinds]
        self._order = sorted(wanted, key=lambda job: -heights[job.id])

    def run(self) -> None:
        signals = Signals()
        try:
            with on_stop_signals(signals.note):
                has_news = True
                while has_news or self._running:
                    if signals.should_stop(True, 0):
                        self._stop()
                    if has_news and not self._is_stopping:
                        self._start_ready()
                    if has_news or time.time() - self._record.runner.seen > HEARTBEAT_SECONDS:
                        self._record.runner.seen = time.time()
                        self._record.write(self._folder.path)
                    time.sleep(0.05)
                    has_news = self._collect_ended()
        finally:
            for running in self._running.values():
                running.process.kill()
                running.process.communicate()
        if self._is_stopping:
            raise Interrupted("The study was stopped. The same command continues it.")

    def _stop(self) -> None:
        if not self._is_stopping:
            self._is_stopping = True
            for process, _ in self._running.values():
                # srun passes this one on, but answers SIGTERM by killing its tasks.
                process.send_signal(signal.SIGUSR1)

    def _start_ready(self) -> None:
        for job in self._order:
            if job.state != "waiting" or job.id in self._done or not self._done >= set(job.after):
                continue
            hosts, each, ranks = self._shape(job)
            if not self._slots.could_give(hosts, each):
                self._note(job, "unsupported", f"It needs {job.needs}, which is more than is here.")
                continue
            has_room = each or sum(not slots for _, slots in self._running.values()) < _CPU_JOBS
            has_room = has_room and len(self._running) != self._at_once
            if has_room and (slots := self._slots.take(hosts, each)) is not None:
                self._start(job, slots, ranks)

    def _shape(self, job: Job) -> tuple[int, int, int]:
        """Hosts, slots on each, and ranks on each."""
        slots, (unit, amount) = self._slots, job.needs
        if unit == "node":
            return amount, slots.per_host, slots.per_host if slots.has_gpus else 1
        return (1, int(not slots.has_gpus), 1) if unit == "cpu" else (1, amount, amount)

    def _start(self, job: Job, slots: list[Slot], ranks: int) -> None:
        words, environment = self._slots.launch(job.arguments, slots, ranks)
        if job.needs.unit == "cpu":
            environment["CUDA_VISIBLE_DEVICES"] = ""
        with self._folder.log(job).open("ab") as output:
            process = subprocess.Popen(
                words,
                env=os.environ | _FOR_STAGES | environment,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                # Its own group, so that Ctrl-C reaches it once, through this process.
                process_group=0,
            )
        self._running[job.id] = _Running(process, slots)
        self._note(job, "running")

    def _collect_ended(self) -> bool:
        ended = [key for key, (process, _) in self._running.items() if process.poll() is not None]
        for key in ended:
            job, (process, slots) = self._record.jobs[key], self._running.pop(key)
            process.communicate()
            self._slots.give_back(slots)
            # On NFS, another node's result may take a minute to show.
            if process.returncode == 0 or self._folder.is_done(job):
                self._done.add(key)
                self._note(job, "done")
            elif self._is_stopping or process.returncode == Interrupted.exit_status:
                self._note(job, "stopped")
            else:
                self._note(job, *self._folder.failure(job))
        # A stage stops by itself when the allocation's time is nearly up.
        if any(self._record.jobs[key].state == "stopped" for key in ended):
            self._stop()
        return bool(ended)

    def _note(self, job: Job, state: str, reason: str = "") -> None:
        job.state, job.reason = state, reason
        progress = f"[{len(self._done)}/{len(self._record.jobs)}]"
        log.info("%s %s: %s%s", progress, job.name, state, f" ({reason})" * bool(reason))


def slots_for(record: Record, at_once: int | None = None) -> Slots:
    """The same for every attempt at a study, so that its timings compare."""
    compared = {run for system in record.systems for run, _ in system.jobs}
    widest = max(job.needs.amount for job in record.jobs.values())
    useful = max(widest, sum(record.jobs[run].needs.amount for run in compared))
    return Slots(min(useful, at_once * widest) if at_once else useful)
