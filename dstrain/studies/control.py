"""`dstrain status` and `dstrain cancel`."""

import os
import shutil
import socket
import time
from contextlib import suppress
from pathlib import Path

import psutil

from dstrain.base.errors import IncompleteError, RunError, UserError
from dstrain.cluster.slurm import slurm_command
from dstrain.cluster.submission import queued_jobs
from dstrain.studies.folder import HEARTBEAT_SECONDS, Job, Record, Runner, StudyFolder

_CANCEL_SECONDS = 600
# A job's state, and the reason for it.
type State = tuple[str, str]


def this_process() -> Runner:
    return Runner(host=socket.gethostname(), pid=os.getpid(), born=psutil.Process().create_time())


def _runner_process(record: Record) -> psutil.Process | None:
    with suppress(psutil.Error):
        if record.runner.host == socket.gethostname():
            process = psutil.Process(record.runner.pid)
            is_same = abs(process.create_time() - record.runner.born) < 2
            return process if is_same and process.status() != psutil.STATUS_ZOMBIE else None
    return None


def _runs_elsewhere(record: Record) -> bool:
    is_recent = time.time() - record.runner.seen < 5 * HEARTBEAT_SECONDS
    return is_recent and record.runner.host != socket.gethostname()


def live_slurm_jobs(record: Record) -> dict[str, str]:
    if not record.runner.report_job or not shutil.which("squeue"):
        return {}
    ours = {job.slurm_job for job in record.jobs.values()} | {record.runner.report_job}
    return {job: state for job, state in queued_jobs().items() if job in ours}


def job_states(folder: StudyFolder, record: Record) -> dict[str, State]:
    # Asked first: a job that then ends has its result by the time that is looked for.
    queue = live_slurm_jobs(record)
    is_live = _runs_elsewhere(record) or _runner_process(record) is not None
    states: dict[str, State] = {}

    def state_of(job: Job) -> State:
        if job.state == "done" or folder.is_done(job):
            return "done", ""
        for parent in job.after:
            state, reason = states[parent]
            if state in ("failed", "unsupported", "blocked"):
                blocked = reason if state == "blocked" else f"{record.jobs[parent].name} failed"
                return (state, reason) if state == "unsupported" else ("blocked", blocked)
        if job.slurm_job in queue:
            is_waiting = queue[job.slurm_job] == "PENDING"
            return "waiting" if is_waiting else "running", f"job {job.slurm_job}"
        if job.state in ("failed", "unsupported", "stopped") or is_live:
            return job.state, job.reason
        was_stopped = job.kind == "train" and folder.run(job).status() == "KILLED"
        if job.slurm_job and not shutil.which("squeue"):
            return "stopped", "or in Slurm's queue, which this machine cannot see"
        if job.slurm_job and folder.log(job).exists() and not was_stopped:
            return folder.failure(job)
        return "stopped", ""

    for job in record.jobs.values():
        states[job.id] = state_of(job)
    return states


def raise_if_incomplete(folder: StudyFolder, table: str) -> None:
    """What the hardware cannot run is a finding, not a failure."""
    record = folder.read()
    bad = [
        f"{record.jobs[key].name}: {state}" + f" ({reason})" * bool(reason)
        for key, (state, reason) in job_states(folder, record).items()
        if state not in ("done", "unsupported", "blocked")
    ]
    if bad:
        more = f"; and {len(bad) - 5} more" * (len(bad) > 5)
        remedy = "`dstrain study` runs only what is missing."
        raise IncompleteError(f"{'; '.join(bad[:5])}{more}. {remedy}", table)


def status(folder: str | Path) -> list[dict[str, str]]:
    """Each job of the study in `folder`: its `stage`, `needs`, `state`, `detail` and `folder`."""
    study = StudyFolder(folder)
    record = study.read()
    return describe(study, record, job_states(study, record))


def describe(study: StudyFolder, record: Record, states: dict[str, State]) -> list[dict[str, str]]:
    rows = []
    for job in record.jobs.values():
        state, detail = states[job.id]
        if job.kind == "train" and state in ("running", "stopped"):
            steps = [f"step {line['step']}" for line in study.run(job).read_metrics()[0][-1:]]
            detail = ", ".join(filter(None, [detail, *steps]))
        after = ", ".join(
            record.jobs[parent].name for parent in job.after if job.kind != "evaluate"
        )
        rows.append(
            {"stage": job.name, "needs": str(job.needs), "after": after, "state": state}
            | {"detail": detail, "folder": job.folder}
        )
    return rows


def cancel(folder: str | Path) -> None:
    """Stop the study in `folder`, and wait until its running stages have saved."""
    study = StudyFolder(folder)
    record, deadline = study.read(), time.monotonic() + _CANCEL_SECONDS
    if _runs_elsewhere(record):
        raise UserError(f"This study runs on {record.runner.host}. Cancel it there.")
    if process := _runner_process(record):
        process.terminate()
    if queue := live_slurm_jobs(record):
        # From the last to the first, so that no job starts because another has ended.
        slurm_command("scancel", *sorted(queue, key=int, reverse=True))
    while (record := study.read()) and (_runner_process(record) or live_slurm_jobs(record)):
        if time.monotonic() > deadline:
            raise RunError("The study is still stopping. See `dstrain status`.")
        time.sleep(0.5)
    if queue:
        with study.claimed():
            for job in record.jobs.values():
                job.state = "stopped" if job.slurm_job in queue else job.state
            record.write(study.path)
