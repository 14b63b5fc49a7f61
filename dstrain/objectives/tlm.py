"""The translation language model: a masked LM over a sentence followed by its translation."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from dstrain.data.sentences import Block, Sentences, positions_within
from dstrain.model.inputs import as_packed, padded
from dstrain.objectives.base import Objective, Row
from dstrain.objectives.batch import Batch
from dstrain.objectives.masking import mask_rows, most_masks


class TranslationLanguageModel(Objective):
    @property
    def framing(self) -> tuple[tuple[bool, bool], ...]:
        return (True, True), (True, True)

    def collate(self, rows: Sequence[Row], sizes: Sequence[int], sentences: int = 0) -> Batch:
        halves = [_alternating(row.block) for row in rows]
        pairs = [Sentences(half.tokens, half.lengths.reshape(-1, 2).sum(1)) for half in halves]
        text, places, labels = mask_rows(self, pairs, rows, spares_first=True)
        # The second half restarts its positions and switches language.
        lengths, size = Sentences.join(halves).lengths, sum(sizes)
        ids = [self.by_sentence(rows, side, self.model.language_id) for side in (0, 1)]
        languages = np.stack(ids, 1).ravel().repeat(lengths)
        packed = as_packed(text, 0, size)._replace(
            positions=padded(positions_within(lengths), size), languages=padded(languages, size)
        )
        most = most_masks(self, size)
        return self.new_batch([packed], [text.lengths], places, labels, most_labels=most)

    def hidden_states(self, batch: Batch) -> Tensor:
        return self.model.encode(batch.inputs[0])


def _alternating(block: Block) -> Sentences:
    """Source, target, source, target, ..."""
    return Sentences.join(block).take(np.arange(2 * len(block[0])).reshape(2, -1).T.ravel())
