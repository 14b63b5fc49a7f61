"""Copies a run folder to MLflow from a thread, so that a slow or dead server costs no time.

What has been sent is noted on the MLflow run itself, so any later start sends what was missed.
"""

import logging
import os
import threading
import time
from typing import Any

from filelock import FileLock

from dstrain.config.recipe import flatten
from dstrain.files import staged
from dstrain.messages import log
from dstrain.runs import RunFolder
from dstrain.tracking.address import SQLITE, database_file, tracking_uri

_INTERVAL_SECONDS = 5.0
# How long the end of a run waits: a local database always answers, a server may never.
_LOCAL_WAIT_SECONDS, _SERVER_WAIT_SECONDS = 120.0, 10.0
_ID_TAG = "dstrain.id"
_SENT_TAGS = ("dstrain.last_validation_step", "dstrain.last_training_step")
_MLFLOW_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}


class Mirror:
    def __init__(self, run: RunFolder) -> None:
        self._run, self._uri = run, tracking_uri()
        self._client: Any = None
        self._run_id: str | None = None
        self._offset = 0
        self._last_steps: dict[str, int] = {}
        self._final_status: str | None = None
        self._problem: str | None = None
        self._is_complete = False
        self._closing = threading.Event()
        self._thread = threading.Thread(
            target=self._keep_sending, name="dstrain-mlflow", daemon=True
        )
        self._thread.start()

    def close(self, status: str, seconds_left: float = float("inf")) -> None:
        """Send the rest, and end the MLflow run as FINISHED, KILLED or FAILED."""
        self._final_status = status
        self._closing.set()
        is_local = self._uri.startswith(SQLITE)
        self._thread.join(
            _LOCAL_WAIT_SECONDS if is_local else min(_SERVER_WAIT_SECONDS, max(seconds_left, 1.0))
        )
        if not self._is_complete:
            log.warning(
                "MLflow lacks part of this run (%s). The run folder has it all; "
                "the same command sends it later.",
                self._problem or "no answer",
            )

    def _keep_sending(self) -> None:
        while True:
            status = self._final_status
            try:
                self._send(status)
                self._is_complete = status is not None
            except Exception as error:  # Whatever MLflow raises, training goes on.
                # Its messages quote the URI, which may hold a password.
                problem = getattr(error, "error_code", None) or type(error).__name__
                if self._problem is None and status is None:
                    log.warning(
                        "Cannot write to MLflow (%s). Training goes on; dstrain keeps trying.",
                        problem,
                    )
                self._problem = problem
            if status is not None:
                return
            self._closing.wait(_INTERVAL_SECONDS)

    def _send(self, status: str | None) -> None:
        self._client = self._client or _connect(self._uri)
        self._run_id = self._run_id or self._open_run()
        self._send_new_lines()
        if status is not None:
            self._finish(status)

    def _send_new_lines(self) -> None:
        from mlflow.entities import Metric, RunTag

        lines, offset = self._run.read_metrics(self._offset)
        metrics, last_steps = [], dict(self._last_steps)
        for line in lines:
            step, moment = line.pop("step"), int(1000 * line.pop("time"))
            tag = _SENT_TAGS["loss" in line]
            # A resumed run takes some steps again, and MLflow would keep both values.
            if step > last_steps[tag]:
                last_steps[tag] = step
                metrics += [
                    Metric(name, value, moment, step)
                    for name, value in line.items()
                    if value is not None
                ]
        if metrics:
            tags = [RunTag(tag, str(step)) for tag, step in last_steps.items()]
            self._client.log_batch(self._run_id, metrics, tags=tags)
        self._last_steps, self._offset = last_steps, offset

    def _finish(self, status: str) -> None:
        from mlflow.entities import Metric

        if summary := self._run.read("summary"):
            numbers = {
                name: value
                for name, value in summary.items()
                if isinstance(value, int | float) and name != "format"
            }
            now = int(1000 * time.time())
            final = [
                Metric(f"final/{name}", value, now, summary["steps"])
                for name, value in numbers.items()
            ]
            self._client.log_batch(self._run_id, final)
        self._client.set_terminated(self._run_id, status)

    def _open_run(self) -> str:
        from mlflow.entities import Param, RunTag

        client, record = self._client, self._run.read("run")
        assert record is not None
        experiment = self._experiment(record["recipe"]["tracking"]["experiment"])
        found = client.search_runs([experiment], f"tags.`{_ID_TAG}` = '{record['id']}'")
        run = (
            found[0]
            if found
            else client.create_run(
                experiment, tags={_ID_TAG: record["id"]}, run_name=self._run.path.name
            )
        )
        self._last_steps = {tag: int(run.data.tags.get(tag, -1)) for tag in _SENT_TAGS}

        described = {
            key: record[key] for key in ("recipe_name", "data", "engine", "hardware", "code")
        }
        described["init"] = record["parents"]["paths"]
        settings = {key: str(value) for key, value in flatten(record["recipe"] | described).items()}
        params = [
            Param(key, value) for key, value in settings.items() if key not in run.data.params
        ]
        # MLflow refuses to change a parameter, so what a resume changed becomes a tag.
        tags = {
            f"resumed_with.{key}": value
            for key, value in settings.items()
            if run.data.params.get(key, value) != value
        }
        tags["dstrain.folder"] = str(self._run.path)
        if "commit" in record["code"]:
            tags["mlflow.source.git.commit"] = record["code"]["commit"]
        client.log_batch(
            run.info.run_id, params=params, tags=[RunTag(*tag) for tag in tags.items()]
        )
        client.update_run(run.info.run_id, status="RUNNING")
        return str(run.info.run_id)

    def _experiment(self, name: str) -> str:
        if experiment := self._client.get_experiment_by_name(name):
            if experiment.lifecycle_stage != "active":
                self._client.restore_experiment(experiment.experiment_id)
            return str(experiment.experiment_id)
        # Left to MLflow, a database's artifacts would land in whichever folder a job starts in.
        database = database_file(self._uri)
        return str(
            self._client.create_experiment(
                name, database and (database.parent / "mlartifacts").as_uri()
            )
        )


def _connect(uri: str) -> Any:
    for name, value in _MLFLOW_DEFAULTS.items():
        os.environ.setdefault(name, value)
    from mlflow import MlflowClient

    for name in ("mlflow", "alembic"):
        logging.getLogger(name).setLevel(logging.ERROR)
    database = database_file(uri)
    if database is not None and not database.exists():
        database.parent.mkdir(parents=True, exist_ok=True)
        # Two creators crash each other, and a killed one leaves tables that MLflow cannot open.
        with FileLock(f"{database}.lock"):
            if not database.exists():
                with staged(database) as staging:
                    MlflowClient(f"{SQLITE}{staging}")
    return MlflowClient(uri)
