"""Progress and notes for the user, on stderr. Silence them through the `dstrain` logger."""

import logging
import re
import sys

from tqdm import tqdm


class _AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stderr)


log = logging.getLogger("dstrain")
log.addHandler(_AboveProgressBars())
log.setLevel(logging.INFO)
log.propagate = False


def printable(text: str) -> str:
    """One line, with nothing that a terminal would obey or an encoder refuse."""
    return re.sub(r"[\0-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]", " ", text)
