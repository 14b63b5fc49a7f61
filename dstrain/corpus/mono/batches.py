"""What readers and workers share: batches, their counts, and the check of a dump's language."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from dstrain.base.errors import UserError
from dstrain.base.languages import base_language

_WIKIPEDIA_URL = re.compile(r"//([a-z-]+)\.wikipedia\.org")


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
        for name, count in vars(other).items():
            vars(self)[name] += count


def counted(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items())


def language_of_url(text: str) -> str | None:
    match = _WIKIPEDIA_URL.search(text)
    return match[1] if match else None


def check_declared_language(path: Path, declared: object, language: str) -> None:
    if declared and (code := base_language(str(declared))) != language:
        raise UserError(
            f"{path} is in the language '{declared}', not '{language}'. "
            f"Give it as '{code}', or choose another dump."
        )
