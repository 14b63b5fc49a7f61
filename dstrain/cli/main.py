"""The entry point: it picks the command and turns failures into one message and a status."""

import atexit
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from dstrain.base.errors import UserError, as_user_error
from dstrain.cli.commands import run
from dstrain.cli.parser import parse
from dstrain.runtime.child import obey_parent


def main(arguments: Sequence[str] | None = None) -> int:
    obey_parent()
    statuses: list[int] = []
    if arguments is None:
        # Registered first, so it follows the libraries' own handlers.
        atexit.register(lambda: _exit_now(statuses[0]) if statuses else None)
    status, is_shared = _run(sys.argv[1:] if arguments is None else arguments)
    if is_shared and "dstrain.runtime.joining" in sys.modules:
        from dstrain.runtime.joining import leave_ranks

        leave_ranks()
    if status and "RANK" in os.environ:
        _exit_now(status)
    statuses.append(status)
    return status


def _exit_now(status: int) -> NoReturn:
    """Tearing the interpreter down is slow, and gloo's threads can turn it into an abort."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(status)


def _run(arguments: Sequence[str]) -> tuple[int, bool]:
    """The exit status, and whether all ranks of a job are known to end with it."""
    try:
        status = run(*parse(arguments))
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has gone, as `head` does; keep Python from complaining at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE, False
    except KeyboardInterrupt:
        return 128 + signal.SIGINT, False
    except (UserError, OSError) as caught:
        error = as_user_error(caught)
        if result := getattr(error, "result", ""):
            print(result, flush=True)
        if not getattr(error, "is_reported_elsewhere", False):
            print(f"dstrain: {error}", file=sys.stderr)
        return error.exit_status, hasattr(error, "is_reported_elsewhere")
    return status, True
