"""The language that a dump declares."""

import re
from pathlib import Path

from dstrain.errors import UserError
from dstrain.languages import base_language

_WIKIPEDIA_URL = re.compile(r"//([a-z-]+)\.wikipedia\.org")


def language_of_url(text: str) -> str | None:
    match = _WIKIPEDIA_URL.search(text)
    return match[1] if match else None


def check_language(path: Path, declared: str | None, language: str) -> None:
    if declared and base_language(declared) != language:
        raise UserError(
            f"{path} is in the language '{declared}', not '{language}'. "
            f"Give it as '{base_language(declared)}', or choose another dump."
        )
