"""Signs that a rank is getting on with its work. The watchdog reads them."""

from collections.abc import Iterator
from contextlib import contextmanager


class Progress:
    def __init__(self) -> None:
        self.notes = 0
        self.is_unhurried = False

    def note(self) -> None:
        self.notes += 1

    @contextmanager
    def unhurried(self) -> Iterator[None]:
        """For work that may rightly be long and silent, such as a cold compile."""
        before, self.is_unhurried = self.is_unhurried, True
        try:
            yield
        finally:
            self.is_unhurried = before
            self.note()
