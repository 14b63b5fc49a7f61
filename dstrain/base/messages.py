"""Progress and notes for the user, on stderr. Silence them through the `dstrain` logger."""

import logging
import re
from functools import partial

from tqdm.contrib.logging import tqdm_logging_redirect

log = logging.getLogger("dstrain")
# Unlike a StreamHandler, this kind follows `sys.stderr` when a notebook or a test replaces it.
log.addHandler(type(logging.lastResort or logging.StreamHandler())())
log.setLevel(logging.INFO)
log.propagate = False

# A context manager that takes tqdm's arguments. While it is open, messages go above the bar.
progress_bar = partial(tqdm_logging_redirect, loggers=[log], leave=False, disable=None)


def printable(text: str) -> str:
    """One line, with nothing that a terminal would obey or an encoder refuse."""
    return re.sub(r"[\0-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]", " ", text)
