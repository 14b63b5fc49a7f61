"""The Transformer's layers. All act on a flat list of tokens: [tokens, width]."""

import copy
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dstrain.config.model import ModelSettings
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


def sinusoids(positions: Tensor, settings: ModelSettings) -> Tensor:
    if settings.positions == "fairseq":
        # It counts from 2, and its slowest wave has exactly the rate 1 / 10,000.
        exponents = torch.linspace(0, 1, settings.width // 2, device=positions.device)
        angles = (positions[:, None] + 2).float() * 10_000.0**-exponents
    else:
        angles = position_angles(positions, settings.width)
    return torch.cat([angles.sin(), angles.cos()], -1)


def rotate(heads: Tensor, phases: Tensor | None) -> Tensor:
    """Rotary positions on neighbouring pairs. `phases` ends in a cosine and a sine."""
    if phases is None:
        return heads
    pairs = heads.to(torch.promote_types(heads.dtype, torch.float32)).unflatten(-1, (-1, 2))
    # A complex product is one pass, but the compiler cannot fuse it.
    if torch.compiler.is_compiling():
        (left, right), (cosine, sine) = pairs.unbind(-1), phases.unbind(-1)
        turned = torch.stack([left * cosine - right * sine, left * sine + right * cosine], -1)
    else:
        turned = torch.view_as_real(torch.view_as_complex(pairs) * torch.view_as_complex(phases))
    return turned.flatten(-2).to(heads.dtype)


class _Attention(nn.Module):
    """The weights around an attention. `forward` gives what goes into it."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        head_width = settings.width // settings.heads
        self.head_shape = settings.heads, head_width
        self.key_norm = make_norm(settings, head_width) if settings.qk_norm else nn.Identity()
        self.output = nn.Linear(settings.width, settings.width, settings.bias)

    def split_heads(self, projected: Tensor) -> tuple[Tensor, ...]:
        return projected.unflatten(-1, (-1, *self.head_shape)).unbind(-3)


class SelfAttention(_Attention):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        self.query_norm = copy.deepcopy(self.key_norm)
        self.query_key_value = nn.Linear(settings.width, 3 * settings.width, settings.bias)

    def forward(self, hidden: Tensor, phases: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        query, key, value = self.split_heads(self.query_key_value(hidden))
        return rotate(self.query_norm(query), phases), rotate(self.key_norm(key), phases), value


class CrossAttention(_Attention):
    """Its queries have no norm: CTranslate2 would apply one across heads, not within each."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        self.query = nn.Linear(settings.width, settings.width, settings.bias)
        self.key_value = nn.Linear(settings.width, 2 * settings.width, settings.bias)

    def keys_and_values(self, encoded: Tensor) -> tuple[Tensor, Tensor]:
        key, value = self.split_heads(self.key_value(encoded))
        return self.key_norm(key), value

    def forward(self, hidden: Tensor) -> Tensor:
        return self.query(hidden).unflatten(-1, self.head_shape)


class FeedForward(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        width, inner = settings.width, settings.feed_forward_width
        activations = {"relu": F.relu, "gelu": F.gelu, "silu": F.silu, "swiglu": F.silu}
        self.activation: Callable[[Tensor], Tensor] = activations[settings.activation]  # type: ignore[assignment]
        self.input = nn.Linear(width, inner, settings.bias)
        self.gated = (
            nn.Linear(width, inner, settings.bias) if settings.activation == "swiglu" else None
        )
        self.output = nn.Linear(inner, width, settings.bias)

    def forward(self, hidden: Tensor) -> Tensor:
        inner = self.activation(self.input(hidden))
        return self.output(inner if self.gated is None else inner * self.gated(hidden))


class LanguageModelHead(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.dense = nn.Linear(settings.width, settings.width, settings.bias)
        self.norm = make_norm(settings)

    def forward(self, hidden: Tensor) -> Tensor:
        return self.norm(F.gelu(self.dense(hidden)))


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
        attended = attend(
            *self.self_attention(self._read(hidden, self.self_attention_norm), phases)
        )
        change = self.self_attention.output(attended.flatten(-2))
        hidden = self._add(hidden, change, self.self_attention_norm)
        if memory is not None:
            query = self.cross_attention(self._read(hidden, self.cross_attention_norm))
            attended = memory.attend(query, memory.key, memory.value)
            change = self.cross_attention.output(attended.flatten(-2))
            hidden = self._add(hidden, change, self.cross_attention_norm)
        change = self.feed_forward(self._read(hidden, self.feed_forward_norm))
        return self._add(hidden, change, self.feed_forward_norm)

    def _read(self, hidden: Tensor, norm: nn.Module) -> Tensor:
        return norm(hidden) if self.is_pre_norm else hidden

    def _add(self, hidden: Tensor, change: Tensor, norm: nn.Module) -> Tensor:
        hidden = hidden + self.dropout(change)
        return hidden if self.is_pre_norm else norm(hidden)
