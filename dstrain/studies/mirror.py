"""`dstrain mirror`: the one process that copies runs and studies to MLflow."""

import time
from contextlib import closing
from pathlib import Path

from dstrain.base.errors import RunError, UserError
from dstrain.base.files import Paths, as_list
from dstrain.base.messages import log
from dstrain.runs.folder import RunFolder
from dstrain.studies.folder import find_results
from dstrain.studies.sender import StudySender
from dstrain.tracking.client import Client, DeletedExperiment, describe_problem
from dstrain.tracking.mirror import INTERVAL_SECONDS
from dstrain.tracking.sender import Sender


def mirror(folders: Paths, *, watch: bool = False) -> int:
    """Send the runs and studies in and below `folders`, and count them; `watch` never stops."""
    senders: dict[Path, Sender | StudySender] = {}
    problems = set()
    with closing(Client()) as client:
        if watch and client.database:
            _ = client.mlflow  # Creates the database, which a server may be waiting for.
        while True:
            if not (found := find_results(folders)) and not watch:
                raise UserError(f"There is no run in {', '.join(map(str, as_list(folders)))}.")
            sent = 0
            for each in found:
                try:
                    if each.is_tracked():
                        sender = Sender(each) if isinstance(each, RunFolder) else StudySender(each)
                        senders.setdefault(each.path, sender).send(client)
                        sent += 1
                except Exception as error:  # A watcher outlasts any fault of MLflow or of one run.
                    message = f"Cannot send {each.path} to MLflow ({describe_problem(error)})."
                    if not watch and not isinstance(error, DeletedExperiment):
                        raise RunError(f"{message} Check MLFLOW_TRACKING_URI.") from error
                    if message not in problems:
                        log.warning("%s%s", message, " dstrain keeps trying." * watch)
                    problems.add(message)
            if not watch:
                return sent
            time.sleep(INTERVAL_SECONDS)
