"""Bringing monolingual text to a parallel corpus's convention of character width and commas."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Iterable

from dstrain.base.languages import base_language

# A form is the convention if it has this share of its kind, among at least this many cases.
_SHARE, _CASES = 0.8, 5
_HALF_WIDTH_KANA = re.compile("[\uff61-\uff9f]+")
# Between half-width letters or digits these belong to a number or a name, as in 1,000 or 12:30.
_INNER_MARKS = ",.:"


def _full_width(text: str) -> str:
    return "".join(chr(ord(char) + 0xFEE0) for char in text)


def _outside(mark: str, neighbours: str) -> re.Pattern[str]:
    """Matches `mark` unless it has one of `neighbours` on each side."""
    return re.compile(f"(?<![{neighbours}]){re.escape(mark)}|{re.escape(mark)}(?![{neighbours}])")


class Convention:
    """Learnt from one side of a parallel corpus; calling it converts a sentence."""

    def __init__(self, lines: Iterable[str], language: str) -> None:
        self._counts = Counter("".join(lines))
        self._table: dict[int, int] = {}
        self._before: list[tuple[re.Pattern[str], str]] = []
        self._after: list[tuple[re.Pattern[str], str]] = []
        self.changes: list[str] = []
        for name, characters in (
            ("letters", string.ascii_letters),
            ("digits", string.digits),
            ("round brackets", "()"),
        ):
            if width := self._follow_width(characters):
                self.changes.append(f"{width}-width {name}")
        singles = [mark for mark in string.punctuation if mark not in "()[]{}<>"]
        widths = {marks: self._follow_width(marks) for marks in ("[]", "{}", "<>", *singles)}
        for mark in _INNER_MARKS:
            if widths[mark] == "full":
                self._after.append((_outside(mark, "0-9A-Za-z"), chr(self._table.pop(ord(mark)))))
        if base_language(language) == "ja":
            self._follow_japanese_marks()
        elif widths[","]:
            self.changes.append(f"{widths[',']}-width commas")
        self._widens_kana = not any(_HALF_WIDTH_KANA.match(char) for char in self._counts)

    def __call__(self, sentence: str) -> str:
        if self._widens_kana:
            sentence = _HALF_WIDTH_KANA.sub(
                lambda run: unicodedata.normalize("NFKC", run[0]), sentence
            )
        for pattern, replacement in self._before:
            sentence = pattern.sub(replacement, sentence)
        sentence = sentence.translate(self._table)
        for pattern, replacement in self._after:
            sentence = pattern.sub(replacement, sentence)
        return sentence

    def _prevails(self, form: str, other: str) -> bool:
        cases, others = (sum(self._counts[char] for char in chars) for chars in (form, other))
        return cases >= max(_CASES, _SHARE * (cases + others))

    def _follow_width(self, half: str) -> str | None:
        full = _full_width(half)
        for width, form, other in (("full", full, half), ("half", half, full)):
            if self._prevails(form, other):
                self._table |= str.maketrans(other, form)
                return width
        return None

    def _follow_japanese_marks(self) -> None:
        for form, other in ("，、", "．。"):
            if self._prevails(form, other):
                self._table[ord(other)] = ord(form)
                self.changes.append(f"{form} for {other}")
        # Not the reverse for ．, which also ends abbreviations and is the decimal point.
        if self._prevails("、", "，"):
            self._before.append((_outside("，", "0-9０-９"), "、"))
            self.changes.append("、 for ，")
