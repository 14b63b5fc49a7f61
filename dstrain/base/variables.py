"""The environment variables that are dstrain's own."""

import os
from contextlib import suppress

from dstrain.base.errors import UserError

# How long ranks wait for each other at the start.
START_SECONDS = "DSTRAIN_START_SECONDS"
# How long a job may stand still before it is ended.
STALL_SECONDS = "DSTRAIN_STALL_SECONDS"
# URLs of corpora with their passwords, one a line, for commands that name them without.
DATA_URLS = "DSTRAIN_DATA_URLS"

# Set by `--nproc` for its ranks.
STORE_FILE = "DSTRAIN_STORE_FILE"
STARTED_AT = "DSTRAIN_STARTED_AT"
ENDS_WITH_PARENT = "DSTRAIN_ENDS_WITH_PARENT"
# Set by a study for its stages.
SLOTS = "DSTRAIN_SLOTS"
NATIVE_ONLY = "DSTRAIN_NATIVE_ONLY"
MIRRORED_ELSEWHERE = "DSTRAIN_MIRRORED_ELSEWHERE"
SHARES_ALLOCATION = "DSTRAIN_SHARES_ALLOCATION"


def seconds_from(variable: str) -> float:
    with suppress(ValueError):
        if 0 < (seconds := float(os.environ.get(variable, 300))) < 1e7:
            return seconds
    raise UserError(f"{variable} must be a number of seconds above 0.")
