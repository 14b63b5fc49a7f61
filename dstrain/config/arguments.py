"""From a library call back to the command that makes it, for another process to run."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from dstrain.config.recipe import flatten


def command_line(
    command: str,
    words: Iterable[object],
    flags: Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
) -> list[str]:
    """The arguments of `dstrain`. A list repeats its flag; None and False leave it out."""
    arguments = [command, *map(str, words)]
    for name, value in flags.items():
        flag = "--" + name.replace("_", "-")
        for each in value if isinstance(value, list | tuple) else [value]:
            if each is not None and each is not False:
                arguments.append(flag if each is True else f"{flag}={each}")
    return arguments + [
        f"{key}={value if isinstance(value, str) else json.dumps(value)}"
        for key, value in flatten(overrides or {}).items()
    ]
