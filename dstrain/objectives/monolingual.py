"""What language models on monolingual text share: how it is cut into segments."""

from collections.abc import Sequence

import numpy as np

from dstrain.data.sentences import Block, Sentences
from dstrain.objectives.base import Objective


class MonolingualObjective(Objective):
    """A segment is a sentence or, with `objective.streams`, a window that crosses sentences."""

    reads_pairs = False

    def frame(self, block: Block) -> Block:
        (text,) = super().frame(block)
        lengths = np.array([len(text.tokens)]) if self.settings.streams else text.lengths
        return (Sentences(text.tokens, _cut(lengths, self.settings.window)),)

    def longest_segments(self, longest_sentences: Sequence[int]) -> list[int]:
        (longest,) = super().longest_segments(longest_sentences)
        return [
            self.settings.window if self.settings.streams else min(longest, self.settings.window)
        ]


def _cut(lengths: np.ndarray, window: int) -> np.ndarray:
    """Each length as whole windows and a remainder."""
    counts = -(-lengths // window)
    pieces = np.full(counts.sum(), window)
    pieces[np.cumsum(counts)[counts > 0] - 1] = (lengths[counts > 0] - 1) % window + 1
    return pieces
