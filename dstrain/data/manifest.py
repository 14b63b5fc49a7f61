"""The format of a prepared corpus's manifest. docs/formats.md describes it."""

from typing import Any, NamedTuple

from pydantic import BaseModel

from dstrain.base.files import digest

FORMAT = 1
MANIFEST_NAME = "manifest.json"


def mono_split(language: str) -> str:
    return f"mono.{language}"


def split_of_test_set(name: str) -> str:
    return "test" if name == "test" else f"test.{name}"


def mono_dev_split(language: str) -> str:
    return f"mono-dev.{language}"


class BlockEntry(NamedTuple):
    shard: int
    offset: int
    size: int
    sentences: int
    crc32: int


class ShardEntry(BaseModel):
    name: str
    size: int


class VocabularyEntry(BaseModel):
    name: str
    size: int
    fingerprint: str
    languages: list[str]


class SplitEntry(BaseModel):
    """The lists of values have one per side. Special ids are not stored or counted."""

    languages: list[str]
    sentences: int
    tokens: list[int]
    longest: list[int]
    # In hexadecimal: bit N is set if piece N occurs. Without them, any piece may.
    pieces: list[str] = []
    shards: list[ShardEntry]
    blocks: list[BlockEntry]


class Manifest(BaseModel):
    format: int = FORMAT
    input_fingerprint: str
    languages: list[str]
    vocabularies: dict[str, VocabularyEntry]
    splits: dict[str, SplitEntry]
    settings: dict[str, Any]
    counts: dict[str, dict[str, int]]
    conventions: dict[str, list[str]]

    @property
    def test_sets(self) -> dict[str, str]:
        """The split of each test set, by its name."""
        splits = [split for split in self.splits if split.partition(".")[0] == "test"]
        return {split.removeprefix("test."): split for split in splits}

    @property
    def held_out(self) -> list[str]:
        """The splits of pairs that are not for training: dev, devtest and the test sets."""
        return [*filter(self.splits.__contains__, ("dev", "devtest")), *self.test_sets.values()]

    def fingerprint(self, split: str) -> str:
        """Equal for the same tokens in the same order, wherever the corpus lies."""
        return digest([block.crc32 for block in self.splits[split].blocks], 16)
