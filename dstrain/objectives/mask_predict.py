"""Mask-Predict's conditional masked LM: predict the target's length and its hidden tokens."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dstrain.config.objectives import MaskPredictSettings
from dstrain.data.sentences import Sentences, join_blocks, positions_within
from dstrain.model.inputs import Packed, padded, shifted
from dstrain.model.layers import Memory
from dstrain.objectives.base import Row
from dstrain.objectives.batch import Batch, room_for
from dstrain.objectives.loss import IGNORED, chunk_rows, perplexity
from dstrain.objectives.translation import Translation


class MaskPredict(Translation):
    Settings = MaskPredictSettings
    settings: MaskPredictSettings

    @property
    def _drafts(self) -> bool:
        """Glancing and self-correction build the input from a first pass over masks alone."""
        return self.training and bool(self.settings.glancing or self.settings.correction)

    @property
    def _reads_in_order(self) -> bool:
        return self.training and self.model.settings.left_to_right

    def collate(self, rows: Sequence[Row], sizes: Sequence[int], sentences: int = 0) -> Batch:
        source, target = join_blocks([row.block for row in rows])
        lengths, size = target.lengths, sizes[1]
        count_draws, order_draws, error_draws = np.concatenate(
            [np.random.default_rng(row.seed).random((3, len(row.block[1].tokens))) for row in rows],
            axis=1,
        )
        # A sentence masks its first k tokens in a random order.
        numbers = np.repeat(np.arange(len(target)), lengths)
        turns = np.empty_like(numbers)
        turns[np.argsort(numbers + order_draws)] = positions_within(lengths)
        most = lengths if self.settings.full_masks else np.maximum(lengths - 1, 1)
        is_masked = turns < (1 + (count_draws[target.offsets[:-1]] * most).astype(int))[numbers]

        masked = Sentences(np.where(is_masked, self.model.special.mask, target.tokens), lengths)
        slots, settings = room_for(len(target), max(sentences, 8)), self.model.settings
        inputs = self._packed(rows, source, masked, (sizes[0] + slots, size))
        # With a draft, what is hidden or wrong is not known yet, so every position is a label.
        places = np.flatnonzero(is_masked | self._drafts)
        batch = self.new_batch(
            inputs,
            (source.lengths, lengths),
            places,
            target.tokens[places],
            pieces=rows[0].output_pieces,
            decoder_passes=1 + self._reads_in_order,
        )
        extras = batch.extras | {
            "length_places": padded(source.offsets[:-1] + np.arange(len(source)), slots),
            "lengths": padded(np.minimum(lengths, settings.max_positions - 1), slots, IGNORED),
        }
        if self._reads_in_order:
            extras["reference"] = padded(target.tokens, size, IGNORED)
        if self._drafts:
            extras["turns"] = padded(turns, size)
            extras["takes_draft"] = padded(error_draws < self.settings.correction, size)
        # The two equations differ in nothing else.
        divisor = len(places) + (len(target) if self.settings.equation == 2 else 0)
        counts = batch.counts._replace(divisor=divisor)
        return replace(batch, counts=counts, extras=extras)

    def hidden_states(self, batch: Batch) -> Tensor:
        return torch.cat(self._states_and_length_logits(batch)[0])

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        (hidden, *in_order), length_logits = self._states_and_length_logits(batch)
        sums = self.token_losses(batch, hidden.index_select(0, batch.label_places), batch.labels)
        length_nll = F.cross_entropy(
            length_logits.to(sums["loss"].dtype),
            batch.extras["lengths"].long(),
            ignore_index=IGNORED,
            reduction="sum",
        )
        loss = sums["loss"] + length_nll
        for states in in_order:
            loss = loss + self.token_losses(batch, states, batch.extras["reference"])["loss"]
        count = (batch.extras["lengths"] != IGNORED).sum()
        return sums | {"loss": loss, "length_nll": length_nll.detach(), "length_labels": count}

    def metrics(self, sums: Mapping[str, float]) -> dict[str, float]:
        labels, lengths = sums["labels"], sums["length_labels"]
        return super().metrics(sums) | {
            "token_perplexity": perplexity(sums["nll"] / labels),
            "length_perplexity": perplexity(sums["length_nll"] / lengths),
            "n_mask": labels / sums["updates"],
            "n_len": lengths / sums["updates"],
            "count_ratio": labels / (labels + lengths),
        }

    def dev_metrics(self, sums: Mapping[str, float]) -> dict[str, float]:
        of_lengths = perplexity(sums["length_nll"] / sums["length_labels"])
        return super().dev_metrics(sums) | {"length_perplexity": of_lengths}

    def _states_and_length_logits(self, batch: Batch) -> tuple[list[Tensor], Tensor]:
        """The states of the masked pass, and of the left-to-right one if there is one."""
        source, target = batch.inputs
        encoded = self.model.encode(source)
        memories = self.model.memories(target, encoded, source)
        if self._drafts:
            target = target._replace(tokens=self._input_from_draft(batch, memories))
        states = [self.model.decode_from(target, memories)]
        if self._reads_in_order:
            reference = target._replace(tokens=batch.extras["reference"].clamp(min=0))
            states.append(
                self.model.decode_in_order(shifted(reference, self.model.special.start), memories)
            )
        return states, self.model.length_logits(encoded, batch.extras["length_places"])

    @torch.no_grad()
    def _input_from_draft(self, batch: Batch, memories: list[Memory]) -> Tensor:
        target, extras = batch.inputs[1], batch.extras
        draft, tokens = self._draft(target, memories).to(target.tokens.dtype), target.tokens
        # Autocast would give the real pass these casts of the weights, which have no gradient.
        torch.clear_autocast_cache()
        if self.settings.glancing:
            # The worse a sentence's draft, the more of its reference it is shown.
            errors_before = F.pad((draft != batch.labels).cumsum(0), (1, 0))
            start, stop = (errors_before.index_select(0, edge) for edge in target.own)
            shown = (self.settings.glancing * (stop - start)).long()
            tokens = batch.labels.where(extras["turns"] < shown, self.model.special.mask)
        return draft.where(
            extras["takes_draft"].bool() & (tokens != self.model.special.mask), tokens
        )

    def _draft(self, target: Packed, memories: list[Memory]) -> Tensor:
        masks = target._replace(tokens=torch.full_like(target.tokens, self.model.special.mask))
        hidden = self.model.decode_from(masks, memories)
        rows = chunk_rows(self.model.output_tokens.num_embeddings, hidden.device)
        return torch.cat([self.model.logits(chunk).max(-1).indices for chunk in hidden.split(rows)])
