"""What dstrain assumes about a language code."""

import re
from collections.abc import Sequence

from dstrain.errors import UserError

_ALIASES = {"jp": "ja", "jpn": "ja", "cn": "zh", "zho": "zh", "chi": "zh", "cmn": "zh", "eng": "en"}
_ALIASES |= {"japanese": "ja", "chinese": "zh", "english": "en"}


def base_language(code: str) -> str:
    """`ja` for `ja`, `ja-JP`, `JA_jp` and `jpn`."""
    base = re.split("[-_]", code.lower())[0]
    return _ALIASES.get(base, base)


def is_unspaced(code: str) -> bool:
    return base_language(code) in {"ja", "zh"}


def has_spaced_words(lines: Sequence[str]) -> bool:
    """True of English, and of Japanese or Chinese that a segmenter has split."""
    return sum(line.count(" ") for line in lines) > 0.1 * sum(map(len, lines))


def check_language(code: str) -> None:
    # Codes become parts of file names and of metric names.
    if not re.fullmatch("[A-Za-z][A-Za-z0-9_-]{0,31}", code):
        raise UserError(f"{code!r} is not a language code. Use one such as ja, zh or en.")
