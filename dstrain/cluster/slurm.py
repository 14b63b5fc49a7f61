"""The Slurm job that this process is part of."""

import math
import os
import re
import subprocess
import time
from collections.abc import Mapping

from dstrain.base.errors import Interrupted, UserError
from dstrain.base.messages import log
from dstrain.base.variables import SHARES_ALLOCATION

# Below the range that the system hands out by itself.
_FIRST_PORT, _PORTS = 20000, 12000
# Kept free before the time limit, beyond what stopping is measured to need.
_MARGIN_SECONDS, _MARGIN_SHARE = 60.0, 0.1
_COMMAND_SECONDS = 120


def slurm_command(
    *words: str, text: str = "", variables: Mapping[str, str | None] | None = None
) -> str:
    """`variables` change the command's environment; None removes one."""
    changed = {**os.environ, **(variables or {})}
    kept = {name: value for name, value in changed.items() if value is not None}
    try:
        done = subprocess.run(
            words, input=text, env=kept, capture_output=True, text=True, timeout=_COMMAND_SECONDS
        )
    except FileNotFoundError as error:
        raise UserError(f"There is no {words[0]} here. Run this where Slurm is.") from error
    except subprocess.TimeoutExpired as error:
        raise UserError(f"{words[0]} gave no answer. Check Slurm, then try again.") from error
    if done.returncode:
        raise UserError(f"{words[0]} failed: {' '.join(done.stderr.split())}")
    return done.stdout


def adopt_srun_environment() -> None:
    """Describe the tasks of `srun` the way that the other launchers describe their ranks."""
    found = os.environ
    tasks = int(found.get("SLURM_STEP_NUM_TASKS", 1))
    # Under --pty only one task is a user's shell.
    if "RANK" in found or tasks == 1 or ("SLURM_PTY_PORT" in found and os.isatty(0)):
        return
    found.update(
        RANK=found["SLURM_PROCID"], LOCAL_RANK=found["SLURM_LOCALID"], WORLD_SIZE=str(tasks)
    )
    step = 61 * int(found["SLURM_JOB_ID"]) + int(found["SLURM_STEP_ID"])
    found.setdefault("MASTER_ADDR", first_host(found["SLURM_STEP_NODELIST"]))
    found.setdefault("MASTER_PORT", str(_FIRST_PORT + step % _PORTS))


def first_host(hosts: str) -> str:
    """`gpu03` for `gpu[03-05,09],cpu1`. Containers often lack `scontrol`, which would know."""
    return re.sub(r"\[(\d+)[^]]*]", r"\1", hosts).partition(",")[0]


def parse_duration(text: str) -> float:
    """Seconds, from any of Slurm's forms: M, M:S, H:M:S, D-H, D-H:M, D-H:M:S or UNLIMITED."""
    if text.upper() in ("UNLIMITED", "INFINITE"):
        return math.inf
    if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", text)):
        raise ValueError(f"{text!r} is not a Slurm time, such as 24:00:00")
    parts = list(map(int, match[2].split(":")))
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    return 86400 * int(match[1] or 0) + sum(map(math.prod, zip(parts, units, strict=False)))


def _job_id() -> str:
    # One task of an array has the array's own id, which would stand for them all.
    if "SLURM_ARRAY_TASK_ID" in os.environ:
        return f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return os.environ["SLURM_JOB_ID"]


def _job_fields() -> dict[str, str]:
    """Empty outside Slurm."""
    if "SLURM_JOB_ID" not in os.environ:
        return {}
    try:
        text = slurm_command("scontrol", "--oneliner", "show", "job", _job_id())
    except UserError as error:
        log.warning("%s This job cannot see its time limit or requeue itself.", error)
        return {}
    # Its name comes first and is the user's own text.
    return dict(reversed(re.findall(r" (\w+)=(\S*)", text[text.find(" UserId=") :])))


def deadline() -> float:
    """On the monotonic clock: when the job should have saved."""
    fields = _job_fields()
    try:
        left = parse_duration(fields["TimeLimit"]) - parse_duration(fields["RunTime"])
    except (KeyError, ValueError):
        return math.inf
    return time.monotonic() + left - min(_MARGIN_SECONDS, _MARGIN_SHARE * left)


def requeue(is_cancelled: bool, stop: Interrupted) -> None:
    """Ask for this batch job to run again, unless its user has ended it."""
    fields = _job_fields()
    is_preempted = fields.get("PreemptTime", "None") != "None"
    # BatchFlag is a counter, which a requeue may raise.
    is_batch = fields.get("BatchFlag", "0") != "0"
    is_allowed = is_batch and {"JobState": "RUNNING", "Requeue": "1"}.items() <= fields.items()
    if SHARES_ALLOCATION in os.environ or not is_allowed:
        return
    if is_preempted or not is_cancelled:
        # Slurm may now end this process at any moment, so it has its last word first.
        log.warning("%s Requeueing job %s.", stop, _job_id())
        stop.is_reported_elsewhere = True
        slurm_command("scontrol", "requeue", _job_id())
