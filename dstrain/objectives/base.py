"""What the loop needs from an objective."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dstrain.config.schema import ObjectiveSettings
from dstrain.data.sentences import Block
from dstrain.model.attention import Packed
from dstrain.model.inputs import to_device
from dstrain.model.stored import ModelConfig
from dstrain.model.transformer import Transformer
from dstrain.objectives.loss import output_losses


class Row(NamedTuple):
    """Packed sentences. Anything random about them is drawn from `seed`, which ranks share."""

    block: Block
    languages: Sequence[str]
    seed: Sequence[int]


class Counts(NamedTuple):
    """Known before the forward pass. The loss is divided by the whole update's `labels`."""

    labels: float = 0
    tokens: float = 0
    padding: float = 0
    flops: float = 0


@dataclass(frozen=True)
class Batch:
    inputs: tuple[Packed, ...]
    label_places: Tensor
    labels: Tensor
    counts: Counts

    def to(self, device: torch.device) -> "Batch":
        return replace(
            self,
            inputs=tuple(to_device(packed, device) for packed in self.inputs),
            label_places=self.label_places.to(device, non_blocking=True),
            labels=self.labels.to(device, non_blocking=True),
        )


class Objective(nn.Module):
    """The model with its loss. DeepSpeed gets both, or ZeRO-3 would not gather the tied table."""

    def __init__(
        self, model: Transformer, config: ModelConfig, settings: ObjectiveSettings
    ) -> None:
        super().__init__()
        self.model, self.config_of_model, self.settings = model, config, settings

    @property
    def framing(self) -> tuple[int, ...]:
        """The number of tokens that `collate` adds to each side of a sentence."""
        raise NotImplementedError

    def collate(self, rows: Sequence[Row], sizes: Sequence[int]) -> Batch:
        """One micro-batch, with each side padded to its size."""
        raise NotImplementedError

    def exact_sizes(self, rows: Sequence[Row]) -> list[int]:
        """The smallest sizes that `collate` accepts for `rows`."""
        return [
            1 + sum(len(row.block[side].tokens) + added * len(row.block[side]) for row in rows)
            for side, added in enumerate(self.framing)
        ]

    def hidden_states(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Sums over the batch, of which `loss` is trained."""
        hidden = self.hidden_states(batch).index_select(0, batch.label_places)
        weight, bias = self.model.output_tokens.weight, self.model.output_bias
        return output_losses(hidden, weight, bias, batch.labels, self.settings.label_smoothing)
