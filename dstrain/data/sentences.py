"""Tokenised sentences as flat arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np


def positions_within(lengths: np.ndarray) -> np.ndarray:
    """0, 1, 2, ... starting anew for each length."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


@dataclass(frozen=True)
class Sentences:
    tokens: np.ndarray
    lengths: np.ndarray

    @staticmethod
    def from_lists(sentences: Sequence[Sequence[int]]) -> "Sentences":
        lengths = np.fromiter(map(len, sentences), np.int64, len(sentences))
        tokens = np.fromiter(chain.from_iterable(sentences), np.int32, int(lengths.sum()))
        return Sentences(tokens, lengths)

    @staticmethod
    def join(parts: Sequence["Sentences"]) -> "Sentences":
        return Sentences(
            np.concatenate([part.tokens for part in parts]),
            np.concatenate([part.lengths for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def offsets(self) -> np.ndarray:
        return np.concatenate([[0], np.cumsum(self.lengths)])

    def between(self, start: int, stop: int) -> "Sentences":
        first, last = self.offsets[start], self.offsets[min(stop, len(self))]
        return Sentences(self.tokens[first:last], self.lengths[start:stop])

    def take(self, indices: np.ndarray) -> "Sentences":
        lengths = self.lengths[indices]
        places = np.repeat(self.offsets[indices], lengths) + positions_within(lengths)
        return Sentences(self.tokens[places], lengths)

    def to_lists(self) -> list[list[int]]:
        tokens, offsets = self.tokens.tolist(), self.offsets.tolist()
        return [tokens[offsets[index] : offsets[index + 1]] for index in range(len(self))]


# Aligned sentences: source and target for parallel text, one side for monolingual text.
type Block = tuple[Sentences, ...]


def empty_block(sides: int) -> Block:
    return (Sentences.from_lists([]),) * sides


def join_blocks(blocks: Sequence[Block]) -> Block:
    return tuple(Sentences.join(sides) for sides in zip(*blocks, strict=True))


def slice_block(block: Block, start: int, stop: int) -> Block:
    return tuple(side.between(start, stop) for side in block)


def take_from_block(block: Block, indices: np.ndarray) -> Block:
    return tuple(side.take(indices) for side in block)
