"""Packing sentences into rows of one fixed shape."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

# Rows of fewer tokens, or of fewer average sentences, leave too much padding.
_MIN_ROW_TOKENS, _MIN_ROW_SENTENCES = 256, 8
# What packing leaves unused; rows are this much wider, so that updates hold the tokens asked for.
_TYPICAL_PADDING = 0.015


@dataclass(frozen=True)
class RowShape:
    """An update is `rows` rows. Each side of a row is filled up to its capacity."""

    rows: int
    capacities: tuple[int, ...]
    widths: tuple[int, ...]

    @staticmethod
    def fit(
        tokens_per_update: int, sentences: int, totals: Sequence[int], longest: Sequence[int]
    ) -> "RowShape":
        """Sides in the corpus's token ratio, each wide enough for its longest sentence."""
        shares = [total / sum(totals) for total in totals]
        narrowest = max(
            _MIN_ROW_TOKENS,
            _MIN_ROW_SENTENCES * sum(totals) / sentences,
            *np.divide(longest, shares),
        )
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

    The longest and most lopsided come first, and each goes to the row with most room where it
    needs room. That fills both sides together and gives each row a mix of lengths. One that
    exceeds a capacity gets its own row.
    """
    rows = int(np.ceil((lengths.sum(axis=0) / capacities).max()))
    # One side is packed as two equal ones.
    lengths, full = lengths[:, [0, -1]], np.array([capacities[0], capacities[-1]], np.float64)
    shares = lengths / full
    awkwardness = 2 * shares.max(axis=1) - shares.min(axis=1)
    order = np.argsort(-(awkwardness + rng.random(len(lengths)) / full.sum()))
    room = np.tile(full, (rows, 1))
    # Scalar arithmetic through a memoryview is several times faster than through NumPy.
    free = room.data
    chosen = np.empty(len(lengths), np.int64)
    ordered_rows = []
    for need, (first, second) in zip((shares / full)[order], lengths[order].tolist(), strict=True):
        scores = room.dot(need)
        row = int(scores.argmax())
        if free[row, 0] < first or free[row, 1] < second:
            fitting = ((room[:, 0] >= first) & (room[:, 1] >= second)).nonzero()[0]
            if len(fitting):
                row = int(fitting[scores[fitting].argmin()])
            else:
                row, room = len(room), np.vstack([room, full])
                free = room.data
        free[row, 0] -= first
        free[row, 1] -= second
        ordered_rows.append(row)
    chosen[order] = ordered_rows
    # Renumber at random, leaving out any row that stayed empty.
    used, dense = np.unique(chosen, return_inverse=True)
    return rng.permutation(len(used))[dense]
