"""The errors that users see as one message, without a traceback."""

import os
import sys
from collections.abc import Iterable
from difflib import get_close_matches
from typing import NoReturn


class UserError(Exception):
    """A mistake in input or settings. The message names the file, line or key, and the remedy."""

    exit_status = 2


class DamagedError(UserError):
    """A file that dstrain wrote is no longer whole."""


class FileError(UserError, OSError):
    """The system refused a file or a connection."""


class UnsupportedError(UserError):
    """Sound settings that this hardware cannot run."""


class RunError(UserError):
    """A run that started soundly and cannot go on."""

    exit_status = 1


class IncompleteError(RunError):
    """Part of the work failed. `result` shows the rest."""

    def __init__(self, message: str, result: str = "") -> None:
        super().__init__(message)
        self.result = result


class Interrupted(UserError):
    """A signal stopped the run after it had saved. The status is sysexits' "try again"."""

    exit_status = 75
    is_reported_elsewhere: bool


class RanksFailed(UserError):
    """A rank of `--nproc` ended badly. Unless a signal killed it, it has said why itself."""

    def __init__(self, status: int) -> None:
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        super().__init__(f"A rank {how}. The same command resumes from the last checkpoint.")
        self.exit_status = status if status > 0 else 1
        self.is_reported_elsewhere = status > 0


def end_process(message: str) -> NoReturn:
    """For a thread whose error the main one would never see."""
    print(f"dstrain: {message}", file=sys.stderr, flush=True)
    os._exit(RunError.exit_status)


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def as_user_error(error: UserError | OSError) -> UserError:
    if isinstance(error, UserError):
        return error
    problem = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error
    remedy = "Check the path, its permissions and the free space, then try again."
    converted = FileError(f"{problem}. {remedy}")
    vars(converted).update(vars(error))
    return converted


def nearest_name_hint(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest of `known`, or lists them when none is close."""
    names = sorted(known)
    close = get_close_matches(name, names, n=1)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(names)}."
