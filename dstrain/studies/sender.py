"""A study in MLflow: a parent run, with a child for each preparation and training stage."""

import re
import time
from typing import Any

from dstrain.config.recipe import flatten
from dstrain.data.prepared import PreparedCorpus
from dstrain.studies.control import job_states
from dstrain.studies.folder import Job, Record, StudyFolder
from dstrain.tracking.client import Client
from dstrain.tracking.sender import FOLDER_TAG, Sender

_PARENT_TAG, _REPORT_TAG = "mlflow.parentRunId", "dstrain.report_sent"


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
            client.log(self.parent, [], {"study": record.name}, {FOLDER_TAG: folder.path})
            self._report_sent = self.parent.data.tags.get(_REPORT_TAG)
        states = {state for state, _ in job_states(folder, record).values()}
        for job in record.jobs.values():
            if job.kind in ("prepare", "distil") and job.id not in self._prepared:
                if folder.is_done(job):
                    self._send_preparation(client, record, job)
            elif job.kind == "train" and folder.run(job).is_tracked():
                sender = self._senders.setdefault(job.id, Sender(folder.run(job)))
                sender.send(client, self._tags(record, job))
        self._send_report(client, record)
        statuses = {"running": "RUNNING", "waiting": "RUNNING", "failed": "FAILED"}
        statuses["stopped"] = "KILLED"
        status = next((statuses[state] for state in statuses if state in states), "FINISHED")
        if status != self._status:
            client.set_status(self.parent, status)
            self._status = status

    def _send_report(self, client: Client, record: Record) -> None:
        page = self._folder.path / "report.html"
        if not page.exists() or (written := str(page.stat().st_mtime_ns)) == self._report_sent:
            return
        text, run_id = page.read_text("utf-8"), self.parent.info.run_id
        if client.database is None and not record.sends_text:
            # The corpus is licensed: its sentences leave this machine only if the user asks.
            text = re.sub('<section id="samples">.*</section>', "", text, flags=re.DOTALL)
        client.mlflow.log_text(run_id, text, page.name)
        for kind in ("csv", "md", "tex"):
            client.mlflow.log_artifact(run_id, page.with_suffix(f".{kind}"))
        for plot in page.parent.glob("plots/[!.]*"):
            client.mlflow.log_artifact(run_id, plot, "plots")
        client.log(self.parent, tags={_REPORT_TAG: written})
        self._report_sent = written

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
