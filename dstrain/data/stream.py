"""Endless, ordered streams of packed rows.

Each epoch permutes the blocks and cuts that sequence of sentences into one span per stream. A
stream packs its span a pool at a time and gives one row to every update. Streams depend on the
recipe alone, so the seed and the step decide an update's data, however they are dealt to ranks.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dstrain.base.errors import UserError
from dstrain.base.seeds import Purpose
from dstrain.data.packing import RowShape, pack
from dstrain.data.prepared import PreparedCorpus
from dstrain.data.sentences import Block, empty_block, join_blocks, slice_block, take_from_block

# The last row of a pool is partly empty, so more rows per pool mean less padding.
_POOL_ROWS = 192


class Cursor(NamedTuple):
    """A stream's next row. Saving these lets a run resume without replaying anything."""

    epoch: int = 0
    pool: int = 0
    row: int = 0


class PackedRows:
    """A block's sentences, sorted into rows. It may consist of parts, of these sizes."""

    def __init__(
        self,
        block: Block,
        capacities: Sequence[int],
        rng: np.random.Generator,
        part_sizes: Sequence[int] = (),
    ) -> None:
        rows = pack(np.stack([side.lengths for side in block], axis=1), capacities, rng)
        self._order, self._part_bounds = (
            np.argsort(rows, kind="stable"),
            np.cumsum([0, *part_sizes]),
        )
        self._block = take_from_block(block, self._order)
        self._bounds = [0, *np.cumsum(np.bincount(rows)).tolist()]

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitem__(self, row: int) -> Block:
        return slice_block(self._block, self._bounds[row], self._bounds[row + 1])

    def by_part(self, row: int) -> dict[int, Block]:
        first, last = self._bounds[row : row + 2]
        edges = (first + self._order[first:last].searchsorted(self._part_bounds)).tolist()
        return {
            part: slice_block(self._block, start, stop)
            for part, (start, stop) in enumerate(pairwise(edges))
            if stop > start
        }


class PermutedSplit:
    """A split's sentences, with its blocks in another order for each epoch."""

    def __init__(self, corpus: PreparedCorpus, split: str, seed: Sequence[int]) -> None:
        self._corpus, self._split, self._seed = corpus, split, seed
        self.entry = corpus.split(split)
        self._block_sizes = np.array([block.sentences for block in self.entry.blocks])
        self._last_blocks: dict[int, tuple[int, Block]] = {}
        self._epoch_order = lru_cache(4)(self._permute_blocks)

    def _permute_blocks(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        order = np.random.default_rng([*self._seed, epoch]).permutation(len(self._block_sizes))
        return order, np.concatenate([[0], np.cumsum(self._block_sizes[order])])

    def read(self, epoch: int, start: int, stop: int, reader: int = 0) -> Block:
        order, bounds = self._epoch_order(epoch)
        parts = [empty_block(len(self.entry.languages))]
        for place in range(bounds.searchsorted(start, "right") - 1, bounds.searchsorted(stop)):
            index, first = int(order[place]), int(bounds[place])
            # A reader's next span begins in the block where this one ends.
            if self._last_blocks.get(reader, (None,))[0] != index:
                self._last_blocks[reader] = index, self._corpus.read_block(self._split, index)
            block = self._last_blocks[reader][1]
            parts.append(slice_block(block, max(0, start - first), stop - first))
        return join_blocks(parts)


class PooledStreams:
    """Each stream's way through its pools, for an epoch of so many `tokens`."""

    def __init__(
        self, tokens: int, shape: RowShape, seed: int, cursors: Mapping[int, Cursor]
    ) -> None:
        self.cursors, self._shape, self._seed = dict(cursors), shape, seed
        self._pools_per_stream = max(1, tokens // (shape.rows * sum(shape.capacities) * _POOL_ROWS))
        self._pools: dict[int, PackedRows] = {}
        self._packed_early: dict[int, PackedRows] = {}

    def _read_pool(self, stream: int, epoch: int, pool: int) -> list[Block]:
        """Its parts, framed."""
        raise NotImplementedError

    def _advance(self, stream: int) -> tuple[PackedRows, int]:
        """The stream's pool, which may be empty, and its next row there."""
        epoch, pool, row = self.cursors[stream]
        if stream not in self._pools:
            early = self._packed_early.pop(stream, None)
            self._pools[stream] = early or self._pack(stream, epoch, pool)
        rows = self._pools[stream]
        following = (
            Cursor(epoch + 1) if pool + 1 == self._pools_per_stream else Cursor(epoch, pool + 1)
        )
        if row + 1 < len(rows):
            self.cursors[stream] = Cursor(epoch, pool, row + 1)
            # All streams run out together. Packing their next pools in turn spares that pause.
            if row == (stream + 1) * len(rows) // (self._shape.rows + 2):
                with suppress(UserError, OSError):  # It fails again when its rows are due.
                    self._packed_early[stream] = self._pack(stream, *following[:2])
        else:
            del self._pools[stream]
            self.cursors[stream] = following
        return rows, row

    def _pack(self, stream: int, epoch: int, pool: int) -> PackedRows:
        rng = np.random.default_rng([self._seed, Purpose.PACKING, epoch, stream, pool])
        parts = self._read_pool(stream, epoch, pool)
        sizes = [len(part[0]) for part in parts]
        return PackedRows(join_blocks(parts), self._shape.capacities, rng, sizes)


class RowStreams(PooledStreams):
    """Of one split. `frame` turns stored sentences into the segments that are packed."""

    def __init__(
        self,
        corpus: PreparedCorpus,
        split: str,
        frame: Callable[[Block], Block],
        shape: RowShape,
        seed: int,
        cursors: Mapping[int, Cursor],
    ) -> None:
        self._text, self._frame = PermutedSplit(corpus, split, [seed, Purpose.BLOCK_ORDER]), frame
        super().__init__(sum(self._text.entry.tokens), shape, seed, cursors)

    def next_row(self, stream: int) -> Block:
        rows, row = self._advance(stream)
        return rows[row] if len(rows) else empty_block(len(self._text.entry.languages))

    def _read_pool(self, stream: int, epoch: int, pool: int) -> list[Block]:
        pools = self._shape.rows * self._pools_per_stream
        number = stream * self._pools_per_stream + pool
        start, stop = (self._text.entry.sentences * edge // pools for edge in (number, number + 1))
        return [self._frame(self._text.read(epoch, start, stop, stream))]
