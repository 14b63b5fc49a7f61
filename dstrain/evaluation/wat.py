"""What the Workshop on Asian Translation does to text before and after segmenting it."""

import re
import unicodedata

from dstrain.errors import UserError
from dstrain.languages import base_language

_TO_FULL_WIDTH = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}
_TO_HALF_WIDTH = {full: half for half, full in _TO_FULL_WIDTH.items()} | {0x3000: 0x20}
_HALF_WIDTH_KANA = re.compile("[\uff61-\uff9f]+")
_TRAILING_CITATION = re.compile(r"(?<=.)［[０-９．]+］$")
_SPLIT_RUN = re.compile(
    "(?<=[０-９]) (?=[０-９])"
    "|(?<=[０-９]) (?=． ?[０-９])|(?<=[０-９]．) (?=[０-９])|(?<=[０-９] ．) (?=[０-９])"
    "|(?<=[Ａ-Ｚ]) (?=[Ａ-Ｚａ-ｚ])|(?<=[ａ-ｚ]) (?=[ａ-ｚ])"
)


def check_language(language: str) -> None:
    if base_language(language) not in ("ja", "zh", "en"):
        raise UserError(f"--wat is defined for ja, zh and en, not {language}. Remove it.")


def before_segmenting(line: str, language: str) -> str:
    if base_language(language) == "en":
        return line.translate(_TO_HALF_WIDTH)
    if base_language(language) == "ja":
        line = _TRAILING_CITATION.sub("", line.rstrip())
    line = "".join(line.split()).translate(_TO_FULL_WIDTH)
    return _HALF_WIDTH_KANA.sub(lambda run: unicodedata.normalize("NFKC", run[0]), line)


def after_segmenting(line: str, language: str) -> str:
    """Numbers and Latin words that the segmenter has cut are joined again."""
    return _SPLIT_RUN.sub("", line) if base_language(language) == "ja" else line
