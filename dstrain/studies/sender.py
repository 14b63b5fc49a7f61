"""A study in MLflow: a parent run, with a child for each preparation and training stage."""

import time
from typing import Any

from dstrain.config.recipe import flatten
from dstrain.data.prepared import PreparedCorpus
from dstrain.studies.control import job_states
from dstrain.studies.folder import Job, Record, StudyFolder
from dstrain.tracking.client import Client
from dstrain.tracking.sender import Sender

_PARENT_TAG = "mlflow.parentRunId"


class StudySender:
    def __init__(self, folder: StudyFolder) -> None:
        self._folder = folder
        self.parent: Any = None
        self._status = ""
        self._senders: dict[str, Sender] = {}
        self._prepared: set[str] = set()

    def send(self, client: Client) -> None:
        folder, record = self._folder, self._folder.read()
        if record.experiment is None:
            return
        if self.parent is None:
            self.parent = client.open_run(record.experiment, record.id, record.name, folder.path)
            client.log(self.parent, [], {"study": record.name}, {"dstrain.folder": folder.path})
        states = {state for state, _ in job_states(folder, record).values()}
        for job in record.jobs.values():
            if job.kind == "prepare" and job.id not in self._prepared and folder.is_done(job):
                self._send_preparation(client, record, job)
            elif job.kind == "train" and folder.run(job).is_tracked():
                sender = self._senders.setdefault(job.id, Sender(folder.run(job)))
                sender.send(client, self._tags(record, job))
        statuses = {"running": "RUNNING", "waiting": "RUNNING", "failed": "FAILED"}
        statuses["stopped"] = "KILLED"
        status = next((statuses[state] for state in statuses if state in states), "FINISHED")
        if status != self._status:
            client.set_status(self.parent, status)
            self._status = status

    def _tags(self, record: Record, job: Job) -> dict[str, str]:
        systems = [each.name for each in record.systems if any(job.id in x for x in each.jobs)]
        return {
            _PARENT_TAG: self.parent.info.run_id,
            "mlflow.runName": job.name,
            "study": record.name,
            "system": ", ".join(systems),
            "lineage": " > ".join(each.name for each in (*record.ancestors(job), job)),
        }

    def _send_preparation(self, client: Client, record: Record, job: Job) -> None:
        assert record.experiment is not None
        identity, path = f"{record.id}-{job.id}", self._folder.path
        run = client.open_run(record.experiment, identity, job.name, path)
        if run.info.status != "FINISHED":
            manifest = PreparedCorpus(path / job.folder).manifest
            sizes = [
                (f"sentences/{name}", split.sentences, time.time(), 0)
                for name, split in manifest.splits.items()
            ]
            client.log(run, sizes, flatten(manifest.settings, "prepare."), self._tags(record, job))
            client.set_status(run, "FINISHED")
        self._prepared.add(job.id)
