"""A study's folder: its jobs, its systems, and how far each job has come."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from dstrain.base.errors import UserError
from dstrain.base.files import (
    LOCK_NAME,
    Paths,
    as_list,
    exclusive,
    read_versioned,
    staging_path,
    write_json,
)
from dstrain.data.manifest import MANIFEST_NAME
from dstrain.runs.folder import SCORES_NAME, RunFolder
from dstrain.studies.schema import Needs

FORMAT = 1
RECORD_NAME = "study.json"
# How often a process that runs the study shows other machines that it is alive.
HEARTBEAT_SECONDS = 30
_MARKERS = {"prepare": MANIFEST_NAME, "train": "summary.json", "evaluate": SCORES_NAME}


class Job(BaseModel):
    """`id` is a digest of all that decides its result. Paths are within the study's folder."""

    id: str
    name: str
    kind: Literal["prepare", "train", "evaluate"]
    folder: str
    after: list[str]
    needs: Needs
    arguments: list[str]
    # What the last start of the study knows: waiting, running, stopped, failed or unsupported.
    state: str = "waiting"
    reason: str = ""
    slurm_job: str | None = None


class Compared(BaseModel):
    """A row of the report: a training job and its evaluation for each seed."""

    name: str
    paper_bleu: float | None
    jobs: list[tuple[str, str]]


class Record(BaseModel):
    format: int = FORMAT
    id: str = ""
    # Where it was last started, by which a copy is told from its original.
    place: dict[str, Any] = {}
    name: str
    experiment: str | None
    target_bleu: float | None
    sends_text: bool = False
    # Each after those that it depends on.
    jobs: dict[str, Job]
    systems: list[Compared]
    # Who runs it: the `host`, `pid`, `born` and `seen` of a process, or a Slurm `report_job`.
    runner: dict[str, Any] = {}

    def ancestors(self, job: Job) -> list[Job]:
        found = set(job.after)
        for other in reversed(self.jobs.values()):
            found.update(other.after if other.id in found else [])
        return [other for other in self.jobs.values() if other.id in found]


class StudyFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).absolute()

    def exists(self) -> bool:
        return (self.path / RECORD_NAME).is_file()

    def read(self) -> Record:
        if not self.exists():
            raise UserError(f"{self.path} holds no study. Give the --out of `dstrain study`.")
        return Record.model_validate(read_versioned(self.path / RECORD_NAME, FORMAT))

    def write(self, record: Record) -> None:
        write_json(self.path / RECORD_NAME, record.model_dump(mode="json"))

    def refuse_foreign(self) -> None:
        ours = {LOCK_NAME, staging_path(self.path / RECORD_NAME).name}
        names = [] if self.exists() or not self.path.exists() else os.listdir(self.path)
        for name in names:
            if name not in ours and not name.endswith((".log", ".out", ".err")):
                raise UserError(f"{self.path} is no study, and holds {name}. Give --out a new one.")

    @contextmanager
    def claimed(self) -> Iterator[None]:
        self.refuse_foreign()
        with exclusive(self.path):
            yield

    def log(self, job: Job) -> Path:
        suffix = f"-evaluate-{job.id}" * (job.kind == "evaluate")
        return self.path / "logs" / f"{Path(job.folder).parts[1]}{suffix}.log"

    def run(self, job: Job) -> RunFolder:
        return RunFolder(self.path / job.folder)

    def is_done(self, job: Job) -> bool:
        return (self.path / job.folder / _MARKERS[job.kind]).exists()

    def failure(self, job: Job) -> tuple[str, str]:
        """The state and reason of a job that has ended without its result."""
        if job.kind == "train" and (refusal := self.run(job).read("unsupported")):
            return "unsupported", refusal["reason"]
        log = self.log(job)
        return "failed", f"see {log.relative_to(self.path)}"


def find_results(folders: Paths) -> list[RunFolder | StudyFolder]:
    """The runs and studies in `folders` or below them, each once."""
    found: dict[Path, RunFolder | StudyFolder] = {}
    for folder in as_list(folders):
        for parent, children, files in os.walk(folder):
            children[:] = sorted(name for name in children if not name.startswith("."))
            if RECORD_NAME in files or {"run.json", "metrics.jsonl"} <= set(files):
                kind = StudyFolder if RECORD_NAME in files else RunFolder
                found.setdefault(Path(parent).resolve(), kind(parent))
                children.clear()
    return list(found.values())
