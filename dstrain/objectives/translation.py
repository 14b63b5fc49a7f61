"""Autoregressive translation: predict each target token from the source and those before it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dstrain.data.sentences import join_blocks
from dstrain.model.flops import forward_flops
from dstrain.model.inputs import as_packed
from dstrain.objectives.base import Batch, Counts, Objective, Row


class Translation(Objective):
    @property
    def framing(self) -> tuple[int, ...]:
        return 1 + self.model.settings.source_start_token, 1

    def collate(self, rows: Sequence[Row], sizes: Sequence[int]) -> Batch:
        settings = self.model.settings
        source, target = join_blocks([row.block for row in rows])
        source = source.framed(start=settings.source_start_token, end=True)
        shifted = target.framed(start=True, end=False)
        labels = torch.from_numpy(target.framed(start=False, end=True).tokens).long()
        tokens = len(source.tokens) + len(labels)
        logits = len(labels) * self.model.output_tokens.num_embeddings
        flops = 3 * forward_flops(settings, source.lengths, shifted.lengths, logits)
        return Batch(
            (as_packed(source, 0, sizes[0]), as_packed(shifted, 1, sizes[1])),
            torch.arange(len(labels)),
            labels,
            Counts(len(labels), tokens, sum(sizes) - tokens, flops),
        )

    def hidden_states(self, batch: Batch) -> Tensor:
        source, target = batch.inputs
        return self.model.decode(target, self.model.encode(source), source)
