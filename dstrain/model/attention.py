"""Attention on packed tokens, in which each query sees one range of keys.

It is one operation to autograd, the compiler and a CUDA graph, whichever kernel is behind it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dstrain.model.dropout import new_seed
from dstrain.model.kernels.choice import kernel_for

# Queries, keys and values of shape [tokens, heads, head width] give outputs shaped like queries.
Attend = Callable[[Tensor, Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class RangeAttention:
    """`ranges` holds each query's keys, and `inverse` each key's queries, as `Packed` does."""

    ranges: Tensor
    inverse: Tensor
    causal: bool = False
    dropout_rate: Tensor | None = None

    def __call__(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        # Under autocast, norms return fp32 while projections do not.
        query, key, rate = query.to(value.dtype), key.to(value.dtype), self.dropout_rate
        seed = None if rate is None else new_seed(value.device)
        return _attend(query, key, value, self.ranges, self.inverse, self.causal, rate, seed)[0]


def _forward(*inputs: Any) -> tuple[Tensor, Tensor]:
    with torch.autocast(inputs[0].device.type, enabled=False):
        return kernel_for(inputs[0]).forward(*inputs)


def _backward(*inputs: Any) -> tuple[Tensor, Tensor, Tensor]:
    with torch.autocast(inputs[0].device.type, enabled=False):
        return kernel_for(inputs[0]).backward(*inputs)


_INPUTS = "Tensor q, Tensor k, Tensor v, Tensor ranges, Tensor inverse, bool causal, "
_INPUTS += "Tensor? rate, Tensor? seed"
# `torch.library.custom_op` would import the compiler, which costs every command two seconds.
_library = torch.library.Library("dstrain", "FRAGMENT")
_library.define(f"attention({_INPUTS}) -> (Tensor, Tensor)")
_library.define(
    f"attention_backward({_INPUTS}, Tensor output, Tensor normaliser, Tensor grad)"
    " -> (Tensor, Tensor, Tensor)"
)
_library.impl("attention", _forward, "CompositeExplicitAutograd")
_library.impl("attention_backward", _backward, "CompositeExplicitAutograd")
_attend = torch.ops.dstrain.attention.default


@torch.library.register_fake("dstrain::attention")
def _output_shapes(query: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    tokens, heads, _width = query.shape
    return query.new_empty(query.shape), query.new_empty(heads, tokens, dtype=torch.float32)


@torch.library.register_fake("dstrain::attention_backward")
def _grad_shapes(*inputs: Any) -> tuple[Tensor, ...]:
    return tuple(each.new_empty(each.shape) for each in inputs[:3])


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.causal = inputs[5]
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs[:5], *inputs[6:], *output)


def _grads(ctx: Any, grad: Tensor, _: Tensor | None) -> tuple[Tensor | None, ...]:
    saved = ctx.saved_tensors
    grads = torch.ops.dstrain.attention_backward(*saved[:5], ctx.causal, *saved[5:], grad)
    return *grads, *[None] * 5


torch.library.register_autograd("dstrain::attention", _grads, setup_context=_save)
