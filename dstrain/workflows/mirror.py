"""`dstrain mirror`: the one process that copies run folders to MLflow."""

import time
from pathlib import Path

from dstrain.errors import RunError, UserError
from dstrain.files import Paths, as_list
from dstrain.messages import log
from dstrain.runs import find_runs
from dstrain.tracking.client import Client, describe_problem
from dstrain.tracking.mirror import INTERVAL_SECONDS
from dstrain.tracking.sender import Sender


def mirror(folders: Paths, *, watch: bool = False) -> int:
    """Send the runs in and below `folders`, and return how many; with `watch`, never stop."""
    senders: dict[Path, Sender] = {}
    client, problems = Client() if watch else None, set()
    while True:
        runs = [run for folder in as_list(folders) for run in find_runs(Path(folder))]
        if not runs and not watch:
            raise UserError(f"There is no run in {', '.join(map(str, as_list(folders)))}.")
        wanted = [run for run in runs if run.is_tracked()]
        for run in wanted:
            try:
                client = client or Client()
                senders.setdefault(run.path, Sender(run)).send(client)
            except Exception as error:  # A watcher outlasts any fault of MLflow or of one run.
                message = f"Cannot send {run.path} to MLflow ({describe_problem(error)})."
                if not watch:
                    raise RunError(f"{message} Check MLFLOW_TRACKING_URI.") from error
                if message not in problems:
                    log.warning("%s dstrain keeps trying.", message)
                problems.add(message)
        if not watch:
            return len(wanted)
        time.sleep(INTERVAL_SECONDS)
