"""The errors that users see as one message, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """A mistake in input or settings. The message names the file, line or key, and the remedy."""

    exit_status = 2


class RunError(UserError):
    """A run that started soundly and cannot go on."""

    exit_status = 1


def nearest_name_hint(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest of `known`, or lists them when none is close."""
    names = sorted(known)
    close = get_close_matches(name, names, n=1)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(names)}."
