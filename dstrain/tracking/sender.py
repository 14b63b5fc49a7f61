"""Brings a run's MLflow copy up to date with its folder.

What has been sent is noted on the MLflow run itself, so any later sender sends what was missed.
"""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from dstrain.base.errors import UserError
from dstrain.base.files import digest, lock
from dstrain.config.recipe import flatten
from dstrain.runs.folder import RunFolder, is_of_one_model, mlflow_id
from dstrain.tracking.client import MLFLOW_LOCK_NAME, Client

_SENT_TAGS = ("dstrain.last_validation_step", "dstrain.last_training_step")
_EVALUATION_TAG, _FOLDER_TAG = "dstrain.last_evaluation_time", "dstrain.folder"


class Sender:
    def __init__(self, run: RunFolder) -> None:
        self.folder = run
        self.run: Any = None
        self._start: object = None
        self._status = ""

    def send(self, client: Client, tags: Mapping[str, str] | None = None) -> None:
        folder = self.folder
        client.keep_database()
        # Read first: whatever was written before a run ended is then sent before its status.
        status, start = folder.status(), folder.start_mark()
        evaluations = folder.read_evaluations()
        times = [evaluation["time"] for evaluation in evaluations.values()]
        mark = digest(
            [client.store, status, start, folder.metrics_file.stat().st_size, times, tags]
        )
        if (folder.read("mlflow") or {}).get("sent") == mark:
            return
        if (start, tags) != self._start:
            if not self._open(client, tags or {}):
                return
            self._start = start, tags
        self._send_lines(client)
        self._send_evaluations(client, evaluations)
        if status == "FINISHED":
            self._send_summary(client)
        if status != self._status:
            client.set_status(self.run, status)
            self._status = status
        with lock(folder.path / MLFLOW_LOCK_NAME):
            folder.write("mlflow", {"sent": mark})

    def _open(self, client: Client, extra_tags: Mapping[str, str]) -> bool:
        """False for a copy that has not trained: its original, which may have, keeps the run."""
        record, path = self.folder.read("run"), self.folder.path
        assert record is not None
        experiment = record["recipe"]["tracking"]["experiment"]
        self.run = client.open_run(experiment, mlflow_id(record), path.name, path)
        tags = self.run.data.tags
        original = RunFolder(tags.get(_FOLDER_TAG, path))
        with suppress(OSError, UserError):
            theirs = not path.samefile(original.path) and original.read("run")
            if theirs and mlflow_id(theirs) == mlflow_id(record) and self.folder.is_copy(record):
                return False
        self._last_steps = {tag: int(tags.get(tag, -1)) for tag in _SENT_TAGS}
        self._tags = dict(tags)
        self._last_evaluation = float(tags.get(_EVALUATION_TAG, 0))
        self._offset, self._status = 0, self.run.info.status
        keys = ("recipe_name", "data", "engine", "hardware", "code")
        described = {key: record[key] for key in keys} | {"init": record["parents"]["paths"]}
        tags = {_FOLDER_TAG: path, **extra_tags}
        if "commit" in record["code"]:
            tags["mlflow.source.git.commit"] = record["code"]["commit"]
        client.log(self.run, [], flatten(record["recipe"] | described), tags)
        return True

    def _send_lines(self, client: Client) -> None:
        lines, offset = self.folder.read_metrics(self._offset)
        metrics, last_steps = [], dict(self._last_steps)
        for line in lines:
            step, moment = line.pop("step"), line.pop("time")
            tag = _SENT_TAGS["loss" in line]
            # A resumed run takes some steps again, and MLflow would keep both values.
            if step > last_steps[tag]:
                last_steps[tag] = step
                metrics += [(name, value, moment, step) for name, value in line.items()]
        if metrics:
            client.log(self.run, metrics, {}, last_steps)
        self._last_steps, self._offset = last_steps, offset

    def _send_summary(self, client: Client) -> None:
        if summary := self.folder.read("summary"):
            # MLflow stores a metric once if it is sent again with the same time.
            moment, step = summary.get("time", 0), summary["steps"]
            metrics = [
                (f"final/{name}", value, moment, step)
                for name, value in summary.items()
                if name not in ("format", "time")
            ]
            client.log(self.run, metrics, {}, {})

    def _send_evaluations(self, client: Client, evaluations: Mapping[Path, dict[str, Any]]) -> None:
        for folder, evaluation in evaluations.items():
            moment, step = evaluation["time"], evaluation["model"]["step"] or 0
            if moment <= self._last_evaluation:
                continue
            # The corpus is licensed: its sentences leave this machine only if the user asks.
            shares_text = client.database is not None or evaluation["sends_text"]
            for path in folder.glob("*.output.txt") if shares_text else []:
                client.mlflow.log_artifact(self.run.info.run_id, path, f"evaluations/{folder.name}")
            described = {key: evaluation[key] for key in ("data", "search", "scoring")}
            metrics, tags = [], flatten(described, "evaluation.") | {_EVALUATION_TAG: moment}
            for split, scores in evaluation["splits"].items():
                key = ("" if is_of_one_model(evaluation) else "combined/") + split.replace(".", "/")
                basis = digest([evaluation["test_sets"][split], described | {"data": None}])[:6]
                # A key keeps the text, search and scoring that it was first given.
                if self._tags.setdefault(f"evaluation.{key}.basis", basis) != basis:
                    key += f"-{basis}"
                metrics += [(f"{key}/{name}", scores[name], moment, step) for name in scores]
                signatures = {name: scores[name] for name in scores if "signature" in name}
                tags |= flatten(described | signatures | {"basis": basis}, f"evaluation.{key}.")
            client.log(self.run, metrics, {}, tags)
            self._last_evaluation = moment
