"""Attention within each of the sentences that lie end to end in a packed micro-batch.

CUDA in half precision has a variable-length kernel. Everything else attends within groups of
sentences of similar length.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dstrain.hardware import send
from dstrain.model.dropout import dropout

# Queries, keys and values of shape [tokens, heads, head width] give outputs shaped like queries.
Attend = Callable[[Tensor, Tensor, Tensor], Tensor]

# A group's kernel call costs about as much as this many padded tokens.
_GROUP_OVERHEAD_TOKENS = 48
# On a CPU each new shape of half-precision product is compiled, which only long sentences repay.
_HALF_PRODUCTS_FROM = 192


class Packed(NamedTuple):
    """Sentences end to end, then padding. `lengths` stays on the host."""

    tokens: Tensor
    positions: Tensor
    lengths: np.ndarray
    languages: Tensor

    def map_tensors(self, change: Callable[[Tensor], Tensor]) -> "Packed":
        tokens, positions, languages = map(change, (self.tokens, self.positions, self.languages))
        return Packed(tokens, positions, self.lengths, languages)


def has_varlen_kernel(query: Tensor) -> bool:
    return (
        query.is_cuda
        and query.dtype in (torch.bfloat16, torch.float16)
        and query.shape[-1] % 8 == 0
        and query.shape[-1] <= 256
        and torch.cuda.get_device_capability(query.device) >= (8, 0)
    )


class PackedAttention:
    """One layout of sentences, shared by all the layers of a stack."""

    def __init__(self, queries: Packed, keys: Packed, causal: bool, dropout: float) -> None:
        self._sides = queries, keys
        self._causal, self._dropout = causal, dropout

    def __call__(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        # Under autocast, norms return fp32 while projections do not.
        query, key = query.to(value.dtype), key.to(value.dtype)
        if not self._dropout and has_varlen_kernel(query):
            return self._variable_length(query, key, value)
        return self._grouped(query, key, value)

    def _variable_length(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        from torch.nn.attention.varlen import varlen_attn

        (query_bounds, longest_query), (key_bounds, longest_key) = self._bounds
        window = (-1, 0) if self._causal else (-1, -1)
        output = varlen_attn(
            query,
            key,
            value,
            query_bounds,
            key_bounds,
            longest_query,
            longest_key,
            window_size=window,
        )
        assert isinstance(output, Tensor)
        return output

    @cached_property
    def _bounds(self) -> list[tuple[Tensor, int]]:
        """Padding is one more sentence, or the kernel would leave its outputs uninitialised."""
        bounds = [np.r_[0, np.cumsum(side.lengths), len(side.tokens)] for side in self._sides]
        return [
            (self._on_device(edges.astype(np.int32)), int(np.diff(edges).max())) for edges in bounds
        ]

    def _grouped(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        query_slots, key_slots, masks = self._groups
        groups = query_slots.spread(query), key_slots.spread(key), key_slots.spread(value), masks
        return query_slots.collect([self._attend(*group) for group in zip(*groups, strict=True)])

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
        if query.is_cuda:
            return F.scaled_dot_product_attention(
                query, key, value, mask, self._dropout, self._causal
            )
        # The CPU's fused kernel has no dropout, and in half precision a very slow backward pass.
        is_half = value.dtype.itemsize == 2
        if not self._dropout and not (is_half and key.shape[2] >= _HALF_PRODUCTS_FROM):
            exact = torch.promote_types(value.dtype, torch.float32)
            with torch.autocast("cpu", enabled=False):
                return F.scaled_dot_product_attention(
                    query.to(exact), key.to(exact), value.to(exact), mask, 0.0, self._causal
                ).to(value.dtype)
        scores = (query * query.shape[-1] ** -0.5) @ key.mT
        if self._causal:
            mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
        if mask is not None:
            scores = scores.masked_fill_(~mask, -torch.inf)
        return dropout(scores.softmax(-1).to(value.dtype), self._dropout) @ value

    @cached_property
    def _groups(self) -> tuple["_Slots", "_Slots", list[Tensor | None]]:
        queries, keys = self._sides
        groups = group_by_length(np.maximum(queries.lengths, keys.lengths))
        query_slots = _Slots(queries, groups, self._on_device)
        key_slots = query_slots if keys is queries else _Slots(keys, groups, self._on_device)
        # Padding follows a sentence, so a causal mask already hides it.
        masks = [
            None if self._causal or real.all() else self._on_device(real[:, None, None, :])
            for real in key_slots.real
        ]
        return query_slots, key_slots, masks

    def _on_device(self, array: np.ndarray) -> Tensor:
        return send(torch.from_numpy(array), self._sides[0].tokens.device)


def group_by_length(lengths: np.ndarray) -> list[np.ndarray]:
    """Sentence numbers, longest first; a new group starts where it saves enough padding."""
    order = np.argsort(-lengths, kind="stable")
    starts, waste = [0], 0
    descending = lengths[order].tolist()
    for place, length in enumerate(descending):
        waste += descending[starts[-1]] - length
        if waste > _GROUP_OVERHEAD_TOKENS and length < 0.85 * descending[starts[-1]]:
            starts.append(place)
            waste = 0
    return np.split(order, starts[1:])


class _Slots:
    """Moves tokens between the packed order and padded groups of [sentences, length]."""

    def __init__(
        self, side: Packed, groups: list[np.ndarray], on_device: Callable[[np.ndarray], Tensor]
    ) -> None:
        starts = np.cumsum(side.lengths) - side.lengths
        self.real, tokens = [], []
        for group in groups:
            columns = np.arange(side.lengths[group].max())
            self.real.append(columns < side.lengths[group, None])
            tokens.append((starts[group, None] + columns).ravel())
        is_real = np.concatenate([real.ravel() for real in self.real])
        token_of_slot = np.concatenate(tokens) * is_real
        slot_of_token = np.zeros(len(side.tokens), np.int64)
        slot_of_token[token_of_slot[is_real]] = np.flatnonzero(is_real)
        self._to_slots = on_device(token_of_slot), on_device(np.flatnonzero(~is_real))
        padding = np.arange(side.lengths.sum(), len(side.tokens))
        self._to_tokens = on_device(slot_of_token), on_device(padding)

    def spread(self, packed: Tensor) -> list[Tensor]:
        slots = _Permute.apply(packed, self._to_slots, self._to_tokens)
        parts = slots.split([real.size for real in self.real])
        return [
            part.unflatten(0, real.shape).transpose(1, 2)
            for part, real in zip(parts, self.real, strict=True)
        ]

    def collect(self, groups: list[Tensor]) -> Tensor:
        slots = torch.cat([group.transpose(1, 2).flatten(0, 1) for group in groups])
        packed: Tensor = _Permute.apply(slots, self._to_tokens, self._to_slots)
        return packed


class _Permute(torch.autograd.Function):
    """A gather whose gradient is the inverse gather, far cheaper than autograd's scatter-add."""

    @staticmethod
    def forward(
        ctx: Any,
        rows: Tensor,
        move: tuple[Tensor, Tensor],
        inverse: tuple[Tensor, Tensor],
    ) -> Tensor:
        ctx.inverse = inverse
        return _gather(rows, *move)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None]:
        return _gather(grads[0], *ctx.inverse), None, None


def _gather(rows: Tensor, index: Tensor, padding: Tensor) -> Tensor:
    return rows.index_select(0, index).index_fill_(0, padding, 0)
