"""Attention as batched products, within groups of sentences of similar length.

It reads the ranges on the host, so it suits a CPU. On a GPU it is the plain path.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dstrain.data.sentences import positions_within
from dstrain.model.dropout import dropout_mask

# A group's calls cost about as much as this many padded tokens.
_GROUP_OVERHEAD_TOKENS = 32
# The scores of one head, so that a group's stay in cache.
_GROUP_SCORES = 1 << 17


def forward(
    query: Tensor, key: Tensor, value: Tensor, ranges: Tensor, inverse: Tensor, causal: bool,
    rate: Tensor | None, seed: Tensor | None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    plan = _plan_for(query, key, ranges, causal)
    outputs = plan.queries.new_slots(query)
    groups = _weights(plan, plan.queries.spread(query), plan.keys.spread(key), rate, seed)
    for (weights, kept), values, output in zip(
        groups, plan.keys.spread(value), plan.queries.split(outputs), strict=True
    ):
        torch.bmm(weights if kept is None else weights.mul_(kept), values, out=output)
    # The backward pass takes the softmax again, and needs no normaliser.
    unused = query.new_zeros(query.shape[1], len(query), dtype=torch.float32)
    return plan.queries.collect(outputs, query), unused


def backward(
    query: Tensor, key: Tensor, value: Tensor, ranges: Tensor, inverse: Tensor, causal: bool,
    rate: Tensor | None, seed: Tensor | None, output: Tensor, normaliser: Tensor, grad: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    plan, scale = _plan_for(query, key, ranges, causal), query.shape[-1] ** -0.5
    inputs, sides = (query, key, value), (plan.queries, plan.keys, plan.keys)
    queries, keys, values = map(_Slots.spread, sides, inputs)
    grads = list(map(_Slots.new_slots, sides, inputs))
    query_grads, key_grads, value_grads = map(_Slots.split, sides, grads)
    output_grads = plan.queries.spread(grad, clears_padding=True)
    for group, (weights, kept) in enumerate(_weights(plan, queries, keys, rate, seed)):
        applied = weights if kept is None else weights * kept
        torch.bmm(applied.mT, output_grads[group], out=value_grads[group])
        score_grads = torch.bmm(output_grads[group], values[group].mT).mul_(applied)
        score_grads.addcmul_(weights, score_grads.sum(-1, keepdim=True), value=-1)
        query_grads[group].baddbmm_(score_grads, keys[group], beta=0, alpha=scale)
        key_grads[group].baddbmm_(score_grads.mT, queries[group], beta=0, alpha=scale)
    query_grad, key_grad, value_grad = map(_Slots.collect, sides, grads, inputs)
    return query_grad, key_grad, value_grad


def _weights(
    plan: "_Plan",
    queries: list[Tensor],
    keys: list[Tensor],
    rate: Tensor | None,
    seed: Tensor | None,
) -> Iterator[tuple[Tensor, Tensor | None]]:
    """Each group's attention weights, and its dropout mask."""
    for group, (query, key, bias) in enumerate(zip(queries, keys, plan.biases, strict=True)):
        scores = torch.baddbmm(bias.to(query.dtype), query, key.mT, alpha=query.shape[-1] ** -0.5)
        weights = torch.softmax(scores, -1, out=scores)
        yield weights, None if seed is None else dropout_mask(weights, rate, seed + group)


class _Slots:
    """Moves vectors between [tokens, heads] and padded groups of [sentences x heads, length]."""

    def __init__(
        self, bounds: np.ndarray, groups: list[np.ndarray], shape: torch.Size, device: torch.device
    ) -> None:
        (starts, stops), (tokens, heads) = bounds, shape
        longest = [int((stops - starts)[group].max()) for group in groups]
        counts = [len(group) for group in groups]
        self._shapes = [(count * heads, size) for count, size in zip(counts, longest, strict=True)]
        order = np.concatenate([np.empty(0, int), *groups]).repeat(heads)
        widths = np.repeat(np.array(longest, int), np.array(counts, int) * heads)
        places = starts[order].repeat(widths) + positions_within(widths)
        is_real = places < stops[order].repeat(widths)
        rows = (places * heads + (np.arange(len(order)) % heads).repeat(widths)) * is_real
        # Padding takes the last slot, which stays zero.
        slots = np.full(tokens * heads, len(rows))
        slots[rows[is_real]] = np.flatnonzero(is_real)
        self._rows, self._slots, self._padding = (
            torch.from_numpy(array).to(device) for array in (rows, slots, np.flatnonzero(~is_real))
        )

    def spread(self, packed: Tensor, clears_padding: bool = False) -> list[Tensor]:
        slots = packed.flatten(0, 1).index_select(0, self._rows).to(_exact(packed))
        return self.split(slots.index_fill_(0, self._padding, 0) if clears_padding else slots)

    def new_slots(self, like: Tensor) -> Tensor:
        slots = like.new_empty(len(self._rows) + 1, like.shape[-1], dtype=_exact(like))
        slots[-1] = 0
        return slots

    def split(self, slots: Tensor) -> list[Tensor]:
        parts = slots[: len(self._rows)].split([count * size for count, size in self._shapes])
        return [part.unflatten(0, shape) for part, shape in zip(parts, self._shapes, strict=False)]

    def collect(self, slots: Tensor, like: Tensor) -> Tensor:
        return slots.index_select(0, self._slots).view(like.shape).to(like.dtype)


def _exact(tensor: Tensor) -> torch.dtype:
    # A CPU would compile a half-precision product for every new shape.
    return torch.promote_types(tensor.dtype, torch.float32)


class _Plan(NamedTuple):
    queries: _Slots
    keys: _Slots
    # Added to each group's scores: minus infinity where a key is hidden.
    biases: list[Tensor]


def _plan_for(query: Tensor, key: Tensor, ranges: Tensor, causal: bool) -> _Plan:
    layout = ranges.cpu().numpy().tobytes()
    return _plan(layout, query.shape[:2], key.shape[:2], causal, query.device)


# Every layer of a stack, forward and backward, attends in the same layout.
@lru_cache(8)
def _plan(
    layout: bytes, queries: torch.Size, keys: torch.Size, causal: bool, device: torch.device
) -> _Plan:
    ranges = np.frombuffer(layout, np.int32).reshape(2, -1).astype(int)
    # Neighbouring queries with the same range of keys are a sentence.
    edges = np.flatnonzero(np.diff(ranges, prepend=-1, append=-1).any(0))
    is_real = ranges[1, edges[:-1]] > ranges[0, edges[:-1]]
    query_bounds = np.stack([edges[:-1], edges[1:]])[:, is_real]
    key_bounds = ranges[:, query_bounds[0]]
    key_lengths = key_bounds[1] - key_bounds[0]
    groups = _group_by_length(np.maximum(query_bounds[1] - query_bounds[0], key_lengths))
    biases = []
    for group in groups:
        columns = np.arange(key_lengths[group].max())
        # Padding follows a sentence, so a causal mask already hides it.
        ends = columns[:, None] + 1 if causal else key_lengths[group].repeat(keys[1])[:, None, None]
        bias = np.where(columns < ends, np.float32(0), np.float32(-np.inf))
        biases.append(torch.from_numpy(bias).to(device))
    query_slots = _Slots(query_bounds, groups, queries, device)
    is_self = queries == keys and np.array_equal(query_bounds, key_bounds)
    key_slots = query_slots if is_self else _Slots(key_bounds, groups, keys, device)
    return _Plan(query_slots, key_slots, biases)


def _group_by_length(lengths: np.ndarray) -> list[np.ndarray]:
    """Sentence numbers, longest first; a new group starts where it saves enough padding."""
    order = np.argsort(-lengths, kind="stable")
    starts, waste = [0], 0
    descending = lengths[order].tolist()
    for place, length in enumerate(descending):
        longest = descending[starts[-1]]
        waste += longest - length
        is_full = (place - starts[-1]) * longest**2 >= _GROUP_SCORES
        if is_full or (waste > _GROUP_OVERHEAD_TOKENS and length < 0.85 * longest):
            starts.append(place)
            waste = 0
    return np.split(order, starts[1:]) if descending else []
