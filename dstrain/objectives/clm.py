"""The causal language model: predict each token from those before it."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from dstrain.data.sentences import join_blocks
from dstrain.model.inputs import as_packed
from dstrain.objectives.base import Row
from dstrain.objectives.batch import Batch
from dstrain.objectives.monolingual import MonolingualObjective


class CausalLanguageModel(MonolingualObjective):
    @property
    def framing(self) -> tuple[tuple[bool, bool], ...]:
        return ((not self.settings.streams, True),)

    def collate(self, rows: Sequence[Row], sizes: Sequence[int], sentences: int = 0) -> Batch:
        (text,) = join_blocks([row.block for row in rows])
        # A segment's last token has no successor within it.
        places = np.delete(np.arange(len(text.tokens)), text.offsets[1:] - 1)
        inputs = [as_packed(text, self.model.language_id(*rows[0].languages), sizes[0])]
        return self.new_batch(inputs, [text.lengths], places, text.tokens[places + 1])

    def hidden_states(self, batch: Batch) -> Tensor:
        return self.model.encode(batch.inputs[0], causal=True)
