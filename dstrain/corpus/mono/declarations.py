"""The language that a dump declares."""

import re
from pathlib import Path

from dstrain.base.errors import UserError
from dstrain.base.languages import base_language

_WIKIPEDIA_URL = re.compile(r"//([a-z-]+)\.wikipedia\.org")


def language_of_url(text: str) -> str | None:
    match = _WIKIPEDIA_URL.search(text)
    return match[1] if match else None


def check_declared_language(path: Path, declared: object, language: str) -> None:
    if declared and (code := base_language(str(declared))) != language:
        raise UserError(
            f"{path} is in the language '{declared}', not '{language}'. "
            f"Give it as '{code}', or choose another dump."
        )
