"""What the Workshop on Asian Translation's scripts do to text before and after segmenting it."""

import re

from dstrain.base.languages import base_language

_WIDE = {chr(code): chr(code + 0xFEE0) for code in range(0x21, 0x7F)}
# As h2z-utf8-without-space.pl, which follows JIS X 0208 in four places.
_WIDENED = _WIDE | {"-": "\u2212", "~": "\u301c", '"': "\u201d", "'": "\u2019"}
_TO_FULL_WIDTH = str.maketrans(_WIDENED)
# As z2h-utf8.pl, which undoes that and folds more punctuation.
_FOLDED = {'"': "“゛″", "'": "‘´′", "-": "—‐", "\\": "¥"}
_FOLDED |= {"[": "〔", "]": "〕", "<": "〈", ">": "〉"}
_TO_HALF_WIDTH = str.maketrans(
    {char: half for half, full in _WIDENED.items() for char in full + _FOLDED.get(half, "")}
    | {"\u3000": " "}
)
_TRAILING_CITATION = re.compile(r"(?<=.)［[０-９．]+］$")
# As remove-space.sh: a Latin letter on either side keeps a space.
_SPACES = re.compile("[ \u3000]+")
_LOOSE_SPACE = re.compile("(?<![A-Za-zＡ-Ｚａ-ｚ]) (?![A-Za-zＡ-Ｚａ-ｚ])")
_SPLIT_DIGITS = re.compile("(?<=[０-９]) (?=[０-９])")
_SPLIT_DECIMAL = re.compile("([０-９]) ． ([０-９])")
_SPLIT_WORD = re.compile("(?<=[Ａ-Ｚ]) (?=[Ａ-Ｚａ-ｚ])|(?<=[ａ-ｚ]) (?=[ａ-ｚ])")


def before_segmenting(line: str, language: str) -> str:
    if base_language(language) == "en":
        return line.translate(_TO_HALF_WIDTH)
    if base_language(language) == "ja":
        line = _TRAILING_CITATION.sub("", line)
    return _LOOSE_SPACE.sub("", _SPACES.sub(" ", line)).translate(_TO_FULL_WIDTH)


def after_segmenting(line: str, language: str) -> str:
    """Numbers and Latin words that the segmenter has cut are joined again."""
    if base_language(language) != "ja":
        return line
    return _SPLIT_WORD.sub("", _SPLIT_DECIMAL.sub(r"\1．\2", _SPLIT_DIGITS.sub("", line)))
