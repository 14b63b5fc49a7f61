"""Mask-Predict's conditional masked LM: predict the target's length and its hidden tokens."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dstrain.data.sentences import MASK, Sentences, join_blocks, positions_within
from dstrain.model.attention import Packed
from dstrain.model.inputs import as_packed, padded, shifted
from dstrain.model.layers import Memory
from dstrain.objectives.base import Batch, Row
from dstrain.objectives.loss import chunk_rows
from dstrain.objectives.translation import Translation


class MaskPredict(Translation):
    @property
    def _drafts(self) -> bool:
        """Glancing and self-correction build the input from a first pass over masks alone."""
        return self.training and bool(self.settings.glancing or self.settings.correction)

    @property
    def _reads_in_order(self) -> bool:
        return self.training and self.model.settings.left_to_right

    def collate(self, rows: Sequence[Row], sizes: Sequence[int]) -> Batch:
        source, target = join_blocks([row.block for row in rows])
        lengths, size = target.lengths, sizes[1]
        count_draws, order_draws, error_draws = np.concatenate(
            [np.random.default_rng(row.seed).random((3, len(row.block[1].tokens))) for row in rows],
            axis=1,
        )
        # A sentence masks its first k tokens in a random order.
        sentences = np.repeat(np.arange(len(target)), lengths)
        turns = np.empty_like(sentences)
        turns[np.lexsort((order_draws, sentences))] = positions_within(lengths)
        most = lengths if self.settings.full_masks else np.maximum(lengths - 1, 1)
        is_masked = turns < (1 + (count_draws[target.offsets[:-1]] * most).astype(int))[sentences]

        masked = Sentences(np.where(is_masked, MASK, target.tokens), lengths)
        inputs = as_packed(source, 0, sizes[0]), as_packed(masked, 1, size)
        # With a draft, what is hidden or wrong is not known yet, so every position is a label.
        places = np.flatnonzero(is_masked | self._drafts)
        tokens = len(source.tokens) + len(target.tokens)
        pieces, passes = rows[0].output_pieces, 1 + self._reads_in_order
        batch = self._batch(inputs, places, target.tokens[places], tokens, pieces, passes)
        longest = self.model.settings.max_positions - 1
        extras = batch.extras | {"lengths": torch.from_numpy(np.minimum(lengths, longest))}
        if self._reads_in_order:
            extras["reference"] = torch.from_numpy(target.tokens).long()
        if self._drafts:
            extras |= {
                "sentences": torch.from_numpy(sentences),
                "turns": torch.from_numpy(turns),
                "takes_draft": padded(error_draws < self.settings.correction, size).bool(),
            }
        # The two equations differ in nothing else.
        divisor = len(places) + (len(target) if self.settings.equation == 2 else 0)
        counts = batch.counts._replace(length_labels=len(target), divisor=divisor)
        return replace(batch, counts=counts, extras=extras)

    def hidden_states(self, batch: Batch) -> Tensor:
        return torch.cat(self._states_and_length_logits(batch)[0])

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        (hidden, *in_order), length_logits = self._states_and_length_logits(batch)
        sums = self._token_losses(batch, hidden.index_select(0, batch.label_places), batch.labels)
        lengths = batch.extras["lengths"]
        # An empty micro-batch has one stand-in sentence, and no length to predict.
        length_logits = length_logits[: len(lengths)].to(sums["loss"].dtype)
        length_nll = F.cross_entropy(length_logits, lengths, reduction="sum")
        loss = sums["loss"] + length_nll
        for states in in_order:
            reference = batch.extras["reference"]
            loss = loss + self._token_losses(batch, states[: len(reference)], reference)["loss"]
        return sums | {"loss": loss, "length_nll": length_nll.detach()}

    def _states_and_length_logits(self, batch: Batch) -> tuple[list[Tensor], Tensor]:
        """The states of the masked pass, and of the left-to-right one if there is one."""
        source, target = batch.inputs
        encoded, length_logits = self.model.encode_with_length(source)
        memories = self.model.memories(target, encoded, source)
        if self._drafts:
            target = target._replace(tokens=self._input_from_draft(batch, memories))
        states = [self.model.decode_from(target, memories)]
        if self._reads_in_order:
            reference = batch.extras["reference"]
            tokens = F.pad(reference, (0, len(target.tokens) - len(reference)))
            states.append(
                self.model.decode_in_order(shifted(target._replace(tokens=tokens)), memories)
            )
        return states, length_logits

    @torch.no_grad()
    def _input_from_draft(self, batch: Batch, memories: list[Memory]) -> Tensor:
        target, extras, count = batch.inputs[1], batch.extras, len(batch.labels)
        draft, tokens = self._draft(target, memories), target.tokens.clone()
        # Autocast would give the real pass these casts of the weights, which have no gradient.
        torch.clear_autocast_cache()
        if self.settings.glancing:
            # The worse a sentence's draft, the more of its reference it is shown.
            is_wrong = (draft[:count] != batch.labels).long()
            errors = torch.zeros_like(extras["lengths"]).index_add_(
                0, extras["sentences"], is_wrong
            )
            shown = (self.settings.glancing * errors).long()[extras["sentences"]]
            tokens[:count] = batch.labels.where(extras["turns"] < shown, MASK)
        return draft.where(extras["takes_draft"] & (tokens != MASK), tokens)

    def _draft(self, target: Packed, memories: list[Memory]) -> Tensor:
        masks = target._replace(tokens=torch.full_like(target.tokens, MASK))
        hidden = self.model.decode_from(masks, memories)
        rows = chunk_rows(self.model.output_tokens.num_embeddings, hidden.device)
        return torch.cat([self.model.logits(chunk).max(-1).indices for chunk in hidden.split(rows)])
