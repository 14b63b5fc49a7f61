"""A signal sets a flag; the work saves and stops at its next boundary."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)


@contextmanager
def on_stop_signals(react: Callable[[int], None]) -> Iterator[None]:
    # Python allows handlers in the main thread only.
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    previous = {
        number: signal.signal(number, lambda received, _: react(received)) for number in numbers
    }
    # A child of `signals_held` gets here the signals that came while it was starting.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def signals_held() -> Iterator[None]:
    """Processes started in this block cannot be killed by a stop signal before they handle it."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class Signals:
    """The reasons to stop that have reached this rank."""

    def __init__(self) -> None:
        self._received: set[int] = set()
        self.deadline = math.inf

    def note(self, number: int) -> None:
        if number == signal.SIGINT and number in self._received:
            raise KeyboardInterrupt
        self._received.add(number)

    @property
    def is_cancelled(self) -> bool:
        return bool(self._received - {signal.SIGUSR1})

    def should_stop(self, has_progressed: bool, seconds_needed: float) -> bool:
        """A warning waits for some progress, or a job could requeue itself for ever."""
        is_warned = bool(self._received) or time.monotonic() + seconds_needed > self.deadline
        return self.is_cancelled or (has_progressed and is_warned)
