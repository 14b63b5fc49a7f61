"""Autoregressive translation: predict each target token from the source and those before it."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from dstrain.data.sentences import join_blocks
from dstrain.model.inputs import as_packed, paired, shifted
from dstrain.objectives.base import Objective, Row
from dstrain.objectives.batch import Batch


class Translation(Objective):
    @property
    def framing(self) -> tuple[tuple[bool, bool], ...]:
        return (self.model.settings.source_start_token, True), (False, True)

    def collate(self, rows: Sequence[Row], sizes: Sequence[int], sentences: int = 0) -> Batch:
        source, target = join_blocks([row.block for row in rows])
        inputs = paired(as_packed(source, 0, sizes[0]), shifted(as_packed(target, 1, sizes[1])))
        lengths, places = (source.lengths, target.lengths), np.arange(len(target.tokens))
        return self._batch(inputs, lengths, places, target.tokens, pieces=rows[0].output_pieces)

    def hidden_states(self, batch: Batch) -> Tensor:
        source, target = batch.inputs
        return self.model.decode(target, self.model.encode(source), source)
