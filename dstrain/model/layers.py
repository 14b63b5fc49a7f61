"""The Transformer's layers. All act on a flat list of tokens: [tokens, width]."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dstrain.config.schema import ModelSettings
from dstrain.model.attention import Attend
from dstrain.model.dropout import Dropout


class Memory(NamedTuple):
    """The source, as one decoder layer attends to it."""

    key: Tensor
    value: Tensor
    attend: Attend


def make_norm(settings: ModelSettings, width: int | None = None) -> nn.LayerNorm:
    # LayerNorm, unlike RMSNorm, has a fused CPU kernel.
    return nn.LayerNorm(width or settings.width, settings.norm_eps, bias=settings.bias)


def position_angles(positions: Tensor, width: int) -> Tensor:
    exponents = torch.arange(0, width, 2, device=positions.device) / width
    return positions[:, None].float() * 10_000.0**-exponents


def rotate(heads: Tensor, phases: Tensor | None) -> Tensor:
    """Rotary positions on neighbouring pairs; as a complex product this is one pass."""
    if phases is None:
        return heads
    pairs = heads.to(torch.promote_types(heads.dtype, torch.float32)).unflatten(-1, (-1, 2))
    return torch.view_as_real(torch.view_as_complex(pairs) * phases).flatten(-2).to(heads.dtype)


class _Attention(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        head_width = settings.width // settings.heads
        self.head_shape = settings.heads, head_width
        self.query_norm, self.key_norm = (
            make_norm(settings, head_width) if settings.qk_norm else nn.Identity() for _ in "qk"
        )
        self.output = nn.Linear(settings.width, settings.width, settings.bias)

    def split_heads(self, projected: Tensor) -> tuple[Tensor, ...]:
        return projected.unflatten(-1, (-1, *self.head_shape)).unbind(-3)


class SelfAttention(_Attention):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        self.query_key_value = nn.Linear(settings.width, 3 * settings.width, settings.bias)

    def forward(self, hidden: Tensor, phases: Tensor | None, attend: Attend) -> Tensor:
        query, key, value = self.split_heads(self.query_key_value(hidden))
        query, key = rotate(self.query_norm(query), phases), rotate(self.key_norm(key), phases)
        return self.output(attend(query, key, value).flatten(-2))


class CrossAttention(_Attention):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        self.query = nn.Linear(settings.width, settings.width, settings.bias)
        self.key_value = nn.Linear(settings.width, 2 * settings.width, settings.bias)

    def keys_and_values(self, encoded: Tensor) -> tuple[Tensor, Tensor]:
        key, value = self.split_heads(self.key_value(encoded))
        return self.key_norm(key), value

    def forward(self, hidden: Tensor, memory: Memory) -> Tensor:
        query = self.query_norm(self.query(hidden).unflatten(-1, self.head_shape))
        return self.output(memory.attend(query, memory.key, memory.value).flatten(-2))


class FeedForward(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        width, inner = settings.width, settings.feed_forward_width
        activations = {"relu": F.relu, "gelu": F.gelu, "swiglu": F.silu}
        self.activation: Callable[[Tensor], Tensor] = activations[settings.activation]  # type: ignore[assignment]
        self.input = nn.Linear(width, inner, settings.bias)
        self.gated = (
            nn.Linear(width, inner, settings.bias) if settings.activation == "swiglu" else None
        )
        self.output = nn.Linear(inner, width, settings.bias)

    def forward(self, hidden: Tensor) -> Tensor:
        inner = self.activation(self.input(hidden))
        return self.output(inner if self.gated is None else inner * self.gated(hidden))


class Layer(nn.Module):
    def __init__(self, settings: ModelSettings, attends_to_source: bool) -> None:
        super().__init__()
        self.is_pre_norm = settings.norm_position == "pre"
        self.dropout = Dropout(settings.dropout)
        self.self_attention = SelfAttention(settings)
        self.self_attention_norm = make_norm(settings)
        if attends_to_source:
            self.cross_attention = CrossAttention(settings)
            self.cross_attention_norm = make_norm(settings)
        self.feed_forward = FeedForward(settings)
        self.feed_forward_norm = make_norm(settings)

    def forward(
        self, hidden: Tensor, phases: Tensor | None, attend: Attend, memory: Memory | None
    ) -> Tensor:
        hidden = self._add(self.self_attention, self.self_attention_norm, hidden, phases, attend)
        if memory is not None:
            hidden = self._add(self.cross_attention, self.cross_attention_norm, hidden, memory)
        return self._add(self.feed_forward, self.feed_forward_norm, hidden)

    def _add(
        self, sublayer: nn.Module, norm: nn.Module, hidden: Tensor, *context: object
    ) -> Tensor:
        if self.is_pre_norm:
            return hidden + self.dropout(sublayer(norm(hidden), *context))
        return norm(hidden + self.dropout(sublayer(hidden, *context)))
