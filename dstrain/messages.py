"""Progress and notes for the user, on stderr. Silence them through the `dstrain` logger."""

import logging
import sys

from tqdm import tqdm


class _AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stderr)


log = logging.getLogger("dstrain")
log.addHandler(_AboveProgressBars())
log.setLevel(logging.INFO)
log.propagate = False
