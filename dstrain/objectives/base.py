"""What the loop needs from an objective."""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dstrain.config.objectives import ObjectiveSettings
from dstrain.data.packing import RowShape
from dstrain.data.sentences import Block
from dstrain.model.flops import forward_flops
from dstrain.model.inputs import Packed, padded
from dstrain.model.transformer import Transformer
from dstrain.objectives.batch import Batch, Counts, room_for
from dstrain.objectives.loss import IGNORED, OutputLoss, perplexity


class Row(NamedTuple):
    """Framed, packed text. Anything random about it is drawn from `seed`, which ranks share."""

    block: Block
    languages: Sequence[str]
    seed: Sequence[int]
    # If given, only these pieces get logits. They ascend, and include every label.
    output_pieces: np.ndarray | None = None


class Objective(nn.Module):
    """The model with its loss. DeepSpeed gets both, or ZeRO-3 would not gather the tied table."""

    Settings: ClassVar[type[ObjectiveSettings]] = ObjectiveSettings

    def __init__(self, model: Transformer, settings: ObjectiveSettings) -> None:
        super().__init__()
        self.model, self.settings = model, settings
        self.output_loss = OutputLoss(settings.label_smoothing)

    @property
    def framing(self) -> tuple[tuple[bool, bool], ...]:
        """For each side, whether a special id goes before and after a sentence."""
        raise NotImplementedError

    @property
    def passes(self) -> int:
        """How many times training runs `hidden_states` on each batch."""
        return 1

    @property
    def added_tokens(self) -> list[int]:
        return [start + end for start, end in self.framing]

    def frame(self, block: Block) -> Block:
        """From stored sentences to the segments that are packed and that attention stays within."""
        sides = zip(block, self.framing, strict=True)
        return tuple(self.model.special.framed(side, *ends) for side, ends in sides)

    def by_sentence(self, rows: Sequence[Row], side: int, of: Callable[[str], int]) -> np.ndarray:
        """A number for the language of each sentence on one side. Rows may differ in theirs."""
        numbers = np.array([of(row.languages[side]) for row in rows])
        return numbers.repeat([len(row.block[side]) for row in rows])

    def row_shape(
        self, tokens_per_update: int, sentences: int, totals: Sequence[int], longest: Sequence[int]
    ) -> RowShape:
        """For text with these `totals` of framed tokens, and these `longest` stored sentences."""
        framed = np.add(longest, self.added_tokens).tolist()
        return RowShape.fit(tokens_per_update, sentences, totals, framed)

    def collate(self, rows: Sequence[Row], sizes: Sequence[int], sentences: int = 0) -> Batch:
        """One micro-batch, with each side padded to its size, and room for so many `sentences`.

        No shape may depend on the rows, unless they hold more than was provided for.
        """
        raise NotImplementedError

    def hidden_states(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Sums over the batch, of which `loss` is trained."""
        hidden = self.hidden_states(batch)
        return self.token_losses(batch, hidden.index_select(0, batch.label_places), batch.labels)

    def metrics(self, sums: Mapping[str, float]) -> dict[str, float]:
        """For the log, from the sums of `forward` and of `Counts` over so many `updates`."""
        return {"loss": sums["loss"] / sums["divisor"], "nll": sums["nll"] / sums["labels"]}

    def dev_metrics(self, sums: Mapping[str, float]) -> dict[str, float]:
        """The same for a dev set. Each is logged with `dev_` before its name."""
        loss, accuracy = (sums[name] / sums["labels"] for name in ("nll", "correct"))
        return {"loss": loss, "perplexity": perplexity(loss), "accuracy": accuracy}

    def token_losses(
        self, batch: Batch, hidden: Tensor, labels: Tensor, agreement: float = 0.0
    ) -> dict[str, Tensor]:
        weight: Tensor = self.model.output_tokens.weight
        bias: Tensor | None = self.model.output_bias
        if (pieces := batch.extras.get("output_pieces")) is not None:
            weight = weight.index_select(0, pieces)
            bias = None if bias is None else bias.index_select(0, pieces)
            labels = torch.searchsorted(pieces, labels).where(labels != IGNORED, IGNORED)
        return self.output_loss(hidden, weight, bias, labels, agreement)

    def new_batch(
        self,
        inputs: Sequence[Packed],
        lengths: Sequence[np.ndarray],
        places: np.ndarray,
        labels: np.ndarray,
        *,
        most_labels: int | None = None,
        pieces: np.ndarray | None = None,
        decoder_passes: int = 1,
    ) -> Batch:
        """Any decoder pass after the first predicts every target token."""
        outputs = self.model.output_tokens.num_embeddings if pieces is None else len(pieces)
        logits = (len(labels) + (decoder_passes - 1) * int(lengths[-1].sum())) * outputs
        flops = (
            3
            * self.passes
            * forward_flops(self.model.settings, logits, *lengths, decoder_passes=decoder_passes)
        )
        tokens, size = sum(int(side.sum()) for side in lengths), len(inputs[-1].tokens)
        padding = sum(len(text.tokens) for text in inputs) - tokens
        slots = min(room_for(len(labels), most_labels or size), size)
        # Spare places differ, or a GPU would queue their gradients at one address.
        all_places = np.concatenate([places, np.arange(len(places), slots)])
        return Batch(
            tuple(inputs),
            padded(all_places, slots),
            padded(labels, slots, IGNORED),
            Counts(len(labels), tokens, padding, flops, divisor=len(labels)),
            {} if pieces is None else {"output_pieces": padded(pieces, len(pieces))},
        )
