"""A signal sets a flag; the loop saves at the next step boundary."""

import signal
import threading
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
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def stop_requests() -> Iterator[Callable[[], bool]]:
    """Yields a function that says whether a stop signal has come. A second Ctrl-C stops at once."""
    received: list[int] = []

    def note(number: int) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    with on_stop_signals(note):
        yield lambda: bool(received)
