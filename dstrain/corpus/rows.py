"""The rows of a TSV, CSV or JSON-lines file, each with its line number."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from dstrain.base.errors import UserError
from dstrain.corpus.lines import MAX_LINE_BYTES, as_one_line, read_lines

type Row = tuple[int, list[str]]

# A table's layout is judged by this many rows.
HEAD_ROWS = 200
# Only a spreadsheet writes this, so it is unquoted even among rows typed by hand.
_QUOTED_QUOTATION = re.compile(r'"[^"]*(?:""[^"]*)+"')

csv.field_size_limit(MAX_LINE_BYTES)


def tsv_rows(path: Path) -> Iterator[Row]:
    if _is_quoted(path):
        return _parsed(path, delimiter="\t")
    return enumerate(map(_split_at_tabs, read_lines(path)), 1)


def _split_at_tabs(line: str) -> list[str]:
    cells = line.split("\t")
    if '""' not in line:
        return cells
    return [
        cell[1:-1].replace('""', '"') if _QUOTED_QUOTATION.fullmatch(cell) else cell
        for cell in cells
    ]


def csv_rows(path: Path) -> Iterator[Row]:
    head = list(islice(read_lines(path), HEAD_ROWS))

    def rows_of_one_width(delimiter: str) -> int:
        rows = csv.reader(head, delimiter=delimiter, skipinitialspace=True)
        return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)

    # In a tie, the mark that is rarer in text is the delimiter.
    delimiter = max("\t;,", key=rows_of_one_width)
    seconds = [row[1] for row in csv.reader(head, delimiter=delimiter) if any(row[1:])]
    is_padded = all(cell.startswith(" ") or delimiter in cell or '"' in cell for cell in seconds)
    return _parsed(path, delimiter=delimiter, skipinitialspace=is_padded)


def _parsed(path: Path, **dialect: Any) -> Iterator[Row]:
    # A line break inside a cell becomes a space.
    reader = csv.reader((f"{line}\n" for line in read_lines(path)), strict=True, **dialect)
    number = 1
    try:
        for cells in reader:
            yield number, [cell.replace("\n", " ") for cell in cells]
            number = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, line {number}: a quoted cell does not end properly ({error}). Quote the "
            "whole cell, and double each quotation mark in it."
        ) from error


def _is_quoted(path: Path) -> bool:
    """Whether a TSV file's quotation marks are a spreadsheet's, and not part of the text."""
    seen: Counter[str] = Counter()
    try:
        for cells in _cells_and_quoting(read_lines(path)):
            for cell, is_quoted in cells:
                # The second is a quotation that opens in one pair and closes in a later one.
                if ("\t" in cell and "\n" in cell) if is_quoted else '"' in cell:
                    return False
                if is_quoted:
                    seen["needed"] += any(mark in cell for mark in '"\t\n')
                seen["for commas" if is_quoted else "bare commas"] += "," in cell
                seen["for nothing"] += is_quoted and "," not in cell
            words = [is_quoted for cell, is_quoted in cells if any(map(str.isalpha, cell))]
            seen["quoted rows" if all(words) else "bare rows"] += bool(words)
    except csv.Error:
        return False
    # Excel quotes just the cells that hold a comma.
    like_excel = seen["for commas"] and not seen["bare commas"] and not seen["for nothing"]
    return bool(seen["needed"] or like_excel or seen["quoted rows"] > seen["bare rows"])


def _cells_and_quoting(lines: Iterable[str]) -> Iterator[list[tuple[str, bool]]]:
    read: list[str] = []

    def remembered() -> Iterator[str]:
        for line in lines:
            read.append(f"{line}\n")
            yield read[-1]

    for number, cells in enumerate(csv.reader(remembered(), delimiter="\t", strict=True)):
        text, start, row = "".join(read), 0, []
        read.clear()
        if number > HEAD_ROWS and '"' not in text:
            continue
        for cell in cells:
            is_quoted = text[start] == '"'
            start += len(cell) + 1 + is_quoted * (2 + cell.count('"'))
            row.append((cell, is_quoted))
        yield row


def json_records(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Inner keys are joined by dots, and a list's keys are its positions from 1."""
    for number, line in enumerate(read_lines(path), 1):
        if not line.strip():
            continue
        try:
            record = dict(_flattened(json.loads(line, strict=False), ""))
            "".join(record.values()).encode()
        except (ValueError, RecursionError) as error:
            raise UserError(
                f"{path}, line {number}: not a JSON value of sound text ({error}). Put one "
                "whole object on each line."
            ) from error
        yield number, record


def _flattened(value: Any, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value, 1):
            yield from _flattened(inner, f"{name}.{key}" if name else str(key))
    else:
        yield name, "" if value is None else as_one_line(str(value))
