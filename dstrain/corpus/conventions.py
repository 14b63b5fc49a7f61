"""Bringing monolingual text to a parallel corpus's convention of character width and commas."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Iterable

from dstrain.languages import base_language

# A form is the convention if it has this share of its kind, among at least this many cases.
_SHARE, _CASES = 0.8, 5
_HALF_WIDTH_KANA = re.compile("[\uff61-\uff9f]+")
# Between half-width letters or digits these belong to a number or a name, as in 1,000 or 12:30.
_INNER_MARKS = ",.:"


def _full_width(text: str) -> str:
    return "".join(chr(ord(char) + 0xFEE0) for char in text)


class Convention:
    """Learnt from one side of a parallel corpus; calling it converts a sentence."""

    def __init__(self, lines: Iterable[str], language: str) -> None:
        self._counts = Counter("".join(lines))
        self.changes: list[str] = []
        self._table: dict[int, int] = {}
        self._follow("letters", string.ascii_letters)
        self._follow("digits", string.digits)
        pairs = ("()", "[]", "{}", "<>")
        for marks in (*pairs, *(mark for mark in string.punctuation if mark not in "".join(pairs))):
            self._follow(marks, marks)
        if base_language(language) == "ja":
            self._follow_japanese_marks()
        self._widens_kana = not any(_HALF_WIDTH_KANA.match(char) for char in self._counts)
        guarded = [mark for mark in _INNER_MARKS if self._table.get(ord(mark), 0) > 127]
        self._outer_marks = {mark: chr(self._table.pop(ord(mark))) for mark in guarded}
        marks = f"[{re.escape(''.join(guarded))}]"
        self._outer = (
            re.compile(f"(?<![0-9A-Za-z]){marks}|{marks}(?![0-9A-Za-z])") if guarded else None
        )

    def __call__(self, sentence: str) -> str:
        if self._widens_kana:
            sentence = _HALF_WIDTH_KANA.sub(
                lambda run: unicodedata.normalize("NFKC", run[0]), sentence
            )
        sentence = sentence.translate(self._table)
        if self._outer:
            sentence = self._outer.sub(lambda mark: self._outer_marks[mark[0]], sentence)
        return sentence

    def _prevails(self, form: str, other: str) -> bool:
        cases, others = (sum(self._counts[char] for char in chars) for chars in (form, other))
        return cases >= max(_CASES, _SHARE * (cases + others))

    def _follow(self, name: str, half: str) -> None:
        full = _full_width(half)
        for width, form, other in (("full", full, half), ("half", half, full)):
            if self._prevails(form, other):
                self._table |= str.maketrans(other, form)
                if name != half:
                    self.changes.append(f"{width}-width {name}")
                elif name in ("()", ","):
                    self.changes.append(f"{form} for {other}")

    def _follow_japanese_marks(self) -> None:
        for native, latin in ("、，", "。．"):
            for form, other in ((native, latin), (latin, native)):
                # Where digits are full-width, ． is also the decimal point.
                if self._prevails(form, other) and other != "．":
                    self._table[ord(other)] = ord(form)
                    self.changes.append(f"{form} for {other}")
