"""Where MLflow keeps its runs."""

import os
import shlex
from pathlib import Path

SQLITE = "sqlite:///"


def tracking_uri() -> str:
    return (
        os.environ.get("MLFLOW_TRACKING_URI") or f"{SQLITE}{Path.home() / '.dstrain' / 'mlflow.db'}"
    )


def database_file(uri: str) -> Path | None:
    return (
        Path(uri.removeprefix(SQLITE)).absolute()
        if uri.startswith(SQLITE) and "?" not in uri
        else None
    )


def how_to_open() -> str:
    # Any other URI may hold a password.
    if tracking_uri().startswith(SQLITE):
        return f"mlflow server --backend-store-uri {shlex.quote(tracking_uri())}"
    return "open $MLFLOW_TRACKING_URI"
