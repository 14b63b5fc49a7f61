"""What dstrain needs of a tokenizer."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from dstrain.data.sentences import Sentences


class SpecialIds(NamedTuple):
    """`start` precedes a sentence and starts decoding. It may be the same id as `end`."""

    pad: int
    unknown: int
    start: int
    end: int
    mask: int

    @property
    def never_output(self) -> list[int]:
        return sorted(set(self) - {self.end})

    def framed(self, sentences: Sentences, start: bool, end: bool) -> Sentences:
        """With an id before and after each sentence, as asked."""
        added, count = start + end, len(sentences)
        tokens = np.full(len(sentences.tokens) + added * count, self.end, np.int32)
        if start:
            tokens[sentences.offsets[:-1] + added * np.arange(count)] = self.start
        shifts = np.repeat(np.arange(count) * added + start, sentences.lengths)
        tokens[np.arange(len(sentences.tokens)) + shifts] = sentences.tokens
        return Sentences(tokens, sentences.lengths + added)


class Tokenizer(Protocol):
    """Decoding an encoded line gives the line back. Neither adds a special id."""

    # The file that stores it, and that file's digest.
    model: bytes
    fingerprint: str
    special: SpecialIds

    def __len__(self) -> int: ...

    def encode(self, lines: Sequence[str]) -> Sentences: ...

    def decode(self, sentences: Sequence[Sequence[int]]) -> list[str]: ...

    def pieces(self, ids: Sequence[int]) -> list[str]: ...
