"""The run folder: the record of a training run. docs/formats.md describes it."""

import json
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dstrain.base.errors import UserError
from dstrain.base.files import (
    LOCK_NAME,
    exclusive,
    is_copy,
    place_of,
    read_versioned,
    staged,
    staging_path,
    write_json,
)

FORMAT = 1
SCORES_NAME = "scores.json"
# A run that has written nothing for this long was killed; a validation may take minutes.
_SILENT_SECONDS = 1800
# NFS may go on saying for a minute that a new file does not exist.
_SHARING_SECONDS = 70
SUBMITTED_NAME = "submitted"


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).absolute()
        self.model = self.path / "model"
        self.checkpoints = self.path / "checkpoints"
        self.snapshots = self.path / "snapshots"
        self.evaluations = self.path / "evaluations"
        self.profile = self.path / "profile"
        self.metrics_file = self.path / "metrics.jsonl"

    def _file(self, name: str) -> Path:
        return self.path / f"{name}.json"

    def read(self, name: str) -> dict[str, Any] | None:
        """One of the JSON files, such as `run`, `usage` or `summary`, if it exists."""
        path = self._file(name)
        return read_versioned(path, FORMAT) if path.exists() else None

    def write(self, name: str, content: dict[str, Any]) -> None:
        write_json(self._file(name), {"format": FORMAT} | content)

    def remove(self, name: str) -> None:
        self._file(name).unlink(missing_ok=True)

    def begin(self, record: dict[str, Any]) -> None:
        """Write a start's record. A copy that trains on parts from its original in MLflow."""
        earlier, identity = self.read("run"), record["id"]
        if earlier and earlier["id"] == record["id"]:
            identity = uuid.uuid4().hex if self.is_copy(earlier) else mlflow_id(earlier)
        self.write("run", record | {"mlflow_id": identity, "place": place_of(self.path)})

    def is_copy(self, record: dict[str, Any]) -> bool:
        if "place" in record:
            return is_copy(self.path, record["place"])
        # Copying, unlike moving, dates the record after the run's last sign of life.
        return self._file("run").stat().st_ctime > (self.read("usage") or {}).get("time", 0)

    def is_tracked(self) -> bool:
        record = self.read("run") if self.metrics_file.exists() else None
        return bool(record and record["recipe"]["tracking"]["mlflow"])

    def status(self) -> str:
        """In MLflow's words: RUNNING, FINISHED, KILLED or FAILED."""
        if self._file("summary").exists():
            return "FINISHED"
        usage = self.read("usage") or {}
        is_silent = time.time() - usage.get("time", time.time()) > _SILENT_SECONDS
        return usage.get("ending") or ("KILLED" if is_silent else "RUNNING")

    def start_mark(self) -> tuple[int, int]:
        """Changes with each start of the run, which rewrites its record and its metrics."""
        metrics = self.metrics_file.stat().st_ino if self.metrics_file.exists() else 0
        return self._file("run").stat().st_mtime_ns, metrics

    def refuse_foreign(self) -> None:
        if self.path.exists() and not self._file("run").exists():
            # These two come before `run.json`. Reading them refuses another's files of the name.
            self.read("slurm"), self.read("unsupported")
            ours = {
                LOCK_NAME,
                staging_path(self._file("run")).name,
                "slurm.json",
                "unsupported.json",
                SUBMITTED_NAME,
            }
            # A job's log may be redirected into its folder before the job starts.
            foreign = (
                entry
                for entry in os.listdir(self.path)
                if entry not in ours and not entry.endswith((".log", ".out", ".err"))
            )
            if entry := next(foreign, None):
                raise UserError(
                    f"{self.path} is not a run folder, and holds {entry}. Give --out a new folder."
                )

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder for one job. A folder that holds anything but a run is refused."""
        self.refuse_foreign()
        with exclusive(self.path):
            yield

    def await_sight(self, host: str) -> None:
        """On any rank, once rank 0 has claimed the folder."""
        deadline = time.monotonic() + _SHARING_SECONDS
        while not (self.path / LOCK_NAME).exists():
            if time.monotonic() > deadline:
                raise UserError(
                    f"{host} cannot see {self.path}. Put --out on a shared file system."
                )
            time.sleep(0.5)

    def read_evaluations(self) -> dict[Path, dict[str, Any]]:
        """By folder, oldest first."""
        found = {
            path.parent: read_versioned(path, FORMAT)
            for path in self.evaluations.glob(f"[!.]*/{SCORES_NAME}")
        }
        return dict(sorted(found.items(), key=lambda item: item[1]["time"]))

    def append_metrics(self, line: dict[str, Any]) -> None:
        with self.metrics_file.open("a", encoding="utf-8") as stream:
            stream.write(json.dumps(line, allow_nan=False) + "\n")

    def read_metrics(self, offset: int = 0) -> tuple[list[dict[str, Any]], int]:
        """The whole lines from byte `offset` on, and the offset after them."""
        with suppress(FileNotFoundError), self.metrics_file.open("rb") as stream:
            stream.seek(offset)
            text, newline, _ = stream.read().rpartition(b"\n")
            return [json.loads(line) for line in text.splitlines()], offset + len(text + newline)
        return [], offset

    def read_validations(self) -> list[dict[str, Any]]:
        """Without parsing the training lines, of which a long run has many."""
        with suppress(FileNotFoundError), self.metrics_file.open("rb") as stream:
            return [
                json.loads(line) for line in stream if b'"dev_' in line and line.endswith(b"\n")
            ]
        return []

    def rewind_metrics(self, step: int) -> None:
        """Drop the lines of steps that a resumed run will take again."""
        earlier = self.read_metrics()[0] if step else []
        lines = [json.dumps(line) + "\n" for line in earlier if line["step"] <= step]
        with staged(self.metrics_file) as staging:
            staging.write_text("".join(lines), "utf-8")


def mlflow_id(record: dict[str, Any]) -> str:
    return str(record.get("mlflow_id", record["id"]))


def is_of_one_model(evaluation: dict[str, Any]) -> bool:
    """An ensemble's or a reranker's scores are kept with a run, but are not its own."""
    return len(evaluation["model"]["weights"]) == 1 and not evaluation["model"]["reranker"]
