"""Streams whose pools hold sentences of several splits.

Directions differ in their ratio of source to target tokens, so a row of one direction would leave
one side partly empty. Packed together, they fill both sides of one fixed shape.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from dstrain.base.seeds import Purpose
from dstrain.data.packing import RowShape
from dstrain.data.prepared import PreparedCorpus
from dstrain.data.sentences import Block, join_blocks
from dstrain.data.stream import Cursor, PermutedSplit, PooledStreams


class Ingredient(NamedTuple):
    """An epoch of the mixture holds the split `repeats` times, which need not be whole."""

    corpus: PreparedCorpus
    split: str
    is_reversed: bool
    repeats: float


class MixedStreams(PooledStreams):
    """Pools take their shares in turn from each split's own endless sequence of epochs."""

    def __init__(
        self,
        ingredients: Sequence[Ingredient],
        frame: Callable[[Block], Block],
        shape: RowShape,
        seed: int,
        cursors: Mapping[int, Cursor],
    ) -> None:
        self._ingredients, self._frame = ingredients, frame
        self._texts = [
            PermutedSplit(each.corpus, each.split, [seed, Purpose.BLOCK_ORDER, number])
            for number, each in enumerate(ingredients)
        ]
        super().__init__(sum(sum(text.entry.tokens) for text in self._texts), shape, seed, cursors)

    def next_row(self, stream: int) -> dict[int, Block]:
        """Its sentences, by the number of their ingredient."""
        rows, row = self._advance(stream)
        return rows.by_part(row) if len(rows) else {}

    def _read_pool(self, stream: int, epoch: int, pool: int) -> list[Block]:
        number = (epoch * self._pools_per_stream + pool) * self._shape.rows + stream
        pools, parts = self._pools_per_stream * self._shape.rows, []
        for ingredient, text in zip(self._ingredients, self._texts, strict=True):
            size = text.entry.sentences
            start, stop = (
                round(ingredient.repeats * size * k / pools) for k in (number, number + 1)
            )
            block = join_blocks(
                [
                    text.read(own, max(0, start - own * size), min(size, stop - own * size))
                    for own in range(start // size, stop // size + 1)
                ]
            )
            parts.append(self._frame(block[::-1] if ingredient.is_reversed else block))
        return parts
