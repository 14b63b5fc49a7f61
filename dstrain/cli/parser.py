"""From the command line's words to a command and its options."""

import argparse
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NoReturn

from dstrain import __version__
from dstrain.base.errors import UserError, nearest_name_hint
from dstrain.cli.arguments import COMMANDS, Flags

# Flags that name one input. A second would silently take the place of the first.
_SINGLE_INPUTS = ("aspec", "data", "init", "input", "rerank", "source", "target", "terms")


class _Store(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, value: Any, flag: str | None = None) -> None:
        if flag and self.dest in _SINGLE_INPUTS and hasattr(namespace, self.dest):
            parser.error(f"{flag} takes one input here, and is given twice")
        setattr(namespace, self.dest, value)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


def parse(arguments: Sequence[str]) -> tuple[str, dict[str, Any]]:
    # The deepspeed launcher puts this before the command; the environment says the same.
    name, *rest = [
        word for word in arguments if not word.startswith(("--local_rank=", "--local-rank="))
    ] or ["--help"]
    if name.startswith("-"):
        overview = _Parser(
            prog="dstrain",
            usage="dstrain COMMAND [--help] ...",
            description="Train, translate and score translation models with DeepSpeed.",
            epilog="commands:\n"
            + "\n".join(f"  {command:<13}{purpose}" for command, (purpose, _) in COMMANDS.items()),
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        overview.add_argument("--version", action="version", version=f"dstrain {__version__}")
        overview.parse_args([name])
    if name not in COMMANDS:
        raise UserError(f"Unknown command {name!r}. {nearest_name_hint(name, COMMANDS)}")
    purpose, add_flags = COMMANDS[name]
    parser = _Parser(
        prog=f"dstrain {name}",
        description=f"{purpose[0].upper()}{purpose[1:]}.",
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    parser.register("action", None, _Store)
    add_flags(Flags(parser))
    if name in ("study", "plan"):
        rest = _keys_first(rest)
    return name, vars(parser.parse_intermixed_args(rest))


def _keys_first(words: list[str]) -> list[str]:
    """A flag of several values, such as --test, would take the keys that follow it."""
    from dstrain.config.schema import Recipe

    keys: list[str] = []
    others: list[str] = []
    for before, word in pairwise(["", *words]):
        section = re.match(r"(seed)=|(\w+)\.[\w.-]+=", word)
        is_key = section and (section[1] or section[2]) in (*Recipe.model_fields, "stages")
        is_value = before.startswith("--") and "=" not in before
        (keys if is_key and not is_value else others).append(word)
    return keys + others
