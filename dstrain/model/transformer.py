"""The one Transformer: an encoder, and a decoder unless it is a language model."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from dstrain.config.model import ModelSettings
from dstrain.data.tokenizer import SpecialIds
from dstrain.model.attention import Attend, RangeAttention
from dstrain.model.dropout import Dropout
from dstrain.model.inputs import Packed, shifted
from dstrain.model.layers import (
    LanguageModelHead,
    Layer,
    Memory,
    make_norm,
    position_angles,
    sinusoids,
)


class Stack(nn.Module):
    """Everything in an encoder or decoder but the token table, which the two may share."""

    def __init__(self, settings: ModelSettings, languages: int, is_decoder: bool) -> None:
        super().__init__()
        self.settings = settings
        self.recomputes_activations = False
        if settings.positions == "learned":
            self.positions = nn.Embedding(settings.max_positions, settings.width)
        self.has_places = is_decoder and settings.decoder_places
        if self.has_places:
            self.from_start = nn.Embedding(settings.max_positions, settings.width)
            self.from_end = nn.Embedding(settings.max_positions, settings.width)
        if settings.language_embeddings:
            self.languages = nn.Embedding(languages, settings.width)
        self.embedding_norm = make_norm(settings) if settings.embedding_norm else nn.Identity()
        self.dropout = Dropout(settings.dropout)
        depth = settings.decoder_layers if is_decoder else settings.encoder_layers
        self.layers = nn.ModuleList(Layer(settings, is_decoder) for _ in range(depth))
        self.final_norm = make_norm(settings) if settings.norm_position == "pre" else nn.Identity()

    def embed(self, vectors: Tensor, text: Packed, knows_length: bool = False) -> Tensor:
        settings = self.settings
        if self.has_places and knows_length:
            from_end = (text.own[1] - text.own[0] - 1 - text.positions).clamp(min=0)
            vectors = vectors + (self.from_start(text.positions) + self.from_end(from_end)) / 2
        if settings.scale_embeddings:
            vectors = vectors * settings.width**0.5
        if settings.positions == "learned":
            vectors = vectors + self.positions(text.positions)
        elif settings.positions != "rotary":
            vectors = vectors + sinusoids(text.positions, settings).to(vectors.dtype)
        if settings.language_embeddings:
            vectors = vectors + self.languages(text.languages)
        return self.dropout(self.embedding_norm(vectors))

    def forward(
        self,
        hidden: Tensor,
        positions: Tensor,
        attends: Sequence[Attend],
        memories: Sequence[Memory | None],
    ) -> Tensor:
        phases = None
        if self.settings.positions == "rotary":
            angles = position_angles(positions, self.settings.width // self.settings.heads)
            phases = torch.stack([angles.cos(), angles.sin()], -1)[:, None]
        for layer, attend, memory in zip(self.layers, attends, memories, strict=True):
            if self.recomputes_activations and self.training:
                hidden = checkpoint(layer, hidden, phases, attend, memory, use_reentrant=False)
            else:
                hidden = layer(hidden, phases, attend, memory)
        return self.final_norm(hidden)

    def attention(self, ranges: Tensor, inverse: Tensor, causal: bool = False) -> Attend:
        drops = self.settings.attention_dropout and self.dropout.is_active
        return RangeAttention(ranges, inverse, causal, self.dropout.rate if drops else None)

    def run_packed(
        self, hidden: Tensor, text: Packed, causal: bool, memories: Sequence[Memory] | None = None
    ) -> Tensor:
        attends = [self.attention(text.own, text.own, causal)] * len(self.layers)
        return self(hidden, text.positions, attends, memories or [None] * len(self.layers))


class Transformer(nn.Module):
    """`vocabulary_sizes` has one entry if source and target share a vocabulary, else two."""

    def __init__(
        self,
        settings: ModelSettings,
        vocabulary_sizes: Sequence[int],
        languages: Sequence[str],
        special: SpecialIds,
        language_tokens: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__()
        self.settings, self.languages, self.special = settings, list(languages), special
        self.language_tokens = dict(language_tokens or {})
        self.tokens = nn.Embedding(vocabulary_sizes[0], settings.width)
        self.encoder = Stack(settings, len(languages), is_decoder=False)
        self.decoder_tokens: nn.Embedding | None = None
        if settings.decoder_layers:
            self.decoder = Stack(settings, len(languages), is_decoder=True)
            if len(vocabulary_sizes) > 1 or not settings.share_embeddings:
                self.decoder_tokens = nn.Embedding(vocabulary_sizes[-1], settings.width)
        has_head = settings.lm_head and not settings.decoder_layers
        self.lm_head = LanguageModelHead(settings) if has_head else nn.Identity()
        self.output_bias = (
            nn.Parameter(torch.zeros(vocabulary_sizes[-1])) if settings.output_bias else None
        )
        if settings.length_head:
            self.lengths = nn.Embedding(settings.max_positions, settings.width)

    @property
    def output_tokens(self) -> nn.Embedding:
        """The table that embeds the last stack's input and, transposed, gives its logits."""
        return self.tokens if self.decoder_tokens is None else self.decoder_tokens

    def language_id(self, language: str) -> int:
        return self.languages.index(language)

    def recompute_activations(self, enabled: bool) -> None:
        for stack in self.children():
            if isinstance(stack, Stack):
                stack.recomputes_activations = enabled

    def encode(self, text: Packed, causal: bool = False) -> Tensor:
        """What the decoder attends to, or what a language model's logits are taken of."""
        return self.lm_head(self.encoder_states(text, causal))

    def encoder_states(self, text: Packed, causal: bool = False) -> Tensor:
        hidden = self.encoder.embed(self.tokens(text.tokens), text)
        if self.settings.length_head:
            # Row 0 of the length table embeds the length token, as no target has that length.
            length_vector = self.lengths(text.tokens.new_zeros(1))
            is_first = text.own[0] == torch.arange(len(hidden), device=hidden.device)
            hidden = torch.where(is_first[:, None], length_vector, hidden)
        return self.encoder.run_packed(hidden, text, causal)

    def length_logits(self, encoded: Tensor, starts: Tensor) -> Tensor:
        """Over target lengths, for the sources whose length tokens lie at `starts`."""
        logits = encoded.index_select(0, starts) @ self.lengths.weight.T
        return nn.functional.pad(logits[:, 1:], (1, 0), value=-torch.inf)

    def keys_and_values(self, encoded: Tensor) -> list[tuple[Tensor, Tensor]]:
        return [layer.cross_attention.keys_and_values(encoded) for layer in self.decoder.layers]  # type: ignore[union-attr, operator]

    def embed_target(self, target: Packed, knows_length: bool = False) -> Tensor:
        return self.decoder.embed(self.output_tokens(target.tokens), target, knows_length)

    def memories(self, target: Packed, encoded: Tensor, source: Packed) -> list[Memory]:
        """The source, for any number of decoder passes over the `target` that it is paired with."""
        attend = self.decoder.attention(target.other, source.other)
        return [Memory(key, value, attend) for key, value in self.keys_and_values(encoded)]

    def decode(self, target: Packed, encoded: Tensor, source: Packed) -> Tensor:
        return self.decode_from(target, self.memories(target, encoded, source))

    def decode_from(self, target: Packed, memories: Sequence[Memory]) -> Tensor:
        """The pass that the model translates with."""
        if self.settings.causal_decoder:
            return self.decode_in_order(target, memories)
        if self.settings.left_to_right:
            # Both kinds of pass then find the token before a position at that position.
            target = shifted(target, self.special.start)
        return self.decoder.run_packed(self.embed_target(target, True), target, False, memories)

    def decode_in_order(self, target: Packed, memories: Sequence[Memory]) -> Tensor:
        """Each position of a shifted target sees those before it, and not the length."""
        return self.decoder.run_packed(self.embed_target(target), target, True, memories)

    def logits(self, hidden: Tensor) -> Tensor:
        return nn.functional.linear(hidden, self.output_tokens.weight, self.output_bias)
