"""A study's folder: its jobs, its systems, and how far each job has come."""

import os
from pathlib import Path
from typing import Any, Literal

from dstrain.base.errors import UserError
from dstrain.base.files import Paths, as_list
from dstrain.data.manifest import MANIFEST_NAME
from dstrain.runs.folder import OutputFolder, RunFolder
from dstrain.runs.records import EvaluationRecord, Fields, Stored, Summary, Unsupported
from dstrain.studies.schema import Needs

# How often a process that runs the study shows other machines that it is alive.
HEARTBEAT_SECONDS = 30
# Between a corpus's name and that of the job whose vocabulary it is prepared with.
WITH_PIECES_OF = " with the pieces of "
type Kind = Literal["import", "vocab", "prepare", "train", "distil", "average", "evaluate"]
_RESULTS = {
    **dict.fromkeys(["vocab", "prepare", "distil"], MANIFEST_NAME),
    **dict.fromkeys(["import", "average"], "config.json"),
    "train": Summary.file_name,
    "evaluate": EvaluationRecord.file_name,
}


class Job(Fields):
    """`id` is a digest of all that decides its result. Paths are within the study's folder."""

    id: str
    name: str
    kind: Kind
    folder: str
    after: list[str]
    needs: Needs
    arguments: list[str]
    # What the study's last attempt knows: waiting, running, stopped, failed or unsupported.
    state: str = "waiting"
    reason: str = ""
    slurm_job: str | None = None


class Compared(Fields):
    """A row of the report: for each seed, the job of its model with each of its evaluations."""

    name: str
    paper_bleu: float | None
    jobs: list[tuple[str, str]]


class Runner(Fields):
    """Who runs the study: a process, or Slurm, with `report_job` as its last job."""

    host: str = ""
    pid: int = 0
    born: float = 0
    seen: float = 0
    report_job: str | None = None


class Record(Stored):
    file_name = "study.json"
    newest_format = 2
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
    runner: Runner = Runner()

    def as_dict(self) -> dict[str, Any]:
        # Format 1 has only these kinds of job, and one evaluation of each model.
        is_plain = {job.kind for job in self.jobs.values()} <= {"prepare", "train", "evaluate"}
        is_plain &= all(len(dict(each.jobs)) == len(each.jobs) for each in self.systems)
        version = 1 if is_plain else self.newest_format
        return {"format": version, **self.model_dump(), "runner": self.runner.as_dict()}

    def ancestors(self, job: Job) -> list[Job]:
        found = set(job.after)
        for other in reversed(self.jobs.values()):
            found.update(other.after if other.id in found else [])
        return [other for other in self.jobs.values() if other.id in found]


class StudyFolder(OutputFolder):
    kind, record_name = "study", Record.file_name

    def read(self) -> Record:
        if not (record := Record.read(self.path)):
            raise UserError(f"{self.path} holds no study. Give the --out of `dstrain study`.")
        return record

    def is_tracked(self) -> bool:
        return bool(self.read().experiment)

    def log(self, job: Job) -> Path:
        suffix = f"-evaluate-{job.id}" * (job.kind == "evaluate")
        return self.path / "logs" / f"{Path(job.folder).parts[1]}{suffix}.log"

    def run(self, job: Job) -> RunFolder:
        return RunFolder(self.path / job.folder)

    def is_done(self, job: Job) -> bool:
        return (self.path / job.folder / _RESULTS[job.kind]).exists()

    def failure(self, job: Job) -> tuple[str, str]:
        """The state and reason of a job that has ended without its result."""
        if refusal := Unsupported.read(self.path / job.folder):
            return "unsupported", refusal.reason
        return "failed", f"see {self.log(job).relative_to(self.path)}"


def find_results(folders: Paths) -> list[RunFolder | StudyFolder]:
    """The runs and studies in `folders` or below them, each once."""
    found: dict[Path, RunFolder | StudyFolder] = {}
    for folder in as_list(folders):
        for parent, children, files in os.walk(folder):
            children[:] = sorted(name for name in children if not name.startswith("."))
            if Record.file_name in files or {RunFolder.record_name, "metrics.jsonl"} <= set(files):
                kind = StudyFolder if Record.file_name in files else RunFolder
                found.setdefault(Path(parent).resolve(), kind(parent))
                children.clear()
    return list(found.values())
