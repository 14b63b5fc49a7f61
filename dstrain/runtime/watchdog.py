"""Ends a job that stands still, and names the rank that the others are waiting for.

Ranks leave heartbeats in the rendezvous store. Time is counted in ticks of this thread, so a job
that the scheduler suspends is not taken for a hung one.
"""

import json
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from dstrain.base.errors import end_process
from dstrain.base.variables import STALL_SECONDS, START_SECONDS, seconds_from
from dstrain.runtime.ranks import Ranks
from dstrain.runtime.torch_private import collectives_entered, default_store

_TICKS = 10
_CONNECTING_SECONDS = 300
# Start-up and a cold compile get this many times as long.
_UNHURRIED_FACTOR = 12


class Heartbeat(NamedTuple):
    beats: int
    notes: int
    collectives: int


def suspects(earlier: Sequence[Heartbeat], now: Sequence[Heartbeat]) -> list[int] | None:
    """Those that have fallen silent, or else are behind. None if any rank is still working."""
    ranks = range(len(now))
    if silent := [rank for rank in ranks if now[rank].beats == earlier[rank].beats]:
        return silent
    if any(now[rank].notes != earlier[rank].notes for rank in ranks):
        return None
    # A rank that waits has entered a collective which the awaited one has not.
    fewest = min(heartbeat.collectives for heartbeat in now)
    return [rank for rank in ranks if now[rank].collectives == fewest]


class _Watchdog:
    def __init__(self, ranks: Ranks, seconds: float) -> None:
        self._ranks, self._seconds = ranks, seconds
        self.ended = threading.Event()
        self._store = default_store().clone()
        self._idle_ticks = self._notes = 0
        self._readings: list[list[Heartbeat]] = []
        self._beat(0)

    def exchange(self) -> None:
        """In a thread of its own, since a store whose host has frozen blocks it."""
        keys, beats = [f"dstrain/heartbeat/{rank}" for rank in range(self._ranks.size)], 0
        with suppress(RuntimeError):
            while not self.ended.wait(self._seconds / _TICKS):
                self._beat(beats := beats + 1)
                if self._idle_ticks:
                    reading = [Heartbeat(*json.loads(raw)) for raw in self._store.multi_get(keys)]
                    self._readings = [*self._readings[-_TICKS // 2 :], reading]

    def _beat(self, beats: int) -> None:
        heartbeat = Heartbeat(beats, self._notes, collectives_entered())
        self._store.set(f"dstrain/heartbeat/{self._ranks.rank}", json.dumps(heartbeat))

    def watch(self) -> None:
        progress, last_notes = self._ranks.progress, -1
        last_reading, unanswered = self._readings, 0
        while not self.ended.wait(self._seconds / _TICKS):
            if progress.notes != last_notes:
                last_notes, self._idle_ticks, self._readings = progress.notes, 0, []
                self._notes += 1
                continue
            self._idle_ticks += 1
            self._notes += progress.is_unhurried and self._idle_ticks < _UNHURRIED_FACTOR * _TICKS
            readings = self._readings
            unanswered = unanswered + 1 if readings is last_reading else 0
            last_reading = readings
            if self._idle_ticks < _TICKS:
                continue
            if unanswered >= _TICKS // 2:
                self._end_job([0])  # It hosts the store.
            if len(readings) > _TICKS // 2 and (found := suspects(readings[0], readings[-1])):
                self._end_job(found)

    def _end_job(self, culprits: list[int]) -> None:
        ranks = self._ranks
        others = sorted(set(range(ranks.size)) - set(culprits))
        names = ", ".join(f"{rank} (on {ranks.hosts[rank]})" for rank in culprits[:8])
        problem = f"Rank {names} has not answered" if others else "No rank has made progress"
        # One rank speaks; the others follow only if its exit does not end them.
        if ranks.rank != min(others, default=0):
            time.sleep(3 * self._seconds / _TICKS)
        end_process(
            f"{problem} for {self._seconds:g} s. The same command resumes from the last "
            f"checkpoint. If the wait was in order, raise {STALL_SECONDS}."
        )


@contextmanager
def ending_if_unmet() -> Iterator[None]:
    """For joining, when there are no heartbeats yet."""
    message = (
        "The ranks met, but could not connect to each other. Check the network between the "
        "nodes, and GLOO_SOCKET_IFNAME."
    )
    timer = threading.Timer(
        seconds_from(START_SECONDS) + _CONNECTING_SECONDS, end_process, [message]
    )
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


@contextmanager
def watching(ranks: Ranks, seconds: float) -> Iterator[None]:
    if ranks.size == 1:
        yield
        return
    watchdog = _Watchdog(ranks, seconds)
    for work in (watchdog.exchange, watchdog.watch):
        threading.Thread(target=work, name="dstrain-watchdog", daemon=True).start()
    try:
        yield
    finally:
        watchdog.ended.set()
