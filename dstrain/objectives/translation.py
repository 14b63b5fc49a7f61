"""Autoregressive translation: predict each target token from the source and those before it."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from torch import Tensor

from dstrain.base.languages import Direction
from dstrain.config.objectives import ObjectiveSettings, TranslationSettings
from dstrain.data.sentences import Sentences, join_blocks
from dstrain.model.inputs import Packed, as_packed, as_source, paired, shifted
from dstrain.objectives.base import Objective, Row
from dstrain.objectives.batch import Batch


class Translation(Objective):
    Settings: ClassVar[type[ObjectiveSettings]] = TranslationSettings

    @property
    def framing(self) -> tuple[tuple[bool, bool], ...]:
        return (self.model.settings.source_start_token, True), (False, True)

    def collate(self, rows: Sequence[Row], sizes: Sequence[int], sentences: int = 0) -> Batch:
        source, target = join_blocks([row.block for row in rows])
        left, right = self._packed(source, target, Direction(*rows[0].languages), sizes)
        inputs = left, shifted(right, self.model.special.start)
        lengths, places = (source.lengths, target.lengths), np.arange(len(target.tokens))
        return self.new_batch(inputs, lengths, places, target.tokens, pieces=rows[0].output_pieces)

    def _packed(
        self, source: Sentences, target: Sentences, direction: Direction, sizes: Sequence[int]
    ) -> tuple[Packed, Packed]:
        model = self.model
        return paired(
            as_source(model.settings, source, model.language_id(direction.source), sizes[0]),
            as_packed(target, model.language_id(direction.target), sizes[1]),
        )

    def hidden_states(self, batch: Batch) -> Tensor:
        source, target = batch.inputs
        return self.model.decode(target, self.model.encode(source), source)
