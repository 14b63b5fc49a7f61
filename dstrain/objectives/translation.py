"""Autoregressive translation: predict each target token from the source and those before it."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from dstrain.config.objectives import ObjectiveSettings, TranslationSettings
from dstrain.data.sentences import Sentences, join_blocks
from dstrain.model.inputs import Packed, as_packed, as_source, paired, shifted, starting_with
from dstrain.objectives.base import Objective, Row
from dstrain.objectives.batch import Batch


class Translation(Objective):
    Settings: ClassVar[type[ObjectiveSettings]] = TranslationSettings

    @property
    def framing(self) -> tuple[tuple[bool, bool], ...]:
        # `collate` turns the starts into the language tokens.
        has_tokens = bool(self.model.language_tokens)
        return (self.model.settings.source_start_token or has_tokens, True), (has_tokens, True)

    @property
    def agreement(self) -> float:
        return self.settings.agreement if isinstance(self.settings, TranslationSettings) else 0.0

    @property
    def passes(self) -> int:
        return 2 if self.agreement else 1

    def collate(self, rows: Sequence[Row], sizes: Sequence[int], sentences: int = 0) -> Batch:
        source, target = join_blocks([row.block for row in rows])
        places = np.arange(len(target.tokens))
        if tokens := self.model.language_tokens:
            source = starting_with(source, self.by_sentence(rows, 0, tokens.__getitem__))
            target = starting_with(target, self.by_sentence(rows, 1, tokens.__getitem__))
            # The target's language is given, and nothing could predict it.
            places = np.delete(places, target.offsets[:-1])
        left, right = self._packed(rows, source, target, sizes)
        inputs = left, shifted(right, self.model.special.start)
        lengths, labels = (source.lengths, target.lengths), target.tokens[places]
        return self.new_batch(inputs, lengths, places, labels, pieces=rows[0].output_pieces)

    def _packed(
        self, rows: Sequence[Row], source: Sentences, target: Sentences, sizes: Sequence[int]
    ) -> tuple[Packed, Packed]:
        model = self.model
        return paired(
            as_source(
                model.settings, source, self.by_sentence(rows, 0, model.language_id), sizes[0]
            ),
            as_packed(target, self.by_sentence(rows, 1, model.language_id), sizes[1]),
        )

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        if not (self.agreement and self.training):
            return super().forward(batch)
        # R-Drop (Liang et al. 2021): two passes, with their own dropout, should predict alike.
        passes = [self.hidden_states(batch).index_select(0, batch.label_places) for _ in range(2)]
        hidden, labels = torch.stack(passes, 1), torch.stack([batch.labels] * 2, 1)
        sums = self.token_losses(batch, hidden.flatten(0, 1), labels.flatten(), 2 * self.agreement)
        return {name: value / 2 for name, value in sums.items()}

    def hidden_states(self, batch: Batch) -> Tensor:
        source, target = batch.inputs
        return self.model.decode(target, self.model.encode(source), source)
