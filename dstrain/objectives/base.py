"""What the loop needs from an objective."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dstrain.config.schema import ObjectiveSettings
from dstrain.data.sentences import Block
from dstrain.hardware import send
from dstrain.model.attention import Packed
from dstrain.model.flops import forward_flops
from dstrain.model.transformer import Transformer
from dstrain.objectives.loss import output_losses


class Row(NamedTuple):
    """Framed, packed text. Anything random about it is drawn from `seed`, which ranks share."""

    block: Block
    language_ids: Sequence[int]
    seed: Sequence[int]
    # If given, only these pieces get logits. They ascend, and include every label.
    output_pieces: np.ndarray | None = None


class Counts(NamedTuple):
    """Known before the forward pass. The loss is divided by the whole update's `divisor`."""

    labels: float = 0
    tokens: float = 0
    padding: float = 0
    flops: float = 0
    length_labels: float = 0
    divisor: float = 0


@dataclass(frozen=True)
class Batch:
    inputs: tuple[Packed, ...]
    label_places: Tensor
    labels: Tensor
    counts: Counts
    extras: dict[str, Tensor] = field(default_factory=dict)

    def to(self, device: torch.device) -> "Batch":
        return self.map_tensors(lambda tensor: send(tensor, device))

    def map_tensors(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        return replace(
            self,
            inputs=tuple(packed.map_tensors(change) for packed in self.inputs),
            label_places=change(self.label_places),
            labels=change(self.labels),
            extras={name: change(each) for name, each in self.extras.items()},
        )


class Objective(nn.Module):
    """The model with its loss. DeepSpeed gets both, or ZeRO-3 would not gather the tied table."""

    reads_pairs: ClassVar[bool] = True

    def __init__(self, model: Transformer, settings: ObjectiveSettings) -> None:
        super().__init__()
        self.model, self.settings = model, settings

    @property
    def framing(self) -> tuple[tuple[bool, bool], ...]:
        """For each side, whether EOS goes before and after a sentence."""
        raise NotImplementedError

    @property
    def added_tokens(self) -> list[int]:
        return [start + end for start, end in self.framing]

    def frame(self, block: Block) -> Block:
        """From stored sentences to the segments that are packed and that attention stays within."""
        return tuple(side.framed(*ends) for side, ends in zip(block, self.framing, strict=True))

    def longest_segments(self, longest_sentences: Sequence[int]) -> list[int]:
        return np.add(longest_sentences, self.added_tokens).tolist()

    def collate(self, rows: Sequence[Row], sizes: Sequence[int]) -> Batch:
        """One micro-batch, with each side padded to its size."""
        raise NotImplementedError

    def hidden_states(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Sums over the batch, of which `loss` is trained."""
        hidden = self.hidden_states(batch)
        return self._token_losses(batch, hidden.index_select(0, batch.label_places), batch.labels)

    def _token_losses(self, batch: Batch, hidden: Tensor, labels: Tensor) -> dict[str, Tensor]:
        weight: Tensor = self.model.output_tokens.weight
        bias: Tensor | None = self.model.output_bias
        if (pieces := batch.extras.get("output_pieces")) is not None:
            weight, labels = weight.index_select(0, pieces), torch.searchsorted(pieces, labels)
            bias = None if bias is None else bias.index_select(0, pieces)
        return output_losses(hidden, weight, bias, labels, self.settings.label_smoothing)

    def _batch(
        self,
        inputs: Sequence[Packed],
        places: np.ndarray,
        labels: np.ndarray,
        tokens: int,
        pieces: np.ndarray | None = None,
        decoder_passes: int = 1,
    ) -> Batch:
        """Any decoder pass after the first predicts every target token."""
        lengths = [text.lengths for text in inputs]
        outputs = self.model.output_tokens.num_embeddings if pieces is None else len(pieces)
        logits = (len(labels) + (decoder_passes - 1) * int(lengths[-1].sum())) * outputs
        flops = 3 * forward_flops(
            self.model.settings, logits, *lengths, decoder_passes=decoder_passes
        )
        padding = sum(len(text.tokens) for text in inputs) - tokens
        counts = Counts(len(labels), tokens, padding, flops, divisor=len(labels))
        extras = {} if pieces is None else {"output_pieces": torch.from_numpy(pieces)}
        return Batch(
            tuple(inputs), torch.from_numpy(places), torch.from_numpy(labels).long(), counts, extras
        )
