"""The run folder: the record of a training run. docs/formats.md describes it."""

import json
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar

from dstrain.base.errors import UserError
from dstrain.base.files import (
    LOCK_NAME,
    exclusive,
    is_copy,
    place_of,
    refusing_damage,
    staged,
    staging_path,
)
from dstrain.runs.records import (
    EvaluationRecord,
    RunRecord,
    Status,
    Submitted,
    Summary,
    Unsupported,
    UsageRecord,
)

# A run that has written nothing for this long was killed; a validation may take minutes.
_SILENT_SECONDS = 1800
# NFS may go on saying for a minute that a new file does not exist.
_SHARING_SECONDS = 70
SUBMITTED_NAME = "submitted"


class OutputFolder:
    """A folder that its record marks as dstrain's, and that one job at a time writes to."""

    kind: ClassVar[str]
    record_name: ClassVar[str]

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).absolute()
        self.record_file = self.path / self.record_name

    def _written_before_record(self) -> set[str]:
        return {LOCK_NAME, staging_path(self.record_file).name}

    def refuse_foreign(self) -> None:
        if self.record_file.exists() or not self.path.exists():
            return
        for name in sorted(set(os.listdir(self.path)) - self._written_before_record()):
            # A job's log may be redirected into its folder before the job starts.
            if not name.endswith((".log", ".out", ".err")):
                raise UserError(
                    f"{self.path} is not a {self.kind} folder, and holds {name}. "
                    "Give --out a new folder."
                )

    @contextmanager
    def claimed(self) -> Iterator[None]:
        self.refuse_foreign()
        with exclusive(self.path):
            yield


class RunFolder(OutputFolder):
    kind, record_name = "run", RunRecord.file_name

    def __init__(self, path: str | Path) -> None:
        super().__init__(path)
        self.model = self.path / "model"
        self.checkpoints = self.path / "checkpoints"
        self.snapshots = self.path / "snapshots"
        self.evaluations = self.path / "evaluations"
        self.profile = self.path / "profile"
        self.metrics_file = self.path / "metrics.jsonl"

    def _written_before_record(self) -> set[str]:
        # Reading these refuses another's files of the name.
        markers = {kind.file_name for kind in (Submitted, Unsupported) if kind.read(self.path)}
        return super()._written_before_record() | markers | {SUBMITTED_NAME}

    def result(self) -> dict[str, Any]:
        """The summary, as `dstrain.train` returns it."""
        return summary.as_dict() if (summary := Summary.read(self.path)) else {}

    def begin(self, record: RunRecord) -> None:
        """Write an attempt's record. A copy that trains on parts from its original in MLflow."""
        earlier, record.mlflow_id = RunRecord.read(self.path), record.id
        if earlier and earlier.id == record.id:
            record.mlflow_id = uuid.uuid4().hex if self.is_copy(earlier) else earlier.id_in_mlflow
        record.place = place_of(self.path)
        record.write(self.path)

    def is_copy(self, record: RunRecord) -> bool:
        if record.place:
            return is_copy(self.path, record.place)
        # Copying, unlike moving, dates the record after the run's last sign of life.
        usage = UsageRecord.read(self.path)
        return not usage or self.record_file.stat().st_ctime > usage.time

    def is_tracked(self) -> bool:
        record = RunRecord.read(self.path) if self.metrics_file.exists() else None
        return bool(record and record.tracking.mlflow)

    def status(self) -> Status:
        if (self.path / Summary.file_name).exists():
            return "FINISHED"
        if not (usage := UsageRecord.read(self.path)):
            return "RUNNING"
        is_silent = time.time() - usage.time > _SILENT_SECONDS
        return usage.ending or ("KILLED" if is_silent else "RUNNING")

    def attempt_mark(self) -> tuple[int, int]:
        """Changes with each attempt, which rewrites the run's record and its metrics."""
        return self.record_file.stat().st_mtime_ns, self.metrics_file.stat().st_ino

    def await_sight(self, host: str) -> None:
        """On any rank, once rank 0 has claimed the folder."""
        deadline = time.monotonic() + _SHARING_SECONDS
        while not (self.path / LOCK_NAME).exists():
            if time.monotonic() > deadline:
                raise UserError(
                    f"{host} cannot see {self.path}. Put --out on a shared file system."
                )
            time.sleep(0.5)

    def read_evaluations(self) -> list[tuple[Path, EvaluationRecord]]:
        """Each with its folder, oldest first."""
        folders = self.evaluations.glob("[!.]*/")
        found = [(path, each) for path in folders if (each := EvaluationRecord.read(path))]
        return sorted(found, key=lambda pair: pair[1].time)

    def append_metrics(self, line: dict[str, Any]) -> None:
        with self.metrics_file.open("a", encoding="utf-8") as stream:
            stream.write(json.dumps(line, allow_nan=False) + "\n")

    def read_metrics(self, offset: int = 0, key: str = "step") -> tuple[list[dict[str, Any]], int]:
        """The whole lines from byte `offset` on that have `key`, and the offset after them."""
        with suppress(FileNotFoundError), self.metrics_file.open("rb") as stream:
            stream.seek(offset)
            text, newline, _ = stream.read().rpartition(b"\n")
            # The other lines are not parsed, as a long run has many.
            quoted = f'"{key}"'.encode()
            with refusing_damage(self.metrics_file):
                lines = [json.loads(line) for line in text.splitlines() if quoted in line]
            return lines, offset + len(text + newline)
        return [], offset

    def rewind_metrics(self, step: int) -> None:
        """Drop the lines of steps that a resumed run will take again."""
        earlier = self.read_metrics()[0] if step else []
        lines = [json.dumps(line) + "\n" for line in earlier if line["step"] <= step]
        with staged(self.metrics_file) as staging:
            staging.write_text("".join(lines), "utf-8")
