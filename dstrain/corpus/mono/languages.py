"""Language codes as users and dumps write them."""

import re
from pathlib import Path

from dstrain.errors import UserError

UNSPACED_LANGUAGES = ("ja", "zh")

_ALIASES = {
    **dict.fromkeys(["jp", "jpn"], "ja"),
    **dict.fromkeys(["cn", "zho", "chi", "cmn"], "zh"),
    **dict.fromkeys(["eng", "simple"], "en"),
    "nb": "no",
}
_WIKIPEDIA_URL = re.compile(r"//([a-z-]+)\.wikipedia\.org")


def base_language(code: str) -> str:
    """`zh` for zh-CN, `ja` for ja_JP."""
    base = re.split("[-_]", code.strip().lower())[0]
    return _ALIASES.get(base, base)


def language_of_url(text: str) -> str | None:
    match = _WIKIPEDIA_URL.search(text)
    return match[1] if match else None


def check_language(path: Path, declared: str | None, language: str) -> None:
    if declared and base_language(declared) != language:
        raise UserError(
            f"{path} is in the language '{declared}', not '{language}'. "
            f"Give it as '{base_language(declared)}', or choose another dump."
        )
