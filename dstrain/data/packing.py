"""Packing sentences into rows of one fixed shape."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_MIN_ROW_TOKENS = 256
# What packing leaves unused; rows are this much wider, so that updates hold the tokens asked for.
_TYPICAL_PADDING = 0.015


@dataclass(frozen=True)
class RowShape:
    """An update is `rows` rows. Each side of a row is filled up to its capacity."""

    rows: int
    capacities: tuple[int, ...]
    widths: tuple[int, ...]

    @staticmethod
    def fit(tokens_per_update: int, totals: Sequence[int], longest: Sequence[int]) -> "RowShape":
        """Sides in the corpus's token ratio, each wide enough for its longest sentence."""
        shares = [total / sum(totals) for total in totals]
        narrowest = max(_MIN_ROW_TOKENS, *np.divide(longest, shares))
        # A power of two divides evenly among the usual numbers of ranks.
        rows = 1 << max(0, int(tokens_per_update / narrowest).bit_length() - 1)
        row_tokens = tokens_per_update / rows / (1 - _TYPICAL_PADDING)
        capacities = tuple(max(1, round(row_tokens * share)) for share in shares)
        return RowShape(rows, capacities, tuple(map(max, capacities, longest)))

    @staticmethod
    def of_windows(tokens_per_update: int, window: int) -> "RowShape":
        return RowShape(max(1, round(tokens_per_update / window)), (window,), (window,))

    def padded_sizes(self, rows: int) -> tuple[int, ...]:
        """Tokens per side of a micro-batch. Attention kernels need one padding token or more."""
        return tuple(rows * width // 8 * 8 + 8 for width in self.widths)


def pack(lengths: np.ndarray, capacities: Sequence[int], rng: np.random.Generator) -> np.ndarray:
    """A row number for each sentence, given `lengths` of shape [sentences, sides].

    Longest first, each goes to the row with most room where it needs room. That fills all sides
    together and gives each row a mix of lengths. One that exceeds a capacity gets its own row.
    """
    rows = int(np.ceil((lengths.sum(axis=0) / capacities).max()))
    room = np.tile(np.array(capacities, np.float64), (rows, 1))
    sizes = lengths.astype(np.float64)
    order = np.argsort(-(sizes.sum(axis=1) + rng.random(len(sizes))))
    # Lists mirror `room`, since scalar arithmetic on them is several times faster.
    room_lists, size_lists = room.tolist(), sizes.tolist()
    chosen = np.empty(len(sizes), np.int64)
    for index in order.tolist():
        size = sizes[index]
        scores = room.dot(size)
        row = int(scores.argmax())
        left = [free - need for free, need in zip(room_lists[row], size_lists[index], strict=True)]
        if min(left) < 0:
            fitting = np.flatnonzero((room >= size).all(axis=1))
            if len(fitting):
                row = int(fitting[scores[fitting].argmin()])
            else:
                row = len(room)
                room = np.vstack([room, capacities])
                room_lists.append([])
            left = (room[row] - size).tolist()
        room[row] = room_lists[row] = left
        chosen[index] = row
    # Renumber at random, leaving out any row that stayed empty.
    used, dense = np.unique(chosen, return_inverse=True)
    return rng.permutation(len(used))[dense]
