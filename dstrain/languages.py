"""What dstrain assumes about a language code."""

import re
from collections.abc import Sequence

from dstrain.errors import UserError

UNSPACED_LANGUAGES = ("ja", "zh")

_ALIASES = {
    **dict.fromkeys(["jp", "jpn", "japanese"], "ja"),
    **dict.fromkeys(["cn", "zho", "chi", "cmn", "chinese"], "zh"),
    **dict.fromkeys(["eng", "simple", "english"], "en"),
    "nb": "no",
}


def base_language(code: str) -> str:
    """`ja` for `ja`, `ja-JP`, `JA_jp` and `jpn`."""
    base = re.split("[-_]", code.lower())[0]
    return _ALIASES.get(base, base)


def is_unspaced(code: str) -> bool:
    return base_language(code) in UNSPACED_LANGUAGES


def has_spaced_words(lines: Sequence[str]) -> bool:
    """True of English, and of Japanese or Chinese that a segmenter has split."""
    return sum(line.count(" ") for line in lines) > 0.1 * sum(map(len, lines))


def check_language(code: str) -> None:
    # Codes become parts of file names and of metric names.
    if not re.fullmatch("[A-Za-z][A-Za-z0-9_-]{0,31}", code):
        raise UserError(f"{code!r} is not a language code. Use one such as ja, zh or en.")
