"""What is sent to a worker, and the counts that come back."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from enum import Enum, auto
from pathlib import Path

BATCH_CHARACTERS = 200_000


class Format(Enum):
    XML = auto()
    DOC_BLOCKS = auto()
    JSON_LINES = auto()
    PARQUET = auto()
    PLAIN = auto()


@dataclass
class Batch:
    path: Path
    format: Format
    language: str
    # Pages, documents or lines. XML stays as bytes, so that workers do the decoding.
    records: Sequence[str | bytes]
    first_record: int = 1
    oversized_pages: int = 0


@dataclass
class ExtractionCounts:
    files: int = 0
    articles: int = 0
    articles_without_sentences: int = 0
    other_pages: int = 0  # redirects, and pages outside the article namespace
    skipped_pages: int = 0  # huge or deeply nested
    sentences: int = 0
    unclean_sentences: int = 0  # dropped for a hole, leftover markup or their length

    def add(self, other: "ExtractionCounts") -> None:
        for field in fields(self):
            setattr(self, field.name, getattr(self, field.name) + getattr(other, field.name))


def batched(path: Path, format: Format, language: str, records: Iterable[str]) -> Iterator[Batch]:
    group: list[str] = []
    size, first_record = 0, 1
    for record in records:
        group.append(record)
        size += len(record) + 1
        if size >= BATCH_CHARACTERS:
            yield Batch(path, format, language, group, first_record)
            group, size, first_record = [], 0, first_record + len(group)
    if group:
        yield Batch(path, format, language, group, first_record)
