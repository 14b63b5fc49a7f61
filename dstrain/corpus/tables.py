"""Sentence pairs from a table as a spreadsheet saves it, or from JSON lines."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from dstrain.base.errors import UserError
from dstrain.base.messages import log
from dstrain.corpus.checks import Pair
from dstrain.corpus.headers import is_header, may_be_name, plain, side_named
from dstrain.corpus.rows import HEAD_ROWS, Row, csv_rows, json_records, tsv_rows

_MAX_TITLE_ROWS = 20


@dataclass(frozen=True)
class Table:
    """`columns` are the source's and the target's, by name or by number from 1."""

    path: Path
    format: str
    languages: Sequence[str]
    columns: Sequence[str] = ()

    def pairs(self) -> Iterator[tuple[int, Pair]]:
        if self.format in (".tsv", ".csv"):
            rows = (tsv_rows if self.format == ".tsv" else csv_rows)(self.path)
            return _without_footer(self._from_rows(rows))
        return self._from_records(json_records(self.path))

    def _from_rows(self, rows: Iterator[Row]) -> Iterator[tuple[int, Pair]]:
        head = list(islice((row for row in rows if _filled(row[1])), HEAD_ROWS))
        if not head:
            return
        start, header = self._find_header([cells for _, cells in head])
        body = [cells for _, cells in head[start:]]
        if not body:
            return
        width = len(header) or Counter(map(len, body)).most_common(1)[0][0]
        body = [cells[:width] for cells in body]
        source, target = self._choose(header, body, head[start][0])
        if not header and self._is_unknown_header(body, source, target):
            header, start = body[0], start + 1
        if start:
            log.info("%s: the pairs start after line %d.", self.path, head[start - 1][0])
        used = 1 + max(index for cells in [header, *body] for index in _filled(cells))
        needed = 1 + max(source, target)
        for number, cells in chain(head[start:], rows):
            if needed <= len(cells) <= width or (len(cells) > width and not _filled(cells[used:])):
                # Files that were joined repeat their header.
                if cells != header:
                    yield number, (cells[source], cells[target])
            elif _filled(cells):
                raise UserError(
                    f"{self.path}, line {number}: {len(cells)} field(s), but the table has "
                    f"{width}. Each line needs the source and the target, and a cell that holds "
                    "the separator needs quotation marks."
                )

    def _from_records(
        self, records: Iterator[tuple[int, dict[str, str]]]
    ) -> Iterator[tuple[int, Pair]]:
        head = list(islice(records, HEAD_ROWS))
        if not head:
            return
        keys = list(dict.fromkeys(key for _, record in head for key in record))
        body = [[record.get(key, "") for key in keys] for _, record in head]
        # An object's keys have no order that could tell the source from the target.
        is_list = all(map(str.isdecimal, keys))
        source, target = (keys[index] for index in self._choose(keys, body, head[0][0], is_list))
        for number, record in chain(head, records):
            if missing := {source, target} - record.keys():
                raise UserError(
                    f"{self.path}, line {number}: {min(missing)!r} is missing. Add it, or remove "
                    "the line."
                )
            yield number, (record[source], record[target])

    def _find_header(self, head: list[list[str]]) -> tuple[int, list[str]]:
        """The index of the first row below any title and known header, and that header."""
        wanted = {plain(name) for name in self.columns if not name.isdecimal()}
        for index, cells in enumerate(head[:_MAX_TITLE_ROWS]):
            sides = {side_named(cell, self.languages) for cell in cells}
            if (wanted <= set(map(plain, cells))) if wanted else {0, 1} <= sides:
                return index + 1, cells
            if sum(not may_be_name(cell) for cell in cells) > 1:
                break
        for index, cells in enumerate(head[:_MAX_TITLE_ROWS]):
            is_title = len(_filled(cells)) == 1 and may_be_name("".join(cells)[-9:])
            if not is_title and not (len(cells) == 1 and cells[0].startswith("#")):
                return index, []
        return 0, []

    def _is_unknown_header(self, body: list[list[str]], source: int, target: int) -> bool:
        first, *rest = body
        if max(source, target) >= len(first):
            return False
        names_numbers = rest and any(
            _has_words(cell) and column and not any(map(_has_words, column))
            for index, cell in enumerate(first)
            for column in [[cells[index] for cells in rest if index in _filled(cells)]]
            if index not in (source, target)
        )
        return bool(names_numbers) or is_header((first[source], first[target]), self.languages)

    def _choose(
        self, header: list[str], body: list[list[str]], line: int, is_ordered: bool = True
    ) -> list[int]:
        width = max(map(len, [header, *body]))
        if self.columns:
            return [self._find_column(name, header, width) for name in self.columns]
        # The first row may be a header that is not known.
        texts = sorted(
            {i for cells in body[1:] or body for i, cell in enumerate(cells) if _has_words(cell)}
        )
        sides = {index: side_named(name, self.languages) for index, name in enumerate(header)}
        named = [[index for index in sides if sides[index] == side] for side in (0, 1)]
        named = [each if len(each) == 1 else [i for i in each if i in texts] for each in named]
        if len(named[0]) == len(named[1]) == 1:
            return named[0] + named[1]
        if is_ordered and len(texts) == 2:
            return texts
        if is_ordered and width == 2 and not texts:
            return [0, 1]
        if width < 2:
            raise UserError(
                f"{self.path}, line {line}: 1 field, not 2. Each line needs the source and the "
                "target: apart by a tab in a .tsv file, and by a comma in a .csv file."
            )
        raise UserError(
            f"{self.path}, line {line}: which of the {width} columns are the source and the "
            f"target? Give --columns SOURCE,TARGET: {_choices(header, width)}."
        )

    def _find_column(self, name: str, header: list[str], width: int) -> int:
        if name.isdecimal() and 1 <= int(name) <= width:
            return int(name) - 1
        names = [plain(cell) for cell in header]
        if plain(name) not in names:
            names = [cell.rpartition(".")[2] for cell in names]
        if names.count(plain(name)) != 1:
            raise UserError(
                f"{self.path} has {names.count(plain(name)) or 'no'} columns {name!r}. Give "
                f"--columns {_choices(header, width)}."
            )
        return names.index(plain(name))


def _without_footer(pairs: Iterator[tuple[int, Pair]]) -> Iterator[tuple[int, Pair]]:
    """A last row with a label on one side alone, such as Total, is no pair."""
    last = None
    for numbered in pairs:
        if last:
            yield last
        last = numbered
    if last and (len(_filled(last[1])) == 2 or not may_be_name("".join(last[1]))):
        yield last


def _choices(header: list[str], width: int) -> str:
    return f"two numbers from 1 to {width}" + f", or two of {', '.join(header)}" * bool(header)


def _filled(cells: Sequence[str]) -> list[int]:
    return [index for index, cell in enumerate(cells) if cell.strip()]


def _has_words(cell: str) -> bool:
    # Not the e of 1e-5.
    return any(map(str.isalpha, cell.replace("e-", "").replace("E-", "")))
