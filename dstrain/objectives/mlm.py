"""The masked language model: predict some hidden tokens from all the others."""

from collections.abc import Sequence

from torch import Tensor

from dstrain.model.inputs import as_packed
from dstrain.objectives.base import Row
from dstrain.objectives.batch import Batch
from dstrain.objectives.masking import mask_rows, most_masks
from dstrain.objectives.monolingual import MonolingualObjective


class MaskedLanguageModel(MonolingualObjective):
    @property
    def framing(self) -> tuple[tuple[bool, bool], ...]:
        return ((self.model.settings.source_start_token and not self.settings.streams, True),)

    def collate(self, rows: Sequence[Row], sizes: Sequence[int], sentences: int = 0) -> Batch:
        # Where nothing frames a sentence, its first token is a word like any other.
        spares_first = self.settings.streams or self.model.settings.source_start_token
        text, places, labels = mask_rows(self, [row.block[0] for row in rows], rows, spares_first)
        inputs = [as_packed(text, self.model.language_id(*rows[0].languages), sizes[0])]
        most = most_masks(self, sizes[0])
        return self.new_batch(inputs, [text.lengths], places, labels, most_labels=most)

    def hidden_states(self, batch: Batch) -> Tensor:
        return self.model.encode(batch.inputs[0])
