"""The environment variables that are dstrain's own."""

# How long ranks wait for each other at the start.
START_SECONDS = "DSTRAIN_START_SECONDS"

# Set by `--nproc` for its ranks.
STORE_FILE = "DSTRAIN_STORE_FILE"
STARTED_AT = "DSTRAIN_STARTED_AT"
