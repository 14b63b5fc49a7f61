"""Where MLflow keeps its runs."""

import os
import shlex
from pathlib import Path

from dstrain.base.variables import MIRRORED_ELSEWHERE

SQLITE = "sqlite:///"


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"{SQLITE}{Path.home() / '.dstrain/mlflow.db'}"


def database_file(uri: str) -> Path | None:
    is_file = uri.startswith(SQLITE) and "?" not in uri
    return Path(uri.removeprefix(SQLITE)).absolute() if is_file else None


def is_local() -> bool:
    return tracking_uri().startswith(SQLITE)


def jobs_write_to_mlflow() -> bool:
    """SQLite's locks cannot be trusted across nodes, so Slurm jobs leave it to `dstrain mirror`."""
    is_unsafe = is_local() and "SLURM_JOB_ID" in os.environ
    return MIRRORED_ELSEWHERE not in os.environ and not is_unsafe


def how_to_open() -> str:
    # Any other URI may hold a password.
    if is_local():
        return f"mlflow server --backend-store-uri {shlex.quote(tracking_uri())}"
    return "open $MLFLOW_TRACKING_URI"


def how_to_follow(folder: str | Path, is_slurm_job: bool) -> str:
    if is_local() and (is_slurm_job or "SLURM_JOB_ID" in os.environ):
        command = shlex.join(["dstrain", "mirror", "--watch", str(folder)])
        return f"To copy it to MLflow, run on one machine: {command}"
    return f"MLflow: {how_to_open()}"
