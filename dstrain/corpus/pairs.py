"""Sentence pairs from line-aligned files and TSV."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path
from typing import Protocol

from dstrain.corpus.lines import DECOMPRESSORS, read_lines
from dstrain.errors import UserError

Pair = tuple[str, str]

# How a spreadsheet saves a cell that holds a quotation mark.
_SPREADSHEET_CELL = re.compile(r'"[^"]*(?:""[^"]*)+"')
_QUOTED_CELL = re.compile(r'"[^"]*(?:""[^"]*)*"')
_LINES_THAT_SHOW_QUOTING = 100


class PairReader(Protocol):
    @property
    def files(self) -> list[Path]: ...

    def __iter__(self) -> Iterator[Pair]: ...


@dataclass(frozen=True)
class AlignedFiles:
    source: Path
    target: Path

    @property
    def files(self) -> list[Path]:
        return [self.source, self.target]

    def __iter__(self) -> Iterator[Pair]:
        rows = zip_longest(read_lines(self.source), read_lines(self.target))
        counts = [0, 0]
        unmatched = False
        for source, target in rows:
            counts[0] += source is not None
            counts[1] += target is not None
            if source is not None and target is not None:
                yield source, target
            elif (source or target or "").strip():
                unmatched = True
        if unmatched:
            raise UserError(
                f"{self.source} has {counts[0]} lines but {self.target} has {counts[1]}. "
                "Both sides need one line per pair."
            )


@dataclass(frozen=True)
class TsvFile:
    path: Path
    languages: tuple[str, str]

    @property
    def files(self) -> list[Path]:
        return [self.path]

    def __iter__(self) -> Iterator[Pair]:
        is_first = True
        quoted = _QUOTED_CELL if self._quotes_every_cell() else _SPREADSHEET_CELL
        for number, line in enumerate(read_lines(self.path), 1):
            if not line.strip():
                yield "", ""
                continue
            fields = line.split("\t")
            if len(fields) < 2 or any(field.strip() for field in fields[2:]):
                raise UserError(
                    f"{self.path}, line {number}: {len(fields)} tab-separated field(s), not 2. "
                    "Each line needs the source, a tab and the target."
                )
            pair = _unquoted(fields[0], quoted), _unquoted(fields[1], quoted)
            if not (is_first and self._is_header(pair, number)):
                yield pair
            is_first = False

    def _quotes_every_cell(self) -> bool:
        lines = islice(filter(str.strip, read_lines(self.path)), _LINES_THAT_SHOW_QUOTING)
        return all(_QUOTED_CELL.fullmatch(cell) for line in lines for cell in line.split("\t")[:2])

    def _is_header(self, pair: Pair, number: int) -> bool:
        names = tuple(name.strip(' "').lower() for name in pair)
        languages = tuple(language.lower() for language in self.languages)
        headers = {languages, ("source", "target"), ("src", "tgt")}
        if names[::-1] in headers:
            raise UserError(
                f"{self.path}, line {number}: the header puts {pair[0]} first, but the source "
                f"({self.languages[0]}) must come first. Swap the columns, or --src and --tgt."
            )
        return names in headers


def _unquoted(field: str, quoted: re.Pattern[str]) -> str:
    if field.startswith('"') and quoted.fullmatch(field):
        return field[1:-1].replace('""', '"')
    return field


def only_one(candidates: Iterable[Path]) -> Path | None:
    """The one candidate that exists, if any; two could hold different text."""
    found = [path for path in candidates if path.is_file()]
    if len(found) > 1:
        raise UserError(f"Both {found[0]} and {found[1]} exist. Move one of them away.")
    return found[0] if found else None


def plain_or_compressed(name: str | Path) -> list[Path]:
    return [Path(f"{name}{suffix}") for suffix in ("", *DECOMPRESSORS)]


def open_pairs(prefix: str | Path, languages: tuple[str, str]) -> PairReader:
    """`prefix` names one TSV file, or two files that end in the language codes."""
    if str(prefix).lower().endswith(tuple(map(str, plain_or_compressed(".tsv")))):
        if not Path(prefix).is_file():
            raise UserError(f"{prefix} does not exist. Check the path.")
        return TsvFile(Path(prefix), languages)
    sides = []
    for language in languages:
        side = only_one(plain_or_compressed(f"{prefix}.{language}"))
        if side is None:
            raise UserError(
                f"{prefix}.{language} does not exist, plain or as .gz, .bz2 or .xz. Give the part "
                f"of the name before .{languages[0]} and .{languages[1]}, or one .tsv file."
            )
        sides.append(side)
    return AlignedFiles(*sides)
