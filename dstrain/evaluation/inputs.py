"""The files that `score` is given. What is not plain sentences is refused, never scored."""

import re
from collections.abc import Sequence
from pathlib import Path

from dstrain.base.errors import UserError
from dstrain.corpus.checks import check_text
from dstrain.corpus.lines import parsed_json, read_lines
from dstrain.corpus.rows import tsv_rows

# The elements that hold a shared task's test set. A sentence may have inline markup of its own.
_MARKUP = re.compile(
    r"\s*<(?:\?xml|!doctype|mteval|(?:ref|src|tst|data)set|doc\s+(?:doc|sys)?id|seg|tmx|xliff)\b",
    re.IGNORECASE,
)


def read_references(paths: Sequence[Path], language: str | None) -> list[list[str]]:
    """A list of lines for each file, or for each of its tab-separated columns."""
    # Each is read once, since it may be a pipe.
    files = [(path, _unquoted(path, _read(path))) for path in paths]
    for path, lines in files:
        if not "".join(lines).strip():
            raise UserError(f"{path} holds no text. Give --ref the reference translations.")
    count, longest = max((len(_without_blank_end(lines, 0)), path) for path, lines in files)
    return [
        column
        for path, lines in files
        for column in _columns(path, _of_length(path, lines, count, longest), language)
    ]


def read_hypotheses(path: Path, references: list[list[str]], reference: Path) -> list[str]:
    lines = _read(path)
    if _has_columns(lines):
        raise UserError(
            f"{path} has tab-separated columns. Give each system's translations alone in a file, "
            "with cut -f N."
        )
    lines = _of_length(path, lines, len(references[0]), reference)
    for number, (line, *wanted) in enumerate(zip(lines, *references, strict=True), 1):
        if line.strip() and not "".join(wanted).strip():
            raise UserError(
                f"{reference}, line {number}: the reference is empty, but {path} has a "
                "translation there. Fill it in, or remove that line from every file."
            )
    return lines


def _read(path: Path) -> list[str]:
    lines = list(read_lines(path))
    filled = [line for line in lines if line.strip()]
    if not filled:
        return lines
    if _MARKUP.match(filled[0]) or _most([bool(_MARKUP.match(line)) for line in filled]):
        kind, remedy = "SGML or XML", "`sacrebleu -t SET -l PAIR --echo ref` or `wmt-unwrap`"
    elif _is_json("".join(filled)) or _most(list(map(_is_json, filled))):
        kind, remedy = "JSON", "`jq -r .FIELD`"
    elif _most([" ||| " in line for line in filled]):
        kind, remedy = "in columns parted by |||", "`awk -F ' [|]{3} ' '{print $N}'`"
    elif ".csv" in map(str.lower, path.suffixes[-2:]):
        kind, remedy = "CSV", "a spreadsheet"
    else:
        check_text(lines, path)
        return lines
    raise UserError(
        f"{path} is {kind}, not plain text. Write its sentences one a line, as with {remedy}."
    )


def _unquoted(path: Path, lines: list[str]) -> list[str]:
    """A table's rows, without the quotation marks that a spreadsheet has added."""
    if _has_columns(lines) and path.is_file():
        return ["\t".join(cell.replace("\t", " ") for cell in row) for _, row in tsv_rows(path)]
    if ".tsv" in path.suffixes[-2:] and any(lines) and "\t" not in "".join(lines):
        raise UserError(f"{path} has no tabs. Save it with tabs, or rename it if it is plain text.")
    return lines


def _is_json(text: str) -> bool:
    return '"' in text and isinstance(parsed_json(text), dict | list)


def _most(verdicts: list[bool]) -> bool:
    return 2 * sum(verdicts) > len(verdicts)


def _has_columns(lines: list[str]) -> bool:
    """A sentence may hold a stray tab. A row whose last references are missing ends in tabs."""
    filled = [line for line in lines if line.strip()]
    has_inner_tab = any("\t" in line.strip() for line in filled)
    return has_inner_tab and _most(["\t" in line for line in filled])


def _columns(path: Path, lines: list[str], language: str | None) -> list[list[str]]:
    if not _has_columns(lines):
        check_text(lines, path, language)
        return [lines]
    rows = [line.split("\t") for line in lines]
    width = len(next(row for row in rows if "".join(row).strip()))
    for number, row in enumerate(rows, 1):
        if len(row) != width and "".join(row).strip():
            raise UserError(
                f"{path}, line {number}: {len(row)} tab-separated references, where the first "
                f"line has {width}. Give every line the same tabs, or each reference a file."
            )
    columns = [[row[at] if at < len(row) else "" for row in rows] for at in range(width)]
    for number, column in enumerate(columns, 1):
        cells = [cell.strip() for cell in column if cell.strip()]
        if _most([cell.isascii() and bool(re.fullmatch(r"\S*\d\S*", cell)) for cell in cells]):
            raise UserError(
                f"{path}, column {number} holds ids or numbers. Keep only the references, with "
                "cut -f N."
            )
        check_text(column, f"{path}, column {number}", language)
    return [column for column in columns if "".join(column).strip()]


def _of_length(path: Path, lines: list[str], count: int, other: Path) -> list[str]:
    if len(lines := _without_blank_end(lines, count)) != count:
        raise UserError(
            f"{path} has {len(lines)} lines but {other} has {count}. "
            "Each file needs one line for each sentence."
        )
    return lines


def _without_blank_end(lines: list[str], at_least: int) -> list[str]:
    end = len(lines)
    while end > at_least and not lines[end - 1].strip():
        end -= 1
    return lines[:end]
