"""Which code a run was made with."""

import json
import platform
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import dstrain


def code_versions() -> dict[str, str]:
    versions = {"dstrain": dstrain.__version__, "python": platform.python_version()}
    versions |= {name: metadata.version(name) for name in ("torch", "deepspeed")}
    return versions | ({"commit": commit} if (commit := _commit()) else {})


def _commit() -> str | None:
    """From the checkout that holds this package, or from pip's record of a git install."""
    root = Path(dstrain.__file__).resolve().parent.parent
    with suppress(OSError, subprocess.SubprocessError, metadata.PackageNotFoundError):
        if (root / ".git").exists():
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.check_output(
                command, cwd=root, text=True, stderr=subprocess.DEVNULL, timeout=10
            ).strip()
        origin = json.loads(metadata.distribution("dstrain").read_text("direct_url.json") or "{}")
        return origin.get("vcs_info", {}).get("commit_id")
    return None
