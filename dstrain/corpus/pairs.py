"""Sentence pairs from line-aligned files, or from one table."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched, zip_longest
from pathlib import Path

from dstrain.base.errors import UserError
from dstrain.corpus.checks import Pair, checked_pairs
from dstrain.corpus.lines import DECOMPRESSORS, read_lines
from dstrain.corpus.normalising import composed_lines
from dstrain.corpus.tables import Table

_TABLE_SUFFIX = re.compile(
    rf"(\.tsv|\.csv|\.jsonl|\.ndjson)(?:{'|'.join(map(re.escape, DECOMPRESSORS))})?$"
)


@dataclass(frozen=True)
class PairReader:
    """Its pairs are checked once the last is read. `read` gives each with its line number."""

    files: list[Path]
    languages: Sequence[str]
    read: Callable[[], Iterator[tuple[int, Pair]]]

    def __iter__(self) -> Iterator[Pair]:
        pairs = checked_pairs(self.read(), (self.files[0], self.files[-1]), self.languages)
        for batch in batched(pairs, 1000):
            sources, targets = map(composed_lines, zip(*batch, strict=True))
            yield from zip(sources, targets, strict=True)


def _aligned(source_file: Path, target_file: Path) -> Iterator[tuple[int, Pair]]:
    counts, is_unmatched = [0, 0], False
    for source, target in zip_longest(read_lines(source_file), read_lines(target_file)):
        counts[0] += source is not None
        counts[1] += target is not None
        if source is not None and target is not None:
            yield counts[0], (source, target)
        elif (source or target or "").strip():
            is_unmatched = True
    if is_unmatched:
        raise UserError(
            f"{source_file} has {counts[0]} lines but {target_file} has {counts[1]}. "
            "Both sides need one line per pair."
        )


def find_text(*names: str | Path) -> Path | None:
    """The one that exists, plain or compressed, if any; two could hold different text."""
    candidates = (Path(f"{name}{suffix}") for name in names for suffix in ("", *DECOMPRESSORS))
    found = [path for path in candidates if path.is_file()]
    if len(found) > 1:
        raise UserError(f"Both {found[0]} and {found[1]} exist. Move one of them away.")
    return found[0] if found else None


def table_format(name: str | Path) -> str | None:
    match = _TABLE_SUFFIX.search(str(name).lower())
    return match[1] if match else None


def open_pairs(
    prefix: str | Path, languages: Sequence[str], columns: Sequence[str] = ()
) -> PairReader:
    """`prefix` names one table, or two files that end in the language codes."""
    if suffix := table_format(prefix):
        if not Path(prefix).is_file():
            raise UserError(f"{prefix} does not exist. Check the path.")
        table = Table(Path(prefix), suffix, languages, columns)
        return PairReader([table.path], languages, table.pairs)
    sides = []
    for language in languages:
        if not (side := find_text(f"{prefix}.{language}")):
            raise UserError(
                f"{prefix}.{language} does not exist, plain or as .gz, .bz2 or .xz. Give the part "
                f"of the name before .{languages[0]} and .{languages[1]}, or one .tsv, .csv "
                "or .jsonl file."
            )
        sides.append(side)
    return PairReader(sides, languages, partial(_aligned, *sides))
