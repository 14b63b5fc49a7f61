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
from dstrain.runs.folder import RunFolder
from dstrain.runs.records import EvaluationRecord, Mirrored, RunRecord, Summary
from dstrain.tracking.client import MLFLOW_LOCK_NAME, Client

_SENT_TAGS = ("dstrain.last_validation_step", "dstrain.last_training_step")
_EVALUATION_TAG, FOLDER_TAG = "dstrain.last_evaluation_time", "dstrain.folder"
# Beside the recipe's keys.
_PARAMETERS = {"recipe_name", "data", "engine", "hardware", "code"}


class Sender:
    def __init__(self, run: RunFolder) -> None:
        self.folder = run
        self.run: Any = None
        self._opened_for: object = None
        self._status = ""

    def send(self, client: Client, tags: Mapping[str, str] | None = None) -> None:
        folder = self.folder
        client.keep_database()
        # Read first: whatever was written before a run ended is then sent before its status.
        status, attempt = folder.status(), folder.attempt_mark()
        evaluations = folder.read_evaluations()
        size, times = folder.metrics_file.stat().st_size, [each.time for _, each in evaluations]
        mark = digest([client.store, status, attempt, size, times, tags])
        if (mirrored := Mirrored.read(folder.path)) and mirrored.sent == mark:
            return
        if (attempt, tags) != self._opened_for:
            if not self._open(client, tags or {}):
                return
            self._opened_for = attempt, tags
        self._send_lines(client)
        for path, evaluation in evaluations:
            if evaluation.time > self._last_evaluation:
                self._send_evaluation(client, path, evaluation)
        if status == "FINISHED" and (summary := Summary.read(folder.path)):
            # MLflow stores a metric once if it is sent again with the same time.
            figures = summary.model_dump(exclude={"format", "time"})
            final = [(f"final/{key}", figures[key], summary.time, summary.steps) for key in figures]
            client.log(self.run, final)
        if status != self._status:
            client.set_status(self.run, status)
            self._status = status
        with lock(folder.path / MLFLOW_LOCK_NAME):
            Mirrored(sent=mark).write(folder.path)

    def _open(self, client: Client, extra_tags: Mapping[str, str]) -> bool:
        """False for a copy that has not trained: its original, which may have, keeps the run."""
        path = self.folder.path
        record = RunRecord.read(path)
        assert record is not None
        identity = record.id_in_mlflow
        self.run = client.open_run(record.tracking.experiment, identity, path.name, path)
        self._tags = tags = dict(self.run.data.tags)
        original = Path(tags.get(FOLDER_TAG, path))
        with suppress(OSError, UserError):
            theirs = not path.samefile(original) and RunRecord.read(original)
            if theirs and theirs.id_in_mlflow == identity and self.folder.is_copy(record):
                return False
        self._last_steps = {tag: int(tags.get(tag, -1)) for tag in _SENT_TAGS}
        self._last_evaluation = float(tags.get(_EVALUATION_TAG, 0))
        self._has_directions = " + " in record.data.languages
        self._offset, self._status = 0, self.run.info.status
        described = record.model_dump(include=_PARAMETERS, exclude_unset=True)
        params = flatten(record.recipe | described | {"init": record.parents.paths})
        tags = {FOLDER_TAG: path, **extra_tags}
        if "commit" in record.code:
            tags["mlflow.source.git.commit"] = record.code["commit"]
        client.log(self.run, params=params, tags=tags)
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
            client.log(self.run, metrics, tags=last_steps)
        self._last_steps, self._offset = last_steps, offset

    def _send_evaluation(self, client: Client, folder: Path, evaluation: EvaluationRecord) -> None:
        moment, step = evaluation.time, evaluation.model.step or 0
        # The corpus is licensed: its sentences leave this machine only if the user asks.
        if client.database or evaluation.sends_text:
            for path in folder.glob("*.output.txt"):
                client.mlflow.log_artifact(self.run.info.run_id, path, f"evaluations/{folder.name}")
        described = evaluation.model_dump(include={"data", "search", "scoring"})
        metrics, tags = [], flatten(described, "evaluation.") | {_EVALUATION_TAG: moment}
        for split, found in evaluation.splits.items():
            key = ("" if evaluation.model.is_single else "combined/") + split.replace(".", "/")
            scores = found.as_dict()
            if self._has_directions:
                key += f"/{scores['direction']}"
            basis = digest([evaluation.test_sets[split], described | {"data": None}])[:6]
            # A key keeps the text, search and scoring that it was first given.
            if self._tags.setdefault(f"evaluation.{key}.basis", basis) != basis:
                key += f"-{basis}"
            metrics += [(f"{key}/{name}", scores[name], moment, step) for name in scores]
            signatures = {name: scores[name] for name in scores if "signature" in name}
            tags |= flatten(described | signatures | {"basis": basis}, f"evaluation.{key}.")
        client.log(self.run, metrics, tags=tags)
        self._last_evaluation = moment
