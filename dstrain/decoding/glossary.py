"""`--terms`: source terms, and the target terms that must translate them."""

import csv
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import regex

from dstrain.base.errors import UserError
from dstrain.base.files import digest
from dstrain.corpus.headers import side_named
from dstrain.corpus.lines import read_lines
from dstrain.decoding.spans import Span
from dstrain.decoding.splitting import as_prepared

MAX_TERM_LENGTH = 200
# Between two of these, a term would start or end inside a word.
_IN_WORD = regex.compile(
    r"[[\p{L}\p{M}\d]--[\p{scx=Hani}\p{scx=Hira}\p{scx=Kana}\p{Hang}\p{Line_Break=SA}]]{2}",
    regex.V1,
)


class Glossary:
    def __init__(self, terms: Mapping[str, str]) -> None:
        self._terms = {_clean(source): _clean(target) for source, target in terms.items()}
        lengths = defaultdict(set)
        for source, target in self._terms.items():
            if not source or not target or max(len(source), len(target)) > MAX_TERM_LENGTH:
                raise UserError(
                    f"The term {(source or target)[:40]!r} needs 1 to {MAX_TERM_LENGTH} "
                    "characters on each side."
                )
            lengths[source[0].lower()].add(len(source))
        self._lengths = {first: sorted(each, reverse=True) for first, each in lengths.items()}

    @staticmethod
    def of(given: str | Path | Mapping[str, str], languages: Sequence[str]) -> "Glossary":
        return (
            Glossary(given)
            if isinstance(given, Mapping)
            else Glossary._read(Path(given), languages)
        )

    @staticmethod
    def _read(path: Path, languages: Sequence[str]) -> "Glossary":
        terms: dict[str, str] = {}
        order = None
        rows = csv.reader(read_lines(path), csv.excel_tab, strict=True)
        try:
            for row in rows:
                if not any(cells := list(map(_clean, row))):
                    continue
                where = f"{path}, line {rows.line_num}"
                if len(cells) < 2 or not all(cells[:2]) or any(cells[2:]):
                    raise UserError(f"{where}: write a source term, a tab and its target term.")
                if order is None:
                    header = [side_named(cell, languages) for cell in cells[:2]]
                    order = -1 if header == [1, 0] else 1
                    if set(header) == {0, 1}:
                        continue
                source, target = cells[:2][::order]
                if terms.setdefault(source, target) != target:
                    raise UserError(f"{where}: {source} is already {terms[source]}. Keep one.")
        except csv.Error as error:
            raise UserError(f"{path}, line {rows.line_num}: a quotation mark is astray.") from error
        if not terms:
            raise UserError(f"{path} holds no terms.")
        return Glossary(terms)

    @property
    def fingerprint(self) -> str:
        return digest(self._terms)

    def spans(self, sentence: str) -> Iterator[Span]:
        """From the left, the longest first. A term in small letters matches a capitalised one."""
        start = 0
        while start < len(sentence):
            span = self._at(sentence, start)
            if span:
                yield span
            start = span.stop if span else start + 1

    def _at(self, sentence: str, start: int) -> Span | None:
        for length in self._lengths.get(sentence[start].lower(), ()):
            text, stop = sentence[start : start + length], start + length
            target = self._terms.get(text) or self._terms.get(text[0].lower() + text[1:])
            if target and len(text) == length and not _cuts_a_word(sentence, start, stop):
                return Span(start, stop, target)
        return None


def _clean(term: str) -> str:
    return as_prepared(term).strip()


def _cuts_a_word(sentence: str, *edges: int) -> bool:
    return any(edge and _IN_WORD.match(sentence, edge - 1) for edge in edges)
