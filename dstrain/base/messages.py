"""Progress and notes for the user, on stderr. Silence them through the `dstrain` logger."""

import logging
import re
import sys
from contextlib import suppress
from functools import partial

from tqdm import tqdm


class _AboveBars(logging.Handler):
    """It follows `sys.stderr` when a notebook or a test replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        # A closed terminal must not end a run.
        with suppress(OSError):
            tqdm.write(self.format(record), sys.stderr)


log = logging.getLogger("dstrain")
log.addHandler(_AboveBars())
log.setLevel(logging.INFO)
log.propagate = False

progress_bar = partial(tqdm, leave=False, disable=None)


def printable(text: str) -> str:
    """One line, with nothing that a terminal would obey or an encoder refuse."""
    return re.sub(r"[\0-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]", " ", text)
