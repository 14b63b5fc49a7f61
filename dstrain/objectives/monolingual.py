"""What language models on monolingual text share: how it is cut into segments."""

from collections.abc import Sequence

import numpy as np

from dstrain.config.objectives import MonolingualSettings
from dstrain.data.packing import RowShape
from dstrain.data.sentences import Block, Sentences
from dstrain.objectives.base import Objective


class MonolingualObjective(Objective):
    """A segment is a sentence or, with `objective.streams`, a window that crosses sentences."""

    Settings = MonolingualSettings
    settings: MonolingualSettings

    def frame(self, block: Block) -> Block:
        (text,) = super().frame(block)
        lengths = np.array([len(text.tokens)]) if self.settings.streams else text.lengths
        return (Sentences(text.tokens, _cut(lengths, self.settings.window)),)

    def row_shape(
        self, tokens_per_update: int, sentences: int, totals: Sequence[int], longest: Sequence[int]
    ) -> RowShape:
        window = self.settings.window
        if self.settings.streams:
            return RowShape.of_windows(tokens_per_update, window)
        cut = min(longest[0], window - self.added_tokens[0])
        return super().row_shape(tokens_per_update, sentences, totals, [cut])


def _cut(lengths: np.ndarray, window: int) -> np.ndarray:
    """Each length as whole windows and a remainder."""
    counts = -(-lengths // window)
    pieces = np.full(counts.sum(), window)
    pieces[np.cumsum(counts)[counts > 0] - 1] = (lengths[counts > 0] - 1) % window + 1
    return pieces
